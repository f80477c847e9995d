//! What is measured on a node. The defaults mean "not measured", which never reads as idle.

use crate::units::{Bytes, Millicores};

/// What a whole node uses: services, borrowers and everything outside pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeUsage {
    /// The mean since the last sample.
    pub cpu: Option<Millicores>,
    /// The use over the last moment, if that has passed the [alarm](super::Decision::cpu_alarm).
    pub surging_cpu: Option<Millicores>,
    /// What the kernel could not free if asked: the total less `MemAvailable`.
    pub memory: Option<Bytes>,
    /// Memory that holds nothing, not even cache. Only the utilisation policy reads it.
    pub free_memory: Bytes,
    /// The kernel's `vm.watermark_scale_factor`. Only the utilisation policy reads it.
    pub watermark_scale_factor: u32,
    /// The share of recent time, from 0 to 1, in which the worst-off service waited for a CPU.
    pub cpu_stall: f64,
    /// The share of recent time, from 0 to 1, in which the worst-off service waited for memory.
    pub memory_stall: f64,
}

/// What one pod uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PodUsage {
    /// The mean since the last sample.
    pub cpu: Option<Millicores>,
    /// Its working set.
    pub memory: Option<Bytes>,
    /// The part of the working set that is page cache.
    pub cache: Bytes,
    /// The cores that it holds exclusively, which no borrower can use however idle they are.
    pub pinned_cpu: Millicores,
}

impl PodUsage {
    /// A measured pod with no page cache and no cores of its own.
    pub fn new(cpu: Millicores, memory: Bytes) -> Self {
        Self { cpu: Some(cpu), memory: Some(memory), ..Self::default() }
    }

    /// The memory that only ending the pod would free.
    pub(super) fn resident(&self) -> Option<Bytes> {
        self.memory.map(|memory| (memory - self.cache).max(Bytes(0)))
    }
}
