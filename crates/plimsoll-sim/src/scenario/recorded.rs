//! What a dump and a detailed trace tell of a workload beyond its template and its totals.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::{Name, Object, ObjectKey, Selector, WorkloadKind};
use plimsoll_core::workloads::owners_of;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Service;
use crate::trace::history::{Containers, History};
use crate::trace::{Series, Traces, Usage};

/// What is known of a service besides its load.
#[derive(Debug, Default)]
pub(crate) struct Recorded {
    /// Its replicas at each change, if they changed and no simulated autoscaler sets them. KEDA's and a CronJob's are
    /// such, and every stack follows them.
    replicas: Vec<(Timestamp, u32)>,
    /// Each container's mean part of the pod's usage.
    shares: Vec<(Name, Usage)>,
    /// Whether the manifests give it a VPA that acts.
    pub(crate) has_vpa: bool,
}

impl Recorded {
    pub(crate) fn sets_replicas(&self) -> bool {
        !self.replicas.is_empty()
    }

    pub(crate) fn replicas_at(&self, now: Timestamp) -> Option<u32> {
        self.replicas[..self.replicas.partition_point(|(at, _)| *at <= now)].last().map(|(_, count)| *count)
    }

    pub(crate) fn share_of(&self, container: &str) -> Option<Usage> {
        self.shares.iter().find(|(name, _)| name == container).map(|(_, share)| *share)
    }
}

/// Gives each template the containers that were injected into its pods, and makes a Deployment of each CronJob whose
/// runs are recorded. Returns the workloads that have a VPA.
pub(super) fn complete(objects: &mut [Object], history: &History) -> FxHashSet<ObjectKey> {
    let (mut owners, mut sized) = (Cluster::default(), FxHashSet::default());
    objects.iter().filter(|it| matches!(it, Object::Workload(_))).for_each(|it| owners.apply(it.clone()));
    let mut examples = FxHashMap::default();
    for object in objects.iter() {
        match object {
            Object::Pod(pod) => examples.extend(
                (owners_of(&owners, pod).into_iter())
                    .filter_map(|it| Some(((it.workload_kind()?, pod.key().sibling(it.name)), pod.spec.clone()))),
            ),
            Object::VerticalPodAutoscaler(vpa) => {
                sized.extend(vpa.target.iter().map(|target| vpa.meta.key.sibling(target.name.clone())));
            }
            _ => {}
        }
    }
    for object in objects {
        let Object::Workload(workload) = object else { continue };
        let example = examples.get(&(workload.kind, workload.meta.key.clone())).filter(|_| workload.keeps_pods());
        for container in example.iter().flat_map(|spec| spec.running_containers()) {
            if workload.template.spec.containers.iter().all(|own| own.name != container.name) {
                Arc::make_mut(&mut workload.template.spec).containers.push(container.clone());
            }
        }
        let runs = history.workloads.get(&workload.meta.key.to_string()).and_then(counts);
        if workload.kind == WorkloadKind::CronJob && runs.is_some() {
            workload.template.labels = workload.template.labels.with("cron-job", workload.meta.key.name.clone());
            (workload.kind, workload.selector) =
                (WorkloadKind::Deployment, Selector::of_labels(&workload.template.labels));
        }
    }
    sized
}

/// The replicas at each sample, if the trace has them.
fn counts(containers: &Containers) -> Option<Vec<(Timestamp, u32)>> {
    let (_, samples) = containers.iter().max_by_key(|(_, samples)| samples.len())?;
    samples.iter().map(|it| Some((Timestamp::from_second(it.at).ok()?, it.replicas?.into()))).collect()
}

/// Call once each service has its HPA.
pub(super) fn attach(
    services: &mut [Service],
    traces: &Traces,
    sized: &FxHashSet<ObjectKey>,
    options: &super::Options,
) {
    for (index, service) in (0..).zip(services) {
        service.recorded.has_vpa = sized.contains(&service.initial.meta.key);
        let Some(containers) = traces.history.workloads.get(&service.name) else { continue };
        service.recorded.shares = shares(containers, service);
        let (Some(mut counts), Some(totals)) = (counts(containers), traces.usage.get(&service.name)) else { continue };

        let count_at = |at| counts[counts.partition_point(|it| it.0 <= at).saturating_sub(1)].1.max(1);
        let each = totals
            .samples()
            .iter()
            .map(|&(at, total)| (at, Usage { memory_bytes: total.memory_bytes / f64::from(count_at(at)), ..total }));
        if let Ok(load) = Series::new(each.collect(), Usage::max) {
            service.load = if options.noise > 0.0 { load.with_noise(options.noise, options.seed, index) } else { load };
        }
        counts.dedup_by_key(|(_, count)| *count);
        if service.scales_out || counts.len() > 1 {
            service.initial.replicas = counts[0].1.max(1);
        }
        if !service.scales_out && counts.len() > 1 {
            service.recorded.replicas = counts;
        }
    }
}

/// Empty unless the trace names just the pod's own containers.
fn shares(containers: &Containers, service: &Service) -> Vec<(Name, Usage)> {
    let own = service.initial.template.spec.running_containers().map(|it| &it.name).sorted();
    if !own.eq(containers.iter().map(|(name, _)| name)) {
        return Vec::new();
    }
    let sums = containers.iter().map(|(name, samples)| {
        let each = samples.iter().map(|it| Usage { cpu_cores: it.cpu.into(), memory_bytes: it.memory.into() });
        (name.clone(), each.sum::<Usage>())
    });
    let sums = sums.collect_vec();
    let all = sums.iter().map(|(_, sum)| *sum).sum::<Usage>().max(Usage { cpu_cores: 1e-12, memory_bytes: 1.0 });
    let share =
        |it: Usage| Usage { cpu_cores: it.cpu_cores / all.cpu_cores, memory_bytes: it.memory_bytes / all.memory_bytes };
    sums.into_iter().map(|(name, sum)| (name, share(sum))).collect()
}
