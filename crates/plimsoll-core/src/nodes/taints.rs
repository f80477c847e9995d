//! The taints that mark a node as starting or leaving.

use crate::object::draining::{DRAINING, TO_BE_DELETED};
pub use crate::object::draining::{add, draining_since, remove};
use crate::object::{Name, Taint};

const STARTING: [&str; 5] = [
    "karpenter.sh/unregistered",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];
const STATUS: &str = "status-taint.cluster-autoscaler.kubernetes.io/";
const PASSING: [&str; 10] = [
    "karpenter.sh/disrupted",
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    STATUS,
    "cloud.google.com/impending-node-termination",
    "NodeWithImpairedVolumes",
    "DeletionCandidateOfClusterAutoscaler",
    TO_BE_DELETED,
    DRAINING,
];

/// The keys of a site's own passing taints, beside the well-known ones. No new node is expected to keep any of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaintKeys {
    /// A node with one of these is not ready yet.
    pub startup: Vec<Name>,
    /// The same, for every key that begins with one of these.
    pub startup_prefixes: Vec<Name>,
    /// A node with one of these is ready, but takes no pods for the time being.
    pub status: Vec<Name>,
}

impl TaintKeys {
    pub(super) fn is_startup(&self, taint: &Taint) -> bool {
        is_starting(taint)
            || self.startup.contains(&taint.key)
            || self.startup_prefixes.iter().any(|prefix| taint.key.starts_with(prefix.as_str()))
    }

    pub(super) fn is_status(&self, taint: &Taint) -> bool {
        taint.key.starts_with(STATUS) || self.status.contains(&taint.key)
    }

    pub(super) fn is_passing(&self, taint: &Taint) -> bool {
        is_passing(taint) || self.is_startup(taint) || self.is_status(taint)
    }
}

/// Whether the taint goes once the node has finished starting.
fn is_starting(taint: &Taint) -> bool {
    STARTING.iter().any(|prefix| taint.key.starts_with(prefix))
        || ["/uninitialized", "/agent-not-ready"].iter().any(|suffix| taint.key.ends_with(suffix))
}

/// Whether the taint is about one node's condition, so that a new node like it would not keep it.
pub fn is_passing(taint: &Taint) -> bool {
    is_starting(taint) || PASSING.iter().any(|prefix| taint.key.starts_with(prefix))
}
