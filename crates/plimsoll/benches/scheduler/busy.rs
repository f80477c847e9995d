//! How long a new pod waits for its binding on 5,000 nodes with 100,000 pods: under the scheduler alone, and while
//! 10,000 scalers and node scaling work in the same process. Prometheus is a fake that answers at once.

use axum::routing::post;
use itertools::Itertools;
use plimsoll_testkit::{Api, ControlPlane, deployment, free_port, merged, node, pod, wait_within};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::contender::{Contender, Program};

const NODES: usize = 5000;
const WORKLOADS: usize = 10_000;
const REPLICAS: usize = 10;
const ARRIVALS: u32 = 1800;
const BETWEEN_ARRIVALS: Duration = Duration::from_millis(50);
const CAPI: &str = "cluster.x-k8s.io";

pub(crate) fn compare() {
    let plane = ControlPlane::start();
    let crds = Command::new(env!("CARGO_BIN_EXE_plimsoll")).arg("crds").output().unwrap();
    plane.apply(&String::from_utf8(crds.stdout).unwrap());
    create_machines(&plane);
    (0..WORKLOADS).chunks(500).into_iter().for_each(|some| plane.create_all(some.flat_map(workload)));
    let prometheus = format!("--prometheus-address={}", serve_usage());
    let everything =
        ["--cloud-provider=clusterapi", "--node-group-auto-discovery=clusterapi:clusterName=c", &prometheus];

    for (name, flags) in [("alone", &["--controllers=scheduler"][..]), ("busy", &everything)] {
        let plimsoll = Contender::with_flags(&plane, Program::Plimsoll, json!({}), flags);
        wait_within(Duration::from_mins(10), "Plimsoll to sync", || plimsoll.process.log().contains("synced"));
        let waits = waits(&plane, name);
        let [median, p99, longest] = [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]);
        let page = plimsoll.page("/metrics").unwrap();
        let is_work = |line: &&str| {
            ["duration_seconds_", "requests_total", "writes_total", "\"Ready\""].iter().any(|it| line.contains(it))
        };
        let work = page.lines().filter(|line| line.starts_with("plimsoll_")).filter(is_work);
        println!(
            "{name}: median {median:.1?}, 99th percentile {p99:.1?}, longest {longest:.1?}; {} MiB",
            plimsoll.peak_mib()
        );
        work.filter(|line| !line.contains("_bucket")).for_each(|line| println!("  {line}"));
    }
}

/// From each creation's request until a watch shows the pod bound, the shortest first. Pods arrive at a fixed pace.
fn waits(plane: &ControlPlane, run: &str) -> Vec<Duration> {
    let path = format!("/api/v1/namespaces/default/pods?resourceVersion=0&labelSelector=run%3D{run}");
    let api = Api::clone(plane);
    let bound = thread::spawn(move || {
        // A busy API server ends watches early.
        let changes = std::iter::repeat_with(|| api.watch(&path)).take(20).flatten();
        let bound = changes.filter(|pod| pod["spec"]["nodeName"].is_string());
        let names = bound.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).unique();
        names.map(|name| (name, Instant::now())).take(ARRIVALS as usize).collect::<HashMap<_, _>>()
    });
    let start = Instant::now();
    let arrive = |index| {
        thread::sleep((start + BETWEEN_ARRIVALS * index).saturating_duration_since(Instant::now()));
        let (name, created) = (format!("{run}-{index}"), Instant::now());
        plane.create(pod(&name).cpu("100m").label("run", run));
        (name, created)
    };
    let created = (0..ARRIVALS).map(arrive).collect_vec();
    let bound = bound.join().unwrap();
    created.iter().map(|(name, created)| bound[name] - *created).sorted().collect()
}

fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn create_machines(plane: &ControlPlane) {
    ["MachineDeployment", "MachineSet", "Machine"].into_iter().for_each(|kind| plane.define(CAPI, "v1beta2", kind));
    let version = format!("{CAPI}/v1beta2");
    let object = |kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name, "namespace": "default"});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": merged(spec, json!({"clusterName": "c"}))})
    };
    let bounds =
        json!({"metadata": {"annotations": {format!("{CAPI}/cluster-api-autoscaler-node-group-max-size"): "6000"}}});
    let set = plane.create(merged(object("MachineSet", "workers", json!({"replicas": NODES})), bounds));
    let mut owner = owned_by(&version, "MachineSet", "workers");
    owner["metadata"]["ownerReferences"][0]["uid"] = set["metadata"]["uid"].clone();
    plane.create_all((0..NODES).flat_map(|index| {
        let (name, id) = (format!("n{index}"), json!({"providerID": format!("test:///{index}")}));
        let node = node(&name).cpu("4").with(json!({"spec": id}));
        [merged(object("Machine", &name, id), owner.clone()), node.into()]
    }));
}

fn pod_name(workload: usize, replica: usize) -> String {
    format!("w{workload}-7d9c6b5f4-{replica:05}")
}

/// A Deployment with its scaler, its ReplicaSet and its pods.
fn workload(index: usize) -> Vec<Value> {
    let (name, set) = (format!("w{index}"), format!("w{index}-7d9c6b5f4"));
    let template = pod(&name).cpu("100m").memory("128Mi");
    let deployment = deployment(template.clone(), REPLICAS as u32);
    let replica_set = merged(deployment.clone(), json!({"kind": "ReplicaSet", "metadata": {"name": set}}));
    let scaler = json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": name}, "minReplicas": 1, "maxReplicas": 20},
    });
    let pods = (0..REPLICAS).map(|replica| {
        let pod = template.clone().label("app", &name).label("pod-template-hash", "7d9c6b5f4");
        let pod = pod.on(&format!("n{}", (index * REPLICAS + replica) % NODES));
        let pod = pod.with(json!({"metadata": {"name": pod_name(index, replica)}}));
        pod.with(owned_by("apps/v1", "ReplicaSet", &set)).into()
    });
    [deployment, merged(replica_set, owned_by("apps/v1", "Deployment", &name)), scaler]
        .into_iter()
        .chain(pods)
        .collect()
}

/// Serves every pod's usage and no history until the benchmark ends, and returns its address.
fn serve_usage() -> String {
    let reply = |value: Option<&str>| -> &'static str {
        let pods = (0..WORKLOADS).cartesian_product(0..REPLICAS).map(|(workload, replica)| pod_name(workload, replica));
        let series = |pod, value| json!({"metric": {"namespace": "default", "pod": pod, "container": "main"}, "value": [0, value]});
        let result = pods.filter_map(|pod| Some(series(pod, value?))).collect_vec();
        json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string().leak()
    };
    let [cpu, memory, nothing] = [Some("0.06"), Some("100000000"), None].map(reply);
    let instant = async move |form: String| match () {
        () if form.contains("container_cpu_usage_seconds_total") => cpu,
        () if form.contains("container_memory_working_set_bytes") => memory,
        () => nothing,
    };
    let no_history = json!({"status": "success", "data": {"resultType": "matrix", "result": []}}).to_string();
    let routes =
        axum::Router::new().route("/api/v1/query", post(instant)).route("/api/v1/query_range", post(no_history));
    let address = format!("127.0.0.1:{}", free_port());
    let url = format!("http://{address}");
    let serve =
        async move { axum::serve(tokio::net::TcpListener::bind(address).await.unwrap(), routes).await.unwrap() };
    thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    url
}
