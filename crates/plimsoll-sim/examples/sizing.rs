//! Replays traces through the sizing rules alone, with no nodes and no delays: `forecast` beside VPA and HPA.
//!
//! ```sh
//! cargo run --release -p plimsoll-sim --example sizing -- usage.csv.gz requests.csv.gz
//! ```
//!
//! Each sample is held against the request that was chosen before it was seen. The first day is not counted.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::{Action, Engine, Input};
use plimsoll_core::object::*;
use plimsoll_core::scheduling::{Backoff, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use plimsoll_sim::baseline::{hpa, vpa};
use plimsoll_sim::trace::{self, Traces};
use std::iter::Sum;
use std::sync::Arc;

/// Request rates are turned into this many cores on average.
const MEAN_CORES: f64 = 10.0;
const HPA_POD_SIZES: [Millicores; 3] = [Millicores(250), Millicores(500), Millicores(1000)];

type Samples = [(Timestamp, Millicores, Bytes)];

/// Sums over samples, in millicores.
#[derive(Clone, Copy, Default)]
struct Score {
    used: i64,
    requested: i64,
    above: i64,
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |a, b| Self {
            used: a.used + b.used,
            requested: a.requested + b.requested,
            above: a.above + b.above,
        })
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [requested, above] = [self.requested, self.above].map(|sum| sum as f64 / self.used as f64);
        write!(f, "requests {requested:.3} times the usage and leaves {:.3}% above", 100.0 * above)
    }
}

/// Scores a rule, which is shown each sample and answers with the request for the next.
fn replay(samples: &Samples, mut rule: impl FnMut(Timestamp, Millicores, Bytes) -> Millicores) -> Score {
    let mut request = Millicores(0);
    let scores = samples.iter().filter_map(|&(at, cpu, memory)| {
        let score = Score { used: cpu.0, requested: request.0, above: (cpu - request).0.max(0) };
        request = rule(at, cpu, memory);
        (at.duration_since(samples[0].0) >= SignedDuration::from_hours(24)).then_some(score)
    });
    scores.sum()
}

/// What a HybridScaler with default settings recommends for one pod.
fn forecast(samples: &Samples) -> Score {
    let mut engine = Engine::new(Profiles::new(Vec::new()), Backoff::default());
    let requests = [(CPU, samples[0].1.max(Millicores(1)).into())].into_iter().collect();
    let container = Container { resources: Requirements { requests, ..Default::default() }, ..Default::default() };
    let spec = Arc::new(PodSpec { containers: vec![container], ..PodSpec::default() });
    let meta = Meta::named(ObjectKey::global("app"));
    let workload =
        Workload { meta, replicas: 1, template: PodTemplate { spec, ..Default::default() }, ..Default::default() };
    let pod = Pod { status: PodStatus { phase: Phase::Running, ..Default::default() }, ..workload.new_pod("pod") };
    let mut spec = ScalerSpec::new(TargetRef::workload(WorkloadKind::Deployment, "app"), 1, 1);
    spec.mode = Mode::Recommend;
    let objects: [Object; 3] = [workload.into(), pod.clone().into(), HybridScaler::new(Meta::default(), spec).into()];
    objects.into_iter().for_each(|object| engine.handle(samples[0].0, Input::Apply(object)));

    let mut request = Millicores(0);
    replay(samples, |at, cpu, memory| {
        let sample = PodUsage { at, containers: [ContainerUsage { cpu, memory, ..Default::default() }].into() };
        let usage = Usage { pods: [(pod.key().clone(), sample)].into_iter().collect(), failure: None };
        engine.handle(at, Input::Workloads(WorkloadInput::Usage(usage)));
        while let Some(action) = engine.poll_action() {
            if let Action::Workloads(WorkloadAction::UpdateStatus(update)) = action {
                request =
                    update.status.recommendation.and_then(|it| it.containers[0].1.requests.cpu()).expect("a size");
            }
        }
        request
    })
}

/// VPA's target, as if it were applied at once.
fn vpa(samples: &Samples) -> Score {
    let mut recommender = vpa::Recommender::new(vpa::Settings::default());
    replay(samples, |at, cpu, memory| {
        recommender.record_cpu(at, cpu);
        recommender.record_memory(at, memory);
        recommender.recommend().map_or(cpu, |recommendation| recommendation.target.cpu)
    })
}

/// An HPA whose pods start at once.
fn hpa(samples: &Samples, percent: u32, request: Millicores) -> Score {
    let mut replicas = 1;
    let mut stabilizer = hpa::Stabilizer::new(samples[0].0, replicas, 1..=100_000, hpa::Behavior::Defaults);
    replay(samples, |at, usage, _| {
        for sync in 0..4 {
            let pods = hpa::Census { request, usage, ready: replicas, unready: 0, missing: 0 };
            let proposal = hpa::propose(replicas, percent, pods).unwrap_or(replicas);
            replicas = stabilizer.settle(at + hpa::SYNC_PERIOD * sync, replicas, proposal);
        }
        Millicores(request.0 * i64::from(replicas))
    })
}

fn compare_with_vpa(traces: &Traces) {
    let whole = |&(at, used): &(Timestamp, trace::Usage)| {
        (at, Millicores::from_cores(used.cpu_cores), Bytes(used.memory_bytes as i64))
    };
    let workloads = traces.usage.values().map(|series| series.samples().iter().map(whole).collect::<Vec<_>>());
    let scores: Vec<_> = workloads.map(|samples| (forecast(&samples), vpa(&samples))).collect();
    for (name, first, step) in [("All workloads", 0, 1), ("Even ones", 0, 2), ("Odd ones", 1, 2)] {
        let part = || scores.iter().skip(first).step_by(step);
        let (ours, theirs): (Score, Score) = (part().map(|both| both.0).sum(), part().map(|both| both.1).sum());
        if ours.used > 0 {
            let saving = 100.0 * (1.0 - ours.requested as f64 / theirs.requested as f64);
            println!("{name}: {saving:.1}% fewer core-hours\n  forecast {ours}\n  VPA      {theirs}");
        }
    }
}

fn compare_with_hpa(name: &str, rates: &[(Timestamp, f64)]) {
    let scale = MEAN_CORES * rates.len() as f64 / rates.iter().map(|(_, rate)| rate).sum::<f64>();
    let samples: Vec<_> =
        rates.iter().map(|&(at, rate)| (at, Millicores::from_cores(scale * rate), Bytes(0))).collect();
    let ours = forecast(&samples);
    println!("{name}\n  forecast {ours}");
    let sweep =
        itertools::iproduct!(5..=100, HPA_POD_SIZES).map(|(percent, pod)| (hpa(&samples, percent, pod), percent, pod));
    match sweep.filter(|(score, ..)| score.above <= ours.above).min_by_key(|(score, ..)| score.requested) {
        Some((best, percent, pod)) => println!("  HPA      {best}, at a target of {percent}% with pods of {pod} CPU"),
        None => println!("  HPA      leaves more above at every target"),
    }
}

fn main() -> Result<(), trace::Error> {
    let mut traces = Traces::default();
    for path in std::env::args_os().skip(1) {
        traces.read_file(path.as_ref())?;
    }
    compare_with_vpa(&traces);
    traces.request_rates.iter().for_each(|(name, rates)| compare_with_hpa(name, rates.samples()));
    Ok(())
}
