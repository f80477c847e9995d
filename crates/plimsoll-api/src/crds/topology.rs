//! NodeResourceTopology, as the k8stopologyawareschedwg project defines it.

use itertools::Itertools;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube::{CustomResource, CustomResourceExt};
use plimsoll_core::object::{self, CPU, Meta, NodeTopology};
use plimsoll_core::quantity::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;
use crate::decode::{InvalidField, decode};
use crate::wire::meta::Metadata;

/// The attribute that holds the kubelet's topology manager policy, such as `single-numa-node`.
pub const POLICY_ATTRIBUTE: &str = "topologyManagerPolicy";
/// The attribute that holds its scope: `container` or `pod`.
pub const SCOPE_ATTRIBUTE: &str = "topologyManagerScope";
/// The attribute that holds the [`fingerprint`](plimsoll_core::numa::fingerprint) of the pods accounted for.
pub const FINGERPRINT_ATTRIBUTE: &str = "nodeTopologyPodsFingerprint";

const FINGERPRINT_ANNOTATION: &str = "topology.node.k8s.io/fingerprint";
const MAX_ZONES_ATTRIBUTE: &str = "topologyManagerMaxNUMANodes";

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

pub(crate) fn read(json: &str) -> Result<NodeTopology, InvalidField> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    let (meta, wire): (Meta, Topology) = (decode::<Head>(json)?.metadata.into(), decode(json)?);
    let attribute =
        |name| wire.attributes.iter().rfind(|listed| listed.name == name).map(|listed| listed.value.as_str());
    let older = wire.topology_policies.first().map_or("", String::as_str);
    let older_policy = older.strip_suffix("ContainerLevel").or(older.strip_suffix("PodLevel"));
    let older_policy = older_policy.filter(|policy| ["SingleNUMANode", "Restricted", "BestEffort"].contains(policy));
    let max_zones =
        attribute(MAX_ZONES_ATTRIBUTE).and_then(|count| count.parse::<u64>().ok()).filter(|&count| count > 1);
    let zones = wire.zones.iter().filter_map(Zone::read).sorted_by_key(|zone| zone.id).dedup_by(|a, b| a.id == b.id);
    Ok(NodeTopology {
        single_numa_node: match attribute(POLICY_ATTRIBUTE) {
            Some("single-numa-node") => true,
            Some("none" | "best-effort" | "restricted") => false,
            _ => older_policy == Some("SingleNUMANode"),
        },
        pod_scope: match attribute(SCOPE_ATTRIBUTE) {
            Some(scope @ ("pod" | "container")) => scope == "pod",
            _ => older_policy.is_some() && older.ends_with("PodLevel"),
        },
        max_zones: max_zones.map_or(NodeTopology::default().max_zones, |count| count.min(1024) as u32),
        zones: zones.collect(),
        fingerprint: attribute(FINGERPRINT_ATTRIBUTE)
            .map(Into::into)
            .or(meta.annotations.get(FINGERPRINT_ANNOTATION).cloned()),
        foreseen: false,
        meta,
    })
}

impl Zone {
    /// `None` for anything but a NUMA zone.
    fn read(&self) -> Option<object::Zone> {
        let id = |name: &str| name.strip_prefix("node-")?.parse().ok().filter(|&id: &u8| id < 64);
        let resource = |ZoneResource { name, allocatable, available, .. }: &ZoneResource| {
            let amount = |quantity: &Quantity| if name == CPU { quantity.millis() } else { quantity.units() }.max(0);
            object::ZoneResource { name: name.into(), allocatable: amount(allocatable), available: amount(available) }
        };
        Some(object::Zone {
            id: id(&self.name).filter(|_| self.kind == "Node")?,
            resources: self.resources.iter().map(resource).collect(),
            costs: self.costs.iter().filter_map(|cost| Some((id(&cost.name)?, cost.value))).collect(),
        })
    }
}
