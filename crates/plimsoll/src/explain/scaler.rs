//! Why a HybridScaler's target has its replicas and size, from what the controller wrote into its status.

use itertools::Itertools;
use plimsoll_core::object::{Name, Requirements, Resources};
use plimsoll_core::workloads::{Condition, HybridScaler};

use super::{Explanation, Source, amounts};
use crate::table::count;

pub(crate) fn explain(scaler: &HybridScaler) -> Explanation {
    let HybridScaler { meta, spec, status, .. } = scaler;
    let key = &meta.key;
    let (spec, target) = match spec {
        Ok(spec) => (spec, &spec.target),
        Err(problem) => {
            let invalid = Explanation::new(format!("HybridScaler {key} does nothing."));
            return Explanation { reasons: vec![format!("{problem}.")], changes: vec![FIX_SPEC.into()], ..invalid };
        }
    };
    let Some(ready) = status.condition("Ready") else {
        let changes = vec!["Run Plimsoll with the workloads controller, and without --dry-run.".into()];
        return Explanation { changes, ..Explanation::new(format!("HybridScaler {key} has not been looked at yet.")) };
    };
    let verdict = match &status.recommendation {
        Some(wanted) if spec.decides_replicas() => {
            let (replicas, size) = (count(wanted.replicas as usize, "replica"), size(&wanted.containers));
            format!("HybridScaler {key} wants {target} at {replicas}, each requesting {size}.")
        }
        Some(wanted) => {
            format!("HybridScaler {key} wants each pod of {target} to request {}.", size(&wanted.containers))
        }
        None => format!("HybridScaler {key} has made no decision for {target}."),
    };
    let limit = status.condition("Limited").filter(|limited| limited.holds);
    let placer = status.condition("SizedBeforePlacement").filter(|sized| !sized.holds);
    let conditions = limit.into_iter().chain([ready]).chain(status.condition("SizeKept")).chain(placer).collect_vec();

    let mut reasons = conditions.iter().map(|it| format!("{}: {}.", it.reason, it.message)).collect_vec();
    reasons.extend(match (status.replicas, size(&status.containers)) {
        _ if status.containers.is_empty() => None,
        (0, size) => Some(format!("No pod runs now. The next one would request {size}.")),
        (replicas, size) => {
            Some(format!("The target has {}, each requesting {size}.", count(replicas as usize, "replica")))
        }
    });
    reasons.extend(
        status
            .usage
            .map(|(cpu, memory)| format!("A pod used {}.", amounts(&Resources::new(cpu, memory.to_whole_mib())))),
    );
    if status.observed_generation < meta.generation {
        reasons.push("The spec has changed since this status was written.".into());
    }
    let changed = status.conditions.iter().map(|condition| condition.since).max();
    Explanation {
        verdict,
        reasons,
        changes: conditions.into_iter().filter_map(change).map(String::from).collect(),
        data: vec![
            Source::new("the last change of the scaler's conditions", changed),
            Source::new("usage, at the scaler's last checkpoint", scaler.last_decided()),
        ],
    }
}

const FIX_SPEC: &str = "Correct that field of its spec.";

fn size(containers: &[(Name, Requirements)]) -> String {
    let mut requests = Resources::default();
    containers.iter().for_each(|(_, container)| requests += &Resources::from(&container.requests));
    requests.memory = requests.memory.to_whole_mib();
    amounts(&requests)
}

fn change(condition: &Condition) -> Option<&'static str> {
    Some(match condition.reason.as_str() {
        "MaxReplicas" => "Raise spec.maxReplicas.",
        "MaxAllowed" => "Raise spec.resourcePolicy.maxAllowed.",
        "LimitRange" => "Raise the maximum in the namespace's LimitRange.",
        "ResourceQuota" => "Raise that ResourceQuota.",
        "NodeSize" => "Add larger nodes, or allow more replicas.",
        "NoRoom" => "Add a node, or turn node scaling on.",
        "Unmovable" => "Let the pod be evicted, or replace it yourself.",
        "DisruptionBudget" => "Wait, lift the pause, or raise --max-pod-moves-per-hour.",
        "Refused" => "Remove the cause of the API server's refusal.",
        "PartialMetrics" | "MetricsMissing" => "Check that metrics-server or Prometheus reports on every pod.",
        "Recommending" => "Set spec.mode to Auto or SizeOnly, or the label plimsoll.dev/sizing to auto.",
        "Frozen" => "Run plimsoll unfreeze for the namespace.",
        "Guaranteed" => "Set controlledValues: RequestsAndLimits in spec.resourcePolicy.containerPolicies.",
        "RequestsOnly" => "Raise the limit in the template, or remove controlledValues.",
        "UnreadableHeap" => "Give the heap as a plain value in the container's arguments or environment.",
        "Heap" => "Lower the heap in the template.",
        "WatchedByAutoscaler" => "Give that autoscaler an AverageValue target in place of Utilization.",
        "Conflict" => "Delete the other autoscaler, or set spec.mode to SizeOnly or Recommend.",
        "TargetNotFound" => "Correct spec.scaleTargetRef, or add its kind to the chart's workloads.targets.",
        "ScaledToZero" => "Scale the target to one replica.",
        "NoRequests" => "Give each container a CPU request.",
        "OtherScheduler" => "Turn on the webhook or name Plimsoll as scheduler, so that pods start at their size.",
        "Scaling" | "ScalingReplicas" => "To hold it elsewhere, set spec.minReplicas or spec.resourcePolicy.",
        "ScalingSize" => "To hold it elsewhere, set spec.resourcePolicy.",
        _ => return None,
    })
}
