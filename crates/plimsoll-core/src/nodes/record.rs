//! What the node controller must remember across a restart. The rest it reads from the provider and from taints.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

use super::ScaleUpSettings;
use super::timers::{after, has_passed};
use crate::disruption::CLOCK_SKEW;
use crate::object::{Name, Taint};
use crate::units::{Bytes, Millicores};

/// The node controller's durable state. Store it as it serialises, and give it back at start-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// A later format takes a new key beside this one.
    #[serde(rename = "v1")]
    pub(super) groups: BTreeMap<Name, GroupRecord>,
}

impl Record {
    /// The record without waits that could outlast their settings. A request dated in the future may still be real, so
    /// it counts as made now. Any other such date is damage, or the work of a wrong clock, and is dropped.
    pub(super) fn bounded_at(mut self, now: Timestamp, settings: &ScaleUpSettings) -> Self {
        let latest = after(now, CLOCK_SKEW);
        for group in self.groups.values_mut() {
            group.ordered.iter_mut().chain(group.deleting.values_mut()).for_each(|time| *time = now.min(*time));
            group.added.take_if(|added| *added > latest);
            group.replacing.retain(|_, since| *since <= latest);
            group.backoff.take_if(|backoff| backoff.failed > latest);
            if let Some(backoff) = &mut group.backoff {
                backoff.seconds = backoff.seconds.min(settings.max_backoff.max(settings.initial_backoff).as_secs());
            }
        }
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupRecord {
    /// When the group was last asked to grow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered: Option<Timestamp>,
    /// When it was last asked to grow for pending pods, and not to replace a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<Timestamp>,
    /// The target size that was last asked for, until the provider confirms or refuses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<u32>,
    /// The machines whose deletion was asked for, and when, until the provider shows it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub deleting: BTreeMap<Name, Timestamp>,
    /// The group's nodes for which cheaper ones were ordered, and when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replacing: BTreeMap<Name, Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correction: Option<Correction>,
}

/// A group's recent failure to deliver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Backoff {
    pub failed: Timestamp,
    seconds: u64,
    pub reason: Name,
}

impl Backoff {
    /// The back-off after a failure. Only a failure after the last one ran out doubles it.
    pub(super) fn after(last: Option<&Self>, now: Timestamp, reason: &str, settings: &ScaleUpSettings) -> Self {
        let length = match last.filter(|last| !last.is_forgotten(now, settings)) {
            Some(last) if last.is_running(now) => last.length(),
            Some(last) => last.length().saturating_mul(2).min(settings.max_backoff),
            None => settings.initial_backoff,
        };
        // A cloud's error text can be long, and the record has to stay small.
        Self { failed: now, seconds: length.as_secs(), reason: reason.chars().take(300).collect() }
    }

    pub(super) fn length(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    pub(super) fn is_running(&self, now: Timestamp) -> bool {
        !has_passed(now, self.failed, self.length())
    }

    pub(super) fn is_forgotten(&self, now: Timestamp, settings: &ScaleUpSettings) -> bool {
        !self.is_running(now) && has_passed(now, self.failed, settings.backoff_reset)
    }
}

/// How a group's real nodes differed from the provider's template, for when it has none left to look at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Correction {
    /// The template's capacity at the time. Once that changes, the group makes other machines.
    pub declared: (Millicores, Bytes),
    pub capacity: (Millicores, Bytes),
    pub allocatable: (Millicores, Bytes, i64),
    pub taints: Vec<Taint>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minutes: i64) -> Timestamp {
        Timestamp::from_second(minutes * 60).unwrap()
    }

    fn lengths(failures: &[i64]) -> Vec<u64> {
        let fail = |last: &mut Option<Backoff>, minute: &i64| {
            let next = Backoff::after(last.as_ref(), at(*minute), "sold out", &ScaleUpSettings::default());
            Some(last.insert(next).seconds / 60)
        };
        failures.iter().scan(None, fail).collect()
    }

    #[test]
    fn back_off_doubles_up_to_its_maximum_and_is_forgotten_after_three_hours() {
        assert_eq!(lengths(&[0, 5, 15, 35, 65, 245]), [5, 10, 20, 30, 30, 5]);
    }

    #[test]
    fn a_failure_during_a_back_off_does_not_double_it() {
        assert_eq!(lengths(&[0, 2, 6, 11]), [5, 5, 5, 10]);
    }

    #[test]
    fn no_stored_date_or_length_makes_a_wait_outlast_its_setting() {
        let read = |text: &str| serde_json::from_str::<Record>(text).unwrap();
        let stored = r#"{"v1":{
            "ahead":{"ordered":"2999-01-01T00:00:00Z","added":"2999-01-01T00:00:00Z","unconfirmed":4,
                "deleting":{"i-1":"2999-01-01T00:00:00Z"},"replacing":{"n7":"2999-01-01T00:00:00Z"},
                "backoff":{"failed":"2999-01-01T00:00:00Z","seconds":300,"reason":""}},
            "long":{"backoff":{"failed":"1970-01-01T01:01:00Z","seconds":999999999999,"reason":""}}}}"#;
        let bounded = r#"{"v1":{
            "ahead":{"ordered":"1970-01-01T01:00:00Z","unconfirmed":4,"deleting":{"i-1":"1970-01-01T01:00:00Z"}},
            "long":{"backoff":{"failed":"1970-01-01T01:01:00Z","seconds":1800,"reason":""}}}}"#;
        assert_eq!(read(stored).bounded_at(at(60), &ScaleUpSettings::default()), read(bounded));
    }

    #[test]
    fn a_record_stored_by_the_first_release_still_opens() {
        let stored = r#"{"v1":{"spot":{"ordered":"2026-01-01T00:00:00Z","added":"2026-01-01T00:00:00Z","unconfirmed":4,
            "deleting":{"i-1":"2026-01-01T00:01:00Z"},"replacing":{"n7":"2026-01-01T00:02:00Z"},
            "backoff":{"failed":"2026-01-01T00:03:00Z","seconds":300,"reason":"sold out"},
            "correction":{"declared":[4000,4096],"capacity":[4000,4000],"allocatable":[3900,3034,110],
            "taints":[{"key":"spot","value":"","effect":"NoSchedule"}]}}}}"#;
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(record.groups["spot"].unconfirmed, Some(4));
        assert_eq!(serde_json::to_value(&record).unwrap(), serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }
}
