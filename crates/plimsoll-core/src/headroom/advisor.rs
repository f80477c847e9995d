//! The advisors' formulas: what a service is taken to need, and how far headroom may be oversold.

use jiff::{SignedDuration, Timestamp};

use super::{NodeUsage, PodUsage};
use crate::object::Pod;
use crate::units::{Bytes, Millicores};

const CPU_MARGIN: f64 = 1.25;
const MEMORY_MARGIN: f64 = 1.1;
/// The time constants of a pod's two load averages, in windows: one and five minutes by default.
const LOAD_SPANS: [f64; 2] = [0.5, 2.5];

/// What the advisors remember of one pod.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct History {
    cpu_since: Option<Timestamp>,
    memory_since: Option<Timestamp>,
    /// Moving averages of CPU use, in millicores, so that a lull does not read as headroom.
    load: [f64; 2],
}

impl History {
    /// Adds a sample that covers `elapsed`. A gap in the measurements starts the history again.
    pub(super) fn record(&mut self, now: Timestamp, elapsed: SignedDuration, window: SignedDuration, usage: &PodUsage) {
        if let Some(Millicores(cpu)) = usage.cpu {
            for (load, span) in self.load.iter_mut().zip(LOAD_SPANS) {
                let kept = self.cpu_since.map_or(0.0, |_| (-elapsed.div_duration_f64(window) / span).exp());
                *load = *load * kept + cpu as f64 * (1.0 - kept);
            }
        }
        self.cpu_since = usage.cpu.and(self.cpu_since.or(Some(now)));
        self.memory_since = usage.memory.and(self.memory_since.or(Some(now)));
    }

    pub(super) fn cpu(
        &self,
        now: Timestamp,
        window: SignedDuration,
        request: Millicores,
        usage: &PodUsage,
    ) -> Millicores {
        let load = Millicores(self.load[0].max(self.load[1]).round() as i64);
        cpu_estimate(request, usage, load, is_new(self.cpu_since, now, window))
    }

    pub(super) fn memory(
        &self,
        now: Timestamp,
        window: SignedDuration,
        pod: &Pod,
        request: Bytes,
        usage: &PodUsage,
    ) -> Bytes {
        memory_estimate(request, usage, is_system(pod), is_new(self.memory_since, now, window))
    }
}

fn is_new(measured_since: Option<Timestamp>, now: Timestamp, window: SignedDuration) -> bool {
    measured_since.is_none_or(|since| now.duration_since(since) < window)
}

/// Whether a pod is marked as a node daemon, whose page cache (mostly of logs) is not worth keeping.
pub(super) fn is_system(pod: &Pod) -> bool {
    pod.meta.annotations.has("katalyst.kubewharf.io/qos_level", "system_cores")
}

/// The CPU that a service is taken to need.
pub(super) fn cpu_estimate(request: Millicores, usage: &PodUsage, load: Millicores, new: bool) -> Millicores {
    let Some(cpu) = usage.cpu else { return request };
    let measured = if usage.pinned_cpu.0 > 0 {
        usage.pinned_cpu.max(cpu)
    } else {
        Millicores(scaled(cpu.0, CPU_MARGIN)).max(load)
    };
    if new { measured.max(request) } else { measured }
}

/// The memory that a service is taken to need.
pub(super) fn memory_estimate(request: Bytes, usage: &PodUsage, system: bool, new: bool) -> Bytes {
    let measured =
        if system { usage.resident() } else { usage.memory.map(|used| Bytes(scaled(used.0, MEMORY_MARGIN))) };
    measured.map_or(request, |measured| if new { measured.max(request) } else { measured })
}

fn scaled(amount: i64, factor: f64) -> i64 {
    (amount as f64 * factor).round() as i64
}

/// Offers more CPU than is idle while borrowers leave it unused, and less while they run hot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuUtilisationPolicy {
    /// Below this utilisation of the headroom, from 0 to 1, the difference is offered again.
    pub target: f64,
    /// Above this utilisation, the excess comes off the offer. Zero means never.
    pub ceiling: f64,
    /// The offer is at most this many times the headroom.
    pub max_oversold_rate: f64,
    /// The offer is at most this many times the node's CPUs. Zero means no such limit.
    pub max_capacity_rate: f64,
}

impl Default for CpuUtilisationPolicy {
    fn default() -> Self {
        Self { target: 0.6, ceiling: 0.0, max_oversold_rate: 1.2, max_capacity_rate: 1.0 }
    }
}

impl CpuUtilisationPolicy {
    /// The advice, from measurements alone: it starts from the pool every time, and may end below it.
    pub(super) fn advise(&self, pool: Millicores, borrowed: Millicores, cpus: Millicores) -> Millicores {
        let utilisation = (borrowed.0 as f64 / pool.0.max(1) as f64).min(1.0);
        self.corrected(pool, pool, utilisation, cpus).min(pool + self.correction(pool, utilisation))
    }

    /// `start`, moved towards the wanted utilisation of `pool` and kept between the pool and the policy's limits.
    pub(super) fn corrected(
        &self,
        start: Millicores,
        pool: Millicores,
        utilisation: f64,
        cpus: Millicores,
    ) -> Millicores {
        let node_limit = if self.max_capacity_rate > 0.0 { scaled(cpus.0, self.max_capacity_rate) } else { i64::MAX };
        let limit = Millicores(scaled(pool.0, self.max_oversold_rate).min(node_limit));
        (start + self.correction(pool, utilisation)).max(pool).min(limit)
    }

    fn correction(&self, pool: Millicores, utilisation: f64) -> Millicores {
        let wanted = match utilisation {
            low if low < self.target => self.target,
            high if self.ceiling > 0.0 && high > self.ceiling => self.ceiling,
            fine => fine,
        };
        Millicores(scaled(pool.0, wanted - utilisation))
    }
}

/// Offers a buffer on top of the idle memory, while much of the node's is free or only cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryUtilisationPolicy {
    /// The share of free memory that goes into the buffer.
    pub free_ratio: f64,
    /// The share of page cache that may be the buffer instead, on nodes with 3.5 to 6 GiB a core.
    pub cache_ratio: f64,
    /// Always added.
    pub fixed: Bytes,
}

impl Default for MemoryUtilisationPolicy {
    fn default() -> Self {
        Self { free_ratio: 0.6, cache_ratio: 0.0, fixed: Bytes(0) }
    }
}

impl MemoryUtilisationPolicy {
    /// `margin` is how far the services' estimates exceed what they occupy.
    pub(super) fn buffer(&self, total: Bytes, cpus: Millicores, node: &NodeUsage, margin: Bytes) -> Bytes {
        let watermarks = 2.0 * total.0 as f64 * f64::from(node.watermark_scale_factor) / 10_000.0;
        let mut buffer = (node.free_memory.0 as f64 * self.free_ratio - watermarks - margin.0 as f64).max(0.0);
        let gib_per_core = total.as_gib() / cpus.cores();
        if let Some(used) = node.memory.filter(|_| 3.5 < gib_per_core && gib_per_core < 6.0) {
            buffer = buffer.max((total - used - node.free_memory).0 as f64 * self.cache_ratio);
        }
        Bytes((buffer as i64).saturating_add(self.fixed.0))
    }
}
