//! Which nodes have room for a request.

use multiversion::multiversion;

use super::super::formula::NODES_PER_REPAIR;
use crate::cluster::{Changed, Cluster, Column, Memo, NodeId, NodeSet};
use crate::framework::Reason;
use crate::object::{Name, PODS};

/// A pod's need for one resource.
pub(super) struct Need<'a> {
    pub resource: &'a str,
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
        let (width, is_slot) = (self.column.allocatable.len(), self.resource == PODS);
        let mut too_full = nodes.clone();
        keep_short(too_full.words_mut(width), &self.column.allocatable, Some(&self.column.requested), self.amount);
        let mut too_small = if is_slot { NodeSet::default() } else { too_full.clone() };
        keep_short(too_small.words_mut(width), &self.column.allocatable, None, self.amount);
        too_full -= &too_small;
        let text = if is_slot { "Too many pods".to_owned() } else { format!("Insufficient {}", self.resource) };
        [(too_full, Reason::curable(text.clone())), (too_small, Reason::incurable(text))]
    }
}

/// For each resource, the least that is free on any of the nodes in each word of a set. A request below that needs no
/// look at those nodes.
pub(super) type Tightest = Memo<Name, Vec<i64>>;

pub(super) fn repair(
    mask: &mut NodeSet,
    cluster: &Cluster,
    changed: Changed<'_>,
    needs: &[Need<'_>],
    tightest: &mut Tightest,
) {
    let width = cluster.width();
    match changed {
        Changed::Nodes(nodes) if nodes.len() * NODES_PER_REPAIR < width => {
            changed.ids(width).for_each(|node| mask.set(node, needs.iter().all(|need| need.is_met_on(node))));
        }
        _ => {
            let words = mask.words_mut(width);
            words.fill(usize::MAX);
            for need in needs {
                let repair = |least: &mut _, changed: Changed<'_>| find_tightest(least, need.column, changed);
                let least = tightest.get(&Name::new(need.resource), cluster.all_changes(), repair);
                narrow(words, need.column, least, need.amount);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn find_tightest(least: &mut Vec<i64>, column: &Column, changed: Changed<'_>) {
    let allocatable = column.allocatable.as_chunks::<{ NodeSet::WORD }>().0;
    let requested = column.requested.as_chunks::<{ NodeSet::WORD }>().0;
    let of_word = |word: usize| {
        allocatable[word]
            .iter()
            .zip(&requested[word])
            .fold(i64::MAX, |least, (all, used)| least.min(all.wrapping_sub(*used)))
    };
    match changed {
        Changed::Nodes(nodes) if least.len() == allocatable.len() && nodes.len() < least.len() => {
            nodes.iter().map(|node| node.index() / NodeSet::WORD).for_each(|word| least[word] = of_word(word));
        }
        _ => *least = (0..allocatable.len()).map(of_word).collect(),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn narrow(words: &mut [usize], column: &Column, least: &[i64], amount: i64) {
    let allocatable = column.allocatable.as_chunks::<{ NodeSet::WORD }>().0;
    let requested = column.requested.as_chunks::<{ NodeSet::WORD }>().0;
    for (word, allocatable, requested, &least) in itertools::izip!(words, allocatable, requested, least) {
        if amount > least {
            *word &= !short_of(amount, allocatable, requested);
        }
    }
}

/// With no `requested`, keeps the nodes that would be short even if empty.
#[multiversion(targets("x86_64+avx2"))]
fn keep_short(words: &mut [usize], allocatable: &[i64], requested: Option<&[i64]>, amount: i64) {
    for (index, (word, allocatable)) in words.iter_mut().zip(allocatable.as_chunks().0).enumerate() {
        if *word != 0 {
            *word &= short_of(amount, allocatable, requested.map_or(&[0; _], |all| &all.as_chunks().0[index]));
        }
    }
}

/// Those of one word's nodes that have less than `amount` left.
#[inline(always)]
fn short_of(amount: i64, allocatable: &[i64; NodeSet::WORD], requested: &[i64; NodeSet::WORD]) -> usize {
    let mut short = 0;
    for lane in 0..NodeSet::WORD {
        let left = allocatable[lane].wrapping_sub(requested[lane]).wrapping_sub(amount);
        short |= ((left as u64 >> 63) as usize) << lane;
    }
    short
}
