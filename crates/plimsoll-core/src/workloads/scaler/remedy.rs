//! For a pod that cannot get its size where it is: price the remedies, and take or propose the best.

use std::sync::Arc;

use super::Scaler;
use super::urgency::Urgency;
use crate::cluster::SizedPod;
use crate::event::Severity;
use crate::moves::{Choice, Misfit, Purpose, Remedy};
use crate::object::per_resource::{Resource, requests};
use crate::object::scaler_spec::{Mode, Pattern};
use crate::object::{Pod, PodSpec};
use crate::quantity::Quantity;
use crate::tuning::moves::{BETWEEN_REMEDIES, NEAR_ENOUGH};
use crate::workloads::clock::since;
use crate::workloads::context::Context;
use crate::workloads::report::{Limit, event};
use crate::workloads::resizer::{Resizer, room_on};
use crate::workloads::situation::{Decision, Situation};
use crate::workloads::target::Target;

impl Scaler {
    /// Adds a replica, or proposes a move or a purchase. Otherwise it says what stands in the way.
    pub(super) fn remedy(
        &mut self,
        cx: &mut Context,
        situation: &Situation,
        target: &Target,
        (urgency, misfit): (Urgency, Misfit),
        decision: &mut Decision,
    ) -> Result<(), Limit> {
        // A daemon cannot leave its node, and a run would lose its work.
        if situation.spec.target.pattern() != Pattern::Replicas {
            return Err(Limit::Unmovable);
        }
        let is_ready = |pod: &Arc<SizedPod>| pod.status.ready_since.is_some();
        let is_whole = target.pods.len() == target.replicas as usize && target.pods.iter().all(is_ready);
        let is_steady =
            !target.rolling_out && decision.replicas == target.replicas && (is_whole || !is_ready(&misfit.pod));
        // A namespace gets its scalers all at once, and the neighbours' first steps down usually make the room.
        let is_new = self.meta.created.is_some_and(|at| since(at.as_second(), situation.now) < BETWEEN_REMEDIES);
        if !is_steady
            || (is_new && !situation.spec.decides_replicas())
            || since(self.escalated, situation.now) < BETWEEN_REMEDIES
        {
            return Ok(());
        }
        let may_add_replica = lacks_only_cpu(&misfit) && is_whole && decision.replicas < situation.max_replicas;
        let choice = cx.moves.choose(cx.model, misfit, may_add_replica);
        self.lacks_room_for = choice.wants_node().cloned();
        match choice.best() {
            Some(Remedy::AddReplica) => {
                decision.replicas += 1;
                self.note_remedy(cx, &choice, "AddedReplica");
            }
            Some(Remedy::Restart) => self.restart(cx, &choice),
            Some(Remedy::BuyNode) => return Err(Limit::AwaitsNode(choice.to_string())),
            Some(_) => {
                cx.moves.budget.allows_resize(cx.time(), cx.cluster().bound_pods()).map_err(Limit::DisruptionBudget)?;
                self.proposal = Some((urgency, choice));
            }
            None if self.lacks_room_for.is_some() => return Err(Limit::NoRoom),
            None => return Err(Limit::Unmovable),
        }
        Ok(())
    }

    /// Takes a pod that is down off the node that has run out of memory, and says whether it could. A larger request there
    /// would only have the kernel kill a neighbour next.
    pub(super) fn leave_full_node(&mut self, cx: &mut Context, pod: &Pod, wanted: PodSpec) -> bool {
        let is_due = pod.status.ready_since.is_none() && since(self.left_full_node, cx.now()) >= BETWEEN_REMEDIES;
        let node = pod.node.as_ref().and_then(|name| cx.cluster().node_id(name)).filter(|_| is_due);
        let Some((node, pod)) = node.zip(cx.cluster().pod(pod.key()).cloned()) else { return false };
        let choice = cx.moves.choose(cx.model, Misfit { pod, node, wanted, lacks_room: true }, false);
        match choice.best() {
            Some(Remedy::Restart) => self.restart(cx, &choice),
            Some(Remedy::MoveIt(_)) if cx.moves.accept(cx.model, &self.meta.key, &choice) => {
                self.note_remedy(cx, &choice, "Moved");
            }
            _ => return false,
        }
        self.left_full_node = cx.now();
        true
    }

    fn restart(&mut self, cx: &mut Context, choice: &Choice) {
        cx.moves.dismiss(&choice.misfit.pod, Purpose::Resize(self.meta.key.clone()));
        self.note_remedy(cx, choice, "Moved");
    }

    /// Makes the move that it proposed, if better proposals have left the room and the budget for it.
    pub(in crate::workloads) fn make_move(&mut self, cx: &mut Context, resizer: &mut Resizer, choice: &Choice) {
        match choice.best() {
            _ if !cx.moves.accept(cx.model, &self.meta.key, choice) => {}
            Some(Remedy::MoveNeighbour(..)) => {
                // The kubelet defers this until the neighbour is gone, and until then every scheduler counts it.
                resizer.send(cx, &choice.misfit.pod, choice.misfit.wanted.clone());
                self.note_remedy(cx, choice, "MadeRoom");
            }
            _ => self.note_remedy(cx, choice, "Moved"),
        }
    }

    fn note_remedy(&mut self, cx: &mut Context, choice: &Choice, reason: &'static str) {
        let note = format!("{} cannot get its size in place: {choice}", choice.pod.name);
        cx.outbox.tell(event(&self.meta, Severity::Normal, reason, note));
        self.escalated = cx.now();
        self.with_resize_state(&choice.misfit.pod, |state| state.missized_since = None);
    }

    /// The choice for the first pod that has no room for what the scaler's status recommends.
    pub(in crate::workloads) fn foresee(&self, cx: &mut Context, pods: &[Arc<SizedPod>]) -> Option<Choice> {
        let spec =
            self.spec.as_ref().ok().filter(|it| it.mode.resizes() && it.target.pattern() == Pattern::Replicas)?;
        let recommended = &self.reporter.written.recommendation.as_ref()?.containers;
        let misfit = |pod: &Arc<SizedPod>| {
            let (node, mut wanted) = (cx.cluster().node_id(pod.node.as_ref()?)?, PodSpec::clone(&pod.spec));
            for (name, size) in recommended {
                let container = wanted.containers.iter_mut().find(|it| it.name == *name);
                container?.resources.requests.merge(&size.requests, Quantity::max);
            }
            let (has, wants, room) = (requests(&pod.spec), requests(&wanted), room_on(node, cx.model, pod));
            let lacks_room = Resource::ALL.into_iter().any(|it| wants[it] > room[it].max(has[it] / NEAR_ENOUGH));
            lacks_room.then(|| Misfit { pod: pod.clone(), node, wanted, lacks_room })
        };
        let misfit = pods.iter().filter_map(misfit).min_by(|a, b| a.pod.key().cmp(b.pod.key()))?;
        let may_add_replica =
            lacks_only_cpu(&misfit) && spec.mode == Mode::Auto && pods.len() < spec.max_replicas as usize;
        Some(cx.moves.choose(cx.model, misfit, may_add_replica))
    }
}

/// Replicas share a workload's CPU, but each needs all of its memory.
fn lacks_only_cpu(misfit: &Misfit) -> bool {
    misfit.lacks_room && requests(&misfit.pod.spec).memory >= NEAR_ENOUGH * requests(&misfit.wanted).memory
}
