//! HybridScaler: every field that iljarotar/hybrid-scaler publishes, with defaults, ranges and a fuller status.

mod containers;
pub(crate) mod horizontal;
mod status;

use jiff::SignedDuration;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt, KubeSchema};
use plimsoll_core::object::{self, Meta, Name, ResourceList, WorkloadKind};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::{self as core, InvalidSpec, Learning, PerResource, QParams, ScalerSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

use super::schema;
use crate::decode::{InvalidField, decode_value};
pub(crate) use containers::{ContainerPolicy, StartupBoost};
use status::Status;
pub use status::status_patch;

pub(super) fn crd() -> CustomResourceDefinition {
    HybridScaler::crd()
}

/// What to scale, and within which bounds.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, KubeSchema)]
#[kube(group = "scaling.autoscaling.custom", version = "v1", kind = "HybridScaler", namespaced, status = "Status")]
#[kube(plural = "hybridscalers", shortname = "hs", doc = "Sets a workload's replicas and pod size in one decision.")]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.scaleTargetRef.name"))]
#[kube(printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"))]
#[kube(printcolumn(name = "Min", type_ = "integer", json_path = ".spec.minReplicas", priority = 1))]
#[kube(printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxReplicas", priority = 1))]
#[kube(printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.recommendation.replicas"))]
#[kube(printcolumn(name = "CPU req/use/rec", type_ = "string", json_path = ".status.summary.cpu"))]
#[kube(printcolumn(name = "Memory req/use/rec", type_ = "string", json_path = ".status.summary.memory"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
#[kube(printcolumn(
    name = "Limited",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Limited\")].reason"
))]
#[kube(printcolumn(name = "Kept", type_ = "string", json_path = ".status.conditions[?(@.type==\"SizeKept\")].reason"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[x_kube(validation = Rule::new("has(self.maxReplicas) ? self.maxReplicas >= self.minReplicas : self.mode in ['SizeOnly', 'Recommend']")
    .message("must be given, and must not be less than minReplicas")
    .field_path(".maxReplicas"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct HybridScalerSpec {
    pub(crate) scale_target_ref: TargetRef,
    /// The fewest replicas.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub(crate) min_replicas: i32,
    /// The most replicas. Only the modes SizeOnly and Recommend do without.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub(crate) max_replicas: Option<i32>,
    /// Seconds between decisions. The default is 15.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub(crate) interval: Option<i32>,
    /// forecast needs no tuning. qLearning learns which of four actions costs least.
    #[serde(default)]
    pub(crate) learning_type: LearningType,
    /// Which decisions are carried out: Auto (all), ReplicasOnly, SizeOnly or Recommend (none).
    #[serde(default)]
    pub(crate) mode: Mode,
    /// How much saving is given up for safety: Low, Medium or High. The default is the controller's --caution.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) caution: Option<Caution>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resource_policy: Option<ResourcePolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) q_learning_params: Option<QLearningParams>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) startup_boost: Option<StartupBoost>,
    /// What the replicas follow, as in a HorizontalPodAutoscaler. Without any, they follow the forecast of CPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = horizontal::MAX_METRICS))]
    pub(crate) metrics: Vec<horizontal::Metric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) behavior: Option<horizontal::Behavior>,
}

fn one() -> i32 {
    1
}

/// Any owner of pods in the same namespace. To have its replicas set, it needs a scale subresource.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TargetRef {
    /// The default is that of the built-in kind of this name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) api_version: String,
    #[schemars(length(min = 1))]
    pub(crate) kind: String,
    #[schemars(length(min = 1))]
    pub(crate) name: String,
}

impl From<&TargetRef> for core::TargetRef {
    fn from(target: &TargetRef) -> Self {
        let api_version = match (target.api_version.as_str(), target.kind.as_str()) {
            ("", "ReplicationController") => "v1",
            ("" | "batch/v1beta1", "Job" | "CronJob") => "batch/v1",
            ("", "Rollout") => WorkloadKind::Rollout.api_version(),
            // Autoscalers written long ago still name Deployments by versions that are no longer served.
            ("" | "apps/v1beta1" | "apps/v1beta2" | "extensions/v1beta1", _) => "apps/v1",
            (given, _) => given,
        };
        Self { api_version: api_version.into(), kind: Name::new(&target.kind), name: Name::new(&target.name) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum LearningType {
    #[default]
    Forecast,
    QLearning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Mode {
    #[default]
    Auto,
    ReplicasOnly,
    SizeOnly,
    Recommend,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Caution {
    Low,
    Medium,
    High,
}

/// Bounds on a pod's size, by cpu and memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResourcePolicy {
    /// The least that a pod requests in all.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    pub(crate) min_allowed: ResourceList,
    /// The most that a pod requests in all, and the most that its limits are raised to.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    pub(crate) max_allowed: ResourceList,
    /// The usage to aim for, in percent of the request. For cpu it may be above 100. Without it, forecast
    /// finds its own margin.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("additionalProperties" = {"type": "integer", "format": "int32", "minimum": 1}))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "!('memory' in self) || self['memory'] <= 100", "message": "memory must be at most 100"}
    ]))]
    pub(crate) target_utilization: BTreeMap<String, i32>,
    /// A CPU limit over its request. Without it, limits are raised when need be and never lowered.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "limitsToRequestsRatioCPU")]
    #[schemars(schema_with = "schema::quantity")]
    limits_to_requests_ratio_cpu: Option<Quantity>,
    /// The same for memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    limits_to_requests_ratio_memory: Option<Quantity>,
    /// What is allowed for single containers, as in a VerticalPodAutoscaler.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub(crate) container_policies: Vec<ContainerPolicy>,
}

/// The settings of qLearning. Each is a quantity, so fractions need quotes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QLearningParams {
    /// How far each observed cost moves the estimate: above 0 and at most 1. The default is 0.2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    learning_rate: Option<Quantity>,
    /// The weight of later costs: at least 0 and below 1. The default is 0.8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    discount_factor: Option<Quantity>,
    /// The probability of trying a safe action at random. The default is 0.05.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    epsilon: Option<Quantity>,
    /// The price of a requested core for one decision. The default is 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    cpu_cost: Option<Quantity>,
    /// The price of a requested byte for one decision. The default is 1n.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    memory_cost: Option<Quantity>,
    /// The price of a missing core or byte, as a multiple of a requested one's. The default is 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    underprovisioning_penalty: Option<Quantity>,
}

/// Reads a HybridScaler. A spec that cannot be read still gives a scaler, so that its status can say why.
pub(crate) fn read(meta: Meta, spec: Value, status: &Value) -> core::HybridScaler {
    let spec = decode_value(spec).map_err(invalid_spec).and_then(HybridScalerSpec::into_core);
    let (status, learning_state) = status::read(status);
    core::HybridScaler { meta, spec, status, learning_state }
}

fn invalid_spec(error: InvalidField) -> InvalidSpec {
    let InvalidField { path: field, problem } = error.within("spec");
    InvalidSpec { field, problem }
}

impl HybridScalerSpec {
    pub(crate) fn into_core(self) -> Result<ScalerSpec, InvalidSpec> {
        let count = |replicas: i32| replicas.max(0).unsigned_abs();
        let unbounded = matches!(self.mode, Mode::SizeOnly | Mode::Recommend).then_some(i32::MAX);
        let missing = || InvalidSpec { field: "spec.maxReplicas".into(), problem: "must be given".into() };
        let spec = ScalerSpec {
            target: (&self.scale_target_ref).into(),
            min_replicas: count(self.min_replicas),
            max_replicas: count(self.max_replicas.or(unbounded).ok_or_else(missing)?),
            interval: self.interval.map_or(ScalerSpec::DEFAULT_INTERVAL, |secs| SignedDuration::from_secs(secs.into())),
            learning: match self.learning_type {
                LearningType::Forecast => Learning::Forecast,
                LearningType::QLearning => Learning::QLearning(self.q_learning_params.unwrap_or_default().into()),
            },
            mode: match self.mode {
                Mode::Auto => core::Mode::Auto,
                Mode::ReplicasOnly => core::Mode::ReplicasOnly,
                Mode::SizeOnly => core::Mode::SizeOnly,
                Mode::Recommend => core::Mode::Recommend,
            },
            policy: core::ResourcePolicy {
                caution: self.caution.map(|caution| match caution {
                    Caution::Low => object::Caution::Low,
                    Caution::Medium => object::Caution::Medium,
                    Caution::High => object::Caution::High,
                }),
                horizontal: horizontal::read(&self.metrics, self.behavior.as_ref()).map_err(invalid_spec)?,
                ..self.resource_policy.unwrap_or_default().into_core(self.startup_boost)?
            },
        };
        spec.validate().map(|()| spec)
    }
}

impl ResourcePolicy {
    fn into_core(self, startup_boost: Option<StartupBoost>) -> Result<core::ResourcePolicy, InvalidSpec> {
        let containers = self.container_policies.into_iter().enumerate().map(|(index, policy)| policy.into_core(index));
        let target = |resource| self.target_utilization.get(resource).map(|&percent| f64::from(percent) / 100.0);
        Ok(core::ResourcePolicy {
            target_utilization: PerResource { cpu: target("cpu"), memory: target("memory") },
            limit_ratio: PerResource {
                cpu: self.limits_to_requests_ratio_cpu.map(Quantity::as_f64),
                memory: self.limits_to_requests_ratio_memory.map(Quantity::as_f64),
            },
            min_allowed: self.min_allowed,
            max_allowed: self.max_allowed,
            containers: containers.collect::<Result<_, _>>()?,
            startup_boost: startup_boost.map_or(Ok(None), |boost| boost.into_core("spec.startupBoost"))?,
            caution: None,
            horizontal: core::Horizontal::default(),
        })
    }
}

impl From<QLearningParams> for QParams {
    fn from(given: QLearningParams) -> Self {
        let (default, or) =
            (Self::default(), |given: Option<Quantity>, default| given.map_or(default, Quantity::as_f64));
        Self {
            learning_rate: or(given.learning_rate, default.learning_rate),
            discount_factor: or(given.discount_factor, default.discount_factor),
            epsilon: or(given.epsilon, default.epsilon),
            cpu_cost: or(given.cpu_cost, default.cpu_cost),
            memory_cost: or(given.memory_cost, default.memory_cost),
            underprovisioning_penalty: or(given.underprovisioning_penalty, default.underprovisioning_penalty),
        }
    }
}
