//! Why room is being held for each pod that has a [`Tenure::Held`](crate::cluster::Tenure::Held) seat, and until when.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::{Cluster, NodeId, SizedPod};
use crate::deadlines::Deadlines;
use crate::object::ObjectKey;

#[derive(Clone, Debug)]
pub(super) enum Hold {
    /// These pods are being deleted to make the room. The list is empty if an earlier leader chose them.
    Nomination(Vec<Arc<SizedPod>>),
    /// Another controller is making the room, and the pod is to wait for it.
    Promise,
    /// The pod's gang waits for other pods to leave, and keeps track of them itself.
    Gang,
    /// The pod is a stand-in for a member that this gang has lost. It exists only as long as the hold.
    Vacancy(ObjectKey),
}

impl Hold {
    /// Whether the room is still on its way, so that preempting again would delete pods for nothing.
    pub(super) fn is_under_way(&self, cluster: &Cluster, node: NodeId) -> bool {
        match self {
            Self::Promise => true,
            Self::Gang | Self::Vacancy(_) => false,
            Self::Nomination(victims) if victims.is_empty() => {
                cluster.pods_on(node).iter().any(|pod| pod.status.preempted && pod.is_terminating())
            }
            Self::Nomination(victims) => victims.iter().any(|victim| {
                cluster.pod(victim.key()).is_some_and(|pod| pod.meta.uid == victim.meta.uid)
                    && cluster.seat(victim.key()).is_some_and(|seat| seat.node == node)
            }),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Holds {
    holds: FxHashMap<ObjectKey, (Hold, i32)>,
    by_priority: BTreeSet<(i32, ObjectKey)>,
    pub(super) deadlines: Deadlines,
}

impl Holds {
    pub(super) fn insert(&mut self, pod: &SizedPod, hold: Hold, until: Timestamp) {
        self.remove(pod.key());
        self.holds.insert(pod.key().clone(), (hold, pod.priority()));
        self.by_priority.insert((pod.priority(), pod.key().clone()));
        self.deadlines.set(pod.key(), until);
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) -> Option<Hold> {
        let (key, (hold, priority)) = self.holds.remove_entry(key)?;
        self.deadlines.cancel(&key);
        self.by_priority.remove(&(priority, key));
        Some(hold)
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<&Hold> {
        self.holds.get(key).map(|(hold, _)| hold)
    }

    /// The pods whose held room a pod of this priority may take.
    pub(super) fn below(&self, priority: i32) -> impl Iterator<Item = &ObjectKey> {
        self.by_priority.iter().take_while(move |(held, _)| *held < priority).map(|(_, key)| key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.holds.keys()
    }
}
