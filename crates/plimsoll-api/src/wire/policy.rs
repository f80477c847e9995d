//! Disruption budgets, and the objects that admission applies to new pods.

use plimsoll_core::object::{self, Limits, Name, Object, ResourceList};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;

use super::affinity::Toleration;
use super::meta::Metadata;
use super::pod_spec::PreemptionPolicy;
use super::selector::{LabelMap, LabelSelector};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodDisruptionBudget {
    metadata: Metadata,
    spec: BudgetSpec,
    status: Option<BudgetStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    min_available: Option<Share>,
    max_unavailable: Option<Share>,
    unhealthy_pod_eviction_policy: Name,
}

/// A number of pods, or a percentage of them.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Share(object::Share);

impl TryFrom<serde_json::Value> for Share {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let pods = value.as_u64().and_then(|pods| pods.try_into().ok()).map(object::Share::Pods);
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok()).map(object::Share::Percent);
        pods.or(percent).map(Self).ok_or(format!("{value} is neither a number of pods nor a percentage"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    disrupted_pods: BTreeMap<Name, IgnoredAny>,
}

impl From<PodDisruptionBudget> for Object {
    fn from(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Self {
        let rule = match (spec.min_available, spec.max_unavailable) {
            (Some(least), _) => object::BudgetRule::MinAvailable(least.0),
            (None, most) => object::BudgetRule::MaxUnavailable(most.map_or(object::Share::Percent(100), |most| most.0)),
        };
        let (unevaluated, status) = (status.is_none().then_some(rule), status.unwrap_or_default());
        Self::from(object::DisruptionBudget {
            meta: metadata.into(),
            selector: LabelSelector::or_nothing(spec.selector),
            disruptions_allowed: status.disruptions_allowed,
            disrupted_pods: status.disrupted_pods.into_keys().collect(),
            unevaluated,
            rule: Some(rule),
            releases_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                || (1..=status.current_healthy).contains(&status.desired_healthy),
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PriorityClass {
    metadata: Metadata,
    #[serde(default)]
    value: i32,
    #[serde(default)]
    global_default: bool,
    #[serde(default)]
    preemption_policy: PreemptionPolicy,
}

impl From<PriorityClass> for Object {
    fn from(PriorityClass { metadata, value, global_default, preemption_policy }: PriorityClass) -> Self {
        let never_preempts = preemption_policy == PreemptionPolicy::Never;
        object::PriorityClass { meta: metadata.into(), value, global_default, never_preempts }.into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct RuntimeClass {
    metadata: Metadata,
    overhead: Overhead,
    scheduling: Scheduling,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    pod_fixed: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    node_selector: LabelMap,
    tolerations: Vec<Toleration>,
}

impl From<RuntimeClass> for Object {
    fn from(wire: RuntimeClass) -> Self {
        Self::from(object::RuntimeClass {
            meta: wire.metadata.into(),
            overhead: wire.overhead.pod_fixed,
            node_selector: wire.scheduling.node_selector.into(),
            tolerations: wire.scheduling.tolerations.into_iter().map(Into::into).collect(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct LimitRange {
    metadata: Metadata,
    spec: LimitRangeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LimitRangeSpec {
    limits: Vec<LimitRangeItem>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LimitRangeItem {
    r#type: Name,
    min: ResourceList,
    max: ResourceList,
    default: ResourceList,
    default_request: ResourceList,
    max_limit_request_ratio: ResourceList,
}

impl From<LimitRange> for Object {
    fn from(wire: LimitRange) -> Self {
        let mut range = object::LimitRange { meta: wire.metadata.into(), ..Default::default() };
        for item in wire.spec.limits {
            let mut limits = Limits {
                min: item.min,
                max: item.max,
                default_limits: item.default,
                default_requests: item.default_request,
                max_ratio: item.max_limit_request_ratio,
            };
            match item.r#type.as_str() {
                "Container" => {
                    limits.default_limits.fill_from(&limits.max);
                    limits.default_requests.fill_from(&limits.default_limits);
                    limits.default_requests.fill_from(&limits.min);
                    range.containers.push(limits);
                }
                "Pod" => range.pods.push(limits),
                _ => {}
            }
        }
        range.into()
    }
}
