//! NodeResourceTopologies: what is free in each NUMA zone of a node.

use super::{Meta, Name, ObjectKey};

/// A node's NUMA zones, as an exporter on the node last saw them.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeTopology {
    /// Named after its node.
    pub meta: Meta,
    /// Whether the kubelet refuses a pod that it cannot keep within one zone.
    pub single_numa_node: bool,
    /// Whether the kubelet aligns a pod as a whole, rather than each container.
    pub pod_scope: bool,
    /// The most zones that the kubelet works with.
    pub max_zones: u32,
    /// Ordered by id.
    pub zones: Vec<Zone>,
    /// The [`fingerprint`](crate::numa::fingerprint) of the pods that the figures account for.
    pub fingerprint: Option<Name>,
    /// Whether it describes a node that does not exist yet, so that no exporter will report the pods placed there.
    pub foreseen: bool,
}

impl Default for NodeTopology {
    fn default() -> Self {
        Self {
            meta: Meta::default(),
            single_numa_node: false,
            pod_scope: false,
            max_zones: 8,
            zones: Vec::new(),
            fingerprint: None,
            foreseen: false,
        }
    }
}

impl NodeTopology {
    /// The topology of a new and empty node of the same type.
    pub fn foreseen_for(&self, node: &Name) -> Self {
        let mut zones = self.zones.clone();
        zones
            .iter_mut()
            .flat_map(|zone| &mut zone.resources)
            .for_each(|resource| resource.available = resource.allocatable);
        Self { meta: Meta::named(ObjectKey::global(node.clone())), zones, fingerprint: None, foreseen: true, ..*self }
    }
}

/// A NUMA zone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Zone {
    /// The kernel's number for it.
    pub id: u8,
    /// What it has.
    pub resources: Vec<ZoneResource>,
    /// How far it is to other zones, by their ids.
    pub costs: Vec<(u8, i64)>,
}

/// One resource of a zone, in millicores or whole units.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ZoneResource {
    /// Such as `cpu`.
    pub name: Name,
    /// What pods may have in all.
    pub allocatable: i64,
    /// What no pod has yet.
    pub available: i64,
}
