//! The requests by which a drain changes nodes and pods.

use plimsoll_core::engine::WriteFailure;
use plimsoll_core::object::{Node, Pod, Taint};
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, MERGE_PATCH, object_url};

/// A kubelet's status updates change its node's version, so a conflict is worth a few more tries.
const TAINT_ATTEMPTS: usize = 5;

fn failure(error: ApiError) -> WriteFailure {
    (if matches!(error.status, Some(400..500)) { WriteFailure::Refused } else { WriteFailure::Unknown })(
        error.to_string(),
    )
}

/// Changes the taints as they are now. The list is written whole, so the write holds only if nobody else's came between.
pub(super) async fn change_taints(
    api: &ApiServer,
    node: &Node,
    change: impl Fn(&mut Vec<Taint>),
) -> Result<(), WriteFailure> {
    let url = object_url("v1", "nodes", &node.meta.key);
    let mut attempts = 1..TAINT_ATTEMPTS;
    loop {
        let current: Value = api.fetch(Call::read("get", "nodes", &url)).await.map_err(failure)?;
        let stored = current["spec"]["taints"].as_array().into_iter().flatten();
        let stored: Vec<_> = stored.filter_map(|json| Some((Taint::deserialize(json).ok()?, json))).collect();
        let mut taints: Vec<_> = stored.iter().map(|(taint, _)| taint.clone()).collect();
        change(&mut taints);
        // The taints that stay keep their `timeAdded`.
        let json = |taint: &Taint| {
            stored.iter().find(|(known, _)| known == taint).map_or_else(|| json!(taint), |(_, json)| (*json).clone())
        };
        let patch = json!({
            "metadata": {"uid": node.meta.uid, "resourceVersion": current["metadata"]["resourceVersion"]},
            "spec": {"taints": taints.iter().map(json).collect::<Vec<_>>()},
        });
        match api.write(Call::patch("nodes", &url, MERGE_PATCH, &patch)).await {
            Err(error) if error.status == Some(409) && attempts.next().is_some() => {}
            outcome => return outcome.map_err(failure),
        }
    }
}

pub(super) async fn evict(api: &ApiServer, pod: &Pod, grace: Duration) -> Result<(), WriteFailure> {
    api.write(Call::evict(pod.key(), &pod.meta.uid, Some(grace))).await.map_err(failure)
}

pub(super) async fn set_deletion_cost(api: &ApiServer, pod: &Pod, cost: Option<i32>) -> Result<(), WriteFailure> {
    api.write(Call::set_deletion_cost(pod, cost)).await.map_err(failure)
}
