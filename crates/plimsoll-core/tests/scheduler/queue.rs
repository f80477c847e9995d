//! Whose turn it is.

use plimsoll_core::object::{Kind, Taint, TaintEffect};

use crate::world::{Varied, World, key, node, pod};

#[test]
fn higher_priority_goes_first_and_then_the_earlier_arrival() {
    let pods = [pod("c", 1), pod("a", 1), pod("urgent", 1).at_priority(5), pod("b", 1)];
    assert_eq!(World::of([node("n", 8)], pods).run_for(0).attempts, ["urgent", "c", "a", "b"]);
}

#[test]
fn changes_that_cannot_help_a_pod_do_not_wake_it() {
    let mut world = World::of([node("n", 2)], [pod("running", 2).on("n"), pod("waiting", 1)]);
    world.run_for(0);
    let mut tainted = node("tainted", 8);
    tainted.taints.push(Taint { key: "booting".into(), value: "".into(), effect: TaintEffect::NoSchedule });
    world.apply(tainted);
    world.apply(node("n", 2));
    world.apply(pod("running", 2).on("n"));
    world.apply(pod("newcomer", 0).on("n"));
    assert_eq!(world.run_for(60).attempts, ["waiting"]);

    world.apply(node("tainted", 8));
    assert_eq!(world.run_for(0).node_of("waiting"), Some("tainted"));
}

#[test]
fn a_parked_pod_is_tried_every_five_minutes_whatever_happens() {
    let mut world = World::of([node("n", 1)], [pod("big", 2)]);
    assert_eq!(world.run_for(299).attempts.len(), 1);
    assert_eq!(world.run_for(1).attempts.len(), 2);
}

#[test]
fn a_stream_of_deletions_retries_a_hopeless_pod_once_a_second_at_most() {
    let mut world = World::of([node("n", 1)], [pod("big", 2)]);
    for index in 0..500 {
        world.apply(pod("brief", 0).on("n"));
        world.remove(Kind::Pod, &key("brief"));
        world.run_for(u32::from(index % 100 == 99));
    }
    assert_eq!(world.attempts.len(), 6);
}

#[test]
fn gated_pods_and_other_schedulers_pods_are_left_alone() {
    let gated = pod("gated", 1).with(|spec| spec.gates = vec!["review".into()]);
    let mut world =
        World::of([node("n", 8)], [gated, pod("theirs", 1).with(|spec| spec.scheduler_name = "other".into())]);
    assert!(world.run_for(400).actions.is_empty());
    world.apply(pod("gated", 1));
    assert_eq!(world.run_for(0).bindings(), ["gated>n"]);
}
