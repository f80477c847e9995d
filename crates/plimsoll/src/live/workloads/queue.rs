//! Requests that wait their turn: one for each subject, the most urgent first.

use plimsoll_core::engine::Engine;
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
/// Requests at once. The scheduler's have their own, larger share of the API server.
const IN_FLIGHT: usize = 8;
/// A round decides hundreds of writes in one moment. Sent together they would delay the bindings, so they go one at a time
/// until they have waited this long.
const UNHURRIED_FOR: Duration = Duration::from_secs(5);

/// A kind of request, and the object that it is about.
pub(in crate::live) type Subject = (&'static str, ObjectKey);

/// The most urgent first.
#[derive(Clone, Copy)]
pub(super) enum Urgency {
    /// A pod's start waits for it.
    Start,
    Change,
    /// A resize that raises nothing. A pod that has to grow must not wait for those.
    Shrink,
    Status,
}

impl Urgency {
    pub(super) fn of(action: &WorkloadAction, engine: &Engine) -> Self {
        match action {
            WorkloadAction::Scale { .. } => Self::Start,
            WorkloadAction::Resize { pod, .. } if engine.model().cluster().seat(pod).is_none() => Self::Start,
            WorkloadAction::Resize { pod, .. } if engine.is_shrinking(pod) => Self::Shrink,
            WorkloadAction::UpdateStatus(_) => Self::Status,
            _ => Self::Change,
        }
    }
}

pub(super) struct Queue {
    waiting: FxHashMap<Subject, (WorkloadAction, Instant)>,
    /// By [`Urgency`].
    order: [VecDeque<Subject>; 4],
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
    pub(super) fn push(&mut self, mut action: WorkloadAction, urgency: Urgency) {
        let key = match &action {
            WorkloadAction::Resize { pod, .. } | WorkloadAction::Evict { pod, .. } => pod,
            WorkloadAction::Scale { scaler, .. }
            | WorkloadAction::ReadScale { scaler, .. }
            | WorkloadAction::ReadHistory { scaler, .. } => scaler,
            WorkloadAction::UpdateStatus(update) => &update.scaler,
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
            (None, _) => self.order[urgency as usize].push_back(subject.clone()),
        }
        self.waiting.insert(subject, (action, Instant::now()));
    }

    /// The next action to send. It is in flight until [`Self::done`].
    pub(super) fn pop(&mut self) -> Option<(Subject, WorkloadAction)> {
        while self.in_flight.len() < IN_FLIGHT {
            let is_free = |subject: &Subject| !self.in_flight.contains(subject);
            let due = &self.order[..Urgency::Status as usize + usize::from(self.statuses.next_free().is_none())];
            let (urgency, position) =
                due.iter().enumerate().find_map(|(urgency, order)| Some((urgency, order.iter().position(is_free)?)))?;
            let waited = self.waiting.get(&self.order[urgency][position])?.1.elapsed();
            if urgency != Urgency::Start as usize && waited < UNHURRIED_FOR && !self.in_flight.is_empty() {
                break;
            }
            let (subject, (action, _)) = self.waiting.remove_entry(&self.order[urgency].remove(position)?)?;
            if matches!(action, WorkloadAction::UpdateStatus(_)) {
                self.statuses.spend();
            }
            if !matches!(action, WorkloadAction::Resize { .. }) || waited < RESIZE_EXPIRES {
                self.in_flight.insert(subject.clone());
                return Some((subject, action));
            }
        }
        None
    }

    /// When the next status may go, if only their pace holds it back.
    pub(super) fn next_status(&self) -> Option<Instant> {
        self.statuses.next_free().filter(|_| !self.order[Urgency::Status as usize].is_empty())
    }

    pub(super) fn done(&mut self, subject: &Subject) {
        self.in_flight.remove(subject);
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

    fn resize(pod: &str) -> WorkloadAction {
        WorkloadAction::Resize { pod: ObjectKey::new("", pod), uid: "".into(), containers: Vec::new() }
    }

    #[test]
    fn statuses_wait_for_one_another_and_merge_without_losing_a_checkpoint() {
        let mut queue = Queue::default();
        queue.push(status(0, 1, None), Urgency::Status);
        let (first, _) = queue.pop().unwrap();
        queue.push(status(1, 2, Some(vec![7])), Urgency::Status);
        queue.push(status(2, 3, None), Urgency::Status);
        assert_eq!(queue.pop(), None);
        queue.done(&first);
        assert_eq!(queue.pop().unwrap().1, status(1, 3, Some(vec![7])));
    }

    #[test]
    fn a_flood_of_statuses_is_paced_and_holds_up_no_resize() {
        let mut queue = Queue { statuses: Pace::new(Some(RateLimit { qps: 0.001, burst: 1 })), ..Queue::default() };
        queue.push(status(0, 1, None), Urgency::Status);
        let (first, _) = queue.pop().unwrap();
        queue.done(&first);
        queue.push(status(1, 2, None), Urgency::Status);
        assert!(queue.pop().is_none() && queue.next_status().is_some());
        queue.push(resize("shrinks"), Urgency::Shrink);
        assert_eq!(queue.pop().unwrap().1, resize("shrinks"));
    }

    #[test]
    fn a_pod_that_waits_for_its_size_goes_first_and_one_that_shrinks_last() {
        let mut queue = Queue::default();
        queue.push(status(0, 1, None), Urgency::Status);
        for (pod, urgency) in [("shrinks", Urgency::Shrink), ("grows", Urgency::Change), ("waits", Urgency::Start)] {
            queue.push(resize(pod), urgency);
        }
        let send = || queue.pop().inspect(|(subject, _)| queue.done(subject));
        let sent: Vec<_> = std::iter::from_fn(send).map(|(_, action)| action).collect();
        assert_eq!(sent, [resize("waits"), resize("grows"), resize("shrinks"), status(0, 1, None)]);
    }

    #[test]
    fn changes_go_one_at_a_time_until_they_are_late_and_never_hold_up_a_start() {
        let mut queue = Queue::default();
        (0..20).for_each(|pod| queue.push(resize(&pod.to_string()), Urgency::Change));
        assert_eq!(std::iter::from_fn(|| queue.pop()).count(), 1);
        queue.push(resize("waits"), Urgency::Start);
        assert_eq!(queue.pop().unwrap().1, resize("waits"));
        queue.waiting.values_mut().for_each(|(_, queued)| *queued -= UNHURRIED_FOR);
        assert_eq!(std::iter::from_fn(|| queue.pop()).count(), IN_FLIGHT - 2);
    }
}
