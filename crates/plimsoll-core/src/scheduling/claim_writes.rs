//! What the scheduler asks to have written to ResourceClaims.

use itertools::Itertools;
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod, extended_claim_key, extended_requests};
use crate::object::{Allocation, Consumer, Name, Owner, RequestNames, ResourceClaim};

/// One change to a claim. It is made on the version that was read or not at all, so it can be sent any number of times.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClaimWrite {
    /// The claim as it was read, or is to be created.
    pub claim: Arc<ResourceClaim>,
    /// What is to change.
    pub step: ClaimStep,
}

/// See [`ClaimWrite`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ClaimStep {
    /// Create it, with its finalizer, for this pod's extended resources.
    Create(Arc<SizedPod>),
    /// Add its finalizer.
    Protect,
    /// Give it devices, and reserve it.
    Allocate {
        /// The devices.
        allocation: Arc<Allocation>,
        /// What their drivers are to be told.
        config: Vec<DeviceConfig>,
        /// All of `reservedFor`.
        consumers: Vec<Consumer>,
    },
    /// Replace `reservedFor`.
    Reserve(Vec<Consumer>),
    /// Clear its status.
    Deallocate,
    /// Remove its finalizer.
    Unprotect,
    /// Delete it.
    Delete,
}

/// An entry of an allocation's `config`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceConfig {
    /// Whether it is a class's, and not the claim's own.
    pub is_from_class: bool,
    /// The requests that it is for.
    pub requests: RequestNames,
    /// Its `opaque` field, as JSON.
    pub opaque: Name,
}

/// The claim that stands for a pod's extended resources, which its status must name before it is bound.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExtendedClaim {
    /// The claim's name.
    pub name: Name,
    /// Each container and resource, with the request that stands for it.
    pub requests: Vec<[Name; 3]>,
}

impl ExtendedClaim {
    /// The one that goes with a pod's seat.
    pub fn of(cluster: &Cluster, pod: &SizedPod) -> Option<Self> {
        let choice =
            cluster.seat(pod.key())?.devices().iter().find(|choice| choice.claim == extended_claim_key(pod))?;
        let requests = extended_requests(pod).filter(|(.., request)| choice.spec.request(request).is_some());
        let requests = requests.map(|(container, resource, _, request)| [container.clone(), resource.clone(), request]);
        Some(Self { name: choice.claim.name.clone(), requests: requests.collect() })
    }
}

impl ClaimWrite {
    /// The claim once the write has been made, for a driver that plays the API server; `None` if it is gone.
    pub fn outcome(&self) -> Option<ResourceClaim> {
        let version = self.claim.resource_version.parse::<u64>().unwrap_or(0).wrapping_add(1);
        let mut claim = ResourceClaim { resource_version: version.to_string().into(), ..(*self.claim).clone() };
        match self.step.clone() {
            ClaimStep::Create(pod) => {
                claim.meta.controller = Some(Arc::new(Owner { uid: pod.meta.uid.clone(), ..Owner::default() }));
                claim.protected = true;
            }
            ClaimStep::Protect => claim.protected = true,
            ClaimStep::Allocate { allocation, consumers, .. } => {
                (claim.allocation, claim.reserved_for) = (Some(allocation), consumers);
            }
            ClaimStep::Reserve(consumers) => claim.reserved_for = consumers,
            ClaimStep::Deallocate => (claim.allocation, claim.reserved_for, claim.conditions) = Default::default(),
            ClaimStep::Unprotect => claim.protected = false,
            ClaimStep::Delete => return None,
        }
        Some(claim)
    }
}

/// Each class's entries once, and then the claim's, less those that are only for alternatives that were passed over.
pub(super) fn config_for(cluster: &Cluster, claim: &ResourceClaim, allocation: &Allocation) -> Vec<DeviceConfig> {
    let met = allocation.devices.iter().filter_map(|held| claim.spec.request(&held.request)).dedup().collect_vec();
    let classes = met.iter().map(|request| &request.class).unique();
    let of_classes = classes.filter_map(|class| cluster.devices().inventory.class(class)).flat_map(|class| {
        let users = met.iter().filter(|request| request.class == class.meta.key.name);
        let requests = RequestNames(users.map(|request| request.name.clone()).collect());
        let entry = move |opaque| DeviceConfig { is_from_class: true, requests: requests.clone(), opaque };
        class.config.iter().cloned().map(entry)
    });
    let is_needed = |requests: &RequestNames| requests.0.is_empty() || met.iter().any(|it| requests.cover(&it.name));
    let own = claim.spec.config.iter().filter(|(requests, _)| is_needed(requests)).cloned();
    of_classes.chain(own.map(|(requests, opaque)| DeviceConfig { is_from_class: false, requests, opaque })).collect()
}
