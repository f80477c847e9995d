//! The pods that workload controllers have yet to create.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

use super::admission::tolerate;
use super::{Cluster, SizedPod};
use crate::object::{
    Meta, Name, Node, NodeSelector, NodeTerm, ObjectKey, Pod, Requirement, Selector, TaintEffect, Toleration, Volume,
    VolumeClaim, VolumeSource, Workload, WorkloadKind,
};

/// The most pods that workloads may lack between them: twice what Kubernetes supports in a cluster.
const MOST_MISSING: usize = 300_000;

/// The node conditions under which the DaemonSet controller still runs its pods.
const DAEMON_TOLERATIONS: [(&str, TaintEffect); 6] = [
    ("node.kubernetes.io/not-ready", TaintEffect::NoExecute),
    ("node.kubernetes.io/unreachable", TaintEffect::NoExecute),
    ("node.kubernetes.io/disk-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule),
];

/// Workloads ask for more pods than any cluster could run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} {key}: {field}: the workloads lack more than {MOST_MISSING} pods in all, which is the limit")]
pub struct TooManyReplicas {
    kind: &'static str,
    key: ObjectKey,
    field: &'static str,
}

impl Workload {
    /// The pod that this DaemonSet would make for a node, before admission; `None` if it would make none.
    pub fn daemon_pod(&self, node: &Node) -> Option<Pod> {
        if !self.template.spec.nodes.selects(node) {
            return None;
        }
        let mut pod = self.new_pod(format!("{}-{}", self.meta.key.name, node.name()));
        let spec = Arc::make_mut(&mut pod.spec);
        tolerate(spec, DAEMON_TOLERATIONS.map(|(key, effect)| Toleration::exists(key, effect)));
        let name = Selector::from_iter([Requirement::equals("metadata.name", node.name().clone())]);
        Arc::make_mut(&mut spec.nodes).required = Some(NodeSelector(vec![NodeTerm { name, ..NodeTerm::default() }]));
        spec.nodes.tolerates(node).then_some(pod)
    }

    fn stateful_pod(&self, ordinal: u64) -> Pod {
        let name = Name::from(format!("{}-{ordinal}", self.meta.key.name));
        let mut pod = self.new_pod(name.clone());
        let labels = pod.meta.labels.with("statefulset.kubernetes.io/pod-name", name.clone());
        pod.meta.labels = labels.with("apps.kubernetes.io/pod-index", ordinal.to_string());
        for template in &self.claim_templates {
            let volume = template.meta.key.name.clone();
            let source = VolumeSource::Claim(format!("{volume}-{name}").into());
            Arc::make_mut(&mut pod.spec).volumes.push(Volume { name: volume, source });
        }
        pod
    }
}

impl Cluster {
    /// The pods that workloads lack, before admission, ordered by workload.
    pub fn missing_replicas(&self) -> Result<Vec<Pod>, TooManyReplicas> {
        use WorkloadKind::*;
        let owned = self.pods_by_workload();
        let mut taken = FxHashSet::default();
        let mut missing = Vec::new();
        for kind in [DaemonSet, StatefulSet, Deployment, ReplicaSet, ReplicationController, Job] {
            // A Deployment answers for its ReplicaSets.
            let own_master = |workload: &&Workload| self.catalog.controller_of(&workload.meta).is_none();
            let live = self.catalog.workloads(kind).filter(own_master).filter(|w| w.meta.deleted.is_none());
            for workload in live.sorted_by_key(|workload| &workload.meta.key) {
                let key = &workload.meta.key;
                let field = if kind == WorkloadKind::Job { "spec.parallelism" } else { "spec.replicas" };
                let too_many = || TooManyReplicas { kind: kind.name(), key: key.clone(), field };
                let pods = owned.get(&(kind, key)).map_or(&[][..], Vec::as_slice);
                let lacking = (workload.replicas as usize).saturating_sub(pods.len());
                if missing.len() + lacking > MOST_MISSING {
                    return Err(too_many());
                }
                let mut is_free = |pod: &Pod| self.pod(pod.key()).is_none() && taken.insert(pod.key().clone());
                match kind {
                    DaemonSet => missing.extend(self.missing_daemons(workload, pods).filter(is_free)),
                    StatefulSet => {
                        let ordinals = (u64::from(workload.first_ordinal)..).take(workload.replicas as usize);
                        missing.extend(ordinals.map(|ordinal| workload.stateful_pod(ordinal)).filter(is_free));
                    }
                    _ => {
                        let numbered = (0_u64..).map(|number| workload.new_pod(format!("{}-{number}", key.name)));
                        missing.extend(numbered.filter(&mut is_free).take(lacking));
                    }
                }
            }
        }
        Ok(missing)
    }

    /// The claims that controllers would create for a pod, and that do not exist yet.
    pub fn missing_claims(&self, pod: &Pod) -> Vec<VolumeClaim> {
        let templates = self.catalog.controller_of(&pod.meta).map_or(&[][..], |owner| &owner.claim_templates);
        let missing = pod.claims().filter(|(key, _)| self.storage.claims.get(key).is_none());
        let claims = missing.filter_map(|(key, volume)| match &volume.source {
            VolumeSource::Ephemeral(wants) => {
                let owner = crate::object::Owner { uid: pod.meta.uid.clone(), ..Default::default() };
                let meta = Meta { controller: Some(Arc::new(owner)), ..Meta::named(key) };
                Some(VolumeClaim { meta, wants: (**wants).clone(), ..VolumeClaim::default() })
            }
            _ => {
                let template = templates.iter().find(|template| template.meta.key.name == volume.name)?;
                Some(VolumeClaim { meta: Meta::named(key), ..template.clone() })
            }
        });
        claims.update(|claim| self.admit_claim(claim)).collect()
    }

    fn missing_daemons(&self, daemon_set: &Workload, pods: &[&SizedPod]) -> impl Iterator<Item = Pod> {
        let pinned = pods.iter().flat_map(|pod| pod.spec.nodes.required.iter().flat_map(|terms| &terms.0));
        let pinned = pinned.flat_map(|term| term.name.requirements()).flat_map(|name| &name.values);
        let served: FxHashSet<_> = pods.iter().flat_map(|pod| &pod.node).chain(pinned).cloned().collect();
        let unserved = self.nodes().filter(move |(_, node)| !served.contains(node.name()));
        unserved.filter_map(|(_, node)| daemon_set.daemon_pod(node))
    }

    /// The pods that count towards each top-level workload.
    fn pods_by_workload(&self) -> FxHashMap<(WorkloadKind, &ObjectKey), Vec<&SizedPod>> {
        let mut deployments = FxHashMap::<&Name, Vec<&Workload>>::default();
        for deployment in self.catalog.workloads(WorkloadKind::Deployment) {
            deployments.entry(&deployment.meta.key.namespace).or_default().push(deployment);
        }
        let mut owned = FxHashMap::<_, Vec<_>>::default();
        let mut adopters = FxHashMap::default();
        for (pod, _) in self.pods().filter(|(pod, _)| !pod.is_terminating()) {
            let owner = match (self.catalog.controller_of(&pod.meta), pod.meta.workload()) {
                (Some(owner), _) => Some(self.catalog.controller_of(&owner.meta).unwrap_or(owner)),
                // A dump of pods and Deployments often leaves out the ReplicaSets between them.
                (None, Some((WorkloadKind::ReplicaSet, replica_set))) => {
                    *adopters.entry(replica_set).or_insert_with(|| {
                        let mut local = deployments.get(&pod.key().namespace).into_iter().flatten().copied();
                        local.find(|deployment| deployment.selector.matches(&pod.meta.labels))
                    })
                }
                (None, _) => None,
            };
            if let Some(owner) = owner {
                owned.entry((owner.kind, &owner.meta.key)).or_default().push(&**pod);
            }
        }
        owned
    }
}
