//! What keeps a node from another program's autoscaler for good, as opposed to for the moment.

use super::policy::{Blocker, Fate, Policy, budget_of, is_annotated_to_stay};
use crate::cluster::Cluster;
use crate::object::{Node, Pod};

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// The annotation by which a node asks to stay.
pub fn of_node(node: &Node) -> Option<&'static str> {
    let is_disabled = node.meta.annotations.get(SCALE_DOWN_DISABLED).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    is_disabled.then_some(SCALE_DOWN_DISABLED).or_else(|| is_annotated_to_stay(&node.meta))
}

/// Why a pod will never leave its node. Karpenter minds neither scratch volumes nor who the controller is.
pub fn of_pod(pod: &Pod, cluster: &Cluster, is_karpenters: bool) -> Option<Blocker> {
    let policy = Policy {
        skip_system_pods: false,
        skip_local_storage: !is_karpenters,
        skip_custom_controllers: !is_karpenters,
        ..Policy::default()
    };
    match policy.fate(pod, cluster) {
        Err(why @ Blocker::Unmodelled(_)) => return Some(why),
        _ if pod.is_job() => return None,
        // A freeze stops Plimsoll alone.
        Ok(Fate::Moved | Fate::Dropped) | Err(Blocker::Frozen) => {}
        other => return other.err(),
    }
    let budget = match budget_of(pod, cluster) {
        Ok(budget) => budget.filter(|budget| budget.disruptions_allowed <= 0)?,
        Err(why) => return Some(why),
    };
    // A budget that is only used up, as during a rollout, recovers.
    let replicas = cluster.catalog().controller_of(&pod.meta).map_or(1, |owner| owner.replicas.max(1) as usize);
    let never_allows = budget.rule.is_none_or(|rule| rule.disruptions_allowed(replicas, replicas) == 0);
    never_allows.then(|| Blocker::Budget(budget.meta.key.clone()))
}
