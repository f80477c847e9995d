//! The machine's NUMA zones, as sysfs shows them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use itertools::Itertools;
use plimsoll_core::object::MEMORY;
use plimsoll_core::units::Bytes;

use crate::agent::cgroups::{field, read_kernel_file};

#[derive(Debug, PartialEq)]
pub(super) struct NumaZone {
    pub(super) id: i64,
    pub(super) cpus: BTreeSet<i64>,
    /// Bytes of `memory`, and of each size of huge pages that it has, by resource name.
    pub(super) memory: BTreeMap<String, i64>,
    /// To every zone, in the order of their ids.
    pub(super) distances: Vec<i64>,
}

/// The zones in the order of their ids.
pub(super) fn zones(sysfs: &Path) -> io::Result<Vec<NumaZone>> {
    numbered(&sysfs.join("devices/system/node"), "node", "")?.map(|(id, folder)| zone(id, &folder)).collect()
}

fn zone(id: i64, folder: &Path) -> io::Result<NumaZone> {
    let total = field(&fs::read_to_string(folder.join("meminfo"))?, &format!("Node {id} MemTotal:"));
    let huge_pages = numbered(&folder.join("hugepages"), "hugepages-", "kB").into_iter().flatten();
    let huge_pages = huge_pages.filter_map(|(kib, folder)| {
        let count: i64 = read_kernel_file(&folder.join("nr_hugepages"))?.trim().parse().ok()?;
        (count > 0).then(|| (format!("hugepages-{}", Bytes(kib << 10)), count * (kib << 10)))
    });
    Ok(NumaZone {
        id,
        cpus: numbered(folder, "cpu", "")?.map(|(cpu, _)| cpu).collect(),
        memory: huge_pages.chain(total.map(|kib: i64| (MEMORY.to_owned(), kib << 10))).collect(),
        distances: fs::read_to_string(folder.join("distance"))?.split_whitespace().flat_map(str::parse).collect(),
    })
}

/// The entries of a folder that are named by a number between `prefix` and `suffix`, in the order of that number.
fn numbered(folder: &Path, prefix: &str, suffix: &str) -> io::Result<impl Iterator<Item = (i64, PathBuf)> + use<>> {
    let number =
        |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok();
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| Some((number(&entry)?, entry.path()))).sorted())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_come_in_numeric_order_with_the_huge_pages_that_they_have() {
        let sysfs = tempfile::tempdir().unwrap();
        for id in [10, 2] {
            for (file, contents) in [
                ("meminfo", format!("Node {id} MemTotal:        1048576 kB\n")),
                ("distance", "10 21\n".to_owned()),
                ("cpulist", format!("{id}\n")),
                (&format!("cpu{id}/online"), "1\n".to_owned()),
                ("hugepages/hugepages-2048kB/nr_hugepages", "4\n".to_owned()),
                ("hugepages/hugepages-1048576kB/nr_hugepages", "0\n".to_owned()),
            ] {
                let path = sysfs.path().join(format!("devices/system/node/node{id}/{file}"));
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, contents)).unwrap();
            }
        }
        let memory = BTreeMap::from([("memory".to_owned(), 1 << 30), ("hugepages-2Mi".to_owned(), 8 << 20)]);
        let expected =
            [2, 10].map(|id| NumaZone { id, cpus: [id].into(), memory: memory.clone(), distances: vec![10, 21] });
        assert_eq!(zones(sysfs.path()).unwrap(), expected);
    }
}
