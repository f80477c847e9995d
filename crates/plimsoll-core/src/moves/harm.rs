//! What moving a pod costs its owner.

use crate::cluster::Cluster;
use crate::object::Pod;
use crate::tuning::moves::EVICTION_PRICE;

/// The harm of a move, in evictions of one replica among several.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, derive_more::Add, derive_more::Sum, serde::Serialize)]
pub struct Harm(pub f64);

impl Harm {
    /// A restart that the pod's siblings cover for.
    pub(crate) const EVICTION: Self = Self(1.0);
    /// A service with no ready pod until the replacement has started, on top of the eviction.
    const OUTAGE: Self = Self(10.0);

    /// The harm of evicting this pod. Each hour of work that it or its gang would have to do again is one more eviction.
    pub(crate) fn of(pod: &Pod, cluster: &Cluster, surges: bool) -> Self {
        let hours = |pod: &Pod| {
            pod.status.started.map_or(0.0, |since| cluster.now().duration_since(since).as_secs_f64().max(0.0) / 3600.0)
        };
        Self::EVICTION
            + match cluster.gang_of_several(pod).map(|gang| pod.key().sibling(gang.clone())) {
                Some(gang) => {
                    Self(cluster.gangs().pods(&gang).filter_map(|key| cluster.pod(&key)).map(|it| hours(it)).sum())
                }
                None if pod.is_job() => Self(hours(pod)),
                None if !surges && !pod.is_unready() && is_only_replica(pod, cluster) => Self::OUTAGE,
                None => Self::default(),
            }
    }

    /// The hourly saving that makes up for it, in a cluster whose average pod costs this much an hour.
    pub(crate) fn price(self, average_pod: f64) -> f64 {
        self.0 * EVICTION_PRICE * average_pod
    }
}

pub(super) fn is_only_replica(pod: &Pod, cluster: &Cluster) -> bool {
    pod.meta.controller.is_none() || cluster.catalog().controller_of(&pod.meta).is_some_and(|it| it.replicas <= 1)
}
