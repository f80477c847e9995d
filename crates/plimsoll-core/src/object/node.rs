//! Nodes, their taints, and the tolerations that answer them.

use jiff::Timestamp;
use std::fmt;

use super::{Meta, Name, Resources};
use crate::units::Bytes;

/// The label that is different on every node.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The label that names a node's availability zone.
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The label that names a node's NodePool.
pub const POOL_LABEL: &str = "karpenter.sh/nodepool";
/// The label that names a node's region.
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
/// The label that names a node's architecture, such as `arm64`.
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
/// The label that names a node's operating system.
pub const OS_LABEL: &str = "kubernetes.io/os";
/// The labels by which clouds and installers name a node's group.
pub const CLOUD_GROUP_LABELS: &[&str] = &[
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
];

/// A machine that runs pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Name, labels and annotations.
    pub meta: Meta,
    /// The cloud provider's name for the machine; empty if it has none.
    pub provider_id: Name,
    /// Its IP addresses and host names, by which sources of load may know it.
    pub addresses: Vec<Name>,
    /// Cordoned.
    pub unschedulable: bool,
    /// What keeps pods away.
    pub taints: Vec<Taint>,
    /// What the machine has.
    pub capacity: Resources,
    /// What pods may request in all, pod slots included.
    pub allocatable: Resources,
    /// Whether the Ready condition is true.
    pub ready: bool,
    /// When the Ready condition last changed.
    pub ready_changed: Option<Timestamp>,
    /// The images already pulled, once under each of their names.
    pub images: Vec<Image>,
    /// What its kubelet can do that others of a version still supported may not.
    pub declared_features: Vec<Name>,
}

impl Node {
    /// The node's name.
    pub fn name(&self) -> &Name {
        &self.meta.key.name
    }

    pub(crate) fn declares(&self, features: &[Name]) -> bool {
        features.iter().all(|feature| self.declared_features.contains(feature))
    }
}

/// A container image on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// With its tag or digest.
    pub name: Name,
    /// Its size on the node.
    pub size: Bytes,
}

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize, derive_more::Display)]
pub enum TaintEffect {
    /// New pods stay off.
    NoSchedule,
    /// New pods go elsewhere if they can.
    PreferNoSchedule,
    /// New pods stay off, and running ones are evicted.
    NoExecute,
}

/// A mark on a node that repels pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
pub struct Taint {
    /// Its name.
    pub key: Name,
    /// May be empty.
    #[serde(default)]
    pub value: Name,
    /// How strongly it repels.
    pub effect: TaintEffect,
}

impl Taint {
    /// Whether any of these tolerations answers the taint.
    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            toleration.effect.is_none_or(|effect| effect == self.effect)
                && toleration.key.as_ref().is_none_or(|key| *key == self.key)
                && toleration.value.as_ref().is_none_or(|value| *value == self.value)
                && toleration.threshold.is_none_or(|threshold| threshold.is_passed_by(&self.value))
        })
    }

    /// Whether the taint keeps a pod with these tolerations off its node.
    pub fn forbids(&self, tolerations: &[Toleration]) -> bool {
        self.effect != TaintEffect::PreferNoSchedule && !self.is_tolerated_by(tolerations)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// A pod's answer to taints. Each part that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// The taint's key.
    pub key: Option<Name>,
    /// The taint's value, for the operator `Equal`.
    pub value: Option<Name>,
    /// What the taint's value must pass, for the operators `Gt` and `Lt`.
    pub threshold: Option<Threshold>,
    /// The taint's effect.
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    /// Tolerates this key with this effect, whatever its value.
    pub fn exists(key: &str, effect: TaintEffect) -> Self {
        Self { key: Some(key.into()), effect: Some(effect), ..Self::default() }
    }
}

/// A number that a taint's value is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Threshold {
    /// `Gt`.
    Above(i64),
    /// `Lt`.
    Below(i64),
}

impl Threshold {
    /// Reads a number as Kubernetes does here: in decimal, with no plus sign and no leading zero.
    pub fn number(text: &str) -> Option<i64> {
        text.parse().ok().filter(|_| text == "0" || !text.trim_start_matches('-').starts_with(['0', '+']))
    }

    fn is_passed_by(self, value: &str) -> bool {
        Self::number(value).is_some_and(|value| match self {
            Self::Above(threshold) => value > threshold,
            Self::Below(threshold) => value < threshold,
        })
    }
}
