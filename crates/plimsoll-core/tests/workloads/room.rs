//! What happens when a size does not fit where the pod is.

use plimsoll_core::nodes::taints;
use plimsoll_core::object::{ContainerStatus, DisruptionBudget, Resize};
use plimsoll_core::workloads::{ResourceQuota, ScalerSpec};
use std::sync::Arc;

use crate::world::*;

/// `web` has one of the four CPUs of `n0` and needs three, a neighbour has the rest, and `n1` is empty.
fn crowded(scaler: ScalerSpec, neighbours: &[(&str, &str)], other_node: i64) -> World {
    let mut world = World::on_nodes(&[4], web(1, "cpu=1 memory=128Mi", ""), scaler);
    neighbours.iter().for_each(|(name, requests)| world.add_neighbour(name, requests, Some("n0")));
    world.add_node(other_node);
    world.demand = vec![(1700, 100)];
    world
}

#[test]
fn a_replica_is_added_before_anything_is_evicted() {
    let mut world = crowded(spec(1, 3), &[("large", "cpu=3")], 4);
    world.run(35);
    assert_eq!((world.web.replicas, world.evicted().len()), (2, 0));
    assert!(world.total_cpu() >= 1700);
}

#[test]
fn a_pod_moves_when_that_is_the_least_harm() {
    let mut world = crowded(spec(1, 1), &[("large", "cpu=3")], 4);
    world.run(HOUR);
    assert_eq!((world.evicted(), world.pod().node.as_deref()), (vec!["web-0001"], Some("n1")));
    assert!(world.size().0 >= 1700);
}

#[test]
fn a_small_neighbour_makes_room_when_the_pod_fits_nowhere_else() {
    let mut world = crowded(spec(1, 1), &[("large", "cpu=2"), ("small", "cpu=1")], 1);
    world.run(HOUR);
    assert_eq!((world.evicted(), world.pod().node.as_deref()), (vec!["small"], Some("n0")));
    assert!(world.size().0 >= 1700);
}

#[test]
fn room_is_held_for_an_evicted_pods_replacement() {
    let mut world = crowded(spec(1, 1), &[("large", "cpu=2"), ("small", "cpu=1")], 1);
    (0..HOUR).find(|_| {
        world.run(1);
        !world.evicted().is_empty()
    });
    assert_eq!(world.evicted(), ["small"]);
    world.add_neighbour("latecomer", "cpu=1", None);
    world.add_neighbour("small", "cpu=1", None);
    assert_eq!((world.named("small").node.as_deref(), world.named("latecomer").node.as_deref()), (Some("n1"), None));
}

#[test]
fn a_pod_that_is_annotated_as_unsafe_to_evict_stays() {
    let mut world = crowded(spec(1, 1), &[("large", "cpu=3")], 4);
    for mut pod in world.pods.clone().into_values() {
        pod.meta.annotations = [("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")].into_iter().collect();
        world.apply(pod);
    }
    world.run(HOUR);
    assert_eq!((world.evicted().len(), world.reason("Limited")), (0, "Unmovable"));
}

#[test]
fn a_pod_that_stays_throttled_is_moved_within_minutes() {
    let mut world = World::on_nodes(&[4], web(1, "cpu=1 memory=128Mi", "cpu=1 memory=128Mi"), spec(1, 1));
    world.add_neighbour("large", "cpu=3", Some("n0"));
    world.add_node(4);
    world.demand = vec![(1700, 100)];
    world.run(4);
    assert_eq!(world.evicted().len(), 0, "a burst would be over before the pod had started again");
    world.run(4);
    assert_eq!(world.evicted(), ["web-0001"]);
}

#[test]
fn evictions_wait_for_the_disruption_budget() {
    let mut world = crowded(spec(1, 1), &[("large", "cpu=3")], 4);
    world.engine.budget_mut().set_paused(true);
    world.run(HOUR);
    assert_eq!((world.evicted().len(), world.reason("Limited")), (0, "DisruptionBudget"));
    world.engine.budget_mut().set_paused(false);
    world.run(1);
    assert_eq!(world.evicted(), ["web-0001"]);
}

#[test]
fn evictions_respect_pod_disruption_budgets() {
    let mut world = crowded(spec(1, 1), &[("large", "cpu=3")], 4);
    world.apply(DisruptionBudget { meta: meta("everything"), ..DisruptionBudget::default() });
    world.run(HOUR);
    assert_eq!((world.evicted().len(), world.reason("Limited")), (0, "Unmovable"));
}

#[test]
fn no_pod_outgrows_the_largest_node() {
    let mut world = World::on_nodes(&[2, 2, 2, 2], web(1, "cpu=1 memory=128Mi", ""), spec(1, 4));
    world.demand = vec![(4000, 100)];
    world.run(2 * HOUR);
    assert!(world.total_cpu() >= 4000 && world.web_pods().all(|pod| pod.node.is_some()));
}

#[test]
fn replicas_share_what_a_quota_has_left() {
    let mut world = World::new(web(2, "cpu=1 memory=128Mi", ""), spec(2, 2));
    let (hard, used) = (list("requests.cpu=3"), list("requests.cpu=2"));
    world.apply(ResourceQuota { meta: meta("team"), hard, used, scopes: Vec::new() });
    world.demand = vec![(8000, 100)];
    world.run(HOUR);
    assert_eq!((world.total_cpu(), world.evicted().len()), (3000, 0));
    assert_eq!(world.message("Limited"), "a pod needs more than the ResourceQuota team has left");
}

#[test]
fn a_resize_that_needs_a_restart_is_an_eviction_and_the_rest_is_done_in_place() {
    let mut workload = web(1, "cpu=1 memory=128Mi", "");
    Arc::make_mut(&mut workload.template.spec).containers[0].restarts_to_resize = vec!["memory".into()];
    let mut world = World::new(workload, spec(1, 1));
    world.demand = vec![(2000, 400)];
    world.run(10);
    assert!(world.size().0 >= 2000 && world.size().1 == 128 && world.evicted().is_empty(), "{:?}", world.size());
    world.run(HOUR);
    assert_eq!((world.size().1, world.evicted()), (420, vec!["web-0001"]));
}

#[test]
fn a_pod_that_the_kubelet_will_never_resize_is_replaced_once() {
    let mut world = World::new(web(1, "cpu=1 memory=128Mi", ""), spec(1, 1));
    (world.demand, world.kubelet_answer) = (vec![(2000, 100)], Some(Resize::Infeasible));
    world.run(3 * HOUR);
    assert_eq!(world.evicted(), ["web-0001"]);
    assert!(world.size().0 >= 2000 && world.pod().status.resize.is_none());
}

#[test]
fn a_starved_pod_moves_although_it_seems_to_lack_little() {
    let mut world = World::on_nodes(&[4], web(1, "cpu=1 memory=128Mi", ""), spec(1, 1));
    world.add_node(16);
    // On a node that it fills, usage shows what the pod is given.
    world.demand = vec![(4000, 100)];
    world.run(20);
    assert_eq!((world.evicted(), world.pod().node.as_deref()), (vec!["web-0001"], Some("n1")));
}

#[test]
fn a_pod_that_lacks_only_a_part_of_its_margin_stays() {
    let mut world = World::on_nodes(&[8], web(1, "cpu=1 memory=128Mi", ""), spec(1, 1));
    world.add_neighbour("large", "cpu=7", Some("n0"));
    world.add_node(16);
    world.demand = vec![(1000, 100)];
    world.run(2 * HOUR);
    assert_eq!((world.size().0, world.evicted().len()), (1000, 0));
}

#[test]
fn a_kill_below_a_limit_that_the_node_could_not_have_met_is_the_nodes_doing() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", "memory=512Gi"), spec(1, 1));
    world.demand = vec![(500, 900)];
    world.run(5);
    world.apply(world.killed_pod());
    world.settle();
    assert!((1536..2048).contains(&world.size().1), "{:?}", world.size());
}

#[test]
fn the_other_replicas_take_over_the_cpu_of_one_whose_node_is_being_drained() {
    let mut world = World::on_nodes(&[16, 16], web(2, "cpu=1 memory=128Mi", ""), spec(2, 3));
    world.demand = vec![(4000, 100)];
    world.run(HOUR);
    let before = world.size().0;
    let mut node = world.nodes[world.pod().node.as_ref().unwrap()].clone();
    taints::add(&mut node.taints, world.now);
    world.apply(node);
    world.run(1);
    assert!((before..before + 200).contains(&world.size().0), "the one that leaves needs no more: {:?}", world.size());
    assert!(world.total_cpu() - world.size().0 >= 4000, "{}", world.total_cpu());
}

#[test]
fn a_weekly_peak_of_memory_stays_requested_where_no_node_keeps_room_for_it() {
    let request_six_days_after = |label: &str| {
        let mut world = World::new(web(1, "cpu=1 memory=8Gi", ""), spec(1, 1));
        world.edit_node("n0", |node| node.meta.labels = node.meta.labels.with(label, "default"));
        for (mib, minutes) in [(1000, DAY), (4000, HOUR), (1000, 6 * DAY)] {
            world.demand = vec![(100, mib)];
            world.run(minutes);
        }
        world.size().1
    };
    assert!(request_six_days_after("eks.amazonaws.com/nodegroup") < 1500);
    assert!(request_six_days_after("karpenter.sh/nodepool") >= 4000);
    assert!(request_six_days_after("karpenter.sh/provisioner-name") >= 4000);
}

#[test]
fn a_restart_does_not_forget_a_peak_that_no_node_keeps_room_for() {
    for max_replicas in [1, 3] {
        let mut world = World::new(web(1, "cpu=1 memory=8Gi", ""), spec(1, max_replicas));
        world.leave_to_karpenter();
        for (mib, minutes) in [(1000, DAY), (4000, HOUR), (1000, DAY)] {
            world.demand = vec![(100, mib)];
            world.run(minutes);
        }
        world.restart();
        world.run(12 * HOUR);
        assert!(world.size().1 > 3500, "{:?} with at most {max_replicas}", world.size());
    }
}

/// The kernel kills the container of `web`, which has no limit.
fn kill(world: &mut World) {
    let (mut pod, killed) = (world.pod().clone(), Some(world.now));
    pod.status.containers = vec![ContainerStatus { name: "app".into(), oom_killed: killed, ..Default::default() }];
    pod.status.ready_since = None;
    world.apply(pod);
}

#[test]
fn a_pod_that_is_down_for_lack_of_memory_is_restarted_if_something_will_buy_it_a_node() {
    let evictions = |is_karpenters: bool, is_paused: bool| {
        let mut world = World::on_nodes(&[4], web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
        world.add_neighbour("large", "memory=63Gi", Some("n0"));
        if is_karpenters {
            world.leave_to_karpenter();
        }
        world.engine.budget_mut().set_paused(is_paused);
        world.demand = vec![(100, 900)];
        world.run(10);
        kill(&mut world);
        world.run(2);
        world.evicted().len()
    };
    assert_eq!([evictions(true, false), evictions(false, false), evictions(true, true)], [1, 0, 0]);
}

#[test]
fn a_pod_that_its_node_killed_leaves_it_although_its_request_could_grow_there() {
    let mut world = World::on_nodes(&[4], web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
    world.add_node(4);
    world.demand = vec![(100, 900)];
    world.run(10);
    kill(&mut world);
    world.settle();
    assert_eq!((world.evicted(), world.pod().node.as_deref()), (vec!["web-0001"], Some("n1")));
    assert!(world.size().1 >= 1536);
}
