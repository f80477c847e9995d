//! What a user asks of a HybridScaler.

use jiff::SignedDuration;
use std::fmt;

use crate::object::scaler_policy::ResourcePolicy;
use crate::object::{Name, WorkloadKind};

/// The object whose pods are scaled. It is in the scaler's own namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetRef {
    /// Such as `apps/v1`.
    pub api_version: Name,
    /// Such as `Deployment`.
    pub kind: Name,
    /// The object's name.
    pub name: Name,
}

impl TargetRef {
    /// A built-in workload.
    pub fn workload(kind: WorkloadKind, name: impl Into<Name>) -> Self {
        Self { api_version: kind.api_version().into(), kind: kind.name().into(), name: name.into() }
    }

    /// The target's kind, if it is a Deployment or a StatefulSet. Any other's replicas are read from its scale.
    pub fn resizable_kind(&self) -> Option<WorkloadKind> {
        self.workload_kind().filter(|kind| matches!(kind, WorkloadKind::Deployment | WorkloadKind::StatefulSet))
    }

    /// The target's kind, if the model follows it.
    pub fn workload_kind(&self) -> Option<WorkloadKind> {
        WorkloadKind::find(&self.api_version, &self.kind)
    }

    /// Whether its pods divide one load between them, as those of a DaemonSet or a Job do not.
    pub fn shares_load(&self) -> bool {
        self.pattern() == Pattern::Replicas
    }

    pub(crate) fn pattern(&self) -> Pattern {
        match self.workload_kind() {
            Some(WorkloadKind::DaemonSet) => Pattern::PerNode,
            Some(WorkloadKind::Job | WorkloadKind::CronJob) => Pattern::Runs,
            _ => Pattern::Replicas,
        }
    }
}

/// How a target's pods divide its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    /// They share one load.
    Replicas,
    /// Each has its own node's.
    PerNode,
    /// Each runs to completion.
    Runs,
}

impl fmt::Display for TargetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// A HybridScaler's spec, with its defaults applied.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalerSpec {
    /// `scaleTargetRef`.
    pub target: TargetRef,
    /// The fewest replicas.
    pub min_replicas: u32,
    /// The most replicas.
    pub max_replicas: u32,
    /// The time between decisions.
    pub interval: SignedDuration,
    /// `learningType`, with its parameters.
    pub learning: Learning,
    /// Which of the decisions are carried out.
    pub mode: Mode,
    /// Bounds on a pod's size.
    pub policy: ResourcePolicy,
}

/// How decisions are made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Learning {
    /// From a forecast of demand.
    #[default]
    Forecast,
    /// By learning which of four actions costs least.
    QLearning(QParams),
}

/// Which decisions are carried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Replicas and size.
    #[default]
    Auto,
    /// Replicas alone, for pods of the size that they have.
    ReplicasOnly,
    /// Size alone. The replica count and its bounds are left to others.
    SizeOnly,
    /// None. They only appear in the status.
    Recommend,
}

impl Mode {
    pub(crate) fn resizes(self) -> bool {
        matches!(self, Self::Auto | Self::SizeOnly)
    }
}

/// `qLearningParams`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QParams {
    /// How far each observed cost moves the estimate.
    pub learning_rate: f64,
    /// The weight of later costs.
    pub discount_factor: f64,
    /// The probability of trying an action at random.
    pub epsilon: f64,
    /// The price of a requested core for one decision.
    pub cpu_cost: f64,
    /// The price of a requested byte for one decision.
    pub memory_cost: f64,
    /// The price of a missing core or byte, as a multiple of a requested one's.
    pub underprovisioning_penalty: f64,
}

impl Default for QParams {
    fn default() -> Self {
        Self {
            learning_rate: 0.2,
            discount_factor: 0.8,
            epsilon: 0.05,
            cpu_cost: 8.0,
            memory_cost: 1e-9,
            underprovisioning_penalty: 4.0,
        }
    }
}

/// A field of the spec that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct InvalidSpec {
    /// Its path, such as `spec.minReplicas`.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

impl ScalerSpec {
    /// The time between decisions unless the spec gives one.
    pub const DEFAULT_INTERVAL: SignedDuration = SignedDuration::from_secs(15);
    /// `max_replicas` where the spec gives none.
    pub const NO_MAXIMUM: u32 = i32::MAX as u32;

    /// The spec of a scaler that gives only its target and bounds.
    pub fn new(target: TargetRef, min_replicas: u32, max_replicas: u32) -> Self {
        Self {
            target,
            min_replicas,
            max_replicas,
            interval: Self::DEFAULT_INTERVAL,
            learning: Learning::default(),
            mode: Mode::default(),
            policy: ResourcePolicy::default(),
        }
    }

    /// Whether decisions include a replica count. To recommend one, a scaler needs a maximum.
    pub fn decides_replicas(&self) -> bool {
        let is_asked =
            self.mode != Mode::SizeOnly && (self.mode != Mode::Recommend || self.max_replicas < Self::NO_MAXIMUM);
        is_asked && self.target.pattern() == Pattern::Replicas
    }

    /// Whether `metrics` or `behavior` set the replicas.
    pub(crate) fn is_steered(&self) -> bool {
        self.follows_metrics() || (self.decides_replicas() && self.policy.horizontal.behavior.is_some())
    }

    /// Whether the replicas follow `metrics`, and not the forecast.
    pub(crate) fn follows_metrics(&self) -> bool {
        self.decides_replicas() && !self.policy.horizontal.metrics.is_empty()
    }

    /// Whether the target's replicas and pods are found through its scale subresource.
    pub(crate) fn reads_scale(&self) -> bool {
        self.decides_replicas() && self.target.resizable_kind().is_none()
    }

    /// Finds the first field that is out of range.
    pub fn validate(&self) -> Result<(), InvalidSpec> {
        require(!self.target.kind.is_empty(), "scaleTargetRef.kind", "must not be empty")?;
        require(!self.target.name.is_empty(), "scaleTargetRef.name", "must not be empty")?;
        require(self.min_replicas >= 1, "minReplicas", "must be at least 1")?;
        require(self.max_replicas >= self.min_replicas, "maxReplicas", "must not be less than minReplicas")?;
        require(self.interval.is_positive(), "interval", "must be at least 1")?;
        let has_a_job = self.mode != Mode::ReplicasOnly || self.target.pattern() == Pattern::Replicas;
        require(has_a_job, "mode", "ReplicasOnly needs a target that has replicas")?;
        let has_proposals = !self.is_steered() || self.follows_metrics() || self.learning == Learning::Forecast;
        require(has_proposals, "behavior", "needs metrics, or the learningType forecast")?;
        self.policy.validate()?;
        match &self.learning {
            Learning::Forecast => Ok(()),
            Learning::QLearning(params) => params.validate(),
        }
    }
}

impl QParams {
    fn validate(&self) -> Result<(), InvalidSpec> {
        let check = |holds, field, problem| require(holds, &format!("qLearningParams.{field}"), problem);
        check(self.learning_rate > 0.0 && self.learning_rate <= 1.0, "learningRate", "must be above 0 and at most 1")?;
        check((0.0..1.0).contains(&self.discount_factor), "discountFactor", "must be at least 0 and below 1")?;
        check((0.0..=1.0).contains(&self.epsilon), "epsilon", "must be from 0 to 1")?;
        check(self.cpu_cost >= 0.0, "cpuCost", "must not be negative")?;
        check(self.memory_cost >= 0.0, "memoryCost", "must not be negative")?;
        check(self.underprovisioning_penalty >= 0.0, "underprovisioningPenalty", "must not be negative")
    }
}

pub(super) fn require(holds: bool, field: &str, problem: &str) -> Result<(), InvalidSpec> {
    if holds { Ok(()) } else { Err(InvalidSpec { field: format!("spec.{field}"), problem: problem.into() }) }
}
