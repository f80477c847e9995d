//! Scale-down.

use plimsoll_core::disruption::Allowance;
use plimsoll_core::nodes::limits::Resource;
use plimsoll_core::nodes::{Settings, taints};
use plimsoll_core::object::*;
use std::sync::Arc;

use crate::buying::limited;
use crate::cloud::{Shortage, pool};
use crate::world::{DELETION_COST, Fault, GANG_LABEL, World, replica_set, spec};

pub(crate) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Two nodes: `n-0` with one small pod, and `n-1`, which is busy but has room for it.
pub(crate) fn one_to_drain(change: impl FnOnce(&mut Workload)) -> World {
    let mut world = World::new([pool("n", 4, 16).size(2)], Settings::default());
    let mut small = replica_set("small", 1, spec(200, 256));
    change(&mut small);
    world.running(small, &["n-0"]);
    world.running(replica_set("busy", 1, spec(3000, 1024)), &["n-1"]);
    world
}

/// Why `n-0` stays, or nothing if it goes.
pub(crate) fn why_kept(world: &mut World) -> String {
    world.plan().kept.iter().filter(|(node, _)| node == "n-0").map(|(_, stay)| stay.to_string()).collect()
}

fn run_until_tainted(world: &mut World) {
    assert!((0..200).any(|_| {
        world.step();
        world.tainted() > 0
    }));
}

pub(crate) fn budget(app: &str, disruptions_allowed: i32) -> DisruptionBudget {
    let selector = [Requirement::equals("app", app)].into_iter().collect();
    DisruptionBudget {
        meta: Meta::named(ObjectKey::new("default", app)),
        selector,
        disruptions_allowed,
        ..Default::default()
    }
}

#[test]
fn an_under_used_node_is_drained_and_removed_once_it_has_waited() {
    let mut world = one_to_drain(|_| ());
    world.run(9);
    assert_eq!(world.tainted(), 0);
    world.run(3);
    assert_eq!((world.sizes(), world.evictions.len(), world.pods_on("n-1")), (vec![1], 1, 2));
}

#[test]
fn a_node_that_short_jobs_keep_using_stays() {
    let mut world = World::new([pool("n", 4, 16).size(1)], Settings::default());
    for _ in 0..10 {
        world.deploy("job", 1, 3000, 256);
        (0..2).for_each(|_| world.step());
        assert_eq!(world.pods_on("n-0"), 1);
        world.deploy("job", 0, 3000, 256);
        world.run(3);
    }
}

#[test]
fn empty_nodes_go_down_to_the_groups_minimum_or_the_clusters() {
    for (min_size, min_cores, left) in [(2, 0, 2), (0, 9, 3), (0, 0, 0)] {
        let mut world =
            World::new([pool("n", 4, 16).size(5).bounds(min_size, 9)], limited(Resource::Cores, min_cores, 100));
        world.run(15);
        assert_eq!(world.sizes(), [left]);
    }
}

#[test]
fn several_nodes_go_at_once_without_the_same_room_being_promised_twice() {
    let mut world = World::new([pool("n", 4, 16).size(6)], Settings::default());
    world.running(replica_set("web", 6, spec(1900, 256)), &["n-0", "n-1", "n-2", "n-3", "n-4", "n-5"]);
    run_until_tainted(&mut world);
    assert_eq!(world.tainted(), 3);
    world.run(60);
    assert_eq!((world.sizes(), world.evictions.len(), world.resizes.len()), (vec![3], 3, 0));
}

#[test]
fn room_is_held_for_an_evicted_pod_against_newcomers() {
    let mut world = one_to_drain(|_| ());
    run_until_tainted(&mut world);
    world.deploy("newcomer", 1, 1000, 256);
    world.run(3);
    let small = world.pods.values().find(|pod| pod.meta.labels.has("app", "small")).unwrap();
    assert_eq!((small.node.as_deref(), world.pods_on("n-2"), world.pending()), (Some("n-1"), 1, 0));
}

#[test]
fn pods_that_must_not_move_keep_their_node_and_are_named() {
    fn edit(workload: &mut Workload) -> &mut PodSpec {
        Arc::make_mut(&mut workload.template.spec)
    }
    type Change = fn(&mut Workload);
    let cases: [(Change, &str); 5] = [
        (|it| it.template.annotations = [(SAFE_TO_EVICT, "false")].into_iter().collect(), "safe-to-evict=false"),
        (|it| edit(it).volumes.push(Volume { name: "data".into(), source: VolumeSource::Local }), "in volume data"),
        (
            |it| edit(it).unsupported = Some("resource claims".into()),
            "uses resource claims, which Plimsoll cannot model",
        ),
        (|it| it.meta.key.namespace = "kube-system".into(), "is in kube-system, and has no PodDisruptionBudget"),
        (|it| it.template.labels = it.template.labels.with(GANG_LABEL, "job"), "is a member of the gang job"),
    ];
    for (change, reason) in cases {
        let mut world = one_to_drain(change);
        world.run(30);
        assert_eq!((world.sizes(), world.evictions.len()), (vec![2], 0), "{reason}");
        assert!(world.note("ScaleDownBlocked").ends_with(reason), "{}", world.note("ScaleDownBlocked"));
    }
}

#[test]
fn safe_to_evict_frees_a_pod_with_no_controller_but_not_one_that_cannot_be_modelled() {
    let mut world = one_to_drain(|_| ());
    let key = ObjectKey::new("default", "small-0001");
    world.edit_pod(&key, |pod| pod.meta.controller = None);
    assert_eq!(why_kept(&mut world), "pod default/small-0001 has no controller to replace it");
    world.edit_pod(&key, |pod| pod.meta.annotations = [(SAFE_TO_EVICT, "true")].into_iter().collect());
    assert_eq!(why_kept(&mut world), "");
    world.edit_pod(&key, |pod| Arc::make_mut(&mut pod.spec).unsupported = Some("resource claims".into()));
    assert!(why_kept(&mut world).ends_with("cannot model"));
}

#[test]
fn annotated_nodes_and_karpenters_are_left_alone() {
    let mut world = one_to_drain(|_| ());
    let disabled = [("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true")];
    world.edit_node("n-0", |node| node.meta.annotations = disabled.into_iter().collect());
    assert!(why_kept(&mut world).contains("scale-down-disabled"));
    world.edit_node("n-0", |node| node.meta.labels = node.meta.labels.with("karpenter.sh/nodepool", "default"));
    assert_eq!(why_kept(&mut world), "it belongs to Karpenter");
}

#[test]
fn a_pod_disruption_budget_is_shared_by_the_nodes_of_one_plan() {
    for allowed in 0..3 {
        let mut world = World::new([pool("n", 4, 16).size(4)], Settings::default());
        world.running(replica_set("web", 4, spec(100, 256)), &["n-0", "n-1", "n-2", "n-3"]);
        world.apply(budget("web", allowed));
        assert_eq!(world.plan().removals.len(), allowed as usize);
    }
}

#[test]
fn a_drain_whose_evictions_are_refused_is_undone_and_its_room_freed() {
    let mut world = one_to_drain(|_| ());
    world.refuses_evictions = true;
    run_until_tainted(&mut world);
    world.run(3);
    assert_eq!((world.tainted(), world.sizes()), (0, vec![2]));
    assert_eq!(
        world.note("ScaleDownFailed"),
        "the node stays: pod default/small-0001 was not evicted: too many requests"
    );
    assert_eq!(world.engine.model().cluster().pods().len(), 2);
}

#[test]
fn a_deletion_that_is_refused_or_lost_is_undone() {
    for fault in [Fault::Refused, Fault::RequestLost, Fault::CrashBefore] {
        let mut world = World::new([pool("n", 4, 16).size(1)], Settings::default());
        world.faults.push_back(fault);
        run_until_tainted(&mut world);
        world.run(3);
        assert_eq!((world.tainted(), world.sizes()), (0, vec![1]), "{fault:?}");
        world.run(20);
        assert_eq!(world.sizes(), [0], "{fault:?}");
    }
}

#[test]
fn after_a_crash_only_plimsolls_own_taints_are_removed() {
    let mut world = one_to_drain(|_| ());
    run_until_tainted(&mut world);
    let foreign =
        Taint { key: "ToBeDeletedByClusterAutoscaler".into(), value: "7".into(), effect: TaintEffect::NoSchedule };
    let now = world.now;
    world.edit_node("n-1", |node| {
        node.taints.push(foreign.clone());
        taints::add(&mut node.taints, now);
    });
    world.restart();
    world.step();
    assert_eq!((&world.nodes["n-0"].taints, &world.nodes["n-1"].taints), (&vec![], &vec![foreign]));
}

/// As release 0.1 leaves them on nodes and pods. Every later one must know them, so never change them.
#[test]
fn the_first_releases_taints_and_deletion_costs_are_taken_back() {
    let mut world = World::new([pool("n", 4, 16).size(1)], Settings::default());
    let mut marked = replica_set("marked", 1, spec(3000, 256));
    marked.template.annotations = [(DELETION_COST, "-7305")].into_iter().collect();
    world.running(marked, &["n-0"]);
    let taint = |key: &str| Taint { key: key.into(), value: "7".into(), effect: TaintEffect::NoSchedule };
    world.edit_node("n-0", |node| {
        node.taints = ["plimsoll.dev/draining", "ToBeDeletedByClusterAutoscaler"].map(taint).into()
    });
    world.restart();
    world.run(2);
    assert_eq!(world.tainted(), 0);
    assert_eq!(world.pods.values().map(|pod| pod.meta.annotations.get(DELETION_COST)).collect::<Vec<_>>(), [None]);
}

#[test]
fn the_default_budget_drains_a_tenth_at_once_and_moves_a_tenth_an_hour_across_restarts() {
    let mut world = World::with_budget([pool("n", 16, 64).size(20)], Settings::default(), Allowance::default());
    let names: Vec<_> = (0..40).map(|pod| format!("n-{}", pod / 2)).collect();
    world.running(replica_set("web", 40, spec(100, 256)), &names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut most_tainted = 0;
    for step in 0..3 * 360 {
        world.step();
        most_tainted = most_tainted.max(world.tainted());
        if step % 150 == 149 {
            world.restart();
        }
    }
    assert_eq!(most_tainted, 2);
    assert!(
        world.evictions.len() >= 8 && world.evictions.windows(5).all(|five| five[4] - five[0] >= 3600),
        "{:?}",
        world.evictions
    );
}

#[test]
fn a_node_with_more_pods_than_an_hour_allows_drains_at_the_budgets_pace() {
    let mut world = World::with_budget([pool("n", 4, 16).size(2)], Settings::default(), Allowance::default());
    world.running(replica_set("web", 6, spec(100, 256)), &["n-0", "n-0", "n-0", "n-1", "n-1", "n-1"]);
    world.run(60);
    assert_eq!((world.evictions.len(), world.sizes()), (1, vec![2]));
    world.run(80);
    assert_eq!((world.evictions.len(), world.sizes()), (3, vec![1]));
}

#[test]
fn the_pause_undoes_drains_and_stops_removals_but_not_scheduling_or_buying() {
    let mut world = one_to_drain(|_| ());
    run_until_tainted(&mut world);
    world.engine.budget_mut().set_paused(true);
    world.deploy("large", 2, 3500, 256);
    world.run(5);
    assert_eq!((world.tainted(), world.pending()), (0, 0));
    world.deploy("large", 0, 3500, 256);
    let size = world.sizes();
    world.run(60);
    assert_eq!((world.sizes(), world.evictions.len()), (size, 0));
    world.engine.budget_mut().set_paused(false);
    world.run(5);
    assert_eq!(world.sizes(), [1]);
}

#[test]
fn a_pod_whose_replacement_will_be_larger_is_judged_at_that_size() {
    let mut world = World::new([pool("n", 4, 16).size(2)], Settings::default());
    world.running(replica_set("busy", 1, spec(3000, 1024)), &["n-1"]);
    world.on_create = |pod| pod.spec = spec(3000, 256).into();
    world.deploy("boosted", 1, 200, 256);
    world.step();
    world.edit_pod(&ObjectKey::new("default", "boosted-0002"), |pod| {
        (pod.spec, pod.meta.generation) = (spec(200, 256).into(), 2);
    });
    world.run(60);
    assert_eq!((world.sizes(), world.evictions.len()), (vec![2], 0));
    assert!(world.note("ScaleDownBlocked").ends_with("fits on no other node"));
}

fn fleet_with_cheaper_type(stock: u32) -> World {
    let cheap = pool("cheap", 4, 16).price(1.3).stock(stock, Shortage::Fails);
    let mut world = World::new([cheap, pool("dear", 4, 16).price(1.6).size(4)], Settings::default());
    world.running(replica_set("web", 4, spec(3000, 1024)), &["dear-0", "dear-1", "dear-2", "dear-3"]);
    world
}

#[test]
fn a_node_is_replaced_by_a_cheaper_one_only_once_that_is_ready() {
    let mut world = fleet_with_cheaper_type(4);
    while world.nodes.len() == 4 {
        assert_eq!((world.tainted(), world.evictions.len()), (0, 0));
        assert!(world.seconds() < 1_001_000);
        world.step();
    }
    world.restart();
    world.run(60);
    assert_eq!((world.sizes(), world.evictions.len(), world.pending(), world.resizes.len()), (vec![4, 0], 4, 0, 1));
}

#[test]
fn nothing_is_evicted_for_a_cheaper_type_that_is_sold_out_and_tries_grow_rarer() {
    let mut world = fleet_with_cheaper_type(0);
    world.run(180);
    assert_eq!((world.sizes(), world.evictions.len(), world.tainted()), (vec![0, 4], 0, 0));
    let gaps: Vec<_> = world.resizes.windows(2).map(|pair| (pair[1].0 - pair[0].0) / 60).collect();
    assert!(gaps.len() >= 3 && gaps.is_sorted() && gaps[0] < gaps[2], "{gaps:?}");
}

#[test]
fn a_large_node_is_replaced_by_several_smaller_ones_that_cost_less_together() {
    let pools = [pool("m16", 16, 64).price(16.0).size(1), pool("m4", 4, 16).price(4.0), pool("m8", 8, 32).price(8.0)];
    let mut world = World::new(pools, Settings::default());
    world.running(replica_set("web", 11, spec(1000, 4096)), &["m16-0"; 11]);
    world.run(90);
    let cores: u32 = world.sizes().iter().zip([16, 4, 8]).map(|(size, cores)| size * cores).sum();
    assert_eq!((cores, world.evictions.len(), world.pending()), (12, 11, 0));
}

#[test]
fn scale_in_is_steered_to_one_node_which_then_goes_with_no_eviction() {
    let mut world = World::new([pool("n", 4, 16).size(3)], Settings::default());
    world.running(replica_set("web", 12, spec(1000, 256)), &["n-0", "n-1", "n-2"].repeat(4));
    world.run(1);
    world.deploy("web", 8, 1000, 256);
    world.run(15);
    assert_eq!((world.sizes(), world.evictions.len()), (vec![2], 0));
}

#[test]
fn scale_in_is_not_steered_against_a_spread_rule_or_a_users_own_cost() {
    let mut world = World::new([pool("n", 4, 16).size(2)], Settings::default());
    let spread = vec![SpreadConstraint::soft(HOSTNAME_LABEL, 1)];
    world.running(replica_set("spread", 2, PodSpec { spread, ..spec(1000, 256) }), &["n-0", "n-1"]);
    let mut costed = replica_set("costed", 2, spec(1000, 256));
    costed.template.annotations = [(DELETION_COST, "5")].into_iter().collect();
    world.running(costed, &["n-0", "n-1"]);
    let before = world.pods.clone();
    world.run(2);
    assert_eq!(world.pods, before);
}

#[test]
fn an_unready_node_goes_after_its_own_wait_unless_most_of_the_cluster_is_down() {
    for (unready, left) in [(1, 5), (4, 6)] {
        let mut world = World::new([pool("n", 4, 16).size(6).bounds(5, 9)], Settings::default());
        for node in 0..6 {
            world.edit_node(&format!("n-{node}"), |it| it.ready = node >= unready);
        }
        world.run(19);
        assert_eq!(world.sizes(), [6]);
        world.run(3);
        assert_eq!((world.sizes(), world.nodes.contains_key("n-0")), (vec![left], left == 6));
    }
}

#[test]
fn a_drain_does_not_begin_if_its_room_was_taken_during_planning() {
    let mut world = one_to_drain(|_| ());
    world.run(10);
    world.meanwhile = Some(|world| world.running(replica_set("intruder", 1, spec(900, 256)), &["n-1"]));
    world.run(5);
    assert!(world.meanwhile.is_none() && world.events.iter().all(|event| event.reason != "ScaleDown"));
}

#[test]
fn a_busy_node_is_not_squeezed_onto_others_while_its_replacement_is_on_order() {
    let cheap = pool("cheap", 4, 16).price(1.0).stock(0, Shortage::Hangs);
    let mut world = World::new([cheap, pool("dear", 4, 16).price(2.0).size(3)], Settings::default());
    world.running(replica_set("web", 6, spec(1200, 256)), &["dear-0", "dear-1", "dear-2"].repeat(2));
    world.run(60);
    assert_eq!((world.resizes.is_empty(), world.evictions.len()), (false, 0));
}

#[test]
fn an_order_planned_while_a_node_is_being_deleted_starts_from_the_right_size() {
    let mut world = World::new([pool("n", 4, 16).size(1)], Settings::default());
    run_until_tainted(&mut world);
    world.deploy("web", 1, 1000, 256);
    world.meanwhile = Some(|_| ());
    world.run(2);
    // An order for one node too many would never show, and the group would wait for it.
    world.deploy("more", 1, 4000, 256);
    world.run(2);
    assert_eq!((world.sizes(), world.pending()), (vec![2], 0));
}
