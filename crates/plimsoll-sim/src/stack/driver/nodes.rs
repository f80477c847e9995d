//! The node controller's side of the driver.

use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{NodeAction, NodeInput, taints};

use crate::cluster::{Cluster, Refusal};

/// Returns the answer, if the action needs one.
pub(super) fn carry_out(cluster: &mut Cluster<'_>, action: NodeAction) -> Option<NodeInput> {
    if let NodeAction::Plan(survey) = action {
        return Some(NodeInput::Planned(Some(Box::new(survey.plan()))));
    }
    let refusal = write(cluster, &action).err()?;
    Some(NodeInput::Failed(Box::new(action), WriteFailure::Refused(refusal.to_string())))
}

fn write(cluster: &mut Cluster<'_>, action: &NodeAction) -> Result<(), Refusal> {
    match action {
        NodeAction::Resize { group, from, to } => {
            let group = cluster.scenario.groups.iter().position(|known| known.id == *group);
            cluster.order(group.ok_or(Refusal::NotFound)?, to.saturating_sub(*from))?;
        }
        NodeAction::Delete { instance, .. } => cluster.delete_machine(cluster.find_machine(&instance.id)?),
        NodeAction::Taint { node, since } => {
            cluster.edit_node(cluster.find_machine(node.name())?, |node| taints::add(&mut node.taints, *since));
        }
        NodeAction::Untaint { node, .. } => {
            cluster.edit_node(cluster.find_machine(node.name())?, |node| taints::remove(&mut node.taints));
        }
        NodeAction::Evict { pod, .. } => cluster.evict(cluster.find_pod(pod.key())?)?,
        NodeAction::SetDeletionCost { pod, cost } => cluster.set_deletion_cost(cluster.find_pod(pod.key())?, *cost),
        // Plimsoll never restarts here, and no one reads its metrics.
        _ => {}
    }
    Ok(())
}
