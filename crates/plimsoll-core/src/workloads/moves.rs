//! For a pod that cannot get its size where it is: evict a neighbour to make room, or the pod itself.

use itertools::Itertools;
use jiff::SignedDuration;
use std::sync::Arc;

use super::context::Context;
use super::protocol::WorkloadAction;
use super::report::{Limit, event};
use super::resizer::{Obstacle, Resizer, room_on, unplaced};
use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::deadlines::after;
use crate::disruption::Spender;
use crate::engine::Severity;
use crate::model::Model;
use crate::nodes::is_movable;
use crate::object::per_resource::{Resource, requests};
use crate::object::{Kind, Meta, Pod, PodSpec};

/// Each candidate costs a scheduling attempt.
const MOST_CANDIDATES: usize = 8;
/// For how long room is held for an evicted pod's replacement.
const REPLACED_WITHIN: SignedDuration = SignedDuration::from_mins(3);

/// A pod that needs another size than it can get in place.
pub(super) struct Misfit {
    pub(super) pod: Arc<SizedPod>,
    pub(super) node: NodeId,
    pub(super) wanted: PodSpec,
    /// The larger size that it may turn out to need once nothing holds it back. Room for that saves a second move.
    pub(super) unhindered: Option<PodSpec>,
    pub(super) by: Obstacle,
}

impl Misfit {
    /// The pod to buy a node for.
    pub(super) fn replacement(&self) -> Arc<SizedPod> {
        unplaced(&self.pod, self.unhindered.as_ref().unwrap_or(&self.wanted).clone())
    }

    /// Makes the one eviction that solves it with the least harm, or says what stands in the way.
    pub(super) fn resolve(&self, cx: &mut Context, resizer: &mut Resizer, scaler: &Meta) -> Result<(), Limit> {
        let mut solve = |size: &PodSpec| {
            let candidates = self.candidates(cx.model, size);
            let limit = if candidates.is_empty() { Limit::Unmovable } else { Limit::NoRoom };
            candidates.into_iter().find_map(|pod| Some((self.solved_by(cx.model, size, &pod)?, pod))).ok_or(limit)
        };
        let roomy = self.unhindered.as_ref().and_then(|size| solve(size).ok());
        let ((replacement, destination), evicted) = roomy.map_or_else(|| solve(&self.wanted), Ok)?;
        let (now, pods) = (cx.model.cluster().now(), cx.model.cluster().bound_pods());
        cx.budget.spend(now, Spender::Workloads, pods).map_err(Limit::DisruptionBudget)?;

        if destination != self.node {
            resizer.stand_ins.hold(cx, &replacement, destination);
            resizer.stand_ins.expect(evicted.key(), after(now, REPLACED_WITHIN));
        }
        let (pod, uid) = (evicted.key().clone(), evicted.meta.uid.clone());
        cx.outbox.push_back(WorkloadAction::Evict { scaler: scaler.key.clone(), pod, uid }.into());
        let (name, node) = (&self.pod.key().name, cx.model.cluster().node_name(self.node));
        if evicted.key() == self.pod.key() {
            let note = format!("Evicted {name}, which cannot get its size in place on {node}");
            cx.outbox.push_back(event(scaler, Severity::Normal, "Moved", note));
        } else {
            let note = format!("Evicted {} from {node} to make room for {name}", evicted.key());
            cx.outbox.push_back(event(scaler, Severity::Normal, "MadeRoom", note));
            // The kubelet defers this until the neighbour is gone, and until then every scheduler counts it.
            resizer.send(cx, &self.pod, self.wanted.clone());
        }
        Ok(())
    }

    /// The pods that may be evicted and would free enough, least missed first.
    fn candidates(&self, model: &Model, size: &PodSpec) -> Vec<Arc<SizedPod>> {
        let cluster = model.cluster();
        let (room, wanted) = (room_on(self.node, model, &self.pod), requests(size));
        let frees_enough = |pod: &SizedPod| {
            Resource::ALL.into_iter().all(|it| room[it] + pod.requests().get(it.name()) as f64 >= wanted[it])
        };
        let helps = |pod: &SizedPod| {
            let is_lesser = pod.priority() <= self.pod.priority() && pod.node.is_some();
            pod.key() == self.pod.key() || (self.by == Obstacle::Node && is_lesser && frees_enough(pod))
        };
        let is_sole_replica = |pod: &Pod| cluster.catalog().controller_of(&pod.meta).is_none_or(|it| it.replicas <= 1);
        let candidates = cluster.pods_on(self.node).iter().filter(|pod| helps(pod) && may_evict(cluster, pod));
        let harm = |pod: &&Arc<SizedPod>| (pod.priority(), is_sole_replica(pod), pod.requests().cpu, pod.key().clone());
        let (own, others): (Vec<_>, Vec<_>) =
            candidates.sorted_by_key(harm).partition(|pod| pod.key() == self.pod.key());
        others.into_iter().take(MOST_CANDIDATES).merge_by(own, |a, b| harm(a) <= harm(b)).cloned().collect()
    }

    /// The evicted pod's replacement and where it would go, if the eviction leaves room for everyone.
    fn solved_by(&self, model: &mut Model, size: &PodSpec, evicted: &SizedPod) -> Option<(Arc<SizedPod>, NodeId)> {
        let mut replacement = unplaced(&self.pod, size.clone());
        model.trial(|model| {
            model.cluster_mut().remove(Kind::Pod, self.pod.key());
            if evicted.key() != self.pod.key() {
                model.cluster_mut().remove(Kind::Pod, evicted.key());
                model.fits(&replacement, self.node).then(|| model.place(&replacement, self.node, Tenure::Assumed))?;
                replacement = unplaced(evicted, PodSpec::clone(&evicted.spec));
            }
            model.choose(&replacement).map(|node| (replacement, node))
        })
    }
}

fn may_evict(cluster: &Cluster, pod: &Pod) -> bool {
    let mut budgets = cluster.catalog().budgets.in_namespace(&pod.key().namespace).filter(|budget| budget.charges(pod));
    is_movable(pod, cluster) && budgets.all(|budget| budget.disruptions_allowed > 0)
}
