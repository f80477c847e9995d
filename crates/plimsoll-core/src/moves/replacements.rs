//! How large a workload's pods are when they are created, which a running pod may no longer show.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod};
use crate::object::{Meta, ObjectKey, Pod, PodSpec, WorkloadKind};
use crate::quantity::Quantity;

type WorkloadKey = (WorkloadKind, ObjectKey);
/// When a pod was created, and its spec as admission left it.
type Admitted = (Option<Timestamp>, Arc<PodSpec>);

/// Cloning one is cheap, so each planning round can have its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replacements {
    /// Each workload's newest pod.
    newest: Arc<FxHashMap<WorkloadKey, Admitted>>,
    /// The workloads whose new pods are given their siblings' present size before they are placed.
    pub sizers: Arc<FxHashMap<WorkloadKey, Sizer>>,
}

/// What sets the size of a workload's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sizer {
    HybridScaler,
    VerticalPodAutoscaler,
}

impl Replacements {
    pub(crate) fn see(&mut self, pod: &Pod) {
        let is_news = |(created, spec): &Admitted| *created <= pod.meta.created && *spec != pod.spec;
        if (pod.node.is_none() || pod.meta.generation <= 1)
            && let Some(workload) = pod.meta.workload()
            && self.newest.get(&workload).is_none_or(is_news)
        {
            Arc::make_mut(&mut self.newest).insert(workload, (pod.meta.created, pod.spec.clone()));
        }
    }

    pub(crate) fn forget(&mut self, kind: WorkloadKind, key: &ObjectKey) {
        Arc::make_mut(&mut self.newest).remove(&(kind, key.clone()));
    }

    /// Whether a HybridScaler or a VPA sizes the pod.
    pub(crate) fn is_scaled(&self, pod: &Pod, cluster: &Cluster) -> bool {
        self.sizer_of(pod, cluster).is_some()
    }

    pub(crate) fn sizer_of(&self, pod: &Pod, cluster: &Cluster) -> Option<Sizer> {
        let of_owner = |meta: &Meta| self.sizers.get(&meta.workload()?).copied();
        let find = || of_owner(&pod.meta).or_else(|| of_owner(&cluster.catalog().controller_of(&pod.meta)?.meta));
        (!self.sizers.is_empty()).then(find).flatten()
    }

    /// The pod that would replace this one if it were evicted: as large as the pod, its template or its newest sibling.
    pub(crate) fn of(&self, pod: &Pod, cluster: &Cluster) -> Arc<SizedPod> {
        let mut spec = pod.spec.clone();
        if !self.is_scaled(pod, cluster) {
            let template = cluster.catalog().controller_of(&pod.meta).map(|owner| &owner.template.spec);
            let newest = pod.meta.workload().and_then(|workload| self.newest.get(&workload)).map(|(_, spec)| spec);
            template.into_iter().chain(newest).for_each(|other| raise(&mut spec, other));
        }
        unplaced(pod, spec)
    }
}

/// A pod like this one that has just been made, with this spec.
pub(crate) fn unplaced(pod: &Pod, spec: impl Into<Arc<PodSpec>>) -> Arc<SizedPod> {
    SizedPod::new(Pod { meta: pod.meta.clone(), spec: spec.into(), ..Pod::default() })
}

/// Raises each container's requests and limits to those of its namesake in `other`.
fn raise(spec: &mut Arc<PodSpec>, other: &PodSpec) {
    for theirs in &other.containers {
        let Some(index) = spec.containers.iter().position(|own| own.name == theirs.name) else { continue };
        let own = &spec.containers[index].resources.requests;
        if theirs.resources.requests.iter().any(|(name, amount)| own.get(name) < Some(amount)) {
            let own = &mut Arc::make_mut(spec).containers[index].resources;
            own.requests.merge(&theirs.resources.requests, Quantity::max);
            own.limits.merge(&theirs.resources.limits, Quantity::max);
        }
    }
}
