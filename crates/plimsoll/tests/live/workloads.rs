//! HybridScalers against a real API server and controller manager. Kubelets are fake here, and real in `realnode`.

mod owners;

use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

use crate::support::{command, condition, items, plimsoll};

const SCALERS: &str = "/apis/scaling.autoscaling.custom/v1/namespaces/default/hybridscalers";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

/// A scaler with every field that iljarotar/hybrid-scaler requires.
const PUBLISHED: &str = r#"
apiVersion: scaling.autoscaling.custom/v1
kind: HybridScaler
metadata: {name: checkout}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: checkout}
  minReplicas: 2
  maxReplicas: 20
  interval: 1
  learningType: qLearning
  resourcePolicy:
    minAllowed: {cpu: 100m, memory: 128Mi}
    maxAllowed: {cpu: "2", memory: 4Gi}
    targetUtilization: {cpu: 60, memory: 75}
    limitsToRequestsRatioCPU: "2"
    limitsToRequestsRatioMemory: "1.5"
  qLearningParams: {learningRate: "0.2", discountFactor: "0.8", epsilon: "0.05",
                    cpuCost: "8", memoryCost: 1n, underprovisioningPenalty: "4"}
"#;

fn cluster() -> (FakeKubelet, ControlPlane) {
    let plane = ControlPlane::with_manager();
    plane.apply(&command(&plane, &["crds"]));
    plane.create(node("n").cpu("64").resource("example.com/widget", "8"));
    (FakeKubelet::start(&plane), plane)
}

fn scaler(name: &str, spec: Value) -> Value {
    let defaults = json!({"scaleTargetRef": {"kind": "Deployment", "name": name}, "maxReplicas": 1, "interval": 1});
    json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": name, "namespace": "default"}, "spec": merged(defaults, spec),
    })
}

fn small(name: &str) -> PodBuilder {
    pod(name).cpu("100m").memory("128Mi")
}

/// Waits until `count` pods of the app run, and no other is left.
fn running(plane: &ControlPlane, app: &str, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} pods of {app} to run"), || {
        let pods = plane.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}"));
        (pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running")).then_some(pods)
    })
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn resources(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]
}

/// Waits for a condition to have a reason, and returns its message.
fn wait_for_reason(plane: &ControlPlane, scaler: &str, kind: &str, reason: &str) -> String {
    wait_for(&format!("{scaler}'s {kind} to say {reason}"), || {
        let found = condition(&plane.get(&format!("{SCALERS}/{scaler}")), kind)?;
        (found["reason"] == reason).then(|| found["message"].as_str().unwrap().to_owned())
    })
}

fn wait_for_event(plane: &ControlPlane, scaler: &str, reason: &str) {
    let events =
        format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={scaler},reason={reason}");
    wait_for(&format!("the event {reason}"), || !plane.list(&events).is_empty());
}

#[test]
fn pods_grow_in_place_and_a_new_leader_gives_replacements_their_size_before_binding_them() {
    let (_kubelet, plane) = cluster();
    let (metrics, proxy) = (MetricsApi::install(&plane), FaultProxy::start(&plane));
    let sidecar =
        json!({"name": "proxy", "image": IMAGE, "restartPolicy": "Always", "resources": {"requests": {"cpu": "10m"}}});
    let template = small("web").resource("example.com/widget", "1").spec(json!({"initContainers": [sidecar]}));
    let template = plane.create(deployment(template, 1))["spec"]["template"].clone();
    plane.create(scaler("web", json!({"resourcePolicy": {"targetUtilization": {"cpu": 50, "memory": 50}}})));
    let mut first = plimsoll(&plane).start();
    let original = running(&plane, "web", 1).remove(0);
    wait_for_reason(&plane, "web", "Ready", "MetricsMissing");

    let mut measured = original.clone();
    measured["spec"]["containers"] = json!([{"name": "main"}, {"name": "proxy"}]);
    metrics.set_pod(&measured, "1", "200Mi");
    let size = json!({"requests": {"cpu": "2", "memory": "400Mi", "example.com/widget": "1"}, "limits": {"example.com/widget": "1"}});
    let grown = wait_for("web to grow", || plane.pod(name(&original)).filter(|pod| *resources(pod) == size));
    assert_eq!(grown["spec"]["initContainers"][0]["resources"], json!({"requests": {"cpu": "2", "memory": "400Mi"}}));
    assert_eq!(plane.get(&format!("{DEPLOYMENTS}/web"))["spec"]["template"], template);
    wait_for_reason(&plane, "web", "Ready", "Scaling");
    wait_for_event(&plane, "web", "Resized");
    let row = plane.kubectl(&["get", "hs", "--no-headers"]);
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>()[..8],
        ["web", "web", "Auto", "1", "4/2/4", "800Mi/400Mi/800Mi", "Scaling", "No"]
    );
    assert_eq!(first.metric(r#"plimsoll_hybridscalers{condition="Ready",status="true",reason="Scaling"}"#), Some(1.0));

    first.terminate();
    plane.delete(&format!("/api/v1/namespaces/default/pods/{}?gracePeriodSeconds=0", name(&original)));
    let pending = wait_for("a replacement", || plane.pods().into_iter().find(|pod| name(pod) != name(&original)));
    let _second = plimsoll(&plane).kubeconfig(proxy.kubeconfig()).start();
    assert_eq!(*resources(&running(&plane, "web", 1)[0]), size);
    let writes = proxy
        .requests()
        .into_iter()
        .filter(|request| request.is_write() && request.path.contains(&format!("pods/{}", name(&pending))));
    let writes: Vec<_> = writes.map(|request| request.path.rsplit('/').next().unwrap().to_owned()).collect();
    assert_eq!(writes, [name(&pending), "resize", "binding"]);
    wait_for_reason(&plane, "web", "Ready", "MetricsMissing");

    // Usage that wobbles, but not enough to change a decision, is not worth a write.
    metrics.set_pod(&merged(pending, json!({"spec": measured["spec"]})), "999m", "199Mi");
    wait_for_reason(&plane, "web", "Ready", "Scaling");
    let version = || plane.get(&format!("{SCALERS}/web"))["metadata"]["resourceVersion"].clone();
    let before = version();
    holds_for(Duration::from_secs(3), "the status is left alone", || version() == before);
}

#[test]
fn published_objects_apply_unchanged_and_bad_ones_name_their_field() {
    let (_kubelet, plane) = cluster();
    for (spec, field) in [
        (json!({"minReplicas": 0}), "spec.minReplicas"),
        (json!({"minReplicas": 2}), "spec.maxReplicas"),
        (json!({"maxReplicas": null}), "spec.maxReplicas"),
        (json!({"startupBoost": {"cpu": {"type": "Factor", "factor": 0}}}), "spec.startupBoost.cpu.factor"),
        (json!({"interval": 0}), "spec.interval"),
        (json!({"learningType": "magic"}), "spec.learningType"),
        (json!({"resourcePolicy": {"targetUtilization": {"cpu": 0}}}), "spec.resourcePolicy.targetUtilization.cpu"),
        (json!({"resourcePolicy": {"maxAllowed": {"cpu": "lots"}}}), "spec.resourcePolicy.maxAllowed.cpu"),
    ] {
        let refusal = format!("{:?}", plane.request("POST", SCALERS, Some(&scaler("bad", spec))).unwrap_err());
        assert!(refusal.contains(field), "{refusal}");
    }
    plane.create(scaler("greedy", json!({"learningType": "qLearning", "qLearningParams": {"epsilon": "7"}})));
    let stray = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "../../other/replicasets/x"});
    plane.create(scaler("stray", json!({"scaleTargetRef": stray})));
    plane.apply(PUBLISHED);
    let upstream = json!({
        "replicas": 1, "learningState": "Rf+BAwEBDWxlYXJuaW5nU3RhdGUB/4IAAQM=",
        "containerResources": {"gone": {"requests": {"cpu": "1"}, "limits": {"cpu": "0"}}},
        "podMetrics": {"resourceUsage": {"cpu": "50m", "memory": "1Mi"}},
    });
    let stored = plane.patch(&format!("{SCALERS}/checkout/status"), json!({"status": upstream}));
    assert_eq!(stored["status"], upstream);
    let limits = json!({"resources": {"limits": {"cpu": "200m", "memory": "192Mi"}}});
    plane.create(deployment(small("checkout").container(limits), 1));
    let _plimsoll = plimsoll(&plane).start();

    assert!(wait_for_reason(&plane, "greedy", "Ready", "InvalidSpec").starts_with("spec.qLearningParams.epsilon: "));
    let pods = running(&plane, "checkout", 2);
    assert!(wait_for_reason(&plane, "checkout", "Ready", "MetricsMissing").contains("--prometheus-address"));
    wait_for_event(&plane, "checkout", "LearningReset");
    wait_for("the stray name to be refused", || {
        wait_for_reason(&plane, "stray", "Ready", "TargetNotFound").contains("spec.scaleTargetRef")
    });

    let metrics = MetricsApi::install(&plane);
    pods.iter().for_each(|pod| metrics.set_pod(pod, "50m", "300Mi"));
    wait_for_reason(&plane, "checkout", "Ready", "Scaling");
    let status = plane.get(&format!("{SCALERS}/checkout"))["status"].take();
    assert_eq!(status["containerResources"].as_object().unwrap().keys().collect::<Vec<_>>(), ["main"]);
    assert_eq!(status["podMetrics"]["resourceUsage"], json!({"cpu": "50m", "memory": "300Mi"}));
    assert!(status["learningState"].as_str().unwrap().starts_with("cGxpbXNvbGw"), "base64 of its marker");
    wait_for("memory to grow", || {
        plane.pod(name(&pods[0])).is_some_and(|pod| resources(&pod)["limits"]["memory"] != "192Mi")
    });
}

#[test]
fn a_migrated_hpa_takes_over_a_custom_target_once_the_hpa_is_deleted() {
    let (_kubelet, plane) = cluster();
    let metrics = MetricsApi::install(&plane);
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".spec.pods"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "geese.example.com"},
        "spec": {
            "group": "example.com", "scope": "Namespaced", "names": {"plural": "geese", "kind": "Goose"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}}],
        },
    });
    plane.apply(&crd.to_string());
    plane.apply("apiVersion: example.com/v1\nkind: Goose\nmetadata: {name: flock}\nspec: {size: 1, pods: app=flock}");
    plane.create(small("flock-0").label("app", "flock"));
    plane.create(json!({
        "apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "old", "namespace": "default"},
        "spec": {"scaleTargetRef": {"apiVersion": "example.com/v1", "kind": "Goose", "name": "flock"}, "maxReplicas": 9, "targetCPUUtilizationPercentage": 50},
    }));
    let _plimsoll = plimsoll(&plane).values(json!({"workloads": {"targets": ["geese.example.com"]}})).start();
    let pod = running(&plane, "flock", 1).remove(0);

    plane.apply(&command(&plane, &["migrate"]));
    assert!(wait_for_reason(&plane, "flock", "Ready", "Conflict").starts_with("HorizontalPodAutoscaler old "));
    plane.kubectl(&["delete", "hpa", "old"]);
    plane.patch(&format!("{SCALERS}/flock"), json!({"spec": {"interval": 1}}));
    metrics.set_pod(&pod, "200m", "50Mi");
    wait_for("four replicas", || plane.get("/apis/example.com/v1/namespaces/default/geese/flock")["spec"]["size"] == 4);
    assert_eq!(resources(&plane.pod("flock-0").unwrap()), resources(&pod));
}

#[test]
fn growth_stays_within_what_admission_allows_and_moves_a_pod_that_has_no_room() {
    let (_kubelet, plane) = cluster();
    let metrics = MetricsApi::install(&plane);
    let object = |kind: &str, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "team", "namespace": "default"}, "spec": spec});
    plane.create(object("LimitRange", json!({"limits": [{"type": "Container", "max": {"memory": "300Mi"}}]})));
    plane.create(object("ResourceQuota", json!({"hard": {"requests.cpu": "1500m"}})));
    // A pod that gets in before admission knows of the quota is not counted for five minutes.
    wait_for("the quota to be enforced", || !plane.admits(small("probe").cpu("2")));
    plane.create(deployment(small("web"), 1));
    plane.create(scaler("web", json!({"resourcePolicy": {"targetUtilization": {"cpu": 50}}})));
    let running_plimsoll = plimsoll(&plane).start();
    let original = running(&plane, "web", 1).remove(0);
    wait_for("the quota to be counted", || {
        plane.get("/api/v1/namespaces/default/resourcequotas/team")["status"]["used"]["requests.cpu"] == "100m"
    });

    metrics.set_pod(&original, "1", "290Mi");
    let size = json!({"cpu": "1500m", "memory": "300Mi"});
    wait_for("web to grow", || plane.pod(name(&original)).is_some_and(|pod| resources(&pod)["requests"] == size));
    assert!(wait_for_reason(&plane, "web", "Limited", "LimitRange").contains("300Mi"));
    assert_eq!(running_plimsoll.metric(r#"plimsoll_workload_requests_total{kind="resize",result="failed"}"#), None);

    plane.patch("/api/v1/nodes/n/status", json!({"status": {"allocatable": {"cpu": "1500m"}}}));
    plane.create(node("roomy").cpu("8"));
    plane.delete("/api/v1/namespaces/default/resourcequotas/team");
    metrics.set_pod(&original, "1490m", "290Mi");
    let moved = wait_for("web to move", || plane.pods().into_iter().find(|pod| pod["spec"]["nodeName"] == "roomy"));
    assert_ne!(resources(&moved)["requests"]["cpu"], "100m");
    wait_for_event(&plane, "web", "Moved");
}

#[test]
fn prometheus_is_read_by_namespace_and_container_for_a_stateful_set_under_another_scheduler() {
    let (_kubelet, plane) = cluster();
    let prometheus = Prometheus::start();
    let mut set = deployment(small("db").on("n"), 1);
    set["kind"] = "StatefulSet".into();
    plane.create(set);
    let policy = json!({"targetUtilization": {"memory": 50}});
    plane.create(scaler("db", json!({"scaleTargetRef": {"kind": "StatefulSet"}, "resourcePolicy": policy})));
    let plimsoll =
        plimsoll(&plane).flags(&["--controllers", "workloads", "--prometheus-address", prometheus.url()]).start();

    let started = Instant::now();
    let expose = || {
        let series = [
            ("default", "main", "a", 1),
            ("default", "main", "b", 1),
            ("default", "", "a", 9),
            ("default", "POD", "a", 9),
            ("other", "main", "a", 9),
        ];
        let lines = series.map(|(namespace, container, job, scale)| {
            let labels = format!(r#"{{namespace="{namespace}",pod="db-0",container="{container}",job="{job}"}}"#);
            let seconds = started.elapsed().as_secs_f64() * f64::from(scale);
            format!(
                "container_cpu_usage_seconds_total{labels} {seconds}\ncontainer_memory_working_set_bytes{labels} {}\n",
                scale * (100 << 20)
            )
        });
        prometheus.expose(&lines.concat());
    };
    let grown = wait_for("db to grow", || {
        expose();
        plane.pod("db-0").filter(|pod| resources(pod)["requests"]["cpu"] != "100m")
    });
    assert_eq!(resources(&grown)["requests"]["memory"], "200Mi");
    wait_for_reason(&plane, "db", "Ready", "Scaling");
    wait_for_reason(&plane, "db", "SizedBeforePlacement", "OtherScheduler");
    assert!(!plimsoll.log().contains("no history"), "{}", plimsoll.log());

    drop(prometheus);
    assert!(wait_for_reason(&plane, "db", "Ready", "MetricsMissing").contains("Prometheus"));
    assert_eq!(items(&plane.get(&format!("{SCALERS}/db"))["status"]["conditions"]).count(), 3);
}
