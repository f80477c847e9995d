//! The writes that replace a pod before it is evicted. The engine asks for each again until it shows in the pod, so a
//! failure is only logged.

use plimsoll_core::moves::{SURGE_LABEL, SurgeAction};
use plimsoll_core::object::{Owner, Pod};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;

use super::ApiServer;
use super::api_server::{ApiError, Call, MERGE_PATCH, object_url};
use super::budget::BudgetStore;

pub(super) struct SurgeWriter {
    api: ApiServer,
    budget: BudgetStore,
    writes: JoinSet<()>,
}

impl SurgeWriter {
    pub(super) fn new(api: ApiServer, budget: BudgetStore) -> Self {
        Self { api, budget, writes: JoinSet::new() }
    }

    pub(super) fn carry_out(&mut self, action: SurgeAction) {
        while self.writes.try_join_next().is_some() {}
        let (api, budget) = (self.api.clone(), self.budget.clone());
        self.writes.spawn(async move {
            let (pod, outcome) = match action {
                // No move begins until what it spends is stored.
                SurgeAction::ChangeOwner { label: Some(_), .. } if !budget.is_saved().await => return,
                SurgeAction::ChangeOwner { pod, from, to, label, annotations } => {
                    let annotations: Map<_, _> =
                        annotations.into_iter().map(|(key, it)| (key.into(), json!(it))).collect();
                    let marks = json!({"labels": {SURGE_LABEL: label}, "annotations": annotations});
                    let outcome = change_owner(&api, &pod, &from, &to, marks).await;
                    (pod, outcome)
                }
                SurgeAction::Evict(pod) => {
                    let outcome = api.write(Call::evict(pod.key(), &pod.meta.uid, None)).await;
                    (pod, outcome)
                }
                _ => return,
            };
            if let Err(error) = outcome {
                tracing::warn!("replacing pod {}: {error}", pod.key());
            }
        });
    }

    pub(super) fn drop_all(&mut self) {
        self.writes.abort_all();
    }
}

/// The list of owners is written whole, so the write holds only if nobody else's came between.
async fn change_owner(
    api: &ApiServer,
    pod: &Pod,
    from: &Owner,
    to: &Owner,
    mut metadata: Value,
) -> Result<(), ApiError> {
    let url = object_url("v1", "pods", pod.key());
    let current: Value = api.fetch(Call::read("get", "pods", &url)).await?;
    let mut owners = current["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    let is_from = |owner: &&mut Value| owner["controller"] == true && owner["uid"] == *from.uid;
    let Some(controller) = owners.iter_mut().find(is_from) else { return Ok(()) };
    // Without `blockOwnerDeletion`, which would need a right to the owner's finalizers.
    *controller =
        json!({"apiVersion": to.api_version, "kind": to.kind, "name": to.name, "uid": to.uid, "controller": true});
    metadata["ownerReferences"] = owners.into();
    metadata["uid"] = json!(pod.meta.uid);
    metadata["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
    api.write(Call::patch("pods", &url, MERGE_PATCH, &json!({"metadata": metadata}))).await
}
