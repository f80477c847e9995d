//! The most memory that a container has used. Memory cannot be throttled, so it is sized by peaks and not forecast.

use super::clock::{DAY, HOUR, Seconds, decay, since};
use super::stored::{self, stored_as};
use crate::tuning::sizing::{LASTING_HALF_LIFE, RECENT_HALF_LIFE};

/// Fading peaks of one container's working set, in bytes. They fade only while usage is being seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Peaks {
    sampled: Seconds,
    recent: f64,
    lasting: f64,
    /// By hour of the day, on the last two days. The hour under way joins them when it ends.
    hourly: [[f32; 2]; 24],
    this_hour: f32,
}

stored_as!(Peaks, stored::Peaks, [sampled, recent, lasting, hourly, this_hour]);

impl Peaks {
    pub(super) fn observe(&mut self, now: Seconds, bytes: f64) {
        let elapsed = since(self.sampled, now).min(HOUR);
        if hour_of_day(now) != hour_of_day(self.sampled) {
            let ended = &mut self.hourly[hour_of_day(self.sampled)];
            let peak = std::mem::take(&mut self.this_hour);
            // Until there is a second day to tell, a peak is taken to be daily.
            *ended = [peak, if ended[0] > 0.0 { ended[0] } else { peak }];
        }
        self.this_hour = self.this_hour.max(bytes as f32);
        self.recent = bytes.max(self.recent * decay(elapsed, RECENT_HALF_LIFE));
        self.lasting = bytes.max(self.lasting * decay(elapsed, LASTING_HALF_LIFE));
        self.sampled = now;
    }

    /// The peak to expect soon: that of the last hours, or the one that came in this hour or the next on both of the last two days.
    pub(super) fn expected(&self, now: Seconds) -> f64 {
        let usual = |time| self.hourly[hour_of_day(time)].into_iter().fold(f32::INFINITY, f32::min);
        self.recent.max(usual(now).max(usual(now + HOUR)).into())
    }

    /// The higher of the last two days' peaks in each hour from midnight, or zero where none was seen.
    pub(super) fn daily(&self) -> impl Iterator<Item = f64> {
        self.hourly.iter().map(|[last, before]| f64::from(last.max(*before)))
    }

    /// How far the lasting peak is above that of the quietest hour, as a share of the latter.
    pub(super) fn spread(&self) -> f64 {
        let quietest = self.daily().filter(|peak| *peak > 0.0).fold(self.lasting, f64::min);
        (self.lasting / quietest.max(1.0) - 1.0).max(0.0)
    }

    /// The peak of the last weeks, which a limit has to clear.
    pub(super) fn lasting(&self) -> f64 {
        self.lasting
    }
}

fn hour_of_day(time: Seconds) -> usize {
    (time.rem_euclid(DAY) / HOUR) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_peak_is_expected_an_hour_ahead_and_let_go_afterwards() {
        let mut peaks = Peaks::default();
        let mut expected = Vec::new();
        for now in (0..2 * DAY).step_by(HOUR as usize) {
            peaks.observe(now, if hour_of_day(now) == 12 { 2000.0 } else { 500.0 });
            expected.push(peaks.expected(now));
        }
        assert_eq!([expected[24 + 10], expected[24 + 11], expected[24 + 12]], [500.0, 2000.0, 2000.0]);
        assert!((expected[24 + 14] - 1000.0).abs() < 1.0, "half of it is left after two hours");
        assert!(peaks.lasting() > 1900.0);
    }

    #[test]
    fn a_peak_that_came_only_once_is_not_expected_the_next_day() {
        let mut peaks = Peaks::default();
        for now in (0..2 * DAY + 12 * HOUR).step_by(HOUR as usize) {
            peaks.observe(now, if now == DAY + 12 * HOUR { 2000.0 } else { 500.0 });
        }
        assert_eq!(peaks.expected(2 * DAY + 12 * HOUR), 500.0);
    }

    #[test]
    fn peaks_do_not_fade_while_metrics_are_missing() {
        let mut peaks = Peaks::default();
        peaks.observe(0, 2000.0);
        peaks.observe(10 * DAY + 5 * HOUR, 100.0);
        assert!(peaks.expected(10 * DAY + 5 * HOUR) > 1400.0);
    }
}
