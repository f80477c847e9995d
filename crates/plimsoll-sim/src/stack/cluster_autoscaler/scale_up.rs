//! Buying: pack the pending pods into each group in turn, and grow the one that wastes least.

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::cluster::{NodeSet, SizedPod, Tenure};
use plimsoll_core::model::Model;
use plimsoll_core::object::{HOSTNAME_LABEL, ObjectKey};

use crate::catalogue;
use crate::cluster::Cluster;
use crate::stack::mirror::add_node;
use crate::trace::Usage;

const EXPENDABLE_BELOW: i32 = -10;
const YOUNGEST_POD: SignedDuration = SignedDuration::from_secs(2);
const MAX_NODES_PER_ORDER: u32 = 1000;
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);
const MAX_BACKOFF: SignedDuration = SignedDuration::from_mins(30);
const BACKOFF_RESET: SignedDuration = SignedDuration::from_hours(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// No pod waits, or none that a node would help.
    Idle,
    /// Pods wait for room that exists or is coming.
    Absorbing,
    Ordered,
    /// The next scan may find more, though nothing changes.
    Retry,
}

pub(super) struct ScaleUp {
    /// For each group, when it last refused an order and for how long it is then left alone.
    backoffs: Vec<Option<(Timestamp, SignedDuration)>>,
}

struct Purchase {
    group: usize,
    nodes: u32,
    waste: f64,
}

impl ScaleUp {
    pub(super) fn new(groups: usize) -> Self {
        Self { backoffs: vec![None; groups] }
    }

    pub(super) fn scan(&mut self, model: &mut Model, cluster: &mut Cluster<'_>) -> Progress {
        let now = cluster.now;
        let pending = cluster.unbound.iter().filter_map(|&pod| model.cluster().pod(cluster.pods[pod].object.key()));
        let pending = pending.filter(|pod| pod.priority() >= EXPENDABLE_BELOW && pod.status.nominated_node.is_none());
        let pending = pending.cloned().sorted_by_key(|pod| (-pod.priority(), pod.meta.created)).collect_vec();
        if pending.iter().all(|pod| pod.meta.created.is_some_and(|created| now < created + YOUNGEST_POD)) {
            return if pending.is_empty() { Progress::Idle } else { Progress::Retry };
        }
        let is_open = |group: &usize| self.backoffs[*group].is_none_or(|(since, length)| now >= since + length);
        let open = (0..self.backoffs.len()).filter(is_open).collect_vec();
        let (absorbed, best) = model.trial(|model| {
            let homeless = seat_on_coming_nodes(model, cluster, &pending);
            let options =
                open.iter().filter_map(|&group| model.trial(|model| estimate(model, cluster, group, &homeless)));
            (homeless.len() < pending.len(), options.min_by(|a, b| a.waste.total_cmp(&b.waste)))
        });
        match best {
            Some(Purchase { group, nodes, .. }) if cluster.order(group, nodes).is_ok() => Progress::Ordered,
            Some(Purchase { group, .. }) => {
                let recent = self.backoffs[group].filter(|(since, _)| now < *since + BACKOFF_RESET);
                self.backoffs[group] = Some((now, recent.map_or(FIRST_BACKOFF, |(_, last)| MAX_BACKOFF.min(last * 2))));
                Progress::Retry
            }
            None if open.len() < self.backoffs.len() => Progress::Retry,
            None if absorbed => Progress::Absorbing,
            None => Progress::Idle,
        }
    }
}

/// Adds the machines that are booting, seats what fits anywhere, and returns the rest.
fn seat_on_coming_nodes(model: &mut Model, cluster: &Cluster<'_>, pending: &[Arc<SizedPod>]) -> Vec<Arc<SizedPod>> {
    for (_, machine) in cluster.machines.iter().filter(|(_, machine)| !machine.registered) {
        add_node(model, machine.node.clone());
    }
    let everywhere = model.cluster().node_set().clone();
    pending.iter().filter(|pod| !seat(model, pod, &everywhere)).cloned().collect()
}

/// First fit, largest pod first. `None` if the group is full or helps no pod.
fn estimate(model: &mut Model, cluster: &Cluster<'_>, group: usize, pods: &[Arc<SizedPod>]) -> Option<Purchase> {
    let template = catalogue::template(&cluster.scenario.groups[group]);
    let capacity = Usage::from(&template.capacity);
    let fullness = |size: Usage| size.cpu_cores / capacity.cpu_cores + size.memory_bytes / capacity.memory_bytes;
    let size = |pod: &SizedPod| Usage::from(pod.requests());
    let mut pods = pods.iter().filter(|pod| pod.requests().fits_in(&template.allocatable)).collect_vec();
    pods.first()?;
    pods.sort_by(|a, b| fullness(size(b)).total_cmp(&fullness(size(a))));

    let room = cluster.room(group).min(MAX_NODES_PER_ORDER);
    let (mut added, mut nodes, mut seated) = (NodeSet::default(), 0, Usage::default());
    for pod in pods {
        let mut on_another_node = |model: &mut Model, added: &mut NodeSet| {
            let mut node = template.clone();
            node.meta.key = ObjectKey::global(format!("estimate {nodes}"));
            node.meta.labels = node.meta.labels.with(HOSTNAME_LABEL, node.name().clone());
            let node = add_node(model, node);
            seat(model, pod, &NodeSet::of(node)).then(|| added.set(node, true)).map(|()| nodes += 1).ok_or(())
        };
        let has_room = added.len() < room as usize;
        if seat(model, pod, &added)
            || (has_room && model.all_or_nothing(|model| on_another_node(model, &mut added)).is_ok())
        {
            seated += size(pod);
        }
    }
    (nodes > 0).then(|| Purchase { group, nodes, waste: 2.0 - fullness(seated) / f64::from(nodes) })
}

/// Puts a pod on the first node that has room for it. Cluster Autoscaler scores nothing.
pub(super) fn seat(model: &mut Model, pod: &Arc<SizedPod>, among: &NodeSet) -> bool {
    let node = model.feasible(pod, among).first();
    node.inspect(|&node| model.place(pod, node, Tenure::Assumed)).is_some()
}
