//! The table of the kinds that Plimsoll reads, from files or from an API server.

use plimsoll_core::object::{Kind, Legacy, Meta, Node, Object, ObjectKey, WorkloadKind};
use plimsoll_core::scheduling::Profiles;
use plimsoll_core::scheduling::plugins::{CapacityScheduling, Coscheduling, GangScheduling, PlacementPolicies};
use plimsoll_core::workloads::HybridScaler;
use serde::de::DeserializeOwned;

use crate::batch::{SCHEDULER_NAMES, kai, kueue, native, volcano};
use crate::crds::{elastic_quota, placement_policy, pod_group, topology};
use crate::decode::{InvalidField, decode};
use crate::wire::autoscaling::{self, Autoscaler};
use crate::wire::selector::LabelMap;
use crate::wire::workload::{self, Workload};
use crate::wire::{Specified, devices, node, pod, policy, resource_claim, storage};

/// One kind of object in one API group.
#[derive(Debug)]
pub struct Resource {
    /// What it is in the core.
    pub kind: Kind,
    /// Its `kind` field.
    pub name: &'static str,
    /// Its name in URLs and RBAC rules.
    pub plural: &'static str,
    /// The `apiVersion`s that can be read, preferred first.
    pub api_versions: &'static [&'static str],
    /// Whether its objects have a namespace.
    pub(crate) namespaced: bool,
    /// Whether placing existing pods depends on it. The scheduler alone watches nothing else.
    pub scheduling: bool,
    /// The plugin that reads it. It is not watched unless a profile has that plugin.
    pub plugin: Option<&'static str>,
    /// If there are any, it is read only where a profile has one of these names.
    pub profile_names: &'static [&'static str],
    /// The query parameters that choose which of its objects are read, each followed by `&`.
    pub selector: &'static str,
    /// Its plural, or something longer where another row has the same.
    pub title: &'static str,
    decode: Decoder,
}

type Decoder = fn(&str) -> Result<Object, InvalidField>;

fn via<W: DeserializeOwned + Into<Object>>(json: &str) -> Result<Object, InvalidField> {
    decode::<W>(json).map(Into::into)
}

macro_rules! workload {
    ($kind:ident, $plural:literal $(, $selector:ty)?) => {{
        const KIND: WorkloadKind = WorkloadKind::$kind;
        let decode = |json: &str| decode::<Workload<$($selector)?>>(json).map(|wire| wire.into_object(KIND));
        Resource::new(Kind::Workload(KIND), KIND.name(), $plural, const { &[KIND.api_version()] }, decode)
    }};
}

macro_rules! finished {
    () => {
        "fieldSelector=status.phase!%3DPending,status.phase!%3DRunning,status.phase!%3DUnknown"
    };
}

/// The pods that the row for pods leaves out, as far as a PodGroup's status counts them.
macro_rules! finished_members {
    ($label:literal) => {{
        let selector = concat!(finished!(), "&labelSelector=", $label, "&");
        let pods = Resource::new(Kind::FinishedMember, "Pod", "pods", CORE, pod_group::read_finished_member);
        pods.selecting(selector).read_by(Coscheduling::NAME).titled(concat!("finished pods labelled ", $label))
    }};
}

const SIG: &[&str] = &["scheduling.x-k8s.io/v1alpha1"];
const OLD_SIG: &[&str] = &["scheduling.sigs.k8s.io/v1alpha1"];
const VOLCANO: &[&str] = &["scheduling.volcano.sh/v1beta1"];
const NATIVE_VERSIONS: [&str; 3] =
    ["scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"];
const CORE: &[&str] = &["v1"];
const DEVICES: &[&str] = &["resource.k8s.io/v1"];
const STORAGE: &[&str] = &["storage.k8s.io/v1"];

/// Every kind that is read.
#[rustfmt::skip]
pub static RESOURCES: &[Resource] = &[
    Resource::new(Kind::Node, "Node", "nodes", CORE, via::<node::Node>).global(),
    // A finished pod takes no room, and is then reported as deleted.
    Resource::new(Kind::Pod, "Pod", "pods", CORE, via::<pod::Pod>).selecting("fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed&"),
    Resource::new(Kind::Namespace, "Namespace", "namespaces", CORE, via::<workload::Namespace>).global(),
    Resource::new(Kind::Service, "Service", "services", CORE, via::<workload::Service>),
    Resource::new(Kind::DisruptionBudget, "PodDisruptionBudget", "poddisruptionbudgets", &["policy/v1", "policy/v1beta1"], via::<policy::PodDisruptionBudget>),

    workload!(ReplicaSet, "replicasets"),
    workload!(ReplicationController, "replicationcontrollers", LabelMap),
    workload!(StatefulSet, "statefulsets"),
    workload!(Deployment, "deployments").beyond_scheduling(),
    workload!(DaemonSet, "daemonsets").beyond_scheduling(),
    workload!(Job, "jobs").beyond_scheduling(),
    workload!(CronJob, "cronjobs").beyond_scheduling(),
    workload!(Rollout, "rollouts").beyond_scheduling(),

    Resource::new(Kind::PriorityClass, "PriorityClass", "priorityclasses", &["scheduling.k8s.io/v1"], via::<policy::PriorityClass>).global(),
    Resource::new(Kind::RuntimeClass, "RuntimeClass", "runtimeclasses", &["node.k8s.io/v1"], via::<policy::RuntimeClass>).global().beyond_scheduling(),
    Resource::new(Kind::LimitRange, "LimitRange", "limitranges", CORE, via::<policy::LimitRange>).beyond_scheduling(),

    Resource::new(Kind::HybridScaler, "HybridScaler", "hybridscalers", &[HybridScaler::API_VERSION], via::<autoscaling::HybridScaler>).beyond_scheduling(),
    Resource::new(Kind::HorizontalPodAutoscaler, "HorizontalPodAutoscaler", "horizontalpodautoscalers", &["autoscaling/v2", "autoscaling/v1", "autoscaling/v2beta2", "autoscaling/v2beta1"], via::<Autoscaler<autoscaling::Horizontal>>).beyond_scheduling(),
    Resource::new(Kind::VerticalPodAutoscaler, "VerticalPodAutoscaler", "verticalpodautoscalers", &["autoscaling.k8s.io/v1", "autoscaling.k8s.io/v1beta2"], via::<Autoscaler<autoscaling::Vertical>>).beyond_scheduling(),
    Resource::new(Kind::ScaledObject, "ScaledObject", "scaledobjects", &["keda.sh/v1alpha1"], via::<Autoscaler<autoscaling::Keda>>).beyond_scheduling(),
    Resource::new(Kind::ResourceQuota, "ResourceQuota", "resourcequotas", CORE, via::<autoscaling::ResourceQuota>).beyond_scheduling(),

    Resource::new(Kind::Claim, "PersistentVolumeClaim", "persistentvolumeclaims", CORE, via::<storage::PersistentVolumeClaim>),
    Resource::new(Kind::PersistentVolume, "PersistentVolume", "persistentvolumes", CORE, via::<storage::PersistentVolume>).global(),
    Resource::new(Kind::StorageClass, "StorageClass", "storageclasses", STORAGE, via::<storage::StorageClass>).global(),
    Resource::new(Kind::StorageCapacity, "CSIStorageCapacity", "csistoragecapacities", STORAGE, via::<storage::CsiStorageCapacity>),
    Resource::new(Kind::CsiDriver, "CSIDriver", "csidrivers", STORAGE, via::<Specified<storage::CsiDriver>>).global(),
    Resource::new(Kind::CsiNode, "CSINode", "csinodes", STORAGE, via::<Specified<storage::CsiNode>>).global(),
    Resource::new(Kind::VolumeAttachment, "VolumeAttachment", "volumeattachments", STORAGE, via::<Specified<storage::VolumeAttachment>>).global(),

    Resource::new(Kind::DeviceClass, "DeviceClass", "deviceclasses", DEVICES, via::<Specified<devices::DeviceClass>>).global(),
    Resource::new(Kind::ResourceSlice, "ResourceSlice", "resourceslices", DEVICES, via::<Specified<devices::SliceSpec>>).global(),
    Resource::new(Kind::DeviceTaintRule, "DeviceTaintRule", "devicetaintrules", &["resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"], via::<Specified<devices::DeviceTaintRule>>).global(),
    Resource::new(Kind::ResourceClaim, "ResourceClaim", "resourceclaims", DEVICES, via::<resource_claim::ResourceClaim>),
    Resource::new(Kind::ResourceClaimTemplate, "ResourceClaimTemplate", "resourceclaimtemplates", DEVICES, via::<Specified<resource_claim::TemplateSpec>>),

    Resource::new(Kind::PodGroup, "PodGroup", "podgroups", SIG, |json| pod_group::read(json).map(Into::into)).read_by(Coscheduling::NAME),
    Resource::new(Kind::LegacyPodGroup, "PodGroup", "podgroups", OLD_SIG, |json| Ok(Legacy(pod_group::read(json)?).into())).read_by(Coscheduling::NAME).titled("podgroups.scheduling.sigs.k8s.io"),
    finished_members!("scheduling.x-k8s.io/pod-group"),
    finished_members!("pod-group.scheduling.sigs.k8s.io"),
    Resource::new(Kind::ElasticQuota, "ElasticQuota", "elasticquotas", SIG, |json| elastic_quota::read(json).map(Into::into)).read_by(CapacityScheduling::NAME),
    Resource::new(Kind::LegacyElasticQuota, "ElasticQuota", "elasticquotas", OLD_SIG, |json| Ok(Legacy(elastic_quota::read(json)?).into())).read_by(CapacityScheduling::NAME).titled("elasticquotas.scheduling.sigs.k8s.io"),
    Resource::new(Kind::NodeTopology, "NodeResourceTopology", "noderesourcetopologies", &["topology.node.k8s.io/v1alpha2", "topology.node.k8s.io/v1alpha1"], |json| topology::read(json).map(Into::into)).global().read_by("NodeResourceTopologyMatch"),
    Resource::new(Kind::PlacementPolicy, "PlacementPolicy", "placementpolicies", &["placement-policy.scheduling.x-k8s.io/v1alpha1"], |json| placement_policy::read(json).map(Into::into)).read_by(PlacementPolicies::NAME),

    Resource::new(Kind::VolcanoPodGroup, "PodGroup", "podgroups", VOLCANO, volcano::read_group).read_by(GangScheduling::NAME).titled("podgroups.scheduling.volcano.sh"),
    Resource::new(Kind::VolcanoQueue, "Queue", "queues", VOLCANO, volcano::read_queue).global().read_by(CapacityScheduling::NAME).titled("queues.scheduling.volcano.sh"),
    Resource::new(Kind::HyperNode, "HyperNode", "hypernodes", &["topology.volcano.sh/v1alpha1"], volcano::read_hyper_node).global().read_by(GangScheduling::NAME),
    Resource::new(Kind::KaiPodGroup, "PodGroup", "podgroups", &["scheduling.run.ai/v2alpha2"], kai::read_group).read_by(GangScheduling::NAME).titled("podgroups.scheduling.run.ai"),
    Resource::new(Kind::KaiQueue, "Queue", "queues", &["scheduling.run.ai/v2"], kai::read_queue).global().read_by(CapacityScheduling::NAME).titled("queues.scheduling.run.ai"),
    Resource::new(Kind::NetworkLevels, "Topology", "topologies", &["kai.scheduler/v1alpha1"], kai::read_topology).global().read_by(GangScheduling::NAME),
    Resource::new(Kind::NativePodGroup, "PodGroup", "podgroups", &NATIVE_VERSIONS, native::read_group).read_by(GangScheduling::NAME).titled("podgroups.scheduling.k8s.io"),
    Resource::new(Kind::NativeWorkload, "Workload", "workloads", &["scheduling.k8s.io/v1alpha1", "scheduling.k8s.io/v1alpha2", "scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1beta1"], native::read_workload).read_by(GangScheduling::NAME),
    // These dialects name a gang in an annotation, by which pods cannot be selected.
    Resource::new(Kind::FinishedMember, "Pod", "pods", CORE, pod_group::read_finished_member).selecting(concat!(finished!(), "&")).only_for(SCHEDULER_NAMES).titled("finished pods"),
    Resource::new(Kind::ProvisioningRequest, "ProvisioningRequest", "provisioningrequests", &["autoscaling.x-k8s.io/v1", "autoscaling.x-k8s.io/v1beta1"], kueue::read_request).beyond_scheduling(),
    Resource::new(Kind::NamedTemplate, "PodTemplate", "podtemplates", CORE, via::<workload::NamedTemplate>).beyond_scheduling(),
];

impl Resource {
    const fn new(
        kind: Kind,
        name: &'static str,
        plural: &'static str,
        api_versions: &'static [&'static str],
        decode: Decoder,
    ) -> Self {
        Self {
            kind,
            name,
            plural,
            api_versions,
            namespaced: true,
            scheduling: true,
            plugin: None,
            profile_names: &[],
            selector: "",
            title: plural,
            decode,
        }
    }

    const fn global(self) -> Self {
        Self { namespaced: false, ..self }
    }

    const fn beyond_scheduling(self) -> Self {
        Self { scheduling: false, ..self }
    }

    const fn read_by(self, plugin: &'static str) -> Self {
        Self { plugin: Some(plugin), ..self }
    }

    const fn only_for(self, profile_names: &'static [&'static str]) -> Self {
        Self { profile_names, ..self }
    }

    const fn selecting(self, selector: &'static str) -> Self {
        Self { selector, ..self }
    }

    const fn titled(self, title: &'static str) -> Self {
        Self { title, ..self }
    }

    /// Whether these profiles have any use for it.
    pub fn matters_to(&self, profiles: &Profiles) -> bool {
        let is_named = || profiles.iter().any(|profile| self.profile_names.contains(&profile.name().as_str()));
        self.plugin.is_none_or(|plugin| profiles.enables(plugin)) && (self.profile_names.is_empty() || is_named())
    }

    /// Reads one object of this kind from JSON.
    pub fn decode(&self, json: &str) -> Result<Object, InvalidField> {
        (self.decode)(json)
    }

    /// A safe stand-in for an object that failed to decode, where leaving it out would not be safe.
    ///
    /// A pod keeps its room on its node, and is never placed. A node exists, but takes no pods. A claim keeps its
    /// devices.
    pub fn salvage(&self, key: &ObjectKey, json: &str, error: InvalidField) -> Option<Object> {
        match self.kind {
            Kind::Pod => pod::salvage(json, error).map(Into::into),
            Kind::ResourceClaim => resource_claim::salvage(json, error),
            Kind::Node => Some(Node { meta: Meta::named(key.clone()), unschedulable: true, ..Node::default() }.into()),
            _ => None,
        }
    }
}
