//! Device classes, slices and taint rules.

use plimsoll_core::object::{self, Attribute, Counters, Name, Object, PoolId, Preparation, Reach, Taint, TaintEffect};
use plimsoll_core::quantity::Quantity;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::selector::NodeSelector;
use super::{Specified, given};

#[derive(Deserialize)]
pub(super) struct DeviceSelector {
    cel: Cel,
}

#[derive(Deserialize)]
struct Cel {
    expression: Name,
}

pub(super) fn expressions(selectors: Vec<DeviceSelector>) -> Vec<Name> {
    selectors.into_iter().map(|selector| selector.cel.expression).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub(super) requests: object::RequestNames,
    opaque: Option<Value>,
}

impl Config {
    pub(super) fn json(&self) -> Option<Name> {
        self.opaque.as_ref().map(|opaque| opaque.to_string().into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceClass {
    selectors: Vec<DeviceSelector>,
    config: Vec<Config>,
    extended_resource_name: Name,
}

impl From<Specified<DeviceClass>> for Object {
    fn from(Specified { metadata, spec }: Specified<DeviceClass>) -> Self {
        Self::DeviceClass(object::DeviceClass {
            meta: metadata.into(),
            selectors: expressions(spec.selectors),
            config: spec.config.iter().filter_map(Config::json).collect(),
            extended_resource: given(spec.extended_resource_name),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SliceSpec {
    driver: Name,
    pool: Pool,
    node_name: Name,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    per_device_node_selection: bool,
    devices: Vec<Device>,
    shared_counters: Vec<CounterSet>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Name,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: Name,
    attributes: BTreeMap<Name, AttributeValue>,
    capacity: BTreeMap<Name, Capacity>,
    allow_multiple_allocations: bool,
    consumes_counters: Vec<CounterSet>,
    node_name: Name,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    taints: Vec<DeviceTaint>,
    binds_to_node: bool,
    binding_conditions: Vec<Name>,
    binding_failure_conditions: Vec<Name>,
    node_allocatable_resources: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttributeValue {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Name>,
    version: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    value: Quantity,
    request_policy: Option<RequestPolicy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Range,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    min: Quantity,
    max: Option<Quantity>,
    step: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CounterSet {
    #[serde(alias = "counterSet")]
    name: Name,
    counters: BTreeMap<Name, Capacity>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceTaint {
    key: Name,
    value: Name,
    effect: Name,
}

impl DeviceTaint {
    /// Kubernetes says to ignore effects that are not known.
    fn into_taint(self) -> Option<Taint> {
        let effect = match self.effect.as_str() {
            "NoSchedule" => TaintEffect::NoSchedule,
            "NoExecute" => TaintEffect::NoExecute,
            _ => return None,
        };
        Some(Taint { key: self.key, value: self.value, effect })
    }
}

fn reach(node: Name, selector: Option<NodeSelector>, is_everywhere: bool) -> Option<Reach> {
    let term = selector.map(|terms| object::NodeSelector::from(terms).0.into_iter().next().unwrap_or_default());
    let named = given(node).map(Reach::Node);
    named.or(term.map(|term| Reach::Selected(Box::new(term)))).or(is_everywhere.then_some(Reach::Everywhere))
}

/// A term without requirements matches no node.
fn nowhere() -> Reach {
    Reach::Selected(Box::default())
}

pub(super) fn preparation(ready: Vec<Name>, failed: Vec<Name>) -> Option<Arc<Preparation>> {
    (!ready.is_empty() || !failed.is_empty()).then(|| Arc::new(Preparation { ready, failed }))
}

impl From<CounterSet> for Counters {
    fn from(wire: CounterSet) -> Self {
        Self { set: wire.name, amounts: wire.counters.into_iter().map(|(name, it)| (name, it.value)).collect() }
    }
}

impl From<Capacity> for object::Capacity {
    fn from(wire: Capacity) -> Self {
        let policy = wire.request_policy.map(|RequestPolicy { default, valid_values, valid_range }| {
            let Range { min, max, step } = valid_range;
            Box::new(object::RequestPolicy { default, values: valid_values, min, max, step })
        });
        Self { value: wire.value, policy }
    }
}

impl Device {
    fn into_device(self, has_own_reach: bool) -> object::Device {
        let attributes = self.attributes.into_iter().filter_map(|(name, it)| {
            let text = it.string.map(Attribute::String).or(it.version.map(Attribute::Version));
            Some((name, it.int.map(Attribute::Int).or(it.bool.map(Attribute::Bool)).or(text)?))
        });
        let own =
            has_own_reach.then(|| reach(self.node_name, self.node_selector, self.all_nodes).unwrap_or_else(nowhere));
        let mut device = object::Device {
            name: self.name,
            attributes: attributes.collect(),
            capacity: self.capacity.into_iter().map(|(name, capacity)| (name, capacity.into())).collect(),
            shareable: self.allow_multiple_allocations,
            draws: self.consumes_counters.into_iter().map(Into::into).collect(),
            // Its CPU or memory would have to be taken from the node's, which is not modelled.
            reach: self.node_allocatable_resources.map(|_| nowhere()).or(own),
            taints: self.taints.into_iter().filter_map(DeviceTaint::into_taint).collect(),
            binds_to_node: self.binds_to_node,
            preparation: preparation(self.binding_conditions, self.binding_failure_conditions),
        };
        device.attributes.shrink_to_fit();
        device.capacity.shrink_to_fit();
        device
    }
}

impl From<SliceSpec> for object::ResourceSlice {
    fn from(spec: SliceSpec) -> Self {
        let by_device = spec.per_device_node_selection;
        Self {
            pool: PoolId { driver: spec.driver, name: spec.pool.name },
            generation: spec.pool.generation,
            slices_in_pool: spec.pool.resource_slice_count,
            reach: reach(spec.node_name, spec.node_selector, spec.all_nodes || by_device).unwrap_or_else(nowhere),
            devices: spec.devices.into_iter().map(|device| device.into_device(by_device)).collect(),
            counter_sets: spec.shared_counters.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }
}

impl From<Specified<SliceSpec>> for Object {
    fn from(Specified { metadata, spec }: Specified<SliceSpec>) -> Self {
        Self::ResourceSlice(object::ResourceSlice { meta: metadata.into(), ..spec.into() })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceTaintRule {
    device_selector: Option<TaintSelector>,
    taint: DeviceTaint,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TaintSelector {
    driver: Option<Name>,
    pool: Option<Name>,
    device: Option<Name>,
    device_class_name: Option<Name>,
    selectors: Vec<DeviceSelector>,
}

impl From<Specified<DeviceTaintRule>> for Object {
    fn from(Specified { metadata, spec }: Specified<DeviceTaintRule>) -> Self {
        let taint = spec.taint.into_taint().filter(|_| spec.device_selector.is_some());
        let TaintSelector { driver, pool, device, device_class_name: class, selectors } =
            spec.device_selector.unwrap_or_default();
        let (meta, selectors) = (metadata.into(), expressions(selectors));
        Self::DeviceTaintRule(object::DeviceTaintRule { meta, taint, driver, pool, device, class, selectors })
    }
}

/// What a pod needs that asks for part of a GPU in the way of a scheduler with machinery of its own on the nodes. Bound
/// without that, it would start with no GPU or with a whole one.
pub(super) fn foreign_fraction(spec: &object::PodSpec, annotations: &object::Labels) -> Option<Name> {
    let of_kai = ["gpu-fraction", "gpu-memory"].into_iter().find(|key| annotations.get(key).is_some());
    let requested = spec.containers.iter().flat_map(|container| container.resources.requests.iter());
    let is_of_hami = |name: &&Name| name.starts_with("nvidia.com/gpumem") || *name == "nvidia.com/gpucores";
    let of_hami = requested.map(|(name, _)| name).find(is_of_hami);
    let fraction = of_kai.map(|key| format!("a fraction of a GPU by KAI's annotation {key}"));
    fraction.or(of_hami.map(|name| format!("a fraction of a GPU by HAMi's resource {name}"))).map(Name::from)
}
