//! PodGroup, as scheduler-plugins defines it.

use jiff::SignedDuration;
use kube::CustomResource;
use plimsoll_core::object::{
    self, FinishedMember, GangTerms, Level, Locality, Meta, Object, Phase, Pod, PodGroupStatus, PodSpec, PodStatus,
    ResourceList,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Custom, schema};
use crate::batch::Marks;
use crate::decode::{InvalidField, decode};
use crate::wire::given;

/// The terms on which the group's pods are scheduled.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "scheduling.x-k8s.io", version = "v1alpha1", kind = "PodGroup", namespaced, status = "Status")]
#[kube(shortname = "pg", shortname = "pgs", doc = "Pods that are bound together or not at all.")]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "MinMember", type_ = "integer", json_path = ".spec.minMember"))]
#[kube(printcolumn(name = "Running", type_ = "integer", json_path = ".status.running"))]
#[kube(printcolumn(name = "Succeeded", type_ = "integer", json_path = ".status.succeeded"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodGroupSpec {
    /// How many members must have a place before any is bound.
    #[schemars(range(min = 1))]
    min_member: Option<i32>,
    /// What the cluster must have free in all before the group is tried.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    min_resources: ResourceList,
    /// How long room is held for the group while it is not wholly bound.
    #[schemars(range(min = 0))]
    schedule_timeout_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Status(#[schemars(schema_with = "status_schema")] PodGroupStatus);

pub(crate) fn read(json: &str) -> Result<object::PodGroup, InvalidField> {
    let Custom::<PodGroupSpec, Status> { metadata, spec, status } = decode(json)?;
    let count = |field, given: Option<i32>| {
        u32::try_from(given.unwrap_or(0)).map_err(|_| InvalidField::new(field, "it must not be negative"))
    };
    let timeout = count("spec.scheduleTimeoutSeconds", spec.schedule_timeout_seconds)?;
    let meta = Meta::from(metadata);
    let level = |key| meta.annotations.get(key).and_then(|label| given(label.trim().into())).map(Level::Label);
    let locality = Locality {
        required: level("plimsoll.dev/required-topology"),
        preferred: level("plimsoll.dev/preferred-topology"),
    };
    Ok(object::PodGroup {
        meta,
        terms: GangTerms { locality, ..GangTerms::default() },
        min_member: count("spec.minMember", spec.min_member)?,
        min_resources: (&spec.min_resources).into(),
        schedule_timeout: (timeout > 0).then(|| SignedDuration::from_secs(timeout.into())),
        status: status.0,
        ..Default::default()
    })
}

/// Reads no more of a finished pod than its gang needs.
pub(crate) fn read_finished_member(json: &str) -> Result<Object, InvalidField> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Ending {
        phase: Phase,
    }
    let Custom::<IgnoredAny, Ending> { metadata, status: Ending { phase }, .. } = decode(json)?;
    let meta = Meta::from(metadata);
    let spec = PodSpec { membership: Marks::of(&meta).membership("").map(Box::new), ..PodSpec::default() };
    let pod = Pod { meta, spec: spec.into(), status: PodStatus { phase, ..PodStatus::default() }, ..Pod::default() };
    // A finished pod that is in no gang is merely gone.
    Ok(FinishedMember::of(&pod).map_or_else(|| pod.into(), Into::into))
}

fn status_schema(_: &mut SchemaGenerator) -> Schema {
    let members =
        |phase: &str| json_schema!({"type": "integer", "description": format!("Members in the phase {phase}.")});
    json_schema!({
        "type": "object",
        "description": "How far the group has got.",
        "properties": {
            "phase": {"type": "string", "description": "Pending, Scheduling, Running, Finished or Failed."},
            "running": members("Running"),
            "succeeded": members("Succeeded"),
            "failed": members("Failed"),
            "occupiedBy": {"type": "string", "description": "The controller of its members, as namespace/name."},
            "scheduleStartTime": {"type": "string", "format": "date-time", "description": "When it first had enough members."},
        },
    })
}
