//! One observed change, as it was applied.

use std::sync::Arc;

use super::{Cluster, NodeId, Seat, SizedPod};
use crate::object::{Kai, Kind, Legacy, Meta, Native, Node, Object, ObjectKey, Volcano};

/// What the controllers are told once the cluster has taken a change in.
#[derive(Debug)]
pub(crate) enum Update {
    /// Both sides are the same pod: a new uid under an old name is a removal, and then an arrival.
    Pod {
        before: Option<(Arc<SizedPod>, Option<Seat>)>,
        after: Option<Arc<SizedPod>>,
    },
    Node {
        id: NodeId,
        before: Option<Arc<Node>>,
        after: Option<Arc<Node>>,
    },
    /// Only the status of a PodGroup or a queue, which is written often and helps no pod.
    Status,
    /// A ResourceClaim, which is written often and helps other pods only when it gives up its devices.
    Claim {
        key: ObjectKey,
        frees: bool,
    },
    Other(Kind, ObjectKey),
}

impl Cluster {
    /// Applies the new state of one object; `None` if it is gone. Returns `None` if that changes nothing.
    pub(crate) fn update(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Update> {
        let node = |cluster: &Self| cluster.node_id(&key.name).and_then(|id| Some((id, cluster.node(id)?.clone())));
        let is_status = object.as_ref().is_some_and(|object| self.has_same_terms(object));
        let apply = |cluster: &mut Self| match object {
            Some(object) => cluster.apply(object),
            None => cluster.remove(kind, key),
        };
        match kind {
            Kind::Pod => {
                let before = self.pods.get(key).map(|entry| (entry.pod.clone(), entry.seat.clone()));
                apply(self);
                Some(Update::Pod { before, after: self.pod(key).cloned() })
            }
            Kind::Node => {
                let before = node(self);
                apply(self);
                let after = node(self);
                let id = before.as_ref().or(after.as_ref())?.0;
                let (before, after) = (before.map(|(_, node)| node), after.map(|(_, node)| node));
                let is_heartbeat = before.as_ref().zip(after.as_ref()).is_some_and(|(was, is)| Arc::ptr_eq(was, is));
                (!is_heartbeat).then_some(Update::Node { id, before, after })
            }
            Kind::ResourceClaim => {
                let allocation = |cluster: &Self| cluster.devices.claims.get(key)?.allocation.clone();
                let before = allocation(self);
                apply(self);
                Some(Update::Claim { key: key.clone(), frees: before.is_some() && before != allocation(self) })
            }
            _ => {
                apply(self);
                Some(if is_status { Update::Status } else { Update::Other(kind, key.clone()) })
            }
        }
    }

    fn has_same_terms(&self, object: &Object) -> bool {
        let is_same = |a: &Meta, b: &Meta| (&a.key, &a.uid) == (&b.key, &b.uid);
        match object {
            Object::PodGroup(new)
            | Object::LegacyPodGroup(Legacy(new))
            | Object::VolcanoPodGroup(Volcano(new))
            | Object::KaiPodGroup(Kai(new))
            | Object::NativePodGroup(Native(new)) => self.gangs.group(&new.meta.key).is_some_and(|old| {
                is_same(&old.meta, &new.meta)
                    && (old.min_member, &old.min_resources, &old.terms)
                        == (new.min_member, &new.min_resources, &new.terms)
            }),
            Object::ElasticQuota(new) | Object::LegacyElasticQuota(Legacy(new)) => {
                let mut known = self.queues.quotas_of(&new.meta.key.namespace);
                known.any(|old| is_same(&old.meta, &new.meta) && (&old.min, &old.max) == (&new.min, &new.max))
            }
            Object::VolcanoQueue(Volcano(new)) | Object::KaiQueue(Kai(new)) => {
                self.queues.get(&new.meta.key).is_some_and(|old| old.terms == *new)
            }
            _ => false,
        }
    }
}
