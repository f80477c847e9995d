//! kube-scheduler's rules in their plainest form: one node at a time, in integers, with no index and no cache.

use itertools::Itertools;
use plimsoll_core::object::{
    CPU, EPHEMERAL_STORAGE, HOSTNAME_LABEL, Labels, MEMORY, Name, Node, ObjectKey, PODS, Pod, PodAffinityKind, PodSize,
    PodSpec, PodTerm, Selector, SpreadConstraint, TaintEffect, ZONE_LABEL,
};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Bytes;
use std::collections::BTreeMap;

/// Points by node and plugin, without zeros.
pub(crate) type Sheet = BTreeMap<Name, BTreeMap<&'static str, i32>>;

/// A cluster as plain lists.
#[derive(Clone, Default)]
pub(crate) struct Reference {
    pub(crate) nodes: BTreeMap<Name, Node>,
    pub(crate) pods: BTreeMap<ObjectKey, Pod>,
    pub(crate) namespaces: BTreeMap<Name, Labels>,
    pub(crate) services: BTreeMap<ObjectKey, Selector>,
    pub(crate) packs: bool,
    pub(crate) scored: Vec<(Name, i32)>,
}

/// Whether two nodes have the same value for a label.
fn near(a: &Node, b: &Node, key: &str) -> bool {
    a.meta.labels.get(key).is_some_and(|value| b.meta.labels.has(key, value))
}

fn terms(pod: &Pod, kind: PodAffinityKind) -> impl Iterator<Item = &PodTerm> {
    pod.spec.affinity.iter().filter(move |affinity| affinity.kind == kind).map(|affinity| &affinity.term)
}

/// One pod's view of a cluster.
struct Question<'a> {
    cluster: &'a Reference,
    pod: &'a Pod,
    /// The pods on nodes that exist.
    placed: Vec<(&'a Pod, &'a Node)>,
}

impl Reference {
    /// The feasible nodes, with their weighted scores.
    pub(crate) fn judge(&self, pod: &Pod) -> Sheet {
        let placed = self.pods.values().filter_map(|other| Some((other, self.nodes.get(other.node.as_ref()?)?)));
        let question = Question { cluster: self, pod, placed: placed.collect() };
        let skewed = question.skewed_nodes();
        let passes =
            |node: &&Node| !skewed.contains(&node.name()) && question.passes(node) && question.suits_affinities(node);
        let feasible = self.nodes.values().filter(passes).collect_vec();
        let each = |score: &dyn Fn(&Node) -> i64| feasible.iter().map(|node| score(node)).collect_vec();
        let columns = [
            (
                "TaintToleration",
                3,
                share_of_highest(each(&|node| question.soft_taints(node))).iter().map(|share| 100 - share).collect(),
            ),
            ("NodeAffinity", 2, share_of_highest(each(&|node| question.preference(node)))),
            ("NodeResourcesFit", 1, each(&|node| question.fullness(node))),
            ("PodTopologySpread", 2, question.spread(&feasible)),
            ("InterPodAffinity", 2, min_max(each(&|node| question.attraction(node)))),
            ("NodeResourcesBalancedAllocation", 1, each(&|node| question.balance(node))),
            ("ImageLocality", 1, each(&|node| question.images(node))),
        ];
        let row = |index: usize| {
            let scores = columns.iter().map(|(plugin, weight, points)| (*plugin, (weight * points[index]) as i32));
            scores.filter(|&(_, points)| points != 0).collect()
        };
        feasible.iter().enumerate().map(|(index, node)| (node.name().clone(), row(index))).collect()
    }
}

fn share_of_highest(raw: Vec<i64>) -> Vec<i64> {
    let highest = raw.iter().copied().max().unwrap_or(0).max(1);
    raw.into_iter().map(|raw| 100 * raw / highest).collect()
}

fn min_max(raw: Vec<i64>) -> Vec<i64> {
    let (least, most) = raw.iter().copied().minmax().into_option().unwrap_or_default();
    raw.into_iter()
        .map(|raw| if most == least { 0 } else { (100.0 * ((raw - least) as f64 / (most - least) as f64)) as i64 })
        .collect()
}

/// Filters.
impl Question<'_> {
    fn on(&self, node: &Node) -> impl Iterator<Item = &Pod> {
        self.placed.iter().filter(move |(_, host)| std::ptr::eq(*host, node)).map(|(pod, _)| *pod)
    }

    fn requested_with_pod(&self, node: &Node, resource: &str) -> i64 {
        self.on(node).chain([self.pod]).map(|pod| PodSize::of(pod).requests.get(resource)).sum()
    }

    fn passes(&self, node: &Node) -> bool {
        let spec = &self.pod.spec;
        let clashes = |other: &Pod| {
            let pairs = spec.host_ports().flat_map(|a| other.spec.host_ports().map(move |b| (a, b)));
            pairs.into_iter().any(|(a, b)| {
                a.port == b.port && a.protocol == b.protocol && (a.ip.is_none() || b.ip.is_none() || a.ip == b.ip)
            })
        };
        let has_room =
            |(resource, _): (&str, i64)| self.requested_with_pod(node, resource) <= node.allocatable.get(resource);
        !node.unschedulable
            && spec.nodes.tolerates(node)
            && spec.nodes.selects(node)
            && !self.on(node).any(clashes)
            && (self.on(node).count() as i64) < node.allocatable.get(PODS)
            && PodSize::of(self.pod).requests.iter().all(has_room)
    }

    /// The selected pods in each domain that has an eligible node.
    fn domains(&self, rule: &SpreadConstraint, needed: &[&SpreadConstraint]) -> BTreeMap<&Name, i64> {
        let mut counts = BTreeMap::new();
        for node in self.cluster.nodes.values() {
            let eligible = needed.iter().all(|other| node.meta.labels.get(&other.topology_key).is_some())
                && (!rule.honor_affinity || self.pod.spec.nodes.selects(node))
                && (!rule.honor_taints || self.pod.spec.nodes.tolerates(node));
            if let Some(domain) = node.meta.labels.get(&rule.topology_key).filter(|_| eligible) {
                *counts.entry(domain).or_default() += self.siblings_on(node, rule);
            }
        }
        counts
    }

    fn siblings_on(&self, node: &Node, rule: &SpreadConstraint) -> i64 {
        let is_sibling = |other: &&Pod| {
            other.key().namespace == self.pod.key().namespace && rule.selector.matches(&other.meta.labels)
        };
        self.on(node).filter(is_sibling).filter(|other| !other.is_terminating() && !rule.selector.is_empty()).count()
            as i64
    }

    fn skewed_nodes(&self) -> Vec<&Name> {
        let rules = self.pod.spec.spread.iter().filter(|rule| rule.hard).collect_vec();
        let skewed_by = |rule: &&SpreadConstraint| {
            let counts = self.domains(rule, &rules);
            let least =
                counts.values().copied().min().filter(|_| counts.len() >= rule.min_domains as usize).unwrap_or(0);
            let own = i64::from(rule.selector.matches(&self.pod.meta.labels));
            let is_skewed = |domain: &Name| counts.get(domain).unwrap_or(&0) + own - least > rule.max_skew.into();
            let nodes = self
                .cluster
                .nodes
                .values()
                .filter(|node| node.meta.labels.get(&rule.topology_key).is_none_or(is_skewed));
            nodes.map(Node::name).collect_vec()
        };
        rules.iter().flat_map(skewed_by).collect()
    }

    /// Whether a term matches a pod. The incoming pod's terms are also tried against a namespace with no labels.
    fn matches(&self, term: &PodTerm, pod: &Pod, is_incoming: bool) -> bool {
        let (namespace, none) = (&pod.key().namespace, &Labels::default());
        let in_scope = term.covers(namespace, self.cluster.namespaces.get(namespace).unwrap_or(none));
        term.selector.matches(&pod.meta.labels) && (in_scope || (is_incoming && term.covers(namespace, none)))
    }

    fn suits_affinities(&self, node: &Node) -> bool {
        use PodAffinityKind::{Forbidden, Required};
        let repels = |owner: &Pod, other: &Pod, host: &Node, is_incoming| {
            terms(owner, Forbidden)
                .any(|term| near(node, host, &term.topology_key) && self.matches(term, other, is_incoming))
        };
        if self
            .placed
            .iter()
            .any(|(other, host)| repels(self.pod, other, host, true) || repels(other, self.pod, host, false))
        {
            return false;
        }
        let meets_all = |pod: &Pod| terms(self.pod, Required).all(|term| self.matches(term, pod, true));
        let any_near = |term: &PodTerm, node: Option<&Node>| {
            self.placed
                .iter()
                .any(|(other, host)| near(node.unwrap_or(host), host, &term.topology_key) && meets_all(other))
        };
        let is_first = meets_all(self.pod) && !terms(self.pod, Required).any(|term| any_near(term, None));
        terms(self.pod, Required)
            .all(|term| near(node, node, &term.topology_key) && (is_first || any_near(term, Some(node))))
    }
}

/// Scores.
impl Question<'_> {
    fn soft_taints(&self, node: &Node) -> i64 {
        let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        soft.filter(|taint| !taint.is_tolerated_by(&self.pod.spec.nodes.tolerations)).count() as i64
    }

    fn preference(&self, node: &Node) -> i64 {
        self.pod
            .spec
            .preferred_nodes
            .iter()
            .filter(|wish| wish.term.matches(node))
            .map(|wish| i64::from(wish.weight))
            .sum()
    }

    fn fullness(&self, node: &Node) -> i64 {
        let assumed = [(CPU, Quantity::from_millis(100)), (MEMORY, Bytes::mib(200).into())].into_iter().collect();
        let non_zero = |pod: &Pod, resource: &str| {
            let mut spec = PodSpec::clone(&pod.spec);
            spec.containers.iter_mut().for_each(|container| container.resources.requests.fill_from(&assumed));
            PodSize::of_spec(&spec).requests.get(resource)
        };
        let (mut sum, mut weights) = (0, 0);
        for (resource, weight) in &self.cluster.scored {
            let (all, is_basic) =
                (node.allocatable.get(resource), [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&resource.as_str()));
            if all > 0 && (is_basic || non_zero(self.pod, resource) > 0) {
                let used = self.on(node).chain([self.pod]).map(|pod| non_zero(pod, resource)).sum::<i64>().min(all);
                sum += i64::from(*weight) * (if self.cluster.packs { used } else { all - used } * 100 / all);
                weights += i64::from(*weight);
            }
        }
        sum / weights.max(1)
    }

    fn balance(&self, node: &Node) -> i64 {
        let requests = PodSize::of(self.pod).requests;
        let present = [CPU, MEMORY].into_iter().filter(|resource| node.allocatable.get(resource) > 0);
        let share = |resource| {
            (self.requested_with_pod(node, resource) as f64 / node.allocatable.get(resource) as f64).min(1.0)
        };
        match present.map(share).collect_tuple() {
            _ if requests.cpu.0 == 0 && requests.memory.0 == 0 => 0,
            Some((cpu, memory)) => ((1.0 - ((cpu - memory) / 2.0).abs()) * 100.0) as i64,
            None => 100,
        }
    }

    fn images(&self, node: &Node) -> i64 {
        let worth = |name: &Name| {
            let size = node.images.iter().find(|image| image.name == *name)?.size;
            let having =
                self.cluster.nodes.values().filter(|other| other.images.iter().any(|image| image.name == *name));
            Some((size.0 as f64 * (having.count() as f64 / self.cluster.nodes.len() as f64)) as i64)
        };
        let containers = &self.pod.spec.containers;
        let (least, most) = (Bytes::mib(23).0, Bytes::mib(1000).0 * containers.len() as i64);
        100 * (containers.iter().filter_map(|container| worth(&container.image)).sum::<i64>().clamp(least, most)
            - least)
            / (most - least)
    }

    fn attraction(&self, node: &Node) -> i64 {
        let pull = |owner: &Pod, other: &Pod, host: &Node, is_incoming: bool| {
            let met = owner
                .spec
                .affinity
                .iter()
                .filter(|of| near(node, host, &of.term.topology_key) && self.matches(&of.term, other, is_incoming));
            let weights = met.map(|affinity| match affinity.kind {
                PodAffinityKind::Preferred(weight) => weight.into(),
                PodAffinityKind::Required => i64::from(!is_incoming),
                PodAffinityKind::Forbidden => 0,
            });
            weights.sum::<i64>()
        };
        self.placed
            .iter()
            .map(|(other, host)| pull(self.pod, other, host, true) + pull(other, self.pod, host, false))
            .sum()
    }

    fn spread(&self, feasible: &[&Node]) -> Vec<i64> {
        let (pod, is_default) = (self.pod, self.pod.spec.spread.is_empty());
        let services = self
            .cluster
            .services
            .iter()
            .filter(|(key, of)| key.namespace == pod.key().namespace && of.matches(&pod.meta.labels));
        let selector = services.fold(Selector::default(), |all, (_, next)| all.and(next));
        let defaults = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)]
            .map(|(key, skew)| SpreadConstraint { selector: selector.clone(), ..SpreadConstraint::soft(key, skew) });
        let rules = if is_default && !selector.is_empty() {
            defaults.iter().collect_vec()
        } else {
            pod.spec.spread.iter().filter(|rule| !rule.hard).collect()
        };
        let needed = if is_default { Vec::new() } else { rules.clone() };
        let is_scored = |node: &Node| {
            !rules.is_empty() && needed.iter().all(|rule| node.meta.labels.get(&rule.topology_key).is_some())
        };

        let mut raw = vec![0.0; feasible.len()];
        for rule in &rules {
            let (key, counts) = (&rule.topology_key, self.domains(rule, &needed));
            let domains = feasible.iter().filter(|node| is_scored(node)).map(|node| node.meta.labels.get(key));
            let size = if key == HOSTNAME_LABEL { domains.count() } else { domains.unique().count() };
            for (node, raw) in feasible.iter().zip(&mut raw) {
                let Some(domain) = node.meta.labels.get(key) else { continue };
                let count = if key == HOSTNAME_LABEL {
                    self.siblings_on(node, rule)
                } else {
                    counts.get(domain).copied().unwrap_or(0)
                };
                *raw += count as f64 * ((size + 2) as f64).ln() + f64::from(rule.max_skew - 1);
            }
        }
        let raw =
            feasible.iter().zip(raw).map(|(node, raw)| is_scored(node).then_some(raw.round() as i64)).collect_vec();
        let (least, most) = raw.iter().flatten().copied().minmax().into_option().unwrap_or_default();
        raw.into_iter()
            .map(|raw| raw.map_or(0, |raw| if most == 0 { 100 } else { 100 * (most + least - raw) / most }))
            .collect()
    }
}
