//! Folding observed changes into the model, and waking the pods that they could help.

use std::sync::Arc;

use super::holds::Hold;
use super::scheduler::time_to_vacate;
use super::statuses::has_same_terms;
use super::{Change, Scheduler};
use crate::cluster::{Seat, SizedPod, Storage, Tenure};
use crate::deadlines::after;
use crate::engine::Outbox;
use crate::model::Model;
use crate::object::{FinishedMember, Kind, Name, Node, Object, ObjectKey, Pod};

impl Scheduler {
    /// Takes in the new state of one object; `None` if it is gone.
    pub(crate) fn observe(
        &mut self,
        model: &mut Model,
        outbox: &mut Outbox,
        kind: Kind,
        key: &ObjectKey,
        object: Option<Object>,
    ) {
        self.statuses.note(model.cluster(), kind, key, object.as_ref());
        match (kind, object) {
            (_, Some(Object::Pod(pod))) if !pod.is_finished() => self.observe_pod(model, outbox, pod),
            (_, Some(Object::Pod(pod))) => {
                self.forget_pod(model, key);
                self.observe_finished(model, key, FinishedMember::of(&pod));
            }
            (Kind::Pod, _) if model.cluster().pod(key).is_some() => self.forget_pod(model, key),
            (Kind::Pod | Kind::FinishedMember, member) => {
                self.observe_finished(model, key, member.and_then(|member| member.try_into().ok()));
            }
            // Status is written often, and helps no pod.
            (_, Some(object)) if has_same_terms(model.cluster(), &object) => model.cluster_mut().apply(object),
            (_, Some(Object::Node(node))) => self.observe_node(model, node),
            (Kind::Node, _) => self.forget_node(model, outbox, key),
            (_, object) => {
                match object {
                    Some(object) => model.cluster_mut().apply(object),
                    None => model.cluster_mut().remove(kind, key),
                }
                self.wake(model, Change::Object(kind));
                if matches!(kind, Kind::PodGroup | Kind::LegacyPodGroup) {
                    self.follow_gang(model, key);
                }
                if Storage::holds(kind) {
                    self.check_volumes(model, outbox, kind, key);
                }
            }
        }
    }

    fn observe_pod(&mut self, model: &mut Model, outbox: &mut Outbox, pod: Pod) {
        let key = pod.key().clone();
        // After a relist, a deletion and a creation under the same name arrive as one change.
        if model.cluster().pod(&key).is_some_and(|known| known.meta.uid != pod.meta.uid) {
            self.forget_pod(model, &key);
        }
        let (before, seat) = (model.cluster().pod(&key).cloned(), model.cluster().seat(&key).cloned());
        model.cluster_mut().apply(pod);
        let Some(pod) = model.cluster().pod(&key).cloned() else { return };
        if pod.node.is_some() {
            self.holds.remove(&key);
            self.confirm_bind(model, outbox, &pod);
            self.observe_bound(model, &pod, before.zip(seat));
        } else if pod.is_terminating() || !model.profiles().serves(&pod) {
            self.release(model, &key);
            self.queue.remove(&key);
        } else {
            self.observe_pending(model, &pod, before.as_deref());
        }
    }

    fn observe_bound(&mut self, model: &Model, pod: &SizedPod, before: Option<(Arc<SizedPod>, Seat)>) {
        let Some((before, seat)) = before else { return self.wake(model, Change::PodPlaced(pod)) };
        let moved = model.cluster().seat(pod.key()).is_some_and(|now| now.node != seat.node);
        let relabelled = before.meta.labels != pod.meta.labels;
        let shrank = !before.requests().fits_in(pod.requests());
        if moved || relabelled || shrank || before.is_terminating() != pod.is_terminating() {
            self.wake(model, Change::PodLeft(&before));
        }
        if moved || relabelled || seat.tenure == Tenure::Held {
            self.wake(model, Change::PodPlaced(pod));
        }
    }

    fn observe_pending(&mut self, model: &mut Model, pod: &Arc<SizedPod>, before: Option<&SizedPod>) {
        self.queue.offer(pod.key(), pod.priority(), !pod.spec.gates.is_empty(), model.cluster().now());
        if before.is_none_or(|before| !before.spec.gates.is_empty()) {
            self.rank_member(model, pod);
        }
        if before.is_some_and(|before| before.spec != pod.spec || before.meta.labels != pod.meta.labels) {
            self.wake_pod(pod.key());
        }
        if before.and_then(|before| before.status.nominated_node.as_ref()) != pod.status.nominated_node.as_ref() {
            self.follow_nomination(model, pod, pod.status.nominated_node.as_ref());
        }
    }

    /// Honours a nomination that another leader, or this one before a restart, wrote into a pod's status.
    fn follow_nomination(&mut self, model: &mut Model, pod: &Arc<SizedPod>, node: Option<&Name>) {
        if matches!(self.holds.get(pod.key()), Some(Hold::Nomination(victims)) if victims.is_empty()) {
            self.release(model, pod.key());
        }
        let cluster = model.cluster_mut();
        if let Some(name) = node.filter(|_| cluster.seat(pod.key()).is_none()) {
            // At start-up the pod may be listed before its node and its victims are.
            let node = cluster.slot(name);
            let until = after(cluster.now(), time_to_vacate(cluster.pods_on(node).iter().chain([pod])));
            self.hold(model, pod, node, Hold::Nomination(Vec::new()), until);
        }
    }

    fn forget_pod(&mut self, model: &mut Model, key: &ObjectKey) {
        self.release(model, key);
        self.queue.remove(key);
        let Some(pod) = model.cluster().pod(key).cloned() else { return };
        model.cluster_mut().remove(Kind::Pod, key);
        self.follow_departure(model, &pod);
        if pod.node.is_some() {
            self.wake(model, Change::PodLeft(&pod));
        }
    }

    fn observe_node(&mut self, model: &mut Model, node: Node) {
        let cluster = model.cluster_mut();
        let before = cluster.node_id(node.name()).and_then(|id| cluster.node(id)).cloned();
        let id = cluster.apply_node(node);
        let Some(node) = cluster.node(id).cloned() else { return };
        let same_domains =
            before.as_ref().is_some_and(|was| (&was.meta.labels, &was.taints) == (&node.meta.labels, &node.taints));
        let same_room = before.is_some_and(|was| {
            (was.unschedulable, &was.allocatable, &was.meta.annotations, &was.declared_features)
                == (node.unschedulable, &node.allocatable, &node.meta.annotations, &node.declared_features)
        });
        if !same_domains {
            self.wake(model, Change::Topology);
        }
        if !(same_domains && same_room) {
            let parked = self.queue.parked().flat_map(|(_, pods)| pods).filter_map(|key| model.cluster().pod(key));
            let hopeful = parked.filter(|pod| !model.profiles().judge(pod).rules_out(pod, &node));
            hopeful.cloned().collect::<Vec<_>>().iter().for_each(|pod| self.wake_pod(pod.key()));
        }
    }

    fn forget_node(&mut self, model: &mut Model, outbox: &mut Outbox, key: &ObjectKey) {
        let Some(node) = model.cluster().node_id(&key.name) else { return };
        let expected = model.cluster().pods_on(node).iter().filter(|pod| pod.node.is_none());
        for pod in expected.cloned().collect::<Vec<_>>() {
            if self.holds.get(pod.key()).is_some() {
                self.release(model, pod.key());
                self.queue.hurry(pod.key());
            } else {
                self.fail(model, outbox, pod.key(), format!("node {key} was deleted before the pod was bound to it"));
            }
        }
        model.cluster_mut().remove(Kind::Node, key);
        self.wake(model, Change::Topology);
    }
}
