//! ReplicaSpread: keeps a service from depending on one node.

use super::pod_topology_spread::only_node_of_siblings;
use crate::cluster::{Cluster, NodeSet, SizedPod};
use crate::framework::{Plugin, Point, Scores};

/// Scores down the node that has all of a pod's siblings. Once they are on two nodes it has no opinion, so packing decides.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplicaSpread;

impl Plugin for ReplicaSpread {
    fn name(&self) -> &'static str {
        "ReplicaSpread"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Score]
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, _: &NodeSet, scores: &mut Scores) {
        // A gang fails with any one of its nodes, so it is safest on the fewest. Accelerators are too dear to scatter.
        let is_spread = pod.gang().is_none() && !pod.wants_accelerators();
        if let Some(node) = is_spread.then(|| only_node_of_siblings(cluster, pod)).flatten() {
            scores.add_to_all(100);
            scores.add(node, -100);
        }
    }
}
