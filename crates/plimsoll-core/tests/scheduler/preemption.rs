//! Who makes way for whom, and who then gets the room.

use jiff::Timestamp;
use plimsoll_core::object::{DisruptionBudget, Kind, Labels, Meta, Pod, Selector};

use crate::world::{Varied, World, key, node, pod};

fn victims_for(cores: i64, running: impl IntoIterator<Item = Pod>) -> Vec<String> {
    let mut world = World::of([node("a", 4), node("b", 4)], running);
    world.apply(DisruptionBudget {
        meta: Meta::named(key("guard")),
        selector: Selector::of_labels(&Labels::from_iter([("app", "guarded")])),
        ..DisruptionBudget::default()
    });
    world.apply(pod("urgent", cores).at_priority(100));
    world.run_for(0).victims().into_iter().map(String::from).collect()
}

fn started(second: i64, mut pod: Pod) -> Pod {
    pod.status.started = Timestamp::from_second(second).ok();
    pod
}

#[test]
fn only_as_many_pods_go_as_must_and_the_least_important_first() {
    let full = pod("peer", 4).at_priority(100).on("b");
    let running =
        [pod("low", 1).on("a"), pod("middle", 2).at_priority(5).on("a"), pod("high", 1).at_priority(9).on("a"), full];
    assert_eq!(victims_for(1, running.clone()), ["low"]);
    assert_eq!(victims_for(2, running), ["middle"]);
}

#[test]
fn the_node_is_chosen_by_budgets_then_priority_then_count_then_age() {
    assert_eq!(victims_for(4, [pod("guarded", 4).on("a"), pod("high", 4).at_priority(50).on("b")]), ["high"]);
    assert_eq!(
        victims_for(4, [pod("high", 4).at_priority(50).on("a"), pod("low1", 2).on("b"), pod("low2", 2).on("b")]),
        ["low1", "low2"]
    );
    assert_eq!(victims_for(4, [pod("low1", 2).on("a"), pod("low2", 2).on("a"), pod("one", 4).on("b")]), ["one"]);
    assert_eq!(victims_for(4, [started(1, pod("old", 4).on("a")), started(2, pod("young", 4).on("b"))]), ["young"]);
}

#[test]
fn a_budget_gives_way_when_there_is_no_other_choice() {
    assert_eq!(victims_for(4, [pod("guarded", 4).on("a"), pod("peer", 4).at_priority(100).on("b")]), ["guarded"]);
}

#[test]
fn a_pod_that_may_not_or_cannot_preempt_is_told_so() {
    let polite = pod("polite", 2).at_priority(9).with(|spec| spec.never_preempts = true);
    let mut world = World::of([node("n", 2)], [pod("low", 2).on("n"), polite, pod("huge", 3).at_priority(9)]);
    assert!(world.run_for(0).victims().is_empty());
    assert!(
        world
            .message("polite")
            .ends_with("1 Insufficient cpu. preemption: not eligible due to preemptionPolicy=Never.")
    );
    assert!(
        world
            .message("huge")
            .ends_with("preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling.")
    );
}

/// `urgent` has chosen two victims, of which one has gone.
fn half_vacated() -> World {
    let mut world =
        World::of([node("n", 4)], [pod("low1", 2).on("n"), pod("low2", 2).on("n"), pod("urgent", 4).at_priority(10)]);
    world.run_for(0).remove(Kind::Pod, &key("low1"));
    world
}

#[test]
fn freed_room_is_held_for_the_preemptor_which_does_not_preempt_again() {
    let mut world = half_vacated();
    world.apply(pod("peer", 1).at_priority(10).with(|spec| spec.never_preempts = true));
    assert!(world.run_for(20).bindings().is_empty());
    world.remove(Kind::Pod, &key("low2"));
    assert_eq!(world.run_for(0).bindings(), ["urgent>n"]);
    assert_eq!(world.victims(), ["low1", "low2"]);
}

#[test]
fn a_more_important_pod_takes_held_room_rather_than_more_victims() {
    let mut world = half_vacated();
    world.apply(pod("critical", 2).at_priority(20));
    assert_eq!(world.run_for(0).bindings(), ["critical>n"]);
    assert_eq!(world.victims(), ["low1", "low2"]);
}

#[test]
fn held_room_is_given_back_when_the_preemptor_goes_or_finds_a_place_elsewhere() {
    for goes in [true, false] {
        let mut world = half_vacated();
        world.apply(pod("small", 2));
        world.run_for(5);
        if goes {
            world.remove(Kind::Pod, &key("urgent"))
        } else {
            world.apply(node("new", 4))
        }
        assert_eq!(world.run_for(5).node_of("small"), Some("n"));
    }
}

#[test]
fn a_victim_that_never_leaves_does_not_keep_the_preemptor_waiting_for_ever() {
    let mut world = half_vacated();
    world.apply(node("other", 4));
    world.apply(pod("newer", 4).at_priority(-1).on("other"));
    assert_eq!(world.run_for(89).victims(), ["low1", "low2"]);
    assert_eq!(world.run_for(1).victims(), ["low1", "low2", "newer"]);
}

#[test]
fn a_nomination_in_a_pods_status_is_honoured_even_if_the_pod_is_seen_before_its_node() {
    let (mut urgent, mut victim) = (pod("urgent", 4), pod("low", 2).at_priority(-1).on("n"));
    urgent.status.nominated_node = Some("n".into());
    (victim.status.preempted, victim.meta.deleted) = (true, Some(Timestamp::UNIX_EPOCH));
    let mut world = World::of([], [pod("earlier", 2).with(|spec| spec.never_preempts = true), urgent, victim]);
    world.apply(node("n", 4));
    assert!(world.run_for(20).bindings().is_empty() && world.victims().is_empty());
    world.remove(Kind::Pod, &key("low"));
    assert_eq!(world.run_for(0).bindings(), ["urgent>n"]);
}
