//! A scaler's `metrics` and `behavior`.

use jiff::SignedDuration;
use std::fmt;

use crate::object::per_resource::Resource;
use crate::object::scaler::ResourceMetric;
use crate::object::{Name, Selector};
use crate::quantity::Quantity;

/// How replicas are set, where that is not left to learning.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Horizontal {
    /// The one that calls for most replicas wins. With none, the forecast of CPU decides.
    pub metrics: Vec<Metric>,
    /// How soon and how far the count follows.
    pub behavior: Option<Behavior>,
}

/// A figure that replicas follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Metric {
    /// What it is measured on.
    pub source: MetricSource,
    /// `cpu` or `memory` for a resource, and otherwise the name that its API knows it by.
    pub name: Name,
    /// Which of its series count.
    pub selector: Selector,
    /// What to keep it at.
    pub target: MetricTarget,
}

/// What a metric is measured on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MetricSource {
    /// Each pod's use of a resource.
    Resource,
    /// The same for the container of this name.
    ContainerResource(Name),
    /// Each pod, through the custom metrics API.
    Pods,
    /// One object of the namespace, through the same API.
    Object {
        /// Such as `networking.k8s.io/v1`.
        api_version: Name,
        /// Such as `Ingress`.
        kind: Name,
        /// The object's name.
        name: Name,
    },
    /// Something outside the cluster, through the external metrics API.
    External,
}

/// What to keep a metric at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MetricTarget {
    /// This percentage of the pods' requests. It may be above 100.
    Utilization(u32),
    /// So much for each pod.
    AverageValue(Quantity),
    /// So much in all.
    Value(Quantity),
}

/// The rules for each direction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Behavior {
    /// For adding replicas.
    pub scale_up: ScalingRules,
    /// For removing them.
    pub scale_down: ScalingRules,
}

/// The rules for one direction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScalingRules {
    /// How long a change must have been called for.
    pub stabilization_window: SignedDuration,
    /// Which of the policies applies.
    pub select: SelectPolicy,
    /// Limits on the rate of change.
    pub policies: Vec<Rate>,
    /// The share by which a metric may be off its target before anything is called for.
    pub tolerance: f64,
}

/// Which of several limits on the rate applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SelectPolicy {
    /// The one that allows the largest change.
    Max,
    /// The one that allows the smallest.
    Min,
    /// No change is allowed.
    Disabled,
}

/// The most that the count may change within any period of one length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rate {
    /// How many.
    pub amount: u32,
    /// Of what.
    pub unit: RateUnit,
    /// In how long.
    pub period: SignedDuration,
}

/// What a [`Rate`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateUnit {
    /// Replicas.
    Pods,
    /// Percent of the replicas at the start of the period.
    Percent,
}

impl Horizontal {
    /// Those of CPU and memory, which a change of size could disturb.
    pub(crate) fn resource_metrics(&self) -> impl Iterator<Item = ResourceMetric> {
        self.metrics.iter().filter(|metric| !metric.is_queried()).map(|metric| {
            let is_utilization = matches!(metric.target, MetricTarget::Utilization(_));
            ResourceMetric::new(metric.name.clone(), metric.container().cloned(), is_utilization)
        })
    }
}

impl Metric {
    /// One with no selector.
    pub fn new(source: MetricSource, name: impl Into<Name>, target: MetricTarget) -> Self {
        Self { source, name: name.into(), selector: Selector::default(), target }
    }

    /// Whether it comes from the custom or the external metrics API, and not with the pods' usage.
    pub(crate) fn is_queried(&self) -> bool {
        !matches!(self.source, MetricSource::Resource | MetricSource::ContainerResource(_))
    }

    pub(crate) fn resource(&self) -> Option<Resource> {
        Resource::ALL.into_iter().find(|resource| !self.is_queried() && resource.name() == self.name)
    }

    pub(crate) fn container(&self) -> Option<&Name> {
        if let MetricSource::ContainerResource(name) = &self.source { Some(name) } else { None }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match &self.source {
            MetricSource::Resource => write!(f, "the pods' {name}"),
            MetricSource::ContainerResource(container) => write!(f, "the {name} of the container {container}"),
            MetricSource::Pods => write!(f, "the pods' metric {name}"),
            MetricSource::Object { kind, name: object, .. } => write!(f, "the metric {name} of {kind}/{object}"),
            MetricSource::External => write!(f, "the external metric {name}"),
        }
    }
}

impl Rate {
    /// So many of `unit` in each `period`.
    pub fn new(amount: u32, unit: RateUnit, period: SignedDuration) -> Self {
        Self { amount, unit, period }
    }
}

/// What an HPA fills the gaps of a `behavior` with.
impl Default for Behavior {
    fn default() -> Self {
        let rate = |amount, unit| Rate::new(amount, unit, SignedDuration::from_secs(15));
        let rules = |window, policies| ScalingRules {
            stabilization_window: SignedDuration::from_secs(window),
            select: SelectPolicy::Max,
            policies,
            tolerance: ScalingRules::TOLERANCE,
        };
        Self {
            scale_up: rules(0, vec![rate(4, RateUnit::Pods), rate(100, RateUnit::Percent)]),
            scale_down: rules(300, vec![rate(100, RateUnit::Percent)]),
        }
    }
}

impl ScalingRules {
    pub(crate) const TOLERANCE: f64 = 0.1;
}
