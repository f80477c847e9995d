//! The published HybridScaler's worked cases, against the raw formulas beneath the guards.

use serde_json::Value;

use super::actions::{Action, Allocation, Observation, keeping_share};
use super::table::{self, Row, State, Table};
use crate::object::per_resource::{PerResource, Resource};
use crate::object::per_resource::{limits, requests};
use crate::object::scaler_policy::ResourcePolicy;
use crate::object::scaler_spec::QParams;
use crate::object::{Container, PodSpec, Requirements, ResourceList};
use crate::workloads::conform::{Bounds, Want};

const ACTIONS: [&str; 4] = ["NONE", "HORIZONTAL", "VERTICAL", "HYBRID"];

fn cases(section: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../../tests/vectors/hybrid-scaler.json")).unwrap();
    all[section].as_array().filter(|cases| !cases.is_empty()).unwrap().clone()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn amounts(value: &Value) -> PerResource<f64> {
    PerResource { cpu: number(&value["cpu_milli"]), memory: number(&value["memory_bytes"]) }
}

fn list(value: &Value) -> ResourceList {
    Resource::ALL.into_iter().map(|each| (each.name(), each.quantity(amounts(value)[each] as i64))).collect()
}

fn action(name: &Value) -> Action {
    Action::ALL[ACTIONS.iter().position(|known| name == known).unwrap()]
}

fn pod(containers: &Value) -> PodSpec {
    let container = |(name, size): (&String, &Value)| Container {
        name: name.into(),
        resources: Requirements { requests: list(&size["requests"]), limits: list(&size["limits"]) },
        ..Container::default()
    };
    PodSpec { containers: containers.as_object().unwrap().iter().map(container).collect(), ..PodSpec::default() }
}

fn observation(workload: &Value) -> Observation {
    let policy = &workload["policy"];
    let request = requests(&pod(&workload["containers"]));
    Observation {
        allocation: Allocation { replicas: number(&workload["replicas"]) as u32, request },
        usage: amounts(&workload["usage"]),
        spreads: PerResource { cpu: true, memory: true },
        target: PerResource::from_fn(|resource| number(&policy["target_percent"][resource.name()]) / 100.0),
        min_replicas: number(&policy["min_replicas"]) as u32,
        max_replicas: number(&policy["max_replicas"]) as u32,
    }
}

fn resized(workload: &Value, from: &Allocation, to: &Allocation) -> PodSpec {
    let (pod, given) = (pod(&workload["containers"]), &workload["policy"]);
    let policy = ResourcePolicy {
        min_allowed: list(&given["min_allowed"]),
        max_allowed: list(&given["max_allowed"]),
        limit_ratio: PerResource::from_fn(|resource| given["limit_ratio"][resource.name()].as_f64()),
        ..ResourcePolicy::default()
    };
    let want = |container: &Container| Want {
        container: container.name.clone(),
        request: keeping_share(container, from, to),
        ..Want::default()
    };
    let wants: Vec<_> = pod.containers.iter().map(want).collect();
    Bounds::new(&policy, &[], &Default::default()).conform(&wants, &pod).spec
}

#[test]
fn actions_give_the_published_replicas_and_sizes() {
    for case in cases("decisions") {
        let (name, workload, expected) = (&case["name"], &case["workload"], &case["expect"]);
        let (action, seen) = (action(&case["action"]), observation(workload));
        let Some(after) = action.apply(&seen) else {
            assert_eq!(expected, "error", "{name}");
            continue;
        };
        assert_eq!(expected["replicas"], after.replicas, "{name}");
        let sized = match action {
            Action::Vertical | Action::Hybrid => resized(workload, &seen.allocation, &after),
            Action::None | Action::Horizontal => {
                assert_eq!(after.request, seen.allocation.request, "{name}");
                pod(&workload["containers"])
            }
        };
        for (got, expected) in sized.containers.iter().zip(pod(&expected["containers"]).containers) {
            let (got, expected) = (&got.resources, &expected.resources);
            for lists in [[&got.requests, &expected.requests], [&got.limits, &expected.limits]] {
                let [got, expected] = lists.map(PerResource::of);
                let close = (got.cpu - expected.cpu).abs() <= 1.0 && (got.memory / expected.memory - 1.0).abs() <= 1e-6;
                assert!(close, "{name}: {got:?} is not {expected:?}");
            }
        }
    }
}

#[test]
fn states_refine_the_published_ones_and_tell_overload_apart() {
    for case in cases("states") {
        let workload = &case["workload"];
        let (limits, max) = (limits(&pod(&workload["containers"])), amounts(&workload["policy"]["max_allowed"]));
        let state = State::of(&observation(workload), limits, max);
        let quarters = [state.limits.cpu, state.limits.memory, state.pressure.cpu, state.pressure.memory];
        let [a, b, c, d] = quarters.map(|quarters| 25 * quarters.min(4));
        assert_eq!(case["expect"], format!("{}_{a}_{b}_{c}_{d}", state.replicas), "{}", case["name"]);
        assert_eq!(state.pressure.cpu > 4, case["fault"].is_string(), "{}", case["name"]);
    }
}

#[test]
fn costs_are_the_published_ones() {
    for case in cases("costs") {
        let [cpu_cost, memory_cost, underprovisioning_penalty] =
            ["cpu_cost", "memory_cost", "penalty"].map(|price| number(&case["prices"][price]));
        let params = QParams { cpu_cost, memory_cost, underprovisioning_penalty, ..QParams::default() };
        let cost = observation(&case["workload"]).cost(&params);
        assert!((cost / number(&case["expect"]) - 1.0).abs() <= 1e-6, "{}: {cost}", case["name"]);
    }
}

fn state(name: &str) -> State {
    let parts: Vec<u8> = name.split('_').map(|part| part.parse().unwrap()).collect();
    let pair = |first: usize| PerResource { cpu: parts[first] / 25, memory: parts[first + 1] / 25 };
    State { replicas: parts[0].into(), limits: pair(1), pressure: pair(3), ..State::default() }
}

fn table(rows: &Value) -> Table {
    let row = |(name, row): (&String, &Value)| (state(name), ACTIONS.map(|action| number(&row[action]) as f32));
    Table(rows.as_object().unwrap().iter().map(row).collect())
}

fn row_reached(case: &Value) -> Row {
    *table(&case["table"]).row(state(case["state"].as_str().unwrap()), Row::default())
}

#[test]
fn updates_are_the_published_ones() {
    for case in cases("q_updates") {
        let (learning_rate, discount_factor) = (number(&case["alpha"]), number(&case["gamma"]));
        let params = QParams { learning_rate, discount_factor, ..QParams::default() };
        let (mut learned, expected) = (table(&case["table"]), table(&case["expect_table"]));
        let (from, taken) = (state(case["previous_state"].as_str().unwrap()), action(&case["previous_action"]));
        learned.update(from, taken, number(&case["cost"]), table::least(&row_reached(&case), &Action::ALL), &params);

        assert_eq!(learned.0.len(), expected.0.len(), "{}", case["name"]);
        for (state, expected) in expected.0 {
            let row = learned.row(state, [f32::NAN; 4]);
            assert!(row.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4), "{}: {row:?}", case["name"]);
        }
    }
}

#[test]
fn exploiting_picks_among_the_cheapest() {
    for case in cases("greedy") {
        let expected: Vec<_> = case["expect"].as_array().unwrap().iter().map(action).collect();
        assert_eq!(table::cheapest(&row_reached(&case), &Action::ALL), expected, "{}", case["name"]);
    }
}
