use itertools::Itertools;
use plimsoll_testkit::{PodBuilder, merged, node, pod};
use serde_json::json;

use crate::world::{GANG_LABEL, GPU, World, custom, pod_group, quota, time};

fn cores(name: &str, cpu: &str) -> PodBuilder {
    let (namespace, name) = name.split_once('/').unwrap();
    pod(name).namespace(namespace).cpu(cpu)
}

fn entitled(shares: [(&str, &str); 2]) -> World {
    let mut world = World::default();
    world.add(node("n").cpu("8"));
    world.add_all(shares.map(|(namespace, cpu)| quota(namespace, json!({"min": {"cpu": cpu}}))));
    world
}

#[test]
fn a_victim_does_not_win_its_place_back() {
    let mut world = entitled([("q1", "3"), ("q2", "5")]);
    world.add_all([cores("q1/borrower", "4").on("n"), cores("q2/small", "1").on("n"), cores("q2/owner", "4")]);
    world.settle();
    // Its controller replaces the victim at once, and at a priority that would otherwise go first.
    world.add(cores("q1/replacement", "4").spec(json!({"priority": 1000})));
    world.pass(20);
    world.delete("q1/borrower");
    world.pass(3600);
    assert_eq!(world.evicted, ["q1/borrower"]);
    assert_eq!(world.bound, ["q2/owner"]);
    world.assert_waits("q1/replacement", "over their total min of cpu");
}

#[test]
fn a_gang_is_admitted_by_its_total_and_reclaims_as_a_whole() {
    let mut world = entitled([("q1", "4"), ("q2", "4")]);
    world.add_all((0..4).map(|index| cores(&format!("q1/p{index}"), "2").on("n")));
    for (gang, size) in [("large", 3), ("small", 2)] {
        world.add(pod_group(&format!("q2/{gang}"), json!({"minMember": size})));
        world.add_all((0..size).map(|index| cores(&format!("q2/{gang}{index}"), "2").label(GANG_LABEL, gang)));
        world.pass(2);
        assert_eq!(world.evicted.len(), if gang == "large" { 0 } else { 2 });
    }
    world.evicted.clone().iter().for_each(|victim| world.delete(victim));
    world.pass(2);
    assert_eq!(world.bound, ["q2/small0", "q2/small1"]);
}

#[test]
fn a_quota_counts_pods_that_came_before_it_and_follows_their_resizes() {
    let mut world = World::default();
    world.add(node("n").cpu("8"));
    world.add(cores("team/old", "3").on("n"));
    let terms = json!({"min": {"cpu": "8"}, "max": {"cpu": "4"}});
    world.add(custom("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", "team/legacy", terms));
    world.add(cores("team/new", "2"));
    world.settle();
    world.assert_waits("team/new", "ElasticQuota team/legacy would be over its max of cpu");
    world.add(cores("team/old", "2").on("n"));
    world.pass(2);
    assert_eq!(world.bound, ["team/new"]);
}

#[test]
fn of_two_quotas_in_a_namespace_the_older_applies_and_the_other_is_warned() {
    let mut world = World::default();
    world.add(node("n").cpu("8"));
    for (name, created, cpu) in [("a", -10, "1"), ("z", -20, "8")] {
        let metadata = json!({"metadata": {"name": name, "creationTimestamp": time(created)}});
        world.add(merged(quota("team", json!({"min": {"cpu": cpu}, "max": {"cpu": cpu}})), metadata));
    }
    world.add(cores("team/p", "4"));
    world.pass(120);
    assert_eq!(world.bound, ["team/p"]);
    let warned: Vec<_> = world.events.iter().filter(|event| event.reason == "Ignored").collect();
    assert_eq!(Vec::from_iter(warned.iter().map(|event| &*event.regarding.key.name)), ["a"]);
}

#[test]
fn the_default_profile_still_preempts_by_priority_where_there_is_no_quota() {
    let mut world = entitled([("q1", "8"), ("q2", "0")]);
    world.add_all([cores("q1/low", "8").on("n"), cores("system/critical", "1").spec(json!({"priority": 1000}))]);
    world.settle();
    assert_eq!(world.evicted, ["q1/low"]);
}

fn urgent(pod: PodBuilder) -> PodBuilder {
    pod.spec(json!({"priority": 100}))
}

#[test]
fn an_owner_keeps_reclaimed_room_although_its_namespace_uses_a_resource_that_no_quota_names() {
    let mut world = entitled([("q1", "1"), ("q2", "13")]);
    world.add(node("cards").cpu("100m").resource(GPU, "1"));
    world.add(cores("q2/trainer", "100m").resource(GPU, "1").on("cards"));
    world.add_all([urgent(cores("q1/borrower", "7")).on("n"), cores("q2/owner", "2")]);
    world.settle();
    world.add(urgent(cores("q1/replacement", "7")));
    world.delete("q1/borrower");
    world.pass(600);
    assert_eq!(world.evicted, ["q1/borrower"]);
    assert_eq!(world.bound, ["q2/owner"]);
}

#[test]
fn a_pod_is_not_reclaimed_for_what_only_other_pods_of_its_namespace_borrow() {
    let mut world = entitled([("q1", "9"), ("q2", "9")]);
    world.add(node("cards").cpu("100m").resource(GPU, "1"));
    world.add(cores("q1/trainer", "100m").resource(GPU, "1").on("cards"));
    world.add_all([cores("q1/web", "8").on("n"), cores("q2/web", "8")]);
    world.pass(600);
    assert!(world.evicted.is_empty());
}

#[test]
fn a_share_that_is_being_given_back_is_not_reclaimed_twice() {
    let mut world = entitled([("q1", "6"), ("q2", "6")]);
    world.add_all((0..4).map(|index| cores(&format!("q1/p{index}"), "2").on("n")));
    world.add_all([cores("q2/first", "2"), cores("q2/second", "2")]);
    world.pass(20);
    assert_eq!(world.evicted.iter().unique().count(), 1);
}

#[test]
fn a_pod_does_not_preempt_in_order_to_borrow_what_a_waiting_owner_would_take_back() {
    let mut world = entitled([("q1", "5"), ("q2", "5")]);
    world.add_all([cores("q1/small", "5").on("n"), cores("q2/owner", "5"), urgent(cores("q1/large", "6"))]);
    world.pass(600);
    assert!(world.evicted.is_empty());
    world.assert_waits("q1/large", "pod q2/owner would reclaim it");

    world.delete("q2/owner");
    world.pass(300);
    assert!(world.evicted.iter().unique().eq(["q1/small"]));
}

#[test]
fn a_gang_does_not_start_on_room_that_a_waiting_owner_would_take_back() {
    let mut world = entitled([("q1", "2"), ("q2", "6")]);
    world.add(pod_group("q1/train", json!({"minMember": 4})));
    world.add_all((0..4).map(|index| cores(&format!("q1/train{index}"), "2").label(GANG_LABEL, "train")));
    world.add(cores("q2/owner", "2"));
    world.pass(20);
    assert!(world.evicted.is_empty());
    assert_eq!(world.bound, ["q2/owner"]);
}

#[test]
fn a_gang_that_would_borrow_as_a_whole_reclaims_nothing() {
    let mut world = entitled([("q1", "1"), ("q2", "6")]);
    world.add(quota("idle", json!({"min": {"cpu": "20"}})));
    world.add(node("small").cpu("2"));
    world.add_all([cores("q1/borrower", "8").on("n"), cores("q2/large", "6").label(GANG_LABEL, "train")]);
    world.add(cores("q2/small", "2").label(GANG_LABEL, "train"));
    world.add(pod_group("q2/train", json!({"minMember": 2})));
    world.pass(20);
    assert!(world.evicted.is_empty());
}

#[test]
fn room_held_on_another_node_is_given_up_with_the_share_of_the_quota_that_it_takes() {
    let mut world = entitled([("q1", "4"), ("q2", "0")]);
    world.add(node("other").cpu("8"));
    world.add(cores("system/leaving", "8").on("n"));
    world.change("system/leaving", |pod| (pod.meta.deleted, pod.status.preempted) = (Some(time(0)), true));
    world.add(cores("q1/nominee", "4").with(json!({"status": {"nominatedNodeName": "n"}})));
    world.add(urgent(cores("q1/urgent", "4")));
    world.settle();
    world.delete("system/leaving");
    world.pass(20);
    assert_eq!((world.held(), &world.bound[..]), (0, &["q1/urgent".to_owned()][..]));
}
