//! What a round has to say about one scaler.

use itertools::Itertools;

use super::{Round, Scaler};
use crate::event::Severity;
use crate::object::per_resource::{PerResource, Resource, requests};
use crate::object::scaler::{ContainerTarget, Recommendation, ScalerStatus};
use crate::object::scaler_spec::{Learning, Pattern};
use crate::object::{Name, PodSpec, QosClass, Requirements};
use crate::units::{Bytes, Millicores};
use crate::workloads::clock::{MINUTE, Seconds, since};
use crate::workloads::conform::{Bounds, Cap, Conformed};
use crate::workloads::context::Context;
use crate::workloads::q_learning;
use crate::workloads::report::{Conditions, Kept, Limit, Placer, Readiness, event};
use crate::workloads::situation::{Decision, Situation};
use crate::workloads::target::Target;
use crate::workloads::usage::Reading;

/// New pods are always unmeasured for a while, which is not worth a condition.
const PARTIAL_TOLERATED: Seconds = 5 * MINUTE;
/// How long a refused write stays in the conditions.
const REFUSAL_SHOWN: Seconds = 5 * MINUTE;

impl Scaler {
    /// `obstacle` is what kept a pod from its size.
    pub(super) fn conditions(
        &mut self,
        round: &Round,
        situation: &Situation,
        target: &Target,
        decision: Decision,
        sized: Option<&Conformed>,
        obstacle: Option<Limit>,
    ) -> Conditions {
        let Situation { now, reading, .. } = *situation;
        let bound = sized.and_then(|sized| binding_bound(situation, decision, sized.caps));
        let unreadable = situation.bounds.and_then(|bounds| bounds.unreadable_heap(&target.pod));
        let unreadable =
            unreadable.map(|(container, setting)| Limit::UnreadableHeap(container.clone(), setting.clone()));
        let limit =
            self.refusal_shown(now).or(unreadable).or(bound).or(obstacle).or(self.partial_metrics(now, reading));
        let ready = match (reading.measured, &round.usage.failure) {
            (0, None) if situation.spec.target.pattern() == Pattern::Runs && self.decision.is_some() => {
                target.readiness(situation.spec)
            }
            (0, failure) => Readiness::MetricsMissing(failure.clone().unwrap_or("no pod of the target has any".into())),
            _ => target.readiness(situation.spec),
        };
        let placer = match target.placer.clone() {
            Some(Placer::Plimsoll) if round.placed_elsewhere => Some(Placer::Other("another Plimsoll process".into())),
            placer => placer,
        };
        let kept = sized.map(|sized| self.kept(situation, &sized.spec)).unwrap_or_default();
        Conditions { ready, limit, kept, placer }
    }

    /// The status, less its conditions and usage. `given` is the size that the newest pod is being given.
    pub(super) fn status(
        &mut self,
        cx: &mut Context,
        situation: &Situation,
        target: &Target,
        decision: Decision,
        sized: Option<&Conformed>,
        given: Option<&PodSpec>,
    ) -> ScalerStatus {
        if let Some(given) = given {
            self.announce(cx, &target.pod, given);
        }
        let replicas = if situation.spec.decides_replicas() { decision.replicas } else { target.replicas };
        ScalerStatus {
            replicas: if target.is_acted_on { replicas } else { target.replicas },
            containers: sizes(given.unwrap_or(&target.pod)),
            recommendation: sized.map(|sized| Recommendation { replicas, containers: sizes(&sized.spec) }),
            new_pods: self.new_pods(situation, target, decision),
            ..ScalerStatus::default()
        }
    }

    /// The status of a scaler that decides nothing. A target with no pods keeps the size for its next one.
    pub(super) fn idle(&self, target: Option<Target>, why: Readiness) -> (ScalerStatus, Conditions) {
        let mut status = ScalerStatus { conditions: Vec::new(), ..self.reporter.written.clone() };
        if let Some(target) = target {
            (status.replicas, status.containers) = (target.replicas, sizes(&target.pod));
        }
        match why {
            Readiness::ScaledToZero | Readiness::MetricsMissing(_) => status.replicas = 0,
            _ => status.new_pods.clear(),
        }
        (status, why.into())
    }

    /// Ordered by name, as the stored status is.
    fn new_pods(&self, situation: &Situation, target: &Target, decision: Decision) -> Vec<ContainerTarget> {
        let Some(bounds) = situation.bounds else { return Vec::new() };
        let mut wants = decision.eventual(&self.steps.given);
        for want in &mut wants {
            let Some(container) = target.pod.running_containers().find(|it| it.name == want.container) else {
                continue;
            };
            let original = bounds.original.or_present(container);
            let (request, limit) = (PerResource::of(&original.requests), PerResource::of(&original.limits));
            let has_opted_in = bounds.policy.of_container(&want.container).controlled_values.is_some();
            for it in Resource::ALL {
                // Nothing is known of a new node, and the busiest one's size might not fit there.
                if situation.spec.target.pattern() == Pattern::PerNode {
                    want.request[it] = want.request[it].min(request[it]);
                }
                // A least limit that has no effect is not worth the writes.
                let is_kept =
                    !has_opted_in && bounds.policy.limit_ratio[it].is_none() && want.least_limit[it] <= limit[it];
                if limit[it] == 0.0 || is_kept {
                    want.least_limit[it] = 0.0;
                }
            }
        }
        wants.iter().map(ContainerTarget::from).sorted_by(|a, b| a.name.cmp(&b.name)).collect()
    }

    /// What keeps the pods larger than their usage calls for.
    fn kept(&self, situation: &Situation, sized: &PodSpec) -> Vec<Kept> {
        let Some(bounds) = situation.bounds else { return Vec::new() };
        let mut wants = self.learner.wants(situation.now);
        if matches!(situation.spec.learning, Learning::QLearning(_)) {
            q_learning::unbound(&mut wants, self.busiest.at(situation.now), &situation.spec.policy);
        }
        let mut kept = Vec::from_iter(situation.rolling_out.then_some(Kept::Rollout));
        if sized.qos_class() == QosClass::Guaranteed {
            let opted_in = Situation { bounds: Some(Bounds { as_if_opted_in: true, ..bounds }), ..*situation };
            let (has, needs) = (requests(&situation.sized(&wants).spec), requests(&opted_in.sized(&wants).spec));
            let freed = PerResource::from_fn(|it| (has[it] - needs[it]).max(0.0) as i64 / it.unit() * it.unit());
            kept.extend(
                (freed != PerResource::default())
                    .then_some(Kept::Guaranteed(Millicores(freed.cpu), Bytes(freed.memory))),
            );
        }
        let watched = situation.peers.metrics.iter().filter(|(_, metric)| metric.is_utilization);
        kept.extend(
            watched.unique_by(|(_, it)| &it.resource).map(|(by, it)| Kept::Watched(by.clone(), it.resource.clone())),
        );
        for (container, heap) in sized.running_containers().filter_map(|it| Some((it, it.heap.as_ref()?))) {
            let (request, limit) =
                (container.resources.requests.memory().unwrap_or_default(), container.resources.limits.memory());
            let needs = wants
                .iter()
                .find(|want| want.container == container.name)
                .map_or(f64::INFINITY, |it| it.request.memory);
            if needs < request.min(heap.footprint(request, limit)).0 as f64 {
                kept.push(Kept::Heap(
                    container.name.clone(),
                    heap.runtime,
                    Bytes::mib(heap.size(request, limit).0 >> 20),
                ));
            }
        }
        kept
    }

    /// Records an event when the size has moved by a quarter since the last one.
    fn announce(&mut self, cx: &mut Context, before: &PodSpec, size: &PodSpec) {
        if self.announced == PerResource::default() {
            self.announced = requests(before);
        }
        let size = requests(size);
        if Resource::ALL
            .into_iter()
            .any(|it| size[it] > 1.25 * self.announced[it] || size[it] < 0.75 * self.announced[it])
        {
            let note = format!(
                "Pods now request {} of CPU and {} of memory",
                Millicores(size.cpu as i64),
                Bytes(size.memory as i64)
            );
            cx.outbox.tell(event(&self.meta, Severity::Normal, "Resized", note));
            self.announced = size;
        }
    }

    fn refusal_shown(&self, now: Seconds) -> Option<Limit> {
        let (_, message) = self.refusal.as_ref().filter(|(at, _)| since(*at, now) < REFUSAL_SHOWN)?;
        Some(Limit::Refused(message.clone()))
    }

    fn partial_metrics(&mut self, now: Seconds, reading: &Reading) -> Option<Limit> {
        let is_partial = reading.measured > 0 && !reading.is_complete();
        self.partial_since = is_partial.then(|| self.partial_since.unwrap_or(now));
        self.partial_since.filter(|began| since(*began, now) >= PARTIAL_TOLERATED).map(|_| Limit::PartialMetrics)
    }
}

/// The bound that leaves the workload short. One on CPU does so only when no replica can make up for it.
fn binding_bound(situation: &Situation, decision: Decision, caps: PerResource<Option<Cap>>) -> Option<Limit> {
    let replicas = Limit::MaxReplicas(situation.max_replicas);
    let cpu = match caps.cpu {
        None if situation.bounds.is_some() => None,
        Some(cap) if situation.min_replicas == situation.max_replicas => Some(Limit::of(Resource::Cpu, cap)),
        _ => decision.too_few.then_some(replicas),
    };
    caps.memory.map(|cap| Limit::of(Resource::Memory, cap)).or(cpu)
}

/// Ordered by name, as the stored status is.
fn sizes(spec: &PodSpec) -> Vec<(Name, Requirements)> {
    let mut sizes: Vec<_> = spec.running_containers().map(|it| (it.name.clone(), it.resources.clone())).collect();
    sizes.sort_by(|(a, _), (b, _)| a.cmp(b));
    sizes
}
