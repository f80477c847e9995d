//! Pods.

use jiff::Timestamp;
use std::sync::Arc;

use super::{
    CPU, Heap, MEMORY, MadeClaims, Membership, Meta, Name, NodeConstraints, ObjectKey, PodAffinity, PodClaim,
    PreferredNodes, Queueing, Requirements, ResourceList, SpreadConstraint, Volume,
};
use crate::quantity::Quantity;

/// A pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// Name, labels and owner.
    pub meta: Meta,
    /// Shared between pods that ask for the same things.
    pub spec: Arc<PodSpec>,
    /// `spec.nodeName`, kept apart so that replicas on different nodes still share their spec.
    pub node: Option<Name>,
    /// What has become of it.
    pub status: PodStatus,
}

impl Pod {
    /// Namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.meta.key
    }

    /// Higher goes first.
    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    /// Whether it is being deleted. It still occupies its node.
    pub fn is_terminating(&self) -> bool {
        self.meta.deleted.is_some()
    }

    /// Whether it has succeeded or failed, and so occupies nothing.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }
}

/// What a pod asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    /// The profile that places it.
    pub scheduler_name: Name,
    /// `None` until admission has resolved `priority_class`.
    pub priority: Option<i32>,
    /// `spec.priorityClassName`.
    pub priority_class: Option<Name>,
    /// `spec.runtimeClassName`.
    pub runtime_class: Option<Name>,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// Init containers and sidecars in their order, then app containers.
    pub containers: Vec<Container>,
    /// Pod-level resources.
    pub resources: Requirements,
    /// What the runtime needs on top of the containers.
    pub overhead: ResourceList,
    /// What a node must be like.
    pub nodes: Arc<NodeConstraints>,
    /// The features that its node must declare.
    pub required_features: Box<[Name]>,
    /// What a node had better be like.
    pub preferred_nodes: Vec<PreferredNodes>,
    /// Affinity and anti-affinity to other pods.
    pub affinity: Vec<PodAffinity>,
    /// Topology spread constraints.
    pub spread: Vec<SpreadConstraint>,
    /// Only the volumes that tie a pod to a node in some way.
    pub volumes: Vec<Volume>,
    /// The claims by which it asks for devices.
    pub resource_claims: Box<[PodClaim]>,
    /// While there are any, the pod is not to be scheduled.
    pub gates: Vec<Name>,
    /// `terminationGracePeriodSeconds`, where given.
    pub grace_seconds: Option<i64>,
    /// Whether its `restartPolicy` lets it end, so that an eviction loses its work.
    pub runs_to_completion: bool,
    /// `activeDeadlineSeconds`.
    pub deadline_seconds: Option<u32>,
    /// How long it runs before a queue may take its room, whatever the queue says.
    pub cooldown_seconds: Option<u32>,
    /// Its gang, unless a label of scheduler-plugins names that.
    pub membership: Option<Box<Membership>>,
    /// Whose share it counts towards.
    pub queueing: Queueing,
    /// What the pod needs that Plimsoll cannot model. Such a pod is never placed or moved.
    pub unsupported: Option<Name>,
}

impl PodSpec {
    /// App containers and sidecars: those that run for the pod's whole life.
    pub fn running_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.kind != ContainerKind::Init)
    }

    /// The ports that the pod occupies on its node.
    pub fn host_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.running_containers().flat_map(|container| &container.host_ports)
    }

    /// The quality-of-service class that the API server gives this spec.
    pub fn qos_class(&self) -> QosClass {
        let positive = |list: &ResourceList, resource| list.get(resource).filter(|&amount| amount > Quantity::ZERO);
        let class = |of: &Requirements| match [CPU, MEMORY]
            .map(|resource| (positive(&of.requests, resource), positive(&of.limits, resource)))
        {
            [(None, None), (None, None)] => QosClass::BestEffort,
            pairs if pairs.iter().all(|(request, limit)| limit.is_some() && request == limit) => QosClass::Guaranteed,
            _ => QosClass::Burstable,
        };
        if self.resources != Requirements::default() {
            return class(&self.resources);
        }
        let classes = self.containers.iter().map(|container| class(&container.resources));
        classes.reduce(|a, b| if a == b { a } else { QosClass::Burstable }).unwrap_or(QosClass::BestEffort)
    }
}

/// A pod's quality-of-service class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QosClass {
    /// No CPU or memory requests or limits.
    BestEffort,
    /// Some.
    Burstable,
    /// Both everywhere, with requests equal to limits.
    Guaranteed,
}

/// A container of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    /// Unique within the pod.
    pub name: Name,
    /// When it runs.
    pub kind: ContainerKind,
    /// With `:latest` added if it had no tag.
    pub image: Name,
    /// Requests and limits.
    pub resources: Requirements,
    /// Ports that it opens on the node.
    pub host_ports: Vec<HostPort>,
    /// The resources whose `resizePolicy` is `RestartContainer`.
    pub restarts_to_resize: Vec<Name>,
    /// The heap that its runtime was promised, if its arguments or environment show one.
    pub heap: Option<Box<Heap>>,
}

/// When a container runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ContainerKind {
    /// To completion, before the containers listed after it.
    Init,
    /// From its turn among the init containers until the pod ends.
    Sidecar,
    /// After all init containers.
    #[default]
    App,
}

/// A port on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// The port's number.
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: Name,
    /// `None` is every address.
    pub ip: Option<Name>,
}

/// What has become of a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodStatus {
    /// Its phase.
    pub phase: Phase,
    /// Since when the Ready condition has been true.
    pub ready_since: Option<Timestamp>,
    /// When it was bound to its node.
    pub bound: Option<Timestamp>,
    /// When the kubelet took it on.
    pub started: Option<Timestamp>,
    /// The node on which preemption is making room for it.
    pub nominated_node: Option<Name>,
    /// The PodScheduled condition, while that is false.
    pub unscheduled: Option<Box<Unscheduled>>,
    /// Whether a scheduler has chosen it as a victim.
    pub preempted: bool,
    /// The state of an in-place resize.
    pub resize: Option<Resize>,
    /// Only containers that were OOM-killed, or whose resources on the node differ from the spec.
    pub containers: Vec<ContainerStatus>,
    /// What the kubelet has set aside for the pod as a whole, overhead included, where the containers do not tell.
    pub allocated: Option<Box<ResourceList>>,
    /// The resource claims that were made for it.
    pub claims: Option<Box<MadeClaims>>,
}

/// A pod's phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub enum Phase {
    /// Not all containers have started.
    #[default]
    Pending,
    /// They have.
    Running,
    /// All ended well.
    Succeeded,
    /// All ended, one of them badly.
    Failed,
    /// The node does not report.
    Unknown,
}

/// Why a scheduler says that a pod has no node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unscheduled {
    /// `Unschedulable`, `SchedulerError` or `SchedulingGated`.
    pub reason: Name,
    /// For people.
    pub message: String,
}

/// How far an in-place resize has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// The node has no room for it now.
    Deferred,
    /// The node will never apply it.
    Infeasible,
    /// Admitted, but not yet applied.
    InProgress,
}

/// What the kubelet says of a container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerStatus {
    /// The container's name.
    pub name: Name,
    /// The requests that the kubelet has admitted.
    pub allocated: ResourceList,
    /// The resources in force, once the container runs.
    pub applied: Option<Requirements>,
    /// How often it has been restarted.
    pub restarts: u32,
    /// When it was killed for lack of memory, if that is how its current or previous run ended.
    pub oom_killed: Option<Timestamp>,
}
