//! The status controllers of PodGroups and ElasticQuotas, and the pace at which objects are kept up to date.

use jiff::{SignedDuration, Timestamp, Unit};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smol_str::format_smolstr;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::plugins::CapacityScheduling;
use super::steering;
use crate::cluster::{Cluster, SizedPod, Tally, Update};
use crate::deadlines::after;
use crate::event::{Event, Reference};
use crate::model::Model;
use crate::object::{ElasticQuota, Kind, Meta, ObjectKey, PodGroup, PodGroupPhase, PodGroupStatus};
use crate::scheduling::Outbox;
use crate::scheduling::writes::{Upkeep, Write};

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
    pub(super) fn note(&mut self, cluster: &Cluster, update: &Update) {
        let is_covered = |pod: &Arc<SizedPod>| cluster.placement_policies(pod).next().is_some();
        self.splits_changed |= match update {
            Update::Other(Kind::PlacementPolicy, _) => true,
            _ if !cluster.has_placement_policies() => false,
            Update::Pod { before, after } => {
                after.as_ref().or(before.as_ref().map(|(pod, _)| pod)).is_some_and(is_covered)
            }
            Update::Node { before, after: Some(node), .. } => {
                before.as_ref().is_none_or(|was| was.meta.labels != node.meta.labels)
            }
            _ => false,
        };
        let has_status = matches!(
            update,
            Update::Other(Kind::PodGroup | Kind::LegacyPodGroup | Kind::ElasticQuota | Kind::LegacyElasticQuota, _)
        );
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
                    outbox.ask(Write::Upkeep(Upkeep::DeletionCost(pod, cost)));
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
            outbox.tell(Event::warning(reference(), "Timeout", "Scheduling", note));
        }
        let gist = (status.phase as u8, status.running, status.succeeded, status.failed, api);
        if status != group.status && self.is_news(now, &group.meta, "PodGroup", gist, REWRITE) {
            outbox.ask(Write::Upkeep(Upkeep::GroupStatus(reference(), status)));
        }
    }

    fn review_quota(&mut self, cluster: &Cluster, outbox: &mut Outbox, api: &'static str, quota: &ElasticQuota) {
        let (key, now) = (&quota.meta.key, cluster.now());
        let reference = || Reference::new(api, "ElasticQuota", &quota.meta);
        if let Some(in_force) = cluster.quotas().in_force(&key.namespace).filter(|name| **name != key.name)
            && self.is_news(now, &quota.meta, "Ignored", in_force, REWARN)
        {
            let note = format!("a namespace has one ElasticQuota, and the older {in_force} is in force");
            outbox.tell(Event::warning(reference(), "Ignored", "Validating", note));
        }
        let used = cluster.quotas().running(quota);
        if used != quota.used && self.is_news(now, &quota.meta, "ElasticQuota", (&used, api), REWRITE) {
            outbox.ask(Write::Upkeep(Upkeep::QuotaUsed(reference(), used)));
            let note = format!("ElasticQuota {key} synced successfully");
            outbox.tell(Event::normal(reference(), "Synced", "Updating", note));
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
