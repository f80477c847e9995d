//! Holding room for pods that do not exist yet: an evicted pod's replacement, and a new node's DaemonSet pods.
//!
//! A stand-in is a pod that takes resources and host ports and nothing else. It has no namespace and no labels, so no
//! quota, spread or split counts it beside the pod that it stands for.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Context;
use crate::cluster::{NodeId, Seat, SizedPod, Tenure};
use crate::deadlines::Deadlines;
use crate::nodes::scale_down::stand_in_key;
use crate::nodes::taints::TaintKeys;
use crate::nodes::template::daemons;
use crate::nodes::timers::{after, has_passed};
use crate::object::{Kind, Meta, Name, Node, ObjectKey, Pod, PodSpec, WorkloadKind};
use crate::scheduling::Change;

/// How long a controller may take to create a pod, and a scheduler to bind it.
pub(crate) const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Debug, Default)]
pub(crate) struct StandIns {
    /// The controller of the pod that each stand-in waits for.
    owners: FxHashMap<ObjectKey, ObjectKey>,
    /// The stand-ins whose pods may appear at any moment, by that controller.
    expectant: FxHashMap<ObjectKey, Vec<ObjectKey>>,
    deadlines: Deadlines,
}

fn owner_of(pod: &Pod) -> ObjectKey {
    pod.meta.controller.as_ref().map_or_else(|| pod.key().clone(), |owner| pod.key().sibling(owner.name.clone()))
}

impl StandIns {
    /// Holds room for a pod like this one, in place of any that was held for it.
    pub(crate) fn hold(&mut self, cx: &mut Context, pod: &Pod, node: NodeId) {
        let key = stand_in_key(pod.key());
        let is_as_large = cx.cluster().pod(&key).is_some_and(|held| held.spec.containers == pod.spec.containers);
        if is_as_large && cx.cluster().seat(&key).is_some_and(|seat| seat.node == node) {
            return;
        }
        let PodSpec { containers, resources, overhead, .. } = PodSpec::clone(&pod.spec);
        // At the highest priority it is never chosen as a victim, which could not be deleted.
        let spec =
            Arc::new(PodSpec { containers, resources, overhead, priority: Some(i32::MAX), ..PodSpec::default() });
        let meta =
            Meta { controller: pod.meta.controller.clone().filter(|_| pod.is_daemon()), ..Meta::named(key.clone()) };
        cx.model
            .cluster_mut()
            .place(&SizedPod::new(Pod { meta, spec, ..Pod::default() }), Seat::new(node, Tenure::Held));
        self.owners.insert(key, owner_of(pod));
    }

    /// From now on, the next new pod of the same controller takes over the room held for this one.
    pub(crate) fn expect(&mut self, pod: &ObjectKey, until: Timestamp) {
        let key = stand_in_key(pod);
        if let Some(owner) = self.owners.get(&key) {
            let expectant = self.expectant.entry(owner.clone()).or_default();
            if !expectant.contains(&key) {
                expectant.push(key.clone());
            }
            self.deadlines.set(&key, until);
        }
    }

    pub(crate) fn hold_for_daemons(&mut self, cx: &mut Context, name: &Name, passing: &TaintKeys) {
        let (cluster, until) = (cx.cluster(), after(cx.time(), PATIENCE));
        let Some((id, node)) = cluster.node_id(name).zip(cx.node(name)) else { return };
        if node.meta.created.is_some_and(|created| has_passed(cx.time(), created, PATIENCE)) {
            return;
        }
        let mut started = Node::clone(node);
        started.taints.retain(|taint| !passing.is_startup(taint));
        let is_missing = |pod: &Pod| !cluster.pods_on(id).iter().any(|there| owner_of(there) == owner_of(pod));
        for pod in daemons(cluster, &started).filter(is_missing).collect::<Vec<_>>() {
            self.hold(cx, &pod, id);
            self.expect(pod.key(), until);
        }
    }

    /// Whether a stand-in may be waiting for this pod.
    pub(crate) fn awaits(&self, pod: &Pod) -> bool {
        !self.expectant.is_empty() && !pod.is_terminating() && self.expectant.contains_key(&owner_of(pod))
    }

    /// Gives a pod the room that was held for it.
    pub(crate) fn hand_over(&mut self, cx: &mut Context, key: &ObjectKey) {
        let cluster = cx.cluster();
        let Some(pod) = cluster.pod(key) else { return };
        let seated = self.expectant.get(&owner_of(pod)).into_iter().flatten();
        let mut seated = seated.filter_map(|stand_in| Some((stand_in, cluster.seat(stand_in)?.node)));
        let found = match pod.meta.workload().map(|(kind, _)| kind) {
            // Another scheduler's pod cannot be promised room, so its stand-in stays until it is bound.
            Some(WorkloadKind::DaemonSet) if pod.node.is_some() || cx.model.profiles().serves(pod) => {
                seated.find(|(_, node)| {
                    let is_pinned_there = || cluster.node(*node).is_some_and(|node| pod.spec.nodes.selects(node));
                    pod.node.as_ref().map_or_else(is_pinned_there, |bound| bound == cluster.node_name(*node))
                })
            }
            Some(WorkloadKind::DaemonSet) => None,
            _ if cluster.seat(key).is_some() => None,
            Some(WorkloadKind::StatefulSet) => seated.find(|(stand_in, _)| **stand_in == stand_in_key(key)),
            _ => seated.next(),
        };
        if let Some((stand_in, node)) = found.map(|(stand_in, node)| (stand_in.clone(), node)) {
            self.remove(cx, &stand_in);
            cx.scheduler.promise(cx.model, key, node, after(cx.time(), PATIENCE));
        }
    }

    /// Stops holding room for a pod's replacement.
    pub(crate) fn release(&mut self, cx: &mut Context, pod: &ObjectKey) {
        self.remove(cx, &stand_in_key(pod));
    }

    pub(crate) fn release_all(&mut self, cx: &mut Context) {
        self.owners.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.remove(cx, key));
    }

    pub(crate) fn expire(&mut self, cx: &mut Context) {
        while let Some(key) = self.deadlines.pop_due(cx.time()) {
            self.remove(cx, &key);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.next()
    }

    fn remove(&mut self, cx: &mut Context, key: &ObjectKey) {
        let Some(owner) = self.owners.remove(key) else { return };
        self.deadlines.cancel(key);
        if let Some(expectant) = self.expectant.get_mut(&owner) {
            expectant.retain(|other| other != key);
            if expectant.is_empty() {
                self.expectant.remove(&owner);
            }
        }
        if let Some(stand_in) = cx.cluster().pod(key).cloned() {
            cx.model.cluster_mut().remove(Kind::Pod, key);
            cx.scheduler.wake(cx.model, Change::PodLeft(&stand_in));
        }
    }
}
