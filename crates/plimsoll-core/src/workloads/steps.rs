//! The way down from the size that pods have to the one that is wanted.

use super::clock::{MINUTE, Seconds, since};
use super::conform::Want;
use super::usage::in_force;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::{Phase, Pod, PodSpec};

/// A step leaves at least this share.
const LEAST_KEPT: f64 = 0.5;
/// Long enough for usage to show what the last step did.
pub(super) const BETWEEN_STEPS: PerResource<Seconds> = PerResource { cpu: MINUTE, memory: 2 * MINUTE };

/// The furthest that one step goes from `present` towards `wanted`.
pub(super) fn step_down(resource: Resource, present: f64, wanted: f64) -> f64 {
    wanted.max(resource.on_grid(LEAST_KEPT * present).min(present))
}

/// About how many steps lead down from one size to another.
pub(super) fn steps_between(from: f64, to: f64) -> f64 {
    (to / from).log(LEAST_KEPT).ceil()
}

/// The size that a scaler's pods are being given. It rises at once, and falls only a step below one that a pod runs at.
#[derive(Clone, Debug, Default)]
pub(super) struct Steps {
    pub(super) given: Vec<Want>,
    stepped: PerResource<Seconds>,
}

impl Steps {
    /// Goes towards `wants`. Where none of `pods` runs, `typical` stands for them.
    pub(super) fn follow(
        &mut self,
        now: Seconds,
        mut wants: Vec<Want>,
        pods: &[&Pod],
        typical: &PodSpec,
        may_shrink: bool,
    ) {
        for resource in Resource::ALL {
            let is_due = may_shrink
                && (now < self.stepped[resource] || since(self.stepped[resource], now) >= BETWEEN_STEPS[resource]);
            for want in wants.iter_mut().filter(|want| want.request[resource] > 0.0) {
                let wanted = want.request[resource];
                let given = self.given.iter().find(|given| given.container == want.container);
                let given = given.map(|given| given.request[resource]).filter(|given| *given > 0.0);
                if given.is_some_and(|given| given <= wanted) {
                    continue;
                }
                let proven = smallest_request(&want.container, resource, pods, typical);
                let given = given.unwrap_or(proven).max(wanted);
                want.request[resource] = if is_due { step_down(resource, proven, wanted).min(given) } else { given };
                if want.request[resource] < given {
                    self.stepped[resource] = now;
                }
            }
        }
        self.given = wants;
    }
}

fn smallest_request(container: &str, resource: Resource, pods: &[&Pod], typical: &PodSpec) -> f64 {
    let running = pods.iter().filter(|pod| pod.status.phase == Phase::Running);
    let sizes =
        running.filter_map(|pod| Some(in_force(pod, pod.spec.running_containers().find(|it| it.name == container)?)));
    let typical = || resource.of(&typical.running_containers().find(|it| it.name == container)?.resources.requests);
    sizes.filter_map(|size| resource.of(&size.requests)).min().or_else(typical).unwrap_or(0) as f64
}
