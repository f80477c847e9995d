//! Nodes grouped by a raw score that depends on the node alone, and takes few values.

use std::collections::BTreeMap;

use crate::cluster::{Changed, Cluster, NodeSet};
use crate::framework::Scores;
use crate::object::Node;

/// The nodes with each raw score above zero.
#[derive(Clone, Debug, Default)]
pub(super) struct Tiers(BTreeMap<i64, NodeSet>);

impl Tiers {
    pub(super) fn repair(&mut self, cluster: &Cluster, changed: Changed<'_>, raw: impl Fn(&Node) -> i64) {
        let changed: NodeSet = match changed {
            Changed::All => {
                self.0.clear();
                cluster.node_set().clone()
            }
            Changed::Nodes(nodes) => nodes.iter().copied().collect(),
        };
        self.0.values_mut().for_each(|tier| *tier -= &changed);
        for id in changed.iter() {
            if let Some(raw) = cluster.node(id).map(|node| raw(node)).filter(|&raw| raw > 0) {
                self.0.entry(raw).or_default().set(id, true);
            }
        }
        self.0.retain(|_, tier| !tier.is_empty());
    }

    /// The lowest and the highest raw score above zero among `nodes`.
    pub(super) fn range(&self, nodes: &NodeSet) -> Option<(i64, i64)> {
        let mut present = self.0.iter().filter(|(_, tier)| tier.intersects(nodes)).map(|(&raw, _)| raw);
        let lowest = present.next()?;
        Some((lowest, present.next_back().unwrap_or(lowest)))
    }

    /// Adds `sign` times each node's raw score, as a percentage of the highest among `nodes`.
    pub(super) fn award(&self, nodes: &NodeSet, scores: &mut Scores, sign: i32) {
        let mut present = self.0.iter().rev().filter(|(_, tier)| tier.intersects(nodes)).peekable();
        let Some(&(&highest, _)) = present.peek() else { return };
        present.for_each(|(raw, tier)| scores.add_to_set(tier, sign * (100 * raw / highest) as i32));
    }
}
