//! The taints that mark a node as being removed.

use jiff::Timestamp;

use super::{Name, Node, POOL_LABEL, Taint, TaintEffect};

pub(crate) const DRAINING: &str = "plimsoll.dev/draining";
/// Load balancers and kube-proxy stop sending traffic to a node with this taint, whoever set it.
pub(crate) const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";
const DISRUPTED: &str = "karpenter.sh/disrupted";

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

impl Node {
    /// Whether Karpenter made it, for a NodePool or for one of the Provisioners that came before those.
    pub(crate) fn is_karpenters(&self) -> bool {
        [POOL_LABEL, "karpenter.sh/provisioner-name"].iter().any(|label| self.meta.labels.get(label).is_some())
    }

    /// Karpenter sets its taint only after the deletion has begun, and does not evict a pod that tolerates the taint: such
    /// a pod would die with the machine.
    pub(crate) fn is_being_removed_by_karpenter(&self) -> bool {
        (self.meta.deleted.is_some() || self.taints.iter().any(|taint| taint.key == DISRUPTED)) && self.is_karpenters()
    }

    /// Whether Plimsoll or another autoscaler is removing the node.
    pub(crate) fn is_leaving(&self) -> bool {
        let leaving = [DRAINING, TO_BE_DELETED, DISRUPTED];
        self.meta.deleted.is_some() || self.taints.iter().any(|taint| leaving.contains(&&*taint.key))
    }
}
