//! The workloads that the label can give a scaler.

use std::collections::BTreeMap;

use crate::cluster::Cluster;
use crate::object::scaler_spec::TargetRef;
use crate::object::{Labels, Meta, Name, Owner, Workload, WorkloadKind};

/// ReplicaSets and Jobs are sized through their owners.
const MODELLED: [WorkloadKind; 6] = [
    WorkloadKind::Deployment,
    WorkloadKind::StatefulSet,
    WorkloadKind::DaemonSet,
    WorkloadKind::CronJob,
    WorkloadKind::Rollout,
    WorkloadKind::ReplicationController,
];

pub(super) struct Candidate<'a> {
    pub(super) namespace: &'a Name,
    pub(super) target: Owner,
    /// Its object, if the model follows its kind.
    pub(super) workload: Option<&'a Workload>,
    /// Those of its template, or else of its newest pod.
    pub(super) pod_labels: Option<&'a Labels>,
}

/// The model's workloads, and objects of other kinds that control pods. `sized` are the namespaces and targets of the
/// scalers made so far, which outlast their last pod so that what they learned is there for the next.
pub(super) fn candidates<'a>(
    cluster: &'a Cluster,
    sized: impl Iterator<Item = (&'a Name, &'a TargetRef)>,
) -> impl Iterator<Item = Candidate<'a>> {
    let catalog = cluster.catalog();
    let mut others = BTreeMap::new();
    for (namespace, target) in sized.filter(|(_, target)| target.workload_kind().is_none()) {
        let (id, TargetRef { api_version, kind, name }) = ((namespace, &target.kind, &target.name), target.clone());
        let target = Owner { api_version, kind, name, uid: Name::default() };
        others.insert(id, (None, Candidate { namespace, target, workload: None, pod_labels: None }));
    }
    // Most clusters have none, and looking up every pod's ReplicaSet is most of the work.
    let has_operated_sets = catalog.workloads(WorkloadKind::ReplicaSet).any(|set| operator_of(&set.meta).is_some());
    // What runs once has no later run to size.
    let pods = cluster.pods().filter(|(pod, _)| has_operated_sets || operator_of(&pod.meta).is_some());
    for (pod, _) in pods.filter(|(pod, _)| !pod.is_terminating() && !pod.spec.runs_to_completion) {
        let owned = match catalog.controller_of(&pod.meta) {
            Some(set) if set.kind == WorkloadKind::ReplicaSet => &set.meta,
            _ => &pod.meta,
        };
        let Some(owner) = operator_of(owned).filter(|_| !pod.meta.is_mirror()) else { continue };
        let (namespace, creation) = (&pod.key().namespace, Some((pod.meta.created, pod.key())));
        let id = (namespace, &owner.kind, &owner.name);
        if others.get(&id).is_none_or(|(newest, _)| *newest < creation) {
            let pod_labels = Some(&pod.meta.labels);
            others.insert(id, (creation, Candidate { namespace, target: owner.clone(), workload: None, pod_labels }));
        }
    }
    let modelled = MODELLED.into_iter().flat_map(|kind| catalog.workloads(kind));
    let modelled = modelled.filter(|workload| workload.meta.deleted.is_none()).map(Candidate::from);
    modelled.chain(others.into_values().map(|(_, candidate)| candidate))
}

impl<'a> From<&'a Workload> for Candidate<'a> {
    fn from(workload: &'a Workload) -> Self {
        let Workload { kind, meta: Meta { key, uid, .. }, template, .. } = workload;
        let (api_version, kind) = (Name::new_static(kind.api_version()), Name::new_static(kind.name()));
        let target = Owner { api_version, kind, name: key.name.clone(), uid: uid.clone() };
        Self { namespace: &key.namespace, target, workload: Some(workload), pod_labels: Some(&template.labels) }
    }
}

/// An object's controller, if the model does not follow its kind.
pub(super) fn operator_of(meta: &Meta) -> Option<&Owner> {
    meta.controller.as_deref().filter(|owner| WorkloadKind::find(&owner.api_version, &owner.kind).is_none())
}
