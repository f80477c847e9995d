//! Which workload a pod comes from, across rollouts.

use super::Pod;

/// The workload behind a pod, as far as the pod itself tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lineage<'a> {
    /// The name of its Deployment, or else of its controller.
    pub(crate) workload: &'a str,
    /// The hash of its template, for a Deployment or StatefulSet.
    pub(crate) revision: Option<&'a str>,
}

impl Pod {
    /// `None` for a pod without a controller.
    pub(crate) fn lineage(&self) -> Option<Lineage<'_>> {
        let owner = self.meta.controller.as_ref()?;
        let label = |key| self.meta.labels.get(key).map(|hash| hash.as_str());
        let (workload, revision) = match owner.kind.as_str() {
            "ReplicaSet" => {
                // A Deployment names each ReplicaSet after itself and the hash. Argo Rollouts does the same.
                let hash = label("pod-template-hash").or_else(|| label("rollouts-pod-template-hash"));
                (hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')), hash)
            }
            "StatefulSet" => (None, label("controller-revision-hash")),
            _ => (None, None),
        };
        Some(Lineage { workload: workload.unwrap_or(&owner.name), revision })
    }
}
