//! The Vertical Pod Autoscaler 1.4, for pods of one container.
//!
//! Every [`PERIOD`], feed a [`Recommender`] the pod's usage, and resize to the target if
//! [`Recommendation::calls_for_update`].

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::units::{Bytes, Millicores};

use super::histogram::Histogram;

/// How often the recommender samples and the updater acts.
pub const PERIOD: SignedDuration = SignedDuration::from_mins(1);
const PEAK_WINDOW: SignedDuration = SignedDuration::from_hours(24);
const LONG_LIVED: SignedDuration = SignedDuration::from_hours(12);
const MIN_CPU: i64 = 25;
const MIN_MEMORY: i64 = 250 << 20;
const MIN_OOM_BUMP: i64 = 100 << 20;

/// The recommender's flags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// `--target-cpu-percentile`, from 0.5 to 0.95.
    pub cpu_percentile: f64,
    /// `--recommendation-margin-fraction`.
    pub margin: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { cpu_percentile: 0.9, margin: 0.15 }
    }
}

/// A pod's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// CPU.
    pub cpu: Millicores,
    /// Memory.
    pub memory: Bytes,
}

/// The size that pods should have, and the range inside which they are left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recommendation {
    /// What a new or updated pod requests.
    pub target: Size,
    /// A pod below this is updated at once.
    pub lower: Size,
    /// A pod above this is updated at once.
    pub upper: Size,
}

impl Recommendation {
    /// One that tolerates no other size.
    pub(crate) fn exactly(size: Size) -> Self {
        Self { target: size, lower: size, upper: size }
    }

    /// Capped to limits that are not to change.
    pub(crate) fn at_most(self, limit: Size) -> Self {
        let capped = |size: Size| Size { cpu: size.cpu.min(limit.cpu), memory: size.memory.min(limit.memory) };
        Self { target: capped(self.target), lower: capped(self.lower), upper: capped(self.upper) }
    }

    /// Whether the updater would act on a pod. `quick_oom` says that its container was OOM-killed within ten minutes
    /// of starting.
    pub fn calls_for_update(&self, request: Size, age: SignedDuration, quick_oom: bool) -> bool {
        let inside = (self.lower.cpu..=self.upper.cpu).contains(&request.cpu)
            && (self.lower.memory..=self.upper.memory).contains(&request.memory);
        let change = |request: i64, target: i64| request.abs_diff(target) as f64 / request.max(1) as f64;
        let change = change(request.cpu.0, self.target.cpu.0) + change(request.memory.0, self.target.memory.0);
        change > 0.0 && (!inside || quick_oom || (age >= LONG_LIVED && change >= 0.1))
    }
}

/// The usage history of one workload.
#[derive(Clone, Debug)]
pub struct Recommender {
    settings: Settings,
    cpu: Histogram,
    memory: Histogram,
    /// The first and last CPU samples.
    observed: Option<(Timestamp, Timestamp)>,
    cpu_samples: u64,
    window: Option<PeakWindow>,
}

#[derive(Clone, Copy, Debug)]
struct PeakWindow {
    end: Timestamp,
    usage: i64,
    /// What the histogram holds for this window: the usage, or more after an OOM kill.
    recorded: Option<i64>,
}

impl Recommender {
    /// A recommender that has seen nothing.
    pub fn new(settings: Settings) -> Self {
        let (cpu, memory) = (Histogram::new(10.0), Histogram::new(1e7));
        Self { settings, cpu, memory, observed: None, cpu_samples: 0, window: None }
    }

    /// Records one pod's CPU usage.
    pub fn record_cpu(&mut self, at: Timestamp, usage: Millicores) {
        self.cpu.add(at, usage.0 as f64, 0.1);
        self.observed = Some(self.observed.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
        self.cpu_samples += 1;
    }

    /// Records one pod's memory usage. Samples must come in time order.
    pub fn record_memory(&mut self, at: Timestamp, usage: Bytes) {
        let window = self.window_at(at);
        self.raise_peak(PeakWindow { usage: window.usage.max(usage.0), ..window }, usage.0);
    }

    /// Records an OOM kill of a container that had the given memory request.
    pub fn record_oom_kill(&mut self, at: Timestamp, request: Bytes) {
        let window = self.window_at(at);
        let used = request.0.max(window.usage);
        self.raise_peak(window, used.saturating_add(MIN_OOM_BUMP.max(used / 5)));
    }

    fn window_at(&self, at: Timestamp) -> PeakWindow {
        let mut window = self.window.unwrap_or(PeakWindow { end: at, usage: 0, recorded: None });
        while at >= window.end {
            window = PeakWindow { end: window.end + PEAK_WINDOW, usage: 0, recorded: None };
        }
        window
    }

    fn raise_peak(&mut self, mut window: PeakWindow, peak: i64) {
        if Some(peak) > window.recorded {
            if let Some(old) = window.recorded.replace(peak) {
                self.memory.add(window.end, old as f64, -1.0);
            }
            self.memory.add(window.end, peak as f64, 1.0);
        }
        self.window = Some(window);
    }

    /// The current recommendation, once there is a sample.
    pub fn recommend(&self) -> Option<Recommendation> {
        if self.observed.is_none() && self.window.is_none() {
            return None;
        }
        let days = self.observed.map_or(0.0, |(first, last)| last.duration_since(first).as_secs_f64() / 86_400.0);
        let confidence = days.min(self.cpu_samples as f64 / 1440.0);
        let cpu = self.cpu.percentiles([0.5, self.settings.cpu_percentile, 0.95]);
        let memory = self.memory.percentiles([0.5, 0.9, 0.95]);
        let size = |index: usize, factor: f64| {
            let amount = |base: f64| ((base.trunc() + (base.trunc() * self.settings.margin).floor()) * factor) as i64;
            Size {
                cpu: Millicores(amount(cpu[index]).max(MIN_CPU)),
                memory: Bytes(amount(memory[index]).max(MIN_MEMORY)),
            }
        };
        Some(Recommendation {
            lower: size(0, (1.0 + 0.001 / confidence).powi(-2)),
            target: size(1, 1.0),
            upper: size(2, 1.0 + 1.0 / confidence),
        })
    }
}
