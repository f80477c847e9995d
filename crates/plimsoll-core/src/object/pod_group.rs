//! PodGroups: pods that are of no use unless enough of them run.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{BatchStatus, GangTerms, Labels, Meta, Name, Phase, Pod, Resources};

/// The labels by which a pod names its PodGroup, newest first.
const POD_GROUP_LABELS: [&str; 3] =
    ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name"];
/// The quorum, as pods carried it before there were PodGroups.
const MIN_AVAILABLE_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/min-available";

/// The API version of PodGroups and ElasticQuotas.
pub(crate) const API_VERSION: &str = "scheduling.x-k8s.io/v1alpha1";
/// That of the [`Legacy`] ones.
pub(crate) const LEGACY_API_VERSION: &str = "scheduling.sigs.k8s.io/v1alpha1";

/// The terms of a gang.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodGroup {
    /// Namespace, name and age.
    pub meta: Meta,
    /// How many members must have a place before any is bound.
    pub min_member: u32,
    /// What the cluster must have free in all.
    pub min_resources: Resources,
    /// How long room may be held for it, in place of the profile's setting.
    pub schedule_timeout: Option<SignedDuration>,
    /// The rest of its terms.
    pub terms: GangTerms,
    /// What was last written, to a PodGroup of scheduler-plugins.
    pub status: PodGroupStatus,
    /// The same, for one of Volcano's or of Kubernetes' own.
    pub batch_status: BatchStatus,
}

impl PodGroup {
    /// For one of Volcano's: whether its controller holds its pods back.
    pub(crate) fn awaits_admission(&self) -> bool {
        matches!(self.batch_status.phase.as_str(), "" | "Pending") && self.meta.deleted.is_none()
    }
}

impl Labels {
    pub(crate) fn without_gang(&self) -> Self {
        let others = self.iter().filter(|(key, _)| !POD_GROUP_LABELS.contains(&key.as_str()));
        others.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// The name of the scheduler-plugins PodGroup that a pod with these labels is in.
    pub fn pod_group(&self) -> Option<&Name> {
        POD_GROUP_LABELS.iter().find_map(|label| self.get(label).filter(|name| !name.is_empty()))
    }
}

/// How far a gang has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroupStatus {
    /// Its phase.
    pub phase: PodGroupPhase,
    /// Members in the phase Running.
    #[serde(skip_serializing_if = "is_default")]
    pub running: u32,
    /// Members in the phase Succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: u32,
    /// Members in the phase Failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: u32,
    /// The controller of its members, as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub occupied_by: Name,
    /// When it first had enough members.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule_start_time: Option<Timestamp>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A PodGroup's phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PodGroupPhase {
    /// No controller has seen it.
    #[default]
    #[serde(rename = "")]
    New,
    /// Too few members exist.
    Pending,
    /// Enough exist, but too few run.
    Scheduling,
    /// Enough run.
    Running,
    /// Enough have succeeded.
    Finished,
    /// Enough have started, and one has failed.
    Failed,
    /// A phase that only older controllers wrote.
    #[serde(other)]
    Unknown,
}

/// An object of `scheduling.sigs.k8s.io`, the API group that scheduler-plugins used up to v0.24.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Deref)]
pub struct Legacy<T>(pub T);

/// What is kept of a gang's pod once it has succeeded or failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FinishedMember {
    /// The pod's key.
    pub meta: Meta,
    /// The name of its gang.
    pub gang: Name,
    /// How it ended.
    pub succeeded: bool,
}

impl FinishedMember {
    /// `None` unless the pod has finished and is in a gang.
    pub fn of(pod: &Pod) -> Option<Self> {
        let gang = pod.gang().filter(|_| pod.is_finished())?.clone();
        Some(Self { meta: Meta::named(pod.key().clone()), gang, succeeded: pod.status.phase == Phase::Succeeded })
    }
}

impl Pod {
    /// The name of the gang that the pod belongs to, in its own namespace.
    pub fn gang(&self) -> Option<&Name> {
        self.spec.membership.as_ref().map(|membership| &membership.gang).or_else(|| self.meta.labels.pod_group())
    }

    /// The quorum that the pod's own labels give its gang.
    pub(crate) fn min_available(&self) -> Option<u32> {
        self.meta.labels.get(MIN_AVAILABLE_LABEL)?.parse().ok()
    }
}
