//! What a round has to say about one scaler.

use super::{Round, Scaler};
use crate::engine::Severity;
use crate::object::per_resource::{PerResource, Resource, requests};
use crate::object::scaler::{Recommendation, ScalerStatus};
use crate::object::scaler_spec::Mode;
use crate::object::{Name, PodSpec, Requirements};
use crate::units::{Bytes, Millicores};
use crate::workloads::clock::{MINUTE, Seconds, since};
use crate::workloads::conform::{Cap, Conformed};
use crate::workloads::context::Context;
use crate::workloads::report::{Conditions, Limit, Placer, Readiness, event};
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
        let limit = self.refusal_shown(now).or(bound).or(obstacle).or(self.partial_metrics(now, reading));
        let ready = match (reading.measured, &round.usage.failure) {
            (0, failure) => Readiness::MetricsMissing(failure.clone().unwrap_or("no pod of the target has any".into())),
            _ => target.readiness(situation.spec),
        };
        let placer = match target.placer.clone() {
            Some(Placer::Plimsoll) if round.placed_elsewhere => Some(Placer::Other("another Plimsoll process".into())),
            placer => placer,
        };
        Conditions { ready, limit, placer }
    }

    /// The status, less its conditions.
    pub(super) fn status(
        &mut self,
        cx: &mut Context,
        situation: &Situation,
        target: &Target,
        Decision { replicas, .. }: Decision,
        sized: Option<&Conformed>,
    ) -> ScalerStatus {
        let given = sized.filter(|_| target.placer.is_some()).map(|sized| &sized.spec);
        if let Some(given) = given {
            self.announce(cx, &target.pod, given);
        }
        ScalerStatus {
            replicas: if situation.spec.mode == Mode::Recommend { target.replicas } else { replicas },
            containers: sizes(given.unwrap_or(&target.pod)),
            usage: mean_usage(situation.reading),
            recommendation: sized.map(|sized| Recommendation { replicas, containers: sizes(&sized.spec) }),
            ..ScalerStatus::default()
        }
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
            cx.outbox.push_back(event(&self.meta, Severity::Normal, "Resized", note));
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

fn mean_usage(reading: &Reading) -> Option<(Millicores, Bytes)> {
    let pods = f64::from(Some(reading.measured).filter(|measured| *measured > 0)?);
    let (cpu, memory) =
        reading.containers.iter().fold((0.0, 0.0), |(cpu, memory), it| (cpu + it.cpu, memory + it.memory));
    Some((Millicores((cpu / pods) as i64), Bytes((memory / pods) as i64)))
}
