//! Turning the kernel's counters into samples of use.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use plimsoll_core::headroom::{NodeUsage, PodUsage};
use plimsoll_core::object::Name;
use plimsoll_core::units::{Bytes, Millicores};
use rustc_hash::FxHashMap;

use super::cgroups::{Cgroup, Kubepods, bytes, field, read_kernel_file};

/// Pressure below this in all pods together is below any useful threshold in each of them.
const NEGLIGIBLE_STALL: f64 = 0.005;

/// The shortest time over which CPU use means anything: a few of the kernel's quota periods.
pub(super) const MOMENT: Duration = Duration::from_millis(450);

/// When a sample is taken.
#[derive(Clone, Copy)]
pub(super) struct Sampling {
    pub(super) now: Instant,
    /// A sample taken sooner than this after the last repeats its CPU figures, which would otherwise be mostly noise.
    pub(super) shortest_interval: Duration,
}

/// Remembers CPU counters from one sample to the next.
pub(super) struct Meter {
    root: Cgroup,
    procfs: PathBuf,
    node: NodeRate,
    /// The node's again, over a much shorter time.
    recent: NodeRate,
    pods: FxHashMap<Name, Rate>,
}

impl Meter {
    pub(super) fn new(cgroup_root: &Path, procfs: &Path) -> Self {
        let (root, procfs) = (Cgroup(cgroup_root.into()), procfs.into());
        Self { root, procfs, node: NodeRate::default(), recent: NodeRate::default(), pods: FxHashMap::default() }
    }

    /// Samples every pod that has a cgroup.
    pub(super) fn pods(&mut self, at: Sampling, cgroups: &FxHashMap<Name, Cgroup>) -> FxHashMap<Name, PodUsage> {
        self.pods.retain(|uid, _| cgroups.contains_key(uid));
        let sample = |(uid, cgroup): (&Name, &Cgroup)| {
            let cpu = self.pods.entry(uid.clone()).or_default().update(at, cgroup.cpu_time());
            let (memory, cache) = cgroup.memory().unzip();
            (uid.clone(), PodUsage { cpu, memory, cache: cache.unwrap_or_default(), ..PodUsage::default() })
        };
        cgroups.iter().map(sample).collect()
    }

    /// Samples the whole node, and the stalls of the worst-off among `services`.
    pub(super) fn node(
        &mut self,
        at: Sampling,
        surge: Option<Millicores>,
        kubepods: &Kubepods,
        services: &[&Cgroup],
    ) -> NodeUsage {
        let [cpu_stall, memory_stall] = ["cpu.pressure", "memory.pressure"].map(|file| {
            let stalled = if kubepods.0.stall(file) < NEGLIGIBLE_STALL { &[] } else { services };
            stalled.iter().map(|service| service.stall(file)).fold(0.0, f64::max)
        });
        let (memory, free_memory) = self.memory().unzip();
        let watermark = read_kernel_file(&self.procfs.join("sys/vm/watermark_scale_factor"));
        NodeUsage {
            cpu: self.node.update(at, &self.root, &self.procfs),
            surging_cpu: surge,
            memory,
            free_memory: free_memory.unwrap_or_default(),
            watermark_scale_factor: watermark.and_then(|text| text.trim().parse().ok()).unwrap_or_default(),
            cpu_stall,
            memory_stall,
        }
    }

    /// The node's CPU use over the last moment. This is cheap enough to ask several times a second.
    pub(super) fn cpu(&mut self, now: Instant) -> Option<Millicores> {
        self.recent.update(Sampling { now, shortest_interval: MOMENT }, &self.root, &self.procfs)
    }

    /// The node's memory in use and its free memory. This is cheap enough to ask several times a second.
    pub(super) fn memory(&self) -> Option<(Bytes, Bytes)> {
        let meminfo = read_kernel_file(&self.procfs.join("meminfo"))?;
        let amount = |key| field::<u64>(&meminfo, key)?.checked_mul(1024);
        let used = amount("MemTotal:")?.checked_sub(amount("MemAvailable:")?)?;
        Some((bytes(used)?, bytes(amount("MemFree:")?)?))
    }
}

/// A virtual machine's kernel charges nobody for the time that its host takes, so what was not idle counts as used too.
#[derive(Default)]
struct NodeRate {
    charged: Rate,
    idle: Rate,
    used: Option<Millicores>,
}

impl NodeRate {
    fn update(&mut self, at: Sampling, root: &Cgroup, procfs: &Path) -> Option<Millicores> {
        if self.charged.is_due(at) {
            let (cpus, idle_time) = read_kernel_file(&procfs.join("stat")).and_then(|stat| idleness(&stat)).unzip();
            let not_idle = cpus.zip(self.idle.update(at, idle_time)).map(|(cpus, idle)| cpus - idle);
            self.used =
                self.charged.update(at, root.cpu_time()).map(|charged| charged.max(not_idle.unwrap_or_default()));
        }
        self.used
    }
}

/// The CPUs in `/proc/stat`, and the time that they have all spent idle or waiting for I/O.
fn idleness(stat: &str) -> Option<(Millicores, Duration)> {
    const TICK_MILLIS: u64 = 10;
    let mut lines = stat.lines().take_while(|line| line.starts_with("cpu"));
    let ticks = lines.next()?.split_whitespace().skip(4).take(2).map(|ticks| ticks.parse::<u64>().ok());
    let millis = ticks.map(|ticks| ticks?.checked_mul(TICK_MILLIS).map(Duration::from_millis));
    Some((Millicores(1000 * lines.count() as i64), millis.sum::<Option<Duration>>()?))
}

#[derive(Default)]
struct Rate {
    reading: Option<(Instant, Duration)>,
    mean: Option<Millicores>,
}

impl Rate {
    fn is_due(&self, at: Sampling) -> bool {
        self.reading.is_none_or(|(then, _)| at.now - then >= at.shortest_interval)
    }

    fn update(&mut self, at: Sampling, cpu_time: Option<Duration>) -> Option<Millicores> {
        if self.is_due(at) {
            // A counter that went backwards belongs to a cgroup that was made anew.
            self.mean = self.reading.zip(cpu_time).and_then(|((then, before), after)| {
                Some(Millicores::from_cores(after.checked_sub(before)?.div_duration_f64(at.now - then)))
            });
            self.reading = cpu_time.map(|time| (at.now, time));
        }
        self.mean
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_testkit::{CgroupDriver, FakeHost};

    use super::*;

    fn sampling(now: Instant) -> Sampling {
        Sampling { now, shortest_interval: Duration::from_secs(1) }
    }

    #[test]
    fn a_rate_needs_two_readings_far_enough_apart_on_one_counter() {
        let (start, mut rate) = (Instant::now(), Rate::default());
        let mut read = |at, used| {
            let [at, used] = [at, used].map(Duration::from_millis);
            rate.update(sampling(start + at), Some(used)).map(|mean| mean.0)
        };
        assert_eq!(
            [read(0, 100), read(2000, 1100), read(2100, 1500), read(4000, 0)],
            [None, Some(500), Some(500), None]
        );
    }

    #[test]
    fn time_that_the_host_took_is_not_free_to_lend() {
        let (host, start) = (FakeHost::new(CgroupDriver::Cgroupfs), Instant::now());
        let mut meter = Meter::new(&host.cgroup_root(), &host.procfs());
        let used = [0, 1].map(|second| {
            let stat = format!("cpu  0 0 0 {} 0 0\ncpu0 0\ncpu1 0\nintr 0\n", 25 * second);
            std::fs::write(host.procfs().join("stat"), stat).unwrap();
            std::fs::write(host.cgroup_root().join("cpu.stat"), format!("usage_usec {}\n", 1_000_000 * second))
                .unwrap();
            meter.cpu(start + Duration::from_secs(second))
        });
        assert_eq!(used, [None, Some(Millicores(1750))]);
    }

    #[test]
    fn only_the_stalls_of_services_count() {
        let host = FakeHost::new(CgroupDriver::Cgroupfs);
        host.add_pod("web", "Burstable").set_stall("cpu", 25.0);
        host.add_pod("job", "BestEffort").set_stall("cpu", 90.0);
        host.kubepods().set_stall("cpu", 90.0);
        host.set_memory_used(1 << 30);
        let kubepods = Kubepods::open(&host.cgroup_root()).unwrap();
        let mut meter = Meter::new(&host.cgroup_root(), &host.procfs());
        let usage = meter.node(sampling(Instant::now()), None, &kubepods, &[&kubepods.pods()["web"]]);
        assert_eq!((usage.cpu_stall, usage.memory_stall, usage.memory), (0.25, 0.0, Some(Bytes::gib(1))));
    }

    #[test]
    fn no_contents_of_a_kernel_file_give_a_panic_or_a_figure_below_zero() {
        let host = FakeHost::new(CgroupDriver::Cgroupfs);
        let (pod, kubepods) = (host.add_pod("web", "Burstable"), Kubepods::open(&host.cgroup_root()).unwrap());
        let mut meter = Meter::new(&host.cgroup_root(), &host.procfs());
        let words = ["", "0", "-1", "max", "NaN", "inf", "é", "9223372036854775807", "-9223372036854775808"];
        for (step, (one, other)) in itertools::iproduct!(words, words).enumerate() {
            pod.write("cpu.stat", &format!("usage_usec {other}"));
            pod.write("memory.current", one);
            pod.write("memory.stat", &format!("inactive_file {other}\nactive_file {other}\n"));
            pod.write("cpu.pressure", &format!("some avg10={one} "));
            host.kubepods().set_stall("cpu", 90.0);
            let meminfo = format!("MemTotal: {one} kB\nMemAvailable: {other} kB\nMemFree: {other} kB\n");
            std::fs::write(host.procfs().join("meminfo"), meminfo).unwrap();

            let (now, cgroups) = (sampling(Instant::now() + Duration::from_secs(step as u64)), kubepods.pods());
            let (pods, node) = (meter.pods(now, &cgroups), meter.node(now, None, &kubepods, &[&cgroups["web"]]));
            let amounts = [pods["web"].memory, Some(pods["web"].cache), node.memory, Some(node.free_memory)];
            assert!(amounts.iter().flatten().all(|amount| amount.0 >= 0), "{one} {other}: {amounts:?}");
            assert!((0.0..=1.0).contains(&node.cpu_stall), "{one}");
        }
    }
}
