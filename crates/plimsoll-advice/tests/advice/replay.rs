//! The steps of adoption.

use plimsoll_advice::{Settings, advise_and_replay};
use serde_json::json;

use crate::world::{World, container, cpu_at, deployment, hpa};

#[test]
fn today_is_replayed_near_the_bill_and_the_patches_near_the_estimate() {
    let workloads =
        [("web", "2"), ("api", "3")].map(|(name, cpu)| deployment(name, 4, &[container("app", cpu, "8Gi")]));
    let world = World::of(4).in_pool(&["m6i"], json!({"consolidationPolicy": "WhenEmpty"}));
    let day = |millicores| move |hour| (hour < 24).then_some((4, millicores, 2000.0));
    let world = world.with(workloads).with([hpa("web", 2, json!([cpu_at(40)]))]);
    let inputs = world.using("web", "app", day(780.0)).using("api", "app", day(500.0)).inputs();

    let report = json!(advise_and_replay(&inputs, &Settings::default(), |_| {}).unwrap());
    let (replay, estimate) = (&report["replay"], report["monthlyCostAfter"].as_f64().unwrap());
    let cost = |step: usize| replay["steps"][step]["monthlyCost"].as_f64().unwrap();
    assert!(replay["error"].as_f64().unwrap().abs() < 0.01 && replay["steps"][0]["evictions"] == 0, "{replay:#}");
    assert!(
        (cost(1) / estimate - 1.0).abs() < 0.15 && (1..5).all(|it| cost(it) < 0.7 * cost(0)),
        "{estimate} {replay:#}"
    );
    assert!(replay["steps"][1]["oomKills"] == 0 && replay["steps"][1]["unservedCpuShare"] == 0.0, "{replay:#}");
}

#[test]
fn with_no_history_a_caveat_takes_the_replays_place() {
    let report = advise_and_replay(&World::of(1).inputs(), &Settings::default(), |_| {}).unwrap();
    assert!(json!(report)["replay"].is_null() && report.caveats.iter().any(|it| it.contains("no replay")));
}
