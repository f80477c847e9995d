//! Bringing a scaler's pods to the size that it decided on: in place if possible, and otherwise by other means.

use std::sync::Arc;

use super::urgency::{NEAR_ENOUGH, Prospects, Urgency, misfit};
use super::{Round, Scaler};
use crate::cluster::SizedPod;
use crate::object::Pod;
use crate::object::per_resource::requests;
use crate::workloads::clock::{MINUTE, Seconds, since};
use crate::workloads::conform::is_resizable;
use crate::workloads::context::Context;
use crate::workloads::moves::Misfit;
use crate::workloads::report::Limit;
use crate::workloads::resizer::{Obstacle, ResizeState, Resizer, Sizing, was_killed};
use crate::workloads::situation::{Decision, Situation};
use crate::workloads::target::Target;

/// The time for one remedy to work before the next is tried.
const BETWEEN_REMEDIES: Seconds = 3 * MINUTE;

impl Scaler {
    /// Acts on one pod between rounds: a new one gets its size, and one that was killed gets more memory.
    pub(in crate::workloads) fn observe_pod(
        &mut self,
        cx: &mut Context,
        resizer: &mut Resizer,
        pod: &Pod,
        is_new: bool,
    ) {
        let Some(spec) = self.spec.clone().ok().filter(|spec| spec.mode.resizes()) else {
            return;
        };
        let key = self.meta.key.sibling(spec.target.name.clone());
        let workload = spec.target.resizable_kind().and_then(|kind| cx.model.cluster().catalog().workload(kind, &key));
        let Some((replicas, template)) = workload.map(|it| (it.replicas, it.template.spec.clone())) else { return };
        if !is_resizable(&pod.spec) {
            return;
        }
        if was_killed(pod, cx.now()) {
            self.learner.track(cx.now(), &pod.spec, Some(&template));
        }
        if (self.answer_kills(cx, pod, replicas) || is_new)
            && let Some(decision) = self.decision
        {
            let ranges = self.limit_ranges(cx);
            let ranges: Vec<_> = ranges.iter().collect();
            let wants = if is_staying(cx, pod) { self.learner.wants() } else { self.learner.eventual_wants(decision) };
            let bounds = self.bounds(&spec, &ranges, &pod.spec);
            let sizing = Sizing {
                now: cx.now(),
                wants: &wants,
                bounds,
                template: Some(&template),
                at_size: None,
                may_shrink: true,
            };
            self.with_resize_state(pod, |state| resizer.resize(cx, pod, sizing, state));
        }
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
        let prospects = Prospects {
            busiest: self.busiest.at(sizing.now),
            may_scale_out: is_whole && decision.replicas < situation.max_replicas,
        };
        let (mut limit, mut worst) = (None, None::<(Urgency, Misfit)>);
        let eventual = decision.carried_by.map(|_| self.learner.eventual_wants(*decision));
        for pod in &target.pods {
            let eventual = eventual.as_deref().filter(|_| !is_staying(cx, pod));
            let sizing = eventual.map_or(sizing, |wants| Sizing { wants, at_size: None, ..sizing });
            let is_done =
                sizing.at_size.is_some_and(|spec| Arc::ptr_eq(spec, &pod.spec)) && pod.status.resize.is_none();
            if (is_done && self.resize_states.is_empty()) || !is_resizable(&pod.spec) {
                continue;
            }
            let progress = self.with_resize_state(pod, |state| {
                let progress = round.resizer.resize(cx, pod, sizing, state);
                let misfit = misfit(cx, round.usage, pod, progress, sizing, prospects, state);
                misfit.map(|(urgency, misfit)| (state.missized_since, urgency, misfit))
            });
            let Some((began, urgency, misfit)) = progress else { continue };
            self.unhindered = false;
            if let Obstacle::Quota(name) = &misfit.by {
                limit = Some(Limit::Quota(name.clone()));
            } else if began.is_some_and(|began| since(began, sizing.now) >= urgency.patience())
                && worst.as_ref().is_none_or(|(known, _)| urgency < *known)
            {
                worst = Some((urgency, misfit));
            }
        }
        let remedied = worst.map(|(_, misfit)| self.remedy(cx, round.resizer, situation, target, &misfit, decision));
        remedied.and_then(Result::err).or(limit)
    }

    fn remedy(
        &mut self,
        cx: &mut Context,
        resizer: &mut Resizer,
        situation: &Situation,
        target: &Target,
        misfit: &Misfit,
        decision: &mut Decision,
    ) -> Result<(), Limit> {
        let is_ready = |pod: &Arc<SizedPod>| pod.status.ready_since.is_some();
        let is_whole = target.pods.len() == target.replicas as usize && target.pods.iter().all(is_ready);
        let is_steady =
            !target.rolling_out && decision.replicas == target.replicas && (is_whole || !is_ready(&misfit.pod));
        if !is_steady || since(self.escalated, situation.now) < BETWEEN_REMEDIES {
            return Ok(());
        }
        let (has, wanted) = (requests(&misfit.pod.spec), requests(&misfit.wanted));
        let lacks_only_cpu = misfit.by == Obstacle::Node && has.memory >= NEAR_ENOUGH * wanted.memory;
        // Another replica disrupts nothing, so it comes first.
        if lacks_only_cpu && is_whole && decision.replicas < situation.max_replicas {
            decision.replicas += 1;
        } else if let Err(limit) = misfit.resolve(cx, resizer, &self.meta) {
            self.lacks_room_for = (limit == Limit::NoRoom).then(|| misfit.replacement());
            return Err(limit);
        }
        self.escalated = situation.now;
        self.with_resize_state(&misfit.pod, |state| state.missized_since = None);
        Ok(())
    }

    /// Only pods with which something has gone wrong take up memory.
    fn with_resize_state<T>(&mut self, pod: &Pod, work: impl FnOnce(&mut ResizeState) -> T) -> T {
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
    pod.node.as_ref().and_then(|name| cluster.node(cluster.node_id(name)?)).is_some_and(|node| node.is_leaving())
}
