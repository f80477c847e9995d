//! The terms of the bin-packing problem: a bin is a new node, and an item is a pod or a set of pods.

/// Ratios closer than this are a tie.
pub(super) const TOLERANCE: f64 = 1e-9;

/// The nodes of one group.
#[derive(Clone, Debug)]
pub(in crate::nodes::scale_up) struct BinType {
    /// What is free on a new node, for each resource that any pod asks for.
    pub room: Vec<i64>,
    pub price: f64,
}

impl BinType {
    pub(in crate::nodes::scale_up) fn new(room: &[i64], price: f64) -> Self {
        // A price above zero keeps ratios finite when a group is free.
        Self { room: room.to_vec(), price: price.max(1e-6) }
    }

    /// What its room comes to at these prices, which is about the most that its items can.
    pub(super) fn value(&self, unit_prices: &[f64]) -> f64 {
        self.room.iter().zip(unit_prices).map(|(room, price)| *room as f64 * price).sum()
    }
}

/// Items that are interchangeable.
#[derive(Clone, Debug)]
pub(in crate::nodes::scale_up) struct ItemType {
    pub size: Vec<i64>,
    /// Whether an empty bin of each type would take one.
    pub eligible: Vec<bool>,
    /// How many of them one node has been seen to take.
    pub per_node: usize,
    /// Whether it has been seen to clash with an item of another type.
    pub is_exclusive: bool,
}

/// The items proposed for one bin.
#[derive(Clone, Debug, Default)]
pub(in crate::nodes::scale_up) struct Pattern {
    /// Each type, with how many of it, the largest first.
    pub items: Vec<(usize, usize)>,
    pub(super) value: f64,
    pub(super) worth: f64,
}

impl Pattern {
    pub(super) fn count(&self) -> usize {
        self.items.iter().map(|(_, count)| count).sum()
    }
}

pub(in crate::nodes::scale_up) fn fits(size: &[i64], room: &[i64]) -> bool {
    size.iter().zip(room).all(|(size, room)| *size == 0 || size <= room)
}
