//! NodeResourceTopology, as the k8stopologyawareschedwg project defines it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube::{CustomResource, CustomResourceExt};
use plimsoll_core::quantity::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

/// The attribute that holds the kubelet's topology manager policy, such as `single-numa-node`.
pub const POLICY_ATTRIBUTE: &str = "topologyManagerPolicy";
/// The attribute that holds its scope: `container` or `pod`.
pub const SCOPE_ATTRIBUTE: &str = "topologyManagerScope";
/// The attribute that holds the [`fingerprint`](plimsoll_core::numa::fingerprint) of the pods accounted for.
pub const FINGERPRINT_ATTRIBUTE: &str = "nodeTopologyPodsFingerprint";

/// A node's zones and kubelet settings. On the wire these fields are at the top level of the object.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "topology.node.k8s.io", version = "v1alpha2", kind = "NodeResourceTopology", no_spec)]
#[kube(plural = "noderesourcetopologies", shortname = "node-res-topo", derive = "PartialEq")]
#[kube(doc = "What is free in each NUMA zone of the node of the same name.")]
#[kube(annotation("api-approved.kubernetes.io", "https://github.com/kubernetes/enhancements/pull/1870"))]
#[kube(printcolumn(
    name = "Policy",
    type_ = "string",
    json_path = ".attributes[?(@.name==\"topologyManagerPolicy\")].value"
))]
#[kube(printcolumn(
    name = "Scope",
    type_ = "string",
    json_path = ".attributes[?(@.name==\"topologyManagerScope\")].value"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct Topology {
    /// The policy and scope in their older form, such as SingleNUMANodePodLevel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_policies: Vec<String>,
    /// The kubelet's settings, and the fingerprint of its pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    /// The parts of the machine.
    pub zones: Vec<Zone>,
}

/// A named value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attribute {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
}

/// A part of a machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Zone {
    /// For a NUMA zone, `node-` and its id.
    pub name: String,
    /// For a NUMA zone, `Node`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The zone that contains it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Whatever else the exporter knows of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    /// How far it is to each zone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub costs: Vec<Cost>,
    /// What it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ZoneResource>,
}

/// The distance to a zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    /// That zone's name.
    pub name: String,
    /// The distance, as the kernel gives it.
    pub value: i64,
}

/// One resource of a zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ZoneResource {
    /// Such as `cpu`.
    pub name: String,
    /// What the hardware has.
    #[serde(default)]
    #[schemars(schema_with = "schema::quantity")]
    pub capacity: Quantity,
    /// What pods may have in all.
    #[schemars(schema_with = "schema::quantity")]
    pub allocatable: Quantity,
    /// What no pod has yet.
    #[schemars(schema_with = "schema::quantity")]
    pub available: Quantity,
}

/// The definition, which also serves the older version that some exporters still write.
pub(super) fn crd() -> CustomResourceDefinition {
    let mut crd = NodeResourceTopology::crd();
    let versions = &mut crd.spec.versions;
    versions.push(CustomResourceDefinitionVersion { name: "v1alpha1".into(), storage: false, ..versions[0].clone() });
    crd
}
