//! NodeDeclaredFeatures: keeps a pod off nodes whose kubelet would refuse or ignore part of its spec.

use crate::cluster::{Cluster, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::{Node, Pod};

#[derive(Clone, Debug)]
pub(super) struct NodeDeclaredFeatures;

impl Plugin for NodeDeclaredFeatures {
    fn name(&self) -> &'static str {
        "NodeDeclaredFeatures"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let features = &pod.spec.required_features;
        if !features.is_empty() {
            let reason = Reason::incurable("node(s) didn't match Pod's required features");
            nodes.keep(&cluster.nodes_declaring(features), reason);
        }
    }

    fn wakes(&self, _: Change<'_>) -> Wake {
        Wake::Nobody
    }

    fn rules_out(&self, pod: &Pod, node: &Node) -> bool {
        !node.declares(&pod.spec.required_features)
    }
}
