//! Everything that one scaler has learned, and its decision from that: how many replicas, of what size.

use serde::{Deserialize, Serialize};

use super::clock::{HOUR, MINUTE, Seconds, since};
use super::conform::{Bounds, Conformed, Want};
use super::demand::{Demand, LEAST_REQUEST, Moment};
use super::q_learning::Agent;
use super::resource::{PerResource, Resource, ceil};
use super::spec::{Learning, ScalerSpec};
use super::usage::{ContainerHistory, Reading};
use crate::object::{Container, Name, PodSpec};

/// Containers past this many keep their size, so that the stored state stays within its bound.
pub(super) const MAX_CONTAINERS: usize = 10;
/// Fewer replicas must have been enough for this long before any go.
pub(super) const SCALE_IN_WINDOW: Seconds = 5 * MINUTE;
/// Replicas are added when pods reach this share of their greatest size, since growing is instant and starting is not.
const FULL_SIZE: f64 = 0.8;
/// A replica goes only if the rest could take this much more than is needed.
const SCALE_IN_SLACK: f64 = 1.1;

/// A workload at the moment of a decision.
pub(super) struct Situation<'a> {
    pub(super) now: Seconds,
    pub(super) spec: &'a ScalerSpec,
    pub(super) reading: &'a Reading,
    /// The replicas that the workload asks for. Surge pods of a rollout are not among them.
    pub(super) replicas: u32,
    pub(super) min_replicas: u32,
    pub(super) max_replicas: u32,
    /// How many of them carry load.
    pub(super) serving: u32,
    /// The spec of its newest pod.
    pub(super) pod: &'a PodSpec,
    /// `None` if the pods' size is not to change.
    pub(super) bounds: Option<Bounds<'a>>,
    /// The most millicores that every running pod could have where it is.
    pub(super) cpu_room: f64,
    pub(super) rolling_out: bool,
    /// Whether every pod has the size that was last decided.
    pub(super) settled: bool,
}

impl Situation<'_> {
    /// The pod as it would be with these wants.
    pub(super) fn sized(&self, wants: &[Want]) -> Conformed {
        let as_it_is = || Conformed { spec: self.pod.clone(), caps: PerResource::default() };
        self.bounds.map_or_else(as_it_is, |bounds| bounds.conform(wants, self.pod))
    }

    pub(super) fn may_scale_in(&self) -> bool {
        self.reading.is_complete() && !self.rolling_out
    }

    pub(super) fn within_bounds(&self, replicas: u32) -> u32 {
        replicas.min(self.max_replicas).max(self.min_replicas)
    }
}

/// The sum of the running containers' requests.
pub(super) fn requests(spec: &PodSpec) -> PerResource<f64> {
    let of = |container: &Container| PerResource::of(&container.resources.requests);
    PerResource::from_fn(|resource| spec.running_containers().map(|container| of(container)[resource]).sum())
}

/// The sum of their limits, which is infinite if one has none.
pub(super) fn limits(spec: &PodSpec) -> PerResource<f64> {
    PerResource::from_fn(|resource| {
        let of = |container: &Container| resource.of(&container.resources.limits).filter(|limit| *limit > 0);
        spec.running_containers().map(|container| of(container).map_or(f64::INFINITY, |limit| limit as f64)).sum()
    })
}

/// The replica half of a decision. The size is in [`Learner::wants`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Decision {
    pub(super) replicas: u32,
    /// Whether more replicas are needed than the bounds allow.
    pub(super) too_few: bool,
    /// How many replicas the size was chosen for, if some do not serve yet and the rest must do their work.
    pub(super) carried_by: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Learner {
    containers: Vec<Demand>,
    pub(super) decided: Seconds,
    /// Since when fewer replicas would have done, and the most that were needed in that time.
    surplus_replicas: Option<(Seconds, u32)>,
    agent: Agent,
}

impl Learner {
    pub(super) fn wants(&self) -> Vec<Want> {
        self.containers.iter().map(|demand| demand.want.clone()).collect()
    }

    /// The size for a pod that carries no load yet, or is about to stop: its share once all replicas serve. A node that
    /// was bought for more would soon be replaced.
    pub(super) fn eventual_wants(&self, decision: Decision) -> Vec<Want> {
        let mut wants = self.wants();
        if let Some(carriers) = decision.carried_by.filter(|it| *it < decision.replicas) {
            let share = f64::from(carriers) / f64::from(decision.replicas);
            wants.iter_mut().for_each(|want| {
                want.request.cpu = Resource::Cpu.on_grid(want.request.cpu * share).max(LEAST_REQUEST.cpu)
            });
        }
        wants
    }

    pub(super) fn container(&mut self, name: &str) -> Option<&mut Demand> {
        self.containers.iter_mut().find(|demand| demand.want.container == name)
    }

    /// Drops what `learning` has no use for, since a stored state has room for one kind only.
    pub(super) fn specialise(&mut self, learning: &Learning) {
        match learning {
            Learning::Forecast => self.agent = Agent::default(),
            Learning::QLearning(_) => self.containers.iter_mut().for_each(Demand::forget_forecast),
        }
    }

    /// Keeps track of the containers of `pod`, and of the limits in the `template` that it came from.
    pub(super) fn track(&mut self, now: Seconds, pod: &PodSpec, template: Option<&PodSpec>) {
        let in_pod = |name: &Name| pod.running_containers().any(|container| container.name == *name);
        self.containers.retain(|demand| in_pod(&demand.want.container) || since(demand.sampled(), now) < HOUR);
        for container in pod.running_containers() {
            if self.container(&container.name).is_none() && self.containers.len() < MAX_CONTAINERS {
                self.containers.reserve_exact(1);
                self.containers.push(Demand::new(container));
            }
        }
        for authored in template.into_iter().flat_map(PodSpec::running_containers) {
            let Some(demand) = self.container(&authored.name) else { continue };
            for resource in Resource::ALL {
                if let Some(limit) = resource.of(&authored.resources.limits) {
                    demand.want.authored_limit[resource] = limit as f64;
                }
            }
        }
    }

    pub(super) fn observe(&mut self, now: Seconds, reading: &Reading, spec: &ScalerSpec) {
        for used in &reading.containers {
            if let Some(demand) = self.container(&used.name) {
                demand.observe(now, used, reading, horizon(spec));
            }
        }
    }

    pub(super) fn replay(&mut self, history: &[ContainerHistory], spec: &ScalerSpec) {
        for past in history {
            if let Some(demand) = self.container(&past.name) {
                demand.replay(past, horizon(spec));
            }
        }
    }

    /// Whether `interval` has passed since the last decision, allowing for samples that come a little early.
    pub(super) fn is_due(&self, now: Seconds, interval: Seconds) -> bool {
        now < self.decided || since(self.decided, now) >= interval - interval / 10
    }

    /// Decides on a situation in which at least one pod was measured.
    pub(super) fn decide(&mut self, situation: &Situation, seed: u64) -> Decision {
        let now = situation.now;
        let elapsed = if self.decided == 0 { 0 } else { since(self.decided, now).min(HOUR) };
        let moment = Moment { now, elapsed, may_shrink: situation.reading.is_complete() };
        self.decided = now;
        match &situation.spec.learning {
            Learning::Forecast => self.follow_forecast(situation, moment),
            Learning::QLearning(params) => self.agent.decide(&mut self.containers, situation, moment, params, seed),
        }
    }

    /// Every replica holds its own memory while CPU is shared out, so the fewest replicas are the cheapest.
    fn follow_forecast(&mut self, situation: &Situation, moment: Moment) -> Decision {
        let needed = self.replicas_needed(situation, 1.0);
        let replicas = situation.within_bounds(needed.max(self.replicas_to_keep(situation)));
        // Until new replicas are ready, those that run have to carry the load.
        let serving = replicas.min(situation.serving);
        if situation.bounds.is_some() {
            allow_for_scale_in(&mut self.containers, situation, replicas);
            for demand in self.containers.iter_mut().filter(|demand| demand.is_forecast()) {
                demand.follow_forecast(moment, replicas, serving, situation.spec.policy.target_utilization);
            }
        }
        Decision { replicas, too_few: needed > replicas, carried_by: Some(serving.max(1)).filter(|it| *it < replicas) }
    }

    fn cpu_needed(&self, situation: &Situation) -> f64 {
        let target = situation.spec.policy.target_utilization.cpu;
        self.containers.iter().map(|demand| demand.cpu(situation.now, situation.replicas, target)).sum()
    }

    fn replicas_needed(&self, situation: &Situation, slack: f64) -> u32 {
        let policy = &situation.spec.policy;
        let (request, limit) = (requests(situation.pod).cpu, limits(situation.pod).cpu);
        let (request, limit) = match situation.bounds {
            None => (request, limit),
            Some(bounds) => {
                let ceiling = bounds.cpu_ceiling() as f64;
                let full = if policy.target_utilization.cpu.is_some() { ceiling } else { FULL_SIZE * ceiling };
                let full = (full / slack).max(PerResource::of(&policy.min_allowed).cpu).min(ceiling);
                (full, if limit.is_finite() { ceiling } else { limit })
            }
        };
        let limit_needed: f64 = self.containers.iter().map(|demand| demand.cpu_limit(situation.now)).sum();
        ceil((self.cpu_needed(situation) / request).max(limit_needed / limit)) as u32
    }

    /// Lets go of up to a quarter of the replicas once they have been spare for a whole window.
    fn replicas_to_keep(&mut self, situation: &Situation) -> u32 {
        let (now, present) = (situation.now, situation.replicas);
        let mut needed = self.replicas_needed(situation, SCALE_IN_SLACK).max(situation.min_replicas);
        if situation.bounds.is_some() {
            needed = needed.max(ceil(self.cpu_needed(situation) / situation.cpu_room) as u32);
        }
        if needed >= present || !situation.may_scale_in() {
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

/// Memory may go with load, so fewer replicas get room for all of it until measurements show otherwise.
pub(super) fn allow_for_scale_in(containers: &mut [Demand], situation: &Situation, replicas: u32) {
    if replicas >= situation.replicas {
        return;
    }
    let crowding = f64::from(situation.replicas) / f64::from(replicas.max(1));
    for used in &situation.reading.containers {
        if let Some(demand) = containers.iter_mut().find(|demand| demand.want.container == used.name) {
            demand.expect_memory(situation.now, crowding * used.memory / f64::from(situation.reading.measured));
        }
    }
}

fn horizon(spec: &ScalerSpec) -> Option<Seconds> {
    (spec.learning == Learning::Forecast).then(|| spec.interval.as_secs())
}
