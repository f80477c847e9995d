//! ResourceQuotas, which the API server checks a resize against.

use crate::object::per_resource::{PerResource, Resource, limits, requests};
use crate::object::{Meta, Name, PodSpec, Requirement, ResourceList};

/// A ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceQuota {
    /// Namespace and name.
    pub meta: Meta,
    /// What the pods that it covers may have in all.
    pub hard: ResourceList,
    /// What they have.
    pub used: ResourceList,
    /// Which pods it covers. Each key is the name of a scope.
    pub scopes: Vec<Requirement>,
}

/// Which of a container's two figures a quota counts.
#[derive(Clone, Copy)]
pub(crate) enum Counted {
    Requests,
    Limits,
}

impl Counted {
    fn entries(self, resource: Resource) -> &'static [&'static str] {
        match (self, resource) {
            (Self::Requests, Resource::Cpu) => &["cpu", "requests.cpu"],
            (Self::Requests, Resource::Memory) => &["memory", "requests.memory"],
            (Self::Limits, Resource::Cpu) => &["limits.cpu"],
            (Self::Limits, Resource::Memory) => &["limits.memory"],
        }
    }
}

impl ResourceQuota {
    /// Whether it covers a resizable pod of a Deployment or a StatefulSet, which has requests and no deadline.
    pub(crate) fn covers(&self, pod: &PodSpec) -> bool {
        self.scopes.iter().all(|scope| match scope.key.as_str() {
            "NotBestEffort" | "NotTerminating" => true,
            "PriorityClass" => scope.accepts(pod.priority_class.as_ref()),
            _ => false,
        })
    }

    /// Whether it has room for one more pod like this.
    pub(crate) fn admits(&self, pod: &PodSpec) -> bool {
        let has_pods_left =
            |entry| self.hard.get(entry).is_none_or(|most| self.used.get(entry).unwrap_or_default() < most);
        let has_left = |counted, wanted: PerResource<f64>| {
            // A missing limit is filled in by a LimitRange, or the pod could not exist.
            let fits = |resource| {
                !wanted[resource].is_finite()
                    || self.left(counted, resource).is_none_or(|left| left as f64 >= wanted[resource])
            };
            Resource::ALL.into_iter().all(fits)
        };
        !self.covers(pod)
            || (["pods", "count/pods"].into_iter().all(has_pods_left)
                && has_left(Counted::Requests, requests(pod))
                && has_left(Counted::Limits, limits(pod)))
    }

    pub(crate) fn name(&self) -> &Name {
        &self.meta.key.name
    }

    /// What is left, or `None` if there is no bound.
    pub(crate) fn left(&self, counted: Counted, resource: Resource) -> Option<i64> {
        let left = |entry: &&str| Some(self.hard.get(entry)? - self.used.get(entry).unwrap_or_default());
        counted.entries(resource).iter().filter_map(left).min().map(|left| resource.amount(left).max(0))
    }

    /// Counts growth that was asked for, until the API server's own count arrives.
    pub(crate) fn spend(&mut self, counted: Counted, growth: PerResource<i64>) {
        for resource in Resource::ALL.into_iter().filter(|&resource| growth[resource] > 0) {
            for entry in counted.entries(resource) {
                self.used.set(entry, self.used.get(entry).unwrap_or_default() + resource.quantity(growth[resource]));
            }
        }
    }
}
