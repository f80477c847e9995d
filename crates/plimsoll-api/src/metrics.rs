//! NodeMetrics and PodMetrics, as the `metrics.k8s.io` API serves them.

use jiff::Timestamp;
use plimsoll_core::load::{NodeLoad, NodeReading, Usage};
use plimsoll_core::object::{Name, ObjectKey, ResourceList};
use plimsoll_core::units::{Bytes, Millicores};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
struct Names {
    name: Name,
    namespace: Option<Name>,
}

/// What one node uses.
#[derive(Clone, Debug, Deserialize)]
pub struct NodeMetrics {
    metadata: Names,
    timestamp: Option<Timestamp>,
    usage: ResourceList,
}

impl NodeMetrics {
    /// `None` if CPU or memory is left out, which must not read as idle.
    pub fn into_reading(self) -> Option<NodeReading> {
        Some(NodeReading { node: self.metadata.name, at: self.timestamp, load: NodeLoad::Used(usage(&self.usage)?) })
    }
}

fn usage(list: &ResourceList) -> Option<Usage> {
    Some(Usage { cpu: list.cpu()?, memory: list.memory()? })
}

/// What one pod uses.
#[derive(Clone, Debug, Deserialize)]
pub struct PodMetrics {
    metadata: Names,
    #[serde(default)]
    containers: Vec<ContainerMetrics>,
}

#[derive(Clone, Debug, Deserialize)]
struct ContainerMetrics {
    #[serde(default)]
    name: Name,
    usage: ResourceList,
}

impl PodMetrics {
    /// The pod, and each of its containers that has both figures. A pod with no namespace gets `namespace`.
    pub fn into_containers(self, namespace: &str) -> (ObjectKey, Vec<(Name, Usage)>) {
        let key = ObjectKey::new(self.metadata.namespace.unwrap_or(namespace.into()), self.metadata.name);
        (key, self.containers.into_iter().filter_map(|it| Some((it.name, usage(&it.usage)?))).collect())
    }

    /// The sum over its containers; `None` unless each has both figures. A pod with no namespace gets `namespace`.
    pub fn into_usage(self, namespace: &str) -> Option<(ObjectKey, Usage)> {
        let add = |sum: Usage, next: Usage| Usage {
            cpu: Millicores(sum.cpu.0.saturating_add(next.cpu.0)),
            memory: Bytes(sum.memory.0.saturating_add(next.memory.0)),
        };
        let each: Vec<_> = self.containers.iter().map(|container| usage(&container.usage)).collect::<Option<_>>()?;
        let key = ObjectKey::new(self.metadata.namespace.unwrap_or(namespace.into()), self.metadata.name);
        Some((key, each.into_iter().reduce(add)?))
    }
}
