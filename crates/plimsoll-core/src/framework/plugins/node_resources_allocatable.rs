//! NodeResourcesAllocatable: ranks nodes by their size, whatever runs on them.

use itertools::Itertools;

use super::tiers::Tiers;
use crate::cluster::{Cluster, Memo, NodeSet, SizedPod};
use crate::framework::{Plugin, Point, Scores};
use crate::object::{CPU, MEMORY, Name, Node, PODS};

/// Prefers the smallest nodes, or the largest.
#[derive(Clone, Debug)]
pub struct NodeResourcesAllocatable {
    prefers_large: bool,
    weights: Vec<(Name, i64)>,
    sizes: Memo<(), Tiers>,
    /// By the least and the greatest size among the feasible nodes.
    rows: Memo<(i64, i64), Vec<u8>>,
}

impl NodeResourcesAllocatable {
    /// Measures a node by these resources, with weights of at least 1. With none, a millicore counts as a mebibyte.
    pub fn new(prefers_large: bool, weights: Vec<(Name, i64)>) -> Self {
        let mut weights = weights.into_iter().rev().unique_by(|(name, _)| name.clone()).collect_vec();
        if weights.is_empty() {
            weights = vec![(CPU.into(), 1 << 20), (MEMORY.into(), 1)];
        }
        Self { prefers_large, weights, sizes: Memo::default(), rows: Memo::default() }
    }
}

impl Default for NodeResourcesAllocatable {
    fn default() -> Self {
        Self::new(false, Vec::new())
    }
}

/// The weighted mean of a node's resources, plus one because tiers leave out zero.
fn size(weights: &[(Name, i64)], node: &Node) -> i64 {
    let (sum, total_weight) = weights.iter().fold((0_i128, 0_i128), |(sum, total), (name, weight)| {
        let amount = if name == PODS { 0 } else { node.allocatable.get(name) };
        (sum.saturating_add(i128::from(amount) * i128::from(*weight)), total + i128::from(*weight))
    });
    (sum.checked_div(total_weight).unwrap_or(0) as i64).saturating_add(1)
}

impl Plugin for NodeResourcesAllocatable {
    fn name(&self) -> &'static str {
        "NodeResourcesAllocatable"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Score]
    }

    fn score(&mut self, cluster: &Cluster, _: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        let size = |node: &Node| size(&self.weights, node);
        let sizes = self.sizes.get(&(), cluster.node_changes(), |tiers, changed| tiers.repair(cluster, changed, size));
        let Some((least, greatest)) = sizes.range(nodes).filter(|(least, greatest)| least < greatest) else {
            return scores.add_to_all(0);
        };
        let points = |node: &Node| {
            let size = size(node).clamp(least, greatest);
            let lead = if self.prefers_large { size - least } else { greatest - size };
            (i128::from(lead) * 100 / i128::from(greatest - least)) as u8
        };
        scores.add_row(self.rows.get(&(least, greatest), cluster.node_changes(), |row, changed| {
            row.resize(cluster.width(), 0);
            changed
                .ids(cluster.width())
                .for_each(|id| row[id.index()] = cluster.node(id).map_or(0, |node| points(node)));
        }));
    }
}
