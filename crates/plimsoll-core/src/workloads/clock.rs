//! Time as the learners count it: whole seconds, which are cheap to compare and small to store.

/// A length of time, or a moment as the time since the Unix epoch.
pub(super) type Seconds = i64;

pub(super) const MINUTE: Seconds = 60;
pub(super) const HOUR: Seconds = 60 * MINUTE;
pub(super) const DAY: Seconds = 24 * HOUR;
/// The resolution of the daily cycle, and the span of which the forecast's worst miss is recorded.
pub(super) const SLOT: Seconds = 5 * MINUTE;

/// The time since `then`, or none if the clock was set back.
pub(super) fn since(then: Seconds, now: Seconds) -> Seconds {
    now.saturating_sub(then).max(0)
}

/// Whether `interval` has passed since `last`, allowing for samples that come a little early.
pub(super) fn is_due(last: Seconds, now: Seconds, interval: Seconds) -> bool {
    now < last || since(last, now) >= interval - interval / 10
}

/// What is left of a weight after `elapsed`.
pub(super) fn decay(elapsed: Seconds, half_life: Seconds) -> f64 {
    (-(elapsed as f64) / half_life as f64).exp2()
}

/// Moves a running average towards `sample`, by the same amount an hour however often it is sampled.
pub(super) fn smooth(average: &mut f64, sample: f64, elapsed: Seconds, half_life: Seconds) {
    *average = sample + (*average - sample) * decay(elapsed, half_life);
}

/// The highest sample so far, of which half is forgotten in each half-life.
#[derive(Clone, Copy, Debug)]
pub(super) struct FadingPeak {
    half_life: Seconds,
    sample: f64,
    sampled: Seconds,
}

impl FadingPeak {
    pub(super) fn new(half_life: Seconds) -> Self {
        Self { half_life, sample: 0.0, sampled: 0 }
    }

    pub(super) fn at(self, now: Seconds) -> f64 {
        self.sample * decay(since(self.sampled, now), self.half_life)
    }

    pub(super) fn observe(&mut self, now: Seconds, sample: f64) {
        if sample >= self.at(now) {
            (self.sample, self.sampled) = (sample, now);
        }
    }
}
