//! How far demand has exceeded the prediction.

use crate::workloads::stored::{self, stored_as};

/// Bucket `i` holds misses up to `FIRST × GROWTH^i`.
const FIRST: f64 = 0.25;
const GROWTH: f64 = 1.2;
/// What is left of a slot's weight one slot later: half after two days.
const KEPT: f32 = 0.9988;
/// Half an hour's worth.
const FEWEST_SLOTS: f32 = 6.0;

/// A fading histogram of each slot's worst miss, which makes the margin mean the same at any sampling rate.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Misses {
    weights: [f32; 32],
    /// The slot under way and its worst miss so far.
    open: Option<(i64, f64)>,
}

stored_as!(Misses, stored::Misses, [weights, open]);

impl Misses {
    pub(super) fn record(&mut self, slot: i64, miss: f64) {
        match &mut self.open {
            Some((open, worst)) if *open == slot => *worst = worst.max(miss),
            open => {
                if let Some((_, worst)) = open.replace((slot, miss)) {
                    let bucket = (worst.max(FIRST) / FIRST).log(GROWTH).ceil() as usize;
                    self.weights.iter_mut().for_each(|weight| *weight *= KEPT);
                    self.weights[bucket.min(self.weights.len() - 1)] += 1.0;
                }
            }
        }
    }

    /// The miss that `share` of slots stayed within, once there have been enough to tell.
    pub(super) fn quantile(&self, share: f64) -> Option<f64> {
        let total = Some(self.weights.iter().sum::<f32>()).filter(|total| *total >= FEWEST_SLOTS)?;
        let mut below = 0.0;
        let bucket = self.weights.iter().position(|weight| {
            below += weight;
            below >= total * share as f32
        })?;
        Some(FIRST * GROWTH.powi(bucket as i32))
    }
}
