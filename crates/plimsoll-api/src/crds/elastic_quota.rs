//! ElasticQuota, as scheduler-plugins defines it.

use kube::CustomResource;
use plimsoll_core::object::{self, ResourceList};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Custom, schema};
use crate::decode::{InvalidField, decode};

/// What the namespace's pods may request.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "scheduling.x-k8s.io", version = "v1alpha1", kind = "ElasticQuota", namespaced, status = "Status")]
#[kube(plural = "elasticquotas", shortname = "eq", shortname = "eqs")]
#[kube(doc = "A namespace's guaranteed share of the cluster, and how much more it may borrow.")]
#[kube(printcolumn(name = "Used", type_ = "string", json_path = ".status.used"))]
#[kube(printcolumn(name = "Min", type_ = "string", json_path = ".spec.min"))]
#[kube(printcolumn(name = "Max", type_ = "string", json_path = ".spec.max"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub(crate) struct ElasticQuotaSpec {
    /// The guaranteed share. What is not listed is 0.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    min: ResourceList,
    /// The ceiling. What is not listed is unlimited.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    max: ResourceList,
}

/// How much of the quota is in use.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Status {
    /// The requests of the namespace's running pods.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    used: ResourceList,
}

pub(crate) fn read(json: &str) -> Result<object::ElasticQuota, InvalidField> {
    let Custom::<ElasticQuotaSpec, Status> { metadata, spec, status } = decode(json)?;
    Ok(object::ElasticQuota { meta: metadata.into(), min: spec.min, max: spec.max, used: status.used })
}
