//! Predicts CPU demand a step ahead, and knows how wrong it tends to be.
//!
//! The prediction is the latest sample, corrected by a regression on the recent level, the trend and the daily cycle.
//! Each workload finds its own weights: a noisy one learns to smooth, a bursty one to trust its last sample. The margin
//! is a high quantile of past misses, each measured against how turbulent its time was, so it widens with the first
//! surprise and narrows again in a calm.

mod daily;
mod misses;
mod plateau;
mod regression;

use super::clock::{DAY, HOUR, MINUTE, SLOT, Seconds, decay, since, smooth};
use super::stored::{self, stored_as};
use crate::tuning::sizing::{COVERAGE, LEAST_MARGIN, SHARED_COVERAGE, SUSTAINED_HALF_LIFE, UNTESTED_MARGIN};
use daily::DailyCycle;
use misses::Misses;
use plateau::Plateau;
use regression::{Features, Regression};

/// Usage is this old by the time that a resize takes effect, so misses over a shorter step would flatter the forecast.
const SHORTEST_STEP: Seconds = 55;

/// A forecast of one container's CPU use over all replicas, in millicores.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Forecast {
    stepped: Seconds,
    /// The sample of the last step, and the highest since.
    latest: f64,
    highest_since: f64,
    /// Averages over about ten minutes and two hours.
    short_level: f64,
    long_level: f64,
    daily: DailyCycle,
    regression: Regression,
    features: Features,
    prediction: f64,
    /// Mean absolute errors over about a quarter of an hour and a day.
    recent_error: f64,
    usual_error: f64,
    misses: Misses,
    plateau: Plateau,
}

#[rustfmt::skip]
stored_as!(Forecast, stored::Forecast, [
    stepped, latest, highest_since, short_level, long_level, daily, regression, features, prediction, recent_error,
    usual_error, misses, plateau
]);

impl Forecast {
    pub(super) fn starting(now: Seconds, sample: f64) -> Self {
        Self {
            stepped: now,
            latest: sample,
            highest_since: 0.0,
            short_level: sample,
            long_level: sample,
            daily: DailyCycle::default(),
            regression: Regression::default(),
            features: Features::default(),
            prediction: sample,
            recent_error: 0.01 * sample,
            usual_error: 0.01 * sample,
            misses: Misses::default(),
            plateau: Plateau::default(),
        }
    }

    /// Takes in a sample. `horizon` is how long the decision that follows has to last.
    pub(super) fn observe(&mut self, now: Seconds, sample: f64, horizon: Seconds) {
        self.highest_since = self.highest_since.max(sample);
        self.stepped = self.stepped.min(now);
        let elapsed = since(self.stepped, now);
        if elapsed >= SHORTEST_STEP.max(horizon - horizon / 10) {
            // A level of each step's highest sample would rise with the noise, and with the rate of sampling.
            smooth(&mut self.short_level, sample, elapsed, SUSTAINED_HALF_LIFE);
            smooth(&mut self.long_level, sample, elapsed, 2 * HOUR);
            self.daily.record(now.div_euclid(SLOT), sample);
            let sample = std::mem::take(&mut self.highest_since);
            self.plateau.record(sample, elapsed);
            self.score(now, sample, elapsed);
            self.predict(now, sample);
        }
    }

    /// The likeliest demand.
    pub(super) fn expected(&self) -> f64 {
        self.prediction
    }

    /// The highest demand of the last minute or so.
    pub(super) fn latest(&self) -> f64 {
        self.latest.max(self.highest_since)
    }

    /// How far demand has lately been from what was predicted a step before.
    pub(super) fn jitter(&self) -> f64 {
        // The errors at a burst's end must not hold the request up.
        self.recent_error.min(self.short_level / 2.0)
    }

    /// The usual demand in each five minutes from midnight, or zero where none was seen.
    pub(super) fn daily(&self) -> impl Iterator<Item = f64> {
        (0..DAY / SLOT).map(|slot| self.daily.usual(slot).unwrap_or(0.0))
    }

    /// What demand will rarely exceed.
    pub(super) fn bound(&self, replicas: u32) -> f64 {
        let margin = match self.misses.quantile(if replicas > 1 { SHARED_COVERAGE } else { COVERAGE }) {
            Some(miss) => (miss * self.turbulence()).max(LEAST_MARGIN * self.prediction),
            None => (2.0 * self.recent_error).max(UNTESTED_MARGIN * self.prediction),
        };
        let most = self.plateau.level().map_or(f64::INFINITY, |level| level * (1.0 + LEAST_MARGIN));
        (self.prediction + margin).min(most).max(self.highest_since)
    }

    /// The size of error to expect now. It is never zero, since misses are divided by it.
    fn turbulence(&self) -> f64 {
        0.95 * self.recent_error + 0.05 * self.usual_error + 0.1
    }

    fn score(&mut self, now: Seconds, sample: f64, elapsed: Seconds) {
        let (error, turbulence) = (sample - self.prediction, self.turbulence());
        // Weighting by calm keeps one wild hour from deciding the weights for days.
        self.regression.learn(&self.features, sample - self.latest, 1.0 / turbulence, decay(elapsed, DAY));
        self.misses.record(now.div_euclid(SLOT), error / turbulence);
        smooth(&mut self.recent_error, error.abs(), elapsed, 15 * MINUTE);
        smooth(&mut self.usual_error, error.abs(), elapsed, DAY);
    }

    fn predict(&mut self, now: Seconds, sample: f64) {
        let slot = now.div_euclid(SLOT);
        let (usual_change, usual_gap) = match (self.daily.usual(slot), self.daily.usual(slot + 1)) {
            (Some(this), Some(next)) => (next - this, next - sample),
            _ => (0.0, 0.0),
        };
        let trend = sample - self.latest;
        self.features = [self.short_level - sample, self.long_level - sample, trend, usual_change, usual_gap];
        self.prediction = (sample + self.regression.predict(&self.features)).max(0.0);
        (self.stepped, self.latest) = (now, sample);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Over the last of `days`: the mean bound as a multiple of mean demand, and the share of samples above the bound.
    fn replay(days: i64, step: Seconds, mut demand: impl FnMut(Seconds) -> f64) -> (f64, f64) {
        let mut forecast = Forecast::starting(0, demand(0));
        let (mut bought, mut used, mut missed) = (0.0, 0.0, 0.0);
        for now in (step..days * DAY).step_by(step as usize) {
            let sample = demand(now);
            if now >= (days - 1) * DAY {
                bought += forecast.bound(1);
                used += sample;
                missed += f64::from(sample > forecast.bound(1));
            }
            forecast.observe(now, sample, step);
        }
        (bought / used, missed * step as f64 / DAY as f64)
    }

    #[test]
    fn steady_demand_gets_the_least_margin() {
        let (bought, missed) = replay(2, MINUTE, |_| 2000.0);
        assert!((bought - 1.05).abs() < 1e-6 && missed == 0.0, "{bought} {missed}");
    }

    #[test]
    fn the_margin_grows_with_the_noise_and_covers_it() {
        let noisy = |noise: f64| {
            let mut rng = rand_pcg::Pcg32::seed_from_u64(1);
            replay(3, SLOT, |_| 1000.0 * (1.0 + rng.random_range(-noise..noise)))
        };
        let ((calm, calm_missed), (wild, wild_missed)) = (noisy(0.1), noisy(0.5));
        assert!(calm < 1.15 && (1.35..1.7).contains(&wild), "{calm} {wild}");
        assert!(calm_missed < 0.08 && wild_missed < 0.08, "{calm_missed} {wild_missed}");
    }

    #[test]
    fn a_steady_climb_is_predicted_and_not_chased() {
        let mut forecast = Forecast::starting(0, 100.0);
        (1..=60).for_each(|step| forecast.observe(step * MINUTE, 100.0 + 50.0 * step as f64, MINUTE));
        assert!((forecast.expected() - 3150.0).abs() < 10.0, "{}", forecast.expected());
    }

    #[test]
    fn a_job_that_starts_at_the_same_time_each_day_is_expected() {
        let (bought, missed) = replay(5, SLOT, |now| if now % DAY / HOUR == 3 { 4000.0 } else { 200.0 });
        assert!(bought < 1.2 && missed == 0.0, "{bought} {missed}");
    }

    #[test]
    fn no_margin_is_kept_above_a_level_at_which_demand_has_always_topped_out() {
        let mut rng = rand_pcg::Pcg32::seed_from_u64(1);
        let mut forecast = Forecast::starting(0, 0.0);
        for now in (SLOT..DAY).step_by(SLOT as usize) {
            forecast.observe(now, if rng.random_bool(0.5) { 8000.0 } else { 100.0 }, SLOT);
        }
        assert!((8000.0..=8400.0).contains(&forecast.bound(1)), "{}", forecast.bound(1));
        forecast.observe(DAY, 9000.0, SLOT);
        assert!(forecast.bound(1) > 10_000.0, "the plateau is gone: {}", forecast.bound(1));
    }

    #[test]
    fn a_spike_between_steps_raises_the_bound_at_once() {
        let mut forecast = Forecast::starting(0, 100.0);
        forecast.observe(15, 900.0, 15);
        assert!(forecast.bound(1) >= 900.0);
    }
}
