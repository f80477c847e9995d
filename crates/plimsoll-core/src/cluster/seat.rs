//! A pod as the model holds it, and its place on a node.

use std::sync::Arc;

use super::NodeId;
use crate::object::{Allocation, ClaimSpec, Meta, Name, ObjectKey, Pod, PodSize, PodSpec, Resources, is_extended};

/// A pod with its size worked out. It need not be in any cluster, so it can stand for a pod that might exist.
#[derive(Clone, Debug, derive_more::Deref)]
pub struct SizedPod {
    #[deref]
    pub(super) pod: Pod,
    pub(super) size: Arc<PodSize>,
    pub(super) is_placeholder: bool,
}

impl SizedPod {
    /// Sizes a pod.
    pub fn new(pod: Pod) -> Arc<Self> {
        Arc::new(Self { size: Arc::new(PodSize::of(&pod)), pod, is_placeholder: false })
    }

    /// Takes the resources, devices and host ports of a pod like this one, and nothing else. It has no namespace and no labels,
    /// so no quota, spread or split counts it beside the pod whose place it keeps.
    pub(crate) fn placeholder(key: ObjectKey, like: &Pod) -> Arc<Self> {
        let PodSpec { containers, resources, overhead, resource_claims, .. } = PodSpec::clone(&like.spec);
        // At the highest priority it is never chosen as a victim, which could not be deleted.
        let spec = PodSpec {
            containers,
            resources,
            overhead,
            resource_claims,
            priority: Some(i32::MAX),
            ..PodSpec::default()
        };
        let meta = Meta { controller: like.meta.controller.clone().filter(|_| like.is_daemon()), ..Meta::named(key) };
        let pod = Pod { meta, spec: Arc::new(spec), ..Pod::default() };
        Arc::new(Self { size: Arc::new(PodSize::of(&pod)), pod, is_placeholder: true })
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        self.is_placeholder
    }

    /// Orders pods by size, with 4 GiB counting as much as a core.
    pub(crate) fn size_rank(&self) -> i64 {
        self.requests().cpu.0.saturating_add(self.requests().memory.0 >> 22)
    }

    /// How many GPUs it requests, or else how many of its first other device.
    pub(crate) fn devices(&self) -> i64 {
        // Lent capacity is an extended resource too, but is counted in millicores and bytes.
        let is_device =
            |(name, _): &(&str, i64)| is_extended(name) && !name.contains("cpu") && !name.contains("memory");
        let devices = self.requests().iter().filter(is_device);
        devices.min_by_key(|(name, _)| !name.ends_with("/gpu")).map_or(0, |(_, count)| count)
    }

    /// Its effective requests.
    pub fn requests(&self) -> &Resources {
        &self.size.requests
    }

    /// What it counts for in a quota or queue: its requests, and the devices that it claims.
    pub(crate) fn charges(&self) -> &Resources {
        self.size.charges.as_deref().unwrap_or(&self.size.requests)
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
    /// See [`Cluster::is_earmarked`](super::Cluster::is_earmarked).
    pub(crate) is_earmarked: bool,
    /// What was decided for those of the pod's claims that were waiting for a node.
    pub(crate) volumes: Arc<[VolumeChoice]>,
    /// The same for its resource claims. One pointer, since few seats have any.
    pub(crate) devices: Option<Arc<Vec<DeviceChoice>>>,
}

impl Seat {
    /// A seat that reserves no volumes or devices. [`Model::place`](crate::model::Model::place) makes one that does.
    pub fn new(node: NodeId, tenure: Tenure) -> Self {
        Self { node, tenure, is_earmarked: false, volumes: Arc::default(), devices: None }
    }

    /// The devices that the pod's claims are to have. Once it is bound, the claims themselves say.
    pub fn devices(&self) -> &[DeviceChoice] {
        self.devices.as_ref().map_or(&[], |choices| choices)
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

/// The devices that one of a pod's resource claims has, or is to get.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceChoice {
    /// The claim.
    pub claim: ObjectKey,
    /// If there is no such claim, because the pod is only planned, what the pod calls it.
    pub imagined_as: Option<Name>,
    /// What it asks for.
    pub spec: Arc<ClaimSpec>,
    /// The devices.
    pub allocation: Arc<Allocation>,
}
