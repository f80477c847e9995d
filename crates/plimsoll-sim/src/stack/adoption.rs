//! What the manifests run today, and the same with more and more of it left to Plimsoll.

use std::collections::BTreeSet;

use plimsoll_core::nodes::GroupOptions;
use plimsoll_core::object::Name;
use plimsoll_core::scheduling::Profile;

use super::{ClusterAutoscaler, Controllers, Driver, Karpenter, PodAutoscalers};
use crate::cluster::Cluster;
use crate::outcome::Thresholds;
use crate::scenario::SCHEDULER;

/// How today's node autoscaler is set. It is Karpenter where there are NodePools.
#[derive(Clone, Debug, PartialEq)]
pub struct Today {
    /// The pools from which it removes only empty nodes.
    pub unconsolidated_pools: BTreeSet<Name>,
    /// Cluster Autoscaler's `--scale-down-utilization-threshold`.
    pub scale_down_threshold: f64,
}

impl Default for Today {
    fn default() -> Self {
        Self {
            unconsolidated_pools: BTreeSet::new(),
            scale_down_threshold: GroupOptions::default().utilization_threshold,
        }
    }
}

/// How much Plimsoll does. Each includes the ones before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adoption {
    /// Nothing: the manifests' own requests, HPAs, VPAs and node autoscaler.
    Nothing,
    /// It sizes pods, in place of any VPA.
    Sizing,
    /// It buys and returns nodes.
    Nodes,
    /// It places pods.
    Scheduling,
}

impl Adoption {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Nothing => "today",
            Self::Sizing => "sizing",
            Self::Nodes => "nodes",
            Self::Scheduling => "scheduler",
        }
    }

    pub(super) fn controllers(self, cluster: &Cluster<'_>, thresholds: Thresholds) -> Controllers {
        let (scenario, keeps_own) = (cluster.scenario, self < Self::Nodes);
        let today = scenario.options.today.clone().unwrap_or_default();
        let has_pools = scenario.groups.iter().any(|group| group.pool.is_some());
        let (driver, pods) = match self {
            Self::Nothing => {
                (Driver::scheduler(Profile::stock(SCHEDULER)), PodAutoscalers::as_given(scenario, thresholds))
            }
            _ => (Driver::plimsoll(cluster, self), PodAutoscalers::beside_plimsoll(scenario, thresholds)),
        };
        Controllers {
            driver,
            pods,
            nodes: (keeps_own && !has_pools)
                .then(|| ClusterAutoscaler::new(scenario.groups.len(), Some(today.scale_down_threshold))),
            karpenter: (keeps_own && has_pools).then(|| Karpenter::new(today.unconsolidated_pools)),
            agents: None,
        }
    }
}
