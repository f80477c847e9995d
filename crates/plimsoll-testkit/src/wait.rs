//! Waiting for conditions rather than for durations.

use std::thread::sleep;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(90);
const STEP: Duration = Duration::from_millis(100);

/// What a condition returns: a `bool`, or an `Option` whose value the wait hands back.
pub trait Outcome {
    /// What a met condition yields.
    type Value;

    /// The value, if the condition is met.
    fn met(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();

    fn met(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn met(self) -> Self {
        self
    }
}

/// Polls `condition` until it is met, and fails the test after 90 s. `what` completes "waiting for ...".
#[track_caller]
pub fn wait_for<O: Outcome>(what: &str, condition: impl FnMut() -> O) -> O::Value {
    wait_within(DEADLINE, what, condition)
}

/// As [`wait_for`], with another deadline.
#[track_caller]
pub fn wait_within<O: Outcome>(deadline: Duration, what: &str, mut condition: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        if let Some(value) = condition().met() {
            return value;
        }
        assert!(start.elapsed() < deadline, "gave up after {deadline:?} of waiting for {what}");
        sleep(STEP);
    }
}

/// Fails the test if `condition` is ever false during `period`.
#[track_caller]
pub fn holds_for(period: Duration, claim: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < period {
        assert!(condition(), "after {:?} it no longer held that {claim}", start.elapsed());
        sleep(STEP);
    }
}
