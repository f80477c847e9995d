//! What the scheduler asks of its driver.

use jiff::SignedDuration;
use std::sync::Arc;

use crate::cluster::SizedPod;
use crate::event::Reference;
use crate::object::{BatchStatus, Labels, Name, ObjectKey, PodGroupStatus, ResourceList, Unscheduled};

/// Each becomes the [`Action`](crate::engine::Action) of the same name.
pub(crate) enum Write {
    Bind(Binding),
    BindVolumes { pod: Arc<SizedPod>, writes: Vec<VolumeWrite> },
    MarkUnscheduled { pod: Arc<SizedPod>, why: Unscheduled, nominated: Option<Name> },
    Preempt { preemptor: Binding, victims: Vec<Arc<SizedPod>> },
    Scheduled(Scheduled),
    Upkeep(Upkeep),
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

/// The status for a Volcano PodGroup, a native one or a ProvisioningRequest. If it fails, it is asked for again later.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatusWrite {
    /// The object, under the newest version of its API. The cluster may serve only an older one.
    pub object: Reference,
    /// What to merge into its status.
    pub status: BatchStatus,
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
