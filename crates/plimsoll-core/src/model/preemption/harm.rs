//! Comparing the nodes on which a pod could preempt.

use jiff::Timestamp;
use smallvec::SmallVec;
use std::cmp::Reverse;

use super::Preemption;
use crate::cluster::{Cluster, NodeId, SizedPod};
use crate::model::losses::Losses;
use crate::object::{CPU, MEMORY};

/// kube-scheduler's order of preference among nodes, with the work that is lost after priority: lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Harm {
    /// In seconds, where the victims are left to end.
    wait: Option<u64>,
    violations: usize,
    top_priority: Option<i32>,
    cost: u64,
    priorities: i64,
    victims: usize,
    /// When the most important victim started.
    started: Option<Reverse<Timestamp>>,
    node: NodeId,
}

impl Harm {
    pub(super) fn of(preemption: &Preemption, waits: bool) -> Self {
        let Preemption { node, ref victims, violations, cost } = *preemption;
        Self {
            wait: waits.then_some(cost),
            violations,
            top_priority: victims.first().map(|victim| victim.priority()),
            cost,
            priorities: victims.iter().map(|victim| offset(victim.priority())).sum(),
            victims: victims.len(),
            started: victims.first().map(|victim| Reverse(started(victim))),
            node,
        }
    }

    /// A lower bound on the harm of deleting pods from a node, which takes no trial. `unfit` is the preemptor, if the node
    /// is known to lack room for its requests. `None` if no choice of victims would do.
    pub(super) fn least(
        cluster: &Cluster,
        node: NodeId,
        unfit: Option<&SizedPod>,
        counts_losses: bool,
    ) -> Option<Self> {
        let pods = cluster.pods_on(node);
        let ascending = |figure: &dyn Fn(&SizedPod) -> i64| {
            let mut figures: SmallVec<[i64; 32]> = pods.iter().map(|pod| figure(pod)).collect();
            figures.sort_unstable();
            figures
        };
        let mut victims = 1;
        for (preemptor, resource) in unfit.into_iter().flat_map(|pod| [(pod, CPU), (pod, MEMORY)]) {
            let wanted = preemptor.requests().get(resource);
            let mut lacking = if wanted > 0 { wanted.saturating_sub(cluster.column(resource).free(node)) } else { 0 };
            let (mut sizes, mut taken) = (ascending(&|pod| pod.requests().get(resource)), 0);
            while lacking > 0 {
                (lacking, taken) = (lacking.saturating_sub(sizes.pop()?), taken + 1);
            }
            victims = victims.max(taken);
        }
        let priorities = ascending(&|pod| pod.priority().into());
        let top_priority = *priorities.get(victims - 1)? as i32;
        let losses = counts_losses.then(|| ascending(&|pod| Losses::own(cluster, pod) as i64));
        Some(Self {
            wait: None,
            violations: 0,
            top_priority: Some(top_priority),
            cost: losses.map_or(0, |losses| losses[..victims].iter().sum::<i64>() as u64),
            priorities: priorities[..victims].iter().map(|priority| offset(*priority as i32)).sum(),
            victims,
            started: pods.iter().filter(|pod| pod.priority() == top_priority).map(|pod| Reverse(started(pod))).min(),
            node,
        })
    }
}

/// Never negative, so that a further victim never lowers a sum.
fn offset(priority: i32) -> i64 {
    i64::from(priority) - i64::from(i32::MIN)
}

pub(super) fn started(pod: &SizedPod) -> Timestamp {
    pod.status.started.unwrap_or(Timestamp::MAX)
}
