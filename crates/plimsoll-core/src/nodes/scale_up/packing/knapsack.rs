//! Filling one node as full as a quick search can.

use smallvec::SmallVec;

use super::problem::{BinType, ItemType, Pattern, TOLERANCE, fits};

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
pub(super) struct Item<'a> {
    kind: usize,
    size: &'a [i64],
    /// Its size as weighted fractions of the node.
    shares: SmallVec<[f64; 4]>,
    length_squared: f64,
    /// Favours kinds that carry a premium.
    urge: f64,
    value: f64,
    worth: f64,
    most: usize,
    is_exclusive: bool,
}

impl<'a> Item<'a> {
    pub(super) fn new(kind: usize, known: &'a ItemType, waiting: usize, value: f64, worth: f64) -> Self {
        Self {
            kind,
            size: &known.size,
            shares: SmallVec::new(),
            length_squared: 0.0,
            urge: (worth / value).powi(URGE),
            value,
            worth,
            most: waiting.min(known.per_node),
            is_exclusive: known.is_exclusive,
        }
    }
}

/// A node part of the way to being full.
#[derive(Clone)]
struct Partial {
    room: SmallVec<[i64; 4]>,
    /// Indices of items, once for each pod.
    packed: Vec<usize>,
    value: f64,
    worth: f64,
}

/// The choice of pods for one node.
pub(super) struct Knapsack<'a> {
    bin: &'a BinType,
    /// See [`BinType::value`].
    capacity: f64,
    /// Turns an amount of each resource into a weighted fraction of the node.
    scale: SmallVec<[f64; 4]>,
    items: Vec<Item<'a>>,
}

impl<'a> Knapsack<'a> {
    pub(super) fn new(bin: &'a BinType, unit_prices: &[f64], mut items: Vec<Item<'a>>) -> Self {
        let weight = |price: &f64| if *price > 0.0 { 1.0 } else { SURPLUS_WEIGHT };
        let room = bin.room.iter().zip(unit_prices);
        let scale: SmallVec<_> = room.map(|(room, price)| weight(price) / (*room).max(1) as f64).collect();
        for item in &mut items {
            item.shares = item.size.iter().zip(&scale).map(|(size, scale)| *size as f64 * scale).collect();
            item.length_squared = item.shares.iter().map(|share| share * share).sum();
        }
        Self { bin, capacity: bin.value(unit_prices), scale, items }
    }

    /// One greedy pass.
    pub(super) fn rough(&self) -> Pattern {
        self.pattern(self.greedy(LOOSE))
    }

    /// The better of two greedy passes, each improved by exchanges.
    pub(super) fn tight(&self) -> Pattern {
        let first = self.improve(self.greedy(LOOSE));
        let second = (!self.is_full(&first)).then(|| self.improve(self.greedy(CLOSE)));
        self.pattern(second.filter(|second| second.worth > first.worth).unwrap_or(first))
    }

    fn is_full(&self, partial: &Partial) -> bool {
        partial.value >= FULL * self.capacity
    }

    fn greedy(&self, closeness: i32) -> Partial {
        let room = self.bin.room.iter().copied().collect();
        let mut partial = Partial { room, packed: Vec::new(), value: 0.0, worth: 0.0 };
        self.top_up(&mut partial, closeness, None);
        partial
    }

    /// Takes out one pod at a time and fills its room with other kinds, for as long as that gains anything.
    fn improve(&self, mut partial: Partial) -> Partial {
        let mut next = 0;
        while next < partial.packed.len() && !self.is_full(&partial) {
            let item = partial.packed[next];
            next += 1;
            if partial.packed[..next - 1].contains(&item) {
                continue;
            }
            let mut changed = partial.clone();
            changed.packed.remove(next - 1);
            self.shift(&mut changed, item, -1);
            self.top_up(&mut changed, CLOSE, Some(item));
            if changed.worth > partial.worth * (1.0 + TOLERANCE) {
                (partial, next) = (changed, 0);
            }
        }
        partial
    }

    /// Adds pods until none fits, each time the one that reaches furthest along what is still free, so that all
    /// resources run out together.
    fn top_up(&self, partial: &mut Partial, closeness: i32, barred: Option<usize>) {
        let mut left: Vec<_> = self.items.iter().map(|item| item.most).collect();
        partial.packed.iter().for_each(|&item| left[item] -= 1);
        let mut exclusive = partial.packed.iter().copied().find(|&item| self.items[item].is_exclusive);
        let mut choice: Vec<_> = (0..self.items.len()).filter(|&item| Some(item) != barred).collect();
        loop {
            let clashes = |item: usize| self.items[item].is_exclusive && exclusive.is_some_and(|other| other != item);
            choice.retain(|&item| left[item] > 0 && fits(self.items[item].size, &partial.room) && !clashes(item));
            let free: SmallVec<[f64; 4]> =
                partial.room.iter().zip(&self.scale).map(|(room, scale)| *room as f64 * scale).collect();
            let score = |item: &Item| {
                let reach: f64 = item.shares.iter().zip(&free).map(|(share, free)| share * free).sum();
                reach * (reach * reach / item.length_squared).powi(closeness) * item.urge
            };
            let scored = choice.iter().map(|&item| (score(&self.items[item]), item));
            let Some((_, item)) = scored.reduce(|best, next| if next.0 > best.0 { next } else { best }) else { return };
            left[item] -= 1;
            exclusive = exclusive.or(self.items[item].is_exclusive.then_some(item));
            partial.packed.push(item);
            self.shift(partial, item, 1);
        }
    }

    fn shift(&self, partial: &mut Partial, item: usize, count: i8) {
        let item = &self.items[item];
        partial.room.iter_mut().zip(item.size).for_each(|(room, size)| *room -= size * i64::from(count));
        partial.value += item.value * f64::from(count);
        partial.worth += item.worth * f64::from(count);
    }

    fn pattern(&self, mut partial: Partial) -> Pattern {
        partial.packed.sort_unstable();
        let items = partial.packed.chunk_by(|a, b| a == b).map(|run| (self.items[run[0]].kind, run.len())).collect();
        Pattern { items, value: partial.value, worth: partial.worth }
    }
}
