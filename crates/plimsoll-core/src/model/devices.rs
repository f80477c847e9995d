//! The devices that go with a seat.

use itertools::Itertools;
use std::cmp::Reverse;

use crate::cluster::{DeviceChoice, NodeId, SizedPod, Tenure};
use crate::model::Model;
use crate::object::Kind;

impl Model {
    /// What a pod's claims get if it is seated on a node; `None` if they cannot be met there.
    ///
    /// Room is held for a preemptor while its victims still have their devices. It is promised those that will be free
    /// soonest, and is seated afresh each time that a victim makes a step towards leaving.
    pub(super) fn device_choices(&mut self, pod: &SizedPod, node: NodeId, tenure: Tenure) -> Option<Vec<DeviceChoice>> {
        self.trial(|model| {
            let cluster = model.cluster_mut();
            cluster.unplace(pod.key());
            // A pod that is let into earmarked room has the devices there too.
            let free = cluster.device_choices(pod, node).or_else(|| {
                let earmarked =
                    cluster.pods_on(node).iter().filter(|it| it.node.is_none() && cluster.is_earmarked(it.key()));
                let earmarked = earmarked.filter(|_| tenure != Tenure::Held).cloned().collect_vec();
                earmarked.iter().for_each(|it| drop(cluster.unplace(it.key())));
                cluster.device_choices(pod, node)
            });
            if free.is_some() || tenure != Tenure::Held {
                return free;
            }
            for claim in cluster.abandoned_claims(node).map(|claim| claim.meta.key.clone()).collect_vec() {
                cluster.remove(Kind::ResourceClaim, &claim);
            }
            let holders = cluster.pods_on(node).iter().filter(|it| it.node.is_some() && cluster.wants_devices(it));
            let holders = holders.cloned().sorted_by_key(|it| {
                (!it.is_terminating(), it.priority(), it.status.started.map(Reverse), Reverse(it.key().clone()))
            });
            cluster.device_choices(pod, node).or_else(|| {
                holders.into_iter().find_map(|holder| {
                    cluster.unplace(holder.key());
                    cluster.device_choices(pod, node)
                })
            })
        })
    }
}
