//! ElasticQuotas: a namespace's guaranteed share, and how much more it may borrow.

use super::{Meta, ResourceList};

/// The quota of a namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ElasticQuota {
    /// Namespace, name and age.
    pub meta: Meta,
    /// The guaranteed share. What is not listed is 0.
    pub min: ResourceList,
    /// The ceiling. What is not listed is unlimited.
    pub max: ResourceList,
    /// `status.used`, as last written.
    pub used: ResourceList,
}
