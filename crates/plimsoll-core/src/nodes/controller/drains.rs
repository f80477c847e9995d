//! Taking a node away: taint, wait, evict, delete. Whatever goes wrong before the last step, the taint comes off again.

mod start;
mod step;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::stand_ins::StandIns;
use super::{Context, reference};
use crate::engine::Event;
use crate::nodes::fleet::{Fleet, Member};
use crate::nodes::scale_down::Move;
use crate::nodes::timers::Timers;
use crate::nodes::{Instance, InstanceState, NodeAction, Record, Settings, taints};
use crate::object::{Name, Node, ObjectKey, Pod};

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
    /// When it last got any further.
    progress: Timestamp,
    /// The pods that have yet to leave.
    moves: Vec<Move>,
    /// When each pod that the budget has paid for was last asked to leave.
    asked: FxHashMap<ObjectKey, Timestamp>,
    last_refusal: Option<String>,
    had_pods: bool,
    /// When only DaemonSet pods were left.
    emptied: Option<Timestamp>,
}

impl Drain {
    /// The evictions that the budget has yet to pay for.
    fn unpaid(&self) -> usize {
        self.moves.iter().filter(|it| !self.asked.contains_key(it.pod.key())).count()
    }
}

impl Drains {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.active.keys()
    }

    pub(super) fn moves(&self) -> impl Iterator<Item = &Move> {
        self.active.values().flat_map(|drain| &drain.moves)
    }

    pub(super) fn next_step(&self) -> Option<Timestamp> {
        self.next_step
    }

    pub(super) fn resting(&self, settings: &Settings, timers: &Timers) -> FxHashSet<Name> {
        let resting = self.undone.iter().filter(|(_, since)| !timers.passed(**since, settings.down.recheck_after));
        resting.map(|(node, _)| node.clone()).collect()
    }

    pub(super) fn eviction_failed(&mut self, pod: &Pod, why: String) {
        if let Some(drain) = pod.node.as_ref().and_then(|node| self.active.get_mut(node)) {
            drain.last_refusal = Some(format!("pod {} was not evicted: {why}", pod.key()));
        }
    }

    /// Takes the taint off a node that stays after all.
    pub(super) fn undo(&mut self, cx: &mut Context, node: &Arc<Node>, machine: (Name, Instance), why: &str) {
        self.undone.insert(node.name().clone(), cx.time());
        self.failed.insert(machine.0.clone(), cx.time());
        cx.ask(NodeAction::Untaint { node: node.clone(), machine: Some(machine) });
        cx.tell(Event::warning(reference(node), "ScaleDownFailed", "ScaleDown", format!("the node stays: {why}")));
    }

    /// Takes Plimsoll's taint off every node that it is neither draining nor deleting, as after a crash.
    pub(super) fn undo_orphans(&mut self, cx: &mut Context, fleet: &Fleet, record: &Record, timers: &Timers) {
        self.undone.retain(|node, _| cx.node(node).is_some());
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
                cx.ask(NodeAction::Untaint { node, machine });
            }
        }
    }
}

/// Holds the room that these moves count on.
fn hold_room(cx: &mut Context, stand_ins: &mut StandIns, moves: &[Move]) {
    for Move { pod, to } in moves {
        if let Some(node) = to.as_ref().and_then(|name| cx.cluster().node_id(name)) {
            stand_ins.hold(cx, pod, node);
        }
    }
}
