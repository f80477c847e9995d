//! Replicas by `metrics` and `behavior`.

use jiff::SignedDuration;
use plimsoll_core::workloads::*;

use crate::world::*;

fn external(name: &str, target: MetricTarget) -> Metric {
    Metric::new(MetricSource::External, name, target)
}

fn each(amount: &str) -> MetricTarget {
    MetricTarget::AverageValue(amount.parse().unwrap())
}

fn following(metrics: Vec<Metric>, mode: Mode) -> ScalerSpec {
    let mut spec = ScalerSpec { mode, ..spec(1, 40) };
    spec.policy.horizontal.metrics = metrics;
    spec
}

/// Lets minutes pass in which each named metric has its value, and the others fail. Returns the replicas after each.
fn run(world: &mut World, minutes: i64, values: &[(&str, &str)]) -> Vec<u32> {
    let minute = |_| {
        for query in world.engine.metrics_wanted() {
            let value = values.iter().find(|(name, _)| query.metric.name == *name);
            let values = value.map(|(_, value)| vec![("".into(), value.parse().unwrap())]).ok_or("503".to_owned());
            world.tell(WorkloadInput::Metric { query, values });
        }
        world.run(1);
        world.web.replicas
    };
    (0..minutes).map(minute).collect()
}

/// Rounds are a minute apart, so every one of them asks.
fn world(web: plimsoll_core::object::Workload, spec: ScalerSpec) -> World {
    World::new(web, ScalerSpec { interval: SignedDuration::from_secs(1), ..spec })
}

#[test]
fn a_queue_sets_the_replicas_of_pods_that_have_neither_requests_nor_usage() {
    let mut world = world(web(1, "", ""), following(vec![external("queue", each("10"))], Mode::ReplicasOnly));
    world.is_measured = |_| false;
    assert_eq!(run(&mut world, 5, &[("queue", "300")]), [4, 8, 16, 30, 30]);
    assert_eq!(run(&mut world, 7, &[("queue", "25")]), [30, 30, 30, 30, 30, 3, 3]);
    assert_eq!([world.reason("Ready"), world.reason("Limited")], ["ScalingReplicas", "No"]);
    run(&mut world, 5, &[("queue", "9e18")]);
    assert_eq!((world.web.replicas, world.reason("Limited")), (40, "MaxReplicas"));
}

#[test]
fn while_a_metric_fails_replicas_and_sizes_only_grow() {
    let metrics = vec![external("queue", each("10")), external("lag", each("1"))];
    let mut world = world(web(6, "cpu=2 memory=1Gi", ""), following(metrics, Mode::Auto));
    assert_eq!(run(&mut world, 8 * HOUR, &[("queue", "10")]).last(), Some(&6));
    assert_eq!(world.size(), (2000, 1024));
    assert_eq!(world.events, ["FailedGetExternalMetric"]);
    assert_eq!(world.message("Ready"), "nothing shrinks without the external metric lag: 503");
    assert_eq!(run(&mut world, 1, &[("queue", "90")]), [9]);

    assert_eq!(run(&mut world, HOUR, &[("queue", "10"), ("lag", "2")]).last(), Some(&2));
    assert!(world.size().0 < 200 && world.reason("Ready") == "Scaling", "{:?}", world.size());
}

#[test]
fn an_answer_that_stops_coming_is_not_believed_for_ever() {
    let mut world = world(web(8, "cpu=1", ""), following(vec![external("queue", each("10"))], Mode::ReplicasOnly));
    run(&mut world, 1, &[("queue", "10")]);
    world.run(HOUR);
    assert_eq!((world.web.replicas, world.reason("Ready")), (8, "FailedGetExternalMetric"));
}

#[test]
fn a_new_leader_waits_out_the_window_before_it_removes_replicas() {
    let mut world = world(web(8, "cpu=1", ""), following(vec![external("queue", each("10"))], Mode::ReplicasOnly));
    run(&mut world, 4, &[("queue", "10")]);
    world.restart();
    assert_eq!(run(&mut world, 7, &[("queue", "10")]), [8, 8, 8, 8, 8, 8, 1]);
}

#[test]
fn a_request_that_a_utilization_target_divides_by_is_not_sized() {
    let cpu = Metric::new(MetricSource::Resource, "cpu", MetricTarget::Utilization(150));
    let mut world = world(web(2, "cpu=500m memory=8Gi", ""), following(vec![cpu], Mode::Auto));
    world.demand = vec![(6000, 100)];
    world.run(DAY);
    assert_eq!((world.web.replicas, world.size().0), (8, 500));
}

#[test]
fn a_recommendation_is_for_the_pods_that_run() {
    let cpu = Metric::new(MetricSource::Resource, "cpu", MetricTarget::Utilization(50));
    let mut world = world(web(4, "cpu=1", ""), following(vec![cpu], Mode::Recommend));
    world.demand = vec![(3000, 100)];
    world.run(HOUR);
    assert_eq!((world.changes(), world.scaler.status.recommendation.as_ref().unwrap().replicas), (0, 6));
}

#[test]
fn a_behavior_paces_the_forecast() {
    let mut behavior = Behavior::default();
    behavior.scale_up.policies = vec![Rate::new(2, RateUnit::Pods, SignedDuration::from_mins(2))];
    behavior.scale_down.select = SelectPolicy::Disabled;
    let mut spec = following(Vec::new(), Mode::ReplicasOnly);
    (spec.policy.horizontal.behavior, spec.policy.target_utilization.cpu) = (Some(behavior), Some(0.5));
    let mut world = world(web(2, "cpu=1", ""), spec);
    world.demand = vec![(3900, 100)];
    assert_eq!(run(&mut world, 7, &[]), [4, 4, 6, 6, 8, 8, 8]);
    world.demand = vec![(400, 100)];
    assert_eq!(run(&mut world, 2 * HOUR, &[]).last(), Some(&8));
    world.edit_spec(|spec| spec.policy.horizontal.behavior = Some(Behavior::default()));
    assert_eq!(run(&mut world, 1, &[]), [1]);
}

#[test]
fn the_forecast_keeps_to_a_cpu_target_above_100_percent() {
    let mut spec = following(Vec::new(), Mode::ReplicasOnly);
    spec.policy.target_utilization.cpu = Some(4.0);
    let mut world = world(web(2, "cpu=100m", "cpu=1"), spec);
    world.demand = vec![(1900, 100)];
    let replicas = run(&mut world, HOUR, &[]);
    assert!(replicas.iter().all(|&count| count <= 8) && replicas.last() == Some(&5), "{replicas:?}");
}

#[test]
fn with_every_container_off_a_recommendation_is_what_replicas_only_would_do() {
    let outcome = |mode, containers| {
        let mut spec = following(Vec::new(), mode);
        (spec.policy.target_utilization.cpu, spec.policy.containers) = (Some(0.5), containers);
        let mut world = world(web(4, "cpu=1 memory=1Gi", ""), spec);
        world.demand = vec![(2900, 100)];
        world.run(HOUR);
        world.scaler.status.recommendation.unwrap()
    };
    let mut off = ContainerPolicy::new("*".into());
    off.controlled_resources = PerResource::default();
    let real = outcome(Mode::ReplicasOnly, Vec::new());
    assert_eq!((real.replicas, outcome(Mode::Recommend, vec![off])), (6, real.clone()));
    assert_ne!(outcome(Mode::Recommend, Vec::new()), real);
}
