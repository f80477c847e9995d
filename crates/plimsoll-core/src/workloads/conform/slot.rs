//! One resource of one container: what is wanted for it, and what it may be given.
//!
//! A floor that protects the container, such as its author's limit or its heap, is wanted in full but enforced only up
//! to what the container has. So no floor makes a pod outgrow its node.

use super::{Cap, Range, Rules, UNBOUNDED, Want};
use crate::object::per_resource::Resource;
use crate::object::scaler_policy::ControlledValues;
use crate::object::{Container, Heap, Requirements};
use crate::units::Bytes;

pub(super) struct Slot {
    /// The request before rounding. Zero if it stays as it is, and only counts towards totals.
    pub(super) wanted: f64,
    pub(super) request: i64,
    pub(super) requests: Range,
    /// `None` if the container has none, and then it gets none.
    pub(super) limit: Option<i64>,
    pub(super) limits: Range,
    /// Limit over request, where one follows the other.
    pub(super) tie: Option<f64>,
    pub(super) cap: Option<Cap>,
}

/// A request, which is zero if there is none, and a limit.
#[derive(Clone, Copy)]
struct Size {
    request: i64,
    limit: Option<i64>,
}

impl Size {
    fn of(resource: Resource, size: &Requirements) -> Self {
        let amount = |list| resource.of(list).map(|amount| amount.min(UNBOUNDED));
        // A limit of zero means none.
        Self { request: amount(&size.requests).unwrap_or(0), limit: amount(&size.limits).filter(|limit| *limit > 0) }
    }
}

fn whole(amount: f64) -> i64 {
    (amount.round() as i64).clamp(1, UNBOUNDED)
}

impl Slot {
    pub(super) fn new(rules: &Rules, container: &Container, want: Option<&Want>) -> Self {
        let (resource, policy) = (rules.resource, rules.bounds.policy.of_container(&container.name));
        let present = Size::of(resource, &container.resources);
        let mut slot = Self {
            wanted: 0.0,
            request: present.request,
            requests: Range::only(present.request),
            limit: present.limit,
            limits: Range::only(present.limit.unwrap_or(0)),
            tie: None,
            cap: None,
        };
        let Some(want) = want.filter(|_| policy.controlled_resources[resource]) else { return slot };
        let original = Size::of(resource, rules.bounds.original.or_present(container));
        if want.is_watched[resource] && present.request < original.request {
            return slot.raised_to(original, rules.guaranteed);
        }
        let keeps_request = want.request[resource] <= 0.0;
        if keeps_request && (rules.guaranteed || want.least_limit[resource] <= 0.0) {
            return slot;
        }
        let heap = container.heap.as_deref().filter(|_| resource == Resource::Memory);
        let footprint = heap.map_or(0, |heap| footprint(heap, present));
        // A heap that follows a size fills whatever it is given, so its peaks must not move that size. A kill may.
        let pinned = |amount: i64| Range { min: amount, max: amount.max(whole(want.limit_after_kill)) };
        let mut least_limit = 0.0;

        if let Some(limit) = present.limit {
            let (authored, values) = (original.limit.unwrap_or(limit), rules.bounds.controlled_values(policy));
            let ratio = rules.bounds.policy.limit_ratio[resource].or_else(|| {
                let is_proportional = values == Some(ControlledValues::RequestsAndLimits) && original.request > 0;
                is_proportional.then(|| authored as f64 / original.request as f64)
            });
            let follows_limit = heap.is_some_and(|heap| heap.percent_of_limit > 0);
            if values == Some(ControlledValues::RequestsOnly) {
                slot.tie = rules.guaranteed.then_some(1.0);
            } else if follows_limit {
                (slot.limits, slot.tie) = (pinned(limit), rules.guaranteed.then_some(1.0));
                least_limit = slot.limits.max as f64;
            } else {
                let ratio = ratio.filter(|_| !keeps_request);
                let floor = if ratio.is_some() { footprint.min(authored) } else { authored };
                slot.tie = if rules.guaranteed { Some(1.0) } else { ratio.map(|it| it.clamp(1.0, rules.max_ratio)) };
                slot.limits = Range { min: if rules.may_shrink { floor.min(limit) } else { limit }, max: UNBOUNDED };
                least_limit = want.least_limit[resource].max(floor as f64);
            }
            slot.limits.max = slot.limits.max.min(rules.container.max).max(slot.limits.min);
            slot.limit = Some(whole(least_limit));
        }
        if keeps_request {
            return slot;
        }

        let floor = footprint.min(original.request);
        let mut wanted = want.request[resource].max(floor as f64);
        let mut safe =
            Range { min: if rules.may_shrink { floor.min(present.request) } else { present.request }, max: UNBOUNDED };
        if heap.is_some_and(|heap| heap.percent_of_request > 0) {
            safe = pinned(present.request);
        }
        if let Some(limit) = &mut slot.limit {
            let most_over_request = slot.tie.unwrap_or(rules.max_ratio);
            let for_limit = least_limit / most_over_request;
            if for_limit > wanted {
                wanted = resource.on_grid(for_limit).min(least_limit);
            }
            safe.min = safe.min.max((slot.limits.min as f64 / most_over_request).ceil() as i64);
            safe.max = safe.max.min(slot.limits.max);
            // A CPU limit close to the request would throttle bursts and hide the demand that the next decision needs.
            if resource == Resource::Cpu && wanted > original.request as f64 {
                *limit = whole(2.0 * wanted).max(*limit);
            }
        }
        let allowed = Range::ANY.within(resource, &policy.min_allowed, &policy.max_allowed);
        slot.requests = allowed.inside(rules.container).inside(Range { max: safe.max.max(safe.min), ..safe });
        (slot.wanted, slot.request) = (wanted, slot.requests.clamp(whole(wanted)));
        slot.cap = match slot.request {
            request if request >= whole(wanted) => None,
            request if request == rules.container.max => Some(Cap::LimitRange(request)),
            request if request == allowed.max => Some(Cap::ContainerMaxAllowed(request)),
            request => heap.is_none().then_some(Cap::KeptLimit(request)),
        };
        slot
    }

    fn raised_to(mut self, size: Size, guaranteed: bool) -> Self {
        (self.wanted, self.request, self.requests.max) = (size.request as f64, size.request, size.request);
        self.limit = self.limit.map(|limit| limit.max(size.limit.unwrap_or(0)).max(size.request));
        (self.limits.max, self.tie) = (self.limit.unwrap_or(0), guaranteed.then_some(1.0));
        self
    }

    pub(super) fn is_managed(&self) -> bool {
        self.wanted > 0.0
    }

    /// What is unchanged keeps its exact quantity, and what is absent stays so.
    pub(super) fn write(self, resource: Resource, container: &mut Container) {
        let (present, size) = (Size::of(resource, &container.resources), &mut container.resources);
        if self.request != present.request {
            size.requests.set(resource.name(), resource.quantity(self.request));
        }
        if let Some(limit) = self.limit.filter(|_| self.limit != present.limit) {
            size.limits.set(resource.name(), resource.quantity(limit));
        }
    }
}

/// In round units.
fn footprint(heap: &Heap, size: Size) -> i64 {
    let bytes = heap.footprint(Bytes(size.request), size.limit.map(Bytes)).0.min(UNBOUNDED);
    Resource::Memory.on_grid(bytes as f64) as i64
}
