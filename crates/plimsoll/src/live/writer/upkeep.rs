//! The requests that keep gangs, quotas and placement policies in order.

use plimsoll_api::kinds::{RESOURCES, Resource};
use plimsoll_core::engine::{Reference, Upkeep};
use plimsoll_core::object::ObjectKey;
use plimsoll_core::scheduling::StatusWrite;
use serde_json::{Value, json};

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, object_url};

const JSON_PATCH: &str = "application/json-patch+json";

/// What a write is to. A later write with the same subject replaces one that still waits.
pub(super) type Subject = (u8, &'static str, ObjectKey);

pub(super) fn subject(upkeep: &Upkeep) -> Subject {
    match upkeep {
        Upkeep::Requeue(pod) => (0, "", pod.key().clone()),
        Upkeep::DeletionCost(pod, _) => (1, "", pod.key().clone()),
        Upkeep::GroupStatus(group, _) => (2, group.api_version, group.key.clone()),
        Upkeep::QuotaUsed(quota, _) => (3, quota.api_version, quota.key.clone()),
    }
}

pub(super) async fn send(api: &ApiServer, upkeep: &Upkeep) -> Result<(), ApiError> {
    match upkeep {
        Upkeep::GroupStatus(group, status) => {
            set_status(api, ["podgroups", "podgroups/status"], group, json!(status)).await
        }
        Upkeep::QuotaUsed(quota, used) => {
            set_status(api, ["elasticquotas", "elasticquotas/status"], quota, json!({"used": used})).await
        }
        Upkeep::DeletionCost(pod, cost) => api.write(Call::set_deletion_cost(pod, Some(*cost))).await,
        Upkeep::Requeue(pod) => api.write(Call::evict(pod.key(), &pod.meta.uid, None)).await,
    }
}

/// Merges, since others write to these statuses too. Of the kind's versions, it finds the one that the cluster serves.
pub(super) async fn merge_status(
    api: &ApiServer,
    StatusWrite { object, status, .. }: &StatusWrite,
) -> Result<(), ApiError> {
    let is_its_kind = |it: &&Resource| it.name == object.kind && it.api_versions.contains(&object.api_version);
    let Some(Resource { plural, api_versions, .. }) = RESOURCES.iter().find(is_its_kind) else { return Ok(()) };
    // A uid cannot change, so the patch fails on a namesake.
    let patch = json!({"metadata": {"uid": object.uid}, "status": status});
    // Volcano's PodGroup has no status subresource.
    let subresource = if object.api_version.starts_with("scheduling.volcano.sh/") { "" } else { "/status" };
    let mut outcome = Ok(());
    for version in *api_versions {
        let url = format!("{}{subresource}", object_url(version, plural, &object.key));
        outcome = api.write(Call::patch(plural, &url, "application/merge-patch+json", &patch)).await;
        if !outcome.as_ref().is_err_and(|error| error.status == Some(404)) {
            break;
        }
    }
    outcome
}

async fn set_status(
    api: &ApiServer,
    [plural, subresource]: [&'static str; 2],
    object: &Reference,
    status: Value,
) -> Result<(), ApiError> {
    let url = object_url(object.api_version, plural, &object.key);
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid},
        {"op": "add", "path": "/status", "value": status},
    ]);
    match api.write(Call::patch(subresource, &format!("{url}/status"), JSON_PATCH, &patch)).await {
        // The early definitions have no status subresource.
        Err(error) if error.status == Some(404) => api.write(Call::patch(plural, &url, JSON_PATCH, &patch)).await,
        outcome => outcome,
    }
}
