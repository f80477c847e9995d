//! The time that the engine is told.

use jiff::Timestamp;
use tokio::time::Instant;

/// Wall-clock time that advances with the monotonic clock, so that stepping the system clock moves no deadline.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    started: Instant,
    started_at: Timestamp,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { started: Instant::now(), started_at: Timestamp::now() }
    }

    pub(super) fn now(self) -> Timestamp {
        self.started_at + self.started.elapsed()
    }

    pub(super) fn instant_of(self, time: Timestamp) -> Instant {
        self.started + time.duration_since(self.started_at).try_into().unwrap_or_default()
    }
}
