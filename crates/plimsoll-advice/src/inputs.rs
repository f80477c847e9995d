//! What advice is drawn from.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_api::karpenter;
use plimsoll_api::manifests::{Document, InvalidFile};
use plimsoll_api::metrics::PodMetrics;
use plimsoll_core::cluster::{Cluster, SizedPod, TooManyReplicas};
use plimsoll_core::model::Model;
use plimsoll_core::nodes::GroupOptions;
use plimsoll_core::object::{Object, Pod};
use plimsoll_core::scheduling::Profiles;
use plimsoll_sim::figures::counted;
use plimsoll_sim::trace::history::{History, Sample};
use rustc_hash::FxHashMap;

use crate::report::Caveats;
use crate::workloads::Workload;

/// A cluster and its past.
#[derive(Debug, Default)]
pub struct Inputs {
    /// The objects that the core knows.
    pub objects: Vec<Object>,
    /// The others, among them node groups and PodMetrics.
    pub documents: Vec<Document>,
    /// When they were read from the cluster, if that is known.
    pub taken_at: Option<Timestamp>,
    /// Usage and node counts.
    pub history: History,
    /// What could not be read, a sentence each.
    pub caveats: Vec<String>,
    /// Whether something is missing without which no request may shrink.
    pub is_incomplete: bool,
    /// Whether all of it is made up.
    pub synthetic: bool,
}

/// What the user can set.
#[derive(Debug)]
pub struct Settings {
    /// Instance types and prices.
    pub machines: karpenter::Reader,
    /// The label by which the bill is split, in place of the namespace.
    pub group_by: Option<String>,
    /// The only namespace whose workloads get advice.
    pub namespace: Option<String>,
    /// Cluster Autoscaler's `--scale-down-utilization-threshold`.
    pub scale_down_threshold: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            machines: karpenter::Reader { scope: karpenter::Scope::All, ..karpenter::Reader::default() },
            group_by: None,
            namespace: None,
            scale_down_threshold: GroupOptions::default().utilization_threshold,
        }
    }
}

/// Why the inputs cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each is named for its cause")]
pub enum Error {
    #[error(transparent)]
    File(#[from] InvalidFile),
    #[error(transparent)]
    Replicas(#[from] TooManyReplicas),
}

impl Inputs {
    /// The cluster with every pod on a node that can be. Manifests have no pods, so theirs are made and placed.
    pub(crate) fn cluster(&self, caveats: &mut Caveats) -> Result<Cluster, Error> {
        let mut model = Model::new(Profiles::new(Vec::new()));
        let (pods, others): (Vec<_>, Vec<_>) = self.objects.iter().partition(|it| matches!(it, Object::Pod(_)));
        others.into_iter().for_each(|object| model.cluster_mut().apply(object.clone()));
        let add = |cluster: &mut Cluster, mut pod: Pod| {
            // A pod whose class is not among the inputs has the same size without it.
            _ = cluster.admit(&mut pod);
            cluster.apply(pod);
        };
        for pod in pods.into_iter().filter_map(|pod| Pod::try_from(pod.clone()).ok()) {
            add(model.cluster_mut(), pod);
        }
        for pod in model.cluster().missing_replicas()? {
            add(model.cluster_mut(), pod);
        }

        let waiting = model.cluster().pods().filter(|(pod, seat)| seat.is_none() && !pod.is_terminating());
        let waiting = waiting.map(|(pod, _)| pod.clone()).sorted_by_key(|pod| largest_first(pod)).collect_vec();
        let mut homeless = 0;
        for pod in waiting {
            let node = model.choose(&pod).map(|node| model.cluster().node_name(node).clone());
            homeless += u64::from(node.is_none());
            model.cluster_mut().apply(Pod { node, ..Pod::clone(&pod) });
        }
        if homeless > 0 && !model.cluster().node_set().is_empty() {
            caveats.add(format!("The figures leave out {} that no node has room for.", counted(homeless, "pod")));
        }
        for budget in model.cluster().evaluate_budgets() {
            model.cluster_mut().apply(budget);
        }
        Ok(model.cluster().clone())
    }

    /// The latest moment that the objects are known to describe, in Unix seconds.
    pub(crate) fn moment(&self) -> Option<i64> {
        let newest = || self.objects.iter().filter_map(|object| object.meta().created).max();
        self.taken_at.or_else(newest).map(Timestamp::as_second)
    }

    /// Where there is no history of usage: one of a single moment, from the PodMetrics.
    pub(crate) fn readings(&self, workloads: &[Workload]) -> Result<Option<History>, Error> {
        if !self.history.workloads.is_empty() {
            return Ok(None);
        }
        let metrics = self.documents.iter().filter(|document| document.kind == "PodMetrics");
        let by_pod: FxHashMap<_, _> =
            metrics.map(|it| it.parse().map(|pod: PodMetrics| pod.into_containers("default"))).try_collect()?;
        let (mut history, at) = (History::default(), self.moment().unwrap_or_default());
        for workload in workloads {
            let readings = workload.pods.iter().filter_map(|pod| by_pod.get(pod.key())).flatten();
            for (container, pods) in readings.map(|(name, usage)| (name, usage)).into_group_map() {
                let mut sample = Sample { at, replicas: pods.len().try_into().ok(), ..Sample::default() };
                for usage in pods {
                    let (cpu, memory) = (usage.cpu.cores() as f32, usage.memory.0 as f32);
                    (sample.cpu, sample.max_cpu) = (sample.cpu + cpu, sample.max_cpu.max(cpu));
                    (sample.memory, sample.max_memory) = (sample.memory + memory, sample.max_memory.max(memory));
                }
                history.add(&workload.subject.key.to_string(), container, sample);
            }
        }
        history.put_in_order();
        Ok(Some(history))
    }
}

/// The order in which pods are placed: those that are part of a node, then by size.
pub(crate) fn largest_first(pod: &SizedPod) -> impl Ord + use<> {
    let size = plimsoll_sim::list_price(pod.requests());
    (!crate::workloads::is_overhead(pod), std::cmp::Reverse(size.to_bits()), pod.key().clone())
}
