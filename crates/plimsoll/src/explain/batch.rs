//! Why a gang waits, and how a queue stands.

use itertools::Itertools;
use plimsoll_core::cluster::{Cluster, QueueShare, SizedPod, Tenure};
use plimsoll_core::model::Model;
use plimsoll_core::object::{ObjectKey, Queue, Resources};
use std::sync::Arc;

use super::{Explanation, amount, amounts};
use crate::plan::{Plan, PlannedPod};
use crate::table::count;

/// The most pods, nodes or queues that one line names.
const MOST_NAMED: usize = 12;

fn some(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(MOST_NAMED + 1).map(|more| format!("and {} more", more + 1));
    names.take(MOST_NAMED).chain(more).join(", ")
}

/// Explains a gang by a finished plan and the model that it left. `None` if it has neither a PodGroup nor a pod.
pub(crate) fn gang(key: &ObjectKey, plan: &Plan, model: &mut Model) -> Option<Explanation> {
    let members = model.cluster().members_of(key).cloned().collect_vec();
    let group = model.cluster().pod_group(key).cloned();
    let Some(first) = members.iter().find(|pod| pod.node.is_none()).or(members.first()) else {
        let group = group?;
        let mut explanation = Explanation::new(format!("PodGroup {key} has no pods."));
        let status = &group.batch_status;
        explanation.reasons.extend((!status.phase.is_empty()).then(|| format!("Its phase is {}.", status.phase)));
        explanation.reasons.extend(
            status
                .conditions
                .iter()
                .filter(|it| !it.message.is_empty())
                .map(|it| format!("{}: {}.", it.r#type, it.message)),
        );
        explanation.reasons.push(format!(
            "It needs {}, and {} in all.",
            count(group.min_member as usize, "pod"),
            amounts(&group.min_resources)
        ));
        return Some(explanation);
    };
    let is_member = |pod: &&PlannedPod| {
        pod.namespace == key.namespace && members.binary_search_by(|it| it.key().name.cmp(&pod.name)).is_ok()
    };
    let planned = plan.pods.iter().filter(is_member).collect_vec();
    let (starting, waiting): (Vec<&PlannedPod>, Vec<_>) = planned.iter().partition(|pod| pod.message.is_none());
    let running = members.len() - planned.len();
    let mut explanation = Explanation::new(match (running, starting.len()) {
        (0, 0) => format!("PodGroup {key} waits."),
        (_, 0) => format!("PodGroup {key} has {running} of its {} on nodes.", count(members.len(), "pod")),
        (_, starting) => format!("PodGroup {key} would start {}.", count(starting, "pod")),
    });
    let Explanation { reasons, changes, .. } = &mut explanation;
    reasons.extend(waiting.first().and_then(|pod| pod.message.clone()));
    let preempting = starting.iter().filter(|pod| !pod.victims.is_empty());
    reasons.extend(
        preempting
            .take(MOST_NAMED)
            .map(|pod| format!("Pod {} preempts {}{}.", pod.name, some(pod.victims.iter().cloned()), pod.loss)),
    );
    let groups = starting.iter().filter_map(|pod| pod.group.as_ref()).unique().join(", ");
    reasons.extend((!groups.is_empty()).then(|| format!("Nodes would be bought for it from {groups}.")));

    if let Some(gang) = model.gang(first).filter(|_| starting.is_empty()) {
        reasons.extend(held_room(model.cluster(), key));
        match model.obstacles(&gang) {
            Some(nodes) => reasons.extend(nodes.iter().take(MOST_NAMED).map(|(node, pods)| {
                format!("In its way on {node}: {}.", some(pods.iter().map(|pod| describe(model.cluster(), pod))))
            })),
            None => reasons.push("It would not start even if the pods on its nodes were gone.".into()),
        }
        changes.extend(plan.batch.clearances.iter().filter(|it| it.waiting == *key).map(|it| format!("{it}.")));
        changes.push(format!("Add room for its {}, or lower its minMember.", count(gang.needed, "pod")));
    }
    let shares = model.cluster().queue_shares();
    let own = shares.iter().find(|share| Some(&share.key) == model.cluster().queue_key(first));
    reasons.extend(own.map(|share| format!("Its queue is {}, which {}", share.key, standing(share))));
    Some(explanation)
}

/// One line for this gang's held room, and one for that of each of the first few others.
fn held_room(cluster: &Cluster, gang: &ObjectKey) -> Vec<String> {
    let held = cluster.pods().filter_map(|(pod, seat)| {
        let node = cluster.node_name(seat.filter(|seat| seat.tenure == Tenure::Held)?.node).to_string();
        Some((pod.gang().map_or_else(|| pod.key().clone(), |name| pod.key().sibling(name.clone())), node))
    });
    let holders = held.into_group_map().into_iter().sorted_by_key(|(holder, _)| (holder != gang, holder.clone()));
    let line = |(holder, nodes): (ObjectKey, Vec<String>)| {
        let nodes = some(nodes.into_iter().sorted().dedup().collect_vec().into_iter());
        if holder == *gang {
            format!("Room is held for it on {nodes}.")
        } else {
            format!("Room is held for {holder} on {nodes}.")
        }
    };
    holders.take(MOST_NAMED).map(line).collect()
}

fn describe(cluster: &Cluster, pod: &Arc<SizedPod>) -> String {
    match cluster.hours_at_stake(pod) {
        0.0 => pod.key().to_string(),
        hours => format!("{} ({hours:.1} h)", pod.key()),
    }
}

fn standing(QueueShare { used, guarantee, held, .. }: &QueueShare) -> String {
    let bounded = guarantee.iter().filter(|(_, amount)| *amount < Queue::UNLIMITED);
    let guarantee = bounded.fold(Resources::default(), |all, (name, amount)| all.with(name, amount));
    let held = if *held == Resources::default() {
        String::new()
    } else {
        format!(", and has room held for {}", amounts(held))
    };
    format!("uses {}, is guaranteed {}{held}.", amounts(used), amounts(&guarantee))
}

/// Explains a Queue by its name or else an ElasticQuota, as they would stand after the plan.
pub(crate) fn queue(key: &ObjectKey, plan: &Plan, model: &Model) -> Option<Explanation> {
    let (cluster, shares) = (model.cluster(), model.cluster().queue_shares());
    let named = |key: &ObjectKey| shares.iter().find(|share| share.key == *key);
    let of_namespace = || shares.iter().find(|share| share.key.namespace == key.name);
    let own = named(&ObjectKey::global(key.name.clone())).or_else(|| named(key)).or_else(of_namespace)?;
    let kind = if own.key.namespace.is_empty() { "Queue" } else { "ElasticQuota" };
    let mut explanation = Explanation::new(format!("Once what fits has started, {kind} {} {}", own.key, standing(own)));
    let Explanation { reasons, changes, .. } = &mut explanation;
    reasons.extend(own.flaw.iter().map(|flaw| format!("It starts nothing: {flaw}.")));
    if own.waiting_pods > 0 {
        reasons.push(format!("It has {} waiting.", count(own.waiting_pods, "pod")));
    }
    let key_of = |pod: &PlannedPod| ObjectKey::new(pod.namespace.clone(), pod.name.clone());
    let is_own =
        |pod: &&PlannedPod| cluster.pod(&key_of(pod)).is_some_and(|pod| cluster.queue_key(pod) == Some(&own.key));
    let messages = plan.pods.iter().filter(is_own).filter_map(|pod| Some((pod, pod.message.as_ref()?)));
    reasons.extend(
        messages
            .unique_by(|(_, message)| *message)
            .take(3)
            .map(|(pod, message)| format!("Pod {}: {message}", key_of(pod))),
    );
    let ceiling = Resources::from(&own.terms.ceiling);
    let ceilings =
        own.terms.ceiling.iter().map(|(name, _)| format!("{name} {}", amount(name, ceiling.get(name)))).join(", ");
    reasons.extend((!ceilings.is_empty()).then(|| format!("Its ceiling is {ceilings}.")));
    let borrowed = |it: &QueueShare| {
        format!("{:.1}% of the cluster at weight {}", 100.0 * it.share * it.terms.weight.max(1e-9), it.terms.weight)
    };
    reasons.push(format!("It borrows {}.", borrowed(own)));
    reasons.extend(own.terms.parent.iter().map(|parent| format!("It is below Queue {parent}.")));
    let rivals = shares.iter().filter(|it| it.key != own.key && it.terms.parent == own.terms.parent && it.share > 0.0);
    for rival in rivals.sorted_by(|a, b| b.share.total_cmp(&a.share)).take(MOST_NAMED) {
        let kept = if rival.terms.is_reclaimable { "" } else { ", and is not reclaimable" };
        reasons.push(format!("{} borrows {}{kept}.", rival.key, borrowed(rival)));
    }
    if own.waiting_pods > 0 {
        let pods = cluster.pods().filter(|(pod, _)| pod.node.is_some() && !pod.is_terminating()).map(|(pod, _)| pod);
        let is_rival = |key: &ObjectKey| *key != own.key && named(key).is_some_and(|it| it.share > 0.0);
        let borrowers = pods.filter(|pod| cluster.queue_key(pod).is_some_and(is_rival)).sorted_by_key(|pod| pod.key());
        let borrowers = some(borrowers.map(|pod| describe(cluster, pod)));
        reasons.extend((!borrowers.is_empty()).then(|| format!("The pods of queues that borrow: {borrowers}.")));
        reasons.extend(held_room(cluster, &ObjectKey::default()));
        let mut wanted = own.waiting.clone();
        wanted += &own.held;
        changes.push(format!("Raise its guarantee, or add nodes: its waiting pods ask for {}.", amounts(&wanted)));
    }
    Some(explanation)
}
