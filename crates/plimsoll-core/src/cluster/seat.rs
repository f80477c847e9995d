//! A pod as the model holds it, and its place on a node.

use std::sync::Arc;

use super::NodeId;
use crate::object::{Name, ObjectKey, Pod, PodSize, Resources};

/// A pod with its size worked out. It need not be in any cluster, so it can stand for a pod that might exist.
#[derive(Clone, Debug, derive_more::Deref)]
pub struct SizedPod {
    #[deref]
    pub(super) pod: Pod,
    pub(super) size: Arc<PodSize>,
}

impl SizedPod {
    /// Sizes a pod.
    pub fn new(pod: Pod) -> Arc<Self> {
        Arc::new(Self { size: Arc::new(PodSize::of(&pod)), pod })
    }

    /// Its effective requests.
    pub fn requests(&self) -> &Resources {
        &self.size.requests
    }

    pub(crate) fn size(&self) -> &PodSize {
        &self.size
    }
}

/// The room that a pod takes on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Which node.
    pub node: NodeId,
    /// How sure it is.
    pub tenure: Tenure,
    /// What was decided for those of the pod's claims that were waiting for a node.
    pub(crate) volumes: Arc<[VolumeChoice]>,
}

impl Seat {
    /// A seat that reserves no volumes. [`Model::place`](crate::model::Model::place) makes one that does.
    pub fn new(node: NodeId, tenure: Tenure) -> Self {
        Self { node, tenure, volumes: Arc::default() }
    }
}

/// How sure a [`Seat`] is. Each takes up room in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tenure {
    /// The API server says so.
    Bound,
    /// Decided, but not yet confirmed.
    Assumed,
    /// Kept free for a pod that cannot start there yet. No other pod's affinity is met by it.
    Held,
}

/// How a claim that waited for its pod's node gets a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VolumeChoice {
    /// The claim.
    pub claim: ObjectKey,
    /// The existing volume that it takes; `None` if one is to be provisioned.
    pub volume: Option<Name>,
}
