//! Lent capacity in the model. An expired offer is taken off its node, so no filter or planner has to check for one.

use super::{Cluster, NodeId, Turn};
use crate::deadlines::Deadlines;
use crate::object::offer::{LentResources, Offer};
use crate::object::{Node, Pod};

#[derive(Clone, Debug, Default)]
pub(super) struct Offers {
    names: LentResources,
    expiries: Deadlines,
}

impl Offers {
    pub(super) fn count(&mut self, node: &Node, turn: Turn) {
        match (turn, Offer::expiry_on(node)) {
            (Turn::Arrives, Some(expires)) => self.expiries.set(&node.meta.key, expires),
            _ => self.expiries.cancel(&node.meta.key),
        }
    }
}

/// Lending.
impl Cluster {
    /// The names under which nodes offer their headroom.
    pub fn lent_resources(&self) -> &LentResources {
        &self.offers.names
    }

    /// Changes those names. Do so before adding nodes.
    pub fn set_lent_resources(&mut self, names: LentResources) {
        self.offers.names = names;
    }

    /// Whether a pod runs on lent capacity. No node is bought or kept for such a pod, and its use is not load.
    pub fn is_borrower(&self, pod: &Pod) -> bool {
        self.offers.names.is_borrower(&pod.spec)
    }

    /// What a node offers to borrowers, and what they use of it.
    pub fn offer(&self, node: NodeId) -> Offer {
        self.node(node).map(|node| Offer::on(node, &self.offers.names)).unwrap_or_default()
    }

    pub(super) fn drop_offer_if_expired(&self, node: &mut Node) {
        if Offer::expiry_on(node).is_some_and(|expires| expires <= self.now()) {
            Offer::default().write_to(node, &self.offers.names);
        }
    }

    pub(super) fn expire_offers(&mut self) {
        while let Some(key) = self.offers.expiries.pop_due(self.now()) {
            if let Some(node) = self.node_named(&key.name) {
                self.apply_node(Node::clone(node));
            }
        }
    }
}
