//! Requests that wait their turn: one for each subject, the most urgent first.

use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::ObjectKey;
use plimsoll_core::workloads::WorkloadAction;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::time::Duration;
use tokio::time::Instant;

use super::requests::kind;
use crate::live::pace::Pace;

/// The engine holds room for a resize a little longer than this, and then decides it again.
const RESIZE_EXPIRES: Duration = Duration::from_secs(20);

/// A kind of request, and the object that it is about.
pub(in crate::live) type Subject = (&'static str, ObjectKey);

pub(super) struct Queue {
    waiting: FxHashMap<Subject, (WorkloadAction, Instant)>,
    /// By falling urgency: what a pod's start waits for, other changes, and statuses.
    order: [VecDeque<Subject>; 3],
    /// A second request about the same subject could overtake the first.
    in_flight: FxHashSet<Subject>,
    statuses: Pace,
}

impl Default for Queue {
    fn default() -> Self {
        let (waiting, order, in_flight) = Default::default();
        Self { waiting, order, in_flight, statuses: Pace::of_reports() }
    }
}

impl Queue {
    /// Queues an action, in place of one about the same subject that has not been sent.
    pub(super) fn push(&mut self, mut action: WorkloadAction, cluster: &Cluster) {
        let (key, urgency) = match &action {
            WorkloadAction::Resize { pod, .. } => (pod, usize::from(cluster.seat(pod).is_some())),
            WorkloadAction::Scale { scaler, .. } => (scaler, 0),
            WorkloadAction::Evict { pod, .. } => (pod, 1),
            WorkloadAction::ReadScale { scaler, .. } | WorkloadAction::ReadHistory { scaler, .. } => (scaler, 1),
            WorkloadAction::UpdateStatus(update) => (&update.scaler, 2),
        };
        let subject = (kind(&action), key.clone());
        match (self.waiting.remove(&subject), &mut action) {
            (Some((WorkloadAction::UpdateStatus(unsent), _)), WorkloadAction::UpdateStatus(update))
                if unsent.uid == update.uid =>
            {
                update.previous = unsent.previous;
                update.learning_state = update.learning_state.take().or(unsent.learning_state);
            }
            (Some(_), _) => {}
            (None, _) => self.order[urgency].push_back(subject.clone()),
        }
        self.waiting.insert(subject, (action, Instant::now()));
    }

    /// The next action to send. It is in flight until [`Self::done`].
    pub(super) fn pop(&mut self) -> Option<(Subject, WorkloadAction)> {
        loop {
            let is_free = |subject: &Subject| !self.in_flight.contains(subject);
            let due = &mut self.order[..if self.statuses.next_free().is_some() { 2 } else { 3 }];
            let subject = due.iter_mut().find_map(|order| order.remove(order.iter().position(is_free)?))?;
            let (action, queued) = self.waiting.remove(&subject)?;
            if matches!(action, WorkloadAction::UpdateStatus(_)) {
                self.statuses.spend();
            }
            if !matches!(action, WorkloadAction::Resize { .. }) || queued.elapsed() < RESIZE_EXPIRES {
                self.in_flight.insert(subject.clone());
                return Some((subject, action));
            }
        }
    }

    /// When the next status may go, if only their pace holds it back.
    pub(super) fn next_status(&self) -> Option<Instant> {
        self.statuses.next_free().filter(|_| !self.order[2].is_empty())
    }

    pub(super) fn done(&mut self, subject: &Subject) {
        self.in_flight.remove(subject);
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::config::RateLimit;
    use plimsoll_core::workloads::{ScalerStatus, StatusUpdate};

    use super::*;

    fn status(previous: u32, replicas: u32, learning_state: Option<Vec<u8>>) -> WorkloadAction {
        let [previous, status] = [previous, replicas].map(|replicas| ScalerStatus { replicas, ..Default::default() });
        let (scaler, uid) = Default::default();
        WorkloadAction::UpdateStatus(Box::new(StatusUpdate { scaler, uid, status, previous, learning_state }))
    }

    #[test]
    fn statuses_wait_for_one_another_and_merge_without_losing_a_checkpoint() {
        let (mut queue, cluster) = (Queue::default(), Cluster::default());
        queue.push(status(0, 1, None), &cluster);
        let (first, _) = queue.pop().unwrap();
        queue.push(status(1, 2, Some(vec![7])), &cluster);
        queue.push(status(2, 3, None), &cluster);
        assert_eq!(queue.pop(), None);
        queue.done(&first);
        assert_eq!(queue.pop().unwrap().1, status(1, 3, Some(vec![7])));
    }

    #[test]
    fn a_flood_of_statuses_is_paced_and_holds_up_no_resize() {
        let (mut queue, cluster) = (Queue::default(), Cluster::default());
        queue.statuses = Pace::new(Some(RateLimit { qps: 0.001, burst: 1 }));
        queue.push(status(0, 1, None), &cluster);
        let (first, _) = queue.pop().unwrap();
        queue.done(&first);
        queue.push(status(1, 2, None), &cluster);
        assert!(queue.pop().is_none() && queue.next_status().is_some());
        let resize = WorkloadAction::Resize { pod: ObjectKey::default(), uid: "".into(), containers: Vec::new() };
        queue.push(resize.clone(), &cluster);
        assert_eq!(queue.pop().unwrap().1, resize);
    }

    #[test]
    fn a_pod_that_waits_for_its_size_goes_before_statuses() {
        let (mut queue, cluster) = (Queue::default(), Cluster::default());
        let resize = WorkloadAction::Resize { pod: ObjectKey::default(), uid: "".into(), containers: Vec::new() };
        queue.push(status(0, 1, None), &cluster);
        queue.push(resize.clone(), &cluster);
        assert_eq!(queue.pop().unwrap().1, resize);
    }
}
