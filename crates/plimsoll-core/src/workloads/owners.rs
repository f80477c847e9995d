//! Whose a pod is, and what that means for sizing it.

use crate::cluster::Cluster;
use crate::object::scaler_spec::TargetRef;
use crate::object::{Name, ObjectKey, Pod, WorkloadKind};

/// A pod, its ReplicaSet, a Deployment and an operator's object. Owner references can also form a loop.
const MOST_OWNERS: usize = 4;
const DEPLOYMENT_HASH: &str = "pod-template-hash";
const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";

/// By API group, the operators whose pods only get recommendations, and why.
const UPSET_BY_A_RESIZE: [(&str, &str); 2] = [
    ("core.strimzi.io", "Strimzi restarts a pod whose resize has to wait"),
    ("postgresql.cnpg.io", "CloudNativePG's memory settings would not follow a resize"),
];

/// A workload of any kind, by namespace, kind and name. Autoscalers that differ only in API version mean the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TargetKey {
    namespace: Name,
    kind: Name,
    name: Name,
}

impl TargetKey {
    pub(super) fn new(namespace: &Name, target: &TargetRef) -> Self {
        Self { namespace: namespace.clone(), kind: target.kind.clone(), name: target.name.clone() }
    }

    /// `None` unless it is a Deployment or a StatefulSet.
    pub(super) fn resizable(&self) -> Option<(WorkloadKind, ObjectKey)> {
        let kind =
            [WorkloadKind::Deployment, WorkloadKind::StatefulSet].into_iter().find(|it| self.kind == it.name())?;
        Some((kind, ObjectKey::new(self.namespace.clone(), self.name.clone())))
    }
}

/// A pod's controller, that one's controller and so on, as far as the cluster's objects tell.
pub fn owners_of(cluster: &Cluster, pod: &Pod) -> Vec<TargetRef> {
    let (mut owners, mut meta) = (Vec::new(), &pod.meta);
    while let Some(owner) = meta.controller.as_ref().filter(|_| owners.len() < MOST_OWNERS) {
        let (api_version, kind, name) = (owner.api_version.clone(), owner.kind.clone(), owner.name.clone());
        let owner = TargetRef { api_version, kind, name };
        let Some(workload) = cluster.catalog().controller_of(meta) else {
            let named_after = namesake(&owner, pod);
            owners.extend([owner].into_iter().chain(named_after));
            break;
        };
        owners.push(owner);
        meta = &workload.meta;
    }
    owners
}

/// A pod can be seen before its ReplicaSet or Job, whose name is that of its own controller and a suffix.
fn namesake(unseen: &TargetRef, pod: &Pod) -> Option<TargetRef> {
    let (name, suffix) = unseen.name.rsplit_once('-')?;
    let kind = match unseen.workload_kind()? {
        WorkloadKind::ReplicaSet if pod.meta.labels.has(DEPLOYMENT_HASH, suffix) => WorkloadKind::Deployment,
        WorkloadKind::ReplicaSet if pod.meta.labels.has(ROLLOUT_HASH, suffix) => WorkloadKind::Rollout,
        // The minute for which it was scheduled.
        WorkloadKind::Job if suffix.len() == 8 && suffix.parse::<u32>().is_ok() => WorkloadKind::CronJob,
        _ => return None,
    };
    Some(TargetRef::workload(kind, name))
}

/// The hash of the template that a pod was made from.
pub(super) fn revision(pod: &Pod) -> Option<&Name> {
    [ROLLOUT_HASH, DEPLOYMENT_HASH, "controller-revision-hash"].iter().find_map(|label| pod.meta.labels.get(label))
}

/// Why the pods of these owners must not be resized.
pub(super) fn objection(owners: &[TargetRef]) -> Option<&'static str> {
    let has = |group| owners.iter().any(|owner| owner.api_version.split('/').next() == Some(group));
    UPSET_BY_A_RESIZE.into_iter().find(|(group, _)| has(*group)).map(|(_, why)| why)
}
