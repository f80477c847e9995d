//! PodGroup, as scheduler-plugins defines it.

use kube::CustomResource;
use plimsoll_core::object::{PodGroupStatus, ResourceList};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::schema;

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
    schedule_timeout_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Status(#[schemars(schema_with = "status_schema")] PodGroupStatus);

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
