//! A pod does not displace others, and a gang does not start, to borrow room that its owner would take back at once.
//!
//! Otherwise two quotas could evict each other's pods for ever: each owner reclaims, and is then displaced by a more
//! important pod of its own namespace, which borrows.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::{fmt, sync::Arc};

use super::Scheduler;
use super::plugins::CapacityScheduling;
use crate::cluster::{SizedPod, Tenure};
use crate::model::gang::Means;
use crate::model::{Model, Placement};
use crate::object::ObjectKey;
use crate::scheduling::Context;

/// How many different waiting pods are tried as the owner.
const MOST_TRIED: usize = 32;

/// A waiting pod whose queue has the better claim. Prints as a message for the pod that gives way to it.
#[derive(Clone, Debug)]
pub(super) struct Owner(ObjectKey);

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the only room is borrowed, and pod {} would reclaim it for its queue.", self.0)
    }
}

impl Scheduler {
    /// A pod that would preempt one of these as soon as they had taken their placements, and the room held for `displaced`.
    pub(super) fn owner_of(
        &self,
        model: &mut Model,
        placements: &[Placement],
        displaced: &[ObjectKey],
    ) -> Option<Owner> {
        let first = &placements.first()?.pod;
        let own = model.cluster().queue_of(first)?.key.clone();
        model.profiles().judge(first).plugin::<CapacityScheduling>()?;
        // Free room is not left idle for a pod that has had its turn and could not use it.
        let is_free = displaced.is_empty() && placements.iter().all(|placement| placement.victims.is_empty());
        model.trial(|model| {
            model.unplace_all(displaced);
            model.vacate(placements);
            placements.iter().for_each(|placement| model.place(&placement.pod, placement.node, Tenure::Assumed));
            let (cluster, queues) = (model.cluster(), model.cluster().queues());
            if !placements.iter().any(|it| queues.get(&own).is_some_and(|own| cluster.borrows(own, &it.pod))) {
                return None;
            }
            let has_claim = |pod: &&Arc<SizedPod>| {
                let queue = cluster.queue_of(pod).filter(|queue| queue.key != own);
                queue.is_some_and(|queue| !queue.is_quota() || queues.stays_within(queue, pod.charges()))
            };
            let owners = (self.queue.waiting())
                .filter(|key| !(is_free && self.queue.is_parked(key)) && cluster.seat(key).is_none())
                .filter_map(|key| cluster.pod(key))
                .filter(has_claim)
                .unique_by(|&pod| (&pod.key().namespace, pod.gang(), Arc::as_ptr(&pod.spec)));
            let owners = owners.take(MOST_TRIED).cloned().collect_vec();
            owners.iter().find(|owner| model.would_reclaim(owner, placements)).map(|owner| Owner(owner.key().clone()))
        })
    }

    /// Sets a pod aside until the owner has had its turn or, if it has had one, until a pod leaves.
    pub(super) fn give_way(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, owner: &Owner) {
        self.park_behind(cx, pod, vec![CapacityScheduling::NAME], owner.to_string());
        if !self.queue.is_parked(&owner.0) {
            self.queue.wake(pod.key());
        }
    }
}

impl Model {
    fn would_reclaim(&mut self, owner: &SizedPod, placements: &[Placement]) -> bool {
        let victims = match self.gang(owner) {
            Some(gang) => {
                let theirs = self.placements(&gang, Means::Preemption).unwrap_or_default();
                theirs.into_iter().flat_map(|placement| placement.victims).collect()
            }
            None if self.choose(owner).is_some() => return false,
            None => {
                let diagnosis = self.diagnose(owner, &placements.iter().map(|placement| placement.node).collect());
                self.preemption(owner, &diagnosis).map(|preemption| preemption.victims).unwrap_or_default()
            }
        };
        let victims: FxHashSet<_> = victims.iter().map(|victim| victim.key()).collect();
        placements.iter().any(|placement| victims.contains(placement.pod.key()))
    }
}
