//! `metrics.k8s.io`, served by the real API server from objects that the test writes.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Api, ControlPlane, merged};

const ROOT: &str = "/apis/metrics.k8s.io/v1beta1";

/// Stands in for metrics-server, through two CRDs with that API's names. Each figure is stamped when it is set.
pub struct MetricsApi(Api);

impl MetricsApi {
    /// Installs the CRDs.
    pub fn install(plane: &ControlPlane) -> Self {
        for (plural, kind, scope) in [("nodes", "NodeMetrics", "Cluster"), ("pods", "PodMetrics", "Namespaced")] {
            let name = format!("{plural}.metrics.k8s.io");
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            plane.create(json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
                "spec": {
                    "group": "metrics.k8s.io", "scope": scope, "names": {"plural": plural, "kind": kind},
                    "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
                },
            }));
            plane.wait_until_served(&name);
        }
        Self(Api::clone(plane))
    }

    /// Sets a node's usage.
    pub fn set_node(&self, name: &str, cpu: &str, memory: &str) {
        let usage = json!({"cpu": cpu, "memory": memory});
        self.set(
            &format!("{ROOT}/nodes/{name}"),
            json!({"kind": "NodeMetrics", "metadata": {"name": name}, "usage": usage}),
        );
    }

    /// Sets the usage of each container of `pod`, an object read from the API server. Its labels are copied.
    pub fn set_pod(&self, pod: &Value, cpu: &str, memory: &str) {
        let [namespace, name] =
            ["namespace", "name"].map(|field| pod["metadata"][field].as_str().expect("a named pod"));
        let usage = |container: &Value| json!({"name": container["name"], "usage": {"cpu": cpu, "memory": memory}});
        let containers: Vec<_> = pod["spec"]["containers"].as_array().into_iter().flatten().map(usage).collect();
        let metadata = json!({"name": name, "namespace": namespace, "labels": pod["metadata"]["labels"]});
        let metrics = json!({"kind": "PodMetrics", "metadata": metadata, "containers": containers});
        self.set(&format!("{ROOT}/namespaces/{namespace}/pods/{name}"), metrics);
    }

    fn set(&self, path: &str, metrics: Value) {
        let now = format!("{:.0}", Timestamp::now());
        let metrics =
            merged(metrics, json!({"apiVersion": "metrics.k8s.io/v1beta1", "timestamp": now, "window": "15s"}));
        match self.0.find(path) {
            Some(_) => self.0.patch(path, metrics),
            None => self.0.create(metrics),
        };
    }
}
