//! Where pods are about to go, and whose held room that takes.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::sync::Arc;

use super::Model;
use super::preemption::Preemption;
use crate::cluster::{NodeId, SizedPod, Tenure};
use crate::object::ObjectKey;

/// Where a pod, or one member of a gang, would go.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub(crate) pod: Arc<SizedPod>,
    pub(crate) node: NodeId,
    /// The pods that must leave first.
    pub(crate) victims: Vec<Arc<SizedPod>>,
    /// See [`Preemption::cost`].
    pub(crate) cost: u64,
    /// The room that those also free for the rest of its gang's `minResources`.
    pub(crate) expected_pods: Vec<(Arc<SizedPod>, NodeId)>,
}

impl Placement {
    pub(crate) fn free(pod: &Arc<SizedPod>, node: NodeId) -> Self {
        Self { pod: pod.clone(), node, victims: Vec::new(), cost: 0, expected_pods: Vec::new() }
    }

    pub(crate) fn preempted(pod: &Arc<SizedPod>, Preemption { node, victims, cost, .. }: Preemption) -> Self {
        Self { victims, cost, ..Self::free(pod, node) }
    }
}

impl Model {
    /// The node held for the pod if it fits there, and otherwise the best of all.
    pub(crate) fn choose_near(&mut self, pod: &SizedPod, held: Option<NodeId>) -> Option<NodeId> {
        held.filter(|&node| self.fits(pod, node)).or_else(|| self.choose(pod))
    }

    pub(crate) fn unplace_all<'a>(&mut self, pods: impl IntoIterator<Item = &'a ObjectKey>) {
        pods.into_iter().for_each(|key| drop(self.cluster_mut().unplace(key)));
    }

    /// Makes it as if the victims had left and the pod were being bound.
    pub(crate) fn take(&mut self, Placement { pod, node, victims, .. }: &Placement) {
        self.unplace_all(victims.iter().map(|victim| victim.key()));
        self.place(pod, *node, Tenure::Assumed);
    }

    /// Takes the placements' victims off their nodes, and their pods off any room that is held for them.
    pub(crate) fn vacate(&mut self, placements: &[Placement]) {
        self.unplace_all(
            placements
                .iter()
                .flat_map(|placement| placement.victims.iter().chain([&placement.pod]))
                .map(|pod| pod.key()),
        );
    }

    /// Whether each pod in turn fits its vacated placement. The cluster is left as it was.
    pub(crate) fn fit_in_turn(&mut self, placements: &[Placement]) -> bool {
        self.trial(|model| {
            placements.iter().all(|Placement { pod, node, .. }| {
                let fits = model.fits(pod, *node);
                model.place(pod, *node, Tenure::Assumed);
                fits
            })
        })
    }

    /// Those of the `lesser` pods, least important first, that must give up their held room for these placements.
    /// Room on another node can be in the way too: it counts towards quotas, and in its whole topology domain.
    pub(crate) fn in_the_way(&mut self, placements: &[Placement], lesser: &[ObjectKey]) -> Vec<ObjectKey> {
        if lesser.is_empty() {
            return Vec::new();
        }
        let nodes: FxHashSet<_> = placements.iter().map(|placement| placement.node).collect();
        let is_near = |key: &&ObjectKey| self.cluster().seat(key).is_some_and(|seat| nodes.contains(&seat.node));
        let near = lesser.iter().filter(is_near).cloned().collect_vec();
        self.trial(|model| {
            model.vacate(placements);
            let is_enough = model.trial(|model| {
                model.unplace_all(&near);
                model.fit_in_turn(placements)
            });
            let suspects = if is_enough { &near } else { lesser };
            let lift = |key| Some((model.cluster().pod(key)?.clone(), model.cluster_mut().unplace(key)?));
            let lifted = suspects.iter().rev().filter_map(lift).collect_vec();
            let in_the_way = lifted.into_iter().filter_map(|(pod, seat)| {
                model.cluster_mut().place(&pod, seat);
                let may_stay = model.fit_in_turn(placements);
                (!may_stay).then(|| pod.key().clone()).inspect(|key| model.unplace_all([key]))
            });
            in_the_way.collect()
        })
    }
}
