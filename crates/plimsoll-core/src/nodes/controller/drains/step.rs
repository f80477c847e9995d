//! Carrying the drains under way one step further.

use itertools::Itertools;
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;

use super::{Drain, Drains};
use crate::cluster::{NodeId, SizedPod};
use crate::event::Event;
use crate::moves::{Fate, Progress, Purpose, is_detached};
use crate::nodes::controller::orders::Orders;
use crate::nodes::controller::{Context, reference};
use crate::nodes::fleet::Health;
use crate::nodes::scale_down::{is_expected, may_delete, may_remove};
use crate::nodes::survey::Round;
use crate::nodes::timers::{after, has_passed};
use crate::nodes::{Unremovable, taints};
use crate::object::{Name, Node};
use crate::tuning::moves::HAND_OVER;

const STEP: Duration = Duration::from_secs(1);
/// The step while every drain waits for the disruption budget.
const SLOW_STEP: Duration = Duration::from_secs(20);
const TAINT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the deletion of an emptied node may be held up by its annotations, its DaemonSet pods or its group's order.
const LONGEST_DELAY: Duration = Duration::from_mins(2);

const DELAY_DELETION: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";
const EVICT_DAEMON: &str = "cluster-autoscaler.kubernetes.io/enable-ds-eviction";

pub(super) fn next(now: Timestamp) -> Timestamp {
    after(now, STEP)
}

#[derive(PartialEq)]
enum Stage {
    Waiting,
    OutOfBudget,
    Empty,
}

impl Drains {
    pub(in crate::nodes::controller) fn step(
        &mut self,
        cx: &mut Context,
        round: &Round,
        has_rival: bool,
        orders: &mut Orders,
    ) {
        let stop = has_rival.then_some("a Cluster Autoscaler has started").or(cx
            .moves
            .budget
            .is_paused()
            .then_some("disruptions are paused"));
        let mut is_busy = false;
        for name in self.active.keys().cloned().collect_vec() {
            let (Some(drain), Some((id, node))) =
                (self.active.get_mut(&name), cx.cluster().node_id(&name).zip(cx.cluster().node_named(&name).cloned()))
            else {
                self.end(cx, &name, None);
                continue;
            };
            let stage = stop.map_or_else(|| drain.advance(cx, round, id, &node), |why| Err(why.into()));
            is_busy |= stage != Ok(Stage::OutOfBudget);
            match stage {
                // While an order is unconfirmed, a lower target size would hide whether it has taken effect.
                Ok(Stage::Empty) if orders.of(&drain.group).unconfirmed.is_none() => {
                    orders.delete(cx, &drain.group, &drain.instance, Some(node.clone()));
                    let note = "the node is being deleted".into();
                    cx.outbox.tell(Event::normal(reference(&node), "ScaleDownDelete", "ScaleDown", note));
                    self.deleted.insert(drain.group.clone(), cx.time());
                    self.end(cx, &name, None);
                }
                Ok(_) => {}
                Err(why) => self.end(cx, &name, Some(&why)),
            }
        }
        self.next_step = (!self.active.is_empty()).then(|| after(cx.time(), if is_busy { STEP } else { SLOW_STEP }));
    }

    /// Ends a drain, and undoes it if there is a reason.
    fn end(&mut self, cx: &mut Context, name: &Name, undo: Option<&str>) {
        let Some(drain) = self.active.remove(name) else { return };
        cx.moves.end(cx.model.cluster_mut(), &Purpose::Drain(name.clone()));
        if let Some((why, node)) = undo.zip(cx.cluster().node_named(name).cloned()) {
            self.undo(cx, &node, (drain.group, drain.instance), why);
        }
    }
}

impl Drain {
    /// Says how the drain stands, or why it has to be undone.
    fn advance(&mut self, cx: &mut Context, round: &Round, id: NodeId, node: &Node) -> Result<Stage, String> {
        let (now, purpose) = (cx.time(), Purpose::Drain(node.name().clone()));
        may_remove(node, Health::Leaving, round).map_err(|stay| stay.to_string())?;
        let members = round.fleet.group(&self.group).into_iter().flat_map(|group| &group.members);
        members
            .filter(|it| it.instance.id == self.instance.id)
            .try_for_each(may_delete)
            .map_err(|it| it.to_string())?;
        let tainted = match (taints::draining_since(node), self.tainted) {
            (Some(_), _) => *self.tainted.get_or_insert(now),
            (None, None) if !has_passed(now, self.busy, TAINT_TIMEOUT) => return Ok(Stage::Waiting),
            (None, None) => return Err("it could not be tainted".into()),
            (None, Some(_)) => return Err("its taint was removed".into()),
        };
        if !has_passed(now, tainted, round.settings.down.delay_after_taint) {
            return Ok(Stage::Waiting);
        }
        let judge = |pod: &Arc<SizedPod>| match cx.moves.policy.fate(pod, cx.cluster()) {
            Ok(fate) => Ok((fate, pod.clone())),
            Err(blocker) => Err(Unremovable::Pod(pod.key().clone(), blocker).to_string()),
        };
        if is_expected(cx.cluster(), id) {
            return Err(Unremovable::Expected.to_string());
        }
        let pods: Vec<_> = cx.cluster().pods_on(id).iter().filter(|pod| pod.node.is_some()).map(judge).try_collect()?;
        let movers = pods.iter().filter(|(fate, pod)| matches!(fate, Fate::Moved | Fate::Dropped) || is_detached(pod));
        let movers = movers.map(|(_, pod)| pod).collect_vec();
        let is_planned = |pod: &SizedPod| cx.moves.remaining(&purpose).any(|(it, _)| it.pod.key() == pod.key());
        if let Some(newcomer) = movers.iter().find(|pod| !is_planned(pod) && !is_detached(pod)) {
            return Err(format!("pod {} has come to it", newcomer.key()));
        }
        if movers.is_empty() {
            return Ok(self.finish(cx, node, &pods));
        }
        self.busy = now;
        let has_scaled_siblings = |pod: &&Arc<SizedPod>| {
            cx.cluster().catalog().controller_of(&pod.meta).is_some_and(|owner| owner.replicas > 1)
                && cx.moves.replacements.is_scaled(pod, cx.cluster())
        };
        if !has_passed(now, tainted, HAND_OVER) && movers.iter().any(has_scaled_siblings) {
            return Ok(Stage::Waiting);
        }
        match cx.moves.proceed(cx.model, &purpose) {
            Progress::Running => Ok(Stage::Waiting),
            Progress::OutOfBudget => Ok(Stage::OutOfBudget),
            Progress::Failed(why) => Err(why),
        }
    }

    /// Waits for evicted pods to end, and then gives borrowers and DaemonSet pods their turn to.
    fn finish(&mut self, cx: &mut Context, node: &Node, pods: &[(Fate, Arc<SizedPod>)]) -> Stage {
        let now = cx.time();
        // A pod is given up on soon after its grace period, which may have been set by someone else.
        if pods.iter().any(|(fate, _)| *fate == Fate::Leaving)
            && !has_passed(now, self.busy, cx.moves.policy.max_grace + LONGEST_DELAY)
        {
            return Stage::Waiting;
        }
        if self.emptied.is_none() {
            self.emptied = Some(now);
            let is_wanted =
                |pod: &SizedPod| pod.meta.annotations.get(EVICT_DAEMON).map_or(self.had_pods, |value| value == "true");
            let last = pods
                .iter()
                .filter(|(fate, pod)| *fate == Fate::Borrower || (*fate == Fate::Daemon && is_wanted(pod)))
                .collect_vec();
            last.iter().for_each(|(_, pod)| cx.moves.dismiss(pod, Purpose::Drain(node.name().clone())));
            if !last.is_empty() {
                return Stage::Waiting;
            }
        }
        let is_held = node.meta.annotations.iter().any(|(key, _)| key.starts_with(DELAY_DELETION));
        if is_held && self.emptied.is_some_and(|since| !has_passed(now, since, LONGEST_DELAY)) {
            Stage::Waiting
        } else {
            Stage::Empty
        }
    }
}
