//! Which pending pods require each other's host or zone. A node chosen for the first alone could strand the rest.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod};
use crate::object::{Labels, Name, Operator, Pod, PodAffinityKind, PodTerm};

/// The required affinities among a list of pods, which are known by their positions in it.
pub(super) struct Affinities<'a> {
    pods: &'a [Arc<SizedPod>],
    links: Vec<Link<'a>>,
}

/// The pods that have the same required terms, and those that meet them all.
struct Link<'a> {
    terms: Vec<&'a PodTerm>,
    followers: Vec<usize>,
    /// Never empty. In ascending order.
    partners: Vec<usize>,
}

/// Pods that are linked, directly or through others.
pub(super) struct Component<'a> {
    pub pods: Vec<usize>,
    /// The topology keys of their terms.
    pub keys: Vec<&'a Name>,
}

impl<'a> Affinities<'a> {
    pub(super) fn among(cluster: &Cluster, pods: &'a [Arc<SizedPod>]) -> Self {
        let required = |pod: &'a Pod| {
            let required = pod.spec.affinity.iter().filter(|it| it.kind == PodAffinityKind::Required);
            Some(required.map(|it| &it.term).collect_vec()).filter(|terms| !terms.is_empty())
        };
        let followers = pods.iter().enumerate().filter_map(|(index, pod)| Some((required(pod)?, index)));
        let followers = followers.into_group_map();
        let mut by_label = FxHashMap::<_, Vec<usize>>::default();
        for (index, pod) in pods.iter().enumerate().filter(|_| !followers.is_empty()) {
            pod.meta.labels.iter().for_each(|label| by_label.entry(label).or_default().push(index));
        }
        let link = |(terms, followers): (Vec<&'a PodTerm>, _)| {
            let requirements = terms.iter().flat_map(|term| term.selector.requirements());
            let narrowest = (requirements.filter(|it| it.operator == Operator::In))
                .map(|it| it.values.iter().filter_map(|value| by_label.get(&(&it.key, value))).collect_vec())
                .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
            let mut partners = narrowest
                .map_or_else(|| (0..pods.len()).collect_vec(), |lists| lists.into_iter().kmerge().copied().collect());
            partners.retain(|&pod| terms.iter().all(|term| selects(cluster, term, &pods[pod])));
            (!partners.is_empty()).then_some(Link { terms, followers, partners })
        };
        Self { pods, links: followers.into_iter().filter_map(link).sorted_by_key(|link| link.followers[0]).collect() }
    }

    /// In the order of their first followers.
    pub(super) fn components(&self) -> Vec<Component<'a>> {
        let mut parents = (0..self.pods.len()).collect_vec();
        for link in &self.links {
            for &pod in link.followers.iter().chain(&link.partners) {
                let [ours, theirs] = [link.followers[0], pod].map(|pod| root(&mut parents, pod));
                parents[theirs] = ours;
            }
        }
        let by_root = self.links.iter().into_group_map_by(|link| root(&mut parents, link.followers[0]));
        let component = |links: Vec<&Link<'a>>| Component {
            pods: links
                .iter()
                .flat_map(|it| it.followers.iter().chain(&it.partners))
                .copied()
                .sorted()
                .dedup()
                .collect(),
            keys: links.iter().flat_map(|it| &it.terms).map(|term| &term.topology_key).unique().collect(),
        };
        by_root.into_values().sorted_by_key(|links| links[0].followers[0]).map(component).collect()
    }

    /// Divides all the pods into sets that are to share a node. Followers are dealt out evenly among their partners.
    pub(super) fn sets(&self, is_per_node: impl Fn(&Name) -> bool) -> Vec<Vec<Arc<SizedPod>>> {
        let on_host = |link: &&Link| link.terms.iter().any(|term| is_per_node(&term.topology_key));
        let mut open = self.links.iter().filter(on_host).collect_vec();
        let mut unsettled: FxHashSet<_> = open.iter().flat_map(|link| &link.followers).copied().collect();
        // Each set is known by its first pod.
        let mut first_of = (0..self.pods.len()).collect_vec();
        let mut sets = self.pods.iter().map(|pod| vec![pod.clone()]).collect_vec();
        loop {
            let before = open.len();
            open.retain(|link| {
                let settled = link.partners.iter().filter(|pod| !unsettled.contains(pod));
                let mut hosts = settled.map(|&pod| first_of[pod]).unique().collect_vec();
                if hosts.is_empty() {
                    // The scheduler lets a pod that meets its own terms go first.
                    hosts.extend(link.followers.iter().find(|pod| link.partners.binary_search(pod).is_ok()));
                }
                // The largest come last, where they are the first to be left out of a set that fits nowhere.
                let followers = link.followers.iter().copied().sorted_by_key(|&pod| self.pods[pod].size_rank());
                for (pod, &host) in followers.zip(hosts.iter().cycle()) {
                    unsettled.remove(&pod);
                    first_of[pod] = host;
                    let moved = if pod == host { None } else { sets[pod].pop() };
                    sets[host].extend(moved);
                }
                hosts.is_empty()
            });
            if open.len() == before {
                sets.retain(|set| !set.is_empty());
                return sets;
            }
        }
    }
}

fn selects(cluster: &Cluster, term: &PodTerm, pod: &Pod) -> bool {
    let namespace = &pod.key().namespace;
    term.selector.matches(&pod.meta.labels)
        && term.covers(namespace, cluster.catalog().namespace_labels(namespace).unwrap_or(&Labels::default()))
}

/// The root of a tree in a union-find forest.
fn root(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}
