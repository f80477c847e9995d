//! The level at which a container tops out, as one with a fixed number of threads does.

use crate::workloads::clock::{DAY, HOUR, SLOT, Seconds, decay};
use crate::workloads::stored::{self, stored_as};

/// Samples within this share of the highest are on the plateau.
const BAND: f64 = 0.05;
/// How long demand must have stayed there.
const PROVEN_AFTER: Seconds = HOUR;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Plateau {
    level: f64,
    /// The time spent at that level, of which half is forgotten in a day.
    held: f64,
}

stored_as!(Plateau, stored::Plateau, [level, held]);

impl Plateau {
    pub(super) fn record(&mut self, sample: f64, elapsed: Seconds) {
        self.held *= decay(elapsed, DAY);
        self.level *= decay(elapsed, 60 * DAY);
        if sample > self.level {
            // A higher sample is evidence against the plateau, and one well above it is the end of it.
            self.held *= (1.0 - (1.0 - self.level / sample) / BAND).max(0.0);
            self.level = sample;
        }
        if sample >= (1.0 - BAND) * self.level {
            self.held += elapsed.min(SLOT) as f64;
        }
    }

    pub(super) fn level(&self) -> Option<f64> {
        (self.held >= PROVEN_AFTER as f64).then_some(self.level)
    }
}
