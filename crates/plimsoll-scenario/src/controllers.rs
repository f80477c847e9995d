//! What kubelets and the ReplicaSet controller do.

use plimsoll_core::object::{DELETION_COST_ANNOTATION, Kind, Name, ObjectKey, Phase, Pod, Workload, WorkloadKind};

use crate::Scenario;

impl Scenario {
    /// A workload's next pod, as admission leaves it. It is not stored yet.
    pub fn new_pod(&mut self, workload: &Workload) -> Pod {
        self.created += 1;
        let mut pod = workload.new_pod(format!("{}-{:04}", workload.meta.key.name, self.created));
        (pod.meta.uid, pod.meta.created) = (self.created.to_string().into(), Some(self.now));
        (self.on_create)(&mut pod);
        pod
    }

    /// Puts a pod on a node, and starts it if pods start.
    pub fn bind(&mut self, pod: &ObjectKey, node: Name) {
        let (now, starts) = (Some(self.now), self.starts_pods);
        self.edit_pod(pod, |pod| {
            (pod.node, pod.status.bound, pod.status.nominated_node) = (Some(node), now, None);
            if starts {
                (pod.status.phase, pod.status.started, pod.status.ready_since) = (Phase::Running, now, now);
            }
        });
    }

    /// Scales in as a ReplicaSet does: pending pods first, then unready ones, the cheapest to delete, the newest.
    pub fn keep_replicas(&mut self) {
        let has_set = |it: &Workload| {
            self.workloads.values().any(|set| set.meta.workload() == Some((it.kind, it.meta.key.clone())))
        };
        let makes_pods = |it: &&Workload| {
            self.keeps_replicas
                && (it.kind == WorkloadKind::ReplicaSet || (it.kind == WorkloadKind::Deployment && !has_set(it)))
        };
        for workload in self.workloads.values().filter(makes_pods).cloned().collect::<Vec<_>>() {
            let owner = Some((workload.kind, workload.meta.key.clone()));
            let mut pods: Vec<_> = self.pods.values().filter(|pod| pod.meta.workload() == owner).collect();
            let cost = |pod: &Pod| pod.meta.annotations.get(DELETION_COST_ANNOTATION).and_then(|it| it.parse().ok());
            pods.sort_by_key(|pod| (pod.node.is_none(), pod.status.ready_since.is_none(), -cost(pod).unwrap_or(0)));
            let (count, surplus) =
                (pods.len(), pods.iter().skip(workload.replicas as usize).map(|pod| pod.key().clone()));
            surplus.collect::<Vec<_>>().iter().for_each(|pod| self.remove(Kind::Pod, pod));
            for _ in count..workload.replicas as usize {
                let pod = self.new_pod(&workload);
                self.apply(pod);
            }
        }
    }
}
