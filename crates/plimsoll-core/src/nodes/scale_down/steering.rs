//! Steering a ReplicaSet's scale-in towards the emptiest nodes, so that it frees whole nodes with no eviction.
//!
//! The ReplicaSet controller picks its victims the moment that replicas fall, so the costs have to be there before.

use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;

use super::{Candidate, Minimums};
use crate::cluster::{Cluster, SizedPod};
use crate::nodes::survey::Round;
use crate::object::{DELETION_COST_ANNOTATION as DELETION_COST, WorkloadKind};

/// One cost for each of the nodes next in line. Any other value is someone else's, and is left alone.
const COSTS: Range<i32> = -7310..-7300;
/// How much emptier another node must be to take a marked node's turn, which saves rewriting the marks.
const HEAD_START: f64 = 0.15;
const MOST_WRITES_A_ROUND: usize = 100;

/// The annotations to change.
pub(super) fn deletion_costs(
    cluster: &Cluster,
    round: &Round,
    minimums: &Minimums,
    candidates: &[Candidate],
) -> Vec<(Arc<SizedPod>, Option<i32>)> {
    let turn = |it: &Candidate| {
        let marked = cluster.pods_on(it.id).iter().filter_map(|pod| own_cost(pod)).min();
        it.utilisation - marked.map_or(0.0, |cost| HEAD_START * (1.0 + f64::from(COSTS.end - cost)))
    };
    let can_empty = |it: &&Candidate| {
        minimums.check(it.group, it.member, true).is_ok()
            && cluster.pods_on(it.id).iter().all(|pod| round.moves.policy.fate(pod, cluster).is_ok())
    };
    let ranked = candidates.iter().filter(|it| !it.is_empty()).map(|it| (turn(it), it));
    let ranked = ranked.sorted_by(|a, b| a.0.total_cmp(&b.0).then(a.1.name().cmp(b.1.name()))).map(|(_, it)| it);
    let next_in_line =
        ranked.filter(can_empty).take(candidates.len().div_ceil(2)).map(|it| it.id).zip(COSTS).collect_vec();

    let changes = cluster.nodes().flat_map(|(node, _)| {
        let cost = next_in_line.iter().find(|(next, _)| *next == node).map(|(_, cost)| *cost);
        cluster.pods_on(node).iter().filter_map(move |pod| {
            let is_foreign = pod.meta.annotations.get(DELETION_COST).is_some() && own_cost(pod).is_none();
            let wanted = cost.filter(|_| is_steerable(cluster, pod));
            (wanted != own_cost(pod) && !is_foreign && pod.node.is_some() && !pod.is_terminating())
                .then(|| (pod.clone(), wanted))
        })
    });
    changes.take(MOST_WRITES_A_ROUND).collect()
}

fn own_cost(pod: &SizedPod) -> Option<i32> {
    pod.meta.annotations.get(DELETION_COST)?.parse().ok().filter(|cost| COSTS.contains(cost))
}

/// Spread rules and placement policies care which replicas remain, and come first.
fn is_steerable(cluster: &Cluster, pod: &SizedPod) -> bool {
    let owner = cluster.catalog().controller_of(&pod.meta);
    owner.is_some_and(|owner| {
        matches!(owner.kind, WorkloadKind::ReplicaSet | WorkloadKind::Deployment) && owner.replicas > 1
    }) && pod.spec.spread.is_empty()
        && pod.spec.affinity.is_empty()
        && cluster.placement_policies(pod).next().is_none()
}
