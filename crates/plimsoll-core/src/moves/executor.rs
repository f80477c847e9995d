//! Making moves: hold the room, pay the budget, ask until each pod has left, and let go of what is not needed.

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Move, Moves, Origin, Pinned, Rescheduler, Reservations, Snapshot, SurgeAction, assume, is_detached, placeholder_key,
};
use crate::cluster::{Cluster, SizedPod, Update};
use crate::deadlines::{after, has_passed};
use crate::disruption::Spender;
use crate::event::{Event, Reference};
use crate::model::Model;
use crate::object::{Name, ObjectKey};

pub(super) const RETRY: Duration = Duration::from_secs(5);
/// The pace while all that is left waits for the disruption budget.
const SLOW_RETRY: Duration = Duration::from_secs(20);

/// What pods are moved for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// To remove this node.
    Drain(Name),
    /// To give a pod of this scaler its size.
    Resize(ObjectKey),
    /// To start a gang again as a whole.
    Requeue,
}

/// What the driver is to do.
#[derive(Debug)]
pub(crate) enum Step {
    Evict { pod: Arc<SizedPod>, grace: Duration, purpose: Purpose },
    Surge(SurgeAction),
    Tell(Event),
}

/// How the moves for one purpose stand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Running,
    OutOfBudget,
    Failed(String),
}

#[derive(Debug, Default)]
pub(super) struct Executor {
    operations: BTreeMap<Purpose, Operation>,
    steps: Vec<Step>,
}

#[derive(Debug)]
struct Operation {
    /// The pods that have yet to leave.
    moves: Vec<Move>,
    /// When each pod that the budget has paid for was last asked to leave.
    asked: FxHashMap<ObjectKey, Timestamp>,
    /// When to look again; `None` until its proposer says that the pods may go, and once it has failed.
    due: Option<Timestamp>,
    /// When it last got any further.
    advanced: Timestamp,
    progress: Progress,
    last_refusal: Option<String>,
}

/// For controllers.
impl Moves {
    /// Holds the room that these moves count on. They wait for [`Self::proceed`].
    pub(crate) fn reserve(&mut self, model: &mut Model, purpose: Purpose, moves: Vec<Move>) {
        self.end(model.cluster_mut(), &purpose);
        moves.iter().for_each(|it| hold(&mut self.reservations, model, it));
        let (asked, advanced, progress) = (FxHashMap::default(), model.cluster().now(), Progress::Running);
        let operation = Operation { moves, asked, due: None, advanced, progress, last_refusal: None };
        self.executor.operations.insert(purpose, operation);
    }

    /// Lets the pods go, and says how that stands.
    pub(crate) fn proceed(&mut self, model: &mut Model, purpose: &Purpose) -> Progress {
        if self.executor.operations.get(purpose).is_some_and(|it| it.due.is_none() && it.progress == Progress::Running)
        {
            self.advance(model, purpose);
        }
        self.executor.operations.get(purpose).map_or(Progress::Running, |it| it.progress.clone())
    }

    /// Asks no more. Only the successors of pods that it has moved keep their room.
    pub(crate) fn end(&mut self, cluster: &mut Cluster, purpose: &Purpose) {
        let Some(operation) = self.executor.operations.remove(purpose) else { return };
        for it in
            operation.moves.iter().filter(|it| it.original(cluster).is_some() || !operation.has_asked(it)).collect_vec()
        {
            self.reservations.release(cluster, &placeholder_key(it.pod.key()));
        }
    }

    /// Asks a pod once to leave, at no cost to the budget: it needs no other place, or has no work to lose.
    pub(crate) fn dismiss(&mut self, pod: &Arc<SizedPod>, purpose: Purpose) {
        self.executor.steps.push(Step::Evict { pod: pod.clone(), grace: self.policy.grace(pod), purpose });
    }

    pub(crate) fn eviction_refused(&mut self, purpose: &Purpose, pod: &ObjectKey, why: &str) {
        if let Some(operation) = self.executor.operations.get_mut(purpose) {
            operation.last_refusal = Some(format!("pod {pod} was not evicted: {why}"));
        }
    }

    /// The moves for a purpose that have yet to be made, each with whether the budget has paid for it.
    pub(crate) fn remaining(&self, purpose: &Purpose) -> impl Iterator<Item = (&Move, bool)> {
        let operation = self.executor.operations.get(purpose).into_iter();
        operation.flat_map(|operation| operation.moves.iter().map(|it| (it, operation.has_asked(it))))
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let operations = &self.executor.operations;
        let drained = |purpose: &Purpose| if let Purpose::Drain(node) = purpose { Some(node.clone()) } else { None };
        Snapshot {
            policy: self.policy.clone(),
            replacements: self.replacements.clone(),
            under_way: operations.values().flat_map(|it| it.moves.iter().cloned()).collect(),
            draining: operations.keys().filter_map(drained).collect(),
        }
    }
}

/// For the engine.
impl Moves {
    pub(crate) fn observe(&mut self, model: &mut Model, update: &Update) {
        self.reservations.observe(model, update);
        let Some(reattached) = self.surges.observe(model.cluster(), update) else { return };
        for operation in self.executor.operations.values_mut().filter(|it| it.asked.contains_key(reattached)) {
            operation.fail(format!("the replacement of pod {reattached} did not take over"));
        }
    }

    pub(crate) fn tick(&mut self, model: &mut Model) {
        let now = model.cluster().now();
        self.reservations.expire(model.cluster_mut());
        self.surges.tick(model.cluster(), self.budget.is_paused(), &mut self.executor.steps);
        let due = self.executor.operations.iter().filter(|(_, it)| it.due.is_some_and(|due| due <= now));
        due.map(|(purpose, _)| purpose.clone()).collect_vec().iter().for_each(|purpose| self.advance(model, purpose));
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        let operations = self.executor.operations.values().filter_map(|it| it.due);
        operations.chain(self.reservations.deadlines.next()).chain(self.surges.due).min()
    }

    pub(crate) fn take_steps(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.executor.steps)
    }

    /// Forgets all that the next leader will work out for itself. Nominations stay: they are in the pods' status.
    pub(crate) fn stand_down(&mut self, cluster: &mut Cluster) {
        self.executor = Executor::default();
        let own = self.reservations.keys(|origin| matches!(origin, Origin::Promise | Origin::Successor(_)));
        own.iter().for_each(|key| self.reservations.release(cluster, key));
    }

    fn advance(&mut self, model: &mut Model, purpose: &Purpose) {
        let snapshot = self.snapshot();
        let Some(mut operation) = self.executor.operations.remove(purpose) else { return };
        if let Err(why) = self.try_advance(model, purpose, &mut operation, &snapshot) {
            operation.fail(why);
        }
        let is_over = operation.due.is_none();
        self.executor.operations.insert(purpose.clone(), operation);
        // A drain has more to do, and ends its own operation.
        if is_over && !matches!(purpose, Purpose::Drain(_)) {
            self.end(model.cluster_mut(), purpose);
        }
    }

    fn try_advance(
        &mut self,
        model: &mut Model,
        purpose: &Purpose,
        operation: &mut Operation,
        snapshot: &Snapshot,
    ) -> Result<(), String> {
        let (now, pods) = (model.cluster().now(), model.cluster().bound_pods());
        for gone in operation.moves.extract_if(.., |it| it.original(model.cluster()).is_none()).collect_vec() {
            operation.advanced = now;
            if operation.asked.remove(gone.pod.key()).is_none() {
                self.reservations.release(model.cluster_mut(), &placeholder_key(gone.pod.key()));
            }
        }
        // A surge has a deadline of its own.
        if operation.asked.is_empty() || operation.moves.iter().any(|it| is_surging(it, model.cluster())) {
            operation.advanced = now;
        } else if has_passed(now, operation.advanced, self.policy.max_eviction_time) {
            return Err(operation.last_refusal.take().unwrap_or_else(|| "its pods were not evicted in time".into()));
        }
        if self.budget.is_paused() {
            return Err("disruptions are paused".into());
        }
        let is_drain = matches!(purpose, Purpose::Drain(_));
        if is_drain && (!operation.asked.is_empty() || self.budget.moves_left_to_drain(now, pods) > 0) {
            self.find_room_again(model, operation, snapshot).map_err(|pinned| pinned.to_string())?;
        }
        let spender = if is_drain { Spender::Nodes } else { Spender::Workloads };
        for it in &operation.moves {
            let cluster = model.cluster();
            let Some(pod) = it.original(cluster).filter(|pod| !is_detached(pod)) else { continue };
            self.policy.fate(pod, cluster).map_err(|why| Pinned(pod.key().clone(), why).to_string())?;
            let is_first = !operation.has_asked(it);
            if is_first
                && ((it.surges && self.is_replacing_sibling(operation, it))
                    || self.budget.spend(now, spender, pods).is_err())
            {
                continue;
            }
            operation.asked.insert(pod.key().clone(), now);
            // A StatefulSet makes the replacement only once the pod is gone.
            self.reservations.await_successor(pod.key(), after(now, self.policy.grace(pod) + Reservations::PATIENCE));
            if let (Purpose::Drain(node), true) = (purpose, is_first) {
                let how = if it.surges { "replaced, and then evicted," } else { "evicted" };
                let note = format!("the pod is {how} so that node {node} can be removed");
                self.executor.steps.push(Step::Tell(Event::normal(
                    Reference::pod(pod),
                    "ScaleDown",
                    "ScaleDown",
                    note,
                )));
            }
            match it.surges {
                true => self.executor.steps.extend(SurgeAction::detach(pod, cluster).map(Step::Surge)),
                false => self.dismiss(pod, purpose.clone()),
            }
        }
        let is_waiting = operation.asked.is_empty() && !operation.moves.is_empty();
        operation.progress = if is_waiting { Progress::OutOfBudget } else { Progress::Running };
        operation.due = (!operation.moves.is_empty()).then(|| after(now, if is_waiting { SLOW_RETRY } else { RETRY }));
        Ok(())
    }

    /// A Deployment has one extra pod at a time, so that its ready pods can be counted.
    fn is_replacing_sibling(&self, operation: &Operation, of: &Move) -> bool {
        let mut all = self.executor.operations.values().chain([operation]);
        all.any(|it| {
            it.moves.iter().any(|other| it.has_asked(other) && other.pod.meta.controller == of.pod.meta.controller)
        })
    }

    /// A drain can take long, so each eviction first checks that all its pods still have a place.
    fn find_room_again(
        &mut self,
        model: &mut Model,
        operation: &mut Operation,
        snapshot: &Snapshot,
    ) -> Result<(), Pinned> {
        let mut moves = operation.moves.iter().filter(|it| !is_surging(it, model.cluster())).cloned().collect_vec();
        let Some(from) = moves.first().and_then(|it| model.cluster().seat(it.pod.key())).map(|seat| seat.node) else {
            return Ok(());
        };
        model.trial(|model| {
            let mut rescheduler = Rescheduler::new(model.cluster(), snapshot);
            for it in moves.iter().filter(|it| it.needs_room) {
                let weighed = it.original(model.cluster()).map(|pod| rescheduler.weigh(model.cluster(), pod, from));
                weighed.transpose().map_err(|why| Pinned(it.pod.key().clone(), why))?;
                rescheduler.preferred.extend(it.to.clone().map(|to| (it.pod.key().clone(), to)));
                model.cluster_mut().unplace(&placeholder_key(it.pod.key()));
            }
            assume(model, self.executor.operations.values().flat_map(|other| &other.moves));
            rescheduler.relocate(model, from, &mut moves)
        })?;
        for found in moves {
            let held = model
                .cluster()
                .seat(&placeholder_key(found.pod.key()))
                .map(|seat| model.cluster().node_name(seat.node));
            if held != found.to.as_ref() {
                hold(&mut self.reservations, model, &found);
            }
            operation
                .moves
                .iter_mut()
                .filter(|it| it.pod.key() == found.pod.key())
                .for_each(|it| it.to.clone_from(&found.to));
        }
        Ok(())
    }
}

impl Operation {
    fn has_asked(&self, it: &Move) -> bool {
        self.asked.contains_key(it.pod.key())
    }

    fn fail(&mut self, why: String) {
        (self.progress, self.due) = (Progress::Failed(why), None);
    }
}

fn is_surging(it: &Move, cluster: &Cluster) -> bool {
    it.original(cluster).is_some_and(|pod| is_detached(pod))
}

/// The room is held as long as the operation lasts. A replacement that returns to the pod's own node has the pod's.
fn hold(reservations: &mut Reservations, model: &mut Model, it: &Move) {
    let to = it
        .to
        .as_ref()
        .filter(|to| it.surges || it.original(model.cluster()).is_some_and(|pod| pod.node.as_ref() != Some(to)));
    if let Some(node) = to.and_then(|name| model.cluster().node_id(name)) {
        reservations.hold_for_successor(model, &it.pod, node, None);
    }
}
