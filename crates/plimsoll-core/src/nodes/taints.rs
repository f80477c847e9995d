//! The taints that mark a node as starting or leaving.

use jiff::Timestamp;

use crate::object::{Name, Node, Taint, TaintEffect};

const DRAINING: &str = "plimsoll.dev/draining";
/// Load balancers and kube-proxy stop sending traffic to a node with this taint, whoever set it.
const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";

const STARTING: [&str; 4] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];
const STATUS: &str = "status-taint.cluster-autoscaler.kubernetes.io/";
const PASSING: [&str; 9] = [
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

/// Adds the taints of a drain that begins at `since`.
pub fn add(taints: &mut Vec<Taint>, since: Timestamp) {
    remove(taints);
    for key in [DRAINING, TO_BE_DELETED] {
        if !taints.iter().any(|taint| taint.key == key) {
            let value = since.as_second().to_string().into();
            taints.push(Taint { key: key.into(), value, effect: TaintEffect::NoSchedule });
        }
    }
}

/// Removes what [`add`] added. Cluster Autoscaler's taint is Plimsoll's only if both carry the same time.
pub fn remove(taints: &mut Vec<Taint>) {
    if let Some(since) = value(taints, DRAINING).cloned() {
        taints.retain(|taint| taint.key != DRAINING && (taint.key != TO_BE_DELETED || taint.value != since));
    }
}

fn value<'a>(taints: &'a [Taint], key: &str) -> Option<&'a Name> {
    taints.iter().find(|taint| taint.key == key).map(|taint| &taint.value)
}

/// When Plimsoll began to drain the node, if it has.
pub fn draining_since(node: &Node) -> Option<Timestamp> {
    let seconds = value(&node.taints, DRAINING)?.parse().unwrap_or(0);
    Some(Timestamp::from_second(seconds).unwrap_or_default())
}

/// Whether Plimsoll or another autoscaler is removing the node.
pub(crate) fn is_leaving(node: &Node) -> bool {
    let leaving = [DRAINING, TO_BE_DELETED, "karpenter.sh/disrupted"];
    node.meta.deleted.is_some() || node.taints.iter().any(|taint| leaving.contains(&&*taint.key))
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
