//! Runs every stack on one scenario, and picks the tuned one.

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::thread;

use itertools::Itertools;

use crate::baseline::vpa;
use crate::outcome::{Attempt, Baseline, Comparison, Lending, Outcome, Saving, Stack, Thresholds, VpaMode};
use crate::scenario::{JobMode, Scenario};
use crate::stack::{Adoption, Trial};
use crate::trace::{GIB, Usage};

/// Cluster Autoscaler's thresholds in the sweep, its default first.
const SCALE_DOWN_THRESHOLDS: [f64; 3] = [0.5, 0.7, 0.9];
/// The pod autoscalers' settings in the sweep, their defaults first: what is added to the HPA's target, and the VPA's
/// mode, CPU percentile and margin.
const POD_SETTINGS: [(i32, VpaMode, f64, f64); 11] = [
    (0, VpaMode::RequestsAndLimits, 0.9, 0.15),
    (-10, VpaMode::RequestsAndLimits, 0.95, 0.25),
    (-5, VpaMode::RequestsAndLimits, 0.95, 0.15),
    (5, VpaMode::RequestsAndLimits, 0.9, 0.25),
    (10, VpaMode::RequestsAndLimits, 0.8, 0.25),
    (20, VpaMode::RequestsAndLimits, 0.7, 0.15),
    (0, VpaMode::RequestsOnly, 0.9, 0.15),
    (-10, VpaMode::RequestsOnly, 0.95, 0.25),
    (20, VpaMode::RequestsOnly, 0.7, 0.15),
    (0, VpaMode::Once, 0.95, 0.15),
    (0, VpaMode::Off, 0.9, 0.15),
];
/// About how much longer Plimsoll takes to simulate than another stack. Only the progress shown depends on it.
const PLIMSOLL_EFFORT: u64 = 10;

impl Scenario {
    /// Replays the load through one stack. With no sweep to choose from, the tuned stack has the stock thresholds.
    pub fn replay(&self, stack: Stack) -> Outcome {
        self.trial(stack).run(self, |_| {})
    }

    /// Replays the load through the stock stack, with Karpenter in place of Cluster Autoscaler.
    pub fn replay_with_karpenter(&self) -> Outcome {
        self.karpenter().run(self, |_| {})
    }

    /// Replays the load through the manifests' own controllers, and as many of Plimsoll's as are adopted. `progress` is
    /// told of each further stretch of simulated time, in seconds.
    #[doc(hidden)]
    pub fn replay_adopted(&self, adoption: Adoption, progress: impl Fn(u64)) -> Outcome {
        self.adopted(adoption).run(self, progress)
    }

    /// Replays the load through every stack, on all cores. `progress` is told the share that is done.
    pub fn compare(&self, progress: impl Fn(f64) + Sync) -> Comparison {
        let ours = self.trial(Stack::Plimsoll);
        let sweep = self.sweep();
        let mut trials = vec![ours];
        trials.extend(ours.lends.then_some(Trial { lends: false, ..ours }));
        trials.extend([Stack::Stock, Stack::Static].map(|stack| self.trial(stack)));
        trials.push(self.karpenter());
        trials.extend(self.options.today.as_ref().map(|_| self.adopted(Adoption::Nothing)));
        trials.extend(sweep.iter().map(|&thresholds| Trial { thresholds, ..self.trial(Stack::Tuned) }));

        let mut outcomes = self.run_all(&trials, progress);
        let mut tuned = outcomes.split_off(trials.len() - sweep.len());
        let mut next = || outcomes.remove(0);
        let (plimsoll, unlent, stock, provisioned) = (next(), ours.lends.then(&mut next), next(), next());
        let (karpenter, today) = (next(), self.options.today.is_some().then(next));
        let stacks = [&provisioned, &stock, &karpenter]
            .into_iter()
            .chain(&today)
            .map(|outcome| (outcome.title.to_owned(), outcome));
        let baselines = stacks.chain(sweep.iter().map(Thresholds::to_string).zip(&tuned));
        let cheapest_as_harmless = cheapest_as_harmless(baselines, &plimsoll);
        let (chosen, sweep) = choose(&sweep, &tuned, &stock);
        Comparison {
            lower_bound_cost: self.lower_bound(),
            saving: self.saving(&stock, &plimsoll),
            lending: unlent.map(|unlent| lending(&plimsoll, &unlent)),
            stacks: [provisioned, stock, tuned.swap_remove(chosen), plimsoll],
            karpenter,
            today,
            recorded_mean_nodes: self.mean_nodes,
            sweep,
            cheapest_as_harmless,
            hours: self.hours(),
            jobs: self.jobs.len() as u64,
            synthetic: self.synthetic,
            seed: self.options.seed,
        }
    }

    fn trial(&self, stack: Stack) -> Trial {
        let vpa = vpa::Settings::default();
        let thresholds = Thresholds {
            scale_down_utilization: SCALE_DOWN_THRESHOLDS[0],
            hpa_target_percent: self.options.hpa_target_percent,
            vpa_cpu_percentile: vpa.cpu_percentile,
            vpa_margin: vpa.margin,
            vpa_mode: VpaMode::RequestsAndLimits,
        };
        let lends = stack == Stack::Plimsoll && self.jobs.iter().any(|job| job.mode == JobMode::Borrowers);
        Trial { stack, thresholds, lends, has_karpenter: false, adoption: None }
    }

    fn karpenter(&self) -> Trial {
        Trial { has_karpenter: true, ..self.trial(Stack::Stock) }
    }

    fn adopted(&self, adoption: Adoption) -> Trial {
        Trial { adoption: Some(adoption), ..self.trial(Stack::Stock) }
    }

    fn sweep(&self) -> Vec<Thresholds> {
        let (any_hpa, any_vpa) =
            (self.services.iter().any(|it| it.scales_out), self.services.iter().any(|it| !it.scales_out));
        // Settings that differ only for an autoscaler that has nothing to scale would give the same result.
        let pod_settings = POD_SETTINGS.iter().enumerate();
        let pod_settings = pod_settings.unique_by(|&(index, it)| (any_hpa.then_some(it.0), any_vpa.then_some(index)));
        let settings = |(scale_down_utilization, (more, vpa_mode, vpa_cpu_percentile, vpa_margin))| {
            let hpa_target_percent = self.options.hpa_target_percent.saturating_add_signed(more).clamp(1, 100);
            Thresholds { scale_down_utilization, hpa_target_percent, vpa_cpu_percentile, vpa_margin, vpa_mode }
        };
        let pod_settings = pod_settings.map(|(_, setting)| *setting).collect_vec();
        SCALE_DOWN_THRESHOLDS.into_iter().cartesian_product(pod_settings).map(settings).collect()
    }

    fn run_all(&self, trials: &[Trial], progress: impl Fn(f64) + Sync) -> Vec<Outcome> {
        let effort = |trial: &Trial| if trial.stack == Stack::Plimsoll { PLIMSOLL_EFFORT } else { 1 };
        let total = trials.iter().map(effort).sum::<u64>() as f64 * self.duration().as_secs_f64();
        let (next, done) = (AtomicUsize::new(0), AtomicU64::new(0));
        let work = trials.iter().map(|trial| (trial, OnceLock::new())).collect_vec();
        let worker = || {
            while let Some((trial, outcome)) = work.get(next.fetch_add(1, Ordering::Relaxed)) {
                let report = |seconds: u64| {
                    let more = seconds * effort(trial);
                    progress((done.fetch_add(more, Ordering::Relaxed) + more) as f64 / total);
                };
                outcome.get_or_init(|| trial.run(self, report));
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(trials.len()) {
                scope.spawn(worker);
            }
            worker();
        });
        work.into_iter().filter_map(|(_, outcome)| outcome.into_inner()).collect()
    }

    /// Counts the services' usage, on the fewest replicas allowed, and jobs as if each started when submitted.
    fn lower_bound(&self) -> f64 {
        let (mut hours, mut gpu_hours) = (Usage::default(), 0.0);
        for service in &self.services {
            let ends = service.load.samples().iter().skip(1).map(|&(at, _)| at).chain([service.load.end()]);
            let replicas = f64::from(service.replica_bounds().0);
            for (&(start, usage), end) in service.load.samples().iter().zip(ends) {
                let total = Usage { memory_bytes: usage.memory_bytes * replicas, ..usage };
                hours += total * (end.duration_since(start).as_secs_f64() / 3600.0);
            }
        }
        for job in self.jobs.iter().filter(|job| job.mode != JobMode::Borrowers) {
            let Some(period) = self.periods.iter().find(|period| job.submitted < period.end) else { continue };
            let runs = job.duration.min(period.end.duration_since(job.submitted));
            let worker_hours = f64::from(job.workers) * runs.as_secs_f64() / 3600.0;
            hours += job.worker * worker_hours;
            gpu_hours += f64::from(job.gpus_per_worker) * worker_hours;
        }
        self.least_price(hours, gpu_hours)
    }

    fn saving(&self, stock: &Outcome, plimsoll: &Outcome) -> Saving {
        let price = |cpu_cores, gib: f64, gpus| self.least_price(Usage { cpu_cores, memory_bytes: gib * GIB }, gpus);
        let requested = |of: &Outcome| price(of.requested_core_hours, of.requested_gib_hours, of.requested_gpu_hours);
        let sizing = requested(stock) - requested(plimsoll);
        let borrowed = plimsoll.borrowed;
        let useful = crate::outcome::share(borrowed.core_hours - borrowed.repeated_core_hours, borrowed.core_hours);
        let lending = useful.max(0.0) * price(borrowed.core_hours, borrowed.gib_hours, 0.0);
        Saving { sizing, packing: stock.cost - plimsoll.cost - sizing, lending }
    }
}

/// The cheapest attempt that does no more harm of any kind than the stock stack, or else the one that serves most.
fn choose(sweep: &[Thresholds], outcomes: &[Outcome], stock: &Outcome) -> (usize, Vec<Attempt>) {
    let attempt = |(&thresholds, outcome): (&Thresholds, &Outcome)| {
        let Outcome { cost, unserved_cpu_share, oom_kills, evictions, resizes, .. } = *outcome;
        let safe = outcome.is_as_harmless_as(stock);
        Attempt { thresholds, cost, unserved_cpu_share, oom_kills, evictions, resizes, safe, chosen: false }
    };
    let mut attempts = sweep.iter().zip(outcomes).map(attempt).collect_vec();
    let rank = |of: &Attempt| (!of.safe, if of.safe { 0.0 } else { of.unserved_cpu_share }, of.cost);
    let best =
        attempts.iter().position_min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
    let best = best.expect("the sweep is never empty");
    attempts[best].chosen = true;
    (best, attempts)
}

fn cheapest_as_harmless<'a>(
    baselines: impl Iterator<Item = (String, &'a Outcome)>,
    ours: &Outcome,
) -> Option<Baseline> {
    let harmless = baselines.filter(|(_, outcome)| outcome.is_as_harmless_as(ours));
    harmless.map(|(name, outcome)| Baseline { name, cost: outcome.cost }).min_by(|a, b| a.cost.total_cmp(&b.cost))
}

fn lending(with: &Outcome, without: &Outcome) -> Lending {
    Lending {
        borrowed: with.borrowed,
        extra_cost: with.cost - without.cost,
        extra_unserved_cpu_share: with.unserved_cpu_share - without.unserved_cpu_share,
        extra_oom_kills: with.oom_kills as i64 - without.oom_kills as i64,
        extra_evictions: with.evictions as i64 - without.evictions as i64,
        extra_pending_pod_seconds: with.pending_pod_seconds - without.pending_pod_seconds,
    }
}
