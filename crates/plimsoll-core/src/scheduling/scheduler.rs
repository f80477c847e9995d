//! The scheduler's state, and the steps that its parts share.

use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::binds::Binds;
use super::gangs::Waiting;
use super::holds::{Hold, Holds};
use super::queue::Queue;
use super::statuses::Statuses;
use super::{Attempt, Backoff, Change, Wake};
use crate::cluster::{NodeId, SizedPod, Tenure};
use crate::engine::{Action, Event, Outbox, Reference};
use crate::model::Model;
use crate::object::{Kind, Name, ObjectKey, Pod, Unscheduled};

/// Follows each pending pod from its arrival until the API server shows it on a node.
///
/// `observe` takes in changes, `attempt` makes decisions, and `binds` sees each decision through.
#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    pub(super) queue: Queue,
    pub(super) holds: Holds,
    pub(super) binds: Binds,
    pub(super) waiting: Waiting,
    /// One decision on a gang is an attempt for each of its members. These have yet to be handed out.
    pub(super) decided: VecDeque<Attempt>,
    pub(super) statuses: Statuses,
    pub(crate) keeps_scores: bool,
}

/// How many pods wait, by what they wait for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// Their turn.
    pub active: usize,
    /// The end of their back-off.
    pub backing_off: usize,
    /// A change in the cluster.
    pub unschedulable: usize,
    /// The removal of their scheduling gates.
    pub gated: usize,
    /// Their volumes, or confirmation of their binding.
    pub binding: usize,
    /// The unschedulable ones, by profile and by each plugin that refused them.
    pub by_plugin: BTreeMap<(Name, &'static str), usize>,
}

impl Scheduler {
    pub(crate) fn new(backoff: Backoff) -> Self {
        Self { queue: Queue::new(backoff), ..Self::default() }
    }

    pub(crate) fn tick(&mut self, model: &mut Model, outbox: &mut Outbox) {
        let now = model.cluster().now();
        self.review_gangs(model);
        while let Some(key) = self.holds.deadlines.pop_due(now) {
            self.release(model, &key);
            self.queue.hurry(&key);
        }
        self.chase_binds(model, outbox);
        self.queue.release_due(now);
        self.statuses.tick(model, outbox);
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        [
            self.queue.next_deadline(),
            self.holds.deadlines.next(),
            self.binds.next_deadline(),
            self.waiting.deadlines.next(),
            self.statuses.due,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Keeps room on a node for a pending pod until it binds or the time has passed.
    /// Returns false for a pod that is not Plimsoll's to place, or that already has a seat.
    pub(crate) fn promise(&mut self, model: &mut Model, key: &ObjectKey, node: NodeId, until: Timestamp) -> bool {
        let unseated = model.cluster().pod(key).filter(|_| model.cluster().seat(key).is_none());
        let Some(pod) = unseated.filter(|pod| model.profiles().serves(pod) && !pod.is_terminating()).cloned() else {
            return false;
        };
        self.hold(model, &pod, node, Hold::Promise, until);
        self.queue.hurry(key);
        true
    }

    /// Leaves a pod unplaced while it is being changed: until [`Self::resume`], or this time at the latest.
    pub(crate) fn postpone(&mut self, key: &ObjectKey, until: Timestamp) {
        self.queue.postpone(key, until);
    }

    pub(crate) fn resume(&mut self, key: &ObjectKey) {
        self.queue.resume(key);
    }

    pub(crate) fn stand_down(&mut self, model: &mut Model) {
        let promised = self.holds.keys().filter(|key| matches!(self.holds.get(key), Some(Hold::Promise)));
        // Nominations stay: they are in the pods' status, so the next leader honours them too.
        for key in self.binds.keys().chain(promised).cloned().collect::<Vec<_>>() {
            self.release(model, &key);
        }
        self.queue.restart();
        self.decided.clear();
    }

    pub(crate) fn pending(&self) -> Pending {
        let lengths = self.queue.lengths();
        let mut by_plugin = BTreeMap::new();
        for (obstacle, pods) in self.queue.parked() {
            for &plugin in &obstacle.plugins {
                *by_plugin.entry((obstacle.profile.clone(), plugin)).or_default() += pods.len();
            }
        }
        Pending {
            active: lengths.active,
            backing_off: lengths.backing_off,
            unschedulable: lengths.parked,
            gated: lengths.gated,
            binding: self.binds.keys().count(),
            by_plugin,
        }
    }

    pub(super) fn hold(&mut self, model: &mut Model, pod: &Arc<SizedPod>, node: NodeId, hold: Hold, until: Timestamp) {
        model.place(pod, node, Tenure::Held);
        self.holds.insert(pod, hold, until);
    }

    /// Takes back the seat of a pod that is not bound, and lets others try for it.
    pub(crate) fn release(&mut self, model: &mut Model, key: &ObjectKey) {
        let hold = self.holds.remove(key);
        self.binds.remove(key);
        let cluster = model.cluster_mut();
        if let Some(pod) = cluster.pod(key).filter(|pod| pod.node.is_none()).cloned()
            && cluster.unplace(key).is_some()
        {
            if matches!(hold, Some(Hold::Vacancy(_))) {
                cluster.remove(Kind::Pod, key);
            }
            self.wake(model, Change::PodLeft(&pod));
        }
    }

    /// Wakes the parked pods that a change could help, in the judgement of the plugins that refused them.
    pub(crate) fn wake(&mut self, model: &Model, change: Change<'_>) {
        let mut woken = Vec::new();
        for (obstacle, pods) in self.queue.parked() {
            let profile = model.profiles().named(&obstacle.profile);
            for plugin in obstacle.plugins.iter().filter_map(|name| profile?.plugin_named(name)) {
                match (plugin.wakes(change), change) {
                    (Wake::Nobody, _) => {}
                    (Wake::Those(helped), Change::PodPlaced(changed) | Change::PodLeft(changed)) => {
                        let is_helped = |key: &&ObjectKey| model.cluster().pod(key).is_some_and(|p| helped(p, changed));
                        woken.extend(pods.iter().filter(is_helped).cloned());
                    }
                    _ => woken.extend(pods.iter().cloned()),
                }
            }
        }
        woken.iter().for_each(|key| self.wake_pod(key));
    }

    pub(super) fn wake_pod(&mut self, key: &ObjectKey) {
        // Held room stands idle while its pod backs off.
        if self.holds.get(key).is_some() { self.queue.hurry(key) } else { self.queue.wake(key) }
    }

    /// Gives up on a decision that could not be carried out, and tries the pod again after its back-off.
    pub(super) fn fail(&mut self, model: &mut Model, outbox: &mut Outbox, key: &ObjectKey, message: String) {
        self.release(model, key);
        self.queue.back_off(key, model.cluster().now());
        if let Some(pod) = model.cluster().pod(key) {
            report_unscheduled(outbox, pod, Unscheduled { reason: "SchedulerError".into(), message }, None);
        }
    }
}

/// Tells the pod's owner why it has no node, unless its status says so already.
pub(super) fn report_unscheduled(outbox: &mut Outbox, pod: &Arc<SizedPod>, why: Unscheduled, nominated: Option<Name>) {
    outbox.push_back(failed_scheduling(pod, why.message.clone()));
    if pod.status.unscheduled.as_deref() != Some(&why) || pod.status.nominated_node != nominated {
        outbox.push_back(Action::MarkUnscheduled { pod: pod.clone(), why, nominated });
    }
}

pub(super) fn failed_scheduling(pod: &Pod, note: String) -> Action {
    Action::Event(Event::warning(Reference::pod(pod), "FailedScheduling", "Scheduling", note).by_scheduler_of(pod))
}

/// How long room is held for a preemptor: until its victims' grace periods are over, and a minute for the kubelet.
pub(super) fn time_to_vacate<'a>(victims: impl Iterator<Item = &'a Arc<SizedPod>>) -> SignedDuration {
    let grace = victims.map(|victim| victim.spec.grace_seconds.unwrap_or(30)).max().unwrap_or(0);
    SignedDuration::from_secs(grace.saturating_add(60))
}
