//! What workload scaling reads besides pods: scalers, their rivals and quotas.

use plimsoll_core::object::{CPU, MEMORY, Name, Object, Operator, Requirement, ResourceList};
use plimsoll_core::workloads::{self as core, OtherAutoscaler, ResourceMetric};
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
    target_average_utilization: Option<i32>,
}

impl From<Autoscaler<Horizontal>> for Object {
    fn from(Autoscaler { metadata, spec }: Autoscaler<Horizontal>) -> Self {
        let metric = |source: ResourceSource| {
            let is_utilization = source.target["type"] == UTILIZATION || source.target_average_utilization.is_some();
            ResourceMetric::new(source.name, given(source.container), is_utilization)
        };
        let metrics: Vec<_> = match spec.metrics {
            _ if spec.max_replicas == Some(spec.min_replicas.unwrap_or(1)) => Vec::new(),
            none if none.is_empty() => vec![ResourceMetric::new(CPU, None, true)],
            all => all.into_iter().filter_map(|it| it.resource.or(it.container_resource)).map(metric).collect(),
        };
        let hpa = OtherAutoscaler { meta: metadata.into(), target: Some((&spec.scale_target_ref).into()) };
        core::HorizontalPodAutoscaler(hpa.with_resource_metrics(&metrics)).into()
    }
}

const UTILIZATION: &str = "Utilization";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keda {
    scale_target_ref: KedaTarget,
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
}

impl From<Autoscaler<Keda>> for Object {
    fn from(Autoscaler { metadata, spec }: Autoscaler<Keda>) -> Self {
        let KedaTarget { api_version, kind, name } = spec.scale_target_ref;
        let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or("Deployment".into());
        let metric = |Trigger { r#type, metric_type, metadata }| {
            let is_utilization = metric_type.or(metadata.r#type).is_none_or(|it| it == UTILIZATION);
            ResourceMetric::new(r#type, given(metadata.container_name), is_utilization)
        };
        let triggers = spec.triggers.into_iter().filter(|trigger| trigger.r#type == CPU || trigger.r#type == MEMORY);
        let keda =
            OtherAutoscaler { meta: metadata.into(), target: Some((&TargetRef { api_version, kind, name }).into()) };
        core::ScaledObject(keda.with_resource_metrics(&triggers.map(metric).collect::<Vec<_>>())).into()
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
