//! The other shapes of one kind of machine.

use plimsoll_core::nodes::INSTANCE_TYPE_LABEL;
use plimsoll_core::nodes::limits::GPU_RESOURCE;
use plimsoll_core::object::{EPHEMERAL_STORAGE, Meta, Name, Node};

use super::{InstanceType, InstanceTypes, Machine};

/// Machines that agree in these run a pod equally fast, so its measured use carries over.
const ALIKE_IN: [&str; 3] = ["generation", "cpu-manufacturer", "hypervisor"];
/// Compute, general and memory. The other categories are bought for something besides their shape.
const PLAIN_CATEGORIES: [&str; 3] = ["c", "m", "r"];

impl InstanceTypes {
    /// Nodes like this one, of each type that differs from its own only in its size and its ratio of CPU to memory.
    pub fn reshapings(&self, node: &Node) -> Vec<Node> {
        let own = Machine::of(&node.meta.labels).and_then(|machine| self.get(machine.instance_type));
        let Some(own) = own.filter(|own| own.is_plain() || own.is_special() && !own.has_devices()) else {
            return Vec::new();
        };
        let is_alike = |other: &&InstanceType| {
            other.is_plain()
                && other.arch == own.arch
                && (own.is_special() || ALIKE_IN.iter().all(|it| other.attributes.get(it) == own.attributes.get(it)))
        };
        self.iter().filter(is_alike).map(|shape| shape.in_place_of(node)).collect()
    }
}

impl InstanceType {
    fn has_devices(&self) -> bool {
        self.capacity.get(GPU_RESOURCE) > 0
            || ["gpu-name", "accelerator-name", "local-nvme"].iter().any(|it| self.attributes.contains_key(it))
    }

    fn is_plain(&self) -> bool {
        self.attributes.get("category").is_none_or(|category| PLAIN_CATEGORIES.contains(&category.as_str()))
            && !self.is_special()
            && !self.has_devices()
            && !self.name.contains("-flex.")
    }

    fn in_place_of(&self, node: &Node) -> Node {
        let relabel = |(key, value): (&Name, &Name)| {
            let attribute = key.split_once("/instance-").and_then(|(_, attribute)| self.attributes.get(attribute));
            let is_type = key == INSTANCE_TYPE_LABEL || key == "beta.kubernetes.io/instance-type";
            (key.clone(), if is_type { &self.name } else { attribute.unwrap_or(value) }.clone())
        };
        let scratch = node.allocatable.get(EPHEMERAL_STORAGE);
        Node {
            meta: Meta { labels: node.meta.labels.iter().map(relabel).collect(), ..Meta::default() },
            capacity: self.capacity.clone(),
            allocatable: self.allocatable.clone().with(EPHEMERAL_STORAGE, scratch),
            taints: node.taints.clone(),
            ready: true,
            ..Node::default()
        }
    }
}
