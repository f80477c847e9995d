//! A NodePool as it is written.

use jiff::Timestamp;
use plimsoll_core::nodes::Pool;
use plimsoll_core::object::{Name, PODS, ResourceList, Resources, Taint};
use plimsoll_core::quantity::Quantity;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

use super::budgets::{self, Budget};
use super::hand_over::PODS_LIMIT;
use super::requirements::Requirement;
use crate::InvalidField;
use crate::decode::decode_value;
use crate::wire::{Condition, Within};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodePool {
    api_version: Name,
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: Name,
    pub uid: Name,
    pub labels: BTreeMap<Name, Name>,
    pub annotations: BTreeMap<Name, Name>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(super) struct Spec {
    pub template: Template,
    #[serde(default)]
    pub disruption: Disruption,
    #[serde(default)]
    pub limits: ResourceList,
    weight: Option<Within<0, 100>>,
    replicas: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct Template {
    #[serde(default)]
    pub metadata: Metadata,
    pub spec: ClaimSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    pub node_class_ref: ClassRef,
    #[serde(default)]
    pub requirements: Vec<Requirement>,
    #[serde(default)]
    pub taints: Vec<Taint>,
    #[serde(default)]
    pub startup_taints: Vec<Taint>,
    pub expire_after: Option<Name>,
    pub termination_grace_period: Option<Name>,
}

/// Names the cloud's own settings for a pool's machines.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct ClassRef {
    /// Its API group, which tells the cloud.
    pub group: Name,
    /// Such as `EC2NodeClass`.
    pub kind: Name,
    /// Its name.
    pub name: Name,
}

impl ClassRef {
    /// The label by which a node names its class.
    pub(super) fn label(&self) -> (Name, Name) {
        (format!("{}/{}", self.group, self.kind.to_lowercase()).into(), self.name.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Disruption {
    pub budgets: Option<Vec<Budget>>,
    pub consolidation_policy: Name,
    pub consolidate_after: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

impl NodePool {
    pub(super) fn read(written: &Value) -> Result<Self, InvalidField> {
        let pool: Self = decode_value(written.clone())?;
        let is_name = |name: &str| {
            name.starts_with(char::is_alphanumeric)
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
        };
        match &pool {
            _ if pool.api_version != super::API_VERSION => {
                Err(InvalidField::new("apiVersion", format!("only {} is supported", super::API_VERSION)))
            }
            _ if !is_name(&pool.metadata.name) => Err(InvalidField::new("metadata.name", "it is no object's name")),
            Self { spec: Spec { replicas: Some(_), .. }, .. } => {
                Err(InvalidField::new("spec.replicas", "Karpenter itself sets the size of a static pool"))
            }
            _ => Ok(pool),
        }
    }

    /// A pool in a file need not have a status at all.
    pub(super) fn check_ready(&self, needs_status: bool) -> Result<(), InvalidField> {
        let invalid = |problem: String| Err(InvalidField::new("status.conditions", problem));
        match self.status.conditions.iter().find(|condition| condition.r#type == "Ready") {
            _ if self.metadata.deletion_timestamp.is_some() => {
                Err(InvalidField::new("metadata.deletionTimestamp", "it is being deleted"))
            }
            Some(ready) if !ready.holds() => invalid(format!("it is not Ready ({} {})", ready.reason, ready.message)),
            None if needs_status => invalid("Karpenter has not reported it as Ready".into()),
            _ => Ok(()),
        }
    }

    /// What its groups have in common at `now`. With no time, only the budgets that always hold.
    pub(super) fn shared(&self, now: Option<Timestamp>) -> Result<Pool, InvalidField> {
        let mut limits = self.spec.limits.clone();
        if let Some(text) = self.metadata.annotations.get(PODS_LIMIT) {
            let invalid = |error| InvalidField::new(format!("metadata.annotations[{PODS_LIMIT}]"), error);
            limits.set(PODS, text.parse::<Quantity>().map_err(invalid)?);
        }
        let amounts = Resources::from(&limits);
        let limits = limits.iter().map(|(name, _)| (name.clone(), amounts.get(name)));
        let (spec, Within(weight)) = (&self.spec.template.spec, self.spec.weight.unwrap_or(Within(0)));
        let is_lasting = |key: &Name| spec.taints.iter().any(|taint| taint.key == *key);
        Ok(Pool {
            name: self.metadata.name.clone(),
            weight: weight.unsigned_abs(),
            limits: limits.filter(|(name, most)| name != PODS || *most > 0).collect(),
            startup_taints: spec.startup_taints.iter().map(|it| it.key.clone()).filter(|it| !is_lasting(it)).collect(),
            budgets: budgets::in_force(self.spec.disruption.budgets.as_deref(), now)?,
        })
    }
}
