//! The custom resources that Plimsoll reads and writes, and their definitions.

mod elastic_quota;
pub mod hybrid_scaler;
mod placement_policy;
mod pod_group;
pub(crate) mod schema;
pub mod topology;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// Every definition that `plimsoll crds` prints.
pub fn all() -> Vec<CustomResourceDefinition> {
    vec![
        pod_group::PodGroup::crd(),
        elastic_quota::ElasticQuota::crd(),
        topology::crd(),
        placement_policy::PlacementPolicy::crd(),
        hybrid_scaler::crd(),
    ]
}
