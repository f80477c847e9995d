//! Times one round of planning for 10,000 pending pods over 30 groups beside 5,000 full nodes, against scheduling the
//! same pods onto 5,000 empty ones. The round includes the clone of the model, which is all that holds up binding.

use itertools::iproduct;
use jiff::Timestamp;
use plimsoll_core::engine::{Action, Engine, Input};
use plimsoll_core::nodes::{Expander, Instance, Inventory, NodeAction, NodeGroup, NodeInput, Settings};
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg32;
use std::sync::Arc;
use std::time::{Duration, Instant};

const NODES: usize = 5000;
const PENDING: usize = 10_000;
const RUNNING_ON_EACH: usize = 4;
const REPEATS: usize = 5;
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn price(cpu: Millicores, memory: Bytes) -> f64 {
    0.032 * cpu.cores() + 0.0043 * memory.as_gib()
}

fn node(name: &str, size: &Resources) -> Node {
    let meta = Meta { labels: [(HOSTNAME_LABEL, name)].into_iter().collect(), ..Meta::named(ObjectKey::global(name)) };
    Node { meta, capacity: size.clone(), allocatable: size.clone(), ready: true, ..Node::default() }
}

fn pod(name: String, owner: usize, cpu: Millicores, memory: Bytes) -> Pod {
    let requests = [(CPU, Quantity::from(cpu)), (MEMORY, memory.into())].into_iter().collect();
    let containers =
        vec![Container { resources: Requirements { requests, ..Default::default() }, ..Default::default() }];
    let spec = Arc::new(PodSpec { scheduler_name: "plimsoll".into(), containers, ..PodSpec::default() });
    let meta = Meta::named(ObjectKey::new("default", format!("app-{owner}")));
    Workload {
        meta,
        kind: WorkloadKind::ReplicaSet,
        template: PodTemplate { spec, ..Default::default() },
        ..Default::default()
    }
    .new_pod(name)
}

/// Pods of this many workloads. With few workloads the sizes are round, and with many no two are alike.
fn pending(workloads: usize) -> Vec<Pod> {
    let mut random = Pcg32::seed_from_u64(1);
    let mut size = || match workloads {
        PENDING => (random.random_range(100..4000), random.random_range(256..16_000)),
        _ => (*[100, 250, 500, 1000, 2000, 4000].choose(&mut random).unwrap(), 128 << random.random_range(0..8)),
    };
    let sizes: Vec<_> = (0..workloads).map(|_| size()).collect();
    let pod = |number: usize| {
        let (millicores, mib) = sizes[number % workloads];
        pod(format!("pending-{number}"), number % workloads, Millicores(millicores), Bytes::mib(mib))
    };
    (0..PENDING).map(pod).collect()
}

fn cluster(is_full: bool, pending: &[Pod]) -> (Engine, Inventory) {
    let mut engine = Engine::new(Profiles::new(vec![Profile::packing("plimsoll")]), Backoff::default());
    let group = |(cores, ratio): (i64, i64)| {
        let size = Resources::new(Millicores(cores * 1000), Bytes::gib(cores * ratio)).with(PODS, 110);
        let (template, hourly_price) = (Some(Arc::new(node("", &size))), Some(price(size.cpu, size.memory)));
        NodeGroup {
            id: format!("{cores}x{ratio}").into(),
            max_size: 10_000,
            template,
            hourly_price,
            ..NodeGroup::default()
        }
    };
    let mut groups: Vec<_> = iproduct!([2, 4, 8, 12, 16, 24, 32, 48, 64, 96], [2, 4, 8]).map(group).collect();
    for number in 0..NODES {
        let (name, group) = (format!("node-{number}"), &mut groups[number % 30]);
        let size = group.template.as_ref().unwrap().allocatable.clone();
        group.instances.push(Instance {
            id: name.as_str().into(),
            node: Some(name.as_str().into()),
            ..Instance::default()
        });
        group.target_size += 1;
        engine.handle(NOW, Input::Apply(node(&name, &size).into()));
        for slot in (0..RUNNING_ON_EACH).filter(|_| is_full) {
            let share = |amount: i64| amount / RUNNING_ON_EACH as i64;
            let running = pod(
                format!("{name}-{slot}"),
                PENDING + number % 30,
                Millicores(share(size.cpu.0)),
                Bytes(share(size.memory.0)),
            );
            engine.handle(NOW, Input::Apply(Pod { node: Some(name.as_str().into()), ..running }.into()));
        }
    }
    pending.iter().for_each(|pod| engine.handle(NOW, Input::Apply(pod.clone().into())));
    (engine, Inventory { groups, ..Inventory::default() })
}

fn scheduling(pending: &[Pod]) -> Duration {
    let (mut engine, _) = cluster(false, pending);
    let started = Instant::now();
    while engine.schedule(NOW).is_some() {}
    let time = started.elapsed();
    assert!(engine.model().cluster().pods().all(|(_, seat)| seat.is_some()));
    time
}

/// The time of the whole round, the part of it spent in the engine, and the cost as a multiple of the demand.
fn planning(pending: &[Pod], expanders: &[Expander]) -> (Duration, Duration, f64) {
    let ((mut engine, inventory), mut settings) = (cluster(true, pending), Settings::default());
    (settings.up.expanders, settings.up.max_nodes_per_round) = (expanders.to_vec(), u32::MAX);
    engine.scale_nodes(settings);
    let inventory = Arc::new(inventory);

    let started = Instant::now();
    engine.handle(NOW, Input::Nodes(NodeInput::Inventory(inventory.clone())));
    let survey = std::iter::from_fn(|| engine.poll_action()).find_map(|action| match action {
        Action::Nodes(NodeAction::Plan(survey)) => Some(survey),
        _ => None,
    });
    let handed_over = Instant::now();
    let plan = Box::new(survey.unwrap().plan());
    let (elsewhere, additions) = (handed_over.elapsed(), plan.additions.clone());
    engine.handle(NOW, Input::Nodes(NodeInput::Planned(Some(plan))));
    let whole = started.elapsed();

    assert_eq!(additions.iter().map(|node| node.pods.len()).sum::<usize>(), PENDING);
    let price_of = |id: &Name| inventory.groups.iter().find(|group| group.id == *id).unwrap().hourly_price.unwrap();
    let demand = pending.iter().map(|pod| PodSize::of(pod).requests).map(|size| price(size.cpu, size.memory));
    (whole, whole - elsewhere, additions.iter().map(|node| price_of(&node.group)).sum::<f64>() / demand.sum::<f64>())
}

fn main() {
    println!("workloads  expander      scheduling    planning  ratio  of which in the engine  cost / demand");
    for (workloads, expander) in iproduct!([100, 1000, PENDING], [Expander::Price, Expander::LeastWaste]) {
        let pods = pending(workloads);
        let scheduling = (0..REPEATS).map(|_| scheduling(&pods)).min().unwrap();
        let (whole, in_engine, cost) =
            (0..REPEATS).map(|_| planning(&pods, &[expander])).min_by_key(|run| run.0).unwrap();
        let (expander, ratio) = (format!("{expander:?}"), whole.div_duration_f64(scheduling));
        println!(
            "{workloads:>9}  {expander:<12}{scheduling:>12.1?}{whole:>12.1?}{ratio:>7.1}{in_engine:>24.0?}{cost:>15.3}"
        );
    }
}
