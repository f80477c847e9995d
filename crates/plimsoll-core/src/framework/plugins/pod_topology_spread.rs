//! PodTopologySpread: keeps a set of pods even across zones, hosts or any other domains.

use itertools::Itertools;
use smallvec::SmallVec;
use std::{borrow::Cow, sync::Arc};

use crate::cluster::{Cluster, NodeCounts, NodeId, NodeSet, SizedPod, Topology};
use crate::framework::classes::{Classes, DomainSums};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::object::{HOSTNAME_LABEL, Kind, Pod, Selector, SpreadConstraint, WorkloadKind, ZONE_LABEL};

/// Enforces `DoNotSchedule` spread constraints, and scores `ScheduleAnyway` ones.
#[derive(Clone, Debug)]
pub struct PodTopologySpread {
    /// For pods that have no constraints of their own. Their selectors are not used.
    defaults: Vec<SpreadConstraint>,
    system_defaults: bool,
    spares_accelerators: bool,
}

impl PodTopologySpread {
    /// With `defaultingType: List` and these `defaultConstraints`.
    pub fn with_defaults(defaults: Vec<SpreadConstraint>) -> Self {
        Self { defaults, system_defaults: false, spares_accelerators: false }
    }

    /// The system defaults, except for pods with accelerators: each such replica would spoil another whole node.
    pub(crate) fn sparing_accelerators() -> Self {
        Self { spares_accelerators: true, ..Self::default() }
    }

    /// The pod's hard or soft constraints, or the defaults if it has none of either sort.
    fn rules<'a>(&'a self, cluster: &'a Cluster, pod: &'a Pod, hard: bool) -> Rules<'a> {
        let rule = |constraint: &'a SpreadConstraint, peers| Rule {
            constraint,
            peers,
            topology: cluster.topology(&constraint.topology_key),
        };
        let of_sort = |constraint: &&SpreadConstraint| constraint.hard == hard;
        if !pod.spec.spread.is_empty() {
            let own = pod.spec.spread.iter().filter(of_sort);
            return own.map(|constraint| rule(constraint, Peers::of(cluster, pod, &constraint.selector))).collect();
        }
        let mut defaults = self.defaults.iter().filter(of_sort).peekable();
        match defaults.peek().and_then(|_| siblings(cluster, pod)).map(|selector| Peers::of(cluster, pod, &selector)) {
            Some(peers) => defaults.map(|constraint| rule(constraint, peers.clone())).collect(),
            None => Rules::new(),
        }
    }
}

/// The system defaults: spread over hosts, and less insistently over zones.
impl Default for PodTopologySpread {
    fn default() -> Self {
        let defaults = vec![SpreadConstraint::soft(HOSTNAME_LABEL, 3), SpreadConstraint::soft(ZONE_LABEL, 5)];
        Self { defaults, system_defaults: true, spares_accelerators: false }
    }
}

/// Selects the pods that share this pod's Services and its controller, if it has any of either.
fn siblings<'a>(cluster: &'a Cluster, pod: &'a Pod) -> Option<Cow<'a, Selector>> {
    // A Deployment controls only the pods that `plan` makes up for it, standing in for their ReplicaSet.
    let controller = cluster.catalog().controller_of(&pod.meta);
    let controller = controller.filter(|owner| !matches!(owner.kind, WorkloadKind::DaemonSet | WorkloadKind::Job));
    let services = cluster.catalog().services_of(pod).map(|service| &service.selector);
    let selectors = controller.map(|owner| &owner.selector).into_iter().chain(services).map(Cow::Borrowed);
    selectors.reduce(|all, next| Cow::Owned(all.and(&next))).filter(|selector| !selector.is_empty())
}

/// The node that has all of a pod's siblings, if one does.
pub(super) fn only_node_of_siblings(cluster: &Cluster, pod: &Pod) -> Option<NodeId> {
    let peers = Peers::of(cluster, pod, siblings(cluster, pod)?.as_ref());
    peers.by_cohort.iter().flat_map(|nodes| nodes.iter()).map(|(node, _)| node).all_equal_value().ok()
}

/// The running pods that a constraint's selector matches.
#[derive(Clone)]
struct Peers<'a> {
    by_cohort: SmallVec<[&'a NodeCounts; 2]>,
    /// Whether it matches the incoming pod too.
    include_newcomer: bool,
}

impl<'a> Peers<'a> {
    fn of(cluster: &'a Cluster, pod: &Pod, selector: &Selector) -> Self {
        let mut by_cohort = SmallVec::new();
        // As in kube-scheduler, the selector that matches everything counts nothing.
        if !selector.is_empty() {
            let cohorts = cluster.occupancy().matching(Some(&pod.key().namespace), selector);
            cohorts.filter(|(cohort, _)| !cohort.terminating).for_each(|(_, nodes)| by_cohort.push(nodes));
        }
        Self { by_cohort, include_newcomer: selector.matches(&pod.meta.labels) }
    }
}

type Rules<'a> = SmallVec<[Rule<'a>; 2]>;

/// A constraint, ready to be counted.
struct Rule<'a> {
    constraint: &'a SpreadConstraint,
    peers: Peers<'a>,
    topology: Arc<Topology>,
}

impl Rule<'_> {
    /// Those of `nodes` that the constraint's node policies take into account.
    fn eligible(&self, cluster: &Cluster, pod: &Pod, nodes: &NodeSet) -> NodeSet {
        let mut eligible = nodes.clone();
        if self.constraint.honor_affinity {
            eligible &= &cluster.nodes_allowed(&pod.spec.nodes);
        }
        if self.constraint.honor_taints {
            eligible &= &cluster.nodes_tolerated(&pod.spec.nodes.tolerations);
        }
        eligible
    }

    fn domain_counts(&self, eligible: &NodeSet) -> DomainSums<'_> {
        let mut sums = DomainSums::new(&self.topology, self.peers.by_cohort.iter().map(|nodes| nodes.len()).sum());
        let counted = self.peers.by_cohort.iter().flat_map(|nodes| nodes.iter());
        counted.filter(|&(node, _)| eligible.contains(node)).for_each(|(node, count)| sums.add(node, count.into()));
        sums
    }

    /// The nodes in domains that the pod would make too full.
    fn overfull(&self, cluster: &Cluster, pod: &Pod, labelled: &NodeSet) -> NodeSet {
        let eligible = self.eligible(cluster, pod, labelled);
        let counts = self.domain_counts(&eligible);
        let domains = self.topology.domains_among(&eligible);
        let none_empty = counts.iter().len() == domains && domains >= self.constraint.min_domains as usize;
        let least = counts.iter().map(|(_, count)| count).min().filter(|_| none_empty).unwrap_or(0);
        let most = least + i64::from(self.constraint.max_skew) - i64::from(self.peers.include_newcomer);
        let mut overfull = NodeSet::none_of(labelled);
        counts.iter().filter(|&(_, count)| count > most).for_each(|(nodes, _)| overfull |= nodes);
        overfull
    }
}

/// Those of `nodes` that have every rule's topology key.
fn fully_labelled(rules: &[Rule<'_>], nodes: &NodeSet) -> NodeSet {
    let mut labelled = nodes.clone();
    rules.iter().for_each(|rule| labelled &= rule.topology.labelled());
    labelled
}

/// One soft constraint's share of a node's raw score.
struct Penalty<'a> {
    counts: DomainSums<'a>,
    /// With many domains each holds few pods, so each pod must count for more.
    per_pod: f64,
    /// A constant, by which a larger maxSkew waters down the differences.
    slack: f64,
}

impl<'a> Penalty<'a> {
    fn new(rule: &'a Rule<'_>, cluster: &Cluster, pod: &Pod, counted: &NodeSet, scored: &NodeSet) -> Self {
        let (counts, domains) = if rule.constraint.topology_key == HOSTNAME_LABEL {
            (rule.domain_counts(cluster.node_set()), scored.len())
        } else {
            let unlabelled = usize::from(!scored.is_subset(rule.topology.labelled()));
            let counts = rule.domain_counts(&rule.eligible(cluster, pod, counted));
            (counts, rule.topology.domains_among(scored) + unlabelled)
        };
        Self { counts, per_pod: ((domains + 2) as f64).ln(), slack: f64::from(rule.constraint.max_skew - 1) }
    }

    fn at(&self, node: NodeId) -> f64 {
        let labelled = self.counts.topology.labelled().contains(node);
        if labelled { self.counts.at(node) as f64 * self.per_pod + self.slack } else { 0.0 }
    }
}

impl Plugin for PodTopologySpread {
    fn name(&self) -> &'static str {
        "PodTopologySpread"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let rules = self.rules(cluster, pod, true);
        if rules.is_empty() {
            return;
        }
        let labelled = fully_labelled(&rules, cluster.node_set());
        for rule in &rules {
            let missing = "node(s) didn't match pod topology spread constraints (missing required label)";
            nodes.keep(rule.topology.labelled(), Reason::incurable(missing));
            let skewed = "node(s) didn't match pod topology spread constraints";
            nodes.exclude(&rule.overfull(cluster, pod, &labelled), Reason::curable(skewed));
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        let rules = self.rules(cluster, pod, false);
        if rules.is_empty() || (self.spares_accelerators && pod.spec.spread.is_empty() && pod.wants_accelerators()) {
            return;
        }
        // The system defaults must work in clusters without zones, so there a missing label disqualifies no node.
        let required: &[Rule<'_>] = if self.system_defaults && pod.spec.spread.is_empty() { &[] } else { &rules };
        let (counted, scored) = (fully_labelled(required, cluster.node_set()), fully_labelled(required, nodes));
        let penalties: SmallVec<[_; 2]> =
            rules.iter().map(|rule| Penalty::new(rule, cluster, pod, &counted, &scored)).collect();

        let mut classes = Classes::of(&scored);
        for Penalty { counts, .. } in &penalties {
            classes.split_by_set(counts.topology.labelled());
            counts.iter().for_each(|(domain, _)| classes.split_by(domain));
        }
        let rated = classes.rate(|node| penalties.iter().map(|penalty| penalty.at(node)).sum::<f64>().round() as i64);
        let (least, most) = rated.range();
        rated.award(scores, |raw| if most == 0 { 100 } else { 100 * (most + least - raw) / most });
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        match change {
            Change::PodPlaced(_) | Change::PodLeft(_) => Wake::Those(|waiting, changed| {
                let counts = |constraint: &SpreadConstraint| constraint.selector.matches(&changed.meta.labels);
                waiting.key().namespace == changed.key().namespace
                    && (waiting.spec.spread.is_empty() || waiting.spec.spread.iter().any(counts))
            }),
            Change::Topology => Wake::Everyone,
            Change::Load => Wake::Nobody,
            Change::Object(kind) => Wake::when(kind == Kind::Service),
        }
    }
}
