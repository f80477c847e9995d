//! VolumeRestrictions: volumes that only one pod, or one pod on a node, may mount.

use crate::cluster::{Cluster, Exclusive, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::Kind;

#[derive(Clone, Debug)]
pub(super) struct VolumeRestrictions;

impl Plugin for VolumeRestrictions {
    fn name(&self) -> &'static str {
        "VolumeRestrictions"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter]
    }

    fn pre_filter(&mut self, cluster: &Cluster, pod: &SizedPod, _: &mut Feasible) -> Result<(), Reason> {
        pod.claims().try_for_each(|(key, volume)| super::volume_binding::find_claim(cluster, &key, volume).map(drop))
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        for disk in Exclusive::disks(pod) {
            nodes.exclude(
                &cluster.occupancy().clashing(&disk).collect(),
                Reason::curable("node(s) had no available disk"),
            );
        }
        let claims = pod.claims().filter_map(|(key, _)| cluster.storage().claims.get(&key));
        let mut sole = claims.filter(|claim| claim.wants.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"));
        if sole.any(|claim| cluster.occupancy().clashing(&Exclusive::Claim(claim.meta.key.clone())).next().is_some()) {
            let in_use = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already \
                          in-use by another pod";
            nodes.exclude(cluster.node_set(), Reason::curable(in_use));
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(match change {
            Change::PodLeft(left) => !left.spec.volumes.is_empty(),
            other => matches!(other, Change::Object(Kind::Claim)),
        })
    }
}
