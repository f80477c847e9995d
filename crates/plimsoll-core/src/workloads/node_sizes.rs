//! How large a pod the nodes can take.

use rustc_hash::FxHashMap;
use std::sync::Arc;

use crate::cluster::Cluster;
use crate::moves::NodeSupply;
use crate::object::NodeConstraints;
use crate::object::per_resource::PerResource;

/// What each node has for a pod once its DaemonSets are served.
#[derive(Debug)]
pub(super) struct NodeSizes {
    by_node: Vec<PerResource<i64>>,
    supply: Option<Arc<dyn NodeSupply>>,
    largest: FxHashMap<Arc<NodeConstraints>, Option<PerResource<i64>>>,
}

impl NodeSizes {
    pub(super) fn of(cluster: &Cluster, supply: Option<Arc<dyn NodeSupply>>) -> Self {
        let mut by_node = vec![PerResource::default(); cluster.width()];
        for (id, node) in cluster.nodes() {
            let daemons: Vec<_> = cluster.pods_on(id).iter().filter(|pod| pod.is_daemon()).collect();
            by_node[id.index()] = PerResource::from_fn(|resource| {
                let taken = daemons.iter().map(|pod| pod.requests().get(resource.name())).fold(0, i64::saturating_add);
                node.allocatable.get(resource.name()).saturating_sub(taken)
            });
        }
        Self { by_node, supply, largest: FxHashMap::default() }
    }

    /// The most of each resource on any node, there or for sale, that meets these constraints. `None` if there is no such node.
    pub(super) fn largest(
        &mut self,
        cluster: &Cluster,
        constraints: &Arc<NodeConstraints>,
    ) -> Option<PerResource<i64>> {
        if let Some(known) = self.largest.get(constraints) {
            return *known;
        }
        let eligible = cluster.nodes_allowed(constraints).and(&cluster.nodes_tolerated(&constraints.tolerations));
        let for_sale =
            self.supply.iter().flat_map(|supply| supply.offers(cluster, constraints)).map(|offer| offer.room);
        let rooms: Vec<_> =
            eligible.iter().filter_map(|id| self.by_node.get(id.index()).copied()).chain(for_sale).collect();
        let largest = PerResource::from_fn(|resource| rooms.iter().map(|room| room[resource]).max().unwrap_or(0));
        let largest = Some(largest).filter(|largest| largest.cpu > 0 && largest.memory > 0);
        self.largest.insert(constraints.clone(), largest);
        largest
    }
}
