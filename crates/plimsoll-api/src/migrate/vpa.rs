//! The VerticalPodAutoscaler's half: bounds on the size.

use plimsoll_core::object::{CPU, MEMORY, ResourceList};
use plimsoll_core::workloads as core;
use serde::Deserialize;
use serde_json::Value;

use super::{Losses, Source};
use crate::crds::hybrid_scaler::{HybridScalerSpec, Mode, ResourcePolicy, TargetRef};
use crate::wire::autoscaling::is_off;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Vpa {
    pub(super) target_ref: TargetRef,
    #[serde(default)]
    update_policy: Value,
    resource_policy: Option<Policies>,
    #[serde(default)]
    recommenders: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Policies {
    container_policies: Option<Vec<ContainerPolicy>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPolicy {
    #[serde(default)]
    mode: Value,
    min_allowed: Option<ResourceList>,
    max_allowed: Option<ResourceList>,
    controlled_resources: Option<Vec<String>>,
    controlled_values: Option<String>,
}

impl Source<Vpa> {
    /// `None` if the VPA has to stay.
    pub(super) fn carry_over(
        &self,
        spec: &mut HybridScalerSpec,
        policy: &mut ResourcePolicy,
        losses: &mut Losses,
    ) -> Option<()> {
        let (vpa, has_hpa) = (&self.spec, spec.max_replicas.is_some());
        let mode = &vpa.update_policy["updateMode"];
        if is_off(mode) && has_hpa {
            losses
                .add("spec.updatePolicy.updateMode", "its recommendations end; mode Auto would size the pods as well");
            return Some(());
        }
        losses.is_unowned(&self.metadata).then_some(())?;
        if core::TargetRef::from(&vpa.target_ref).resizable_kind().is_none() {
            losses.add("spec.targetRef", "only the pods of Deployments and StatefulSets are resized");
            return None;
        }
        if mode == "Initial" {
            losses.add("spec.updatePolicy.updateMode", "running pods are resized too, in place");
        }
        for field in ["minReplicas", "evictionRequirements"].iter().filter(|field| !vpa.update_policy[field].is_null())
        {
            losses
                .add(&format!("spec.updatePolicy.{field}"), "dropped; a PodDisruptionBudget limits the rare eviction");
        }
        if vpa.recommenders.as_array().is_some_and(|named| !named.is_empty()) {
            losses.add("spec.recommenders", "dropped; the forecast takes their place");
        }
        let policies = vpa.resource_policy.as_ref().and_then(|policy| policy.container_policies.as_deref());
        carry_policies(policies.unwrap_or_default(), policy, losses);
        spec.scale_target_ref = vpa.target_ref.clone();
        spec.mode = match (is_off(mode), has_hpa) {
            (true, _) => Mode::Recommend,
            (false, true) => Mode::Auto,
            (false, false) => Mode::SizeOnly,
        };
        Some(())
    }
}

fn carry_policies(containers: &[ContainerPolicy], policy: &mut ResourcePolicy, losses: &mut Losses) {
    const FIELD: &str = "spec.resourcePolicy.containerPolicies";
    for (index, container) in containers.iter().enumerate() {
        let mut lose = |field, consequence| losses.add(&format!("{FIELD}[{index}].{field}"), consequence);
        if is_off(&container.mode) {
            lose("mode", "dropped; every container is sized");
        }
        if container.controlled_resources.as_ref().is_some_and(|controlled| controlled.len() < 2) {
            lose("controlledResources", "dropped; both CPU and memory are sized");
        }
        if container.controlled_values.as_deref() == Some("RequestsOnly") {
            lose("controlledValues", "dropped; a limit is raised when the container needs more");
        }
    }
    for resource in [CPU, MEMORY] {
        let bound = |list: &Option<ResourceList>| list.as_ref()?.get(resource);
        if let Some(min) = containers.iter().filter_map(|each| bound(&each.min_allowed)).reduce(|a, b| a + b) {
            policy.min_allowed.set(resource, min);
        }
        // One container without a ceiling leaves the pod without one.
        match containers.iter().map(|each| bound(&each.max_allowed)).reduce(|a, b| Some(a? + b?)).flatten() {
            Some(max) => policy.max_allowed.set(resource, max),
            None if containers.iter().any(|each| bound(&each.max_allowed).is_some()) => {
                losses.add(FIELD, &format!("maxAllowed.{resource} is dropped, since not every container has one"));
            }
            None => {}
        }
    }
    if !policy.max_allowed.is_empty() {
        losses.add(
            FIELD,
            "maxAllowed now bounds the whole pod, and its limits too; raise it if the pod has more containers",
        );
    } else if !policy.min_allowed.is_empty() {
        losses.add(FIELD, "minAllowed now bounds the whole pod and not each container");
    }
}
