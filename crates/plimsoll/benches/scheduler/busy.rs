//! How long a new pod waits for its binding on 5,000 nodes with 100,000 pods: under the scheduler alone, while 10,000
//! scalers and node scaling work in the same process, and while they work in another. The last shows how much of the wait
//! is only the API server's. Prometheus is a fake that answers at once, and no kubelet runs the pods.

use axum::routing::post;
use itertools::Itertools;
use plimsoll_testkit::{ControlPlane, deployment, free_port, merged, node, pod, wait_within};
use serde_json::{Value, json};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use crate::contender::{Contender, Program, bindings};

const NODES: usize = 5000;
const WORKLOADS: usize = 10_000;
const REPLICAS: usize = 10;
const ARRIVALS: u32 = 1800;
const BETWEEN_ARRIVALS: Duration = Duration::from_millis(50);
/// Each pod needs more memory once in this time: 22 resizes a day, the most that any replayed load has.
const BETWEEN_RESIZES: Duration = Duration::from_mins(65);
const CAPI: &str = "cluster.x-k8s.io";

pub(crate) fn compare() {
    let plane = ControlPlane::start();
    let crds = Command::new(env!("CARGO_BIN_EXE_plimsoll")).arg("crds").output().unwrap();
    plane.apply(&String::from_utf8(crds.stdout).unwrap());
    create_machines(&plane);
    (0..WORKLOADS).chunks(500).into_iter().for_each(|some| plane.create_all(some.flat_map(workload)));
    report_running(&plane);
    let prometheus = format!("--prometheus-address={}", serve_usage());
    let everything =
        ["--cloud-provider=clusterapi", "--node-group-auto-discovery=clusterapi:clusterName=c", &prometheus];
    let (scheduler, others) =
        (["--controllers=scheduler"], [&everything[..], &["--controllers=workloads,nodes"]].concat());
    measure(&plane, "alone", &[&scheduler]);
    measure(&plane, "together", &[&everything]);
    measure(&plane, "apart", &[&scheduler, &others]);
}

/// Starts a process for each list of flags.
fn measure(plane: &ControlPlane, run: &str, flags: &[&[&str]]) {
    let start = |flags: &&[&str]| Contender::with_flags(plane, Program::Plimsoll, json!({}), flags);
    let processes = flags.iter().map(start).collect_vec();
    wait_within(Duration::from_mins(10), "the sync", || processes.iter().all(|it| it.process.log().contains("synced")));
    let waits = waits(plane, run);
    let [median, p99, longest] = [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]);
    let peaks = processes.iter().map(Contender::peak_mib).join(" and ");
    println!("{run}: median {median:.1?}, 99th percentile {p99:.1?}, longest {longest:.1?}; {peaks} MiB");
    let is_work = |line: &&str| {
        ["duration_seconds_", "requests_total", "writes_total", "\"Ready\""].iter().any(|it| line.contains(it))
    };
    for page in processes.iter().map(|it| it.page("/metrics").unwrap()) {
        let work = page.lines().filter(|line| line.starts_with("plimsoll_")).filter(is_work);
        work.filter(|line| !line.contains("_bucket")).for_each(|line| println!("  {line}"));
    }
}

/// From each creation's request until a watch shows the pod bound, the shortest first. Pods arrive at a fixed pace.
fn waits(plane: &ControlPlane, run: &str) -> Vec<Duration> {
    let bound = bindings(plane, &format!("run%3D{run}"), ARRIVALS as usize);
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

/// The API server drops the status of a new pod, and a scaler reads the usage of running ones only.
fn report_running(plane: &ControlPlane) {
    let since = "2020-01-01T00:00:00Z";
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
    let patch = json!({"status": {"phase": "Running", "startTime": since, "conditions": [ready]}});
    thread::scope(|scope| {
        for replica in 0..REPLICAS {
            let path =
                move |workload| format!("/api/v1/namespaces/default/pods/{}/status", pod_name(workload, replica));
            let patch = &patch;
            scope.spawn(move || (0..WORKLOADS).for_each(|workload| drop(plane.patch(&path(workload), patch.clone()))));
        }
    });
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
    let [cpu, memory, more_memory, nothing] = [Some("0.06"), Some("100000000"), Some("150000000"), None].map(reply);
    static FIRST_READING: LazyLock<Instant> = LazyLock::new(Instant::now);
    let instant = async move |form: String| match () {
        () if form.contains("container_cpu_usage_seconds_total") => cpu.to_owned(),
        () if form.contains("container_memory_working_set_bytes") => {
            // The two replies differ in one digit for each pod, so they can be joined anywhere.
            let grown = (memory.len() as f64 * FIRST_READING.elapsed().div_duration_f64(BETWEEN_RESIZES)) as usize;
            [&more_memory[..grown], &memory[grown..]].concat()
        }
        () => nothing.to_owned(),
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
