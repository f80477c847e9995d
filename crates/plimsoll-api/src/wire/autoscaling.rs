//! What workload scaling reads besides pods: scalers, their rivals and quotas.

use plimsoll_core::object::{Name, Object, Operator, Requirement, ResourceList};
use plimsoll_core::workloads::{self as core, OtherAutoscaler};
use serde::Deserialize;
use serde_json::Value;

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
}

impl From<Autoscaler<Horizontal>> for Object {
    fn from(wire: Autoscaler<Horizontal>) -> Self {
        let target = Some((&wire.spec.scale_target_ref).into());
        core::HorizontalPodAutoscaler(OtherAutoscaler { meta: wire.metadata.into(), target }).into()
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
