//! One scenario through `plimsoll simulate` and through `plimsoll run`, with every controller on.

use itertools::Itertools;
use plimsoll_testkit::{ControlPlane, FakeKubelet, MetricsApi, deployment, holds_for, node, pod, wait_for};
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

use super::cluster_api::Cloud;
use super::{nodes, scaler};

const LOAD_MILLICORES: usize = 2400;

/// Ready replicas, the cores that they request together, and nodes.
type Ending = (usize, f64, usize);

fn output(plane: &ControlPlane, arguments: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_plimsoll")).args(arguments).current_dir(plane.dir()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Two pods that are too small and too few, in a cluster that has no nodes yet.
fn objects() -> [Value; 2] {
    let scaler = json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {
            "scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 10, "interval": 1,
            "resourcePolicy": {"minAllowed": {"cpu": 2}, "maxAllowed": {"cpu": 2}, "targetUtilization": {"cpu": 50}},
        },
    });
    [deployment(pod("web").cpu("1").memory("1Gi"), 2), scaler]
}

fn simulated(plane: &ControlPlane) -> Ending {
    let machine = Value::from(node("template"));
    let size = json!({"capacity": machine["status"]["capacity"], "allocatable": machine["status"]["allocatable"]});
    let group = json!({
        "apiVersion": "plimsoll.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": "workers"},
        "spec": {"minSize": 0, "maxSize": 5, "template": {"status": size}},
    });
    plane.write("cluster.yaml", objects().iter().chain([&group]).join("\n---\n"));
    let rows = (0..30).map(|minute| format!("{},web,{LOAD_MILLICORES}", 1_767_571_200 + 60 * minute)).join("\n");
    plane.write("trace.csv", format!("timestamp,workload,requests_per_second\n{rows}"));
    let flags = "simulate -f cluster.yaml --trace trace.csv --cpu-per-request 0.001 --timeline timeline.csv -o json";
    let result: Value = serde_json::from_str(&output(plane, &flags.split(' ').collect_vec())).unwrap();

    let timeline = std::fs::read_to_string(plane.dir().join("timeline.csv")).unwrap();
    let last = timeline.lines().rfind(|row| row.contains(",plimsoll,")).unwrap().split(',').collect_vec();
    (last[3].parse().unwrap(), last[4].parse().unwrap(), result["stacks"][3]["finalNodes"].as_u64().unwrap() as usize)
}

/// Shares the load among the running pods, as the simulator does, and reads the state of the cluster.
fn live(plane: &ControlPlane, metrics: &MetricsApi) -> Ending {
    let running = plane.pods().into_iter().filter(|pod| pod["status"]["phase"] == "Running");
    // The older pods give up their share before a new one takes it, so that the total is never overstated.
    let running = running.sorted_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string()).collect_vec();
    running.iter().for_each(|pod| metrics.set_pod(pod, &format!("{}m", LOAD_MILLICORES / running.len()), "512Mi"));
    let cores = |pod: &Value| {
        let request = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap();
        request.parse::<plimsoll_core::quantity::Quantity>().unwrap().as_f64()
    };
    (running.len(), running.iter().map(cores).sum(), nodes(plane).len())
}

#[test]
fn a_scenario_ends_the_same_simulated_and_live() {
    let plane = ControlPlane::with_manager();
    let expected = simulated(&plane);
    assert_eq!(expected, (3, 6.0, 2), "both pods grow in place, and a third gets a node of its own");

    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, "v1beta2"));
    let metrics = MetricsApi::install(&plane);
    plane.apply(&output(&plane, &["crds"]));
    objects().into_iter().for_each(|object| drop(plane.create(object)));
    let _plimsoll = scaler(&plane, &["--cloud-provider=clusterapi"]).start();
    wait_for("the ending that was simulated", || live(&plane, &metrics) == expected);
    holds_for(Duration::from_secs(5), "the ending is that one", || live(&plane, &metrics) == expected);
}
