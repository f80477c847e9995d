//! Why a pod waits, or where it runs or would.

use itertools::Itertools;
use plimsoll_core::cluster::{SizedPod, Tenure};
use plimsoll_core::model::Model;
use plimsoll_core::object::{Name, ObjectKey, Resize};
use plimsoll_core::scheduling::plugins::{CapacityScheduling, Coscheduling, GangScheduling, PlacementPolicies};
use plimsoll_core::scheduling::{Diagnosis, Gang};
use std::{cmp::Reverse, sync::Arc};

use super::{Explanation, amounts, remedy};
use crate::plan::{Plan, PlannedPod};
use crate::table::count;

/// Explains a pod by a finished plan and the model that it left. `None` if there is no such pod.
pub(crate) fn explain(key: &ObjectKey, plan: &Plan, model: &mut Model) -> Option<Explanation> {
    let planned = plan.pods.iter().find(|pod| pod.namespace == key.namespace && pod.name == key.name);
    let Some(pod) = model.cluster().pod(key).cloned() else {
        let reasons = planned?.message.iter().cloned().collect();
        return Some(Explanation { reasons, ..Explanation::new(format!("Pod {key} would not be admitted.")) });
    };
    model.cluster_mut().unplace(key);
    let diagnosis = model.diagnose(&pod, &model.cluster().node_set().clone());
    let mut explanation = match (&pod.node, planned) {
        (Some(node), _) => running(&pod, node, &diagnosis),
        (None, Some(planned @ PlannedPod { node: Some(node), .. })) => placed(&pod, node, planned, &diagnosis),
        (None, Some(planned)) => waiting(model, &pod, planned, &diagnosis),
        (None, None) => Explanation::new(format!("Pod {key} is being deleted, and will get no node.")),
    };
    let choice = plan.choices.iter().find(|choice| choice.pod == *key);
    explanation
        .reasons
        .splice(..0, choice.map(|choice| format!("It lacks room for what its scaler recommends: {choice}.")));
    let (name, profile) = (&pod.spec.scheduler_name, model.profiles().judge(&pod).name());
    explanation.reasons.push(format!("It requests {}, at priority {}.", amounts(pod.requests()), pod.priority()));
    if name != profile {
        explanation.reasons.push(format!("It names the scheduler {name}, and was judged by the profile {profile}."));
    }
    Some(explanation)
}

fn running(pod: &SizedPod, node: &Name, diagnosis: &Diagnosis) -> Explanation {
    let resize = pod.status.resize.map(|resize| match resize {
        Resize::Deferred => "Its resize waits for room on the node.",
        Resize::Infeasible => "Its node can never grant its resize.",
        Resize::InProgress => "Its resize is being applied.",
    });
    let fits = format!("A replacement would fit on {}.", count(diagnosis.feasible.len(), "node"));
    let reasons = resize.map(String::from).into_iter().chain([fits]).chain(refusals(diagnosis)).collect();
    Explanation { reasons, ..Explanation::new(format!("Pod {} is on node {node}.", pod.key())) }
}

fn placed(pod: &SizedPod, node: &Name, planned: &PlannedPod, diagnosis: &Diagnosis) -> Explanation {
    let why = match planned.victims.as_slice() {
        [] => format!("It fits on {}.", count(diagnosis.feasible.len().max(1), "node")),
        victims => format!("It fits only by preempting {}.", victims.join(", ")),
    };
    let check = format!("If it stays pending, check that a scheduler serves the name {}.", pod.spec.scheduler_name);
    let devices = planned.devices.iter().map(|it| &it.device).join(", ");
    let devices = (!devices.is_empty()).then(|| format!("Its claims would get {devices}."));
    Explanation {
        reasons: [why].into_iter().chain(devices).chain(refusals(diagnosis)).collect(),
        changes: vec![check],
        ..Explanation::new(format!("Pod {} would go to node {node}.", pod.key()))
    }
}

fn waiting(model: &mut Model, pod: &SizedPod, planned: &PlannedPod, diagnosis: &Diagnosis) -> Explanation {
    let verdict = match &planned.group {
        Some(group) => format!("Pod {} would get a new node of the group {group}.", pod.key()),
        None => format!("Pod {} waits.", pod.key()),
    };
    let changes = match (pod.spec.gates.as_slice(), model.gang(pod)) {
        ([_, ..], _) => vec![format!("Remove its scheduling gates: {}.", pod.spec.gates.join(", "))],
        ([], Some(gang)) if !diagnosis.feasible.is_empty() => vec![for_gang(model, gang)],
        ([], _) => for_pod(model, pod, diagnosis),
    };
    let reasons = refusals(diagnosis).chain(planned.message.iter().map(|message| format!("In full: {message}")));
    Explanation { reasons: reasons.collect(), changes, ..Explanation::new(verdict) }
}

/// A node counts under the first filter that refuses it, so the last filter is the one that came nearest to passing.
fn refusals(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    let by_plugin = diagnosis.rejections.iter().rev().chunk_by(|rejection| rejection.plugin);
    let lines = by_plugin.into_iter().flat_map(|(plugin, rejections)| {
        let nodes = rejections.into_grouping_map_by(|it| &it.reason.text).fold(0, |sum, _, it| sum + it.nodes.len());
        let reasons = nodes.into_iter().sorted_by_key(|&(reason, nodes)| (Reverse(nodes), reason));
        reasons.map(move |(reason, nodes)| format!("{plugin} refuses {}: {reason}.", count(nodes, "node")))
    });
    lines.collect_vec().into_iter()
}

fn for_pod(model: &mut Model, pod: &SizedPod, diagnosis: &Diagnosis) -> Vec<String> {
    let advice = diagnosis.rejections.iter().rev().filter_map(|rejection| advice(rejection.plugin)).unique();
    let mut changes = advice.map(String::from).collect_vec();
    if pod.spec.unsupported.is_some() {
        changes.push("Give the pod to kube-scheduler, with schedulerName: default-scheduler.".into());
    } else if !diagnosis.outright {
        changes.splice(..0, remedy::smallest(model, pod).iter().map(ToString::to_string));
        changes.push(format!("Add a node that suits it, with room for {}.", amounts(pod.requests())));
    }
    changes
}

/// For the filters whose answer lies in other objects than the pod and the node.
fn advice(plugin: &str) -> Option<&'static str> {
    Some(match plugin {
        CapacityScheduling::NAME => {
            "Raise that bound of the ElasticQuota or the Queue, or end some of the pods that count towards it."
        }
        Coscheduling::NAME | GangScheduling::NAME => {
            "Create the PodGroup and the rest of its members, or lower its minMember."
        }
        PlacementPolicies::NAME => "Make the PlacementPolicy BestEffort, or change its targetSize.",
        "NodeResourceTopologyMatch" => "Lower its requests to what one NUMA zone has left.",
        "LoadCeiling" => "Wait for the load to fall, or raise the ceiling in the LoadCeiling plugin's args.",
        "VolumeBinding" | "VolumeZone" => "Give its claims volumes that a node with room can reach.",
        "DynamicResources" => {
            "Compare its claims with the DeviceClasses and ResourceSlices, or end a pod that has such devices."
        }
        "VolumeRestrictions" => "End the pod that holds its volume.",
        "NodeVolumeLimits" => "Move a pod that has attached volumes off one of those nodes.",
        _ => return None,
    })
}

fn for_gang(model: &mut Model, Gang { key, needed, waiting, .. }: Gang) -> String {
    let fitting = model.trial(|model| {
        let seat = |member: &Arc<SizedPod>| {
            model.cluster_mut().unplace(member.key());
            model.choose(member).map(|node| model.place(member, node, Tenure::Assumed))
        };
        waiting.iter().filter_map(seat).take(needed).count()
    });
    match (fitting, needed - fitting) {
        (0, _) | (_, 0) => format!("Add nodes, or lower the minResources of PodGroup {key}."),
        (_, left) => {
            format!("Add room for {}, or lower the minMember of PodGroup {key} by {left}.", count(left, "more member"))
        }
    }
}
