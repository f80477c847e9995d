//! The objects that workload scaling reads, beyond those that scheduling does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::object::scaler_spec::{InvalidSpec, ScalerSpec, TargetRef};
use crate::object::{CPU, Meta, Name, Requirements, ResourceList, Selector};
use crate::units::{Bytes, Millicores};

/// A HybridScaler.
#[derive(Clone, Debug, PartialEq)]
pub struct HybridScaler {
    /// Namespace and name.
    pub meta: Meta,
    /// What it asks for, or why that cannot be read.
    pub spec: Result<ScalerSpec, InvalidSpec>,
    /// As last stored. It is read once, to carry on from.
    pub status: ScalerStatus,
    /// `status.learningState`.
    pub learning_state: Vec<u8>,
}

impl HybridScaler {
    /// Its `apiVersion`.
    pub const API_VERSION: &str = "scaling.autoscaling.custom/v1";

    /// A scaler that has no status yet.
    pub fn new(meta: Meta, spec: ScalerSpec) -> Self {
        Self { meta, spec: Ok(spec), status: ScalerStatus::default(), learning_state: Vec::new() }
    }
}

/// A HybridScaler's status, less its learning state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScalerStatus {
    /// The generation of the spec that the rest describes.
    pub observed_generation: i64,
    /// The replicas that the target asks for.
    pub replicas: u32,
    /// The size that its pods have, or are being given.
    pub containers: Vec<(Name, Requirements)>,
    /// The mean over its pods, when the status was last written for another reason.
    pub usage: Option<(Millicores, Bytes)>,
    /// The latest decision, whether or not it is carried out.
    pub recommendation: Option<Recommendation>,
    /// What a new pod's containers are given, for [`HybridScaler::size_new_pod`]. Empty unless pods are being sized.
    pub new_pods: Vec<ContainerTarget>,
    /// `Ready`, `Limited`, `SizeKept` and `SizedBeforePlacement`.
    pub conditions: Vec<Condition>,
}

impl ScalerStatus {
    /// The condition of this type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

/// How many replicas of what size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recommendation {
    /// The replica count.
    pub replicas: u32,
    /// The requests and limits of each container.
    pub containers: Vec<(Name, Requirements)>,
}

/// What one container is to have, before its own limits, heap and policy are taken into account.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerTarget {
    /// The container's name.
    pub name: Name,
    /// A resource that is not listed keeps its request.
    pub requests: ResourceList,
    /// Below these limits it would be throttled or killed.
    pub min_limits: ResourceList,
    /// The memory limit that an OOM kill called for.
    pub memory_after_kill: Option<Bytes>,
    /// Its CPU request until the pod is Ready, if that is higher.
    pub startup_cpu: Option<Millicores>,
}

/// A condition in a status.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// Its type.
    pub kind: Name,
    /// Whether it is true.
    pub holds: bool,
    /// For programs.
    pub reason: Name,
    /// For people.
    pub message: String,
    /// When `holds` last changed.
    pub since: Timestamp,
}

/// A HorizontalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct HorizontalPodAutoscaler(pub OtherAutoscaler);

/// A VerticalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct VerticalPodAutoscaler(pub OtherAutoscaler);

/// KEDA's ScaledObject. It owns its target's replicas even while it is paused and has no HorizontalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct ScaledObject(pub OtherAutoscaler);

/// Another program's autoscaler, whose work a HybridScaler keeps away from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherAutoscaler {
    /// Namespace and name.
    pub meta: Meta,
    /// What it controls. `None` if it only recommends.
    pub target: Option<TargetRef>,
}

/// A metric of CPU or memory by which another autoscaler sets replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceMetric {
    /// `cpu` or `memory`.
    pub resource: Name,
    /// `None` for the whole pod.
    pub container: Option<Name>,
    /// Whether usage is divided by the request.
    pub is_utilization: bool,
}

impl ResourceMetric {
    /// A metric of one container, or of the whole pod.
    pub fn new(resource: impl Into<Name>, container: Option<Name>, is_utilization: bool) -> Self {
        Self { resource: resource.into(), container, is_utilization }
    }
}

impl OtherAutoscaler {
    /// Programs build this struct from its two fields, so the metrics travel in an annotation, as in `autoscaling/v1`.
    const METRICS: &str = "plimsoll.dev/resource-metrics";

    /// The same, going by these metrics of CPU and memory and by no others.
    pub fn with_resource_metrics(mut self, metrics: &[ResourceMetric]) -> Self {
        self.meta.annotations = self.meta.annotations.with(Self::METRICS, serde_json::json!(metrics).to_string());
        self
    }

    /// Unless it was given others, a horizontal autoscaler goes by the pods' CPU utilization.
    pub fn resource_metrics(&self) -> Vec<ResourceMetric> {
        let given = self.meta.annotations.get(Self::METRICS).and_then(|json| serde_json::from_str(json).ok());
        given.unwrap_or_else(|| vec![ResourceMetric::new(CPU, None, true)])
    }
}

/// The scale subresource of a target that is not a Deployment or a StatefulSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scale {
    /// The replicas that it asks for.
    pub replicas: u32,
    /// Its pods.
    pub selector: Selector,
}
