//! Queues: the shares of teams, as Volcano and KAI state them and as an ElasticQuota is converted.

use jiff::SignedDuration;

use super::{Meta, Name, ResourceList};
use crate::units::parse_duration;

/// A team's share of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    /// Its name.
    pub meta: Meta,
    /// The queue of whose share this is a part.
    pub parent: Option<Name>,
    /// What it takes back from borrowers. What is not listed is 0.
    pub guarantee: ResourceList,
    /// The part of that which is never lent.
    pub reserved: ResourceList,
    /// What is not listed is unlimited.
    pub ceiling: ResourceList,
    /// Its claim on idle capacity, beside its siblings'.
    pub weight: f64,
    /// A sibling with a higher one gets idle capacity first.
    pub priority: i32,
    /// Whether what it borrows may be taken back.
    pub is_reclaimable: bool,
    /// Whether it starts no more work.
    pub is_closed: bool,
    /// How long a pod runs before its own team may preempt it; `None` leaves that to the parent.
    pub preempt_after: Option<SignedDuration>,
    /// The same, for other teams.
    pub reclaim_after: Option<SignedDuration>,
}

impl Queue {
    /// The amount of a guarantee that has no bound.
    pub const UNLIMITED: i64 = 1 << 52;
    const WEIGHT: &str = "plimsoll.dev/weight";
    const MIN_RUNTIME: &str = "plimsoll.dev/min-runtime";

    /// A queue with no guarantee and no ceiling. Its annotations give its weight and its minimum run time.
    pub fn new(meta: Meta) -> Self {
        let (weight, runtime) = Self::annotated(&meta).unwrap_or_default();
        let weight = weight.unwrap_or(1.0);
        Self { meta, weight, preempt_after: runtime, reclaim_after: runtime, ..Self::default() }
    }

    /// The weight and the minimum run time in an object's annotations, or what is wrong with them.
    pub(crate) fn annotated(meta: &Meta) -> Result<(Option<f64>, Option<SignedDuration>), String> {
        let weight = meta.annotations.get(Self::WEIGHT).map(|text| {
            let weight = text.trim().parse().ok().filter(|weight: &f64| weight.is_finite() && *weight >= 0.0);
            weight.ok_or_else(|| format!("{} is {text:?}, which is not a number from 0 up", Self::WEIGHT))
        });
        let runtime = meta.annotations.get(Self::MIN_RUNTIME).map(|text| {
            let runtime = parse_duration(text).ok().and_then(|runtime| runtime.try_into().ok());
            runtime.ok_or_else(|| format!("{} is {text:?}, which is not a duration such as 30m", Self::MIN_RUNTIME))
        });
        Ok((weight.transpose()?, runtime.transpose()?))
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            meta: Meta::default(),
            parent: None,
            guarantee: ResourceList::default(),
            reserved: ResourceList::default(),
            ceiling: ResourceList::default(),
            weight: 1.0,
            priority: 0,
            is_reclaimable: true,
            is_closed: false,
            preempt_after: None,
            reclaim_after: None,
        }
    }
}
