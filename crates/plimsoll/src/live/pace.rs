//! A limit on writes a second.

use plimsoll_api::config::RateLimit;
use std::time::Duration;
use tokio::time::Instant;

/// A token bucket, kept as the time at which it would be full again.
pub(super) struct Pace {
    interval: Duration,
    burst: Duration,
    full_at: Instant,
}

impl Pace {
    pub(super) fn new(limit: Option<RateLimit>) -> Self {
        let interval = limit.map_or(Duration::ZERO, |limit| Duration::from_secs_f64(1.0 / limit.qps));
        Self { interval, burst: interval * limit.map_or(0, |limit| limit.burst - 1), full_at: Instant::now() }
    }

    /// For statuses and events. Thousands of scalers report at once when they are new, and would take the API server from
    /// the bindings.
    pub(super) fn of_reports() -> Self {
        Self::new(Some(RateLimit { qps: 50.0, burst: 50 }))
    }

    /// When the next write may start; `None` if now.
    pub(super) fn next_free(&self) -> Option<Instant> {
        self.full_at.checked_sub(self.burst).filter(|&free| free > Instant::now())
    }

    pub(super) fn spend(&mut self) {
        self.full_at = self.full_at.max(Instant::now()) + self.interval;
    }
}
