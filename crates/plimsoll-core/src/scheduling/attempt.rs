//! One attempt to place one pod.

use itertools::Itertools;
use std::sync::Arc;

use super::owners::Owner;
use super::queue::{Obstacle, urgent_since};
use super::scheduler::{report_unscheduled, time_to_vacate};
use super::{Change, Diagnosis, Gang, NoPreemption, NodeScores, Scheduler, steering};
use crate::cluster::{NodeId, SizedPod, Tenure};
use crate::deadlines::after;
use crate::event::{Event, Reference};
use crate::model::Placement;
use crate::moves::Origin;
use crate::object::{Name, ObjectKey, Unscheduled};
use crate::scheduling::Context;
use crate::scheduling::writes::{Binding, Write};

/// What came of trying to place a pod. The writes that follow from it are [`Action`](crate::engine::Action)s.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The pod.
    pub pod: Arc<SizedPod>,
    /// What was decided.
    pub outcome: Outcome,
    /// Every feasible node's scores, after [`Engine::keep_scores`](crate::engine::Engine::keep_scores).
    pub scores: Option<Vec<NodeScores>>,
}

/// A scheduling decision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The pod has a seat on the node of this name.
    Placed(Name),
    /// It will have one once these pods are gone.
    Preempting(Vec<ObjectKey>),
    /// It waits, for this reason.
    Unschedulable(String),
}

/// The bounds of an attempt's filtering, scoring and search for victims, cache repair included. That is the span which
/// kube-scheduler times as its algorithm; the queue comes before it, and taking the seat after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Judging {
    /// A pod has been taken from the queue.
    Begins,
    /// Its fate is decided.
    Ends,
}

enum Decision {
    Fits(NodeId),
    Preempts(Diagnosis, Placement),
    GivesWay(Owner),
    Waits(Diagnosis, NoPreemption),
}

impl Scheduler {
    pub(crate) fn attempt(&mut self, cx: &mut Context, on_judging: &mut dyn FnMut(Judging)) -> Option<Attempt> {
        if let Some(attempt) = self.decided.pop_front() {
            return Some(attempt);
        }
        let key = self.queue.pop(cx.model)?;
        let pod = cx.model.cluster().pod(&key)?.clone();
        on_judging(Judging::Begins);
        steering::report_conflict(cx.model, cx.outbox, &pod);
        if let Some(gang) = cx.model.gang(&pod) {
            self.attempt_gang(cx, &pod, &gang);
            on_judging(Judging::Ends);
            return self.decided.pop_front();
        }
        let held = cx.model.cluster_mut().unplace(&key).map(|seat| seat.node);
        let scores = self.keeps_scores.then(|| cx.model.explain(&pod));

        let decision = match cx.model.choose_near(&pod, held).or_else(|| self.backfill(cx, &pod)) {
            Some(node) => Decision::Fits(node),
            None => self.make_room(cx, &pod, held),
        };
        on_judging(Judging::Ends);
        let (outcome, node) = match decision {
            Decision::Fits(node) => (self.seat(cx, &pod, node), Some(node)),
            Decision::Preempts(diagnosis, placement) => {
                let node = placement.node;
                (self.preempt(cx, &diagnosis, placement), Some(node))
            }
            Decision::GivesWay(owner) => {
                cx.moves.reservations.forget(&key);
                self.give_way(cx, &pod, &owner);
                (Outcome::Unschedulable(owner.to_string()), None)
            }
            Decision::Waits(diagnosis, why) => {
                let still_held = held.filter(|_| why == NoPreemption::UNDER_WAY);
                let still_held = still_held.or_else(|| self.earmark_alone(cx, &pod, held));
                (self.wait(cx, &pod, &diagnosis, &why, still_held), still_held)
            }
        };
        if held.is_some() && held != node {
            self.wake(cx.model, Change::PodLeft(&pod));
        }
        Some(Attempt { pod, outcome, scores })
    }

    /// For a pod that fits nowhere as things stand: takes room held for lesser pods, or else looks for victims.
    fn make_room(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, held: Option<NodeId>) -> Decision {
        let lesser = self.lesser_holds(cx, pod);
        let under_way = held
            .zip(cx.moves.reservations.origin(pod.key()))
            .is_some_and(|(node, hold)| hold.is_under_way(cx.model.cluster(), node));
        let is_promise = matches!(cx.moves.reservations.origin(pod.key()), Some(Origin::Promise));
        let decision = cx.model.trial(|model| {
            model.unplace_all(&lesser);
            if let Some(node) = (!lesser.is_empty()).then(|| model.choose_near(pod, held)).flatten() {
                return Decision::Fits(node);
            }
            let diagnosis = model.diagnose(pod, &model.cluster().node_set().clone());
            // A promised node may still be starting up, but a nominated one that is closed to the pod stays closed.
            if under_way && (is_promise || held.is_some_and(|node| diagnosis.curable().contains(node))) {
                return Decision::Waits(diagnosis, NoPreemption::UNDER_WAY);
            }
            match model.preemption(pod, &diagnosis) {
                Ok(preemption) => Decision::Preempts(diagnosis, Placement::preempted(pod, preemption)),
                Err(why) => Decision::Waits(diagnosis, why),
            }
        });
        let placements = [match &decision {
            Decision::Fits(node) => Placement::free(pod, *node),
            Decision::Preempts(_, placement) => placement.clone(),
            Decision::GivesWay(_) | Decision::Waits(..) => return decision,
        }];
        let displaced = cx.model.in_the_way(&placements, &lesser);
        if let Some(owner) = self.owner_of(cx.model, &placements, &displaced) {
            return Decision::GivesWay(owner);
        }
        self.displace(cx, &displaced);
        decision
    }

    pub(super) fn seat(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, node: NodeId) -> Outcome {
        cx.moves.reservations.forget(pod.key());
        self.earmarks.see_seated(pod, cx.time());
        cx.model.place(pod, node, Tenure::Assumed);
        self.start_bind(cx, pod);
        self.wake(cx.model, Change::PodPlaced(pod));
        Outcome::Placed(cx.model.cluster().node_name(node).clone())
    }

    fn preempt(&mut self, cx: &mut Context, diagnosis: &Diagnosis, placement: Placement) -> Outcome {
        let Placement { ref pod, node, victims, .. } = placement;
        let until = after(cx.time(), time_to_vacate(victims.iter()));
        cx.moves.reservations.hold(cx.model, pod, node, Origin::Preemption(victims.clone()), until);
        let outcome = Outcome::Preempting(victims.iter().map(|victim| victim.key().clone()).collect());
        let preemptor = Binding::new(pod, cx.cluster().node_name(node));
        self.park(cx, pod, diagnosis, diagnosis.to_string());
        victims.iter().for_each(|victim| cx.outbox.tell(preempted(victim, &preemptor)));
        cx.outbox.ask(Write::Preempt { preemptor, victims });
        outcome
    }

    /// A pod with several devices can starve as a gang can. Returns the node that is earmarked for it.
    fn earmark_alone(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, held: Option<NodeId>) -> Option<NodeId> {
        if pod.devices() < 2 || pod.gang().is_some() {
            return None;
        }
        if let (Some(node), Some(Origin::Earmark)) = (held, cx.moves.reservations.origin(pod.key())) {
            cx.moves.reservations.hold(cx.model, pod, node, Origin::Earmark, None);
        }
        self.earmark(cx, &Gang::of_all(pod.key().clone(), vec![pod.clone()]));
        cx.cluster().seat(pod.key()).map(|seat| seat.node)
    }

    fn wait(
        &mut self,
        cx: &mut Context,
        pod: &Arc<SizedPod>,
        diagnosis: &Diagnosis,
        why: &NoPreemption,
        still_held: Option<NodeId>,
    ) -> Outcome {
        let message = match (still_held, cx.moves.reservations.origin(pod.key())) {
            (Some(node), Some(Origin::Promise | Origin::Earmark)) => {
                format!("{diagnosis} Room is held for the pod on node {}.", cx.model.cluster().node_name(node))
            }
            _ if diagnosis.error().is_some() => diagnosis.to_string(),
            _ => format!("{diagnosis} {why}").trim_end().to_owned(),
        };
        match still_held {
            Some(_) if cx.cluster().is_earmarked(pod.key()) => {}
            Some(node) => cx.model.place(pod, node, Tenure::Held),
            None => drop(cx.moves.reservations.forget(pod.key())),
        }
        self.park(cx, pod, diagnosis, message.clone());
        Outcome::Unschedulable(message)
    }

    fn park(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, diagnosis: &Diagnosis, message: String) {
        let plugins = diagnosis.rejections.iter().map(|rejection| rejection.plugin).dedup().collect();
        match diagnosis.error() {
            Some(_) => self.park_as(cx, pod, plugins, Unscheduled { reason: "SchedulerError".into(), message }),
            None => self.park_behind(cx, pod, plugins, message),
        }
    }

    /// Sets a pod aside until one of these plugins wakes it.
    pub(super) fn park_behind(
        &mut self,
        cx: &mut Context,
        pod: &Arc<SizedPod>,
        plugins: Vec<&'static str>,
        message: String,
    ) {
        let reason = self.reason_for_waiting(cx.cluster(), pod, &plugins).into();
        self.park_as(cx, pod, plugins, Unscheduled { reason, message });
    }

    fn park_as(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, plugins: Vec<&'static str>, why: Unscheduled) {
        let cluster = cx.model.cluster();
        self.untie(cluster, pod, &plugins);
        let obstacle = Obstacle { profile: cx.model.profiles().judge(pod).name().clone(), plugins };
        self.queue.park(pod.key(), obstacle, cluster.now());
        if let Some(since) = self.earmarks.starved_since(cluster, pod) {
            // A node that comes free is offered to it first.
            self.queue.rank(pod.key(), urgent_since(since));
        }

        let nominated = cluster
            .seat(pod.key())
            .filter(|_| matches!(cx.moves.reservations.origin(pod.key()), Some(Origin::Preemption(_) | Origin::Gang)));
        let nominated = nominated.map(|seat| cluster.node_name(seat.node).clone());
        report_unscheduled(cx.outbox, pod, why, nominated);
    }
}

fn preempted(victim: &SizedPod, Binding { pod, node, .. }: &Binding) -> Event {
    let note = format!("Preempted by pod {} on node {node}", pod.meta.uid);
    let event = Event::normal(Reference::pod(victim), "Preempted", "Preempting", note).by_scheduler_of(pod);
    Event { related: Some(Box::new(Reference::pod(pod))), ..event }
}
