//! Rounds that go a scaler at a time while the cluster changes.

use jiff::SignedDuration;
use plimsoll_core::object::{Kind, ObjectKey, WorkloadKind};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::{
    ContainerUsage, HybridScaler, PodUsage, ScalerSpec, TargetRef, WorkloadAction, WorkloadInput,
};

use crate::world::{HOUR, World, meta, size_only, web};

fn oversized() -> World {
    World::new(web(3, "cpu=4 memory=4Gi", ""), size_only(WorkloadKind::Deployment))
}

/// Lets a minute pass, with `change` between the opening of its round and the first scaler's turn.
fn minute(world: &mut World, change: impl FnOnce(&mut World)) {
    world.now += SignedDuration::from_mins(1);
    let (now, usage) = (world.now, world.run_containers());
    world.engine.open_round(now, usage.into());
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

#[test]
fn only_a_resize_that_raises_nothing_may_wait_for_the_others() {
    for (demand, is_shrinking) in [((100, 100), true), ((100, 6000), false)] {
        let mut world = oversized();
        world.demand = vec![demand];
        let (pod, mut seen) = (world.pod().key().clone(), false);
        for _ in 0..HOUR {
            if world.changes() > 0 {
                break;
            }
            minute(&mut world, |world| {
                let now = world.now;
                while world.engine.continue_round(now) {}
                seen |= world.engine.is_shrinking(&pod);
            });
        }
        assert!(world.changes() > 0);
        assert_eq!((seen, world.engine.is_shrinking(&pod)), (is_shrinking, false));
    }
}

#[test]
fn a_large_workload_shrinks_over_several_rounds_and_grows_in_one() {
    let web = web(1100, "cpu=100m memory=128Mi", "");
    let mut world = World::on_nodes(&[64; 12], web, size_only(WorkloadKind::Deployment));
    let resizes_of_next_rounds = |world: &mut World, demand| {
        world.demand = vec![demand];
        let resizes = (0..HOUR).map(|_| {
            let before = world.changes();
            world.run(1);
            world.changes() - before
        });
        resizes.skip_while(|resizes| *resizes == 0).take(2).collect::<Vec<_>>()
    };
    assert_eq!(resizes_of_next_rounds(&mut world, (1100 * 20, 100)), [1000, 100]);
    assert_eq!(resizes_of_next_rounds(&mut world, (1100 * 20, 300))[0], 1100);
}

#[test]
fn a_workload_that_would_take_every_round_does_not_keep_a_later_one_from_shrinking() {
    let web = web(1000, "cpu=100m memory=128Mi", "");
    let mut world = World::on_nodes(&[64; 12], web, size_only(WorkloadKind::Deployment));
    // Its resizes never succeed, so it asks for all of them again and again.
    (world.demand, world.refuses_resizes) = (vec![(1000 * 20, 100)], true);
    world.run(20);

    let worker = ObjectKey::new("shop", "worker");
    let target = TargetRef::workload(WorkloadKind::Deployment, "worker");
    world.add_neighbour("worker", "cpu=4 memory=128Mi", None);
    world.apply(HybridScaler::new(meta("worker"), ScalerSpec { target, ..size_only(WorkloadKind::Deployment) }));
    let resizes_of_next_round = |_| {
        world.now += SignedDuration::from_mins(1);
        let idle = ContainerUsage { name: "app".into(), cpu: Millicores(20), memory: Bytes::mib(100) };
        let mut usage = world.run_containers();
        usage.pods.insert(worker.clone(), PodUsage { at: world.now, containers: [idle].into() });
        world.actions.clear();
        world.tell(WorkloadInput::Usage(usage));
        world.settle();
        let resized = world.actions.iter().filter_map(|action| match action {
            WorkloadAction::Resize { pod, .. } => Some(pod.clone()),
            _ => None,
        });
        resized.collect::<Vec<_>>()
    };
    let round = (0..HOUR).map(resizes_of_next_round).find(|resized| resized.contains(&worker));
    assert_eq!(round.map(|resized| resized.len()), Some(1000));
}
