//! Measured usage, as the drivers report it and as one scaler reads it.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::{MINUTE, Seconds, since};
use crate::object::per_resource::Resource;
use crate::object::{Container, Name, ObjectKey, Phase, Pod, Requirements};
use crate::units::{Bytes, Millicores};

/// An older sample counts as missing.
const STALE_AFTER: Seconds = 5 * MINUTE;
/// For this long, the CPU that an unready pod uses is put down to starting up and not to load.
const START_UP: Seconds = 5 * MINUTE;
/// From this share of its CPU limit upwards, a container probably wants more than it gets.
const THROTTLED_SHARE: f64 = 0.9;

/// The latest usage of every pod that could be measured. Each one starts a round of decisions.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By pod.
    pub pods: FxHashMap<ObjectKey, PodUsage>,
    /// Why the source could not be read, if it could not.
    pub failure: Option<String>,
}

/// Which [`Usage`] the scalers need.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsageWanted {
    /// The shortest interval of any scaler, or zero while one has a spec that no round has seen.
    pub every: SignedDuration,
    /// The namespaces that have scalers.
    pub namespaces: Vec<Name>,
}

/// What one pod uses.
#[derive(Clone, Debug, Default)]
pub struct PodUsage {
    /// When it was measured.
    pub at: Timestamp,
    /// Its running containers.
    pub containers: SmallVec<[ContainerUsage; 1]>,
}

/// What one container uses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerUsage {
    /// The container's name.
    pub name: Name,
    /// Averaged over a minute or so.
    pub cpu: Millicores,
    /// The working set.
    pub memory: Bytes,
}

/// What one container of a workload used in the past.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerHistory {
    /// The container's name.
    pub name: Name,
    /// Oldest first: the CPU of all replicas together, and the memory of the one that used most.
    pub samples: Vec<(Timestamp, Millicores, Bytes)>,
}

/// The usage of one workload's pods, put together.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub(super) containers: Vec<ContainerReading>,
    /// Pods whose usage is counted.
    pub(super) measured: u32,
    /// Pods that run and may be carrying load, but are not counted.
    pub(super) unmeasured: u32,
    /// Pods that can carry load.
    pub(super) serving: u32,
}

/// One container's part of a [`Reading`], in millicores and bytes.
#[derive(Debug, Default)]
pub(super) struct ContainerReading {
    pub(super) name: Name,
    pub(super) cpu: f64,
    pub(super) busiest_cpu: f64,
    pub(super) throttled: bool,
    pub(super) memory: f64,
    pub(super) most_memory: f64,
}

impl Reading {
    pub(super) fn of(now: Seconds, pods: &[&Pod], usage: &Usage) -> Self {
        let mut reading = Self::default();
        let any_ready = pods.iter().any(|pod| pod.status.ready_since.is_some());
        for pod in pods.iter().filter(|pod| pod.status.phase == Phase::Running) {
            let started = pod.status.started.map(Timestamp::as_second);
            let is_young = started.is_some_and(|started| since(started, now) < START_UP);
            let is_starting = any_ready && is_young && pod.status.ready_since.is_none();
            let sample = usage.pods.get(pod.key()).filter(|sample| {
                // A sample from before the pod started is that of an earlier pod with the same name.
                let at = sample.at.as_second();
                since(at, now) <= STALE_AFTER && started <= Some(at) && covers(sample, pod)
            });
            reading.serving += u32::from(!is_starting);
            match sample {
                Some(sample) if !is_starting => reading.add(pod, sample),
                _ => reading.unmeasured += 1,
            }
        }
        reading
    }

    /// Whether enough is known to shrink anything. A large workload always has a few pods too new to measure.
    pub(super) fn is_complete(&self) -> bool {
        self.measured > 0 && self.unmeasured * 20 <= self.measured
    }

    fn add(&mut self, pod: &Pod, sample: &PodUsage) {
        self.measured += 1;
        for container in pod.spec.running_containers() {
            let Some(used) = sample.containers.iter().find(|used| used.name == container.name) else { continue };
            let (cpu, memory) = (used.cpu.0.max(0) as f64, used.memory.0.max(0) as f64);
            let limit = Resource::Cpu.of(&in_force(pod, container).limits).filter(|limit| *limit > 0);
            let total = self.container(&container.name);
            total.cpu += cpu;
            total.busiest_cpu = total.busiest_cpu.max(cpu);
            total.throttled |= limit.is_some_and(|limit| cpu >= THROTTLED_SHARE * limit as f64);
            total.memory += memory;
            total.most_memory = total.most_memory.max(memory);
        }
    }

    fn container(&mut self, name: &Name) -> &mut ContainerReading {
        let index = self.containers.iter().position(|known| known.name == *name).unwrap_or_else(|| {
            self.containers.push(ContainerReading { name: name.clone(), ..ContainerReading::default() });
            self.containers.len() - 1
        });
        &mut self.containers[index]
    }
}

fn covers(sample: &PodUsage, pod: &Pod) -> bool {
    pod.spec.running_containers().all(|container| sample.containers.iter().any(|used| used.name == container.name))
}

/// The resources that the container runs with, which lag behind its spec during a resize.
pub(super) fn in_force<'a>(pod: &'a Pod, container: &'a Container) -> &'a Requirements {
    let status = pod.status.containers.iter().find(|status| status.name == container.name);
    status.and_then(|status| status.applied.as_ref()).unwrap_or(&container.resources)
}
