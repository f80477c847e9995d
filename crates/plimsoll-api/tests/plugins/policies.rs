use plimsoll_core::object::DELETION_COST_ANNOTATION;
use plimsoll_testkit::{PodBuilder, merged, node, pod};
use serde_json::{Value, json};

use crate::world::{World, owned_by, policy, read, time};

fn on_spot(mode: &str, size: Value) -> Value {
    json!({
        "enforcementMode": mode, "policy": {"action": "Must", "targetSize": size},
        "podSelector": {"matchLabels": {"app": "web"}}, "nodeSelector": {"matchLabels": {"pool": "spot"}},
    })
}

fn forty_percent(mode: &str) -> World {
    let mut world = World::default();
    world.add_all([node("spot").label("pool", "spot").cpu("100"), node("regular").cpu("100")]);
    world.add(policy("split", on_spot(mode, json!("40%"))));
    world
}

fn replica(revision: &str, index: usize) -> PodBuilder {
    let created = time(index as i64 + if revision == "old" { -100 } else { 0 });
    owned_by(pod(&format!("{revision}-{index}")), "ReplicaSet", &format!("web-{revision}"))
        .cpu("1")
        .label("app", "web")
        .label("pod-template-hash", revision)
        .with(json!({"metadata": {"creationTimestamp": created}}))
}

/// Ten old replicas, of which the oldest `spot` are on the spot node.
fn ten_running(mode: &str, spot: usize) -> World {
    let mut world = forty_percent(mode);
    world.add_all((0..10).map(|index| replica("old", index).on(if index < spot { "spot" } else { "regular" })));
    world.pass(2);
    world
}

impl World {
    /// Deletes the pod that a ReplicaSet would: the cheapest, and of those the newest.
    fn scale_in(&mut self) {
        let rank = |name: &String| {
            let meta = self.pod(name).meta;
            let cost = meta.annotations.get(DELETION_COST_ANNOTATION).map_or(0, |cost| cost.parse().unwrap());
            (cost, std::cmp::Reverse(meta.created))
        };
        let victim = self.running("").into_iter().min_by_key(rank).unwrap();
        self.delete(&victim);
    }
}

#[test]
fn the_split_holds_at_every_size_of_a_scale_in() {
    let mut world = ten_running("Strict", 4);
    for replicas in (1..10).rev() {
        world.scale_in();
        assert_eq!(world.count_on("spot"), replicas * 40 / 100, "at {replicas} replicas");
    }
}

#[test]
fn a_scale_in_takes_the_surplus_of_a_split_that_has_drifted_first() {
    let mut world = ten_running("Strict", 7);
    (0..5).for_each(|_| world.scale_in());
    assert_eq!((world.count_on("spot"), world.count_on("regular")), (2, 3));
}

#[test]
fn a_rollout_one_at_a_time_ends_at_the_split_whichever_pods_are_retired_first() {
    for mode in ["Strict", "BestEffort"] {
        let mut world = ten_running(mode, 4);
        for index in 0..10 {
            world.add(replica("new", index));
            world.pass(2);
            world.delete(&format!("old-{}", 9 - index));
        }
        assert_eq!((world.count_on("spot"), world.count_on("regular")), (4, 6), "{mode}");
    }
}

#[test]
fn a_rollout_with_full_surge_does_not_make_up_for_the_old_revision() {
    let mut world = ten_running("Strict", 0);
    world.add_all((0..10).map(|index| replica("new", index)));
    world.settle();
    assert_eq!((world.bound.len(), world.count_on("spot")), (10, 4));
}

#[test]
fn replacing_a_pod_restores_the_split_with_a_single_new_cost() {
    let mut world = ten_running("Strict", 4);
    world.actions.clear();
    world.delete("old-0");
    world.add(replica("old", 10));
    world.pass(60);
    assert_eq!((world.node_of("old-10").as_deref(), world.upkeep().len()), (Some("spot"), 1));
}

#[test]
fn a_deletion_cost_that_the_user_set_is_left_alone() {
    let mut world = forty_percent("Strict");
    world.add(replica("old", 0).on("spot").annotation(DELETION_COST_ANNOTATION, "7"));
    world.pass(60);
    assert!(world.upkeep().is_empty());
}

/// As release 0.1 leaves them on pods. Every later one must know them, so never change them.
#[test]
fn the_first_releases_deletion_costs_are_kept_up() {
    let mut world = forty_percent("Strict");
    world.add(replica("old", 0).on("regular").annotation(DELETION_COST_ANNOTATION, "1999998"));
    world.pass(60);
    assert_eq!(world.pod("old-0").meta.annotations.get(DELETION_COST_ANNOTATION).unwrap(), "1999999");
}

#[test]
fn a_relabelled_node_takes_its_pods_to_the_other_side() {
    let mut world = ten_running("Strict", 4);
    world.add_all([node("spot").cpu("100"), node("fresh").label("pool", "spot")]);
    assert_eq!(world.feasible(replica("old", 10)), ["fresh"]);
}

#[test]
fn pods_that_wait_for_their_side_are_placed_when_it_appears() {
    let mut world = World::default();
    world.add(node("regular").cpu("100"));
    world.add(policy("split", on_spot("Strict", json!("40%"))));
    world.add_all((0..10).map(|index| replica("new", index)));
    world.pass(30);
    world.assert_waits("new-9", "1 node(s) are on the full side of PlacementPolicy default/split");
    world.add(node("spot").label("pool", "spot"));
    world.pass(10);
    assert_eq!((world.count_on("spot"), world.count_on("regular")), (4, 6));
}

#[test]
fn a_tie_goes_to_the_strict_policy_and_is_reported() {
    let mut world = forty_percent("BestEffort");
    world.add(policy("zealous", on_spot("Force", json!(1))));
    world.add(replica("new", 0));
    world.settle();
    assert_eq!(world.node_of("new-0").as_deref(), Some("spot"));
    let conflict = world.events.iter().find(|event| event.reason == "PlacementPolicyConflict").unwrap();
    assert_eq!(conflict.note, "PlacementPolicy zealous was chosen over split, with the same weight of 0");
}

#[test]
fn an_invalid_policy_is_refused_by_its_field() {
    for (change, named) in [
        (json!({"podSelector": null}), "podSelector"),
        (json!({"policy": null}), "policy"),
        (json!({"enforcementMode": "strict"}), "spec.enforcementMode"),
        (json!({"policy": {"action": "May"}}), "spec.policy.action"),
        (json!({"policy": {"targetSize": "forty"}}), "spec.policy.targetSize"),
        (json!({"policy": {"targetSize": -1}}), "spec.policy.targetSize"),
        (
            json!({"nodeSelector": {"matchExpressions": [{"key": "pool", "operator": "In"}]}}),
            "spec.nodeSelector.matchExpressions[0]",
        ),
    ] {
        let error = read(policy("p", merged(on_spot("Strict", json!(1)), change))).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
}
