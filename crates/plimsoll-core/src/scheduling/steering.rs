//! What placement policies write on pods: which policy placed them, and the order in which scale-in should take them.

use itertools::Itertools;
use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use super::plugins::PlacementPolicies;
use crate::cluster::SizedPod;
use crate::event::{Event, Reference};
use crate::model::Model;
use crate::object::{DELETION_COST_ANNOTATION, Labels, PlacementPolicy, Pod, WorkloadKind};
use crate::scheduling::Outbox;

const POLICY_ANNOTATION: &str = "placement-policy.x-k8s.io/policy-name";
const SIDE_ANNOTATION: &str = "placement-policy.x-k8s.io/node-preference-matching-labels";

/// The pod that must stay while there are at least k replicas costs this much less k.
const TOP: i32 = 2_000_000;
/// The cost of a pod that its side has no need of.
const SURPLUS: i32 = 1_000_000;
/// A cost outside this range is the user's, and is left alone.
const OURS: RangeInclusive<i32> = SURPLUS..=TOP;

impl Model {
    /// The policy that decides which side this pod goes to, and so also when scale-in takes it.
    fn placement_policy(&self, pod: &Pod) -> Option<&PlacementPolicy> {
        let policy = self.cluster().placement_policies(pod).next()?;
        (self.profiles().serves(pod) && self.profiles().judge(pod).plugin::<PlacementPolicies>().is_some())
            .then_some(policy)
    }
}

/// The annotations that go with a pod's binding.
pub(super) fn annotations(model: &Model, pod: &Pod) -> Labels {
    let split = model.placement_policy(pod).and_then(|_| model.cluster().split(pod));
    let pairs = split.map(|split| {
        let side = if split.wants_matching() { "true" } else { "false" };
        [(POLICY_ANNOTATION, split.policy.meta.key.name.clone()), (SIDE_ANNOTATION, side.into())]
    });
    pairs.into_iter().flatten().collect()
}

/// Warns if the heaviest policies that select a pod weigh the same.
pub(super) fn report_conflict(model: &Model, outbox: &mut Outbox, pod: &Pod) {
    let Some(chosen) = model.placement_policy(pod) else { return };
    let rivals = model.cluster().placement_policies(pod).skip(1).take_while(|other| other.weight == chosen.weight);
    let rivals = rivals.map(|policy| &policy.meta.key.name).join(", ");
    if !rivals.is_empty() {
        let (name, weight) = (&chosen.meta.key.name, chosen.weight);
        let note = format!("PlacementPolicy {name} was chosen over {rivals}, with the same weight of {weight}");
        let event = Event::warning(Reference::pod(pod), "PlacementPolicyConflict", "Scheduling", note);
        outbox.tell(event.by_scheduler_of(pod));
    }
}

/// The pods whose deletion cost must change, so that a ReplicaSet scaled in to any size keeps its split.
pub(super) fn wrong_deletion_costs(model: &Model) -> Vec<(Arc<SizedPod>, i32)> {
    let cluster = model.cluster();
    let steered =
        cluster.pods().filter(|(pod, _)| pod.node.is_some() && !pod.is_terminating()).filter_map(|(pod, seat)| {
            let policy = model.placement_policy(pod)?;
            let (_, replica_set) = pod.meta.workload().filter(|(kind, _)| *kind == WorkloadKind::ReplicaSet)?;
            let matching = policy.nodes.matches(&cluster.node(seat?.node)?.meta.labels);
            Some(((replica_set, &policy.meta.key), (policy, pod, matching)))
        });
    let mut wrong = Vec::new();
    for (_, pods) in steered.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
        let policy = pods[0].0;
        for side in [true, false] {
            let on_side = pods.iter().filter(|(.., matching)| *matching == side).map(|&(_, pod, _)| pod).collect_vec();
            // The k-th replica belongs on the matching side if the target rises with it.
            let slots = (1..=pods.len()).filter(|&k| (policy.target(k) > policy.target(k - 1)) == side);
            wrong.extend(assign(slots.take(on_side.len()).map(|k| TOP - k as i32).collect(), on_side));
        }
    }
    wrong
}

/// Leaves each pod that has one of these costs alone, so that replacing one pod costs one write and not one for each.
fn assign(mut costs: BTreeSet<i32>, mut pods: Vec<&Arc<SizedPod>>) -> impl Iterator<Item = (Arc<SizedPod>, i32)> {
    let cost_of =
        |pod: &Pod| pod.meta.annotations.get(DELETION_COST_ANNOTATION).and_then(|cost| cost.parse::<i32>().ok());
    pods.sort_by_key(|pod| (pod.meta.created, pod.key().clone()));
    pods.retain(|pod| cost_of(pod).is_none_or(|cost| OURS.contains(&cost) && !costs.remove(&cost)));
    let assigned = pods.into_iter().map(move |pod| (pod.clone(), costs.pop_last().unwrap_or(SURPLUS)));
    assigned.filter(move |(pod, cost)| cost_of(pod) != Some(*cost))
}
