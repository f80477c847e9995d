//! How much it matters that a pod cannot get its size where it is.

use std::sync::Arc;

use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::moves::Misfit;
use crate::object::per_resource::{PerResource, Resource, limits, requests};
use crate::object::{Pod, PodSpec};
use crate::tuning::load::SATURATED;
use crate::tuning::moves::{
    BUSY, HIDDEN_DEMAND, LEAST_RELIEF, NEAR_ENOUGH, SHORT_FOR, THROTTLED_FOR, TOLERABLE, USED_UP, WORTH_A_RESTART,
};
use crate::workloads::clock::{HOUR, Seconds};
use crate::workloads::context::Context;
use crate::workloads::resizer::{Obstacle, Progress, ResizeState, Sizing, was_killed};
use crate::workloads::usage::Usage;

/// How badly a pod needs another size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::workloads) enum Urgency {
    /// It is starved or being killed.
    Suffering,
    /// It uses all the CPU that it can request there, which another replica would make up for.
    Crowded,
    /// It uses all the CPU that its limit allows.
    Throttled,
    /// It gets by on what its neighbours leave.
    Short,
    Oversized,
}

impl Urgency {
    /// For how long it has to last before it is worth a replica or an eviction.
    pub(super) fn patience(self) -> Seconds {
        match self {
            Self::Suffering | Self::Crowded => 0,
            Self::Throttled => THROTTLED_FOR,
            Self::Short => SHORT_FOR,
            Self::Oversized => 6 * HOUR,
        }
    }
}

/// Whether the pod is too far from its size, and how urgently, keeping track of since when.
pub(super) fn misfit(
    cx: &Context,
    usage: &Usage,
    pod: &Arc<SizedPod>,
    progress: Progress,
    sizing: Sizing,
    may_scale_out: bool,
    state: &mut ResizeState,
) -> Option<(Urgency, Obstacle, Misfit)> {
    let (mut wanted, reached, by) = match progress {
        Progress::Waiting => return None,
        Progress::Sized => {
            state.missized_since = None;
            return None;
        }
        Progress::Stuck { wanted, reached, by } => (*wanted, reached, by),
    };
    let node = cx.model.cluster().seat(pod.key()).filter(|seat| seat.tenure == Tenure::Bound)?.node;
    let (crowd, measured) = (Crowd::around(pod, node, cx.model.cluster(), usage), requests(&wanted).cpu);
    if crowd.presses(Resource::Cpu, pod) && reached.cpu < measured {
        wanted = with_hidden_demand(pod, sizing);
    }
    let needs = requests(&wanted);
    let lacks = |resource: Resource| reached[resource] < NEAR_ENOUGH * needs[resource];
    let is_worth_moving =
        |resource| resource == Resource::Memory || crowd.is_large || needs.cpu - reached.cpu >= LEAST_RELIEF;
    let is_at_limit = |resource: Resource| crowd.own[resource] >= USED_UP * limits(&pod.spec)[resource];
    let suffers = |resource: Resource| {
        lacks(resource)
            && ((crowd.presses(resource, pod) && is_worth_moving(resource))
                || (resource == Resource::Memory && (is_at_limit(resource) || was_killed(pod, cx.now()))))
    };
    let is_short = |resource: Resource| {
        let is_above_request = reached[resource] < NEAR_ENOUGH * crowd.own[resource];
        (reached[resource] < TOLERABLE * needs[resource]
            || (is_above_request && lacks(resource) && is_worth_moving(resource)))
            && (by != Obstacle::Node || crowd.most_share[resource] >= BUSY[resource])
    };
    let lacks_only_cpu = reached.cpu < needs.cpu && reached.memory >= NEAR_ENOUGH * needs.memory;
    let urgency = if Resource::ALL.into_iter().any(suffers) {
        Urgency::Suffering
    } else if may_scale_out && by == Obstacle::Node && lacks_only_cpu && crowd.own.cpu >= USED_UP * reached.cpu {
        Urgency::Crowded
    } else if lacks(Resource::Cpu) && is_at_limit(Resource::Cpu) {
        Urgency::Throttled
    } else if Resource::ALL.into_iter().any(is_short) {
        Urgency::Short
    } else if by == Obstacle::Restart && Resource::ALL.into_iter().any(|it| needs[it] < WORTH_A_RESTART * reached[it]) {
        Urgency::Oversized
    } else {
        state.missized_since = None;
        return None;
    };
    state.missized_since.get_or_insert(cx.now());
    let misfit = Misfit { pod: pod.clone(), node, wanted, lacks_room: by == Obstacle::Node };
    Some((urgency, by, misfit))
}

/// The pod with more CPU than it is seen to need, as far as its bounds allow.
fn with_hidden_demand(pod: &Pod, sizing: Sizing) -> PodSpec {
    let mut wants = sizing.wants.to_vec();
    wants.iter_mut().for_each(|want| want.request.cpu = Resource::Cpu.on_grid(HIDDEN_DEMAND * want.request.cpu));
    sizing.bounds.conform(&wants, &pod.spec).spec
}

/// What a pod and its neighbours use.
struct Crowd {
    own: PerResource<f64>,
    /// All of them, as a share of the node.
    share: PerResource<f64>,
    /// The same, if those that are not measured use what they request.
    most_share: PerResource<f64>,
    /// Whether the pod uses at least as much CPU as the average one.
    is_large: bool,
}

impl Crowd {
    fn around(pod: &Pod, node: NodeId, cluster: &Cluster, usage: &Usage) -> Self {
        let used_by = |pod: &Pod| {
            let containers = usage.pods.get(pod.key()).into_iter().flat_map(|sample| &sample.containers);
            containers.fold((0.0, 0.0), |(cpu, memory), used| (cpu + used.cpu.0 as f64, memory + used.memory.0 as f64))
        };
        // Borrowers give way.
        let pods = cluster.pods_on(node).iter().filter(|pod| !cluster.is_borrower(pod));
        let (cpu, memory) =
            pods.clone().map(|pod| used_by(pod)).fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let (all, (own_cpu, own_memory)) = (PerResource { cpu, memory }, used_by(pod));
        let unmeasured = pods.clone().filter(|pod| !usage.pods.contains_key(pod.key()));
        let unknown = |it| unmeasured.clone().map(|pod| requests(&pod.spec)[it]).sum::<f64>();
        let allocatable = |it: Resource| cluster.column(it.name()).allocatable[node.index()] as f64;
        Self {
            own: PerResource { cpu: own_cpu, memory: own_memory },
            share: PerResource::from_fn(|it| all[it] / allocatable(it)),
            most_share: PerResource::from_fn(|it| (all[it] + unknown(it)) / allocatable(it)),
            is_large: own_cpu * pods.count() as f64 >= all.cpu,
        }
    }

    /// Whether the pod uses about all of its request, on a node that has little more to give.
    fn presses(&self, resource: Resource, pod: &Pod) -> bool {
        self.share[resource] >= SATURATED[resource] && self.own[resource] >= NEAR_ENOUGH * requests(&pod.spec)[resource]
    }
}
