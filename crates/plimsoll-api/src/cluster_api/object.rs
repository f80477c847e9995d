//! The fields that are read of Cluster API's objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use plimsoll_core::object::{Name, ResourceList};
use serde::Deserialize;

/// A Cluster, MachineDeployment, MachineSet, MachinePool, Machine or infrastructure template. The few fields that are read do
/// not clash, so one shape serves every kind and version.
pub type Object = kube::core::Object<Spec, Status>;

/// The `spec` of an [`Object`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub(super) cluster_name: Option<Name>,
    pub(super) replicas: Option<u32>,
    pub(super) paused: Option<bool>,
    /// A MachinePool's.
    pub(super) failure_domains: Option<Vec<Name>>,
    #[serde(rename = "providerID")]
    pub(super) provider_id: Option<Name>,
    #[serde(rename = "providerIDList")]
    pub(super) provider_ids: Option<Vec<Name>>,
    pub(super) template: Option<MachineTemplate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct MachineTemplate {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: MachineSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MachineSpec {
    pub(super) infrastructure_ref: Option<Reference>,
    pub(super) failure_domain: Option<Name>,
    pub(super) taints: Option<Vec<MachineTaint>>,
}

/// The effect stays text, since infrastructure templates have taints in the same place and spell it their own way.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct MachineTaint {
    pub(super) key: Name,
    pub(super) value: Option<Name>,
    pub(super) effect: Name,
    pub(super) propagation: Option<Name>,
}

/// Points at an infrastructure template or a node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// How `v1beta1` names the API.
    api_version: Option<String>,
    /// How `v1beta2` names it.
    api_group: Option<String>,
    /// The object's kind.
    pub kind: Name,
    /// Its name, in the namespace of the object that refers to it.
    pub name: Name,
}

impl Reference {
    /// The API group of the object.
    pub fn group(&self) -> &str {
        let versioned = self.api_version.as_deref().and_then(|version| version.split('/').next());
        self.api_group.as_deref().or(versioned).unwrap_or_default()
    }
}

/// The `status` of an [`Object`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub(super) node_ref: Option<Reference>,
    failure_message: Option<String>,
    deprecated: Option<Deprecated>,
    pub(super) capacity: Option<ResourceList>,
    pub(super) node_info: Option<NodeInfo>,
    pub(super) replicas: Option<u32>,
    pub(super) updated_replicas: Option<u32>,
    conditions: Option<Vec<Condition>>,
    /// Where `v1beta1` shows the conditions of `v1beta2`.
    v1beta2: Option<Box<Status>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeInfo {
    pub(super) architecture: Option<Name>,
    pub(super) operating_system: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Name,
    status: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: Option<Box<Status>>,
}

impl Status {
    pub(super) fn is(&self, condition: &str) -> bool {
        self.conditions.iter().flatten().any(|it| it.r#type == condition && it.status == "True")
            || self.v1beta2.as_ref().is_some_and(|newer| newer.is(condition))
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.failure_message.as_ref().or_else(|| self.deprecated.as_ref()?.v1beta1.as_ref()?.failure())
    }
}
