//! The four load sources. Prometheus is real; load-watcher and SignalFx are their wire formats on loopback.

use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing::get};
use jiff::Timestamp;
use plimsoll_testkit::{ControlPlane, MetricsApi, Prometheus, free_port, node, pod, wait_for};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Command;

use crate::support::{configuration, plimsoll, wait_until_bound, wait_until_refused};

const PLUGIN: &str = "LoadVariationRiskBalancing";
const TOKEN: &str = "not-for-logs";

type Parameters = Query<BTreeMap<String, String>>;

/// Serves these routes until the test process ends, and returns their base URL.
fn serve(routes: Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await })
    });
    url
}

fn watcher(age_seconds: i64) -> String {
    let cpu =
        |operator, value| json!({"name": "cpu", "type": "CPU", "operator": operator, "rollup": "15m", "value": value});
    let nodes = json!({"a": {"metrics": [cpu("AVG", 20), cpu("STD", 10)], "tags": {}}, "b.example.com": {"metrics": [cpu("Latest", 60)]}});
    let reply =
        json!({"window": {"end": Timestamp::now().as_second() - age_seconds}, "data": {"NodeMetricsMap": nodes}});
    serve(Router::new().route("/watcher", get(async || Json(reply))))
}

/// Gives one series a page, and only CPU.
fn signalfx() -> String {
    fn answer(headers: &HeaderMap, query: &str, cpu: Value) -> Result<Json<Value>, StatusCode> {
        match query {
            _ if headers.get("x-sf-token").is_none_or(|token| token != TOKEN) => Err(StatusCode::UNAUTHORIZED),
            "host:* AND sf_metric:\"cpu.utilization\"" => Ok(Json(cpu)),
            "host:* AND sf_metric:\"memory.utilization\"" => Ok(Json(json!({}))),
            _ => Err(StatusCode::BAD_REQUEST),
        }
    }
    let points = async |headers: HeaderMap, Query(given): Parameters| {
        answer(
            &headers,
            &given["query"],
            json!({"data": {"0": [[1, 10], [2, null], [3, 30]], "1": [[1, 60.0]]}, "errors": []}),
        )
    };
    let series = async |headers: HeaderMap, Query(given): Parameters| {
        let host = if given["offset"] == "0" { "a.example.com" } else { "b.example.com" };
        answer(
            &headers,
            &given["query"],
            json!({"count": 2, "results": [{"id": given["offset"], "dimensions": {"host": host}}]}),
        )
    };
    serve(Router::new().route("/v1/timeserieswindow", get(points)).route("/v2/metrictimeseries", get(series)))
}

fn scoring_with(args: Value) -> Value {
    let plugins = json!({"score": {"enabled": [{"name": PLUGIN}]}});
    json!({"profiles": [{"schedulerName": "plimsoll", "plugins": plugins, "pluginConfig": [{"name": PLUGIN, "args": args}]}]})
}

/// The plugin's scores for the nodes `a` and `b.example.com` in a live plan, and what the plan noted.
fn planned(plane: &ControlPlane, args: Value) -> (Value, String) {
    let config = plane.write("scoring.json", configuration(scoring_with(args)).to_string());
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let output =
        plane.connect(command.args(["plan", "--explain", "-o", "json", "--config"]).arg(config)).output().unwrap();
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    (
        json!(["a", "b.example.com"].map(|node| &plan["pods"][0]["scores"][node][PLUGIN])),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn every_source_reaches_the_scores() {
    let (prometheus, plane) = (Prometheus::start(), ControlPlane::start());
    prometheus.expose(
        r#"instance:node_cpu:ratio{instance="a"} 0.3
instance:node_cpu:ratio{instance="b.example.com"} NaN
instance:node_memory_utilisation:ratio{instance="b.example.com"} 0.6"#,
    );
    plane.create_all([node("a").cpu("10"), node("b.example.com").cpu("10")]);
    plane.create(pod("p"));
    let metrics = MetricsApi::install(&plane);
    metrics.set_node("a", "3000000000n", "0");
    metrics.set_node("b.example.com", "6", "0");
    wait_for("Prometheus's first scrape", || !prometheus.query("instance:node_cpu:ratio").is_empty());

    let provider =
        |kind, address: &str, token| json!({"metricProvider": {"type": kind, "address": address, "token": token}});
    let sources = [
        json!({}),
        json!({"watcherAddress": watcher(0)}),
        provider("Prometheus", prometheus.url(), TOKEN),
        provider("SignalFx", &signalfx(), TOKEN),
    ];
    for args in sources {
        let (scores, notes) = planned(&plane, args.clone());
        assert_eq!(scores, json!([85, 70]), "{args}: {notes}");
    }
    for (args, note) in
        [(json!({"watcherAddress": watcher(600)}), "stale"), (provider("SignalFx", &signalfx(), "expired"), "401")]
    {
        let (scores, notes) = planned(&plane, args);
        assert!(scores == json!([0, 0]) && notes.contains(note), "{scores}: {notes}");
    }
}

#[test]
fn a_dead_source_is_reported_and_the_default_profile_obeys_a_live_one() {
    let plane = ControlPlane::start();
    plane.create(node("n").cpu("10"));
    let dead = json!({"type": "Prometheus", "address": format!("http://127.0.0.1:{}", free_port()), "token": TOKEN});
    let mut first = plimsoll(&plane).config(scoring_with(json!({"metricProvider": dead}))).start();
    plane.create(pod("undeterred"));
    wait_until_bound(&plane, "undeterred");
    first.wait_for_log("no load data from Prometheus");
    assert_eq!(first.metric("plimsoll_load_source_up{source=\"Prometheus\"}"), Some(0.0));
    assert!(!first.log().contains(TOKEN));
    first.terminate();

    MetricsApi::install(&plane).set_node("n", "9", "1Gi");
    plane.create(pod("late").cpu("1"));
    let second = plimsoll(&plane).start();
    wait_until_refused(&plane, "late", "would exceed the CPU load ceiling");
    assert_eq!(second.metric("plimsoll_load_source_up{source=\"metrics-server\"}"), Some(1.0));
}
