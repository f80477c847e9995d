//! Keeping Karpenter from buying a node for a pod that no node would help.
//!
//! It buys for every pod whose reason is `Unschedulable`, and knows nothing of gangs or quotas. So where it runs, a pod
//! that those hold back is given a reason of its own. Elsewhere the reason stays the one that other tools expect.

use super::Scheduler;
use super::plugins::{CapacityScheduling, Coscheduling, GangScheduling};
use crate::cluster::Cluster;
use crate::object::{Name, POOL_LABEL, Pod};

impl Scheduler {
    /// The reason for the condition of a pod that these plugins refuse.
    pub(super) fn reason_for_waiting(&self, cluster: &Cluster, pod: &Pod, plugins: &[&str]) -> &'static str {
        let lacks_members = |name: &Name| {
            let (gangs, gang) = (cluster.gangs(), pod.key().sibling(name.clone()));
            gangs.quorum(&gang, pod).is_none_or(|quorum| gangs.tally(&gang).members() < quorum)
        };
        let own = match plugins {
            _ if plugins.contains(&CapacityScheduling::NAME) => Some("QuotaExceeded"),
            _ if plugins.contains(&Coscheduling::NAME) || plugins.contains(&GangScheduling::NAME) => {
                pod.gang().is_some_and(lacks_members).then_some("GangIncomplete")
            }
            _ => None,
        };
        own.filter(|_| self.is_beside_karpenter || cluster.has_label(POOL_LABEL)).unwrap_or("Unschedulable")
    }
}
