//! Replacement before eviction.
//!
//! The pod is detached from its ReplicaSet, which then makes another, while Services keep both. Once the Deployment has
//! all its replicas ready without it, it is evicted; failing that, it is given back. All that is needed to finish is
//! written on the pod in the same patch that detaches it, so any leader can.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Blocker;
use super::executor::{RETRY, Step};
use super::harm::is_only_replica;
use super::policy::budget_of;
use crate::cluster::{Cluster, SizedPod, Update};
use crate::deadlines::{after, has_passed};
use crate::event::{Event, Reference};
use crate::object::{BudgetRule, Meta, Name, ObjectKey, Owner, Pod, Share, VolumeSource, Workload, WorkloadKind};

/// The annotation by which a Deployment or its Namespace opts in, with the value `surge`.
const MOVE: &str = "plimsoll.dev/move";
/// The label of a detached pod. Its value is the version of this form, `v1`.
pub const SURGE_LABEL: &str = "plimsoll.dev/surge";
/// The annotation that names a detached pod's ReplicaSet, as `NAME/UID`.
pub const SURGE_OWNER: &str = "plimsoll.dev/surge-owner";
/// The annotation with the time at which a detached pod is given back.
pub const SURGE_DEADLINE: &str = "plimsoll.dev/surge-deadline";

/// The time that a Deployment's rollout has by default to make progress.
const LONGEST_SURGE: Duration = Duration::from_mins(10);
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// A write for a pod that is replaced before it is evicted. Each is asked for again until it shows in the pod.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SurgeAction {
    /// In one write, and only if the pod's controller is still `from`: make that `to`, set or remove the marks.
    ChangeOwner {
        /// The pod.
        pod: Arc<SizedPod>,
        /// Its controller now.
        from: Arc<Owner>,
        /// Its controller afterwards.
        to: Owner,
        /// The value of [`SURGE_LABEL`]; `None` removes it.
        label: Option<&'static str>,
        /// [`SURGE_OWNER`] and [`SURGE_DEADLINE`], likewise.
        annotations: [(&'static str, Option<String>); 2],
    },
    /// Evict a pod through the Eviction API. The disruption budget has been charged.
    Evict(Arc<SizedPod>),
}

impl SurgeAction {
    pub(super) fn detach(pod: &Arc<SizedPod>, cluster: &Cluster) -> Option<Self> {
        let (from, deployment) = (pod.meta.controller.clone()?, deployment_of(pod, cluster)?);
        let deadline = after(cluster.now(), longest(deployment));
        let annotations = [
            (SURGE_OWNER, Some(format!("{}/{}", from.name, from.uid))),
            (SURGE_DEADLINE, Some(format!("{deadline:.0}"))),
        ];
        let to = owner(WorkloadKind::Deployment, &deployment.meta.key.name, &deployment.meta.uid);
        Some(Self::ChangeOwner { pod: pod.clone(), from, to, label: Some("v1"), annotations })
    }

    fn reattach(pod: &Arc<SizedPod>, to: Owner) -> Option<Self> {
        let (from, annotations) = (pod.meta.controller.clone()?, [(SURGE_OWNER, None), (SURGE_DEADLINE, None)]);
        Some(Self::ChangeOwner { pod: pod.clone(), from, to, label: None, annotations })
    }
}

fn owner(kind: WorkloadKind, name: &str, uid: &str) -> Owner {
    Owner { api_version: kind.api_version().into(), kind: kind.name().into(), name: name.into(), uid: uid.into() }
}

fn longest(deployment: &Workload) -> Duration {
    LONGEST_SURGE + Duration::from_secs(deployment.min_ready_seconds.into())
}

/// Whether a pod has left its ReplicaSet, and waits for its replacement.
pub(crate) fn is_detached(pod: &Pod) -> bool {
    pod.meta.controller.as_ref().is_some_and(|it| it.kind == "Deployment") && pod.meta.labels.get(SURGE_LABEL).is_some()
}

fn deployment_of<'a>(pod: &Pod, cluster: &'a Cluster) -> Option<&'a Workload> {
    let set = cluster.catalog().controller_of(&pod.meta).filter(|it| it.kind == WorkloadKind::ReplicaSet)?;
    cluster.catalog().controller_of(&set.meta).filter(|it| it.kind == WorkloadKind::Deployment)
}

/// The Deployment's annotation, or else its Namespace's.
fn method<'a>(deployment: &'a Workload, cluster: &'a Cluster) -> Option<&'a Name> {
    let of = |meta: &'a Meta| meta.annotations.get(MOVE);
    of(&deployment.meta).or_else(|| cluster.catalog().namespace(&deployment.meta.key.namespace).and_then(of))
}

/// Whether the pod is the only replica of a Deployment that has not opted in.
pub(crate) fn could_opt_in(pod: &Pod, cluster: &Cluster) -> bool {
    let has_opted_in = |it| method(it, cluster).is_some_and(|method| method.eq_ignore_ascii_case("surge"));
    is_only_replica(pod, cluster) && !deployment_of(pod, cluster).is_some_and(has_opted_in)
}

/// Whether the pod is to be replaced before it is evicted. If it asks for that in vain, it is evicted as any other,
/// unless that would be the very outage that it asked to be spared.
pub(super) fn applies(pod: &Pod, cluster: &Cluster) -> Result<bool, Blocker> {
    let Some(deployment) = deployment_of(pod, cluster).filter(|_| !pod.is_unready()) else { return Ok(false) };
    let refusal = match method(deployment, cluster).map(|method| method.to_ascii_lowercase()).as_deref() {
        None | Some("evict") => return Ok(false),
        Some("surge") => refusal(pod, deployment, cluster),
        Some(_) => Some("its annotation plimsoll.dev/move is neither surge nor evict"),
    };
    match refusal {
        Some(why) if deployment.replicas <= 1 || is_only_replica(pod, cluster) => Err(Blocker::CannotSurge(why)),
        refusal => Ok(refusal.is_none()),
    }
}

fn refusal(pod: &Pod, deployment: &Workload, cluster: &Cluster) -> Option<&'static str> {
    let is_shared = |mode: &Name| mode == "ReadWriteMany" || mode == "ReadOnlyMany";
    let is_exclusive = |source: &VolumeSource| match source {
        VolumeSource::Claim(name) => {
            let claim = cluster.storage().claims.get(&pod.key().sibling(name.clone()));
            !claim.is_some_and(|claim| claim.wants.access_modes.iter().any(is_shared))
        }
        VolumeSource::Disk(disk) => !disk.shareable,
        _ => false,
    };
    let means_never = |rule| match rule {
        BudgetRule::MaxUnavailable(share) => matches!(share, Share::Pods(0) | Share::Percent(0)),
        BudgetRule::MinAvailable(Share::Percent(percent)) => percent >= 100,
        BudgetRule::MinAvailable(Share::Pods(pods)) => pods > deployment.replicas,
    };
    let set = cluster.catalog().controller_of(&pod.meta);
    let mut quotas = cluster.catalog().resource_quotas.in_namespace(&pod.key().namespace);
    if deployment.forbids_surge {
        Some("its Deployment allows no extra pod")
    } else if pod.spec.volumes.iter().any(|volume| is_exclusive(&volume.source)) {
        Some("it has a volume that only one node can attach")
    } else if is_rolling_out(deployment, set) {
        Some("its Deployment is rolling out")
    } else if budget_of(pod, cluster).ok().flatten().and_then(|budget| budget.rule).is_some_and(means_never) {
        Some("its PodDisruptionBudget never allows an eviction")
    } else if quotas.any(|quota| !quota.admits(set.map_or(&pod.spec, |set| &set.template.spec))) {
        Some("its ResourceQuota has no room for another pod")
    } else {
        None
    }
}

fn is_rolling_out(deployment: &Workload, set: Option<&Workload>) -> bool {
    (1..deployment.status.replicas).contains(&deployment.status.updated_replicas)
        || set.is_none_or(|set| set.replicas == 0)
}

/// The detached pods, whoever detached them.
#[derive(Debug, Default)]
pub(super) struct Surges {
    /// When each was first seen, and when a write was last asked for.
    detached: BTreeMap<ObjectKey, (Timestamp, Option<Timestamp>)>,
    pub due: Option<Timestamp>,
}

impl Surges {
    /// Returns the pod, if the update shows one given back to its ReplicaSet.
    pub(super) fn observe<'a>(&mut self, cluster: &Cluster, update: &'a Update) -> Option<&'a ObjectKey> {
        let Update::Pod { before, after, .. } = update else { return None };
        if let Some(pod) = after.as_ref().filter(|pod| is_detached(pod) && !pod.is_terminating()) {
            self.detached.entry(pod.key().clone()).or_insert((cluster.now(), None));
            // A process that has just started has yet to learn whether disruptions are paused.
            self.due.get_or_insert(crate::deadlines::after(cluster.now(), LOOK_EVERY));
            return None;
        }
        let (pod, _) = before.as_ref().filter(|_| !self.detached.is_empty())?;
        self.detached.remove(pod.key())?;
        after.as_ref().filter(|pod| !pod.is_terminating()).map(|pod| pod.key())
    }

    pub(super) fn tick(&mut self, cluster: &Cluster, is_paused: bool, steps: &mut Vec<Step>) {
        let now = cluster.now();
        if self.due.take_if(|due| *due <= now).is_none() || self.detached.is_empty() {
            return;
        }
        self.due = Some(after(now, LOOK_EVERY));
        let pods = self.detached.keys().filter_map(|key| cluster.pod(key));
        let mut available: FxHashMap<_, _> = pods.filter_map(|pod| Some((pod.meta.workload()?.1, 0))).collect();
        for (pod, _) in cluster.pods().filter(|(pod, _)| !pod.is_terminating()) {
            if let Some((since, deployment)) = pod.status.ready_since.zip(deployment_of(pod, cluster))
                && let Some(count) = available.get_mut(&deployment.meta.key)
            {
                let min_ready = Duration::from_secs(deployment.min_ready_seconds.into());
                *count += u32::from(min_ready.is_zero() || has_passed(now, since, min_ready));
            }
        }
        for (key, (seen, asked)) in &mut self.detached {
            let Some(pod) = cluster.pod(key).filter(|_| asked.is_none_or(|at| has_passed(now, at, RETRY))) else {
                continue;
            };
            // Without its Deployment, the garbage collector takes the pod.
            let Some(deployment) = cluster.catalog().controller_of(&pod.meta) else { continue };
            let set = pod.meta.annotations.get(SURGE_OWNER).and_then(|owner| owner.split_once('/'));
            let known =
                set.and_then(|(name, _)| cluster.catalog().workload(WorkloadKind::ReplicaSet, &key.sibling(name)));
            let stored = pod.meta.annotations.get(SURGE_DEADLINE).and_then(|text| text.parse().ok());
            let deadline = stored.unwrap_or(Timestamp::MAX).min(after(*seen, longest(deployment)));
            let why_give_up = [
                (now >= deadline, "its replacement did not take over in time"),
                (is_rolling_out(deployment, known), "its Deployment has changed"),
                (is_paused || cluster.catalog().is_frozen(&key.namespace), "moves have been stopped"),
            ];
            match (why_give_up.into_iter().find_map(|(holds, why)| holds.then_some(why)), set) {
                (Some(why), Some((name, uid))) => {
                    let note = format!("the pod goes back to its ReplicaSet: {why}");
                    steps.push(Step::Tell(Event::warning(Reference::pod(pod), "SurgeUndone", "Moving", note)));
                    steps.extend(
                        SurgeAction::reattach(pod, owner(WorkloadKind::ReplicaSet, name, uid)).map(Step::Surge),
                    );
                }
                _ if available[&deployment.meta.key] >= deployment.replicas => {
                    steps.push(Step::Surge(SurgeAction::Evict(pod.clone())));
                }
                _ => continue,
            }
            *asked = Some(now);
        }
    }
}
