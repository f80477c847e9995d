//! Claims for devices, and what they are given.

use std::sync::Arc;

use super::{Meta, Name, NodeSelector, ObjectKey, Pod, PoolId, Preparation, ResourceList, Toleration};

/// One of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodClaim {
    /// Its name within the pod.
    pub name: Name,
    /// The ResourceClaim, or the ResourceClaimTemplate.
    pub source: ObjectKey,
    /// Whether each pod gets a claim of its own, made from `source`.
    pub is_template: bool,
}

/// The claims that have been made for one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MadeClaims {
    /// The claim for each [`PodClaim`] that names a template; `None` where it turned out to need none.
    pub from_templates: Vec<(Name, Option<Name>)>,
    /// Whether the control plane has yet to make some. If not, a claim that is not listed is imagined from its
    /// template, as for a pod that does not exist.
    pub awaited: bool,
    /// The claim that stands for its extended resources.
    pub extended: Option<Name>,
}

impl Pod {
    /// The ResourceClaims that the pod is known to use.
    pub fn resource_claims(&self) -> impl Iterator<Item = ObjectKey> {
        let made = self.status.claims.iter().flat_map(|made| {
            let names = made.from_templates.iter().flat_map(|(_, claim)| claim).chain(&made.extended);
            names.map(|name| self.key().sibling(name.clone()))
        });
        let named = self.spec.resource_claims.iter().filter(|claim| !claim.is_template);
        named.map(|claim| claim.source.clone()).chain(made)
    }

    pub(crate) fn awaits_claims(&self) -> bool {
        self.status.claims.as_ref().is_some_and(|made| made.awaited)
    }
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceClaim {
    /// Namespace, name and owner.
    pub meta: Meta,
    /// What it asks for.
    pub spec: Arc<ClaimSpec>,
    /// What it has been given.
    pub allocation: Option<Arc<Allocation>>,
    /// Who may use that.
    pub reserved_for: Vec<Consumer>,
    /// Whether it has [`Self::FINALIZER`].
    pub protected: bool,
    /// The conditions that drivers report as true, each with its device's pool and name.
    pub conditions: Vec<(PoolId, Name, Name)>,
    /// The version read, so that a write based on it fails if the claim has changed since.
    pub resource_version: Name,
}

impl ResourceClaim {
    /// Without this, kube-controller-manager never takes an allocation back.
    pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
    /// The most devices that the API server lets one claim hold.
    pub(crate) const MOST_DEVICES: usize = 32;
    /// The most consumers.
    pub(crate) const MOST_CONSUMERS: usize = 256;

    pub(crate) fn is_reserved_for(&self, pod: &Pod) -> bool {
        self.reserved_for.iter().any(|consumer| consumer.is(pod))
    }

    /// What kube-controller-manager makes of the claim once this pod is gone.
    pub fn without(&self, pod: &Pod) -> Self {
        let mut claim = self.clone();
        claim.reserved_for.retain(|consumer| !consumer.is(pod));
        if claim.reserved_for.is_empty() {
            (claim.allocation, claim.protected, claim.conditions) = (None, false, Vec::new());
        }
        claim
    }
}

/// A ResourceClaimTemplate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceClaimTemplate {
    /// Namespace and name.
    pub meta: Meta,
    /// What its claims ask for.
    pub spec: Arc<ClaimSpec>,
}

/// What a claim asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Each is a list of alternatives, the preferred first. One of each must be met.
    pub requests: Vec<Vec<DeviceRequest>>,
    /// What the devices must have in common, or must not.
    pub constraints: Vec<DeviceConstraint>,
    /// Opaque configuration for drivers as JSON, each entry with the requests that it is for.
    pub config: Vec<(RequestNames, Name)>,
    /// What it needs that Plimsoll cannot model. Such a claim is never allocated.
    pub unsupported: Option<Name>,
}

impl ClaimSpec {
    /// The request or alternative with this name.
    pub fn request(&self, name: &str) -> Option<&DeviceRequest> {
        self.requests.iter().flatten().find(|request| request.name == name)
    }
}

/// A request for devices of one class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    /// `parent/name` for an alternative.
    pub name: Name,
    /// The DeviceClass.
    pub class: Name,
    /// CEL expressions that a device must pass, after those of the class.
    pub selectors: Vec<Name>,
    /// How many devices; `None` is all that match.
    pub count: Option<usize>,
    /// Whether it may have devices that are in use, and leaves them to others.
    pub admin_access: bool,
    /// Each with its `tolerationSeconds`.
    pub tolerations: Vec<(Toleration, Option<i64>)>,
    /// What it takes of each shareable device, and the least that any other must have.
    pub capacity: ResourceList,
}

/// Some of a claim's requests. None stands for all, and a parent for its alternatives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
pub struct RequestNames(pub Vec<Name>);

impl RequestNames {
    pub(crate) fn cover(&self, request: &str) -> bool {
        let parent = request.split('/').next();
        self.0.is_empty() || self.0.iter().any(|name| name == request || Some(name.as_str()) == parent)
    }
}

/// A rule about an attribute that each device of some requests must have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceConstraint {
    /// Which requests.
    pub requests: RequestNames,
    /// As `domain/name`.
    pub attribute: Name,
    /// Whether its values must all differ, rather than all be equal.
    pub distinct: bool,
}

/// The devices that a claim holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// In the order of the requests.
    pub devices: Vec<AllocatedDevice>,
    /// The nodes that can use them; `None` is all.
    pub nodes: Option<NodeSelector>,
}

impl Allocation {
    /// Whether both hold the same. The API server may drop other fields of what was written.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        fn held(it: &AllocatedDevice) -> impl Eq {
            (&it.request, &it.pool, &it.device, &it.share)
        }
        self.devices.iter().map(held).eq(other.devices.iter().map(held))
    }
}

/// One device of an [`Allocation`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllocatedDevice {
    /// The request that it meets.
    pub request: Name,
    /// Its pool.
    pub pool: PoolId,
    /// Its name there.
    pub device: Name,
    /// What is taken of each capacity; `None` for the whole device.
    pub share: Option<ResourceList>,
    /// Whether it stays free for others.
    pub admin_access: bool,
    /// What its driver must report before a pod is bound.
    pub preparation: Option<Arc<Preparation>>,
}

/// An entry of a claim's `status.reservedFor`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Consumer {
    /// Empty for a pod.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub api_group: Name,
    /// Such as `pods`.
    pub resource: Name,
    /// Its name, in the claim's namespace.
    pub name: Name,
    /// Its uid.
    pub uid: Name,
}

impl Consumer {
    /// The entry for a pod.
    pub fn of(pod: &Pod) -> Self {
        let (name, uid) = (pod.key().name.clone(), pod.meta.uid.clone());
        Self { api_group: Name::default(), resource: Name::new_static("pods"), name, uid }
    }

    /// A pod in a file may lack its uid.
    pub(crate) fn is(&self, pod: &Pod) -> bool {
        self.resource == "pods" && self.name == pod.key().name && (self.uid == pod.meta.uid || pod.meta.uid.is_empty())
    }
}
