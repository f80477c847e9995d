//! What each group's node would hold of the pods in question, and which groups are not worth asking about.
//!
//! A cloud has thousands of groups. For given pods nearly all are dominated: another that those pods cannot tell from it
//! is no dearer and no smaller. Those are left out before the scheduler is asked anything.

mod distinctions;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::rc::Rc;

use super::batch::{PodSet, amount};
use super::market::Market;
use super::packing::{BinType, fits, unit_prices};
use crate::cluster::{Cluster, NodeSet, UNCOUNTED};
use crate::model::Model;
use crate::object::{CPU, MEMORY, Name, Node, PODS};
use distinctions::{Distinctions, Subsets};

/// With no more groups than this, all are looked at.
const FEW_GROUPS: usize = 32;

/// What one round has worked out about its groups, since the pods of every node ask much the same.
#[derive(Default)]
pub(super) struct Findings {
    subsets: Subsets,
    /// The undominated groups, for each way of telling groups apart and each list of resources.
    fronts: FxHashMap<(Distinctions, Vec<Name>), Rc<[Supply]>>,
}

/// The pods in question: one set of each sort.
pub(super) struct Needs<'a> {
    sets: Vec<&'a PodSet>,
    /// CPU, memory, pod slots, and whatever else a pod asks for, with the classes of the devices that it claims.
    resources: Vec<Name>,
    /// By resource, whether a device class stands for it.
    backed: Vec<bool>,
    has_remote_devices: bool,
    /// By set and resource.
    pub sizes: Vec<Vec<i64>>,
    distinctions: Distinctions,
}

/// A group that has nodes to be had.
#[derive(Clone, Debug)]
pub(super) struct Supply {
    pub group: usize,
    /// How many, up to the most that matter.
    pub count: u32,
    /// See [`Market::next_price`].
    pub price: f64,
    /// What a node has for these pods, by resource.
    pub room: SmallVec<[i64; 4]>,
    /// By set, whether an empty node would take it. Empty until it has been measured.
    pub takes: Vec<bool>,
}

impl<'a> Needs<'a> {
    pub(super) fn new(cluster: &Cluster, market: &Market, sets: Vec<&'a PodSet>) -> Self {
        let pods = sets.iter().copied().flatten();
        let asked_for = pods.clone().flat_map(|pod| pod.requests().iter().map(|(name, _)| name));
        let claimed = sets.iter().map(|set| set.iter().flat_map(|pod| cluster.claimed_devices(pod)).collect_vec());
        let claimed = claimed.collect_vec();
        let names = [CPU, MEMORY, PODS].into_iter().chain(asked_for).chain(claimed.iter().flatten().map(|it| &*it.0));
        let resources = names.unique().map(Name::from).collect_vec();
        let size = |(set, claimed): (&&PodSet, &Vec<(Name, i64)>)| {
            let devices = |name| claimed.iter().filter(move |(class, _)| class == name).map(|(_, count)| *count);
            resources.iter().map(|name| devices(name).fold(amount(set, name), i64::saturating_add)).collect()
        };
        let (sizes, inventory) = (sets.iter().zip(&claimed).map(size).collect(), &cluster.devices().inventory);
        let backed = resources.iter().map(|name| inventory.class_behind(name).is_some()).collect();
        let distinctions = Distinctions::of(cluster, market, pods);
        Self { sets, resources, backed, has_remote_devices: inventory.has_remote_slices(), sizes, distinctions }
    }

    /// The groups for which `count` is not zero, by their templates alone.
    pub(super) fn supplies(&self, market: &Market, count: impl Fn(usize) -> u32) -> Vec<Supply> {
        let supply = |group: usize| {
            let (count, node) = (Some(count(group)).filter(|count| *count > 0)?, market.template_node(group)?);
            let room = |(name, is_backed): (&Name, &bool)| match node.allocatable.get(name) {
                0 if *is_backed && (self.has_remote_devices || market.has_devices(group)) => UNCOUNTED,
                advertised => advertised,
            };
            let room = self.resources.iter().zip(&self.backed).map(room).collect();
            Some(Supply { group, count, price: market.next_price(group), room, takes: Vec::new() })
        };
        (0..market.groups().len()).filter_map(supply).collect()
    }

    /// The undominated ones of [`Self::supplies`], less the room of their DaemonSet pods. They are worked out again only
    /// once one of them has changed its count or price, so every call in a round must give the same `count`.
    pub(super) fn front(&self, model: &mut Model, market: &Market, count: impl Fn(usize) -> u32) -> Rc<[Supply]> {
        let key = (self.distinctions.clone(), self.resources.clone());
        let stands = |it: &Supply| it.count == count(it.group) && it.price == market.next_price(it.group);
        if let Some(known) = market.findings.borrow().fronts.get(&key).filter(|front| front.iter().all(stands)) {
            return known.clone();
        }
        let best = self.undominated(market, &self.supplies(market, &count));
        let front: Rc<[Supply]> = self.sample(model, market, &best, false).into();
        market.findings.borrow_mut().fronts.insert(key, front.clone());
        front
    }

    /// Fills in which sets each would take, as far as its room, labels and taints tell.
    pub(super) fn estimate(&self, market: &Market, supplies: &mut [Supply]) {
        for (set, size) in self.sets.iter().zip(&self.sizes) {
            let allowed = set.iter().filter_map(|pod| distinctions::subset(market, &pod.spec.nodes)).collect_vec();
            for supply in supplies.iter_mut() {
                supply.takes.push(fits(size, &supply.room) && allowed.iter().all(|it| it.contains(supply.group)));
            }
        }
    }

    /// Asks the scheduler about a node of each, with its DaemonSet pods on it.
    pub(super) fn measure(&self, model: &mut Model, market: &Market, supplies: &[Supply]) -> Vec<Supply> {
        self.sample(model, market, supplies, true)
    }

    fn sample(&self, model: &mut Model, market: &Market, supplies: &[Supply], with_pods: bool) -> Vec<Supply> {
        model.trial(|model| {
            let sample = |supply: &Supply| Some((supply.clone(), market.sample(model, supply.group, supply.group)?));
            let mut samples = supplies.iter().filter_map(sample).collect_vec();
            let among: NodeSet = samples.iter().map(|&(_, node)| node).collect();
            for (supply, node) in &mut samples {
                supply.room = self.resources.iter().map(|name| model.cluster().room_for(name, *node)).collect();
                supply.takes.clear();
            }
            for (set, size) in self.sets.iter().zip(&self.sizes).filter(|_| with_pods) {
                // Together the samples make up zones that may never be bought, which would sway a spread constraint.
                // And a set's later pods fit nowhere before its first is placed.
                let spreads = set[0].spec.spread.iter().any(|constraint| constraint.hard);
                let feasible = if spreads { among.clone() } else { model.feasible(&set[0], &among) };
                let unjudged = &set[usize::from(!spreads)..];
                for (supply, node) in &mut samples {
                    let is_allowed = || model.cluster().node(*node).is_some_and(|node| allows(node, unjudged));
                    supply.takes.push(feasible.contains(*node) && fits(size, &supply.room) && is_allowed());
                }
            }
            samples.into_iter().map(|(supply, _)| supply).collect()
        })
    }

    /// Measures `best`, the undominated ones among `all`. If the scheduler turns a set away from each that its template
    /// suits, it sees a difference that the templates do not show, so then all are measured before they are compared.
    pub(super) fn measure_best(
        &self,
        model: &mut Model,
        market: &Market,
        best: &[Supply],
        all: &[Supply],
    ) -> Vec<Supply> {
        let measured = self.measure(model, market, best);
        let is_surprise = |(index, (set, size)): (usize, (&&PodSet, &Vec<i64>))| {
            let is_allowed = |it: &Supply| market.template_node(it.group).is_some_and(|node| allows(node, set));
            !measured.iter().any(|it| it.takes[index])
                && measured.iter().any(|it| fits(size, &it.room) && is_allowed(it))
        };
        if best.len() == all.len() || !self.sets.iter().zip(&self.sizes).enumerate().any(is_surprise) {
            return measured;
        }
        self.undominated(market, &self.measure(model, market, all))
    }

    /// Those of `supplies` that no other dominates, in their order. All must have a price. Of equals, the one in the
    /// emptiest zone stays.
    pub(super) fn undominated(&self, market: &Market, supplies: &[Supply]) -> Vec<Supply> {
        if supplies.len() <= FEW_GROUPS {
            return supplies.to_vec();
        }
        let dominates = |a: &Supply, b: &Supply| {
            a.count >= b.count && fits(&b.room, &a.room) && a.takes.iter().zip(&b.takes).all(|(a, b)| a >= b)
        };
        let cheapest_first = supplies.iter().sorted_by(|a, b| {
            let by_zone = || market.zone_size(a.group).total_cmp(&market.zone_size(b.group));
            a.price.total_cmp(&b.price).then_with(|| b.room.cmp(&a.room)).then_with(by_zone)
        });
        let mut fronts = FxHashMap::<u64, Vec<&Supply>>::default();
        for supply in cheapest_first {
            let front = fronts.entry(self.distinctions.class(market, supply.group)).or_default();
            if !front.iter().rev().any(|other| dominates(other, supply)) {
                front.push(supply);
            }
        }
        fronts.into_values().flatten().sorted_by_key(|supply| supply.group).cloned().collect()
    }

    /// Cuts measured `supplies` down to those that a large purchase would be made of, with `counts` of each set.
    ///
    /// Among the groups that the pods cannot tell apart and whose prices are within a factor of two, it keeps the best
    /// value for each resource alone, for the resources at their unit prices, and for the purchase's own proportions.
    pub(super) fn best_values(&self, market: &Market, mut supplies: Vec<Supply>, counts: &[usize]) -> Vec<Supply> {
        supplies.retain(|supply| supply.takes.contains(&true));
        if supplies.len() <= FEW_GROUPS {
            return supplies;
        }
        let is_taken = (0..self.sets.len()).map(|set| supplies.iter().any(|it| it.takes[set])).collect_vec();
        let sets = || (0..self.sets.len()).filter(|&set| is_taken[set]);
        let total = |resource: usize| sets().map(|set| self.sizes[set][resource] as f64 * counts[set] as f64).sum();
        let demand: Vec<f64> = (0..self.resources.len()).map(total).collect();
        let prices = unit_prices(&supplies.iter().map(Supply::bin).collect_vec(), &demand);
        let values = |supply: &Supply| {
            let room = || supply.room.iter().map(|room| *room as f64);
            let priced = room().zip(&prices).map(|(room, price)| room * price).sum();
            let share = room().zip(&demand).map(|(room, demand)| room / demand).fold(f64::INFINITY, f64::min);
            let alone = room().zip(&self.resources).filter(|(_, name)| *name != PODS).map(|(room, _)| room);
            alone.chain([priced, share]).map(|value| value / supply.price).collect_vec()
        };
        let mut best = FxHashMap::<_, (f64, usize)>::default();
        for (index, supply) in supplies.iter().enumerate() {
            let (class, band) = (self.distinctions.class(market, supply.group), supply.price.log2().floor() as i32);
            for (measure, value) in values(supply).into_iter().enumerate() {
                let known = best.entry((class, band, measure)).or_insert((value, index));
                if value > known.0 {
                    *known = (value, index);
                }
            }
        }
        let mut kept = best.into_values().map(|(_, index)| index).sorted().dedup().collect_vec();
        for set in sets() {
            if !kept.iter().any(|&index| supplies[index].takes[set]) {
                let takers = supplies.iter().positions(|supply| supply.takes[set]);
                kept.extend(takers.min_by(|&a, &b| supplies[a].price.total_cmp(&supplies[b].price)));
            }
        }
        kept.into_iter().sorted().map(|index| supplies[index].clone()).collect()
    }
}

impl Supply {
    pub(super) fn bin(&self) -> BinType {
        BinType::new(&self.room, self.price)
    }
}

/// Whether the node's labels and taints suit all these pods.
pub(super) fn allows(node: &Node, pods: &PodSet) -> bool {
    pods.iter().all(|pod| pod.spec.nodes.selects(node) && pod.spec.nodes.tolerates(node))
}
