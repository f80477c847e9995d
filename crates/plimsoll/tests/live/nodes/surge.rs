//! Replacement before eviction, under kube-scheduler and the real Deployment, ReplicaSet and disruption controllers.

use plimsoll_testkit::{Api, ControlPlane, FakeKubelet, deployment, node, pod, wait_for};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::cluster_api::Cloud;
use super::{BUDGET, nodes, running, scaler, tainted};
use crate::parity::kube_scheduler;
use crate::support::wait_for_event;

/// The kind of each pod's controller, and its node.
fn owners(api: &Api) -> Vec<[String; 2]> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let owner = |pod: &Value| [&pod["metadata"]["ownerReferences"][0]["kind"], &pod["spec"]["nodeName"]].map(text);
    let mut owners: Vec<_> = api.pods().iter().map(owner).collect();
    owners.sort();
    owners
}

#[test]
fn a_single_replica_leaves_its_node_with_no_outage_through_a_pause_and_a_crash() {
    let plane = ControlPlane::with_manager();
    let (kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, "v1beta2"));
    let _scheduler = kube_scheduler(&plane, &json!({"schedulerName": "default-scheduler"}), &[]);
    let web = pod("web").cpu("500m").label("tier", "web").spec(json!({"schedulerName": "default-scheduler"}));
    plane.create(deployment(web, 1));
    plane.create(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"tier": "web"}}},
    }));
    plane.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plimsoll-disruption", "namespace": "kube-system"}}));
    let flags = ["--cloud-provider=clusterapi", "--controllers=nodes", "--unremovable-node-recheck-timeout=0s"];
    let mut plimsoll = scaler(&plane, &flags).start();
    wait_for("the pod to run on a large node", || running(&plane) == 1);
    plane.create(node("small").cpu("1"));

    let (api, is_over) = (Api::clone(&plane), Arc::new(AtomicBool::new(false)));
    let stop = is_over.clone();
    let fewest_ready = thread::spawn(move || {
        let samples = std::iter::repeat_with(|| (thread::sleep(Duration::from_millis(20)), running(&api)).1);
        samples.take_while(|_| !stop.load(Ordering::Relaxed)).min()
    });

    wait_for("the pinned node to be reported", || {
        wait_for_event(&plane, "node-0", "ScaleDownBlocked");
        let events = plane.list("/apis/events.k8s.io/v1/events");
        events.iter().any(|event| event["note"].as_str().is_some_and(|note| note.contains("pins node node-0")))
    });

    // With no kubelet the replacement never starts, so the move stays half made.
    drop(kubelet);
    let opt_in = json!({"metadata": {"annotations": {"plimsoll.dev/move": "surge"}}});
    plane.patch("/apis/apps/v1/namespaces/default/deployments/web", opt_in);
    let is_half_made = || owners(&plane) == [["Deployment", "node-0"], ["ReplicaSet", "small"]];
    wait_for("the pod to be detached", is_half_made);

    plane.patch(BUDGET, json!({"data": {"paused": "true"}}));
    wait_for("the pod to be given back", || owners(&plane).iter().all(|[kind, _]| kind == "ReplicaSet"));
    let kubelet = wait_for("the ReplicaSet to let the replacement go", || {
        let mut staying = plane.pods().into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying.all(|pod| pod["spec"]["nodeName"] == "node-0").then(|| FakeKubelet::start(&plane))
    });
    wait_for("the move to be undone", || owners(&plane) == [["ReplicaSet", "node-0"]] && tainted(&plane) == 0);

    drop(kubelet);
    plane.patch(BUDGET, json!({"data": {"paused": "false"}}));
    wait_for("the pod to be detached again", is_half_made);
    plimsoll.kill();
    let (_plimsoll, _kubelet) = (scaler(&plane, &flags).start(), FakeKubelet::start(&plane));
    wait_for("the large node to go", || nodes(&plane).len() == 1 && owners(&plane) == [["ReplicaSet", "small"]]);

    is_over.store(true, Ordering::Relaxed);
    assert_eq!(fewest_ready.join().unwrap(), Some(1));
}
