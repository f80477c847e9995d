//! The CPU that pods under a HybridScaler have lately requested.
//!
//! Such requests follow load within a minute, and moving a pod takes a restart. A node that is given up in a lull would
//! be bought again in the next burst, so scale-down judges these pods by their fading peak and not by the moment.

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod};
use crate::object::{CPU, ContainerKind, ObjectKey, Pod, WorkloadKind};
use crate::units::Millicores;

const RECENT_HALF_LIFE: SignedDuration = SignedDuration::from_mins(10);
const LASTING_HALF_LIFE: SignedDuration = SignedDuration::from_hours(24);
/// How much of an old peak still counts. It keeps idle pods that may all wake at once off the smallest nodes.
const LASTING_SHARE: f64 = 0.15;

/// By controller, so that a peak outlives the pod that had it. Cloning is cheap, so each round can have its own.
#[derive(Clone, Debug, Default)]
pub(super) struct Peaks(Arc<FxHashMap<(WorkloadKind, ObjectKey), Peak>>);

/// In millicores.
#[derive(Clone, Copy, Debug, Default)]
struct Peak {
    recent: f64,
    lasting: f64,
    ended: Timestamp,
}

impl Peak {
    fn faded(self, now: Timestamp) -> Self {
        let left = |half_life| (-now.duration_since(self.ended).div_duration_f64(half_life).max(0.0)).exp2();
        Self {
            recent: self.recent * left(RECENT_HALF_LIFE),
            lasting: self.lasting * left(LASTING_HALF_LIFE),
            ended: now,
        }
    }

    fn at(self, now: Timestamp) -> Millicores {
        let Self { recent, lasting, .. } = self.faded(now);
        Millicores(recent.max(LASTING_SHARE * lasting) as i64)
    }
}

impl Peaks {
    /// Notes the request that a pod has had until its resize `now`.
    pub(super) fn see_resize(&mut self, pod: &SizedPod, now: Timestamp) {
        let (cpu, Some(workload)) = (pod.requests().cpu.0 as f64, pod.meta.workload()) else { return };
        let Peak { recent, lasting, ended } = self.0.get(&workload).copied().unwrap_or_default().faded(now);
        if recent < cpu {
            Arc::make_mut(&mut self.0).insert(workload, Peak { recent: cpu, lasting: lasting.max(cpu), ended });
        }
    }

    pub(super) fn forget(&mut self, kind: WorkloadKind, key: &ObjectKey) {
        Arc::make_mut(&mut self.0).remove(&(kind, key.clone()));
    }

    /// Raises each running pod in a planning model to what is left of its peak.
    pub(super) fn raise(&self, cluster: &mut Cluster) {
        if self.0.is_empty() {
            return;
        }
        let is_at_home = |pod: &SizedPod, node| pod.node.as_ref() == Some(cluster.node_name(node));
        let running = cluster.pods().filter(|(pod, seat)| seat.is_some_and(|seat| is_at_home(pod, seat.node)));
        let raised = running.filter_map(|(pod, _)| {
            let lacking = self.0.get(&pod.meta.workload()?)?.at(cluster.now()) - pod.requests().cpu;
            (lacking > Millicores(0)).then(|| with_more_cpu(pod, lacking))
        });
        raised.collect::<Vec<_>>().into_iter().for_each(|pod| cluster.apply(pod));
    }
}

fn with_more_cpu(pod: &Pod, more: Millicores) -> Pod {
    let mut pod = pod.clone();
    if let Some(app) = Arc::make_mut(&mut pod.spec).containers.iter_mut().find(|it| it.kind == ContainerKind::App) {
        app.resources.requests.set(CPU, app.resources.requests.cpu().unwrap_or_default() + more);
    }
    pod
}
