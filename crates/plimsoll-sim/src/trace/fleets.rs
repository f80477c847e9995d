//! Synthetic fleets of containers. Each probes one weak point of autoscalers, and none is evidence of a saving.

use std::f64::consts::TAU;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::noise::{log_normal, normal};
use super::synthetic::{DAY, series, stream};
use super::{GIB, MIB, Provision, Traces, Usage};

/// Services of one kind.
#[derive(Clone, Copy)]
pub struct Fleet {
    /// One word.
    pub name: &'static str,
    /// How many services.
    pub services: u32,
    /// How long their load lasts.
    pub hours: u32,
    step_seconds: usize,
    service: fn(&mut Pcg64Mcg) -> Service,
}

/// Every fleet.
pub const FLEETS: [Fleet; 7] = [
    Fleet { name: "tiny", services: 150, hours: 2 * 24, step_seconds: 60, service: tiny },
    Fleet { name: "sticky", services: 40, hours: 4 * 24, step_seconds: 300, service: sticky },
    Fleet { name: "guaranteed", services: 40, hours: 4 * 24, step_seconds: 300, service: guaranteed },
    Fleet { name: "cron", services: 40, hours: 5 * 24, step_seconds: 300, service: cron },
    Fleet { name: "nightly", services: 40, hours: 7 * 24, step_seconds: 300, service: nightly },
    Fleet { name: "web", services: 30, hours: 4 * 24, step_seconds: 300, service: web },
    Fleet { name: "bursts", services: 40, hours: 3 * 24, step_seconds: 60, service: bursts },
];

impl Fleet {
    /// Its usage, and how its owners have provisioned it.
    pub fn traces(&self, seed: u64) -> Traces {
        let mut traces = Traces::default();
        for index in 0..self.services {
            let (name, mut rng) = (format!("{}-{index}", self.name), stream(seed, index));
            let Service { replicas, request, cpu_limit, each_pod } = (self.service)(&mut rng);
            let total = |seconds| {
                let (cpu_cores, bytes) = each_pod(seconds, &mut rng);
                Usage { cpu_cores, memory_bytes: bytes.round() } * f64::from(replicas)
            };
            traces.usage.insert(name.clone(), series(self.hours, self.step_seconds, Usage::max, total));
            let provision =
                Provision { request, cpu_limit_cores: cpu_limit, memory_limit_bytes: None, replicas: Some(replicas) };
            traces.provisions.insert(name, provision);
        }
        traces
    }
}

/// Its memory limit is its request.
struct Service {
    replicas: u32,
    request: Usage,
    cpu_limit: Option<f64>,
    each_pod: Box<Load>,
}

/// Cores and bytes, at so many seconds from the first midnight.
type Load = dyn Fn(f64, &mut Pcg64Mcg) -> (f64, f64);

impl Service {
    fn new(replicas: u32, cores: f64, bytes: f64, load: impl Fn(f64, &mut Pcg64Mcg) -> (f64, f64) + 'static) -> Self {
        let request = Usage { cpu_cores: (cores * 100.0).round() / 100.0, memory_bytes: bytes.round() };
        Self { replicas, request, cpu_limit: None, each_pod: Box::new(load) }
    }
}

/// From 0 at midnight to 1 at noon.
fn daylight(seconds: f64) -> f64 {
    0.5 - 0.5 * (TAU * seconds / DAY).cos()
}

fn one_of(rng: &mut Pcg64Mcg, choices: &[f64]) -> f64 {
    *choices.choose(rng).expect("there are choices")
}

/// A small service, with the noise that a one-minute rate shows and memory that stays put.
fn tiny(rng: &mut Pcg64Mcg) -> Service {
    let (cpu, memory) = (0.02 * log_normal(rng, 1.0), 150.0 * MIB * log_normal(rng, 0.7));
    Service::new(1, (3.0 * cpu).max(0.05), (1.5 * memory).log2().ceil().exp2(), move |at, rng| {
        (cpu * (0.6 + 0.8 * daylight(at)) * log_normal(rng, 0.35), memory * rng.random_range(0.98..1.02))
    })
}

/// A JVM with a fixed heap, which its owner already sizes well.
fn sticky(rng: &mut Pcg64Mcg) -> Service {
    let (cpu, memory) = (rng.random_range(0.05..0.4), one_of(rng, &[2.0, 3.0, 4.0, 6.0]) * GIB);
    Service::new(2, 2.0 * cpu, memory, move |at, rng| {
        (cpu * (0.6 + 0.8 * daylight(at)) * log_normal(rng, 0.15), memory * rng.random_range(0.89..0.91))
    })
}

/// The same in the Guaranteed class.
fn guaranteed(rng: &mut Pcg64Mcg) -> Service {
    let service = sticky(rng);
    Service { cpu_limit: Some(service.request.cpu_cores), ..service }
}

/// A worker that wakes with all the others, for ten minutes in every six hours. Its owner requests the peak.
fn cron(rng: &mut Pcg64Mcg) -> Service {
    let (cpu, memory) = (one_of(rng, &[1.0, 2.0]), one_of(rng, &[2.0, 4.0]) * GIB);
    Service::new(1, cpu, memory, move |at, rng| match at % (DAY / 4.0) {
        1800.0..2400.0 => (cpu * rng.random_range(0.8..0.95), memory * rng.random_range(0.75..0.85)),
        _ => (0.03 * log_normal(rng, 0.2), 0.15 * memory),
    })
}

/// A service with a job of half an hour each night, at a time that wanders over four hours.
fn nightly(rng: &mut Pcg64Mcg) -> Service {
    let memory = one_of(rng, &[4.0, 8.0]) * GIB;
    let starts = (0..30).map(|_| f64::from(60 * rng.random_range(0..240))).collect_vec();
    Service::new(1, 1.0, memory, move |at, rng| match at % DAY - starts[(at / DAY) as usize % starts.len()] {
        0.0..1800.0 => (rng.random_range(0.8..1.0), memory * rng.random_range(0.7..0.8)),
        _ => (0.15 * (0.5 + daylight(at)) * log_normal(rng, 0.2), 0.2 * memory),
    })
}

/// Three replicas with a daily cycle of five to one, and memory that follows it a little.
fn web(rng: &mut Pcg64Mcg) -> Service {
    let (cpu, memory, lag) = (rng.random_range(0.5..2.0), rng.random_range(0.4..1.5) * GIB, normal(rng, 0.03) * DAY);
    Service::new(3, f64::round(12.0 * cpu) / 10.0, 1.5 * memory, move |at, rng| {
        let level = daylight(at - lag);
        (cpu * (0.2 + 0.8 * level) * log_normal(rng, 0.08), memory * (0.9 + 0.1 * level))
    })
}

/// A JVM under a CPU limit that restarts about twice a day, burns two cores for three minutes and refills its heap.
fn bursts(rng: &mut Pcg64Mcg) -> Service {
    let memory = one_of(rng, &[1.0, 2.0, 4.0]) * GIB;
    let starts = (0..60).map(|_| f64::from(60 * rng.random_range(0..30 * 24 * 60))).collect_vec();
    let service = Service::new(1, 0.5, memory, move |at, rng| {
        let age = at - starts.iter().copied().filter(|start| *start <= at).fold(0.0, f64::max);
        let cpu = if age < 180.0 { 2.0 } else { 0.08 * log_normal(rng, 0.25) };
        (cpu, memory * (0.8 - 0.5 * (-age / 3600.0).exp()))
    });
    Service { cpu_limit: Some(2.0), ..service }
}
