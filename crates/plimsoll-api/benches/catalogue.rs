//! Times buying for 2,000 pods, and replacing among 200 nodes, from a pool of 30 instance types and from AWS's whole
//! catalogue. Each pool has three zones, on demand and spot. A run expands the pool into groups, and plans once.

use jiff::Timestamp;
use plimsoll_api::karpenter::{Objects, Reader};
use plimsoll_core::model::Model;
use plimsoll_core::nodes::{CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, Inventory, NewNode, Settings, Survey};
use plimsoll_core::object::*;
use plimsoll_core::scheduling::{Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const REPEATS: usize = 5;
const ZONES: [&str; 3] = ["a", "b", "c"];

fn pool(types: Option<Value>) -> Objects {
    let zones = json!({"key": ZONE_LABEL, "operator": "In", "values": ZONES});
    let types = types.map(|types| json!({"key": INSTANCE_TYPE_LABEL, "operator": "In", "values": types}));
    let pool = json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodePool",
        "metadata": {"name": "main", "annotations": {"plimsoll.dev/managed": "true"}},
        "spec": {"disruption": {"budgets": []}, "template": {"spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": types.into_iter().chain([zones]).collect::<Vec<_>>(),
        }}},
    });
    Objects { pools: vec![pool], ..Objects::default() }
}

fn workload(kind: WorkloadKind, name: String, millicores: i64, mib: i64) -> Workload {
    let requests = [(CPU, Millicores(millicores).into()), (MEMORY, Bytes::mib(mib).into())].into_iter().collect();
    let containers =
        vec![Container { resources: Requirements { requests, ..Default::default() }, ..Default::default() }];
    let spec = Arc::new(PodSpec { scheduler_name: "plimsoll".into(), containers, ..PodSpec::default() });
    let template = PodTemplate { spec, ..Default::default() };
    Workload { meta: Meta::named(ObjectKey::new("default", name)), kind, template, ..Default::default() }
}

/// Twenty pods of each of 100 workloads. If they run, each tenth of them shares an on-demand `m5.4xlarge`.
fn cluster(is_running: bool) -> Model {
    let (mut model, mut random) =
        (Model::new(Profiles::new(vec![Profile::packing("plimsoll")])), Pcg32::seed_from_u64(1));
    let cluster = model.cluster_mut();
    cluster.apply(workload(WorkloadKind::DaemonSet, "agent".into(), 100, 200));
    for number in (0..200).filter(|_| is_running) {
        let (name, size) =
            (format!("node-{number}"), Resources::new(Millicores(15_890), Bytes::mib(57_691)).with(PODS, 234));
        let own = [(HOSTNAME_LABEL, &*name), (ZONE_LABEL, ZONES[number % 3]), (INSTANCE_TYPE_LABEL, "m5.4xlarge")];
        let labels = own.into_iter().chain([(POOL_LABEL, "main"), (CAPACITY_TYPE_LABEL, "on-demand")]).collect();
        let meta = Meta { labels, ..Meta::named(ObjectKey::global(name)) };
        cluster.apply(Node { meta, capacity: size.clone(), allocatable: size, ready: true, ..Node::default() });
    }
    for owner in 0..100 {
        let cpu = *[500, 750, 1000, 1250, 1500].choose(&mut random).unwrap();
        let workload = workload(WorkloadKind::ReplicaSet, format!("app-{owner}"), cpu, random.random_range(256..5700));
        for replica in 0..20 {
            let node = is_running.then(|| format!("node-{}", (owner * 20 + replica) % 200).into());
            cluster.apply(Pod { node, ..workload.new_pod(format!("app-{owner}-{replica}")) });
        }
    }
    model
}

/// The time, and what was planned.
fn run(model: Model, objects: &Objects) -> (Duration, String) {
    let (started, mut inventory) = (Instant::now(), Inventory::default());
    let nodes: Vec<_> = model.cluster().nodes().map(|(_, node)| node.clone()).collect();
    Reader::default().add_to(&mut inventory, objects, &nodes, Timestamp::UNIX_EPOCH);
    let expanded = started.elapsed();
    let plan = Survey::new(model, &inventory, Settings::default()).plan();
    assert!(plan.unhelped.is_empty() && plan.additions.len() + plan.removals.len() > 0);
    let (groups, bought, replaced) = (inventory.groups.len(), plan.additions.len(), plan.removals.len());
    let took = started.elapsed();
    let price = |node: &NewNode| inventory.groups.iter().find(|group| group.id == node.group)?.hourly_price;
    let cost: f64 = plan.additions.iter().filter_map(price).sum();
    let saving: f64 = plan.removals.iter().filter_map(|removal| removal.hourly_saving).sum();
    let planned = match bought {
        0 => format!("{replaced} nodes replaced, to save ${saving:.2} an hour"),
        _ => format!("{bought} nodes bought, for ${cost:.2} an hour"),
    };
    (took, format!("{groups} groups made in {expanded:.0?}; {planned}"))
}

fn main() {
    let sizes = ["large", "xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge", "24xlarge"];
    let types = ["c6i", "m6i", "r6i", "m5"].into_iter().flat_map(|family| sizes.map(|size| format!("{family}.{size}")));
    let pools = [("30 types", pool(Some(types.take(30).collect()))), ("all", pool(None))];
    for (job, is_running) in [("buying", false), ("replacing", true)] {
        let mut times = Vec::new();
        for (catalogue, objects) in &pools {
            HEAP.reset_peak_usage();
            let (time, outcome) = (0..REPEATS).map(|_| run(cluster(is_running), objects)).min().unwrap();
            println!("{job:<10}{catalogue:<9}{time:>9.1?}{:>5.0} MiB  {outcome}", HEAP.peak_usage_as_mb());
            times.push(time);
        }
        println!("{job} takes {:.1} times as long with the whole catalogue\n", times[1].div_duration_f64(times[0]));
    }
}
