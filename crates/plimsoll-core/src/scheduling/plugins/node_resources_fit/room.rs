//! Which nodes have room for a request.

use multiversion::multiversion;

use super::super::utilisation::NODES_PER_REPAIR;
use crate::cluster::{Changed, Cluster, Column, NodeId, NodeSet};
use crate::object::PODS;
use crate::scheduling::Reason;

/// A pod's need for one resource.
pub(super) struct Need<'a> {
    resource: &'a str,
    column: &'a Column,
    amount: i64,
}

impl<'a> Need<'a> {
    pub(super) fn new(cluster: &'a Cluster, resource: &'a str, amount: i64) -> Self {
        Self { resource, column: cluster.column(resource), amount: Column::bounded(amount) }
    }

    fn is_met_on(&self, node: NodeId) -> bool {
        self.amount <= self.column.free(node)
    }

    /// Those of `nodes` that are too full, and those that would be too small even if empty.
    pub(super) fn shortfalls(&self, nodes: &NodeSet) -> [(NodeSet, Reason); 2] {
        let (mut too_full, mut too_small) = (NodeSet::default(), NodeSet::default());
        let is_slot = self.resource == PODS;
        for node in nodes.iter().filter(|&node| !self.is_met_on(node)) {
            let could_fit = is_slot || self.amount <= self.column.allocatable[node.index()];
            (if could_fit { &mut too_full } else { &mut too_small }).set(node, true);
        }
        let text = if is_slot { "Too many pods".to_owned() } else { format!("Insufficient {}", self.resource) };
        [(too_full, Reason::curable(text.clone())), (too_small, Reason::incurable(text))]
    }
}

pub(super) fn repair(mask: &mut NodeSet, width: usize, changed: Changed<'_>, needs: &[Need<'_>]) {
    match changed {
        Changed::Nodes(nodes) if nodes.len() * NODES_PER_REPAIR < width => {
            changed.ids(width).for_each(|node| mask.set(node, needs.iter().all(|need| need.is_met_on(node))));
        }
        _ => {
            let words = mask.words_mut(width);
            words.fill(usize::MAX);
            needs.iter().for_each(|need| narrow(words, need.column, need.amount));
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn narrow(words: &mut [usize], column: &Column, amount: i64) {
    let allocatable = column.allocatable.as_chunks::<{ NodeSet::WORD }>().0;
    let requested = column.requested.as_chunks::<{ NodeSet::WORD }>().0;
    for ((word, allocatable), requested) in words.iter_mut().zip(allocatable).zip(requested) {
        let mut short = 0;
        for lane in 0..NodeSet::WORD {
            let left = allocatable[lane].wrapping_sub(requested[lane]).wrapping_sub(amount);
            short |= ((left as u64 >> 63) as usize) << lane;
        }
        *word &= !short;
    }
}
