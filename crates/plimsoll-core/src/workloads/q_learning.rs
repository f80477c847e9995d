//! `learningType: qLearning`: tabular Q-learning over four actions, behind guards that make any choice safe.
//!
//! The actions, cost and update are those of the published HybridScaler. The guards decide what the learner may
//! choose from: nothing that is known to starve the workload, no change within the tolerance, no shrinking on partial
//! data, and no memory below the recent peak.

mod actions;
mod table;
#[cfg(test)]
mod vectors;

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use std::ops::RangeInclusive;

use super::clock::{MINUTE, Seconds, since};
use super::conform::Want;
use super::estimator::{Estimator, Moment};
use super::situation::{Decision, SCALE_IN_WINDOW, Situation};
use super::stored;
use crate::object::PodSpec;
use crate::object::per_resource::{PerResource, Resource, limits, requests};
use crate::object::scaler_policy::ResourcePolicy;
use crate::object::scaler_spec::QParams;
use actions::{Action, Allocation, Observation};
use table::{Row, State, Table};

/// Where the spec has no `targetUtilization`.
const DEFAULT_TARGET: PerResource<f64> = PerResource { cpu: 0.7, memory: 0.8 };
/// A resource under this pressure is left alone. The range holds the aims of both the horizontal and the vertical
/// action, so that neither undoes the other.
const TOLERATED: RangeInclusive<f64> = 0.8..=1.0;
/// An action that has not taken effect by now is neither credited nor blamed.
const TAKES_EFFECT_WITHIN: Seconds = 5 * MINUTE;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Agent {
    table: Table,
    last: Option<Choice>,
    replicas_changed: Seconds,
}

/// A choice whose cost is not known yet.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Choice {
    state: State,
    action: Action,
    replicas: u32,
    at: Seconds,
}

/// What an action comes to once the guards have had their say.
struct Outcome {
    action: Action,
    wants: Vec<Want>,
    /// The present load on the new allocation.
    after: Observation,
}

impl Outcome {
    /// CPU use as a share of the request.
    fn utilization(&self) -> f64 {
        self.after.usage.cpu / self.after.allocation.request.cpu
    }
}

impl Agent {
    pub(super) fn decide(
        &mut self,
        containers: &mut [Estimator],
        situation: &Situation,
        moment: Moment,
        params: &QParams,
        seed: u64,
    ) -> Decision {
        containers.iter_mut().for_each(|estimator| estimator.follow_limits(moment, situation.replicas));
        let wants: Vec<_> = containers.iter().map(|estimator| estimator.want(moment.now)).collect();
        let pod = situation.sized(&wants).spec;
        let seen = observe(containers, situation, &pod);
        let may_scale_in = situation.may_shrink() && since(self.replicas_changed, moment.now) >= SCALE_IN_WINDOW;
        let guards = Guards { containers, situation, pod: &pod, seen, may_scale_in };
        let outcomes = guards.allowed_outcomes();

        let max_allowed = PerResource::from_fn(|resource| {
            resource.of(&situation.spec.policy.max_allowed).map_or(f64::INFINITY, |max| max as f64)
        });
        let state = State::of(&seen, limits(&pod), max_allowed);
        let action = self.choose(state, &seen, &outcomes, situation, params, seed);
        let Some(chosen) = outcomes.into_iter().find(|outcome| outcome.action == action) else {
            return Decision {
                replicas: situation.within_bounds(situation.replicas),
                too_few: false,
                carried_by: None,
            };
        };
        let replicas = chosen.after.allocation.replicas;
        let too_few = replicas == situation.max_replicas && chosen.utilization() > 1.0;
        self.last = situation.reading.is_complete().then_some(Choice { state, action, replicas, at: moment.now });
        if replicas != situation.replicas {
            self.replicas_changed = moment.now;
        }
        containers.iter_mut().zip(chosen.wants).for_each(|(estimator, want)| estimator.want.request = want.request);
        situation.allow_for_scale_in(containers, replicas);
        Decision { replicas, too_few, carried_by: None }
    }

    /// Learns from the last choice and makes the next.
    fn choose(
        &mut self,
        state: State,
        seen: &Observation,
        outcomes: &[Outcome],
        situation: &Situation,
        params: &QParams,
        seed: u64,
    ) -> Action {
        let allowed: Vec<_> = outcomes.iter().map(|outcome| outcome.action).collect();
        let row = *self.table.row(state, estimate(seen, outcomes, params));
        if let Some(last) = self.last.take().filter(|last| last.took_effect(situation)) {
            self.table.update(last.state, last.action, seen.cost(params), table::least(&row, &allowed), params);
        }
        let mut rng = rand_pcg::Pcg32::seed_from_u64(seed);
        let among = if rng.random_bool(params.epsilon) { allowed } else { table::cheapest(&row, &allowed) };
        among.choose(&mut rng).copied().unwrap_or(Action::None)
    }
}

/// The agent only ever wants what it may have. This lowers that to what the `busiest` pod's millicores and the peaks
/// of memory call for.
pub(super) fn unbound(wants: &mut [Want], busiest: f64, policy: &ResourcePolicy) {
    let needed = busiest / policy.target_utilization.cpu.unwrap_or(DEFAULT_TARGET.cpu);
    let share = needed / wants.iter().map(|want| want.request.cpu).sum::<f64>().max(1.0);
    for want in wants {
        want.request.cpu = want.request.cpu.min(Resource::Cpu.on_grid(share * want.request.cpu));
        want.request.memory = want.request.memory.min(want.least_limit.memory);
    }
}

impl Choice {
    fn took_effect(&self, situation: &Situation) -> bool {
        let in_time = since(self.at, situation.now) <= TAKES_EFFECT_WITHIN + situation.spec.interval.as_secs();
        in_time && situation.settled && situation.replicas == self.replicas && situation.reading.is_complete()
    }
}

/// A new state's row: what each action would cost if the load stayed as it is. Starting from zero would make every
/// untried action look best.
fn estimate(seen: &Observation, outcomes: &[Outcome], params: &QParams) -> Row {
    Action::ALL.map(|action| {
        let after = outcomes.iter().find(|outcome| outcome.action == action).map_or(seen, |outcome| &outcome.after);
        (after.cost(params) / (1.0 - params.discount_factor)) as f32
    })
}

fn observe(containers: &[Estimator], situation: &Situation, pod: &PodSpec) -> Observation {
    let measured: f64 = situation.reading.containers.iter().map(|used| used.cpu).sum();
    let guessed: f64 = containers.iter().map(|estimator| estimator.cpu(situation.now, situation.replicas, None)).sum();
    let resized = containers.iter().filter(|_| situation.bounds.is_some());
    let request = requests(pod);
    Observation {
        allocation: Allocation {
            replicas: situation.replicas,
            request: PerResource::from_fn(|resource| request[resource].max(1.0)),
        },
        usage: PerResource {
            cpu: measured.max(guessed) / f64::from(situation.replicas),
            memory: resized.map(|estimator| estimator.memory_peak(situation.now)).sum(),
        },
        // A heap is as large in each of ten replicas as in one.
        spreads: PerResource { cpu: true, memory: false },
        target: PerResource::from_fn(|resource| {
            situation.spec.policy.target_utilization[resource].unwrap_or(DEFAULT_TARGET[resource])
        }),
        min_replicas: situation.min_replicas,
        max_replicas: situation.max_replicas,
    }
}

struct Guards<'a> {
    containers: &'a [Estimator],
    situation: &'a Situation<'a>,
    /// At its present size.
    pod: &'a PodSpec,
    seen: Observation,
    may_scale_in: bool,
}

impl Guards<'_> {
    /// The distinct outcomes that do not starve the workload or, if all do, those that starve it least.
    fn allowed_outcomes(&self) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = Vec::new();
        for outcome in Action::ALL.into_iter().filter_map(|action| self.outcome(action)) {
            if outcomes.iter().all(|known| known.after.allocation != outcome.after.allocation) {
                outcomes.push(outcome);
            }
        }
        let least = outcomes.iter().map(Outcome::utilization).fold(f64::INFINITY, f64::min);
        outcomes.retain(|outcome| outcome.utilization() <= least.max(1.0));
        outcomes
    }

    fn outcome(&self, action: Action) -> Option<Outcome> {
        let (situation, present) = (self.situation, self.seen.allocation);
        if situation.bounds.is_none() && matches!(action, Action::Vertical | Action::Hybrid) {
            return None;
        }
        let staying = situation.within_bounds(present.replicas);
        let mut seen = self.seen;
        if TOLERATED.contains(&seen.pressure(Resource::Cpu)) {
            (seen.min_replicas, seen.max_replicas) = (staying, staying);
        } else if !self.may_scale_in {
            seen.min_replicas = staying;
        }
        let mut raw = action.apply(&seen)?;
        raw.replicas = situation.within_bounds(raw.replicas);
        let unresized = seen.on(Allocation { replicas: raw.replicas, ..present });
        for resource in Resource::ALL {
            let shrinks_blind = raw.request[resource] < present.request[resource] && !situation.may_shrink();
            if shrinks_blind || TOLERATED.contains(&unresized.pressure(resource)) {
                raw.request[resource] = present.request[resource];
            }
        }
        let wants: Vec<_> = self.containers.iter().map(|estimator| self.want(estimator, &raw)).collect();
        let request = requests(&situation.sized(&wants).spec);
        let request = PerResource::from_fn(|resource| request[resource].max(1.0));
        if raw.replicas < staying && request.cpu > situation.cpu_room.max(present.request.cpu) {
            return None;
        }
        Some(Outcome { action, wants, after: seen.on(Allocation { replicas: raw.replicas, request }) })
    }

    /// The container keeps its share of the pod, as far as that is safe.
    fn want(&self, estimator: &Estimator, raw: &Allocation) -> Want {
        let mut want = estimator.want(self.situation.now);
        if let Some(container) = self.pod.running_containers().find(|container| container.name == want.container) {
            let share = actions::keeping_share(container, &self.seen.allocation, raw);
            let safe = |resource| estimator.made_safe(self.situation.now, resource, share[resource], raw.replicas);
            want.request = PerResource::from_fn(safe);
        }
        want
    }
}

impl From<Agent> for stored::Agent {
    fn from(Agent { table, last, replicas_changed }: Agent) -> Self {
        let choice = |Choice { state, action, replicas, at }| stored::Choice {
            state: state.into(),
            action: action as u8,
            replicas,
            at,
        };
        let table = table.0.into_iter().map(|(state, row)| (state.into(), row)).collect();
        Self { table, last: last.map(choice), replicas_changed }
    }
}

impl From<stored::Agent> for Agent {
    fn from(stored::Agent { table, last, replicas_changed }: stored::Agent) -> Self {
        let choice = |stored::Choice { state, action, replicas, at }| {
            Some(Choice { state: state.into(), action: *Action::ALL.get(usize::from(action))?, replicas, at })
        };
        let table = Table(table.into_iter().map(|(state, row)| (state.into(), row)).collect());
        Self { table, last: last.and_then(choice), replicas_changed }
    }
}
