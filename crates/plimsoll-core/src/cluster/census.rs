//! Where the pods that share some trait sit.

use rustc_hash::FxHashMap;
use slab::Slab;
use std::hash::Hash;

use super::postings::{IndexKey, Postings};
use super::{NodeId, Turn};

/// How many there are on each node that has any.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeCounts(FxHashMap<NodeId, u32>);

impl NodeCounts {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, u32)> {
        self.0.iter().map(|(&node, &count)| (node, count))
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.keys().copied()
    }

    /// How many nodes have any.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn on(&self, node: NodeId) -> u32 {
        self.0.get(&node).copied().unwrap_or(0)
    }

    pub(super) fn count(&mut self, node: NodeId, turn: Turn) {
        if !turn.tally(self.0.entry(node).or_default()) {
            self.0.remove(&node);
        }
    }
}

/// A trait that a [`Census`] groups pods by.
pub(super) trait Filed: Clone + Eq + Hash {
    /// What it can be looked up by.
    fn index_keys(&self) -> impl IntoIterator<Item = IndexKey>;
}

/// For each distinct `K`, the nodes of the pods that have it. A `K` is forgotten with its last pod.
#[derive(Clone, Debug)]
pub(super) struct Census<K> {
    ids: FxHashMap<K, u32>,
    groups: Slab<(K, NodeCounts)>,
    postings: Postings<u32>,
}

impl<K> Default for Census<K> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), groups: Slab::new(), postings: Postings::default() }
    }
}

impl<K: Filed> Census<K> {
    pub(super) fn count(&mut self, key: &K, node: NodeId, turn: Turn) {
        let id = self.ids.get(key).copied().unwrap_or_else(|| {
            let id = self.groups.insert((key.clone(), NodeCounts::default())) as u32;
            self.ids.insert(key.clone(), id);
            self.postings.file(&id, key.index_keys(), Turn::Arrives);
            id
        });
        let nodes = &mut self.groups[id as usize].1;
        nodes.count(node, turn);
        if nodes.0.is_empty() {
            self.groups.remove(id as usize);
            self.ids.remove(key);
            self.postings.file(&id, key.index_keys(), Turn::Leaves);
        }
    }

    pub(super) fn under(
        &self,
        index_keys: impl IntoIterator<Item = IndexKey>,
    ) -> impl Iterator<Item = &(K, NodeCounts)> {
        self.postings.under(index_keys).map(|&id| &self.groups[id as usize])
    }

    pub(super) fn count_under(&self, index_keys: impl IntoIterator<Item = IndexKey>) -> usize {
        self.postings.count(index_keys)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &(K, NodeCounts)> {
        self.groups.iter().map(|(_, group)| group)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.postings.is_empty()
    }
}
