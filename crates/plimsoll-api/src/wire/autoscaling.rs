//! What workload scaling reads besides pods: scalers, their rivals and quotas.

use plimsoll_core::object::{CPU, MEMORY, Name, Object, Operator, Requirement, ResourceList};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::{self as core, OtherAutoscaler, ReplicaRules, ResourceMetric, ResourceTarget};
use serde::Deserialize;
use serde_json::Value;

use super::given;
use super::meta::Metadata;
use crate::crds::hybrid_scaler::{self, TargetRef};

/// The spec stays a tree at first, so that a scaler with a bad one still exists to report it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct HybridScaler {
    metadata: Metadata,
    spec: Value,
    status: Value,
}

impl From<HybridScaler> for Object {
    fn from(wire: HybridScaler) -> Self {
        hybrid_scaler::read(wire.metadata.into(), wire.spec, &wire.status).into()
    }
}

#[derive(Deserialize)]
pub(crate) struct Autoscaler<S> {
    #[serde(default)]
    metadata: Metadata,
    spec: S,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Horizontal {
    scale_target_ref: TargetRef,
    min_replicas: Option<i32>,
    max_replicas: Option<i32>,
    #[serde(default)]
    metrics: Vec<Metric>,
    /// `autoscaling/v1` has this in place of metrics.
    #[serde(rename = "targetCPUUtilizationPercentage")]
    target_percent: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metric {
    resource: Option<ResourceSource>,
    container_resource: Option<ResourceSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceSource {
    name: Name,
    container: Name,
    target: Value,
    /// `autoscaling/v2beta1` has this in place of a target.
    target_average_utilization: Option<u32>,
}

impl Metric {
    fn source(&self) -> Option<&ResourceSource> {
        self.resource.as_ref().or(self.container_resource.as_ref())
    }
}

impl Horizontal {
    fn rules(&self) -> ReplicaRules {
        let target = |(position, metric): (usize, &Metric)| {
            let ResourceSource { name, container, target, target_average_utilization } = metric.source()?;
            let utilization = u32::deserialize(&target["averageUtilization"]).ok().or(*target_average_utilization);
            let average = Deserialize::deserialize(&target["averageValue"]).ok().filter(|_| utilization.is_none());
            let (resource, container) = (name.clone(), given(container.clone()));
            Some(ResourceTarget { position, resource, container, utilization, average })
        };
        let count = |replicas: Option<i32>| replicas.map(|count| count.max(0).unsigned_abs());
        let mut rules = ReplicaRules {
            min: count(self.min_replicas).unwrap_or(1),
            max: count(self.max_replicas).unwrap_or(u32::MAX),
            targets: self.metrics.iter().enumerate().filter_map(target).collect(),
            has_other_metrics: self.metrics.iter().any(|metric| metric.source().is_none()),
            // An API server fills in the default metric, so one that has none is in the first version's form.
            is_editable: !self.metrics.is_empty()
                && self.metrics.iter().filter_map(Metric::source).all(|it| it.target.is_object()),
        };
        if self.metrics.is_empty() {
            let utilization = self.target_percent.or(Some(DEFAULT_CPU_PERCENT));
            rules.targets.push(ResourceTarget { resource: CPU.into(), utilization, ..ResourceTarget::default() });
        }
        rules
    }
}

impl From<Autoscaler<Horizontal>> for Object {
    fn from(Autoscaler { metadata, spec }: Autoscaler<Horizontal>) -> Self {
        let metric = |source: &ResourceSource| {
            let is_utilization = source.target["type"] == UTILIZATION || source.target_average_utilization.is_some();
            ResourceMetric::new(source.name.clone(), given(source.container.clone()), is_utilization)
        };
        let metrics: Vec<_> = match &spec.metrics[..] {
            _ if spec.max_replicas == Some(spec.min_replicas.unwrap_or(1)) => Vec::new(),
            [] => vec![ResourceMetric::new(CPU, None, true)],
            all => all.iter().filter_map(Metric::source).map(metric).collect(),
        };
        let hpa = OtherAutoscaler { meta: metadata.into(), target: Some((&spec.scale_target_ref).into()) };
        core::HorizontalPodAutoscaler(hpa.with_resource_metrics(&metrics).with_rules(&spec.rules())).into()
    }
}

const UTILIZATION: &str = "Utilization";
const DEFAULT_CPU_PERCENT: u32 = 80;
const DEFAULT_KEDA_MAXIMUM: u32 = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keda {
    scale_target_ref: KedaTarget,
    min_replica_count: Option<u32>,
    max_replica_count: Option<u32>,
    #[serde(default)]
    triggers: Vec<Trigger>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KedaTarget {
    #[serde(default)]
    api_version: String,
    kind: Option<String>,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trigger {
    r#type: Name,
    metric_type: Option<Name>,
    metadata: TriggerMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TriggerMetadata {
    /// Where KEDA had the metric's type before 2.7.
    r#type: Option<Name>,
    container_name: Name,
    value: Value,
}

impl Trigger {
    fn is_resource(&self) -> bool {
        self.r#type == CPU || self.r#type == MEMORY
    }

    fn is_utilization(&self) -> bool {
        self.metric_type.as_ref().or(self.metadata.r#type.as_ref()).is_none_or(|it| it == UTILIZATION)
    }
}

impl Keda {
    fn rules(&self) -> ReplicaRules {
        let target = |(position, trigger): (usize, &Trigger)| {
            let value = Quantity::deserialize(&trigger.metadata.value).ok();
            ResourceTarget {
                position,
                resource: trigger.r#type.clone(),
                container: given(trigger.metadata.container_name.clone()),
                utilization: value.filter(|_| trigger.is_utilization()).and_then(|it| it.units().try_into().ok()),
                average: value.filter(|_| !trigger.is_utilization()),
            }
        };
        ReplicaRules {
            min: self.min_replica_count.unwrap_or(0),
            max: self.max_replica_count.unwrap_or(DEFAULT_KEDA_MAXIMUM),
            targets: self.triggers.iter().enumerate().filter(|(_, it)| it.is_resource()).map(target).collect(),
            has_other_metrics: !self.triggers.iter().all(Trigger::is_resource),
            is_editable: self.triggers.iter().all(|it| !it.is_resource() || it.metadata.r#type.is_none()),
        }
    }
}

impl From<Autoscaler<Keda>> for Object {
    fn from(Autoscaler { metadata, spec }: Autoscaler<Keda>) -> Self {
        let (rules, KedaTarget { api_version, kind, name }) = (spec.rules(), spec.scale_target_ref);
        let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or("Deployment".into());
        let metric = |it: &Trigger| {
            ResourceMetric::new(it.r#type.clone(), given(it.metadata.container_name.clone()), it.is_utilization())
        };
        let metrics: Vec<_> = spec.triggers.iter().filter(|trigger| trigger.is_resource()).map(metric).collect();
        let keda =
            OtherAutoscaler { meta: metadata.into(), target: Some((&TargetRef { api_version, kind, name }).into()) };
        core::ScaledObject(keda.with_resource_metrics(&metrics).with_rules(&rules)).into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Vertical {
    target_ref: Option<TargetRef>,
    update_policy: Value,
}

impl From<Autoscaler<Vertical>> for Object {
    fn from(Autoscaler { metadata, spec }: Autoscaler<Vertical>) -> Self {
        let target = spec.target_ref.as_ref().filter(|_| !is_off(&spec.update_policy["updateMode"])).map(Into::into);
        core::VerticalPodAutoscaler(OtherAutoscaler { meta: metadata.into(), target }).into()
    }
}

/// Whether a VPA's mode is `Off`, which YAML 1.1 reads as false when it is not quoted.
pub(crate) fn is_off(mode: &Value) -> bool {
    mode == "Off" || mode == false
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ResourceQuota {
    metadata: Metadata,
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: ResourceList,
    scopes: Vec<Name>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    scope_name: Name,
    operator: Operator,
    #[serde(default)]
    values: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    used: ResourceList,
}

impl From<ResourceQuota> for Object {
    fn from(ResourceQuota { metadata, spec, status }: ResourceQuota) -> Self {
        let named =
            spec.scopes.into_iter().map(|key| Requirement { key, operator: Operator::Exists, values: Vec::new() });
        let selected = spec.scope_selector.match_expressions.into_iter();
        let selected =
            selected.map(|Scope { scope_name: key, operator, values }| Requirement { key, operator, values });
        core::ResourceQuota {
            meta: metadata.into(),
            hard: spec.hard,
            used: status.used,
            scopes: named.chain(selected).collect(),
        }
        .into()
    }
}
