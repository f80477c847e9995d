//! Pods.

use jiff::Timestamp;
use plimsoll_core::object::{
    self, CPU, MEMORY, MadeClaims, Meta, Name, Object, Phase, Requirements, Resize, ResourceList, Unscheduled,
};
use plimsoll_core::quantity::Quantity;
use serde::Deserialize;
use std::sync::Arc;

use super::meta::Metadata;
use super::pod_spec::PodSpec;
use super::{Condition, given};
use crate::batch::Marks;
use crate::decode::{InvalidField, decode_value, parse};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: Phase,
    conditions: Vec<Condition>,
    start_time: Option<Timestamp>,
    nominated_node_name: Name,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    allocated_resources: ResourceList,
    resources: Requirements,
    resource_claim_statuses: Vec<ClaimStatus>,
    extended_resource_claim_status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    name: Name,
    resource_claim_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Name,
    allocated_resources: ResourceList,
    resources: Option<Requirements>,
    restart_count: u32,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    reason: Name,
    finished_at: Option<Timestamp>,
}

impl From<Pod> for Object {
    fn from(wire: Pod) -> Self {
        Self::Pod(wire.into())
    }
}

impl From<Pod> for object::Pod {
    fn from(wire: Pod) -> Self {
        let (meta, node) = (Meta::from(wire.metadata), given(wire.spec.node_name.clone()));
        let spec = wire.spec.into_spec(&meta.key.namespace, Marks::of(&meta));
        Self { meta, node, status: wire.status.into_status(&spec), spec: Arc::new(spec) }
    }
}

impl PodStatus {
    /// Only pod-level requests, and devices that bring CPU or memory with them, make this more than a sum of containers.
    fn allocated_to_pod(&self, spec: &object::PodSpec) -> Option<ResourceList> {
        let counts = |resource: &str| {
            spec.resources.requests.get(resource).is_some()
                || !spec.resource_claims.is_empty()
                || spec.unsupported.is_some()
        };
        let mut largest = ResourceList::default();
        for (resource, amount) in self.allocated_resources.iter().chain(self.resources.requests.iter()) {
            if counts(resource) && largest.get(resource) < Some(amount) {
                largest.set(resource, amount);
            }
        }
        (!largest.is_empty()).then_some(largest)
    }

    fn made_claims(&self, spec: &object::PodSpec) -> Option<MadeClaims> {
        let made = &self.resource_claim_statuses;
        let mut templates = spec.resource_claims.iter().filter(|claim| claim.is_template);
        let claims = MadeClaims {
            from_templates: made.iter().map(|it| (it.name.clone(), it.resource_claim_name.clone())).collect(),
            awaited: templates.any(|claim| made.iter().all(|it| it.name != claim.name)),
            extended: self.extended_resource_claim_status.resource_claim_name.clone(),
        };
        (claims != MadeClaims::default()).then_some(claims)
    }

    fn into_status(self, spec: &object::PodSpec) -> object::PodStatus {
        let (allocated, claims) = (self.allocated_to_pod(spec).map(Box::new), self.made_claims(spec).map(Box::new));
        let containers = self.init_container_statuses.into_iter().chain(self.container_statuses);
        let mut status = object::PodStatus {
            phase: self.phase,
            started: self.start_time,
            nominated_node: given(self.nominated_node_name),
            containers: containers.filter_map(|container| container.into_news(spec)).collect(),
            allocated,
            claims,
            ..Default::default()
        };
        for condition in self.conditions {
            let since = condition.last_transition_time;
            match (condition.r#type.as_str(), condition.holds(), condition.reason.as_str()) {
                ("Ready", true, _) => status.ready_since = Some(since.unwrap_or_default()),
                ("PodScheduled", true, _) => status.bound = since,
                ("PodScheduled", false, _) => {
                    status.unscheduled =
                        Some(Box::new(Unscheduled { reason: condition.reason, message: condition.message }));
                }
                ("DisruptionTarget", true, "PreemptionByScheduler") => status.preempted = true,
                ("PodResizePending", true, "Infeasible") => status.resize = Some(Resize::Infeasible),
                ("PodResizePending", true, _) => status.resize = Some(Resize::Deferred),
                ("PodResizeInProgress", true, _) => status.resize = status.resize.or(Some(Resize::InProgress)),
                _ => {}
            }
        }
        status
    }
}

impl ContainerStatus {
    /// The status, if it says anything that the spec does not.
    fn into_news(self, spec: &object::PodSpec) -> Option<object::ContainerStatus> {
        let asked = &spec.containers.iter().find(|container| container.name == self.name)?.resources;
        let mut ends = self.state.terminated.into_iter().chain(self.last_state.terminated);
        let oom_killed = ends.find(|end| end.reason == "OOMKilled").map(|end| end.finished_at.unwrap_or_default());
        let resizing = self.resources.as_ref().is_some_and(|applied| applied != asked)
            || !(self.allocated_resources.is_empty() || self.allocated_resources == asked.requests);
        (resizing || oom_killed.is_some()).then_some(object::ContainerStatus {
            name: self.name,
            allocated: self.allocated_resources,
            applied: self.resources,
            restarts: self.restart_count,
            oom_killed,
        })
    }
}

/// Reads a pod without the fields that cannot be read, so that it still occupies its node and is never placed.
pub(crate) fn salvage(json: &str, mut error: InvalidField) -> Option<object::Pod> {
    let unsupported = Name::from(format!("this value of {}", error.path));
    let (mut tree, mut size_unknown) = (parse(json).ok()?, false);
    let mut pod: object::Pod = loop {
        let mut steps = error.path.split(['.', '[']);
        let (part, field) = (steps.next()?, steps.next()?);
        tree.get_mut(part)?.as_object_mut()?.remove(field)?;
        size_unknown |= ["containers", "initContainers", "resources", "overhead"].contains(&field);
        match decode_value::<Pod>(tree.clone()) {
            Ok(pod) => break pod.into(),
            Err(next) => error = next,
        }
    };
    let spec = Arc::make_mut(&mut pod.spec);
    spec.unsupported = Some(unsupported);
    if size_unknown {
        // It might be using anything, so its node must take nothing more.
        spec.overhead = [CPU, MEMORY].map(|resource| (resource, Quantity::from_units(1 << 45))).into_iter().collect();
    }
    Some(pod)
}

#[cfg(test)]
mod tests {
    use plimsoll_core::object::PodSize;
    use plimsoll_core::units::Millicores;
    use serde_json::{Value, json};

    use super::*;
    use crate::decode::decode;

    fn salvaged(cpu: &str, operator: &str) -> object::Pod {
        let containers = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
        let spec: Value = json!({"nodeName": "n1", "containers": containers, "tolerations": [{"operator": operator}]});
        let json = json!({"metadata": {"name": "web"}, "spec": spec}).to_string();
        salvage(&json, decode::<Pod>(&json).err().unwrap()).unwrap()
    }

    #[test]
    fn a_pod_with_a_value_from_a_newer_kubernetes_keeps_its_requests() {
        let pod = salvaged("2", "SemverGt");
        assert_eq!((pod.node.as_deref(), PodSize::of(&pod).requests.cpu), (Some("n1"), Millicores(2000)));
        assert_eq!(pod.spec.unsupported.as_deref(), Some("this value of spec.tolerations[0].operator"));
    }

    #[test]
    fn a_pod_whose_requests_cannot_be_read_fills_its_node() {
        assert!(PodSize::of(&salvaged("two", "SemverGt")).requests.cpu > Millicores::from_cores(1e6));
    }
}
