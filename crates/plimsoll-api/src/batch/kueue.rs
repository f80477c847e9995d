//! What Kueue leaves for a scheduler and an autoscaler: admitted pods, and ProvisioningRequests.

use plimsoll_core::object::{BatchStatus, Name, Object, ProvisioningRequest};
use serde::Deserialize;

use super::Marks;
use crate::crds::Custom;
use crate::decode::{InvalidField, decode};

/// Whether Kueue has charged the pod to a queue of its own.
pub(super) fn admits(pod: Marks<'_>) -> bool {
    let labels = ["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/managed", "kueue.x-k8s.io/podset"];
    pod.annotation("kueue.x-k8s.io/workload").is_some() || labels.iter().any(|label| pod.label(label).is_some())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestSpec {
    provisioning_class_name: Name,
    pod_sets: Vec<PodSet>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSet {
    pod_template_ref: TemplateReference,
    count: u32,
}

#[derive(Deserialize)]
struct TemplateReference {
    name: Name,
}

pub(crate) fn read_request(json: &str) -> Result<Object, InvalidField> {
    let Custom::<RequestSpec, BatchStatus> { metadata, spec, status } = decode(json)?;
    let pod_sets = spec.pod_sets.into_iter().map(|set| (set.pod_template_ref.name, set.count)).collect();
    Ok(ProvisioningRequest { meta: metadata.into(), class: spec.provisioning_class_name, pod_sets, status }.into())
}
