//! The sliding window that smooths an advisor's samples.

use std::collections::VecDeque;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use crate::quantity::Quantity;
use crate::units::Bytes;

const MAX_SAMPLES: i128 = 10_000;
const MAX_TIME: SignedDuration = SignedDuration::from_hours(24);

/// How samples are smoothed. Steps are in cores or bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowOptions {
    /// The window holds `time / sync period` samples, and a sample lives for twice this.
    pub time: SignedDuration,
    /// A smaller change is ignored.
    pub min_step: Quantity,
    /// The most that one sync may add. A fall is never capped.
    pub max_step: Quantity,
    /// What is made of the samples.
    pub aggregate: Aggregate,
}

impl WindowOptions {
    /// The default for CPU: the average of two minutes, in steps of 0.3 to 4 cores.
    pub fn cpu() -> Self {
        Self {
            time: SignedDuration::from_mins(2),
            min_step: Quantity::from_millis(300),
            max_step: Quantity::from_units(4),
            aggregate: Aggregate::Average,
        }
    }

    /// The default for memory: the average of two minutes, in steps of 300Mi to 5Gi.
    pub fn memory() -> Self {
        Self { min_step: Bytes::mib(300).into(), max_step: Bytes::gib(5).into(), ..Self::cpu() }
    }
}

/// What is made of a window's samples.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Aggregate {
    /// The mean, rounded down to a milli-unit.
    Average,
    /// The sample of the nearest rank, on a scale from 0 (the least) to 100 (the greatest).
    Percentile(f64),
}

impl Aggregate {
    /// Reads a function's name and its arguments: `average`, or `percentile` and a number.
    pub fn parse(function: &str, arguments: &str) -> Result<Self, InvalidWindow> {
        match function.trim().to_lowercase().as_str() {
            "average" => Ok(Self::Average),
            "percentile" => (arguments.trim().parse().ok())
                .filter(|&rank: &f64| rank == 0.0 || (rank >= 1.0 && rank.is_finite()))
                .map(Self::Percentile)
                .ok_or_else(|| InvalidWindow::Percentile(arguments.to_owned())),
            _ => Err(InvalidWindow::Function(function.to_owned())),
        }
    }
}

/// Window settings that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidWindow {
    /// The sync period is not positive.
    #[error("the sync period must be longer than zero")]
    Period,
    /// The window would hold no sample, or too many.
    #[error("the window time must be from 1 to {MAX_SAMPLES} sync periods, and at most 24h")]
    Time,
    /// The steps would freeze the offer.
    #[error("the steps must satisfy 0 <= minimum <= maximum and 0 < maximum, but are {0} and {1}")]
    Steps(Quantity, Quantity),
    /// No such aggregate function.
    #[error("{0:?} is not an aggregate function: use average, or percentile (0 is the minimum, 100 the maximum)")]
    Function(String),
    /// The percentile is not a number, or looks like a fraction.
    #[error("{0:?} is not a percentile: write 0, or a number from 1 to 100 such as 90")]
    Percentile(String),
}

/// The latest samples and their smoothed value, all in milli-units.
#[derive(Clone, Debug)]
pub(super) struct Window {
    options: WindowOptions,
    size: usize,
    whole_units: bool,
    /// Each with the time at which it expires, oldest first.
    samples: VecDeque<(Timestamp, i64)>,
    smoothed: Option<i64>,
}

impl Window {
    pub(super) fn new(
        options: WindowOptions,
        period: SignedDuration,
        whole_units: bool,
    ) -> Result<Self, InvalidWindow> {
        if !period.is_positive() {
            return Err(InvalidWindow::Period);
        }
        let size = options.time.as_nanos() / period.as_nanos();
        if !(1..=MAX_SAMPLES).contains(&size) || options.time > MAX_TIME {
            return Err(InvalidWindow::Time);
        }
        let WindowOptions { min_step, max_step, .. } = options;
        if !(Quantity::ZERO..=max_step).contains(&min_step) || max_step == Quantity::ZERO {
            return Err(InvalidWindow::Steps(min_step, max_step));
        }
        Ok(Self { options, size: size as usize, whole_units, samples: VecDeque::new(), smoothed: None })
    }

    /// Adds a sample. Returns the smoothed value, unless the window is not full of live samples.
    pub(super) fn push(&mut self, now: Timestamp, sample: i64) -> Option<i64> {
        let (expires, size) = (self.expiry_of(now), self.size);
        // A sample from the future means that the clock was set back, so its age is unknown.
        self.samples.retain(|&(expiry, _)| now < expiry && expiry <= expires);
        if self.samples.len() == size {
            self.samples.pop_front();
        }
        self.samples.push_back((expires, sample));
        self.smoothed = (self.samples.len() == size).then(|| self.step_towards(self.aggregate()));
        self.smoothed
    }

    /// If `limit` is a step or more below the smoothed value, lowers that and every sample to it.
    pub(super) fn cut_to(&mut self, limit: i64) -> Option<i64> {
        self.smoothed.filter(|smoothed| smoothed - limit >= self.options.min_step.millis())?;
        self.samples.iter_mut().for_each(|(_, sample)| *sample = limit.min(*sample));
        self.smoothed = Some(limit);
        self.smoothed
    }

    /// When a sample taken at `taken` stops being live.
    pub(super) fn expiry_of(&self, taken: Timestamp) -> Timestamp {
        taken.checked_add(self.options.time * 2).unwrap_or(Timestamp::MAX)
    }

    fn aggregate(&self) -> i64 {
        let values = self.samples.iter().map(|&(_, sample)| sample);
        let millis = match self.options.aggregate {
            Aggregate::Average => (values.map(i128::from).sum::<i128>() / self.size as i128) as i64,
            Aggregate::Percentile(percent) => {
                let rank = ((self.size as f64 * percent / 100.0).ceil() as usize).clamp(1, self.size);
                values.sorted_unstable().nth(rank - 1).unwrap_or_default()
            }
        };
        if self.whole_units { Quantity::from_millis(millis).units().saturating_mul(1000) } else { millis }
    }

    fn step_towards(&self, target: i64) -> i64 {
        match self.smoothed {
            None => target,
            Some(last) if (target - last).abs() < self.options.min_step.millis() => last,
            Some(last) => target.min(last.saturating_add(self.options.max_step.millis())),
        }
    }
}
