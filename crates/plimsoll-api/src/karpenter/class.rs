//! What a node class says of the machines: their zones, their disk, and what the kubelet keeps for itself.

use plimsoll_core::object::{EPHEMERAL_STORAGE, Name, PODS, ResourceList, Resources};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

use super::pool::ClassRef;
use crate::InvalidField;
use crate::decode::decode_value;
use crate::machines::InstanceType;
use crate::wire::Within;

const DEFAULT_DISK: Bytes = Bytes::gib(20);

/// The fields of EC2NodeClass and AKSNodeClass together. A class that was not found has the defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeClass {
    spec: Spec,
    pub status: Status,
    #[serde(skip)]
    eviction_threshold: Option<Threshold>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    kubelet: Kubelet,
    max_pods: Option<Within<1>>,
    ami_family: Name,
    ami_selector_terms: Vec<ImageTerm>,
    block_device_mappings: Vec<BlockDevice>,
    #[serde(rename = "osDiskSizeGB")]
    os_disk_size_gb: Option<Within<1>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kubelet {
    max_pods: Option<Within<0>>,
    pods_per_core: Option<Within<0>>,
    kube_reserved: ResourceList,
    system_reserved: ResourceList,
    eviction_hard: BTreeMap<Name, Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageTerm {
    alias: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BlockDevice {
    root_volume: bool,
    ebs: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    volume_size: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub subnets: Vec<Subnet>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Subnet {
    pub zone: Name,
    #[serde(rename = "zoneID")]
    pub zone_id: Option<Name>,
}

#[derive(Clone, Copy)]
enum Threshold {
    Share(f64),
    Amount(Bytes),
}

impl NodeClass {
    pub(super) fn find(reference: &ClassRef, classes: &[Value]) -> Result<Self, InvalidField> {
        let is_meant = |it: &&Value| it["kind"] == *reference.kind && it["metadata"]["name"] == *reference.name;
        let read = classes.iter().rfind(is_meant).map_or(Ok(Self::default()), Self::read);
        let within = |error| format!("{} {}: {error}", reference.kind, reference.name);
        read.map_err(|error| InvalidField::new("spec.template.spec.nodeClassRef", within(error)))
    }

    fn read(written: &Value) -> Result<Self, InvalidField> {
        let mut class: Self = decode_value(written.clone())?;
        let threshold = |text: &Name| match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Threshold::Share),
            None => text.parse().ok().map(|amount: Quantity| Threshold::Amount(Bytes(amount.units().max(0)))),
        };
        if let Some(text) = class.spec.kubelet.eviction_hard.get("memory.available") {
            let invalid = || InvalidField::new("spec.kubelet.evictionHard", "expected a quantity or a percentage");
            class.eviction_threshold = Some(threshold(text).ok_or_else(invalid)?);
        }
        Ok(class)
    }

    /// The capacity and the allocatable resources of a machine of this class.
    pub(super) fn size(&self, shape: &InstanceType) -> (Resources, Resources) {
        let (kubelet, default_pods) = (&self.spec.kubelet, shape.capacity.get(PODS));
        let given = |number: Option<Within<0>>| number.map(|it| i64::from(it.0)).filter(|number| *number > 0);
        let pods = given(kubelet.max_pods).or(self.spec.max_pods.map(|it| it.0.into())).unwrap_or(default_pods);
        let pods = given(kubelet.pods_per_core).map_or(pods, |each| pods.min(each * shape.capacity.cpu.0 / 1000));

        let (default_cpu, default_memory, default_threshold) = shape.default_reservations(default_pods);
        let by_pods = shape.default_reservations(if self.is_bottlerocket() { pods } else { default_pods }).1;
        let threshold = match self.eviction_threshold {
            // The kubelet takes 100% to mean that the signal is off.
            Some(Threshold::Share(100.0)) => Bytes(0),
            Some(Threshold::Share(percent)) => Bytes((shape.capacity.memory.0 as f64 * percent / 100.0).ceil() as i64),
            Some(Threshold::Amount(amount)) => amount,
            None => default_threshold,
        };
        let (kube, system) = (&kubelet.kube_reserved, &kubelet.system_reserved);
        let cpu = [kube.cpu().unwrap_or(default_cpu), system.cpu().unwrap_or_default()];
        let memory = [kube.memory().unwrap_or(by_pods), system.memory().unwrap_or_default(), threshold];
        let cpu = cpu.iter().fold((shape.allocatable.cpu + default_cpu).0, |left, it| left.saturating_sub(it.0));
        let unreserved = shape.allocatable.memory + default_memory + default_threshold;
        let memory = memory.iter().fold(unreserved.0, |left, it| left.saturating_sub(it.0));

        let disk = self.disk().0;
        let mut allocatable = shape.allocatable.clone().with(PODS, pods);
        (allocatable.cpu, allocatable.memory) = (Millicores(cpu.max(0)), Bytes(memory.max(0)));
        allocatable.set(EPHEMERAL_STORAGE, (disk / 10 * 9 - Bytes::gib(1).0).max(1));
        (shape.capacity.clone().with(PODS, pods).with(EPHEMERAL_STORAGE, disk), allocatable)
    }

    fn is_bottlerocket(&self) -> bool {
        self.spec.ami_family == "Bottlerocket"
            || self.spec.ami_selector_terms.iter().any(|term| term.alias.starts_with("bottlerocket@"))
    }

    /// The volume that holds the pods' scratch space. Bottlerocket has one of its own for that, after the system's.
    fn disk(&self) -> Bytes {
        let devices = &self.spec.block_device_mappings;
        let usual = if self.is_bottlerocket() { devices.last() } else { devices.first() };
        let size = devices.iter().find(|device| device.root_volume).or(usual).and_then(|it| it.ebs.volume_size);
        let on_azure = self.spec.os_disk_size_gb.map(|size| Bytes(i64::from(size.0) * 1_000_000_000));
        size.map(|size| Bytes(size.units().max(0))).or(on_azure).unwrap_or(DEFAULT_DISK)
    }
}
