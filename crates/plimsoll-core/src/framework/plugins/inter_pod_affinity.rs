//! InterPodAffinity: places pods near other pods, or away from them.

use rustc_hash::FxHashMap;

use crate::cluster::{Cluster, Cohort, NodeCounts, NodeSet, SizedPod};
use crate::framework::classes::{Classes, DomainSums};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::object::{Kind, Labels, Name, Pod, PodAffinity, PodAffinityKind, PodTerm};

/// Enforces and scores affinity and anti-affinity, both the pod's own and that of the pods already placed.
#[derive(Clone, Debug)]
pub struct InterPodAffinity {
    hard_weight: i32,
    ignores_existing_preferences: bool,
}

impl InterPodAffinity {
    /// With `hardPodAffinityWeight` and `ignorePreferredTermsOfExistingPods`.
    pub fn new(hard_weight: u8, ignores_existing_preferences: bool) -> Self {
        Self { hard_weight: hard_weight.into(), ignores_existing_preferences }
    }
}

impl Default for InterPodAffinity {
    fn default() -> Self {
        Self::new(1, false)
    }
}

fn terms_of(pod: &Pod, kind: PodAffinityKind) -> impl Iterator<Item = &PodTerm> + Clone {
    pod.spec.affinity.iter().filter(move |affinity| affinity.kind == kind).map(|affinity| &affinity.term)
}

/// Whether a term of the incoming pod covers a namespace. kube-scheduler also tries these against no labels at all.
fn reaches(cluster: &Cluster, term: &PodTerm, namespace: &Name) -> bool {
    term.covers(namespace, &Labels::default())
        || cluster.catalog().namespace_labels(namespace).is_some_and(|labels| term.covers(namespace, labels))
}

/// The placed pods that a term of the incoming pod matches.
fn matched_by<'a>(cluster: &'a Cluster, term: &'a PodTerm) -> impl Iterator<Item = &'a (Cohort, NodeCounts)> {
    let sole_namespace =
        term.namespaces.first().filter(|_| term.namespaces.len() == 1 && term.namespace_selector.is_none());
    let cohorts = cluster.occupancy().matching(sole_namespace, &term.selector);
    cohorts.filter(move |(cohort, _)| reaches(cluster, term, &cohort.namespace))
}

/// The placed pods' terms that match the incoming pod.
fn matching<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = &'a (PodAffinity, NodeCounts)> {
    let namespace = &pod.key().namespace;
    cluster.occupancy().affinities_to(&pod.meta.labels).filter(move |(affinity, _)| {
        affinity.term.covers(namespace, cluster.catalog().namespace_labels(namespace).unwrap_or(&Labels::default()))
    })
}

/// The nodes that meet all the pod's required affinity terms; `None` if it has none.
fn near_enough(cluster: &Cluster, pod: &Pod) -> Option<NodeSet> {
    let terms = terms_of(pod, PodAffinityKind::Required);
    let meets_all = |namespace: &Name, labels: &Labels| {
        terms.clone().all(|term| reaches(cluster, term, namespace) && term.selector.matches(labels))
    };
    let companions = matched_by(cluster, terms.clone().next()?);
    let companions = companions.filter(|(cohort, _)| !cohort.held && meets_all(&cohort.namespace, &cohort.labels));
    let hosts: NodeSet = companions.flat_map(|(_, nodes)| nodes.nodes()).collect();

    let topologies: Vec<_> = terms.clone().map(|term| cluster.topology(&term.topology_key)).collect();
    // The first of a group of pods that want each other has nobody to be near, and must go somewhere.
    let is_first = !topologies.iter().any(|topology| topology.labelled().intersects(&hosts))
        && meets_all(&pod.key().namespace, &pod.meta.labels);
    let allowed = topologies.iter().map(|t| if is_first { t.labelled().clone() } else { t.around(hosts.iter()) });
    allowed.reduce(|all, next| all.and(&next))
}

impl Plugin for InterPodAffinity {
    fn name(&self) -> &'static str {
        "InterPodAffinity"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        if let Some(near) = near_enough(cluster, pod) {
            nodes.keep(&near, Reason::incurable("node(s) didn't match pod affinity rules"));
        }
        for term in terms_of(pod, PodAffinityKind::Forbidden) {
            let hosts = matched_by(cluster, term).flat_map(|(_, nodes)| nodes.nodes());
            let reason = Reason::curable("node(s) didn't match pod anti-affinity rules");
            nodes.exclude(&cluster.topology(&term.topology_key).around(hosts), reason);
        }
        for (affinity, hosts) in matching(cluster, pod).filter(|(of, _)| of.kind == PodAffinityKind::Forbidden) {
            let reason = Reason::curable("node(s) didn't satisfy existing pods anti-affinity rules");
            nodes.exclude(&cluster.topology(&affinity.term.topology_key).around(hosts.nodes()), reason);
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        let mut pulls = FxHashMap::<&Name, Vec<(i32, &NodeCounts)>>::default();
        let mut has_preferences = false;
        for PodAffinity { kind, term } in &pod.spec.affinity {
            if let PodAffinityKind::Preferred(weight) = *kind {
                has_preferences = true;
                pulls
                    .entry(&term.topology_key)
                    .or_default()
                    .extend(matched_by(cluster, term).map(|(_, on)| (weight, on)));
            }
        }
        if self.ignores_existing_preferences && !has_preferences {
            return;
        }
        for (PodAffinity { kind, term }, hosts) in matching(cluster, pod) {
            let weight = match *kind {
                PodAffinityKind::Preferred(weight) => weight,
                PodAffinityKind::Required => self.hard_weight,
                PodAffinityKind::Forbidden => continue,
            };
            pulls.entry(&term.topology_key).or_default().push((weight, hosts));
        }
        if !pulls.is_empty() {
            award(cluster, &pulls, nodes, scores);
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        fn selects(owner: &Pod, kind: PodAffinityKind, other: &Pod) -> bool {
            terms_of(owner, kind).any(|term| term.selector.matches(&other.meta.labels))
        }
        use PodAffinityKind::{Forbidden, Required};
        match change {
            Change::PodPlaced(_) => Wake::Those(|waiting, placed| selects(waiting, Required, placed)),
            // The last companion to leave makes the waiting pod the first of its group again.
            Change::PodLeft(_) => Wake::Those(|waiting, left| {
                selects(waiting, Forbidden, left)
                    || selects(left, Forbidden, waiting)
                    || selects(waiting, Required, left)
            }),
            Change::Topology => Wake::Everyone,
            Change::Load => Wake::Nobody,
            Change::Object(kind) => Wake::when(kind == Kind::Namespace),
        }
    }
}

/// Sums, for each topology key, the weights that pods on each node exert on their domain, and scales the result.
fn award(cluster: &Cluster, pulls: &FxHashMap<&Name, Vec<(i32, &NodeCounts)>>, nodes: &NodeSet, scores: &mut Scores) {
    let topologies: Vec<_> = pulls.keys().map(|key| cluster.topology(key)).collect();
    let mut sums: Vec<_> = topologies.iter().map(|topology| DomainSums::new(topology, 0)).collect();
    let mut classes = Classes::of(nodes);
    for (sums, pulls) in sums.iter_mut().zip(pulls.values()) {
        for &(weight, hosts) in pulls {
            hosts.iter().for_each(|(node, pods)| sums.add(node, i64::from(weight) * i64::from(pods)));
        }
        sums.iter().for_each(|(domain, _)| classes.split_by(domain));
    }
    let rated = classes.rate(|node| sums.iter().map(|sums| sums.at(node)).sum());
    let (least, most) = rated.range();
    if most > least {
        rated.award(scores, |raw| (100.0 * ((raw - least) as f64 / (most - least) as f64)) as i64);
    }
}
