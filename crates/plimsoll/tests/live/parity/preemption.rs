//! The same node and the same victims, on random full clusters with disruption budgets.

use plimsoll_testkit::{ControlPlane, wait_for};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::json;
use std::collections::BTreeSet;

use super::{Stage, kube_scheduler};
use crate::support::plimsoll;

const SCENARIOS: u64 = 8;
const PRIORITIES: [i32; 5] = [-5, 10, 20, 30, 1000];

#[test]
fn victims_are_those_that_kube_scheduler_chooses() {
    let plane = ControlPlane::with_manager();
    PRIORITIES.into_iter().chain([100]).for_each(|value| plane.create_priority_class(&format!("p{value}"), value));
    let stages: Vec<_> = (0..SCENARIOS).map(|seed| Stage::pair(&plane, seed)).collect();
    for (seed, pair) in (0..).zip(&stages) {
        pair.iter().for_each(|stage| fill(stage, &mut Pcg64::seed_from_u64(seed)));
    }
    stages.iter().flatten().for_each(wait_for_budget);
    // Started last, so that both have seen every pod's start time and every budget.
    let _schedulers =
        (kube_scheduler(&plane, &json!({"schedulerName": "stock"}), &[]), plimsoll(&plane).stock().start());

    let mut most_victims = 0;
    for (seed, pair) in stages.iter().enumerate() {
        let [theirs, ours] = pair.each_ref().map(|stage| preempt(stage, ["1500m", "2", "2500m"][seed % 3]));
        assert_eq!(ours, theirs, "scenario {seed}");
        most_victims = most_victims.max(ours.1.len());
    }
    assert!(most_victims >= 2, "the scenarios are too easy");
}

/// Four full nodes. No two pods started at the same time, so kube-scheduler has no tie to break by chance.
fn fill(stage: &Stage<'_>, rng: &mut Pcg64) {
    let mut minutes: Vec<u32> = (0..60).collect();
    minutes.shuffle(rng);
    for node in ["a", "b", "c", "d"] {
        stage.plane.create(stage.node(node).cpu("4"));
        for (index, cpu) in ["1500m", "1", "1", "500m"].into_iter().enumerate() {
            let (name, class) = (format!("{node}{index}"), format!("p{}", PRIORITIES.choose(rng).unwrap()));
            let tier = if rng.random_bool(0.5) { "guarded" } else { "free" };
            stage
                .plane
                .create(stage.pod(&name).cpu(cpu).priority_class(&class).label("tier", tier).on(&stage.global(node)));
            let started = format!("2025-01-01T00:{:02}:00Z", minutes.pop().unwrap());
            let status =
                json!({"phase": "Running", "startTime": started, "conditions": [{"type": "Ready", "status": "True"}]});
            stage.plane.patch(&stage.path(&format!("pods/{name}/status")), json!({"status": status}));
        }
    }
    let guarded = stage.plane.list(&stage.path("pods?labelSelector=tier%3Dguarded")).len();
    stage.plane.create(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guard", "namespace": stage.name},
        "spec": {"minAvailable": guarded - rng.random_range(0..2), "selector": {"matchLabels": {"tier": "guarded"}}},
    }));
}

fn wait_for_budget(stage: &Stage<'_>) {
    let guarded = stage.plane.list(&stage.path("pods?labelSelector=tier%3Dguarded")).len();
    let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets/guard", stage.name);
    wait_for("the budget's status", || stage.plane.get(&path)["status"]["currentHealthy"] == guarded);
}

/// Creates an urgent pod, lets its victims go, and returns its node and their names.
fn preempt(stage: &Stage<'_>, cpu: &str) -> (String, BTreeSet<String>) {
    stage.plane.create(stage.pod("urgent").cpu(cpu).priority_class("p100"));
    let terminating = || {
        let pods = stage.plane.list(&stage.path("pods"));
        let victims = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        victims.map(|pod| stage.local(&pod["metadata"]["name"])).collect::<BTreeSet<_>>()
    };
    let mut victims = BTreeSet::new();
    let node = wait_for("the urgent pod to be bound", || {
        // Only once the list has stopped growing: a scheduler that sees no victim left on the node searches again.
        let before = terminating();
        std::thread::sleep(std::time::Duration::from_millis(300));
        for victim in Some(terminating()).filter(|now| *now == before).into_iter().flatten() {
            stage.plane.delete(&stage.path(&format!("pods/{victim}?gracePeriodSeconds=0")));
            victims.insert(victim);
        }
        stage.plane.node_of(&format!("{}/urgent", stage.name))
    });
    (stage.local(&node.into()), victims)
}
