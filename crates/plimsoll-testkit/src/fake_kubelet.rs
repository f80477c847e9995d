//! A stand-in for the kubelets of plain Node objects.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Api;

const PERIOD: Duration = Duration::from_millis(200);

/// Until dropped, reports every bound pod as Running and Ready, accepts every resize, and finishes deletions.
///
/// It runs nothing and admits everything. Do not use it beside a [`RealNode`](crate::RealNode).
#[must_use = "it stops when this is dropped"]
pub struct FakeKubelet(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl FakeKubelet {
    /// Starts looking after the pods of every node.
    pub fn start(api: &Api) -> Self {
        let api = api.clone();
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let pods = api.request("GET", "/api/v1/pods?fieldSelector=spec.nodeName!=", None).unwrap_or_default();
                pods["items"].as_array().into_iter().flatten().for_each(|pod| sync(&api, pod));
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for FakeKubelet {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// A request that fails is made again on the next round.
fn sync(api: &Api, pod: &Value) {
    let (metadata, status) = (&pod["metadata"], &pod["status"]);
    let [namespace, name] = ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let resources = |containers: &Value| -> Vec<Value> {
        containers.as_array().into_iter().flatten().map(|container| container["resources"].clone()).collect()
    };
    let resized = resources(&pod["spec"]["containers"]) != resources(&status["containerStatuses"]);
    if !metadata["deletionTimestamp"].is_null() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        let _ = api.request("DELETE", &path, Some(&options));
    } else if status["phase"] == "Pending" || (status["phase"] == "Running" && resized) {
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": running(pod)});
        let _ = api.request("PATCH", &format!("{path}/status"), Some(&patch));
    }
}

fn running(pod: &Value) -> Value {
    let since = pod["status"]["startTime"].as_str().map_or_else(|| format!("{:.0}", Timestamp::now()), str::to_owned);
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": since}));
    let container = |spec: &Value| {
        json!({
            "name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0,
            "ready": true, "started": true, "state": {"running": {"startedAt": since}},
            "resources": spec["resources"], "allocatedResources": spec["resources"]["requests"],
        })
    };
    let containers: Vec<_> = pod["spec"]["containers"].as_array().into_iter().flatten().map(container).collect();
    json!({
        "phase": "Running", "startTime": since, "observedGeneration": pod["metadata"]["generation"],
        "conditions": conditions, "containerStatuses": containers,
    })
}
