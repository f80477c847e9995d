//! How long a Lease is held for: briefly while the API server is quick, so that a standby soon takes over, and as long
//! as client-go's while it is slow, so that the leader does not change for nothing.

use plimsoll_api::config::LeaderElection;
use std::time::Duration;
use tokio::time::Instant;

/// A round that takes longer than this, or fails, shows a slow API server.
const SLOW: Duration = Duration::from_millis(500);
const SLOW_FOR: Duration = Duration::from_mins(1);

/// [`LeaderElection`]'s durations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Durations {
    pub(super) lease: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) renew_every: Duration,
    /// How often a standby reads the Lease.
    pub(super) look_every: Duration,
}

const SHORT: Durations = Durations {
    lease: Duration::from_secs(5),
    renew_deadline: Duration::from_secs(4),
    renew_every: Duration::from_secs(1),
    look_every: Duration::from_millis(500),
};

pub(super) struct Timing {
    /// The longest that apply.
    pub(super) configured: Durations,
    may_shorten: bool,
    last_slow: Option<Instant>,
}

impl Timing {
    /// A Lease that is shared with another program keeps that program's timing.
    pub(super) fn new(settings: &LeaderElection, is_shared: bool) -> Self {
        let configured = Durations {
            lease: settings.lease_duration,
            renew_deadline: settings.renew_deadline,
            renew_every: settings.retry_period,
            look_every: settings.retry_period,
        };
        Self { configured, may_shorten: !is_shared && !settings.has_durations, last_slow: None }
    }

    /// Takes note of a request that began at `started` and has just ended.
    pub(super) fn note(&mut self, started: Instant, now: Instant, failed: bool) {
        if failed || now - started > SLOW {
            self.last_slow = Some(now);
        }
    }

    pub(super) fn at(&self, now: Instant) -> Durations {
        if self.may_shorten && !self.is_slow(now) { SHORT } else { self.configured }
    }

    /// How long to wait for a holder that wrote this duration. What is slow here may keep it from writing a longer one.
    pub(super) fn wait_for(&self, written: Duration, now: Instant) -> Duration {
        if self.may_shorten && written == SHORT.lease { self.at(now).lease } else { written }
    }

    fn is_slow(&self, now: Instant) -> bool {
        self.last_slow.is_some_and(|slow| now - slow < SLOW_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lease_is_long_for_a_minute_after_a_slow_or_failed_request() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (ended, failed) in [(at(1), false), (start, true)] {
            let mut timing = Timing::new(&LeaderElection::default(), false);
            timing.note(start, start + SLOW, false);
            assert_eq!(timing.at(at(1)), SHORT);
            timing.note(start, ended, failed);
            let long = Duration::from_secs(15);
            assert_eq!((timing.at(at(59)).lease, timing.wait_for(SHORT.lease, at(59))), (long, long));
            assert_eq!((timing.at(at(61)), timing.wait_for(long, at(61))), (SHORT, long));
        }
    }

    #[test]
    fn a_shared_or_configured_lease_is_never_shortened() {
        let mut configured = LeaderElection::default();
        configured.has_durations = true;
        for timing in [Timing::new(&configured, false), Timing::new(&LeaderElection::default(), true)] {
            assert_eq!(timing.at(Instant::now()).lease, Duration::from_secs(15));
        }
    }
}
