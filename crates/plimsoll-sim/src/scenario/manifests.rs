//! Manifests or a cluster dump, reduced to what the simulated controllers need in order to make the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_core::cluster::Cluster;
use plimsoll_core::nodes::{GROUP_LABEL, NodeGroup, taints};
use plimsoll_core::object::{Kind, Meta, Node, Object, Pod, PodTemplate, Workload, WorkloadKind};
use plimsoll_core::workloads::{HorizontalPodAutoscaler, HybridScaler};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Error, Resident, SCHEDULER};
use crate::catalogue;

/// Kubernetes runs at most this many pods in a cluster.
const MAX_PODS: u64 = 150_000;

#[derive(Default)]
pub(super) struct Manifests {
    pub(super) residents: Vec<Resident>,
    pub(super) nodes: Vec<Node>,
    pub(super) hpas: Vec<HorizontalPodAutoscaler>,
    pub(super) others: Vec<Object>,
}

impl Manifests {
    /// Pods and ReplicaSets that a given workload owns are dropped, to be made afresh. So are Jobs, which would be over.
    pub(super) fn sort_out(mut objects: Vec<Object>) -> Result<Self, Error> {
        objects.retain(|object| !matches!(object, Object::Workload(workload) if !workload.keeps_pods()));
        let given: FxHashSet<_> = objects.iter().map(|object| (object.kind(), object.meta().key.clone())).collect();
        let is_remade = |meta: &Meta| {
            let owned = |(kind, key)| kind == WorkloadKind::Job || given.contains(&(Kind::Workload(kind), key));
            meta.is_mirror() || meta.deleted.is_some() || meta.workload().is_some_and(owned)
        };
        let mut sorted = Self::default();
        for object in objects {
            match object {
                Object::Pod(pod) if pod.is_finished() || is_remade(&pod.meta) => {}
                Object::Pod(pod) => sorted.residents.push(resident_of(pod)),
                Object::Workload(workload) if workload.kind == WorkloadKind::Job || is_remade(&workload.meta) => {}
                Object::Workload(workload) => sorted.residents.push(Resident { workload, loose: None }),
                Object::Node(node) => sorted.nodes.push(healthy(node)),
                Object::HorizontalPodAutoscaler(hpa) => sorted.hpas.push(hpa),
                // Each stack brings its own sizing, and no trace has what KEDA goes by.
                Object::VerticalPodAutoscaler(_) | Object::ScaledObject(_) => {}
                Object::HybridScaler(HybridScaler { meta, spec, .. }) => {
                    let spec = spec.map_err(|why| Error(format!("HybridScaler {}: {why}", meta.key)))?;
                    sorted.others.push(HybridScaler::new(meta, spec).into());
                }
                other => sorted.others.push(other),
            }
        }
        if sorted.residents.iter().map(|resident| u64::from(resident.workload.replicas)).sum::<u64>() > MAX_PODS {
            return Err(Error(format!("the workloads have more than {MAX_PODS} replicas in all")));
        }
        sorted.admit()?;
        Ok(sorted)
    }

    /// Passes each template through admission once, and frees it of what is not simulated.
    fn admit(&mut self) -> Result<(), Error> {
        let mut api_server = Cluster::default();
        self.others.iter().for_each(|object| api_server.apply(object.clone()));
        for Resident { workload, .. } in &mut self.residents {
            let mut pod = workload.new_pod("");
            api_server.admit(&mut pod).map_err(|why| Error(format!("{}: {why}", workload.meta.key)))?;
            let spec = Arc::make_mut(&mut pod.spec);
            (spec.scheduler_name, spec.unsupported) = (SCHEDULER.into(), None);
            spec.gates.clear();
            spec.volumes.clear();
            workload.template.spec = pod.spec;
            workload.claim_templates.clear();
        }
        Ok(())
    }
}

fn resident_of(Pod { meta, spec, .. }: Pod) -> Resident {
    let template = PodTemplate { labels: meta.labels.clone(), annotations: meta.annotations.clone(), spec };
    let selector = plimsoll_core::object::Selector::of_labels(&meta.labels);
    let (kind, named) = (WorkloadKind::StatefulSet, Meta::named(meta.key.clone()));
    let workload = Workload { meta: named, kind, replicas: 1, selector, template, ..Workload::default() };
    Resident { workload, loose: Some(meta) }
}

/// The node without what was passing when it was dumped.
fn healthy(mut node: Node) -> Node {
    node.taints.retain(|taint| !taints::is_passing(taint));
    (node.unschedulable, node.ready, node.meta.deleted) = (false, true, None);
    node
}

/// The groups that can be bought from, and each node with its group.
pub(super) fn machines(
    nodes: Vec<Node>,
    mut groups: Vec<NodeGroup>,
    jobs_need_gpus: bool,
    prices: &BTreeMap<String, f64>,
) -> (Vec<NodeGroup>, Vec<(Node, Option<usize>)>) {
    if groups.is_empty() && nodes.is_empty() {
        groups = catalogue::general_groups();
        groups.extend(jobs_need_gpus.then(catalogue::gpu_group));
        return (groups, Vec::new());
    }
    if groups.is_empty() {
        let (groups, members) = catalogue::groups_of(&nodes, prices);
        return (groups, nodes.into_iter().zip(members.into_iter().map(Some)).collect());
    }
    let listed = groups.iter().flat_map(|group| group.instances.iter().map(|instance| (instance, group.id.clone())));
    let listed: FxHashMap<_, _> = listed.filter_map(|(instance, id)| Some((instance.node.clone()?, id))).collect();
    let group_id = |node: &Node| listed.get(node.name()).or(node.meta.labels.get(GROUP_LABEL)).cloned();
    groups.retain_mut(|group| {
        let member = || nodes.iter().find(|node| group_id(node).as_ref() == Some(&group.id)).cloned().map(Arc::new);
        group.pool = group.pool.take().or_else(|| catalogue::pool_of(&*member()?));
        group.template = group.template.clone().or_else(member);
        group.hourly_price =
            group.hourly_price.or(group.template.as_ref().map(|of| catalogue::list_price(&of.capacity)));
        (group.instances, group.target_size, group.outdated) = Default::default();
        group.template.is_some()
    });
    let index = |node: &Node| group_id(node).and_then(|id| groups.iter().position(|group| group.id == id));
    let nodes = nodes.iter().map(|node| (node.clone(), index(node))).collect();
    (groups, nodes)
}
