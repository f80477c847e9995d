//! Returning: a node goes once it has been under-used for ten minutes and its pods fit elsewhere.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::cluster::{NodeSet, SizedPod};
use plimsoll_core::model::Model;
use plimsoll_core::object::{Pod, TaintEffect};

use super::scale_up::seat;
use crate::cluster::{Cluster, Machine, MachineId, Stage};
use crate::scenario::GPU;
use crate::stack::mirror::{blocks, movable_pods, set_taint};
use crate::trace::Usage;

const UNNEEDED_TIME: SignedDuration = SignedDuration::from_mins(10);
const DELAY_AFTER_ADD: SignedDuration = SignedDuration::from_mins(10);
const DELAY_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(3);
const UNREMOVABLE_RECHECK: SignedDuration = SignedDuration::from_mins(5);
const MAX_EVICTION_TIME: SignedDuration = SignedDuration::from_mins(2);
const MAX_REMOVALS: usize = 10;
const GPU_THRESHOLD: f64 = 0.5;
const CANDIDATE: (&str, TaintEffect) = ("DeletionCandidateOfClusterAutoscaler", TaintEffect::PreferNoSchedule);
const DOOMED: (&str, TaintEffect) = ("ToBeDeletedByClusterAutoscaler", TaintEffect::NoSchedule);

pub(super) struct ScaleDown {
    threshold: f64,
    /// With the time since which each has been so.
    unneeded: BTreeMap<MachineId, Timestamp>,
    /// With the time until which each is not looked at again.
    unremovable: BTreeMap<MachineId, Timestamp>,
    /// With the time at which each was tainted.
    removing: BTreeMap<MachineId, Timestamp>,
    paused_until: Timestamp,
}

impl ScaleDown {
    pub(super) fn new(threshold: f64) -> Self {
        let (unneeded, unremovable, removing) = Default::default();
        Self { threshold, unneeded, unremovable, removing, paused_until: Timestamp::MIN }
    }

    pub(super) fn pause_after_purchase(&mut self, now: Timestamp) {
        self.paused_until = now + DELAY_AFTER_ADD;
    }

    /// Evicts from the tainted nodes and deletes those that are empty. One whose evictions stay refused is let go.
    pub(super) fn finish_removals(&mut self, cluster: &mut Cluster<'_>) {
        for known in [&mut self.unneeded, &mut self.unremovable, &mut self.removing] {
            known.retain(|&machine, _| !cluster.machines[machine].is_interrupted);
        }
        self.removing.retain(|&machine, since| {
            let pods = movable_pods(cluster, machine).collect_vec();
            let refused = pods.iter().filter(|&&pod| cluster.evict(pod).is_err()).count();
            let gives_up = refused > 0 && cluster.now >= *since + MAX_EVICTION_TIME;
            if pods.is_empty() {
                cluster.delete_machine(machine);
            } else if gives_up {
                set_taint(cluster, machine, DOOMED, false);
                self.paused_until = self.paused_until.max(cluster.now + DELAY_AFTER_FAILURE);
            }
            !pods.is_empty() && !gives_up
        });
    }

    pub(super) fn scan(&mut self, model: &mut Model, cluster: &mut Cluster<'_>, changed: bool, may_remove: bool) {
        let (now, known) = (cluster.now, self.unremovable.len());
        self.unremovable.retain(|_, until| now < *until);
        if changed || self.unremovable.len() < known {
            self.find_unneeded(model, cluster);
        }
        if !may_remove || now < self.paused_until {
            return;
        }
        let ripe =
            self.unneeded.iter().filter(|(_, since)| now >= **since + UNNEEDED_TIME).map(|(&machine, _)| machine);
        for machine in ripe.collect_vec() {
            let needs_drain = |machine| movable_pods(cluster, machine).next().is_some();
            let second_drain = needs_drain(machine) && self.removing.keys().any(|&other| needs_drain(other));
            if !second_drain && self.removing.len() < MAX_REMOVALS && self.is_above_minimum(cluster, machine) {
                self.unneeded.remove(&machine);
                self.removing.insert(machine, now);
                set_taint(cluster, machine, CANDIDATE, false);
                set_taint(cluster, machine, DOOMED, true);
            }
        }
    }

    fn is_above_minimum(&self, cluster: &Cluster<'_>, machine: MachineId) -> bool {
        cluster.machines[machine].group.is_some_and(|group| {
            let leaving = self.removing.keys().filter(|&&other| cluster.machines[other].group == Some(group)).count();
            cluster.group_size(group) - leaving as u32 > cluster.scenario.groups[group].min_size
        })
    }

    /// Moves the pods of one candidate after another in a single trial, so that no room is counted twice.
    fn find_unneeded(&mut self, model: &mut Model, cluster: &mut Cluster<'_>) {
        let is_open = |id| !self.removing.contains_key(id) && !self.unremovable.contains_key(id);
        let candidates = cluster.machines.iter().filter(|(_, machine)| self.is_underused(cluster, machine));
        let candidates = candidates.map(|(id, _)| id).collect_vec();
        // Empty nodes come first, then those that were unneeded already.
        let order = |id: &MachineId| (movable_pods(cluster, *id).next().is_some(), !self.unneeded.contains_key(id));
        let candidates = candidates.iter().filter(|id| is_open(*id)).copied().sorted_by_key(order);
        let (unneeded, needed): (Vec<_>, Vec<_>) = model.trial(|model| {
            let mut staying = model.cluster().node_set().clone();
            self.removing.keys().for_each(|&machine| _ = vacate(model, cluster, machine, &mut staying));
            candidates.partition(|&machine| {
                !movable_pods(cluster, machine).any(|pod| blocks(model, cluster, pod))
                    && vacate(model, cluster, machine, &mut staying)
            })
        });
        let now = cluster.now;
        self.unremovable.extend(needed.into_iter().map(|machine| (machine, now + UNREMOVABLE_RECHECK)));
        let mut before = std::mem::take(&mut self.unneeded);
        for machine in unneeded {
            self.unneeded.insert(machine, before.remove(&machine).unwrap_or(now));
            set_taint(cluster, machine, CANDIDATE, true);
        }
        before.into_keys().for_each(|machine| set_taint(cluster, machine, CANDIDATE, false));
    }

    fn is_underused(&self, cluster: &Cluster<'_>, machine: &Machine) -> bool {
        let pods = machine.pods.iter().map(|&pod| cluster.pods[pod].envelope);
        let is_underused = match machine.node.allocatable.get(GPU) {
            0 => {
                let requested = pods.fold(Usage::default(), |sum, pod| sum + pod.request);
                let bar = machine.allocatable * self.threshold;
                requested.cpu_cores < bar.cpu_cores && requested.memory_bytes < bar.memory_bytes
            }
            gpus => pods.map(|pod| pod.gpus).sum::<f64>() < gpus as f64 * GPU_THRESHOLD,
        };
        is_underused && machine.registered && machine.group.is_some() && !machine.is_pinned() && !machine.is_interrupted
    }
}

/// Seats all of a machine's pods on the other nodes that are `staying` and takes it out of those, or does nothing.
fn vacate(model: &mut Model, cluster: &Cluster<'_>, machine: MachineId, staying: &mut NodeSet) -> bool {
    let Some(node) = model.cluster().node_id(cluster.machines[machine].node.name()) else { return false };
    let stays = |pod: &Pod| {
        let pod = cluster.find_pod(pod.key()).map(|pod| &cluster.pods[pod]);
        !pod.is_ok_and(|pod| pod.stage != Stage::Terminating && !cluster.apps[pod.app].is_daemon())
    };
    let pods = model.cluster().pods_on(node).iter().filter(|pod| !stays(pod)).cloned().collect_vec();
    staying.set(node, false);
    let moved = model.all_or_nothing(|model| {
        pods.iter().for_each(|pod| _ = model.cluster_mut().unplace(pod.key()));
        let all_fit = pods.iter().all(|pod| {
            let unbound = Pod { node: None, ..Pod::clone(pod) };
            seat(model, &SizedPod::new(unbound), staying)
        });
        all_fit.then_some(()).ok_or(())
    });
    staying.set(node, moved.is_err());
    moved.is_ok()
}
