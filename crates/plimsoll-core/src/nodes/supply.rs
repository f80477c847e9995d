//! What the other controllers may know of the fleet: prices, and the nodes for sale.

use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};

use super::fleet::Fleet;
use super::template::daemons;
use crate::cluster::{Cluster, SizedPod};
use crate::moves::{NodeSupply, Offer};
use crate::object::per_resource::PerResource;
use crate::object::{Name, Node, NodeConstraints};

/// Works each answer out when it is first asked for, since most rounds need none.
#[derive(Debug)]
pub(super) struct Supply {
    fleet: Arc<Fleet>,
    prices: OnceLock<FxHashMap<Name, f64>>,
    /// The groups that can grow, by their place in the fleet.
    for_sale: OnceLock<Vec<(usize, Offer)>>,
}

impl Supply {
    pub(super) fn of(fleet: &Arc<Fleet>) -> Arc<dyn NodeSupply> {
        Arc::new(Self { fleet: fleet.clone(), prices: OnceLock::new(), for_sale: OnceLock::new() })
    }

    fn new_node(&self, group: usize) -> Option<&Node> {
        let group = Some(&self.fleet.groups[group]).filter(|it| it.closed.is_none() && it.size < it.max_size)?;
        group.template.as_ref().map(|template| &template.node)
    }
}

impl NodeSupply for Supply {
    fn price_of(&self, node: &str) -> Option<f64> {
        let members = self.fleet.members();
        let prices = members.filter_map(|(group, member)| Some((member.node.name().clone(), group.hourly_price?)));
        self.prices.get_or_init(|| prices.collect()).get(node).copied()
    }

    fn offers(&self, cluster: &Cluster, constraints: &NodeConstraints) -> Vec<Offer> {
        let offer = |group: usize| {
            let node = self.new_node(group)?;
            let daemons: Vec<_> = daemons(cluster, node).map(SizedPod::new).collect();
            let room = PerResource::from_fn(|resource| {
                let requests = daemons.iter().map(|pod| pod.requests().get(resource.name()));
                requests.fold(node.allocatable.get(resource.name()), i64::saturating_sub)
            });
            Some((group, Offer { room, hourly_price: self.fleet.groups[group].hourly_price }))
        };
        let for_sale = self.for_sale.get_or_init(|| (0..self.fleet.groups.len()).filter_map(offer).collect());
        let takes = |node: &Node| constraints.selects(node) && constraints.tolerates(node);
        for_sale.iter().filter(|(group, _)| self.new_node(*group).is_some_and(takes)).map(|(_, offer)| *offer).collect()
    }
}
