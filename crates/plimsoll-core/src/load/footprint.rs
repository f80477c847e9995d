//! What pods take of a node in the course of a day. Only peaks at the same time of day add up, and bursts pool.

use std::array;
use std::iter::Sum;
use std::ops::AddAssign;

use super::Usage;
use crate::object::Caution;
use crate::object::per_resource::{PerResource, Resource};
use crate::units::{Bytes, Millicores};

/// Quarters of an hour.
pub(super) const SLOTS: usize = 96;

/// Millicores or bytes, by time of day.
pub(super) type Slots = [f32; SLOTS];

#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    /// As last measured.
    pub(crate) now: Usage,
    usual: PerResource<Slots>,
    /// The squares of how far above that each pod has been known to go. Bursts are independent, so their squares add up.
    bursts: PerResource<Slots>,
    /// The furthest that any one pod's memory has gone above its daily peak.
    rare_memory: f32,
}

impl Footprint {
    pub(super) fn new(now: Usage, usual: PerResource<Slots>, highest: PerResource<f32>) -> Self {
        let burst = |it, slot: usize| greater(highest[it] - usual[it][slot], 0.0).powi(2);
        let rare_memory = greater(highest.memory - usual.memory.into_iter().fold(0.0, greater), 0.0);
        Self { now, usual, bursts: PerResource::from_fn(|it| array::from_fn(|slot| burst(it, slot))), rare_memory }
    }

    /// The use at the worst time of day, with room for bursts.
    pub(crate) fn peak(&self, caution: Caution) -> Usage {
        let peak = |resource| self.loads(resource, caution).into_iter().fold(0.0, greater) as i64;
        Usage { cpu: Millicores(peak(Resource::Cpu)), memory: Bytes(peak(Resource::Memory)) }
    }

    /// The time of day at which that is.
    pub(crate) fn worst_slot(&self, resource: Resource, caution: Caution) -> usize {
        let loads = self.loads(resource, caution);
        (0..SLOTS).max_by(|&a, &b| loads[a].total_cmp(&loads[b])).unwrap_or(0)
    }

    /// One pod's part of what all on its `node` take at a time of day. The parts add up to the whole.
    pub(crate) fn part_of(&self, node: &Self, resource: Resource, slot: usize, caution: Caution) -> f64 {
        let share = self.bursts[resource][slot] / node.bursts[resource][slot].max(1.0);
        f64::from(self.usual[resource][slot] + share * node.burst_room(resource, caution)(slot))
    }

    fn loads(&self, resource: Resource, caution: Caution) -> Slots {
        let room = self.burst_room(resource, caution);
        array::from_fn(|slot| self.usual[resource][slot] + room(slot))
    }

    /// By time of day. A few pods have little to pool, and each must still be able to reach its own peak of memory.
    fn burst_room(&self, resource: Resource, caution: Caution) -> impl Fn(usize) -> f32 {
        let (bursts, share) = (&self.bursts[resource], caution.margins().burst_room[resource]);
        let least = if resource == Resource::Memory { self.rare_memory } else { 0.0 };
        move |slot| greater(share * bursts[slot].sqrt(), least)
    }
}

/// The same use all day.
impl From<Usage> for Footprint {
    fn from(usage: Usage) -> Self {
        let usual = usage.amounts().map(|amount| [amount; SLOTS]);
        Self { now: usage, usual, bursts: PerResource::from_fn(|_| [0.0; SLOTS]), rare_memory: 0.0 }
    }
}

impl Default for Footprint {
    fn default() -> Self {
        Usage::default().into()
    }
}

impl AddAssign<&Self> for Footprint {
    fn add_assign(&mut self, other: &Self) {
        let add = |sums: &mut Slots, more: &Slots| sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        self.now += other.now;
        self.rare_memory = greater(self.rare_memory, other.rare_memory);
        for resource in Resource::ALL {
            add(&mut self.usual[resource], &other.usual[resource]);
            add(&mut self.bursts[resource], &other.bursts[resource]);
        }
    }
}

impl Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += &part);
        sum
    }
}

impl Usage {
    pub(super) fn amounts(self) -> PerResource<f32> {
        PerResource { cpu: self.cpu.0 as f32, memory: self.memory.0 as f32 }
    }
}

/// One instruction, where `f32::max` needs several to deal with NaN.
pub(super) fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
