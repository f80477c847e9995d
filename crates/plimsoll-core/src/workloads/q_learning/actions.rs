//! The four actions and the cost of a state, as the published HybridScaler defines them.

use crate::object::Container;
use crate::object::per_resource::{PerResource, Resource, ceil};
use crate::object::scaler_spec::QParams;

/// A resize leaves this much over the target's own margin.
const RESIZE_HEADROOM: f64 = 1.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    None,
    Horizontal,
    Vertical,
    /// Half of the horizontal step, then a resize.
    Hybrid,
}

/// A replica count and what each pod requests in all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Allocation {
    pub(super) replicas: u32,
    pub(super) request: PerResource<f64>,
}

/// A workload as the learner sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Observation {
    pub(super) allocation: Allocation,
    /// Of one pod.
    pub(super) usage: PerResource<f64>,
    /// Whether more replicas mean less use of a resource in each.
    pub(super) spreads: PerResource<bool>,
    /// The usage to aim for, as a fraction of the request.
    pub(super) target: PerResource<f64>,
    pub(super) min_replicas: u32,
    pub(super) max_replicas: u32,
}

impl Action {
    pub(super) const ALL: [Self; 4] = [Self::None, Self::Horizontal, Self::Vertical, Self::Hybrid];

    /// What the action leads to, before the bounds on a pod's size. `None` if there is nothing to scale from.
    pub(super) fn apply(self, seen: &Observation) -> Option<Allocation> {
        let Allocation { replicas, request } = seen.allocation;
        if replicas == 0 || request.cpu <= 0.0 || request.memory <= 0.0 {
            return None;
        }
        let (present, wanted) = (f64::from(replicas), seen.replicas_on_target());
        let bounded = |count: f64| (count as u32).min(seen.max_replicas).max(seen.min_replicas);
        let resized = |replicas| {
            let usage = seen.usage_among(replicas);
            let request = PerResource::from_fn(|resource| RESIZE_HEADROOM * usage[resource] / seen.target[resource]);
            Allocation { replicas, request }
        };
        Some(match self {
            Self::None => seen.allocation,
            Self::Horizontal => Allocation { replicas: bounded(wanted), request },
            Self::Vertical => resized(replicas),
            Self::Hybrid => resized(bounded(present + ((wanted - present) / 2.0).round())),
        })
    }
}

/// What a container requests when its pod goes `from` one allocation `to` another.
pub(super) fn keeping_share(container: &Container, from: &Allocation, to: &Allocation) -> PerResource<f64> {
    let request = PerResource::of(&container.resources.requests);
    PerResource::from_fn(|resource| request[resource] * (to.request[resource] / from.request[resource]))
}

impl Observation {
    /// Usage as a multiple of the target.
    pub(super) fn pressure(&self, resource: Resource) -> f64 {
        self.usage[resource] / (self.allocation.request[resource] * self.target[resource])
    }

    /// The price of what is requested, and of what is missing to meet the target.
    pub(super) fn cost(&self, params: &QParams) -> f64 {
        let price = PerResource { cpu: params.cpu_cost / 1000.0, memory: params.memory_cost };
        let of_pod = Resource::ALL.map(|resource| {
            let request = self.allocation.request[resource];
            let shortfall = (self.usage[resource] / self.target[resource] - request).max(0.0);
            price[resource] * (request + params.underprovisioning_penalty * shortfall)
        });
        f64::from(self.allocation.replicas) * of_pod.iter().sum::<f64>()
    }

    /// The same load on another allocation.
    pub(super) fn on(&self, allocation: Allocation) -> Self {
        Self { allocation, usage: self.usage_among(allocation.replicas), ..*self }
    }

    fn usage_among(&self, replicas: u32) -> PerResource<f64> {
        let share = f64::from(self.allocation.replicas) / f64::from(replicas);
        PerResource::from_fn(|resource| self.usage[resource] * if self.spreads[resource] { share } else { 1.0 })
    }

    fn replicas_on_target(&self) -> f64 {
        let spreading = Resource::ALL.into_iter().filter(|&resource| self.spreads[resource]);
        let pressure = spreading.map(|resource| self.pressure(resource)).fold(0.0, f64::max);
        ceil(f64::from(self.allocation.replicas) * pressure)
    }
}
