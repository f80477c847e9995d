//! AdmissionReviews. Every reply allows the pod.

use k8s_openapi::ByteString;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::object::{CPU, Kind, MEMORY, Name, Object, Pod, PodSpec};
use plimsoll_core::workloads::{Admitted, OriginalResources};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json, value::RawValue};

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    request: Review<'a>,
}

/// The API server's question about one object.
#[derive(Deserialize)]
pub(super) struct Review<'a> {
    uid: Name,
    operation: Name,
    kind: GroupKind,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct GroupKind {
    #[serde(default)]
    group: Name,
    kind: Name,
}

pub(super) enum Outcome {
    /// With the operations of a JSON patch.
    Sized(Vec<Value>),
    Unchanged,
    Unreadable,
}

/// The parts of a pod that a patch replaces, with whatever else they hold.
#[derive(Deserialize)]
struct RawPod {
    metadata: RawMetadata,
    spec: RawSpec,
}

#[derive(Deserialize)]
struct RawMetadata {
    annotations: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    init_containers: Vec<RawContainer>,
    containers: Vec<RawContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawContainer {
    name: Name,
    resources: Value,
}

impl<'a> Review<'a> {
    pub(super) fn read(body: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(body).ok().map(|Envelope { request }| request)
    }

    pub(super) fn decide(&self, size: impl FnOnce(&Pod) -> Option<Admitted>) -> Outcome {
        let is_new_pod = self.operation == "CREATE" && self.kind.group.is_empty() && self.kind.kind == "Pod";
        let Some(json) = self.object.filter(|_| is_new_pod).map(RawValue::get) else { return Outcome::Unchanged };
        let pods = RESOURCES.iter().find(|resource| resource.kind == Kind::Pod);
        let Some(Ok(Object::Pod(pod))) = pods.map(|pods| pods.decode(json)) else { return Outcome::Unreadable };
        let Some(admitted) = size(&pod) else { return Outcome::Unchanged };
        serde_json::from_str(json).map_or(Outcome::Unreadable, |raw| Outcome::Sized(patch(raw, &pod.spec, &admitted)))
    }

    pub(super) fn reply(&self, outcome: &Outcome) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if let Outcome::Sized(operations) = outcome {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = json!(ByteString(json!(operations).to_string().into()));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// Changes nothing but the amounts of CPU and memory that differ, and records what they were.
fn patch(raw: RawPod, arrived: &PodSpec, Admitted { spec, original }: &Admitted) -> Vec<Value> {
    let add = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
    let (key, record) = (OriginalResources::ANNOTATION, original.to_string());
    let mut operations = vec![match raw.metadata.annotations {
        Some(_) => add(format!("/metadata/annotations/{}", key.replace('/', "~1")), record.into()),
        None => add("/metadata/annotations".into(), json!({key: record})),
    }];
    for (list, containers) in [("initContainers", raw.spec.init_containers), ("containers", raw.spec.containers)] {
        for (index, RawContainer { name, mut resources }) in containers.into_iter().enumerate() {
            let change = arrived.containers.iter().zip(&spec.containers).find(|(container, _)| container.name == name);
            let Some((old, new)) = change.map(|(old, new)| (&old.resources, &new.resources)) else { continue };
            for (field, old, new) in [("requests", &old.requests, &new.requests), ("limits", &old.limits, &new.limits)]
            {
                for resource in [CPU, MEMORY] {
                    if let Some(amount) = new.get(resource).filter(|&amount| old.get(resource) != Some(amount)) {
                        resources[field][resource] = amount.to_string().into();
                    }
                }
            }
            if old != new {
                operations.push(add(format!("/spec/{list}/{index}/resources"), resources));
            }
        }
    }
    operations
}
