//! Resource claims and their templates.

use plimsoll_core::object::{
    self, AllocatedDevice, Consumer, DeviceConstraint, DeviceRequest, Name, Object, PoolId, RequestNames, ResourceList,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::sync::Arc;

use super::affinity::Toleration;
use super::devices::{Config, DeviceSelector, expressions, preparation};
use super::meta::Metadata;
use super::selector::NodeSelector;
use super::{Condition, Specified, Within};
use crate::decode::{InvalidField, decode};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ResourceClaim<S = ClaimSpec> {
    metadata: Metadata,
    spec: S,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct TemplateSpec {
    spec: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    devices: DeviceClaim,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceClaim {
    requests: Vec<Alternatives>,
    constraints: Vec<Constraint>,
    config: Vec<Config>,
}

/// The ways to meet one request.
#[derive(Deserialize)]
#[serde(try_from = "Request")]
struct Alternatives(Vec<Exact>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    name: Name,
    exactly: Option<Exact>,
    first_available: Vec<Exact>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exact {
    name: Name,
    device_class_name: Name,
    selectors: Vec<DeviceSelector>,
    allocation_mode: Mode,
    count: Option<Within<0>>,
    admin_access: bool,
    tolerations: Vec<DeviceToleration>,
    capacity: CapacityRequests,
    derived_attributes: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize, PartialEq)]
enum Mode {
    #[default]
    ExactCount,
    All,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CapacityRequests {
    requests: ResourceList,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceToleration {
    #[serde(flatten)]
    toleration: Toleration,
    toleration_seconds: Option<i64>,
}

impl TryFrom<Request> for Alternatives {
    type Error = &'static str;

    fn try_from(Request { name, exactly, first_available }: Request) -> Result<Self, Self::Error> {
        let named = |it: Exact| Exact { name: format!("{name}/{}", it.name).into(), ..it };
        match (exactly, first_available.len()) {
            (Some(only), 0) => Ok(Self(vec![Exact { name, ..only }])),
            (None, 1..=8) => Ok(Self(first_available.into_iter().map(named).collect())),
            _ => Err("a request needs either exactly, or up to 8 alternatives under firstAvailable"),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "AnyConstraint")]
struct Constraint(DeviceConstraint);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnyConstraint {
    requests: RequestNames,
    match_attribute: Option<Name>,
    distinct_attribute: Option<Name>,
}

impl TryFrom<AnyConstraint> for Constraint {
    type Error = &'static str;

    fn try_from(wire: AnyConstraint) -> Result<Self, Self::Error> {
        let distinct = wire.distinct_attribute.is_some();
        let attribute = wire.match_attribute.xor(wire.distinct_attribute).filter(|name| name.contains('/'));
        let attribute =
            attribute.ok_or("a constraint needs either matchAttribute or distinctAttribute, as domain/name")?;
        Ok(Self(DeviceConstraint { requests: wire.requests, attribute, distinct }))
    }
}

impl From<Exact> for DeviceRequest {
    fn from(wire: Exact) -> Self {
        let count = wire.count.map_or(1, |count| count.0.max(1) as usize);
        Self {
            name: wire.name,
            class: wire.device_class_name,
            selectors: expressions(wire.selectors),
            count: (wire.allocation_mode == Mode::ExactCount).then_some(count),
            admin_access: wire.admin_access,
            tolerations: wire.tolerations.into_iter().map(|it| (it.toleration.into(), it.toleration_seconds)).collect(),
            capacity: wire.capacity.requests,
        }
    }
}

impl From<ClaimSpec> for Arc<object::ClaimSpec> {
    fn from(ClaimSpec { devices }: ClaimSpec) -> Self {
        let derives = devices.requests.iter().flat_map(|it| &it.0).any(|it| !it.derived_attributes.is_empty());
        Arc::new(object::ClaimSpec {
            requests: devices.requests.into_iter().map(|it| it.0.into_iter().map(Into::into).collect()).collect(),
            constraints: devices.constraints.into_iter().map(|constraint| constraint.0).collect(),
            config: devices.config.iter().filter_map(|it| Some((it.requests.clone(), it.json()?))).collect(),
            unsupported: derives.then(|| Name::new_static("derived attributes")),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
    devices: Vec<DeviceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<DeviceResult>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceResult {
    request: Name,
    driver: Name,
    pool: Name,
    device: Name,
    admin_access: bool,
    #[serde(rename = "shareID")]
    share_id: Option<IgnoredAny>,
    consumed_capacity: ResourceList,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceStatus {
    driver: Name,
    pool: Name,
    device: Name,
    conditions: Vec<Condition>,
}

impl From<DeviceResult> for AllocatedDevice {
    fn from(wire: DeviceResult) -> Self {
        Self {
            request: wire.request,
            pool: PoolId { driver: wire.driver, name: wire.pool },
            device: wire.device,
            share: Some(wire.consumed_capacity).filter(|consumed| wire.share_id.is_some() || !consumed.is_empty()),
            admin_access: wire.admin_access,
            preparation: preparation(wire.binding_conditions, wire.binding_failure_conditions),
        }
    }
}

fn claim(metadata: Metadata, spec: Arc<object::ClaimSpec>, status: Status) -> Object {
    let allocation = status.allocation.map(|Allocation { devices, node_selector }| {
        let devices = devices.results.into_iter().map(Into::into).collect();
        Arc::new(object::Allocation { devices, nodes: node_selector.map(Into::into) })
    });
    let conditions = status.devices.iter().flat_map(|DeviceStatus { driver, pool, device, conditions }| {
        let pool = PoolId { driver: driver.clone(), name: pool.clone() };
        conditions.iter().filter(|it| it.holds()).map(move |it| (pool.clone(), device.clone(), it.r#type.clone()))
    });
    Object::ResourceClaim(object::ResourceClaim {
        spec,
        allocation,
        conditions: conditions.collect(),
        reserved_for: status.reserved_for,
        protected: metadata.finalizers.iter().any(|finalizer| finalizer == object::ResourceClaim::FINALIZER),
        resource_version: metadata.resource_version.clone(),
        meta: metadata.into(),
    })
}

impl From<ResourceClaim> for Object {
    fn from(wire: ResourceClaim) -> Self {
        claim(wire.metadata, wire.spec.into(), wire.status)
    }
}

impl From<Specified<TemplateSpec>> for Object {
    fn from(Specified { metadata, spec }: Specified<TemplateSpec>) -> Self {
        Self::ResourceClaimTemplate(object::ResourceClaimTemplate { meta: metadata.into(), spec: spec.spec.into() })
    }
}

/// Reads a claim without its spec, so that it keeps its devices and is never given any.
pub(crate) fn salvage(json: &str, error: InvalidField) -> Option<Object> {
    let wire: ResourceClaim<IgnoredAny> = decode(json).ok()?;
    let unsupported = Some(format!("this value of {}", error.path).into());
    Some(claim(wire.metadata, Arc::new(object::ClaimSpec { unsupported, ..Default::default() }), wire.status))
}
