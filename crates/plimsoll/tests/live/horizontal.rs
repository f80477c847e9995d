//! A HybridScaler's `metrics` and `behavior` beside the real HPA controller. Each case is two Deployments with the same
//! figures, one under each, and both must take the same steps. The kubelets and the metrics adapter are fake.

mod adapter;

use itertools::Itertools;
use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;

use crate::support::{command, condition, plimsoll, wait_for_event};
use adapter::MetricsAdapter;

const SCALERS: &str = "/apis/scaling.autoscaling.custom/v1/namespaces/default/hybridscalers";
const HPAS: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

struct Case {
    name: &'static str,
    /// The replicas at the start and after each step.
    steps: &'static [i64],
    spec: Value,
}

fn case(name: &'static str, steps: &'static [i64], metrics: Value, behavior: Value) -> Case {
    let at_once = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
    let behavior = if behavior.is_null() { behavior } else { merged(at_once, behavior) };
    Case { name, steps, spec: json!({"minReplicas": 1, "maxReplicas": 12, "metrics": metrics, "behavior": behavior}) }
}

fn percent(percent: i32) -> Value {
    json!({"type": "Utilization", "averageUtilization": percent})
}

fn each(amount: &str) -> Value {
    json!({"type": "AverageValue", "averageValue": amount})
}

fn resource(name: &str, target: Value) -> Value {
    json!({"type": "Resource", "resource": {"name": name, "target": target}})
}

fn external(name: &str, target: Value) -> Value {
    let metric = json!({"name": name, "selector": {"matchLabels": {"queue": "orders"}}});
    json!({"type": "External", "external": {"metric": metric, "target": target}})
}

fn object(api_version: &str, kind: &str, target: Value) -> Value {
    let described = json!({"apiVersion": api_version, "kind": kind, "name": "front"});
    json!({"type": "Object", "object": {"describedObject": described, "metric": {"name": "hits"}, "target": target}})
}

/// In [`feed`], only the pods of the start have figures. They use 450m and 150Mi in `main` and 50m and 50Mi in `proxy`,
/// each of which requests 100m and 100Mi.
fn cases() -> Vec<Case> {
    let (queue, plain) = (|each_| external("queue|depth", each(each_)), || json!({}));
    let container = json!({"name": "cpu", "container": "main", "target": percent(150)});
    let pods =
        json!({"metric": {"name": "requests", "selector": {"matchLabels": {"verb": "get"}}}, "target": each("10")});
    let rate = |unit, value| json!({"type": unit, "value": value, "periodSeconds": 1800});
    let up = |select| json!({"scaleUp": {"selectPolicy": select, "policies": [rate("Pods", 1), rate("Percent", 120)]}});
    vec![
        case("cpu", &[2, 4], json!([resource("cpu", percent(125))]), plain()),
        case("cpu-tolerated", &[2], json!([resource("cpu", percent(230))]), plain()),
        case("cpu-value", &[2, 5], json!([resource("cpu", each("200m"))]), plain()),
        case("memory", &[3, 5], json!([resource("memory", percent(70))]), plain()),
        case("memory-value", &[1, 3], json!([resource("memory", each("80Mi"))]), plain()),
        case("container", &[2, 6], json!([{"type": "ContainerResource", "containerResource": container}]), plain()),
        case("pods", &[2, 4], json!([{"type": "Pods", "pods": pods}]), plain()),
        case("ingress", &[2, 5], json!([object("networking.k8s.io/v1", "Ingress", each("9"))]), plain()),
        case("service", &[2, 3], json!([object("v1", "Service", json!({"type": "Value", "value": "30"}))]), up("Min")),
        case("namespace", &[6, 3], json!([object("v1", "Namespace", each("15"))]), plain()),
        case("largest", &[4, 7], json!([queue("10"), resource("cpu", percent(900))]), plain()),
        case("unpaced", &[1, 4, 8, 12], json!([queue("1")]), Value::Null),
        case("stabilized", &[4], json!([queue("100")]), Value::Null),
        case("most", &[3, 7], json!([queue("1")]), up("Max")),
        case("least", &[3, 4], json!([queue("1")]), up("Min")),
        case("disabled", &[3], json!([queue("1")]), up("Disabled")),
        case("slowly-down", &[9, 6], json!([queue("100")]), json!({"scaleDown": {"policies": [rate("Percent", 25)]}})),
        case("failing-up", &[3, 7], json!([external("absent", each("1")), queue("10")]), plain()),
        case("failing-down", &[5], json!([external("absent", each("1")), queue("100")]), plain()),
        case("empty", &[3], json!([external("empty", each("1"))]), plain()),
    ]
}

fn feed(adapter: &MetricsAdapter, pods: &[Value]) {
    let containers = vec![["main", "450m", "150Mi"], ["proxy", "50m", "50Mi"]];
    adapter.set_usage(&pods.iter().map(|pod| (pod, containers.clone())).collect_vec());
    for app in ["pods-hpa", "pods-ours"] {
        let own = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app);
        let values = own.map(|pod| (pod["metadata"]["name"].as_str().unwrap(), "19500m")).collect_vec();
        adapter.set_custom(&format!("pods/*/requests?labelSelector=app={app}&metricLabelSelector=verb=get"), &values);
    }
    for path in ["ingresses.networking.k8s.io/front/hits", "services/front/hits", "metrics/hits"] {
        adapter.set_custom(path, &[("front", "45")]);
    }
    adapter.set_external("queue|depth?labelSelector=queue=orders", &["20", "45"]);
    adapter.set_external("empty?labelSelector=queue=orders", &[]);
}

fn autoscaler(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    let target = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}});
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": merged(target, spec.clone())})
}

fn scaler(name: &str, spec: &Value) -> Value {
    let spec = merged(spec.clone(), json!({"mode": "ReplicasOnly", "interval": 1}));
    autoscaler("scaling.autoscaling.custom/v1", "HybridScaler", name, &spec)
}

/// Starts a Deployment whose pods stay as the test leaves them.
fn start_workload(plane: &ControlPlane, name: &str, replicas: i64) {
    let proxy = json!({"name": "proxy", "image": IMAGE, "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}}});
    let mut template = Value::from(pod(name).cpu("100m").memory("100Mi").on("n"));
    template["spec"]["containers"].as_array_mut().unwrap().push(proxy);
    plane.create(deployment(pod(name).spec(template["spec"].take()), replicas as u32));
}

/// Waits for this many pods, and has them run since long ago.
fn age_pods(plane: &ControlPlane, count: i64) -> Vec<Value> {
    let all = "/api/v1/namespaces/default/pods";
    let pods = wait_for("every pod", || Some(plane.list(all)).filter(|pods| pods.len() as i64 == count));
    let long_ago = "2020-01-01T00:00:00Z";
    let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": long_ago}]);
    for pod in &pods {
        let status = json!({"status": {"phase": "Running", "startTime": long_ago, "conditions": ready}});
        plane.patch(&format!("{all}/{}/status", pod["metadata"]["name"].as_str().unwrap()), status);
    }
    pods
}

/// Each Deployment's replicas, and how many times they have changed.
fn progress(plane: &ControlPlane) -> BTreeMap<String, (i64, i64)> {
    let of =
        |it: &Value| (it["spec"]["replicas"].as_i64().unwrap(), it["metadata"]["generation"].as_i64().unwrap() - 1);
    plane.list(DEPLOYMENTS).iter().map(|it| (it["metadata"]["name"].as_str().unwrap().to_owned(), of(it))).collect()
}

#[test]
fn replicas_take_the_same_steps_as_under_the_real_hpa() {
    let (plane, cases) = (ControlPlane::with_manager(), cases());
    plane.apply(&command(&plane, &["crds"]));
    plane.create(node("n").cpu("64"));
    let adapter = MetricsAdapter::install(&plane, "v1beta2");
    let twins = |case: &Case| ["hpa", "ours"].map(|side| format!("{}-{side}", case.name));
    cases.iter().for_each(|case| twins(case).iter().for_each(|name| start_workload(&plane, name, case.steps[0])));
    let pods = age_pods(&plane, cases.iter().map(|case| 2 * case.steps[0]).sum());
    feed(&adapter, &pods);
    for case in &cases {
        let [theirs, ours] = twins(case);
        plane.create(autoscaler("autoscaling/v2", "HorizontalPodAutoscaler", &theirs, &case.spec));
        plane.create(scaler(&ours, &case.spec));
    }
    let plimsoll = plimsoll(&plane).flags(&["--controllers", "workloads"]).start();

    let end = |case: &Case| (*case.steps.last().unwrap(), case.steps.len() as i64 - 1);
    let expected: BTreeMap<_, _> = cases.iter().flat_map(|case| twins(case).map(|name| (name, end(case)))).collect();
    let has_decided = |object: &Value| object["status"]["conditions"].is_array();
    wait_for("every autoscaler to take its steps", || {
        feed(&adapter, &pods);
        progress(&plane).iter().all(|(name, (_, steps))| *steps >= expected[name].1)
            && [HPAS, SCALERS].iter().all(|path| plane.list(path).iter().all(has_decided))
    });
    let rounds = || plimsoll.metric("plimsoll_workload_round_duration_seconds_count").unwrap();
    let settled = rounds() + 3.0;
    wait_for("three more rounds", || rounds() >= settled);
    assert_eq!(progress(&plane), expected);

    for name in ["failing-down", "empty"] {
        let theirs = condition(&plane.get(&format!("{HPAS}/{name}-hpa")), "ScalingActive").unwrap();
        let ours = condition(&plane.get(&format!("{SCALERS}/{name}-ours")), "Ready").unwrap();
        assert_eq!([&ours["status"], &ours["reason"]], [&theirs["status"], &theirs["reason"]]);
        wait_for_event(&plane, &format!("{name}-ours"), "FailedGetExternalMetric");
    }
}

#[test]
fn a_scaler_outlasts_a_missing_api_and_reads_an_older_adapter() {
    let plane = ControlPlane::with_manager();
    plane.apply(&command(&plane, &["crds"]));
    start_workload(&plane, "web", 5);
    let spec = case("web", &[], json!([object("v1", "Service", each("10"))]), json!({})).spec;
    plane.create(scaler("web", &spec));
    let _plimsoll = plimsoll(&plane).flags(&["--controllers", "workloads"]).start();
    let failure = wait_for_event(&plane, "web", "FailedGetObjectMetric").to_string();
    assert!(failure.contains("hits of Service/front") && failure.contains("custom.metrics.k8s.io"), "{failure}");
    assert_eq!(progress(&plane)["web"], (5, 0));

    let adapter = MetricsAdapter::install(&plane, "v1beta1");
    adapter.set_custom("services/front/hits", &[("front", "20")]);
    wait_for("web to shrink", || progress(&plane)["web"] == (2, 1));

    let escape = json!({"type": "External", "external": {"metric": {"name": "../../x/secret"}, "target": each("1")}});
    plane.patch(&format!("{SCALERS}/web"), json!({"spec": {"metrics": [escape]}}));
    let refusal = wait_for_event(&plane, "web", "InvalidSpec").to_string();
    assert!(refusal.contains("spec.metrics[0].external.metric.name"), "{refusal}");
}
