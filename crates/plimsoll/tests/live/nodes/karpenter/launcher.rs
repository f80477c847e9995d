//! A stand-in for Karpenter's launcher. It turns NodeClaims into Nodes, and takes both away again. It decides nothing.

use plimsoll_testkit::{Api, ControlPlane, merged, node, wait_for};
use serde_json::{Value, json};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::items;

pub(super) const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";
pub(super) const POOLS: &str = "/apis/karpenter.sh/v1/nodepools";
pub(super) const TYPE: &str = "node.kubernetes.io/instance-type";
pub(super) const CAPACITY: &str = "karpenter.sh/capacity-type";

#[derive(Default)]
pub(super) struct Cloud {
    /// The instance types and capacity types whose claims are deleted at once.
    pub sold_out: Vec<&'static str>,
    /// Whether claims are left without a machine for now.
    pub is_stalled: bool,
    /// Every claim that was launched or turned down, as it was written.
    pub seen: Vec<Value>,
}

/// It runs until it is dropped.
pub(super) struct Launcher {
    pub cloud: Arc<Mutex<Cloud>>,
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

/// Installs Karpenter's own definitions from the folder `$KARPENTER_CRDS`, or else ones that accept anything.
pub(super) fn define(plane: &ControlPlane) {
    let own = std::env::var("KARPENTER_CRDS").ok();
    own.iter().for_each(|folder| drop(plane.kubectl(&["create", "-f", folder])));
    let kinds = [("karpenter.sh", "NodePool", "nodepools"), ("karpenter.sh", "NodeClaim", "nodeclaims")];
    for (group, kind, plural) in kinds.into_iter().chain([("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses")]) {
        if own.is_none() || group != "karpenter.sh" {
            plane.create(json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [{
                    "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }]},
            }));
        }
        wait_for(kind, || plane.request("GET", &format!("/apis/{group}/v1/{plural}"), None).is_ok());
    }
}

pub(super) fn condition(kind: &str, reason: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// The values that a claim allows for a key.
pub(super) fn allowed<'a>(claim: &'a Value, key: &str) -> Vec<&'a str> {
    let requirement = items(&claim["spec"]["requirements"]).find(|it| it["key"] == key && it["operator"] == "In");
    items(&requirement.unwrap()["values"]).map(|value| value.as_str().unwrap()).collect()
}

impl Launcher {
    pub(super) fn start(plane: &ControlPlane) -> Self {
        define(plane);
        let (api, cloud, (stop, stopped)) = (Api::clone(plane), Arc::<Mutex<Cloud>>::default(), mpsc::channel());
        let shared = cloud.clone();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                api.list(CLAIMS).iter().for_each(|claim| reconcile(&api, claim, &mut shared.lock().unwrap()));
            }
        });
        Self { cloud, thread: Some((stop, thread)) }
    }
}

fn reconcile(api: &Api, claim: &Value, cloud: &mut Cloud) {
    let (path, host) = (format!("{CLAIMS}/{}", name(claim)), format!("node-{}", name(claim)));
    if !claim["metadata"]["deletionTimestamp"].is_null() {
        // It evicts nothing, so a machine that is interrupted stays for as long as it has pods.
        if !api.pods().iter().any(|pod| pod["spec"]["nodeName"] == host) {
            api.delete(&format!("/api/v1/nodes/{host}"));
            api.patch(&path, json!({"metadata": {"finalizers": null}}));
        }
        return;
    }
    if cloud.is_stalled || !claim["status"]["nodeName"].is_null() {
        return;
    }
    cloud.seen.push(claim.clone());
    let (capacity, zone) = (allowed(claim, CAPACITY)[0], "topology.kubernetes.io/zone");
    let is_in_stock = |kind: &&str| !cloud.sold_out.contains(kind) && !cloud.sold_out.contains(&capacity);
    let Some(kind) = allowed(claim, TYPE).into_iter().find(is_in_stock) else { return api.delete(&path) };
    let labels = json!({TYPE: kind, CAPACITY: capacity, zone: allowed(claim, zone)[0]});
    let labels = merged(claim["metadata"]["labels"].clone(), labels);
    api.patch(&path, json!({"metadata": {"labels": labels, "finalizers": ["karpenter.sh/termination"]}}));
    let cores = if kind.ends_with(".xlarge") { "4" } else { "2" };
    api.create(
        node(&host)
            .cpu(cores)
            .memory("7Gi")
            .with(json!({"metadata": {"labels": labels}, "spec": {"providerID": host}})),
    );
    let conditions = ["Launched", "Registered", "Initialized"].map(|kind| condition(kind, kind));
    api.patch(&(path + "/status"), json!({"status": {"providerID": host, "nodeName": host, "conditions": conditions}}));
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
