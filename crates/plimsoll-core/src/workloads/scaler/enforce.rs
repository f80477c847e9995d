//! Bringing a scaler's pods to the size that it decided on: in place if possible, and otherwise by other means.

use std::sync::Arc;

use super::kills::Exhausted;
use super::urgency::{Urgency, misfit};
use super::{Round, Scaler};
use crate::moves::Misfit;
use crate::object::Pod;
use crate::object::scaler_spec::{Pattern, ScalerSpec};
use crate::workloads::autoscalers::Peers;
use crate::workloads::clock::{Seconds, since};
use crate::workloads::conform::{Bounds, Want, is_resizable};
use crate::workloads::context::Context;
use crate::workloads::owners::{objection, owners_of, revision};
use crate::workloads::report::Limit;
use crate::workloads::resizer::{Obstacle, ResizeState, Resizer, Sizing, was_killed};
use crate::workloads::situation::{Decision, Situation};
use crate::workloads::target::{self, Target};

impl Scaler {
    /// Acts on one pod between rounds: a new one gets its size, and one that was killed gets more memory.
    pub(in crate::workloads) fn observe_pod(
        &mut self,
        cx: &mut Context,
        resizer: &mut Resizer,
        peers: &Peers,
        pod: &Pod,
        is_new: bool,
        placed_elsewhere: bool,
    ) {
        let Some(spec) = self.spec.clone().ok().filter(|spec| spec.mode.resizes()) else { return };
        let (now, workload) = (cx.now(), target::workload(cx.model.cluster(), &self.meta.key, &spec));
        let is_gone = workload.is_none() && spec.target.workload_kind().is_some();
        let is_frozen = cx.model.cluster().catalog().is_frozen(&self.meta.key.namespace);
        if is_gone || is_frozen || !is_resizable(&pod.spec) || objection(&owners_of(cx.model.cluster(), pod)).is_some()
        {
            return;
        }
        let (replicas, template) = (workload.map_or(1, |it| it.replicas), workload.and_then(target::template).cloned());
        let is_of_a_rollout = self.rolling_out
            || workload.is_some_and(target::is_updating)
            || self.revision.as_ref().zip(revision(pod)).is_some_and(|(known, own)| known != own);
        // A new revision's pod that Plimsoll holds back starts at its siblings' size. Any other may be running by now.
        let is_held = pod.node.is_none() && !placed_elsewhere && cx.model.profiles().serves(pod);
        if was_killed(pod, now) {
            self.learner.track(now, &pod.spec);
        }
        let exhausted = self.answer_kills(cx, pod, replicas);
        let is_killed = exhausted.is_some();
        let is_replaceable = spec.target.pattern() == Pattern::Replicas;
        let is_looping = is_replaceable && self.outlasts_its_resizes(now, pod);
        let Some(decision) = self.decision.filter(|_| is_killed || is_new || is_looping) else { return };
        let (ranges, original) = (self.limit_ranges(cx), resizer.original(pod));
        let ranges: Vec<_> = ranges.iter().collect();
        let bounds = self.bounds(&spec, &ranges, &pod.spec, &original);
        if is_killed {
            self.step(now, &spec, peers, &[], &pod.spec, Bounds { may_shrink: false, ..bounds });
        }
        let mut wants = self.steps.given.clone();
        peers.leave_alone(&mut wants, &pod.spec);
        let wants = self.wants_of(cx, &spec, pod, &wants, decision).unwrap_or(wants);
        let bounds = Bounds { may_shrink: is_new && (is_held || !is_of_a_rollout), ..bounds };
        let may_leave = exhausted == Some(Exhausted::Node) && is_replaceable;
        if may_leave && self.leave_full_node(cx, pod, bounds.conform(&wants, &pod.spec).spec) {
            return;
        }
        if is_looping && self.replace_killed(cx, pod) {
            return;
        }
        let sizing = Sizing { now, wants: &wants, bounds, template: template.as_deref(), at_size: None };
        self.with_resize_state(pod, |state| resizer.resize(cx, pod, sizing, state));
    }

    /// What one pod is to have, if that is not `given`, as its siblings are.
    fn wants_of(
        &self,
        cx: &Context,
        spec: &ScalerSpec,
        pod: &Pod,
        given: &[Want],
        decision: Decision,
    ) -> Option<Vec<Want>> {
        if spec.target.pattern() == Pattern::PerNode {
            return Some(self.per_node.wants(cx.now(), pod, given));
        }
        (decision.carried_by.is_some() && !is_staying(cx, pod)).then(|| decision.eventual(given))
    }

    pub(in crate::workloads) fn resize_refused(&mut self, now: Seconds, pod: &Pod, message: String) {
        self.with_resize_state(pod, |state| state.refused_at = Some(now));
        self.refusal = Some((now, message));
    }

    /// Resizes every pod, tries one remedy for the pod that is worst off, and returns what stands in the way.
    pub(super) fn enforce(
        &mut self,
        cx: &mut Context,
        round: &mut Round,
        situation: &Situation,
        target: &Target,
        sizing: Sizing,
        decision: &mut Decision,
    ) -> Option<Limit> {
        self.resize_states
            .retain(|name, (uid, _)| target.pods.iter().any(|pod| pod.key().name == *name && pod.meta.uid == *uid));
        self.unhindered = true;
        let is_whole = target.pods.iter().all(|pod| is_staying(cx, pod));
        let may_scale_out = is_whole && decision.replicas < situation.max_replicas;
        let (mut limit, mut worst) = (None, None::<(Urgency, Misfit)>);
        for pod in &target.pods {
            let own = self.wants_of(cx, situation.spec, pod, sizing.wants, *decision);
            let is_done = own.is_none()
                && sizing.at_size.is_some_and(|spec| Arc::ptr_eq(spec, &pod.spec))
                && pod.status.resize.is_none()
                && pod.status.ready_since.is_some();
            if (is_done && self.resize_states.is_empty()) || !is_resizable(&pod.spec) {
                continue;
            }
            let original = round.resizer.original(pod);
            // A pod that waits for a node is not running, and may get one by being smaller.
            let may_shrink = sizing.bounds.may_shrink || pod.node.is_none();
            let bounds = Bounds { original: &original, may_shrink, ..sizing.bounds };
            let sizing = Sizing { wants: own.as_deref().unwrap_or(sizing.wants), bounds, ..sizing };
            let progress = self.with_resize_state(pod, |state| {
                let progress = round.resizer.resize(cx, pod, sizing, state);
                let misfit = misfit(cx, round.usage, pod, progress, sizing, may_scale_out, state);
                misfit.map(|misfit| (state.missized_since, misfit))
            });
            let Some((began, (urgency, by, misfit))) = progress else { continue };
            self.unhindered = false;
            if let Obstacle::Quota(name) = &by {
                limit = Some(Limit::Quota(name.clone()));
            } else if began.is_some_and(|began| since(began, sizing.now) >= urgency.patience())
                && worst.as_ref().is_none_or(|(known, _)| urgency < *known)
            {
                worst = Some((urgency, misfit));
            }
        }
        let remedied = worst.map(|(urgency, misfit)| self.remedy(cx, situation, target, (urgency, misfit), decision));
        remedied.and_then(Result::err).or(limit)
    }

    /// Only pods with which something has gone wrong take up memory.
    pub(super) fn with_resize_state<T>(&mut self, pod: &Pod, work: impl FnOnce(&mut ResizeState) -> T) -> T {
        let known = self.resize_states.remove(&pod.key().name).filter(|(uid, _)| *uid == pod.meta.uid);
        let mut state = known.map(|(_, state)| state).unwrap_or_default();
        let outcome = work(&mut state);
        if state != ResizeState::default() {
            self.resize_states.insert(pod.key().name.clone(), (pod.meta.uid.clone(), state));
        }
        outcome
    }
}

/// Whether a pod is ready, and not about to be evicted.
fn is_staying(cx: &Context, pod: &Pod) -> bool {
    pod.status.ready_since.is_some() && !is_drained(cx, pod)
}

/// Whether a pod's node is being emptied.
pub(super) fn is_drained(cx: &Context, pod: &Pod) -> bool {
    let cluster = cx.model.cluster();
    cluster.node_of(pod).is_some_and(|node| node.is_leaving())
}
