//! Kubernetes objects, reduced to the fields that Plimsoll decides on.
//!
//! These are plain values with the API server's defaults already applied. Build them with `..Default::default()`,
//! since later releases add fields.

mod admission;
mod affinity;
mod budget;
mod caution;
mod devices;
pub(crate) mod draining;
mod elastic_quota;
mod gang;
mod heap;
mod labels;
mod lineage;
mod locality;
mod meta;
mod node;
pub(crate) mod offer;
pub(crate) mod per_resource;
mod placement_policy;
mod pod;
mod pod_group;
mod provisioning;
mod queue;
pub(crate) mod replica_rules;
mod resource_claim;
pub(crate) mod resource_quota;
mod resources;
pub(crate) mod scaler;
pub(crate) mod scaler_metrics;
pub(crate) mod scaler_policy;
pub(crate) mod scaler_spec;
mod size;
mod storage;
mod topology;
mod workload;

pub use admission::{LimitRange, Limits, PriorityClass, RuntimeClass};
pub use affinity::{
    NodeConstraints, NodeSelector, NodeTerm, PodAffinity, PodAffinityKind, PodTerm, PreferredNodes, SpreadConstraint,
};
pub use budget::{BudgetRule, DisruptionBudget, Share};
pub use caution::{Caution, InvalidCaution};
pub(crate) use devices::is_accelerator;
pub use devices::{
    Attribute, Capacity, Counters, Device, DeviceClass, DeviceTaintRule, PoolId, Preparation, Reach, RequestPolicy,
    ResourceSlice,
};
pub use elastic_quota::ElasticQuota;
pub use gang::{
    BatchCondition, BatchStatus, GangTerms, Kai, Membership, Native, NativeWorkload, Part, Preemptibility, Queueing,
    Volcano,
};
pub use heap::{Heap, Runtime};
pub use labels::{Labels, Operator, Requirement, Selector};
pub(crate) use lineage::Lineage;
pub(crate) use locality::MODEL_LABELS;
pub use locality::{HyperNode, Level, Locality, NameMatch, NetworkLevels};
pub use meta::{Meta, Name, ObjectKey, Owner};
#[doc(hidden)]
pub use node::{ARCH_LABEL, CLOUD_GROUP_LABELS, OS_LABEL, REGION_LABEL};
pub use node::{HOSTNAME_LABEL, Image, Node, POOL_LABEL, Taint, TaintEffect, Threshold, Toleration, ZONE_LABEL};
pub use placement_policy::{DELETION_COST_ANNOTATION, PlacementPolicy, TargetSize};
pub use pod::{
    Container, ContainerKind, ContainerStatus, HostPort, Phase, Pod, PodSpec, PodStatus, QosClass, Resize, Unscheduled,
};
pub(crate) use pod_group::{API_VERSION, LEGACY_API_VERSION};
pub use pod_group::{FinishedMember, Legacy, PodGroup, PodGroupPhase, PodGroupStatus};
pub use provisioning::{NamedTemplate, ProvisioningRequest};
pub use queue::Queue;
pub use resource_claim::{
    AllocatedDevice, Allocation, ClaimSpec, Consumer, DeviceConstraint, DeviceRequest, MadeClaims, PodClaim,
    RequestNames, ResourceClaim, ResourceClaimTemplate,
};
pub(crate) use resources::is_extended;
pub use resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Requirements, ResourceList, Resources};
pub use size::PodSize;
pub use storage::{
    CsiDriver, CsiNode, CsiVolume, Disk, PersistentVolume, StorageCapacity, StorageClass, Volume, VolumeAttachment,
    VolumeClaim, VolumeSource, VolumeTraits,
};
pub use topology::{NodeTopology, Zone, ZoneResource};
pub use workload::{Namespace, PodTemplate, Service, Workload, WorkloadKind, WorkloadStatus};

/// Declares [`Object`] and [`Kind`] from one list, so that the two cannot drift apart.
macro_rules! objects {
    (@unwrap $kind:ident, $type:ty) => {
        impl TryFrom<Object> for $type {
            type Error = Kind;

            fn try_from(object: Object) -> Result<Self, Kind> {
                match object {
                    Object::$kind(object) => Ok(object),
                    other => Err(other.kind()),
                }
            }
        }
    };
    ($($kind:ident($type:ty),)*) => {
        /// Any object that the core knows.
        #[derive(Clone, Debug, derive_more::From)]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "an object is in this wrapper only on its way into the model")]
        pub enum Object {
            $(#[doc = concat!("A ", stringify!($kind), ".")] $kind($type),)*
            /// Anything that makes pods from a template.
            Workload(Workload),
        }

        /// The kind of an [`Object`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $(#[doc = concat!("A ", stringify!($kind), ".")] $kind,)*
            /// Anything that makes pods from a template.
            Workload(WorkloadKind),
        }

        $(objects!(@unwrap $kind, $type);)*
        objects!(@unwrap Workload, Workload);

        impl Object {
            /// Which kind of object this is.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                    Self::Workload(workload) => Kind::Workload(workload.kind),
                }
            }

            /// The object's metadata.
            pub fn meta(&self) -> &Meta {
                match self {
                    $(Self::$kind(object) => &object.meta,)*
                    Self::Workload(workload) => &workload.meta,
                }
            }
        }
    };
}

objects! {
    Pod(Pod),
    Node(Node),
    Namespace(Namespace),
    Service(Service),
    DisruptionBudget(DisruptionBudget),

    PriorityClass(PriorityClass),
    RuntimeClass(RuntimeClass),
    LimitRange(LimitRange),

    HybridScaler(scaler::HybridScaler),
    HorizontalPodAutoscaler(scaler::HorizontalPodAutoscaler),
    VerticalPodAutoscaler(scaler::VerticalPodAutoscaler),
    ScaledObject(scaler::ScaledObject),
    ResourceQuota(resource_quota::ResourceQuota),

    Claim(VolumeClaim),
    PersistentVolume(PersistentVolume),
    StorageClass(StorageClass),
    StorageCapacity(StorageCapacity),
    CsiDriver(CsiDriver),
    CsiNode(CsiNode),
    VolumeAttachment(VolumeAttachment),

    DeviceClass(DeviceClass),
    ResourceSlice(ResourceSlice),
    DeviceTaintRule(DeviceTaintRule),
    ResourceClaim(ResourceClaim),
    ResourceClaimTemplate(ResourceClaimTemplate),

    PodGroup(PodGroup),
    LegacyPodGroup(Legacy<PodGroup>),
    FinishedMember(FinishedMember),
    ElasticQuota(ElasticQuota),
    LegacyElasticQuota(Legacy<ElasticQuota>),
    NodeTopology(NodeTopology),
    PlacementPolicy(PlacementPolicy),

    VolcanoPodGroup(Volcano<PodGroup>),
    VolcanoQueue(Volcano<Queue>),
    HyperNode(HyperNode),
    KaiPodGroup(Kai<PodGroup>),
    KaiQueue(Kai<Queue>),
    NetworkLevels(NetworkLevels),
    NativePodGroup(Native<PodGroup>),
    NativeWorkload(NativeWorkload),
    ProvisioningRequest(ProvisioningRequest),
    NamedTemplate(NamedTemplate),
}

/// A PersistentVolumeClaim.
#[deprecated(note = "renamed to `VolumeClaim`")]
pub type Claim = VolumeClaim;
