//! The size of a container whose replicas do not follow its load.
//!
//! A CPU request is a share, and a node's spare CPU serves what goes beyond it. So the request follows sustained use,
//! and room for bursts is kept in the node, where they pool.

use super::{Estimator, Moment, with_doubt};
use crate::object::Container;
use crate::object::per_resource::{PerResource, Resource};
use crate::tuning::Margins;
use crate::tuning::sizing::{
    JITTER_SHARE, LEAST_REQUEST, LIMIT_MARGIN, LIMIT_WARM_UP, PATIENCE, SMALL, SPREAD_SHARE, WARM_UP,
};
use crate::workloads::clock::HOUR;
use crate::workloads::steps::steps_between;

/// What a container's size depends on, beside its usage.
#[derive(Clone, Copy)]
pub(in crate::workloads) struct Terms {
    pub(in crate::workloads) serving: u32,
    pub(in crate::workloads) margins: Margins,
    pub(in crate::workloads) target: PerResource<Option<f64>>,
    /// Whether a higher limit takes a higher request.
    pub(in crate::workloads) is_guaranteed: bool,
    /// Whether a pod's node has no CPU to spare.
    pub(in crate::workloads) is_crowded: bool,
}

/// The size that a container would get if its pods were resized now.
pub(in crate::workloads) struct Proposal {
    request: PerResource<f64>,
    least_limit: PerResource<f64>,
    /// How far off its size has been and for how long, as a multiple of [`PATIENCE`]. Infinite if it cannot wait.
    pub(in crate::workloads) urgency: f64,
}

impl Estimator {
    /// `container` is as its pods have it now.
    pub(in crate::workloads) fn propose(&mut self, moment: Moment, container: &Container, terms: Terms) -> Proposal {
        let (now, share) = (moment.now, self.busiest_share(terms.serving));
        let (latest, jitter) = self.forecast.as_ref().map_or((0.0, 0.0), |it| (it.latest(), it.jitter()));
        self.level.take_step(now, moment.reluctance);
        let mut level = self.level.average;
        let is_starved = terms.is_crowded && latest * share > self.want.request.cpu;
        if is_starved {
            level = level.max(latest);
        }
        let mut peak = self.memory_peak(now);
        // Until then, what looks like the day's peak may only be the start.
        if terms.margins.covers_peaks && self.watched >= HOUR {
            level = level.max(self.forecast.as_ref().map_or(0.0, |it| it.daily().fold(0.0, f64::max)));
            peak = peak.max(self.highest_peak(now));
        }
        // A heap that never moves needs little room above it.
        let steady = |weight: f64, most: f64| (terms.margins.memory.0 + weight * self.peaks.spread()).min(most);
        let needed = PerResource {
            cpu: share
                * terms
                    .target
                    .cpu
                    .map_or((level * terms.margins.cpu).max(level + JITTER_SHARE * jitter), |it| level / it),
            memory: peak * terms.target.memory.map_or(steady(SPREAD_SHARE, terms.margins.memory.1), f64::recip),
        };
        let request = PerResource::from_fn(|it| self.made_safe(now, it, needed[it], terms.serving));

        let cpu_floor = self.floor.cpu.at(now) / f64::from(terms.serving.max(1));
        let limit_margin = if terms.is_guaranteed { steady(1.0, LIMIT_MARGIN) } else { LIMIT_MARGIN };
        let limit = PerResource {
            cpu: (LIMIT_MARGIN * level * share).max(cpu_floor).max(self.limit_after_throttling.at(now)),
            memory: (limit_margin * self.peaks.lasting()).max(LEAST_REQUEST.memory).max(self.limit_after_kill.at(now)),
        };
        let present = PerResource::of(&container.resources.limits);
        let least_limit = PerResource::from_fn(|it| {
            let warm_up = if it == Resource::Cpu { WARM_UP.cpu } else { LIMIT_WARM_UP };
            let rounded = with_doubt(it, limit[it], self.want.least_limit[it], self.watched, warm_up);
            // Rounding alone is no reason to raise a limit.
            if limit[it] <= present[it] { rounded.min(present[it]) } else { rounded }
        });

        let least = PerResource {
            cpu: cpu_floor.max(self.busiest_known).max(if is_starved { latest * share } else { 0.0 }),
            memory: self.floor.memory.at(now).max(self.memory_peak(now)),
        };
        let is_limited = |it| present[it] > 0.0 && limit[it] > present[it].max(self.want.least_limit[it]);
        let cannot_wait = Resource::ALL.into_iter().any(|it| self.want.request[it] < least[it] || is_limited(it));
        let mut urgencies = PerResource::from_fn(|it| {
            urgency(&mut self.request_surplus[it], self.want.request[it], request[it], it, moment)
        });
        // Use may still be on its way up, ahead of its average.
        if request.cpu < self.want.request.cpu.min(latest * share) {
            urgencies.cpu = 0.0;
        }
        // A memory limit fades by itself, and matters where it sets the pod's size.
        if terms.is_guaranteed || (1.0..=self.want.least_limit.memory).contains(&present.memory) {
            let (sum, has) = (&mut self.limit_surplus.memory, self.want.least_limit.memory);
            urgencies.memory = urgencies.memory.max(urgency(sum, has, least_limit.memory, Resource::Memory, moment));
        }
        let urgency = if cannot_wait { f64::INFINITY } else { urgencies.cpu.max(urgencies.memory) };
        Proposal { request, least_limit, urgency }
    }

    /// Takes the proposed size, and returns how many resizes it will take to get there.
    pub(in crate::workloads) fn accept(&mut self, proposal: &Proposal, may_shrink: bool) -> f64 {
        let before = self.want.request;
        for (has, proposed) in
            [(&mut self.want.request, proposal.request), (&mut self.want.least_limit, proposal.least_limit)]
        {
            *has = PerResource::from_fn(|it| if may_shrink { proposed[it] } else { proposed[it].max(has[it]) });
        }
        (self.request_surplus, self.limit_surplus) = Default::default();
        Resource::ALL.into_iter().map(|it| steps_between(before[it], self.want.request[it])).fold(1.0, f64::max)
    }
}

/// Adds to the `sum` of how wrong an amount has been, in which noise cancels out and a lasting difference does not.
fn urgency(sum: &mut f64, has: f64, needed: f64, resource: Resource, moment: Moment) -> f64 {
    let surplus = (has - needed) / has.max(SMALL[resource]);
    if surplus > 0.0 && !moment.may_shrink {
        return 0.0;
    }
    *sum = if surplus == 0.0 { 0.0 } else { *sum + surplus * moment.elapsed as f64 };
    (*sum * surplus.signum()).max(0.0) / PATIENCE[resource]
}
