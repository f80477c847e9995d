//! The fields that a HybridScaler shares with a VerticalPodAutoscaler, so that they can be copied from one.

use jiff::SignedDuration;
use plimsoll_core::object::ResourceList;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Millicores;
use plimsoll_core::workloads::{self as core, Boost, InvalidSpec, PerResource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crds::schema;

/// What is allowed for one container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ContainerPolicy {
    /// A container's name, or * for each one that no other policy names.
    #[schemars(length(min = 1))]
    pub(crate) container_name: String,
    /// Off, in quotes, leaves the container as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mode: Option<ContainerMode>,
    /// The least that it requests.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    pub(crate) min_allowed: ResourceList,
    /// The most that it requests.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resource_list")]
    pub(crate) max_allowed: ResourceList,
    /// Which resources are sized. The default is both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) controlled_resources: Option<Vec<ControlledResource>>,
    /// RequestsAndLimits keeps each limit's ratio to its request, so limits can fall. RequestsOnly never changes a
    /// limit. Without either, limits are raised when need be and never lowered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) controlled_values: Option<ControlledValues>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) startup_boost: Option<StartupBoost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ContainerMode {
    Auto,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ControlledResource {
    Cpu,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ControlledValues {
    RequestsAndLimits,
    RequestsOnly,
}

/// What a container gets until its pod is Ready. Without this, that is learned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct StartupBoost {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<CpuBoost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CpuBoost {
    r#type: BoostType,
    /// For the type Factor: what the request is multiplied by.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    factor: Option<i32>,
    /// For the type Quantity: what is added to the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantity")]
    quantity: Option<Quantity>,
    /// How long the boost stays once the pod is Ready. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    duration_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum BoostType {
    Factor,
    Quantity,
}

impl ContainerPolicy {
    /// Leaves every container as it is.
    pub(crate) fn all_off() -> Self {
        Self { container_name: "*".into(), mode: Some(ContainerMode::Off), ..Self::default() }
    }

    pub(super) fn into_core(self, index: usize) -> Result<core::ContainerPolicy, InvalidSpec> {
        let controls = |resource| {
            self.mode != Some(ContainerMode::Off)
                && self.controlled_resources.as_ref().is_none_or(|listed| listed.contains(&resource))
        };
        let mut policy = core::ContainerPolicy::new(self.container_name.as_str().into());
        policy.controlled_resources =
            PerResource { cpu: controls(ControlledResource::Cpu), memory: controls(ControlledResource::Memory) };
        policy.controlled_values = self.controlled_values.map(|values| match values {
            ControlledValues::RequestsAndLimits => core::ControlledValues::RequestsAndLimits,
            ControlledValues::RequestsOnly => core::ControlledValues::RequestsOnly,
        });
        (policy.min_allowed, policy.max_allowed) = (self.min_allowed, self.max_allowed);
        let field = format!("spec.resourcePolicy.containerPolicies[{index}].startupBoost");
        policy.startup_boost = self.startup_boost.map_or(Ok(None), |boost| boost.into_core(&field))?;
        Ok(policy)
    }
}

impl StartupBoost {
    pub(super) fn into_core(self, field: &str) -> Result<Option<core::StartupBoost>, InvalidSpec> {
        let Some(cpu) = self.cpu else { return Ok(None) };
        let invalid = |problem: &str| Err(InvalidSpec { field: format!("{field}.cpu"), problem: problem.into() });
        let boost = match (cpu.r#type, cpu.factor, cpu.quantity) {
            (BoostType::Factor, Some(factor), None) => Boost::Factor(factor.max(0).unsigned_abs()),
            (BoostType::Quantity, None, Some(more)) => Boost::Quantity(Millicores(more.millis())),
            (BoostType::Factor, ..) => return invalid("the type Factor needs a factor, and no quantity"),
            (BoostType::Quantity, ..) => return invalid("the type Quantity needs a quantity, and no factor"),
        };
        Ok(Some(core::StartupBoost::new(boost, SignedDuration::from_secs(cpu.duration_seconds.unwrap_or(0).into()))))
    }
}
