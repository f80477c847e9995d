//! A scaler's target, as one round finds it.

use itertools::Itertools;
use std::sync::Arc;

use super::conform::is_resizable;
use super::owners::{objection, owners_of, revision};
use super::report::{Placer, Readiness};
use crate::cluster::{Cluster, SizedPod};
use crate::model::Model;
use crate::object::per_resource::requests;
use crate::object::scaler::Scale;
use crate::object::scaler_spec::{Mode, Pattern, ScalerSpec};
use crate::object::{Name, ObjectKey, Phase, Pod, PodSpec, Workload, WorkloadKind};

pub(super) struct Target {
    /// The replicas that it asks for or, where that is not known or means nothing, the pods that it has.
    pub(super) replicas: u32,
    /// Those that are not being deleted.
    pub(super) pods: Vec<Arc<SizedPod>>,
    pub(super) template: Option<Arc<PodSpec>>,
    /// Its newest pod, preferring one that runs.
    pub(super) newest: Option<Arc<SizedPod>>,
    /// That pod's spec, or else the template.
    pub(super) pod: Arc<PodSpec>,
    pub(super) rolling_out: bool,
    /// Whether decisions include a size.
    pub(super) is_sized: bool,
    /// Whether decisions are carried out, as far as the mode and the namespace go.
    pub(super) is_acted_on: bool,
    /// Why its pods must not be resized.
    objection: Option<&'static str>,
    /// Who places the pods, if they are really resized.
    pub(super) placer: Option<Placer>,
}

/// The target's own object, if the model has it.
pub(super) fn workload<'a>(cluster: &'a Cluster, scaler: &ObjectKey, spec: &ScalerSpec) -> Option<&'a Workload> {
    cluster.catalog().workload(spec.target.workload_kind()?, &scaler.sibling(spec.target.name.clone()))
}

/// A Rollout that refers to a Deployment has none of its own.
pub(super) fn template(workload: &Workload) -> Option<&Arc<PodSpec>> {
    Some(&workload.template.spec).filter(|template| !template.containers.is_empty())
}

/// Whether its controller says that some of its pods are being replaced by others, however long that has been paused.
pub(super) fn is_updating(workload: &Workload) -> bool {
    let status = &workload.status;
    let is_canary = workload.kind == WorkloadKind::Rollout
        && !status.stable_revision.is_empty()
        && status.stable_revision != status.update_revision;
    is_canary || (1..status.replicas).contains(&status.updated_replicas)
}

impl Target {
    /// `scale` is the last reading of the scale subresource, for a spec that needs one.
    pub(super) fn find(
        model: &Model,
        scaler: &ObjectKey,
        spec: &ScalerSpec,
        scale: Option<&Result<Scale, String>>,
        pods: Vec<Arc<SizedPod>>,
    ) -> Result<Self, Readiness> {
        let not_found = |why: &str| Readiness::TargetNotFound(spec.target.clone(), why.to_owned());
        let workload = workload(model.cluster(), scaler, spec);
        let asked_for = match (spec.reads_scale(), scale, workload) {
            (true, Some(Ok(scale)), _) => Some(scale.replicas),
            (true, Some(Err(why)), _) => return Err(not_found(why)),
            (true, None, _) => return Err(not_found("its scale has not been read")),
            (false, _, None) if spec.target.workload_kind().is_some() => return Err(not_found("it does not exist")),
            (false, _, workload) => {
                workload.filter(|_| spec.target.pattern() == Pattern::Replicas).map(|it| it.replicas)
            }
        };
        if asked_for == Some(0) {
            return Err(Readiness::ScaledToZero);
        }
        let replicas = asked_for.unwrap_or(pods.len() as u32);
        let newest =
            pods.iter().max_by_key(|pod| (pod.status.phase == Phase::Running, pod.meta.created, pod.key())).cloned();
        let template = workload.and_then(template).cloned();
        let pod = newest.as_ref().map(|pod| pod.spec.clone()).or(template.clone());
        let pod = pod.ok_or_else(|| Readiness::MetricsMissing(format!("no pod belongs to {}", spec.target)))?;

        let owners = newest.as_ref().map(|pod| owners_of(model.cluster(), pod));
        // A scale's selector can match pods that another workload owns, and another scaler sizes.
        let is_owner = owners
            .as_ref()
            .is_none_or(|all| all.iter().any(|it| (&it.kind, &it.name) == (&spec.target.kind, &spec.target.name)));
        let objection = objection(&owners.unwrap_or_default())
            .or((!is_owner).then_some("the target does not own the pods that it selects"));
        let keeps_size = objection.is_some() || !spec.policy.sizes_any_of(&pod);
        let only_counts = spec.mode == Mode::ReplicasOnly || (spec.decides_replicas() && keeps_size);
        let is_sized = !only_counts && is_resizable(&pod);
        // A template has not been given its namespace's default requests yet.
        let can_count = spec.follows_metrics() || (spec.decides_replicas() && requests(&pod).cpu > 0.0);
        if !is_sized && newest.is_some() && !can_count {
            return Err(Readiness::NoRequests);
        }
        let is_acted_on = spec.mode != Mode::Recommend && !model.cluster().catalog().is_frozen(&scaler.namespace);
        let placer = (is_sized && is_acted_on && spec.mode.resizes() && objection.is_none()).then(|| {
            match model.profiles().serves(&Pod { spec: pod.clone(), ..Pod::default() }) {
                true => Placer::Plimsoll,
                false => Placer::Other(pod.scheduler_name.clone()),
            }
        });
        let rolling_out = pods.len() > replicas as usize
            || workload.is_some_and(is_updating)
            || !pods.iter().filter_map(|pod| revision(pod)).all_equal();
        Ok(Self { replicas, pods, template, newest, pod, rolling_out, is_sized, is_acted_on, objection, placer })
    }

    /// The revision that all its pods have, unless it is rolling out.
    pub(super) fn revision(&self) -> Option<Name> {
        revision(self.newest.as_ref().filter(|_| !self.rolling_out)?).cloned()
    }

    pub(super) fn readiness(&self, spec: &ScalerSpec) -> Readiness {
        match (spec.mode, self.objection) {
            (Mode::Recommend, _) => Readiness::Recommending,
            (Mode::ReplicasOnly, _) => Readiness::ScalingReplicas(None),
            (_, Some(why)) if !spec.decides_replicas() => Readiness::OnlyRecommending(why),
            _ if !spec.decides_replicas() => Readiness::ScalingSize,
            _ if self.is_sized => Readiness::Scaling,
            _ if !spec.policy.sizes_any_of(&self.pod) => {
                Readiness::ScalingReplicas(Some("every container's policy is Off"))
            }
            (_, why) => Readiness::ScalingReplicas(why.or(Some("it is set at pod level"))),
        }
    }
}
