//! Carrying the drains under way one step further.

use itertools::Itertools;
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;

use super::{Drain, Drains, hold_room};
use crate::cluster::{NodeId, SizedPod};
use crate::disruption::Spender;
use crate::engine::{Event, Reference};
use crate::nodes::controller::orders::Orders;
use crate::nodes::controller::stand_ins::{PATIENCE, StandIns};
use crate::nodes::controller::{Context, reference};
use crate::nodes::fleet::Health;
use crate::nodes::scale_down::{Fate, Move, Mover, assume, fate, is_expected, may_delete, may_remove, stand_in_key};
use crate::nodes::survey::Round;
use crate::nodes::timers::{after, has_passed};
use crate::nodes::{NodeAction, ScaleDownSettings, Unremovable, taints};
use crate::object::{Name, Node};

const STEP: Duration = Duration::from_secs(1);
/// The step while every drain waits for the disruption budget.
const SLOW_STEP: Duration = Duration::from_secs(20);
const RETRY_EVICTION: Duration = Duration::from_secs(5);
/// The time for a HybridScaler to see the taint, and to give a pod's CPU to its other replicas.
const HAND_OVER: Duration = Duration::from_secs(70);
const TAINT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the deletion of an emptied node may be held up by its annotations, its DaemonSet pods or its group's order.
const LONGEST_DELAY: Duration = Duration::from_mins(2);

const DELAY_DELETION: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";
const EVICT_DAEMON: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";

pub(super) fn next(now: Timestamp) -> Timestamp {
    after(now, STEP)
}

enum Progress {
    Waiting,
    OutOfBudget,
    /// Pods are to be evicted, once they are known still to have room.
    Evictable,
    Empty,
}

impl Drains {
    pub(in crate::nodes::controller) fn step(
        &mut self,
        cx: &mut Context,
        round: &Round,
        has_rival: bool,
        orders: &mut Orders,
        stand_ins: &mut StandIns,
    ) {
        let stop = has_rival
            .then_some("a Cluster Autoscaler has started")
            .or(cx.budget.is_paused().then_some("disruptions are paused"));
        let (mut evictable, mut is_busy) = (Vec::new(), false);
        for name in self.active.keys().cloned().collect_vec() {
            let (Some(drain), Some((id, node))) =
                (self.active.get_mut(&name), cx.cluster().node_id(&name).zip(cx.node(&name).cloned()))
            else {
                self.end(cx, &name, stand_ins, None);
                continue;
            };
            let progress = stop.map_or_else(|| drain.advance(cx, round, id, &node, stand_ins), |why| Err(why.into()));
            is_busy |= !matches!(progress, Ok(Progress::OutOfBudget));
            match progress {
                Ok(Progress::Waiting | Progress::OutOfBudget) => {}
                Ok(Progress::Evictable) => evictable.push((name, id)),
                // While an order is unconfirmed, a lower target size would hide whether it has taken effect.
                Ok(Progress::Empty) if orders.of(&drain.group).unconfirmed.is_some() => {}
                Ok(Progress::Empty) => {
                    orders.delete(cx, &drain.group, &drain.instance, Some(node.clone()));
                    cx.tell(Event::normal(
                        reference(&node),
                        "ScaleDownDelete",
                        "ScaleDown",
                        "the node is being deleted".into(),
                    ));
                    self.deleted.insert(drain.group.clone(), cx.time());
                    self.end(cx, &name, stand_ins, None);
                }
                Err(why) => self.end(cx, &name, stand_ins, Some(&why)),
            }
        }
        for (name, moves) in self.find_room(cx, round, evictable) {
            match (moves, self.active.get_mut(&name)) {
                (Ok(moves), Some(drain)) => drain.evict(cx, &round.settings.down, moves, stand_ins),
                (moves, _) => self.end(cx, &name, stand_ins, moves.err().map(|stay| stay.to_string()).as_deref()),
            }
        }
        self.next_step = (!self.active.is_empty()).then(|| after(cx.time(), if is_busy { STEP } else { SLOW_STEP }));
    }

    /// Finds places for the pods still on these nodes, keeping to the room held for them where it still does.
    fn find_room(
        &self,
        cx: &mut Context,
        round: &Round,
        nodes: Vec<(Name, NodeId)>,
    ) -> Vec<(Name, Result<Vec<Move>, Unremovable>)> {
        if nodes.is_empty() {
            return Vec::new();
        }
        cx.model.trial(|model| {
            let others = self.active.iter().filter(|(name, _)| !nodes.iter().any(|(due, _)| due == *name));
            assume(model, others.flat_map(|(_, drain)| &drain.moves));
            let mut mover = Mover::new(model.cluster(), round);
            mover.charged = None;
            mover.preferred = self.moves().filter_map(|it| Some((it.pod.key().clone(), it.to.clone()?))).collect();
            let clear = |(name, id): (Name, NodeId)| {
                for it in &self.active[&name].moves {
                    model.cluster_mut().unplace(&stand_in_key(it.pod.key()));
                }
                (name, mover.clear(model, id))
            };
            nodes.into_iter().map(clear).collect()
        })
    }

    /// Ends a drain, and undoes it if there is a reason.
    fn end(&mut self, cx: &mut Context, name: &Name, stand_ins: &mut StandIns, undo: Option<&str>) {
        let Some(drain) = self.active.remove(name) else { return };
        drain.moves.iter().for_each(|it| stand_ins.release(cx, it.pod.key()));
        if let Some((why, node)) = undo.zip(cx.node(name).cloned()) {
            self.undo(cx, &node, (drain.group, drain.instance), why);
        }
    }
}

impl Drain {
    /// Does what needs no planning, and says what comes next or why the drain has to be undone.
    fn advance(
        &mut self,
        cx: &mut Context,
        round: &Round,
        id: NodeId,
        node: &Node,
        stand_ins: &mut StandIns,
    ) -> Result<Progress, String> {
        let (now, settings) = (cx.time(), &round.settings.down);
        may_remove(node, Health::Leaving, round).map_err(|stay| stay.to_string())?;
        let members = round.fleet.group(&self.group).into_iter().flat_map(|group| &group.members);
        members
            .filter(|it| it.instance.id == self.instance.id)
            .try_for_each(may_delete)
            .map_err(|it| it.to_string())?;
        let tainted = match (taints::draining_since(node), self.tainted) {
            (Some(_), _) => *self.tainted.get_or_insert(now),
            (None, None) if !has_passed(now, self.progress, TAINT_TIMEOUT) => return Ok(Progress::Waiting),
            (None, None) => return Err("it could not be tainted".into()),
            (None, Some(_)) => return Err("its taint was removed".into()),
        };
        if !has_passed(now, tainted, settings.delay_after_taint) {
            return Ok(Progress::Waiting);
        }
        let judge = |pod: &Arc<SizedPod>| match fate(pod, cx.cluster(), &round.settings) {
            Ok(fate) => Ok((fate, pod.clone())),
            Err(blocker) => Err(Unremovable::Pod(pod.key().clone(), blocker).to_string()),
        };
        if is_expected(cx.cluster(), id) {
            return Err(Unremovable::Expected.to_string());
        }
        let pods: Vec<_> = cx.cluster().pods_on(id).iter().filter(|pod| pod.node.is_some()).map(judge).try_collect()?;
        let staying = pods
            .iter()
            .filter(|(fate, _)| matches!(fate, Fate::Moved | Fate::Dropped))
            .map(|(_, pod)| pod.key())
            .collect_vec();
        for gone in self.moves.extract_if(.., |it| !staying.contains(&it.pod.key())).collect_vec() {
            self.progress = now;
            if self.asked.remove(gone.pod.key()).is_none() {
                stand_ins.release(cx, gone.pod.key());
            }
        }
        if staying.is_empty() {
            return Ok(self.finish(cx, settings, node, &pods));
        }
        let has_scaled_siblings = |(_, pod): &(Fate, Arc<SizedPod>)| {
            cx.cluster().catalog().controller_of(&pod.meta).is_some_and(|owner| owner.replicas > 1)
                && round.births.is_scaled(pod, cx.cluster())
        };
        if !has_passed(now, tainted, HAND_OVER) && pods.iter().any(has_scaled_siblings) {
            return Ok(Progress::Waiting);
        }
        if !self.asked.is_empty() && has_passed(now, self.progress, settings.max_eviction_time) {
            return Err(self.last_refusal.take().unwrap_or_else(|| "its pods were not evicted in time".into()));
        }
        let can_pay = cx.budget.moves_left_to_drain(now, cx.cluster().bound_pods()) > 0;
        let is_due = |pod| self.asked.get(pod).map_or(can_pay, |asked| has_passed(now, *asked, RETRY_EVICTION));
        Ok(match (staying.into_iter().any(is_due), self.asked.is_empty()) {
            (true, _) => Progress::Evictable,
            (false, true) => Progress::OutOfBudget,
            (false, false) => Progress::Waiting,
        })
    }

    fn evict(&mut self, cx: &mut Context, settings: &ScaleDownSettings, moves: Vec<Move>, stand_ins: &mut StandIns) {
        let now = cx.time();
        hold_room(cx, stand_ins, &moves);
        self.had_pods |= !moves.is_empty();
        self.moves = moves;
        let mut evictions = Vec::new();
        for pod in self.moves.iter().filter_map(|it| cx.model.cluster().pod(it.pod.key())) {
            let is_first = match self.asked.get(pod.key()) {
                Some(asked) if has_passed(now, *asked, RETRY_EVICTION) => false,
                None if cx.budget.spend(now, Spender::Nodes, cx.model.cluster().bound_pods()).is_ok() => true,
                _ => continue,
            };
            if is_first && self.asked.is_empty() {
                self.progress = now;
            }
            self.asked.insert(pod.key().clone(), now);
            evictions.push((pod.clone(), is_first));
        }
        for (pod, is_first) in evictions {
            // A StatefulSet makes the replacement only once the pod is gone.
            stand_ins.expect(pod.key(), after(now, grace(&pod, settings) + PATIENCE));
            if is_first {
                let note = format!(
                    "the pod is evicted so that node {} can be removed",
                    pod.node.as_deref().unwrap_or_default()
                );
                cx.tell(Event::normal(Reference::pod(&pod), "ScaleDown", "ScaleDown", note));
            }
            cx.ask(NodeAction::Evict { grace: grace(&pod, settings), pod });
        }
    }

    /// Waits for evicted pods to end, and then gives borrowers and DaemonSet pods their turn to.
    fn finish(
        &mut self,
        cx: &mut Context,
        settings: &ScaleDownSettings,
        node: &Node,
        pods: &[(Fate, Arc<SizedPod>)],
    ) -> Progress {
        let now = cx.time();
        // A pod is given up on soon after its grace period, which may have been set by someone else.
        if pods.iter().any(|(fate, _)| *fate == Fate::Leaving)
            && !has_passed(now, self.progress, settings.max_grace + LONGEST_DELAY)
        {
            return Progress::Waiting;
        }
        if self.emptied.is_none() {
            self.emptied = Some(now);
            let is_wanted =
                |pod: &SizedPod| pod.meta.annotations.get(EVICT_DAEMON).map_or(self.had_pods, |value| value == "true");
            let last = pods
                .iter()
                .filter(|(fate, pod)| *fate == Fate::Borrower || (*fate == Fate::Daemon && is_wanted(pod)))
                .collect_vec();
            for (_, pod) in &last {
                cx.ask(NodeAction::Evict { pod: pod.clone(), grace: grace(pod, settings) });
            }
            if !last.is_empty() {
                return Progress::Waiting;
            }
        }
        let is_held = node.meta.annotations.iter().any(|(key, _)| key.starts_with(DELAY_DELETION));
        if is_held && self.emptied.is_some_and(|since| !has_passed(now, since, LONGEST_DELAY)) {
            Progress::Waiting
        } else {
            Progress::Empty
        }
    }
}

fn grace(pod: &SizedPod, settings: &ScaleDownSettings) -> Duration {
    Duration::from_secs(pod.spec.grace_seconds.unwrap_or(30).max(0).unsigned_abs()).min(settings.max_grace)
}
