//! Volumes, and the objects that say where they can be used.

use super::{Meta, Name, NodeSelector, ObjectKey, Operator, Pod, Selector};
use crate::units::Bytes;

/// A volume of a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    /// Its name within the pod.
    pub name: Name,
    /// Where it comes from.
    pub source: VolumeSource,
}

/// Where a pod's volume comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VolumeSource {
    /// The PersistentVolumeClaim of this name.
    Claim(Name),
    /// A claim that is made for the pod from this template, and deleted with it.
    Ephemeral(Box<VolumeTraits>),
    /// A disk named in the pod itself.
    Disk(Box<Disk>),
    /// A `hostPath`, or an `emptyDir` that is not in memory: data that stays behind when the pod moves.
    Local,
}

impl Pod {
    /// The claims that the pod mounts, each with the volume that refers to it.
    pub fn claims(&self) -> impl Iterator<Item = (ObjectKey, &Volume)> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Claim(name) => Some((self.key().sibling(name.clone()), volume)),
            VolumeSource::Ephemeral(_) => {
                Some((self.key().sibling(format!("{}-{}", self.key().name, volume.name)), volume))
            }
            VolumeSource::Disk(_) | VolumeSource::Local => None,
        })
    }
}

/// An in-tree disk that a pod names directly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    /// Two pods on one node clash if their disks share any of these.
    pub identities: Vec<Name>,
    /// Whether it may share a node with other such mounts of the same disk.
    pub shareable: bool,
    /// The CSI volume that it has been migrated to.
    pub csi: Option<CsiVolume>,
}

/// A volume as its CSI driver knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CsiVolume {
    /// The driver's name.
    pub driver: Name,
    /// The driver's name for the volume.
    pub handle: Name,
}

/// What a claim asks for, or a volume offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeTraits {
    /// The StorageClass. `None` is a claim that leaves it to the default; an empty name is no class.
    pub class: Option<Name>,
    /// The size.
    pub size: Bytes,
    /// Such as `ReadWriteOnce`.
    pub access_modes: Vec<Name>,
    /// `volumeMode: Block`.
    pub block: bool,
    /// `volumeAttributesClassName`, or empty.
    pub attributes_class: Name,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    /// Namespace, name and owner.
    pub meta: Meta,
    /// What it asks for.
    pub wants: VolumeTraits,
    /// The labels that its volume must have.
    pub selector: Selector,
    /// `spec.volumeName`.
    pub volume: Option<Name>,
    /// Whether the volume controller has completed the binding.
    pub bound: bool,
    /// Whether its volume has disappeared.
    pub lost: bool,
    /// The node for which a volume is being provisioned.
    pub selected_node: Option<Name>,
    /// The version read, so that a write based on it fails if the claim has changed since.
    pub resource_version: Name,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PersistentVolume {
    /// Name and labels.
    pub meta: Meta,
    /// What it offers.
    pub offers: VolumeTraits,
    /// The nodes that can reach it; `None` is all.
    pub nodes: Option<NodeSelector>,
    /// The claim that it is bound to or reserved for, with that claim's uid if the reference has one.
    pub claimed_by: Option<(ObjectKey, Name)>,
    /// Whether its phase is `Available`.
    pub available: bool,
    /// Its CSI identity, native or migrated.
    pub csi: Option<CsiVolume>,
    /// The version read, so that a write based on it fails if the volume has changed since.
    pub resource_version: Name,
}

impl PersistentVolume {
    /// The one host that can reach it, if it is on a node's own disk. Local drivers name the host by labels of their own.
    pub(crate) fn only_host(&self) -> Option<&Name> {
        let [term] = &self.nodes.as_ref()?.0[..] else { return None };
        let names_host = |key: &str| {
            ["hostname", "node", "nodename", "name"].iter().any(|it| key.rsplit(['/', '.']).next() == Some(it))
        };
        let mut requirements = term.labels.requirements().iter().chain(term.name.requirements());
        requirements.find_map(|it| match &it.values[..] {
            [host] if it.operator == Operator::In && names_host(&it.key) => Some(host),
            _ => None,
        })
    }
}

/// A StorageClass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    /// Its name.
    pub meta: Meta,
    /// The driver that makes its volumes; `None` if they are made by hand.
    pub provisioner: Option<Name>,
    /// `volumeBindingMode: WaitForFirstConsumer`.
    pub waits_for_consumer: bool,
    /// Where it can provision; `None` is everywhere.
    pub allowed_topologies: Option<NodeSelector>,
    /// Whether claims that name no class get this one.
    pub default: bool,
}

/// A CSIStorageCapacity: what a class can still provision for some nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageCapacity {
    /// Namespace and name.
    pub meta: Meta,
    /// The StorageClass.
    pub class: Name,
    /// The nodes that it holds for.
    pub nodes: Selector,
    /// The largest volume that can be made.
    pub largest: Bytes,
}

/// A CSIDriver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiDriver {
    /// The driver's name.
    pub meta: Meta,
    /// Whether it publishes [`StorageCapacity`] objects.
    pub reports_capacity: bool,
    /// `preventPodSchedulingIfMissing`: pods with its volumes go only to nodes on which it has registered.
    pub must_be_installed: bool,
}

/// A CSINode, named after its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    /// The node's name.
    pub meta: Meta,
    /// How many volumes each installed driver can attach; [`Self::UNLIMITED`] if it does not say.
    pub limits: Vec<(Name, u32)>,
}

impl CsiNode {
    /// The limit of a driver that has none.
    pub const UNLIMITED: u32 = u32::MAX;
}

/// A VolumeAttachment: a volume that takes up one of a node's slots, whether or not a pod there uses it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeAttachment {
    /// Its name.
    pub meta: Meta,
    /// The node's name.
    pub node: Name,
    /// The PersistentVolume's name.
    pub volume: Option<Name>,
}
