//! Finding devices on one node for all of an order's claims.
//!
//! The first solution wins, and alternatives are tried as they are listed, as in kube-scheduler. Unlike there, the
//! devices with the least room are tried first, so that whole ones stay whole.

mod search;

use itertools::Itertools;
use smallvec::SmallVec;
use std::collections::BTreeMap;

use super::inventory::Pool;
use super::order::{Alternative, Order};
use crate::object::{
    AllocatedDevice, Allocation, Attribute, Device, Name, Node, NodeSelector, NodeTerm, PoolId, Reach, Requirement,
    ResourceSlice, Selector,
};
use crate::quantity::Quantity;
use search::{Pick, Search};

/// The longest search on one node. It takes the place of kube-scheduler's `filterTimeout`, since the core has no clock.
pub(crate) const MOST_STEPS: u32 = 10_000;

/// Whether the allocations that exist stand in the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Counted,
    Ignored,
}

/// Why a node cannot meet an order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    NoSolution,
    /// The search reached its limit.
    TooHard,
    /// A pool that might have served cannot be used.
    BadPool(String),
    /// A selector has failed on a device that exists.
    BadSelector(String),
}

/// Devices for an order.
pub(crate) struct Solution {
    /// By claim.
    pub allocations: Vec<Allocation>,
    /// How many earlier alternatives were passed over, in all.
    pub compromises: usize,
}

/// One figure for each of a device's capacities.
type Amounts = SmallVec<[Quantity; 2]>;

/// A device that suits some request.
struct Offer<'a> {
    slice: &'a ResourceSlice,
    device: &'a Device,
    /// Whether an allocation has a part of it, so that its counters are drawn already.
    is_in_use: bool,
    /// `None` if an allocation has all of it.
    left: Option<Amounts>,
    /// Positions among [`Stock::counters`], with the amounts.
    draws: Vec<(usize, Quantity)>,
    /// Its value for each of the order's constraints.
    values: Vec<Option<&'a Attribute>>,
    /// From 0 to 1, how much is free of it or of the physical device that it is a partition of.
    room: f64,
}

/// An offer that suits one alternative, and what that would take of it if it is shareable.
struct Candidate {
    offer: usize,
    takes: Amounts,
    is_tolerated: bool,
}

/// What one node has for an order.
#[derive(Default)]
struct Stock<'a> {
    offers: Vec<Offer<'a>>,
    /// By request and alternative, the best first.
    candidates: Vec<SmallVec<[Vec<Candidate>; 1]>>,
    /// What each counter has in all, and what is left of it.
    counters: Vec<(Quantity, Quantity)>,
    counter_positions: BTreeMap<&'a PoolId, BTreeMap<(&'a Name, &'a Name), usize>>,
    /// What to say if there is no solution.
    flaw: Option<Refusal>,
}

/// Searches for at most `steps` steps, each of which tries one device.
pub(crate) fn allocate(order: &Order, node: &Node, usage: Usage, steps: u32) -> Result<Solution, Refusal> {
    let stock = Stock::of(order, node, usage)?;
    match Search::run(order, &stock, steps) {
        Ok(picks) => Ok(stock.solution(order, node, &picks)),
        Err(refusal) => Err(stock.flaw.unwrap_or(refusal)),
    }
}

impl<'a> Stock<'a> {
    fn of(order: &'a Order, node: &'a Node, usage: Usage) -> Result<Self, Refusal> {
        let candidates = order.requests.iter().map(|alternatives| alternatives.iter().map(|_| Vec::new()).collect());
        let mut stock = Self { candidates: candidates.collect(), ..Self::default() };
        let wants_all = order.requests.iter().flatten().find(|wanted| wanted.request.count.is_none());
        for (slice, pool) in order.inventory.around(node) {
            let (id, standing) = (&slice.pool, pool.standing());
            if let Some(wanted) = wants_all.filter(|_| !standing.is_complete || standing.duplicate.is_some()) {
                let (claim, request) = (order.claims[wanted.claim], &wanted.request.name);
                let state = if standing.is_complete { "invalid" } else { "being updated" };
                return Err(Refusal::BadPool(format!(
                    "claim {claim}, request {request}: asks for all devices, but resource pool {id} is currently {state}"
                )));
            }
            let reached = slice.devices.iter().positions(|it| it.reach.as_ref().is_none_or(|it| it.includes(node)));
            reached.for_each(|index| stock.consider(order, slice, pool, index, usage));
        }
        let Self { offers, candidates, .. } = &mut stock;
        // A device that has to be prepared first makes its pod wait.
        let rank = |it: &Candidate| (offers[it.offer].device.preparation.is_some(), offers[it.offer].room.to_bits());
        candidates.iter_mut().flatten().for_each(|candidates| candidates.sort_by_key(rank));
        Ok(stock)
    }

    /// Lists a device under each alternative that it suits.
    fn consider(&mut self, order: &Order, slice: &'a ResourceSlice, pool: &'a Pool, index: usize, usage: Usage) {
        let (device, position) = (&slice.devices[index], self.offers.len());
        let is_taken = usage == Usage::Counted && pool.left(device).is_none();
        for (request, alternatives) in order.requests.iter().enumerate() {
            for (alternative, wanted) in alternatives.iter().enumerate() {
                // A request for all devices has to know of those that it cannot have.
                let needs_all = wanted.request.count.is_none();
                if is_taken && !needs_all && !wanted.request.admin_access {
                    continue;
                }
                match order.selects(wanted, slice, index) {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(_) if slice.expected => continue,
                    Err(problem) => {
                        self.flaw = Some(Refusal::BadSelector(problem));
                        continue;
                    }
                }
                if let Some(name) = &pool.standing().duplicate {
                    let problem = format!("pool {} is invalid: duplicate device name {name}", slice.pool.name);
                    self.flaw.get_or_insert(Refusal::BadPool(problem));
                    return;
                }
                let Some(takes) = amounts_taken(wanted, device) else { continue };
                if self.offers.len() == position {
                    let Some(offer) = self.offer(order, slice, pool, device, usage) else { return };
                    self.offers.push(offer);
                }
                let is_tolerated = order.tolerates(wanted, slice, index);
                self.candidates[request][alternative].push(Candidate { offer: position, takes, is_tolerated });
            }
        }
    }

    /// `None` for a partition whose counters are not all known.
    fn offer(
        &mut self,
        order: &Order,
        slice: &'a ResourceSlice,
        pool: &'a Pool,
        device: &'a Device,
        usage: Usage,
    ) -> Option<Offer<'a>> {
        let all = || device.capacity.iter().map(|(_, capacity)| capacity.value);
        let (is_in_use, left) = match usage {
            Usage::Counted => (!pool.taken(device).is_empty(), pool.left(device)),
            Usage::Ignored => (false, Some(all().collect())),
        };
        let (mut draws, mut room) = (Vec::new(), room(all().zip(left.iter().flatten().copied())));
        for draw in &device.draws {
            let positions = self.counter_positions.entry(&slice.pool).or_insert_with(|| {
                // A slice that is still missing may hold a partition that is in use.
                let known = pool.counters().into_iter().filter(|_| pool.standing().is_complete);
                let position = |(name, (all, left))| {
                    self.counters.push((all, if usage == Usage::Counted { left } else { all }));
                    (name, self.counters.len() - 1)
                };
                known.map(position).collect()
            });
            for (name, amount) in draw.amounts.iter() {
                draws.push((*positions.get(&(&draw.set, name))?, amount));
            }
            let set = positions.iter().filter(|((set, _), _)| **set == draw.set).map(|(_, it)| self.counters[*it]);
            let (sum, count) = set.fold((0.0, 0.0), |(sum, count), it| (sum + self::room([it]), count + 1.0));
            room = room.min(sum / f64::max(count, 1.0));
        }
        let values = order.constraints.iter().map(|it| device.attribute(&slice.pool.driver, &it.attribute)).collect();
        Some(Offer { slice, device, is_in_use, left, draws, values, room })
    }

    fn solution(&self, order: &Order, node: &Node, picks: &[Pick]) -> Solution {
        let allocation = |claim: usize| {
            let picked = picks.iter().filter(|pick| pick.wanted.claim == claim);
            let devices = picked.clone().map(|Pick { wanted, candidate, .. }| {
                let Offer { slice, device, .. } = self.offers[candidate.offer];
                let names = device.capacity.iter().map(|(name, _)| name);
                AllocatedDevice {
                    request: wanted.request.name.clone(),
                    pool: slice.pool.clone(),
                    device: device.name.clone(),
                    share: device.shareable.then(|| names.zip(candidate.takes.iter().copied()).collect()),
                    admin_access: wanted.request.admin_access,
                    preparation: device.preparation.clone(),
                }
            });
            let nodes = nodes_reaching(picked.map(|pick| &self.offers[pick.candidate.offer]), node);
            Allocation { devices: devices.collect(), nodes }
        };
        let compromises = picks.iter().dedup_by(|a, b| a.request == b.request).map(|pick| pick.alternative).sum();
        Solution { allocations: (0..order.claims.len()).map(allocation).collect(), compromises }
    }
}

/// The least share that is left of any of these, each given as all there is and what is left.
pub(super) fn room(amounts: impl IntoIterator<Item = (Quantity, Quantity)>) -> f64 {
    let shares = amounts.into_iter().filter(|(all, _)| *all > Quantity::ZERO);
    shares.map(|(all, left)| (left.as_f64() / all.as_f64()).max(0.0)).fold(1.0, f64::min)
}

/// What a request would take of each capacity of a shareable device; `None` if the device is too small for it.
fn amounts_taken(wanted: &Alternative, device: &Device) -> Option<Amounts> {
    let asked = &wanted.request.capacity;
    let has = |(name, amount)| device.capacity.iter().any(|(own, it)| own == name && it.value >= amount);
    let shared = device.capacity.iter().filter(|_| device.shareable);
    asked.iter().all(has).then(|| shared.map(|(name, capacity)| capacity.taken_by(asked.get(name))).collect())?
}

/// The nodes that can use all these devices, which were chosen for `node`.
fn nodes_reaching<'a>(offers: impl Iterator<Item = &'a Offer<'a>>, node: &Node) -> Option<NodeSelector> {
    let mut all = NodeTerm::default();
    for Offer { slice, device, .. } in offers {
        match slice.reach_of(device) {
            Reach::Everywhere if !device.binds_to_node => {}
            Reach::Selected(term) if !device.binds_to_node => {
                all = NodeTerm { labels: all.labels.and(&term.labels), name: all.name.and(&term.name) };
            }
            _ => {
                let name = Selector::from_iter([Requirement::equals("metadata.name", node.name().clone())]);
                return Some(NodeSelector(vec![NodeTerm { name, ..NodeTerm::default() }]));
            }
        }
    }
    (all != NodeTerm::default()).then(|| NodeSelector(vec![all]))
}
