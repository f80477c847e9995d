//! NodeClaims: reading how one is doing, and writing a new one.

use jiff::Timestamp;
use k8s_openapi::ClusterResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use plimsoll_core::nodes::limits::GPU_RESOURCE;
use plimsoll_core::nodes::{CAPACITY_TYPE_LABEL, GROUP_LABEL, INSTANCE_TYPE_LABEL, InstanceState};
use plimsoll_core::object::{Name, POOL_LABEL, Taint, ZONE_LABEL};
use plimsoll_core::units::parse_duration;
use serde::Deserialize;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::time::Duration;

use super::offering::{Offering, variant_name};
use super::pool::NodePool;
use super::requirements::{FIELD, Requirement, Requirements};
use crate::InvalidField;
use crate::machines::InstanceType;

/// By these Karpenter sees that a pool's template has changed since a claim was made.
const HASH_ANNOTATIONS: [&str; 2] = ["karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version"];
/// Karpenter retries a launch for five minutes. Pods need not wait so long for another kind of machine.
const LAUNCH_PATIENCE: Duration = Duration::from_mins(1);

/// A request for one machine.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeClaim {
    /// Its name, labels and dates.
    pub metadata: ObjectMeta,
    spec: Spec,
    pub(super) status: Status,
    /// Set on a claim that was deleted before it had a node, and is known only from memory.
    #[serde(skip)]
    pub has_vanished: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    expire_after: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub node_name: Name,
    #[serde(rename = "providerID")]
    pub provider_id: Name,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Name,
    status: Name,
    reason: Name,
    message: Name,
}

impl NodeClaim {
    /// Its name.
    pub fn name(&self) -> Name {
        self.metadata.name.as_deref().unwrap_or_default().into()
    }

    /// Whether its machine has joined the cluster.
    pub fn is_registered(&self) -> bool {
        !self.status.node_name.is_empty()
    }

    /// Makes it as if its deletion had been asked for.
    pub fn mark_deleted(&mut self) {
        self.metadata.deletion_timestamp.get_or_insert(Time(Timestamp::UNIX_EPOCH));
    }

    /// What Plimsoll asked for, if the claim is one of its own.
    pub fn ordered_as(&self) -> Option<Offering> {
        Offering::parse(self.metadata.annotations.as_ref()?.get(GROUP_LABEL)?)
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn age(&self, now: Timestamp) -> Duration {
        let age = self.metadata.creation_timestamp.as_ref().map(|created| now.duration_since(created.0));
        age.and_then(|age| age.try_into().ok()).unwrap_or_default()
    }

    pub(super) fn state(&self, now: Timestamp) -> InstanceState {
        let is_failure = |it: &&Condition| it.status != "True" && it.reason != "AwaitingReconciliation";
        match self.condition("Launched").filter(is_failure) {
            _ if self.has_vanished => InstanceState::Failed(format!(
                "the NodeClaim {} was deleted before it had a node, as happens when a type is sold out",
                self.name()
            )),
            _ if self.metadata.deletion_timestamp.is_some() => InstanceState::Deleting,
            Some(launch) if self.age(now) >= LAUNCH_PATIENCE => {
                InstanceState::Failed(format!("{}: {}", launch.reason, launch.message))
            }
            _ => InstanceState::Alive,
        }
    }

    /// Karpenter drains a node at its expiry whatever the budgets, and awaits no replacement. So it is replaced in the
    /// last tenth of its life, or in the last half hour of a short one.
    pub(super) fn outdated(&self, now: Timestamp) -> Option<String> {
        if let Some(drift) = self.condition("Drifted").filter(|condition| condition.status == "True") {
            return Some(format!("it has drifted ({})", drift.reason));
        }
        let life = parse_duration(&self.spec.expire_after).ok()?;
        let notice = (life / 10).max(Duration::from_mins(30).min(life / 2));
        (self.age(now) + notice >= life).then(|| "it is about to expire".into())
    }
}

impl kube::Resource for NodeClaim {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "NodeClaim".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "karpenter.sh".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodeclaims".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// A claim inherits nothing from its pool, so it repeats the whole template.
pub(super) fn new(
    pool: &NodePool,
    name: &str,
    offering: &Offering,
    alternatives: &[Name],
    shape: Option<&InstanceType>,
) -> Result<Value, InvalidField> {
    let (template, variants) = (&pool.spec.template, Requirements::of(pool)?.variants()?);
    let variant = (0..variants.len()).find(|&index| variant_name(&variants, index) == offering.variant);
    let variant = variant.ok_or_else(|| InvalidField::new(FIELD, format!("they do not allow {}", offering.variant)))?;

    let mut labels = template.metadata.labels.clone();
    labels.extend(variants[variant].iter().cloned());
    labels.extend([(POOL_LABEL.into(), offering.pool.clone()), template.spec.node_class_ref.label()]);
    let mut annotations = template.metadata.annotations.clone();
    let hashes = pool.metadata.annotations.iter().filter(|(key, _)| HASH_ANNOTATIONS.contains(&key.as_str()));
    annotations.extend(hashes.map(|(key, value)| (key.clone(), value.clone())));
    annotations.insert(GROUP_LABEL.into(), offering.id());

    let types = [&offering.instance_type].into_iter().chain(alternatives).cloned();
    let mut chosen = vec![
        Requirement::one_of(INSTANCE_TYPE_LABEL, types),
        Requirement::one_of(CAPACITY_TYPE_LABEL, [offering.capacity_type.name().into()]),
    ];
    chosen.extend(offering.zone.clone().map(|zone| Requirement::one_of(ZONE_LABEL, [zone])));
    chosen.extend(variants[variant].iter().map(|(key, value)| Requirement::one_of(key, [value.clone()])));
    // What was chosen meets the pool's requirements on the same keys, and is narrower.
    let others = template.spec.requirements.iter().filter(|it| !chosen.iter().any(|own| own.key == it.key));

    let mut spec = json!({
        "nodeClassRef": template.spec.node_class_ref,
        "requirements": others.chain(&chosen).collect::<Vec<_>>(),
        "taints": taints(&template.spec.taints),
        "startupTaints": taints(&template.spec.startup_taints),
    });
    // Karpenter reports a node as initialised only once it has the resources that its claim names.
    let gpus = shape.map(|shape| shape.capacity.get(GPU_RESOURCE)).filter(|gpus| *gpus > 0);
    let optional = [
        ("expireAfter", template.spec.expire_after.as_ref().map(|it| json!(it))),
        ("terminationGracePeriod", template.spec.termination_grace_period.as_ref().map(|it| json!(it))),
        ("resources", gpus.map(|gpus| json!({"requests": {GPU_RESOURCE: gpus.to_string()}}))),
    ];
    optional
        .into_iter()
        .filter_map(|(field, value)| Some((field, value?)))
        .for_each(|(field, value)| spec[field] = value);
    let owner = json!({"apiVersion": super::API_VERSION, "kind": "NodePool", "name": pool.metadata.name,
        "uid": pool.metadata.uid, "blockOwnerDeletion": true});
    Ok(json!({
        "apiVersion": super::API_VERSION,
        "kind": "NodeClaim",
        "metadata": {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": [owner]},
        "spec": spec,
    }))
}

/// Karpenter's schema refuses an empty value.
fn taints(taints: &[Taint]) -> Vec<Value> {
    let written = |Taint { key, value, effect }: &Taint| match value.as_str() {
        "" => json!({"key": key, "effect": effect}),
        _ => json!({"key": key, "value": value, "effect": effect}),
    };
    taints.iter().map(written).collect()
}
