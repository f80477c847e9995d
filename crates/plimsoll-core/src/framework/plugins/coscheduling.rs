//! Coscheduling: the settings for gangs, and the refusal of pods whose gang cannot be tried yet.
//!
//! Placing a whole gang is the work of the scheduler, in `gangs`.

use jiff::SignedDuration;

use crate::cluster::{Cluster, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::Kind;

/// Binds the pods of a gang together or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coscheduling {
    /// How long room is held for a gang that is not wholly bound, unless its PodGroup says otherwise.
    pub wait: SignedDuration,
    /// How long a gang that found no room is left alone.
    pub backoff: SignedDuration,
    /// How long other pods may overtake a gang before room is reserved for it.
    pub reserve_after: SignedDuration,
}

impl Coscheduling {
    /// The name that a KubeSchedulerConfiguration knows it by.
    pub const NAME: &str = "Coscheduling";
}

impl Default for Coscheduling {
    fn default() -> Self {
        Self {
            wait: SignedDuration::from_mins(1),
            backoff: SignedDuration::ZERO,
            reserve_after: SignedDuration::from_mins(5),
        }
    }
}

impl Plugin for Coscheduling {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        &[Point::QueueSort, Point::PreFilter, Point::PostFilter, Point::Reserve, Point::Permit, Point::PostBind]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, _: &mut Feasible) -> Result<(), Reason> {
        let Some(gang) = pod.gang().map(|name| pod.key().sibling(name.clone())) else { return Ok(()) };
        let Some(quorum) = cluster.gangs().quorum(&gang, pod) else {
            return Err(Reason::incurable(format!("PodGroup {gang} does not exist, or is invalid")));
        };
        let members = cluster.gangs().tally(&gang).members() + u32::from(cluster.pod(pod.key()).is_none());
        if members < quorum {
            return Err(Reason::incurable(format!("pod group {gang} has fewer pods than its minMember of {quorum}")));
        }
        Ok(())
    }

    /// A new member needs to wake nobody, since its own attempt takes in the whole gang.
    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::Object(Kind::PodGroup | Kind::LegacyPodGroup | Kind::FinishedMember)))
    }
}
