//! The requests about a pod that several controllers make. Each names a uid, so none can hit a namesake.

use plimsoll_core::object::{
    CPU, Container, ContainerKind, DELETION_COST_ANNOTATION, MEMORY, ObjectKey, Pod, ResourceList,
};
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

use super::api_server::{Call, MERGE_PATCH, STRATEGIC_PATCH, object_url};

impl Call {
    /// Asks the Eviction API, which obeys PodDisruptionBudgets. With no `grace` the pod gets its own.
    pub(crate) fn evict(pod: &ObjectKey, uid: &str, grace: Option<Duration>) -> Self {
        Self::evict_labelled(pod, uid, grace, &[])
    }

    /// The same, with labels on the Eviction for admission policies to select by.
    pub(crate) fn evict_labelled(pod: &ObjectKey, uid: &str, grace: Option<Duration>, labels: &[(&str, &str)]) -> Self {
        let metadata = json!({"name": pod.name, "labels": BTreeMap::from_iter(labels.iter().copied())});
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace.map(|grace| grace.as_secs())});
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
        Self::create("pods/eviction", &(object_url("v1", "pods", pod) + "/eviction"), &eviction)
    }

    /// A strategic merge of CPU and memory alone, so that nothing else can be lost.
    pub(crate) fn resize(pod: &ObjectKey, uid: &str, containers: &[Container]) -> Self {
        let resizable = |list: &ResourceList| -> Option<ResourceList> {
            let listed: ResourceList =
                [CPU, MEMORY].into_iter().filter_map(|name| Some((name, list.get(name)?))).collect();
            (!listed.is_empty()).then_some(listed)
        };
        let mut spec = json!({});
        for container in containers {
            let mut resources = json!({});
            for (field, list) in [("requests", &container.resources.requests), ("limits", &container.resources.limits)]
            {
                resizable(list).into_iter().for_each(|list| resources[field] = json!(list));
            }
            let list = &mut spec[if container.kind == ContainerKind::App { "containers" } else { "initContainers" }];
            let earlier = list.as_array().into_iter().flatten().cloned();
            *list = earlier.chain([json!({"name": container.name, "resources": resources})]).collect();
        }
        tracing::debug!("resizing {pod}: {spec}");
        let patch = json!({"metadata": {"uid": uid}, "spec": spec});
        Self::patch("pods/resize", &(object_url("v1", "pods", pod) + "/resize"), STRATEGIC_PATCH, &patch)
    }

    /// Sets or clears the cost by which a ReplicaSet chooses the pods to delete.
    pub(super) fn set_deletion_cost(pod: &Pod, cost: Option<i32>) -> Self {
        let annotations = json!({DELETION_COST_ANNOTATION: cost.map(|cost| cost.to_string())});
        let patch = json!({"metadata": {"uid": pod.meta.uid, "annotations": annotations}});
        Self::patch("pods", &object_url("v1", "pods", pod.key()), MERGE_PATCH, &patch)
    }
}
