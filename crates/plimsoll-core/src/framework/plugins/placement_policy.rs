//! placementpolicy: keeps a share of a workload on, or off, a class of nodes.

use crate::cluster::{Cluster, NodeSet, SizedPod};
use crate::framework::{Change, Feasible, Plugin, Point, Reason, Scores, Wake};
use crate::object::Kind;

/// Applies PlacementPolicies: a Strict one as a filter, and a BestEffort one as a score.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlacementPolicies;

impl PlacementPolicies {
    /// The name that a KubeSchedulerConfiguration knows it by.
    pub const NAME: &str = "placementpolicy";
}

impl Plugin for PlacementPolicies {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn points(&self) -> &'static [Point] {
        &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score]
    }

    fn filters_last(&self) -> bool {
        true
    }

    fn filter(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &mut Feasible) {
        let Some(split) = cluster.split(pod).filter(|split| split.policy.strict) else { return };
        let matching = cluster.nodes_labelled(&split.policy.nodes);
        let reason = match nodes.wants_reasons() {
            true => {
                Reason::incurable(format!("node(s) are on the full side of PlacementPolicy {}", split.policy.meta.key))
            }
            false => Reason::incurable(""),
        };
        if !split.wants_matching() {
            nodes.exclude(&matching, reason);
        } else if nodes.nodes().intersects(&matching) || !split.has_room_on_other_side() {
            nodes.keep(&matching, reason);
        }
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, nodes: &NodeSet, scores: &mut Scores) {
        scores.add_to_all(0);
        let Some(split) = cluster.split(pod).filter(|split| !split.policy.strict) else { return };
        let matching = nodes.and(&cluster.nodes_labelled(&split.policy.nodes));
        let other = nodes.without(&matching);
        if !matching.is_empty() && !other.is_empty() {
            scores.add_to_set(if split.wants_matching() { &matching } else { &other }, 100);
        }
    }

    fn wakes(&self, change: Change<'_>) -> Wake {
        match change {
            Change::PodPlaced(_) | Change::PodLeft(_) => {
                Wake::Those(|waiting, changed| waiting.key().namespace == changed.key().namespace)
            }
            _ => Wake::when(matches!(change, Change::Topology | Change::Object(Kind::PlacementPolicy))),
        }
    }
}
