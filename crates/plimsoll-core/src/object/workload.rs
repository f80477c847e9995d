//! The objects that make pods or group them.

use std::sync::Arc;

use super::{Labels, Meta, Name, ObjectKey, Owner, Pod, PodSpec, Selector, VolumeClaim};

/// A controller of pods: a built-in one, or an Argo Rollout.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    /// Namespace, name and owner.
    pub meta: Meta,
    /// Which controller it is.
    pub kind: WorkloadKind,
    /// How many pods it wants now. For a Job, how many should be running; for a DaemonSet or a CronJob, 0.
    pub replicas: u32,
    /// The pods that it counts as its own.
    pub selector: Selector,
    /// What it makes them from.
    pub template: PodTemplate,
    /// A StatefulSet's first ordinal.
    pub first_ordinal: u32,
    /// A StatefulSet's `volumeClaimTemplates`.
    pub claim_templates: Vec<VolumeClaim>,
    /// Whether a Deployment's strategy, `Recreate` or `maxSurge: 0`, allows no pod beyond its replicas.
    pub forbids_surge: bool,
    /// `spec.minReadySeconds`.
    pub min_ready_seconds: u32,
    /// A Job's `activeDeadlineSeconds`.
    pub deadline_seconds: Option<u32>,
    /// What its controller last reported.
    pub status: WorkloadStatus,
}

impl Workload {
    /// Whether it keeps up pods from a template of its own. A CronJob leaves that to each Job, and a Rollout that
    /// refers to a Deployment has no template.
    pub fn keeps_pods(&self) -> bool {
        match self.kind {
            WorkloadKind::CronJob => false,
            WorkloadKind::Rollout => !self.template.spec.containers.is_empty(),
            _ => true,
        }
    }

    /// A pod as this workload would make it, before admission.
    pub fn new_pod(&self, name: impl Into<Name>) -> Pod {
        let owner = Owner {
            api_version: self.kind.api_version().into(),
            kind: self.kind.name().into(),
            name: self.meta.key.name.clone(),
            uid: self.meta.uid.clone(),
        };
        let meta = Meta {
            labels: self.template.labels.clone(),
            annotations: self.template.annotations.clone(),
            controller: Some(Arc::new(owner)),
            ..Meta::named(self.meta.key.sibling(name))
        };
        Pod { meta, spec: self.template.spec.clone(), ..Pod::default() }
    }
}

/// The kinds of [`Workload`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "these are Kubernetes' own names")]
#[non_exhaustive]
pub enum WorkloadKind {
    #[default]
    Deployment,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
    /// Argo's.
    Rollout,
}

impl WorkloadKind {
    const ALL: [Self; 8] = [
        Self::Deployment,
        Self::ReplicaSet,
        Self::ReplicationController,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::Job,
        Self::CronJob,
        Self::Rollout,
    ];

    /// The kind with this API version and name.
    pub fn find(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == kind && known.api_version() == api_version)
    }

    /// The `kind` field of such an object.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::ReplicationController => "ReplicationController",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
            Self::Job => "Job",
            Self::CronJob => "CronJob",
            Self::Rollout => "Rollout",
        }
    }

    /// The `apiVersion` field of such an object.
    pub const fn api_version(self) -> &'static str {
        match self {
            Self::ReplicationController => "v1",
            Self::Job | Self::CronJob => "batch/v1",
            Self::Rollout => "argoproj.io/v1alpha1",
            _ => "apps/v1",
        }
    }
}

impl Meta {
    /// The kind and key of this object's controller, if that is a [`Workload`].
    pub fn workload(&self) -> Option<(WorkloadKind, ObjectKey)> {
        let owner = self.controller.as_ref()?;
        Some((WorkloadKind::find(&owner.api_version, &owner.kind)?, self.key.sibling(owner.name.clone())))
    }

    /// Whether this is the API server's image of a static pod, which belongs to its kubelet.
    pub fn is_mirror(&self) -> bool {
        self.annotations.get("kubernetes.io/config.mirror").is_some()
            || self.controller.as_ref().is_some_and(|owner| owner.kind == "Node")
    }
}

impl Pod {
    /// Whether the pod runs to completion.
    pub(crate) fn is_job(&self) -> bool {
        self.spec.runs_to_completion || self.meta.workload().is_some_and(|(kind, _)| kind == WorkloadKind::Job)
    }

    /// Whether the pod is part of its node, as a DaemonSet's are.
    pub(crate) fn is_daemon(&self) -> bool {
        self.meta.controller.as_ref().is_some_and(|owner| owner.kind == WorkloadKind::DaemonSet.name())
            || self.meta.annotations.has("cluster-autoscaler.kubernetes.io/daemonset-pod", "true")
    }
}

/// What a workload makes its pods from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodTemplate {
    /// The pods' labels.
    pub labels: Labels,
    /// The pods' annotations.
    pub annotations: Labels,
    /// The pods' spec.
    pub spec: Arc<PodSpec>,
}

/// A workload's progress.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// The generation that the rest of this describes.
    pub observed_generation: i64,
    /// Its pods, of any revision.
    pub replicas: u32,
    /// Those that are ready.
    pub ready_replicas: u32,
    /// Those made from the current template.
    pub updated_replicas: u32,
    /// A StatefulSet's or a Rollout's newest revision.
    pub update_revision: Name,
    /// The revision that a Rollout last promoted.
    pub stable_revision: Name,
}

/// A Service. Its pods are spread by default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// Namespace and name.
    pub meta: Meta,
    /// The pods behind it; empty if it selects none.
    pub selector: Selector,
}

/// A namespace, whose labels affinity terms can select.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    /// Name and labels.
    pub meta: Meta,
}

impl Namespace {
    /// With any value but `false`: nothing in the namespace is resized, scaled or moved.
    pub const FROZEN_ANNOTATION: &str = "plimsoll.dev/frozen";

    /// A namespace, with the label that the API server gives each one.
    pub fn new(mut meta: Meta) -> Self {
        meta.labels = meta.labels.with("kubernetes.io/metadata.name", meta.key.name.clone());
        Self { meta }
    }
}
