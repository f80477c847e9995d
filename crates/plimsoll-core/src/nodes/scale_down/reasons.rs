//! Why nodes stay.

use std::fmt;

use crate::moves::Blocker;
use crate::nodes::RemovalReason;
use crate::nodes::limits::Resource;
use crate::object::{Name, ObjectKey};

pub(super) const DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// Why a node stays.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[non_exhaustive]
pub enum Unremovable {
    /// Scale-down is off, altogether or for nodes that are not ready.
    #[display("scale-down is turned off")]
    TurnedOff,
    /// Its annotation says so.
    #[display("it is annotated {DISABLED}=true")]
    Annotated,
    /// Another autoscaler owns it.
    #[display("it belongs to Karpenter")]
    Karpenter,
    /// The provider will not delete its machine, for this reason.
    #[display("{_0}")]
    Protected(String),
    /// It has only just registered.
    #[display("it is still starting")]
    Starting,
    /// Its last drain was undone.
    #[display("its last drain failed, and it is left alone for a while")]
    Resting,
    /// Its group may not shrink.
    #[display("its group would fall below its minimum size of {_0}")]
    GroupMinimum(u32),
    /// The cluster may not shrink.
    #[display("the cluster would fall below the minimum of {}", _0.flag())]
    ClusterMinimum(Resource),
    /// It is well used, and nothing cheaper would do.
    #[display("{:.0}% of it is requested, which is not below the threshold of {:.0}%", _0 * 100.0, _1 * 100.0)]
    Busy(f64, f64),
    /// It is cheap, and has many pods that move only for a price.
    #[display("it costs too little to be worth moving {_0} pod(s)")]
    Cheap(usize),
    /// Pods that are pending, or that leave other nodes, count on its room.
    #[display("other pods are going to it")]
    Expected,
    /// This pod cannot leave it.
    #[display("pod {_0} {_1}")]
    Pod(ObjectKey, Blocker),
    /// It has this annotation of Karpenter's.
    #[display("it is annotated {_0}")]
    DoNotDisrupt(&'static str),
    /// The only copy of this claim's data is on it.
    #[display("it holds the local volume of the claim {_0}")]
    LocalVolume(ObjectKey),
    /// Its pool allows no further removal for this reason now.
    #[display("its NodePool's disruption budget for {_0} nodes is used up")]
    PoolBudget(RemovalReason),
}

impl Unremovable {
    /// One word for the kind of reason, fit for a metric's label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::TurnedOff | Self::Annotated | Self::DoNotDisrupt(_) => "disabled",
            Self::Karpenter => "karpenter",
            Self::Protected(_) => "provider",
            Self::Starting => "starting",
            Self::Resting => "failed",
            Self::GroupMinimum(_) | Self::ClusterMinimum(_) => "minimum",
            Self::Busy(..) => "busy",
            Self::Cheap(_) => "cheap",
            Self::LocalVolume(_) => "volume",
            Self::PoolBudget(_) => "pool-budget",
            Self::Expected => "expected",
            Self::Pod(_, Blocker::NoRoom) => "no-room",
            Self::Pod(_, Blocker::Load | Blocker::Unmeasured) => "load",
            Self::Pod(_, Blocker::Budget(_) | Blocker::SeveralBudgets) => "pod-disruption-budget",
            Self::Pod(..) => "pod",
        }
    }
}

/// An under-used node that stays because an only replica's PodDisruptionBudget can never allow its eviction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PinnedNode {
    /// Its name.
    pub node: Name,
    /// That replica.
    pub pod: ObjectKey,
    /// What the node costs for 730 hours; `None` if it has no price.
    pub monthly_cost: Option<f64>,
}

impl fmt::Display for PinnedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cost = self.monthly_cost.map(|cost| format!(", which costs {cost:.2} a month")).unwrap_or_default();
        let cure = "Give it a second replica or, if it is a Deployment's, annotate that plimsoll.dev/move=surge";
        write!(f, "The single replica {} pins node {}{cost}. {cure}", self.pod, self.node)
    }
}
