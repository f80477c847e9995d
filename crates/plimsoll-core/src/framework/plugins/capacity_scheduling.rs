//! CapacityScheduling: each team has a guaranteed share, may borrow what others leave idle, and gives it back.

use crate::cluster::{Cluster, Entitlement, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, VictimRule, Wake};
use crate::object::{Name, ObjectKey, Queueing, is_extended};

/// Enforces ElasticQuotas and Queues, and reclaims borrowed capacity by preemption.
#[derive(Clone, Copy, Debug, Default)]
pub struct CapacityScheduling {
    shares_fairly: bool,
}

impl CapacityScheduling {
    /// The name that a KubeSchedulerConfiguration knows it by.
    pub const NAME: &str = "CapacityScheduling";

    /// With the rules of the tree of queues in place of upstream's. It leaves pods with no queue to DefaultPreemption,
    /// which must come after it.
    pub const SHARING_FAIRLY: Self = Self { shares_fairly: true };

    pub(crate) fn shares_fairly(self) -> bool {
        self.shares_fairly
    }
}

impl Plugin for CapacityScheduling {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::PostFilter, Point::Reserve]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, _: &mut Feasible) -> Result<(), Reason> {
        match cluster.queue_refusal(pod, pod.charges()) {
            Some((why, true)) => Err(Reason::curable(why)),
            Some((why, false)) => Err(Reason::incurable(why)),
            None => Ok(()),
        }
    }

    fn victim_rule(&self, cluster: &Cluster, preemptor: &SizedPod) -> Option<Box<dyn VictimRule>> {
        let (queues, requests, below) = (cluster.queues(), preemptor.charges(), preemptor.priority());
        Some(match cluster.queue_of(preemptor) {
            None if self.shares_fairly => return None,
            None => Box::new(Upstream::WithoutQuota { below }),
            Some(own) if self.shares_fairly => {
                let devices =
                    requests.iter().filter(|(name, _)| is_extended(name)).map(|(name, _)| name.into()).collect();
                Box::new(Fair { entitlement: queues.entitlement(own, requests), below, devices, includes_own: false })
            }
            Some(own) if queues.stays_within(own, requests) => {
                Box::new(Upstream::Borrowers { except: own.key.clone() })
            }
            Some(own) => Box::new(Upstream::Own { queue: own.key.clone(), below }),
        })
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(match change {
            Change::Object(kind) => kind.is_queue() || kind.is_group(),
            other => matches!(other, Change::PodLeft(_)),
        })
    }
}

/// The rules of scheduler-plugins.
enum Upstream {
    /// For a pod within its guarantee: pods of any priority that are beyond theirs.
    Borrowers { except: ObjectKey },
    /// For a pod beyond its guarantee: lesser pods of its own queue.
    Own { queue: ObjectKey, below: i32 },
    /// For a pod without a quota: lesser pods that have none either.
    WithoutQuota { below: i32 },
}

impl VictimRule for Upstream {
    fn allows(&self, cluster: &Cluster, victim: &SizedPod) -> bool {
        match (self, cluster.queue_of(victim)) {
            (Self::Borrowers { except }, Some(theirs)) => theirs.key != *except && cluster.borrows(theirs, victim),
            (Self::Own { queue, below }, Some(theirs)) => theirs.key == *queue && victim.priority() < *below,
            (Self::WithoutQuota { below }, None) => victim.priority() < *below,
            _ => false,
        }
    }

    /// Preempting by priority alone would let a borrower take what another quota is guaranteed.
    fn is_final(&self) -> bool {
        !matches!(self, Self::WithoutQuota { .. })
    }

    fn allows_any(&self, cluster: &Cluster) -> bool {
        match self {
            Self::Borrowers { except } => cluster.queues().is_any_borrowing(except),
            Self::Own { queue, below } => has_lower(cluster, queue, *below),
            Self::WithoutQuota { below } => cluster.occupancy().lowest_priority().is_some_and(|lowest| lowest < *below),
        }
    }
}

/// The rules of the tree: other queues' borrowers and pods with no queue first, and then the team's own lesser pods.
#[derive(Clone)]
struct Fair {
    entitlement: Entitlement,
    below: i32,
    /// The extended resources that the preemptor asks for.
    devices: Vec<Name>,
    includes_own: bool,
}

impl VictimRule for Fair {
    fn allows(&self, cluster: &Cluster, victim: &SizedPod) -> bool {
        let (Entitlement { queue, is_quota, is_guaranteed, .. }, is_lesser) =
            (&self.entitlement, victim.priority() < self.below);
        match cluster.queue_of(victim) {
            Some(own) if own.key == *queue => self.includes_own && is_lesser && cluster.yields_to_its_team(own, victim),
            Some(other) => cluster.may_reclaim(&self.entitlement, other, victim),
            // Kueue decides which of its own jobs give way.
            None if victim.spec.queueing == Queueing::Kueue => false,
            None if is_lesser => *is_guaranteed || !is_quota,
            // Most of a cluster's own services have no queue and no priority, so an equal gives up only a device.
            None => {
                *is_guaranteed
                    && victim.priority() == self.below
                    && !victim.is_daemon()
                    && self.devices.iter().any(|device| victim.charges().get(device) > 0)
            }
        }
    }

    fn allows_any(&self, cluster: &Cluster) -> bool {
        let Entitlement { queue, is_quota, is_guaranteed, .. } = &self.entitlement;
        let (queues, devices) = (cluster.queues(), if *is_guaranteed { &self.devices[..] } else { &[] });
        match self.includes_own {
            true => has_lower(cluster, queue, self.below),
            false if *is_quota && !is_guaranteed => false,
            false => queues.could_reclaim(&self.entitlement) || queues.has_outsider(self.below, devices),
        }
    }

    fn last_resort(&self) -> Option<Box<dyn VictimRule>> {
        (!self.includes_own).then(|| Box::new(Self { includes_own: true, ..self.clone() }) as _)
    }

    fn is_final(&self) -> bool {
        true
    }
}

fn has_lower(cluster: &Cluster, queue: &ObjectKey, than: i32) -> bool {
    cluster.queues().get(queue).and_then(|queue| queue.lowest_priority()).is_some_and(|lowest| lowest < than)
}
