//! What has been learned about one container, and the size that follows from it.
//!
//! Measurements feed the forecast and the peaks. What is only inferred, from throttling, an OOM kill or the loss of a
//! replica, is a [`Floor`]: it raises the size for a while and leaves no mark on the history.

mod level;
mod sustained;

use itertools::Itertools;

pub(super) use sustained::Terms;

use self::level::Level;
use super::clock::{HOUR, MINUTE, Seconds, decay, since, smooth};
use super::conform::Want;
use super::forecast::Forecast;
use super::peaks::Peaks;
use super::stored::{self, stored_as};
use super::usage::{ContainerHistory, ContainerReading, HIDDEN_BY_A_LIMIT, Reading};
use crate::load::Past;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::{Caution, Container};
use crate::tuning::Margins;
use crate::tuning::sizing::{
    KILL_REMEMBERED, LEAST_REQUEST, LIMIT_MARGIN, LIMIT_WARM_UP, MEMORY_MARGIN, MIB, PATIENCE, PRESSURE_MARGIN,
    RUN_HALF_LIFE, RUN_MARGIN, SAME_PEAK, START_HALF_LIFE, THROTTLING_REMEMBERED, WARM_UP, WEEKLY_PEAK_HELD,
};

/// For this long after a container was held back, the series may still describe its old size.
const SERIES_LAG: Seconds = 3 * MINUTE;
/// So long a gap in a history lies between two runs.
const BETWEEN_RUNS: Seconds = 10 * MINUTE;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Estimator {
    pub(super) want: Want,
    /// For how long usage has been seen, and when last.
    watched: Seconds,
    sampled: Seconds,
    forecast: Option<Box<Forecast>>,
    /// Not stored: the forecast's own average is near enough to carry on from.
    level: Level,
    /// The busiest replica's CPU as a multiple of the mean.
    skew: f64,
    /// What the busiest replica uses while others are unmeasured, when the total says too little about it.
    busiest_known: f64,
    peaks: Peaks,
    /// Of memory. Not stored: until it comes again, the lasting peak has to do.
    weekly_peak: Floor,
    /// CPU over all replicas; memory in each.
    floor: PerResource<Floor>,
    limit_after_kill: Floor,
    limit_after_throttling: Floor,
    /// The most CPU that one pod used while it started or, if it runs to completion, at any time.
    peak_cpu: f64,
    /// Until a run has been seen to its end, its peak may be yet to come.
    pub(super) has_finished_a_run: bool,
    /// OOM kills up to this time have been answered.
    kills_answered: Seconds,
    request_surplus: PerResource<f64>,
    limit_surplus: PerResource<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Floor {
    amount: f64,
    until: Seconds,
}

stored_as!(Floor, stored::Floor, [amount, until]);

impl Floor {
    fn at(self, now: Seconds) -> f64 {
        if now < self.until { self.amount } else { 0.0 }
    }

    fn raise(&mut self, now: Seconds, amount: f64, lasting: Seconds) {
        if amount >= self.at(now) {
            *self = Self { amount, until: now + lasting };
        }
    }
}

/// How a container's CPU is predicted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Predictor {
    /// By a forecast over this time between decisions.
    Forecast(Seconds),
    /// By the peak of earlier runs.
    EarlierRuns,
    /// Not at all, since the policy only reacts.
    None,
}

/// The circumstances of one decision.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) now: Seconds,
    /// Since the last decision.
    pub(super) elapsed: Seconds,
    pub(super) may_shrink: bool,
    /// How many times longer than [`PATIENCE`] a change has to wait, on account of recent resizes.
    pub(super) reluctance: f64,
}

impl Estimator {
    /// Starts from the size that the container has.
    pub(super) fn new(container: &Container) -> Self {
        let want = Want {
            container: container.name.clone(),
            request: PerResource::of(&container.resources.requests),
            least_limit: PerResource::of(&container.resources.requests),
            ..Want::default()
        };
        Self {
            want,
            watched: 0,
            sampled: 0,
            forecast: None,
            level: Level::at(0.0),
            skew: 1.0,
            busiest_known: 0.0,
            peaks: Peaks::default(),
            weekly_peak: Floor::default(),
            floor: PerResource::default(),
            limit_after_kill: Floor::default(),
            limit_after_throttling: Floor::default(),
            peak_cpu: 0.0,
            has_finished_a_run: false,
            kills_answered: 0,
            request_surplus: PerResource::default(),
            limit_surplus: PerResource::default(),
        }
    }

    pub(super) fn observe(&mut self, now: Seconds, used: &ContainerReading, of: &Reading, predictor: Predictor) {
        let elapsed = if self.sampled == 0 { 0 } else { since(self.sampled, now).min(HOUR) };
        if of.unmeasured == 0 && used.cpu > LEAST_REQUEST.cpu {
            smooth(&mut self.skew, used.busiest_cpu * f64::from(of.measured) / used.cpu, elapsed, 10 * MINUTE);
        }
        self.busiest_known = if of.is_complete() { 0.0 } else { used.busiest_cpu };
        self.answer_contention(now, used);
        // Pods that were not measured may use anything from nothing to their whole request. Of all the totals that
        // this allows, the least surprising is taken, so that a rollout reads as neither a lull nor a surge.
        let at_most = used.cpu + f64::from(of.unmeasured) * used.busiest_cpu.max(self.want.request.cpu);
        let expected = self.forecast.as_ref().map_or(used.cpu, |forecast| forecast.expected());
        self.record(now, expected.min(at_most).max(used.cpu), used.most_memory, predictor);
    }

    fn answer_contention(&mut self, now: Seconds, used: &ContainerReading) {
        let least_growth = HIDDEN_BY_A_LIMIT.start();
        if used.unhindered_cpu > used.cpu {
            let at_least = if used.at_limit { least_growth * used.cpu } else { 0.0 };
            self.floor.cpu.raise(now, used.unhindered_cpu.max(at_least), SERIES_LAG);
        }
        let raised = self.limit_after_throttling.until.saturating_sub(THROTTLING_REMEMBERED);
        if used.throttled_by > 0.0 && self.floor.cpu.at(now) == 0.0 && since(raised, now) >= SERIES_LAG {
            self.limit_after_throttling.raise(now, least_growth * used.throttled_by, THROTTLING_REMEMBERED);
        }
        if used.lacks_memory {
            self.floor.memory.raise(now, PRESSURE_MARGIN * used.most_memory, HOUR);
        }
    }

    /// Takes in what a pod that is not Ready yet uses, `elapsed` after the last round.
    pub(super) fn observe_start(&mut self, cpu: f64, elapsed: Seconds) {
        self.peak_cpu = cpu.max(self.peak_cpu * decay(elapsed, START_HALF_LIFE));
    }

    /// What the container is to have.
    pub(super) fn want(&self, now: Seconds) -> Want {
        Want { limit_after_kill: self.limit_after_kill.at(now), startup_cpu: self.peak_cpu, ..self.want.clone() }
    }

    /// Starts again from `history`, if that goes further back than what has been seen.
    pub(super) fn replay(&mut self, now: Seconds, history: &ContainerHistory, predictor: Predictor) {
        let (Some((first, ..)), Some((last, ..))) = (history.samples.first(), history.samples.last()) else { return };
        if since(first.as_second(), last.as_second()) > self.watched {
            let (sampled, seen_peak) = (self.sampled, self.peaks.lasting());
            (self.watched, self.sampled, self.forecast, self.peaks) = (0, 0, None, Peaks::default());
            for (at, cpu, memory) in &history.samples {
                self.record(at.as_second(), cpu.0.max(0) as f64, memory.0 as f64, predictor);
            }
            self.peaks.observe(sampled.max(self.sampled), seen_peak);
            let times = history.samples.iter().map(|(at, ..)| at.as_second()).chain([now]);
            self.has_finished_a_run |= times.tuple_windows().any(|(at, next)| since(at, next) > BETWEEN_RUNS);
            // A surplus that the history shows has lasted long enough.
            self.request_surplus = PATIENCE;
        }
    }

    fn record(&mut self, now: Seconds, cpu: f64, memory: f64, predictor: Predictor) {
        let elapsed = if self.sampled == 0 { 0 } else { since(self.sampled, now).min(HOUR) };
        (self.watched, self.sampled) = (self.watched.saturating_add(elapsed), now);
        self.peaks.observe(now, memory);
        if memory >= SAME_PEAK * self.weekly_peak.at(now) {
            self.weekly_peak = Floor { amount: memory.max(self.weekly_peak.at(now)), until: now + WEEKLY_PEAK_HELD };
        }
        match self.forecast {
            Some(_) => self.level.observe(now, cpu, elapsed),
            None => self.level = Level::at(cpu),
        }
        match (&mut self.forecast, predictor) {
            (Some(forecast), Predictor::Forecast(horizon)) => forecast.observe(now, cpu, horizon),
            (forecast, Predictor::Forecast(_)) => *forecast = Some(Box::new(Forecast::starting(now, cpu))),
            (_, Predictor::EarlierRuns) => self.peak_cpu = cpu.max(self.peak_cpu * decay(elapsed, RUN_HALF_LIFE)),
            (forecast, Predictor::None) => *forecast = None,
        }
    }

    pub(super) fn is_forecast(&self) -> bool {
        self.forecast.is_some()
    }

    pub(super) fn forget_forecast(&mut self) {
        self.forecast = None;
    }

    /// When usage was last seen, or zero.
    pub(super) fn sampled(&self) -> Seconds {
        self.sampled
    }

    /// Raises memory at once, unless the kill `at` that time is known, and returns the new request. Without a `limit`,
    /// it was the node that ran out.
    pub(super) fn killed(&mut self, now: Seconds, at: Seconds, request: f64, limit: Option<f64>) -> Option<f64> {
        if at <= self.kills_answered {
            return None;
        }
        // Other replicas that die before they are resized say nothing of the new size.
        self.kills_answered = now.max(at);
        let failed = limit.unwrap_or(request.max(self.peaks.expected(now)));
        // A container that outgrows its node may well be on its way to the highest peak that it is known to have had.
        let known = if limit.is_none() { self.highest_peak(now) } else { 0.0 };
        let raised = Resource::Memory.on_grid((1.5 * failed).max(failed + 128.0 * MIB).max(known));
        self.floor.memory.raise(now, raised, HOUR);
        self.want.request.memory = self.want.request.memory.max(raised);
        if limit.is_some() {
            // It did use this much, however briefly.
            self.peaks.observe(now, failed);
            self.limit_after_kill.raise(now, raised, KILL_REMEMBERED);
            self.want.least_limit.memory = self.want.least_limit.memory.max(raised);
        }
        Some(raised)
    }

    /// Allows for `memory` in each replica until measurements can tell.
    pub(super) fn expect_memory(&mut self, now: Seconds, memory: f64) {
        self.floor.memory.raise(now, memory, 10 * MINUTE);
    }

    /// The CPU that all replicas together should request.
    pub(super) fn cpu(&self, now: Seconds, replicas: u32, target: Option<f64>) -> f64 {
        let forecast = self.forecast.as_ref();
        let needed =
            forecast.map_or(0.0, |it| target.map_or_else(|| it.bound(replicas), |target| it.expected() / target));
        needed.max(self.floor.cpu.at(now) / target.map_or(1.0, |target| target.max(1.0)))
    }

    /// What the CPU limits of all replicas together should at least come to.
    pub(super) fn cpu_limit(&self, now: Seconds) -> f64 {
        let expected = self.forecast.as_ref().map_or(0.0, |forecast| forecast.expected());
        (LIMIT_MARGIN * expected).max(self.floor.cpu.at(now))
    }

    /// The memory that one replica will peak at.
    pub(super) fn memory_peak(&self, now: Seconds) -> f64 {
        self.peaks.expected(now)
    }

    /// The most memory that one replica is known to have needed in the last weeks.
    fn highest_peak(&self, now: Seconds) -> f64 {
        self.weekly_peak.at(now).max(self.peaks.lasting())
    }

    /// Adds what one of its `replicas` has used in the course of a day.
    pub(super) fn recall(&self, replicas: u32, past: &mut Past) {
        let cpu = self.forecast.iter().flat_map(|forecast| forecast.daily());
        past.add(Resource::Cpu, &cpu.map(|all| all / f64::from(replicas.max(1))).collect_vec());
        past.add(Resource::Memory, &self.peaks.daily().collect_vec());
        past.highest_memory += self.peaks.lasting();
        past.watched = past.watched.max(self.watched);
    }

    /// Sizes the container for its share of the forecast, with `serving` of its `replicas` to carry it.
    pub(super) fn follow_forecast(
        &mut self,
        moment: Moment,
        replicas: u32,
        serving: u32,
        target: PerResource<Option<f64>>,
        margins: Margins,
    ) {
        let now = moment.now;
        let highest = if margins.covers_peaks { self.highest_peak(now) } else { 0.0 };
        let memory = self.memory_peak(now).max(highest) * target.memory.map_or(margins.memory.1, f64::recip);
        // The forecast has a margin of its own, which is that of the middle step.
        let caution = if target.cpu.is_some() { 1.0 } else { margins.cpu / Caution::Medium.margins().cpu };
        let cpu = caution * self.cpu(now, replicas, target.cpu) * self.busiest_share(serving);
        self.follow_requests(moment, PerResource { cpu, memory }, serving);
        self.follow_limits(moment, serving);
    }

    /// Sizes the container for the peaks of its runs so far.
    pub(super) fn follow_runs(&mut self, moment: Moment) {
        let moment = Moment { may_shrink: moment.may_shrink && self.has_finished_a_run, ..moment };
        let needed = PerResource { cpu: RUN_MARGIN * self.peak_cpu, memory: MEMORY_MARGIN * self.peaks.lasting() };
        self.follow_requests(moment, needed, 1);
        self.follow_limits(moment, 1);
        self.want.least_limit.cpu = self.want.least_limit.cpu.max(Resource::Cpu.on_grid(LIMIT_MARGIN * self.peak_cpu));
    }

    fn follow_requests(&mut self, moment: Moment, needed: PerResource<f64>, serving: u32) {
        for resource in Resource::ALL {
            let needed = self.made_safe(moment.now, resource, needed[resource], serving);
            follow(&mut self.want.request[resource], &mut self.request_surplus[resource], needed, resource, moment);
        }
    }

    /// Raises a request to what is safe whatever a policy thinks, and rounds it.
    pub(super) fn made_safe(&self, now: Seconds, resource: Resource, request: f64, replicas: u32) -> f64 {
        let floor = match resource {
            Resource::Cpu => self.busiest_known.max(self.floor.cpu.at(now) / f64::from(replicas.max(1))),
            Resource::Memory => self.floor.memory.at(now).max(self.memory_peak(now)),
        };
        let needed = request.max(floor).max(LEAST_REQUEST[resource]);
        with_doubt(resource, needed, self.want.request[resource], self.watched, WARM_UP[resource])
    }

    pub(super) fn follow_limits(&mut self, moment: Moment, replicas: u32) {
        let now = moment.now;
        let measured = (LIMIT_MARGIN * self.peaks.lasting()).max(LEAST_REQUEST.memory);
        let needed = PerResource {
            cpu: (self.cpu_limit(now) * self.busiest_share(replicas)).max(self.limit_after_throttling.at(now)),
            memory: measured.max(self.limit_after_kill.at(now)),
        };
        for resource in Resource::ALL {
            let warm_up = if resource == Resource::Cpu { WARM_UP.cpu } else { LIMIT_WARM_UP };
            let needed = with_doubt(resource, needed[resource], self.want.least_limit[resource], self.watched, warm_up);
            follow(&mut self.want.least_limit[resource], &mut self.limit_surplus[resource], needed, resource, moment);
        }
    }

    fn busiest_share(&self, replicas: u32) -> f64 {
        (self.skew / f64::from(replicas.max(1))).min(1.0)
    }
}

/// The less of `warm_up` a container has been `watched` for, the more of its `present` size it keeps.
pub(super) fn with_doubt(resource: Resource, needed: f64, present: f64, watched: Seconds, warm_up: Seconds) -> f64 {
    if needed > present {
        return resource.on_grid(needed);
    }
    let doubt = (warm_up as f64 / watched.max(1) as f64).max(1.0);
    resource.on_grid(needed * doubt).min(present)
}

/// Rises at once, and falls when the surplus has outlasted [`PATIENCE`].
fn follow(amount: &mut f64, surplus: &mut f64, needed: f64, resource: Resource, moment: Moment) {
    if needed < *amount {
        if !moment.may_shrink {
            return;
        }
        *surplus = surplus.max(0.0) + (1.0 - needed / *amount) * moment.elapsed as f64;
        if *surplus < moment.reluctance * PATIENCE[resource] {
            return;
        }
    }
    (*amount, *surplus) = (needed, 0.0);
}

impl From<Estimator> for stored::Estimator<stored::Head> {
    fn from(other: Estimator) -> Self {
        Self {
            head: stored::Head {
                container: other.want.container,
                request: other.want.request,
                least_limit: other.want.least_limit,
                peak_cpu: other.peak_cpu,
                limit_after_throttling: other.limit_after_throttling.into(),
                has_finished_a_run: other.has_finished_a_run,
            },
            watched: other.watched,
            sampled: other.sampled,
            forecast: other.forecast.map(|forecast| (*forecast).into()),
            skew: other.skew,
            busiest_known: other.busiest_known,
            peaks: other.peaks.into(),
            floor: other.floor.map(Into::into),
            limit_after_kill: other.limit_after_kill.into(),
            kills_answered: other.kills_answered,
            request_surplus: other.request_surplus,
            limit_surplus: other.limit_surplus,
        }
    }
}

impl<H: Into<stored::Head>> From<stored::Estimator<H>> for Estimator {
    fn from(other: stored::Estimator<H>) -> Self {
        let head = other.head.into();
        Self {
            want: Want {
                container: head.container,
                request: head.request,
                least_limit: head.least_limit,
                ..Want::default()
            },
            peak_cpu: head.peak_cpu,
            limit_after_throttling: head.limit_after_throttling.into(),
            has_finished_a_run: head.has_finished_a_run,
            watched: other.watched,
            sampled: other.sampled,
            level: Level::at(other.forecast.as_ref().map_or(0.0, |forecast| forecast.short_level)),
            forecast: other.forecast.map(|forecast| Box::new(forecast.into())),
            skew: other.skew,
            busiest_known: other.busiest_known,
            peaks: other.peaks.into(),
            weekly_peak: Floor::default(),
            floor: other.floor.map(Into::into),
            limit_after_kill: other.limit_after_kill.into(),
            kills_answered: other.kills_answered,
            request_surplus: other.request_surplus,
            limit_surplus: other.limit_surplus,
        }
    }
}
