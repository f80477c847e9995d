//! What the webhook adds to the creation of a pod, against a real API server. docs/performance.md has the results.

use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::process::Command;
use std::time::{Duration, Instant};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const PODS: &str = "/api/v1/namespaces/default/pods";
const RECORD: &str = "plimsoll.dev/original-resources";
/// The API server's own account of its calls to the webhook.
const CALLS: &str = "apiserver_admission_webhook_admission_duration_seconds_bucket{name=\"sizing.plimsoll.dev\"";

/// Takes the number of workloads and of pods to create, by default 500 and 5,000.
fn main() {
    let mut numbers = std::env::args().skip(1).filter_map(|argument| argument.parse().ok());
    let (workloads, creations) = (numbers.next().unwrap_or(500), numbers.next().unwrap_or(5000));
    let plane = ControlPlane::with_manager();
    plane.apply(&String::from_utf8(Command::new(PLIMSOLL).arg("crds").output().unwrap().stdout).unwrap());
    let (account, port, metrics) = (plane.install_webhook(), free_port(), MetricsApi::install(&plane));
    let flags = format!("run --listen=127.0.0.1:0 --webhook-configuration=plimsoll --webhook-listen=127.0.0.1:{port}");
    let _plimsoll = plane.spawn(Command::new(PLIMSOLL).args(flags.split(' ')).env("KUBECONFIG", account));
    plane.route_webhook(port);

    let kubelet = FakeKubelet::start(&plane);
    plane.create_all((0..=workloads / 20).map(|index| node(&format!("n{index}")).cpu("64").memory("256Gi")));
    plane.create_all((0..workloads).map(|index| deployment(template(&format!("w{index}")), 1)));
    plane.patch("/api/v1/namespaces/default", json!({"metadata": {"labels": {"plimsoll.dev/sizing": "auto"}}}));
    let pods = wait_within(Duration::from_mins(10), "every pod to be resized", || {
        let pods = plane.list(PODS);
        pods.iter().for_each(|pod| metrics.set_pod(pod, "1", "200Mi"));
        let is_done = |pod: &Value| pod["metadata"]["annotations"][RECORD].is_string();
        (pods.len() == workloads && pods.iter().all(is_done)).then_some(pods)
    });
    let twins: Vec<_> = pods.iter().map(twin).collect();
    let create = |pod: &PodBuilder| {
        let (pod, began) = (pod.clone().into(), Instant::now());
        let made = plane.request("POST", &format!("{PODS}?dryRun=All"), Some(&pod)).unwrap();
        (began.elapsed(), made["metadata"]["annotations"][RECORD].is_string())
    };
    wait_for("every new pod to be sized", || twins.iter().all(|twin| create(twin).1));
    drop(kubelet);

    // In turn, so that both meet the same noise. The API server does not call the webhook for a pod with this label.
    let (before, mut sized, mut skipped) = (calls(&plane), Vec::new(), Vec::new());
    for twin in twins.iter().cycle().take(creations) {
        let (with, without) = (create(twin), create(&twin.clone().label("app.kubernetes.io/name", "plimsoll")));
        assert!(with.1 && !without.1);
        sized.push(with.0);
        skipped.push(without.0);
    }
    let after = calls(&plane);
    println!("{workloads} workloads, {creations} pods each way, not stored");
    for (name, mut times) in [("with the webhook", sized), ("without", skipped)] {
        times.sort();
        let [median, tail] = [50, 99].map(|percentile| times[times.len() * percentile / 100]);
        println!("{name:>16}: median {median:.2?}, 99th percentile {tail:.2?}");
    }
    let [fast, all] = [0, 1].map(|index| after[index] - before[index]);
    println!("by the API server's count, {fast} of {all} calls took at most 5 ms: {:.2}%", 100.0 * fast / all);
}

/// Of a usual length: the webhook reads the environment for heap sizes.
fn template(name: &str) -> PodBuilder {
    let env: Vec<_> =
        (0..30).map(|index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(40)})).collect();
    pod(name).cpu("100m").memory("128Mi").container(json!({"env": env}))
}

/// Another pod of the same ReplicaSet, as it would be sent.
fn twin(pod: &Value) -> PodBuilder {
    let metadata = &pod["metadata"];
    template("twin")
        .with(json!({"metadata": {"labels": metadata["labels"], "ownerReferences": metadata["ownerReferences"]}}))
}

/// The calls that took at most 5 ms, and all of them.
fn calls(plane: &ControlPlane) -> [f64; 2] {
    let page = plane.get("/metrics");
    ["le=\"0.005\"} ", "le=\"+Inf\"} "].map(|bucket| {
        let series = page.as_str().unwrap().lines().filter(|line| line.starts_with(CALLS));
        series.filter_map(|line| line.split_once(bucket)?.1.parse::<f64>().ok()).sum()
    })
}
