//! The VerticalPodAutoscaler's half: what is allowed for each container.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Source;
use crate::crds::hybrid_scaler::{ContainerPolicy, HybridScalerSpec, Mode, StartupBoost};
use crate::decode::{InvalidField, decode_value};
use crate::wire::autoscaling::is_off;

/// The fields of a container's policy that mean the same in a HybridScaler.
const SHARED_FIELDS: [&str; 7] =
    ["containerName", "mode", "minAllowed", "maxAllowed", "controlledResources", "controlledValues", "startupBoost"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Vpa {
    update_policy: Option<Map<String, Value>>,
    resource_policy: Policies,
    recommenders: Vec<Value>,
    startup_boost: Option<StartupBoost>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policies {
    container_policies: Vec<Map<String, Value>>,
}

pub(super) fn carry_over(source: &mut Source, spec: &mut HybridScalerSpec) -> Result<(), InvalidField> {
    let vpa: Vpa = decode_value(source.object["spec"].clone()).map_err(|error| error.within("spec"))?;
    for (field, value) in vpa.update_policy.iter().flatten() {
        let consequence = match field.as_str() {
            "updateMode" if value == "Initial" => "running pods are resized too, in place",
            "updateMode" => continue,
            _ => "dropped; a PodDisruptionBudget limits the rare eviction",
        };
        source.lose(&format!("spec.updatePolicy.{field}"), consequence);
    }
    if !vpa.recommenders.is_empty() {
        source.lose("spec.recommenders", "dropped; the forecast takes their place");
    }
    let policies = &mut spec.resource_policy.get_or_insert_default().container_policies;
    for (index, policy) in vpa.resource_policy.container_policies.into_iter().enumerate() {
        let field = format!("spec.resourcePolicy.containerPolicies[{index}]");
        let name = policy.get("containerName").and_then(Value::as_str).unwrap_or_default();
        if name.is_empty() || policies.iter().any(|earlier| earlier.container_name == name) {
            source.lose(&field, "dropped, since it has no containerName of its own");
        } else {
            policies.push(container_policy(source, &field, policy)?);
        }
    }
    if spec.metrics.iter().any(|metric| metric.is_utilization()) {
        source.lose("spec.targetRef", "a request whose utilization sets the replicas is no longer sized");
    }
    spec.startup_boost = vpa.startup_boost;
    spec.mode = match spec.mode {
        Mode::ReplicasOnly => Mode::Auto,
        _ if source.only_recommends() => Mode::Recommend,
        _ => Mode::SizeOnly,
    };
    Ok(())
}

fn container_policy(
    source: &mut Source,
    field: &str,
    mut policy: Map<String, Value>,
) -> Result<ContainerPolicy, InvalidField> {
    for other in policy.keys().filter(|key| !SHARED_FIELDS.contains(&key.as_str())) {
        source.lose(&format!("{field}.{other}"), "dropped, since there is no such setting");
    }
    policy.get_mut("mode").filter(|mode| is_off(mode)).into_iter().for_each(|mode| *mode = "Off".into());
    decode_value(policy.into()).map_err(|error| error.within(field))
}
