//! Every autoscaler of the cluster by its target: which may act, and what it must leave to the others.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::fmt;

use super::conform::Want;
use super::owners::TargetKey;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler::{OtherAutoscaler, ResourceMetric};
use crate::object::scaler_spec::{Mode, ScalerSpec};
use crate::object::{Meta, ObjectKey, PodSpec};

/// Of those that share pods, the least may act: other programs' autoscalers first, then the oldest HybridScaler.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Autoscaler {
    Horizontal(ObjectKey),
    Keda(ObjectKey),
    Vertical(ObjectKey),
    Hybrid(Option<Timestamp>, ObjectKey),
}

impl Autoscaler {
    pub(super) fn hybrid(meta: &Meta) -> Self {
        Self::Hybrid(meta.created, meta.key.clone())
    }

    pub(super) fn only_sets_replicas(&self) -> bool {
        matches!(self, Self::Horizontal(_) | Self::Keda(_))
    }
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Horizontal(key) => write!(f, "HorizontalPodAutoscaler {}", key.name),
            Self::Keda(key) => write!(f, "ScaledObject {}", key.name),
            Self::Vertical(key) => write!(f, "VerticalPodAutoscaler {}", key.name),
            Self::Hybrid(_, key) => write!(f, "HybridScaler {}", key.name),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Autoscalers {
    known: FxHashMap<Autoscaler, (TargetKey, Vec<ResourceMetric>)>,
    by_target: FxHashMap<TargetKey, BTreeSet<Autoscaler>>,
}

/// The other autoscalers of one scaler's pods.
#[derive(Debug, Default)]
pub(super) struct Peers {
    /// One that keeps the scaler from acting.
    pub(super) conflict: Option<Autoscaler>,
    /// What those that set the replicas go by, the scaler itself included.
    pub(super) metrics: Vec<(Autoscaler, ResourceMetric)>,
}

impl Autoscalers {
    pub(super) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Takes in the new state of another program's autoscaler; `None` if it is gone.
    pub(super) fn observe(&mut self, autoscaler: Autoscaler, object: Option<OtherAutoscaler>) {
        self.remove(&autoscaler);
        if let Some(object @ OtherAutoscaler { meta, target: Some(target) }) = &object {
            let metrics = if autoscaler.only_sets_replicas() { object.resource_metrics() } else { Vec::new() };
            self.insert(autoscaler, TargetKey::new(&meta.key.namespace, target), metrics);
        }
    }

    /// A scaler that only recommends is in nobody's way.
    pub(super) fn add_scaler(&mut self, meta: &Meta, spec: &ScalerSpec) {
        if spec.mode != Mode::Recommend {
            self.insert(Autoscaler::hybrid(meta), TargetKey::new(&meta.key.namespace, &spec.target), Vec::new());
        }
    }

    fn insert(&mut self, autoscaler: Autoscaler, target: TargetKey, metrics: Vec<ResourceMetric>) {
        self.by_target.entry(target.clone()).or_default().insert(autoscaler.clone());
        self.known.insert(autoscaler, (target, metrics));
    }

    pub(super) fn remove(&mut self, autoscaler: &Autoscaler) {
        if let Some((target, _)) = self.known.remove(autoscaler)
            && self.by_target.get_mut(&target).is_some_and(|all| all.remove(autoscaler) && all.is_empty())
        {
            self.by_target.remove(&target);
        }
    }

    /// The targets of the VerticalPodAutoscalers that act.
    pub(super) fn vertical_targets(&self) -> impl Iterator<Item = &TargetKey> {
        self.known.iter().filter(|(it, _)| matches!(it, Autoscaler::Vertical(_))).map(|(_, (target, _))| target)
    }

    fn of(&self, owners: &[TargetKey]) -> impl Iterator<Item = &Autoscaler> {
        owners.iter().filter_map(|owner| self.by_target.get(owner)).flatten()
    }

    /// The oldest HybridScaler of any of a pod's owners, unless all of them only recommend.
    pub(super) fn scaler(&self, owners: &[TargetKey]) -> Option<&ObjectKey> {
        match self.of(owners).filter(|it| matches!(it, Autoscaler::Hybrid(..))).min()? {
            Autoscaler::Hybrid(_, key) => Some(key),
            _ => None,
        }
    }

    /// `owners` are the scaler's target and whatever else owns its pods.
    pub(super) fn peers(&self, meta: &Meta, spec: &ScalerSpec, owners: &[TargetKey]) -> Peers {
        let is_compatible = |other: &&Autoscaler| other.only_sets_replicas() && !spec.decides_replicas();
        let first = self.of(owners).filter(|other| !is_compatible(other)).min();
        let metrics = |other: &Autoscaler| -> Vec<_> {
            self.known[other].1.iter().map(|metric| (other.clone(), metric.clone())).collect()
        };
        let own = spec.policy.horizontal.resource_metrics().filter(|_| spec.follows_metrics());
        let own = own.map(|metric| (Autoscaler::hybrid(meta), metric));
        Peers {
            conflict: first
                .filter(|first| spec.mode != Mode::Recommend && **first != Autoscaler::hybrid(meta))
                .cloned(),
            metrics: self.of(owners).filter(is_compatible).flat_map(metrics).chain(own).collect(),
        }
    }
}

impl Peers {
    /// Takes out of `wants` whatever would change the replicas that the others choose for pods like this one.
    pub(super) fn leave_alone(&self, wants: &mut [Want], pod: &PodSpec) {
        for (_, metric) in &self.metrics {
            let Some(resource) = Resource::ALL.into_iter().find(|it| metric.resource == it.name()) else { continue };
            let is_watched = |want: &&mut Want| metric.container.as_ref().is_none_or(|name| *name == want.container);
            for want in wants.iter_mut().filter(is_watched) {
                if metric.is_utilization {
                    (want.request[resource], want.is_watched[resource]) = (0.0, true);
                } else if let Some(container) = pod.running_containers().find(|it| it.name == want.container) {
                    // Under a lower limit, usage might never reach the value that adds a replica.
                    let limit = PerResource::of(&container.resources.limits)[resource];
                    want.least_limit[resource] = want.least_limit[resource].max(limit);
                }
            }
        }
    }
}
