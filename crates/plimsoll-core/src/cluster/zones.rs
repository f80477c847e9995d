//! The nodes' NUMA zones, and which pods the exporters' figures do not show yet.

use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::{Cluster, NodeId, SizedPod};
use crate::numa::{ZoneRequest, fingerprint};
use crate::object::{Name, NodeTopology, Object, ObjectKey, Phase, Pod};

#[derive(Clone, Debug, Default)]
pub(super) struct Zones {
    /// By node name alone: early versions of the resource were namespaced.
    topologies: FxHashMap<Name, Arc<NodeTopology>>,
    /// The bound pods of each node that its exporter has yet to account for.
    unseen: FxHashMap<Name, Vec<ObjectKey>>,
}

fn is_admitted(pod: &Pod) -> bool {
    pod.status.started.is_some() || pod.status.phase != Phase::Pending
}

impl Cluster {
    /// The NUMA zones of the node with this name.
    pub fn node_topology(&self, node: &str) -> Option<&Arc<NodeTopology>> {
        self.zones.topologies.get(node)
    }

    pub(crate) fn has_node_topologies(&self) -> bool {
        !self.zones.topologies.is_empty()
    }

    /// The pods with a seat on a node that its topology does not account for.
    pub(crate) fn unseen_by_exporter(&self, id: NodeId) -> impl Iterator<Item = &Arc<SizedPod>> {
        let name = self.node_name(id);
        let unseen = self.zones.unseen.get(name).map_or(&[][..], Vec::as_slice);
        self.pods_on(id).iter().filter(move |pod| pod.node.as_ref() != Some(name) || unseen.contains(pod.key()))
    }

    pub(super) fn swap_topology(&mut self, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let previous = match object {
            Some(Object::NodeTopology(topology)) => self.zones.topologies.insert(key.name.clone(), Arc::new(topology)),
            _ => self.zones.topologies.remove(&key.name),
        };
        if let Some(id) = self.nodes.id(&key.name) {
            self.all_changes.record(id);
        }
        // A pod that the kubelet had admitted before these figures came is in them, whatever their fingerprint.
        let (is_first, attested) = (previous.is_none(), self.is_attested(&key.name));
        self.revise_unseen(&key.name, |pod, was_unseen| attested && (was_unseen || is_first) && !is_admitted(pod));
        previous.map(|topology| Arc::unwrap_or_clone(topology).into())
    }

    /// Follows a change to a pod. `before` is what was known of it.
    pub(super) fn follow_binding(&mut self, key: &ObjectKey, before: Option<&Pod>) {
        if !self.has_node_topologies() {
            return;
        }
        let bound = self.pod(key).map(|pod| &***pod).or(before).and_then(|pod| pod.node.clone());
        if let Some(node) = bound.filter(|node| self.zones.topologies.contains_key(node)) {
            let attested = self.is_attested(&node);
            let is_new = |pod: &Pod| before.map_or(attested && !is_admitted(pod), |before| before.node.is_none());
            self.revise_unseen(&node, |pod, was_unseen| was_unseen || (pod.key() == key && is_new(pod)));
        }
    }

    /// Whether the node's exporter says which pods it has accounted for.
    fn is_attested(&self, node: &str) -> bool {
        self.node_topology(node).is_some_and(|topology| topology.fingerprint.is_some())
    }

    fn revise_unseen(&mut self, node: &Name, is_unseen: impl Fn(&Pod, bool) -> bool) {
        // This records what really happened, so a trial must leave it alone.
        if self.open_trials > 0 {
            return;
        }
        let before = self.zones.unseen.remove(node).unwrap_or_default();
        let (Some(id), Some(topology)) = (self.nodes.id(node), self.node_topology(node)) else { return };
        let bound = || self.pods_on(id).iter().filter(|pod| pod.node.is_some());
        let unseen = bound().filter(|pod| is_unseen(pod, before.contains(pod.key())));
        let unseen: Vec<_> = unseen.map(|pod| pod.key().clone()).collect();
        // Exporters digest either all pods or those with exclusive resources, and not all of them say which.
        let exclusive =
            bound().filter(|pod| ZoneRequest::of(&pod.spec).is_some_and(|demand| demand.is_exclusive(topology)));
        let caught_up = |published: &Name| {
            *published == fingerprint(bound().map(|pod| pod.key()))
                || *published == fingerprint(exclusive.map(|pod| pod.key()))
        };
        if !unseen.is_empty() && !topology.fingerprint.as_ref().is_some_and(caught_up) {
            self.zones.unseen.insert(node.clone(), unseen);
        }
    }
}
