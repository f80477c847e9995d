//! The pods that workload controllers have yet to create.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::admission::tolerate;
use super::{Cluster, SizedPod};
use crate::object::{
    Meta, Name, Node, NodeSelector, NodeTerm, ObjectKey, Pod, Requirement, Selector, TaintEffect, Toleration, Volume,
    VolumeClaim, VolumeSource, Workload, WorkloadKind,
};

/// The most pods, and the most claims, that workloads may lack: twice the pods that Kubernetes supports in a cluster.
const MOST_MISSING: usize = 300_000;
/// The most that those may weigh together, since a small file can ask for many copies of a large template.
const MOST_BYTES: usize = 1 << 30;

/// The node conditions under which the DaemonSet controller still runs its pods.
const DAEMON_TOLERATIONS: [(&str, TaintEffect); 6] = [
    ("node.kubernetes.io/not-ready", TaintEffect::NoExecute),
    ("node.kubernetes.io/unreachable", TaintEffect::NoExecute),
    ("node.kubernetes.io/disk-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule),
];

/// Workloads ask for more than any cluster could hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} {key}: {field}: the workloads lack more than {limit} in all, which is the limit")]
pub struct TooManyReplicas {
    kind: &'static str,
    key: ObjectKey,
    field: &'static str,
    limit: String,
}

/// What workloads lack, counted before any of it is made.
#[derive(Default)]
struct Tally {
    pods: usize,
    claims: usize,
    bytes: usize,
}

impl Tally {
    fn add(&mut self, workload: &Workload, pods: usize) -> Result<(), TooManyReplicas> {
        let volumes = workload.template.spec.volumes.iter();
        let ephemeral = volumes.filter(|volume| matches!(volume.source, VolumeSource::Ephemeral(_))).count();
        self.pods += pods;
        self.claims += pods * (workload.claim_templates.len() + ephemeral);
        self.bytes += pods * workload.bytes_per_replica();
        let limit = match self {
            Self { pods, .. } if *pods > MOST_MISSING => format!("{MOST_MISSING} pods"),
            Self { claims, .. } if *claims > MOST_MISSING => format!("{MOST_MISSING} volume claims"),
            Self { bytes, .. } if *bytes > MOST_BYTES => format!("{} GiB of pods and claims", MOST_BYTES >> 30),
            _ => return Ok(()),
        };
        let field = match workload.kind {
            WorkloadKind::DaemonSet => "spec.template",
            WorkloadKind::Job => "spec.parallelism",
            _ => "spec.replicas",
        };
        Err(TooManyReplicas { kind: workload.kind.name(), key: workload.meta.key.clone(), field, limit })
    }
}

/// Estimates the memory of a value from the parts that it offers for hashing, so that no field can be overlooked.
#[derive(Default)]
struct ByteCount(usize);

impl Hasher for ByteCount {
    fn write(&mut self, part: &[u8]) {
        self.0 += part.len().max(size_of::<usize>());
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}

impl Workload {
    fn bytes_per_replica(&self) -> usize {
        let mut bytes = ByteCount::default();
        (&self.meta.key, &self.template.labels, &self.template.spec).hash(&mut bytes);
        self.claim_templates.iter().for_each(|claim| (&claim.meta.key, &claim.wants, &claim.selector).hash(&mut bytes));
        bytes.0
    }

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
        let (mut missing, mut tally) = (Vec::new(), Tally::default());
        for kind in [DaemonSet, StatefulSet, Deployment, Rollout, ReplicaSet, ReplicationController, Job] {
            let own_master = |workload: &&Workload| workload.keeps_pods() && self.master_of(workload).is_none();
            let live = self.catalog.workloads(kind).filter(own_master).filter(|w| w.meta.deleted.is_none());
            for workload in live.sorted_by_key(|workload| &workload.meta.key) {
                let key = &workload.meta.key;
                let pods = owned.get(&(kind, key)).map_or(&[][..], Vec::as_slice);
                let wanted = match kind {
                    DaemonSet => self.nodes_allowed(&workload.template.spec.nodes).len(),
                    _ => workload.replicas as usize,
                };
                let lacking = wanted.saturating_sub(pods.len());
                tally.add(workload, lacking)?;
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

    /// The workload that answers for this one, as a Deployment does for its ReplicaSets.
    fn master_of(&self, workload: &Workload) -> Option<&Workload> {
        self.catalog.controller_of(&workload.meta).filter(|master| master.keeps_pods())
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
                (Some(owner), _) => Some(self.master_of(owner).unwrap_or(owner)),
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
