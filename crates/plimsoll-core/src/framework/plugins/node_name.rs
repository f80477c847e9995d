//! NodeName: a pod that names its node fits on no other. To ask where a bound pod could move, clear that name first.

use crate::cluster::{Cluster, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};

#[derive(Clone, Debug)]
pub(super) struct NodeName;

impl Plugin for NodeName {
    fn name(&self) -> &'static str {
        "NodeName"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Filter]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        if let Some(name) = &pod.node {
            let named = cluster.node_id(name).into_iter().collect();
            nodes.keep(&named, Reason::incurable("node(s) didn't match the requested node name"));
        }
    }

    fn wakes(&self, _: Change<'_>) -> Wake {
        Wake::Nobody
    }
}
