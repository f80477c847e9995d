//! At most one deadline for each object.

use jiff::{Timestamp, TimestampArithmetic};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::object::ObjectKey;

/// `time + wait`, or the end of time.
pub(crate) fn after(time: Timestamp, wait: impl Into<TimestampArithmetic>) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub(crate) fn has_passed(now: Timestamp, start: Timestamp, period: Duration) -> bool {
    now >= after(start, period)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Deadlines {
    by_key: FxHashMap<ObjectKey, Timestamp>,
    by_time: BTreeSet<(Timestamp, ObjectKey)>,
}

impl Deadlines {
    pub(crate) fn set(&mut self, key: &ObjectKey, time: Timestamp) {
        self.cancel(key);
        self.by_key.insert(key.clone(), time);
        self.by_time.insert((time, key.clone()));
    }

    pub(crate) fn cancel(&mut self, key: &ObjectKey) {
        // Usually there are none, and then the key need not be hashed.
        if !self.by_key.is_empty()
            && let Some((key, time)) = self.by_key.remove_entry(key)
        {
            self.by_time.remove(&(time, key));
        }
    }

    pub(crate) fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<ObjectKey> {
        self.next().filter(|&time| time <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}
