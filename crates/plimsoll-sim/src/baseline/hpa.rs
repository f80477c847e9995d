//! The Horizontal Pod Autoscaler of Kubernetes 1.34, on CPU utilisation.
//!
//! Every [`SYNC_PERIOD`], [`propose`] turns the pods' usage into a replica count and [`Stabilizer::settle`] damps it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::units::Millicores;

/// How often the autoscaler decides.
pub const SYNC_PERIOD: SignedDuration = SignedDuration::from_secs(15);
const DOWN_WINDOW: SignedDuration = SignedDuration::from_secs(300);
const POLICY_PERIOD: SignedDuration = SignedDuration::from_secs(15);
const TOLERANCE: RangeInclusive<f64> = 0.9..=1.1;

/// A workload's pods, as the autoscaler classes them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// What each pod requests.
    pub request: Millicores,
    /// What the ready pods use together.
    pub usage: Millicores,
    /// Pods that are ready and measured.
    pub ready: u32,
    /// Pods that are pending, or whose sample dates from before they were ready.
    pub unready: u32,
    /// Running pods with no sample.
    pub missing: u32,
}

/// The replicas that would bring utilisation to the target, or `None` when it cannot be measured.
pub fn propose(current: u32, target_percent: u32, pods: Census) -> Option<u32> {
    let (request, target) = (pods.request.0, i64::from(target_percent));
    if pods.ready == 0 || request <= 0 || target == 0 {
        return None;
    }
    let ratio_of = |usage: i64, count: u32| (100 * usage / (request * i64::from(count))) as f64 / target as f64;
    let scaled = |ratio: f64, count: u32| (ratio * f64::from(count)).ceil() as u32;
    let ratio = ratio_of(pods.usage.0, pods.ready);
    if pods.missing == 0 && !(pods.unready > 0 && ratio > 1.0) {
        return Some(if TOLERANCE.contains(&ratio) { current } else { scaled(ratio, pods.ready) });
    }

    // Pods without a usable sample are assumed to argue against the change.
    let (usage, count) = if ratio < 1.0 {
        (pods.usage.0 + i64::from(pods.missing) * (request * target.max(100) / 100), pods.ready + pods.missing)
    } else if ratio > 1.0 {
        (pods.usage.0, pods.ready + pods.missing + pods.unready)
    } else {
        (pods.usage.0, pods.ready)
    };
    let damped = ratio_of(usage, count);
    Some(match damped {
        _ if TOLERANCE.contains(&damped) || (damped < 1.0) != (ratio < 1.0) => current,
        _ if damped < 1.0 => scaled(damped, count).min(current),
        _ => scaled(damped, count).max(current),
    })
}

/// Whether the autoscaler's spec has a `behavior` field. Even an empty one changes the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behavior {
    /// No such field, as `kubectl autoscale` leaves it.
    Absent,
    /// The field with every default.
    Defaults,
}

/// The stabilisation window and rate limits of one autoscaler.
#[derive(Clone, Debug)]
pub struct Stabilizer {
    behavior: Behavior,
    bounds: RangeInclusive<u32>,
    proposals: VecDeque<(Timestamp, u32)>,
    changes: VecDeque<(Timestamp, i64)>,
}

impl Stabilizer {
    /// An autoscaler that first sees its workload `now`, at `current` replicas.
    pub fn new(now: Timestamp, current: u32, bounds: RangeInclusive<u32>, behavior: Behavior) -> Self {
        Self { behavior, bounds, proposals: [(now, current)].into(), changes: VecDeque::new() }
    }

    /// The replica count to set, given this round's proposal.
    pub fn settle(&mut self, now: Timestamp, current: u32, proposal: u32) -> u32 {
        let counts = |at| match self.behavior {
            Behavior::Absent => now.duration_since(at) <= DOWN_WINDOW,
            Behavior::Defaults => now.duration_since(at) < DOWN_WINDOW,
        };
        // Only the highest recent proposal matters, so one that a later one matches is forgotten.
        self.proposals.retain(|&(at, earlier)| earlier > proposal && counts(at));
        self.proposals.push_back((now, proposal));
        let highest = self.proposals[0].1;
        self.changes.retain(|&(at, _)| now.duration_since(at) < POLICY_PERIOD);

        let wanted = match self.behavior {
            Behavior::Absent => highest.min(current.saturating_mul(2).max(4)),
            Behavior::Defaults => {
                let base = i64::from(current) - self.changes.iter().map(|(_, change)| change).sum::<i64>();
                let ceiling = u32::try_from((base + 4).max(base * 2)).unwrap_or(current).max(current);
                current.max(proposal).min(highest).min(ceiling)
            }
        };
        let next = wanted.min(*self.bounds.end()).max(*self.bounds.start());
        if next != current {
            self.changes.push_back((now, i64::from(next) - i64::from(current)));
        }
        next
    }
}
