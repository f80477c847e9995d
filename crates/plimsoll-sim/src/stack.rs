//! One set of controllers, run against the simulated cluster.
//!
//! Every stack schedules with the core's engine, and hears of the cluster only what a watch, the metrics and the
//! provider would tell it. In Plimsoll's stack the engine does everything else too.

mod adoption;
mod agents;
mod cluster_autoscaler;
mod driver;
mod karpenter;
mod mirror;
mod pod_autoscalers;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::scheduling::Profile;
use plimsoll_core::scheduling::plugins::{NodeResourcesFit, Strategy};

pub use self::adoption::{Adoption, Today};
use self::agents::Agents;
use self::cluster_autoscaler::ClusterAutoscaler;
use self::driver::Driver;
use self::karpenter::Karpenter;
use self::pod_autoscalers::PodAutoscalers;
use crate::cluster::{Cluster, Sizing};
use crate::outcome::{Outcome, Stack, Thresholds, WorkloadOutcome, share};
use crate::scenario::{Period, SCHEDULER, Scenario};

const PROGRESS_PERIOD: SignedDuration = SignedDuration::from_mins(30);

/// A stack with its settings.
#[derive(Clone, Copy)]
pub(crate) struct Trial {
    pub(crate) stack: Stack,
    /// Plimsoll has no use for these.
    pub(crate) thresholds: Thresholds,
    /// Whether agents lend, and borrowing jobs run.
    pub(crate) lends: bool,
    /// Whether Karpenter takes the place of Cluster Autoscaler.
    pub(crate) has_karpenter: bool,
    /// Present for the manifests' own controllers, which then take the place of the stack's.
    pub(crate) adoption: Option<Adoption>,
}

impl Trial {
    /// `progress` is told of each further stretch of simulated time, in seconds.
    pub(crate) fn run(&self, scenario: &Scenario, progress: impl Fn(u64)) -> Outcome {
        let workloads = vec![WorkloadOutcome::default(); scenario.services.len()];
        let title = if self.has_karpenter { "karpenter" } else { self.stack.name() };
        let title = self.adoption.map_or(title, Adoption::title);
        let mut outcome = Outcome { name: self.stack, title, workloads, ..Outcome::default() };
        for period in &scenario.periods {
            let cluster = self.run_period(scenario, period, &progress);
            outcome.interruptions += cluster.interruptions;
            cluster.close(&mut outcome);
        }
        let sum = |of: fn(&WorkloadOutcome) -> f64| outcome.workloads.iter().map(of).sum::<f64>();
        let demand = sum(|workload| workload.demand_core_hours);
        let unserved_cpu_share = share(sum(|workload| workload.unserved_core_hours), demand);
        let cpu_above_request_share = share(sum(|workload| workload.above_request_core_hours), demand);
        Outcome { unserved_cpu_share, cpu_above_request_share, ..outcome }
    }

    fn run_period<'a>(&self, scenario: &'a Scenario, period: &'a Period, progress: impl Fn(u64)) -> Cluster<'a> {
        let sizing = if self.stack == Stack::Static { Sizing::ForGood } else { Sizing::ToBeScaled };
        let mut cluster = Cluster::new(scenario, period, sizing, self.lends);
        let mut controllers = self.controllers(&cluster);
        let mut reported = period.start;
        loop {
            let now = cluster.next_event().min(controllers.next_deadline(cluster.now));
            if now >= period.end {
                return cluster;
            }
            cluster.advance(now);
            controllers.step(&mut cluster);
            if now >= reported + PROGRESS_PERIOD {
                progress(now.duration_since(std::mem::replace(&mut reported, now)).as_secs().unsigned_abs());
            }
        }
    }

    fn controllers(&self, cluster: &Cluster<'_>) -> Controllers {
        if let Some(adoption) = self.adoption {
            return adoption.controllers(cluster, self.thresholds);
        }
        let stock = || Profile::stock(SCHEDULER);
        let driver = match self.stack {
            Stack::Static | Stack::Stock => Driver::scheduler(stock()),
            Stack::Tuned => {
                Driver::scheduler(stock().with(Box::new(NodeResourcesFit::new(Strategy::MostAllocated, Vec::new())), 1))
            }
            Stack::Plimsoll => Driver::plimsoll(cluster, Adoption::Scheduling),
        };
        let autoscales = matches!(self.stack, Stack::Stock | Stack::Tuned);
        let shares_sizes = cluster.scenario.options.same_sizes && (self.has_karpenter || self.stack == Stack::Plimsoll);
        let scale_down_below = autoscales.then_some(self.thresholds.scale_down_utilization);
        Controllers {
            driver,
            karpenter: self.has_karpenter.then(|| Karpenter::new(BTreeSet::new())),
            nodes: (self.stack != Stack::Plimsoll && !self.has_karpenter)
                .then(|| ClusterAutoscaler::new(cluster.scenario.groups.len(), scale_down_below)),
            pods: if autoscales || shares_sizes {
                Some(PodAutoscalers::new(cluster.scenario, self.thresholds, self.stack == Stack::Tuned || shares_sizes))
            } else if self.stack == Stack::Plimsoll {
                PodAutoscalers::beside_plimsoll(cluster.scenario, self.thresholds)
            } else {
                None
            },
            agents: self.lends.then(Agents::default),
        }
    }
}

struct Controllers {
    driver: Driver,
    nodes: Option<ClusterAutoscaler>,
    karpenter: Option<Karpenter>,
    pods: Option<PodAutoscalers>,
    agents: Option<Agents>,
}

impl Controllers {
    /// The next whole second at which some controller has work of its own.
    fn next_deadline(&self, now: Timestamp) -> Timestamp {
        let scan = self.nodes.as_ref().and_then(ClusterAutoscaler::next_deadline);
        let scan = scan.or_else(|| self.karpenter.as_ref()?.next_deadline());
        let Some(deadline) = self.driver.next_deadline().into_iter().chain(scan).min() else { return Timestamp::MAX };
        let seconds = deadline.as_second() + i64::from(deadline.subsec_nanosecond() > 0);
        Timestamp::from_second(seconds.max(now.as_second() + 1)).unwrap_or(Timestamp::MAX)
    }

    fn step(&mut self, cluster: &mut Cluster<'_>) {
        self.converge(cluster);
        if cluster.scraped == cluster.now {
            self.driver.report_metrics(cluster);
            self.pods.iter_mut().for_each(|pods| pods.step(cluster));
            self.agents.iter_mut().for_each(|agents| agents.step(cluster));
            self.converge(cluster);
        }
        if self.driver.scan(cluster)
            || self.nodes.as_mut().is_some_and(|nodes| nodes.step(cluster))
            || self.karpenter.as_mut().is_some_and(|it| it.step(cluster))
        {
            self.converge(cluster);
        }
    }

    /// Passes changes and actions back and forth until there are no more. The API server takes no time.
    fn converge(&mut self, cluster: &mut Cluster<'_>) {
        loop {
            cluster.settle();
            while let Some(change) = cluster.changes.pop_front() {
                self.nodes.iter_mut().for_each(|nodes| nodes.observe(&change));
                self.karpenter.iter_mut().for_each(|karpenter| karpenter.observe(&change, cluster));
                self.driver.observe(cluster.now, change);
            }
            if !self.driver.act(cluster) {
                return;
            }
        }
    }
}
