//! A DaemonSet's pods, node by node.
//!
//! The scaler learns what the busiest one needs, which no pod is given more than. Below that, each follows its own
//! peaks. Those are not stored, since they would not fit for a large cluster: a new leader starts from each pod's size.

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::{DAY, FadingPeak, HOUR, Seconds, since};
use super::conform::Want;
use super::estimator::with_doubt;
use super::steps::{BETWEEN_STEPS, step_down};
use super::usage::{ContainerReading, Reading, Samples};
use crate::object::per_resource::{PerResource, Resource};
use crate::object::{Name, Pod};
use crate::tuning::sizing::{LEAST_REQUEST, LIMIT_MARGIN, MEMORY_MARGIN, WARM_UP};

const HALF_LIFE: PerResource<Seconds> = PerResource { cpu: HOUR, memory: DAY };
/// A request, as a multiple of the peak.
const MARGIN: PerResource<f64> = PerResource { cpu: 1.25, memory: MEMORY_MARGIN };
/// A size falls once less than this share of it is needed. Smaller changes on every node are not worth the writes.
const WORTH_A_WRITE: f64 = 0.8;

/// By node and container.
#[derive(Clone, Debug, Default)]
pub(super) struct PerNode(FxHashMap<(Name, Name), OnNode>);

#[derive(Clone, Debug)]
struct OnNode {
    watched: Seconds,
    sampled: Seconds,
    peak: PerResource<FadingPeak>,
    request: PerResource<f64>,
    stepped: PerResource<Seconds>,
}

impl PerNode {
    pub(super) fn observe(&mut self, now: Seconds, pods: &[&Pod], samples: Samples) {
        let nodes: FxHashSet<_> = pods.iter().filter_map(|pod| pod.node.as_ref()).collect();
        // A node's pod is missing for a while when it is replaced.
        self.0.retain(|(node, _), known| nodes.contains(node) || since(known.sampled, now) < HOUR);
        for (pod, node) in pods.iter().filter_map(|pod| Some((pod, pod.node.as_ref()?))) {
            for used in Reading::of(now, &[pod], samples).containers {
                let Some(container) = pod.spec.running_containers().find(|it| it.name == used.name) else { continue };
                let known = self.0.entry((node.clone(), used.name.clone())).or_insert_with(|| OnNode {
                    watched: 0,
                    sampled: now,
                    peak: HALF_LIFE.map(FadingPeak::new),
                    request: PerResource::of(&container.resources.requests),
                    stepped: PerResource::default(),
                });
                known.observe(now, &used);
            }
        }
    }

    /// One pod's part of what the `busiest` gets.
    pub(super) fn wants(&self, now: Seconds, pod: &Pod, busiest: &[Want]) -> Vec<Want> {
        let mut wants = busiest.to_vec();
        for want in &mut wants {
            let known = pod.node.clone().and_then(|node| self.0.get(&(node, want.container.clone())));
            let container = pod.spec.running_containers().find(|it| it.name == want.container);
            let present = || container.map(|container| PerResource::of(&container.resources.requests));
            let Some(mut own) = known.map(|known| known.request).or_else(present) else { continue };
            let status = pod.status.containers.iter().find(|status| status.name == want.container);
            if status.and_then(|status| status.oom_killed).is_some_and(|at| since(at.as_second(), now) < HOUR) {
                own.memory = want.request.memory;
            }
            want.request = PerResource::from_fn(|resource| want.request[resource].min(own[resource]));
            want.least_limit.cpu =
                want.least_limit.cpu.min(known.map_or(own.cpu, |it| LIMIT_MARGIN * it.peak.cpu.at(now)));
        }
        wants
    }
}

impl OnNode {
    fn observe(&mut self, now: Seconds, used: &ContainerReading) {
        self.watched += since(self.sampled, now).min(HOUR);
        self.sampled = now;
        self.peak.cpu.observe(now, used.unhindered_cpu);
        self.peak.memory.observe(now, used.most_memory);
        for resource in Resource::ALL {
            let (present, needed) = (self.request[resource], MARGIN[resource] * self.peak[resource].at(now));
            let needed =
                with_doubt(resource, needed.max(LEAST_REQUEST[resource]), present, self.watched, WARM_UP[resource]);
            if needed > present {
                self.request[resource] = needed;
            } else if needed < WORTH_A_WRITE * present && since(self.stepped[resource], now) >= BETWEEN_STEPS[resource]
            {
                (self.request[resource], self.stepped[resource]) = (step_down(resource, present, needed), now);
            }
        }
    }
}
