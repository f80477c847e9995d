//! What a group's next node will be like, and how to add such a node to a model.

use itertools::Itertools;
use std::sync::Arc;

use super::limits::GPU_RESOURCE;
use super::record::Correction;
use super::scale_down::is_daemon;
use super::taints;
use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::headroom::LentResources;
use crate::model::Model;
use crate::object::{
    CsiNode, HOSTNAME_LABEL, Meta, Name, Node, ObjectKey, PODS, Pod, Resources, WorkloadKind, ZONE_LABEL,
};
use crate::units::{Bytes, Millicores};

/// Labels in which groups that are otherwise alike differ: their zone, and the names that providers give them.
const DISTINGUISHING_LABELS: [&str; 12] = [
    ZONE_LABEL,
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "topology.k8s.aws/zone-id",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    super::GROUP_LABEL,
];

/// A group's next node.
#[derive(Clone, Debug)]
pub(super) struct Template {
    /// It has no name.
    pub node: Node,
    /// A real member, whose static pods, NUMA zones and volume limits a new node will have too.
    sample: Option<Name>,
    real_capacity: (Millicores, Bytes),
}

impl Template {
    /// Lays what real nodes show over what the provider declares, taking the less hopeful wherever the two differ.
    ///
    /// `members` are a few healthy ones, the newest first; a label or taint counts only if all of them have it. An old
    /// node may be of an earlier type, or have been tainted by hand, so it overrules the provider on those points only
    /// if it showed the same when it was new. `is_fresh` says that the newest still is.
    pub(super) fn new(
        declared: Option<&Node>,
        members: &[&Node],
        is_fresh: bool,
        learned: Option<&Correction>,
        lent: &LentResources,
    ) -> Option<Self> {
        let learned = learned.filter(|learned| Some(learned.declared) == declared.map(Correction::key));
        let is_trusted = is_fresh || declared.is_none();
        let is_current = |member: &&&Node| {
            let expected = learned.map(|learned| learned.capacity.0).or(declared.map(|declared| declared.capacity.cpu));
            is_trusted || Some(member.capacity.cpu) == expected
        };
        let (mut node, newest) = (Node { ready: true, ..Node::default() }, members.first().filter(is_current));
        if let Some(newest) = newest {
            let shared = |key: &str, value: &str| members.iter().all(|member| member.meta.labels.has(key, value));
            let labels = newest.meta.labels.iter().filter(|(key, value)| *key != HOSTNAME_LABEL && shared(key, value));
            node.meta.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
            node.taints = newest.taints.clone();
            node.taints.retain(|taint| {
                let is_native = is_trusted || members.len() > 1 || learned.is_some_and(|it| it.taints.contains(taint));
                is_native && members.iter().all(|member| member.taints.contains(taint))
            });
            (node.capacity, node.allocatable) = (newest.capacity.clone(), without_lent(&newest.allocatable, lent));
        } else if let Some(learned) = learned {
            let (cpu, memory, pods) = learned.allocatable;
            node.capacity = Resources::new(learned.capacity.0, learned.capacity.1);
            node.allocatable = Resources::new(cpu, memory).with(PODS, pods);
            node.taints = learned.taints.clone();
        } else {
            declared?;
        }
        let real_capacity = (node.capacity.cpu, node.capacity.memory);
        if let Some(declared) = declared {
            let labels =
                declared.meta.labels.iter().filter(|(key, _)| *key != HOSTNAME_LABEL).chain(node.meta.labels.iter());
            node.meta.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
            node.taints = node.taints.iter().chain(&declared.taints).unique().cloned().collect();
            combine(&mut node.capacity, &declared.capacity, i64::max);
            combine(&mut node.allocatable, &declared.allocatable, i64::min);
        }
        node.taints.retain(|taint| !taints::is_passing(taint));
        Some(Self { node, real_capacity, sample: newest.map(|member| member.name().clone()) })
    }

    /// What to remember for when the group has no member left; `None` if it has none now.
    pub(super) fn correction(&self, declared: &Node) -> Option<Correction> {
        let Node { allocatable, taints, .. } = &self.node;
        self.sample.as_ref().map(|_| Correction {
            declared: Correction::key(declared),
            capacity: self.real_capacity,
            allocatable: (allocatable.cpu, allocatable.memory, allocatable.get(PODS)),
            taints: taints.clone(),
        })
    }

    /// Adds a node like this to a model, with the pods that every such node runs.
    pub(super) fn add_to(&self, model: &mut Model, name: Name) -> NodeId {
        let meta = Meta {
            labels: self.node.meta.labels.with(HOSTNAME_LABEL, name.clone()),
            ..Meta::named(ObjectKey::global(name))
        };
        let node = Node { meta, ..self.node.clone() };
        let mut pods: Vec<_> = daemons(model.cluster(), &node).collect();
        let cluster = model.cluster_mut();
        if let Some(sample) = &self.sample {
            pods.extend(unowned_daemons(cluster, sample, node.name()));
            copy_attachments(cluster, sample, node.name());
        }
        let id = cluster.apply_node(node);
        pods.into_iter().for_each(|pod| model.place(&SizedPod::new(pod), id, Tenure::Assumed));
        id
    }

    /// A node of this group as it will be once it has finished starting.
    pub(super) fn started(&self, node: &Node) -> Node {
        let mut started = Node { ready: true, ..node.clone() };
        let labels = self.node.meta.labels.iter().chain(node.meta.labels.iter());
        started.meta.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        started.taints.retain(|taint| !taints::is_starting(taint));
        combine(&mut started.allocatable, &self.node.allocatable, |real, _| real);
        started
    }

    /// How unlike this template a node that has just registered is; `None` if it cannot be from this group.
    pub(super) fn distance(&self, node: &Node) -> Option<(u64, usize, u64)> {
        let (labels, own) = (&node.meta.labels, &self.node);
        // A group may span zones, in which case its template names just one of them.
        let strict = own.meta.labels.iter().filter(|(key, _)| !key.contains("zone"));
        strict.clone().all(|(key, value)| labels.get(key).is_none_or(|real| real == value)).then(|| {
            let differing = own.meta.labels.iter().filter(|(key, value)| !labels.has(key, value)).count();
            (
                own.capacity.cpu.0.abs_diff(node.capacity.cpu.0),
                differing,
                own.capacity.memory.0.abs_diff(node.capacity.memory.0),
            )
        })
    }

    /// Whether two groups make the same machines in different places, within Cluster Autoscaler's tolerances.
    pub(super) fn is_similar(&self, other: &Self, ignored: &[Name]) -> bool {
        let counts = |(key, _): &(&Name, &Name)| {
            let is_zone = key.starts_with("topology.") && key.ends_with("/zone");
            !is_zone && !DISTINGUISHING_LABELS.contains(&key.as_str()) && !ignored.contains(key)
        };
        let close = |a: &Resources, b: &Resources, tolerance: f64| {
            let near =
                |name| a.get(name).abs_diff(b.get(name)) as f64 <= tolerance * a.get(name).max(b.get(name)) as f64;
            a.iter().chain(b.iter()).all(|(name, _)| near(name))
        };
        let (a, b) = (&self.node, &other.node);
        a.meta.labels.iter().filter(counts).eq(b.meta.labels.iter().filter(counts))
            && a.taints == b.taints
            && close(&a.capacity, &b.capacity, 0.015)
            && close(&a.allocatable, &b.allocatable, 0.05)
    }

    /// Whether its labels say that the cloud sells these machines from spare capacity.
    pub(super) fn is_spot(&self) -> bool {
        let marks =
            |text: &str| ["spot", "preemptible", "interruptible"].iter().any(|mark| text.to_lowercase().contains(mark));
        self.node.meta.labels.iter().any(|(key, value)| marks(value) || (marks(key) && value != "false"))
    }
}

impl Correction {
    fn key(declared: &Node) -> (Millicores, Bytes) {
        (declared.capacity.cpu, declared.capacity.memory)
    }
}

/// Whether the node can run pods. A GPU node cannot until its driver is up.
pub(super) fn is_usable(node: &Node, gpu_type: Option<&Name>) -> bool {
    let has_gpus = || {
        node.allocatable.iter().any(|(name, _)| name == GPU_RESOURCE || name.contains("gpu") || name.contains("/mig-"))
    };
    node.ready && !node.taints.iter().any(taints::is_starting) && (gpu_type.is_none() || has_gpus())
}

/// The pods that DaemonSets will put on a node.
pub(super) fn daemons<'a>(cluster: &'a Cluster, node: &'a Node) -> impl Iterator<Item = Pod> {
    let pods = cluster.catalog().workloads(WorkloadKind::DaemonSet).filter_map(|set| set.daemon_pod(node));
    pods.filter_map(|mut pod| cluster.admit(&mut pod).ok().map(|()| pod))
}

/// Copies of the sample's static pods, and of its per-node pods that no known DaemonSet accounts for.
fn unowned_daemons(cluster: &Cluster, sample: &str, node: &Name) -> Vec<Pod> {
    let pods = cluster.node_id(sample).map_or(&[][..], |id| cluster.pods_on(id)).iter();
    let unowned = pods
        .filter(|pod| (pod.meta.is_mirror() || is_daemon(pod)) && cluster.catalog().controller_of(&pod.meta).is_none());
    let copy = |pod: &Arc<SizedPod>| {
        let key = pod.key().sibling(format!("{}-{node}", pod.key().name));
        Pod { meta: Meta { key, ..pod.meta.clone() }, spec: pod.spec.clone(), ..Pod::default() }
    };
    unowned.map(copy).collect()
}

/// Gives a new node the objects that describe the sample beside its Node.
fn copy_attachments(cluster: &mut Cluster, sample: &str, node: &Name) {
    if let Some(limits) = cluster.storage().csi_nodes.named(sample).cloned() {
        cluster.apply(CsiNode { meta: Meta::named(ObjectKey::global(node.clone())), ..limits });
    }
    if let Some(topology) = cluster.node_topology(sample).map(|topology| topology.foreseen_for(node)) {
        cluster.apply(topology);
    }
}

/// A new node has lent nothing yet, and no node is bought for a borrower.
fn without_lent(allocatable: &Resources, lent: &LentResources) -> Resources {
    let is_lent = |name: &str| {
        lent.contains(name) || name.starts_with("kubernetes.io/batch-") || name.starts_with("kubernetes.io/mid-")
    };
    allocatable
        .iter()
        .filter(|(name, _)| !is_lent(name))
        .fold(Resources::default(), |kept, (name, amount)| kept.with(name, amount))
}

/// Takes the amounts that `own` lacks from `other`, and lets `both` settle the rest.
fn combine(own: &mut Resources, other: &Resources, both: fn(i64, i64) -> i64) {
    for (name, amount) in other.iter() {
        own.set(name, if own.get(name) == 0 { amount } else { both(own.get(name), amount) });
    }
}
