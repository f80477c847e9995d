//! PlacementPolicy, as Azure's placement-policy-scheduler-plugins defines it.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::schema;

/// Which pods are split, between which nodes, and how.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "placement-policy.scheduling.x-k8s.io", version = "v1alpha1", kind = "PlacementPolicy", namespaced)]
#[kube(plural = "placementpolicies", doc = "Keeps a share of some pods on, or off, a class of nodes.")]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.enforcementMode"))]
#[kube(printcolumn(name = "Action", type_ = "string", json_path = ".spec.policy.action"))]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.policy.targetSize"))]
#[kube(printcolumn(name = "Weight", type_ = "integer", json_path = ".spec.weight"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct PlacementPolicySpec {
    /// Of several policies that select a pod, the heaviest applies.
    #[serde(default)]
    weight: i32,
    /// BestEffort makes a pod prefer its side. Strict makes it wait for its side.
    #[serde(default)]
    enforcement_mode: Mode,
    /// The pods covered, in this namespace.
    #[schemars(schema_with = "schema::label_selector")]
    pod_selector: LabelSelector,
    /// The class of nodes.
    #[schemars(schema_with = "schema::label_selector")]
    node_selector: LabelSelector,
    policy: Policy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Mode {
    #[default]
    #[serde(alias = "")]
    BestEffort,
    Strict,
    // What upstream's own documents call Strict.
    Force,
}

/// How the pods are split.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Policy {
    /// Must puts targetSize pods on the selected nodes and the rest elsewhere. MustNot does the opposite.
    #[serde(default)]
    action: Action,
    /// A number of pods, or a percentage such as 40%, which is rounded down.
    #[schemars(schema_with = "target_size_schema")]
    target_size: IntOrString,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Action {
    #[default]
    #[serde(alias = "")]
    Must,
    MustNot,
}

fn target_size_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "pattern": "^[0-9]+%?$"})
}
