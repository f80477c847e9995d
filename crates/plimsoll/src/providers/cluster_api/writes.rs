//! The two writes that Cluster API needs: a group's replicas, and the mark on a Machine.
//!
//! Each is made on the version that was read, so repeating one cannot apply it twice. Each is a patch or, where only that
//! is forbidden, an update: Cluster Autoscaler's roles allow no patch on Machines, and Plimsoll's no update.

use backon::Retryable;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::Instance;
use serde_json::json;
use std::sync::OnceLock;
use std::time::Duration;
use tokio::time::timeout;

use super::failure;
use crate::providers::RETRIES;

/// The value of the delete annotation, by which Plimsoll knows its own marks.
pub(super) const MARK: &str = "plimsoll";
/// Short enough that a request which hangs leaves time for another.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

/// The objects of one kind in one namespace.
pub(super) struct Writer {
    pub(super) api: Api<DynamicObject>,
    /// Whether the server is only to say if it would accept each write.
    pub(super) dry_run: bool,
}

impl Writer {
    /// Sets the replicas to what `change` makes of their first reading, unless someone else changes them meanwhile.
    pub(super) async fn scale(&self, name: &str, change: impl Fn(u32) -> (u32, u32)) -> Result<(), WriteFailure> {
        let (wanted, unanswered) = (OnceLock::new(), OnceLock::new());
        let attempt = || async {
            let mut scale = answered(self.api.get_scale(name)).await?;
            let replicas = scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs();
            let (from, to) = *wanted.get_or_init(|| change(replicas));
            if replicas != from || from == to {
                // Whether an earlier attempt or someone else got there first, nothing is left to do.
                let is_there = replicas == to || (from < to && to < replicas);
                let refusal = || WriteFailure::Refused("something else is changing its replicas".into());
                return Ok(match unanswered.get().cloned() {
                    Some(why) => Err(WriteFailure::Unknown(why)),
                    None => is_there.then_some(()).ok_or_else(refusal),
                });
            }
            let patch =
                json!({"metadata": {"resourceVersion": scale.metadata.resource_version}, "spec": {"replicas": to}});
            scale.spec.get_or_insert_default().replicas = Some(to.cast_signed());
            let write = async {
                match self.api.patch_scale(name, &self.patching(), &Patch::Merge(patch)).await {
                    Err(error) if is_forbidden(&error) => self.api.replace_scale(name, &self.updating(), &scale).await,
                    outcome => outcome,
                }
            };
            let outcome = answered(write).await;
            if let Err(error) = &outcome
                && !matches!(error, kube::Error::Api(status) if status.code < 500)
            {
                unanswered.get_or_init(|| error.to_string());
            }
            outcome.map(|_| Ok(()))
        };
        attempt.retry(RETRIES).when(may_pass).await.unwrap_or_else(|error| {
            let why = failure(error).to_string();
            Err(if unanswered.get().is_some() { WriteFailure::Unknown(why) } else { WriteFailure::Refused(why) })
        })
    }

    /// Sets or removes Plimsoll's mark, under the annotation `key`. Returns whether the Machine is still to be deleted.
    /// A mark alone deletes nothing, so every failure is a refusal.
    pub(super) async fn mark(&self, machine: &Instance, key: &str, mark: Option<&str>) -> Result<bool, WriteFailure> {
        let attempt = || async {
            let found = answered(self.api.get_opt(&machine.id)).await?;
            let Some(mut found) = found.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
                return Ok(Ok(false));
            };
            if mark.is_some() && machine.node.is_none() && found.data["status"]["nodeRef"]["name"].is_string() {
                return Ok(Err(format!("the Machine {} has a node by now", machine.id)));
            }
            let present = found.annotations().get(key).map(String::as_str);
            if present == mark || present.is_some_and(|present| present != MARK) {
                return Ok(Ok(true));
            }
            let patch = json!({"metadata": {"resourceVersion": found.resource_version(), "annotations": {key: mark}}});
            found.annotations_mut().remove(key);
            found.annotations_mut().extend(mark.map(|mark| (key.into(), mark.into())));
            let write = async {
                match self.api.patch(&machine.id, &self.patching(), &Patch::Merge(patch)).await {
                    Err(error) if is_forbidden(&error) => self.api.replace(&machine.id, &self.updating(), &found).await,
                    outcome => outcome,
                }
            };
            answered(write).await.map(|_| Ok(true))
        };
        let outcome = attempt.retry(RETRIES).when(may_pass).await;
        outcome.unwrap_or_else(|error| Err(failure(error).to_string())).map_err(WriteFailure::Refused)
    }

    fn patching(&self) -> PatchParams {
        PatchParams { dry_run: self.dry_run, ..PatchParams::default() }
    }

    fn updating(&self) -> PostParams {
        PostParams { dry_run: self.dry_run, ..PostParams::default() }
    }
}

async fn answered<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(ATTEMPT_TIMEOUT, request).await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

/// Status updates change an object's version all the time, so a conflict is among the errors that pass.
pub(super) fn may_pass(error: &kube::Error) -> bool {
    !matches!(error, kube::Error::Api(status) if status.code < 500 && ![408, 409, 429].contains(&status.code))
}
