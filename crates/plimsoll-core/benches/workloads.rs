//! Times a round of 10,000 HybridScalers beside the scheduling of their 100,000 pods, and weighs each scaler.
//!
//! Demand is noisy, so every round resizes thousands of pods. Only the time spent inside the engine is counted, and
//! a scaler's memory is its share of all that the heap has grown by.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::{Action, Engine, Input};
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const SCALERS: usize = 10_000;
const REPLICAS: u32 = 10;
const ROUNDS: u32 = 12;

struct Fleet {
    engine: Engine,
    now: Timestamp,
    rng: Pcg32,
    workloads: usize,
    resizes: u32,
    last_checkpoint: Vec<u8>,
}

fn key(workload: usize, suffix: &str) -> ObjectKey {
    ObjectKey::new(format!("team-{}", workload % 100), format!("app-{workload}{suffix}"))
}

/// In millicores.
fn usual_demand(workload: usize) -> f64 {
    100.0 + (workload % 20) as f64 * 50.0
}

impl Fleet {
    /// Also returns the time that it took to place the pods.
    fn new(workloads: usize) -> (Self, Duration) {
        let engine = Engine::new(Profiles::new(vec![Profile::stock("plimsoll")]), Backoff::default());
        let (now, rng) = (Timestamp::from_second(1_800_000_000).unwrap(), Pcg32::seed_from_u64(1));
        let mut fleet = Self { engine, now, rng, workloads, resizes: 0, last_checkpoint: Vec::new() };
        for index in 0..workloads.div_ceil(2) {
            let name = format!("node-{index}");
            let labels = [(HOSTNAME_LABEL, name.clone()), (ZONE_LABEL, format!("zone-{}", index % 3))];
            let meta = Meta { labels: labels.into_iter().collect(), ..Meta::named(ObjectKey::global(name)) };
            let allocatable = Resources::new(Millicores(32_000), Bytes::gib(128)).with(PODS, 110);
            fleet.apply(Node { meta, capacity: allocatable.clone(), allocatable, ready: true, ..Node::default() });
        }
        (0..workloads).for_each(|index| fleet.deploy(index));
        let started = Instant::now();
        while fleet.engine.schedule(now).is_some() {}
        let scheduling = started.elapsed();
        fleet.carry_out();
        (fleet, scheduling)
    }

    fn deploy(&mut self, index: usize) {
        let cpu = Quantity::from_millis((1.25 * usual_demand(index)) as i64);
        let requests = [(CPU, cpu), (MEMORY, Bytes::mib(600).into())].into_iter().collect();
        let resources = Requirements { requests, ..Requirements::default() };
        let containers = vec![Container { name: "app".into(), resources, ..Container::default() }];
        let spec = Arc::new(PodSpec { scheduler_name: "plimsoll".into(), containers, ..PodSpec::default() });
        let meta = Meta::named(key(index, ""));
        let labels: Labels = [("app", meta.key.name.clone())].into_iter().collect();
        let (selector, template) = (Selector::of_labels(&labels), PodTemplate { labels, spec, ..Default::default() });
        let workload = Workload {
            meta,
            kind: WorkloadKind::StatefulSet,
            replicas: REPLICAS,
            selector,
            template,
            ..Default::default()
        };
        self.apply(workload.clone());
        (0..REPLICAS).for_each(|replica| self.apply(workload.new_pod(format!("app-{index}-{replica}"))));
    }

    fn add_scalers(&mut self, learning: Learning, learning_state: &[u8]) {
        for index in 0..self.workloads {
            let meta = Meta::named(key(index, ""));
            let target = TargetRef::workload(WorkloadKind::StatefulSet, meta.key.name.clone());
            let spec = ScalerSpec { learning, ..ScalerSpec::new(target, REPLICAS, REPLICAS) };
            self.apply(HybridScaler { learning_state: learning_state.into(), ..HybridScaler::new(meta, spec) });
        }
    }

    fn apply(&mut self, object: impl Into<Object>) {
        self.engine.handle(self.now, Input::Apply(object.into()));
    }

    /// A minute later, with demand at about `level` times the usual.
    fn round(&mut self, level: f64) -> Duration {
        self.now += SignedDuration::from_mins(1);
        let mut usage = Usage::default();
        for index in 0..self.workloads {
            let cpu = Millicores((level * usual_demand(index) * self.rng.random_range(0.85..1.15)) as i64);
            let used = ContainerUsage { name: "app".into(), cpu, memory: Bytes::mib(500) };
            let sample = PodUsage { at: self.now, containers: [used].into() };
            usage.pods.extend((0..REPLICAS).map(|replica| (key(index, &format!("-{replica}")), sample.clone())));
        }
        let started = Instant::now();
        self.engine.handle(self.now, Input::Workloads(WorkloadInput::Usage(usage)));
        let elapsed = started.elapsed();
        self.carry_out();
        elapsed
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.engine.poll_action() {
            match action {
                Action::Bind(binding) => {
                    let status = PodStatus { phase: Phase::Running, ready_since: Some(self.now), ..Default::default() };
                    self.apply(Pod { node: Some(binding.node), status, ..Pod::clone(&binding.pod) });
                }
                Action::Workloads(WorkloadAction::Resize { pod, containers, .. }) => {
                    let mut pod = Pod::clone(self.engine.model().cluster().pod(&pod).unwrap());
                    (Arc::make_mut(&mut pod.spec).containers, pod.status.containers) = (containers, Vec::new());
                    self.apply(pod);
                    self.resizes += 1;
                }
                Action::Workloads(WorkloadAction::UpdateStatus(update)) => {
                    update.learning_state.into_iter().for_each(|state| self.last_checkpoint = state);
                }
                _ => {}
            }
        }
    }
}

/// What a scaler has learned after three days, the first two of them wild enough to visit many states.
fn seasoned_state(learning: Learning) -> (Timestamp, Vec<u8>) {
    let (mut fleet, _) = Fleet::new(1);
    fleet.add_scalers(learning, &[]);
    for minute in 0..3 * 24 * 60 {
        let level = if minute < 2 * 24 * 60 { fleet.rng.random_range(-3.0..4.5f64).exp2() } else { 1.0 };
        fleet.round(level);
    }
    (fleet.now, fleet.last_checkpoint)
}

fn main() {
    for (name, learning) in [("forecast", Learning::Forecast), ("qLearning", Learning::QLearning(QParams::default()))] {
        let (now, state) = seasoned_state(learning);
        let (mut fleet, scheduling) = Fleet::new(SCALERS);
        fleet.now = now;
        let before = HEAP.current_usage();
        fleet.add_scalers(learning, &state);
        // The copied state has to come round to each workload's own demand first.
        (0..ROUNDS).for_each(|_| _ = fleet.round(1.0));
        fleet.resizes = 0;
        let rounds: Vec<_> = (0..ROUNDS).map(|_| fleet.round(1.0)).collect();
        println!(
            "{name}: a round takes {:.0?} (at worst {:.0?}) and resizes {} pods; scheduling 100,000 pods takes \
             {} ms; a scaler holds {:.1} KiB and stores {:.1} KiB",
            rounds.iter().sum::<Duration>() / ROUNDS,
            rounds.iter().max().unwrap(),
            fleet.resizes / ROUNDS,
            scheduling.as_millis(),
            (HEAP.current_usage() - before) as f64 / 1024.0 / SCALERS as f64,
            state.len() as f64 * 4.0 / 3.0 / 1024.0,
        );
    }
}
