//! The smallest changes after which a waiting pod fits. Each is made in a trial and put to the scheduler's filters.

use itertools::Itertools;
use plimsoll_core::cluster::{Cluster, NodeId, NodeSet, SizedPod};
use plimsoll_core::model::Model;
use plimsoll_core::object::{CPU, Name, Node, PODS, Pod, PodAffinityKind, PodSpec, Toleration};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::{Bytes, Millicores};
use std::{fmt, sync::Arc};

use super::{amount, is_in_bytes};

/// Only the nodes that look nearest are tried.
const NODES_TRIED: usize = 200;
const MOST_SHOWN: usize = 3;
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Changes that together make the pod fit on one node.
pub(super) struct Remedy {
    node: Name,
    changes: Vec<String>,
    /// The filters that they answer.
    plugins: Vec<&'static str>,
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "To fit on {}: {}.", self.node, self.changes.join("; and "))
    }
}

/// The best remedy of each sort, the one with the fewest changes first. The pod must have no seat.
pub(super) fn smallest(model: &mut Model, pod: &SizedPod) -> Vec<Remedy> {
    let cluster = model.cluster();
    let nearest = cluster.nodes().k_smallest_by_key(NODES_TRIED, |&(id, node)| (distance(cluster, pod, id, node), id));
    let nearest = nearest.map(|(id, _)| id).collect_vec();
    let remedies = nearest.into_iter().filter_map(|node| model.trial(|model| cure(model, Pod::clone(pod), node)));
    let remedies = remedies.sorted_by_key(|remedy| remedy.changes.len());
    remedies.unique_by(|remedy| remedy.plugins.clone()).take(MOST_SHOWN).collect()
}

/// How many plain obstacles a node presents, and then how many thousandths of the pod's requests it lacks.
fn distance(cluster: &Cluster, pod: &SizedPod, id: NodeId, node: &Node) -> (usize, u64) {
    let rules = &pod.spec.nodes;
    let taints = node.taints.iter().filter(|taint| taint.forbids(&rules.tolerations)).count();
    let lacks = lacks(cluster, pod, id);
    let share = |lack: &Lack| (1000.0 * (lack.asked - lack.free) as f64 / lack.asked as f64) as u64;
    (taints + usize::from(!rules.selects(node)) + lacks.len(), lacks.iter().map(share).fold(0, u64::saturating_add))
}

/// Answers one filter after another. `None` if one has no answer here.
fn cure(model: &mut Model, mut pod: Pod, node: NodeId) -> Option<Remedy> {
    let mut remedy = Remedy { node: model.cluster().node_name(node).clone(), changes: Vec::new(), plugins: Vec::new() };
    loop {
        let sized = SizedPod::new(pod.clone());
        let Some(plugin) = model.diagnose(&sized, &NodeSet::of(node)).rejections.last().map(|last| last.plugin) else {
            return (!remedy.changes.is_empty()).then_some(remedy);
        };
        if remedy.plugins.contains(&plugin) {
            return None;
        }
        let (spec, mut host) = (Arc::make_mut(&mut pod.spec), Node::clone(model.cluster().node(node)?));
        remedy.changes.extend(match plugin {
            "NodeUnschedulable" => uncordon(&mut host),
            "TaintToleration" => tolerate(spec, &host),
            "NodeAffinity" => select(spec, &host),
            "NodePorts" => give_up_ports(spec),
            "NodeResourcesFit" => make_room(spec, &mut host, lacks(model.cluster(), &sized, node))?,
            "PodTopologySpread" => soften_spread(spec),
            "InterPodAffinity" => soften_affinity(spec),
            _ => return None,
        });
        remedy.plugins.push(plugin);
        model.cluster_mut().apply_node(host);
    }
}

fn uncordon(node: &mut Node) -> Vec<String> {
    node.unschedulable = false;
    node.taints.retain(|taint| taint.key != CORDON_TAINT);
    vec!["uncordon the node".into()]
}

fn tolerate(spec: &mut PodSpec, node: &Node) -> Vec<String> {
    let rules = Arc::make_mut(&mut spec.nodes);
    let taints = node.taints.iter().filter(|taint| taint.forbids(&rules.tolerations)).collect_vec();
    rules.tolerations.extend(taints.iter().map(|taint| Toleration::exists(&taint.key, taint.effect)));
    taints.iter().map(|taint| format!("tolerate the taint {taint}")).collect()
}

fn select(spec: &mut PodSpec, node: &Node) -> Vec<String> {
    let rules = Arc::make_mut(&mut spec.nodes);
    let wanted = rules.selector.requirements().iter().cloned();
    let (met, unmet): (Vec<_>, Vec<_>) = wanted.partition(|wanted| wanted.accepts(node.meta.labels.get(&wanted.key)));
    rules.selector = met.into_iter().collect();
    let affinity = rules.required.take_if(|terms| !terms.matches(node));
    let dropped = unmet.iter().map(|unmet| format!("drop {unmet} from its nodeSelector"));
    dropped.chain(affinity.map(|_| "make its required node affinity a preferred one".into())).collect()
}

fn give_up_ports(spec: &mut PodSpec) -> Vec<String> {
    let ports = spec.containers.iter_mut().flat_map(|container| container.host_ports.drain(..));
    vec![format!("do without the host ports {}", ports.map(|port| port.port).join(", "))]
}

fn soften_spread(spec: &mut PodSpec) -> Vec<String> {
    let hard = spec.spread.extract_if(.., |constraint| constraint.hard);
    hard.map(|constraint| format!("make its spread over {} ScheduleAnyway", constraint.topology_key)).collect()
}

fn soften_affinity(spec: &mut PodSpec) -> Vec<String> {
    let hard = spec.affinity.extract_if(.., |rule| !matches!(rule.kind, PodAffinityKind::Preferred(_)));
    hard.map(|rule| {
        let kind = if rule.kind == PodAffinityKind::Required { "affinity" } else { "anti-affinity" };
        format!("make its required pod {kind} to {} a preferred one", rule.term.selector)
    })
    .collect()
}

/// A resource of which a node has too little left.
struct Lack {
    resource: String,
    asked: i64,
    free: i64,
}

fn lacks(cluster: &Cluster, pod: &SizedPod, node: NodeId) -> Vec<Lack> {
    let requests = pod.requests().iter().chain([(PODS, 1)]);
    let against = requests.map(|(resource, asked)| (resource, asked, cluster.column(resource).free(node)));
    let short = against.filter(|(_, asked, free)| asked > free);
    short.map(|(resource, asked, free)| Lack { resource: resource.into(), asked, free }).collect()
}

/// `None` if the node has none of some resource to give.
fn make_room(spec: &mut PodSpec, node: &mut Node, lacks: Vec<Lack>) -> Option<Vec<String>> {
    let change = |Lack { resource, asked, free }| {
        let (has, step) = (node.allocatable.get(&resource), if is_in_bytes(&resource) { 1 << 20 } else { 1 });
        let (lower, missing) = (free - free.rem_euclid(step), asked.saturating_sub(free));
        let missing = missing.saturating_add((-missing).rem_euclid(step));
        let freeing = (has >= asked).then(|| format!("free {} of the node's {resource}", amount(&resource, missing)));
        if lower <= 0 {
            node.allocatable.set(&resource, has.saturating_add(missing));
            return freeing;
        }
        // A pod-level request stands for the sum, however it is divided among the containers.
        let total = if resource == CPU { Quantity::from(Millicores(lower)) } else { Bytes(lower).into() };
        spec.resources.requests.set(&resource, total);
        spec.overhead.set(&resource, Quantity::ZERO);
        let [from, to] = [asked, lower].map(|units| amount(&resource, units));
        let lowering = format!("lower its request for {resource} from {from} to {to}");
        Some([lowering].into_iter().chain(freeing).join(", or "))
    };
    lacks.into_iter().map(change).collect()
}
