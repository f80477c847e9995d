//! Supply and demand, as one column of numbers for each resource.

use rustc_hash::FxHashMap;

use super::{NodeId, Turn};
use crate::object::{Name, PODS, PodSize, Resources};

/// The most of anything that a node is credited with, 1 PiB in bytes. It leaves sums far from overflow.
const MOST: i64 = 1 << 50;

#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    columns: FxHashMap<Name, Column>,
    /// Stands in for a resource that no node has and no pod uses.
    zeros: Column,
}

/// One resource on every node, indexed by [`NodeId::index`]: millicores for CPU, whole units otherwise.
#[derive(Clone, Debug, Default)]
pub struct Column {
    /// What each node has for pods.
    pub allocatable: Vec<i64>,
    /// What the pods with a seat there request.
    pub requested: Vec<i64>,
    /// The same, with a nominal amount for containers that name no request.
    pub(crate) scored: Vec<i64>,
    pub(crate) rough: Rough,
    users: u32,
}

/// A column's amounts in single precision, from which scores are estimated.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rough {
    pub(crate) allocatable: Vec<f32>,
    pub(crate) requested: Vec<f32>,
    pub(crate) scored: Vec<f32>,
}

/// One of a column's amounts for every node, in both precisions.
type Amounts<'a> = (&'a mut Vec<i64>, &'a mut Vec<f32>);

impl Column {
    /// What is left on a node; negative if it is overcommitted.
    pub fn free(&self, node: NodeId) -> i64 {
        self.allocatable[node.index()].wrapping_sub(self.requested[node.index()])
    }

    /// Whether any node has the resource, or any pod with a seat requests it.
    pub(crate) fn is_in_use(&self) -> bool {
        self.users > 0
    }

    /// A request, cut down to just beyond what any node has.
    pub(crate) fn bounded(request: i64) -> i64 {
        request.min(MOST + 1)
    }

    fn allocatable_mut(&mut self) -> Amounts<'_> {
        (&mut self.allocatable, &mut self.rough.allocatable)
    }

    fn requested_mut(&mut self) -> Amounts<'_> {
        (&mut self.requested, &mut self.rough.requested)
    }

    fn scored_mut(&mut self) -> Amounts<'_> {
        (&mut self.scored, &mut self.rough.scored)
    }
}

impl Ledger {
    pub(super) fn width(&self) -> usize {
        self.zeros.allocatable.len()
    }

    pub(super) fn column(&self, resource: &str) -> &Column {
        self.columns.get(resource).unwrap_or(&self.zeros)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.columns.iter().filter(|(_, column)| column.is_in_use()).map(|(name, _)| name)
    }

    pub(super) fn make_room_for(&mut self, node: NodeId) {
        if node.index() >= self.width() {
            let width = (node.index() + 1).next_multiple_of(64);
            for column in self.columns.values_mut().chain([&mut self.zeros]) {
                for amounts in [Column::allocatable_mut, Column::requested_mut, Column::scored_mut] {
                    let (exact, rough) = amounts(column);
                    exact.resize(width, 0);
                    rough.resize(width, 0.0);
                }
            }
        }
    }

    pub(super) fn count_node(&mut self, node: NodeId, allocatable: &Resources, turn: Turn) {
        for (resource, amount) in allocatable.iter() {
            self.add(resource, turn, amount.min(MOST), node, Column::allocatable_mut);
        }
    }

    pub(super) fn count_pod(&mut self, node: NodeId, size: &PodSize, turn: Turn) {
        for (resource, amount) in size.requests.iter().chain([(PODS, 1)]) {
            self.add(resource, turn, Column::bounded(amount), node, Column::requested_mut);
        }
        for (resource, amount) in size.scored().iter() {
            self.add(resource, turn, Column::bounded(amount), node, Column::scored_mut);
        }
    }

    fn add(&mut self, resource: &str, turn: Turn, amount: i64, node: NodeId, amounts: fn(&mut Column) -> Amounts<'_>) {
        let column = match self.columns.get_mut(resource) {
            Some(column) => column,
            None => self.columns.entry(resource.into()).or_insert(self.zeros.clone()),
        };
        let ((exact, rough), node) = (amounts(column), node.index());
        exact[node] = exact[node].wrapping_add(turn.sign() * amount);
        rough[node] = exact[node] as f32;
        // Extended resources come and go. The built-in ones would only be made again by the next pod.
        if !turn.tally(&mut column.users) && resource.contains('/') {
            self.columns.remove(resource);
        }
    }
}
