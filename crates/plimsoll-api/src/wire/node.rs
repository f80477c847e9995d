//! Nodes.

use plimsoll_core::object::{self, Image, Name, Object, ResourceList, Taint};
use plimsoll_core::units::Bytes;
use serde::Deserialize;

use super::Condition;
use super::meta::Metadata;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    metadata: Metadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: Name,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    capacity: ResourceList,
    allocatable: Option<ResourceList>,
    conditions: Vec<Condition>,
    images: Vec<ContainerImage>,
    addresses: Option<Vec<NodeAddress>>,
    declared_features: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    address: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerImage {
    names: Vec<Name>,
    size_bytes: i64,
}

impl From<Node> for Object {
    fn from(wire: Node) -> Self {
        Self::Node(wire.into())
    }
}

impl From<Node> for object::Node {
    fn from(Node { metadata, mut spec, status }: Node) -> Self {
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let images = status.images.into_iter().flat_map(|ContainerImage { names, size_bytes }| {
            names.into_iter().map(move |name| Image { name, size: Bytes(size_bytes) })
        });
        let meta = object::Meta::from(metadata);
        spec.taints.shrink_to_fit();
        Self {
            provider_id: spec.provider_id,
            addresses: status.addresses.into_iter().flatten().map(|it| it.address).collect(),
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            capacity: (&status.capacity).into(),
            allocatable: status.allocatable.as_ref().unwrap_or(&status.capacity).into(),
            // A node written by hand has no conditions, and is meant to be a working one.
            ready: ready.map_or(meta.uid.is_empty(), Condition::holds),
            ready_changed: ready.and_then(|ready| ready.last_transition_time),
            images: images.collect(),
            declared_features: status.declared_features,
            meta,
        }
    }
}
