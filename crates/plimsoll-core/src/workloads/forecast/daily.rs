//! What demand usually is at each time of day.

use crate::workloads::stored::{self, stored_as};

/// The weight of the newest day.
const ADAPTATION: f32 = 0.3;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct DailyCycle {
    /// By hour and five-minute slot. Zero is a slot never seen.
    usual: [[f32; 12]; 24],
    /// The slot under way, which joins `usual` when it ends.
    slot: i64,
    sum: f32,
    samples: f32,
}

stored_as!(DailyCycle, stored::DailyCycle, [usual, slot, sum, samples]);

impl DailyCycle {
    pub(super) fn record(&mut self, slot: i64, sample: f64) {
        if slot != self.slot && self.samples > 0.0 {
            let (hour, part) = position(self.slot);
            let (usual, mean) = (&mut self.usual[hour][part], (self.sum / self.samples).max(f32::MIN_POSITIVE));
            *usual = if *usual > 0.0 { *usual + ADAPTATION * (mean - *usual) } else { mean };
            (self.sum, self.samples) = (0.0, 0.0);
        }
        self.slot = slot;
        self.sum += sample as f32;
        self.samples += 1.0;
    }

    pub(super) fn usual(&self, slot: i64) -> Option<f64> {
        let (hour, part) = position(slot);
        Some(f64::from(self.usual[hour][part])).filter(|usual| *usual > 0.0)
    }
}

fn position(slot: i64) -> (usize, usize) {
    let of_day = slot.rem_euclid(24 * 12) as usize;
    (of_day / 12, of_day % 12)
}
