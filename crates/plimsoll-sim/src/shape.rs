//! A pod's requests and limits as totals, and the specs that have given totals.

use std::sync::Arc;

use plimsoll_core::object::{CPU, Container, ContainerKind, MEMORY, PodSize, PodSpec, Requirements, Resources};
use plimsoll_core::quantity::Quantity;

use crate::scenario::{GPU, SCHEDULER};
use crate::trace::Usage;

/// The totals that a node enforces on a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Envelope {
    pub(crate) request: Usage,
    /// Infinite where some container has none.
    pub(crate) limit: Usage,
    pub(crate) gpus: f64,
}

impl Envelope {
    pub(crate) fn of(spec: &PodSpec) -> Self {
        let requests = PodSize::of_spec(spec).requests;
        let limit = |resource| {
            let of = |limited: &Requirements| limited.limits.get(resource).map_or(f64::INFINITY, Quantity::as_f64);
            spec.running_containers().map(|container| of(&container.resources)).sum::<f64>().min(of(&spec.resources))
        };
        Self {
            request: Usage::from(&requests),
            limit: Usage { cpu_cores: limit(CPU), memory_bytes: limit(MEMORY) },
            gpus: requests.get(GPU) as f64,
        }
    }

    /// With no CPU limit, and a memory limit at the request: the usual advice.
    pub(crate) fn requesting(request: Usage) -> Self {
        Self { request, limit: Usage { cpu_cores: f64::INFINITY, ..request }, gpus: 0.0 }
    }

    pub(crate) fn is_guaranteed(&self) -> bool {
        self.request == self.limit
    }

    /// A pod of one container with these totals. What is zero is left out.
    pub(crate) fn to_spec(self) -> PodSpec {
        let list = |amounts: Usage| {
            let all = [(CPU, amounts.cpu_cores), (MEMORY, amounts.memory_bytes), (GPU, self.gpus)];
            let set = all.into_iter().filter(|(_, amount)| amount.is_finite() && *amount > 0.0);
            set.map(|(resource, amount)| (resource, quantity(resource, amount))).collect()
        };
        let resources = Requirements { requests: list(self.request), limits: list(self.limit) };
        let container = Container { name: "app".into(), image: "app:1".into(), resources, ..Container::default() };
        PodSpec {
            scheduler_name: SCHEDULER.into(),
            priority: Some(0),
            containers: vec![container],
            ..PodSpec::default()
        }
    }
}

/// Each running container's part of its pod's usage: in proportion to its request, or else equal.
pub(crate) fn shares(spec: &PodSpec) -> impl Iterator<Item = (&Container, Usage)> {
    let request = |container: &Container| Usage::from(&Resources::from(&container.resources.requests));
    let count = spec.running_containers().count() as f64;
    let total = if count > 1.0 { spec.running_containers().map(request).sum() } else { Usage::default() };
    spec.running_containers().map(move |container| {
        let share =
            |of: fn(Usage) -> f64| if of(total) > 0.0 { of(request(container)) / of(total) } else { 1.0 / count };
        (container, Usage { cpu_cores: share(|of| of.cpu_cores), memory_bytes: share(|of| of.memory_bytes) })
    })
}

/// New total requests for a pod.
#[derive(Clone, Copy)]
pub(crate) struct Resizing {
    pub(crate) request: Usage,
    pub(crate) limits: Limits,
}

/// What becomes of a limit when its request changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limits {
    InRatio,
    /// It stays, and bounds the request.
    Kept,
}

/// The spec with new total requests, of which containers keep their shares.
pub(crate) fn resized(spec: &PodSpec, Resizing { request, limits: rule }: Resizing) -> Arc<PodSpec> {
    let mut resized = spec.clone();
    let running = resized.containers.iter_mut().filter(|container| container.kind != ContainerKind::Init);
    for (container, (_, share)) in running.zip(shares(spec)) {
        let Requirements { requests, limits } = &mut container.resources;
        let amounts = [(CPU, request.cpu_cores * share.cpu_cores), (MEMORY, request.memory_bytes * share.memory_bytes)];
        for (resource, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0.0) {
            let mut request = quantity(resource, amount);
            match (rule, limits.get(resource), requests.get(resource)) {
                (Limits::Kept, Some(limit), _) => request = request.min(limit),
                (Limits::InRatio, Some(limit), Some(old)) => {
                    let ratio = if old > Quantity::ZERO { limit.as_f64() / old.as_f64() } else { 1.0 };
                    limits.set(resource, quantity(resource, amount * ratio));
                }
                _ => {}
            }
            requests.set(resource, request);
        }
    }
    Arc::new(resized)
}

/// The nearest millicore or whole unit, and at least one.
fn quantity(resource: &str, amount: f64) -> Quantity {
    match resource {
        CPU => Quantity::from_millis(((amount * 1e3).round() as i64).max(1)),
        _ => Quantity::from_units((amount.round() as i64).max(1)),
    }
}
