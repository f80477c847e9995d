//! When the next round is worth holding.

use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Cluster, SizedPod, Update};
use crate::nodes::timers::after;
use crate::object::offer::Offer;
use crate::object::{Kind, Node};

/// Even with no change seen, a round is held this often, for the few answers that only time changes.
const LONGEST_REST: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Until when a round would find nothing new; `None` once anything has changed.
    rests_until: Option<Timestamp>,
    /// When the changes that could wait have waited long enough.
    look_by: Option<Timestamp>,
}

impl Pace {
    /// Notes a round, which has seen every change so far.
    pub(super) fn rest(&mut self, now: Timestamp) {
        *self = Self { rests_until: Some(after(now, LONGEST_REST)), look_by: None };
    }

    pub(super) fn rest_at_most(&mut self, until: Option<Timestamp>) {
        self.rests_until = self.rests_until.map(|rest| until.map_or(rest, |until| until.min(rest)));
    }

    /// Notes a change that cannot wait.
    pub(super) fn note_change(&mut self) {
        self.rests_until = None;
    }

    /// Notes a change that can.
    pub(super) fn look_within(&mut self, now: Timestamp, patience: Duration) {
        self.look_by = Some(after(now, patience).min(self.look_by.unwrap_or(Timestamp::MAX)));
    }

    pub(super) fn has_changed(&self) -> bool {
        self.rests_until.is_none()
    }

    /// `can_wait` is asked only if there are changes whose patience has not run out.
    pub(super) fn is_resting(&self, now: Timestamp, can_wait: impl FnOnce() -> bool) -> bool {
        self.rests_until.is_some_and(|until| now < until) && self.look_by.is_none_or(|by| now < by && can_wait())
    }
}

/// Whether a change is only to a pod's size, a node's offer or a borrower.
pub(super) fn is_load(cluster: &Cluster, update: &Update) -> bool {
    match update {
        Update::Pod { before, after: Some(pod) } => {
            let is_same_but_for_size = |(was, _): &(Arc<SizedPod>, _)| {
                (&was.node, was.meta.deleted, was.status.ready_since, was.status.phase)
                    == (&pod.node, pod.meta.deleted, pod.status.ready_since, pod.status.phase)
                    && (&was.meta.labels, &was.meta.annotations) == (&pod.meta.labels, &pod.meta.annotations)
            };
            cluster.is_borrower(pod) || (pod.node.is_some() && before.as_ref().is_some_and(is_same_but_for_size))
        }
        Update::Pod { before: Some((pod, _)), after: None } => cluster.is_borrower(pod),
        Update::Node { before: Some(was), after: Some(is), .. } => {
            let [mut was, mut is] = [was, is].map(|node| Node::clone(node));
            [&mut was, &mut is].into_iter().for_each(|node| Offer::default().write_to(node, cluster.lent_resources()));
            was == is
        }
        Update::Other(Kind::Workload(kind), key) => cluster
            .catalog()
            .workload(*kind, key)
            .is_some_and(|it| cluster.lent_resources().is_borrower(&it.template.spec)),
        _ => false,
    }
}
