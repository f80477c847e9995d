//! Coscheduling and GangScheduling: the refusal of pods whose gang cannot be tried yet, and of nodes outside its domain.
//!
//! The first is for the gangs of scheduler-plugins, and has the settings. The second is a stock plugin, for every other
//! dialect, so that no profile starts part of such a gang. Placing a whole one is the work of `model::gang`.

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

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) -> Result<(), Reason> {
        if pod.spec.membership.is_none() { check(cluster, pod, nodes) } else { Ok(()) }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        GangScheduling.wakes(change)
    }
}

/// Binds the pods of Kubernetes' own gangs, and of Volcano's, KAI's and YuniKorn's, together or not at all.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GangScheduling;

impl GangScheduling {
    /// The name that a KubeSchedulerConfiguration knows it by.
    pub const NAME: &str = "GangScheduling";
}

impl Plugin for GangScheduling {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreEnqueue, Point::PreFilter]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) -> Result<(), Reason> {
        if pod.spec.membership.is_some() { check(cluster, pod, nodes) } else { Ok(()) }
    }

    /// A new member needs to wake nobody, since its own attempt takes in the whole gang.
    fn wakes(&self, change: Change<'_>) -> Wake {
        let is_about_gangs = |kind: Kind| {
            kind.is_group() || matches!(kind, Kind::FinishedMember | Kind::HyperNode | Kind::NetworkLevels)
        };
        Wake::when(matches!(change, Change::Object(kind) if is_about_gangs(kind)))
    }
}

fn check(cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) -> Result<(), Reason> {
    let Some(gang) = cluster.gang_of(pod) else { return Ok(()) };
    let Some(quorum) = cluster.gangs().quorum(&gang, pod) else {
        return Err(Reason::incurable(format!("PodGroup {gang} does not exist, or is invalid")));
    };
    let members = cluster.gangs().tally(&gang).members() + u32::from(cluster.pod(pod.key()).is_none());
    if members < quorum {
        return Err(Reason::incurable(format!("pod group {gang} has fewer pods than its minMember of {quorum}")));
    }
    let Some(group) = cluster.group_of(pod) else { return Ok(()) };
    let flawed = |flaw| Reason::incurable(format!("pod group {gang} cannot start: {flaw}"));
    if group.terms.unsupported.is_some() {
        return Err(flawed(cluster.gang_flaw(group).unwrap_or_default()));
    }
    if let Some(division) = cluster.required_division(&group.terms.locality).map_err(flawed)? {
        let domain = cluster.domain_around(&division, cluster.gangs().anchor(&gang));
        nodes.keep(&domain, Reason::incurable("node(s) were outside the gang's domain"));
    }
    Ok(())
}
