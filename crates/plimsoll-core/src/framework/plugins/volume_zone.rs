//! VolumeZone: keeps a pod in the zone and region that its volumes are labelled with.

use crate::cluster::{Cluster, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::{Kind, Name, REGION_LABEL, ZONE_LABEL};

/// Each label of a volume, with the label that a node without it is judged by.
const LABELS: [(&str, &str); 4] = [
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
    ("failure-domain.beta.kubernetes.io/zone", ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", REGION_LABEL),
];

#[derive(Clone, Debug)]
pub(super) struct VolumeZone;

impl Plugin for VolumeZone {
    fn name(&self) -> &'static str {
        "VolumeZone"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let storage = cluster.storage();
        let topology = |label| cluster.topology(&Name::new_static(label));
        let within = |label, places: &str| {
            let (topology, mut within) = (topology(label), NodeSet::default());
            places.split("__").filter_map(|place| topology.nodes_with(place.trim())).for_each(|some| within |= some);
            within
        };
        for volume in pod.claims().filter_map(|(key, _)| storage.volume_of(storage.claims.get(&key)?)) {
            for (label, fallback) in LABELS {
                let Some(places) = volume.meta.labels.get(label) else { continue };
                // A node with none of the labels is in a cluster that has no zones.
                let mut elsewhere = NodeSet::default();
                LABELS.iter().for_each(|(label, _)| elsewhere |= topology(label).labelled());
                elsewhere -= &within(label, places);
                elsewhere -= &within(fallback, places).without(topology(label).labelled());
                nodes.exclude(&elsewhere, Reason::incurable("node(s) had no available volume zone"));
            }
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::Object(Kind::Claim | Kind::PersistentVolume)))
    }
}
