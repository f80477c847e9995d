//! Whose held room a pod may take.

use super::{Context, Scheduler};
use crate::cluster::SizedPod;
use crate::moves::Origin;
use crate::object::{ObjectKey, Queueing};

impl Scheduler {
    /// Takes the room that was held for these pods, and gives them another turn.
    pub(super) fn displace(&mut self, cx: &mut Context, pods: &[ObjectKey]) {
        for key in pods {
            self.release(cx, key);
            self.queue.hurry(key);
        }
    }

    /// The pods whose held room this one may take. Priority counts for nothing against another queue's guarantee.
    pub(super) fn lesser_holds(&self, cx: &Context, pod: &SizedPod) -> Vec<ObjectKey> {
        let (cluster, reservations) = (cx.cluster(), &cx.moves.reservations);
        let own = cluster.queue_of(pod);
        // For a pod of another queue: whether it borrows.
        let borrows = |key: &ObjectKey| {
            let theirs = cluster.pod(key)?;
            let queue = cluster.queue_of(theirs).filter(|queue| own.is_some_and(|own| own.key != queue.key))?;
            Some(cluster.borrows(queue, theirs))
        };
        let mut lesser: Vec<_> =
            reservations.below(pod.priority()).filter(|key| borrows(key) != Some(false)).cloned().collect();
        if self.earmarks.is_empty() {
            return lesser;
        }
        let is_owner = own.is_some_and(|own| cluster.queues().guarantees(own, pod.charges()));
        for (key, is_junior) in self.earmarks.of_others(cluster, pod) {
            // Kueue cannot see held room, and starts a job over if the pods that it has admitted do not run.
            let yields = pod.spec.queueing == Queueing::Kueue
                || (is_owner && borrows(key) == Some(true))
                || (is_junior && borrows(key) != Some(false));
            if yields && matches!(reservations.origin(key), Some(Origin::Earmark)) && !lesser.contains(key) {
                lesser.push(key.clone());
            }
        }
        lesser
    }
}
