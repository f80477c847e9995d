//! Resource claims, and which of their allocations count.
//!
//! Two kinds do: one that the API server shows, and one that a seat promises. A claim gives up the first in a trial
//! that takes all of its pods off their nodes, as it would once they had really gone.

mod charges;
mod wanted;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

pub(super) use charges::CLASS_DEVICES;
pub(crate) use wanted::{UNCOUNTED, Wanted, extended_claim_key, extended_requests, order_for};

use super::{Cluster, Entry, NodeId, SizedPod, Store, Tenure, Turn};
use crate::devices::{Inventory, Touched, is_accelerator_driver};
use crate::object::{Allocation, Kind, Name, Object, ObjectKey, ResourceClaim, ResourceClaimTemplate, is_accelerator};

/// Everything that decides which devices a pod can have.
#[derive(Clone, Debug, Default)]
pub struct Devices {
    /// ResourceClaims.
    pub claims: Store<ResourceClaim>,
    pub(crate) templates: Store<ResourceClaimTemplate>,
    pub(crate) inventory: Inventory,
    /// By claim, whether or not it exists.
    users: FxHashMap<ObjectKey, Users>,
}

/// The pods that name one claim.
#[derive(Clone, Debug, Default, PartialEq)]
struct Users {
    bound: u32,
    unbound: Vec<Name>,
    /// Those that are really bound, and that a trial has taken off their nodes.
    lifted: Vec<Name>,
    /// Nearly always one allocation, with how many seats and writes count on it.
    promises: Vec<(Arc<Allocation>, u32)>,
}

impl Devices {
    pub(crate) fn holds(kind: Kind) -> bool {
        matches!(kind, Kind::ResourceClaim | Kind::ResourceClaimTemplate) || Inventory::holds(kind)
    }

    /// The pods without a node that name a claim.
    pub(crate) fn waiting_for<'a>(&'a self, claim: &'a ObjectKey) -> impl Iterator<Item = ObjectKey> {
        self.users.get(claim).into_iter().flat_map(|users| &users.unbound).map(|pod| claim.sibling(pod.clone()))
    }

    /// How many pods on nodes name a claim.
    pub(crate) fn bound_to(&self, claim: &ObjectKey) -> usize {
        self.users.get(claim).map_or(0, |users| users.bound as usize + users.lifted.len())
    }

    /// Whether several running pods share devices that only their own node reaches.
    pub(crate) fn ties_pods_to_a_node(&self, claim: &ObjectKey) -> bool {
        let nodes = self.claims.get(claim).and_then(|claim| claim.allocation.as_ref()?.nodes.as_ref());
        self.bound_to(claim) > 1 && nodes.is_some_and(|nodes| nodes.0.iter().all(|term| !term.name.is_empty()))
    }

    /// The allocation that the API server shows, unless a trial has released it.
    fn stored(&self, key: &ObjectKey) -> Option<&Arc<Allocation>> {
        let claim = self.claims.get(key)?;
        let is_released = self.users.get(key).is_some_and(|Users { bound, lifted, .. }| {
            *bound == 0 && !lifted.is_empty() && claim.reserved_for.iter().all(|it| lifted.contains(&it.name))
        });
        claim.allocation.as_ref().filter(|_| !is_released)
    }

    fn promised(&self, key: &ObjectKey) -> impl Iterator<Item = &(Arc<Allocation>, u32)> + use<'_> {
        self.users.get(key).into_iter().flat_map(|users| &users.promises)
    }

    /// A promise that another scheduler has overtaken counts beside what that one has allocated, until it is withdrawn.
    fn counted(&self, key: &ObjectKey) -> SmallVec<[Arc<Allocation>; 1]> {
        let stored = self.stored(key);
        let promised = self.promised(key).map(|(it, _)| it).filter(|it| !stored.is_some_and(|own| own.is_same(it)));
        stored.into_iter().chain(promised).cloned().collect()
    }

    /// Makes a change to a claim or its users, and keeps the inventory in step.
    fn edit<T>(&mut self, key: &ObjectKey, touched: &mut Touched, change: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.counted(key);
        let outcome = change(self);
        let after = self.counted(key);
        if before != after {
            before.iter().for_each(|allocation| self.inventory.give_back(allocation, touched));
            after.iter().for_each(|allocation| self.inventory.take(allocation, touched));
        }
        outcome
    }

    fn edit_users(&mut self, key: &ObjectKey, touched: &mut Touched, change: impl FnOnce(&mut Users)) {
        self.edit(key, touched, |devices| {
            let users = devices.users.entry(key.clone()).or_default();
            change(users);
            if *users == Users::default() {
                devices.users.remove(key);
            }
        });
    }

    fn promise(&mut self, claim: &ObjectKey, allocation: &Arc<Allocation>, turn: Turn, touched: &mut Touched) {
        self.edit_users(claim, touched, |Users { promises, .. }| {
            let position = promises.iter().position(|(known, _)| known.is_same(allocation)).unwrap_or_else(|| {
                promises.push((allocation.clone(), 0));
                promises.len() - 1
            });
            if !turn.tally(&mut promises[position].1) {
                promises.remove(position);
            }
        });
    }
}

impl SizedPod {
    /// Whether it asks for GPUs or the like, or has claims, which mostly are for those.
    pub(crate) fn wants_accelerators(&self) -> bool {
        !self.spec.resource_claims.is_empty() || self.requests().iter().any(|(resource, _)| is_accelerator(resource))
    }
}

impl Entry {
    fn has_devices(&self) -> bool {
        let is_promised = self.seat.as_ref().is_some_and(|seat| !seat.devices().is_empty());
        is_promised || self.lifted.is_some() || self.pod.resource_claims().next().is_some()
    }
}

impl Cluster {
    /// Device classes, slices and claims.
    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// What a seated pod's claims have, or have been promised.
    pub(crate) fn allocations_of<'a>(&'a self, pod: &'a SizedPod) -> impl Iterator<Item = &'a Allocation> {
        let promised = self.seat(pod.key()).into_iter().flat_map(|seat| seat.devices()).map(|it| &it.allocation);
        let stored = pod.resource_claims().filter(|_| pod.node.is_some()).filter_map(|key| self.devices.stored(&key));
        promised.chain(stored).map(Arc::as_ref)
    }

    /// The share of a node's own accelerators that is allocated; `None` if it publishes none.
    pub(crate) fn accelerator_use(&self, node: &str) -> Option<f64> {
        let cards = self.devices.inventory.cards(node);
        let rooms = cards.iter().filter(|card| is_accelerator_driver(&card.pool.driver)).map(|card| card.room);
        let (free, all) = rooms.fold((0.0, 0.0), |(free, all), room| (free + room, all + 1.0));
        (all > 0.0).then(|| 1.0 - free / all)
    }

    /// The claims that hold a node's own devices for pods that are gone. kube-controller-manager is about to free those.
    pub(crate) fn abandoned_claims(&self, node: NodeId) -> impl Iterator<Item = &ResourceClaim> {
        let slices = self.devices.inventory.local_slices(self.node_name(node));
        let pools: Vec<_> = slices.map(|slice| &slice.pool).collect();
        let claims = (!pools.is_empty()).then(|| self.devices.claims.iter()).into_iter().flatten();
        claims.filter(move |ResourceClaim { meta, allocation, reserved_for, .. }| {
            let mut pods = reserved_for.iter().map(|it| (it, self.pod(&meta.key.sibling(it.name.clone()))));
            allocation.as_ref().is_some_and(|it| it.devices.iter().any(|held| pools.contains(&&held.pool)))
                && !reserved_for.is_empty()
                && pods.all(|(it, pod)| it.resource == "pods" && !pod.is_some_and(|pod| it.is(pod)))
        })
    }

    /// Keeps devices taken, apart from any seat, for as long as a write that allocates them may still land. No trial
    /// undoes this.
    pub(crate) fn count_write(&mut self, claim: &ObjectKey, allocation: &Arc<Allocation>, turn: Turn) {
        let mut touched = Touched::default();
        self.devices.promise(claim, allocation, turn, &mut touched);
        self.record_touched(touched);
    }

    pub(super) fn count_devices(&mut self, entry: &Entry, turn: Turn) {
        if !entry.has_devices() {
            return;
        }
        let (devices, mut touched, name) = (&mut self.devices, Touched::default(), &entry.pod.key().name);
        let list = |pods: &mut Vec<Name>| match (turn, pods.iter().position(|known| known == name)) {
            (Turn::Arrives, _) => pods.push(name.clone()),
            (Turn::Leaves, position) => drop(position.map(|position| pods.swap_remove(position))),
        };
        let is_bound = entry.seat.as_ref().is_some_and(|seat| seat.tenure == Tenure::Bound);
        for claim in entry.pod.resource_claims().filter(|_| !entry.pod.is_placeholder()) {
            devices.edit_users(&claim, &mut touched, |users| match is_bound {
                true => drop(turn.tally(&mut users.bound)),
                false => list(&mut users.unbound),
            });
        }
        for claim in entry.lifted.iter().flat_map(|pod| pod.resource_claims()) {
            devices.edit_users(&claim, &mut touched, |users| list(&mut users.lifted));
        }
        for choice in entry.seat.iter().flat_map(|seat| seat.devices()) {
            devices.promise(&choice.claim, &choice.allocation, turn, &mut touched);
        }
        self.record_touched(touched);
    }

    pub(super) fn swap_devices(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let mut touched = Touched::default();
        let previous = match kind {
            Kind::ResourceClaim => self.devices.edit(key, &mut touched, |devices| devices.claims.swap(key, object)),
            Kind::ResourceClaimTemplate => self.devices.templates.swap(key, object),
            _ => self.devices.inventory.swap(kind, &key.name, object, &mut touched),
        };
        self.record_touched(touched);
        previous
    }

    fn record_touched(&mut self, touched: Touched) {
        if touched.is_everywhere {
            return self.all_changes.record_all();
        }
        for node in touched.nodes.iter().filter_map(|name| self.nodes.id(name)) {
            self.all_changes.record(node);
        }
    }
}
