//! What a round tells its users: events on pods and nodes, and the figures behind the metrics.

use std::sync::Arc;

use super::Context;
use super::{NodeController, reference};
use crate::event::{Event, Reference};
use crate::nodes::fleet::{Closed, Group};
use crate::nodes::{GroupStatus, NodeAction, Plan, Problem, Status, Unremovable};
use crate::object::{Meta, Name, ObjectKey};

/// The most events about waiting pods that one round records. The rest follow in later rounds.
const MOST_EVENTS_A_ROUND: usize = 200;

impl NodeController {
    /// Tells pending pods why no node is bought, and under-used nodes which pod keeps them.
    pub(super) fn explain(&mut self, cx: &mut Context, plan: &Plan) {
        let pods = plan.unhelped.iter().flat_map(|unhelped| {
            let note = Arc::<str>::from(format!("no node is bought for the pod: {}", unhelped.why));
            unhelped.pods.iter().map(move |pod| (pod.clone(), note.clone()))
        });
        let blocked = plan.kept.iter().filter(|(_, stay)| matches!(stay, Unremovable::Pod(..)));
        let nodes = blocked.map(|(node, stay)| {
            let cost = plan.pinned.iter().find(|it| it.node == *node).map(|it| format!(". {it}")).unwrap_or_default();
            let state = if cx.moves.policy.outdated.contains(node) { "outdated" } else { "under-used" };
            (ObjectKey::global(node.clone()), format!("the node is {state}, but stays: {stay}{cost}").into())
        });
        let (before, mut events) = (std::mem::take(&mut self.told), 0..MOST_EVENTS_A_ROUND);
        for (key, note) in pods.chain(nodes) {
            if before.get(&key) != Some(&note) {
                let event = match (cx.cluster().pod(&key), cx.cluster().node_named(&key.name)) {
                    (Some(pod), _) => {
                        Event::normal(Reference::pod(pod), "NotTriggerScaleUp", "ScaleUp", note.to_string())
                    }
                    (None, Some(node)) => {
                        Event::normal(reference(node), "ScaleDownBlocked", "ScaleDown", note.to_string())
                    }
                    (None, None) => continue,
                };
                let Some(_) = events.next() else { continue };
                cx.outbox.tell(event);
            }
            self.told.insert(key, note);
        }
        for Problem { pool, uid, note } in self.seen.iter().flat_map(|(inventory, _)| &inventory.problems) {
            let (key, note) = (ObjectKey::new("NodePool", pool.clone()), Arc::from(note.as_str()));
            if before.get(&key) != Some(&note) {
                let meta = Meta { uid: uid.clone(), ..Meta::named(ObjectKey::global(pool.clone())) };
                let pool = Reference::new("karpenter.sh/v1", "NodePool", &meta);
                cx.outbox.tell(Event::warning(pool, "NotManaged", "ScaleUp", note.to_string()));
            }
            self.told.insert(key, note);
        }
    }

    pub(super) fn report(&self, cx: &mut Context, plan: &Plan, halted: Option<String>) {
        let Some((inventory, fleet)) = &self.seen else { return };
        let group = |group: &Group| GroupStatus {
            size: group.size,
            min_size: group.min_size,
            max_size: group.max_size,
            upcoming: group.upcoming,
            backed_off: matches!(group.closed, Some(Closed::BackedOff(_))),
            hourly_cost: group.hourly_price.map(|price| price * f64::from(group.machines)),
        };
        // A pool has thousands of groups, and each would be several series.
        let is_in_use =
            |it: &&Group| it.pool.is_none() || it.machines > 0 || matches!(it.closed, Some(Closed::BackedOff(_)));
        let is_managed = |pool: &Name| !inventory.problems.iter().any(|problem| problem.pool == *pool);
        let pools = fleet.pools.iter().map(|it| &it.pool.name).chain(inventory.problems.iter().map(|it| &it.pool));
        let mut status = Status {
            pools: pools.map(|pool| (pool.clone(), is_managed(pool))).collect(),
            outdated_nodes: fleet.outdated.len(),
            halted,
            groups: fleet.groups.iter().filter(is_in_use).map(|it| (it.id.clone(), group(it))).collect(),
            left: fleet.left.clone().unwrap_or_default(),
            unhelped_pods: plan.unhelped.iter().map(|unhelped| unhelped.pods.len()).sum(),
            unneeded_nodes: self.drains.unneeded.len(),
            draining_nodes: self.drains.nodes().count(),
            ..Status::default()
        };
        plan.kept.iter().for_each(|(_, stay)| *status.kept_nodes.entry(stay.label()).or_default() += 1);
        cx.outbox.ask(NodeAction::Report(Box::new(status)));
    }
}
