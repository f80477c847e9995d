//! The HorizontalPodAutoscaler's half: the most replicas, the metrics and the behavior.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Source;
use crate::crds::hybrid_scaler::{HybridScalerSpec, Mode, horizontal};
use crate::decode::{InvalidField, decode_value, parse};

/// What an HPA that names no metric aims for.
const DEFAULT_CPU_PERCENT: i32 = 80;
/// Where `autoscaling/v1` keeps the fields that it has no place for.
const V1_METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const V1_BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

/// The spec in `autoscaling/v1`, `v2` and the betas of `v2`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hpa {
    min_replicas: Option<u32>,
    max_replicas: i32,
    #[serde(rename = "targetCPUUtilizationPercentage")]
    cpu_percent: Option<i32>,
    #[serde(default)]
    metrics: Vec<Value>,
    behavior: Option<horizontal::Behavior>,
}

/// A metric that cannot be read may be the one that matters, so the HPA then has to stay.
pub(super) fn carry_over(source: &mut Source, spec: &mut HybridScalerSpec) -> Result<(), InvalidField> {
    let mut hpa: Hpa = decode_value(source.object["spec"].clone()).map_err(|error| error.within("spec"))?;
    hpa.metrics.extend(annotated::<Vec<Value>>(source, V1_METRICS, |metrics| metrics)?.unwrap_or_default());
    if let Some(percent) = hpa.cpu_percent.or(hpa.metrics.is_empty().then_some(DEFAULT_CPU_PERCENT)) {
        hpa.metrics.push(json!({"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": percent}}));
    }
    let metrics = Value::from_iter(hpa.metrics.into_iter().map(in_v2_form));
    spec.metrics = decode_value(metrics).map_err(|error| error.within("spec.metrics"))?;
    spec.behavior = hpa.behavior.or(annotated(source, V1_BEHAVIOR, with_json_names)?);
    horizontal::read(&spec.metrics, spec.behavior.as_ref()).map_err(|error| error.within("spec"))?;

    // The forecast can keep to this target ahead of the load, and can size the pods at the same time.
    if let [only] = &spec.metrics[..]
        && let Some(percent) = only.cpu_utilization()
    {
        spec.resource_policy.get_or_insert_default().target_utilization.insert("cpu".into(), percent);
        spec.metrics.clear();
    }
    if spec.metrics.is_empty() && spec.behavior.as_ref().is_some_and(horizontal::Behavior::has_tolerance) {
        source.lose("spec.behavior", "its tolerance has no effect, since replicas follow the forecast of CPU");
    }
    if hpa.min_replicas == Some(0) {
        source.lose("spec.minReplicas", "becomes 1; a target that is at zero stays there until you scale it up");
    }
    (spec.max_replicas, spec.mode) = (Some(hpa.max_replicas), Mode::ReplicasOnly);
    Ok(())
}

fn annotated<T: serde::de::DeserializeOwned>(
    source: &Source,
    key: &str,
    adapt: fn(Value) -> Value,
) -> Result<Option<T>, InvalidField> {
    let json = source.object["metadata"]["annotations"][key].as_str();
    json.map(|json| decode_value(adapt(parse(json)?))).transpose().map_err(|error| error.within(key))
}

/// The API server writes this annotation with Go's field names.
fn with_json_names(value: Value) -> Value {
    let name = |name: &str| name.chars().take(1).flat_map(char::to_lowercase).chain(name.chars().skip(1)).collect();
    match value {
        Value::Object(fields) => {
            Value::Object(fields.into_iter().map(|(key, it)| (name(&key), with_json_names(it))).collect())
        }
        Value::Array(items) => items.into_iter().map(with_json_names).collect(),
        scalar => scalar,
    }
}

/// `v1` and `v2beta1` spell out a metric's name and target beside each other.
fn in_v2_form(mut metric: Value) -> Value {
    for source in metric.as_object_mut().into_iter().flat_map(|it| it.values_mut()).filter_map(Value::as_object_mut) {
        let mut take = |field: &str| source.remove(field).filter(|value| !value.is_null());
        let (name, selector) = (take("metricName"), take("selector").or(take("metricSelector")));
        // An object's metric has a `targetValue` even where its `averageValue` is what counts.
        let amounts = [
            ("Utilization", "averageUtilization", take("targetAverageUtilization")),
            ("AverageValue", "averageValue", take("targetAverageValue").or(take("averageValue"))),
            ("Value", "value", take("targetValue")),
        ];
        let target = amounts.into_iter().find_map(|(kind, field, amount)| Some(json!({"type": kind, field: amount?})));
        let described = target.and_then(|target| source.insert("target".into(), target));
        source.extend(described.map(|object| ("describedObject".into(), object)));
        source.extend(name.map(|name| ("metric".into(), json!({"name": name, "selector": selector}))));
    }
    metric
}
