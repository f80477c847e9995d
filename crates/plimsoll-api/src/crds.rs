//! The custom resources that Plimsoll reads and writes, and their definitions.
#![allow(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a repeated attribute")]

pub(crate) mod elastic_quota;
pub(crate) mod hybrid_scaler;
pub(crate) mod placement_policy;
pub(crate) mod pod_group;
pub(crate) mod schema;
pub mod topology;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use hybrid_scaler::status_patch;

/// A custom resource as it is read. The derived types would decode metadata that nothing decides on.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Custom<Spec: Default, Status: Default> {
    pub(crate) metadata: crate::wire::meta::Metadata,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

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
