//! The controllers of pods, Services and Namespaces.

use plimsoll_core::object::{self, Meta, Name, Object, PodTemplate, Selector, WorkloadKind, WorkloadStatus};
use serde::Deserialize;
use std::sync::Arc;

use super::Condition;
use super::meta::Metadata;
use super::pod_spec::PodSpec;
use super::selector::{LabelMap, LabelSelector};
use super::storage::PersistentVolumeClaim;
use crate::batch::{Marks, kai, native};

/// Any of the workload kinds, which differ little. `S` is how it writes its selector.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Workload<S = LabelSelector> {
    metadata: Metadata,
    spec: Spec<S>,
    status: Status,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<S> {
    replicas: u32,
    selector: Option<S>,
    template: Template,
    ordinals: Ordinals,
    volume_claim_templates: Vec<PersistentVolumeClaim>,
    parallelism: u32,
    completions: Option<u32>,
    suspend: bool,
    strategy: Strategy,
    min_ready_seconds: u32,
    scheduling: Option<native::GroupSpec>,
    active_deadline_seconds: Option<u64>,
    job_template: JobTemplate,
}

impl<S> Default for Spec<S> {
    fn default() -> Self {
        let (template, ordinals, volume_claim_templates) = Default::default();
        Self {
            replicas: 1,
            selector: None,
            template,
            ordinals,
            volume_claim_templates,
            parallelism: 1,
            completions: None,
            suspend: false,
            strategy: Strategy::default(),
            min_ready_seconds: 0,
            scheduling: None,
            active_deadline_seconds: None,
            job_template: JobTemplate::default(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobTemplate {
    spec: JobSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobSpec {
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: Name,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: serde_json::Value,
}

impl Strategy {
    fn forbids_surge(&self) -> bool {
        self.r#type == "Recreate" || self.rolling_update.iter().any(|it| it.max_surge == 0 || it.max_surge == "0%")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    /// A Rollout writes it as a string.
    observed_generation: serde_json::Value,
    replicas: u32,
    ready_replicas: u32,
    updated_replicas: u32,
    #[serde(alias = "currentPodHash")]
    update_revision: Name,
    #[serde(rename = "stableRS")]
    stable_revision: Name,
    succeeded: u32,
    conditions: Vec<Condition>,
}

impl<S: Into<Selector>> Workload<S> {
    pub(crate) fn into_object(self, kind: WorkloadKind) -> Object {
        let replicas = match kind {
            WorkloadKind::DaemonSet | WorkloadKind::CronJob => 0,
            WorkloadKind::Job => self.job_pods(),
            _ => self.spec.replicas,
        };
        let (Self { spec, status, .. }, meta) =
            (Self { metadata: Metadata::default(), ..self }, Meta::from(self.metadata));
        let template = if kind == WorkloadKind::CronJob { spec.job_template.spec.template } else { spec.template };
        let Template { metadata: Metadata { mut labels, annotations, .. }, spec: pod_spec } = template;
        let generation = &status.observed_generation;
        if kind == WorkloadKind::Job && spec.selector.is_none() {
            for key in ["batch.kubernetes.io/job-name", "job-name"] {
                labels = labels.with(key, meta.key.name.clone());
            }
        }
        let marks = Marks { labels: &labels, annotations: &annotations, owner: Some((kind.name(), &meta.key.name)) };
        let mut pod_spec = pod_spec.into_spec(&meta.key.namespace, marks);
        // The Job controller, or KAI's pod-grouper, makes a group of this and puts each pod in it.
        let own_gang = spec.scheduling.map(|terms| terms.for_job(&meta.key.name, spec.parallelism));
        let own_gang = own_gang.or_else(|| kai::job_membership(&meta.key.name, &meta.annotations));
        pod_spec.membership = pod_spec.membership.or(own_gang.map(Box::new));
        Object::Workload(object::Workload {
            kind,
            replicas,
            selector: spec.selector.map_or_else(|| Selector::of_labels(&labels), Into::into),
            template: PodTemplate { spec: Arc::new(pod_spec), labels, annotations },
            first_ordinal: spec.ordinals.start,
            claim_templates: spec.volume_claim_templates.into_iter().map(Into::into).collect(),
            forbids_surge: spec.strategy.forbids_surge(),
            min_ready_seconds: spec.min_ready_seconds,
            deadline_seconds: spec.active_deadline_seconds.and_then(|seconds| seconds.try_into().ok()),
            status: WorkloadStatus {
                observed_generation: generation.as_i64().or_else(|| generation.as_str()?.parse().ok()).unwrap_or(0),
                replicas: status.replicas,
                ready_replicas: status.ready_replicas,
                updated_replicas: status.updated_replicas,
                update_revision: status.update_revision,
                stable_revision: status.stable_revision,
            },
            meta,
        })
    }

    /// How many pods a Job wants running.
    fn job_pods(&self) -> u32 {
        let (spec, status) = (&self.spec, &self.status);
        let ends = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];
        let is_over = status.conditions.iter().any(|condition| condition.holds() && ends.contains(&&*condition.r#type));
        match spec.completions {
            _ if is_over || spec.suspend => 0,
            Some(completions) => completions.saturating_sub(status.succeeded).min(spec.parallelism),
            // A work queue starts no more pods once one has found it empty.
            None if status.succeeded > 0 => 0,
            None => spec.parallelism,
        }
    }
}

/// A PodTemplate that is an object of its own.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NamedTemplate {
    metadata: Metadata,
    template: Template,
}

impl From<NamedTemplate> for Object {
    fn from(NamedTemplate { metadata, template }: NamedTemplate) -> Self {
        let (meta, Metadata { labels, annotations, .. }) = (Meta::from(metadata), template.metadata);
        let spec = template
            .spec
            .into_spec(&meta.key.namespace, Marks { labels: &labels, annotations: &annotations, owner: None });
        object::NamedTemplate { meta, template: PodTemplate { labels, annotations, spec: Arc::new(spec) } }.into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    metadata: Metadata,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: LabelMap,
}

impl From<Service> for Object {
    fn from(wire: Service) -> Self {
        object::Service { meta: wire.metadata.into(), selector: wire.spec.selector.into() }.into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Namespace {
    metadata: Metadata,
}

impl From<Namespace> for Object {
    fn from(wire: Namespace) -> Self {
        object::Namespace::new(wire.metadata.into()).into()
    }
}
