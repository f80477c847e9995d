//! What either way of learning decides from, and what it decides.

use super::autoscalers::Peers;
use super::clock::{MINUTE, Seconds};
use super::conform::{Bounds, Conformed, Want};
use super::estimator::Estimator;
use super::usage::Reading;
use crate::object::PodSpec;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_spec::{Pattern, ScalerSpec};
use crate::tuning::Margins;
use crate::tuning::sizing::LEAST_REQUEST;

/// Fewer replicas must have been enough for this long before any go.
pub(super) const SCALE_IN_WINDOW: Seconds = 5 * MINUTE;

/// A workload at the moment of a decision.
pub(super) struct Situation<'a> {
    pub(super) now: Seconds,
    pub(super) spec: &'a ScalerSpec,
    pub(super) peers: &'a Peers,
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
    pub(super) margins: Margins,
    /// Whether one of its pods is on a node that has no CPU to spare.
    pub(super) is_crowded: bool,
    pub(super) rolling_out: bool,
    /// Whether one of the spec's metrics is not known.
    pub(super) is_doubtful: bool,
    /// Whether every pod has the size that was last decided.
    pub(super) settled: bool,
}

impl Situation<'_> {
    /// The pod as it would be with these wants.
    pub(super) fn sized(&self, wants: &[Want]) -> Conformed {
        let as_it_is = || Conformed { spec: self.pod.clone(), caps: PerResource::default() };
        let mut wants = wants.to_vec();
        self.peers.leave_alone(&mut wants, self.pod);
        self.bounds.map_or_else(as_it_is, |bounds| bounds.conform(&wants, self.pod))
    }

    /// Whether usage speaks for all the pods. In a rollout it does not: a canary's load is unlike the rest.
    pub(super) fn may_shrink(&self) -> bool {
        let is_between_runs = self.spec.target.pattern() == Pattern::Runs && self.reading.unmeasured == 0;
        (self.reading.is_complete() || is_between_runs) && !self.rolling_out && !self.is_doubtful
    }

    /// Whether the replicas are fixed or follow something other than the forecast, which a `behavior` alone only paces.
    pub(super) fn has_given_replicas(&self) -> bool {
        self.min_replicas == self.max_replicas && (self.spec.follows_metrics() || !self.spec.is_steered())
    }

    pub(super) fn within_bounds(&self, replicas: u32) -> u32 {
        replicas.min(self.max_replicas).max(self.min_replicas)
    }

    /// Memory may go with load, so fewer replicas get room for all of it until measurements show otherwise.
    pub(super) fn allow_for_scale_in(&self, containers: &mut [Estimator], replicas: u32) {
        if replicas >= self.replicas {
            return;
        }
        let crowding = f64::from(self.replicas) / f64::from(replicas.max(1));
        for used in &self.reading.containers {
            if let Some(estimator) = containers.iter_mut().find(|estimator| estimator.want.container == used.name) {
                estimator.expect_memory(self.now, crowding * used.memory / f64::from(self.reading.measured));
            }
        }
    }
}

/// The replica half of a decision. The size is in each container's [`Want`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Decision {
    pub(super) replicas: u32,
    /// Whether more replicas are needed than the bounds allow.
    pub(super) too_few: bool,
    /// How many replicas the size was chosen for, if some do not serve yet and the rest must do their work.
    pub(super) carried_by: Option<u32>,
}

impl Decision {
    /// The size for a pod that carries no load yet, or is about to stop: its share once all replicas serve. A node that
    /// was bought for more would soon be replaced.
    pub(super) fn eventual(self, wants: &[Want]) -> Vec<Want> {
        let mut wants = wants.to_vec();
        if let Some(carriers) = self.carried_by.filter(|it| *it < self.replicas) {
            let share = f64::from(carriers) / f64::from(self.replicas);
            for want in wants.iter_mut().filter(|want| want.request.cpu > 0.0) {
                want.request.cpu = Resource::Cpu.on_grid(want.request.cpu * share).max(LEAST_REQUEST.cpu);
            }
        }
        wants
    }
}
