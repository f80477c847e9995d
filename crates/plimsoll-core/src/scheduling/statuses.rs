//! The status controllers of PodGroups and ElasticQuotas, and the pace at which objects are kept up to date.

mod volcano;

use jiff::{SignedDuration, Timestamp, Unit};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smol_str::format_smolstr;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::plugins::CapacityScheduling;
use super::steering;
use crate::cluster::{Cluster, NATIVE_API, SizedPod, Tally, Update, VOLCANO_API};
use crate::deadlines::after;
use crate::event::{Event, Reference};
use crate::model::Model;
use crate::object::{
    API_VERSION, BatchStatus, ElasticQuota, Kind, LEGACY_API_VERSION, Meta, ObjectKey, PodGroup, PodGroupPhase,
    PodGroupStatus, Queue,
};
use crate::scheduling::Outbox;
use crate::scheduling::writes::{StatusWrite, Upkeep, Write};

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
    /// The latest for each object, so that a driver which never asks for them loses no memory.
    pub(super) writes: BTreeMap<(&'static str, ObjectKey), StatusWrite>,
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
        if self.splits_changed || cluster.gangs().has_groups() || cluster.queues().has_any() {
            let soon = after(cluster.now(), GATHER);
            self.due = Some(self.due.map_or(soon, |due| due.min(soon)));
        }
    }

    pub(super) fn tick(&mut self, model: &mut Model, outbox: &mut Outbox) {
        let now = model.cluster().now();
        if self.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.said.retain(|_, (_, again)| *again > now);
        if model.profiles().named(volcano::PROFILE).is_some() {
            volcano::review(model).into_iter().for_each(|(group, status)| self.write(now, VOLCANO_API, &group, status));
        }
        let (cluster, has_coscheduling) =
            (model.cluster(), model.profiles().iter().any(|it| it.coscheduling().is_some()));
        for (api, group) in cluster.gangs().all_groups() {
            // Another scheduler answers for its own gangs.
            let is_ours = cluster.members_of(&group.meta.key).next().is_some_and(|pod| model.profiles().serves(pod));
            match api {
                API_VERSION | LEGACY_API_VERSION if has_coscheduling => self.review_group(cluster, outbox, api, group),
                NATIVE_API if is_ours => self.review_native_group(cluster, group),
                _ => {}
            }
            let queue_flaw = || cluster.queues().flaw(group.terms.queue.as_ref()?);
            let flaw = || {
                cluster.gang_flaw(group).or_else(|| cluster.locality_flaw(&group.terms.locality)).or_else(queue_flaw)
            };
            self.warn(now, outbox, (api, "PodGroup", &group.meta), is_ours.then(flaw).flatten());
        }
        if model.profiles().enables(CapacityScheduling::NAME) {
            for (api, quota) in cluster.queues().all_quotas() {
                self.review_quota(cluster, outbox, api, quota);
                self.warn(now, outbox, (api, "ElasticQuota", &quota.meta), Queue::annotated(&quota.meta).err());
            }
            for (api, Queue { meta, .. }) in cluster.queues().all_named() {
                let flaw = cluster.queues().get(&meta.key).and_then(|queue| queue.flaw()).map(String::from);
                self.warn(now, outbox, (api, "Queue", meta), flaw.or_else(|| Queue::annotated(meta).err()));
            }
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

    /// The condition never turns false again. Its name changed in Kubernetes 1.37, so both are written.
    fn review_native_group(&mut self, cluster: &Cluster, group: &PodGroup) {
        const NAMES: [&str; 2] = ["PodGroupInitiallyScheduled", "PodGroupScheduled"];
        let (mut status, key) = (group.batch_status.clone(), &group.meta.key);
        let has_started = cluster.gangs().tally(key).assigned() >= group.min_member.max(1);
        let is_refused = || cluster.members_of(key).any(|pod| pod.status.unscheduled.is_some());
        if NAMES.iter().any(|name| status.holds_since(name).is_some()) || !(has_started || is_refused()) {
            return;
        }
        let (reason, message) = if has_started { ("Scheduled", "") } else { ("Unschedulable", "its pods say why") };
        NAMES.iter().for_each(|name| status.set(name, has_started, reason, message.into(), cluster.now()));
        if status != group.batch_status {
            self.write(cluster.now(), NATIVE_API, group, status);
        }
    }

    fn write(&mut self, now: Timestamp, api: &'static str, group: &PodGroup, status: BatchStatus) {
        let conditions = status.conditions.iter().map(|it| (&it.status, &it.message)).collect::<Vec<_>>();
        if self.is_news(now, &group.meta, api, (&status.phase, status.running, status.succeeded, conditions), REWRITE) {
            self.ask(StatusWrite { object: Reference::new(api, "PodGroup", &group.meta), status });
        }
    }

    pub(super) fn ask(&mut self, write: StatusWrite) {
        self.writes.insert((write.object.api_version, write.object.key.clone()), write);
    }

    fn warn(
        &mut self,
        now: Timestamp,
        outbox: &mut Outbox,
        object: (&'static str, &'static str, &Meta),
        flaw: Option<String>,
    ) {
        let (api, kind, meta) = object;
        if let Some(flaw) = flaw.filter(|flaw| self.is_news(now, meta, "Invalid", flaw, REWARN)) {
            outbox.tell(Event::warning(Reference::new(api, kind, meta), "Invalid", "Validating", flaw));
        }
    }

    fn review_quota(&mut self, cluster: &Cluster, outbox: &mut Outbox, api: &'static str, quota: &ElasticQuota) {
        let (key, now) = (&quota.meta.key, cluster.now());
        let reference = || Reference::new(api, "ElasticQuota", &quota.meta);
        if let Some(in_force) = cluster
            .queues()
            .quota_in_force(&key.namespace)
            .map(|it| &it.terms.meta.key.name)
            .filter(|name| **name != key.name)
            && self.is_news(now, &quota.meta, "Ignored", in_force, REWARN)
        {
            let note = format!("a namespace has one ElasticQuota, and the older {in_force} is in force");
            outbox.tell(Event::warning(reference(), "Ignored", "Validating", note));
        }
        let used = cluster.queues().running(quota);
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
