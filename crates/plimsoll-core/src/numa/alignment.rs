//! The single-numa-node policy: every container, or the whole pod, must find all it needs in one zone.

use crate::object::{
    CPU, ContainerKind, EPHEMERAL_STORAGE, MEMORY, NodeTopology, PodSize, PodSpec, QosClass, Resources, Zone,
    is_extended,
};

/// What a pod asks of a node's zones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ZoneRequest {
    pub(crate) guaranteed: bool,
    pub(super) pod: Resources,
    pub(super) containers: Vec<(ContainerKind, Resources)>,
}

/// The part of a pod for which no zone has room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    Pod,
    Container(ContainerKind),
}

/// Whether the kubelet pins this resource for Guaranteed pods only.
fn is_shared_unless_guaranteed(resource: &str) -> bool {
    resource == CPU || resource == MEMORY || resource.starts_with("hugepages-")
}

impl ZoneRequest {
    /// `None` for a pod that the kubelet ties to no zone.
    pub(crate) fn of(spec: &PodSpec) -> Option<Self> {
        let guaranteed = spec.qos_class() == QosClass::Guaranteed;
        let is_pinned = |name: &str| guaranteed || !(is_shared_unless_guaranteed(name) || name == EPHEMERAL_STORAGE);
        let mut requested = spec.containers.iter().flat_map(|container| container.resources.requests.iter());
        if !guaranteed && !requested.any(|(name, _)| is_pinned(name)) {
            return None;
        }
        let pinned = |requests: Resources| {
            let kept = requests.iter().filter(|(name, _)| is_pinned(name));
            kept.fold(Resources::default(), |all, (name, amount)| all.with(name, amount))
        };
        let containers = spec.containers.iter().map(|each| (each.kind, pinned((&each.resources.requests).into())));
        Some(Self { guaranteed, pod: pinned(PodSize::of_spec(spec).requests), containers: containers.collect() })
    }

    /// Whether the pod gets something to itself: whole CPUs, memory, or a device that the zones list.
    pub(crate) fn is_exclusive(&self, topology: &NodeTopology) -> bool {
        let running = self.containers.iter().filter(|(kind, _)| *kind != ContainerKind::Init);
        running.flat_map(|(_, requests)| requests.iter()).any(|(name, amount)| match name {
            CPU => amount % 1000 == 0,
            _ => is_shared_unless_guaranteed(name) || (is_extended(name) && is_listed(&topology.zones, name)),
        })
    }

    /// The requests of a pod that has one container and asks for CPU and memory, and nothing else.
    pub(crate) fn as_cpu_and_memory(&self) -> Option<&Resources> {
        let is_sole = matches!(self.containers.as_slice(), [(ContainerKind::App, only)] if *only == self.pod);
        (is_sole && self.pod.iter().map(|(name, _)| name).eq([CPU, MEMORY])).then_some(&self.pod)
    }

    /// Orders pods from small to large.
    pub(crate) fn size(&self) -> impl Ord + use<> {
        (self.pod.cpu, self.pod.memory)
    }

    /// Why the kubelet would refuse the pod.
    pub(crate) fn misfit(&self, pod_scope: bool, zones: &[Zone], allocatable: &Resources) -> Option<Misfit> {
        match self.containers.as_slice() {
            _ if pod_scope => choose(zones, &self.pod, allocatable).is_none().then_some(Misfit::Pod),
            [(kind, only)] => choose(zones, only, allocatable).is_none().then_some(Misfit::Container(*kind)),
            _ => self.admit(pod_scope, &mut zones.to_vec(), allocatable).err(),
        }
    }

    /// Takes the pod's resources out of the zones that the kubelet would choose. On a misfit, the containers that
    /// came before it stay taken.
    pub(crate) fn admit(&self, pod_scope: bool, zones: &mut [Zone], allocatable: &Resources) -> Result<(), Misfit> {
        if pod_scope {
            let zone = choose(zones, &self.pod, allocatable).ok_or(Misfit::Pod)?;
            zones[zone].take(&self.pod);
            return Ok(());
        }
        for (kind, requests) in &self.containers {
            let zone = choose(zones, requests, allocatable).ok_or(Misfit::Container(*kind))?;
            if *kind != ContainerKind::Init {
                zones[zone].take(requests);
            }
        }
        Ok(())
    }

    /// Takes the pod's resources out of every zone, for when it is not known which the kubelet chose.
    pub(crate) fn take_everywhere(&self, zones: &mut [Zone]) {
        zones.iter_mut().for_each(|zone| zone.take(&self.pod));
    }
}

/// The first zone with room for all of `requests`.
fn choose(zones: &[Zone], requests: &Resources, allocatable: &Resources) -> Option<usize> {
    let always_present = |name| matches!(name, CPU | MEMORY | EPHEMERAL_STORAGE);
    if requests.iter().any(|(name, _)| !always_present(name) && allocatable.get(name) == 0) {
        return None;
    }
    let of_the_host =
        |name| (is_extended(name) || matches!(name, EPHEMERAL_STORAGE | "storage")) && !is_listed(zones, name);
    zones.iter().position(|zone| {
        requests
            .iter()
            .all(|(name, amount)| zone.available(name).is_some_and(|free| free >= amount) || of_the_host(name))
    })
}

pub(super) fn is_listed(zones: &[Zone], resource: &str) -> bool {
    zones.iter().any(|zone| zone.available(resource).is_some())
}

impl Zone {
    /// `None` if the zone does not list the resource.
    pub(crate) fn available(&self, resource: &str) -> Option<i64> {
        self.resources.iter().find(|listed| listed.name == resource).map(|listed| listed.available)
    }

    pub(super) fn take(&mut self, requests: &Resources) {
        for resource in &mut self.resources {
            resource.available = resource.available.saturating_sub(requests.get(&resource.name)).max(0);
        }
    }
}
