//! Nothing shrinks on what was not seen.

use plimsoll_advice::Settings;
use serde_json::json;

use crate::world::{Advised, HOURS, NODE_A_MONTH, START, World, container, deployment, object, pod_of};

fn pair() -> World {
    let both = ["web", "api"].map(|name| deployment(name, 1, &[container("app", "2", "4Gi")]));
    World::of(1).with(both)
}

#[test]
fn a_workload_whose_history_is_missing_or_gappy_keeps_its_size_and_is_named() {
    type IsThere = fn(i64) -> bool;
    let hours: [(&str, IsThere); 4] = [
        ("gaps", |hour| !(40..60).contains(&hour)),
        ("gaps", |hour| hour < HOURS / 2),
        ("gaps", |hour| hour > HOURS / 2),
        ("no usage", |_| false),
    ];
    for (caveat, is_there) in hours {
        let mut world =
            pair().steadily("api", 1, 100.0, 100.0).using("web", "app", |it| is_there(it).then_some((1, 100.0, 100.0)));
        world.traces.retain(|trace| trace.lines().count() > 1);
        let advised = world.advise();
        assert!(advised.on("web").is_null() && !advised.on("api").is_null(), "{:#}", advised.json);
        advised.assert_caveat(&[caveat, "shop/web"]);
    }
}

#[test]
fn under_a_day_shrinks_nothing_and_under_a_week_is_riskier() {
    let lasting = |hours| pair().using("web", "app", |hour| (hour < hours).then_some((1, 100.0, 100.0))).advise();
    assert!(lasting(12).on("web").is_null());
    lasting(12).assert_caveat(&["short", "12.0 h"]);
    assert_eq!(lasting(48).on("web")["risk"], "medium");
    lasting(48).assert_caveat(&["short", "weekly peak"]);
}

#[test]
fn a_stale_or_incomplete_history_shrinks_nothing() {
    let mut inputs = pair().steadily("web", 1, 100.0, 100.0).inputs();
    inputs.taken_at = Some(jiff::Timestamp::constant(START + 30 * 86_400, 0));
    let stale = Advised::of(&inputs, &Settings::default());
    stale.assert_caveat(&["stale"]);
    (inputs.taken_at, inputs.is_incomplete) = (None, true);
    assert!(stale.on("web").is_null() && Advised::of(&inputs, &Settings::default()).on("web").is_null());
}

#[test]
fn metrics_of_one_moment_split_the_bill_and_can_only_raise() {
    let [web, api] = ["web", "api"].map(|name| deployment(name, 1, &[container("app", "2", "4Gi")]));
    let reading = |pod: &str, memory: &str| {
        let mut metrics = object("metrics.k8s.io/v1beta1", "PodMetrics", pod, json!({}));
        metrics["containers"] = json!([{"name": "app", "usage": {"cpu": "100m", "memory": memory}}]);
        metrics
    };
    let pods = [pod_of(&web, 0, "n0"), pod_of(&api, 0, "n0"), reading("web-0", "100Mi"), reading("api-0", "5000Mi")];
    let advised = World::of(1).with([web, api]).with(pods).advise();
    assert!(advised.on("web").is_null() && advised.json["bill"]["idle"].as_f64() > Some(50.0));
    assert_eq!(advised.requests("api"), [2000.0, 5750.0]);
    advised.assert_caveat(&["metrics-server"]);
}

#[test]
fn with_no_usage_there_is_still_a_bill() {
    let advised = pair().advise();
    assert_eq!((advised.report.monthly_cost, advised.report.advice.len()), (280.32, 0));
    assert_eq!((&advised.json["bill"]["used"], &advised.json["bill"]["idle"]), (&json!(0.0), &json!(0.0)));
    advised.assert_caveat(&["no usage at all"]);
}

#[test]
fn a_trace_of_whole_pods_bounds_each_container_by_the_whole() {
    let meshed = deployment("web", 2, &[container("app", "2", "4Gi"), container("proxy", "100m", "64Mi")]);
    let mut world = World::of(1).with([meshed]);
    let rows = (0..HOURS).map(|hour| format!("{},shop/web,0.8,{}\n", START + 3600 * hour, 2000 << 20));
    world.traces.push("timestamp,workload,cpu_cores,memory_bytes\n".to_owned() + &rows.collect::<String>());
    let advised = world.advise();
    assert_eq!(advised.requests("web"), [460.0, 1150.0]);
    assert_eq!(advised.on("web")["containers"]["proxy"]["requests"], json!({"cpu": "100m", "memory": "64Mi"}));
    advised.assert_caveat(&["--containers"]);
}

#[test]
fn the_bill_is_the_mean_over_the_history_of_nodes_where_there_is_one() {
    let mut world = pair();
    let rows =
        "0,m6i.2xlarge,,4\n0,m6i.2xlarge,spot,5\n300,m6i.2xlarge,,2\n600,m6i.2xlarge,,\n600,m6i.2xlarge,spot,9\n";
    world.traces.push(format!("timestamp,instance_type,capacity_type,nodes\n{rows}"));
    assert!((world.advise().report.monthly_cost - (3.0 + 0.4 * 2.5) * NODE_A_MONTH).abs() < 0.01);
}
