//! The time between a decision and its confirmation.

use plimsoll_core::engine::WriteFailure;
use plimsoll_core::object::{Kind, ObjectKey};

use crate::world::{Varied, World, key, node, pod};

/// `first` has been sent to the only node, and `second` needs the same room.
fn mid_bind() -> World {
    let mut world = World::of([node("n", 2)], [pod("first", 2), pod("second", 2)]);
    world.binds = false;
    assert_eq!(world.run_for(0).bindings(), ["first>n"]);
    world
}

#[test]
fn a_binding_with_an_unknown_outcome_keeps_its_room_and_is_sent_again() {
    let mut world = mid_bind();
    world.fail_write("first", WriteFailure::Unknown("connection reset".into()));
    assert_eq!(world.run_for(600).bindings(), ["first>n", "first>n"]);
}

#[test]
fn a_refusal_after_a_lost_reply_frees_the_room_only_once_the_watch_has_had_a_minute() {
    let mut world = mid_bind();
    world.fail_write("first", WriteFailure::Unknown("connection reset".into()));
    for (wait, is_freed) in [(1, false), (60, true)] {
        world.run_for(wait).fail_write("first", WriteFailure::Refused("denied by a webhook".into()));
        assert_eq!(world.run_for(0).bindings().iter().any(|binding| binding == "second>n"), is_freed);
    }
}

#[test]
fn a_refused_binding_frees_its_room_and_backs_off() {
    let mut world = mid_bind();
    world.run_for(5).fail_write("first", WriteFailure::Refused("denied by a webhook".into()));
    assert_eq!(world.run_for(0).bindings(), ["first>n", "second>n"]);
    assert_eq!(world.message("first"), "denied by a webhook");
}

#[test]
fn errors_back_off_for_twice_as_long_each_time_up_to_ten_seconds() {
    let mut world = World::of([node("n", 2)], [pod("web", 1)]);
    world.binds = false;
    for wait in [1, 2, 4, 8, 10, 10] {
        let before = world.run_for(0).bindings().len();
        world.fail_write("web", WriteFailure::Refused("no".into()));
        assert_eq!(world.run_for(wait - 1).bindings().len(), before);
        assert_eq!(world.run_for(1).bindings().len(), before + 1);
    }
}

#[test]
fn an_update_from_before_the_binding_does_not_free_the_room() {
    let mut world = mid_bind();
    world.apply(pod("first", 2));
    assert_eq!(world.run_for(400).bindings(), ["first>n"]);
}

#[test]
fn the_room_is_freed_when_the_pod_is_deleted_replaced_or_bound_elsewhere() {
    let mut namesake = pod("first", 3);
    namesake.meta.uid = "another".into();
    for change in [None, Some(namesake), Some(pod("first", 2).on("elsewhere"))] {
        let mut world = mid_bind();
        match change {
            Some(pod) => world.apply(pod),
            None => world.remove(Kind::Pod, &key("first")),
        }
        assert_eq!(world.run_for(1).bindings(), ["first>n", "second>n"]);
    }
}

#[test]
fn a_pod_whose_node_is_deleted_in_mid_bind_is_placed_again() {
    let mut world = mid_bind();
    world.remove(Kind::Pod, &key("second"));
    world.remove(Kind::Node, &ObjectKey::global("n"));
    world.apply(node("new", 2));
    assert_eq!(world.run_for(1).bindings(), ["first>n", "first>new"]);
}

#[test]
fn a_deposed_leader_forgets_what_it_had_decided() {
    let mut world = mid_bind();
    world.engine.stand_down();
    assert_eq!(world.pending().len(), 2);
    world.apply(pod("second", 2).on("n"));
    assert_eq!(world.run_for(20).bindings(), ["first>n"]);
}
