//! What is decided.

use plimsoll_core::object::{Caution, QosClass, Selector};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use std::sync::Arc;

use crate::world::*;

#[test]
fn a_throttled_pod_grows_in_place_until_it_is_not() {
    for limits in ["cpu=100m memory=128Mi", "cpu=200m"] {
        for scaler in both_types(spec(1, 1)) {
            let mut world = World::new(web(1, "cpu=100m memory=128Mi", limits), scaler);
            let class = world.pod().spec.qos_class();
            world.demand = vec![(1000, 100)];
            world.run(8);
            let limit = world.pod().spec.containers[0].resources.limits.cpu();
            assert!(limit > Some(Millicores(1000)), "{limit:?}");
            world.run(4 * HOUR);
            assert!((1000..=1800).contains(&world.size().0), "{:?}", world.size());
            assert_eq!((world.pod().key().name.as_str(), world.pod().spec.qos_class()), ("web-0001", class));
        }
    }
}

#[test]
fn each_container_is_sized_by_its_own_usage() {
    let containers = ["app", "proxy"].map(|name| container(name, "cpu=1 memory=1Gi", ""));
    let mut world = World::new(deployment("web", 2, containers.into()), spec(2, 2));
    world.demand = vec![(4000, 100), (100, 2000)];
    world.run(12 * HOUR);
    let requests: Vec<_> = world.pod().spec.containers.iter().map(|it| it.resources.requests.clone()).collect();
    assert_eq!(requests, [list("cpu=2100m memory=110Mi"), list("cpu=55m memory=2100Mi")]);
}

#[test]
fn cpu_falls_within_an_hour_and_memory_over_hours() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
    world.demand = vec![(2000, 2000)];
    world.run(7 * HOUR);
    world.demand = vec![(200, 200)];
    world.run(HOUR);
    let (cpu, memory) = world.size();
    assert!(cpu < 500 && memory > 1400, "{cpu}m {memory}Mi");
    world.run(4 * HOUR);
    assert!((350..700).contains(&world.size().1), "{:?}", world.size());
}

#[test]
fn replicas_are_added_at_the_size_ceiling_and_go_gradually() {
    let mut scaler = spec(2, 12);
    scaler.policy.max_allowed = list("cpu=1");
    let mut world = World::new(web(2, "cpu=500m memory=128Mi", ""), scaler);
    world.demand = vec![(1000, 100)];
    world.run(HOUR);
    assert_eq!(world.web.replicas, 2);
    world.demand = vec![(30_000, 100)];
    world.run(2);
    assert_eq!((world.web.replicas, world.total_cpu(), world.reason("Limited")), (12, 12_000, "MaxReplicas"));
    world.demand = vec![(1000, 100)];
    world.run(6 * HOUR);
    let steps = world.actions.iter().filter_map(|action| match action {
        WorkloadAction::Scale { from, to, .. } if to < from => Some((from - to, from.div_ceil(4))),
        _ => None,
    });
    assert!(steps.into_iter().all(|(step, quarter)| step <= quarter));
    assert_eq!(world.web.replicas, 2);
}

#[test]
fn a_fixed_heap_adds_no_replicas() {
    for mut scaler in both_types(spec(1, 20)) {
        scaler.policy.max_allowed = list("memory=1Gi");
        scaler.policy.target_utilization.memory = Some(0.5);
        let mut world = World::new(web(1, "cpu=200m memory=1Gi", ""), scaler);
        world.demand = vec![(130, 900)];
        world.run(2 * HOUR);
        assert_eq!(world.web.replicas, 1);
    }
}

#[test]
fn missing_metrics_shrink_nothing() {
    let none: fn(&_) -> bool = |_| false;
    let half: fn(&plimsoll_core::object::Pod) -> bool = |pod| pod.key().name.ends_with(['1', '2']);
    for (is_measured, condition, reason) in [(none, "Ready", "MetricsMissing"), (half, "Limited", "PartialMetrics")] {
        for scaler in both_types(spec(1, 10)) {
            let mut world = World::new(web(4, "cpu=2 memory=2Gi", ""), scaler);
            world.is_measured = is_measured;
            world.run(12 * HOUR);
            assert_eq!((world.changes(), world.reason(condition)), (0, reason));
        }
    }
}

#[test]
fn an_old_recommendation_is_not_enforced_until_usage_is_back() {
    let mut world = World::new(web(1, "cpu=2 memory=2Gi", ""), ScalerSpec { mode: Mode::Recommend, ..spec(1, 1) });
    world.run(HOUR);
    world.is_measured = |_| false;
    world.edit_spec(|spec| spec.mode = Mode::Auto);
    world.run(HOUR);
    assert_eq!(world.changes(), 0);
    world.is_measured = |_| true;
    world.run(5);
    assert!(world.size().0 < 200, "{:?}", world.size());
}

#[test]
fn partial_metrics_still_let_pods_grow() {
    let mut world = World::new(web(2, "cpu=100m memory=128Mi", ""), spec(2, 2));
    world.demand = vec![(2000, 100)];
    world.is_measured = |pod| pod.key().name.ends_with('1');
    world.run(10);
    assert!(world.size().0 >= 1000, "{:?}", world.size());
}

#[test]
fn a_new_replica_has_its_size_before_it_is_placed() {
    // The template's size fits on no node, so a pod can only start at the current one.
    let mut world = World::on_nodes(&[4], web(1, "cpu=4 memory=128Mi", ""), spec(1, 1));
    world.run(HOUR);
    world.add_neighbour("large", "cpu=3", Some("n0"));
    let size = world.size();
    world.delete("web-0001");
    world.settle();
    assert_eq!((world.size(), world.pod().node.as_deref()), (size, Some("n0")));
    assert_eq!(world.reason("SizedBeforePlacement"), "PlacedByPlimsoll");
}

#[test]
fn a_pod_that_cannot_be_resized_is_placed_anyway() {
    let mut world = World::new(web(1, "cpu=4 memory=128Mi", ""), spec(1, 1));
    world.run(HOUR);
    world.refuses_resizes = true;
    world.delete("web-0001");
    world.settle();
    assert_eq!((world.size().0, world.pod().node.as_deref()), (4000, Some("n0")));
    world.run(1);
    assert_eq!(world.message("Limited"), "the API server refused a change: forbidden");
    world.refuses_resizes = false;
    world.run(2);
    assert!(world.size().0 < 200);
}

#[test]
fn under_another_scheduler_a_pod_is_resized_on_first_sight() {
    let mut workload = web(1, "cpu=4 memory=128Mi", "");
    Arc::make_mut(&mut workload.template.spec).scheduler_name = "default-scheduler".into();
    let mut world = World::new(workload, spec(1, 1));
    world.start("web-0001", "n0".into());
    world.run(HOUR);
    let size = world.size();
    let mut replacement = world.web.new_pod("web-9");
    replacement.node = Some("n0".into());
    world.delete("web-0001");
    world.apply(replacement);
    world.settle();
    assert_eq!((world.size(), world.reason("SizedBeforePlacement")), (size, "OtherScheduler"));
}

#[test]
fn each_mode_changes_only_what_it_names() {
    let outcome = |mode| {
        let mut scaler = ScalerSpec { mode, ..spec(1, 10) };
        scaler.policy.max_allowed = list("cpu=2");
        let mut world = World::new(web(2, "cpu=1 memory=128Mi", ""), scaler);
        world.demand = vec![(4000, 100)];
        world.run(2 * HOUR);
        let recommended = world.scaler.status.recommendation.as_ref().unwrap().replicas;
        (world.web.replicas, world.size().0, recommended)
    };
    assert_eq!(outcome(Mode::Auto), (3, 1400, 3));
    assert_eq!(outcome(Mode::ReplicasOnly), (5, 1000, 5));
    assert_eq!(outcome(Mode::SizeOnly), (2, 2000, 2));
    assert_eq!(outcome(Mode::Recommend), (2, 1000, 3));
}

#[test]
fn any_target_with_a_scale_subresource_gets_replicas() {
    let target = TargetRef { api_version: "argoproj.io/v1alpha1".into(), kind: "Rollout".into(), name: "web".into() };
    for scaler in both_types(ScalerSpec { target, ..spec(1, 10) }) {
        let mut world = World::new(web(1, "cpu=1 memory=128Mi", ""), scaler);
        world.demand = vec![(3000, 100)];
        world.run(1);
        assert!(world.actions.iter().any(|action| matches!(action, WorkloadAction::ReadScale { .. })));
        let scale = Ok(Scale { replicas: 1, selector: Selector::of_labels(&world.web.template.labels) });
        world.tell(WorkloadInput::Scale { scaler: meta("web").key, scale });
        world.run(10);
        assert_eq!((world.web.replicas, world.size().0, world.reason("Ready")), (5, 1000, "ScalingReplicas"));
    }
}

#[test]
fn best_effort_pods_and_targets_at_zero_are_left_alone() {
    for (workload, reason) in [(web(2, "", ""), "NoRequests"), (web(0, "cpu=1", ""), "ScaledToZero")] {
        let mut world = World::new(workload, spec(1, 5));
        world.run(20);
        assert_eq!((world.changes(), world.reason("Ready")), (0, reason));
        assert!(world.web_pods().all(|pod| pod.spec.qos_class() == QosClass::BestEffort));
    }
}

#[test]
fn history_spares_a_new_scaler_its_warm_up() {
    let mut world = World::new(web(1, "cpu=4 memory=8Gi", ""), spec(1, 1));
    world.run(1);
    assert!(world.actions.iter().any(|action| matches!(action, WorkloadAction::ReadHistory { .. })));
    assert_eq!(world.size(), (4000, 8192));
    let ago = |steps: i64| world.now - jiff::SignedDuration::from_mins(5 * steps);
    let samples = (1..600).rev().map(|steps| (ago(steps), Millicores(100), Bytes::mib(400))).collect();
    let containers = vec![ContainerHistory { name: "app".into(), samples }];
    world.tell(WorkloadInput::History { scaler: meta("web").key, containers });
    world.run(9);
    assert_eq!(world.size(), (105, 420));
}

#[test]
fn restless_load_is_resized_at_most_once_an_hour_and_its_noise_is_not_requested() {
    let (mut world, mut random) = (World::new(web(1, "cpu=2 memory=128Mi", ""), spec(1, 1)), Pcg64::seed_from_u64(1));
    let mut requested = 0;
    for _ in 0..2 * DAY {
        world.demand = vec![(random.random_range(200..1800), 100)];
        world.run(1);
        requested += world.size().0;
    }
    let (resizes, mean) = (world.changes(), requested / (2 * DAY));
    assert!(resizes <= 48 && (1000..1400).contains(&mean), "{resizes} resizes, {mean}m");
}

#[test]
fn a_scalers_caution_sets_its_margins_and_otherwise_the_clusters_does() {
    let size = |own, default| {
        let mut scaler = spec(1, 1);
        scaler.policy.caution = own;
        let mut world = World::new(web(1, "cpu=100m memory=128Mi", ""), scaler);
        world.engine.set_caution(default);
        world.demand = vec![(1200, 1000)];
        world.run(5);
        world.size()
    };
    let sizes = [Caution::Low, Caution::Medium, Caution::High].map(|step| size(None, step));
    assert!(sizes.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1) && sizes[0] >= (1200, 1000), "{sizes:?}");
    assert_eq!(size(Some(Caution::High), Caution::Low), sizes[2]);
}
