//! The arithmetic of a purchase, as bin packing: which pods would share a new node, and which node is the best buy.
//!
//! This only proposes. The scheduler checks every pod on every node, and what it refuses comes back as a constraint.
//! Here `bin` is the index of a [`BinType`], and `kind` that of an [`ItemType`].

mod knapsack;
mod problem;
mod unit_prices;

use itertools::Itertools;

use knapsack::{Item, Knapsack};
pub(super) use problem::{BinType, ItemType, fits};
use problem::{Pattern, TOLERANCE};
pub(super) use unit_prices::unit_prices;

/// How many kinds of pod one proposal chooses among. More pack little tighter, and take longer in proportion.
const WINDOW: usize = 192;
/// The same for a rough count of the nodes that one bin would need.
const ROUGH_WINDOW: usize = 24;
/// The work that tuning may take in all, in pods times bins times kinds chosen among.
const TUNING_EFFORT: usize = 30_000_000;
const MOST_PASSES: usize = 24;
/// The part of a node's waste that one pass adds to the premiums of its pods.
const WASTE_CHARGED: f64 = 0.3;
/// A purchase within this factor of its pods' value is tuned no further.
const GOOD_ENOUGH: f64 = 1.015;
/// The part of a pod's [`value`] that is its resources at their unit prices.
const SHARED: f64 = 0.98;
/// Carrying on greedily is taken to cost at most so many times what the next node's value for money would make it.
const DEAREST_FINISH: f64 = 1.5;

/// What buying only one bin would come to.
#[derive(Clone, Debug, Default)]
pub(super) struct Estimate {
    pub nodes: u32,
    pub pods: usize,
    /// The pods' summed size.
    pub used: Vec<i64>,
}

/// The pods that still need a node, and the bins on offer.
#[derive(Clone, Debug)]
pub(super) struct Packing {
    bins: Vec<BinType>,
    kinds: Vec<ItemType>,
    waiting: Vec<usize>,
    unit_prices: Vec<f64>,
    /// What a pod of each kind would cost as part of a full node.
    value: Vec<f64>,
    /// Its value, plus a premium if it is hard to pack. It then goes early, while there are pods to fill in beside it.
    worth: Vec<f64>,
    /// The greatest worth of any kind, as a multiple of its value. It is kept because every choice of a bin needs it.
    most_premium: f64,
    /// For each bin the kinds that it may take, the dearest first. Kinds that have run out are dropped now and then.
    candidates: Vec<Vec<usize>>,
    run_out: usize,
    /// Each bin's last proposal. Choice only shrinks, so an outdated one is still a fair ceiling on a new one.
    proposals: Vec<Option<Pattern>>,
}

impl Packing {
    /// Every kind must take some of one resource and fit where it is eligible. Every bin must have a price above zero.
    pub(super) fn new(bins: Vec<BinType>, kinds: Vec<ItemType>, mut waiting: Vec<usize>) -> Self {
        for (kind, waiting) in kinds.iter().zip(&mut waiting) {
            if !kind.eligible.contains(&true) {
                *waiting = 0;
            }
        }
        let unit_prices = unit_prices(&bins, &demand(&kinds, &waiting));
        let value: Vec<_> = kinds.iter().map(|kind| value(kind, &bins, &unit_prices)).collect();
        let mut order: Vec<_> = (0..kinds.len()).collect();
        order.sort_by(|&a, &b| value[b].total_cmp(&value[a]));
        let of_bin = |bin| order.iter().copied().filter(|&kind| kinds[kind].eligible[bin]).collect();
        let (candidates, proposals) = ((0..bins.len()).map(of_bin).collect(), vec![None; bins.len()]);
        Self {
            bins,
            kinds,
            waiting,
            unit_prices,
            worth: value.clone(),
            most_premium: 1.0,
            value,
            candidates,
            run_out: 0,
            proposals,
        }
    }

    /// Finds the premiums by packing everything a few times over. Buying the fullest node first leaves the awkward
    /// pods for last, so after each pass the pods of a wasteful node are charged for part of its waste.
    pub(super) fn tune_premiums(&mut self, bins: &[usize]) {
        let effort = self.waiting.iter().sum::<usize>() * bins.len() * self.kinds.len().min(WINDOW);
        let passes = (TUNING_EFFORT / effort.max(1)).min(MOST_PASSES);
        if passes < 2 || self.kinds.len() < 2 {
            return;
        }
        self.proposals.fill(None);
        let mut best = (f64::INFINITY, self.worth.clone(), self.most_premium);
        for _ in 0..passes {
            let (mut run, mut cost, mut packed) = (self.clone(), 0.0, 0.0);
            while let Some(bin) = run.best_buy(bins) {
                let (Pattern { items, value, .. }, price) = (run.buy(bin), self.bins[bin].price);
                for (kind, count) in items {
                    let waste = self.value[kind] * (price / value - 1.0).max(0.0);
                    self.worth[kind] += WASTE_CHARGED * waste * count as f64 / self.waiting[kind] as f64;
                    self.most_premium = self.most_premium.max(self.worth[kind] / self.value[kind]);
                }
                (cost, packed) = (cost + price, packed + value);
            }
            if cost < best.0 {
                best = (cost, run.worth, run.most_premium);
            }
            if cost <= packed * GOOD_ENOUGH {
                break;
            }
        }
        (_, self.worth, self.most_premium) = best;
    }

    pub(super) fn kind(&self, kind: usize) -> &ItemType {
        &self.kinds[kind]
    }

    /// Records what the scheduler has shown of a kind.
    pub(super) fn learn(&mut self, kind: usize, change: impl FnOnce(&mut ItemType)) {
        change(&mut self.kinds[kind]);
        let concerned = |pattern: &mut Pattern| pattern.items.iter().any(|&(packed, _)| packed == kind);
        self.proposals.iter_mut().for_each(|proposal| drop(proposal.take_if(concerned)));
    }

    /// Records that a pod has a place.
    pub(super) fn placed(&mut self, kind: usize) {
        self.waiting[kind] -= 1;
        self.run_out += usize::from(self.waiting[kind] == 0);
        if self.run_out > WINDOW {
            self.run_out = 0;
            self.candidates.iter_mut().for_each(|kinds| kinds.retain(|&kind| self.waiting[kind] > 0));
        }
    }

    /// The waiting kinds that a bin may take, the dearest first.
    pub(super) fn waiting_for(&self, bin: usize) -> impl Iterator<Item = usize> {
        let waits = move |&kind: &usize| self.waiting[kind] > 0 && self.kinds[kind].eligible[bin];
        self.candidates[bin].iter().copied().filter(waits)
    }

    /// The pods to put on the next node of a bin.
    pub(super) fn proposal(&mut self, bin: usize) -> &Pattern {
        if !self.is_current(bin) {
            self.proposals[bin] = Some(self.knapsack(bin, &self.candidates[bin], &self.waiting, WINDOW).tight());
        }
        self.proposals[bin].get_or_insert_default()
    }

    fn is_current(&self, bin: usize) -> bool {
        let on_hand = |pattern: &Pattern| pattern.items.iter().all(|&(kind, count)| self.waiting[kind] >= count);
        self.proposals[bin].as_ref().is_some_and(on_hand)
    }

    /// The bin among `bins` of which to buy the next node.
    pub(super) fn best_buy(&mut self, bins: &[usize]) -> Option<usize> {
        let best = self.best_next(bins)?;
        Some(self.cheaper_finish(bins, best).unwrap_or(best))
    }

    /// The bin whose next node would be the best value, whatever that leaves over.
    fn best_next(&mut self, bins: &[usize]) -> Option<usize> {
        loop {
            let best = self.best_of(bins.iter().filter_map(|&bin| Some((bin, self.proposals[bin].as_ref()?))));
            let (best, reached) = best.map(|(bin, pattern)| (bin, pattern.worth / self.bins[bin].price)).unzip();
            // A bin that would be a worse buy even if it were full is not worth filling.
            let unseen = bins.iter().filter(|&&bin| self.proposals[bin].is_none());
            let value = |bin: &BinType| SHARED * bin.value(&self.unit_prices) / bin.price + (1.0 - SHARED);
            let ceilings = unseen.map(|&bin| (bin, self.most_premium * value(&self.bins[bin])));
            let hopeful = ceilings.filter(|&(_, ceiling)| reached.is_none_or(|reached| ceiling >= reached - TOLERANCE));
            match hopeful.max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((bin, _)) => self.proposal(bin),
                None if self.is_current(best?) => return best,
                None => self.proposal(best?),
            };
        }
    }

    /// The pattern that is worth most for its node's price. Of equals the larger wins, since every node has overheads.
    fn best_of<'a>(&self, patterns: impl Iterator<Item = (usize, &'a Pattern)>) -> Option<(usize, &'a Pattern)> {
        let merit = |(bin, pattern): &(usize, &Pattern)| (pattern.worth / self.bins[*bin].price, pattern.worth);
        patterns.filter(|(_, pattern)| !pattern.items.is_empty()).reduce(|best, next| {
            let ((best_ratio, best_worth), (ratio, worth)) = (merit(&best), merit(&next));
            let tied = (ratio - best_ratio).abs() <= TOLERANCE;
            if (tied && worth > best_worth * (1.0 + TOLERANCE)) || (!tied && ratio > best_ratio) { next } else { best }
        })
    }

    /// One node that takes every pod left for less than carrying on greedily, from `next`, would cost.
    fn cheaper_finish(&mut self, bins: &[usize], next: usize) -> Option<usize> {
        let left = self.waiting.iter().zip(&self.value);
        let (pods, value) = left.fold((0, 0.0), |sum, (count, value)| (sum.0 + count, sum.1 + *count as f64 * value));
        let dearest = self.bins[next].price * (1.0 + DEAREST_FINISH * value / self.proposal(next).value);
        let in_question = bins.iter().copied().filter(|&bin| (value / 1.1..=dearest).contains(&self.bins[bin].price));
        let in_question = in_question.sorted_by(|&a, &b| self.bins[a].price.total_cmp(&self.bins[b].price));
        if in_question.len() == 0 {
            return None;
        }
        let demand = demand(&self.kinds, &self.waiting);
        let has_room = |bin: &BinType| demand.iter().zip(&bin.room).all(|(need, room)| *need <= (*room).max(0) as f64);
        let finisher =
            in_question.into_iter().find(|&bin| has_room(&self.bins[bin]) && self.proposal(bin).count() == pods)?;

        let (mut run, mut greedy_cost) = (self.clone(), 0.0);
        while let Some(bin) = run.best_next(bins) {
            greedy_cost += self.bins[bin].price;
            if greedy_cost >= self.bins[finisher].price * (1.0 - TOLERANCE) {
                return Some(finisher);
            }
            run.buy(bin);
        }
        None
    }

    /// Gives the pods of a bin's proposal their place, and returns it.
    fn buy(&mut self, bin: usize) -> Pattern {
        let pattern = self.proposal(bin).clone();
        pattern.items.iter().for_each(|&(kind, count)| (0..count).for_each(|_| self.placed(kind)));
        pattern
    }

    /// What at most `most` nodes of one bin would take.
    pub(super) fn estimate(&self, bin: usize, most: u32) -> Estimate {
        let (mut waiting, mut candidates) = (self.waiting.clone(), self.waiting_for(bin).collect::<Vec<_>>());
        let mut estimate = Estimate { used: vec![0; self.bins[bin].room.len()], ..Estimate::default() };
        while estimate.nodes < most {
            let pattern = self.knapsack(bin, &candidates, &waiting, ROUGH_WINDOW).rough();
            let Some(repeats) = pattern.items.iter().map(|&(kind, count)| waiting[kind] / count).min() else { break };
            let repeats = repeats.min((most - estimate.nodes) as usize);
            for &(kind, count) in &pattern.items {
                waiting[kind] -= count * repeats;
                let sizes = estimate.used.iter_mut().zip(&self.kinds[kind].size);
                sizes.for_each(|(used, size)| {
                    *used = used.saturating_add(size.saturating_mul((count * repeats) as i64))
                });
            }
            estimate.nodes += repeats as u32;
            estimate.pods += pattern.count() * repeats;
            if estimate.nodes.is_multiple_of(8) {
                candidates.retain(|&kind| waiting[kind] > 0);
            }
        }
        estimate
    }

    /// Chooses among an even sample of `candidates`, which keeps their spread of sizes.
    fn knapsack(&self, bin: usize, candidates: &[usize], waiting: &[usize], sample: usize) -> Knapsack<'_> {
        let open = |&kind: &usize| waiting[kind] > 0 && self.kinds[kind].eligible[bin];
        let chunks = candidates.chunks(candidates.len().div_ceil(sample).max(1));
        let item = |kind: usize| Item::new(kind, &self.kinds[kind], waiting[kind], self.value[kind], self.worth[kind]);
        let items = chunks.filter_map(|chunk| chunk.iter().copied().find(open)).map(item).collect();
        Knapsack::new(&self.bins[bin], &self.unit_prices, items)
    }
}

/// What the waiting pods take together, by resource.
fn demand(kinds: &[ItemType], waiting: &[usize]) -> Vec<f64> {
    let total = |resource: usize| {
        kinds.iter().zip(waiting).map(|(kind, count)| kind.size[resource] as f64 * *count as f64).sum()
    };
    (0..kinds.first().map_or(0, |kind| kind.size.len())).map(total).collect()
}

/// Mostly the pod's resources at their unit prices. A little is what it would cost on nodes filled with its like, so
/// that a pod which asks only for resources in surplus is still worth placing.
fn value(kind: &ItemType, bins: &[BinType], unit_prices: &[f64]) -> f64 {
    let alone = |bin: &BinType| {
        let shares = kind.size.iter().zip(&bin.room).map(|(size, room)| *size as f64 / (*room).max(1) as f64);
        shares.fold(0.0, f64::max) * bin.price
    };
    let eligible = bins.iter().zip(&kind.eligible).filter(|(_, eligible)| **eligible);
    let alone = eligible.map(|(bin, _)| alone(bin)).reduce(f64::min).unwrap_or(0.0);
    let shared: f64 = kind.size.iter().zip(unit_prices).map(|(size, price)| *size as f64 * price).sum();
    SHARED * shared + (1.0 - SHARED) * alone
}
