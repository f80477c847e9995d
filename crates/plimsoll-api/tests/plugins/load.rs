use plimsoll_core::cluster::{SizedPod, Tenure};
use plimsoll_core::load::{LoadReport, LoadSource, NodeLoad, NodeReading, Usage};
use plimsoll_core::object::Pod;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_testkit::{PodBuilder, node, pod};
use serde_json::{Value, json};

use crate::world::{GPU, World, key, owned_by};

/// A report in cores and GiB.
pub(crate) fn used(nodes: &[(&str, f64, i64)], pods: &[(&str, f64, i64)]) -> LoadReport {
    let usage = |cores, gib| Usage { cpu: Millicores::from_cores(cores), memory: Bytes::gib(gib) };
    let reading = |&(node, cores, gib): &(&str, _, _)| NodeReading {
        node: node.into(),
        at: None,
        load: NodeLoad::Used(usage(cores, gib)),
    };
    let pods = pods.iter().map(|&(name, cores, gib)| (key(name), usage(cores, gib))).collect();
    LoadReport { source: None, nodes: nodes.iter().map(reading).collect(), pods }
}

fn worker(index: usize) -> PodBuilder {
    owned_by(pod(&format!("worker-{index}")).cpu("250m"), "ReplicaSet", "worker")
}

/// Three nodes of 16 cores at 10%, 40% and 40%, and a workload whose one pod uses four times its request.
fn unevenly_loaded() -> World {
    let mut world = World::with("LoadCeiling", &json!({"cpuPercent": 70}));
    world.add_all(["a", "b", "c"].map(|name| node(name).cpu("16")));
    world.add(worker(0).on("c"));
    world.report(used(&[("a", 1.6, 1), ("b", 6.4, 1), ("c", 6.4, 1)], &[("worker-0", 1.0, 0)]));
    world
}

#[test]
fn a_burst_takes_no_node_past_the_ceiling() {
    let mut world = unevenly_loaded();
    world.add_all((1..=20).map(worker));
    world.settle();
    assert_eq!([world.count_on("a"), world.count_on("b"), world.count_on("c") - 1], [9, 4, 4]);
    world.assert_waits("worker-20", "3 node(s) would exceed the CPU load ceiling");

    world.pass(90);
    world.report(used(&[("a", 1.6, 1), ("b", 6.4, 1), ("c", 6.4, 1)], &[("worker-0", 0.25, 0)]));
    world.pass(10);
    assert_eq!(world.bound.len(), 20);
}

#[test]
fn when_readings_go_stale_pods_count_at_their_last_known_use() {
    let mut world = unevenly_loaded();
    world.pass(600);
    world.add_all((1..=40).map(worker));
    world.settle();
    assert_eq!(["a", "b", "c"].map(|name| world.count_on(name)), [11, 11, 11]);
}

#[test]
fn requests_alone_never_hit_the_ceiling() {
    let mut world = World::default();
    world.add_all([node("measured").cpu("8"), node("new").cpu("8")]);
    world.report(used(&[("measured", 0.4, 1)], &[]));
    world.add_all((0..16).map(|index| pod(&format!("p{index}")).cpu("1")));
    world.settle();
    assert_eq!(world.bound.len(), 16);
}

#[test]
fn pods_with_nowhere_else_to_go_pass_a_busy_node() {
    let mut world = World::default();
    world.add(node("busy").resource(GPU, "1"));
    world.report(used(&[("busy", 3.9, 1)], &[]));
    assert!(world.feasible(pod("p").cpu("100m")).is_empty());
    let critical = pod("p").spec(json!({"priority": 2_000_000_000}));
    for exempt in [owned_by(pod("p"), "DaemonSet", "agent"), critical, pod("p").resource(GPU, "1")] {
        assert_eq!(world.feasible(exempt), ["busy"]);
    }
}

#[test]
fn what_borrowers_use_is_not_load() {
    let mut world = World::default();
    let lent = world.cluster().lent_resources().cpu.clone();
    world.add(node("n"));
    world.add(pod("borrower").resource(&lent, "3000").on("n"));
    world.report(used(&[("n", 3.9, 1)], &[("borrower", 3.0, 0)]));
    assert_eq!(world.feasible(pod("service").cpu("1")), ["n"]);
}

#[test]
fn pods_are_not_moved_together_if_their_daily_peaks_would_not_fit() {
    let mut world = World::default();
    world.add_all(["a", "b"].map(|name| node(name).memory("16Gi")));
    let names: Vec<_> = (0..12).map(|index| format!("p{index}")).collect();
    for (index, name) in names.iter().enumerate() {
        world.add(owned_by(pod(name).memory("1Gi"), "ReplicaSet", "cache").on(["a", "b"][index / 6]));
    }
    for half_hour in 0..24 {
        let gib = if half_hour == 0 { 2 } else { 1 };
        let pods: Vec<_> = names.iter().map(|name| (name.as_str(), 0.0, gib)).collect();
        world.pass(1800);
        world.report(used(&[("a", 0.0, 6 * gib), ("b", 0.0, 6 * gib)], &pods));
    }
    let mut model = world.engine.model().clone();
    let target = model.cluster().node_id("a").unwrap();
    let moved = names[6..].iter().take_while(|name| {
        let pod = SizedPod::new(Pod { node: None, ..world.pod(name) });
        model.cluster_mut().unplace(pod.key());
        let fits = model.fits(&pod, target);
        model.place(&pod, target, Tenure::Assumed);
        fits
    });
    assert_eq!(moved.count(), 1);
}

#[test]
fn memory_peaks_add_up_only_if_they_come_in_the_same_hour() {
    for (second_peak, fits) in [(0, false), (3, true)] {
        let mut world = World::default();
        world.add(node("a").memory("16Gi"));
        world.add_all(["one", "two"].map(|name| pod(name).memory("1Gi").on("a")));
        for hour in 0..6 {
            let [one, two] = [0, second_peak].map(|peak| if hour == peak { 7 } else { 1 });
            world.pass(3600);
            world.report(used(&[("a", 0.0, one + two)], &[("one", 0.0, one), ("two", 0.0, two)]));
        }
        world.add(pod("three").memory("4Gi"));
        let mut model = world.engine.model().clone();
        assert_eq!(model.choose(&SizedPod::new(world.pod("three"))).is_some(), fits);
    }
}

#[test]
fn target_load_packing_counts_a_pod_from_the_moment_it_is_placed() {
    let mut world = World::with("TargetLoadPacking", &Value::Null);
    world.add(node("n").cpu("10"));
    world.report(used(&[("n", 1.0, 1)], &[]));
    world.add(pod("first").resource("cpu", "2"));
    let now = world.now;
    world.engine.schedule(now).unwrap();
    assert_eq!(world.scores("TargetLoadPacking", pod("second").resource("cpu", "1"))["n"], 100);
}

#[test]
fn latest_values_are_kept_for_a_window_so_that_a_node_that_swings_scores_lower() {
    const PLUGIN: &str = "LoadVariationRiskBalancing";
    let mut world = World::with(PLUGIN, &Value::Null);
    world.add_all([node("steady"), node("swinging")]);
    let mut minutes_of = |swing: [f64; 2]| {
        for cores in swing.repeat(8) {
            world.pass(56);
            world.report(used(&[("steady", 2.0, 0), ("swinging", cores, 0)], &[]));
        }
        Vec::from_iter(world.scores(PLUGIN, pod("p")).into_values())
    };
    assert_eq!(minutes_of([1.0, 3.0]), [75, 63]);
    minutes_of([2.0, 2.0]);
    assert_eq!(minutes_of([2.0, 2.0]), [75, 75]);
}

#[test]
fn a_plugin_reads_only_the_source_that_it_names() {
    let mut world = World::with("TargetLoadPacking", &json!({"watcherAddress": "http://127.0.0.1:2020"}));
    world.add(node("n"));
    let own = world.engine.model().profiles().load_sources().remove(0);
    for (source, score) in [(LoadSource::MetricsServer, 0), (own, 40)] {
        world.report(LoadReport { source: Some(source), ..used(&[("n", 0.0, 0)], &[]) });
        assert_eq!(world.scores("TargetLoadPacking", pod("p").resource("cpu", "0"))["n"], score);
    }
}
