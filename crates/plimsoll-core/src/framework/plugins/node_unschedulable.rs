//! NodeUnschedulable: keeps pods off cordoned nodes, and off those that Karpenter is removing.

use crate::cluster::{Cluster, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Wake};
use crate::object::{Name, Node, Pod, Taint, TaintEffect};

#[derive(Clone, Debug)]
pub(super) struct NodeUnschedulable;

fn minds_cordons(pod: &Pod) -> bool {
    let key = Name::new_static("node.kubernetes.io/unschedulable");
    Taint { key, value: Name::default(), effect: TaintEffect::NoSchedule }.forbids(&pod.spec.nodes.tolerations)
}

impl Plugin for NodeUnschedulable {
    fn name(&self) -> &'static str {
        "NodeUnschedulable"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Filter]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        if minds_cordons(pod) {
            nodes.exclude(&cluster.nodes_cordoned(), Reason::incurable("node(s) were unschedulable"));
        }
        let removed = cluster.nodes_being_removed();
        if !removed.is_empty() && !pod.is_daemon() {
            nodes.exclude(&removed, Reason::incurable("node(s) were being removed by Karpenter"));
        }
    }

    fn wakes(&self, _: Change<'_>) -> Wake {
        Wake::Nobody
    }

    fn rules_out(&self, pod: &Pod, node: &Node) -> bool {
        (node.unschedulable && minds_cordons(pod)) || (node.is_being_removed_by_karpenter() && !pod.is_daemon())
    }
}
