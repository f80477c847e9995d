//! Bringing a scaler's pods to the size that it decided on: in place if possible, and otherwise by other means.

use std::sync::Arc;

use super::{Round, Scaler};
use crate::cluster::{NodeId, SizedPod, Tenure};
use crate::engine::Severity;
use crate::object::{ObjectKey, Pod};
use crate::units::Bytes;
use crate::workloads::clock::{HOUR, MINUTE, Seconds, since};
use crate::workloads::conform::is_resizable;
use crate::workloads::controller::Context;
use crate::workloads::learner::{Decision, Situation, limits, requests};
use crate::workloads::moves::Misfit;
use crate::workloads::report::{Limit, event};
use crate::workloads::resizer::{Obstacle, Progress, Resizer, Sizing, Trouble, was_killed};
use crate::workloads::resource::{PerResource, Resource};
use crate::workloads::target::Target;
use crate::workloads::usage::{Usage, in_force};

/// An OOM kill that is found later than this is history, which the pod has evidently survived.
const KILL_IS_NEWS_FOR: Seconds = HOUR;
/// A pod that gets this share of what it should have is left where it is.
const NEAR_ENOUGH: f64 = 0.9;
/// A pod that only a restart can shrink is restarted once it needs less than this share of what it has.
const WORTH_A_RESTART: f64 = 0.7;
/// The time for one remedy to work before the next is tried.
const BETWEEN_REMEDIES: Seconds = 3 * MINUTE;
/// On a node whose pods use this share of its CPU, a pod can no longer burst above its request.
const BUSY_NODE: f64 = 0.8;

/// How badly a pod needs another size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// It is starved or being killed.
    Suffering,
    /// It gets by on what its neighbours leave.
    Short,
    Oversized,
}

impl Urgency {
    /// For how long it has to last before it is worth a replica or an eviction.
    fn patience(self) -> Seconds {
        match self {
            Self::Suffering => 0,
            Self::Short => 30 * MINUTE,
            Self::Oversized => 6 * HOUR,
        }
    }
}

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
        if (self.answer_kills(cx, pod, replicas) || is_new) && self.decision.is_some() {
            let ranges = self.limit_ranges(cx);
            let ranges: Vec<_> = ranges.iter().collect();
            let (wants, bounds) = (self.learner.wants(), self.bounds(&spec, &ranges, &pod.spec));
            let sizing = Sizing {
                now: cx.now(),
                wants: &wants,
                bounds,
                template: Some(&template),
                at_size: None,
                may_shrink: true,
            };
            self.with_trouble(pod, |trouble| resizer.resize(cx, pod, sizing, trouble));
        }
    }

    /// Raises memory for each container of `pod` that was killed since the last time, and says whether one was.
    pub(super) fn answer_kills(&mut self, cx: &mut Context, pod: &Pod, replicas: u32) -> bool {
        let (now, mut answered) = (cx.now(), false);
        for status in &pod.status.containers {
            let at = status.oom_killed.map(|at| at.as_second()).filter(|at| since(*at, now) < KILL_IS_NEWS_FOR);
            let container = pod.spec.running_containers().find(|container| container.name == status.name);
            let (Some(at), Some(container), Some(demand)) = (at, container, self.learner.container(&status.name))
            else {
                continue;
            };
            let size = in_force(pod, container);
            let limit = Resource::Memory.of(&size.limits).filter(|limit| *limit > 0).map(|limit| limit as f64);
            if let Some(raised) = demand.killed(now, at, PerResource::of(&size.requests).memory, limit) {
                let (name, raised) = (&pod.key().name, Bytes(raised as i64));
                let note =
                    format!("Container {} of {name} ran out of memory, so it now asks for {raised}", status.name);
                cx.outbox.push_back(event(&self.meta, Severity::Warning, "OutOfMemory", note));
                self.reporter.checkpoint_soon();
                self.decision.get_or_insert(Decision { replicas, too_few: false });
                answered = true;
            }
        }
        answered
    }

    pub(in crate::workloads) fn resize_refused(&mut self, now: Seconds, pod: &Pod, message: String) {
        self.with_trouble(pod, |trouble| trouble.refused_at = Some(now));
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
        self.troubles
            .retain(|name, (uid, _)| target.pods.iter().any(|pod| pod.key().name == *name && pod.meta.uid == *uid));
        self.unhindered = true;
        let (mut limit, mut worst) = (None, None::<(Urgency, Misfit)>);
        for pod in &target.pods {
            let is_done =
                sizing.at_size.is_some_and(|spec| Arc::ptr_eq(spec, &pod.spec)) && pod.status.resize.is_none();
            if (is_done && self.troubles.is_empty()) || !is_resizable(&pod.spec) {
                continue;
            }
            let progress = self.with_trouble(pod, |trouble| {
                let progress = round.resizer.resize(cx, pod, sizing, trouble);
                let misfit = misfit(cx, round.usage, pod, progress, trouble);
                misfit.map(|(urgency, misfit)| (trouble.missized_since, urgency, misfit))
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
        self.with_trouble(&misfit.pod, |trouble| trouble.missized_since = None);
        Ok(())
    }

    /// Only pods that have trouble take up room.
    fn with_trouble<T>(&mut self, pod: &Pod, work: impl FnOnce(&mut Trouble) -> T) -> T {
        let known = self.troubles.remove(&pod.key().name).filter(|(uid, _)| *uid == pod.meta.uid);
        let mut trouble = known.map(|(_, trouble)| trouble).unwrap_or_default();
        let outcome = work(&mut trouble);
        if trouble != Trouble::default() {
            self.troubles.insert(pod.key().name.clone(), (pod.meta.uid.clone(), trouble));
        }
        outcome
    }
}

/// Whether the pod is too far from its size, and how urgently, keeping track of since when.
fn misfit(
    cx: &Context,
    usage: &Usage,
    pod: &Arc<SizedPod>,
    progress: Progress,
    trouble: &mut Trouble,
) -> Option<(Urgency, Misfit)> {
    let (wanted, reached, by) = match progress {
        Progress::Waiting => return None,
        Progress::Sized => {
            trouble.missized_since = None;
            return None;
        }
        Progress::Stuck { wanted, reached, by } => (*wanted, reached, by),
    };
    let node = cx.model.cluster().seat(pod.key()).filter(|seat| seat.tenure == Tenure::Bound)?.node;
    let needs = requests(&wanted);
    let lacks = PerResource::from_fn(|resource| reached[resource] < NEAR_ENOUGH * needs[resource]);
    let urgency = if lacks.cpu || lacks.memory {
        if suffers(cx, usage, pod, node, lacks) { Urgency::Suffering } else { Urgency::Short }
    } else if by == Obstacle::Restart && Resource::ALL.into_iter().any(|it| needs[it] < WORTH_A_RESTART * reached[it]) {
        Urgency::Oversized
    } else {
        trouble.missized_since = None;
        return None;
    };
    trouble.missized_since.get_or_insert(cx.now());
    Some((urgency, Misfit { pod: pod.clone(), node, wanted, by }))
}

fn suffers(cx: &Context, usage: &Usage, pod: &Pod, node: NodeId, lacks: PerResource<bool>) -> bool {
    let used_by = |pod: &ObjectKey, resource| {
        let containers = usage.pods.get(pod).into_iter().flat_map(|sample| &sample.containers);
        containers.map(|used| if resource == Resource::Cpu { used.cpu.0 } else { used.memory.0 } as f64).sum::<f64>()
    };
    let cluster = cx.model.cluster();
    let is_pressed = |resource: Resource| {
        let used = used_by(pod.key(), resource);
        let on_node: f64 = cluster.pods_on(node).iter().map(|pod| used_by(pod.key(), resource)).sum();
        let is_busy = on_node >= BUSY_NODE * cluster.column(resource.name()).allocatable[node.index()] as f64;
        used >= NEAR_ENOUGH * limits(&pod.spec)[resource]
            || (is_busy && used >= NEAR_ENOUGH * requests(&pod.spec)[resource])
    };
    (lacks.memory && was_killed(pod, cx.now())) || Resource::ALL.into_iter().any(|it| lacks[it] && is_pressed(it))
}
