//! Filling one node as full as a quick search can.

use smallvec::SmallVec;

use super::{Cargo, Packing, fits};

/// A node this full, by value, is not worth improving.
const FULL: f64 = 0.99;
/// How strongly a pod must match the proportions of the free room: not at all, which pairs opposites, or closely.
const LOOSE: i32 = 0;
const CLOSE: i32 = 8;
/// How strongly a premium draws a pod forward.
const URGE: i32 = 8;
/// How much a resource that is in surplus counts in those proportions.
const SURPLUS_WEIGHT: f64 = 0.1;

/// A kind of pod to choose from.
struct Item<'a> {
    kind: usize,
    size: &'a [i64],
    /// Its size as weighted fractions of the node.
    shares: SmallVec<[f64; 4]>,
    length_squared: f64,
    /// Favours kinds that carry a premium.
    urge: f64,
    most: usize,
    loner: bool,
}

/// A node part of the way to being full.
#[derive(Clone)]
struct Hold {
    room: SmallVec<[i64; 4]>,
    /// Indices of items, once for each pod.
    aboard: Vec<usize>,
    value: f64,
    worth: f64,
}

/// The choice of pods for one node of one shape.
pub(super) struct Stowage<'a> {
    packing: &'a Packing,
    shape: usize,
    /// Turns an amount of each resource into a weighted fraction of the node.
    scale: SmallVec<[f64; 4]>,
    items: Vec<Item<'a>>,
}

impl<'a> Stowage<'a> {
    /// Chooses among an even sample of `candidates`, which keeps their spread of sizes.
    pub(super) fn new(
        packing: &'a Packing,
        shape: usize,
        candidates: &[usize],
        waiting: &[usize],
        sample: usize,
    ) -> Self {
        let weight = |price: &f64| if *price > 0.0 { 1.0 } else { SURPLUS_WEIGHT };
        let room = packing.shapes[shape].room.iter().zip(&packing.unit_prices);
        let scale: SmallVec<_> = room.map(|(room, price)| weight(price) / (*room).max(1) as f64).collect();
        let item = |kind: usize| {
            let known = &packing.kinds[kind];
            let shares: SmallVec<_> = known.size.iter().zip(&scale).map(|(size, scale)| *size as f64 * scale).collect();
            Item {
                kind,
                size: &known.size,
                length_squared: shares.iter().map(|share| share * share).sum(),
                shares,
                urge: (packing.worth[kind] / packing.value[kind]).powi(URGE),
                most: waiting[kind].min(known.per_node),
                loner: known.loner,
            }
        };
        let open = |&kind: &usize| waiting[kind] > 0 && packing.kinds[kind].eligible[shape];
        let chunks = candidates.chunks(candidates.len().div_ceil(sample).max(1));
        let items = chunks.filter_map(|chunk| chunk.iter().copied().find(open)).map(item).collect();
        Self { packing, shape, scale, items }
    }

    /// One greedy pass.
    pub(super) fn rough(&self) -> Cargo {
        self.cargo(self.greedy(LOOSE))
    }

    /// The better of two greedy passes, each improved by exchanges.
    pub(super) fn tight(&self) -> Cargo {
        let first = self.improve(self.greedy(LOOSE));
        let second = (!self.is_full(&first)).then(|| self.improve(self.greedy(CLOSE)));
        self.cargo(second.filter(|second| second.worth > first.worth).unwrap_or(first))
    }

    fn is_full(&self, hold: &Hold) -> bool {
        hold.value >= FULL * self.packing.shapes[self.shape].price
    }

    fn greedy(&self, closeness: i32) -> Hold {
        let room = self.packing.shapes[self.shape].room.iter().copied().collect();
        let mut hold = Hold { room, aboard: Vec::new(), value: 0.0, worth: 0.0 };
        self.top_up(&mut hold, closeness, None);
        hold
    }

    /// Takes out one pod at a time and fills its room with other kinds, for as long as that gains anything.
    fn improve(&self, mut hold: Hold) -> Hold {
        let mut next = 0;
        while next < hold.aboard.len() && !self.is_full(&hold) {
            let item = hold.aboard[next];
            next += 1;
            if hold.aboard[..next - 1].contains(&item) {
                continue;
            }
            let mut changed = hold.clone();
            changed.aboard.remove(next - 1);
            self.shift(&mut changed, item, -1);
            self.top_up(&mut changed, CLOSE, Some(item));
            if changed.worth > hold.worth * (1.0 + super::TOLERANCE) {
                (hold, next) = (changed, 0);
            }
        }
        hold
    }

    /// Adds pods until none fits, each time the one that reaches furthest along what is still free, so that all
    /// resources run out together.
    fn top_up(&self, hold: &mut Hold, closeness: i32, barred: Option<usize>) {
        let mut left: Vec<_> = self.items.iter().map(|item| item.most).collect();
        hold.aboard.iter().for_each(|&item| left[item] -= 1);
        let mut loner = hold.aboard.iter().copied().find(|&item| self.items[item].loner);
        let mut choice: Vec<_> = (0..self.items.len()).filter(|&item| Some(item) != barred).collect();
        loop {
            let clashes = |item: usize| self.items[item].loner && loner.is_some_and(|aboard| aboard != item);
            choice.retain(|&item| left[item] > 0 && fits(self.items[item].size, &hold.room) && !clashes(item));
            let free: SmallVec<[f64; 4]> =
                hold.room.iter().zip(&self.scale).map(|(room, scale)| *room as f64 * scale).collect();
            let score = |item: &Item| {
                let reach: f64 = item.shares.iter().zip(&free).map(|(share, free)| share * free).sum();
                reach * (reach * reach / item.length_squared).powi(closeness) * item.urge
            };
            let scored = choice.iter().map(|&item| (score(&self.items[item]), item));
            let Some((_, item)) = scored.reduce(|best, next| if next.0 > best.0 { next } else { best }) else { return };
            left[item] -= 1;
            loner = loner.or(self.items[item].loner.then_some(item));
            hold.aboard.push(item);
            self.shift(hold, item, 1);
        }
    }

    fn shift(&self, hold: &mut Hold, item: usize, count: i8) {
        let item = &self.items[item];
        hold.room.iter_mut().zip(item.size).for_each(|(room, size)| *room -= size * i64::from(count));
        hold.value += self.packing.value[item.kind] * f64::from(count);
        hold.worth += self.packing.worth[item.kind] * f64::from(count);
    }

    fn cargo(&self, mut hold: Hold) -> Cargo {
        hold.aboard.sort_unstable();
        let pods = hold.aboard.chunk_by(|a, b| a == b).map(|run| (self.items[run[0]].kind, run.len())).collect();
        Cargo { pods, worth: hold.worth }
    }
}
