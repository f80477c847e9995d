//! How much it matters that a pod cannot get its size where it is.

use std::sync::Arc;

use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::moves::Misfit;
use crate::object::per_resource::{PerResource, Resource, limits, requests};
use crate::object::{Pod, PodSpec};
use crate::workloads::clock::{HOUR, MINUTE, Seconds};
use crate::workloads::context::Context;
use crate::workloads::resizer::{Obstacle, Progress, ResizeState, Sizing, was_killed};
use crate::workloads::usage::Usage;

/// A pod that gets this share of what it should have is left where it is.
pub(super) const NEAR_ENOUGH: f64 = 0.9;
/// The same while that covers what it uses. A request includes a margin, which is not worth an eviction.
const TOLERABLE: f64 = 0.6;
/// A pod that only a restart can shrink is restarted once it needs less than this share of what it has.
const WORTH_A_RESTART: f64 = 0.7;
/// A pod that uses this share of the most that it can request has no margin left.
const USED_UP: f64 = 0.95;
/// On a node whose pods use this share of it, a pod can hardly burst above its request.
const BUSY_NODE: PerResource<f64> = PerResource { cpu: 0.9, memory: 0.8 };
/// On one whose pods use this share of its CPU, usage shows what a pod is given and no longer what it wants.
const SATURATED_NODE: f64 = 0.98;
/// What such a pod is taken to want, as a multiple of its measured need.
const HIDDEN_DEMAND: f64 = 1.5;
/// Its size when it is at its busiest, as a multiple of that use.
const PEAK_MARGIN: f64 = 1.05;
/// Moving a pod that is smaller than its neighbours, and lacks fewer millicores than this, relieves nobody.
const LEAST_RELIEF: f64 = 200.0;

/// How badly a pod needs another size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::workloads) enum Urgency {
    /// It is starved or being killed.
    Suffering,
    /// It uses all the CPU that it can request there, which another replica would make up for.
    Crowded,
    /// It gets by on what its neighbours leave.
    Short,
    Oversized,
}

impl Urgency {
    /// For how long it has to last before it is worth a replica or an eviction.
    pub(super) fn patience(self) -> Seconds {
        match self {
            Self::Suffering | Self::Crowded => 0,
            Self::Short => 30 * MINUTE,
            Self::Oversized => 6 * HOUR,
        }
    }
}

/// What a pod's workload could need, and could do about it.
#[derive(Clone, Copy)]
pub(super) struct Prospects {
    /// The most CPU that one of its pods has lately used.
    pub(super) busiest: f64,
    pub(super) may_scale_out: bool,
}

/// Whether the pod is too far from its size, and how urgently, keeping track of since when.
pub(super) fn misfit(
    cx: &Context,
    usage: &Usage,
    pod: &Arc<SizedPod>,
    progress: Progress,
    sizing: Sizing,
    Prospects { busiest, may_scale_out }: Prospects,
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
    if crowd.share.cpu >= SATURATED_NODE && crowd.presses(Resource::Cpu, pod) && reached.cpu < measured {
        wanted = with_more_cpu(pod, sizing, HIDDEN_DEMAND);
    }
    let needs = requests(&wanted);
    let lacks = |resource: Resource| reached[resource] < NEAR_ENOUGH * needs[resource];
    let is_worth_moving =
        |resource| resource == Resource::Memory || crowd.is_large || needs.cpu - reached.cpu >= LEAST_RELIEF;
    let suffers = |resource: Resource| {
        lacks(resource)
            && (crowd.own[resource] >= NEAR_ENOUGH * limits(&pod.spec)[resource]
                || (crowd.presses(resource, pod) && is_worth_moving(resource))
                || (resource == Resource::Memory && was_killed(pod, cx.now())))
    };
    let is_short = |resource: Resource| {
        reached[resource] < TOLERABLE * needs[resource]
            || (reached[resource] < NEAR_ENOUGH * crowd.own[resource] && lacks(resource) && is_worth_moving(resource))
    };
    let lacks_only_cpu = reached.cpu < needs.cpu && reached.memory >= NEAR_ENOUGH * needs.memory;
    let urgency = if Resource::ALL.into_iter().any(suffers) {
        Urgency::Suffering
    } else if may_scale_out && by == Obstacle::Node && lacks_only_cpu && crowd.own.cpu >= USED_UP * reached.cpu {
        Urgency::Crowded
    } else if Resource::ALL.into_iter().any(is_short) {
        Urgency::Short
    } else if by == Obstacle::Restart && Resource::ALL.into_iter().any(|it| needs[it] < WORTH_A_RESTART * reached[it]) {
        Urgency::Oversized
    } else {
        state.missized_since = None;
        return None;
    };
    state.missized_since.get_or_insert(cx.now());
    let may_want_more = suffers(Resource::Cpu) && busiest > needs.cpu;
    let unhindered = may_want_more.then(|| with_more_cpu(pod, sizing, PEAK_MARGIN * busiest / measured));
    let misfit = Misfit { pod: pod.clone(), node, wanted, unhindered, lacks_room: by == Obstacle::Node };
    Some((urgency, by, misfit))
}

/// The pod with its wanted CPU multiplied by `growth`, as far as its bounds allow.
fn with_more_cpu(pod: &Pod, sizing: Sizing, growth: f64) -> PodSpec {
    let mut wants = sizing.wants.to_vec();
    wants.iter_mut().for_each(|want| want.request.cpu = Resource::Cpu.on_grid(want.request.cpu * growth));
    sizing.bounds.conform(&wants, &pod.spec).spec
}

/// What a pod and its neighbours use.
struct Crowd {
    own: PerResource<f64>,
    /// All of them, as a share of the node.
    share: PerResource<f64>,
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
        Self {
            own: PerResource { cpu: own_cpu, memory: own_memory },
            share: PerResource::from_fn(|it| all[it] / cluster.column(it.name()).allocatable[node.index()] as f64),
            is_large: own_cpu * pods.count() as f64 >= all.cpu,
        }
    }

    /// Whether the pod uses about all of its request, on a node that has little more to give.
    fn presses(&self, resource: Resource, pod: &Pod) -> bool {
        self.share[resource] >= BUSY_NODE[resource] && self.own[resource] >= NEAR_ENOUGH * requests(&pod.spec)[resource]
    }
}
