//! A node's own devices as physical cards, each of which has some share free. Packing is about those.

use itertools::Itertools;

use super::Inventory;
use super::allocator::room;
use crate::object::{AllocatedDevice, Name, PoolId};
use crate::quantity::Quantity;

/// A device, or the counter set that some partitions are cut from.
#[derive(Clone, Debug)]
pub(crate) struct Card<'a> {
    pub pool: &'a PoolId,
    pub name: &'a Name,
    /// From 0 to 1.
    pub room: f64,
}

/// Whether a driver's devices cost far more than the CPU and memory beside them. Only its name can tell.
pub(crate) fn is_accelerator_driver(driver: &str) -> bool {
    ["gpu", "tpu", "npu", "neuron", "gaudi", "accel"].iter().any(|word| driver.contains(word))
}

fn mean(shares: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = shares.fold((0.0, 0.0), |(sum, count), share| (sum + share, count + 1.0));
    sum / f64::max(count, 1.0)
}

impl Inventory {
    /// Ordered by pool.
    pub(crate) fn cards(&self, node: &str) -> Vec<Card<'_>> {
        let mut cards = Vec::new();
        for (slice, pool) in self.filed(node) {
            cards.extend(slice.devices.iter().filter(|device| device.draws.is_empty()).map(|device| {
                let all = device.capacity.iter().map(|(_, capacity)| capacity.value);
                let room = pool.left(device).map_or(0.0, |left| room(all.zip(left)));
                Card { pool: &slice.pool, name: &device.name, room }
            }));
            let counters = if slice.counter_sets.is_empty() { Default::default() } else { pool.counters() };
            cards.extend(slice.counter_sets.iter().map(|it| {
                let own = it.amounts.iter().filter_map(|(name, _)| counters.get(&(&it.set, name)));
                Card { pool: &slice.pool, name: &it.set, room: mean(own.map(|amounts| room([*amounts]))) }
            }));
        }
        cards
    }

    /// The card that an allocated device is or is part of, and the share of it that is taken.
    pub(crate) fn share_of_card(&self, held: &AllocatedDevice) -> Option<(&Name, f64)> {
        let pool = self.pools.get(&held.pool).filter(|_| !held.admin_access)?;
        let device = pool.device(&held.device)?;
        let share = |all: Quantity, taken: Option<Quantity>| 1.0 - room([(all, all - taken.unwrap_or_default())]);
        if let Some(draw) = device.draws.first() {
            let set = pool.counters().into_iter().filter(|((set, _), _)| **set == draw.set).collect_vec();
            return Some((
                &draw.set,
                mean(set.iter().map(|((_, name), (all, _))| share(*all, draw.amounts.get(name)))),
            ));
        }
        let taken = held.share.as_ref().map_or(1.0, |taken| {
            device.capacity.iter().map(|(name, it)| share(it.value, taken.get(name))).fold(0.0, f64::max)
        });
        Some((&device.name, taken))
    }
}
