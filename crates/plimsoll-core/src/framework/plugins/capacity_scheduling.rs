//! CapacityScheduling: each namespace has a guaranteed share, may borrow what others leave idle, and gives it back.

use crate::cluster::{Cluster, Excess, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, VictimRule, Wake};
use crate::object::{Kind, Name};

/// Enforces ElasticQuotas, and reclaims borrowed capacity by preemption.
#[derive(Clone, Copy, Debug, Default)]
pub struct CapacityScheduling {
    quota_pods_only: bool,
}

impl CapacityScheduling {
    /// The name that a KubeSchedulerConfiguration knows it by.
    pub const NAME: &str = "CapacityScheduling";

    /// Finds no victims for a pod without a quota, which leaves that to DefaultPreemption.
    pub(crate) const BESIDE_DEFAULT_PREEMPTION: Self = Self { quota_pods_only: true };
}

impl Plugin for CapacityScheduling {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::PostFilter, Point::Reserve]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, _: &mut Feasible) -> Result<(), Reason> {
        let (quotas, namespace) = (cluster.quotas(), &pod.key().namespace);
        let Some((quota, excess)) = quotas.in_force(namespace).zip(quotas.excess(namespace, pod.requests())) else {
            return Ok(());
        };
        Err(Reason::curable(match excess {
            Excess::OverMax(resource) => {
                format!("ElasticQuota {namespace}/{quota} would be over its max of {resource}")
            }
            Excess::OverTotalMin(resource) => {
                format!(
                    "ElasticQuota {namespace}/{quota} would take all quotas together over their total min of {resource}"
                )
            }
        }))
    }

    fn victim_rule(&self, cluster: &Cluster, preemptor: &SizedPod) -> Option<Box<dyn VictimRule>> {
        let (quotas, namespace) = (cluster.quotas(), preemptor.key().namespace.clone());
        let below = preemptor.priority();
        Some(Box::new(match quotas.in_force(&namespace) {
            None if self.quota_pods_only => return None,
            None => Victims::WithoutQuota { below },
            Some(_) if quotas.guarantees(&namespace, preemptor.requests()) => Victims::Borrowers { except: namespace },
            Some(_) => Victims::Own { namespace, below },
        }))
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::PodLeft(_) | Change::Object(Kind::ElasticQuota | Kind::LegacyElasticQuota)))
    }
}

enum Victims {
    /// For a pod within its guarantee: pods of any priority that are beyond theirs.
    Borrowers { except: Name },
    /// For a pod beyond its guarantee: lesser pods of its own namespace.
    Own { namespace: Name, below: i32 },
    /// For a pod without a quota: lesser pods that have none either.
    WithoutQuota { below: i32 },
}

impl VictimRule for Victims {
    fn allows(&self, cluster: &Cluster, victim: &SizedPod) -> bool {
        let theirs = &victim.key().namespace;
        match self {
            Self::Borrowers { except } => theirs != except && cluster.quotas().borrows(victim),
            Self::Own { namespace, below } => theirs == namespace && victim.priority() < *below,
            Self::WithoutQuota { below } => victim.priority() < *below && cluster.quotas().in_force(theirs).is_none(),
        }
    }

    /// Preempting by priority alone would let a borrower take what another quota is guaranteed.
    fn is_final(&self) -> bool {
        !matches!(self, Self::WithoutQuota { .. })
    }

    fn allows_any(&self, cluster: &Cluster) -> bool {
        match self {
            Self::Borrowers { .. } => cluster.quotas().is_any_borrowing(),
            Self::Own { namespace, below } => {
                cluster.quotas().lowest_priority(namespace).is_some_and(|lowest| lowest < *below)
            }
            Self::WithoutQuota { below } => cluster.occupancy().lowest_priority().is_some_and(|lowest| lowest < *below),
        }
    }
}
