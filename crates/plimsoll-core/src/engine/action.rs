//! What the engine asks of its driver.

use jiff::SignedDuration;
use std::sync::Arc;

use crate::cluster::SizedPod;
use crate::object::{Labels, Meta, Name, ObjectKey, Pod, PodGroupStatus, ResourceList, Unscheduled};

/// One effect.
#[derive(Clone, Debug)]
pub enum Action {
    /// Bind a pod to a node.
    Bind(Binding),
    /// Tie a pod's claims to volumes or to its node. The binding follows once the claims are bound.
    BindVolumes {
        /// The pod that waits for them.
        pod: Arc<SizedPod>,
        /// The changes to make.
        writes: Vec<VolumeWrite>,
    },
    /// Set a pod's PodScheduled condition to false, and set or clear its nominated node.
    MarkUnscheduled {
        /// The pod.
        pod: Arc<SizedPod>,
        /// The condition's reason and message.
        why: Unscheduled,
        /// The node on which room is being made for it.
        nominated: Option<Name>,
    },
    /// Mark these pods as disruption targets and delete them.
    Preempt {
        /// The pod that needs their room, and its node.
        preemptor: Binding,
        /// The pods to delete.
        victims: Vec<Arc<SizedPod>>,
    },
    /// Note that a pod for which a binding was sent now has a node, and if it is the chosen one, record
    /// [`Event::scheduled`].
    Scheduled(Scheduled),
    /// See [`Upkeep`].
    Upkeep(Upkeep),
    /// Record an event.
    Event(Event),
    /// Act for a HybridScaler.
    Workloads(crate::workloads::WorkloadAction),
    /// Act for node scaling.
    Nodes(crate::nodes::NodeAction),
    /// Store what a controller has spent of the disruption budget.
    SaveLedger(crate::disruption::Spender, crate::disruption::Ledger),
}

/// A pod, and the node chosen for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binding {
    /// The pod.
    pub pod: Arc<SizedPod>,
    /// The node's name.
    pub node: Name,
    /// For the Binding, from which the API server copies them to the pod.
    pub annotations: Labels,
}

impl Binding {
    pub(crate) fn new(pod: &Arc<SizedPod>, node: &Name) -> Self {
        Self { pod: pod.clone(), node: node.clone(), annotations: Labels::default() }
    }
}

/// A write that keeps gangs, quotas and placement policies in order. If it fails, it is asked for again later.
#[derive(Clone, Debug)]
pub enum Upkeep {
    /// Replace a PodGroup's status.
    GroupStatus(Reference, PodGroupStatus),
    /// Replace an ElasticQuota's `status.used`.
    QuotaUsed(Reference, ResourceList),
    /// Set a pod's [`DELETION_COST_ANNOTATION`](crate::object::DELETION_COST_ANNOTATION).
    DeletionCost(Arc<SizedPod>, i32),
    /// Evict a member of a gang that has to start again, through the Eviction API.
    Requeue(Arc<SizedPod>),
}

/// One step towards giving a claim a volume. Each is made on the version that was read, or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeWrite {
    /// Point an existing volume at a claim.
    Reserve {
        /// The PersistentVolume's name.
        volume: Name,
        /// Its resource version.
        version: Name,
        /// The claim.
        claim: ObjectKey,
        /// The claim's uid.
        claim_uid: Name,
    },
    /// Tell a claim's provisioner which node the volume is for.
    Provision {
        /// The claim.
        claim: ObjectKey,
        /// Its resource version.
        version: Name,
        /// The node's name.
        node: Name,
    },
}

/// The end of a pod's wait.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scheduled {
    /// The pod, as bound.
    pub pod: Arc<SizedPod>,
    /// The node that was chosen. Someone else may have bound the pod to another.
    pub chosen: Name,
    /// How many attempts it took.
    pub attempts: u32,
    /// The time since the last attempt began.
    pub since_attempt: SignedDuration,
    /// The time since the pod could first be attempted.
    pub since_queued: SignedDuration,
}

/// A Kubernetes event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The object that it is about.
    pub regarding: Reference,
    /// Another object that played a part.
    pub related: Option<Box<Reference>>,
    /// Whether it needs attention.
    pub severity: Severity,
    /// Why, in one CamelCase word.
    pub reason: &'static str,
    /// What was being done, in one CamelCase word.
    pub action: &'static str,
    /// For people.
    pub note: String,
    /// The scheduler profile that reports it; `None` for Plimsoll's other controllers.
    pub profile: Option<Name>,
}

impl Event {
    /// An event that needs no attention.
    pub(crate) fn normal(regarding: Reference, reason: &'static str, action: &'static str, note: String) -> Self {
        Self { regarding, related: None, severity: Severity::Normal, reason, action, note, profile: None }
    }

    /// An event that does.
    pub fn warning(regarding: Reference, reason: &'static str, action: &'static str, note: String) -> Self {
        Self { severity: Severity::Warning, ..Self::normal(regarding, reason, action, note) }
    }

    /// The event for a pod that Plimsoll has bound.
    pub fn scheduled(pod: &Pod) -> Self {
        let note = format!("Successfully assigned {} to {}", pod.key(), pod.node.as_deref().unwrap_or_default());
        Self::normal(Reference::pod(pod), "Scheduled", "Binding", note).by_scheduler_of(pod)
    }

    /// The same event, reported by the profile that places this pod.
    pub(crate) fn by_scheduler_of(self, pod: &Pod) -> Self {
        Self { profile: Some(pod.spec.scheduler_name.clone()), ..self }
    }
}

/// An event's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub enum Severity {
    /// All is well.
    Normal,
    /// Something is not.
    Warning,
}

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// Such as `apps/v1`.
    pub api_version: &'static str,
    /// Such as `Deployment`.
    pub kind: &'static str,
    /// Namespace and name.
    pub key: ObjectKey,
    /// The uid, if known.
    pub uid: Name,
}

impl Reference {
    /// A reference to the object with this metadata.
    pub fn new(api_version: &'static str, kind: &'static str, meta: &Meta) -> Self {
        Self { api_version, kind, key: meta.key.clone(), uid: meta.uid.clone() }
    }

    /// A reference to a pod.
    pub fn pod(pod: &Pod) -> Self {
        Self::new("v1", "Pod", &pod.meta)
    }
}
