//! A HybridScaler's status, read back after a restart and written as a merge patch.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use plimsoll_core::object::{CPU, MEMORY, Name, Requirements, ResourceList};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::{self as core, ContainerTarget, ScalerStatus, StatusUpdate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

use crate::crds::schema;

/// What the scaler last saw and decided.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// The generation of the spec that the rest describes.
    observed_generation: Option<i64>,
    /// The replicas that the target asks for.
    #[schemars(with = "Option<i32>")]
    replicas: Option<u32>,
    /// The size that the pods have or are being given, by container.
    container_resources: Option<Sizes>,
    pod_metrics: Option<PodMetrics>,
    recommendation: Option<Recommendation>,
    /// What the containers of a new pod are given, within their own limits and policies.
    new_pods: Option<BTreeMap<String, NewContainer>>,
    summary: Option<Summary>,
    /// Ready, Limited, SizeKept and SizedBeforePlacement.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Option<Vec<Condition>>,
    /// What has been learned, in a versioned encoding of Plimsoll's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "byte"))]
    learning_state: Option<String>,
}

type Sizes = BTreeMap<String, Size>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Size {
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    requests: ResourceList,
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    limits: ResourceList,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NewContainer {
    /// A resource that is not listed keeps its request.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    requests: ResourceList,
    /// Below these limits it would be throttled or killed.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    min_limits: ResourceList,
    /// The memory limit that an OOM kill called for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    memory_after_kill: Option<Quantity>,
    /// Its CPU request until the pod is Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    startup_cpu: Option<Quantity>,
}

/// For people: what a pod requests, uses and is recommended, rounded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Summary {
    cpu: String,
    memory: String,
}

impl From<&ScalerStatus> for Summary {
    fn from(status: &ScalerStatus) -> Self {
        let recommended = status.recommendation.as_ref().and_then(|decided| requested(&decided.containers));
        let all = [requested(&status.containers), status.usage, recommended];
        let each = |show: fn((Millicores, Bytes)) -> String| all.map(|it| it.map_or("-".into(), show)).join("/");
        Self { cpu: each(|(cpu, _)| cpu.to_string()), memory: each(|(_, memory)| memory.to_whole_mib().to_string()) }
    }
}

fn requested(containers: &[(Name, Requirements)]) -> Option<(Millicores, Bytes)> {
    let requests = containers.iter().map(|(_, size)| &size.requests);
    let each = requests.map(|list| (list.cpu().unwrap_or_default(), list.memory().unwrap_or_default()));
    each.reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1))
}

/// Usage when the status was last written. A change in usage alone is not worth a write.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PodMetrics {
    /// The mean over the pods.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    resource_usage: ResourceList,
}

/// The latest decision, whether or not the mode lets it be carried out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Recommendation {
    #[schemars(with = "i32")]
    replicas: u32,
    /// The CPU that a pod requests in all.
    #[schemars(schema_with = "schema::quantity")]
    cpu: Quantity,
    /// The memory that a pod requests in all.
    #[schemars(schema_with = "schema::quantity")]
    memory: Quantity,
    containers: Sizes,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    last_transition_time: Timestamp,
}

/// The status and the learning state. A status that cannot be read counts as none, since it is about to be replaced.
pub(super) fn read(stored: &Value) -> (ScalerStatus, Vec<u8>) {
    let text = stored["learningState"].as_str().unwrap_or_default();
    // What is not even base64 is passed on as it is, to be reported like any other foreign state.
    let learning_state = BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into());
    (Status::deserialize(stored).unwrap_or_default().into(), learning_state)
}

/// The JSON merge patch of the `status` field that carries out an update.
pub fn status_patch(update: &StatusUpdate) -> Value {
    let learning_state = update.learning_state.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes));
    let mut patch = json!(Status { learning_state, ..Status::from(&update.status) });
    remove_missing(&mut patch, &json!(Status::from(&update.previous)));
    patch
}

/// A merge patch removes only what it sets to null.
fn remove_missing(patch: &mut Value, previous: &Value) {
    if let (Value::Object(patch), Value::Object(previous)) = (patch, previous) {
        previous.iter().for_each(|(key, value)| remove_missing(patch.entry(key).or_insert(Value::Null), value));
    }
}

impl From<&ScalerStatus> for Status {
    fn from(status: &ScalerStatus) -> Self {
        let recommendation = |decided: &core::Recommendation| {
            let requests =
                |resource| decided.containers.iter().filter_map(move |(_, size)| size.requests.get(resource));
            let [cpu, memory] = [CPU, MEMORY].map(|resource| requests(resource).fold(Quantity::ZERO, |a, b| a + b));
            Recommendation { replicas: decided.replicas, cpu, memory, containers: sizes(&decided.containers) }
        };
        let condition = |condition: &core::Condition| Condition {
            r#type: condition.kind.to_string(),
            status: if condition.holds { "True" } else { "False" }.into(),
            reason: condition.reason.to_string(),
            message: condition.message.clone(),
            last_transition_time: Timestamp::from_second(condition.since.as_second()).unwrap_or(condition.since),
        };
        let new_container = |target: &ContainerTarget| NewContainer {
            requests: target.requests.clone(),
            min_limits: target.min_limits.clone(),
            memory_after_kill: target.memory_after_kill.map(Into::into),
            startup_cpu: target.startup_cpu.map(Into::into),
        };
        Self {
            new_pods: Some(status.new_pods.iter().map(|it| (it.name.to_string(), new_container(it))).collect()),
            summary: Some(status.into()),
            observed_generation: Some(status.observed_generation),
            replicas: Some(status.replicas),
            container_resources: Some(sizes(&status.containers)),
            pod_metrics: Some(PodMetrics {
                resource_usage: status
                    .usage
                    .iter()
                    .flat_map(|&(cpu, memory)| [(CPU, cpu.into()), (MEMORY, memory.into())])
                    .collect(),
            }),
            recommendation: status.recommendation.as_ref().map(recommendation),
            conditions: Some(status.conditions.iter().map(condition).collect()),
            learning_state: None,
        }
    }
}

impl From<Status> for ScalerStatus {
    fn from(status: Status) -> Self {
        let condition = |condition: Condition| core::Condition {
            kind: condition.r#type.into(),
            holds: condition.status == "True",
            reason: condition.reason.into(),
            message: condition.message,
            since: condition.last_transition_time,
        };
        let usage = status.pod_metrics.map(|metrics| metrics.resource_usage).unwrap_or_default();
        let target = |(name, stored): (String, NewContainer)| {
            let mut target = ContainerTarget::default();
            (target.name, target.requests, target.min_limits) = (name.into(), stored.requests, stored.min_limits);
            target.memory_after_kill = stored.memory_after_kill.map(|memory| Bytes(memory.units()));
            target.startup_cpu = stored.startup_cpu.map(|cpu| Millicores(cpu.millis()));
            target
        };
        Self {
            new_pods: status.new_pods.into_iter().flatten().map(target).collect(),
            observed_generation: status.observed_generation.unwrap_or(0),
            replicas: status.replicas.unwrap_or(0),
            containers: containers(status.container_resources.unwrap_or_default()),
            usage: usage.cpu().zip(usage.memory()),
            recommendation: status.recommendation.map(|stored| core::Recommendation {
                replicas: stored.replicas,
                containers: containers(stored.containers),
            }),
            conditions: status.conditions.into_iter().flatten().map(condition).collect(),
        }
    }
}

fn sizes(containers: &[(Name, Requirements)]) -> Sizes {
    let size = |of: &Requirements| Size { requests: of.requests.clone(), limits: of.limits.clone() };
    containers.iter().map(|(name, requirements)| (name.to_string(), size(requirements))).collect()
}

fn containers(sizes: Sizes) -> Vec<(Name, Requirements)> {
    sizes
        .into_iter()
        .map(|(name, Size { requests, limits })| (name.into(), Requirements { requests, limits }))
        .collect()
}
