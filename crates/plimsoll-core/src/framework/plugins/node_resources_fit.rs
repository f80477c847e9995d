//! NodeResourcesFit: a node must have room for the pod, and is scored by how full it would be.

mod room;
mod strategy;

pub use strategy::{ScoreCurve, Strategy};

use super::formula;
use super::utilisation::{Utilisation, Wants};
use crate::cluster::{Cluster, Memo, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::object::{CPU, MEMORY, Name, PODS, Resources, is_extended};
use room::{Need, Tightest};
use strategy::Fullness;

/// Compares a pod's requests with what each node has left.
#[derive(Clone, Debug)]
pub struct NodeResourcesFit {
    strategy: Strategy,
    weights: Vec<(Name, i32)>,
    ignored: Vec<Name>,
    ignored_groups: Vec<Name>,
    masks: Memo<Resources, NodeSet>,
    tightest: Tightest,
    rows: Memo<Wants, Vec<u8>>,
}

impl NodeResourcesFit {
    /// Scores these resources, with these weights; with none, CPU and memory alike.
    pub fn new(strategy: Strategy, mut weights: Vec<(Name, i32)>) -> Self {
        if weights.is_empty() {
            weights = vec![(CPU.into(), 1), (MEMORY.into(), 1)];
        }
        let (masks, tightest, rows) = Default::default();
        Self { strategy, weights, ignored: Vec::new(), ignored_groups: Vec::new(), masks, tightest, rows }
    }

    /// Does not check extended resources with these names, or in these domains.
    pub fn ignoring(self, resources: Vec<Name>, groups: Vec<Name>) -> Self {
        Self { ignored: resources, ignored_groups: groups, masks: Memo::default(), ..self }
    }
}

impl Default for NodeResourcesFit {
    fn default() -> Self {
        Self::new(Strategy::LeastAllocated, Vec::new())
    }
}

impl Plugin for NodeResourcesFit {
    fn name(&self) -> &'static str {
        "NodeResourcesFit"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score]
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let is_ignored = |resource: &str| {
            let in_group = |group: &Name| resource.split_once('/').is_some_and(|(domain, _)| domain == group);
            is_extended(resource)
                && (self.ignored.iter().any(|name| name == resource) || self.ignored_groups.iter().any(in_group))
        };
        let needs = || {
            let checked = [(PODS, 1)].into_iter().chain(pod.requests().iter().filter(|(name, _)| !is_ignored(name)));
            checked.map(|(resource, amount)| Need::new(cluster, resource, amount))
        };
        if nodes.wants_reasons() || cluster.backed_resources(pod).next().is_some() {
            let open = nodes.nodes().clone();
            // Where a device class stands in for a resource that a node lacks, DynamicResources judges that node.
            let shortfalls = |need: Need| match cluster.backed_resources(pod).any(|backed| backed == need.resource) {
                true => need.shortfalls(&open.without(&cluster.nodes_lacking(need.resource, &open))),
                false => need.shortfalls(&open),
            };
            nodes.exclude_each(needs().flat_map(shortfalls));
        } else {
            let roomy = self.masks.get(pod.requests(), cluster.all_changes(), |mask, changed| {
                room::repair(
                    mask,
                    cluster,
                    changed,
                    &needs().collect::<smallvec::SmallVec<[_; 4]>>(),
                    &mut self.tightest,
                );
            });
            nodes.keep(roomy, Reason::curable("Insufficient resources"));
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, _: &NodeSet, scores: &mut Scores) {
        let wants: Wants =
            self.weights.iter().map(|(resource, _)| pod.size().scored_incoming().get(resource)).collect();
        scores.add_row(self.rows.get(&wants, cluster.all_changes(), |row, changed| {
            let demands = self.weights.iter().zip(&wants).filter_map(|((resource, weight), &wanted)| {
                Some((Utilisation::scored(Utilisation::column(cluster, resource, wanted)?, wanted), f64::from(*weight)))
            });
            let fullness = Fullness { strategy: &self.strategy, demands: demands.collect() };
            formula::repair(row, cluster.width(), changed, &fullness);
        }));
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        Wake::when(matches!(change, Change::PodLeft(_)))
    }
}
