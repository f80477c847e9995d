//! One resource of one node at one moment: who holds how much, and what that leaves to lend.
//!
//! Amounts are millicores or bytes, as [`Resource`] says.

use super::ResourceSettings;
use crate::object::per_resource::Resource;
use crate::object::{Node, Pod};

/// What one pod means for one resource.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    /// Its ordinary request.
    pub(super) request: i64,
    /// Its request for lent capacity, if it is a borrower of either resource.
    pub(super) lent: Option<i64>,
    /// Its part of the node's measured use.
    pub(super) used: i64,
    /// What a service must be left with now: its use with its page cache, or its pinned cores.
    pub(super) occupied: i64,
    /// What the advisor takes a service to need.
    pub(super) estimate: i64,
}

/// One borrower's hold on one resource.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loan<'a> {
    pub(super) pod: &'a Pod,
    /// Its ordinary request, as of a sidecar. That is its own, and never taken back.
    pub(super) own: i64,
    pub(super) requested: i64,
    /// What it uses beyond its own.
    pub(super) used: i64,
}

#[derive(Debug)]
pub(super) struct Balance<'a> {
    pub(super) resource: Resource,
    pub(super) capacity: i64,
    pub(super) allocatable: i64,
    pub(super) reserve: i64,
    /// The whole node's use, if it was measured.
    pub(super) node_used: Option<i64>,
    pub(super) loans: Vec<Loan<'a>>,
    pods_used: i64,
    requested: i64,
    occupied: i64,
    estimated: i64,
}

impl<'a> Balance<'a> {
    pub(super) fn new(resource: Resource, node: &Node, settings: &ResourceSettings, node_used: Option<i64>) -> Self {
        let allocatable = node.allocatable.get(resource.name());
        let capacity = node.capacity.get(resource.name()).max(allocatable);
        let reserve = settings.reserve.map_or(capacity / 10, |reserve| resource.amount(reserve));
        let reserve = reserve.max(resource.amount(settings.window.min_step)).min(capacity);
        let loans = Vec::new();
        Self {
            resource,
            capacity,
            allocatable,
            reserve,
            node_used,
            loans,
            pods_used: 0,
            requested: 0,
            occupied: 0,
            estimated: 0,
        }
    }

    pub(super) fn add(&mut self, pod: &'a Pod, holding: Holding) {
        // No pod can hold more than the node has, and sums of such amounts cannot overflow.
        let bounded = |amount: i64| amount.clamp(0, self.capacity);
        let (own, used) = (bounded(holding.request), bounded(holding.used));
        // A borrower that requests this resource only in the ordinary way is a service as far as it goes.
        let (occupied, estimate) = match holding.lent.filter(|&lent| lent > 0 || own == 0) {
            Some(requested) => {
                self.loans.push(Loan { pod, own, requested: bounded(requested), used: (used - own).max(0) });
                (used.min(own), own)
            }
            None => (bounded(holding.occupied), bounded(holding.estimate)),
        };
        self.pods_used += used;
        self.requested += own;
        self.occupied += occupied;
        self.estimated += estimate;
    }

    /// The advisor's figure: what is left once every service has its estimate, and `buffer` on top.
    pub(super) fn headroom(&self, buffer: i64) -> Option<i64> {
        let lendable = self.lendable()?;
        Some((lendable - self.estimated).max(0).saturating_add(buffer).min(lendable))
    }

    /// What borrowers can use at this moment without eating into the reserve. With no measurement, that is only what
    /// no service has requested.
    pub(super) fn room(&self) -> i64 {
        let unrequested = self.allocatable - self.reserve - self.requested;
        self.lendable().map_or(unrequested, |lendable| lendable - self.occupied).max(0)
    }

    pub(super) fn borrowed(&self) -> i64 {
        self.loans.iter().map(|loan| loan.used).sum()
    }

    /// How far the services' estimates exceed what they occupy.
    pub(super) fn margin(&self) -> i64 {
        self.estimated - self.occupied
    }

    /// The node, less the reserve and the system's share: what the kubelet keeps for it, or its use if that is more.
    fn lendable(&self) -> Option<i64> {
        let system = (self.node_used? - self.pods_used).max(self.capacity - self.allocatable);
        Some((self.capacity - self.reserve - system).max(0))
    }
}
