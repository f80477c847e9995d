//! The scheduler with no API server: the time of a decision among 5,000 nodes, and its memory under churn.
//!
//! An argument runs only the part with that name: `basic`, `unique`, `mixed` or `churn`.

use jiff::Timestamp;
use plimsoll_core::engine::{Action, Engine, Input};
use plimsoll_core::object::*;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_pcg::Pcg32;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const NODES: usize = 5000;
const PODS_IN_BURST: usize = 10_000;
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Nodes of twelve shapes in three zones, a quarter of them tainted as spot.
fn fleet(rng: &mut Pcg32) -> Engine {
    let mut engine = Engine::new(Profiles::new(vec![Profile::stock("plimsoll")]), Backoff::default());
    for index in 0..NODES {
        let (name, cores, is_spot) = (format!("n{index}"), *[4, 8, 16, 32].choose(rng).unwrap(), index % 4 == 0);
        let labels =
            [(HOSTNAME_LABEL, name.clone()), (ZONE_LABEL, format!("z{}", index % 3)), ("spot", is_spot.to_string())];
        let memory = Bytes::gib(cores * [2, 4, 8].choose(rng).unwrap());
        let taint = Taint { key: "spot".into(), value: Name::default(), effect: TaintEffect::NoSchedule };
        apply(
            &mut engine,
            Node {
                meta: Meta { labels: labels.into_iter().collect(), ..Meta::named(ObjectKey::global(name)) },
                allocatable: Resources::new(Millicores(1000 * cores), memory).with(PODS, 110),
                taints: is_spot.then_some(taint).into_iter().collect(),
                ..Node::default()
            },
        );
    }
    engine
}

fn apply(engine: &mut Engine, object: impl Into<Object>) {
    engine.handle(NOW, Input::Apply(object.into()));
}

fn spec(cpu: i64, mebibytes: i64) -> PodSpec {
    let requests = [(CPU, Millicores(cpu).into()), (MEMORY, Bytes::mib(mebibytes).into())].into_iter().collect();
    let container =
        Container { resources: Requirements { requests, ..Requirements::default() }, ..Container::default() };
    PodSpec { scheduler_name: "plimsoll".into(), containers: vec![container], ..PodSpec::default() }
}

fn bare_pod(index: usize, spec: PodSpec) -> Pod {
    Pod { meta: Meta::named(ObjectKey::new("default", format!("p{index}"))), spec: Arc::new(spec), ..Pod::default() }
}

/// In turn: spread by default, pinned to spot nodes, spread strictly over zones, and one to a host.
fn replica_set(index: usize, rng: &mut Pcg32) -> Workload {
    let key = ObjectKey::new("default", format!("app{index}"));
    let labels = Labels::from_iter([("app", key.name.clone())]);
    let selector = Selector::of_labels(&labels);
    let mut spec =
        spec(*[100, 250, 500, 1000, 2000].choose(rng).unwrap(), *[256, 512, 1024, 4096].choose(rng).unwrap());
    match index % 4 {
        0 => {}
        1 => {
            let tolerations = vec![Toleration::exists("spot", TaintEffect::NoSchedule)];
            let selector = Selector::from_iter([Requirement::equals("spot", "true")]);
            spec.nodes = Arc::new(NodeConstraints { selector, tolerations, required: None });
        }
        2 => spec.spread.push(SpreadConstraint {
            hard: true,
            selector: selector.clone(),
            ..SpreadConstraint::soft(ZONE_LABEL, 1)
        }),
        _ => {
            let namespaces = vec![key.namespace.clone()];
            let term = PodTerm {
                selector: selector.clone(),
                namespaces,
                topology_key: HOSTNAME_LABEL.into(),
                ..PodTerm::default()
            };
            spec.affinity.push(PodAffinity { kind: PodAffinityKind::Forbidden, term });
        }
    }
    let template = PodTemplate { labels, spec: Arc::new(spec), ..PodTemplate::default() };
    Workload { meta: Meta::named(key), kind: WorkloadKind::ReplicaSet, selector, template, ..Workload::default() }
}

/// Places every waiting pod, confirming bindings in runs as a watch would. Returns the time spent deciding.
fn place_all(engine: &mut Engine) -> Duration {
    let mut deciding = Duration::ZERO;
    loop {
        let started = Instant::now();
        let decided = (0..128).map_while(|_| engine.schedule(NOW)).count();
        deciding += started.elapsed();
        while let Some(action) = engine.poll_action() {
            if let Action::Bind(binding) = action {
                apply(engine, Pod { node: Some(binding.node), ..Pod::clone(&binding.pod) });
            }
        }
        if decided == 0 {
            assert_eq!(engine.pending().unschedulable, 0);
            return deciding;
        }
    }
}

fn burst(name: &str) -> Duration {
    let rng = &mut Pcg32::seed_from_u64(1);
    let mut engine = fleet(rng);
    let owners: Vec<_> = (0..PODS_IN_BURST / 20).map(|index| replica_set(index, rng)).collect();
    let pod = |index: usize| match name {
        "basic" => bare_pod(index, spec(100, 500)),
        "unique" => bare_pod(index, spec(100 + index as i64 % 997, 128 + index as i64 / 7)),
        _ => owners[index % owners.len()].new_pod(format!("p{index}")),
    };
    let mut pods: Vec<_> = (0..PODS_IN_BURST).map(pod).collect();
    pods.shuffle(rng);
    owners.into_iter().for_each(|owner| apply(&mut engine, owner));
    pods.into_iter().for_each(|pod| apply(&mut engine, pod));
    place_all(&mut engine) / PODS_IN_BURST as u32
}

/// Keeps 2,000 pods running while 200,000 come and go, each workload with new labels, selectors, tolerations and size.
fn churn() {
    const LIVE: usize = 100;
    let rng = &mut Pcg32::seed_from_u64(1);
    let mut engine = fleet(rng);
    let pod_key = |workload: usize, replica: usize| ObjectKey::new("default", format!("app{workload}-{replica}"));
    let mut readings = Vec::new();
    for index in 0..10_000 {
        let mut owner = replica_set(index, rng);
        let spec = Arc::make_mut(&mut owner.template.spec);
        spec.containers[0].resources.requests.set(MEMORY, Bytes(Bytes::mib(100).0 + index as i64));
        Arc::make_mut(&mut spec.nodes)
            .tolerations
            .push(Toleration::exists(&format!("t{index}"), TaintEffect::NoSchedule));
        apply(&mut engine, owner.clone());
        for replica in 0..20 {
            let mut pod = owner.new_pod(pod_key(index, replica).name);
            pod.meta.labels = pod.meta.labels.with(format!("run-{index}"), pod.key().name.clone());
            apply(&mut engine, pod);
        }
        place_all(&mut engine);
        if let Some(old) = index.checked_sub(LIVE) {
            (0..20).for_each(|replica| engine.handle(NOW, Input::Remove(Kind::Pod, pod_key(old, replica))));
            engine
                .handle(NOW, Input::Remove(Kind::Workload(owner.kind), ObjectKey::new("default", format!("app{old}"))));
        }
        readings.push(f64::from(HEAP.current_usage_as_mb()));
    }
    let (early, late) = (readings[999], readings[9999]);
    let highest = readings[999..].iter().copied().fold(0.0, f64::max);
    println!(
        "churn: {early:.2} MiB at the 20,000th pod, {late:.2} MiB at the 200,000th, at most {highest:.2} MiB between"
    );
}

fn main() {
    let only = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    for name in
        ["basic", "unique", "mixed", "churn"].into_iter().filter(|name| only.as_ref().is_none_or(|only| only == name))
    {
        if name == "churn" {
            churn();
        } else {
            let mut times: Vec<_> = (0..5).map(|_| burst(name)).collect();
            times.sort();
            println!("{name}: {:.1?} a decision (the median of five bursts of 10,000 pods)", times[2]);
        }
    }
}
