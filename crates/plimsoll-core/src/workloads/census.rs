//! One pass over the cluster for each round: whose each pod is, and how large a pod the nodes can take.

use rustc_hash::FxHashMap;
use std::sync::Arc;

use crate::cluster::Cluster;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::{Name, NodeConstraints, Pod, WorkloadKind};

/// A workload of any kind, by namespace, kind and name. Autoscalers that differ only in API version mean the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TargetKey {
    pub(super) namespace: Name,
    pub(super) kind: Name,
    pub(super) name: Name,
}

impl TargetKey {
    /// The Deployment or StatefulSet that a pod belongs to.
    pub(super) fn of_pod(cluster: &Cluster, pod: &Pod) -> Option<Self> {
        let (kind, key) = pod.meta.workload()?;
        let (kind, name) = match (kind, cluster.catalog().workload(kind, &key)) {
            (WorkloadKind::ReplicaSet, Some(set)) => set.meta.workload().map(|(kind, key)| (kind, key.name))?,
            // A rollout's first pod can be seen before its ReplicaSet, whose name is the Deployment's and this hash.
            (WorkloadKind::ReplicaSet, None) => {
                let hash = pod.meta.labels.get("pod-template-hash")?;
                (WorkloadKind::Deployment, key.name.strip_suffix(hash.as_str())?.strip_suffix('-')?.into())
            }
            _ => (kind, key.name),
        };
        let is_resizable = matches!(kind, WorkloadKind::Deployment | WorkloadKind::StatefulSet);
        is_resizable.then(|| Self { namespace: key.namespace, kind: Name::new_static(kind.name()), name })
    }
}

/// What each node has for a pod once its DaemonSets are served.
#[derive(Debug, Default)]
pub(super) struct NodeSizes {
    by_node: Vec<PerResource<i64>>,
    /// The same for the largest node that could be bought.
    for_sale: PerResource<i64>,
    largest: FxHashMap<Arc<NodeConstraints>, Option<PerResource<i64>>>,
}

impl NodeSizes {
    pub(super) fn of(cluster: &Cluster, for_sale: PerResource<i64>) -> Self {
        let mut by_node = vec![PerResource::default(); cluster.width()];
        for (id, node) in cluster.nodes() {
            let daemons = || cluster.pods_on(id).iter().filter(|pod| pod.is_daemon());
            by_node[id.index()] = PerResource::from_fn(|resource| {
                let taken = daemons().map(|pod| pod.requests().get(resource.name())).fold(0, i64::saturating_add);
                node.allocatable.get(resource.name()).saturating_sub(taken)
            });
        }
        Self { by_node, for_sale, largest: FxHashMap::default() }
    }

    /// The most of each resource on any node that meets these constraints. `None` if there is no such node.
    pub(super) fn largest(
        &mut self,
        cluster: &Cluster,
        constraints: &Arc<NodeConstraints>,
    ) -> Option<PerResource<i64>> {
        if let Some(known) = self.largest.get(constraints) {
            return *known;
        }
        let eligible = cluster.nodes_allowed(constraints).and(&cluster.nodes_tolerated(&constraints.tolerations));
        let most = |resource: Resource| eligible.iter().map(|id| self.by_node[id.index()][resource]).max();
        let largest = PerResource::from_fn(|resource| most(resource).unwrap_or(0).max(self.for_sale[resource]));
        let largest = Some(largest).filter(|largest| largest.cpu > 0 && largest.memory > 0);
        self.largest.insert(constraints.clone(), largest);
        largest
    }
}
