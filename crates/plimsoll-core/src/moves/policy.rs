//! Whether a pod may be moved.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::sync::Arc;
use std::time::Duration;

use super::surge::is_detached;
use crate::cluster::Cluster;
use crate::deadlines::has_passed;
use crate::object::{DisruptionBudget, Meta, Name, ObjectKey, Phase, Pod, VolumeSource};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Karpenter's opt-out, and its two former spellings.
const DO_NOT_DISRUPT: [&str; 3] =
    ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict", "karpenter.sh/do-not-consolidate"];

/// How long after its grace period a pod that is still there is given up on.
const OVERDUE: Duration = Duration::from_secs(30);

/// The operator's rules, which have Cluster Autoscaler's defaults.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub expendable_below: i32,
    pub skip_system_pods: bool,
    pub system_pod_timeout: Duration,
    pub skip_local_storage: bool,
    pub skip_custom_controllers: bool,
    pub min_replica_count: u32,
    pub max_grace: Duration,
    pub max_eviction_time: Duration,
    /// The nodes that have drifted or are about to expire. Karpenter would drain them whatever the rules above, so those
    /// do not keep them; what a pod's owner has asked for still does.
    pub outdated: Arc<FxHashSet<Name>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            expendable_below: -10,
            skip_system_pods: true,
            system_pod_timeout: Duration::from_hours(1),
            skip_local_storage: true,
            skip_custom_controllers: true,
            min_replica_count: 0,
            max_grace: Duration::from_mins(10),
            max_eviction_time: Duration::from_mins(2),
            outdated: Arc::default(),
        }
    }
}

/// What has to happen to a pod before its node can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Nothing: it is a static pod, or long overdue to be gone.
    Ignored,
    /// It is part of the node, and needs no other place.
    Daemon,
    /// It runs on lent capacity, so nothing about it keeps the node. It is asked once to leave, last of all.
    Borrower,
    /// It is already leaving, or waits for its replacement to be ready.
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
    /// Its replacement could have this claim's devices elsewhere only once the claim's other pods had left too.
    #[display("shares the devices of ResourceClaim {_0} with another pod")]
    SharedDevices(ObjectKey),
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
    /// It has this annotation of Karpenter's.
    #[display("is annotated {_0}")]
    DoNotDisrupt(&'static str),
    /// It runs to completion.
    #[display("is a job, whose work an eviction would lose")]
    Job,
    /// `plimsoll freeze` has stopped everything in its namespace.
    #[display("is in a frozen namespace")]
    Frozen,
    /// It is an only replica that asks to be replaced before it is evicted, which cannot be done for this reason.
    #[display("cannot be replaced before it is evicted, because {_0}")]
    CannotSurge(&'static str),
}

impl Policy {
    /// Judges a pod by itself. Whether its budget allows an eviction, and whether it has another place, is asked later.
    pub(crate) fn fate(&self, pod: &Pod, cluster: &Cluster) -> Result<Fate, Blocker> {
        match (bystander(pod, cluster), is_annotated_to_stay(&pod.meta)) {
            (Some(Fate::Daemon), Some(annotation)) => return Err(Blocker::DoNotDisrupt(annotation)),
            (Some(fate), _) => return Ok(fate),
            (None, _) => {}
        }
        if let Some(feature) = &pod.spec.unsupported {
            return Err(Blocker::Unmodelled(feature.clone()));
        }
        if let Some(claim) = pod.resource_claims().find(|claim| cluster.devices().ties_pods_to_a_node(claim)) {
            return Err(Blocker::SharedDevices(claim));
        }
        Self::respects_owner(pod, cluster)?;
        match pod.meta.annotations.get(SAFE_TO_EVICT) {
            _ if pod.priority() < self.expendable_below => Ok(Fate::Dropped),
            Some(_) => Ok(Fate::Moved),
            None => self.blocker(pod, cluster).map_or(Ok(Fate::Moved), Err),
        }
    }

    /// Whether the pod may be evicted to start again with its gang, which has no work to lose.
    pub(crate) fn may_requeue(pod: &Pod, cluster: &Cluster) -> Result<(), Blocker> {
        pod.meta.controller.as_ref().ok_or(Blocker::NoController)?;
        Self::respects_owner(pod, cluster)
    }

    /// The pod's own opt-outs, which hold whatever the purpose.
    fn respects_owner(pod: &Pod, cluster: &Cluster) -> Result<(), Blocker> {
        match (pod.meta.annotations.get(SAFE_TO_EVICT), is_annotated_to_stay(&pod.meta)) {
            (Some(value), _) if !value.eq_ignore_ascii_case("true") => Err(Blocker::Annotated(value.clone())),
            (_, Some(annotation)) => Err(Blocker::DoNotDisrupt(annotation)),
            _ if cluster.catalog().is_frozen(&pod.key().namespace) => Err(Blocker::Frozen),
            _ => Ok(()),
        }
    }

    /// What keeps a pod in place when it has no annotation.
    fn blocker(&self, pod: &Pod, cluster: &Cluster) -> Option<Blocker> {
        let catalog = cluster.catalog();
        let Some(owner) = &pod.meta.controller else { return Some(Blocker::NoController) };
        let is_outdated = pod.node.as_ref().is_some_and(|node| self.outdated.contains(node));
        match (pod.meta.workload(), catalog.controller_of(&pod.meta), cluster.gang_of_several(pod)) {
            (None, ..) if self.skip_custom_controllers && !is_outdated => {
                return Some(Blocker::CustomController(owner.kind.clone()));
            }
            // A dump that has no workload of a kind says nothing about whether this one still exists.
            (Some((kind, _)), None, _) if catalog.workloads(kind).next().is_some() => {
                return Some(Blocker::NoController);
            }
            (.., Some(gang)) => return Some(Blocker::Gang(gang.clone())),
            _ if pod.is_job() => return Some(Blocker::Job),
            _ if is_outdated => return None,
            (_, Some(owner), _) if owner.replicas < self.min_replica_count => return Some(Blocker::FewReplicas),
            _ => {}
        }
        if self.skip_system_pods
            && pod.key().namespace == "kube-system"
            && !pod.meta.created.is_some_and(|created| has_passed(cluster.now(), created, self.system_pod_timeout))
            && !catalog.budgets.in_namespace("kube-system").any(|budget| budget.selector.matches(&pod.meta.labels))
        {
            return Some(Blocker::System);
        }
        let safe = pod.meta.annotations.get(SAFE_VOLUMES).map_or("", Name::as_str);
        let mut local =
            pod.spec.volumes.iter().filter(|it| self.skip_local_storage && it.source == VolumeSource::Local);
        let lost = local.find(|volume| !safe.split(',').any(|name| name.trim() == volume.name))?;
        Some(Blocker::LocalStorage(lost.name.clone()))
    }

    pub(crate) fn grace(&self, pod: &Pod) -> Duration {
        Duration::from_secs(pod.spec.grace_seconds.unwrap_or(30).max(0).unsigned_abs()).min(self.max_grace)
    }
}

/// The annotation of Karpenter's by which a pod or a node asks to be left alone. A duration in it counts as for ever.
pub(crate) fn is_annotated_to_stay(meta: &Meta) -> Option<&'static str> {
    DO_NOT_DISRUPT.into_iter().find(|key| meta.annotations.get(key).is_some_and(|it| !it.eq_ignore_ascii_case("false")))
}

/// Whether a pod has to be evicted before its node can go, be that allowed or not.
pub(crate) fn would_move(pod: &Pod, cluster: &Cluster) -> bool {
    bystander(pod, cluster).is_none()
}

/// The fate of a pod that needs no other place.
fn bystander(pod: &Pod, cluster: &Cluster) -> Option<Fate> {
    match pod.meta.deleted {
        _ if pod.meta.is_mirror() => Some(Fate::Ignored),
        Some(due) if has_passed(cluster.now(), due, OVERDUE) => Some(Fate::Ignored),
        Some(_) => Some(Fate::Leaving),
        None if is_detached(pod) => Some(Fate::Leaving),
        None if pod.is_daemon() => Some(Fate::Daemon),
        None => cluster.is_borrower(pod).then_some(Fate::Borrower),
    }
}

/// The PodDisruptionBudget that has to allow the pod's eviction.
pub(super) fn budget_of<'a>(pod: &Pod, cluster: &'a Cluster) -> Result<Option<&'a DisruptionBudget>, Blocker> {
    let budgets = cluster.catalog().budgets.in_namespace(&pod.key().namespace).filter(|budget| budget.charges(pod));
    let budget = budgets.at_most_one().map_err(|_| Blocker::SeveralBudgets)?;
    Ok(budget.filter(|budget| !(budget.releases_unready && pod.is_unready())))
}

impl Pod {
    /// A manifest says nothing of readiness, so only a pod that is known to run can be known not to be ready.
    pub(super) fn is_unready(&self) -> bool {
        self.status.phase == Phase::Running && self.status.ready_since.is_none()
    }
}

impl Cluster {
    /// Whether the pod runs on a node that Karpenter made.
    pub(crate) fn is_on_karpenter_node(&self, pod: &Pod) -> bool {
        self.node_of(pod).is_some_and(|node| node.is_karpenters())
    }
}
