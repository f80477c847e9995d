//! A HybridScaler's `metrics` and `behavior`, with the field names and ranges of `autoscaling/v2`.

use jiff::SignedDuration;
use plimsoll_core::object::{CPU, MEMORY};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::{self as core, Horizontal, MetricSource, Rate, RateUnit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::crds::schema;
use crate::decode::{InvalidField, decode_value};
use crate::wire::selector::LabelSelector;

/// Far above real use. Each metric is a request in every round.
pub(super) const MAX_METRICS: usize = 64;
const MAX_POLICIES: usize = 16;

/// A figure that replicas follow. Set the one field that type names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metric {
    r#type: MetricType,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<ResourceMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container_resource: Option<ContainerMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pods: Option<NamedMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<ObjectMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    external: Option<NamedMetric>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum MetricType {
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
}

/// The pods' use of cpu or memory.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ResourceMetric {
    #[schemars(extend("enum" = ["cpu", "memory"]))]
    name: String,
    target: Target,
}

/// One container's use of cpu or memory.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct ContainerMetric {
    #[schemars(extend("enum" = ["cpu", "memory"]))]
    name: String,
    #[schemars(length(min = 1))]
    container: String,
    target: Target,
}

/// A metric of the custom metrics API for each pod, or one of the external metrics API.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct NamedMetric {
    metric: Identifier,
    target: Target,
}

/// A metric of the custom metrics API for one object in the same namespace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ObjectMetric {
    described_object: DescribedObject,
    metric: Identifier,
    target: Target,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DescribedObject {
    /// The default is v1.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    api_version: String,
    kind: String,
    name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Identifier {
    #[schemars(length(min = 1))]
    name: String,
    /// Which of the metric's series count.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "schema::label_selector")]
    selector: Value,
}

/// What to keep the metric at.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<TargetType>,
    /// In percent of the pods' requests. It may be above 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    average_utilization: Option<i32>,
    /// For each pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    average_value: Option<Quantity>,
    /// In all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    value: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum TargetType {
    Utilization,
    AverageValue,
    Value,
}

/// How soon and how far the replicas change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Behavior {
    /// By default at once, by the larger of 4 pods and 100% in 15 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    scale_up: Option<ScalingRules>,
    /// By default after 300 s, by any amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    scale_down: Option<ScalingRules>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ScalingRules {
    /// How long a change must have been called for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 3600))]
    stabilization_window_seconds: Option<i32>,
    /// Whether the policy that allows most (Max, the default) or least (Min) applies, or no change is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    select_policy: Option<SelectPolicy>,
    /// Limits on the rate of change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_POLICIES))]
    policies: Option<Vec<Policy>>,
    /// The share by which a metric may be off its target. It is a quantity, so it needs quotes. The default is 0.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    tolerance: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Policy {
    r#type: PolicyType,
    #[schemars(range(min = 1))]
    value: i32,
    #[schemars(range(min = 1, max = 1800))]
    period_seconds: i32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum PolicyType {
    Pods,
    Percent,
}

/// The rules, or the first field that Kubernetes would refuse in an HPA. Its path starts inside `spec`.
pub(crate) fn read(metrics: &[Metric], behavior: Option<&Behavior>) -> Result<Horizontal, InvalidField> {
    require(metrics.len() <= MAX_METRICS, "metrics", &format!("must be at most {MAX_METRICS}"))?;
    let mut rules = Horizontal::default();
    for (index, metric) in metrics.iter().enumerate() {
        rules.metrics.push(metric.read().map_err(|error| error.within(format!("metrics[{index}]")))?);
    }
    rules.behavior = behavior.map(Behavior::read).transpose().map_err(|error| error.within("behavior"))?;
    Ok(rules)
}

impl Metric {
    pub(crate) fn is_utilization(&self) -> bool {
        self.read().is_ok_and(|metric| matches!(metric.target, core::MetricTarget::Utilization(_)))
    }

    /// The target, if this is the utilization of the whole pod's CPU.
    pub(crate) fn cpu_utilization(&self) -> Option<i32> {
        self.resource.as_ref().filter(|it| it.name == CPU && self.is_utilization())?.target.average_utilization
    }

    fn read(&self) -> Result<core::Metric, InvalidField> {
        let (field, metric) = match self.r#type {
            MetricType::Resource => {
                ("resource", self.resource.as_ref().map(|it| of_usage(MetricSource::Resource, &it.name, &it.target)))
            }
            MetricType::ContainerResource => {
                ("containerResource", self.container_resource.as_ref().map(ContainerMetric::read))
            }
            MetricType::Pods => ("pods", self.pods.as_ref().map(|it| it.metric.read(MetricSource::Pods, &it.target))),
            MetricType::Object => ("object", self.object.as_ref().map(ObjectMetric::read)),
            MetricType::External => {
                ("external", self.external.as_ref().map(|it| it.metric.read(MetricSource::External, &it.target)))
            }
        };
        let metric = metric.ok_or_else(|| InvalidField::new(field, "must be given for this type"))?;
        let Self { resource, container_resource: container, pods, object, external, .. } = self;
        let given = [resource.is_some(), container.is_some(), pods.is_some(), object.is_some(), external.is_some()];
        require(given.into_iter().filter(|&is_given| is_given).count() == 1, field, "must be the only source")?;
        metric.map_err(|error| error.within(field))
    }
}

fn of_usage(source: MetricSource, name: &str, target: &Target) -> Result<core::Metric, InvalidField> {
    require([CPU, MEMORY].contains(&name), "name", "must be cpu or memory")?;
    Ok(core::Metric::new(source, name, target.read(&[TargetType::Utilization, TargetType::AverageValue])?))
}

impl ContainerMetric {
    fn read(&self) -> Result<core::Metric, InvalidField> {
        require(!self.container.is_empty(), "container", "must not be empty")?;
        of_usage(MetricSource::ContainerResource(self.container.as_str().into()), &self.name, &self.target)
    }
}

impl ObjectMetric {
    fn read(&self) -> Result<core::Metric, InvalidField> {
        let DescribedObject { api_version, kind, name } = &self.described_object;
        let api_version = if api_version.is_empty() { "v1" } else { api_version };
        api_version.splitn(2, '/').try_for_each(|part| require_segment(part, "describedObject.apiVersion"))?;
        require_segment(kind, "describedObject.kind")?;
        require_segment(name, "describedObject.name")?;
        let source = MetricSource::Object { api_version: api_version.into(), kind: kind.into(), name: name.into() };
        self.metric.read(source, &self.target)
    }
}

impl Identifier {
    fn read(&self, source: MetricSource, target: &Target) -> Result<core::Metric, InvalidField> {
        require_segment(&self.name, "metric.name")?;
        let types = [TargetType::AverageValue, TargetType::Value];
        let target = target.read(&types[..if source == MetricSource::Pods { 1 } else { 2 }])?;
        let selector: Option<LabelSelector> =
            decode_value(self.selector.clone()).map_err(|error| error.within("metric.selector"))?;
        let mut metric = core::Metric::new(source, &self.name, target);
        metric.selector = selector.unwrap_or_default().into();
        Ok(metric)
    }
}

impl Target {
    /// Like the HPA, this goes by the amount that is given, and by `type` only between two.
    fn read(&self, allowed: &[TargetType]) -> Result<core::MetricTarget, InvalidField> {
        let positive = |amount: Option<Quantity>| amount.filter(|amount| *amount > Quantity::ZERO);
        let amount = |r#type| match r#type {
            TargetType::Utilization => {
                let percent = self.average_utilization.filter(|percent| *percent > 0);
                ("averageUtilization", percent.map(|percent| core::MetricTarget::Utilization(percent.unsigned_abs())))
            }
            TargetType::AverageValue => {
                ("averageValue", positive(self.average_value).map(core::MetricTarget::AverageValue))
            }
            TargetType::Value => ("value", positive(self.value).map(core::MetricTarget::Value)),
        };
        let given: Vec<_> = allowed.iter().filter_map(|&r#type| Some((Some(r#type), amount(r#type).1?))).collect();
        let chosen = given.iter().find(|(r#type, _)| given.len() == 1 || *r#type == self.r#type);
        chosen.map(|&(_, target)| target).ok_or_else(|| {
            let fields: Vec<_> = allowed.iter().map(|&r#type| amount(r#type).0).collect();
            InvalidField::new("target", format!("needs one amount above 0, as {}", fields.join(" or ")))
        })
    }
}

impl Behavior {
    pub(crate) fn has_tolerance(&self) -> bool {
        self.scale_up.iter().chain(&self.scale_down).any(|rules| rules.tolerance.is_some())
    }

    fn read(&self) -> Result<core::Behavior, InvalidField> {
        let mut behavior = core::Behavior::default();
        for (field, given, rules) in [
            ("scaleUp", &self.scale_up, &mut behavior.scale_up),
            ("scaleDown", &self.scale_down, &mut behavior.scale_down),
        ] {
            given.iter().try_for_each(|given| given.overlay(rules)).map_err(|error| error.within(field))?;
        }
        Ok(behavior)
    }
}

impl ScalingRules {
    fn overlay(&self, rules: &mut core::ScalingRules) -> Result<(), InvalidField> {
        if let Some(seconds) = self.stabilization_window_seconds {
            require((0..=3600).contains(&seconds), "stabilizationWindowSeconds", "must be from 0 to 3600")?;
            rules.stabilization_window = SignedDuration::from_secs(seconds.into());
        }
        rules.select = match self.select_policy {
            None | Some(SelectPolicy::Max) => core::SelectPolicy::Max,
            Some(SelectPolicy::Min) => core::SelectPolicy::Min,
            Some(SelectPolicy::Disabled) => core::SelectPolicy::Disabled,
        };
        if let Some(policies) = self.policies.as_ref().filter(|policies| !policies.is_empty()) {
            require(policies.len() <= MAX_POLICIES, "policies", &format!("must be at most {MAX_POLICIES}"))?;
            let read =
                |(index, it): (_, &Policy)| it.read().map_err(|error| error.within(format!("policies[{index}]")));
            rules.policies = policies.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        }
        if let Some(tolerance) = self.tolerance {
            require(tolerance >= Quantity::ZERO, "tolerance", "must not be negative")?;
            rules.tolerance = tolerance.as_f64();
        }
        Ok(())
    }
}

impl Policy {
    fn read(&self) -> Result<Rate, InvalidField> {
        require(self.value > 0, "value", "must be at least 1")?;
        require((1..=1800).contains(&self.period_seconds), "periodSeconds", "must be from 1 to 1800")?;
        let unit = match self.r#type {
            PolicyType::Pods => RateUnit::Pods,
            PolicyType::Percent => RateUnit::Percent,
        };
        Ok(Rate::new(self.value.unsigned_abs(), unit, SignedDuration::from_secs(self.period_seconds.into())))
    }
}

/// It becomes part of a URL's path, and must not lead to another namespace.
fn require_segment(text: &str, field: &str) -> Result<(), InvalidField> {
    let is_segment = !["", ".", "..", "*"].contains(&text) && !text.contains(['/', '%']);
    require(is_segment, field, "must be a name, without / or %")
}

fn require(holds: bool, field: &str, problem: &str) -> Result<(), InvalidField> {
    if holds { Ok(()) } else { Err(InvalidField::new(field, problem)) }
}
