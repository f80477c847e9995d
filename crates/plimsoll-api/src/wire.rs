//! The built-in kinds as they are written, with only the fields that are decided on. The rest is skipped unparsed.

pub(crate) mod affinity;
pub(crate) mod autoscaling;
pub(crate) mod devices;
pub(crate) mod heap;
pub(crate) mod meta;
pub(crate) mod node;
pub(crate) mod pod;
pub(crate) mod pod_spec;
pub(crate) mod policy;
pub(crate) mod resource_claim;
pub(crate) mod selector;
pub(crate) mod storage;
pub(crate) mod volume;
pub(crate) mod workload;

use plimsoll_core::object::Name;
use serde::{Deserialize, Deserializer, de};

/// Go writes an unset string as an empty one.
pub(crate) fn given(text: Name) -> Option<Name> {
    (!text.is_empty()).then_some(text)
}

/// A whole number that must lie in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Within<const LEAST: i32, const MOST: i32 = { i32::MAX }>(pub(crate) i32);

impl<'de, const LEAST: i32, const MOST: i32> Deserialize<'de> for Within<LEAST, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = i64::deserialize(deserializer)?;
        let allowed = i32::try_from(number).ok().filter(|number| (LEAST..=MOST).contains(number));
        allowed.map(Self).ok_or_else(|| de::Error::custom(format!("{number} is not between {LEAST} and {MOST}")))
    }
}

/// An object that is all in its spec.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Specified<S> {
    metadata: meta::Metadata,
    spec: S,
}

/// One of an object's `status.conditions`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: Name,
    pub(crate) status: Name,
    pub(crate) reason: Name,
    pub(crate) message: String,
    pub(crate) last_transition_time: Option<jiff::Timestamp>,
}

impl Condition {
    pub(crate) fn holds(&self) -> bool {
        self.status == "True"
    }
}
