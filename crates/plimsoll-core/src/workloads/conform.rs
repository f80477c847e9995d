//! Turns the size that a policy wants into one that the API server accepts for a given pod.
//!
//! The result keeps the pod's QoS class and every other resource, adds no limit, and lies within the scaler's bounds
//! and the namespace's LimitRanges. It lowers no limit that the author wrote unless the policy opts in, and leaves room
//! for the heap. Conforming it again changes nothing, so a pod is never resized to no effect.

mod slot;
#[cfg(test)]
mod tests;

use super::original::OriginalResources;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_policy::{ContainerPolicy, ControlledValues, ResourcePolicy};
use crate::object::{Container, ContainerKind, LimitRange, Limits, Name, PodSpec, QosClass, ResourceList};
use slot::Slot;

/// Far above any real machine, and low enough that sums of amounts cannot overflow.
const UNBOUNDED: i64 = 1 << 50;

/// What a policy wants for one container. Zero is no opinion.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Want {
    pub(super) container: Name,
    pub(super) request: PerResource<f64>,
    /// Below this limit the container would be throttled or killed.
    pub(super) least_limit: PerResource<f64>,
    /// The part of that for memory which an OOM kill has shown, and not the peaks.
    pub(super) limit_after_kill: f64,
    /// The CPU request while the container starts.
    pub(super) startup_cpu: f64,
    /// Whether another autoscaler divides by the request. One that was lowered before it came goes back.
    pub(super) is_watched: PerResource<bool>,
}

/// Everything that bounds a pod's size.
#[derive(Clone, Copy)]
pub(super) struct Bounds<'a> {
    pub(super) policy: &'a ResourcePolicy,
    pub(super) limit_ranges: &'a [&'a LimitRange],
    /// What the pod's author wrote.
    pub(super) original: &'a OriginalResources,
    pub(super) may_shrink: bool,
    /// Takes the workload to have opted in to lower limits, to tell what that would free.
    pub(super) as_if_opted_in: bool,
    /// The most that nodes and quotas let the containers request in all, and that quotas let their limits come to.
    pub(super) request_room: PerResource<i64>,
    pub(super) limit_room: PerResource<i64>,
}

/// What holds a pod below the size that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cap {
    MaxAllowed(i64),
    ContainerMaxAllowed(i64),
    /// A limit under `RequestsOnly`.
    KeptLimit(i64),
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
    pub(super) fn new(
        policy: &'a ResourcePolicy,
        limit_ranges: &'a [&'a LimitRange],
        original: &'a OriginalResources,
    ) -> Self {
        let ample = PerResource { cpu: UNBOUNDED, memory: UNBOUNDED };
        Self {
            policy,
            limit_ranges,
            original,
            may_shrink: true,
            as_if_opted_in: false,
            request_room: ample,
            limit_room: ample,
        }
    }

    pub(super) fn conform(&self, wants: &[Want], spec: &PodSpec) -> Conformed {
        let mut conformed = Conformed { spec: spec.clone(), caps: PerResource::default() };
        let want_of = |container: &Container| wants.iter().find(|want| want.container == container.name);
        for resource in Resource::ALL {
            let rules = self.rules(resource, spec);
            let mut slots: Vec<_> = spec.running_containers().map(|it| Slot::new(&rules, it, want_of(it))).collect();
            conformed.caps[resource] = rules.fit(&mut slots);
            let running = conformed.spec.containers.iter_mut().filter(|each| each.kind != ContainerKind::Init);
            running.zip(slots).for_each(|(container, slot)| slot.write(resource, container));
        }
        if conformed.spec.qos_class() == QosClass::Guaranteed && spec.qos_class() != QosClass::Guaranteed {
            conformed.spec = self.still_burstable(conformed.spec, spec).unwrap_or_else(|| spec.clone());
        }
        conformed
    }

    /// A container whose memory is to be sized though its heap is not known, and the setting that hides it.
    pub(super) fn unreadable_heap<'p>(&self, spec: &'p PodSpec) -> Option<(&'p Name, &'p Name)> {
        let is_sized = |container: &&Container| self.policy.of_container(&container.name).controlled_resources.memory;
        spec.running_containers()
            .filter(is_sized)
            .find_map(|it| Some((&it.name, it.heap.as_ref()?.unreadable.as_ref()?)))
    }

    /// The most CPU that such a pod may request. `None` if its CPU is not sized.
    pub(super) fn cpu_ceiling(&self, spec: &PodSpec) -> Option<i64> {
        let rules = self.rules(Resource::Cpu, spec);
        let is_sized = spec.running_containers().any(|it| self.policy.of_container(&it.name).controlled_resources.cpu);
        is_sized.then_some(rules.request_room.min(rules.container.max))
    }

    /// The most CPU that its own policy lets a container grow to.
    pub(super) fn container_cpu_ceiling(&self, container: &Container) -> Option<i64> {
        let policy = Some(self.policy.of_container(&container.name)).filter(|it| it.controlled_resources.cpu)?;
        let keeps_limit = policy.controlled_values == Some(ControlledValues::RequestsOnly);
        let limit = Resource::Cpu.of(&container.resources.limits).filter(|limit| keeps_limit && *limit > 0);
        Resource::Cpu.of(&policy.max_allowed).into_iter().chain(limit).min()
    }

    fn controlled_values(&self, policy: &ContainerPolicy) -> Option<ControlledValues> {
        if self.as_if_opted_in { Some(ControlledValues::RequestsAndLimits) } else { policy.controlled_values }
    }

    fn rules(&self, resource: Resource, spec: &PodSpec) -> Rules<'_> {
        let containers = self.limit_ranges.iter().flat_map(|range| &range.containers);
        let pods = self.limit_ranges.iter().flat_map(|range| &range.pods);
        let ratios = containers.clone().chain(pods.clone()).filter_map(|limits| limits.max_ratio.get(resource.name()));
        let allowed = Range::ANY.within(resource, &self.policy.min_allowed, &self.policy.max_allowed);
        let narrow = |range: Range, limits: &Limits| range.within(resource, &limits.min, &limits.max);
        let pod = pods.fold(allowed, narrow);
        let limit_room = self.limit_room[resource].min(pod.max);
        Rules {
            bounds: self,
            resource,
            guaranteed: spec.qos_class() == QosClass::Guaranteed,
            may_shrink: self.may_shrink && self.unreadable_heap(spec).is_none(),
            max_ratio: ratios.min().map_or(f64::INFINITY, |ratio| ratio.as_f64().max(1.0)),
            max_allowed: allowed.max,
            container: containers.fold(Range::ANY, narrow),
            pod,
            request_room: pod.clamp(self.request_room[resource].min(limit_room)),
            limit_room,
        }
    }

    /// Parts one size that has changed from its limit, by a millicore or a mebibyte. `None` if the bounds forbid that.
    fn still_burstable(&self, mut sized: PodSpec, before: &PodSpec) -> Option<PodSpec> {
        for resource in Resource::ALL {
            let (rules, unit) = (self.rules(resource, before), resource.unit());
            let amounts = |it: &Container| {
                [&it.resources.requests, &it.resources.limits].map(|list| resource.of(list).unwrap_or(0))
            };
            let total: i64 = sized.running_containers().map(|it| amounts(it)[0]).fold(0, i64::saturating_add);
            let changed =
                sized.containers.iter_mut().zip(&before.containers).filter(|(new, old)| amounts(new) != amounts(old));
            let Some((largest, old)) = changed.max_by_key(|(new, _)| amounts(new)).filter(|_| rules.max_ratio > 1.0)
            else {
                continue;
            };
            let amount = amounts(largest)[0];
            let least =
                resource.of(&self.policy.of_container(&old.name).min_allowed).unwrap_or(0).max(rules.container.min);
            // A request that stayed as it was may have had to.
            if amount != amounts(old)[0] && amount - unit >= least && total - unit >= rules.pod.min {
                largest.resources.requests.set(resource.name(), resource.quantity(amount - unit));
                return Some(sized);
            }
            if amount != amounts(old)[1] && amount + unit <= rules.container.max && total + unit <= rules.limit_room {
                largest.resources.limits.set(resource.name(), resource.quantity(amount + unit));
                return Some(sized);
            }
        }
        None
    }
}

#[derive(Clone, Copy)]
struct Range {
    min: i64,
    max: i64,
}

impl Range {
    const ANY: Self = Self { min: 1, max: UNBOUNDED };

    fn only(amount: i64) -> Self {
        Self { min: amount, max: amount }
    }

    /// Narrows the range. Where it and the other have nothing in common, the other wins.
    fn inside(self, other: Self) -> Self {
        Self { min: other.clamp(self.min), max: other.clamp(self.max) }
    }

    fn within(self, resource: Resource, min: &ResourceList, max: &ResourceList) -> Self {
        let max = resource.of(max).unwrap_or(UNBOUNDED).clamp(1, UNBOUNDED);
        self.inside(Self { min: resource.of(min).unwrap_or(1).clamp(1, max), max })
    }

    fn clamp(self, amount: i64) -> i64 {
        amount.clamp(self.min, self.max)
    }
}

/// The bounds on one resource of one pod.
struct Rules<'a> {
    bounds: &'a Bounds<'a>,
    resource: Resource,
    guaranteed: bool,
    may_shrink: bool,
    max_ratio: f64,
    max_allowed: i64,
    container: Range,
    pod: Range,
    request_room: i64,
    limit_room: i64,
}

impl Rules<'_> {
    /// Brings the slots within the pod's bounds, and names the bound that left a request short.
    fn fit(&self, slots: &mut [Slot]) -> Option<Cap> {
        let mut cap = slots.iter().find_map(|slot| slot.cap);
        let total: i64 = slots.iter().map(|slot| slot.request).sum();
        let can_yield = slots.iter().any(|slot| slot.request > slot.requests.min);
        let bound = if self.pod.max == self.max_allowed { Cap::MaxAllowed } else { Cap::LimitRange };
        if can_yield && total > self.pod.max {
            cap = Some(bound(self.pod.max));
        }
        if can_yield && total.min(self.pod.max) > self.request_room {
            cap = Some(Cap::Room);
        }
        self.shift_requests(slots, self.pod.clamp(total).min(self.request_room) - total);
        self.fit_limits(slots);
        if self.yield_to_kept_limits(slots) {
            cap = cap.or(Some(if self.limit_room == self.pod.max { bound(self.pod.max) } else { Cap::Room }));
        }
        cap
    }

    fn shift_requests(&self, slots: &mut [Slot], change: i64) {
        let total = slots.iter().filter(|slot| slot.is_managed()).map(|slot| slot.request).sum::<i64>() + change;
        let scale = total as f64 / slots.iter().map(|slot| slot.wanted).sum::<f64>();
        let below_share = |slot: &Slot| ((slot.wanted * scale).round() as i64 - slot.request).max(0);
        let room = |slot: &Slot| match (slot.is_managed(), change > 0) {
            (false, _) => (0, 0),
            (true, true) => (below_share(slot), slot.requests.max - slot.request),
            (true, false) => (slot.request, slot.request - slot.requests.min),
        };
        let parts = self.share_out(change.abs(), slots.iter().map(room).collect());
        slots.iter_mut().zip(parts).for_each(|(slot, part)| slot.request += change.signum() * part);
    }

    fn fit_limits(&self, slots: &mut [Slot]) {
        for slot in slots.iter_mut() {
            let (request, Some(limit)) = (slot.request, &mut slot.limit) else { continue };
            let wanted = slot.tie.map_or(*limit, |tie| (request as f64 * tie).round() as i64);
            *limit = slot.limits.clamp(wanted.min((request as f64 * self.max_ratio) as i64)).max(request);
        }
        let excess = slots.iter().filter_map(|slot| slot.limit).sum::<i64>() - self.limit_room;
        let slack = |slot: &Slot| slot.limit.map_or(0, |limit| limit - slot.request.max(slot.limits.min));
        let parts = self.share_out(excess.max(0), slots.iter().map(|slot| (slack(slot), slack(slot))).collect());
        slots.iter_mut().zip(parts).for_each(|(slot, part)| slot.limit = slot.limit.map(|limit| limit - part));
    }

    /// A limit that may not fall leaves less room for the others, and so for the requests that have reached theirs.
    fn yield_to_kept_limits(&self, slots: &mut [Slot]) -> bool {
        let excess = slots.iter().filter_map(|slot| slot.limit).sum::<i64>() - self.limit_room;
        let spare =
            |slot: &Slot| slot.limit.map_or(0, |_| (slot.request - slot.requests.min.max(slot.limits.min)).max(0));
        let parts = self.share_out(excess.max(0), slots.iter().map(|slot| (spare(slot), spare(slot))).collect());
        for (slot, part) in slots.iter_mut().zip(&parts) {
            (slot.request, slot.limit) = (slot.request - part, slot.limit.map(|limit| limit - part));
        }
        parts.iter().any(|part| *part > 0)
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
