//! Jobs, as workers of an assumed size.

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::headroom::LentResources;
use plimsoll_core::nodes::NodeGroup;
use plimsoll_core::object::{
    ElasticQuota, Labels, Meta, Object, ObjectKey, PodGroup, PodSpec, PodTemplate, Requirements, ResourceList,
    Selector, TaintEffect, Toleration, Workload, WorkloadKind,
};
use plimsoll_core::quantity::Quantity;

use super::{GPU, JobMode};
use crate::catalogue::{self, GPUS_PER_NODE};
use crate::shape::Envelope;
use crate::trace::{GIB, Job, Usage};

const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";
/// What goes with each GPU of a job whose trace gives no size.
const BESIDE_A_GPU: Usage = Usage { cpu_cores: 8.0, memory_bytes: 64.0 * GIB };
/// A borrower's worker, or that of a job with neither GPUs nor a size.
const SMALL_WORKER: Usage = Usage { cpu_cores: 1.0, memory_bytes: 2.0 * GIB };

#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) key: ObjectKey,
    pub(crate) mode: JobMode,
    pub(crate) submitted: Timestamp,
    pub(crate) duration: SignedDuration,
    pub(crate) workers: u32,
    /// What each worker requests, and uses in full.
    pub(crate) worker: Usage,
    pub(crate) gpus_per_worker: u32,
    priority: Option<i32>,
}

impl Batch {
    /// A worker saves its progress this often, and loses the rest when it is stopped.
    pub(crate) const CHECKPOINT_SECONDS: i64 = 1800;

    pub(crate) fn new(index: usize, job: &Job, mode: JobMode) -> Self {
        let (workers, gpus_per_worker) = match (mode, job.gpus.div_ceil(GPUS_PER_NODE).max(1)) {
            (JobMode::Borrowers, _) => (job.gpus.max(1), 0),
            (_, workers) => (workers, job.gpus.div_ceil(workers)),
        };
        let assumed = if gpus_per_worker > 0 { BESIDE_A_GPU * f64::from(gpus_per_worker) } else { SMALL_WORKER };
        let worker = job.size.map_or(assumed, |size| size * f64::from(workers).recip());
        let namespace = if mode == JobMode::Tenants && !job.tenant.is_empty() { &job.tenant } else { "batch" };
        let key = ObjectKey::new(namespace, format!("job-{index}"));
        let Job { submitted, duration, priority, .. } = *job;
        Self { key, mode, submitted, duration, workers, worker, gpus_per_worker, priority }
    }

    pub(crate) fn gpus(&self) -> u32 {
        self.workers * self.gpus_per_worker
    }

    pub(super) fn needs_gpus(&self) -> bool {
        self.gpus_per_worker > 0
    }

    pub(crate) fn workload(&self) -> Workload {
        let selected: Labels = [("job-name", self.key.name.clone())].into_iter().collect();
        let gang = self.gang().map(|_| selected.with(POD_GROUP_LABEL, self.key.name.clone()));
        let spec = if self.mode == JobMode::Borrowers { self.borrowing_spec() } else { self.owning_spec() };
        let spec = Arc::new(PodSpec { priority: self.priority.or(spec.priority), ..spec });
        Workload {
            meta: Meta::named(self.key.clone()),
            kind: WorkloadKind::Job,
            replicas: self.workers,
            selector: Selector::of_labels(&selected),
            template: PodTemplate { labels: gang.unwrap_or(selected), spec, ..PodTemplate::default() },
            ..Workload::default()
        }
    }

    /// Its PodGroup, if it has several workers that need each other.
    pub(crate) fn gang(&self) -> Option<Object> {
        let meta = Meta { created: Some(self.submitted), ..Meta::named(self.key.clone()) };
        let is_gang = self.mode != JobMode::Borrowers && self.workers > 1;
        is_gang.then(|| PodGroup { meta, min_member: self.workers, ..PodGroup::default() }.into())
    }

    fn owning_spec(&self) -> PodSpec {
        let limit = Usage { cpu_cores: f64::INFINITY, memory_bytes: f64::INFINITY };
        let mut spec = Envelope { request: self.worker, limit, gpus: self.gpus_per_worker.into() }.to_spec();
        if self.needs_gpus() {
            Arc::make_mut(&mut spec.nodes).tolerations.push(Toleration::exists(GPU, TaintEffect::NoSchedule));
        }
        spec
    }

    fn borrowing_spec(&self) -> PodSpec {
        let names = LentResources::default();
        let amounts = [(names.cpu, 1e3 * self.worker.cpu_cores), (names.memory, self.worker.memory_bytes)];
        let lent: ResourceList = (amounts.into_iter())
            .map(|(name, amount)| (name, Quantity::from_units(amount.ceil().max(1.0) as i64)))
            .collect();
        let mut spec = Envelope::requesting(Usage::default()).to_spec();
        spec.containers[0].resources = Requirements { requests: lent.clone(), limits: lent };
        spec
    }
}

/// For each tenant that has no ElasticQuota: an equal share of the largest that the cluster can be, and no ceiling.
pub(super) fn quotas(jobs: &[Batch], objects: &[Object], groups: &[NodeGroup]) -> Vec<Object> {
    let tenants = jobs.iter().filter(|job| job.mode == JobMode::Tenants).map(|job| &job.key.namespace);
    let tenants = tenants.unique().collect_vec();
    let share = |resource: &'static str, per_unit: i64| {
        let largest = |group| i128::from(catalogue::template(group).allocatable.get(resource) / per_unit);
        let total: i128 = groups.iter().map(|group| largest(group) * i128::from(group.max_size)).sum();
        (resource, Quantity::from_units((total / tenants.len() as i128).try_into().unwrap_or(i64::MAX)))
    };
    let has_quota =
        |tenant| objects.iter().any(|of| matches!(of, Object::ElasticQuota(_)) && of.meta().key.namespace == tenant);
    let quota = |tenant: &str| ElasticQuota {
        meta: Meta::named(ObjectKey::new(tenant, "share")),
        min: [share("cpu", 1000), share("memory", 1), share(GPU, 1)].into_iter().collect(),
        ..ElasticQuota::default()
    };
    tenants.iter().filter(|tenant| !has_quota(tenant.as_str())).map(|tenant| quota(tenant).into()).collect()
}
