//! Volcano's PodGroups, whose phase is the scheduler's to write. Its controllers make no pods until that is `Inqueue`.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

use crate::cluster::{Cluster, Tally};
use crate::deadlines::after;
use crate::model::Model;
use crate::model::gang::Means;
use crate::object::{BatchStatus, Name, ObjectKey, PODS, PodGroup, Resources};
use crate::scheduling::Gang;

/// Only where a profile has this name is there no real Volcano to fight with.
pub(super) const PROFILE: &str = "volcano";
/// For how many groups one review looks for victims.
const MOST_SEARCHES: usize = 8;

/// What the groups that come first in a review have been promised, though their pods have no seats.
#[derive(Default)]
struct Admission {
    promised: Resources,
    by_queue: FxHashMap<Option<Name>, Resources>,
    free: FxHashMap<Name, [i64; 2]>,
    searches: usize,
}

/// Each group with the status that it should have. Groups are admitted by priority, and then by age.
pub(super) fn review(model: &mut Model) -> Vec<(PodGroup, BatchStatus)> {
    let cluster = model.cluster();
    let (waiting, admitted): (Vec<_>, Vec<_>) = cluster.gangs().volcano_groups().partition(|it| it.awaits_admission());
    let (mut admission, mut changes) = (Admission::default(), Vec::new());
    for group in admitted {
        let tally = cluster.gangs().tally(&group.meta.key);
        // Once its pods exist they speak for it, so a group that cannot be placed keeps no other out.
        if group.batch_status.phase == "Inqueue" && tally.all < group.min_member {
            admission.promise(group);
        }
        let status = status(cluster, group, None);
        changes.extend((!is_written(group, &status)).then(|| (group.clone(), status)));
    }
    let rank = |group: &&PodGroup| (Reverse(cluster.group_priority(group)), group.meta.created, group.meta.key.clone());
    for group in waiting.into_iter().sorted_by_cached_key(rank).cloned().collect_vec() {
        let has_begun = model.cluster().gangs().tally(&group.meta.key).assigned() > 0;
        let refusal = (!has_begun).then(|| admission.admit(model, &group).err()).flatten();
        let status = status(model.cluster(), &group, refusal);
        changes.extend((!is_written(&group, &status)).then_some((group, status)));
    }
    changes
}

impl Admission {
    fn promise(&mut self, group: &PodGroup) {
        self.promised += &group.min_resources;
        *self.by_queue.entry(group.terms.queue.clone()).or_default() += &group.min_resources;
    }

    fn admit(&mut self, model: &mut Model, group: &PodGroup) -> Result<(), String> {
        let cluster = model.cluster();
        cluster.gang_flaw(group).map_or(Ok(()), Err)?;
        let mut wanted = self.by_queue.get(&group.terms.queue).cloned().unwrap_or_default();
        wanted += &group.min_resources;
        let lacking = |admission: &mut Self, if_empty: bool| {
            let mut needs = group.min_resources.iter().filter(|(name, _)| *name != PODS);
            let lacks = |&(name, amount): &(&str, i64)| {
                let [free, all] = *admission.free.entry(name.into()).or_insert_with(|| room(cluster, name));
                amount > if if_empty { all } else { free.saturating_sub(admission.promised.get(name)) }
            };
            needs.find(lacks).map(|(name, _)| format!("the cluster has less {name} free than its minResources"))
        };
        let (is_possible, shortage) = (lacking(self, true).is_none(), lacking(self, false));
        let refusal = cluster.group_refusal(group, &wanted);
        let patience =
            model.profiles().named(PROFILE).and_then(|it| it.coscheduling().copied()).unwrap_or_default().reserve_after;
        let is_starved = group.meta.created.is_some_and(|created| after(created, patience) <= cluster.now());
        match refusal.clone().or(shortage) {
            Some(why) if !(is_possible && self.could_preempt(model, group)) => {
                // Later groups must not keep taking the room as it comes free.
                if is_possible && is_starved && refusal.is_none() {
                    self.promised += &group.min_resources;
                }
                Err(why)
            }
            _ => {
                self.promise(group);
                Ok(())
            }
        }
    }

    /// Whether the group's pods would find victims. Those are deleted only once the pods exist.
    fn could_preempt(&mut self, model: &mut Model, group: &PodGroup) -> bool {
        let promised = group.min_resources.iter().any(|(name, _)| self.promised.get(name) > 0);
        let lowest = model.cluster().occupancy().lowest_priority();
        let has_hope = model.cluster().queues().has_any() || lowest < Some(model.cluster().group_priority(group));
        if promised || !has_hope || self.searches == MOST_SEARCHES {
            return false;
        }
        self.searches += 1;
        let key = ObjectKey::global(group.meta.key.to_string());
        [true, false].into_iter().any(|divides| {
            let pods = model.cluster().expected_pods(&group.meta.key, &[], divides);
            !pods.is_empty() && model.placements(&Gang::of_all(key.clone(), pods), Means::Preemption).is_ok()
        })
    }
}

/// How much of a resource the working nodes have free, and how much in all.
fn room(cluster: &Cluster, resource: &str) -> [i64; 2] {
    let (column, working) = (cluster.column(resource), cluster.nodes().filter(|(_, it)| it.ready && !it.unschedulable));
    working.fold([0, 0], |[free, all]: [i64; 2], (id, _)| {
        [free.saturating_add(column.free(id).max(0)), all.saturating_add(column.allocatable[id.index()])]
    })
}

fn status(cluster: &Cluster, group: &PodGroup, refusal: Option<String>) -> BatchStatus {
    let Tally { seated, running, succeeded, failed, .. } = cluster.gangs().tally(&group.meta.key);
    let (known, has_quorum) = (&group.batch_status, seated + succeeded + failed >= group.min_member.max(1));
    let has_pods = cluster.members_of(&group.meta.key).next().is_some();
    let phase = match &refusal {
        Some(_) => "Pending",
        None if !has_pods && (has_quorum || known.phase == "Completed") => "Completed",
        None if has_quorum && (seated > 0 || succeeded >= group.min_member) => "Running",
        None if running > 0 => "Unknown",
        None => "Inqueue",
    };
    let kind = if refusal.is_some() || phase == "Unknown" { "Unschedulable" } else { "Scheduled" };
    let conditions = known.conditions.iter().filter(|it| it.r#type == kind && phase != "Inqueue").cloned().collect();
    let (running, succeeded, failed) = (Some(running), Some(succeeded), Some(failed));
    let mut status = BatchStatus { phase: phase.into(), running, succeeded, failed, conditions };
    match (refusal, phase) {
        (Some(why), _) => status.set(kind, true, "NotEnoughResources", why, cluster.now()),
        (None, "Unknown") => {
            status.set(kind, true, "NotEnoughTasks", "too few members have a node".into(), cluster.now())
        }
        (None, "Inqueue") => {}
        (None, _) => status.set(kind, true, "GangScheduled", String::new(), cluster.now()),
    }
    status
}

/// A count that is left out is 0.
fn is_written(group: &PodGroup, status: &BatchStatus) -> bool {
    let counts = |of: &BatchStatus| [of.running, of.succeeded, of.failed].map(Option::unwrap_or_default);
    let known = &group.batch_status;
    (&known.phase, counts(known), &known.conditions) == (&status.phase, counts(status), &status.conditions)
}
