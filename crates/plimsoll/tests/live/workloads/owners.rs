//! Sizing from a real Prometheus, for owners of every kind and beside other autoscalers. No controller runs, so the
//! test makes the pods.

use plimsoll_testkit::*;
use serde_json::{Value, json};

use super::{SCALERS, resources, scaler, wait_for_event, wait_for_reason};
use crate::support::{command, plimsoll};

const MIB: f64 = 1_048_576.0;

/// A kind whose objects may have any fields.
fn define(plane: &ControlPlane, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}]);
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind}, "versions": versions},
    });
    plane.apply(&crd.to_string());
}

fn large(name: &str) -> PodBuilder {
    pod(name).cpu("1").memory("1Gi")
}

/// Creates a workload and its scaler.
fn create_sized(plane: &ControlPlane, api_version: &str, kind: &str, name: &str, spec: Value) {
    plane.create(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec}));
    plane.create(scaler(name, json!({"scaleTargetRef": {"kind": kind}, "mode": "SizeOnly"})));
}

#[test]
fn any_owners_pods_are_sized_but_not_what_an_autoscaler_watches_or_a_heap_hides() {
    let plane = ControlPlane::start();
    plane.apply(&command(&plane, &["crds"]));
    define(&plane, "argoproj.io", "Rollout");
    define(&plane, "keda.sh", "ScaledObject");
    plane.create(node("n").cpu("64"));
    let _kubelet = FakeKubelet::start(&plane);

    let mut past = Past::of_minutes(7 * 60);
    let labels = |pod: &str| format!(r#"namespace="default",pod="{pod}",container="main""#);
    let mut run = |api_version, kind, name, template: PodBuilder| {
        create_sized(&plane, api_version, kind, name, deployment(template.clone(), 1)["spec"].take());
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
        plane.create(
            template.on("n").with(json!({"metadata": {"name": format!("{name}-0"), "ownerReferences": [owner]}})),
        );
        past.container(&labels(&format!("{name}-0")), 0.1, 100.0 * MIB);
    };
    let hidden = json!({"env": [{"name": "JAVA_OPTS", "value": "-Dpassword=hunter2 -Xmx$(HEAP)"}]});
    run("apps/v1", "StatefulSet", "hpa", large("hpa"));
    run("apps/v1", "StatefulSet", "keda", large("keda"));
    run("apps/v1", "StatefulSet", "jvm", large("jvm").container(hidden));
    run("apps/v1", "StatefulSet", "bursty", pod("bursty").container(json!({"resources": {"limits": {"cpu": "100m"}}})));
    run("argoproj.io/v1alpha1", "Rollout", "rollout", large("rollout"));
    past.counter("container_cpu_cfs_periods_total", &labels("bursty-0"), 10.0);
    past.counter("container_cpu_cfs_throttled_periods_total", &labels("bursty-0"), 7.5);
    let template = deployment(large("nightly").spec(json!({"restartPolicy": "Never"})), 1)["spec"]["template"].take();
    let nightly = json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}});
    create_sized(&plane, "batch/v1", "CronJob", "nightly", nightly);
    for run in ["nightly-29000000-x2x2x", "nightly-29001440-b4b4b"] {
        past.container(&labels(run), 1.6, 100.0 * MIB);
    }
    plane.kubectl(&["autoscale", "statefulset", "hpa", "--max=5"]);
    plane.create(json!({
        "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "paused", "namespace": "default"},
        "spec": {"scaleTargetRef": {"kind": "StatefulSet", "name": "keda"}, "triggers": [{"type": "memory", "metricType": "Utilization"}]},
    }));
    let prometheus = Prometheus::with(&PrometheusOptions { past, ..PrometheusOptions::default() });
    let running =
        plimsoll(&plane).flags(&["--controllers", "workloads", "--prometheus-address", prometheus.url()]).start();

    for (pod, size) in [
        ("hpa-0", json!({"requests": {"cpu": "1", "memory": "525Mi"}})),
        ("keda-0", json!({"requests": {"cpu": "500m", "memory": "1Gi"}})),
        ("rollout-0", json!({"requests": {"cpu": "500m", "memory": "525Mi"}})),
        ("bursty-0", json!({"requests": {"cpu": "400m", "memory": "105Mi"}, "limits": {"cpu": "800m"}})),
    ] {
        wait_for(&format!("{pod} to have {size}"), || plane.pod(pod).is_some_and(|pod| *resources(&pod) == size));
    }
    assert_eq!(
        plane.pod("hpa-0").unwrap()["metadata"]["annotations"]["plimsoll.dev/original-resources"],
        r#"{"v1":{"main":{"requests":{"cpu":"1","memory":"1Gi"}}}}"#
    );
    assert!(wait_for_reason(&plane, "keda", "SizeKept", "WatchedByAutoscaler").contains("ScaledObject paused"));
    wait_for("the next run to be sized for the busiest pod of the past", || {
        plane.get(&format!("{SCALERS}/nightly"))["status"]["newPods"]["main"]["requests"]["cpu"] == "1850m"
    });

    assert!(wait_for_reason(&plane, "jvm", "Limited", "UnreadableHeap").ends_with("-Xmx"));
    wait_for_event(&plane, "jvm", "UnreadableHeap");
    assert_eq!(*resources(&plane.pod("jvm-0").unwrap()), json!({"requests": {"cpu": "1", "memory": "1Gi"}}));
    for output in [running.log(), plane.get(SCALERS).to_string(), command(&plane, &["snapshot"])] {
        assert!(!output.contains("hunter2") && !output.contains("forbidden"), "{output}");
    }
}
