//! The one notion of a gang, into which each scheduler's dialect is converted.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Kind, Locality, Meta, Name, Pod, PodGroup, Selector};

impl Kind {
    /// Whether objects of this kind hold the terms of gangs.
    pub(crate) fn is_group(self) -> bool {
        matches!(self, Self::PodGroup | Self::LegacyPodGroup | Self::VolcanoPodGroup | Self::KaiPodGroup)
            || matches!(self, Self::NativePodGroup | Self::NativeWorkload)
    }

    pub(crate) fn is_queue(self) -> bool {
        matches!(self, Self::ElasticQuota | Self::LegacyElasticQuota | Self::VolcanoQueue | Self::KaiQueue)
    }
}

/// An object of Volcano's.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct Volcano<T>(pub T);

/// An object of KAI's.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct Kai<T>(pub T);

/// An object of Kubernetes' own `scheduling.k8s.io`.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct Native<T>(pub T);

/// The Workload of Kubernetes 1.35, which holds its groups itself. A pod names its gang `WORKLOAD/GROUP/REPLICA`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NativeWorkload {
    /// Namespace and name.
    pub meta: Meta,
    /// Each under its own name.
    pub groups: Vec<PodGroup>,
}

/// What a gang asks for beyond a number of members.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangTerms {
    /// The queue that it is charged to.
    pub queue: Option<Name>,
    /// The priority of its members, in place of their own.
    pub priority: Option<i32>,
    /// The class that gives that priority, if it exists.
    pub priority_class: Option<Name>,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// Whether queues may take its room.
    pub preemptibility: Preemptibility,
    /// Whether the loss of any member ends it, even one beyond the quorum.
    pub is_indivisible: bool,
    /// How close together all its members are to be.
    pub locality: Locality,
    /// Its roles and inner gangs.
    pub parts: Vec<Part>,
    /// What it needs that Plimsoll cannot honour. Such a gang never starts.
    pub unsupported: Option<Name>,
}

/// Whether queues may take a gang's room. A gang whose room they may not take cannot borrow either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preemptibility {
    /// They may.
    #[default]
    Preemptible,
    /// They may not.
    Protected,
    /// They may not if it has this priority or more.
    ProtectedFrom(i32),
}

/// Those of a gang's members that have a quorum of their own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    /// Its name, which is also the role of its members unless it has a selector.
    pub name: Name,
    /// Its members' labels.
    pub selector: Option<Selector>,
    /// Members that differ in one of these labels are in different instances.
    pub split_by: Vec<Name>,
    /// How many members an instance needs.
    pub size: u32,
    /// How many instances the gang needs.
    pub instances: u32,
    /// How close together each instance is to be.
    pub locality: Locality,
}

impl Part {
    /// A role of which the gang needs this many members.
    pub fn role(name: Name, size: u32) -> Self {
        Self { name, size, instances: 1, ..Self::default() }
    }

    pub(crate) fn has(&self, pod: &Pod) -> bool {
        match &self.selector {
            Some(selector) => {
                selector.matches(&pod.meta.labels) && self.split_by.iter().all(|key| pod.meta.labels.get(key).is_some())
            }
            None => pod.spec.membership.as_ref().is_some_and(|membership| membership.role == self.name),
        }
    }
}

/// A pod's place in a gang of any dialect but that of scheduler-plugins, which uses a label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Membership {
    /// The gang's name, in the pod's namespace.
    pub gang: Name,
    /// Empty if it has none.
    pub role: Name,
    /// The gang's terms, where pods carry them and no object does.
    pub group: Option<Arc<PodGroup>>,
}

impl Eq for Membership {}

impl Hash for Membership {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.gang, &self.role).hash(state);
    }
}

/// Who decides whether a pod's team may have more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Queueing {
    /// The queue of its gang, or else its namespace's ElasticQuota.
    #[default]
    Usual,
    /// The queue of its gang, or else this one.
    Named(Name),
    /// Kueue, which has done so already.
    Kueue,
}

/// The status of a Volcano PodGroup, a native one or a ProvisioningRequest. Only the first has more than conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchStatus {
    /// Volcano's phase.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub phase: Name,
    /// Members in the phase Running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<u32>,
    /// Members in the phase Succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<u32>,
    /// Members in the phase Failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<u32>,
    /// Its conditions.
    pub conditions: Vec<BatchCondition>,
}

/// One of the conditions of a [`BatchStatus`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchCondition {
    /// What it is about.
    pub r#type: Name,
    /// `True` or `False`.
    pub status: Name,
    /// Why, in one CamelCase word.
    pub reason: Name,
    /// For people.
    pub message: String,
    /// When its status last changed.
    pub last_transition_time: Option<Timestamp>,
}

impl BatchStatus {
    /// Since when the condition of this type has been true.
    pub(crate) fn holds_since(&self, kind: &str) -> Option<Timestamp> {
        let condition = self.conditions.iter().find(|it| it.r#type == kind && it.status == "True")?;
        Some(condition.last_transition_time.unwrap_or_default())
    }

    /// Sets a condition. It keeps its time unless its status changes.
    pub(crate) fn set(&mut self, kind: &str, holds: bool, reason: &str, message: String, now: Timestamp) {
        let status = Name::new_static(if holds { "True" } else { "False" });
        let known = self.conditions.iter().position(|it| it.r#type == kind);
        let unchanged = known.map(|index| &self.conditions[index]).filter(|it| it.status == status);
        let since = unchanged.and_then(|it| it.last_transition_time).or(Timestamp::from_second(now.as_second()).ok());
        let condition =
            BatchCondition { r#type: kind.into(), status, reason: reason.into(), message, last_transition_time: since };
        match known {
            Some(index) => self.conditions[index] = condition,
            None => self.conditions.push(condition),
        }
    }
}
