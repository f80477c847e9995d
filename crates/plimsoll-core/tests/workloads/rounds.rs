//! Rounds that go a scaler at a time while the cluster changes.

use jiff::SignedDuration;
use plimsoll_core::object::{Kind, WorkloadKind};

use crate::world::{HOUR, World, meta, size_only, web};

fn oversized() -> World {
    World::new(web(3, "cpu=4 memory=4Gi", ""), size_only(WorkloadKind::Deployment))
}

/// Lets a minute pass, with `change` between the opening of its round and the first scaler's turn.
fn minute(world: &mut World, change: impl FnOnce(&mut World)) {
    world.now += SignedDuration::from_mins(1);
    let (now, usage) = (world.now, world.run_containers());
    world.engine.open_round(now, usage);
    change(world);
    while world.engine.continue_round(now) {}
    world.settle();
}

#[test]
fn a_round_in_steps_decides_as_a_whole_one() {
    let (mut whole, mut stepped) = (oversized(), oversized());
    whole.run(3 * HOUR);
    (0..3 * HOUR).for_each(|_| minute(&mut stepped, |_| ()));
    assert!(whole.changes() > 0);
    assert_eq!(stepped.actions, whole.actions);
}

#[test]
fn a_pod_that_goes_during_a_round_is_not_resized() {
    let mut world = oversized();
    for _ in 0..3 * HOUR {
        let (gone, before) = (world.web_pods().last().unwrap().key().name.clone(), world.actions.len());
        minute(&mut world, |world| world.delete(&gone));
        assert!(!format!("{:?}", &world.actions[before..]).contains(gone.as_str()));
    }
    assert!(world.changes() > 0);
}

#[test]
fn a_scaler_that_is_edited_or_deleted_or_loses_its_leader_sits_the_round_out() {
    let changes: [fn(&mut World); 3] = [
        |world| world.edit_spec(|_| ()),
        |world| world.remove(Kind::HybridScaler, &meta("web").key),
        |world| world.engine.stand_down(),
    ];
    for change in changes {
        let mut world = oversized();
        minute(&mut world, change);
        assert_eq!(world.actions, []);
    }
    let mut world = oversized();
    minute(&mut world, |_| ());
    assert_ne!(world.actions, []);
}
