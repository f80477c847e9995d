//! The requests behind each action. Each names a uid or the value that it replaces, so a stale one does no harm.

use futures::TryFutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use plimsoll_api::crds::status_patch;
use plimsoll_core::object::{Container, Name, ObjectKey};
use plimsoll_core::workloads::{
    HybridScaler, OriginalResources, Scale, StatusUpdate, TargetRef, WorkloadAction, WorkloadInput,
};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::rc::Rc;

use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, MERGE_PATCH, group_url, is_api_version, is_segment, object_url};
use crate::live::budget::BudgetStore;

const JSON_PATCH: &str = "application/json-patch+json";

pub(super) fn kind(action: &WorkloadAction) -> &'static str {
    match action {
        WorkloadAction::Scale { .. } => "scale",
        WorkloadAction::Resize { .. } => "resize",
        WorkloadAction::Evict { .. } => "eviction",
        WorkloadAction::UpdateStatus(_) => "status",
        WorkloadAction::ReadScale { .. } => "read_scale",
        WorkloadAction::ReadHistory { .. } => "read_history",
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    Target(String),
    #[error("an eviction was not sent, since the disruption budget could not be stored")]
    UnsavedBudget,
}

#[derive(Clone)]
pub(super) struct Requests {
    api: ApiServer,
    budget: BudgetStore,
    /// The plurals of the kinds that have a scale subresource, by API version and kind.
    plurals: Rc<RefCell<FxHashMap<(Name, Name), String>>>,
}

impl Requests {
    pub(super) fn new(api: ApiServer, budget: BudgetStore) -> Self {
        Self { api, budget, plurals: Rc::default() }
    }

    /// Returns what the engine must be told. `original` is what a pod's first resize must record.
    pub(super) async fn send(
        &self,
        action: WorkloadAction,
        original: Option<OriginalResources>,
    ) -> Option<WorkloadInput> {
        let outcome = match &action {
            WorkloadAction::Scale { scaler, target, from, to } => self.scale(scaler, target, *from, *to).await,
            WorkloadAction::Resize { pod, uid, containers } => {
                self.record(pod, uid, original).and_then(|()| self.resize(pod, uid, containers)).await
            }
            WorkloadAction::Evict { pod, uid, .. } => self.evict(pod, uid).await,
            WorkloadAction::UpdateStatus(update) => self.update_status(update).await,
            WorkloadAction::ReadScale { scaler, target } => {
                let scale = self.read_scale(scaler, target).await.map_err(|error| error.to_string());
                return Some(WorkloadInput::Scale { scaler: scaler.clone(), scale });
            }
            WorkloadAction::ReadHistory { .. } => Ok(()),
        };
        let error = outcome.err()?;
        tracing::warn!("{error}");
        Some(WorkloadInput::Failed { action, message: error.to_string() })
    }

    async fn scale(&self, scaler: &ObjectKey, target: &TargetRef, from: u32, to: u32) -> Result<(), Error> {
        let url = self.scale_url(scaler, target).await?;
        let patch = json!([
            {"op": "test", "path": "/spec/replicas", "value": from},
            {"op": "replace", "path": "/spec/replicas", "value": to},
        ]);
        self.api.write(Call::patch("the target's scale", &url, JSON_PATCH, &patch)).await?;
        tracing::info!("scaled {target} in {} from {from} to {to}", scaler.namespace);
        Ok(())
    }

    async fn read_scale(&self, scaler: &ObjectKey, target: &TargetRef) -> Result<Scale, Error> {
        let url = self.scale_url(scaler, target).await?;
        let json = self.api.send(Call::read("get", "the target's scale", &url)).await?;
        plimsoll_api::scale::read(&json).map_err(|error| Error::Target(format!("its scale's {error}")))
    }

    async fn scale_url(&self, scaler: &ObjectKey, target: &TargetRef) -> Result<String, Error> {
        // These come from a user's spec, and must not lead the request to another namespace or subresource.
        if !is_segment(&target.name) || !is_api_version(&target.api_version) {
            return Err(Error::Target(
                "spec.scaleTargetRef has a name or an apiVersion that no object can have".into(),
            ));
        }
        let plural = self.plural(target).await?;
        Ok(object_url(&target.api_version, &plural, &scaler.sibling(target.name.clone())) + "/scale")
    }

    async fn plural(&self, target: &TargetRef) -> Result<String, Error> {
        let key = (target.api_version.clone(), target.kind.clone());
        if let Some(plural) = self.plurals.borrow().get(&key) {
            return Ok(plural.clone());
        }
        let url = group_url(&target.api_version);
        let APIResourceList { resources, .. } =
            self.api.fetch(Call::read("get", "the target's API group", &url)).await?;
        let is_scalable =
            |plural: &str| resources.iter().any(|resource| resource.name.strip_suffix("/scale") == Some(plural));
        let found = resources.iter().find(|it| it.kind == target.kind && it.namespaced && is_scalable(&it.name));
        let missing = || Error::Target(format!("{} has no kind {} with a scale subresource", key.0, key.1));
        let plural = found.ok_or_else(missing)?.name.clone();
        self.plurals.borrow_mut().insert(key, plural.clone());
        Ok(plural)
    }

    /// The resize subresource ignores metadata, so this is a request of its own.
    async fn record(&self, pod: &ObjectKey, uid: &str, original: Option<OriginalResources>) -> Result<(), Error> {
        let Some(original) = original else { return Ok(()) };
        let annotations = json!({OriginalResources::ANNOTATION: original.to_string()});
        let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
        self.unless_gone(pod, Call::patch("pods", &object_url("v1", "pods", pod), MERGE_PATCH, &patch)).await
    }

    async fn resize(&self, pod: &ObjectKey, uid: &str, containers: &[Container]) -> Result<(), Error> {
        self.unless_gone(pod, Call::resize(pod, uid, containers)).await
    }

    async fn evict(&self, pod: &ObjectKey, uid: &str) -> Result<(), Error> {
        if !self.budget.is_saved().await {
            return Err(Error::UnsavedBudget);
        }
        tracing::info!("evicting {pod} for a resize");
        self.unless_gone(pod, Call::evict(pod, uid, None)).await
    }

    async fn update_status(&self, update: &StatusUpdate) -> Result<(), Error> {
        let url = object_url(HybridScaler::API_VERSION, "hybridscalers", &update.scaler) + "/status";
        let patch: Value = json!({"metadata": {"uid": update.uid}, "status": status_patch(update)});
        self.unless_gone(&update.scaler, Call::patch("hybridscalers/status", &url, MERGE_PATCH, &patch)).await
    }

    /// An object that was deleted meanwhile is no failure. A cluster without the subresource answers 404 too, but
    /// does not name the object.
    async fn unless_gone(&self, key: &ObjectKey, call: Call) -> Result<(), Error> {
        match self.api.write(call).await {
            Err(error) if error.status == Some(404) && error.to_string().contains(&format!("\"{}\"", key.name)) => {
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }
}
