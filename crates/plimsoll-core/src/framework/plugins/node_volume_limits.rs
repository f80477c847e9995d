//! NodeVolumeLimits: a node can attach only so many of each CSI driver's volumes, and none without the driver.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::cluster::{Cluster, NodeId, SizedPod, Storage};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::{CsiVolume, Name, Pod, VolumeSource};

#[derive(Clone, Debug)]
pub(super) struct NodeVolumeLimits;

/// The volumes that a pod needs attached. A claim with no volume yet counts as one of its provisioner's.
fn attached_for<'a>(storage: &'a Storage, pod: &'a Pod) -> impl Iterator<Item = CsiVolume> {
    let claimed = pod.claims().filter_map(|(key, _)| {
        let claim = storage.claims.get(&key)?;
        match storage.volume_of(claim) {
            Some(volume) => volume.csi.clone(),
            None => Some(CsiVolume {
                driver: storage.class_of(claim)?.provisioner.clone()?,
                handle: key.to_string().into(),
            }),
        }
    });
    claimed.chain(pod.spec.volumes.iter().filter_map(|volume| match &volume.source {
        VolumeSource::Disk(disk) => disk.csi.clone(),
        _ => None,
    }))
}

fn has_slots(cluster: &Cluster, node: NodeId, wanted: &FxHashSet<CsiVolume>) -> bool {
    let (storage, name) = (cluster.storage(), cluster.node_name(node));
    let Some(csi_node) = storage.csi_nodes.named(name) else { return true };
    let most_needed = cluster.occupancy().mounts().on(node) as usize + storage.most_attachments_on(name) + wanted.len();
    // Most nodes are so far from their limit that there is no need to work out which volumes they have.
    let mut tight = csi_node.limits.iter().filter(|&&(_, limit)| most_needed > limit as usize).peekable();
    if tight.peek().is_none() {
        return true;
    }
    let mounted: FxHashSet<_> = cluster.pods_on(node).iter().flat_map(|pod| attached_for(storage, pod)).collect();
    let attachments = storage.attachments_on(name).filter_map(|attachment| attachment.volume.as_ref());
    let attached = attachments.filter_map(|volume| storage.volumes.named(volume)?.csi.as_ref());
    let in_use: FxHashSet<_> = mounted.iter().chain(attached).collect();
    tight.all(|(driver, limit)| {
        let new = wanted.difference(&mounted).filter(|volume| volume.driver == *driver).count();
        new == 0 || in_use.iter().filter(|volume| volume.driver == *driver).count() + new <= *limit as usize
    })
}

impl Plugin for NodeVolumeLimits {
    fn name(&self) -> &'static str {
        "NodeVolumeLimits"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let storage = cluster.storage();
        let wanted: FxHashSet<_> = attached_for(storage, pod).collect();
        if !wanted.is_empty() {
            let insists = |driver: &&Name| storage.drivers.named(driver).is_some_and(|it| it.must_be_installed);
            for driver in wanted.iter().map(|volume| &volume.driver).filter(insists).sorted().dedup() {
                let missing = Reason::curable(format!("{driver} CSI driver is not installed on the node"));
                let has_driver = |node| storage.is_installed(driver, cluster.node_name(node));
                nodes.retain(|node| has_driver(node).then_some(()).ok_or_else(|| missing.clone()));
            }
            let exceeded = || Reason::curable("node(s) exceed max volume count");
            nodes.retain(|node| has_slots(cluster, node, &wanted).then_some(()).ok_or_else(exceeded));
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(match change {
            Change::PodLeft(left) => !left.spec.volumes.is_empty(),
            other => matches!(other, Change::Object(kind) if Storage::holds(kind)),
        })
    }
}
