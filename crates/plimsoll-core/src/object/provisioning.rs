//! ProvisioningRequests: how Kueue asks for room for pods that it has yet to let in.

use super::{BatchStatus, Meta, Name, PodTemplate};

/// A request for room for all of some pods, or none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProvisioningRequest {
    /// Namespace, name and age.
    pub meta: Meta,
    /// `spec.provisioningClassName`.
    pub class: Name,
    /// The names of PodTemplates, each with a number of pods.
    pub pod_sets: Vec<(Name, u32)>,
    /// What was last written.
    pub status: BatchStatus,
}

/// A PodTemplate that is an object of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedTemplate {
    /// Namespace and name.
    pub meta: Meta,
    /// What pods would be made from.
    pub template: PodTemplate,
}
