//! Letting replies pile up for a moment while the API server is the bottleneck, as a network card does with packets.
//!
//! Waking for each reply runs the whole HTTP stack on cold caches, which costs more than the request itself.

use std::cell::Cell;
use std::time::Duration;

/// The share of a round trip to wait, which is also about the share of the writes in flight that it leaves idle.
const SHARE: u32 = 8;
const LONGEST: Duration = Duration::from_millis(10);

thread_local! {
    static PAUSE: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// For the runtime to call when it has nothing left to do.
pub(crate) fn pause_before_parking() {
    if !PAUSE.get().is_zero() {
        std::thread::sleep(PAUSE.get());
    }
}

/// Sets the pause from how long writes have lately taken.
#[derive(Default)]
pub(super) struct Coalescing {
    round_trip: Duration,
}

impl Coalescing {
    pub(super) fn observe(&mut self, round_trip: Duration) {
        self.round_trip = (self.round_trip * 15 + round_trip) / 16;
    }

    /// With few writes in flight there is nothing to gather, and a pause would only add to a pod's wait.
    pub(super) fn set_busy(&self, is_busy: bool) {
        PAUSE.set(if is_busy { (self.round_trip / SHARE).min(LONGEST) } else { Duration::ZERO });
    }
}
