//! A gang that has lost a member: its slot is kept, its replacement goes first, and failing that it starts over.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

use super::admission::terms;
use crate::cluster::SizedPod;
use crate::deadlines::after;
use crate::event::{Event, Reference};
use crate::model::Model;
use crate::moves::{Origin, Policy, Purpose, placeholder_key};
use crate::object::{Meta, ObjectKey, Pod, PodSpec, Queueing};
use crate::scheduling::Context;
use crate::scheduling::queue::{URGENT, lane};
use crate::scheduling::{Gang, Scheduler};

/// How many members a gang that is partly bound lacks.
fn missing(model: &Model, gang: &ObjectKey, member: &Pod) -> u32 {
    let (gangs, tally) = (model.cluster().gangs(), model.cluster().gangs().tally(gang));
    if tally.seated == 0 { 0 } else { gangs.quorum(gang, member).unwrap_or(0).saturating_sub(tally.assigned()) }
}

impl Scheduler {
    /// Gives a new pod its gang's place in the queue.
    pub(in crate::scheduling) fn rank_member(&mut self, model: &Model, pod: &Pod) {
        let Some(gang) = pod.gang().map(|name| pod.key().sibling(name.clone())) else { return };
        let is_untried = !self.waiting.gangs.contains_key(&gang);
        let created = model.cluster().gangs().group(&gang).and_then(|group| group.meta.created).filter(|_| is_untried);
        let since = if missing(model, &gang, pod) > 0 { Some(URGENT) } else { created };
        if let Some(since) = since.filter(|_| model.profiles().judge(pod).gang_settings(pod).is_some()) {
            self.queue.rank(pod.key(), since);
        }
    }

    /// Gives all of a gang's pods their place in the queue again.
    pub(in crate::scheduling) fn rank_gang(&mut self, model: &Model, gang: &ObjectKey) {
        let pods = model.cluster().gangs().pods(gang).filter_map(|key| model.cluster().pod(&key));
        pods.filter(|pod| pod.node.is_none()).for_each(|pod| self.rank_member(model, pod));
    }

    /// Follows the removal of a pod, before any other pod has had a turn.
    pub(in crate::scheduling) fn follow_departure(&mut self, cx: &mut Context, pod: &SizedPod) {
        let Some(gang) = pod.gang().map(|name| pod.key().sibling(name.clone())) else { return };
        let Some(terms) = terms(cx.model, &gang, pod) else { return };
        let tally = cx.model.cluster().gangs().tally(&gang);
        if tally.members() == tally.assigned() {
            self.waiting.gangs.remove(&gang);
        }
        if missing(cx.model, &gang, pod) == 0 {
            return self.close_vacancies(cx, &gang);
        }
        if tally.members() > tally.assigned() {
            self.rank_gang(cx.model, &gang);
        }
        let cluster = cx.model.cluster();
        let node = pod.node.as_ref().and_then(|node| cluster.node_id(node)).filter(|_| !pod.status.preempted);
        let is_held = |other: &Arc<SizedPod>| matches!(cx.moves.reservations.origin(other.key()), Some(hold) if !hold.has_placeholder());
        if let Some(node) = node.filter(|&node| !cluster.pods_on(node).iter().any(is_held)) {
            // The replacement may not exist yet, so a placeholder keeps the slot, and its share of the quota.
            let key = pod.key().sibling(placeholder_key(pod.key()).name);
            let meta = Meta { deleted: Some(cluster.now()), ..Meta::named(key) };
            let named = cluster.group_of(pod).and_then(|group| group.terms.queue.clone()).map(Queueing::Named);
            let queueing = named.filter(|_| pod.spec.queueing != Queueing::Kueue).unwrap_or(pod.spec.queueing.clone());
            let spec = Arc::new(PodSpec { membership: None, queueing, ..PodSpec::clone(&pod.spec) });
            let placeholder = SizedPod::new(Pod { meta, spec, ..Pod::default() });
            let until = after(cluster.now(), terms.wait);
            cx.moves.reservations.hold(cx.model, &placeholder, node, Origin::Vacancy(gang), until);
        }
    }

    /// Follows a change to a PodGroup, or the news that one of its pods has finished.
    pub(in crate::scheduling) fn follow_gang(&mut self, cx: &mut Context, gang: &ObjectKey) {
        self.rank_gang(cx.model, gang);
        cx.model.cluster().members_of(gang).for_each(|pod| self.queue.assign(pod.key(), lane(cx.model, pod)));
        let member = cx.model.cluster().gangs().pods(gang).find_map(|key| cx.model.cluster().pod(&key));
        if member.is_none_or(|member| missing(cx.model, gang, member) == 0) {
            self.close_vacancies(cx, gang);
        }
    }

    fn close_vacancies(&mut self, cx: &mut Context, gang: &ObjectKey) {
        vacancies(cx, gang).iter().for_each(|key| self.release(cx, key));
    }

    /// Evicts the bound part of a gang that could not be completed in time, so that it stops idling on its nodes.
    pub(super) fn requeue_if_overdue(
        &mut self,
        cx: &mut Context,
        gang: &Gang,
        deadline: &mut Option<Timestamp>,
        patience: SignedDuration,
    ) {
        let (cluster, now) = (cx.model.cluster(), cx.model.cluster().now());
        let pods = cluster.gangs().pods(&gang.key).filter_map(|key| cluster.pod(&key));
        let bound = pods.filter(|pod| pod.node.is_some() && !pod.is_terminating()).collect_vec();
        let Some(first) = bound.first().filter(|_| !gang.has_started) else { return *deadline = None };
        if now < *deadline.get_or_insert(after(now, patience)) {
            return;
        }
        *deadline = Some(after(now, patience));
        let note = format!("pod group {} has lacked {} of its members for {patience:#}", gang.key, gang.needed);
        if let Some((pod, why)) = bound.iter().find_map(|pod| Some((pod, Policy::may_requeue(pod, cluster).err()?))) {
            let note = format!("{note}, but is left running because pod {} {why}", pod.key());
            return cx.outbox.tell(Event::warning(Reference::pod(first), "GangIncomplete", "Scheduling", note));
        }
        for pod in bound {
            let note = format!("{note}, so it is evicted to start again as a whole");
            cx.outbox.tell(Event::warning(Reference::pod(pod), "GangRequeued", "Evicting", note));
            cx.moves.dismiss(pod, Purpose::Requeue);
        }
    }
}

/// The placeholders that keep slots for a gang.
pub(super) fn vacancies(cx: &Context, gang: &ObjectKey) -> Vec<ObjectKey> {
    cx.moves.reservations.keys(|origin| matches!(origin, Origin::Vacancy(of) if of == gang))
}
