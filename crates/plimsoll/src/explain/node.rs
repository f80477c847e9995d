//! Why a node stays, or how it would go.

use itertools::Itertools;
use plimsoll_core::cluster::{Cluster, NodeId};
use plimsoll_core::moves::Blocker;
use plimsoll_core::nodes::{Plan, Removal, Unremovable};
use plimsoll_core::object::{CPU, MEMORY, Node};

use super::{Explanation, amount};
use crate::table::count;

/// Explains a node by the node plan, which there is only if there are node groups. `None` if there is no such node.
pub(crate) fn explain(name: &str, plan: Option<&Plan>, cluster: &Cluster) -> Option<Explanation> {
    let id = cluster.node_id(name)?;
    let removal = plan.and_then(|plan| plan.removals.iter().find(|removal| removal.node == name));
    let stay = plan.and_then(|plan| plan.kept.iter().find(|(node, _)| node == name));
    let stays = |why, change| Explanation {
        reasons: vec![why],
        changes: vec![change],
        ..Explanation::new(format!("Node {name} stays."))
    };
    let mut explanation = match (removal, stay) {
        (Some(removal), _) => going(removal, plan.map_or(&[], |plan| &plan.removals)),
        (_, Some((_, stay))) => stays(format!("It is kept because {stay}."), change(stay)),
        (None, None) => stays(
            "It is in no node group, so it is never removed.".into(),
            "Name its provider with --cloud-provider or, offline, add its NodeGroup to the files.".into(),
        ),
    };
    let pinned = plan.into_iter().flat_map(|plan| &plan.pinned).filter(|it| it.node == name);
    explanation.changes.splice(..0, pinned.map(|it| format!("{it}.")));
    explanation.reasons.extend(state(cluster, id, cluster.node(id)?));
    Some(explanation)
}

fn going(removal: &Removal, ranked: &[Removal]) -> Explanation {
    let Removal { node, group, evictions, replacements, surges, .. } = removal;
    let moves = evictions.iter().map(|(pod, to)| match to {
        _ if surges.contains(pod) => format!("Pod {pod} would be evicted once its replacement is ready."),
        Some(to) => format!("Pod {pod} would be evicted, and its replacement fits on {to}."),
        None => format!("Pod {pod} would be evicted."),
    });
    let cheaper = replacements.iter().map(|new| format!("A cheaper node of the group {} would come first.", new.group));
    let empty = evictions.is_empty().then(|| "No pod has to leave it.".into());
    Explanation {
        reasons: cheaper.chain(moves).chain(empty).chain([standing(removal, ranked)]).collect(),
        changes: vec!["To keep it, annotate it cluster-autoscaler.kubernetes.io/scale-down-disabled=true.".into()],
        ..Explanation::new(format!("Node {node} of the group {group} can go, once its waiting period is over."))
    }
}

/// Where a removal stands in the queue for the disruption budget, beside the best of the others.
fn standing(own: &Removal, ranked: &[Removal]) -> String {
    let worth = |it: &Removal| {
        let saving = it.hourly_saving.map_or("a node".into(), |saving| format!("{saving:.4} an hour"));
        format!("saves {saving} for harm {:.0}", it.harm.0)
    };
    match ranked.iter().find_position(|it| it.node != own.node) {
        Some((0, best)) => format!("It {}. The first choice is {}, which {}.", worth(own), best.node, worth(best)),
        Some((_, next)) => format!("It {}. The runner-up is {}, which {}.", worth(own), next.node, worth(next)),
        None => format!("It {}.", worth(own)),
    }
}

fn change(stay: &Unremovable) -> String {
    match stay {
        Unremovable::TurnedOff => {
            "Set --scale-down-enabled and, for a node that is not ready, --scale-down-unready-enabled.".into()
        }
        Unremovable::Annotated | Unremovable::DoNotDisrupt(_) => "Remove that annotation.".into(),
        Unremovable::Karpenter => "Leave it to Karpenter.".into(),
        Unremovable::GroupMinimum(size) => format!("Lower the group's minimum size to {}.", size.saturating_sub(1)),
        Unremovable::ClusterMinimum(resource) => format!("Lower the minimum of {}.", resource.flag()),
        Unremovable::Busy(used, _) => {
            format!("Raise the utilization threshold above {used:.2}, or lower its pods' requests.")
        }
        Unremovable::LocalVolume(claim) => format!("Delete {claim}, or set --skip-nodes-with-local-storage=false."),
        Unremovable::Pod(pod, Blocker::DoNotDisrupt(_)) => format!("Remove that annotation from {pod}."),
        Unremovable::Pod(pod, Blocker::Frozen) => format!("Run plimsoll unfreeze -n {}.", pod.namespace),
        Unremovable::Pod(_, Blocker::CannotSurge(_)) => {
            "Change that or, to accept an outage, annotate its Deployment plimsoll.dev/move=evict.".into()
        }
        Unremovable::Expected => "Add room elsewhere for the pods that are going to it.".into(),
        Unremovable::Pod(pod, Blocker::NoRoom) => {
            format!("Add room for {pod} elsewhere, or loosen what ties it to this node.")
        }
        Unremovable::Pod(pod, Blocker::Load) => format!("Add room elsewhere for what {pod} really uses."),
        Unremovable::Pod(_, Blocker::Unmeasured) => "Restore the source of load.".into(),
        Unremovable::Pod(_, Blocker::Budget(budget)) => {
            format!("Let the PodDisruptionBudget {budget} allow a disruption.")
        }
        Unremovable::Pod(pod, Blocker::SeveralBudgets) => format!("Leave {pod} under one PodDisruptionBudget."),
        Unremovable::Pod(pod, Blocker::Unmodelled(_) | Blocker::Gang(_)) => {
            format!("Wait for {pod} to end, or move it yourself.")
        }
        Unremovable::Pod(pod, _) => format!("Annotate {pod} cluster-autoscaler.kubernetes.io/safe-to-evict=true."),
        _ => "Wait.".into(),
    }
}

fn state(cluster: &Cluster, id: NodeId, node: &Node) -> impl Iterator<Item = String> {
    let requested = [CPU, MEMORY].map(|resource| {
        let column = cluster.column(resource);
        let [requested, has] = [&column.requested, &column.allocatable].map(|all| amount(resource, all[id.index()]));
        format!("{requested} of its {has} {resource}")
    });
    let (pods, offer) = (count(cluster.pods_on(id).len(), "pod"), cluster.offer(id));
    let lends =
        |until| format!("It offers cpu {} and memory {} to borrowers, until {until:.0}.", offer.cpu, offer.memory);
    [
        Some(format!("With the pending pods placed, it has {pods}, requesting {}.", requested.join(" and "))),
        (!node.ready).then(|| "It is not ready.".into()),
        node.unschedulable.then(|| "It is cordoned.".into()),
        (!node.taints.is_empty()).then(|| format!("It is tainted {}.", node.taints.iter().join(", "))),
        offer.expires.map(lends),
    ]
    .into_iter()
    .flatten()
}
