//! A scaler's target, as one round finds it.

use std::sync::Arc;

use super::conform::is_resizable;
use super::report::{Placer, Readiness};
use crate::cluster::SizedPod;
use crate::model::Model;
use crate::object::per_resource::requests;
use crate::object::scaler::Scale;
use crate::object::scaler_spec::{Mode, ScalerSpec};
use crate::object::{ObjectKey, Phase, Pod, PodSpec};

pub(super) struct Target {
    /// The replicas that it asks for.
    pub(super) replicas: u32,
    /// Those that are not being deleted.
    pub(super) pods: Vec<Arc<SizedPod>>,
    pub(super) template: Option<Arc<PodSpec>>,
    /// The spec of its newest pod, preferring one that runs, or else the template.
    pub(super) pod: Arc<PodSpec>,
    pub(super) rolling_out: bool,
    /// Whether decisions include a size.
    pub(super) is_sized: bool,
    /// Who places the pods, if they are really resized.
    pub(super) placer: Option<Placer>,
}

impl Target {
    /// `scale` is the last reading of the scale subresource, for a kind that the model does not follow.
    pub(super) fn find(
        model: &Model,
        scaler: &ObjectKey,
        spec: &ScalerSpec,
        scale: Option<&Result<Scale, String>>,
        pods: Vec<Arc<SizedPod>>,
    ) -> Result<Self, Readiness> {
        let not_found = |why: &str| Readiness::TargetNotFound(spec.target.clone(), why.to_owned());
        let (replicas, workload) = match (spec.target.resizable_kind(), scale) {
            (Some(kind), _) => {
                let workload = model.cluster().catalog().workload(kind, &scaler.sibling(spec.target.name.clone()));
                let workload = workload.ok_or_else(|| not_found("it does not exist"))?;
                (workload.replicas, Some(workload))
            }
            (None, Some(Ok(scale))) => (scale.replicas, None),
            (None, Some(Err(why))) => return Err(not_found(why)),
            (None, None) => return Err(not_found("its scale has not been read")),
        };
        if replicas == 0 {
            return Err(Readiness::ScaledToZero);
        }
        let newest = pods.iter().max_by_key(|pod| (pod.status.phase == Phase::Running, pod.meta.created, pod.key()));
        let template = workload.map(|workload| workload.template.spec.clone());
        let pod = newest.map(|pod| pod.spec.clone()).or(template.clone());
        let pod = pod.ok_or_else(|| Readiness::MetricsMissing("the target has no pods".into()))?;
        let is_sized = workload.is_some() && spec.mode != Mode::ReplicasOnly && is_resizable(&pod);
        // A template has not been given its namespace's default requests yet.
        if !is_sized && newest.is_some() && (spec.mode == Mode::SizeOnly || requests(&pod).cpu <= 0.0) {
            return Err(Readiness::NoRequests);
        }
        let placer = workload.filter(|_| is_sized && spec.mode.resizes()).map(|workload| {
            let pod = Pod { spec: workload.template.spec.clone(), ..Pod::default() };
            if model.profiles().serves(&pod) {
                Placer::Plimsoll
            } else {
                Placer::Other(pod.spec.scheduler_name.clone())
            }
        });
        let rolling_out = pods.len() > replicas as usize
            || workload
                .is_some_and(|workload| (1..workload.status.replicas).contains(&workload.status.updated_replicas));
        Ok(Self { replicas, pods, template, pod, rolling_out, is_sized, placer })
    }

    pub(super) fn readiness(&self, spec: &ScalerSpec) -> Readiness {
        match spec.mode {
            Mode::Recommend => Readiness::Recommending,
            Mode::SizeOnly => Readiness::ScalingSize,
            Mode::ReplicasOnly => Readiness::ScalingReplicas(""),
            Mode::Auto if self.is_sized => Readiness::Scaling,
            Mode::Auto if self.template.is_some() => Readiness::ScalingReplicas(", which is set at pod level"),
            Mode::Auto => Readiness::ScalingReplicas(", since the target is not a Deployment or a StatefulSet"),
        }
    }
}
