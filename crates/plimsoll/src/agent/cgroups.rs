//! The kubelet's cgroup v2 tree, in the layout of either cgroup driver.
//!
//! Pods come and go while the tree is read, so a cgroup that has vanished is never an error.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use plimsoll_core::headroom::Confinement;
use plimsoll_core::object::Name;
use plimsoll_core::units::Bytes;
use rustc_hash::FxHashMap;

const CPU_PERIOD_MICROS: i64 = 100_000;
const PAGE: i64 = 4096;

/// Why nothing can be lent on this node.
#[derive(Debug, thiserror::Error)]
pub(super) enum CgroupError {
    #[error("{} is not a cgroup v2 hierarchy, and cgroup v1 is not supported", .0.display())]
    NotV2(PathBuf),
    #[error("there is no kubepods cgroup under {}; --cgroup-root must be the node's own hierarchy", .0.display())]
    NoKubepods(PathBuf),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

/// The cgroup that holds every pod.
#[derive(Debug)]
pub(super) struct Kubepods(pub(super) Cgroup);

impl Kubepods {
    /// Finds it under `root`, and checks that limits can be written there.
    pub(super) fn open(root: &Path) -> Result<Self, CgroupError> {
        if !root.join("cgroup.controllers").exists() {
            return Err(CgroupError::NotV2(root.into()));
        }
        // A kubelet with a `cgroupRoot`, as in kind, keeps it one level down.
        let mut candidates = children(root).chain(children(root).flat_map(|(_, parent)| children(&parent)));
        let (_, path) =
            candidates.find(|(name, _)| name == "kubepods").ok_or_else(|| CgroupError::NoKubepods(root.into()))?;
        for file in ["cpu.max", "memory.max"].map(|name| path.join(name)) {
            File::options().write(true).open(&file).map_err(|error| CgroupError::Write(file, error))?;
        }
        Ok(Self(Cgroup(path)))
    }

    /// Each pod's cgroup, by the pod's uid.
    pub(super) fn pods(&self) -> FxHashMap<Name, Cgroup> {
        let pod = |(name, path): (String, PathBuf)| Some((name.strip_prefix("pod")?.into(), Cgroup(path)));
        let mut pods = FxHashMap::default();
        for (name, path) in children(&self.0.0) {
            match name.as_str() {
                "burstable" | "besteffort" => pods.extend(children(&path).filter_map(pod)),
                _ => pods.extend(pod((name, path))),
            }
        }
        pods
    }
}

/// A cgroup's children, each with the name that the cgroupfs driver would give it.
fn children(parent: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        // systemd joins a slice's ancestors to its name with dashes, so a uid's own dashes become underscores.
        let slice = name.strip_suffix(".slice").and_then(|slice| slice.rsplit('-').next());
        Some((slice.map_or_else(|| name.clone(), |slice| slice.replace('_', "-")), entry.path()))
    })
}

/// One cgroup's folder.
#[derive(Debug)]
pub(super) struct Cgroup(pub(super) PathBuf);

impl Cgroup {
    /// The CPU time that it has used since it was made.
    pub(super) fn cpu_time(&self) -> Option<Duration> {
        field(&self.read("cpu.stat")?, "usage_usec").map(Duration::from_micros)
    }

    /// Its working set, and the part of that which is page cache.
    pub(super) fn memory(&self) -> Option<(Bytes, Bytes)> {
        let current: u64 = self.read("memory.current")?.trim().parse().ok()?;
        let stat = self.read("memory.stat")?;
        let working_set = current.saturating_sub(field(&stat, "inactive_file")?);
        Some((bytes(working_set)?, bytes(working_set.min(field(&stat, "active_file")?))?))
    }

    /// The share of the last ten seconds in which some task waited; zero if the kernel does not track pressure.
    pub(super) fn stall(&self, pressure_file: &str) -> f64 {
        let percent = |text: String| text.strip_prefix("some avg10=")?.split(' ').next()?.parse::<f64>().ok();
        self.read(pressure_file).and_then(percent).filter(|percent| (0.0..=100.0).contains(percent)).unwrap_or_default()
            / 100.0
    }

    /// Applies a borrower's limits. They are checked every time, because systemd puts its own back when it reloads.
    pub(super) fn confine(&self, limits: &Confinement) -> Result<(), CgroupError> {
        if limits.idle {
            // `cpu.idle` came with Linux 5.15. Before that, the least weight is the nearest thing.
            self.set(if self.0.join("cpu.idle").exists() { "cpu.idle" } else { "cpu.weight" }, "1")?;
        }
        if let Some(cpu) = limits.cpu {
            self.set("cpu.max", &format!("{} {CPU_PERIOD_MICROS}", cpu.0 * CPU_PERIOD_MICROS / 1000))?;
        }
        if limits.kill {
            self.write("cgroup.kill", "1")?;
        }
        limits.memory.map_or(Ok(()), |memory| self.set("memory.max", &(memory.0 / PAGE * PAGE).to_string()))
    }

    fn read(&self, file: &str) -> Option<String> {
        read_kernel_file(&self.0.join(file))
    }

    fn set(&self, file: &str, value: &str) -> Result<(), CgroupError> {
        if self.read(file).is_some_and(|current| current.trim() == value) { Ok(()) } else { self.write(file, value) }
    }

    fn write(&self, file: &str, value: &str) -> Result<(), CgroupError> {
        let path = self.0.join(file);
        match File::options()
            .write(true)
            .truncate(true)
            .open(&path)
            .and_then(|mut file| file.write_all(value.as_bytes()))
        {
            Err(error) if self.0.exists() => Err(CgroupError::Write(path, error)),
            _ => Ok(()),
        }
    }
}

/// Reads a file of procfs, sysfs or cgroupfs. These report no size, which would make `fs::read_to_string` grope for one.
pub(super) fn read_kernel_file(path: &Path) -> Option<String> {
    let mut text = String::with_capacity(4096);
    File::open(path).ok()?.take(1 << 20).read_to_string(&mut text).ok()?;
    Some(text)
}

/// `None` for more memory than any machine has, which would overflow the sums that it goes into.
pub(super) fn bytes(amount: u64) -> Option<Bytes> {
    (amount < 1 << 50).then_some(Bytes(amount as i64))
}

/// The word after `key` on the first line that starts with it.
pub(super) fn field<T: FromStr>(text: &str, key: &str) -> Option<T> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use plimsoll_testkit::{CgroupDriver, FakeHost};

    use super::*;

    const UIDS: [&str; 3] = ["0a-1b", "2c-3d", "4e-5f"];

    #[test]
    fn pods_of_every_class_are_found_under_either_driver() {
        for driver in [CgroupDriver::Cgroupfs, CgroupDriver::Systemd] {
            let host = FakeHost::new(driver);
            for (uid, class) in UIDS.into_iter().zip(["Guaranteed", "Burstable", "BestEffort"]) {
                host.add_pod(uid, class).set_memory(300, 100, 50);
            }
            let pods = Kubepods::open(&host.cgroup_root()).unwrap().pods();
            assert_eq!(pods.keys().sorted().collect_vec(), UIDS);
            assert!(pods.values().all(|pod| pod.memory() == Some((Bytes(400), Bytes(100)))));
        }
    }

    #[test]
    fn cgroup_v1_and_a_tree_that_cannot_be_written_are_named_as_the_cause() {
        let host = FakeHost::new(CgroupDriver::Cgroupfs);
        let cause = || Kubepods::open(&host.cgroup_root()).unwrap_err().to_string();
        // No permission stops root, but nobody can write to a folder.
        let limit = host.cgroup_root().join("kubepods/memory.max");
        fs::remove_file(&limit).and_then(|()| fs::create_dir(&limit)).unwrap();
        assert!(cause().starts_with(&format!("cannot write {}", limit.display())));
        fs::remove_dir_all(host.cgroup_root().join("kubepods")).unwrap();
        assert!(cause().contains("no kubepods cgroup"));
        fs::remove_file(host.cgroup_root().join("cgroup.controllers")).unwrap();
        assert!(cause().contains("cgroup v1 is not supported"));
    }

    #[test]
    fn a_cgroup_that_has_vanished_is_unmeasured_and_no_error() {
        let host = FakeHost::new(CgroupDriver::Systemd);
        host.add_pod("0a-1b", "BestEffort");
        let pods = Kubepods::open(&host.cgroup_root()).unwrap().pods();
        let cgroup = &pods["0a-1b"];
        fs::remove_file(cgroup.0.join("cpu.max")).unwrap();
        assert!(cgroup.set("cpu.max", "1000 100000").is_err());
        fs::remove_dir_all(&cgroup.0).unwrap();
        assert!(cgroup.set("cpu.max", "1000 100000").is_ok());
        assert_eq!((cgroup.cpu_time(), cgroup.memory(), cgroup.stall("cpu.pressure")), (None, None, 0.0));
    }
}
