//! The arithmetic of a purchase: which pods would share a new node, and which shape of node is the best buy.
//!
//! This only proposes. The scheduler checks every pod on every node, and what it refuses comes back as a lesson.

mod stowage;
mod unit_prices;

use std::borrow::Borrow;

use stowage::Stowage;

/// How many kinds of pod one proposal chooses among. More pack little tighter, and take longer in proportion.
const WINDOW: usize = 192;
/// The same for a rough count of the nodes that one shape would need.
const ROUGH_WINDOW: usize = 24;
/// The work that rehearsals may take in all, in pods times shapes times kinds chosen among.
const REHEARSAL_EFFORT: usize = 30_000_000;
const MAX_REHEARSALS: usize = 24;
/// The part of a node's waste that one rehearsal adds to the premiums of its pods.
const WASTE_CHARGED: f64 = 0.3;
/// A purchase within this factor of its pods' value is not rehearsed again.
const GOOD_ENOUGH: f64 = 1.015;
/// Ratios closer than this are a tie.
const TOLERANCE: f64 = 1e-9;

/// A shape of node that can be bought.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    /// What is free on a new node, for each resource that any pod asks for.
    pub room: Vec<i64>,
    pub price: f64,
}

/// Pods that are interchangeable.
#[derive(Clone, Debug)]
pub(super) struct Kind {
    pub size: Vec<i64>,
    /// Whether a node of each shape would take such a pod.
    pub eligible: Vec<bool>,
    /// How many of them one node has been seen to take.
    pub per_node: usize,
    /// Whether it has been seen to clash with a pod of another kind.
    pub loner: bool,
}

/// The pods proposed for one node.
#[derive(Clone, Debug, Default)]
pub(super) struct Cargo {
    /// Each kind, with how many of it, the largest first.
    pub pods: Vec<(usize, usize)>,
    worth: f64,
}

impl Cargo {
    fn count(&self) -> usize {
        self.pods.iter().map(|(_, count)| count).sum()
    }
}

/// What buying only one shape would come to.
#[derive(Clone, Debug, Default)]
pub(super) struct Estimate {
    pub nodes: u32,
    pub pods: usize,
    /// The pods' summed size.
    pub used: Vec<i64>,
}

/// The pods that still need a node, and the shapes on offer.
#[derive(Clone, Debug)]
pub(super) struct Packing {
    shapes: Vec<Shape>,
    kinds: Vec<Kind>,
    waiting: Vec<usize>,
    unit_prices: Vec<f64>,
    /// What a pod of each kind would cost as part of a full node.
    value: Vec<f64>,
    /// Its value, plus a premium if it is hard to pack. It then goes early, while there are pods to fill in beside it.
    worth: Vec<f64>,
    /// For each shape the kinds that it may take, the dearest first. Kinds that have run out are dropped now and then.
    candidates: Vec<Vec<usize>>,
    run_out: usize,
    /// Each shape's last proposal. Choice only shrinks, so an outdated one is still a fair ceiling on a new one.
    proposals: Vec<Option<Cargo>>,
}

impl Packing {
    /// Every kind must take some of one resource, and every shape must have a price above zero.
    pub(super) fn new(shapes: Vec<Shape>, mut kinds: Vec<Kind>, mut waiting: Vec<usize>) -> Self {
        let mut demand = vec![0.0; kinds.first().map_or(0, |kind| kind.size.len())];
        for (kind, waiting) in kinds.iter_mut().zip(&mut waiting) {
            kind.eligible
                .iter_mut()
                .zip(&shapes)
                .for_each(|(eligible, shape)| *eligible &= fits(&kind.size, &shape.room));
            if !kind.eligible.contains(&true) {
                *waiting = 0;
            }
            demand.iter_mut().zip(&kind.size).for_each(|(demand, size)| *demand += *size as f64 * *waiting as f64);
        }
        let unit_prices = unit_prices::unit_prices(&shapes, &demand);
        let value: Vec<_> = kinds.iter().map(|kind| value(kind, &shapes, &unit_prices)).collect();
        let mut order: Vec<_> = (0..kinds.len()).collect();
        order.sort_by(|&a, &b| value[b].total_cmp(&value[a]));
        let of_shape = |shape| order.iter().copied().filter(|&kind| kinds[kind].eligible[shape]).collect();
        let (candidates, proposals) = ((0..shapes.len()).map(of_shape).collect(), vec![None; shapes.len()]);
        Self { shapes, kinds, waiting, unit_prices, worth: value.clone(), value, candidates, run_out: 0, proposals }
    }

    /// Finds the premiums by packing everything a few times over. Buying the fullest node first leaves the awkward
    /// pods for last, so after each rehearsal the pods of a wasteful node are charged for part of its waste.
    pub(super) fn rehearse(&mut self, shapes: &[usize]) {
        let effort = self.waiting.iter().sum::<usize>() * shapes.len() * self.kinds.len().min(WINDOW);
        let rehearsals = (REHEARSAL_EFFORT / effort.max(1)).min(MAX_REHEARSALS);
        if rehearsals < 2 || self.kinds.len() < 2 {
            return;
        }
        self.proposals.fill(None);
        let mut best = (f64::INFINITY, self.worth.clone());
        for _ in 0..rehearsals {
            let (mut run, mut cost, mut packed) = (self.clone(), 0.0, 0.0);
            while let Some(shape) = run.best_buy(shapes) {
                let (pods, price) = (run.proposal(shape).pods.clone(), self.shapes[shape].price);
                let value: f64 = pods.iter().map(|&(kind, count)| self.value[kind] * count as f64).sum();
                for (kind, count) in pods {
                    let waste = self.value[kind] * (price / value - 1.0).max(0.0);
                    self.worth[kind] += WASTE_CHARGED * waste * count as f64 / self.waiting[kind] as f64;
                    (0..count).for_each(|_| run.placed(kind));
                }
                (cost, packed) = (cost + price, packed + value);
            }
            if cost < best.0 {
                best = (cost, run.worth);
            }
            if cost <= packed * GOOD_ENOUGH {
                break;
            }
        }
        self.worth = best.1;
    }

    pub(super) fn kind(&self, kind: usize) -> &Kind {
        &self.kinds[kind]
    }

    /// Records what the scheduler has shown of a kind.
    pub(super) fn learn(&mut self, kind: usize, lesson: impl FnOnce(&mut Kind)) {
        lesson(&mut self.kinds[kind]);
        let concerned = |cargo: &mut Cargo| cargo.pods.iter().any(|&(carried, _)| carried == kind);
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

    /// The waiting kinds that a shape may take, the dearest first.
    pub(super) fn waiting_for(&self, shape: usize) -> impl Iterator<Item = usize> {
        let waits = move |&kind: &usize| self.waiting[kind] > 0 && self.kinds[kind].eligible[shape];
        self.candidates[shape].iter().copied().filter(waits)
    }

    /// The pods to put on the next node of a shape.
    pub(super) fn proposal(&mut self, shape: usize) -> &Cargo {
        if !self.is_current(shape) {
            self.proposals[shape] = Some(self.fill(shape, &self.waiting));
        }
        self.proposals[shape].get_or_insert_default()
    }

    fn is_current(&self, shape: usize) -> bool {
        let on_hand = |cargo: &Cargo| cargo.pods.iter().all(|&(kind, count)| self.waiting[kind] >= count);
        self.proposals[shape].as_ref().is_some_and(on_hand)
    }

    /// The shape among `shapes` of which to buy the next node.
    pub(super) fn best_buy(&mut self, shapes: &[usize]) -> Option<usize> {
        let best = loop {
            if let Some(&unseen) = shapes.iter().find(|&&shape| self.proposals[shape].is_none()) {
                self.proposal(unseen);
                continue;
            }
            let (best, _) =
                self.best_of(shapes.iter().filter_map(|&shape| Some((shape, self.proposals[shape].as_ref()?))))?;
            if self.is_current(best) {
                break best;
            }
            self.proposal(best);
        };
        Some(self.cheaper_finish(shapes).unwrap_or(best))
    }

    /// The cargo that is worth most for its node's price. Of equals the larger wins, since every node has overheads.
    fn best_of<C: Borrow<Cargo>>(&self, cargoes: impl Iterator<Item = (usize, C)>) -> Option<(usize, C)> {
        let merit =
            |(shape, cargo): &(usize, C)| (cargo.borrow().worth / self.shapes[*shape].price, cargo.borrow().worth);
        cargoes.filter(|(_, cargo)| !cargo.borrow().pods.is_empty()).reduce(|best, next| {
            let ((best_ratio, best_worth), (ratio, worth)) = (merit(&best), merit(&next));
            let tied = (ratio - best_ratio).abs() <= TOLERANCE;
            if (tied && worth > best_worth * (1.0 + TOLERANCE)) || (!tied && ratio > best_ratio) { next } else { best }
        })
    }

    /// One node that takes every pod left for less than carrying on greedily would cost.
    fn cheaper_finish(&mut self, shapes: &[usize]) -> Option<usize> {
        let left = self.waiting.iter().zip(&self.value);
        let (pods, value) = left.fold((0, 0.0), |sum, (count, value)| (sum.0 + count, sum.1 + *count as f64 * value));
        let mut finishers: Vec<_> =
            shapes.iter().copied().filter(|&shape| value <= 1.1 * self.shapes[shape].price).collect();
        finishers.retain(|&shape| self.proposal(shape).count() == pods);
        let finisher = finishers.into_iter().min_by(|&a, &b| self.shapes[a].price.total_cmp(&self.shapes[b].price))?;

        let (mut waiting, mut greedy_cost) = (self.waiting.clone(), 0.0);
        let fill = |shape: usize, waiting: &[usize]| (shape, self.fill(shape, waiting));
        while let Some((shape, cargo)) = self.best_of(shapes.iter().map(|&shape| fill(shape, &waiting))) {
            greedy_cost += self.shapes[shape].price;
            if greedy_cost >= self.shapes[finisher].price * (1.0 - TOLERANCE) {
                return Some(finisher);
            }
            cargo.pods.iter().for_each(|&(kind, count)| waiting[kind] -= count);
        }
        None
    }

    /// What at most `most` nodes of one shape would take.
    pub(super) fn estimate(&self, shape: usize, most: u32) -> Estimate {
        let (mut waiting, mut candidates) = (self.waiting.clone(), self.waiting_for(shape).collect::<Vec<_>>());
        let mut estimate = Estimate { used: vec![0; self.shapes[shape].room.len()], ..Estimate::default() };
        while estimate.nodes < most {
            let cargo = Stowage::new(self, shape, &candidates, &waiting, ROUGH_WINDOW).rough();
            let Some(repeats) = cargo.pods.iter().map(|&(kind, count)| waiting[kind] / count).min() else { break };
            let repeats = repeats.min((most - estimate.nodes) as usize);
            for &(kind, count) in &cargo.pods {
                waiting[kind] -= count * repeats;
                let sizes = estimate.used.iter_mut().zip(&self.kinds[kind].size);
                sizes.for_each(|(used, size)| {
                    *used = used.saturating_add(size.saturating_mul((count * repeats) as i64))
                });
            }
            estimate.nodes += repeats as u32;
            estimate.pods += cargo.count() * repeats;
            if estimate.nodes.is_multiple_of(8) {
                candidates.retain(|&kind| waiting[kind] > 0);
            }
        }
        estimate
    }

    fn fill(&self, shape: usize, waiting: &[usize]) -> Cargo {
        Stowage::new(self, shape, &self.candidates[shape], waiting, WINDOW).tight()
    }
}

/// Mostly the pod's resources at their unit prices. A little is what it would cost on nodes filled with its like, so
/// that a pod which asks only for resources in surplus is still worth placing.
fn value(kind: &Kind, shapes: &[Shape], unit_prices: &[f64]) -> f64 {
    let alone = |shape: &Shape| {
        let shares = kind.size.iter().zip(&shape.room).map(|(size, room)| *size as f64 / (*room).max(1) as f64);
        shares.fold(0.0, f64::max) * shape.price
    };
    let eligible = shapes.iter().zip(&kind.eligible).filter(|(_, eligible)| **eligible);
    let alone = eligible.map(|(shape, _)| alone(shape)).reduce(f64::min).unwrap_or(0.0);
    let shared: f64 = kind.size.iter().zip(unit_prices).map(|(size, price)| *size as f64 * price).sum();
    0.98 * shared + 0.02 * alone
}

pub(super) fn fits(size: &[i64], room: &[i64]) -> bool {
    size.iter().zip(room).all(|(size, room)| *size == 0 || size <= room)
}
