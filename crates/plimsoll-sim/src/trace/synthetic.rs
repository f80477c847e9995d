//! Load made up from a seed, for the built-in scenario and for benchmarks.

use std::f64::consts::TAU;

use jiff::{SignedDuration, Timestamp};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{GIB, Job, Provision, Series, Traces, Usage};

/// A Monday, at midnight.
const START: Timestamp = Timestamp::constant(1_767_571_200, 0);
pub(super) const DAY: f64 = 86_400.0;

impl Traces {
    /// Usage of `workloads` services over `hours`, with daily cycles, noise and bursts, and provisioned with room to
    /// spare. Asking for more of either leaves what was there unchanged.
    pub fn synthetic(seed: u64, workloads: u32, hours: u32) -> Self {
        let mut traces = Self::default();
        for index in 0..workloads {
            let (name, mut rng) = (format!("service-{index:02}"), stream(seed, index));
            let typical =
                Usage { cpu_cores: spread(&mut rng, 0.2, 3.0), memory_bytes: spread(&mut rng, 0.4, 6.0) * GIB };
            let mut wave = Wave::new(&mut rng);
            let mut held = 1.0;
            let usage = series(hours, 300, Usage::max, |seconds| {
                let level = wave.at(seconds, &mut rng);
                // Memory follows load a little, and is given back slowly.
                held = f64::max(0.75 + 0.25 * level, 0.99 * held);
                Usage { cpu_cores: typical.cpu_cores * level, memory_bytes: (typical.memory_bytes * held).round() }
            });
            let cpu_cores = (3.0 * typical.cpu_cores).ceil();
            let request = Usage { cpu_cores, memory_bytes: (2.0 * typical.memory_bytes / GIB).ceil() * GIB };
            let provision = Provision { request, cpu_limit_cores: None, memory_limit_bytes: None, replicas: None };
            traces.provisions.insert(name.clone(), provision);
            traces.usage.insert(name, usage);
        }
        traces
    }

    /// Adds a request rate around `mean`.
    pub(crate) fn add_synthetic_rate(&mut self, seed: u64, name: &str, mean: f64, hours: u32) {
        let mut rng = stream(seed, u32::MAX - 1 - self.request_rates.len() as u32);
        let mut wave = Wave { swing: 0.6, noise: 0.02, ..Wave::new(&mut rng) };
        let rates = series(hours, 60, f64::max, |seconds| mean * wave.at(seconds, &mut rng));
        self.request_rates.insert(name.to_owned(), rates);
    }

    /// Adds `count` jobs of up to eight workers and two hours.
    pub(crate) fn add_synthetic_jobs(&mut self, seed: u64, count: u32, hours: u32) {
        let mut rng = stream(seed, u32::MAX);
        for index in 0..count {
            let job = Job {
                tenant: String::new(),
                submitted: START + SignedDuration::from_secs(rng.random_range(0..3600 * i64::from(hours) * 7 / 8)),
                duration: SignedDuration::from_mins(rng.random_range(20..120)),
                gpus: 1 << rng.random_range(0..4),
                size: None,
                priority: None,
            };
            self.jobs.insert(format!("job-{index}"), job);
        }
    }
}

/// A level around 1.
struct Wave {
    swing: f64,
    peak_at: f64,
    noise: f64,
    drift: f64,
    burst: f64,
    sampled: f64,
}

impl Wave {
    fn new(rng: &mut Pcg64Mcg) -> Self {
        let (swing, noise) = (rng.random_range(0.1..0.7), rng.random_range(0.03..0.15));
        Self { swing, peak_at: DAY * rng.random_range(0.45..0.75), noise, drift: 0.0, burst: 0.0, sampled: 0.0 }
    }

    fn at(&mut self, seconds: f64, rng: &mut Pcg64Mcg) -> f64 {
        let elapsed = seconds - std::mem::replace(&mut self.sampled, seconds);
        self.drift = 0.8 * self.drift + self.noise * rng.random_range(-1.0..1.0);
        self.burst *= (-elapsed / 1200.0).exp();
        if rng.random_bool(elapsed / DAY) {
            self.burst += rng.random_range(0.3..1.2);
        }
        (1.0 + self.swing * (TAU * (seconds - self.peak_at) / DAY).cos()) * self.drift.exp() + self.burst
    }
}

pub(super) fn stream(seed: u64, index: u32) -> Pcg64Mcg {
    Pcg64Mcg::seed_from_u64(seed.rotate_left(32) ^ u64::from(index))
}

/// A value that is as likely to be in any octave between the bounds.
fn spread(rng: &mut Pcg64Mcg, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}

pub(super) fn series<T: Copy>(
    hours: u32,
    step: usize,
    merge: fn(T, T) -> T,
    mut value: impl FnMut(f64) -> T,
) -> Series<T> {
    let seconds = (0..3600 * i64::from(hours).clamp(1, super::MAX_SPAN.as_hours())).step_by(step);
    let samples = seconds.map(|second| (START + SignedDuration::from_secs(second), value(second as f64)));
    Series::new(samples.collect(), merge).expect("the span is within the limit")
}
