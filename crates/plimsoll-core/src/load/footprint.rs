//! What pods take of a node. Memory cannot be throttled, so its peaks count, but only those of one hour add up.

use jiff::Timestamp;
use std::array;
use std::ops::Add;

use super::Usage;
use crate::units::{Bytes, Millicores};

/// The hour under way and the 24 before it.
const HOURS: usize = 25;

/// CPU as last measured, and the most memory in each hour of the last day.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    cpu: Millicores,
    memory: [f32; HOURS],
}

impl Footprint {
    /// The use in the worst hour.
    pub(crate) fn peak(&self) -> Usage {
        Usage { cpu: self.cpu, memory: Bytes(self.memory.into_iter().fold(0.0, greater) as i64) }
    }
}

/// The same use at every hour.
impl From<Usage> for Footprint {
    fn from(usage: Usage) -> Self {
        Self { cpu: usage.cpu, memory: [usage.memory.0 as f32; HOURS] }
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, memory: array::from_fn(|hour| self.memory[hour] + other.memory[hour]) }
    }
}

/// What one pod of a workload uses on average.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HourlyPeaks {
    latest: Usage,
    /// Of the latest sample, since the Unix epoch.
    hour: i64,
    /// By that count, round and round. An hour with no sample keeps the figure that it had.
    peaks: [f32; HOURS],
}

impl HourlyPeaks {
    pub(crate) fn record(&mut self, now: Timestamp, usage: Usage) {
        let peak = &mut self.peaks[hour(now).rem_euclid(HOURS as i64) as usize];
        *peak = (usage.memory.0 as f32).max(if hour(now) == self.hour { *peak } else { 0.0 });
        (self.latest, self.hour) = (usage, hour(now));
    }

    pub(crate) fn is_stale(&self, now: Timestamp) -> bool {
        hour(now) - self.hour > 2 * HOURS as i64
    }

    /// A pod is taken to use no less at any hour than it does now, or than its siblings do if it is unmeasured.
    pub(crate) fn footprint(&self, measured: Option<Usage>) -> Footprint {
        let Usage { cpu, memory } = measured.unwrap_or(self.latest);
        Footprint { cpu, memory: self.peaks.map(|peak| greater(peak, memory.0 as f32)) }
    }
}

/// One instruction, where `f32::max` needs several to deal with NaN.
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn hour(time: Timestamp) -> i64 {
    time.as_second().div_euclid(3600)
}
