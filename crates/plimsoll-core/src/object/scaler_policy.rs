//! What a user allows for the size of a HybridScaler's pods.

use jiff::SignedDuration;

use crate::object::caution::Caution;
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_metrics::Horizontal;
use crate::object::scaler_spec::{InvalidSpec, require};
use crate::object::{Container, Name, PodSpec, ResourceList};
use crate::units::Millicores;

/// Bounds on a pod's size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourcePolicy {
    /// The least that a pod requests in all.
    pub min_allowed: ResourceList,
    /// The most that a pod requests in all, and the most that its limits are raised to.
    pub max_allowed: ResourceList,
    /// The usage to aim for, as a fraction of the request.
    pub target_utilization: PerResource<Option<f64>>,
    /// Limit over request. Less than one acts as one.
    pub limit_ratio: PerResource<Option<f64>>,
    /// `containerPolicies`.
    pub containers: Vec<ContainerPolicy>,
    /// `spec.startupBoost`, for the containers whose policy has none.
    pub startup_boost: Option<StartupBoost>,
    /// `spec.caution`. `None` is the cluster's default.
    pub caution: Option<Caution>,
    /// `spec.metrics` and `spec.behavior`.
    pub horizontal: Horizontal,
}

/// What is allowed for one container, as in a VerticalPodAutoscaler.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ContainerPolicy {
    /// A container's name, or `*` for each one that no other policy names.
    pub name: Name,
    /// The least that it requests.
    pub min_allowed: ResourceList,
    /// The most that it requests.
    pub max_allowed: ResourceList,
    /// Which resources are sized. `mode: Off` is neither.
    pub controlled_resources: PerResource<bool>,
    /// What becomes of its limits. With `None` they are raised when need be, and never lowered.
    pub controlled_values: Option<ControlledValues>,
    /// The CPU that it gets while it starts. With `None` that is learned.
    pub startup_boost: Option<StartupBoost>,
}

/// What becomes of a container's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlledValues {
    /// They keep the ratio to the requests that the author gave them, and so can fall.
    RequestsAndLimits,
    /// They never change, and requests stay within them.
    RequestsOnly,
}

/// More CPU for a container that is starting.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StartupBoost {
    /// How much.
    pub cpu: Boost,
    /// How long it stays once the pod is Ready.
    pub duration: SignedDuration,
}

/// How a request is raised for a start.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Boost {
    /// It is multiplied by this.
    Factor(u32),
    /// This is added to it.
    Quantity(Millicores),
}

impl StartupBoost {
    /// A boost that ends `duration` after the pod is Ready.
    pub fn new(cpu: Boost, duration: SignedDuration) -> Self {
        Self { cpu, duration }
    }

    fn validate(&self, field: &str) -> Result<(), InvalidSpec> {
        require(self.cpu != Boost::Factor(0), &format!("{field}.cpu.factor"), "must be at least 1")?;
        require(!self.duration.is_negative(), &format!("{field}.cpu.durationSeconds"), "must not be negative")
    }
}

impl ContainerPolicy {
    /// The most policies that one scaler may have.
    pub const MOST: usize = 64;

    /// A policy that changes nothing.
    pub const fn new(name: Name) -> Self {
        Self {
            name,
            min_allowed: ResourceList::EMPTY,
            max_allowed: ResourceList::EMPTY,
            controlled_resources: PerResource { cpu: true, memory: true },
            controlled_values: None,
            startup_boost: None,
        }
    }
}

impl ResourcePolicy {
    /// A container's own policy takes the place of the one for `*`, and is not merged with it.
    pub(crate) fn of_container(&self, name: &str) -> &ContainerPolicy {
        static DEFAULT: ContainerPolicy = ContainerPolicy::new(Name::new_static("*"));
        let named = |name: &str| self.containers.iter().find(|policy| policy.name == name);
        named(name).or_else(|| named("*")).unwrap_or(&DEFAULT)
    }

    pub(crate) fn sizes_any_of(&self, pod: &PodSpec) -> bool {
        let controlled = |container: &Container| self.of_container(&container.name).controlled_resources;
        pod.running_containers().map(controlled).any(|it| it.cpu || it.memory)
    }

    pub(crate) fn boost_of(&self, container: &str) -> Option<StartupBoost> {
        self.of_container(container).startup_boost.or(self.startup_boost)
    }

    pub(super) fn validate(&self) -> Result<(), InvalidSpec> {
        validate_range("resourcePolicy", &self.min_allowed, &self.max_allowed)?;
        let PerResource { cpu, memory } = self.target_utilization;
        // CPU above the request is borrowed from idle neighbours, but memory above it invites eviction.
        let is_positive = cpu.is_none_or(|target| target > 0.0 && target.is_finite());
        require(is_positive, "resourcePolicy.targetUtilization.cpu", "must be at least 1")?;
        let is_share = memory.is_none_or(|target| target > 0.0 && target <= 1.0);
        require(is_share, "resourcePolicy.targetUtilization.memory", "must be from 1 to 100")?;
        let too_many = format!("must have at most {} items", ContainerPolicy::MOST);
        require(self.containers.len() <= ContainerPolicy::MOST, "resourcePolicy.containerPolicies", &too_many)?;
        for (index, policy) in self.containers.iter().enumerate() {
            let field = format!("resourcePolicy.containerPolicies[{index}]");
            let is_new = !policy.name.is_empty() && self.containers[..index].iter().all(|it| it.name != policy.name);
            require(is_new, &format!("{field}.containerName"), "must be * or a name that no other policy has")?;
            validate_range(&field, &policy.min_allowed, &policy.max_allowed)?;
            policy.startup_boost.map_or(Ok(()), |boost| boost.validate(&format!("{field}.startupBoost")))?;
        }
        self.startup_boost.map_or(Ok(()), |boost| boost.validate("startupBoost"))
    }
}

fn validate_range(policy: &str, min: &ResourceList, max: &ResourceList) -> Result<(), InvalidSpec> {
    for resource in Resource::ALL {
        let field = |map| format!("{policy}.{map}.{}", resource.name());
        let (min, max) = (resource.of(min), resource.of(max));
        require(max != Some(0), &field("maxAllowed"), "must be more than 0")?;
        require(max.is_none() || min <= max, &field("minAllowed"), "must not be more than maxAllowed")?;
    }
    Ok(())
}
