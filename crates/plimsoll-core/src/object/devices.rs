//! Devices, as their drivers publish them, and the classes that pods ask for them by.

use std::sync::Arc;

use super::{Meta, Name, NodeTerm, ResourceList, Taint};
use crate::quantity::Quantity;

/// How the names of the extended resources that count as accelerators begin. Those of NVIDIA's MIG profiles and
/// time slices are among them.
const ACCELERATORS: [&str; 8] = [
    "nvidia.com/gpu",
    "nvidia.com/mig-",
    "amd.com/gpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "google.com/tpu",
    "aws.amazon.com/neuron",
    "habana.ai/gaudi",
];

pub(crate) fn is_accelerator(resource: &str) -> bool {
    // These measure a card, and do not count cards.
    let is_measure = ["nvidia.com/gpumem", "nvidia.com/gpucores"].iter().any(|name| resource.starts_with(name));
    ACCELERATORS.iter().any(|start| resource.starts_with(start)) && !is_measure && !resource.ends_with("_monitoring")
}

/// A DeviceClass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceClass {
    /// Its name.
    pub meta: Meta,
    /// CEL expressions that its devices all pass.
    pub selectors: Vec<Name>,
    /// Opaque configuration for drivers, each entry as JSON.
    pub config: Vec<Name>,
    /// The resource, such as `nvidia.com/gpu`, that its devices stand for on nodes which do not advertise it.
    pub extended_resource: Option<Name>,
}

/// A ResourceSlice: some of a pool's devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceSlice {
    /// Its name.
    pub meta: Meta,
    /// The pool that it is part of.
    pub pool: PoolId,
    /// Only the slices of a pool's highest generation count.
    pub generation: i64,
    /// How many slices that generation has.
    pub slices_in_pool: usize,
    /// The nodes that can use its devices, unless a device says otherwise.
    pub reach: Reach,
    /// Copies for other nodes share these, and so share what selectors have said of them.
    pub devices: Arc<[Device]>,
    /// What the partitions of each physical device draw on.
    pub counter_sets: Vec<Counters>,
    /// Whether a node that is still to come is only expected to publish it.
    pub expected: bool,
}

/// Identifies a pool of devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{driver}/{name}")]
pub struct PoolId {
    /// The driver's name.
    pub driver: Name,
    /// The driver's name for the pool.
    pub name: Name,
}

/// The nodes that can use a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reach {
    /// The node of this name.
    Node(Name),
    /// Those that match.
    Selected(Box<NodeTerm>),
    /// All of them.
    #[default]
    Everywhere,
}

/// One device of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    /// Unique within the pool.
    pub name: Name,
    /// A name without `domain/` is in the driver's domain.
    pub attributes: Vec<(Name, Attribute)>,
    /// Named in the same way.
    pub capacity: Vec<(Name, Capacity)>,
    /// `allowMultipleAllocations`: requests take a part of its capacity, and not the whole device.
    pub shareable: bool,
    /// What it takes from the pool's counter sets while it is allocated.
    pub draws: Vec<Counters>,
    /// Replaces the slice's.
    pub reach: Option<Reach>,
    /// What keeps requests away.
    pub taints: Vec<Taint>,
    /// Whether its allocation holds only for the node that it was made for.
    pub binds_to_node: bool,
    /// What its driver must report before a pod is bound.
    pub preparation: Option<Arc<Preparation>>,
}

impl Device {
    /// The attribute with this `domain/name`, for a device of this driver.
    pub(crate) fn attribute(&self, driver: &str, qualified: &str) -> Option<&Attribute> {
        let short = qualified.strip_prefix(driver).and_then(|rest| rest.strip_prefix('/'));
        let named = |wanted: &str| self.attributes.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        named(qualified).or_else(|| named(short?))
    }
}

/// The value of a device's attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attribute {
    /// A whole number.
    Int(i64),
    /// True or false.
    Bool(bool),
    /// Text.
    String(Name),
    /// A semantic version.
    Version(Name),
}

/// How much a device has of something, and in which amounts it is shared out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    /// All of it.
    pub value: Quantity,
    /// `None` allows any amount, and gives all to a request that names none.
    pub policy: Option<Box<RequestPolicy>>,
}

/// The amounts that a request may take of a shareable device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestPolicy {
    /// For a request that names none.
    pub default: Option<Quantity>,
    /// If there are any, the only ones allowed.
    pub values: Vec<Quantity>,
    /// The least.
    pub min: Quantity,
    /// The most.
    pub max: Option<Quantity>,
    /// Amounts are `min` plus a multiple of this.
    pub step: Option<Quantity>,
}

impl Capacity {
    /// What a request for this amount, or for none, takes; `None` if the policy allows nothing so large.
    pub(crate) fn taken_by(&self, asked: Option<Quantity>) -> Option<Quantity> {
        let Some(policy) = &self.policy else { return Some(asked.unwrap_or(self.value)) };
        let Some(asked) = asked else { return Some(policy.default.unwrap_or(self.value)) };
        if !policy.values.is_empty() {
            return policy.values.iter().copied().filter(|value| *value >= asked).min();
        }
        let above = asked.max(policy.min) - policy.min;
        let rounded = policy.min + policy.step.map_or(above, |step| above.next_multiple_of(step));
        policy.max.is_none_or(|max| rounded <= max).then_some(rounded)
    }
}

/// Amounts in one of a pool's counter sets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counters {
    /// The set's name.
    pub set: Name,
    /// By counter.
    pub amounts: ResourceList,
}

/// A device's binding conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Preparation {
    /// It is ready once all of these are true.
    pub ready: Vec<Name>,
    /// It never will be once any of these is.
    pub failed: Vec<Name>,
}

/// A DeviceTaintRule. Each part of its selector that is left out matches any device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceTaintRule {
    /// Its name.
    pub meta: Meta,
    /// `None` if it keeps nothing away, or has no selector.
    pub taint: Option<Taint>,
    /// The devices' driver.
    pub driver: Option<Name>,
    /// Their pool.
    pub pool: Option<Name>,
    /// Their name.
    pub device: Option<Name>,
    /// Their class.
    pub class: Option<Name>,
    /// CEL expressions that they pass.
    pub selectors: Vec<Name>,
}
