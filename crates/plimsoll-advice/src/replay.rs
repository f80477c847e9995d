//! What each step of adoption would add, and at what harm, by replaying the history.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use itertools::Itertools;
use plimsoll_core::object::{Object, WorkloadKind};
use plimsoll_core::units::HOURS_A_MONTH;
use plimsoll_core::workloads::{HorizontalPodAutoscaler, OtherAutoscaler};
use plimsoll_sim::figures::{count, hours, percent};
use plimsoll_sim::trace::Traces;
use plimsoll_sim::trace::history::{History, Sample, step};
use plimsoll_sim::{Adoption, Options, Outcome, Scenario, Today};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use crate::fleet::Fleet;
use crate::report::{cents, dollars, saving};
use crate::sizing::Review;
use crate::usage::Past;
use crate::{Inputs, Settings};

/// Each step's name, its title, whether the patches are applied, and how much Plimsoll does.
const STEPS: [(&str, &str, bool, Adoption); 5] = [
    ("today", "Today", false, Adoption::Nothing),
    ("patches", "The patches", true, Adoption::Nothing),
    ("sizing", "+ sizing label", true, Adoption::Sizing),
    ("nodes", "+ node pools", true, Adoption::Nodes),
    ("scheduler", "+ scheduler", true, Adoption::Scheduling),
];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replay {
    steps: Vec<Step>,
    /// By how much the replay of today is above the bill, as a share of that.
    error: f64,
    /// Whether that bill is of the nodes that there really were.
    has_node_history: bool,
}

/// Harm is over the whole history.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    name: &'static str,
    monthly_cost: f64,
    unserved_cpu_share: f64,
    oom_kills: u64,
    evictions: u64,
    outage_seconds: f64,
}

/// What a replay is made from.
pub(crate) struct Sources<'a> {
    pub inputs: &'a Inputs,
    pub settings: &'a Settings,
    pub fleet: &'a Fleet,
    pub reviews: &'a [Review<'a>],
    pub past: &'a Past<'a>,
}

impl Sources<'_> {
    /// `progress` is told the share that is done. The error completes "there is no replay:".
    pub(crate) fn replay(&self, monthly_cost: f64, progress: &(dyn Fn(f64) + Sync)) -> Result<Replay, String> {
        let history = self.history();
        if history.workloads.is_empty() || self.past.days() == 0.0 || monthly_cost <= 0.0 {
            return Err("it needs nodes and a history of usage".to_owned());
        }
        let traces = Traces::from_history(history)?;
        let scenarios = [self.scenario(traces.clone(), false)?, self.scenario(traces, true)?];
        let (length, done) = (scenarios[0].hours(), AtomicU64::new(0));
        let report = |seconds: u64| {
            progress(
                (done.fetch_add(seconds, Ordering::Relaxed) + seconds) as f64 / (3600.0 * length * STEPS.len() as f64),
            );
        };
        let outcomes = thread::scope(|scope| {
            let runs = STEPS.map(|(.., is_patched, adoption)| {
                let scenario = &scenarios[usize::from(is_patched)];
                scope.spawn(move || scenario.replay_adopted(adoption, report))
            });
            runs.map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let step = |((name, ..), outcome): ((&'static str, &str, bool, Adoption), Outcome)| {
            let Outcome { cost, unserved_cpu_share, oom_kills, evictions, outage_seconds, .. } = outcome;
            let monthly_cost = cents(cost / length * HOURS_A_MONTH);
            Step { name, monthly_cost, unserved_cpu_share, oom_kills, evictions, outage_seconds }
        };
        let steps = STEPS.into_iter().zip(outcomes).map(step).collect_vec();
        let error = steps[0].monthly_cost / monthly_cost - 1.0;
        Ok(Replay { steps, error, has_node_history: !self.inputs.history.nodes.is_empty() })
    }

    /// That of the workloads that are there now and that the simulator has a controller for.
    fn history(&self) -> History {
        let mut history = History::default();
        for workload in self.reviews.iter().map(|review| review.workload) {
            let (containers, kind) = (self.past.containers(workload), workload.subject.workload_kind());
            if workload.is_lasting
                && workload.template.is_some()
                && kind != Some(WorkloadKind::DaemonSet)
                && !containers.is_empty()
            {
                let pauses =
                    kind == Some(WorkloadKind::CronJob) || workload.scaler.as_ref().is_some_and(|it| it.rules.min == 0);
                let filled = containers
                    .iter()
                    .map(|(name, samples)| (name.clone(), if pauses { with_pauses(samples) } else { samples.clone() }));
                history.workloads.insert(workload.subject.key.to_string(), filled.collect());
            }
        }
        history
    }

    fn scenario(&self, traces: Traces, is_patched: bool) -> Result<Scenario, String> {
        let Self { inputs, settings, fleet, .. } = self;
        let mut options = Options::default();
        let unconsolidated_pools = if is_patched { Default::default() } else { fleet.unconsolidated_pools.clone() };
        options.today = Some(Today { unconsolidated_pools, scale_down_threshold: settings.scale_down_threshold });
        options.node_prices = fleet.machines.iter().map(|(name, it)| (name.to_string(), it.hourly_price)).collect();

        // A pool sells what the estimate allows it, so that no step is credited with a move to spot machines.
        let allowed: FxHashSet<_> = fleet.families.iter().flat_map(|it| &it.for_sale).map(|it| &it.id).collect();
        let groups =
            fleet.groups.iter().filter(|it| it.pool.is_none() || !it.instances.is_empty() || allowed.contains(&it.id));
        let objects = if is_patched { self.patched() } else { inputs.objects.clone() };
        Scenario::new(traces, objects, groups.cloned().collect(), options).map_err(|error| error.to_string())
    }

    fn patched(&self) -> Vec<Object> {
        let changed = self.reviews.iter().filter(|it| it.workload.template.is_some());
        let by_subject = changed.flat_map(|review| {
            let subjects =
                [&review.workload.subject].into_iter().chain(review.workload.scaler.iter().map(|it| &it.subject));
            subjects.map(move |subject| ((subject.kind.as_str(), &subject.key), review))
        });
        let by_subject: FxHashMap<_, _> = by_subject.collect();
        let patch = |object: &Object| match object {
            Object::Workload(workload) => {
                let (review, mut workload) =
                    (by_subject.get(&(workload.kind.name(), &workload.meta.key))?, workload.clone());
                Arc::make_mut(&mut workload.template.spec).containers.clone_from(&review.advised.containers);
                Some(workload.into())
            }
            Object::HorizontalPodAutoscaler(hpa) => {
                let (review, mut rules) = (by_subject.get(&("HorizontalPodAutoscaler", &hpa.meta.key))?, hpa.rules()?);
                rules.min = review.floor.map_or(rules.min, |floor| floor.to);
                for target in &mut rules.targets {
                    if let Some(new) = review.targets.iter().find(|new| new.old == *target) {
                        (target.utilization, target.average) = (None, Some(new.amount()));
                    }
                }
                let metrics = rules.targets.iter().map(|it| {
                    plimsoll_core::workloads::ResourceMetric::new(
                        it.resource.clone(),
                        it.container.clone(),
                        it.utilization.is_some(),
                    )
                });
                let hpa = OtherAutoscaler::clone(hpa).with_resource_metrics(&metrics.collect_vec()).with_rules(&rules);
                Some(HorizontalPodAutoscaler(hpa).into())
            }
            _ => None,
        };
        self.inputs.objects.iter().map(|object| patch(object).unwrap_or_else(|| object.clone())).collect()
    }
}

/// Prometheus has nothing for a time at which no pod ran, and in a replay a sample holds until the next.
fn with_pauses(samples: &[Sample]) -> Vec<Sample> {
    let (step, mut filled) = (step(samples).unwrap_or(i64::MAX), Vec::new());
    for (sample, next) in samples.iter().zip(samples.iter().skip(1).map(Some).chain([None])) {
        filled.push(*sample);
        if sample.replicas.is_some() && next.is_some_and(|next| next.at - sample.at > step) {
            filled.push(Sample { at: sample.at + step, replicas: Some(0), ..Sample::default() });
        }
    }
    filled
}

impl Replay {
    /// A header, then a row for each step in which its saving stands beside its harm.
    pub(crate) fn rows(&self) -> Vec<Vec<String>> {
        let header = ["Step", "A month", "Saves", "Unserved CPU", "OOM kills", "Evictions", "Outage"];
        let row = |(index, step): (usize, &Step)| {
            let before = index.checked_sub(1).map(|before| self.steps[before].monthly_cost);
            vec![
                STEPS[index].1.to_owned(),
                dollars(step.monthly_cost),
                before.map(|before| saving(before - step.monthly_cost)).unwrap_or_default(),
                percent(step.unserved_cpu_share),
                count(step.oom_kills),
                count(step.evictions),
                hours(step.outage_seconds / 3600.0),
            ]
        };
        [header.map(str::to_owned).to_vec()].into_iter().chain(self.steps.iter().enumerate().map(row)).collect()
    }

    /// How far to trust it.
    pub(crate) fn note(&self) -> String {
        let bill = if self.has_node_history { "the nodes that there really were" } else { "today's nodes" };
        format!(
            "The replay of today is {:+.1}% from the cost of {bill}, which is the error bar. Each step starts from \
             today's nodes, and its harm is over the whole history. The patches were sized on that same history, and \
             leave every pin in place.",
            // Adding zero drops the sign of an error that rounds to none.
            (1000.0 * self.error).round() / 10.0 + 0.0
        )
    }
}
