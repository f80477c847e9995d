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

    pub(super) fn reset(&mut self, width: usize) {
        self.totals.clear();
        self.totals.resize(width, 0);
        (self.common, self.touched) = (0, false);
    }

    pub(super) fn total(&self, node: NodeId) -> i32 {
        self.totals[node.index()] + self.common
    }

    /// The first of these nodes with the highest total.
    pub(super) fn best(&self, nodes: &NodeSet) -> Option<NodeId> {
        let (start, highest) = best_block(&self.totals, nodes)?;
        (start..start + BLOCK)
            .map(NodeId::new)
            .find(|&node| nodes.contains(node) && self.totals[node.index()] == highest)
    }
}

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
fn add_scaled(totals: &mut [i32], row: &[u8], weight: i32) {
    for (total, &points) in totals.iter_mut().zip(row) {
        *total += i32::from(points) * weight;
    }
}

/// Where the first block with the highest total starts, and that total.
#[multiversion(targets("x86_64+avx2"))]
fn best_block(totals: &[i32], nodes: &NodeSet) -> Option<(usize, i32)> {
    let mut best = (0, i32::MIN);
    for (index, (block, mask)) in totals.as_chunks::<BLOCK>().0.iter().zip(block_masks(nodes)).enumerate() {
        let mut highest = i32::MIN;
        for (lane, &total) in block.iter().enumerate() {
            highest = highest.max(if mask & (1 << lane) == 0 { i32::MIN } else { total });
        }
        if highest > best.1 {
            best = (index * BLOCK, highest);
        }
    }
    (best.1 > i32::MIN).then_some(best)
}
