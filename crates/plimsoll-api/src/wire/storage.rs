//! Claims, volumes, classes and the CSI objects.

use plimsoll_core::object::{
    self, CsiVolume, Meta, Name, NodeTerm, Object, ObjectKey, Operator, Requirement, ResourceList, VolumeClaim,
    VolumeTraits,
};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Bytes;
use serde::Deserialize;

use super::meta::Metadata;
use super::selector::{LabelSelector, NodeSelector};
use super::volume::{Volume, migrated_provisioner};
use super::{Specified, given};

/// What claims and volumes both state in their spec.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    storage_class_name: Option<Name>,
    access_modes: Vec<Name>,
    volume_mode: Name,
    volume_attributes_class_name: Name,
}

impl Terms {
    fn traits(&self, metadata: &Metadata, amounts: &ResourceList) -> VolumeTraits {
        let annotated = metadata.annotations.get("volume.beta.kubernetes.io/storage-class");
        VolumeTraits {
            class: annotated.or(self.storage_class_name.as_ref()).cloned(),
            size: Bytes(amounts.get("storage").map_or(0, Quantity::units)),
            access_modes: self.access_modes.clone(),
            block: self.volume_mode == "Block",
            attributes_class: self.volume_attributes_class_name.clone(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PersistentVolumeClaim {
    metadata: Metadata,
    spec: ClaimSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(flatten)]
    terms: Terms,
    resources: object::Requirements,
    selector: LabelSelector,
    volume_name: Name,
}

impl PersistentVolumeClaim {
    pub(super) fn wants(&self) -> VolumeTraits {
        self.spec.terms.traits(&self.metadata, &self.spec.resources.requests)
    }
}

impl From<PersistentVolumeClaim> for Object {
    fn from(wire: PersistentVolumeClaim) -> Self {
        Self::Claim(wire.into())
    }
}

impl From<PersistentVolumeClaim> for VolumeClaim {
    fn from(wire: PersistentVolumeClaim) -> Self {
        let annotations = &wire.metadata.annotations;
        Self {
            wants: wire.wants(),
            selector: wire.spec.selector.into(),
            // A manifest that names its volume would be bound as soon as it was applied.
            bound: !wire.spec.volume_name.is_empty()
                && (annotations.get("pv.kubernetes.io/bind-completed").is_some() || wire.status.phase.is_none()),
            volume: given(wire.spec.volume_name),
            lost: wire.status.phase.is_some_and(|phase| phase == "Lost"),
            selected_node: annotations.get("volume.kubernetes.io/selected-node").cloned(),
            resource_version: wire.metadata.resource_version.clone(),
            meta: wire.metadata.into(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PersistentVolume {
    metadata: Metadata,
    spec: VolumeSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    #[serde(flatten)]
    terms: Terms,
    #[serde(flatten)]
    in_tree: Volume,
    capacity: ResourceList,
    claim_ref: Option<ClaimReference>,
    node_affinity: VolumeAffinity,
    csi: Option<CsiSource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimReference {
    namespace: Name,
    name: Name,
    uid: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiSource {
    driver: Name,
    volume_handle: Name,
}

impl From<PersistentVolume> for Object {
    fn from(PersistentVolume { metadata, spec, status }: PersistentVolume) -> Self {
        let native = spec.csi.map(|csi| CsiVolume { driver: csi.driver, handle: csi.volume_handle });
        Self::from(object::PersistentVolume {
            offers: spec.terms.traits(&metadata, &spec.capacity),
            nodes: spec.node_affinity.required.map(Into::into),
            claimed_by: spec.claim_ref.map(|claim| (ObjectKey::new(claim.namespace, claim.name), claim.uid)),
            // A manifest has no phase, and would become available as soon as it was applied.
            available: status.phase.is_none_or(|phase| phase == "Available"),
            csi: native.or_else(|| spec.in_tree.migrated()),
            resource_version: metadata.resource_version.clone(),
            meta: metadata.into(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StorageClass {
    metadata: Metadata,
    provisioner: Name,
    volume_binding_mode: BindingMode,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Default, Deserialize, PartialEq)]
enum BindingMode {
    #[default]
    Immediate,
    WaitForFirstConsumer,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize)]
struct TopologyLabel {
    key: Name,
    values: Vec<Name>,
}

impl From<StorageClass> for Object {
    fn from(wire: StorageClass) -> Self {
        let term = |term: TopologyTerm| {
            let one_of = |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
            NodeTerm { labels: term.match_label_expressions.into_iter().map(one_of).collect(), ..NodeTerm::default() }
        };
        let terms: Vec<_> = wire.allowed_topologies.into_iter().map(term).collect();
        Self::from(object::StorageClass {
            provisioner: given(wire.provisioner)
                .filter(|name| name != "kubernetes.io/no-provisioner")
                .map(migrated_provisioner),
            waits_for_consumer: wire.volume_binding_mode == BindingMode::WaitForFirstConsumer,
            allowed_topologies: (!terms.is_empty()).then_some(object::NodeSelector(terms)),
            default: wire.metadata.annotations.has("storageclass.kubernetes.io/is-default-class", "true"),
            meta: wire.metadata.into(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiStorageCapacity {
    metadata: Metadata,
    storage_class_name: Name,
    node_topology: Option<LabelSelector>,
    capacity: Quantity,
    maximum_volume_size: Option<Quantity>,
}

impl From<CsiStorageCapacity> for Object {
    fn from(wire: CsiStorageCapacity) -> Self {
        Self::from(object::StorageCapacity {
            meta: wire.metadata.into(),
            class: wire.storage_class_name,
            nodes: LabelSelector::or_nothing(wire.node_topology),
            largest: Bytes(wire.maximum_volume_size.unwrap_or(wire.capacity).units()),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiDriver {
    storage_capacity: bool,
    prevent_pod_scheduling_if_missing: bool,
}

impl From<Specified<CsiDriver>> for Object {
    fn from(wire: Specified<CsiDriver>) -> Self {
        Self::from(object::CsiDriver {
            meta: wire.metadata.into(),
            reports_capacity: wire.spec.storage_capacity,
            must_be_installed: wire.spec.prevent_pod_scheduling_if_missing,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct CsiNode {
    drivers: Vec<CsiNodeDriver>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsiNodeDriver {
    name: Name,
    allocatable: VolumeSlots,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeSlots {
    count: Option<u32>,
}

impl From<Specified<CsiNode>> for Object {
    fn from(wire: Specified<CsiNode>) -> Self {
        let limit =
            |driver: CsiNodeDriver| (driver.name, driver.allocatable.count.unwrap_or(object::CsiNode::UNLIMITED));
        let limits = wire.spec.drivers.into_iter().map(limit);
        object::CsiNode { meta: wire.metadata.into(), limits: limits.collect() }.into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VolumeAttachment {
    node_name: Name,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Name>,
}

impl From<Specified<VolumeAttachment>> for Object {
    fn from(Specified { metadata, spec }: Specified<VolumeAttachment>) -> Self {
        let meta = Meta::from(metadata);
        object::VolumeAttachment { meta, node: spec.node_name, volume: spec.source.persistent_volume_name }.into()
    }
}
