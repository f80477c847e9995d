//! A node's cgroup tree and `/proc`, as plain files in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

const MEMORY_KIB: u64 = 32 << 20;

/// How a kubelet names its cgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupDriver {
    /// `kubepods/burstable/pod<uid>`
    Cgroupfs,
    /// `kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod<uid>.slice`
    Systemd,
}

/// The files that the agent reads and writes, for a machine the size of a default [`node`](crate::node).
/// Nothing enforces what is written to them.
pub struct FakeHost {
    driver: CgroupDriver,
    dir: TempDir,
}

impl FakeHost {
    /// An idle machine with no pods.
    pub fn new(driver: CgroupDriver) -> Self {
        let host = Self { driver, dir: TempDir::with_prefix("host-").expect("a temporary folder") };
        for cgroup in [host.cgroup(&[]), host.kubepods(), host.cgroup(&["kubepods", "besteffort"])] {
            cgroup.create();
        }
        fs::create_dir(host.procfs()).expect("a folder");
        host.set_memory_used(0);
        host
    }

    /// Stands for `/sys/fs/cgroup`.
    pub fn cgroup_root(&self) -> PathBuf {
        self.dir.path().join("cgroup")
    }

    /// Stands for `/proc`.
    pub fn procfs(&self) -> PathBuf {
        self.dir.path().join("proc")
    }

    /// The flags that keep `plimsoll agent` inside this folder.
    pub fn flags(&self) -> [String; 5] {
        [
            ("cgroup-root", self.cgroup_root()),
            ("procfs", self.procfs()),
            ("sysfs", self.dir.path().join("sys")),
            ("podresources-socket", self.dir.path().join("kubelet.sock")),
            ("kubelet-config-file", self.dir.path().join("kubelet.yaml")),
        ]
        .map(|(flag, path)| format!("--{flag}={}", path.display()))
    }

    /// The cgroup of all pods.
    pub fn kubepods(&self) -> FakeCgroup {
        self.cgroup(&["kubepods"])
    }

    /// The cgroup that has these ancestors and this name under the cgroupfs driver.
    pub fn cgroup(&self, lineage: &[&str]) -> FakeCgroup {
        let folder = |depth: usize| match self.driver {
            CgroupDriver::Cgroupfs => lineage[depth].to_owned(),
            CgroupDriver::Systemd => {
                let parts: Vec<_> = lineage[..=depth].iter().map(|part| part.replace('-', "_")).collect();
                format!("{}.slice", parts.join("-"))
            }
        };
        FakeCgroup((0..lineage.len()).fold(self.cgroup_root(), |path, depth| path.join(folder(depth))))
    }

    /// Makes the idle cgroup of a pod with this `status.qosClass`.
    pub fn add_pod(&self, uid: &str, qos_class: &str) -> FakeCgroup {
        let (class, name) = (qos_class.to_lowercase(), format!("pod{uid}"));
        let lineage: Vec<_> = ["kubepods", &class, &name].into_iter().filter(|part| *part != "guaranteed").collect();
        let cgroup = self.cgroup(&lineage);
        cgroup.create();
        cgroup
    }

    /// Sets how many bytes the whole machine uses.
    pub fn set_memory_used(&self, bytes: u64) {
        let free = MEMORY_KIB - (bytes >> 10);
        let meminfo =
            format!("MemTotal:       {MEMORY_KIB} kB\nMemFree:        {free} kB\nMemAvailable:   {free} kB\n");
        replace(&self.procfs().join("meminfo"), &meminfo);
    }
}

/// One cgroup of a [`FakeHost`].
pub struct FakeCgroup(PathBuf);

impl FakeCgroup {
    /// The contents of one of its files.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).expect("a cgroup file").trim().to_owned()
    }

    /// Replaces one of its files.
    pub fn write(&self, file: &str, contents: &str) {
        replace(&self.0.join(file), contents);
    }

    /// Sets the CPU time that it has used in all.
    pub fn set_cpu_time(&self, time: Duration) {
        self.write("cpu.stat", &format!("usage_usec {0}\nuser_usec {0}\nsystem_usec 0\n", time.as_micros()));
    }

    /// Sets its bytes of anonymous memory, and of active and inactive page cache.
    pub fn set_memory(&self, anonymous: u64, active: u64, inactive: u64) {
        self.write("memory.stat", &format!("anon {anonymous}\ninactive_file {inactive}\nactive_file {active}\n"));
        self.write("memory.current", &format!("{}\n", anonymous + active + inactive));
    }

    /// Sets the percentage of time in which it waits for `cpu` or `memory`.
    pub fn set_stall(&self, resource: &str, percent: f64) {
        let line = |kind| format!("{kind} avg10={percent:.2} avg60=0.00 avg300=0.00 total=0\n");
        self.write(&format!("{resource}.pressure"), &(line("some") + &line("full")));
    }

    fn create(&self) {
        fs::create_dir_all(&self.0).expect("a cgroup folder");
        for (file, contents) in [
            ("cgroup.controllers", "cpu memory\n"),
            ("cgroup.kill", ""),
            ("cpu.idle", "0\n"),
            ("cpu.max", "max 100000\n"),
            ("memory.max", "max\n"),
        ] {
            self.write(file, contents);
        }
        self.set_cpu_time(Duration::ZERO);
        self.set_memory(0, 0, 0);
        self.set_stall("cpu", 0.0);
        self.set_stall("memory", 0.0);
    }
}

/// A reader sees the old contents or the new, never a part, as with the kernel's files.
fn replace(path: &Path, contents: &str) {
    let draft = path.with_added_extension("new");
    fs::write(&draft, contents).and_then(|()| fs::rename(draft, path)).expect("a writable temporary folder");
}
