//! Sustained CPU use: an average that ignores noise and brief bursts, but takes a lasting step up in one go.

use crate::tuning::sizing::{STEP, STEP_LASTS, SUSTAINED_HALF_LIFE};
use crate::workloads::clock::{Seconds, since, smooth};

/// In millicores, over all replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Level {
    pub(super) average: f64,
    /// Since when every sample has been far above the average, and the lowest of those.
    step: Option<(Seconds, f64)>,
}

impl Level {
    pub(super) fn at(average: f64) -> Self {
        Self { average, step: None }
    }

    pub(super) fn observe(&mut self, now: Seconds, sample: f64, elapsed: Seconds) {
        let (began, lowest) = self.step.unwrap_or((now, sample));
        self.step = (sample > STEP * self.average).then_some((began, lowest.min(sample)));
        smooth(&mut self.average, sample, elapsed, SUSTAINED_HALF_LIFE);
    }

    /// Takes a step that has lasted long enough, which is the longer the more restless the size has been.
    pub(super) fn take_step(&mut self, now: Seconds, reluctance: f64) {
        let has_lasted = |(began, _): &mut (Seconds, f64)| since(*began, now) as f64 >= reluctance * STEP_LASTS as f64;
        if let Some((_, lowest)) = self.step.take_if(has_lasted) {
            self.average = self.average.max(lowest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_lasts_is_taken_at_once_and_a_spike_hardly_counts() {
        let after = |samples: &[f64]| {
            let mut level = Level::at(100.0);
            (1..).zip(samples).for_each(|(index, sample)| level.observe(30 * index, *sample, 30));
            level.take_step(120, 1.0);
            level.average
        };
        assert_eq!(after(&[2000.0; 4]), 2000.0);
        assert!(after(&[2000.0, 100.0, 100.0, 2000.0]) < 250.0);
    }
}
