//! How the pods that each PlacementPolicy covers are split between its two sides.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, sync::Arc};

use super::{Cluster, Entry, NodeId, Turn};
use crate::object::{Lineage, Name, Node, Object, ObjectKey, PlacementPolicy, Pod};

/// The policies of each namespace, in order of precedence.
#[derive(Clone, Debug, Default)]
pub(super) struct Splits(FxHashMap<Name, Vec<Coverage>>);

/// A policy, and a count of the pods that it selects.
#[derive(Clone, Debug)]
struct Coverage {
    policy: Arc<PlacementPolicy>,
    /// By workload, then by revision. Pods that have no revisions are under the empty name.
    workloads: FxHashMap<Name, Vec<Revision>>,
}

#[derive(Clone, Debug, Default)]
struct Revision {
    hash: Name,
    /// When its newest pod was created.
    newest: Option<Timestamp>,
    sides: Sides,
}

/// A count of pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Add, derive_more::Sum)]
struct Sides {
    /// With a seat or without.
    total: u32,
    matching: u32,
    other: u32,
}

/// How a policy's pods are split while one of them looks for a node.
pub(crate) struct Split<'a> {
    pub(crate) policy: &'a PlacementPolicy,
    sides: Sides,
}

impl Split<'_> {
    pub(crate) fn wants_matching(&self) -> bool {
        (self.sides.matching as usize) < self.policy.target(self.sides.total as usize)
    }

    /// Whether the other side has yet to get its own share.
    pub(crate) fn has_room_on_other_side(&self) -> bool {
        (self.sides.other as usize) + self.policy.target(self.sides.total as usize) < self.sides.total as usize
    }
}

impl Sides {
    fn count(&mut self, matching: Option<bool>, turn: Turn) {
        turn.tally(&mut self.total);
        match matching {
            Some(true) => turn.tally(&mut self.matching),
            Some(false) => turn.tally(&mut self.other),
            None => false,
        };
    }
}

impl Coverage {
    fn covers(&self, pod: &Pod) -> bool {
        self.policy.pods.matches(&pod.meta.labels)
    }

    fn side_of(&self, node: Option<&Arc<Node>>) -> Option<bool> {
        node.map(|node| self.policy.nodes.matches(&node.meta.labels))
    }

    fn count(&mut self, pod: &Pod, node: Option<&Arc<Node>>, turn: Turn) {
        if pod.is_terminating() || !self.covers(pod) {
            return;
        }
        let (side, (workload, hash)) = (self.side_of(node), revision_of(pod));
        let revisions = self.workloads.entry(workload.into()).or_default();
        let position = revisions.iter().position(|revision| revision.hash == hash).unwrap_or_else(|| {
            revisions.push(Revision { hash: hash.into(), ..Revision::default() });
            revisions.len() - 1
        });
        let revision = &mut revisions[position];
        revision.newest = revision.newest.max(pod.meta.created);
        revision.sides.count(side, turn);
        revisions.retain(|revision| revision.sides.total > 0);
        if revisions.is_empty() {
            self.workloads.remove(workload);
        }
    }
}

fn revision_of(pod: &Pod) -> (&str, &str) {
    match pod.lineage() {
        Some(Lineage { workload, revision: Some(revision) }) => (workload, revision),
        _ => ("", ""),
    }
}

impl Splits {
    pub(super) fn count(&mut self, pod: &Pod, node: Option<&Arc<Node>>, turn: Turn) {
        self.0.get_mut(&pod.key().namespace).into_iter().flatten().for_each(|split| split.count(pod, node, turn));
    }

    fn covering(&self, pod: &Pod) -> impl Iterator<Item = &Coverage> {
        self.0.get(&pod.key().namespace).into_iter().flatten().filter(|split| split.covers(pod))
    }
}

impl Cluster {
    /// The policies that select a pod, the one that applies first.
    pub(crate) fn placement_policies(&self, pod: &Pod) -> impl Iterator<Item = &PlacementPolicy> {
        self.splits.covering(pod).map(|split| &*split.policy)
    }

    pub(crate) fn has_placement_policies(&self) -> bool {
        !self.splits.0.is_empty()
    }

    /// The policy that applies to a pod, and how its pods are split while this one has no seat. Of the pod's own
    /// workload only its own revision counts, and of any other only the newest.
    pub(crate) fn split(&self, pod: &Pod) -> Option<Split<'_>> {
        let (split, (own_workload, own_hash)) = (self.splits.covering(pod).next()?, revision_of(pod));
        let current = split.workloads.iter().filter_map(|(workload, revisions)| match workload == own_workload {
            true => revisions.iter().find(|revision| revision.hash == own_hash),
            false => revisions.iter().max_by_key(|revision| revision.newest),
        });
        let mut sides: Sides = current.map(|revision| revision.sides).sum();
        if let Some(Entry { pod: known, seat, .. }) = self.pods.get(pod.key())
            && !known.is_terminating()
            && split.covers(known)
            && revision_of(known) == (own_workload, own_hash)
        {
            sides.count(split.side_of(seat.as_ref().and_then(|seat| self.node(seat.node))), Turn::Leaves);
        }
        sides.count(None, Turn::Arrives);
        Some(Split { policy: &split.policy, sides })
    }

    /// Moves a node's pods to the side that the node is on now.
    pub(super) fn recount_splits(&mut self, id: NodeId, previous: Option<&Arc<Node>>) {
        if self.has_placement_policies() {
            for pod in self.nodes.pods(id) {
                self.splits.count(pod, self.nodes.get(id), Turn::Arrives);
                self.splits.count(pod, previous, Turn::Leaves);
            }
        }
    }

    pub(super) fn swap_policy(&mut self, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let splits = self.splits.0.entry(key.namespace.clone()).or_default();
        let previous = splits.iter().position(|split| split.policy.meta.key == *key).map(|known| splits.remove(known));
        if let Some(Object::PlacementPolicy(policy)) = object {
            let mut split = Coverage { policy: Arc::new(policy), workloads: FxHashMap::default() };
            for (_, Entry { pod, seat, .. }) in self.pods.iter().filter(|(pod, _)| pod.namespace == key.namespace) {
                split.count(pod, seat.as_ref().and_then(|seat| self.nodes.get(seat.node)), Turn::Arrives);
            }
            splits.push(split);
            splits.sort_by_key(|Coverage { policy, .. }| {
                (Reverse((policy.weight, policy.strict)), policy.meta.key.clone())
            });
        }
        if splits.is_empty() {
            self.splits.0.remove(&key.namespace);
        }
        previous.map(|split| Arc::unwrap_or_clone(split.policy).into())
    }
}
