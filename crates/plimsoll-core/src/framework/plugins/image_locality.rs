//! ImageLocality: prefers nodes that have already pulled the pod's images.

use smallvec::SmallVec;

use crate::cluster::{Cluster, NodeSet, SizedPod};
use crate::framework::classes::Classes;
use crate::framework::{Plugin, Point, Scores};
use crate::units::Bytes;

/// Less than this is too quick a pull to matter.
const LEAST: Bytes = Bytes::mib(23);
/// This much for each container earns the full score.
const MOST_PER_CONTAINER: Bytes = Bytes::mib(1000);

#[derive(Clone, Debug)]
pub(super) struct ImageLocality;

impl Plugin for ImageLocality {
    fn name(&self) -> &'static str {
        "ImageLocality"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Score]
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        let pulled = pod.spec.containers.iter().filter_map(|container| cluster.image(&container.image));
        // An image that few nodes have counts for little, or all its pods would crowd onto those few.
        let worth =
            |size: Bytes, having: usize| (size.0 as f64 * (having as f64 / cluster.node_set().len() as f64)) as i64;
        let images: SmallVec<[_; 4]> =
            pulled.map(|image| (&image.nodes, worth(image.size, image.nodes.len()))).collect();
        if images.is_empty() {
            return;
        }
        let mut classes = Classes::of(nodes);
        images.iter().for_each(|(having, _)| classes.split_by(having));
        let present = |node| {
            images
                .iter()
                .filter(|(having, _)| having.contains(node))
                .map(|&(_, worth)| worth)
                .fold(0, i64::saturating_add)
        };
        let (least, most) = (LEAST.0, MOST_PER_CONTAINER.0 * pod.spec.containers.len() as i64);
        classes.rate(present).award(scores, |bytes| 100 * (bytes.clamp(least, most) - least) / (most - least));
    }
}
