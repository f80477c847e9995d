//! The requests by which a pod is bound, marked or preempted. Each names a uid, so none can hit a namesake.

use futures::future::try_join_all;
use jiff::Timestamp;
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::engine::{Binding, ExtendedClaim, VolumeWrite};
use plimsoll_core::object::{ObjectKey, Pod};
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;

use super::Status;
use super::reference::WireReference;
use crate::live::ApiServer;
use crate::live::api_server::{ApiError, Call, MERGE_PATCH, STRATEGIC_PATCH, object_url};

fn url(pod: &Pod, subresource: &str) -> String {
    object_url("v1", "pods", pod.key()) + subresource
}

pub(super) async fn bind(
    api: &ApiServer,
    Binding { pod, node, annotations, .. }: &Binding,
    extended_claim: Option<&ExtendedClaim>,
) -> Result<(), ApiError> {
    #[derive(Serialize)]
    struct WireBinding<'a> {
        metadata: WireReference<'a>,
        target: WireReference<'a>,
    }
    if let Some(claim) = extended_claim {
        let mappings = claim.requests.iter().map(|[container, resource, request]| {
            json!({"containerName": container, "resourceName": resource, "requestName": request})
        });
        let status = json!({"resourceClaimName": claim.name, "requestMappings": Vec::from_iter(mappings)});
        patch_status(api, pod, json!({"extendedResourceClaimStatus": status})).await?;
    }
    let (name, uid, annotations) = (&pod.key().name, &pod.meta.uid, annotations.iter().collect());
    let binding = WireBinding {
        metadata: WireReference { name, uid, annotations, ..WireReference::default() },
        target: WireReference { kind: "Node", name: node, ..WireReference::default() },
    };
    api.write(Call::create("pods/binding", &url(pod, "/binding"), &binding)).await
}

pub(super) async fn mark_unscheduled(
    api: &ApiServer,
    Status { pod, why, nominated, .. }: &Status,
) -> Result<(), ApiError> {
    let mut condition = json!({
        "type": "PodScheduled", "status": "False", "reason": why.reason, "message": why.message,
        "observedGeneration": pod.meta.generation,
    });
    if pod.status.unscheduled.is_none() {
        condition["lastTransitionTime"] = now();
    }
    patch_status(api, pod, json!({"conditions": [condition], "nominatedNodeName": nominated})).await
}

pub(super) async fn preempt(api: &ApiServer, preemptor: &Pod, victims: &[Arc<SizedPod>]) -> Result<(), ApiError> {
    let message = format!("{}: preempting to accommodate a higher priority pod", preemptor.spec.scheduler_name);
    let delete = async |victim: &Arc<SizedPod>| {
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": message,
            "observedGeneration": victim.meta.generation, "lastTransitionTime": now(),
        });
        let options = json!({"preconditions": {"uid": victim.meta.uid}});
        let marked = patch_status(api, victim, json!({"conditions": [condition]})).await;
        let deleted = async {
            marked?;
            api.write(Call::delete("pods", &url(victim, ""), &options)).await
        }
        .await;
        // A victim that is gone, or whose name another pod has taken, has made room just as well.
        deleted.or_else(|error| if matches!(error.status, Some(404 | 409 | 422)) { Ok(()) } else { Err(error) })
    };
    try_join_all(victims.iter().map(delete)).await.map(drop)
}

pub(super) async fn bind_volumes(api: &ApiServer, writes: &[VolumeWrite]) -> Result<(), ApiError> {
    for write in writes {
        let (plural, key, patch) = match write {
            VolumeWrite::Reserve { volume, version, claim, claim_uid } => {
                let annotations = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
                let reference = json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "namespace": claim.namespace, "name": claim.name, "uid": claim_uid,
                });
                let metadata = json!({"resourceVersion": version, "annotations": annotations});
                (
                    "persistentvolumes",
                    ObjectKey::global(volume.clone()),
                    json!({"metadata": metadata, "spec": {"claimRef": reference}}),
                )
            }
            VolumeWrite::Provision { claim, version, node } => {
                let annotations = json!({"volume.kubernetes.io/selected-node": node});
                let metadata = json!({"resourceVersion": version, "annotations": annotations});
                ("persistentvolumeclaims", claim.clone(), json!({"metadata": metadata}))
            }
        };
        api.write(Call::patch(plural, &object_url("v1", plural, &key), MERGE_PATCH, &patch)).await?;
    }
    Ok(())
}

/// A strategic merge, since a plain one would replace the other conditions.
async fn patch_status(api: &ApiServer, pod: &Pod, status: Value) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"uid": pod.meta.uid}, "status": status});
    api.write(Call::patch("pods/status", &url(pod, "/status"), STRATEGIC_PATCH, &patch)).await
}

pub(super) fn now() -> Value {
    format!("{:.0}", Timestamp::now()).into()
}
