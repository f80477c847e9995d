//! The running total of every node's score.

use multiversion::multiversion;

use crate::cluster::{NodeId, NodeSet};

/// Where a plugin puts its points. Each is multiplied by the plugin's weight.
#[derive(Clone, Debug, Default)]
pub struct Scores {
    totals: Vec<i32>,
    /// Points that every node has, which cannot change the winner.
    common: i32,
    pub(super) weight: i32,
    /// Whether the plugin had anything to say.
    pub(super) touched: bool,
}

impl Scores {
    /// Adds points to one node.
    pub fn add(&mut self, node: NodeId, points: i32) {
        self.totals[node.index()] += self.weighted(points);
    }

    /// Adds points to each of these nodes, asking about one node at a time.
    pub fn add_by(&mut self, nodes: &NodeSet, mut points: impl FnMut(NodeId) -> i32) {
        nodes.iter().for_each(|node| self.add(node, points(node)));
    }

    /// Adds the same points to every node.
    pub fn add_to_all(&mut self, points: i32) {
        self.common += self.weighted(points);
    }

    /// Adds the same points to a set of nodes.
    pub fn add_to_set(&mut self, nodes: &NodeSet, points: i32) {
        let points = self.weighted(points);
        if points != 0 {
            add_masked(&mut self.totals, nodes, points);
        }
    }

    /// Adds a row of points, indexed by [`NodeId::index`].
    pub fn add_row(&mut self, row: &[u8]) {
        let weight = self.weighted(1);
        add_scaled(&mut self.totals, row, weight);
    }

    fn weighted(&mut self, points: i32) -> i32 {
        self.touched = true;
        points * self.weight
    }

    /// Starts `nodes` at zero, and the others so far below that they cannot win.
    pub(super) fn reset(&mut self, width: usize, nodes: &NodeSet) {
        self.totals.resize(width, 0);
        handicap_others(&mut self.totals, nodes);
        (self.common, self.touched) = (0, false);
    }

    pub(crate) fn total(&self, node: NodeId) -> i32 {
        self.totals[node.index()] + self.common
    }

    /// The first node with the highest total.
    pub(super) fn best(&self) -> Option<NodeId> {
        first_highest(&self.totals).map(NodeId::new)
    }
}

const HANDICAP: i32 = 1 << 30;

/// Nodes go through the loops below 32 at a time, so that a block's mask is as wide as one total.
const BLOCK: usize = 32;

#[inline(always)]
fn block_masks(nodes: &NodeSet) -> impl Iterator<Item = u32> {
    const PER_WORD: usize = NodeSet::WORD / BLOCK;
    let words = nodes.words();
    (0..words.len() * PER_WORD).map(|block| (words[block / PER_WORD] >> (block % PER_WORD * BLOCK)) as u32)
}

#[multiversion(targets("x86_64+avx2"))]
fn add_masked(totals: &mut [i32], nodes: &NodeSet, points: i32) {
    for (block, mask) in totals.as_chunks_mut::<BLOCK>().0.iter_mut().zip(block_masks(nodes)) {
        for (lane, total) in block.iter_mut().enumerate() {
            *total += if mask & (1 << lane) == 0 { 0 } else { points };
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn handicap_others(totals: &mut [i32], nodes: &NodeSet) {
    let mut masks = block_masks(nodes);
    for block in totals.as_chunks_mut::<BLOCK>().0 {
        let mask = masks.next().unwrap_or(0);
        for (lane, total) in block.iter_mut().enumerate() {
            *total = if mask & (1 << lane) == 0 { -HANDICAP } else { 0 };
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn add_scaled(totals: &mut [i32], row: &[u8], weight: i32) {
    for (total, &points) in totals.iter_mut().zip(row) {
        *total += i32::from(points) * weight;
    }
}

/// Two passes that vectorise are much quicker than one that does not.
#[multiversion(targets("x86_64+avx2"))]
fn first_highest(totals: &[i32]) -> Option<usize> {
    let highest = totals.iter().copied().fold(i32::MIN, i32::max);
    let has_it = |block: &[i32; 64]| block.iter().fold(false, |found, &total| found | (total == highest));
    let start = 64 * totals.as_chunks().0.iter().position(has_it)?;
    Some(start + totals[start..].iter().position(|&total| total == highest)?)
}
