//! Objects by which the API server fills in a new pod.

use super::{Meta, ResourceList, Selector, Toleration};

/// A named pod priority.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PriorityClass {
    /// Its name.
    pub meta: Meta,
    /// The priority.
    pub value: i32,
    /// Whether pods that name no class get this one.
    pub global_default: bool,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
}

/// A container runtime, with what it costs and where it is installed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuntimeClass {
    /// Its name.
    pub meta: Meta,
    /// Added to each pod's size.
    pub overhead: ResourceList,
    /// Added to each pod's node selector.
    pub node_selector: Selector,
    /// Added to each pod's tolerations.
    pub tolerations: Vec<Toleration>,
}

/// A namespace's bounds and defaults for requests and limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitRange {
    /// Namespace and name.
    pub meta: Meta,
    /// The entries of type `Container`.
    pub containers: Vec<Limits>,
    /// The entries of type `Pod`.
    pub pods: Vec<Limits>,
}

/// One entry of a [`LimitRange`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The least request.
    pub min: ResourceList,
    /// The greatest limit.
    pub max: ResourceList,
    /// The limit of a container that names none.
    pub default_limits: ResourceList,
    /// The request of a container that names none.
    pub default_requests: ResourceList,
    /// The greatest limit, as a multiple of the request.
    pub max_ratio: ResourceList,
}
