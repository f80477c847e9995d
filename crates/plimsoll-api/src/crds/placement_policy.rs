//! PlacementPolicy, as Azure's placement-policy-scheduler-plugins defines it.

use kube::CustomResource;
use plimsoll_core::object::{self, Selector, TargetSize};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema;
use crate::decode::{InvalidField, decode, decode_value};
use crate::wire::{meta::Metadata, selector::LabelSelector};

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
    pod_selector: Value,
    /// The class of nodes.
    #[schemars(schema_with = "schema::label_selector")]
    node_selector: Value,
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
    target_size: Value,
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

pub(crate) fn read(json: &str) -> Result<object::PlacementPolicy, InvalidField> {
    #[derive(Deserialize)]
    struct Wire {
        metadata: Metadata,
        spec: PlacementPolicySpec,
    }
    let Wire { metadata, spec } = decode(json)?;
    let selector =
        |field, given| decode_value::<LabelSelector>(given).map(Selector::from).map_err(|error| error.within(field));
    let problem = || format!("{} is neither a number of pods nor a percentage such as 40%", spec.policy.target_size);
    Ok(object::PlacementPolicy {
        meta: metadata.into(),
        weight: spec.weight,
        strict: spec.enforcement_mode != Mode::BestEffort,
        size: target_size(&spec.policy.target_size)
            .ok_or_else(|| InvalidField::new("spec.policy.targetSize", problem()))?,
        keeps_off: spec.policy.action == Action::MustNot,
        pods: selector("spec.podSelector", spec.pod_selector)?,
        nodes: selector("spec.nodeSelector", spec.node_selector)?,
    })
}

fn target_size(given: &Value) -> Option<TargetSize> {
    match given.as_str().map(|text| (text, text.strip_suffix('%'))) {
        Some((_, Some(percent))) => percent.parse().ok().map(TargetSize::Percent),
        Some((count, None)) => count.parse().ok().map(TargetSize::Pods),
        None => given.as_u64()?.try_into().ok().map(TargetSize::Pods),
    }
}
