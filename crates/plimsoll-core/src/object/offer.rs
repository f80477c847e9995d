//! How an offer stands on a Node, and how a borrower is recognised.

use jiff::Timestamp;

use super::{Name, Node, PodSpec};
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

/// On a Node: the RFC 3339 time from which its offer must not be used.
pub const EXPIRY_ANNOTATION: &str = "plimsoll.dev/offer-expires";
/// On a Node: the CPU that its borrowers use, as a quantity.
pub const BORROWED_CPU_ANNOTATION: &str = "plimsoll.dev/borrowed-cpu";
/// On a Node: the memory that its borrowers use, as a quantity.
pub const BORROWED_MEMORY_ANNOTATION: &str = "plimsoll.dev/borrowed-memory";

/// The names of the extended resources under which headroom is offered. The defaults are Katalyst's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LentResources {
    /// Counted in whole millicores.
    pub cpu: Name,
    /// Counted in bytes.
    pub memory: Name,
}

impl Default for LentResources {
    fn default() -> Self {
        Self {
            cpu: Name::new_static("resource.katalyst.kubewharf.io/reclaimed_millicpu"),
            memory: Name::new_static("resource.katalyst.kubewharf.io/reclaimed_memory"),
        }
    }
}

impl LentResources {
    /// Whether a pod requests lent capacity. Such a pod accepts being throttled and evicted at any time.
    pub fn is_borrower(&self, pod: &PodSpec) -> bool {
        let mut requests = pod.containers.iter().flat_map(|container| container.resources.requests.iter());
        requests.any(|(resource, amount)| self.contains(resource) && amount > Quantity::ZERO)
    }

    /// Whether `resource` is one of the two.
    pub fn contains(&self, resource: &str) -> bool {
        resource == self.cpu || resource == self.memory
    }
}

/// What a node offers to borrowers in all, those that it has already included. The default offers nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// CPU on offer.
    pub cpu: Millicores,
    /// Memory on offer.
    pub memory: Bytes,
    /// From when the offer must not be used. `None` while there is none.
    pub expires: Option<Timestamp>,
    /// The lent CPU in use, which a service can have back at once.
    pub borrowed_cpu: Millicores,
    /// The lent memory in use, which a service can have back at once.
    pub borrowed_memory: Bytes,
}

impl Offer {
    /// The offer that a node carries.
    pub fn on(node: &Node, names: &LentResources) -> Self {
        let amount = |key| node.meta.annotations.get(key).and_then(|text| text.parse().ok()).unwrap_or(Quantity::ZERO);
        Self {
            cpu: Millicores(node.allocatable.get(&names.cpu)),
            memory: Bytes(node.allocatable.get(&names.memory)),
            expires: Self::expiry_on(node),
            borrowed_cpu: Millicores(amount(BORROWED_CPU_ANNOTATION).millis().max(0)),
            borrowed_memory: Bytes(amount(BORROWED_MEMORY_ANNOTATION).units().max(0)),
        }
    }

    /// An expiry that cannot be read counts as long past.
    pub(crate) fn expiry_on(node: &Node) -> Option<Timestamp> {
        node.meta.annotations.get(EXPIRY_ANNOTATION).map(|text| text.parse().unwrap_or(Timestamp::UNIX_EPOCH))
    }

    /// The node's annotations for this offer; `None` for those that it must not have.
    pub fn annotations(&self) -> [(&'static str, Option<String>); 3] {
        [
            (EXPIRY_ANNOTATION, self.expires.map(|expires| format!("{expires:.0}"))),
            (BORROWED_CPU_ANNOTATION, self.expires.map(|_| self.borrowed_cpu.to_string())),
            (BORROWED_MEMORY_ANNOTATION, self.expires.map(|_| self.borrowed_memory.to_string())),
        ]
    }

    /// Puts the offer on a node, as the agent's write to the API server does.
    pub fn write_to(&self, node: &mut Node, names: &LentResources) {
        for resources in [&mut node.capacity, &mut node.allocatable] {
            resources.set(&names.cpu, self.cpu.0);
            resources.set(&names.memory, self.memory.0);
        }
        let ours = self.annotations();
        let others = node.meta.annotations.iter().filter(|(key, _)| ours.iter().all(|(own, _)| key != own));
        let others = others.map(|(key, value)| (key.as_str(), value.as_str()));
        node.meta.annotations =
            others.chain(ours.iter().filter_map(|(key, value)| Some((*key, value.as_deref()?)))).collect();
    }
}
