//! What removing its node would mean for a pod.

use std::time::Duration;

use crate::cluster::Cluster;
use crate::nodes::Settings;
use crate::nodes::timers::has_passed;
use crate::object::{Name, ObjectKey, Pod, VolumeSource, WorkloadKind};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// How long after its grace period a pod that is still there is given up on.
const OVERDUE: Duration = Duration::from_secs(30);

/// What has to happen to a pod before its node can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::nodes) enum Fate {
    /// Nothing: it is a static pod, or long overdue to be gone.
    Ignored,
    /// It is part of the node, and needs no other place.
    Daemon,
    /// It runs on lent capacity, so nothing about it keeps the node. It is asked once to leave, last of all.
    Borrower,
    /// It is already leaving.
    Leaving,
    /// It is evicted, and is owed no other place.
    Dropped,
    /// It is evicted, and its replacement needs a place.
    Moved,
}

/// Why a pod keeps its node from being removed.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Blocker {
    /// It needs something that Plimsoll cannot model, so no other place can be found for it.
    #[display("uses {_0}, which Plimsoll cannot model")]
    Unmodelled(Name),
    /// Its annotation forbids eviction.
    #[display("is annotated {SAFE_TO_EVICT}={_0}")]
    Annotated(Name),
    /// Nothing would replace it.
    #[display("has no controller to replace it")]
    NoController,
    /// Its controller may not expect it to be evicted.
    #[display("belongs to a {_0}, which is not a built-in controller")]
    CustomController(Name),
    /// Its controller has too few replicas.
    #[display("has fewer replicas than --min-replica-count")]
    FewReplicas,
    /// Evicting it would stall the other members.
    #[display("is a member of the gang {_0}")]
    Gang(Name),
    /// It is a young system pod.
    #[display("is in kube-system, and has no PodDisruptionBudget")]
    System,
    /// It would lose this volume.
    #[display("keeps data on the node, in volume {_0}")]
    LocalStorage(Name),
    /// This PodDisruptionBudget allows no eviction now.
    #[display("is protected by the PodDisruptionBudget {_0}")]
    Budget(ObjectKey),
    /// The Eviction API refuses a pod under several budgets.
    #[display("is under more than one PodDisruptionBudget")]
    SeveralBudgets,
    /// The scheduler finds no other node for its replacement.
    #[display("fits on no other node")]
    NoRoom,
    /// Its replacement would fit by its requests, but not by what it has been seen to use.
    #[display("would overload every node that has room for its requests; raise them to what it uses")]
    Load,
    /// Load is measured, but not for this pod's node.
    #[display("has no recent load figures")]
    Unmeasured,
}

/// Whether a drain with the default settings would evict the pod, for others that want to move one.
pub(crate) fn is_movable(pod: &Pod, cluster: &Cluster) -> bool {
    let is_replaced = pod.meta.controller.is_some();
    is_replaced && matches!(fate(pod, cluster, &Settings::default()), Ok(Fate::Moved | Fate::Dropped))
}

/// Whether a pod has to be evicted before its node can go, be that allowed or not.
pub(super) fn would_move(pod: &Pod, cluster: &Cluster) -> bool {
    bystander(pod, cluster).is_none()
}

/// The fate of a pod that never keeps its node.
fn bystander(pod: &Pod, cluster: &Cluster) -> Option<Fate> {
    match pod.meta.deleted {
        _ if pod.meta.is_mirror() => Some(Fate::Ignored),
        Some(due) if has_passed(cluster.now(), due, OVERDUE) => Some(Fate::Ignored),
        Some(_) => Some(Fate::Leaving),
        None if pod.is_daemon() => Some(Fate::Daemon),
        None => cluster.is_borrower(pod).then_some(Fate::Borrower),
    }
}

/// Judges a pod by itself. Whether its budget allows an eviction, and whether it has another place, is asked later.
pub(in crate::nodes) fn fate(pod: &Pod, cluster: &Cluster, settings: &Settings) -> Result<Fate, Blocker> {
    if let Some(fate) = bystander(pod, cluster) {
        return Ok(fate);
    }
    if let Some(feature) = &pod.spec.unsupported {
        return Err(Blocker::Unmodelled(feature.clone()));
    }
    let expendable = pod.priority() < settings.expendable_below;
    match pod.meta.annotations.get(SAFE_TO_EVICT) {
        Some(value) if !value.eq_ignore_ascii_case("true") => Err(Blocker::Annotated(value.clone())),
        _ if expendable => Ok(Fate::Dropped),
        Some(_) => Ok(Fate::Moved),
        None => blocker(pod, cluster, settings).map_or(Ok(Fate::Moved), Err),
    }
}

/// What keeps a pod in place when it has no annotation.
fn blocker(pod: &Pod, cluster: &Cluster, settings: &Settings) -> Option<Blocker> {
    let (catalog, settings) = (cluster.catalog(), &settings.down);
    let Some(owner) = &pod.meta.controller else { return Some(Blocker::NoController) };
    match (pod.meta.workload(), catalog.controller_of(&pod.meta)) {
        (None, _) if settings.skip_custom_controllers => return Some(Blocker::CustomController(owner.kind.clone())),
        // A dump that has no workload of a kind says nothing about whether this one still exists.
        (Some((kind, _)), None) if catalog.workloads(kind).next().is_some() => return Some(Blocker::NoController),
        (_, Some(owner)) if owner.kind != WorkloadKind::Job && owner.replicas < settings.min_replica_count => {
            return Some(Blocker::FewReplicas);
        }
        _ => {}
    }
    if let Some(gang) = pod.gang() {
        return Some(Blocker::Gang(gang.clone()));
    }
    if settings.skip_system_pods
        && pod.key().namespace == "kube-system"
        && !pod.meta.created.is_some_and(|created| has_passed(cluster.now(), created, settings.system_pod_timeout))
        && !catalog.budgets.in_namespace("kube-system").any(|budget| budget.selector.matches(&pod.meta.labels))
    {
        return Some(Blocker::System);
    }
    let safe = pod.meta.annotations.get(SAFE_VOLUMES).map_or("", Name::as_str);
    let mut local =
        pod.spec.volumes.iter().filter(|volume| settings.skip_local_storage && volume.source == VolumeSource::Local);
    let lost = local.find(|volume| !safe.split(',').any(|name| name.trim() == volume.name))?;
    Some(Blocker::LocalStorage(lost.name.clone()))
}
