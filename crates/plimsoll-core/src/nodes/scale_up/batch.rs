//! Pending pods, grouped so that the scheduler need not be asked about each.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::slice::RChunks;
use std::sync::Arc;

use crate::cluster::{NodeId, NodeSet, SizedPod, Tenure};
use crate::model::Model;
use crate::object::PODS;

/// How many nodes with room for a whole set may refuse it before the rest are taken to do so too.
const MOST_TRIES: usize = 16;

/// Pods that must go to one node, each after those that it requires. Most pods are a set of their own.
pub(super) type PodSet = [Arc<SizedPod>];

/// Sets that are much alike. What the scheduler refuses one, it is taken to refuse the rest.
#[derive(Debug)]
pub(super) struct Batch {
    /// One set after another, the oldest last.
    pods: Vec<Arc<SizedPod>>,
    set_size: usize,
}

impl Batch {
    /// Groups sets, given oldest first. The largest come first.
    pub(super) fn group<'a>(sets: impl DoubleEndedIterator<Item = &'a PodSet>) -> Vec<Self> {
        let likeness = |pod: &'a Arc<SizedPod>| {
            // A controller's pods may differ in labels that only number them. Claims make a pod unlike any other.
            let labels = pod.meta.controller.is_none().then_some(&pod.meta.labels);
            let claim = pod.claims().next().map(|(claim, _)| claim);
            (&pod.spec, &pod.key().namespace, &pod.meta.controller, labels, pod.gang(), claim)
        };
        let (mut positions, mut batches) = (FxHashMap::default(), Vec::new());
        for set in sets.rev() {
            let position = *positions.entry(set.iter().map(likeness).collect_vec()).or_insert(batches.len());
            if position == batches.len() {
                batches.push(Self { pods: Vec::new(), set_size: set.len() });
            }
            batches[position].pods.extend_from_slice(set);
        }
        batches.reverse();
        batches.sort_by_key(|batch| {
            Reverse(batch.example().iter().map(|pod| pod.size_rank()).fold(0, i64::saturating_add))
        });
        batches
    }

    /// How many sets it has.
    pub(super) fn len(&self) -> usize {
        self.pods.len() / self.set_size
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// The oldest first.
    pub(super) fn sets(&self) -> RChunks<'_, Arc<SizedPod>> {
        self.pods.rchunks(self.set_size)
    }

    /// One of its sets, or no pods once it is empty.
    pub(super) fn example(&self) -> &PodSet {
        self.pods.get(..self.set_size).unwrap_or_default()
    }

    /// Drops the oldest set.
    pub(super) fn pop(&mut self) {
        self.pods.truncate(self.pods.len().saturating_sub(self.set_size));
    }

    /// Whether the nodes that its pods may take depend on where other pods are.
    pub(super) fn is_constrained(&self) -> bool {
        self.example().iter().any(|pod| !pod.spec.affinity.is_empty() || !pod.spec.spread.is_empty())
    }

    /// Seats sets on these nodes until one is refused, and returns how many.
    pub(super) fn seat_among(&mut self, model: &mut Model, nodes: &NodeSet) -> usize {
        let seated = self.sets().take_while(|set| seat_anywhere(model, set, nodes)).count();
        (0..seated).for_each(|_| self.pop());
        seated
    }
}

fn seat_anywhere(model: &mut Model, set: &PodSet, nodes: &NodeSet) -> bool {
    if let [pod] = set {
        return model.choose_among(pod, nodes).inspect(|&node| model.place(pod, node, Tenure::Assumed)).is_some();
    }
    let resources = set.iter().flat_map(|pod| pod.requests().iter()).map(|(name, _)| name).unique();
    let (feasible, cluster) = (model.feasible(&set[0], nodes), model.cluster());
    let needs = resources.map(|name| (cluster.column(name), amount(set, name))).collect_vec();
    let roomy = feasible.iter().filter(|&node| needs.iter().all(|(column, amount)| column.free(node) >= *amount));
    roomy.take(MOST_TRIES).collect_vec().into_iter().any(|node| seat_on(model, set, node))
}

/// Seats all of a set on a node, or none of it.
pub(super) fn seat_on(model: &mut Model, set: &PodSet, node: NodeId) -> bool {
    let seat =
        |model: &mut Model, pod: &Arc<SizedPod>| model.fits(pod, node).then(|| model.place(pod, node, Tenure::Assumed));
    model.all_or_nothing(|model| set.iter().try_for_each(|pod| seat(model, pod)).ok_or(())).is_ok()
}

/// What a set takes of a resource.
pub(super) fn amount(set: &PodSet, resource: &str) -> i64 {
    set.iter().map(|pod| if resource == PODS { 1 } else { pod.requests().get(resource) }).fold(0, i64::saturating_add)
}
