//! The objects that workload scaling reads, beyond those that scheduling does.

use jiff::Timestamp;

use crate::object::scaler_spec::{InvalidSpec, ScalerSpec, TargetRef};
use crate::object::{Meta, Name, Requirements, Selector};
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
    /// `Ready`, `Limited` and `SizedBeforePlacement`.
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

/// An autoscaler whose target a HybridScaler keeps away from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherAutoscaler {
    /// Namespace and name.
    pub meta: Meta,
    /// What it controls. `None` if it only recommends.
    pub target: Option<TargetRef>,
}

/// The scale subresource of a target that is not a Deployment or a StatefulSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scale {
    /// The replicas that it asks for.
    pub replicas: u32,
    /// Its pods.
    pub selector: Selector,
}
