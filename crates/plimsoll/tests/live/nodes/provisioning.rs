//! ProvisioningRequests, as Kueue makes them.

use plimsoll_testkit::{ControlPlane, FakeKubelet, holds_for, pod, wait_for};
use serde_json::{Value, json};
use std::time::Duration;

use super::cluster_api::{Cloud, replicas};
use super::{nodes, scaler};
use crate::plugins::{custom, install_crd};
use crate::support::condition;

const API: &str = "autoscaling.x-k8s.io/v1";

#[test]
fn a_request_buys_all_that_it_needs_or_nothing() {
    let plane = ControlPlane::start();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, "v1beta2"));
    install_crd(&plane, [API, "ProvisioningRequest", "provisioningrequests"], "Namespaced", json!({"status": {}}));
    let template = json!({"spec": Value::from(pod("worker").cpu("3"))["spec"]});
    let metadata = json!({"namespace": "default", "name": "worker"});
    plane.create(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}));
    let _plimsoll = scaler(&plane, &["--cloud-provider=clusterapi"]).start();
    let ask = |name: &str, count: u32, reason: &str| {
        let class = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
        let spec = json!({"provisioningClassName": class, "podSets": [{"podTemplateRef": {"name": "worker"}, "count": count}]});
        plane.create(custom(API, "ProvisioningRequest", "default", name, spec));
        let path = format!("/apis/{API}/namespaces/default/provisioningrequests/{name}");
        wait_for(reason, || condition(&plane.get(&path), "Provisioned").filter(|it| it["reason"] == reason))
    };

    assert_eq!(ask("too-many", 50, "CapacityIsNotFound")["status"], "False");
    assert_eq!(replicas(&plane, "v1beta2"), 0);
    assert_eq!(ask("three", 3, "CapacityIsProvisioned")["status"], "True");
    holds_for(Duration::from_secs(3), "the empty nodes are kept for its pods", || nodes(&plane).len() == 3);
    plane.delete(&format!("/apis/{API}/namespaces/default/provisioningrequests/three"));
    wait_for("the nodes to be returned", || nodes(&plane).is_empty());
}
