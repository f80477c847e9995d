//! Plimsoll beside kube-scheduler and the API server's own limit: 5,000 nodes, 10,000 pods, a new control plane each.

use itertools::Itertools;
use plimsoll_core::quantity::Quantity;
use plimsoll_testkit::ControlPlane;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::Duration;

use crate::contender::{Contender, Program, bindings, cpu_of, events_in_the_end};
use crate::workload::{self, Workload, ZONE};

const NODES: usize = 5000;
const PODS: usize = 10_000;

pub(crate) fn compare(workload: Workload) {
    let objects = [workload::nodes(NODES), workload.objects(PODS)].concat();
    let prepared = || {
        let plane = ControlPlane::start();
        plane.create_all(objects.clone());
        plane
    };
    for program in [Program::Plimsoll, Program::KubeScheduler] {
        race(&prepared(), program);
    }
    println!("The API server's limit: {:.0} Bindings a second", limit(&prepared()));
}

fn race(plane: &ControlPlane, program: Program) {
    let bound = bindings(plane, "", PODS);
    let contender = Contender::start(plane, program, json!({}));
    let (first, last) = bound.join().unwrap().into_values().minmax().into_option().unwrap();
    let events = events_in_the_end(plane);
    println!(
        "{program:?}: {:.0} pods a second, the first after {:.2?}; {:.1?} a decision; {:.1?} of CPU; {} MiB; {events} events; {} faults",
        PODS as f64 / (last - first).as_secs_f64(),
        first - contender.started,
        contender.decision(),
        contender.cpu(),
        contender.peak_mib(),
        faults(&plane.list("/api/v1/nodes"), &plane.pods()),
    );
}

/// The rate at which the API server and etcd would take ready-made Bindings if they had every core to themselves.
/// They serve the same watch as in a race.
fn limit(plane: &ControlPlane) -> f64 {
    let spent = || {
        let all = procfs::process::all_processes().unwrap().flatten();
        let children = all.filter(|process| process.stat().is_ok_and(|stat| stat.ppid as u32 == std::process::id()));
        children.map(|child| cpu_of(&child)).sum::<Duration>()
    };
    let (bound, before) = (bindings(plane, "", PODS), spent());
    std::thread::scope(|scope| {
        for worker in 0..32 {
            scope.spawn(move || {
                for index in (worker..PODS).step_by(32) {
                    let binding = json!({"metadata": {"name": format!("p{index}")}, "target": {"name": format!("n{}", index % NODES)}});
                    plane.request("POST", &format!("/api/v1/namespaces/default/pods/p{index}/binding"), Some(&binding)).unwrap();
                }
            });
        }
    });
    bound.join().unwrap();
    (PODS * std::thread::available_parallelism().unwrap().get()) as f64 / (spent() - before).as_secs_f64()
}

/// Counts the broken hard constraints, from the stored objects alone.
fn faults(nodes: &[Value], pods: &[Value]) -> usize {
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (&node["metadata"]["name"], node)).collect();
    let labels = |pod: &Value| &nodes[&pod["spec"]["nodeName"]]["metadata"]["labels"];
    let amount = |quantity: &Value| quantity.as_str().unwrap().parse::<Quantity>().unwrap().millis();
    let by_node = pods.iter().into_group_map_by(|pod| &pod["spec"]["nodeName"]);
    let overcommitted = by_node.iter().cartesian_product(["cpu", "memory"]).filter(|((node, pods), resource)| {
        let requested: i64 =
            pods.iter().map(|pod| amount(&pod["spec"]["containers"][0]["resources"]["requests"][resource])).sum();
        requested > amount(&nodes[*node]["status"]["allocatable"][resource])
    });
    let in_wrong_pool = pods.iter().filter(|pod| pod["spec"]["nodeSelector"]["pool"] != labels(pod)["pool"]);
    let by_app = pods.iter().into_group_map_by(|pod| &pod["metadata"]["labels"]["app"]);
    let badly_spread = by_app.values().filter(|pods| {
        let zones = ["z0", "z1", "z2"].map(|zone| pods.iter().filter(|pod| labels(pod)[ZONE] == zone).count());
        let (spec, skew) = (&pods[0]["spec"], zones.iter().max().unwrap() - zones.iter().min().unwrap());
        (spec["topologySpreadConstraints"].is_array() && skew > 1)
            || (spec["affinity"].is_object() && !pods.iter().map(|pod| &pod["spec"]["nodeName"]).all_unique())
    });
    overcommitted.count() + in_wrong_pool.count() + badly_spread.count()
}
