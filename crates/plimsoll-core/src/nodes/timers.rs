//! Waiting periods.

use jiff::Timestamp;
use std::cell::Cell;
use std::time::Duration;

pub(super) use crate::deadlines::{after, has_passed};

/// Notes the end of every period that it is asked about, and so knows when an answer will next change.
#[derive(Clone, Debug)]
pub(super) struct Timers {
    pub now: Timestamp,
    next: Cell<Option<Timestamp>>,
}

impl Timers {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { now, next: Cell::new(None) }
    }

    pub(super) fn passed(&self, start: Timestamp, period: Duration) -> bool {
        let end = after(start, period);
        if end > self.now {
            self.next.set(Some(self.next.get().map_or(end, |next| next.min(end))));
        }
        end <= self.now
    }

    /// Whether a period has started and is not yet over.
    pub(super) fn running(&self, start: Option<Timestamp>, period: Duration) -> bool {
        start.is_some_and(|start| !self.passed(start, period))
    }

    pub(super) fn next(&self) -> Option<Timestamp> {
        self.next.get()
    }
}
