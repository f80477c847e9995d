//! What each NUMA zone has left: the hardware, set against what the kubelet has handed out.

use std::collections::BTreeSet;

use itertools::Itertools;
use plimsoll_api::crds::topology::{Cost, Zone, ZoneResource};
use plimsoll_core::object::CPU;
use plimsoll_core::quantity::Quantity;

use super::hardware::NumaZone;
use super::pod_resources::{Allocatable, ContainerResources, Devices, Memory};

/// The zones of a NodeResourceTopology.
///
/// The kubelet aligns CPUs and memory only under its static policies. Without them a pod in any zone draws on the whole
/// machine, so that is what each zone lists as available; a zone's own amount would refuse pods that the kubelet admits.
pub(super) fn describe(hardware: &[NumaZone], allocatable: &Allocatable, held: &[&ContainerResources]) -> Vec<Zone> {
    let name = |zone: &NumaZone| format!("node-{}", zone.id);
    let describe = |zone: &NumaZone| {
        let memory = zone.memory.iter().map(|(kind, &bytes)| {
            let whole = hardware.iter().filter_map(|zone| zone.memory.get(kind)).sum();
            resource(kind, bytes, free_memory(zone, kind, allocatable, held).unwrap_or((whole, whole)))
        });
        let whole = hardware.iter().map(|zone| zone.cpus.len() as i64).sum();
        let cpu = resource(CPU, zone.cpus.len() as i64, free_cpus(zone, allocatable, held).unwrap_or((whole, whole)));
        let costs = hardware.iter().zip(&zone.distances).map(|(to, &value)| Cost { name: name(to), value });
        Zone {
            name: name(zone),
            kind: "Node".to_owned(),
            costs: costs.collect(),
            resources: [cpu].into_iter().chain(memory).chain(devices(zone, allocatable, held)).collect(),
            ..Zone::default()
        }
    };
    hardware.iter().map(describe).collect()
}

fn resource(name: &str, capacity: i64, (allocatable, available): (i64, i64)) -> ZoneResource {
    let [capacity, allocatable, available] = [capacity, allocatable, available].map(Quantity::from_units);
    ZoneResource { name: name.to_owned(), capacity, allocatable, available }
}

/// The zone's allocatable and available CPUs, if the kubelet hands out any.
fn free_cpus(zone: &NumaZone, allocatable: &Allocatable, held: &[&ContainerResources]) -> Option<(i64, i64)> {
    let own: BTreeSet<_> = allocatable.cpu_ids.iter().filter(|cpu| zone.cpus.contains(cpu)).collect();
    let taken = held.iter().flat_map(|container| &container.cpu_ids).collect();
    (!allocatable.cpu_ids.is_empty()).then(|| (own.len() as i64, own.difference(&taken).count() as i64))
}

/// The zone's allocatable and available memory of one kind, if the kubelet hands out any.
fn free_memory(
    zone: &NumaZone,
    kind: &str,
    allocatable: &Allocatable,
    held: &[&ContainerResources],
) -> Option<(i64, i64)> {
    let here = |block: &&Memory| block.resource == kind && block.topology.includes(zone.id);
    let own: i64 = allocatable.memory.iter().filter(here).map(|block| block.bytes as i64).sum();
    // A block that spans zones closes them to any pod that wants a single one.
    let size = |block: &Memory| if block.topology.zones.len() > 1 { own } else { block.bytes as i64 };
    let taken: i64 = held.iter().flat_map(|container| &container.memory).filter(here).map(size).sum();
    (!allocatable.memory.is_empty()).then(|| (own, (own - taken).max(0)))
}

/// Devices whose plugin names no zone are not aligned, and not listed.
fn devices(zone: &NumaZone, allocatable: &Allocatable, held: &[&ContainerResources]) -> Vec<ZoneResource> {
    fn each(devices: &Devices) -> impl Iterator<Item = (&str, &str)> {
        devices.ids.iter().map(|id| (devices.resource.as_str(), id.as_str()))
    }
    let taken: BTreeSet<_> = held.iter().flat_map(|container| &container.devices).flat_map(each).collect();
    let here = allocatable.devices.iter().filter(|devices| devices.topology.includes(zone.id));
    let by_resource = here.flat_map(each).sorted().dedup().chunk_by(|&(resource, _)| resource);
    let tally = |(count, free), device| (count + 1, free + i64::from(!taken.contains(&device)));
    let counts = by_resource.into_iter().map(|(name, devices)| (name, devices.fold((0, 0), tally)));
    counts.map(|(name, counts)| resource(name, counts.0, counts)).collect()
}

#[cfg(test)]
mod tests {
    use super::super::pod_resources::{Affinity, ZoneId};
    use super::*;

    fn affinity(ids: &[i64]) -> Affinity {
        Affinity { zones: ids.iter().map(|&id| ZoneId { id }).collect() }
    }

    fn memory(bytes: u64, zones: &[i64]) -> Memory {
        Memory { resource: "memory".into(), bytes, topology: affinity(zones) }
    }

    fn gpu(id: &str, zones: &[i64]) -> Devices {
        Devices { resource: "gpu".into(), ids: vec![id.into()], topology: affinity(zones) }
    }

    /// For two zones of two CPUs and 100 bytes, each resource as `name available/allocatable/capacity`.
    fn summary(allocatable: &Allocatable, held: &ContainerResources) -> Vec<String> {
        let memory = || [("memory".to_owned(), 100)].into();
        let zone = |id| NumaZone { id, cpus: [2 * id, 2 * id + 1].into(), memory: memory(), distances: vec![10, 20] };
        let figures = |r: &ZoneResource| format!("{} {}/{}/{}", r.name, r.available, r.allocatable, r.capacity);
        let zones = describe(&[zone(0), zone(1)], allocatable, &[held]);
        zones.iter().map(|zone| zone.resources.iter().map(figures).join(", ")).collect()
    }

    #[test]
    fn what_containers_hold_comes_off_their_own_zone() {
        let allocatable = Allocatable {
            cpu_ids: vec![1, 2, 3],
            memory: vec![memory(80, &[0]), memory(100, &[1])],
            devices: vec![gpu("a", &[1]), gpu("b", &[1]), gpu("anywhere", &[])],
        };
        let mut held =
            ContainerResources { cpu_ids: vec![2], memory: vec![memory(30, &[1])], devices: vec![gpu("a", &[1])] };
        assert_eq!(
            summary(&allocatable, &held),
            ["cpu 1/1/2, memory 80/80/100", "cpu 1/2/2, memory 70/100/100, gpu 1/2/2"]
        );
        held.memory = vec![memory(120, &[0, 1])];
        assert!(summary(&allocatable, &held).iter().all(|zone| zone.contains("memory 0/")));
    }

    #[test]
    fn what_the_kubelet_does_not_align_is_not_limited_to_a_zone() {
        assert_eq!(
            summary(&Allocatable::default(), &ContainerResources::default()),
            ["cpu 4/4/2, memory 200/200/100"; 2]
        );
    }
}
