//! Measured usage, as the drivers report it and as one scaler reads it.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::RangeInclusive;

use super::clock::{MINUTE, Seconds, since};
use crate::object::per_resource::PerResource;
use crate::object::{Container, Name, ObjectKey, Phase, Pod, Requirements};
use crate::units::{Bytes, Millicores};

/// An older sample counts as missing.
const STALE_AFTER: Seconds = 5 * MINUTE;
/// For this long, the CPU that an unready pod uses is put down to starting up and not to load.
const START_UP: Seconds = 5 * MINUTE;
/// From this share of its CPU limit upwards, a container probably wants more than it gets.
const THROTTLED_SHARE: f64 = 0.9;
/// What such a container is taken to want, as a multiple of its use: the least, and the most that throttling can show.
pub(super) const HIDDEN_BY_A_LIMIT: RangeInclusive<f64> = 1.5..=4.0;
/// The most for one that waits for a busy node's CPUs.
const HIDDEN_BY_A_NODE: f64 = 2.0;

/// The latest usage of every pod that could be measured. Each one starts a round of decisions.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By pod.
    pub pods: FxHashMap<ObjectKey, PodUsage>,
    /// Why the source could not be read, if it could not.
    pub failure: Option<String>,
}

impl Usage {
    pub(super) fn fresh(&self, now: Seconds, pod: &Pod) -> Option<&PodUsage> {
        self.pods.get(pod.key()).filter(|sample| {
            // A sample from before the pod started is that of an earlier pod with the same name.
            let at = sample.at.as_second();
            since(at, now) <= STALE_AFTER && pod.status.started.map(Timestamp::as_second) <= Some(at)
        })
    }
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

/// How much of the last minute or so one container was held back, in shares from 0 to 1. What is not known is 0.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Contention {
    /// The pod.
    pub pod: ObjectKey,
    /// The container's name.
    pub container: Name,
    /// The CFS periods in which it met its CPU limit.
    pub throttled: f64,
    /// The time in which some task waited for a CPU.
    pub cpu_pressure: f64,
    /// The time in which some task waited for memory to be reclaimed.
    pub memory_pressure: f64,
}

impl Contention {
    /// A smaller share is usual in a healthy container and counts as none, so drivers need not report it.
    pub const HARMLESS: f64 = 0.25;
}

/// All that was measured for one round.
#[derive(Clone, Copy)]
pub(super) struct Samples<'a> {
    pub(super) usage: &'a Usage,
    pub(super) contention: &'a FxHashMap<ObjectKey, Vec<Contention>>,
}

/// What one container of a workload used in the past.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerHistory {
    /// The container's name.
    pub name: Name,
    /// Oldest first: the CPU of all replicas together, and the memory of the one that used most. For a DaemonSet,
    /// a Job or a CronJob, the CPU too is that of the busiest pod.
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
    /// The CPU of each container of a pod that is starting.
    pub(super) starting: Vec<(Name, f64)>,
}

/// One container's part of a [`Reading`], in millicores and bytes.
#[derive(Clone, Debug, Default)]
pub(super) struct ContainerReading {
    pub(super) name: Name,
    pub(super) cpu: f64,
    pub(super) busiest_cpu: f64,
    /// What `cpu` would be if no limit or neighbour held a pod back.
    pub(super) unhindered_cpu: f64,
    /// Whether a pod uses all that its limit allows.
    pub(super) at_limit: bool,
    /// A limit that a pod's bursts meet, though its mean use does not.
    pub(super) throttled_by: f64,
    pub(super) lacks_memory: bool,
    pub(super) memory: f64,
    pub(super) most_memory: f64,
}

impl Reading {
    pub(super) fn of(now: Seconds, pods: &[&Pod], samples: Samples) -> Self {
        let mut reading = Self::default();
        let any_ready = pods.iter().any(|pod| pod.status.ready_since.is_some());
        for pod in pods.iter().filter(|pod| pod.status.phase == Phase::Running) {
            let started = pod.status.started.map(Timestamp::as_second);
            let is_young = started.is_some_and(|started| since(started, now) < START_UP);
            let is_starting = any_ready && is_young && pod.status.ready_since.is_none();
            let sample = samples.usage.fresh(now, pod).filter(|sample| covers(sample, pod));
            reading.serving += u32::from(!is_starting);
            if let Some(sample) = sample.filter(|_| is_young && pod.status.ready_since.is_none()) {
                reading.starting.extend(sample.containers.iter().map(|used| (used.name.clone(), used.cpu.0 as f64)));
            }
            match sample {
                Some(sample) if !is_starting => {
                    reading.add(pod, sample, samples.contention.get(pod.key()).map_or(&[], Vec::as_slice))
                }
                _ => reading.unmeasured += 1,
            }
        }
        reading
    }

    /// Whether enough is known to shrink anything. A large workload always has a few pods too new to measure.
    pub(super) fn is_complete(&self) -> bool {
        self.measured > 0 && self.unmeasured * 20 <= self.measured
    }

    /// What the mean pod uses.
    pub(super) fn mean(&self) -> Option<(Millicores, Bytes)> {
        let pods = f64::from(Some(self.measured).filter(|measured| *measured > 0)?);
        let (cpu, memory) =
            self.containers.iter().fold((0.0, 0.0), |(cpu, memory), it| (cpu + it.cpu, memory + it.memory));
        Some((Millicores((cpu / pods) as i64), Bytes((memory / pods) as i64)))
    }

    /// The same as if the busiest pod were the only one, for pods that share no load.
    pub(super) fn of_busiest(&self) -> Self {
        let busiest = |all: &ContainerReading| ContainerReading {
            cpu: all.busiest_cpu,
            unhindered_cpu: (all.busiest_cpu + all.unhindered_cpu - all.cpu)
                .min(HIDDEN_BY_A_LIMIT.end() * all.busiest_cpu),
            memory: all.most_memory,
            ..all.clone()
        };
        Self {
            containers: self.containers.iter().map(busiest).collect(),
            measured: self.measured.min(1),
            unmeasured: u32::from(self.unmeasured > 0 && !self.is_complete()),
            serving: 1,
            starting: self.starting.clone(),
        }
    }

    fn add(&mut self, pod: &Pod, sample: &PodUsage, contention: &[Contention]) {
        self.measured += 1;
        for container in pod.spec.running_containers() {
            let Some(used) = sample.containers.iter().find(|used| used.name == container.name) else { continue };
            let (cpu, memory) = (used.cpu.0.max(0) as f64, used.memory.0.max(0) as f64);
            let size = in_force(pod, container);
            let (request, limit) = (PerResource::of(&size.requests).cpu, PerResource::of(&size.limits).cpu);
            let share = |of: fn(&Contention) -> f64| {
                let shares = contention.iter().filter(|it| it.container == container.name).map(of);
                shares.filter(|share| *share >= Contention::HARMLESS).fold(0.0, f64::max).min(1.0)
            };
            let (throttled, at_limit) = (share(|it| it.throttled), limit > 0.0 && cpu >= THROTTLED_SHARE * limit);
            // Throttling counts as pressure too, and a container within its request has its share of the node.
            let growth = if at_limit {
                (1.0 - throttled).recip().clamp(*HIDDEN_BY_A_LIMIT.start(), *HIDDEN_BY_A_LIMIT.end())
            } else if throttled == 0.0 && cpu >= THROTTLED_SHARE * request {
                (1.0 - share(|it| it.cpu_pressure)).recip().min(HIDDEN_BY_A_NODE)
            } else {
                1.0
            };
            let total = self.container(&container.name);
            total.cpu += cpu;
            total.busiest_cpu = total.busiest_cpu.max(cpu);
            total.unhindered_cpu += growth * cpu;
            total.at_limit |= at_limit;
            if throttled > 0.0 && !at_limit {
                total.throttled_by = total.throttled_by.max(limit);
            }
            total.lacks_memory |= share(|it| it.memory_pressure) > 0.0;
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
