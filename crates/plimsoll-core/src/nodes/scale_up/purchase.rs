//! Adding nodes one at a time: the expanders choose the groups, the packing proposes pods, and the scheduler checks them.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use smallvec::SmallVec;

use super::batch::{Batch, seat_on};
use super::catalogue::{Needs, Supply};
use super::market::{Market, Source, nominal_size};
use super::packing::{BinType, Estimate, ItemType, Packing, fits};
use crate::cluster::{Cluster, NodeId};
use crate::model::Model;
use crate::nodes::expander::Expander;
use crate::object::Node;
use crate::tuning::moves::STRANDED_PODS;

/// How often the expanders are asked again because the scheduler has shown their estimates to be wrong.
const RECONSIDERATIONS: usize = 4;
/// The most groups that are packed into without pruning, as a last resort.
const MOST_UNPRUNED: usize = 256;
/// Above this many pods times groups, only the groups that are the best value are packed into.
const LARGE_PURCHASE: usize = 10_000;
/// For how many choices of groups one purchase tunes its premiums.
const MOST_TUNINGS: usize = 8;

/// Takes nodes for these pods from one source, and returns the pods that are left.
pub(super) fn acquire(model: &mut Model, market: &mut Market, mut batches: Vec<Batch>, source: Source) -> Vec<Batch> {
    let (mut left, mut may_prune, mut tunings) = (Vec::new(), true, 0..MOST_TUNINGS);
    loop {
        batches.retain(|batch| !batch.is_empty());
        let taken = market.taken();
        let Some(mut purchase) = Purchase::new(model, market, &mut batches, source, may_prune) else { break };
        purchase.run(!purchase.is_pruned || tunings.next().is_some());
        let Purchase { constrained, is_pruned, is_cut_short, .. } = purchase;
        match (market.taken() > taken, is_pruned) {
            (false, false) => break,
            (false, true) => may_prune = false,
            (true, _) => {
                may_prune = true;
                // Where a pod may go can depend on where others went, so such pods get another look after any progress.
                let nodes = market.open_nodes(model.cluster());
                for (batch, _) in batches.iter_mut().zip(&constrained).filter(|(_, constrained)| **constrained) {
                    batch.seat_among(model, &nodes);
                }
                let mut constrained = constrained.into_iter();
                left.extend(
                    batches.extract_if(.., |_| constrained.next() == Some(false) && !is_pruned && !is_cut_short),
                );
            }
        }
    }
    left.extend(batches);
    left.retain(|batch| !batch.is_empty());
    left
}

struct Purchase<'a, 'round> {
    model: &'a mut Model,
    market: &'a mut Market<'round>,
    source: Source,
    /// In the order of the packing's kinds.
    batches: &'a mut [Batch],
    /// Whether where each may go depends on where other pods are.
    constrained: Vec<bool>,
    /// The group of each of the packing's bins.
    groups: Vec<usize>,
    rooms: Vec<SmallVec<[i64; 4]>>,
    packing: Packing,
    /// Whether dominated groups were left out, which matter again once a better one has sold out.
    is_pruned: bool,
    is_cut_short: bool,
}

/// The scheduler has refused part of a proposal, and the packing now knows better.
struct Refused;

impl<'a, 'round> Purchase<'a, 'round> {
    fn new(
        model: &'a mut Model,
        market: &'a mut Market<'round>,
        batches: &'a mut [Batch],
        source: Source,
        may_prune: bool,
    ) -> Option<Self> {
        if batches.is_empty() {
            return None;
        }
        let needs = Needs::new(model.cluster(), market, batches.iter().map(Batch::example).collect());
        let all = needs.supplies(market, |group| market.available(group, source).min(1));
        if all.is_empty() {
            return None;
        }
        let prices = all.iter().map(|supply| market.groups()[supply.group].hourly_price);
        let (all_priced, dearest) = (prices.clone().all(|it| it.is_some()), prices.flatten().reduce(f64::max));
        let counts = batches.iter().map(Batch::len).collect_vec();
        let supplies = match all_priced && source == Source::New && only_prices_decide(market) {
            true if may_prune => {
                let best = needs.measure_best(model, market, &needs.undominated(market, &all), &all);
                let is_large = counts.iter().sum::<usize>() * best.len() > LARGE_PURCHASE;
                if is_large { needs.best_values(market, best, &counts) } else { best }
            }
            true if all.len() > MOST_UNPRUNED => return None,
            _ => needs.measure(model, market, &all),
        };
        let is_pruned = supplies.len() < all.len() && supplies.iter().any(|supply| supply.takes.contains(&true));

        let overhead = if all_priced { node_overhead(model.cluster(), market, batches, &supplies) } else { 0.0 };
        let bins = supplies.iter().map(|supply| {
            let price = market.groups()[supply.group].hourly_price.map(|_| supply.price);
            let size = market.nominal_price(supply.group);
            let price = if all_priced || wants_prices(market) { price.or(dearest).unwrap_or(size) } else { size };
            BinType::new(&supply.room, price + overhead)
        });
        let kinds = needs.sizes.into_iter().enumerate().map(|(kind, size)| {
            let eligible = supplies.iter().map(|supply| supply.takes[kind]).collect();
            ItemType { size, eligible, per_node: usize::MAX, is_exclusive: false }
        });
        let packing = Packing::new(bins.collect(), kinds.collect(), counts);
        let (groups, rooms) = supplies.into_iter().map(|supply| (supply.group, supply.room)).unzip();
        let constrained = batches.iter().map(Batch::is_constrained).collect();
        Some(Self {
            model,
            market,
            source,
            batches,
            constrained,
            groups,
            rooms,
            packing,
            is_pruned,
            is_cut_short: false,
        })
    }

    /// Ends early when a group sells out or becomes dearer, if that calls for another choice of groups.
    fn run(&mut self, may_tune: bool) {
        let mut reconsiderations = 0..RECONSIDERATIONS;
        loop {
            let mut shortlist = self.shortlist();
            if shortlist.is_empty() {
                return;
            }
            let (by_estimate, first) = (shortlist.len() == 1, self.market.taken());
            if may_tune {
                self.packing.tune_premiums(&shortlist);
            }
            shortlist = self.with_similar(shortlist);
            loop {
                shortlist.retain(|&bin| self.is_available(bin));
                let Some(best) = self.packing.best_buy(&shortlist) else { break };
                let bin = self.smallest_similar(best, &shortlist);
                let price = self.market.next_price(self.groups[bin]);
                let is_misjudged = self.add_node(bin).is_err() && by_estimate && self.market.taken() == first;
                if (self.is_pruned && !self.is_available(bin)) || self.market.next_price(self.groups[bin]) != price {
                    self.is_cut_short = true;
                    return;
                }
                if is_misjudged && reconsiderations.next().is_some() {
                    break;
                }
            }
        }
    }

    fn is_available(&self, bin: usize) -> bool {
        self.market.available(self.groups[bin], self.source) > 0
    }

    fn is_open(&self, bin: usize) -> bool {
        self.is_available(bin) && self.packing.waiting_for(bin).next().is_some()
    }

    /// The bins to buy from next: several if prices are to decide among them, and otherwise one.
    fn shortlist(&mut self) -> Vec<usize> {
        let mut bins = (0..self.groups.len()).filter(|&bin| self.is_open(bin)).collect_vec();
        let (groups, round) = (self.market.groups(), self.market.round);
        let is_priced = |bin: &usize| groups[self.groups[*bin]].hourly_price.is_some();
        let expanders = match (self.source, round.settings.up.expanders.as_slice()) {
            (Source::OnOrder, _) => return bins,
            (_, []) if bins.iter().all(is_priced) => &[Expander::Price][..],
            (_, []) => &[Expander::LeastWaste],
            (_, chain) => chain,
        };
        bins = bins.into_iter().max_set_by_key(|&bin| self.market.weight(self.groups[bin]));
        for expander in expanders {
            bins = match expander {
                _ if bins.len() < 2 => break,
                Expander::Random => break,
                Expander::Price if bins.iter().any(is_priced) => {
                    return bins.into_iter().filter(is_priced).collect();
                }
                Expander::Price => bins,
                Expander::Priority => {
                    bins.into_iter().max_set_by_key(|&bin| round.priorities.of(&groups[self.groups[bin]].id))
                }
                Expander::MostPods => self.least(bins, |_, estimate| -(estimate.pods as f64)),
                Expander::LeastNodes => self.least(bins, |_, estimate| estimate.nodes.into()),
                Expander::LeastWaste => self.least(bins, waste),
            };
        }
        bins.choose(&mut self.market.chance).copied().into_iter().collect()
    }

    /// The bins that would cost least by some measure, each capped by the limits first.
    fn least(&self, bins: Vec<usize>, measure: fn(&Node, &Estimate) -> f64) -> Vec<usize> {
        let measured = bins.into_iter().filter_map(|bin| {
            let estimate = self.packing.estimate(bin, self.market.available(self.groups[bin], self.source));
            Some((bin, measure(&self.market.groups()[self.groups[bin]].template.as_ref()?.node, &estimate)))
        });
        measured.min_set_by(|a, b| a.1.total_cmp(&b.1)).into_iter().map(|(bin, _)| bin).collect()
    }

    fn are_similar(&self, a: usize, b: usize) -> bool {
        let settings = &self.market.round.settings.up;
        let [a, b] = [a, b].map(|bin| self.market.groups()[self.groups[bin]].template.as_ref());
        settings.balance_similar_groups && a.zip(b).is_some_and(|(a, b)| a.is_similar(b, &settings.balancing_ignores))
    }

    fn with_similar(&self, shortlist: Vec<usize>) -> Vec<usize> {
        if !self.market.round.settings.up.balance_similar_groups {
            return shortlist;
        }
        let belongs = |bin: &usize| {
            shortlist.binary_search(bin).is_ok() || shortlist.iter().any(|listed| self.are_similar(*listed, *bin))
        };
        (0..self.groups.len()).filter(belongs).collect()
    }

    /// Of the groups like `best` that would take the same pods, the one with the fewest nodes.
    fn smallest_similar(&mut self, best: usize, shortlist: &[usize]) -> usize {
        let pattern = self.packing.proposal(best).items.clone();
        let takes_pattern = |bin: usize| pattern.iter().all(|&(kind, _)| self.packing.kind(kind).eligible[bin]);
        let similar = shortlist.iter().copied().filter(|&bin| self.are_similar(best, bin) && takes_pattern(bin));
        similar.min_by_key(|&bin| self.market.size(self.groups[bin])).unwrap_or(best)
    }

    /// Adds one node with the pods proposed for it, unless the scheduler's refusals call for a new proposal.
    fn add_node(&mut self, bin: usize) -> Result<(), Refused> {
        let Self { model, market, batches, packing, constrained, .. } = self;
        let (own, pattern) = (self.groups[bin], packing.proposal(bin).items.clone());
        let mut room = self.rooms[bin].clone();
        let takes_pattern = |&group: &usize| {
            model.trial(|model| {
                let mut sets = pattern.iter().flat_map(|&(kind, count)| batches[kind].sets().take(count));
                market.sample(model, group, 0).is_some_and(|node| sets.all(|set| seat_on(model, set, node)))
            })
        };
        let group = market.in_emptier_zones(own, self.source).into_iter().find(takes_pattern).unwrap_or(own);
        let (node, seated) = model.all_or_nothing(|model| {
            let node = market.sample(model, group, 0).ok_or(Refused)?;
            let (mut seated, mut has_learned) = (Vec::new(), false);
            for &(kind, wanted) in &pattern {
                let count = batches[kind].sets().take(wanted).take_while(|set| seat_on(model, set, node)).count();
                if count < wanted {
                    constrained[kind] = true;
                    has_learned |= learn(packing, kind, bin, count, seated.is_empty());
                }
                seated.extend(std::iter::repeat_n(kind, count));
            }
            if has_learned { Err(Refused) } else { Ok((node, seated)) }
        })?;
        market.take(node, group, self.source);
        for &kind in &seated {
            self.batches[kind].pop();
            self.count_in(kind, &mut room);
        }
        self.top_up(bin, node, room);

        // A new node in one zone can make room for a spread pod on an earlier node in another.
        let nodes = self.market.open_nodes(self.model.cluster());
        for kind in seated.into_iter().dedup().filter(|&kind| self.constrained[kind]) {
            (0..self.batches[kind].seat_among(self.model, &nodes)).for_each(|_| self.packing.placed(kind));
        }
        Ok(())
    }

    fn count_in(&mut self, kind: usize, room: &mut [i64]) {
        self.packing.placed(kind);
        room.iter_mut().zip(&self.packing.kind(kind).size).for_each(|(room, size)| *room -= size);
    }

    /// Fills what the proposal left free, from all waiting pods and not just its sample.
    fn top_up(&mut self, bin: usize, node: NodeId, mut room: SmallVec<[i64; 4]>) {
        let fitting = self.packing.waiting_for(bin).filter(|&kind| fits(&self.packing.kind(kind).size, &room));
        let mut refusals = 0;
        for kind in fitting.collect_vec() {
            while let Some(set) =
                self.batches[kind].sets().next().filter(|_| fits(&self.packing.kind(kind).size, &room))
            {
                if !seat_on(self.model, set, node) {
                    refusals += 1;
                    break;
                }
                self.batches[kind].pop();
                self.count_in(kind, &mut room);
            }
            if refusals == MOST_REFUSALS {
                return;
            }
        }
    }
}

/// After this many refusals, a node is taken to be closed to further pods.
const MOST_REFUSALS: usize = 16;

/// What each further node is taken to cost beyond its price. A pod whose size follows its load can grow only into its own
/// node's spare room, so every node of such pods strands about one pod's worth.
fn node_overhead(cluster: &Cluster, market: &Market, batches: &[Batch], supplies: &[Supply]) -> f64 {
    let (mut scaled, mut pods) = (0.0, 0.0);
    for (pod, count) in batches.iter().flat_map(|it| it.example().iter().map(|pod| (pod, it.len() as f64))) {
        let is_scaled = market.round.moves.replacements.is_scaled(pod, cluster);
        (scaled, pods) = (scaled + if is_scaled { count * nominal_size(pod.requests()) } else { 0.0 }, pods + count);
    }
    let rate = |supply: &Supply| supply.price / market.nominal_price(supply.group);
    let cheapest = supplies.iter().map(rate).filter(|rate| rate.is_finite()).reduce(f64::min).unwrap_or(0.0);
    STRANDED_PODS * cheapest * scaled / pods
}

fn wants_prices(market: &Market) -> bool {
    market.round.settings.up.expanders.contains(&Expander::Price)
}

/// Whether a group that is no cheaper and no larger than another of its rank would never be chosen.
fn only_prices_decide(market: &Market) -> bool {
    let settings = &market.round.settings.up;
    let first = settings.expanders.iter().find(|expander| **expander != Expander::Priority);
    !settings.balance_similar_groups && (settings.expanders.is_empty() || first == Some(&Expander::Price))
}

/// The unused fraction of the new nodes' CPU plus that of their memory.
fn waste(node: &Node, estimate: &Estimate) -> f64 {
    let unused = |used: i64, each: i64| 1.0 - used as f64 / (each.max(1) as f64 * f64::from(estimate.nodes));
    unused(estimate.used[0], node.capacity.cpu.0) + unused(estimate.used[1], node.capacity.memory.0)
}

/// Draws a conclusion from a node's taking only `seated` pods of a kind. Returns whether it is news.
fn learn(packing: &mut Packing, kind: usize, bin: usize, seated: usize, node_was_empty: bool) -> bool {
    match (seated, node_was_empty) {
        (0, true) => packing.learn(kind, |kind| kind.eligible[bin] = false),
        (0, false) if packing.kind(kind).is_exclusive => return false,
        (0, false) => packing.learn(kind, |kind| kind.is_exclusive = true),
        _ => packing.learn(kind, |kind| kind.per_node = seated),
    }
    true
}
