//! Consolidation: empty nodes, then several nodes into one, then single nodes. Any saving is enough.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::model::Model;
use plimsoll_core::nodes::{Pool, RemovalReason};
use plimsoll_core::object::{Name, POOL_LABEL, TaintEffect};

use super::launch;
use super::solver::{Claim, Offerings, pool, price};
use crate::catalogue;
use crate::cluster::{Cluster, DISRUPTED_TAINT, Machine, MachineId};
use crate::stack::mirror::{blocks, movable_pods, set_taint};

const VALIDATION_TIME: SignedDuration = SignedDuration::from_secs(15);
const NOMINATION_TIME: SignedDuration = SignedDuration::from_secs(20);
const RECONSIDER_AFTER: SignedDuration = SignedDuration::from_mins(5);
const MOST_MERGED: usize = 100;
const DISRUPTED: (&str, TaintEffect) = (DISRUPTED_TAINT, TaintEffect::NoSchedule);

#[derive(Default)]
pub(super) struct Disruption {
    /// The pools from which only empty nodes go.
    unconsolidated_pools: BTreeSet<Name>,
    /// Until when nothing would be found, if nothing changes.
    settled_until: Option<Timestamp>,
    /// Until when each machine is kept for the pending pods that were planned there.
    nominated: BTreeMap<MachineId, Timestamp>,
    /// The candidates that are checked once more at the next step.
    validating: Vec<MachineId>,
    /// The machines that are tainted, each with the name of the replacement that it waits for.
    leaving: BTreeMap<MachineId, Option<Name>>,
}

impl Disruption {
    pub(super) fn new(unconsolidated_pools: BTreeSet<Name>) -> Self {
        Self { unconsolidated_pools, ..Self::default() }
    }

    pub(super) fn note_change(&mut self) {
        self.settled_until = None;
    }

    pub(super) fn nominate(&mut self, machines: Vec<MachineId>, now: Timestamp) {
        self.nominated.extend(machines.into_iter().map(|machine| (machine, now + NOMINATION_TIME)));
    }

    pub(super) fn leaving(&self) -> Vec<MachineId> {
        self.leaving.keys().copied().collect()
    }

    /// Returns how long to wait for the next step, if that is not the usual time.
    pub(super) fn step(
        &mut self,
        model: &mut Model,
        offerings: &mut Offerings,
        cluster: &mut Cluster<'_>,
    ) -> Option<SignedDuration> {
        self.drain(cluster);
        let nominated = self.nominated.len();
        self.nominated.retain(|_, until| cluster.now < *until);
        if self.nominated.len() < nominated || !self.validating.is_empty() {
            self.note_change();
        }
        if self.settled_until.is_some_and(|until| cluster.now < until) {
            return None;
        }
        let chosen = std::mem::take(&mut self.validating);
        if !chosen.is_empty() {
            self.execute(model, offerings, cluster, &chosen);
            return Some(SignedDuration::from_secs(1));
        }
        self.settled_until = Some(cluster.now + RECONSIDER_AFTER);
        self.validating = self.choose(model, offerings, cluster)?;
        Some(VALIDATION_TIME)
    }

    fn drain(&mut self, cluster: &mut Cluster<'_>) {
        self.leaving.retain(|&machine, replacement| {
            if cluster.machines[machine].is_interrupted {
                return false;
            }
            match replacement.as_ref().map(|name| cluster.find_machine(name)) {
                Some(Ok(new)) if !cluster.machines[new].registered => return true,
                Some(Err(_)) => {
                    set_taint(cluster, machine, DISRUPTED, false);
                    return false;
                }
                _ => *replacement = None,
            }
            let pods = movable_pods(cluster, machine).collect_vec();
            pods.iter().for_each(|&pod| _ = cluster.evict(pod));
            if pods.is_empty() {
                cluster.delete_machine(machine);
            }
            !pods.is_empty()
        });
    }

    fn choose(&self, model: &mut Model, offerings: &Offerings, cluster: &Cluster<'_>) -> Option<Vec<MachineId>> {
        let pods = |machine| movable_pods(cluster, machine).count();
        let gain = |id: MachineId| cluster.machines[id].hourly_price / (1 + pods(id)) as f64;
        let candidates = cluster.machines.iter().map(|(id, _)| id).filter(|&id| self.is_candidate(model, cluster, id));
        let (empty, mut others): (Vec<_>, Vec<_>) =
            candidates.sorted_by(|&a, &b| gain(b).total_cmp(&gain(a))).partition(|&id| pods(id) == 0);
        let empty = self.within_budget(cluster, &empty, RemovalReason::Empty);
        if !empty.is_empty() {
            return Some(empty);
        }
        let is_unconsolidated = |machine: &Machine| {
            machine.node.meta.labels.get(POOL_LABEL).is_some_and(|it| self.unconsolidated_pools.contains(it))
        };
        others.retain(|&id| !is_unconsolidated(&cluster.machines[id]));
        let is_allowed = |id| !self.within_budget(cluster, &[id], RemovalReason::Underutilized).is_empty();
        let mut merged = self.within_budget(cluster, &others, RemovalReason::Underutilized);
        let mut passes = |candidates: &[MachineId]| self.test(model, offerings, cluster, candidates).is_some();
        let (mut least, mut most, mut longest) = (2, merged.len().min(MOST_MERGED), 0);
        while least <= most {
            match (least + most) / 2 {
                count if passes(&merged[..count]) => (longest, least) = (count, count + 1),
                count => most = count - 1,
            }
        }
        merged.truncate(longest);
        (longest > 0)
            .then_some(merged)
            .or_else(|| Some(vec![others.into_iter().find(|&id| is_allowed(id) && passes(&[id]))?]))
    }

    fn is_candidate(&self, model: &Model, cluster: &Cluster<'_>, id: MachineId) -> bool {
        cluster
            .machines
            .get(id)
            .is_some_and(|it| it.registered && it.group.is_some() && !it.is_interrupted && !it.is_pinned())
            && !self.leaving.contains_key(&id)
            && !self.nominated.contains_key(&id)
            && !movable_pods(cluster, id).any(|pod| blocks(model, cluster, pod))
    }

    /// Those of the candidates, in their order, that their pools' budgets and their groups' minimums allow.
    fn within_budget(&self, cluster: &Cluster<'_>, candidates: &[MachineId], reason: RemovalReason) -> Vec<MachineId> {
        let (groups, mut going) = (&cluster.scenario.groups, self.leaving());
        let group_of = |id: MachineId| cluster.machines[id].group.map(|group| &groups[group]);
        for &id in candidates {
            let Some((index, group)) = cluster.machines[id].group.zip(group_of(id)) else { continue };
            let is_in_pool = |id: MachineId| group_of(id).is_some_and(|other| pool(other) == pool(group));
            let nodes = cluster.machines.iter().filter(|&(id, machine)| machine.registered && is_in_pool(id)).count();
            let allowed =
                group.pool.as_deref().map_or(nodes.div_ceil(10), |it: &Pool| it.removals_allowed(reason, nodes));
            let from_group = going.iter().filter(|&&other| cluster.machines[other].group == Some(index)).count();
            if going.iter().filter(|&&other| is_in_pool(other)).count() < allowed
                && cluster.group_size(index) as usize > from_group + group.min_size as usize
            {
                going.push(id);
            }
        }
        going.split_off(self.leaving.len())
    }

    /// Whether the candidates' pods fit on the other nodes, with at most one new one that is cheaper; and its claim.
    fn test(
        &self,
        model: &mut Model,
        offerings: &Offerings,
        cluster: &Cluster<'_>,
        candidates: &[MachineId],
    ) -> Option<Option<Claim>> {
        let solution = offerings.solve(model, cluster, &self.leaving(), candidates);
        let claim = solution.claims.into_iter().at_most_one().ok().filter(|_| !solution.is_incomplete)?;
        let Some(mut claim) = claim else { return Some(None) };
        let (groups, machines) = (&cluster.scenario.groups, candidates.iter().map(|&id| &cluster.machines[id]));
        let removed = machines.clone().filter_map(|machine| machine.group).collect_vec();
        let is_spot = |group: &usize| catalogue::is_spot(&groups[*group]);
        // Replacing spot by spot is behind a gate that is off.
        if removed.iter().all(is_spot) && claim.offerings.iter().any(is_spot) {
            return None;
        }
        let same_type = removed.iter().filter(|group| claim.offerings.contains(group)).map(|&it| price(cluster, it));
        let ceiling = same_type.fold(machines.map(|machine| machine.hourly_price).sum(), f64::min);
        claim.offerings.retain(|&group| price(cluster, group) < ceiling - 1e-9);
        (!claim.offerings.is_empty()).then_some(Some(claim))
    }

    fn execute(
        &mut self,
        model: &mut Model,
        offerings: &mut Offerings,
        cluster: &mut Cluster<'_>,
        chosen: &[MachineId],
    ) {
        if !chosen.iter().all(|&id| self.is_candidate(model, cluster, id)) {
            return;
        }
        let is_empty = chosen.iter().all(|&id| movable_pods(cluster, id).next().is_none());
        let replacement = match if is_empty { Some(None) } else { self.test(model, offerings, cluster, chosen) } {
            None => return,
            Some(None) => None,
            Some(Some(claim)) => match launch(offerings, cluster, claim) {
                Some(new) => Some(cluster.machines[new].node.name().clone()),
                None => return,
            },
        };
        for &id in chosen {
            set_taint(cluster, id, DISRUPTED, true);
            self.leaving.insert(id, replacement.clone());
        }
    }
}
