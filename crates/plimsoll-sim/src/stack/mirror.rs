//! What both baseline node autoscalers do: keep a copy of the cluster, and see which pods would have to move.

use itertools::Itertools;
use plimsoll_core::cluster::{NodeId, SizedPod, Tenure};
use plimsoll_core::engine::Input;
use plimsoll_core::model::Model;
use plimsoll_core::object::{Kind, Name, Node, Object, Taint, TaintEffect, WorkloadKind};

use crate::cluster::{Cluster, DO_NOT_DISRUPT, MachineId, PodId, Role};

/// Takes in a change, and says whether it could alter a decision.
pub(super) fn mirror(model: &mut Model, change: &Input) -> bool {
    let kind = match change {
        Input::Apply(object) => {
            model.cluster_mut().apply(Object::clone(object));
            object.kind()
        }
        Input::Remove(kind, key) => {
            model.cluster_mut().remove(*kind, key);
            *kind
        }
        _ => return false,
    };
    matches!(kind, Kind::Pod | Kind::Node | Kind::DisruptionBudget)
}

/// Adds a node with its DaemonSet pods.
pub(super) fn add_node(model: &mut Model, mut node: Node) -> NodeId {
    node.ready = true;
    let daemons = model.cluster().catalog().workloads(WorkloadKind::DaemonSet);
    let daemons = daemons.filter_map(|daemon| daemon.daemon_pod(&node)).collect_vec();
    let id = model.cluster_mut().apply_node(node);
    daemons.into_iter().for_each(|pod| model.place(&SizedPod::new(pod), id, Tenure::Assumed));
    id
}

pub(super) fn movable_pods<'a>(cluster: &'a Cluster<'_>, machine: MachineId) -> impl Iterator<Item = PodId> + 'a {
    cluster.machines[machine].pods.iter().copied().filter(|&pod| !cluster.apps[cluster.pods[pod].app].is_daemon())
}

/// Each baseline honours the other's annotation too, so that every stack has the same freedom.
pub(super) fn blocks(model: &Model, cluster: &Cluster<'_>, pod: PodId) -> bool {
    let (app, pod) = (&cluster.apps[cluster.pods[pod].app], &cluster.pods[pod].object);
    match pod.meta.annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict").map(Name::as_str) {
        _ if pod.meta.annotations.has(DO_NOT_DISRUPT, "true") => true,
        Some("true") => false,
        Some("false") => true,
        _ => {
            let mut budgets = model.cluster().catalog().budgets.in_namespace(&pod.key().namespace);
            matches!(app.role, Role::Loose(_))
                || budgets.any(|budget| budget.disruptions_allowed < 1 && budget.charges(pod))
        }
    }
}

pub(super) fn set_taint(
    cluster: &mut Cluster<'_>,
    machine: MachineId,
    (key, effect): (&str, TaintEffect),
    wanted: bool,
) {
    if cluster.machines[machine].node.taints.iter().any(|taint| taint.key == key) != wanted {
        cluster.edit_node(machine, |node| {
            node.taints.retain(|taint| taint.key != key);
            node.taints.extend(wanted.then(|| Taint { key: key.into(), value: Name::default(), effect }));
        });
    }
}
