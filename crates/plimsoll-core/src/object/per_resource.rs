//! The two resources that can be resized in place.

use serde::{Deserialize, Serialize};
use std::ops::{Index, IndexMut};

use crate::object::{CPU, Container, ContainerKind, MEMORY, PodSpec, ResourceList};
use crate::quantity::Quantity;

/// Its plain amounts are millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// In millicores.
    Cpu,
    /// In bytes.
    Memory,
}

impl Resource {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// Its key in a list of resources.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => CPU,
            Self::Memory => MEMORY,
        }
    }

    /// A quantity as a plain amount, rounded up.
    pub fn amount(self, quantity: Quantity) -> i64 {
        match self {
            Self::Cpu => quantity.millis(),
            Self::Memory => quantity.units(),
        }
    }

    /// The reverse.
    pub fn quantity(self, amount: i64) -> Quantity {
        match self {
            Self::Cpu => Quantity::from_millis(amount),
            Self::Memory => Quantity::from_units(amount),
        }
    }

    /// The amount that a list has.
    pub fn of(self, list: &ResourceList) -> Option<i64> {
        list.get(self.name()).map(|quantity| self.amount(quantity))
    }

    /// The unit in which people read it: a millicore or a mebibyte.
    pub fn unit(self) -> i64 {
        match self {
            Self::Cpu => 1,
            Self::Memory => 1 << 20,
        }
    }

    /// Rounds up to a round number at most 5% higher. Pods of one size share the scheduler's caches.
    pub(crate) fn on_grid(self, amount: f64) -> f64 {
        let units = amount / self.unit() as f64;
        let decade = 10f64.powi(units.max(1.0).log10() as i32);
        let step = match units / decade {
            ..2.0 => 0.05,
            ..5.0 => 0.1,
            _ => 0.25,
        };
        let step = (step * decade).round().max(5.0);
        ceil(units / step) * step * self.unit() as f64
    }
}

/// Rounds up, but not on account of a rounding error: three times two thirds is two.
pub(crate) fn ceil(value: f64) -> f64 {
    (value - 1e-9).ceil()
}

/// The sum of the running containers' requests.
pub(crate) fn requests(spec: &PodSpec) -> PerResource<f64> {
    let of = |container: &Container| PerResource::of(&container.resources.requests);
    PerResource::from_fn(|resource| spec.running_containers().map(|container| of(container)[resource]).sum())
}

/// The sum of their limits, which is infinite if one has none.
pub(crate) fn limits(spec: &PodSpec) -> PerResource<f64> {
    PerResource::from_fn(|resource| {
        let of = |container: &Container| resource.of(&container.resources.limits).filter(|limit| *limit > 0);
        spec.running_containers().map(|container| of(container).map_or(f64::INFINITY, |limit| limit as f64)).sum()
    })
}

/// The pod with its first container's requests raised, so that it has this `size` in all. `None` if it has already.
pub(crate) fn at_least(spec: &PodSpec, size: PerResource<f64>) -> Option<PodSpec> {
    let has = requests(spec);
    let mut spec = Resource::ALL.into_iter().any(|it| size[it] > has[it]).then(|| spec.clone())?;
    let app = spec.containers.iter_mut().find(|it| it.kind == ContainerKind::App)?;
    for resource in Resource::ALL.into_iter().filter(|&it| size[it] > has[it]) {
        let own = resource.of(&app.resources.requests).unwrap_or(0);
        let raised = own.saturating_add((size[resource] - has[resource]) as i64);
        app.resources.requests.set(resource.name(), resource.quantity(raised));
    }
    Some(spec)
}

/// One value for CPU and one for memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerResource<T> {
    /// For CPU.
    pub cpu: T,
    /// For memory.
    pub memory: T,
}

impl<T> PerResource<T> {
    #[doc(hidden)]
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }

    pub(crate) fn map<U>(self, mut convert: impl FnMut(T) -> U) -> PerResource<U> {
        PerResource { cpu: convert(self.cpu), memory: convert(self.memory) }
    }
}

impl PerResource<f64> {
    /// What the list has, and zero for what it lacks.
    #[doc(hidden)]
    pub fn of(list: &ResourceList) -> Self {
        Self::from_fn(|resource| resource.of(list).unwrap_or(0) as f64)
    }
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_gives_round_numbers_and_leaves_them_alone() {
        let rounded = [21.0, 101.0, 512.0, 1000.0, 1001.0, 4000.0, 7777.0].map(|cpu| Resource::Cpu.on_grid(cpu));
        assert_eq!(rounded, [25.0, 105.0, 525.0, 1000.0, 1050.0, 4000.0, 8000.0]);
        assert_eq!(rounded.map(|cpu| Resource::Cpu.on_grid(cpu)), rounded);
    }
}
