//! Scoring by classes of nodes that must get the same score, instead of node by node.
//!
//! Spreading a Deployment over three zones tells apart only the zones and the few hosts that run a replica. The
//! formula is worked out once for each of those, however many nodes there are.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Scores;
use crate::cluster::{Members, NodeId, NodeSet, Topology};

/// A partition of nodes, refined by each set of nodes that affects the score.
pub(super) struct Classes<'a> {
    nodes: &'a NodeSet,
    groups: SmallVec<[NodeSet; 4]>,
    /// Nodes that are a class of their own. They may still be in a group until [`Self::rate`] takes them out.
    singles: NodeSet,
}

impl<'a> Classes<'a> {
    /// Past this many, passes over each group's bitset cost more than visiting the nodes.
    const MOST_GROUPS: usize = 32;

    pub(super) fn of(nodes: &'a NodeSet) -> Self {
        Self { nodes, groups: smallvec![nodes.clone()], singles: NodeSet::none_of(nodes) }
    }

    pub(super) fn split_by(&mut self, members: &Members) {
        match members {
            Members::Many(nodes) => self.split_by_set(nodes),
            Members::Few(_) => self.singles |= members,
        }
    }

    pub(super) fn split_by_set(&mut self, nodes: &NodeSet) {
        if self.groups.len() >= Self::MOST_GROUPS {
            self.singles |= nodes;
            return;
        }
        for index in 0..self.groups.len() {
            let group = &mut self.groups[index];
            if group.intersects(nodes) && !group.is_subset(nodes) {
                let inside = group.and(nodes);
                *group -= nodes;
                self.groups.push(inside);
            }
        }
    }

    /// Works out each class's raw score from any one of its nodes.
    pub(super) fn rate(mut self, raw: impl Fn(NodeId) -> i64) -> Rated {
        self.singles &= self.nodes;
        let singles = self.singles.iter().map(|node| (node, raw(node))).collect();
        let mut rated = Rated { groups: SmallVec::new(), singles };
        for mut group in self.groups {
            group -= &self.singles;
            if let Some(example) = group.first() {
                rated.groups.push((group, raw(example)));
            }
        }
        rated
    }
}

/// Raw scores by class, waiting to be normalised.
pub(super) struct Rated {
    groups: SmallVec<[(NodeSet, i64); 4]>,
    singles: SmallVec<[(NodeId, i64); 32]>,
}

impl Rated {
    /// The lowest and the highest raw score.
    pub(super) fn range(&self) -> (i64, i64) {
        let raws = self.groups.iter().map(|&(_, raw)| raw).chain(self.singles.iter().map(|&(_, raw)| raw));
        raws.fold((i64::MAX, i64::MIN), |(lowest, highest), raw| (lowest.min(raw), highest.max(raw)))
    }

    pub(super) fn award(&self, scores: &mut Scores, normalise: impl Fn(i64) -> i64) {
        self.groups.iter().for_each(|(nodes, raw)| scores.add_to_set(nodes, normalise(*raw) as i32));
        self.singles.iter().for_each(|&(node, raw)| scores.add(node, normalise(raw) as i32));
    }
}

/// A sum for each domain of one topology.
pub(super) struct DomainSums<'a> {
    pub(super) topology: &'a Topology,
    sums: FxHashMap<usize, i64>,
}

impl<'a> DomainSums<'a> {
    /// With room for the domains of this many nodes.
    pub(super) fn new(topology: &'a Topology, nodes: usize) -> Self {
        Self { topology, sums: FxHashMap::with_capacity_and_hasher(nodes.min(topology.len()), Default::default()) }
    }

    /// Adds to the domain that a node is in, if any.
    #[inline]
    pub(super) fn add(&mut self, node: NodeId, amount: i64) {
        if let Some(domain) = self.topology.domain_of(node) {
            *self.sums.entry(domain).or_default() += amount;
        }
    }

    /// The sum of the domain that a node is in; 0 if it is in none.
    pub(super) fn at(&self, node: NodeId) -> i64 {
        self.topology.domain_of(node).and_then(|domain| self.sums.get(&domain)).copied().unwrap_or(0)
    }

    /// The domains that were added to, with their sums.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&'a Members, i64)> {
        self.sums.iter().map(|(&domain, &sum)| (self.topology.members(domain), sum))
    }
}
