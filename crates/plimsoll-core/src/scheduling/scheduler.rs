//! The scheduler's state, and the steps that its parts share.

use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::binds::Binds;
use super::earmarks::Earmarks;
use super::gangs::Waiting;
use super::queue::Queue;
use super::statuses::Statuses;
use super::{Attempt, Backoff, Change, Wake};
use crate::cluster::{SizedPod, Tenure};
use crate::event::{Event, Reference};
use crate::model::Model;
use crate::moves::Notice;
use crate::object::{Name, ObjectKey, Pod, Unscheduled};
use crate::scheduling::writes::{StatusWrite, Write};
use crate::scheduling::{Context, Outbox};

/// Follows each pending pod from its arrival until the API server shows it on a node.
///
/// `observe` takes in changes, `attempt` makes decisions, and `binds` sees each decision through.
#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    pub(super) queue: Queue,
    pub(super) binds: Binds,
    pub(super) waiting: Waiting,
    pub(super) earmarks: Earmarks,
    /// One decision on a gang is an attempt for each of its members. These have yet to be handed out.
    pub(super) decided: VecDeque<Attempt>,
    pub(super) statuses: Statuses,
    pub(crate) keeps_scores: bool,
    pub(crate) is_beside_karpenter: bool,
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
    /// The removal of their scheduling gates, or the making of their resource claims.
    pub gated: usize,
    /// Their volumes or devices, or confirmation of their binding.
    pub binding: usize,
    /// The unschedulable ones, by profile and by each plugin that refused them.
    pub by_plugin: BTreeMap<(Name, &'static str), usize>,
}

impl Scheduler {
    pub(crate) fn new(backoff: Backoff) -> Self {
        Self { queue: Queue::new(backoff), ..Self::default() }
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.chase_binds(cx);
        self.follow_claims(cx);
        self.queue.release_due(cx.time());
        self.statuses.tick(cx.model, cx.outbox);
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        [self.queue.next_deadline(), self.binds.next_deadline(), self.waiting.deadlines.next(), self.statuses.due]
            .into_iter()
            .flatten()
            .min()
    }

    /// Follows what has happened to held room.
    pub(crate) fn take_notices(&mut self, cx: &mut Context) {
        for notice in cx.moves.reservations.notices.drain(..) {
            match notice {
                Notice::Freed(pod) => self.wake(cx.model, Change::PodLeft(&pod)),
                Notice::Due(key) => self.queue.hurry(&key),
                Notice::Postponed(key, Some(until)) => self.queue.postpone(&key, until),
                Notice::Postponed(key, None) => self.queue.resume(&key),
            }
        }
    }

    pub(crate) fn stand_down(&mut self, cx: &mut Context) {
        self.binds.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.release(cx, key));
        self.take_notices(cx);
        self.binds.claims.stand_down(cx.model.cluster_mut());
        self.queue.restart();
        self.decided.clear();
        self.statuses.writes.clear();
    }

    pub(crate) fn write_status(&mut self, write: StatusWrite) {
        self.statuses.ask(write);
    }

    pub(crate) fn poll_status(&mut self) -> Option<StatusWrite> {
        self.statuses.writes.pop_first().map(|(_, write)| write)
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

    /// Takes back the seat of a pod that is not bound, and lets others try for it.
    pub(super) fn release(&mut self, cx: &mut Context, key: &ObjectKey) {
        self.binds.remove(key);
        cx.moves.reservations.release(cx.model.cluster_mut(), key);
        self.take_notices(cx);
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
        woken.iter().for_each(|key| self.wake_pod(model, key));
    }

    pub(super) fn wake_pod(&mut self, model: &Model, key: &ObjectKey) {
        // Held room stands idle while its pod backs off.
        if model.cluster().seat(key).is_some_and(|seat| seat.tenure == Tenure::Held) {
            self.queue.hurry(key)
        } else {
            self.queue.wake(key)
        }
    }

    /// Gives up on a decision that could not be carried out, and tries the pod again after its back-off.
    pub(super) fn fail(&mut self, cx: &mut Context, key: &ObjectKey, message: String) {
        self.release(cx, key);
        self.queue.back_off(key, cx.model.cluster().now());
        if let Some(pod) = cx.model.cluster().pod(key) {
            report_unscheduled(cx.outbox, pod, Unscheduled { reason: "SchedulerError".into(), message }, None);
        }
    }
}

/// Tells the pod's owner why it has no node, unless its status says so already.
pub(super) fn report_unscheduled(outbox: &mut Outbox, pod: &Arc<SizedPod>, why: Unscheduled, nominated: Option<Name>) {
    outbox.tell(failed_scheduling(pod, why.message.clone()));
    if pod.status.unscheduled.as_deref() != Some(&why) || pod.status.nominated_node != nominated {
        outbox.ask(Write::MarkUnscheduled { pod: pod.clone(), why, nominated });
    }
}

pub(super) fn failed_scheduling(pod: &Pod, note: String) -> Event {
    Event::warning(Reference::pod(pod), "FailedScheduling", "Scheduling", note).by_scheduler_of(pod)
}

/// How long room is held for a preemptor: until its victims' grace periods are over, and a minute for the kubelet.
pub(super) fn time_to_vacate<'a>(victims: impl Iterator<Item = &'a Arc<SizedPod>>) -> SignedDuration {
    let grace = victims.map(|victim| victim.spec.grace_seconds.unwrap_or(30)).max().unwrap_or(0);
    SignedDuration::from_secs(grace.saturating_add(60))
}
