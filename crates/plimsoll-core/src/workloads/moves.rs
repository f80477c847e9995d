//! For a pod that cannot get its size where it is: evict a neighbour to make room, or the pod itself.

use itertools::Itertools;
use std::sync::Arc;

use super::controller::Context;
use super::learner::requests;
use super::protocol::WorkloadAction;
use super::report::{Limit, event};
use super::resizer::{Obstacle, Resizer, room_on, unplaced};
use super::resource::Resource;
use crate::cluster::{Cluster, NodeId, SizedPod};
use crate::disruption::Spender;
use crate::engine::Severity;
use crate::model::Model;
use crate::object::{Kind, Meta, Pod, PodSpec};

/// Each candidate costs a scheduling attempt.
const MOST_CANDIDATES: usize = 8;

/// A pod that needs another size than it can get in place.
pub(super) struct Misfit {
    pub(super) pod: Arc<SizedPod>,
    pub(super) node: NodeId,
    pub(super) wanted: PodSpec,
    pub(super) by: Obstacle,
}

impl Misfit {
    /// The pod that would replace it.
    pub(super) fn replacement(&self) -> Arc<SizedPod> {
        unplaced(&self.pod, self.wanted.clone())
    }

    /// Makes the one eviction that solves it with the least harm, or says what stands in the way.
    pub(super) fn resolve(&self, cx: &mut Context, resizer: &mut Resizer, scaler: &Meta) -> Result<(), Limit> {
        let candidates = self.candidates(cx.model);
        if candidates.is_empty() {
            return Err(Limit::Unmovable);
        }
        let evicted =
            candidates.into_iter().find(|evicted| self.is_solved_by(cx.model, evicted)).ok_or(Limit::NoRoom)?;
        let (now, pods) = (cx.model.cluster().now(), cx.model.cluster().bound_pods());
        cx.budget.spend(now, Spender::Workloads, pods).map_err(Limit::DisruptionBudget)?;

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
    fn candidates(&self, model: &Model) -> Vec<Arc<SizedPod>> {
        let cluster = model.cluster();
        let (room, wanted) = (room_on(self.node, model, &self.pod), requests(&self.wanted));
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

    fn is_solved_by(&self, model: &mut Model, evicted: &SizedPod) -> bool {
        let resized = self.replacement();
        model.trial(|model| {
            model.cluster_mut().remove(Kind::Pod, self.pod.key());
            if evicted.key() == self.pod.key() {
                return model.choose(&resized).is_some();
            }
            model.cluster_mut().remove(Kind::Pod, evicted.key());
            if !model.fits(&resized, self.node) {
                return false;
            }
            model.place(&resized, self.node, crate::cluster::Tenure::Assumed);
            model.choose(&unplaced(evicted, PodSpec::clone(&evicted.spec))).is_some()
        })
    }
}

fn may_evict(cluster: &Cluster, pod: &Pod) -> bool {
    let mut budgets = cluster.catalog().budgets.in_namespace(&pod.key().namespace).filter(|budget| budget.charges(pod));
    let replaced = cluster
        .catalog()
        .controller_of(&pod.meta)
        .is_some_and(|owner| owner.kind != crate::object::WorkloadKind::DaemonSet);
    replaced && !pod.is_terminating() && budgets.all(|budget| budget.disruptions_allowed > 0)
}
