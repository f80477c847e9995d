//! What a scaler reports, and when it refuses to act.

use plimsoll_core::object::{Kind, Object};
use plimsoll_core::workloads::*;

use crate::world::*;

fn updates(world: &World) -> Vec<&StatusUpdate> {
    let updates = world.actions.iter().filter_map(|action| match action {
        WorkloadAction::UpdateStatus(update) => Some(&**update),
        _ => None,
    });
    updates.collect()
}

#[test]
fn a_steady_scaler_writes_only_its_checkpoints_and_not_on_the_dot() {
    let mut world = World::new(web(1, "cpu=1 memory=32Mi", ""), spec(1, 1));
    world.demand = vec![(100, 98)];
    world.run(1);
    assert!(updates(&world)[0].learning_state.is_some());
    world.run(2 * HOUR);
    let mut gaps = vec![0];
    for minute in 0..10 * HOUR {
        world.actions.clear();
        world.demand = vec![(100, 97 + minute % 2)];
        world.run(1);
        *gaps.last_mut().unwrap() += 1;
        for update in updates(&world) {
            assert!(update.learning_state.is_some());
            gaps.push(0);
        }
    }
    let gaps = &gaps[1..gaps.len() - 1];
    assert!(gaps.iter().all(|gap| (8..=12).contains(gap)) && gaps.iter().any(|gap| *gap != gaps[0]), "{gaps:?}");
}

#[test]
fn a_status_that_was_not_stored_is_written_again() {
    let mut world = World::new(web(1, "cpu=100m memory=128Mi", ""), spec(1, 1));
    world.is_measured = |_| false;
    world.run(2);
    let action = WorkloadAction::UpdateStatus(Box::new(updates(&world)[0].clone()));
    world.tell(WorkloadInput::Failed { action, message: "timed out".into() });
    world.run(5);
    assert_eq!((updates(&world).len(), &world.events[..]), (2, &["MetricsMissing"][..]));
}

#[test]
fn a_target_that_an_hpa_or_a_vpa_controls_is_refused_until_that_is_deleted() {
    let other = OtherAutoscaler { meta: meta("old"), target: Some(spec(1, 1).target) };
    let rivals: [Object; 2] = [HorizontalPodAutoscaler(other.clone()).into(), VerticalPodAutoscaler(other).into()];
    for rival in rivals {
        let (kind, mut world) = (rival.kind(), World::new(web(9, "cpu=1 memory=1Gi", ""), spec(1, 2)));
        world.apply(rival);
        world.run(30);
        assert_eq!((world.changes(), world.reason("Ready")), (0, "Conflict"));
        assert!(world.message("Ready").starts_with(&format!("{kind:?} old ")));

        world.edit_spec(|spec| spec.mode = Mode::Recommend);
        world.run(1);
        assert_eq!((world.changes(), world.reason("Ready")), (0, "Recommending"));

        world.edit_spec(|spec| spec.mode = Mode::Auto);
        world.remove(kind, &meta("old").key);
        world.run(1);
        assert_eq!((world.web.replicas, world.reason("Ready")), (2, "Scaling"));
    }
}

#[test]
fn of_two_scalers_for_one_target_the_older_acts() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(3, 3));
    world.scaler.meta.created = Some(world.now);
    world.restart();
    let mut older = HybridScaler::new(meta("zebra"), spec(2, 2));
    older.meta.created = Some(jiff::Timestamp::UNIX_EPOCH);
    world.apply(older);
    world.run(2);
    assert_eq!((world.web.replicas, world.reason("Ready")), (2, "Conflict"));
}

#[test]
fn an_invalid_spec_names_its_field_and_other_scalers_carry_on() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
    world.apply(HybridScaler::new(meta("sound"), spec(2, 2)));
    type Breakage = fn(&mut ScalerSpec);
    let breakages: [(Breakage, &str); 5] = [
        (|spec| spec.min_replicas = 5, "spec.maxReplicas: "),
        (|spec| spec.interval = jiff::SignedDuration::ZERO, "spec.interval: "),
        (|spec| spec.policy.max_allowed = list("cpu=0"), "spec.resourcePolicy.maxAllowed.cpu: "),
        (|spec| spec.policy.target_utilization.memory = Some(0.0), "spec.resourcePolicy.targetUtilization.memory: "),
        (
            |spec| spec.learning = Learning::QLearning(QParams { discount_factor: 1.0, ..QParams::default() }),
            "spec.qLearningParams.discountFactor: ",
        ),
    ];
    for (breakage, field) in breakages {
        world.edit_spec(|edited| *edited = spec(1, 1));
        world.edit_spec(breakage);
        world.run(1);
        assert!(world.message("Ready").starts_with(field), "{}", world.message("Ready"));
        assert_eq!(world.scaler.status.observed_generation, world.scaler.meta.generation);
    }
    assert_eq!(world.web.replicas, 2);
}

#[test]
fn the_kind_of_the_target_matters() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(2, 2));
    world.edit_spec(|spec| spec.target.kind = "StatefulSet".into());
    world.run(2);
    assert_eq!((world.changes(), world.message("Ready")), (0, "cannot read StatefulSet/web: it does not exist"));
}

#[test]
fn a_deleted_scaler_leaves_the_pods_as_they_are() {
    let mut world = World::new(web(1, "cpu=1 memory=1Gi", ""), spec(1, 1));
    world.run(HOUR);
    world.remove(Kind::HybridScaler, &meta("web").key);
    (world.actions, world.demand) = (Vec::new(), vec![(5000, 5000)]);
    world.run(HOUR);
    assert_eq!(world.actions, []);
}
