//! The status controllers of PodGroups and ElasticQuotas, and the pace at which objects are kept up to date.

use jiff::{SignedDuration, Timestamp, Unit};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smol_str::format_smolstr;
use std::hash::{BuildHasher, Hash};

use super::plugins::CapacityScheduling;
use super::steering;
use crate::cluster::{Cluster, Tally};
use crate::deadlines::after;
use crate::engine::{Action, Event, Outbox, Reference, Upkeep};
use crate::model::Model;
use crate::object::{
    ElasticQuota, Kind, Legacy, Meta, Object, ObjectKey, Pod, PodGroup, PodGroupPhase, PodGroupStatus,
};

/// Changes are gathered for this long, so that a burst of pods costs one write an object.
const GATHER: SignedDuration = SignedDuration::from_secs(1);
/// A write that the watch has not shown after this long is made again.
const REWRITE: SignedDuration = SignedDuration::from_secs(15);
/// A warning that still holds is repeated after this long, before the API server drops the event.
const REWARN: SignedDuration = SignedDuration::from_mins(50);
const LATE_START: SignedDuration = SignedDuration::from_hours(48);

/// Compares objects with what they should say. It reads only the model, so a restart or a failed write loses nothing.
#[derive(Debug, Default)]
pub(super) struct Statuses {
    pub(super) due: Option<Timestamp>,
    /// Whether deletion costs need a look too, which takes a pass over all pods.
    splits_changed: bool,
    /// For each object and subject: a digest of what was last said, and when it may be said again.
    said: FxHashMap<(ObjectKey, &'static str), (u64, Timestamp)>,
}

impl Statuses {
    /// Notes a change that is about to be made to the cluster.
    pub(super) fn note(&mut self, cluster: &Cluster, kind: Kind, key: &ObjectKey, object: Option<&Object>) {
        let is_covered = |pod: &Pod| cluster.placement_policies(pod).next().is_some();
        self.splits_changed |= match (kind, object) {
            (Kind::PlacementPolicy, _) => true,
            _ if !cluster.has_placement_policies() => false,
            (_, Some(Object::Pod(pod))) => is_covered(pod),
            (Kind::Pod, _) => cluster.pod(key).is_some_and(|pod| is_covered(pod)),
            (_, Some(Object::Node(node))) => {
                let known = cluster.node_id(node.name()).and_then(|id| cluster.node(id));
                known.is_none_or(|known| known.meta.labels != node.meta.labels)
            }
            _ => false,
        };
        let has_status =
            matches!(kind, Kind::PodGroup | Kind::LegacyPodGroup | Kind::ElasticQuota | Kind::LegacyElasticQuota);
        if self.splits_changed || has_status || cluster.gangs().has_groups() || cluster.quotas().has_any() {
            let soon = after(cluster.now(), GATHER);
            self.due = Some(self.due.map_or(soon, |due| due.min(soon)));
        }
    }

    pub(super) fn tick(&mut self, model: &Model, outbox: &mut Outbox) {
        let (cluster, now) = (model.cluster(), model.cluster().now());
        if self.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.said.retain(|_, (_, again)| *again > now);
        if model.profiles().iter().any(|profile| profile.coscheduling().is_some()) {
            cluster.gangs().all_groups().for_each(|(api, group)| self.review_group(cluster, outbox, api, group));
        }
        if model.profiles().enables(CapacityScheduling::NAME) {
            cluster.quotas().all().for_each(|(api, quota)| self.review_quota(cluster, outbox, api, quota));
        }
        if self.splits_changed {
            let costs = steering::wrong_deletion_costs(model);
            self.splits_changed = !costs.is_empty();
            for (pod, cost) in costs {
                if self.is_news(now, &pod.meta, "cost", cost, REWRITE) {
                    outbox.push_back(Action::Upkeep(Upkeep::DeletionCost(pod, cost)));
                }
            }
        }
        self.due = self.said.values().map(|&(_, again)| again).min();
    }

    fn review_group(&mut self, cluster: &Cluster, outbox: &mut Outbox, api: &'static str, group: &PodGroup) {
        let (status, now) = (group_status(cluster, group), cluster.now());
        let reference = || Reference::new(api, "PodGroup", &group.meta);
        let is_waiting =
            matches!(status.phase, PodGroupPhase::Pending | PodGroupPhase::Scheduling) && status.running == 0;
        let start = status.schedule_start_time.zip(group.meta.created);
        let is_late = start.is_some_and(|(start, created)| start.duration_since(created) > LATE_START);
        if is_waiting && is_late && self.is_news(now, &group.meta, "Timeout", (), REWARN) {
            let note = "scheduling began more than 48 hours after the group was created".into();
            outbox.push_back(Action::Event(Event::warning(reference(), "Timeout", "Scheduling", note)));
        }
        let gist = (status.phase as u8, status.running, status.succeeded, status.failed, api);
        if status != group.status && self.is_news(now, &group.meta, "PodGroup", gist, REWRITE) {
            outbox.push_back(Action::Upkeep(Upkeep::GroupStatus(reference(), status)));
        }
    }

    fn review_quota(&mut self, cluster: &Cluster, outbox: &mut Outbox, api: &'static str, quota: &ElasticQuota) {
        let (key, now) = (&quota.meta.key, cluster.now());
        let reference = || Reference::new(api, "ElasticQuota", &quota.meta);
        if let Some(in_force) = cluster.quotas().in_force(&key.namespace).filter(|name| **name != key.name)
            && self.is_news(now, &quota.meta, "Ignored", in_force, REWARN)
        {
            let note = format!("a namespace has one ElasticQuota, and the older {in_force} is in force");
            outbox.push_back(Action::Event(Event::warning(reference(), "Ignored", "Validating", note)));
        }
        let used = cluster.quotas().running(quota);
        if used != quota.used && self.is_news(now, &quota.meta, "ElasticQuota", (&used, api), REWRITE) {
            outbox.push_back(Action::Upkeep(Upkeep::QuotaUsed(reference(), used)));
            let note = format!("ElasticQuota {key} synced successfully");
            outbox.push_back(Action::Event(Event::normal(reference(), "Synced", "Updating", note)));
        }
    }

    /// Whether this has not been said of the object lately. If so, it is taken as said now.
    fn is_news(
        &mut self,
        now: Timestamp,
        about: &Meta,
        subject: &'static str,
        what: impl Hash,
        pause: SignedDuration,
    ) -> bool {
        let (key, digest) = ((about.key.clone(), subject), FxBuildHasher.hash_one((&about.uid, what)));
        let is_news = self.said.get(&key).is_none_or(|&(said, _)| said != digest);
        if is_news {
            self.said.insert(key, (digest, after(now, pause)));
        }
        is_news
    }
}

/// Whether this is a PodGroup or an ElasticQuota that the cluster has already, with the same spec.
pub(super) fn has_same_terms(cluster: &Cluster, object: &Object) -> bool {
    let is_same = |a: &Meta, b: &Meta| (&a.key, &a.uid) == (&b.key, &b.uid);
    match object {
        Object::PodGroup(new) | Object::LegacyPodGroup(Legacy(new)) => {
            cluster.gangs().group(&new.meta.key).is_some_and(|old| {
                is_same(&old.meta, &new.meta)
                    && (old.min_member, &old.min_resources) == (new.min_member, &new.min_resources)
            })
        }
        Object::ElasticQuota(new) | Object::LegacyElasticQuota(Legacy(new)) => {
            let mut known = cluster.quotas().of(&new.meta.key.namespace);
            known.any(|old| is_same(&old.meta, &new.meta) && (&old.min, &old.max) == (&new.min, &new.max))
        }
        _ => false,
    }
}

fn group_status(cluster: &Cluster, group: &PodGroup) -> PodGroupStatus {
    let (key, mut status) = (&group.meta.key, group.status.clone());
    if matches!(status.phase, PodGroupPhase::Finished | PodGroupPhase::Failed) {
        return status;
    }
    let (Tally { all, running, succeeded, failed, .. }, quorum) = (cluster.gangs().tally(key), group.min_member.max(1));
    status.phase = match () {
        () if all < quorum => PodGroupPhase::Pending,
        () if succeeded >= quorum => PodGroupPhase::Finished,
        () if failed > 0 && failed + running + succeeded >= quorum => PodGroupPhase::Failed,
        () if running + succeeded >= quorum => PodGroupPhase::Running,
        () => PodGroupPhase::Scheduling,
    };
    if status.phase != PodGroupPhase::Pending {
        status.schedule_start_time.get_or_insert(cluster.now().round(Unit::Second).unwrap_or(cluster.now()));
        let member = cluster.gangs().pods(key).next().and_then(|member| cluster.pod(&member));
        if let Some(owner) = member.and_then(|member| member.meta.controller.as_ref())
            && (status.occupied_by.is_empty() || group.status.phase == PodGroupPhase::Pending)
        {
            status.occupied_by = format_smolstr!("{}/{}", key.namespace, owner.name);
        }
    }
    PodGroupStatus { running, succeeded, failed, ..status }
}
