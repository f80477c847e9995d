//! The accounts: what was bought, requested, used and lost. Nothing is counted before a period starts.

use std::ops::Mul;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::units::{Bytes, Millicores};

use super::{AppId, Cluster, Machine, PodId, Role, Stage};
use crate::outcome::{Borrowed, Interval, Outcome, WorkloadOutcome};
use crate::timeline::Ready;
use crate::trace::{GIB, Usage};

/// About how many points a chart gets.
const HISTORY_POINTS: i32 = 336;

/// What has a level at every moment, or those levels' integrals. Plain numbers of CPU are cores.
#[derive(Clone, Copy, Default, derive_more::Add, derive_more::Sub)]
struct Levels {
    used: Usage,
    requested: Usage,
    borrowed: Usage,
    bought: Usage,
    requested_gpus: f64,
    demand: f64,
    ready_cpu: f64,
    above_request: f64,
    unserved: f64,
    waiting_pods: f64,
    services_down: f64,
    bound_pods: f64,
    nodes: f64,
    price: f64,
}

impl Mul<f64> for Levels {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            used: self.used * factor,
            requested: self.requested * factor,
            borrowed: self.borrowed * factor,
            bought: self.bought * factor,
            requested_gpus: self.requested_gpus * factor,
            demand: self.demand * factor,
            ready_cpu: self.ready_cpu * factor,
            above_request: self.above_request * factor,
            unserved: self.unserved * factor,
            services_down: self.services_down * factor,
            waiting_pods: self.waiting_pods * factor,
            bound_pods: self.bound_pods * factor,
            nodes: self.nodes * factor,
            price: self.price * factor,
        }
    }
}

/// Integrates levels over hours.
struct Meter {
    levels: Levels,
    totals: Levels,
    since: Timestamp,
}

impl Meter {
    fn new(since: Timestamp) -> Self {
        Self { levels: Levels::default(), totals: Levels::default(), since }
    }

    fn change(&mut self, now: Timestamp, by: Levels) {
        self.read(now);
        self.levels = self.levels + by;
    }

    /// The totals up to `now`.
    fn read(&mut self, now: Timestamp) -> Levels {
        if now > self.since {
            self.totals = self.totals + self.levels * (now.duration_since(self.since).as_secs_f64() / 3600.0);
            self.since = now;
        }
        self.totals
    }
}

/// One app's account.
pub(super) struct Account {
    meter: Meter,
    outcome: WorkloadOutcome,
    /// Its first start is no outage.
    has_served: bool,
}

impl Account {
    pub(super) fn new(start: Timestamp) -> Self {
        Self { meter: Meter::new(start), outcome: WorkloadOutcome::default(), has_served: false }
    }
}

/// The whole cluster's account.
pub(super) struct Ledger {
    meter: Meter,
    history: Vec<Interval>,
    interval: SignedDuration,
    /// The start of the interval under way, and the totals then.
    mark: (Timestamp, Levels),
    oom_kills: u64,
    evictions: u64,
    pub(super) resizes: u64,
    pub(super) jobs_finished: u64,
    pub(super) borrowed: Borrowed,
}

impl Ledger {
    pub(super) fn new(start: Timestamp, whole_run: SignedDuration) -> Self {
        Self {
            meter: Meter::new(start),
            history: Vec::new(),
            interval: (whole_run / HISTORY_POINTS).max(SignedDuration::from_secs(1)),
            mark: (start, Levels::default()),
            oom_kills: 0,
            evictions: 0,
            resizes: 0,
            jobs_finished: 0,
            borrowed: Borrowed::default(),
        }
    }

    /// `sign` is 1 for a machine that comes and -1 for one that goes.
    pub(super) fn count_machine(&mut self, now: Timestamp, machine: &Machine, sign: f64) {
        let bought = Usage::from(&machine.node.capacity);
        self.meter.change(now, Levels { bought, nodes: 1.0, price: machine.hourly_price, ..Levels::default() } * sign);
    }

    pub(super) fn note_history(&mut self, now: Timestamp) {
        let (start, before) = self.mark;
        if now.duration_since(start) >= self.interval {
            self.mark = (now, self.meter.read(now));
            let Levels { used, borrowed, requested, bought, .. } =
                (self.mark.1 - before) * (3600.0 / now.duration_since(start).as_secs_f64());
            self.history.push(Interval { start, used, borrowed, requested, bought });
        }
    }
}

impl Cluster<'_> {
    /// Sets an app's levels from the state of its pods.
    pub(super) fn measure(&mut self, id: AppId) {
        self.pace_job(id);
        let app = &mut self.apps[id];
        let (mut levels, mut ready) = (Levels::default(), Ready::default());
        for pod in app.pods.iter().map(|&pod| &self.pods[pod]) {
            if app.borrows() {
                levels.borrowed += pod.usage;
            } else if pod.stage == Stage::Unbound {
                levels.waiting_pods += 1.0;
            } else {
                levels.bound_pods += 1.0;
                levels.used += pod.usage;
                levels.requested += pod.envelope.request;
                levels.requested_gpus += pod.envelope.gpus;
                levels.unserved += pod.demand.cpu_cores - pod.usage.cpu_cores;
            }
            if pod.stage == Stage::Ready {
                ready.replicas += 1;
                ready.cpu += Millicores::from_cores(pod.envelope.request.cpu_cores);
                ready.memory += Bytes(pod.envelope.request.memory_bytes as i64);
            }
        }
        if let Role::Service(_) = app.role {
            app.account.outcome.track.record(self.now, ready);
            match app.demand.map(|demand| demand.cpu_cores) {
                Some(demand) => {
                    (levels.demand, levels.ready_cpu) = (demand, ready.cpu.cores());
                    levels.above_request = (demand - ready.cpu.cores()).max(0.0);
                    levels.unserved += if ready.replicas == 0 { demand } else { 0.0 };
                    app.account.has_served |= ready.replicas > 0;
                    levels.services_down =
                        f64::from(app.account.has_served && ready.replicas == 0 && app.workload.replicas > 0);
                }
                None => levels = Levels::default(),
            }
        }
        app.account.meter.read(self.now);
        self.ledger.meter.change(self.now, levels - app.account.meter.levels);
        app.account.meter.levels = levels;
    }

    pub(super) fn count_eviction(&mut self, pod: PodId) {
        if self.counts_as_harm(pod) {
            self.ledger.evictions += 1;
            self.apps[self.pods[pod].app].account.outcome.evictions += 1;
        }
    }

    pub(super) fn count_kill(&mut self, pod: PodId) {
        if self.counts_as_harm(pod) {
            self.ledger.oom_kills += 1;
            self.apps[self.pods[pod].app].account.outcome.oom_kills += 1;
        }
    }

    /// Stops a pod's work. Borrowers accept being stopped, so they have an account of their own.
    fn counts_as_harm(&mut self, pod: PodId) -> bool {
        let lost = self.lose_progress(pod);
        let app = &self.apps[self.pods[pod].app];
        if app.borrows() {
            self.ledger.borrowed.evictions += 1;
            self.ledger.borrowed.repeated_core_hours += lost;
        }
        !app.borrows() && !app.is_daemon() && self.now >= self.period.start
    }

    /// Closes the accounts at the end of the period, and adds them to those of earlier periods.
    pub(crate) fn close(self, outcome: &mut Outcome) {
        let Self { mut ledger, apps, period, .. } = self;
        let totals = ledger.meter.read(period.end);
        outcome.cost += totals.price;
        outcome.pod_hours += totals.bound_pods;
        outcome.node_hours += totals.nodes;
        outcome.requested_core_hours += totals.requested.cpu_cores;
        outcome.requested_gib_hours += totals.requested.memory_bytes / GIB;
        outcome.requested_gpu_hours += totals.requested_gpus;
        outcome.used_core_hours += totals.used.cpu_cores;
        outcome.pending_pod_seconds += (3600.0 * totals.waiting_pods).round();
        outcome.outage_seconds += (3600.0 * totals.services_down).round();
        outcome.final_nodes = self.machines.len() as u64;
        outcome.oom_kills += ledger.oom_kills;
        outcome.evictions += ledger.evictions;
        outcome.resizes += ledger.resizes;
        outcome.jobs_finished += ledger.jobs_finished;
        outcome.history.append(&mut ledger.history);
        let (core_hours, gib_hours) = (totals.borrowed.cpu_cores, totals.borrowed.memory_bytes / GIB);
        outcome.borrowed += Borrowed { core_hours, gib_hours, ..ledger.borrowed };

        for (_, mut app) in apps {
            let Role::Service(service) = app.role else { continue };
            let totals = app.account.meter.read(period.end);
            outcome.workloads[service] = WorkloadOutcome {
                name: self.scenario.services[service].name.clone(),
                outage_seconds: (3600.0 * totals.services_down).round(),
                demand_core_hours: totals.demand,
                requested_core_hours: totals.ready_cpu,
                above_request_core_hours: totals.above_request,
                unserved_core_hours: totals.unserved,
                pending_pod_seconds: (3600.0 * totals.waiting_pods).round(),
                ..app.account.outcome
            };
        }
    }
}
