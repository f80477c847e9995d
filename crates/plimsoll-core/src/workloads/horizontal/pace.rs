//! How soon and how far the replicas follow what is called for.

use jiff::SignedDuration;
use std::collections::VecDeque;

use crate::object::scaler_metrics::{Behavior, RateUnit, ScalingRules, SelectPolicy};
use crate::workloads::clock::{HOUR, MINUTE, Seconds, since};

/// Without a `behavior`, the most that was called for in this time is kept.
const PLAIN_WINDOW: Seconds = 5 * MINUTE;
/// The longest window or period that a spec may have.
const REMEMBERED: Seconds = HOUR;

/// Recent proposals and changes, oldest first. A new leader starts from the present count, as the HPA does.
#[derive(Clone, Debug, Default)]
pub(super) struct Pace {
    /// Of equal ones in a row, only the last.
    proposals: VecDeque<(Seconds, u32)>,
    changes: VecDeque<(Seconds, i64)>,
}

impl Pace {
    /// Records that replicas were added or, if negative, removed.
    pub(super) fn changed(&mut self, now: Seconds, by: i64) {
        self.changes.retain(|&(at, _)| (0..REMEMBERED).contains(&(now - at)));
        self.changes.push_back((now, by));
    }

    /// What was called for while no decisions were made is not known, so the windows start afresh.
    pub(super) fn resume(&mut self) {
        self.proposals.clear();
    }

    /// Records a proposal, and returns the count that has been called for long enough.
    pub(super) fn stabilize(&mut self, now: Seconds, behavior: Option<&Behavior>, present: u32, proposal: u32) -> u32 {
        if self.proposals.is_empty() {
            self.proposals.push_back((now, present));
        }
        // After the clock was set back, a window must not last until it has caught up.
        self.proposals.iter_mut().for_each(|(at, _)| *at = now.min(*at));
        let within = |window: Seconds| {
            let recent = self.proposals.iter().rev().take_while(move |(at, _)| since(*at, now) < window);
            recent.map(|&(_, replicas)| replicas)
        };
        let stable = match behavior {
            None => within(PLAIN_WINDOW + 1).fold(proposal, u32::max),
            Some(Behavior { scale_up, scale_down }) => present
                .max(within(scale_up.stabilization_window.as_secs()).fold(proposal, u32::min))
                .min(within(scale_down.stabilization_window.as_secs()).fold(proposal, u32::max)),
        };
        self.proposals.pop_back_if(|(_, last)| *last == proposal);
        self.proposals.push_back((now, proposal));
        while self.proposals.pop_front_if(|(at, _)| since(*at, now) > REMEMBERED).is_some() {}
        stable
    }

    /// As near to `wanted` as the limits on the rate allow.
    pub(super) fn limit(&self, now: Seconds, behavior: Option<&Behavior>, present: u32, wanted: u32) -> u32 {
        match behavior {
            None => wanted.min(present.saturating_mul(2).max(4)),
            Some(it) if wanted > present => {
                wanted.min(present.saturating_add(self.step(now, &it.scale_up, present, 1)))
            }
            Some(it) => wanted.max(present.saturating_sub(self.step(now, &it.scale_down, present, -1))),
        }
    }

    /// The most replicas that may be added now or, if `direction` is -1, removed.
    fn step(&self, now: Seconds, rules: &ScalingRules, present: u32, direction: i64) -> u32 {
        let changed_within = |period: SignedDuration| -> i64 {
            self.changes.iter().filter(|(at, _)| (0..period.as_secs()).contains(&(now - at))).map(|(_, by)| by).sum()
        };
        let steps = rules.policies.iter().map(|rate| {
            let (start, amount) = (i64::from(present) - changed_within(rate.period), i64::from(rate.amount));
            let scaled = start as f64 * (1.0 + (direction * amount) as f64 / 100.0);
            let reach = match rate.unit {
                RateUnit::Pods => start + direction * amount,
                RateUnit::Percent if direction > 0 => scaled.ceil() as i64,
                RateUnit::Percent => scaled as i64,
            };
            reach.saturating_sub(present.into()).saturating_mul(direction).clamp(0, u32::MAX.into()) as u32
        });
        match rules.select {
            SelectPolicy::Max => steps.max(),
            SelectPolicy::Min => steps.min(),
            SelectPolicy::Disabled => None,
        }
        .unwrap_or(0)
    }
}
