use plimsoll_core::engine::{Action, ClaimStep, Input, WriteFailure};
use plimsoll_core::object::{PoolId, ResourceClaim};
use plimsoll_testkit::devices::{DRIVER, claim, class, gpus, wanting};
use plimsoll_testkit::{PodBuilder, merged, node, pod};
use serde_json::json;

use super::claimant;
use crate::world::{GANG_LABEL, GPU, World, key, pod_group, quota};

fn urgent(name: &str) -> PodBuilder {
    claimant(name).spec(json!({"priority": 100}))
}

impl World {
    fn steps(&self) -> Vec<String> {
        let name = |step: &ClaimStep| format!("{step:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        self.claim_writes.iter().map(|write| name(&write.step)).collect()
    }

    fn refuse_binding(&mut self, name: &str) {
        let failure = WriteFailure::Refused("denied".into());
        self.tell(Input::WriteFailed { pod: key(name), uid: name.into(), failure });
        self.settle();
    }

    fn land_last(&mut self) {
        let write = self.claim_writes.last().unwrap().clone();
        self.land(&write);
        self.settle();
    }
}

#[test]
fn a_pod_is_bound_only_once_the_watch_shows_its_claim_and_a_refusal_undoes_that() {
    let mut world = World::of_nodes([("n", gpus(1, "l4"))]);
    (world.writes_claims, world.binds) = (false, false);
    let is_sent = |world: &World| world.actions.iter().any(|action| matches!(action, Action::Bind(_)));
    world.ask(claimant("p"), wanting(json!({})));
    world.land_last();
    assert!(!is_sent(&world));
    world.land_last();
    assert!(is_sent(&world));
    world.writes_claims = true;
    world.refuse_binding("p");
    assert_eq!(world.steps(), ["Protect", "Allocate", "Deallocate", "Unprotect"]);
    world.binds = true;
    world.pass(2);
    assert_eq!((world.node_of("p").is_some(), world.held_by("p").as_str()), (true, "n/gpu-0"));
}

#[test]
fn a_device_stays_taken_while_the_write_for_a_deleted_pod_may_still_land() {
    let mut world = World::of_nodes([("n", gpus(1, "l4"))]);
    world.writes_claims = false;
    world.ask(claimant("gone"), wanting(json!({})));
    world.land_last();
    let lost = world.claim_writes.last().unwrap().clone();
    world.tell(Input::ClaimWriteFailed(lost.clone(), WriteFailure::Unknown("no answer".into())));
    world.delete("gone");
    world.ask(urgent("next"), wanting(json!({})));
    world.pass(900);
    world.assert_waits("next", "cannot allocate all claims");

    world.writes_claims = true;
    world.land(&lost);
    world.pass(20);
    assert_eq!(["gone", "next"].map(|it| world.held_by(it)), ["", "n/gpu-0"]);
}

#[test]
fn a_device_that_another_scheduler_takes_meanwhile_is_not_written() {
    let mut world = World::of_nodes([("n", gpus(2, "l4"))]);
    world.writes_claims = false;
    world.ask(claimant("p"), wanting(json!({})));
    let results = [json!({"request": "gpu", "driver": DRIVER, "pool": "n", "device": "gpu-0"})];
    let status = json!({"status": {"allocation": {"devices": {"results": results}}}});
    world.add(merged(claim("theirs", wanting(json!({}))), status));
    world.writes_claims = true;
    world.land_last();
    world.pass(2);
    assert_eq!(world.held_by("p"), "n/gpu-1");
}

#[test]
fn a_new_leader_keeps_an_allocation_that_still_serves_and_takes_back_one_that_does_not() {
    for (crowded, expected) in [("0", "a/gpu-0"), ("4", "b/gpu-0")] {
        let mut world = World::of_nodes([("a", gpus(1, "l4")), ("b", gpus(1, "l4"))]);
        world.binds = false;
        world.ask(urgent("p").cpu("1"), wanting(json!({})));
        world.add(pod("lesser").cpu(crowded).on("a"));
        world.binds = true;
        world.restart();
        world.pass(5);
        assert_eq!((world.node_of("p").is_some(), world.held_by("p").as_str()), (true, expected));
        assert_eq!(world.evicted, [""; 0]);
    }
}

#[test]
fn a_gang_gets_devices_for_all_its_members_or_for_none() {
    let mut world = World::of_nodes([("a", gpus(2, "l4"))]);
    world.add(pod_group("job", json!({"minMember": 3})));
    ["p", "q", "r"].into_iter().for_each(|it| world.ask(claimant(it).label(GANG_LABEL, "job"), wanting(json!({}))));
    assert_eq!(world.steps(), [""; 0]);
    world.add_all([node("b").into(), plimsoll_testkit::devices::slice("b", gpus(1, "l4"))]);
    world.pass(20);
    assert_eq!(["a", "b"].map(|it| world.count_on(it)), [2, 1]);
}

#[test]
fn a_preemptor_waits_for_its_victims_device_which_nobody_else_gets() {
    let mut world = World::of_nodes([("n", gpus(2, "l4"))]);
    world.ask(claimant("kept").spec(json!({"priority": 1})), wanting(json!({})));
    world.ask(claimant("victim"), wanting(json!({})));
    world.add(pod("bystander").on("n"));
    world.ask(urgent("urgent"), wanting(json!({})));
    world.ask(claimant("late"), wanting(json!({})));
    world.end("victim", "victim");
    assert_eq!(world.evicted, ["victim"]);
    assert_eq!(["urgent", "late"].map(|it| world.held_by(it)), ["n/gpu-1", ""]);
}

#[test]
fn a_shared_device_is_freed_only_by_preempting_all_of_its_pods() {
    for (priority, evicted) in [(0, 2), (1000, 0)] {
        let mut world = World::of_nodes([("n", gpus(1, "l4"))]);
        world.ask(claimant("a"), wanting(json!({})));
        world.add(claimant("b").claim("a").spec(json!({"priority": priority})));
        world.settle();
        world.ask(urgent("urgent"), wanting(json!({})));
        assert_eq!(world.evicted.len(), evicted);
    }
}

#[test]
fn a_pod_waits_for_its_devices_to_be_prepared_and_starts_again_if_that_fails() {
    let conditions = json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]});
    let mut world = World::of_nodes([("n", vec![merged(gpus(1, "l4").remove(0), conditions)])]);
    world.ask(claimant("p"), wanting(json!({})));
    let report = |world: &mut World, condition: &str| {
        assert_eq!((world.node_of("p"), world.held_by("p").as_str()), (None, "n/gpu-0"));
        let conditions = vec![(PoolId { driver: DRIVER.into(), name: "n".into() }, "gpu-0".into(), condition.into())];
        let claim = ResourceClaim { conditions, ..world.claim("p") };
        world.apply(claim);
        world.pass(5);
    };
    report(&mut world, "Lost");
    world.assert_waits("p", "reports Lost");
    world.pass(620);
    world.assert_waits("p", "binding devices: timed out");
    report(&mut world, "Attached");
    assert!(world.node_of("p").is_some());
}

#[test]
fn an_extended_resource_gets_a_claim_only_on_a_node_that_does_not_advertise_it() {
    let mut world = World::of_nodes([("published", gpus(2, "l4"))]);
    world.add(merged(class(), json!({"spec": {"extendedResourceName": GPU}})));
    world.add(node("advertised").resource(GPU, "2"));
    world.add_all(["p", "q", "r"].map(|name| pod(name).resource(GPU, "2")));
    world.settle();
    assert_eq!(["published", "advertised"].map(|it| world.count_on(it)), [1, 1]);
    assert_eq!(world.steps(), ["Create", "Allocate"]);
    world.assert_waits("r", "1 Insufficient nvidia.com/gpu, 1 cannot allocate all claims");
}

#[test]
fn a_quota_that_names_a_class_caps_its_devices_and_reclaims_them() {
    let devices = |count: u32| json!({"gpu.deviceclass.resource.k8s.io/devices": count});
    let mut world = World::of_nodes([("n", gpus(3, "l4"))]);
    world.add(quota("default", json!({"min": devices(1), "max": devices(2)})));
    world.add(quota("owner", json!({"min": devices(2)})));
    ["a", "b", "c"].into_iter().for_each(|it| world.ask(claimant(it), wanting(json!({}))));
    world.assert_waits("c", "over its max of gpu.deviceclass.resource.k8s.io/devices");

    world.add(merged(claim("pair", wanting(json!({"count": 2}))), json!({"metadata": {"namespace": "owner"}})));
    world.add(claimant("pair").namespace("owner"));
    world.settle();
    assert_eq!(world.evicted.len(), 1);
}
