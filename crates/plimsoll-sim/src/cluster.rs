//! A simulated cluster: the API server, the built-in controllers, the kubelets and the cloud.
//!
//! It decides nothing. A stack reads its changes and metrics, and calls it as it would call the real ones. Events only
//! mark apps and machines as disturbed; [`Cluster::settle`] then works out what follows, for those alone, so the cost
//! of an event does not grow with the cluster.

mod agenda;
mod budgets;
mod cloud;
mod contention;
mod controllers;
mod jobs;
mod kubelet;
mod ledger;
mod replica;
mod spot;

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::Input;
use plimsoll_core::object::{Name, Object, ObjectKey};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rustc_hash::FxHashMap;
use slab::Slab;

use self::agenda::{Agenda, Event};
use self::budgets::Budget;
pub(crate) use self::cloud::{DO_NOT_DISRUPT, Machine};
pub(crate) use self::controllers::{App, Role};
use self::ledger::Ledger;
pub(crate) use self::replica::{Replica, Stage};
pub(crate) use self::spot::DISRUPTED_TAINT;
use crate::scenario::{Period, Scenario};

/// The time between two measurements of a pod, as metrics-server is usually deployed.
pub(crate) const SCRAPE_PERIOD: SignedDuration = SignedDuration::from_secs(15);
/// A workload is deployed this long before its load begins, so that no stack is charged for a cold start.
const LEAD: SignedDuration = SignedDuration::from_mins(10);

pub(crate) type AppId = usize;
pub(crate) type PodId = usize;
pub(crate) type MachineId = usize;

/// How workloads start out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sizing {
    /// As provisioned, or else for their peak.
    ForGood,
    /// As provisioned, or else for their first sample.
    ToBeScaled,
}

/// Why the API server or the cloud said no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("not found")]
    NotFound,
    #[error("the pod is already bound")]
    AlreadyBound,
    #[error("a PodDisruptionBudget forbids the eviction")]
    Budget,
    #[error("the group is sold out")]
    SoldOut,
}

pub(crate) struct Cluster<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) now: Timestamp,
    pub(crate) apps: Slab<App>,
    pub(crate) pods: Slab<Replica>,
    pub(crate) machines: Slab<Machine>,
    /// Pods that have no node.
    pub(crate) unbound: BTreeSet<PodId>,
    /// Waiting to be read by the stack.
    pub(crate) changes: VecDeque<Input>,
    /// Whether a machine was ordered, registered or deleted since the stack last cleared this.
    pub(crate) machines_changed: bool,
    /// When pods were last measured.
    pub(crate) scraped: Timestamp,
    /// Whether that scrape reported anything other than the one before.
    pub(crate) readings_changed: bool,
    /// The apps of the scenario's services, while they run.
    pub(crate) services: BTreeSet<AppId>,
    /// How many machines the cloud has taken back.
    pub(crate) interruptions: u64,

    period: &'a Period,
    sizing: Sizing,
    /// Whether borrowing jobs are run at all.
    lends: bool,
    agenda: Agenda,
    rng: Pcg64Mcg,
    /// Makes names, and tells a timer from a later one.
    serial: u64,
    pods_by_key: FxHashMap<ObjectKey, PodId>,
    services_by_key: FxHashMap<ObjectKey, AppId>,
    machines_by_name: FxHashMap<Name, MachineId>,
    budgets: Vec<Budget>,
    daemons: Vec<AppId>,
    /// Borrowing jobs that have been submitted and not yet let in.
    queued_jobs: VecDeque<usize>,
    disturbed_apps: BTreeSet<AppId>,
    disturbed_machines: BTreeSet<MachineId>,
    unmeasured_apps: BTreeSet<AppId>,
    /// The apps of which metrics do not yet show the present state.
    unscraped_apps: BTreeSet<AppId>,
    ledger: Ledger,
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(scenario: &'a Scenario, period: &'a Period, sizing: Sizing, lends: bool) -> Self {
        let now = period.start - LEAD;
        let mut cluster = Self {
            scenario,
            now,
            apps: Slab::new(),
            pods: Slab::new(),
            machines: Slab::new(),
            unbound: BTreeSet::new(),
            changes: VecDeque::new(),
            machines_changed: true,
            scraped: now,
            readings_changed: false,
            services: BTreeSet::new(),
            interruptions: 0,
            period,
            sizing,
            lends,
            agenda: Agenda::default(),
            rng: Pcg64Mcg::seed_from_u64(scenario.options.seed),
            serial: 0,
            pods_by_key: FxHashMap::default(),
            services_by_key: FxHashMap::default(),
            machines_by_name: FxHashMap::default(),
            budgets: Vec::new(),
            daemons: Vec::new(),
            queued_jobs: VecDeque::new(),
            disturbed_apps: BTreeSet::new(),
            disturbed_machines: BTreeSet::new(),
            unmeasured_apps: BTreeSet::new(),
            unscraped_apps: BTreeSet::new(),
            ledger: Ledger::new(period.start, scenario.duration()),
        };
        cluster.populate();
        cluster
    }

    fn populate(&mut self) {
        let scenario = self.scenario;
        for object in &scenario.objects {
            match object {
                Object::DisruptionBudget(budget) => self.add_budget(budget),
                _ => self.publish(object.clone()),
            }
        }
        scenario.residents.iter().for_each(|resident| self.house(resident));
        self.install_machines();
        for &service in &self.period.services {
            self.agenda.add(scenario.services[service].load.start() - LEAD, Event::Deploy { service });
        }
        self.expect_job(scenario.jobs.partition_point(|job| job.submitted < self.period.start));
        self.agenda.add(self.now, Event::Scrape);
        self.expect_spell();
    }

    /// When something next happens unprompted.
    pub(crate) fn next_event(&self) -> Timestamp {
        self.agenda.next().unwrap_or(Timestamp::MAX)
    }

    /// Moves the clock, which must not pass [`Self::next_event`].
    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.now = now;
        while let Some(event) = self.agenda.pop(now) {
            match event {
                Event::Scrape => self.scrape(),
                Event::Deploy { service } => self.deploy(service),
                Event::Sample { app, index } => self.take_sample(app, index),
                Event::Rollout { app } => self.roll_out(app),
                Event::Submit { job } => self.submit(job),
                Event::CheckJob { app } => self.check_job(app),
                Event::PodTimer { pod, ticket } => self.pod_timer(pod, ticket),
                Event::Resize { machine } => self.apply_resizes(machine),
                Event::Spell => self.begin_spell(),
                Event::Reclaim { machine, ticket } => self.reclaim(machine, ticket),
                Event::Booted { machine, ticket } => self.boot(machine, ticket),
            }
        }
        self.settle();
    }

    /// Works out what follows from the events and calls so far.
    pub(crate) fn settle(&mut self) {
        while !(self.disturbed_apps.is_empty() && self.disturbed_machines.is_empty()) {
            while let Some(app) = self.disturbed_apps.pop_first() {
                self.reconcile(app);
                self.disturbed_apps.remove(&app);
                self.spread_demand(app);
                self.unmeasured_apps.insert(app);
            }
            for machine in take(&mut self.disturbed_machines) {
                self.share_out(machine);
            }
        }
        for app in take(&mut self.unmeasured_apps) {
            self.measure(app);
            self.unscraped_apps.insert(app);
        }
    }

    /// A reading is taken now and reported at the next scrape, so controllers see load 15 to 30 s late.
    fn scrape(&mut self) {
        self.readings_changed = false;
        self.unscraped_apps.retain(|&app| {
            let Some(app) = self.services.get(&app).map(|&app| &self.apps[app]) else { return false };
            for &pod in &app.pods {
                let pod = &mut self.pods[pod];
                let reading = (pod.stage == Stage::Ready && app.demand.is_some()).then_some(pod.usage);
                self.readings_changed |= pod.reported != pod.in_transit;
                pod.reported = std::mem::replace(&mut pod.in_transit, reading);
            }
            app.pods.iter().any(|&pod| self.pods[pod].reported != self.pods[pod].in_transit)
        });
        self.scraped = self.now;
        self.admit_borrowers();
        self.ledger.note_history(self.now);
        self.agenda.add(self.now + SCRAPE_PERIOD, Event::Scrape);
    }

    pub(crate) fn find_pod(&self, key: &ObjectKey) -> Result<PodId, Refusal> {
        self.pods_by_key.get(key).copied().ok_or(Refusal::NotFound)
    }

    pub(crate) fn find_service(&self, key: &ObjectKey) -> Result<AppId, Refusal> {
        self.services_by_key.get(key).copied().ok_or(Refusal::NotFound)
    }

    pub(crate) fn find_machine(&self, name: &str) -> Result<MachineId, Refusal> {
        self.machines_by_name.get(name).copied().ok_or(Refusal::NotFound)
    }

    fn publish(&mut self, object: impl Into<Object>) {
        self.changes.push_back(Input::Apply(object.into()));
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A whole number of seconds from now, within a quarter of `typical`.
    fn after_about(&mut self, typical: SignedDuration) -> Timestamp {
        let seconds = typical.as_secs_f64() * self.rng.random_range(0.75..1.25);
        self.now + SignedDuration::from_secs((seconds.round() as i64).max(1))
    }
}
