//! Dense node ids, and sets of them.

use fixedbitset::FixedBitSet;
use multiversion::multiversion;
use smallvec::SmallVec;
use std::ops::{BitAndAssign, BitOrAssign, SubAssign};

/// A node's position in per-node arrays. Once the node and its pods are gone, another node gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// The position itself.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A set of nodes, at one bit each.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(FixedBitSet);

impl NodeSet {
    /// How many nodes one of [`Self::words`] covers.
    pub(crate) const WORD: usize = usize::BITS as usize;

    /// The set of one node.
    pub fn of(node: NodeId) -> Self {
        [node].into_iter().collect()
    }

    /// An empty set that takes any of these nodes without growing.
    pub(crate) fn none_of(nodes: &Self) -> Self {
        Self(FixedBitSet::with_capacity(nodes.0.len()))
    }

    /// Whether the node is in the set.
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.contains(node.index())
    }

    /// Puts the node in the set or takes it out.
    pub fn set(&mut self, node: NodeId, member: bool) {
        if member {
            self.0.grow_and_insert(node.index());
        } else if self.contains(node) {
            self.0.remove(node.index());
        }
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        count_ones(self.words())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// The nodes, by rising id.
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.ones().map(NodeId::new)
    }

    /// The node with the lowest id.
    pub fn first(&self) -> Option<NodeId> {
        self.0.minimum().map(NodeId::new)
    }

    /// Whether any node is in both sets.
    pub fn intersects(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// Whether every node of this set is in the other.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    /// The nodes in both sets.
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both &= other;
        both
    }

    /// The nodes in this set and not in the other.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest -= other;
        rest
    }

    pub(crate) fn words(&self) -> &[usize] {
        self.0.as_slice()
    }

    /// The words that cover `width` nodes, for a pass that computes them whole.
    pub(crate) fn words_mut(&mut self, width: usize) -> &mut [usize] {
        self.0.grow(width);
        self.0.as_mut_slice()
    }
}

#[multiversion(targets("x86_64+avx2+popcnt"))]
fn count_ones(words: &[usize]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
}

impl BitAndAssign<&Self> for NodeSet {
    fn bitand_assign(&mut self, other: &Self) {
        self.0.intersect_with(&other.0);
    }
}

impl BitOrAssign<&Self> for NodeSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }
}

impl SubAssign<&Self> for NodeSet {
    fn sub_assign(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }
}

impl Extend<NodeId> for NodeSet {
    fn extend<I: IntoIterator<Item = NodeId>>(&mut self, nodes: I) {
        nodes.into_iter().for_each(|node| self.set(node, true));
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        set.extend(nodes);
        set
    }
}

/// A set of nodes that is a list while it is small. A bitset for each of 5,000 hostnames would be nearly all zeros.
#[derive(Clone, Debug)]
pub(crate) enum Members {
    Few(SmallVec<[NodeId; 4]>),
    Many(NodeSet),
}

impl Default for Members {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Members {
    /// Up to here, visiting each node is about as quick as a pass over a bitset.
    const FEW: usize = 64;

    pub(crate) fn insert(&mut self, node: NodeId) {
        match self {
            Self::Few(nodes) if nodes.contains(&node) => {}
            Self::Few(nodes) if nodes.len() < Self::FEW => nodes.push(node),
            Self::Few(nodes) => *self = Self::Many(nodes.iter().copied().chain([node]).collect()),
            Self::Many(nodes) => nodes.set(node, true),
        }
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        match self {
            Self::Few(nodes) => nodes.retain(|known| *known != node),
            Self::Many(nodes) => nodes.set(node, false),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(nodes) => nodes.len(),
            Self::Many(nodes) => nodes.len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn contains(&self, node: NodeId) -> bool {
        match self {
            Self::Few(nodes) => nodes.contains(&node),
            Self::Many(nodes) => nodes.contains(node),
        }
    }

    pub(crate) fn intersects(&self, set: &NodeSet) -> bool {
        match self {
            Self::Few(nodes) => nodes.iter().any(|&node| set.contains(node)),
            Self::Many(nodes) => nodes.intersects(set),
        }
    }
}

impl BitOrAssign<&Members> for NodeSet {
    fn bitor_assign(&mut self, members: &Members) {
        match members {
            Members::Few(nodes) => self.extend(nodes.iter().copied()),
            Members::Many(nodes) => *self |= nodes,
        }
    }
}
