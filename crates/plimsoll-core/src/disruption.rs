//! The one budget that every disruption made to save money draws on: drains, moves, and resizes that restart a pod.
//!
//! Preemption and the agent's defence of a node are not such disruptions, and never ask.
//!
//! ```
//! use jiff::Timestamp;
//! use plimsoll_core::disruption::{Budget, Refusal, Spender};
//!
//! let (now, running_pods) = (Timestamp::UNIX_EPOCH, 10);
//! let mut budget = Budget::default();
//! assert_eq!(budget.spend(now, Spender::Workloads, running_pods), Ok(()));
//! assert_eq!(budget.spend(now, Spender::Nodes, running_pods), Err(Refusal::Spent { per_hour: 1 }));
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How far ahead of this process's clock a stored date may be, and still be believed.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_mins(10);
/// The most minutes that a ledger keeps, which is well over what counts at any time.
const MOST_MINUTES: usize = 240;

/// A part of the cluster's nodes or pods, written `10%` or `3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// A percentage, rounded down, but never to zero unless it is `0%`.
    Percent(u8),
    /// A fixed number.
    Count(u32),
}

impl Share {
    /// How many this is out of `total`.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Percent(0) => 0,
            Self::Percent(percent) => (total.saturating_mul(percent.into()) / 100).max(1),
            Self::Count(count) => count as usize,
        }
    }
}

/// Text that is not a [`Share`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a whole number, or a whole percentage from 0% to 100%")]
pub struct InvalidShare;

impl FromStr for Share {
    type Err = InvalidShare;

    fn from_str(text: &str) -> Result<Self, InvalidShare> {
        match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        }
        .ok_or(InvalidShare)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Count(count) => write!(f, "{count}"),
        }
    }
}

/// The size of the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// Nodes that may be draining at once.
    pub draining_nodes: Share,
    /// Pods that may be moved in any hour.
    pub moves_per_hour: Share,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { draining_nodes: Share::Percent(10), moves_per_hour: Share::Percent(10) }
    }
}

/// A controller that moves pods. Each has its own [`Ledger`], so controllers in separate processes share the budget
/// without overwriting one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Spender {
    /// Resizes that restart or move a pod.
    Workloads,
    /// Drains.
    Nodes,
}

impl Spender {
    /// Every spender.
    pub const ALL: &[Self] = &[Self::Workloads, Self::Nodes];

    /// The controller's name, as `--controllers` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Workloads => "workloads",
            Self::Nodes => "nodes",
        }
    }
}

/// One spender's moves of the last hour, in the form that is stored across restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// Moves by minute since the Unix epoch. A later format takes a new key beside this one.
    #[serde(rename = "v1")]
    by_minute: BTreeMap<i64, u32>,
}

impl Ledger {
    /// Drops the moves that are dated too far ahead to have been made, and returns whether there were any.
    pub fn drop_future(&mut self, now: Timestamp) -> bool {
        !self.by_minute.split_off(&(last_minutes(now, 0).end() + 1)).is_empty()
    }

    fn moves(&self, now: Timestamp) -> usize {
        self.by_minute.range(last_minutes(now, 60)).map(|(_, moves)| *moves as usize).sum()
    }
}

fn minute(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

/// The minutes that count as the last `count`. Part of the first is older, which errs on the side of fewer moves.
fn last_minutes(now: Timestamp, count: i64) -> RangeInclusive<i64> {
    minute(now) - count..=minute(now) + (CLOCK_SKEW.as_secs() / 60).cast_signed()
}

/// Why a disruption has to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The pause switch is on.
    #[error("disruptions are paused")]
    Paused,
    /// The last hour's moves have used up the allowance.
    #[error("the disruption budget of {per_hour} pod move(s) an hour is spent")]
    Spent {
        /// The allowance at the cluster's present size.
        per_hour: usize,
    },
}

/// The allowance, what has been spent of it, and the pause switch.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    allowance: Allowance,
    paused: bool,
    ledgers: BTreeMap<Spender, Ledger>,
    unsaved: BTreeSet<Spender>,
}

impl Budget {
    /// A budget of which nothing is spent.
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, ..Self::default() }
    }

    /// Whether the pause switch is on.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Sets the pause switch.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// How many of a cluster's `nodes` may be draining at once.
    pub(crate) fn drains_allowed(&self, nodes: usize) -> usize {
        if self.paused { 0 } else { self.allowance.draining_nodes.of(nodes) }
    }

    /// The hourly allowance of a cluster that runs `pods`.
    pub fn moves_per_hour(&self, pods: usize) -> usize {
        self.allowance.moves_per_hour.of(pods)
    }

    /// How many of a cluster's `pods` may be moved now.
    pub fn moves_left(&self, now: Timestamp, pods: usize) -> usize {
        let spent = self.ledgers.values().map(|ledger| ledger.moves(now)).sum();
        if self.paused { 0 } else { self.moves_per_hour(pods).saturating_sub(spent) }
    }

    /// The same for drains. They can wait and a starved pod cannot, so where pods have lately had to move in order
    /// to grow, drains leave them a third of the allowance.
    pub(crate) fn moves_left_to_drain(&self, now: Timestamp, pods: usize) -> usize {
        let is_recent = |ledger: &Ledger| ledger.by_minute.range(last_minutes(now, 24 * 60 - 1)).next().is_some();
        let has_reserve = self.ledgers.get(&Spender::Workloads).is_some_and(is_recent);
        let reserve = if has_reserve { self.moves_per_hour(pods) / 3 } else { 0 };
        self.moves_left(now, pods).saturating_sub(reserve)
    }

    /// Whether a pod may be moved now in order to get its size.
    pub(crate) fn allows_resize(&self, now: Timestamp, pods: usize) -> Result<(), Refusal> {
        self.allows(now, Spender::Workloads, pods)
    }

    fn allows(&self, now: Timestamp, spender: Spender, pods: usize) -> Result<(), Refusal> {
        if self.paused {
            return Err(Refusal::Paused);
        }
        let left = if spender == Spender::Nodes { Self::moves_left_to_drain } else { Self::moves_left };
        if left(self, now, pods) == 0 {
            return Err(Refusal::Spent { per_hour: self.moves_per_hour(pods) });
        }
        Ok(())
    }

    /// Pays for moving one of a cluster's `pods`. Pay before evicting, and once however often the eviction is retried.
    pub fn spend(&mut self, now: Timestamp, spender: Spender, pods: usize) -> Result<(), Refusal> {
        self.allows(now, spender, pods)?;
        let by_minute = &mut self.ledgers.entry(spender).or_default().by_minute;
        by_minute.retain(|minute, _| last_minutes(now, 60).contains(minute));
        *by_minute.entry(minute(now)).or_default() += 1;
        self.unsaved.insert(spender);
        Ok(())
    }

    /// A ledger that has changed since it was last taken, for the driver to store.
    pub(crate) fn take_unsaved(&mut self) -> Option<(Spender, Ledger)> {
        let spender = self.unsaved.pop_first()?;
        Some((spender, self.ledgers[&spender].clone()))
    }

    /// Folds in a stored ledger. Counts only rise, so an old or repeated copy does no harm.
    pub fn restore(&mut self, spender: Spender, stored: &Ledger) {
        let by_minute = &mut self.ledgers.entry(spender).or_default().by_minute;
        for (minute, moves) in &stored.by_minute {
            let known = by_minute.entry(*minute).or_default();
            *known = (*known).max(*moves);
        }
        while by_minute.len() > MOST_MINUTES {
            by_minute.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn the_default_is_a_tenth_and_at_least_one() {
        let budget = Budget::default();
        assert_eq!([3, 19, 250].map(|nodes| budget.drains_allowed(nodes)), [1, 1, 25]);
        assert_eq!([0, 9, 1000].map(|pods| budget.moves_left(at(0), pods)), [1, 1, 100]);
    }

    #[test]
    fn no_sliding_hour_holds_more_than_the_allowance() {
        let mut budget = Budget::default();
        let moves: Vec<i64> =
            (0..20_000).step_by(7).filter(|second| budget.spend(at(*second), Spender::Nodes, 30).is_ok()).collect();
        assert_eq!(moves.len(), 18);
        assert!(moves.windows(4).all(|four| four[3] - four[0] >= 3600), "{moves:?}");
    }

    #[test]
    fn the_pause_stops_moves_and_drains_until_it_is_lifted() {
        let mut budget = Budget::default();
        budget.set_paused(true);
        assert_eq!(budget.spend(at(0), Spender::Workloads, 100), Err(Refusal::Paused));
        assert_eq!(budget.drains_allowed(100), 0);
        budget.set_paused(false);
        assert_eq!(budget.moves_left(at(0), 100), 10);
    }

    #[test]
    fn what_was_spent_survives_a_restart_and_is_counted_once() {
        let mut before = Budget::default();
        before.spend(at(0), Spender::Nodes, 50).unwrap();
        before.spend(at(90), Spender::Workloads, 50).unwrap();
        let mut after = Budget::default();
        while let Some((spender, ledger)) = before.take_unsaved() {
            after.restore(spender, &ledger);
            after.restore(spender, &ledger);
        }
        assert_eq!(after.moves_left(at(100), 50), 3);
    }

    #[test]
    fn a_ledger_stored_by_the_first_release_still_opens() {
        let mut budget = Budget::default();
        budget.restore(Spender::Nodes, &serde_json::from_str(r#"{"v1":{"10":2,"12":1}}"#).unwrap());
        assert_eq!(budget.moves_left(at(800), 100), 7);
    }

    #[test]
    fn moves_dated_far_ahead_neither_count_nor_hide_the_real_ones() {
        let text = format!(r#"{{"v1":{{"{}":1,"10":2,"15":1,"99999999":500,"{}":9}}}}"#, i64::MIN, i64::MAX);
        let (mut budget, mut ledger) = (Budget::default(), serde_json::from_str::<Ledger>(&text).unwrap());
        budget.restore(Spender::Workloads, &ledger);
        assert_eq!(budget.moves_left(at(800), 100), 7);
        assert_eq!(budget.moves_left_to_drain(at(200_000), 100), 10);
        assert_eq!([ledger.drop_future(at(800)), ledger.drop_future(at(800))], [true, false]);
    }

    #[test]
    fn a_share_is_a_count_or_a_percentage() {
        assert_eq!("25%".parse(), Ok(Share::Percent(25)));
        assert_eq!("0".parse::<Share>().map(|share| share.of(100)), Ok(0));
        assert_eq!("0%".parse::<Share>().map(|share| share.of(100)), Ok(0));
        for bad in ["", "%", "101%", "-1", "0.5", "ten"] {
            assert_eq!(bad.parse::<Share>(), Err(InvalidShare), "{bad}");
        }
    }
}
