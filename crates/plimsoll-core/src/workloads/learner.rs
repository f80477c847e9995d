//! Everything that one scaler has learned, and its decision from that: how many replicas, of what size.

use super::clock::{HOUR, Seconds, decay, is_due, since};
use super::conform::Want;
use super::estimator::{Estimator, Moment, Predictor, Terms};
use super::q_learning::Agent;
use super::situation::{Decision, SCALE_IN_WINDOW, Situation};
use super::stored;
use super::usage::{ContainerHistory, Reading};
use crate::load::Past;
use crate::object::per_resource::{PerResource, ceil, limits, requests};
use crate::object::scaler_spec::{Learning, Pattern, ScalerSpec};
use crate::object::{Container, Name, PodSpec, QosClass};
use crate::tuning::sizing::{FULL_SIZE, MOST_RESIZES, RESIZES_HALF_LIFE, RESIZES_TO_DOUBLE, SCALE_IN_SLACK};

/// Containers past this many keep their size, so that the stored state stays within its bound.
pub(super) const MAX_CONTAINERS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Learner {
    containers: Vec<Estimator>,
    pub(super) decided: Seconds,
    /// Since when fewer replicas would have done, and the most that were needed in that time.
    surplus_replicas: Option<(Seconds, u32)>,
    agent: Agent,
    /// A fading count of its pods' resizes. It is not stored: a new leader is only a little quicker to make the next.
    resizes: f64,
}

impl Learner {
    pub(super) fn wants(&self, now: Seconds) -> Vec<Want> {
        self.containers.iter().map(|estimator| estimator.want(now)).collect()
    }

    /// What one of its `replicas` has used in the course of a day.
    pub(super) fn past(&self, replicas: u32) -> Past {
        let mut past = Past::default();
        self.containers.iter().for_each(|estimator| estimator.recall(replicas, &mut past));
        past
    }

    pub(super) fn is_empty(&self) -> bool {
        self.containers.is_empty()
    }

    /// Whether any usage has been seen, now or in a history.
    pub(super) fn has_samples(&self) -> bool {
        self.containers.iter().any(|estimator| estimator.sampled() != 0)
    }

    pub(super) fn finish_run(&mut self) {
        self.containers.iter_mut().for_each(|estimator| estimator.has_finished_a_run |= estimator.sampled() != 0);
    }

    pub(super) fn container(&mut self, name: &str) -> Option<&mut Estimator> {
        self.containers.iter_mut().find(|estimator| estimator.want.container == name)
    }

    /// Drops what `learning` has no use for, since a stored state has room for one kind only.
    pub(super) fn specialise(&mut self, learning: &Learning) {
        match learning {
            Learning::Forecast => self.agent = Agent::default(),
            Learning::QLearning(_) => self.containers.iter_mut().for_each(Estimator::forget_forecast),
        }
    }

    /// Keeps track of the containers of `pod`.
    pub(super) fn track(&mut self, now: Seconds, pod: &PodSpec) {
        let in_pod = |name: &Name| pod.running_containers().any(|container| container.name == *name);
        self.containers.retain(|estimator| in_pod(&estimator.want.container) || since(estimator.sampled(), now) < HOUR);
        for container in pod.running_containers() {
            if self.container(&container.name).is_none() && self.containers.len() < MAX_CONTAINERS {
                self.containers.reserve_exact(1);
                self.containers.push(Estimator::new(container));
            }
        }
    }

    pub(super) fn observe(&mut self, now: Seconds, reading: &Reading, spec: &ScalerSpec) {
        for used in &reading.containers {
            if let Some(estimator) = self.container(&used.name) {
                estimator.observe(now, used, reading, predictor(spec));
            }
        }
        let elapsed = since(self.decided, now).min(spec.interval.as_secs());
        for (name, cpu) in reading.starting.iter().filter(|_| spec.target.pattern() != Pattern::Runs) {
            self.container(name).into_iter().for_each(|estimator| estimator.observe_start(*cpu, elapsed));
        }
    }

    pub(super) fn replay(&mut self, now: Seconds, history: &[ContainerHistory], spec: &ScalerSpec) {
        for past in history {
            if let Some(estimator) = self.container(&past.name) {
                estimator.replay(now, past, predictor(spec));
            }
        }
    }

    pub(super) fn is_due(&self, now: Seconds, interval: Seconds) -> bool {
        is_due(self.decided, now, interval)
    }

    /// Decides on a situation in which at least one pod was measured, or an earlier run.
    pub(super) fn decide(&mut self, situation: &Situation, seed: u64) -> Decision {
        let now = situation.now;
        let elapsed = if self.decided == 0 { 0 } else { since(self.decided, now).min(HOUR) };
        self.resizes *= decay(elapsed, RESIZES_HALF_LIFE);
        let reluctance = (self.resizes / RESIZES_TO_DOUBLE).exp2();
        let moment = Moment { now, elapsed, may_shrink: situation.may_shrink(), reluctance };
        self.decided = now;
        match &situation.spec.learning {
            _ if situation.spec.target.pattern() == Pattern::Runs => {
                self.containers.iter_mut().filter(|it| it.sampled() != 0).for_each(|it| it.follow_runs(moment));
                Decision { replicas: situation.replicas, ..Decision::default() }
            }
            Learning::Forecast if situation.has_given_replicas() => self.follow_sustained_use(situation, moment),
            Learning::Forecast => self.follow_forecast(situation, moment),
            Learning::QLearning(params) => self.agent.decide(&mut self.containers, situation, moment, params, seed),
        }
    }

    /// Resizes all containers together, when one of them has waited long enough. That takes longer after each resize.
    fn follow_sustained_use(&mut self, situation: &Situation, moment: Moment) -> Decision {
        let replicas = situation.within_bounds(situation.replicas);
        situation.allow_for_scale_in(&mut self.containers, replicas);
        let terms = Terms {
            serving: replicas.min(situation.reading.serving),
            margins: situation.margins,
            target: situation.spec.policy.target_utilization,
            is_guaranteed: situation.pod.qos_class() == QosClass::Guaranteed,
            is_crowded: situation.is_crowded,
        };
        let sized = self.containers.iter_mut().filter(|it| it.is_forecast() && situation.bounds.is_some());
        let proposals = sized.filter_map(|estimator| {
            let container = situation.pod.running_containers().find(|it| it.name == estimator.want.container)?;
            Some((estimator.propose(moment, container, terms), estimator))
        });
        let proposals: Vec<_> = proposals.collect();
        if proposals.iter().any(|(proposal, _)| proposal.urgency >= moment.reluctance) {
            let steps =
                proposals.into_iter().map(|(proposal, estimator)| estimator.accept(&proposal, moment.may_shrink));
            self.resizes = (self.resizes + steps.fold(0.0, f64::max)).min(MOST_RESIZES);
        }
        Decision { replicas, too_few: self.replicas_needed(situation, 1.0) > replicas, carried_by: None }
    }

    /// Every replica holds its own memory while CPU is shared out, so the fewest replicas are the cheapest.
    fn follow_forecast(&mut self, situation: &Situation, moment: Moment) -> Decision {
        let needed = self.replicas_needed(situation, 1.0);
        let replicas = situation.within_bounds(needed.max(self.replicas_to_keep(situation)));
        // Until new replicas are ready, those that run have to carry the load.
        let serving = replicas.min(situation.serving);
        if situation.bounds.is_some() {
            situation.allow_for_scale_in(&mut self.containers, replicas);
            for estimator in self.containers.iter_mut().filter(|estimator| estimator.is_forecast()) {
                estimator.follow_forecast(
                    moment,
                    replicas,
                    serving,
                    situation.spec.policy.target_utilization,
                    situation.margins,
                );
            }
        }
        Decision { replicas, too_few: needed > replicas, carried_by: Some(serving.max(1)).filter(|it| *it < replicas) }
    }

    fn cpu_needed(&self, situation: &Situation) -> f64 {
        let target = situation.spec.policy.target_utilization.cpu;
        self.containers.iter().map(|estimator| estimator.cpu(situation.now, situation.replicas, target)).sum()
    }

    fn replicas_needed(&self, situation: &Situation, slack: f64) -> u32 {
        let policy = &situation.spec.policy;
        let (request, limit) = (requests(situation.pod).cpu, limits(situation.pod).cpu);
        let full =
            |ceiling: f64| if policy.target_utilization.cpu.is_some() { ceiling } else { FULL_SIZE * ceiling } / slack;
        let (request, limit) = match situation.bounds.and_then(|bounds| bounds.cpu_ceiling(situation.pod)) {
            None => (request, limit),
            Some(ceiling) => {
                let ceiling = ceiling as f64;
                let full = full(ceiling).max(PerResource::of(&policy.min_allowed).cpu).min(ceiling);
                (full, if limit.is_finite() { ceiling } else { limit })
            }
        };
        let limit_needed: f64 = self.containers.iter().map(|estimator| estimator.cpu_limit(situation.now)).sum();
        let for_container = |container: &Container| {
            let ceiling = situation.bounds?.container_cpu_ceiling(container)?;
            let estimator = self.containers.iter().find(|it| it.want.container == container.name)?;
            Some(estimator.cpu(situation.now, situation.replicas, policy.target_utilization.cpu) / full(ceiling as f64))
        };
        let for_pod = (self.cpu_needed(situation) / request).max(limit_needed / limit);
        ceil(situation.pod.running_containers().filter_map(for_container).fold(for_pod, f64::max)) as u32
    }

    /// The fewest replicas that may be left after some have gone.
    fn replicas_enough(&self, situation: &Situation) -> u32 {
        let needed = self.replicas_needed(situation, SCALE_IN_SLACK).max(situation.min_replicas);
        let for_room = situation.bounds.map(|_| ceil(self.cpu_needed(situation) / situation.cpu_room) as u32);
        needed.max(for_room.unwrap_or(0))
    }

    /// What the forecast calls for at this moment, for a `behavior` to pace.
    pub(super) fn replicas_called_for(&self, situation: &Situation) -> u32 {
        let kept = if situation.may_shrink() { self.replicas_enough(situation) } else { u32::MAX };
        let needed = if situation.reading.measured > 0 { self.replicas_needed(situation, 1.0) } else { 0 };
        needed.max(kept.min(situation.replicas))
    }

    /// Lets go of up to a quarter of the replicas once they have been spare for a whole window.
    fn replicas_to_keep(&mut self, situation: &Situation) -> u32 {
        let (now, present, needed) = (situation.now, situation.replicas, self.replicas_enough(situation));
        if needed >= present || !situation.may_shrink() {
            self.surplus_replicas = None;
            return present;
        }
        let (began, most) = self.surplus_replicas.get_or_insert((now, needed));
        *most = needed.max(*most);
        if since(*began, now) < SCALE_IN_WINDOW {
            return present;
        }
        let kept = (*most).max(present - present.div_ceil(4)).min(present);
        self.surplus_replicas = Some((now, needed));
        kept
    }
}

fn predictor(spec: &ScalerSpec) -> Predictor {
    match spec.learning {
        _ if spec.target.pattern() == Pattern::Runs => Predictor::EarlierRuns,
        Learning::Forecast => Predictor::Forecast(spec.interval.as_secs()),
        Learning::QLearning(_) => Predictor::None,
    }
}

impl From<Learner> for stored::Learner<stored::Head> {
    fn from(other: Learner) -> Self {
        Self {
            containers: other.containers.into_iter().map(Into::into).collect(),
            decided: other.decided,
            surplus_replicas: other.surplus_replicas,
            agent: other.agent.into(),
        }
    }
}

impl<H: Into<stored::Head>> From<stored::Learner<H>> for Learner {
    fn from(other: stored::Learner<H>) -> Self {
        Self {
            containers: other.containers.into_iter().map(Into::into).collect(),
            decided: other.decided,
            surplus_replicas: other.surplus_replicas,
            resizes: 0.0,
            agent: other.agent.into(),
        }
    }
}
