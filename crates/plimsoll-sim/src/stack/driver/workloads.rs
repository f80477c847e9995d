//! The HybridScalers' side of the driver.

use std::sync::Arc;

use plimsoll_core::object::{Container, Meta, Object, ObjectKey, PodSpec};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::{
    ContainerUsage, HybridScaler, Mode, OtherAutoscaler, PodUsage, ScalerSpec, TargetRef, Usage, VerticalPodAutoscaler,
    WorkloadAction, WorkloadInput,
};
use rustc_hash::FxHashMap;

use crate::cluster::{Cluster, PodId, Refusal, Role, SCRAPE_PERIOD};
use crate::scenario::{Scenario, Service};
use crate::shape::shares;

/// A HybridScaler, with nothing but a target and bounds, for each service that the manifests give none. Beside the
/// service's own HPA, it only sizes.
pub(super) fn missing_scalers(scenario: &Scenario) -> impl Iterator<Item = Object> {
    let scaled = scenario.scaled();
    scenario.services.iter().filter(move |service| !scaled.contains(&service.initial.meta.key)).flat_map(|service| {
        let (key, (min, max)) = (&service.initial.meta.key, service.replica_bounds());
        let mut spec = ScalerSpec::new(TargetRef::workload(service.initial.kind, key.name.clone()), min, max);
        spec.mode = if service.hpa.is_some() || service.recorded.sets_replicas() { Mode::SizeOnly } else { Mode::Auto };
        let scaler = HybridScaler::new(Meta::named(key.sibling(format!("{} (simulated)", key.name))), spec);
        service.hpa.iter().map(|hpa| hpa.object.clone().into()).chain([scaler.into()])
    })
}

/// The VPAs that size the services in Plimsoll's place.
pub(super) fn vertical_autoscalers(scenario: &Scenario) -> impl Iterator<Item = Object> {
    scenario.services.iter().filter(|service| !service.scales_out).map(|Service { initial, .. }| {
        let target = Some(TargetRef::workload(initial.kind, initial.meta.key.name.clone()));
        VerticalPodAutoscaler(OtherAutoscaler { meta: Meta::named(initial.meta.key.clone()), target }).into()
    })
}

/// What the last scrape reported of the services' containers.
pub(super) fn usage(cluster: &Cluster<'_>) -> WorkloadInput {
    let mut pods = FxHashMap::with_capacity_and_hasher(cluster.pods.len(), Default::default());
    for pod in cluster.services.iter().flat_map(|&app| &cluster.apps[app].pods).map(|&pod| &cluster.pods[pod]) {
        let Some(used) = pod.reported else { continue };
        let Role::Service(service) = cluster.apps[pod.app].role else { continue };
        let recorded = &cluster.scenario.services[service].recorded;
        let shares =
            shares(&pod.object.spec).map(|(it, by_request)| (it, recorded.share_of(&it.name).unwrap_or(by_request)));
        let containers = shares.map(|(container, share)| ContainerUsage {
            name: container.name.clone(),
            cpu: Millicores::from_cores(used.cpu_cores * share.cpu_cores),
            memory: Bytes((used.memory_bytes * share.memory_bytes) as i64),
        });
        let usage = PodUsage { at: cluster.scraped - SCRAPE_PERIOD, containers: containers.collect() };
        pods.insert(pod.object.key().clone(), usage);
    }
    WorkloadInput::Usage(Usage { pods, failure: None })
}

/// Returns the answer, if the action needs one.
pub(super) fn carry_out(cluster: &mut Cluster<'_>, action: WorkloadAction) -> Option<WorkloadInput> {
    let outcome = match &action {
        WorkloadAction::Scale { scaler, target, to, .. } => scale(cluster, &scaler.sibling(target.name.clone()), *to),
        WorkloadAction::Resize { pod, containers, .. } => {
            cluster.find_pod(pod).map(|pod| resize(cluster, pod, containers))
        }
        WorkloadAction::Evict { pod, .. } => cluster.find_pod(pod).and_then(|pod| cluster.evict(pod)),
        // Plimsoll never restarts here, and starts with no history, as the other stacks do.
        WorkloadAction::UpdateStatus(_) | WorkloadAction::ReadHistory { .. } | WorkloadAction::ReadScale { .. } => {
            Ok(())
        }
    };
    outcome.err().map(|refusal| WorkloadInput::Failed { action, message: refusal.to_string() })
}

fn scale(cluster: &mut Cluster<'_>, key: &ObjectKey, replicas: u32) -> Result<(), Refusal> {
    cluster.find_service(key).map(|app| cluster.scale(app, replicas))
}

fn resize(cluster: &mut Cluster<'_>, pod: PodId, changed: &[Container]) {
    let mut spec = PodSpec::clone(&cluster.pods[pod].object.spec);
    for container in &mut spec.containers {
        if let Some(changed) = changed.iter().find(|changed| changed.name == container.name) {
            container.resources = changed.resources.clone();
        }
    }
    cluster.resize(pod, Arc::new(spec));
}
