//! The one table of held room: why each [`Tenure::Held`] seat is held, and until when.
//!
//! Room for a pod that does not exist yet is taken by a placeholder, which exists only as long as its reservation.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Cluster, NodeId, Seat, SizedPod, Tenure, Update};
use crate::deadlines::{Deadlines, after};
use crate::model::Model;
use crate::object::{Kind, ObjectKey, Pod, WorkloadKind};

/// Why room is held.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// These pods are being deleted to make the room. The list is empty if an earlier leader chose them.
    Preemption(Vec<Arc<SizedPod>>),
    /// The room was bought or freed for the pod, which is to wait for it.
    Promise,
    /// The pod's gang waits for other pods to leave, and keeps track of them itself.
    Gang,
    /// The pod or its gang has been overtaken, and waits for other pods to end.
    Earmark,
    /// A placeholder for a member that this gang has lost.
    Vacancy(ObjectKey),
    /// A placeholder for a pod that this controller will make: a moved pod's replacement, or a new node's DaemonSet pod.
    Successor(ObjectKey),
}

impl Origin {
    /// Whether the room is still on its way, so that preempting again would delete pods for nothing.
    pub(crate) fn is_under_way(&self, cluster: &Cluster, node: NodeId) -> bool {
        match self {
            // A victim's devices are freed only after it has gone.
            Self::Preemption(_) | Self::Gang if cluster.abandoned_claims(node).next().is_some() => true,
            Self::Promise => true,
            Self::Gang | Self::Earmark | Self::Vacancy(_) | Self::Successor(_) => false,
            Self::Preemption(victims) if victims.is_empty() => {
                cluster.pods_on(node).iter().any(|pod| pod.status.preempted && pod.is_terminating())
            }
            Self::Preemption(victims) => victims.iter().any(|victim| {
                cluster.pod(victim.key()).is_some_and(|pod| pod.meta.uid == victim.meta.uid)
                    && cluster.seat(victim.key()).is_some()
            }),
        }
    }

    pub(crate) fn has_placeholder(&self) -> bool {
        matches!(self, Self::Vacancy(_) | Self::Successor(_))
    }
}

/// What the scheduler has yet to hear of.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The room that this pod took is free.
    Freed(Arc<SizedPod>),
    /// This pod should have its turn at once.
    Due(ObjectKey),
    /// This pod is being changed, and is to stay unplaced until this time or, with `None`, no longer.
    Postponed(ObjectKey, Option<Timestamp>),
}

#[derive(Debug, Default)]
pub(crate) struct Reservations {
    origins: FxHashMap<ObjectKey, (Origin, i32)>,
    by_priority: BTreeSet<(i32, ObjectKey)>,
    /// The placeholders whose pods may appear at any moment, after those pods' controller.
    awaited: BTreeSet<(ObjectKey, ObjectKey)>,
    pub deadlines: Deadlines,
    pub notices: Vec<Notice>,
}

/// The key of the placeholder for a pod's successor. No real pod lacks a namespace.
pub(crate) fn placeholder_key(pod: &ObjectKey) -> ObjectKey {
    ObjectKey::global(pod.to_string())
}

fn controller_of(pod: &Pod) -> ObjectKey {
    pod.meta.controller.as_ref().map_or_else(|| pod.key().clone(), |owner| pod.key().sibling(owner.name.clone()))
}

impl Reservations {
    /// How long a controller may take to create a pod, and a scheduler to bind it.
    pub(crate) const PATIENCE: Duration = Duration::from_mins(2);

    pub(crate) fn hold(
        &mut self,
        model: &mut Model,
        pod: &Arc<SizedPod>,
        node: NodeId,
        why: Origin,
        until: impl Into<Option<Timestamp>>,
    ) {
        self.forget(pod.key());
        model.place(pod, node, Tenure::Held);
        if let (Origin::Earmark, Some(seat)) = (&why, model.cluster().seat(pod.key()).cloned()) {
            model.cluster_mut().place(pod, Seat { is_earmarked: true, ..seat });
        }
        self.origins.insert(pod.key().clone(), (why, pod.priority()));
        self.by_priority.insert((pod.priority(), pod.key().clone()));
        until.into().inspect(|until| self.deadlines.set(pod.key(), *until));
    }

    /// Holds room for a pending pod, if it is Plimsoll's to place and has no seat but an earmark.
    pub(crate) fn promise(&mut self, model: &mut Model, key: &ObjectKey, node: NodeId, until: Timestamp) {
        if model.cluster().is_earmarked(key) {
            self.release(model.cluster_mut(), key);
        }
        let unseated = model.cluster().pod(key).filter(|_| model.cluster().seat(key).is_none());
        if let Some(pod) = unseated.filter(|pod| model.profiles().serves(pod) && !pod.is_terminating()).cloned() {
            self.hold(model, &pod, node, Origin::Promise, until);
            self.notices.push(Notice::Due(key.clone()));
        }
    }

    /// Holds room for a successor like this pod, in place of any that was held for it.
    pub(crate) fn hold_for_successor(&mut self, model: &mut Model, pod: &Pod, node: NodeId, until: Option<Timestamp>) {
        let placeholder = SizedPod::placeholder(placeholder_key(pod.key()), pod);
        self.hold(model, &placeholder, node, Origin::Successor(controller_of(pod)), until);
    }

    /// From now on, the next new pod of the same controller takes over the room held for this one's successor.
    pub(crate) fn await_successor(&mut self, pod: &ObjectKey, until: Timestamp) {
        let key = placeholder_key(pod);
        if let Some(Origin::Successor(controller)) = self.origin(&key) {
            self.awaited.insert((controller.clone(), key.clone()));
            self.deadlines.set(&key, until);
        }
    }

    /// Ends a reservation and leaves the seat to the caller.
    pub(crate) fn forget(&mut self, key: &ObjectKey) -> Option<Origin> {
        let (key, (origin, priority)) = self.origins.remove_entry(key)?;
        self.deadlines.cancel(&key);
        if let Origin::Successor(controller) = &origin {
            self.awaited.remove(&(controller.clone(), key.clone()));
        }
        self.by_priority.remove(&(priority, key));
        Some(origin)
    }

    /// Takes back the seat of a pod that is not bound.
    pub(crate) fn release(&mut self, cluster: &mut Cluster, key: &ObjectKey) {
        let origin = self.forget(key);
        if let Some(pod) = cluster.pod(key).filter(|pod| pod.node.is_none()).cloned()
            && cluster.unplace(key).is_some()
        {
            if origin.is_some_and(|origin| origin.has_placeholder()) {
                cluster.remove(Kind::Pod, key);
            }
            self.notices.push(Notice::Freed(pod));
        }
    }

    /// Releases a reservation, and gives its pod another turn.
    pub(crate) fn revoke(&mut self, cluster: &mut Cluster, key: &ObjectKey) {
        self.release(cluster, key);
        self.notices.push(Notice::Due(key.clone()));
    }

    pub(super) fn expire(&mut self, cluster: &mut Cluster) {
        while let Some(key) = self.deadlines.pop_due(cluster.now()) {
            self.revoke(cluster, &key);
        }
    }

    pub(crate) fn origin(&self, key: &ObjectKey) -> Option<&Origin> {
        self.origins.get(key).map(|(origin, _)| origin)
    }

    pub(crate) fn keys(&self, is_wanted: impl Fn(&Origin) -> bool) -> Vec<ObjectKey> {
        self.origins.iter().filter(|(_, (origin, _))| is_wanted(origin)).map(|(key, _)| key.clone()).collect()
    }

    /// The pods whose held room a pod of this priority may take.
    pub(crate) fn below(&self, priority: i32) -> impl Iterator<Item = &ObjectKey> {
        self.by_priority.iter().take_while(move |(held, _)| *held < priority).map(|(_, key)| key)
    }

    pub(super) fn observe(&mut self, model: &mut Model, update: &Update) {
        match update {
            _ if self.origins.is_empty() => {}
            Update::Pod { before, after, .. } => {
                if let Some((pod, _)) = before.as_ref().filter(|_| after.as_ref().is_none_or(|it| it.node.is_some())) {
                    self.forget(pod.key());
                }
                if let Some(pod) = after.as_ref().filter(|pod| before.is_none() || pod.is_daemon()) {
                    self.hand_over(model, pod);
                }
            }
            Update::Node { id, after: None, .. } => {
                let held = model.cluster().pods_on(*id).iter().filter(|pod| self.origin(pod.key()).is_some());
                held.cloned().collect::<Vec<_>>().iter().for_each(|pod| self.revoke(model.cluster_mut(), pod.key()));
            }
            _ => {}
        }
    }

    /// Gives a new pod the room that a placeholder kept for it.
    fn hand_over(&mut self, model: &mut Model, pod: &Pod) {
        let (cluster, controller) = (model.cluster(), controller_of(pod));
        let awaited = self.awaited.range((controller.clone(), ObjectKey::default())..);
        let mut seated = (awaited.take_while(|(of, _)| *of == controller && !pod.is_terminating()))
            .filter_map(|(_, key)| Some((key, cluster.seat(key)?.node)));
        let found = match pod.meta.workload().map(|(kind, _)| kind) {
            // Another scheduler's pod cannot be promised room, so its placeholder stays until it is bound.
            Some(WorkloadKind::DaemonSet) => seated.find(|(_, node)| match &pod.node {
                Some(bound) => bound == cluster.node_name(*node),
                None => {
                    model.profiles().serves(pod) && cluster.node(*node).is_some_and(|it| pod.spec.nodes.selects(it))
                }
            }),
            Some(WorkloadKind::StatefulSet) => seated.find(|(key, _)| **key == placeholder_key(pod.key())),
            _ => seated.next(),
        };
        if let Some((placeholder, node)) = found.map(|(key, node)| (key.clone(), node)) {
            self.release(model.cluster_mut(), &placeholder);
            self.promise(model, pod.key(), node, after(model.cluster().now(), Self::PATIENCE));
        }
    }
}
