//! Following observed changes, and waking the pods that they could help.

use std::sync::Arc;

use super::queue::lane;
use super::scheduler::time_to_vacate;
use super::{Change, Context, Scheduler};
use crate::cluster::{NodeId, Seat, SizedPod, Storage, Tenure, Update};
use crate::deadlines::after;
use crate::model::Model;
use crate::moves::Origin;
use crate::object::{Kind, Name, Node};

impl Scheduler {
    pub(crate) fn observe(&mut self, cx: &mut Context, update: &Update) {
        self.statuses.note(cx.cluster(), update);
        match update {
            Update::Pod { before, after: Some(pod) } if pod.node.is_some() => {
                self.confirm_bind(cx.model, cx.outbox, pod);
                self.earmarks.see_seated(pod, cx.time());
                self.observe_bound(
                    cx.model,
                    pod,
                    before.as_ref().and_then(|(pod, seat)| Some((&**pod, seat.as_ref()?))),
                );
            }
            Update::Pod { after: Some(pod), .. } if pod.is_terminating() || !cx.model.profiles().serves(pod) => {
                self.release(cx, pod.key());
                self.queue.remove(pod.key());
            }
            Update::Pod { before, after: Some(pod) } => {
                self.observe_pending(cx, pod, before.as_ref().map(|(pod, _)| &**pod))
            }
            Update::Pod { before: Some((pod, seat)), after: None } => {
                self.binds.remove(pod.key());
                self.queue.remove(pod.key());
                self.earmarks.run_times.record(cx.cluster(), pod);
                self.follow_departure(cx, pod);
                seat.iter().for_each(|_| self.wake(cx.model, Change::PodLeft(pod)));
            }
            Update::Node { before, after: Some(node), .. } => self.observe_node(cx.model, before.as_deref(), node),
            Update::Node { id, before: Some(node), after: None } => self.forget_node(cx, *id, node),
            Update::Claim { key, frees } => self.observe_claim(cx, key, *frees),
            Update::Other(Kind::FinishedMember, key) => {
                if let Some(gang) = cx.cluster().gangs().gang_of_finished(key) {
                    self.follow_gang(cx, &gang);
                    self.wake(cx.model, Change::Object(Kind::FinishedMember));
                }
            }
            Update::Other(kind, key) => {
                self.wake(cx.model, Change::Object(*kind));
                self.queue.has_stale_lanes |= kind.is_queue();
                if kind.is_group() {
                    self.follow_gang(cx, key);
                }
                if Storage::holds(*kind) {
                    self.check_volumes(cx, *kind, key);
                }
            }
            _ => {}
        }
    }

    fn observe_bound(&mut self, model: &Model, pod: &SizedPod, before: Option<(&SizedPod, &Seat)>) {
        let Some((before, seat)) = before else { return self.wake(model, Change::PodPlaced(pod)) };
        let moved = model.cluster().seat(pod.key()).is_some_and(|now| now.node != seat.node);
        let relabelled = before.meta.labels != pod.meta.labels;
        let shrank = !before.requests().fits_in(pod.requests());
        if moved || relabelled || shrank || before.is_terminating() != pod.is_terminating() {
            self.wake(model, Change::PodLeft(before));
        }
        if moved || relabelled || seat.tenure == Tenure::Held {
            self.wake(model, Change::PodPlaced(pod));
        }
    }

    fn observe_pending(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, before: Option<&SizedPod>) {
        let is_gated = |pod: &SizedPod| !pod.spec.gates.is_empty() || pod.awaits_claims();
        self.queue.offer(pod.key(), pod.priority(), is_gated(pod), cx.model.cluster().now());
        self.queue.assign(pod.key(), lane(cx.model, pod));
        if before.is_some_and(|before| before.priority() != pod.priority()) {
            self.queue.set_priority(pod.key(), pod.priority());
        }
        if before.is_none_or(is_gated) {
            self.rank_member(cx.model, pod);
        }
        if before.is_some_and(|before| {
            (&before.spec, &before.meta.labels, &before.status.claims)
                != (&pod.spec, &pod.meta.labels, &pod.status.claims)
        }) {
            self.wake_pod(cx.model, pod.key());
        }
        if before.and_then(|before| before.status.nominated_node.as_ref()) != pod.status.nominated_node.as_ref() {
            self.follow_nomination(cx, pod, pod.status.nominated_node.as_ref());
        }
    }

    /// Honours a nomination that another leader, or this one before a restart, wrote into a pod's status.
    fn follow_nomination(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, node: Option<&Name>) {
        if matches!(cx.moves.reservations.origin(pod.key()), Some(Origin::Preemption(victims)) if victims.is_empty()) {
            self.release(cx, pod.key());
        }
        let cluster = cx.model.cluster_mut();
        if let Some(name) = node.filter(|_| cluster.seat(pod.key()).is_none()) {
            // At start-up the pod may be listed before its node and its victims are.
            let node = cluster.slot(name);
            let until = after(cluster.now(), time_to_vacate(cluster.pods_on(node).iter().chain([pod])));
            cx.moves.reservations.hold(cx.model, pod, node, Origin::Preemption(Vec::new()), until);
        }
    }

    fn observe_node(&mut self, model: &Model, before: Option<&Node>, node: &Node) {
        let same_domains =
            before.is_some_and(|was| (&was.meta.labels, &was.taints) == (&node.meta.labels, &node.taints));
        let same_room = before.is_some_and(|was| {
            (was.unschedulable, &was.allocatable, &was.meta.annotations, &was.declared_features)
                == (node.unschedulable, &node.allocatable, &node.meta.annotations, &node.declared_features)
        });
        if !same_domains {
            self.wake(model, Change::Topology);
        }
        if !(same_domains && same_room) {
            let parked = self.queue.parked().flat_map(|(_, pods)| pods).filter_map(|key| model.cluster().pod(key));
            let hopeful = parked.filter(|pod| !model.profiles().judge(pod).rules_out(pod, node));
            hopeful.cloned().collect::<Vec<_>>().iter().for_each(|pod| self.wake_pod(model, pod.key()));
        }
    }

    fn forget_node(&mut self, cx: &mut Context, id: NodeId, node: &Node) {
        let assumed = cx.cluster().pods_on(id).iter().filter(|pod| pod.node.is_none());
        for pod in assumed.cloned().collect::<Vec<_>>() {
            self.fail(cx, pod.key(), format!("node {} was deleted before the pod was bound to it", node.name()));
        }
        self.wake(cx.model, Change::Topology);
    }
}
