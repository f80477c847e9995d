//! Faults that people have reported against HPA and VPA.

use plimsoll_core::object::{ContainerStatus, LimitRange, Limits, Resize};
use plimsoll_core::workloads::{ContainerPolicy, ControlledValues};

use crate::world::*;

#[test]
fn replicas_and_size_settle_together_and_then_stay_put() {
    let mut scaler = spec(1, 20);
    scaler.policy.target_utilization.cpu = Some(0.5);
    let mut world = World::new(web(4, "cpu=1 memory=256Mi", ""), scaler);
    world.demand = vec![(2000, 200)];
    for _ in 0..12 * HOUR {
        world.run(1);
        assert!(world.web.replicas <= 4 && (4000..=4200).contains(&world.total_cpu()), "{}m", world.total_cpu());
    }
    let settled = world.changes();
    world.run(DAY);
    assert_eq!(world.changes(), settled);
}

#[test]
fn the_horizontal_and_vertical_actions_do_not_undo_each_other() {
    let [_, mut scaler] = both_types(spec(1, 40));
    scaler.policy.target_utilization.cpu = Some(0.5);
    scaler.policy.max_allowed = list("cpu=1");
    let mut world = World::new(web(12, "cpu=1 memory=256Mi", ""), scaler);
    world.demand = vec![(7000, 200)];
    world.run(12 * HOUR);
    let settled = world.changes();
    world.run(DAY);
    assert!((14_000..=17_500).contains(&world.total_cpu()), "{}m", world.total_cpu());
    assert_eq!(world.changes(), settled);
}

#[test]
fn a_rollout_is_not_mistaken_for_load() {
    for (replicas, surge, load) in [(40, 10, 23_900), (1, 1, 5)] {
        for mut scaler in both_types(spec(1, 1000)) {
            (scaler.policy.min_allowed, scaler.policy.max_allowed) = (list("cpu=1"), list("cpu=1"));
            scaler.policy.target_utilization.cpu = Some(0.6);
            let mut world = World::new(web(replicas, "cpu=1 memory=128Mi", ""), scaler);
            world.demand = vec![(load, 100)];
            world.run(30);
            for round in 0..12 {
                // New pods take their share of the load before their metrics arrive.
                world.surge = if round % 3 == 2 { 0 } else { surge };
                world.is_measured = if round % 3 == 0 { |pod| !pod.key().name.ends_with(['2', '7']) } else { |_| true };
                world.settle();
                world.run(1);
                assert_eq!(world.web.replicas, replicas);
            }
        }
    }
}

#[test]
fn an_oom_loop_heals_without_a_single_sample_and_does_not_come_back() {
    for scaler in both_types(spec(1, 1)) {
        let mut world = World::new(web(1, "cpu=100m memory=50Mi", "cpu=100m memory=50Mi"), scaler);
        world.demand = vec![(10, 100)];
        world.is_measured = |_| false;
        world.run(10);
        assert_eq!(world.kills, 1);
        assert!(world.events.contains(&"OutOfMemory"));

        // The need was a spike at start-up, which no sample ever shows.
        world.demand = vec![(10, 10)];
        world.is_measured = |_| true;
        world.restart();
        world.run(2 * DAY);
        assert!(world.memory_limit() >= 100, "{}Mi", world.memory_limit());
    }
}

#[test]
fn oom_kills_at_the_cap_do_not_inflate_the_estimate() {
    for mut scaler in both_types(spec(1, 1)) {
        scaler.policy.max_allowed = list("memory=1Gi");
        let mut world = World::new(web(1, "cpu=100m memory=512Mi", "memory=1Gi"), scaler);
        world.demand = vec![(50, 1229)];
        world.run(20);
        assert_eq!((world.kills, world.size().1, world.memory_limit()), (20, 1024, 1024));
        assert!(world.message("Limited").contains("spec.resourcePolicy.maxAllowed.memory of 1Gi"));

        world.edit_spec(|spec| spec.policy.max_allowed = list(""));
        world.run(12 * HOUR);
        assert!(world.kills <= 21 && (1229..=1750).contains(&world.size().1), "{:?}", world.size());
        assert_eq!(world.reason("Limited"), "No");
    }
}

#[test]
fn a_pod_minimum_in_a_limit_range_causes_no_endless_changes() {
    let containers = ["a", "b"].map(|name| container(name, "cpu=10m memory=100Mi", ""));
    let mut world = World::new(deployment("web", 1, containers.into()), spec(1, 1));
    let pods = vec![Limits { min: list("memory=200Mi"), ..Limits::default() }];
    world.apply(LimitRange { meta: meta("floor"), pods, ..LimitRange::default() });
    world.demand = vec![(1, 43), (1, 43)];
    world.run(DAY);
    assert_eq!((world.size().1, world.changes()), (200, 0));
}

#[test]
fn a_resize_takes_only_the_room_that_is_there() {
    let mut world = World::on_nodes(&[8], web(1, "cpu=2 memory=128Mi", ""), spec(1, 1));
    world.add_neighbour("large", "cpu=5", Some("n0"));
    world.demand = vec![(3800, 100)];
    world.run(HOUR);
    assert_eq!((world.size().0, world.evicted().len()), (3000, 0));
    assert_eq!(world.reason("Limited"), "NoRoom");
    assert_eq!(world.engine.outgrown_pods().count(), 1);
}

#[test]
fn a_resize_that_the_kubelet_defers_is_withdrawn_and_frees_the_node() {
    let mut world = World::on_nodes(&[8], web(1, "cpu=2 memory=128Mi", ""), spec(1, 1));
    world.add_neighbour("large", "cpu=5", Some("n0"));
    (world.demand, world.kubelet_answer) = (vec![(3800, 100)], Some(Resize::Deferred));
    world.run(2);
    world.add_neighbour("small", "cpu=500m", None);
    assert_eq!(world.named("small").node, None);
    world.run(7);
    assert_eq!((world.size().0, world.named("small").node.as_deref()), (2000, Some("n0")));
}

#[test]
fn a_shrink_frees_room_only_once_the_kubelet_has_applied_it() {
    let mut world = World::on_nodes(&[2], web(1, "cpu=2 memory=128Mi", ""), spec(1, 1));
    world.run(5);
    let mut lagging = world.pod().clone();
    let applied = Some(world.web.template.spec.containers[0].resources.clone());
    lagging.status.containers = vec![ContainerStatus { name: "app".into(), applied, ..ContainerStatus::default() }];
    let done = world.pod().clone();
    world.apply(lagging);
    world.add_neighbour("small", "cpu=500m", None);
    assert_eq!(world.named("small").node, None);
    world.apply(done);
    world.run(1);
    assert_eq!(world.named("small").node.as_deref(), Some("n0"));
}

/// Kills the first pod once a minute whatever its limit says, as a stale pod cgroup does, until it is replaced.
fn kills_until_replaced(world: &mut World) -> Option<usize> {
    let first = world.pod().key().clone();
    (1..=8).find(|_| {
        world.now += jiff::SignedDuration::from_mins(1);
        let mut pod = world.killed_pod();
        pod.status.ready_since = None;
        world.apply(pod);
        world.settle();
        *world.pod().key() != first
    })
}

#[test]
fn a_pod_that_resizes_do_not_heal_is_replaced_before_its_limit_runs_away() {
    for scaler in both_types(spec(1, 1)) {
        let mut world = World::new(web(1, "cpu=100m memory=50Mi", "memory=50Mi"), scaler);
        assert_eq!(kills_until_replaced(&mut world), Some(3));
        assert_eq!((world.evicted().len(), world.memory_limit()), (1, 470));
    }
}

#[test]
fn a_killed_pod_stays_if_its_limit_cannot_rise_or_it_must_not_be_evicted() {
    let mut capped = spec(1, 1);
    capped.policy.max_allowed = list("memory=50Mi");
    let mut only_requests = ContainerPolicy::new("*".into());
    only_requests.controlled_values = Some(ControlledValues::RequestsOnly);
    capped.policy.containers.push(only_requests);
    let mut world = World::new(web(1, "cpu=100m memory=50Mi", "memory=50Mi"), capped);
    assert_eq!((kills_until_replaced(&mut world), world.memory_limit()), (None, 50));

    let mut world = World::new(web(1, "cpu=100m memory=50Mi", "memory=50Mi"), spec(1, 1));
    let mut pinned = world.pod().clone();
    pinned.meta.annotations = pinned.meta.annotations.with("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
    world.apply(pinned);
    assert_eq!(kills_until_replaced(&mut world), None);
}

#[test]
fn a_pod_that_got_over_its_kills_is_not_replaced_when_it_is_unready_later() {
    let mut world = World::new(web(1, "cpu=100m memory=50Mi", "memory=50Mi"), spec(1, 1));
    for _ in 0..3 {
        world.run(1);
        world.apply(world.killed_pod());
        world.settle();
    }
    world.run(HOUR);
    let mut unready = world.pod().clone();
    unready.status.ready_since = None;
    world.apply(unready);
    world.settle();
    assert!(world.memory_limit() > 50 && world.evicted().is_empty());
}
