//! Answering OOM kills.

use super::Scaler;
use crate::event::Severity;
use crate::moves::Purpose;
use crate::object::Pod;
use crate::object::per_resource::{PerResource, Resource, limits, requests};
use crate::units::Bytes;
use crate::workloads::clock::{HOUR, MINUTE, Seconds, since};
use crate::workloads::context::Context;
use crate::workloads::report::event;
use crate::workloads::situation::Decision;
use crate::workloads::usage::in_force;

/// An OOM kill that is found later than this is history, which the pod has evidently survived.
const KILL_IS_NEWS_FOR: Seconds = HOUR;
/// Twice the kubelet's longest back-off.
const MOST_BETWEEN_KILLS: Seconds = 10 * MINUTE;
/// A restart often overtakes the resize, so a second kill says little.
const KILLS_TO_REPLACE: u32 = 3;

/// One pod's OOM kills in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::workloads) struct KillLoop {
    kills: u32,
    last: Seconds,
    /// The pod's memory limit at the first.
    first_limit: f64,
}

/// What ran out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exhausted {
    Limit,
    Node,
}

impl Scaler {
    /// Raises memory for each container of `pod` that was killed since the last time, and says why if one was.
    pub(super) fn answer_kills(&mut self, cx: &mut Context, pod: &Pod, replicas: u32) -> Option<Exhausted> {
        let (now, mut answered) = (cx.now(), None);
        self.count_kill(now, pod);
        for status in &pod.status.containers {
            let at = status.oom_killed.map(|at| at.as_second()).filter(|at| since(*at, now) < KILL_IS_NEWS_FOR);
            let container = pod.spec.running_containers().find(|container| container.name == status.name);
            let (Some(at), Some(container), Some(estimator)) = (at, container, self.learner.container(&status.name))
            else {
                continue;
            };
            let size = in_force(pod, container);
            let limit = Resource::Memory.of(&size.limits).filter(|limit| (1..=within_reach(cx, pod)).contains(limit));
            let limit = limit.map(|limit| limit as f64);
            if let Some(raised) = estimator.killed(now, at, PerResource::of(&size.requests).memory, limit) {
                let (name, raised) = (&pod.key().name, Bytes(raised as i64));
                let note =
                    format!("Container {} of {name} ran out of memory, so it now asks for {raised}", status.name);
                cx.outbox.tell(event(&self.meta, Severity::Warning, "OutOfMemory", note));
                self.reporter.checkpoint_soon();
                self.decision.get_or_insert(Decision { replicas, ..Decision::default() });
                answered = Some(if limit.is_some() { Exhausted::Limit } else { Exhausted::Node });
            }
        }
        answered
    }

    fn count_kill(&mut self, now: Seconds, pod: &Pod) {
        let last = pod.status.containers.iter().filter_map(|status| Some(status.oom_killed?.as_second())).max();
        let Some(last) = last.filter(|at| since(*at, now) < MOST_BETWEEN_KILLS) else { return };
        self.with_resize_state(pod, |state| {
            state.kill_loop = Some(match state.kill_loop.filter(|it| since(it.last, last) < MOST_BETWEEN_KILLS) {
                Some(known) if last <= known.last => known,
                Some(known) => KillLoop { kills: known.kills + 1, last, ..known },
                None => KillLoop { kills: 1, last, first_limit: limits(&pod.spec).memory },
            });
        });
    }

    /// Whether the pod is down, and goes on being killed although its limit was raised. If a resize comes while the
    /// container is not running, the kubelet of 1.34 leaves the pod's own cgroup at the old limit. The status shows the
    /// new one, so only a new pod is sure to have it.
    pub(super) fn outlasts_its_resizes(&mut self, now: Seconds, pod: &Pod) -> bool {
        let outlasts = |it: KillLoop| {
            it.kills >= KILLS_TO_REPLACE
                && since(it.last, now) < MOST_BETWEEN_KILLS
                && limits(&pod.spec).memory > it.first_limit
        };
        pod.status.ready_since.is_none() && self.with_resize_state(pod, |state| state.kill_loop.is_some_and(outlasts))
    }

    /// Evicts such a pod, and says whether it could ask. If the eviction is refused, the next kill asks again.
    pub(super) fn replace_killed(&mut self, cx: &mut Context, pod: &Pod) -> bool {
        let pod = cx.cluster().pod(pod.key()).filter(|pod| cx.moves.may_restart(cx.cluster(), pod)).cloned();
        let Some(pod) = pod else { return false };
        cx.moves.dismiss(&pod, Purpose::Resize(self.meta.key.clone()));
        let note = format!("{} is replaced, since it still runs out of memory after its resizes", pod.key().name);
        cx.outbox.tell(event(&self.meta, Severity::Normal, "Moved", note));
        self.with_resize_state(&pod, |state| state.kill_loop.iter_mut().for_each(|it| it.kills = KILLS_TO_REPLACE - 1));
        true
    }
}

/// The most memory that a pod could have used on its node. Its status reads the same whether it met its limit or the
/// node ran out, but a limit above this cannot have been the cause.
fn within_reach(cx: &Context, pod: &Pod) -> i64 {
    let cluster = cx.model.cluster();
    let Some((id, node)) = cluster.seat(pod.key()).and_then(|seat| Some((seat.node, cluster.node(seat.node)?))) else {
        return i64::MAX;
    };
    let history = cluster.loads().covering(node.name(), Some(pod), cluster.now());
    let neighbours = cluster.pods_on(id).iter().filter(|other| other.key() != pod.key() && !cluster.is_borrower(other));
    let taken: i64 = neighbours.filter_map(|other| history?.measured(other)).map(|used| used.memory.0).sum();
    // The kernel spares a pod that stays within its request.
    (node.capacity.memory.0.max(node.allocatable.memory.0) - taken).max(requests(&pod.spec).memory as i64)
}
