//! Answering OOM kills.

use super::Scaler;
use crate::event::Severity;
use crate::object::Pod;
use crate::object::per_resource::{PerResource, Resource, requests};
use crate::units::Bytes;
use crate::workloads::clock::{HOUR, Seconds, since};
use crate::workloads::context::Context;
use crate::workloads::report::event;
use crate::workloads::situation::Decision;
use crate::workloads::usage::in_force;

/// An OOM kill that is found later than this is history, which the pod has evidently survived.
const KILL_IS_NEWS_FOR: Seconds = HOUR;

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
