//! Taking a node away: taint, wait, evict, delete. Whatever goes wrong before the last step, the taint comes off again.

mod start;
mod step;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Context, reference};
use crate::cluster::Cluster;
use crate::event::Event;
use crate::moves::would_move;
use crate::nodes::fleet::{Fleet, Member};
use crate::nodes::timers::Timers;
use crate::nodes::{Instance, InstanceState, NodeAction, Record, Settings, taints};
use crate::object::{Name, Node, Pod};

/// How long a tainted node that is in no group may stay ready before it is taken to be staying.
const STRAY_TIME: Duration = Duration::from_mins(15);

#[derive(Debug, Default)]
pub(super) struct Drains {
    active: BTreeMap<Name, Drain>,
    /// Since when each node has been in every plan's removals.
    pub unneeded: FxHashMap<Name, Timestamp>,
    /// When each node's drain was undone.
    undone: FxHashMap<Name, Timestamp>,
    /// When each group last lost a node, and last failed to.
    deleted: FxHashMap<Name, Timestamp>,
    failed: FxHashMap<Name, Timestamp>,
    next_step: Option<Timestamp>,
    /// The fewest evictions of any drain, and of any replacement, that waits only for the budget.
    least_unaffordable: [Option<usize>; 2],
}

#[derive(Debug)]
struct Drain {
    group: Name,
    instance: Instance,
    /// When the taint was first seen.
    tainted: Option<Timestamp>,
    /// When it began, or last had a pod to move.
    busy: Timestamp,
    had_pods: bool,
    /// When only DaemonSet pods were left.
    emptied: Option<Timestamp>,
}

impl Drains {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.active.keys()
    }

    /// Starts a node's wait again if a pod has shown it to be needed. A short job would be over before the next round.
    pub(super) fn see_arrival(&mut self, cluster: &Cluster, pod: &Pod) {
        let Some(node) = pod.node.as_ref().filter(|node| self.unneeded.contains_key(*node)) else { return };
        let pods = cluster.node_id(node).into_iter().flat_map(|id| cluster.pods_on(id));
        let was_empty = || pods.filter(|it| would_move(it, cluster)).count() == 1;
        if would_move(pod, cluster) && (pod.is_job() || pod.meta.controller.is_none() || was_empty()) {
            self.unneeded.remove(node);
        }
    }

    pub(super) fn next_step(&self) -> Option<Timestamp> {
        self.next_step
    }

    pub(super) fn resting(&self, settings: &Settings, timers: &Timers) -> FxHashSet<Name> {
        let resting = self.undone.iter().filter(|(_, since)| !timers.passed(**since, settings.down.recheck_after));
        resting.map(|(node, _)| node.clone()).collect()
    }

    /// Takes the taint off a node that stays after all.
    pub(super) fn undo(&mut self, cx: &mut Context, node: &Arc<Node>, machine: (Name, Instance), why: &str) {
        self.undone.insert(node.name().clone(), cx.time());
        self.failed.insert(machine.0.clone(), cx.time());
        cx.outbox.ask(NodeAction::Untaint { node: node.clone(), machine: Some(machine) });
        cx.outbox.tell(Event::warning(
            reference(node),
            "ScaleDownFailed",
            "ScaleDown",
            format!("the node stays: {why}"),
        ));
    }

    /// Takes Plimsoll's taint off every node that it is neither draining nor deleting, as after a crash.
    pub(super) fn undo_orphans(&mut self, cx: &mut Context, fleet: &Fleet, record: &Record, timers: &Timers) {
        self.undone.retain(|node, _| cx.cluster().node_named(node).is_some());
        let tainted = cx.cluster().nodes().filter_map(|(_, node)| Some((node.clone(), taints::draining_since(node)?)));
        for (node, since) in tainted.filter(|(node, _)| !self.active.contains_key(node.name())).collect_vec() {
            let member = fleet.members().find(|(_, member)| member.node.name() == node.name());
            let stays = match member {
                Some((group, Member { instance, .. })) => {
                    let is_asked =
                        record.groups.get(&group.id).is_some_and(|it| it.deleting.contains_key(&instance.id));
                    !is_asked && instance.state != InstanceState::Deleting
                }
                None => node.ready && timers.passed(since, STRAY_TIME),
            };
            if stays && node.meta.deleted.is_none() {
                let machine = member.map(|(group, member)| (group.id.clone(), member.instance.clone()));
                cx.outbox.ask(NodeAction::Untaint { node, machine });
            }
        }
    }
}
