//! Whose turn it is, and when a pod that failed gets another.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::plugins::CapacityScheduling;
use crate::cluster::Cluster;
use crate::deadlines::{Deadlines, after};
use crate::model::Model;
use crate::object::{Name, ObjectKey, Pod};

/// A parked pod is tried again after this long whatever has happened, in case a wake-up was missed.
const LONGEST_PARKED: SignedDuration = SignedDuration::from_mins(5);

/// How long a pod waits after a failure: `initial`, doubling each time up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// After the first failure.
    pub initial: SignedDuration,
    /// At most.
    pub max: SignedDuration,
}

impl Backoff {
    pub(super) fn after_failures(self, failures: u32) -> SignedDuration {
        self.initial.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(self.max)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial: SignedDuration::from_secs(1), max: SignedDuration::from_secs(10) }
    }
}

/// What the pods in one parking place have in common, so that a change is weighed once for all of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Obstacle {
    pub(super) profile: Name,
    pub(super) plugins: Vec<&'static str>,
}

/// Sorts the next pod first: the highest priority, then the longest in the queue.
type Rank = (Reverse<i32>, Timestamp, u64);

/// Puts a pod ahead of all others of its priority, and spares it the back-off when it is woken.
pub(super) const URGENT: Timestamp = Timestamp::MIN;

/// As [`URGENT`], but behind the pods that have been so since earlier.
pub(super) fn urgent_since(time: Timestamp) -> Timestamp {
    after(URGENT, time.as_duration().clamp(SignedDuration::from_secs(1), URGENT_SPAN))
}

const URGENT_SPAN: SignedDuration = SignedDuration::from_hours(1000 * 365 * 24);

fn is_urgent((_, since, _): Rank) -> bool {
    since.as_second() <= URGENT.as_second() + URGENT_SPAN.as_secs()
}

/// The key of a team's queue, among whose pods alone the rank decides. Pods with no queue share one lane.
type Lane = Option<Box<ObjectKey>>;

pub(super) fn lane(model: &Model, pod: &Pod) -> Lane {
    let queue = model.cluster().queue_of(pod)?;
    model.profiles().judge(pod).plugin::<CapacityScheduling>()?.shares_fairly().then(|| queue.key.clone().into())
}

#[derive(Debug)]
pub(super) struct Ticket {
    rank: Rank,
    lane: Lane,
    state: State,
    pub(super) attempts: u32,
    /// Consecutive failures of one sort: rejections or errors.
    failures: u32,
    last_was_error: bool,
    pub(super) queued: Timestamp,
    /// When the last attempt began or failed.
    pub(super) attempted: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Gated,
    Active,
    BackingOff,
    /// Being changed. Unlike a back-off, nothing but its end or its deadline cuts this short.
    Postponed,
    Parked(Box<Obstacle>),
    /// Being attempted or bound.
    Out,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    pub(super) backoff: Backoff,
    tickets: FxHashMap<ObjectKey, Ticket>,
    active: BTreeMap<Lane, BTreeMap<Rank, ObjectKey>>,
    /// Whether queues have come or gone since the pods were given their lanes.
    pub(super) has_stale_lanes: bool,
    parked: BTreeMap<Obstacle, BTreeSet<ObjectKey>>,
    /// When a parked or backing-off pod becomes active.
    due: Deadlines,
    /// When a woken pod may cut its back-off short, provided that no other pod wants the time.
    due_if_idle: Deadlines,
    arrivals: u64,
}

/// How many pods are in each state.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lengths {
    pub(super) active: usize,
    pub(super) backing_off: usize,
    pub(super) parked: usize,
    pub(super) gated: usize,
}

impl Queue {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { backoff, ..Self::default() }
    }

    /// Adds a pod, or lets a gated one in. Any other pod keeps its place.
    pub(super) fn offer(&mut self, key: &ObjectKey, priority: i32, gated: bool, now: Timestamp) {
        if self.tickets.get(key).is_some_and(|ticket| ticket.state != State::Gated) {
            return;
        }
        self.arrivals += 1;
        let ticket = Ticket {
            rank: (Reverse(priority), now, self.arrivals),
            lane: None,
            state: State::Gated,
            attempts: 0,
            failures: 0,
            last_was_error: false,
            queued: now,
            attempted: now,
        };
        self.tickets.insert(key.clone(), ticket);
        if !gated {
            self.enter(key, State::Active);
        }
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Ticket> {
        self.enter(key, State::Out);
        // What a burst took is given back as it is bound.
        if self.tickets.capacity() > 4 * self.tickets.len().max(256) {
            self.tickets.shrink_to_fit();
        }
        self.tickets.remove(key)
    }

    pub(super) fn pop(&mut self, model: &Model) -> Option<ObjectKey> {
        let (cluster, now) = (model.cluster(), model.cluster().now());
        if std::mem::take(&mut self.has_stale_lanes) {
            for key in self.tickets.keys().cloned().collect::<Vec<_>>() {
                self.assign(&key, cluster.pod(&key).and_then(|pod| lane(model, pod)));
            }
        }
        self.release_due(now);
        let key = self.next_active(cluster).cloned().or_else(|| self.due_if_idle.pop_due(now))?;
        self.take(&key, now);
        Some(key)
    }

    /// The team that has least of its share offers its first pod. That goes by rank against the pods with no queue.
    fn next_active(&self, cluster: &Cluster) -> Option<&ObjectKey> {
        let mut firsts = self.active.iter().filter_map(|(lane, pods)| Some((lane, pods.first_key_value()?)));
        if self.active.len() == 1 {
            return firsts.next().map(|(_, (_, key))| key);
        }
        let (mut others, mut teams) = (Vec::new(), Vec::new());
        for (lane, first @ (rank, key)) in firsts {
            match lane.as_ref().and_then(|lane| cluster.queues().get(lane)).zip(cluster.pod(key)) {
                Some((queue, pod)) if !is_urgent(*rank) => {
                    teams.push((cluster.queues().standing(queue, pod.charges()), first))
                }
                _ => others.push(first),
            }
        }
        let team = teams.into_iter().min_by(|a, b| a.0.compare(&b.0).then(a.1.cmp(&b.1))).map(|(_, first)| first);
        others.into_iter().chain(team).min().map(|(_, key)| key)
    }

    /// When the pod could first be attempted.
    pub(super) fn queued(&self, key: &ObjectKey) -> Option<Timestamp> {
        self.tickets.get(key).map(|ticket| ticket.queued)
    }

    pub(super) fn assign(&mut self, key: &ObjectKey, lane: Lane) {
        if self.tickets.get(key).is_some_and(|ticket| ticket.lane != lane) {
            self.reorder(key, |ticket| ticket.lane = lane);
        }
    }

    pub(super) fn set_priority(&mut self, key: &ObjectKey, priority: i32) {
        self.reorder(key, |ticket| ticket.rank.0 = Reverse(priority));
    }

    fn reorder(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Ticket)) {
        let is_active = self.tickets.get(key).is_some_and(|ticket| ticket.state == State::Active);
        let ticket = if is_active { self.enter(key, State::Out) } else { self.tickets.get_mut(key) };
        if let Some(ticket) = ticket {
            change(ticket);
        }
        if is_active {
            self.enter(key, State::Active);
        }
    }

    /// Takes a pod out of turn for an attempt.
    pub(super) fn take(&mut self, key: &ObjectKey, now: Timestamp) {
        if let Some(ticket) = self.enter(key, State::Out) {
            ticket.attempts = ticket.attempts.saturating_add(1);
            ticket.attempted = now;
        }
    }

    /// Returns a pod that was taken but not attempted.
    pub(super) fn put_back(&mut self, key: &ObjectKey) {
        self.enter(key, State::Active);
    }

    /// Orders a pod as if it had been queued at this time.
    pub(super) fn rank(&mut self, key: &ObjectKey, since: Timestamp) {
        self.reorder(key, |ticket| ticket.rank.1 = since);
    }

    /// Sets a pod aside until something changes that might help it.
    pub(super) fn park(&mut self, key: &ObjectKey, obstacle: Obstacle, now: Timestamp) {
        self.fail(key, State::Parked(Box::new(obstacle)), now);
        self.due.set(key, after(now, LONGEST_PARKED));
    }

    /// Makes a pod wait out its back-off after an error, which no change in the cluster would cure.
    pub(super) fn back_off(&mut self, key: &ObjectKey, now: Timestamp) {
        let failures = self.fail(key, State::BackingOff, now);
        self.due.set(key, after(now, self.backoff.after_failures(failures)));
    }

    /// Moves a parked pod into what is left of its back-off.
    pub(super) fn wake(&mut self, key: &ObjectKey) {
        let Some(ticket) = self.tickets.get(key).filter(|ticket| matches!(ticket.state, State::Parked(_))) else {
            return;
        };
        if is_urgent(ticket.rank) {
            return self.hurry(key);
        }
        let (failed, backoff) = (ticket.attempted, self.backoff.after_failures(ticket.failures));
        self.enter(key, State::BackingOff);
        self.due.set(key, after(failed, backoff));
        // Not at once, or thousands of hopeless pods would be tried again after every deletion in a busy cluster.
        self.due_if_idle.set(key, after(failed, self.backoff.initial));
    }

    /// Makes a waiting pod active, whatever is left of its back-off.
    pub(super) fn hurry(&mut self, key: &ObjectKey) {
        if self.tickets.get(key).is_some_and(|ticket| matches!(ticket.state, State::Parked(_) | State::BackingOff)) {
            self.enter(key, State::Active);
        }
    }

    /// Keeps a pod whose turn it is waiting until this time, or until it is resumed.
    pub(super) fn postpone(&mut self, key: &ObjectKey, until: Timestamp) {
        if self.tickets.get(key).is_some_and(|ticket| ticket.state == State::Active) {
            self.enter(key, State::Postponed);
            self.due.set(key, until);
        }
    }

    pub(super) fn resume(&mut self, key: &ObjectKey) {
        if self.tickets.get(key).is_some_and(|ticket| ticket.state == State::Postponed) {
            self.enter(key, State::Active);
        }
    }

    /// Makes every pod active that is not gated.
    pub(super) fn restart(&mut self) {
        for key in self.waiting().cloned().collect::<Vec<_>>() {
            self.enter(&key, State::Active);
        }
    }

    pub(super) fn release_due(&mut self, now: Timestamp) {
        while let Some(key) = self.due.pop_due(now) {
            self.enter(&key, State::Active);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.due.next().into_iter().chain(self.due_if_idle.next()).min()
    }

    pub(super) fn parked(&self) -> impl Iterator<Item = (&Obstacle, &BTreeSet<ObjectKey>)> {
        self.parked.iter()
    }

    /// The pods that will have another turn.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &ObjectKey> {
        self.tickets.iter().filter(|(_, ticket)| ticket.state != State::Gated).map(|(key, _)| key)
    }

    pub(super) fn is_parked(&self, key: &ObjectKey) -> bool {
        self.tickets.get(key).is_some_and(|ticket| matches!(ticket.state, State::Parked(_)))
    }

    pub(super) fn lengths(&self) -> Lengths {
        self.tickets.values().fold(Lengths::default(), |mut lengths, ticket| {
            match ticket.state {
                State::Gated => lengths.gated += 1,
                State::Active => lengths.active += 1,
                State::BackingOff | State::Postponed => lengths.backing_off += 1,
                State::Parked(_) => lengths.parked += 1,
                State::Out => {}
            }
            lengths
        })
    }

    /// Sends a pod to the back of its priority, and returns how often it has failed this way in a row.
    fn fail(&mut self, key: &ObjectKey, state: State, now: Timestamp) -> u32 {
        self.arrivals += 1;
        let (arrival, is_error) = (self.arrivals, state == State::BackingOff);
        let Some(ticket) = self.enter(key, state) else { return 0 };
        ticket.failures = if ticket.last_was_error == is_error { ticket.failures.saturating_add(1) } else { 1 };
        (ticket.rank, ticket.last_was_error, ticket.attempted) = ((ticket.rank.0, now, arrival), is_error, now);
        ticket.failures
    }

    /// The only place where a pod changes state, so that the indexes always agree with the tickets.
    fn enter(&mut self, key: &ObjectKey, state: State) -> Option<&mut Ticket> {
        let ticket = self.tickets.get_mut(key)?;
        match &ticket.state {
            State::Active => {
                if self
                    .active
                    .get_mut(&ticket.lane)
                    .is_some_and(|pods| pods.remove(&ticket.rank).is_some() && pods.is_empty())
                {
                    self.active.remove(&ticket.lane);
                }
            }
            State::Parked(obstacle) => {
                if self.parked.get_mut(obstacle).is_some_and(|pods| pods.remove(key) && pods.is_empty()) {
                    self.parked.remove(obstacle);
                }
            }
            State::Gated | State::BackingOff | State::Postponed | State::Out => {}
        }
        self.due.cancel(key);
        self.due_if_idle.cancel(key);
        match &state {
            State::Active => drop(self.active.entry(ticket.lane.clone()).or_default().insert(ticket.rank, key.clone())),
            State::Parked(obstacle) => drop(self.parked.entry((**obstacle).clone()).or_default().insert(key.clone())),
            State::Gated | State::BackingOff | State::Postponed | State::Out => {}
        }
        ticket.state = state;
        Some(ticket)
    }
}
