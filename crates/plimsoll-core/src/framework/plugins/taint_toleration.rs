//! TaintToleration: keeps pods off nodes whose taints they do not tolerate.

use super::tiers::Tiers;
use crate::cluster::{Cluster, Memo, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::object::{Node, Pod, TaintEffect, Toleration};

#[derive(Clone, Debug, Default)]
pub(super) struct TaintToleration {
    /// Nodes by how many of their PreferNoSchedule taints are not tolerated.
    reluctance: Memo<Vec<Toleration>, Tiers>,
}

impl Plugin for TaintToleration {
    fn name(&self) -> &'static str {
        "TaintToleration"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Filter, Point::PreScore, Point::Score]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let tolerated = cluster.nodes_tolerated(&pod.spec.nodes.tolerations);
        nodes.keep(&tolerated, Reason::incurable("node(s) had untolerated taint(s)"));
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        let tolerations = &pod.spec.nodes.tolerations;
        let tiers = self.reluctance.get(tolerations, cluster.node_changes(), |tiers, changed| {
            tiers.repair(cluster, changed, |node| {
                let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
                soft.filter(|taint| !taint.is_tolerated_by(tolerations)).count() as i64
            });
        });
        scores.add_to_all(100);
        tiers.award(nodes, scores, -1);
    }

    fn wakes(&self, _: Change<'_>) -> Wake {
        Wake::Nobody
    }

    fn rules_out(&self, pod: &Pod, node: &Node) -> bool {
        !pod.spec.nodes.tolerates(node)
    }
}
