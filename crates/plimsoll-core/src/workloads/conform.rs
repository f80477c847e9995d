//! Turns the size that a policy wants into one that the API server accepts for a given pod.
//!
//! The result keeps the pod's QoS class and every other resource, adds no limit, and lies within the scaler's bounds
//! and the namespace's LimitRanges. Conforming it again changes nothing, so a pod is never resized to no effect.

#[cfg(test)]
mod tests;

use super::stored::{self, stored_as};
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_spec::ResourcePolicy;
use crate::object::{Container, ContainerKind, LimitRange, Limits, Name, PodSpec, QosClass, ResourceList};

/// Far above any real machine, and low enough that sums of amounts cannot overflow.
const UNBOUNDED: i64 = 1 << 50;

/// What a policy wants for one container.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Want {
    pub(super) container: Name,
    /// Zero leaves the resource as it is.
    pub(super) request: PerResource<f64>,
    /// Below this limit the container would be throttled or killed.
    pub(super) least_limit: PerResource<f64>,
    /// The limit that the workload's author wrote. It is kept or raised, unless limits are tied to requests.
    pub(super) authored_limit: PerResource<f64>,
}

stored_as!(Want, stored::Want, [container, request, least_limit, authored_limit]);

/// Everything that bounds a pod's size.
#[derive(Clone, Copy)]
pub(super) struct Bounds<'a> {
    pub(super) policy: &'a ResourcePolicy,
    pub(super) limit_ranges: &'a [&'a LimitRange],
    /// The most that nodes and quotas let the containers request in all, and that quotas let their limits come to.
    pub(super) request_room: PerResource<i64>,
    pub(super) limit_room: PerResource<i64>,
}

/// What holds a pod below the size that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cap {
    MaxAllowed(i64),
    LimitRange(i64),
    Room,
}

/// A pod's spec at the wanted size.
#[derive(Clone, Debug)]
pub(super) struct Conformed {
    pub(super) spec: PodSpec,
    pub(super) caps: PerResource<Option<Cap>>,
}

/// Whether Kubernetes can resize such a pod in place.
pub(super) fn is_resizable(spec: &PodSpec) -> bool {
    spec.qos_class() != QosClass::BestEffort && spec.resources == Default::default()
}

impl<'a> Bounds<'a> {
    pub(super) fn new(policy: &'a ResourcePolicy, limit_ranges: &'a [&'a LimitRange]) -> Self {
        let ample = PerResource { cpu: UNBOUNDED, memory: UNBOUNDED };
        Self { policy, limit_ranges, request_room: ample, limit_room: ample }
    }

    pub(super) fn conform(&self, wants: &[Want], spec: &PodSpec) -> Conformed {
        let mut conformed = Conformed { spec: spec.clone(), caps: PerResource::default() };
        let guaranteed = spec.qos_class() == QosClass::Guaranteed;
        for resource in Resource::ALL {
            let tie = if guaranteed { Some(1.0) } else { self.policy.limit_ratio[resource].map(|tie| tie.max(1.0)) };
            let rules = self.rules(resource, tie);
            let mut slots: Vec<_> = spec.running_containers().map(|container| rules.slot(container, wants)).collect();
            conformed.caps[resource] = rules.fit(&mut slots);
            let running = conformed.spec.containers.iter_mut().filter(|each| each.kind != ContainerKind::Init);
            running.zip(slots).for_each(|(container, slot)| slot.write(resource, container));
        }
        if !guaranteed && conformed.spec.qos_class() == QosClass::Guaranteed {
            self.stay_burstable(&mut conformed.spec, spec);
        }
        conformed
    }

    /// The most CPU that a pod may request.
    pub(super) fn cpu_ceiling(&self) -> i64 {
        let rules = self.rules(Resource::Cpu, None);
        rules.request_room.min(rules.container.max)
    }

    fn rules(&self, resource: Resource, tie: Option<f64>) -> Rules {
        let containers = self.limit_ranges.iter().flat_map(|range| &range.containers);
        let pods = self.limit_ranges.iter().flat_map(|range| &range.pods);
        let ratios = containers.clone().chain(pods.clone()).filter_map(|limits| limits.max_ratio.get(resource.name()));
        let max_ratio = ratios.min().map_or(f64::INFINITY, |ratio| ratio.as_f64().max(1.0));
        let allowed = Range::ANY.within(resource, &self.policy.min_allowed, &self.policy.max_allowed);
        let narrow = |range: Range, limits: &Limits| range.within(resource, &limits.min, &limits.max);
        let pod = pods.fold(allowed, narrow);
        let limit_room = self.limit_room[resource].min(pod.max);
        Rules {
            resource,
            tie: tie.map(|tie| tie.min(max_ratio)),
            max_ratio,
            max_allowed: allowed.max,
            container: containers.fold(Range::ANY, narrow),
            pod,
            request_room: pod.clamp(self.request_room[resource].min(limit_room)),
            limit_room,
        }
    }

    /// Parts one request from its limit by a millicore. Where the bounds leave no room for that, nothing changes.
    fn stay_burstable(&self, sized: &mut PodSpec, original: &PodSpec) {
        let rules = self.rules(Resource::Cpu, None);
        let cpu = |container: &Container| Resource::Cpu.of(&container.resources.requests).unwrap_or(0);
        let total: i64 = sized.running_containers().map(cpu).sum();
        let running = sized.containers.iter_mut().filter(|container| container.kind != ContainerKind::Init);
        let Some(largest) = running.max_by_key(|container| cpu(container)) else { return };
        let amount = cpu(largest);
        if amount > rules.container.min && total > rules.pod.min && rules.max_ratio > 1.0 {
            largest.resources.requests.set(Resource::Cpu.name(), Resource::Cpu.quantity(amount - 1));
        } else if amount < rules.container.max && total < rules.limit_room && rules.max_ratio > 1.0 {
            largest.resources.limits.set(Resource::Cpu.name(), Resource::Cpu.quantity(amount + 1));
        } else {
            sized.clone_from(original);
        }
    }
}

#[derive(Clone, Copy)]
struct Range {
    min: i64,
    max: i64,
}

impl Range {
    const ANY: Self = Self { min: 1, max: UNBOUNDED };

    /// Narrows the range. Where it and the new bounds have nothing in common, the new bounds win.
    fn within(self, resource: Resource, min: &ResourceList, max: &ResourceList) -> Self {
        let max = resource.of(max).unwrap_or(UNBOUNDED).clamp(1, UNBOUNDED);
        let min = resource.of(min).unwrap_or(1).clamp(1, max);
        Self { min: self.min.clamp(min, max), max: self.max.clamp(min, max) }
    }

    fn clamp(self, amount: i64) -> i64 {
        amount.clamp(self.min, self.max)
    }
}

/// The bounds on one resource.
struct Rules {
    resource: Resource,
    /// Limit over request, where one follows the other.
    tie: Option<f64>,
    max_ratio: f64,
    max_allowed: i64,
    container: Range,
    pod: Range,
    request_room: i64,
    limit_room: i64,
}

/// One resource of one container.
struct Slot {
    /// The request before rounding. Zero if the policy has no opinion, and the amounts only count towards totals.
    wanted: f64,
    request: i64,
    limit: Option<i64>,
}

impl Slot {
    fn is_managed(&self) -> bool {
        self.wanted > 0.0
    }

    fn write(self, resource: Resource, container: &mut Container) {
        if self.is_managed() {
            container.resources.requests.set(resource.name(), resource.quantity(self.request));
            if let Some(limit) = self.limit {
                container.resources.limits.set(resource.name(), resource.quantity(limit));
            }
        }
    }
}

impl Rules {
    fn slot(&self, container: &Container, wants: &[Want]) -> Slot {
        let (resource, present) = (self.resource, &container.resources);
        let limit = resource.of(&present.limits).map(|limit| limit.min(UNBOUNDED));
        let Some(want) = wants.iter().find(|want| want.container == container.name && want.request[resource] > 0.0)
        else {
            return Slot { wanted: 0.0, request: resource.of(&present.requests).unwrap_or(0).min(UNBOUNDED), limit };
        };
        let whole = |amount: f64| (amount.round() as i64).clamp(1, UNBOUNDED);
        // A limit of zero means none.
        if limit.unwrap_or(0) == 0 {
            return Slot { wanted: want.request[resource], request: whole(want.request[resource]), limit: None };
        }
        let least_limit = want.least_limit[resource];
        let for_limit = least_limit / self.tie.unwrap_or(self.max_ratio);
        let request = want.request[resource];
        let request = if for_limit > request { resource.on_grid(for_limit).min(least_limit) } else { request };
        // A CPU limit close to the request would throttle bursts and hide the demand that the next decision needs.
        let burst = if resource == Resource::Cpu { 2.0 * request } else { request };
        let limit = want.authored_limit[resource].max(least_limit).max(burst);
        Slot { wanted: request, request: whole(request), limit: Some(whole(limit)) }
    }

    /// Brings the slots within bounds, and names the bound that left a request short.
    fn fit(&self, slots: &mut [Slot]) -> Option<Cap> {
        let mut cap = None;
        for slot in slots.iter_mut().filter(|slot| slot.is_managed()) {
            if slot.request > self.container.max {
                cap = Some(Cap::LimitRange(self.container.max));
            }
            slot.request = self.container.clamp(slot.request);
        }
        let total: i64 = slots.iter().map(|slot| slot.request).sum();
        if total > self.pod.max {
            let bound = if self.pod.max == self.max_allowed { Cap::MaxAllowed } else { Cap::LimitRange };
            cap = Some(bound(self.pod.max));
        }
        if total.min(self.pod.max) > self.request_room {
            cap = Some(Cap::Room);
        }
        self.shift_requests(slots, self.pod.clamp(total).min(self.request_room) - total);
        self.fit_limits(slots);
        cap
    }

    fn shift_requests(&self, slots: &mut [Slot], change: i64) {
        let total = slots.iter().filter(|slot| slot.is_managed()).map(|slot| slot.request).sum::<i64>() + change;
        let scale = total as f64 / slots.iter().map(|slot| slot.wanted).sum::<f64>();
        let below_share = |slot: &Slot| ((slot.wanted * scale).round() as i64 - slot.request).max(0);
        let room = |slot: &Slot| match (slot.is_managed(), change > 0) {
            (false, _) => (0, 0),
            (true, true) => (below_share(slot), self.container.max - slot.request),
            (true, false) => (slot.request, slot.request - self.container.min),
        };
        let parts = self.share_out(change.abs(), slots.iter().map(room).collect());
        slots.iter_mut().zip(parts).for_each(|(slot, part)| slot.request += change.signum() * part);
    }

    fn fit_limits(&self, slots: &mut [Slot]) {
        for slot in slots.iter_mut().filter(|slot| slot.is_managed()) {
            let (request, Some(limit)) = (slot.request, &mut slot.limit) else { continue };
            let wanted = self.tie.map_or(*limit, |tie| (request as f64 * tie).round() as i64);
            *limit = wanted.min((request as f64 * self.max_ratio) as i64).min(self.container.max).max(request);
        }
        let excess = slots.iter().filter_map(|slot| slot.limit).sum::<i64>() - self.limit_room;
        let slack = |slot: &Slot| slot.limit.filter(|_| slot.is_managed()).map_or(0, |limit| limit - slot.request);
        let parts = self.share_out(excess.max(0), slots.iter().map(|slot| (slack(slot), slack(slot))).collect());
        slots.iter_mut().zip(parts).for_each(|(slot, part)| slot.limit = slot.limit.map(|limit| limit - part));
    }

    /// Splits `amount` by weight in round units, as far as each `(weight, most)` allows.
    fn share_out(&self, amount: i64, takers: Vec<(i64, i64)>) -> Vec<i64> {
        let unit = self.resource.unit();
        let total = takers.iter().map(|&(weight, _)| i128::from(weight)).sum::<i128>().max(1);
        let share = |weight: i64| (i128::from(amount) * i128::from(weight) / total) as i64 / unit * unit;
        let mut parts: Vec<_> = takers.iter().map(|&(weight, most)| share(weight).min(most)).collect();
        let mut left = amount - parts.iter().sum::<i64>();
        for (part, (_, most)) in parts.iter_mut().zip(takers) {
            let more = left.min(most - *part);
            *part += more;
            left -= more;
        }
        parts
    }
}
