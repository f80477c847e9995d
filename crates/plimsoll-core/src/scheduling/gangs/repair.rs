//! A gang that has lost a member: its slot is kept, its replacement goes first, and failing that it starts over.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use smol_str::format_smolstr;
use std::sync::Arc;

use super::Gang;
use super::admission::terms;
use crate::cluster::SizedPod;
use crate::deadlines::after;
use crate::engine::{Action, Event, Outbox, Reference, Upkeep};
use crate::model::Model;
use crate::object::{FinishedMember, Kind, Meta, ObjectKey, Pod};
use crate::scheduling::holds::Hold;
use crate::scheduling::queue::URGENT;
use crate::scheduling::{Change, Scheduler};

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
        if let Some(since) = since.filter(|_| model.profiles().judge(pod).coscheduling().is_some()) {
            self.queue.rank(pod.key(), since);
        }
    }

    /// Gives all of a gang's pods their place in the queue again.
    pub(in crate::scheduling) fn rank_gang(&mut self, model: &Model, gang: &ObjectKey) {
        let pods = model.cluster().gangs().pods(gang).filter_map(|key| model.cluster().pod(&key));
        pods.filter(|pod| pod.node.is_none()).for_each(|pod| self.rank_member(model, pod));
    }

    /// Follows the removal of a pod, before any other pod has had a turn.
    pub(in crate::scheduling) fn follow_departure(&mut self, model: &mut Model, pod: &SizedPod) {
        let Some(gang) = pod.gang().map(|name| pod.key().sibling(name.clone())) else { return };
        let Some(terms) = terms(model, &gang, pod) else { return };
        let tally = model.cluster().gangs().tally(&gang);
        if tally.members() == tally.assigned() {
            self.waiting.gangs.remove(&gang);
        }
        if missing(model, &gang, pod) == 0 {
            return self.close_vacancies(model, &gang);
        }
        if tally.members() > tally.assigned() {
            self.rank_gang(model, &gang);
        }
        let cluster = model.cluster();
        let node = pod.node.as_ref().and_then(|node| cluster.node_id(node)).filter(|_| !pod.status.preempted);
        let is_held = |other: &Arc<SizedPod>| matches!(self.holds.get(other.key()), Some(hold) if !matches!(hold, Hold::Vacancy(_)));
        if let Some(node) = node.filter(|&node| !cluster.pods_on(node).iter().any(is_held)) {
            // The replacement may not exist yet, so a stand-in keeps the slot. No real name has a slash in it.
            let key = pod.key().sibling(format_smolstr!("{}/vacancy", pod.key().name));
            let meta = Meta { deleted: Some(cluster.now()), ..Meta::named(key) };
            let stand_in = SizedPod::new(Pod { meta, spec: pod.spec.clone(), ..Pod::default() });
            let until = after(cluster.now(), terms.wait);
            self.hold(model, &stand_in, node, Hold::Vacancy(gang), until);
        }
    }

    /// Takes in that a gang's pod has finished or, with `None`, that a finished pod is gone.
    pub(in crate::scheduling) fn observe_finished(
        &mut self,
        model: &mut Model,
        key: &ObjectKey,
        member: Option<FinishedMember>,
    ) {
        match member {
            Some(member) => {
                let gang = key.sibling(member.gang.clone());
                model.cluster_mut().apply(member);
                self.follow_gang(model, &gang);
                self.wake(model, Change::Object(Kind::FinishedMember));
            }
            None => model.cluster_mut().remove(Kind::FinishedMember, key),
        }
    }

    /// Follows a change to a PodGroup, or the news that one of its pods has finished.
    pub(in crate::scheduling) fn follow_gang(&mut self, model: &mut Model, gang: &ObjectKey) {
        self.rank_gang(model, gang);
        let member = model.cluster().gangs().pods(gang).find_map(|key| model.cluster().pod(&key));
        if member.is_none_or(|member| missing(model, gang, member) == 0) {
            self.close_vacancies(model, gang);
        }
    }

    /// The stand-ins that keep slots for a gang.
    pub(super) fn vacancies(&self, gang: &ObjectKey) -> Vec<ObjectKey> {
        self.holds
            .keys()
            .filter(|key| matches!(self.holds.get(key), Some(Hold::Vacancy(of)) if of == gang))
            .cloned()
            .collect()
    }

    fn close_vacancies(&mut self, model: &mut Model, gang: &ObjectKey) {
        self.vacancies(gang).iter().for_each(|key| self.release(model, key));
    }

    /// Evicts the bound part of a gang that could not be completed in time, so that it stops idling on its nodes.
    pub(super) fn requeue_if_overdue(
        &mut self,
        model: &Model,
        outbox: &mut Outbox,
        gang: &Gang,
        deadline: &mut Option<Timestamp>,
        patience: SignedDuration,
    ) {
        let (cluster, now) = (model.cluster(), model.cluster().now());
        let pods = cluster.gangs().pods(&gang.key).filter_map(|key| cluster.pod(&key));
        let bound = pods.filter(|pod| pod.node.is_some() && !pod.is_terminating()).collect_vec();
        let Some(first) = bound.first() else { return *deadline = None };
        if now < *deadline.get_or_insert(after(now, patience)) {
            return;
        }
        *deadline = Some(after(now, patience));
        let note = format!("pod group {} has lacked {} of its members for {patience:#}", gang.key, gang.needed);
        // A pod without a controller would not come back.
        if bound.iter().any(|pod| pod.meta.controller.is_none()) {
            let note = format!("{note}, but is left running because a member has no controller");
            return outbox.push_back(Action::Event(Event::warning(
                Reference::pod(first),
                "GangIncomplete",
                "Scheduling",
                note,
            )));
        }
        for pod in bound {
            let note = format!("{note}, so it is evicted to start again as a whole");
            outbox.push_back(Action::Event(Event::warning(Reference::pod(pod), "GangRequeued", "Evicting", note)));
            outbox.push_back(Action::Upkeep(Upkeep::Requeue(pod.clone())));
        }
    }
}
