//! The one answer to "will it fit?".

mod devices;
pub(crate) mod gang;
mod losses;
mod placement;
pub(crate) mod preemption;

use std::sync::Arc;

pub(crate) use placement::Placement;

use crate::cluster::{Cluster, NodeId, NodeSet, Seat, SizedPod, Tenure};
use crate::framework::plugins::volume_choices;
use crate::framework::{Diagnosis, NodeScores, Profile, Profiles, Scores};
use crate::object::Pod;

/// A cluster together with the profiles that judge it.
///
/// The two stay together because plugins cache answers about this very cluster. A clone is independent, and can be
/// sent to another thread for a long search.
#[derive(Clone, Debug)]
pub struct Model {
    cluster: Cluster,
    profiles: Profiles,
    scores: Scores,
}

impl Model {
    /// A model of an empty cluster.
    pub fn new(profiles: Profiles) -> Self {
        Self { cluster: Cluster::default(), profiles, scores: Scores::default() }
    }

    /// The cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The cluster, to change. It must not be replaced by another.
    pub fn cluster_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }

    /// The profiles.
    pub fn profiles(&self) -> &Profiles {
        &self.profiles
    }

    /// Runs `what_if`, then undoes all that it did to the cluster. The cost is that of the changes, not of a copy.
    pub fn trial<T>(&mut self, what_if: impl FnOnce(&mut Self) -> T) -> T {
        let savepoint = self.cluster.begin();
        let outcome = what_if(self);
        self.cluster.roll_back(savepoint);
        outcome
    }

    /// Runs `change`, and keeps what it did to the cluster only if it succeeds.
    pub fn all_or_nothing<T, E>(&mut self, change: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let savepoint = self.cluster.begin();
        let outcome = change(self);
        match outcome {
            Ok(_) => self.cluster.commit(savepoint),
            Err(_) => self.cluster.roll_back(savepoint),
        }
        outcome
    }

    /// Those of `among` that pass every filter. A pod that has a seat must be unplaced first, or it is in its own way.
    pub fn feasible(&mut self, pod: &SizedPod, among: &NodeSet) -> NodeSet {
        let (profile, cluster) = self.judge(pod);
        profile.feasible(cluster, pod, among)
    }

    /// Whether the node passes every filter.
    pub fn fits(&mut self, pod: &SizedPod, node: NodeId) -> bool {
        !self.feasible(pod, &NodeSet::of(node)).is_empty()
    }

    /// The feasible node with the highest score; of several, the one with the lowest id.
    pub fn choose(&mut self, pod: &SizedPod) -> Option<NodeId> {
        self.choose_among(pod, &self.cluster.node_set().clone())
    }

    /// As [`Self::choose`], within a set of nodes.
    pub(crate) fn choose_among(&mut self, pod: &SizedPod, among: &NodeSet) -> Option<NodeId> {
        let profile = self.profiles.judge_mut(pod);
        let feasible = profile.feasible(&self.cluster, pod, among);
        if feasible.iter().nth(1).is_none() {
            return feasible.first();
        }
        profile.best(&self.cluster, pod, &feasible, &mut self.scores)
    }

    /// The best node, if it scores higher than this feasible one.
    pub(crate) fn better_than(&mut self, pod: &SizedPod, node: NodeId) -> Option<NodeId> {
        self.choose(pod).filter(|&best| best != node && self.scores.total(best) > self.scores.total(node))
    }

    /// Which filter turns the pod away from each of these nodes, and why.
    pub fn diagnose(&mut self, pod: &SizedPod, among: &NodeSet) -> Diagnosis {
        let (profile, cluster) = self.judge(pod);
        profile.diagnose(cluster, pod, among)
    }

    /// Each feasible node's weighted score from each plugin.
    pub fn explain(&mut self, pod: &SizedPod) -> Vec<NodeScores> {
        let (profile, cluster) = self.judge(pod);
        profile.explain(cluster, pod)
    }

    /// Seats a pod on a node, along with the volumes and devices that it would take there. Nothing checks that it fits.
    pub fn place(&mut self, pod: &Arc<SizedPod>, node: NodeId, tenure: Tenure) {
        let mut seat = Seat::new(node, tenure);
        if pod.claims().next().is_some() && self.profiles.judge(pod).binds_volumes() {
            seat.volumes = volume_choices(&self.cluster, pod, node).into();
        }
        if self.cluster.wants_devices(pod) {
            seat.devices = self.device_choices(pod, node, tenure).map(Arc::new);
        }
        self.cluster.place(pod, seat);
    }

    fn judge(&mut self, pod: &Pod) -> (&mut Profile, &Cluster) {
        (self.profiles.judge_mut(pod), &self.cluster)
    }
}
