//! `plimsoll simulate`.

use std::fs;

use crate::support::{assert_bad_input, json, plimsoll, stdout};

const USAGE: &str = "timestamp,workload,cpu_cores,memory_bytes
2026-01-05T00:00:00Z,shop/web,1.5,1e9
2026-01-05T00:15:00Z,shop/web,0.5,1e9
";

const CLUSTER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: app, image: web, resources: {requests: {cpu: 1500m, memory: 1Gi}}}
        - {name: proxy, image: proxy, resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: plimsoll.dev/v1alpha1
kind: NodeGroup
metadata: {name: pool}
spec:
  minSize: 0
  maxSize: 5
  hourlyPrice: 3
  template:
    status: {capacity: {cpu: '4', memory: 16Gi, pods: '110'}, allocatable: {cpu: '4', memory: 16Gi, pods: '110'}}
";

#[test]
fn the_summary_shows_cost_beside_harm_for_every_stack() {
    let summary = stdout(plimsoll(&[("usage.csv", USAGE)], &["simulate", "--trace", "usage.csv"]));
    let words = |start: &str| summary.lines().find(|line| line.trim_start().starts_with(start)).unwrap_or_default();
    assert!(summary.starts_with("Recorded load: 1 service over 30 min"), "{summary}");
    assert!(["Cost", "Unserved CPU", "OOM kills", "Evictions", "waited"].iter().all(|it| words("Stack").contains(it)));
    assert!(["static ", "stock ", "tuned ", "plimsoll "].iter().all(|stack| words(stack).contains('$')), "{summary}");
}

#[test]
fn manifests_give_the_pods_and_the_prices_and_every_output_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let [report, timeline] = ["report.html", "timeline.csv"].map(|name| folder.path().join(name).display().to_string());
    let flags =
        ["-f", "cluster.yaml", "--trace", "usage.csv", "-o", "json", "--report", &report, "--timeline", &timeline];
    let result =
        json(plimsoll(&[("usage.csv", USAGE), ("cluster.yaml", CLUSTER)], &[&["simulate"][..], &flags].concat()));

    let stacks = result["stacks"].as_array().unwrap();
    assert!(
        stacks
            .iter()
            .map(|stack| &stack["name"])
            .eq(["static", "stock", "tuned", "plimsoll", "karpenter", "today"].iter())
    );
    let expected = [
        ("cost", 3.0),
        ("nodeHours", 1.0),
        ("requestedCoreHours", 3.0),
        ("usedCoreHours", 0.5),
        ("unservedCpuShare", 0.0),
        ("oomKills", 0.0),
        ("evictions", 0.0),
        ("pendingPodSeconds", 0.0),
    ];
    for (key, value) in expected {
        assert!((stacks[0][key].as_f64().unwrap() - value).abs() < 1e-9, "{key} is {}", stacks[0][key]);
    }
    assert!((result["lowerBoundCost"].as_f64().unwrap() - 0.375).abs() < 1e-9);

    let timeline = fs::read_to_string(timeline).unwrap();
    let first = [
        "timestamp,stack,workload,replicas,cpu_request_cores,memory_request_bytes",
        "1767571200,static,shop/web,3,6.0,6442450944",
    ];
    assert!(timeline.lines().take(2).eq(first) && timeline.lines().count() == 1 + 6 * 2, "{timeline}");
    let report = fs::read_to_string(report).unwrap();
    assert!(report.contains("<svg") && !report.contains("src=") && !report.contains("href="));
}

#[test]
fn a_bad_trace_is_refused_with_its_line() {
    let run = |trace: String| plimsoll(&[("usage.csv", &trace)], &["simulate", "--trace", "usage.csv"]);
    assert_bad_input(run(USAGE.replace("0.5", "-0.5")), &["usage.csv, line 3", "cpu_cores", "negative"]);
    assert_bad_input(run(USAGE.replace("workload,", "")), &["usage.csv, line 1", "the column workload is missing"]);
    assert_bad_input(plimsoll(&[], &["simulate", "--trace", "absent.csv"]), &["cannot read absent.csv"]);
}

#[test]
fn bad_flags_are_refused_before_the_run() {
    let run =
        |flags: &[&str]| plimsoll(&[("usage.csv", USAGE)], &[&["simulate", "--trace", "usage.csv"], flags].concat());
    assert_bad_input(run(&["--cpu-per-request", "NaN"]), &["--cpu-per-request"]);
    assert_bad_input(run(&["--sold-out", "spot"]), &["no group \"spot\"", "general-4"]);
    assert_bad_input(run(&["--sold-out", "general-4@2h-1h"]), &["GROUP@FROM-TO"]);
    assert_bad_input(run(&["--report", "no/such/folder.html"]), &["creating no/such/folder.html"]);
    assert_bad_input(run(&["--timeline", "./usage.csv"]), &["would be overwritten"]);
}

#[test]
fn today_has_the_injected_sidecars_and_follows_the_recorded_replicas() {
    let more = "
---
apiVersion: v1
kind: Pod
metadata:
  {name: web-0, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]}
spec: {containers: [{name: mesh, resources: {requests: {cpu: '1'}}}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report, namespace: shop}
spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: app, resources: {requests: {cpu: '1'}}}]}}}}}
";
    let mut usage = "timestamp,workload,container,replicas,cpu_cores,memory_bytes\n".to_owned();
    for (at, webs, reports) in [(0, 1, 0), (900, 1, 1), (1800, 2, 0), (2700, 2, 0)] {
        usage.extend(["app", "proxy", "mesh"].map(|name| format!("{at},shop/web,{name},{webs},0.5,{webs}e8\n")));
        usage += &format!("{at},shop/report,app,{reports},{reports},{reports}e8\n");
    }
    let files = [
        ("usage.csv", &*usage),
        ("nodes.csv", "timestamp,nodes\n0,1\n1800,2"),
        ("c.yaml", &(CLUSTER.to_owned() + more)),
    ];
    let result = json(plimsoll(
        &files,
        &["simulate", "-f", "c.yaml", "--trace", "usage.csv", "--trace", "nodes.csv", "-o", "json"],
    ));
    let figure = |key: &str| result["stacks"][5][key].as_f64().unwrap();
    // Three cores for each pod of web, and one for a quarter of an hour. A second node takes two minutes to boot.
    assert!((figure("requestedCoreHours") - (3.0 * 1.5 + 0.25)).abs() < 0.2, "{:#}", result["stacks"][5]);
    assert!((figure("usedCoreHours") - 1.75).abs() < 0.02 && result["recordedMeanNodes"] == 1.5, "{result:#}");
}

#[test]
fn names_that_look_like_a_slip_get_a_warning() {
    let warnings = |trace: &str, flags: &[&str]| {
        let output = plimsoll(&[("trace.csv", trace)], &[&["simulate", "--trace", "trace.csv"], flags].concat());
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(warnings(USAGE, &[]), "");
    let retyped = warnings(&USAGE.replacen("shop/web", "shop/Web", 1), &[]);
    assert!(retyped.contains(r#""shop/Web" and "shop/web" are replayed as two workloads"#), "{retyped}");

    let jobs = "job_id,submission_time,duration,num_gpu\na,0,600,8\nb,60,600,4\n";
    assert_eq!(warnings(jobs, &["--fixed-fleet", "2"]), "");
    let summed = warnings(&format!("{jobs}Total,60,1200,12\n"), &["--fixed-fleet", "2"]);
    assert!(summed.contains(r#""Total" is replayed as a job"#), "{summed}");
}
