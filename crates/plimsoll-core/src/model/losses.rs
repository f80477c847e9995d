//! What is lost with a victim: its work so far, and the gang that cannot go on without it.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use crate::cluster::{Cluster, SizedPod, Tenure};
use crate::object::{ObjectKey, Part};

/// A restart counts as much as an hour of one device's work, as it does for a move.
const RESTART: u64 = 3600;
/// How many cores' work counts as much as one device's.
const CORES: f64 = 16.0;

impl Cluster {
    /// The hours for which a pod has run, if it would have to do them again: it is a job, or a member of a gang.
    pub fn hours_at_stake(&self, pod: &SizedPod) -> f64 {
        let since = pod
            .status
            .started
            .filter(|_| !pod.is_terminating() && (pod.is_job() || self.gang_of_several(pod).is_some()));
        since.map_or(0.0, |since| self.now().duration_since(since).as_secs_f64().max(0.0) / 3600.0)
    }
}

/// Losses in seconds of one device's work, remembered for the length of one search.
#[derive(Default)]
pub(super) struct Losses {
    of_gangs: FxHashMap<ObjectKey, u64>,
}

impl Losses {
    pub(super) fn own(cluster: &Cluster, pod: &SizedPod) -> u64 {
        let size = (pod.devices() as f64).max(pod.requests().cpu.cores() / CORES);
        if pod.is_terminating() { 0 } else { RESTART + (cluster.hours_at_stake(pod) * 3600.0 * size).min(1e12) as u64 }
    }

    /// What would be lost with a pod that still has its seat.
    pub(super) fn with(&mut self, cluster: &Cluster, pod: &SizedPod) -> u64 {
        let Some(gang) = cluster.gangs().broken_by(pod).and_then(|_| cluster.gang_of(pod)) else {
            return Self::own(cluster, pod);
        };
        *self
            .of_gangs
            .entry(gang)
            .or_insert_with_key(|gang| seated(cluster, gang).map(|it| Self::own(cluster, it)).sum())
    }
}

fn seated<'a>(cluster: &'a Cluster, gang: &'a ObjectKey) -> impl Iterator<Item = &'a Arc<SizedPod>> {
    let has_seat = |pod: &SizedPod| cluster.seat(pod.key()).is_some_and(|seat| seat.tenure != Tenure::Held);
    cluster.members_of(gang).filter(move |pod| !pod.is_terminating() && has_seat(pod))
}

/// The members that are left of the gangs which these victims, now off their nodes, have broken.
pub(super) fn stranded<'a>(cluster: &Cluster, victims: impl Iterator<Item = &'a Arc<SizedPod>>) -> Vec<Arc<SizedPod>> {
    let members = victims.filter(|pod| !pod.is_terminating()).filter_map(|pod| Some((cluster.gang_of(pod)?, pod)));
    let mut stranded = Vec::new();
    for (gang, victim) in members.unique_by(|(gang, _)| gang.clone()) {
        let is_short = |part: &Part| {
            let is_needed = part.selector.is_none() && part.has(victim);
            is_needed && seated(cluster, &gang).filter(|pod| part.has(pod)).count() < part.size as usize
        };
        let lacks_role = || cluster.group_of(victim).is_some_and(|group| group.terms.parts.iter().any(is_short));
        if cluster.gangs().is_broken(&gang, victim, 0) || lacks_role() {
            stranded.extend(seated(cluster, &gang).cloned());
        }
    }
    stranded
}
