//! What each group's node would hold of the pods in question, and which groups are not worth asking about.
//!
//! A cloud has thousands of groups. For given pods nearly all are dominated: another that those pods cannot tell from it
//! is no dearer and no smaller. Those are left out before the scheduler is asked anything.

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

use super::batch::{PodSet, amount};
use super::market::Market;
use super::packing::fits;
use crate::cluster::{NodeSet, SizedPod};
use crate::model::Model;
use crate::nodes::expander::Expander;
use crate::object::{CPU, MEMORY, Name, Node, PODS, ZONE_LABEL};

/// With no more groups than this, all are looked at.
const FEW_GROUPS: usize = 32;

/// The pods in question: one set of each sort.
pub(super) struct Needs<'a> {
    sets: Vec<&'a PodSet>,
    /// CPU, memory, pod slots, and whatever else a pod asks for.
    resources: Vec<&'a str>,
    /// By set and resource.
    pub sizes: Vec<Vec<i64>>,
}

/// A group that has nodes to be had.
#[derive(Clone, Debug)]
pub(super) struct Supply {
    pub group: usize,
    /// How many, up to the most that matter.
    pub count: u32,
    /// What a node has for these pods, by resource.
    pub room: Vec<i64>,
    /// By set, whether an empty node would take it. Empty until it has been measured.
    pub takes: Vec<bool>,
}

impl<'a> Needs<'a> {
    pub(super) fn new(sets: Vec<&'a PodSet>) -> Self {
        let asked_for = sets.iter().copied().flatten().flat_map(|pod| pod.requests().iter().map(|(name, _)| name));
        let resources = [CPU, MEMORY, PODS].into_iter().chain(asked_for).unique().collect_vec();
        let sizes = sets.iter().map(|set| resources.iter().map(|name| amount(set, name)).collect()).collect();
        Self { sets, resources, sizes }
    }

    /// The groups for which `count` is not zero, by their templates alone.
    pub(super) fn supplies(&self, market: &Market, count: impl Fn(usize) -> u32) -> Vec<Supply> {
        let supply = |group: usize| {
            let (count, node) = (Some(count(group)).filter(|count| *count > 0)?, market.template_node(group)?);
            let room = self.resources.iter().map(|name| node.allocatable.get(name)).collect();
            Some(Supply { group, count, room, takes: Vec::new() })
        };
        (0..market.groups().len()).filter_map(supply).collect()
    }

    /// Asks the scheduler about a node of each, with its DaemonSet pods on it.
    pub(super) fn measure(&self, model: &mut Model, market: &Market, supplies: &[Supply]) -> Vec<Supply> {
        model.trial(|model| {
            let sample = |supply: &Supply| Some((supply.clone(), market.sample(model, supply.group, supply.group)?));
            let mut samples = supplies.iter().filter_map(sample).collect_vec();
            let among: NodeSet = samples.iter().map(|&(_, node)| node).collect();
            for (supply, node) in &mut samples {
                supply.room = self.resources.iter().map(|name| model.cluster().column(name).free(*node)).collect();
            }
            for (set, size) in self.sets.iter().zip(&self.sizes) {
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

    /// Measures `best`, the undominated ones among `all`. If the scheduler sees a difference that the templates do not
    /// show, a group that was left out may do better, so then all are measured before they are compared.
    pub(super) fn measure_best(
        &self,
        model: &mut Model,
        market: &Market,
        best: &[Supply],
        all: &[Supply],
    ) -> Vec<Supply> {
        let measured = self.measure(model, market, best);
        let is_as_expected = |supply: &Supply| {
            let is_allowed = |set| market.template_node(supply.group).is_some_and(|node| allows(node, set));
            itertools::izip!(&self.sets, &self.sizes, &supply.takes)
                .all(|(set, size, takes)| *takes || !fits(size, &supply.room) || !is_allowed(set))
        };
        if best.len() == all.len() || measured.iter().all(is_as_expected) {
            return measured;
        }
        self.undominated(market, &self.measure(model, market, all))
    }

    /// Those of `supplies` that no other dominates, in their order. All must have a price.
    pub(super) fn undominated(&self, market: &Market, supplies: &[Supply]) -> Vec<Supply> {
        if supplies.len() <= FEW_GROUPS {
            return supplies.to_vec();
        }
        let dominates = |a: &Supply, b: &Supply| {
            a.count >= b.count && fits(&b.room, &a.room) && a.takes.iter().zip(&b.takes).all(|(a, b)| a >= b)
        };
        let price = |supply: &Supply| market.price(supply.group);
        let cheapest_first =
            supplies.iter().sorted_by(|a, b| price(a).total_cmp(&price(b)).then_with(|| b.room.cmp(&a.room)));
        let (appearance, mut fronts) = (self.appearance(market), FxHashMap::<u64, Vec<&Supply>>::default());
        for supply in cheapest_first {
            let front = fronts.entry(appearance(supply.group)).or_default();
            if !front.iter().rev().any(|other| dominates(other, supply)) {
                front.push(supply);
            }
        }
        fronts.into_values().flatten().sorted_by_key(|supply| supply.group).cloned().collect()
    }

    /// Hashes all by which these pods, or the expanders, tell groups apart beside size and price.
    fn appearance(&self, market: &Market) -> impl Fn(usize) -> u64 {
        let pods = self.sets.iter().copied().flatten();
        let constraints = pods.clone().map(|pod| &pod.spec.nodes).unique().collect_vec();
        let keys_of = |pod: &'a SizedPod| {
            let affinity = pod.spec.affinity.iter().map(|it| it.term.topology_key.as_str());
            let spread = pod.spec.spread.iter().map(|it| it.topology_key.as_str());
            affinity.chain(spread).chain(pod.claims().next().map(|_| ZONE_LABEL))
        };
        let keys = pods.flat_map(|pod| keys_of(pod)).unique().collect_vec();
        let is_ranked = market.round.settings.up.expanders.contains(&Expander::Priority);
        move |index| {
            let (group, node) = (&market.groups()[index], market.template_node(index));
            let verdicts = constraints.iter().map(|it| node.is_some_and(|node| it.selects(node) && it.tolerates(node)));
            let domains = keys.iter().map(|key| node?.meta.labels.get(key)).collect::<Vec<Option<&Name>>>();
            let rank = is_ranked.then(|| market.round.priorities.of(&group.id));
            FxBuildHasher.hash_one((verdicts.collect_vec(), domains, rank, group.is_risky))
        }
    }
}

/// Whether the node's labels and taints suit all these pods.
fn allows(node: &Node, pods: &PodSet) -> bool {
    pods.iter().all(|pod| pod.spec.nodes.selects(node) && pod.spec.nodes.tolerates(node))
}
