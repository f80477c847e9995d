//! Amounts of several resources: as users wrote them, and as the scheduler counts them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{collections::BTreeMap, ops};

use super::Name;
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

/// The name of the CPU resource.
pub const CPU: &str = "cpu";
/// The name of the memory resource.
pub const MEMORY: &str = "memory";
/// The name of a node's local scratch space.
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
/// The name of a node's pod slots.
pub const PODS: &str = "pods";

/// Whether a resource is defined outside Kubernetes, as `nvidia.com/gpu` is.
pub(crate) fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

/// Exact quantities by resource name. An absent name and a zero are different things.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceList(Vec<(Name, Quantity)>);

impl ResourceList {
    pub(crate) const EMPTY: Self = Self(Vec::new());

    /// The quantity listed for `resource`.
    pub fn get(&self, resource: &str) -> Option<Quantity> {
        self.0.iter().find(|(name, _)| name == resource).map(|&(_, quantity)| quantity)
    }

    /// The CPU listed, rounded up.
    pub fn cpu(&self) -> Option<Millicores> {
        self.get(CPU).map(|cpu| Millicores(cpu.millis()))
    }

    /// The memory listed, rounded up.
    pub fn memory(&self) -> Option<Bytes> {
        self.get(MEMORY).map(|memory| Bytes(memory.units()))
    }

    /// Lists `resource` with this quantity, in place of any other.
    pub fn set(&mut self, resource: &str, quantity: impl Into<Quantity>) {
        match self.0.binary_search_by(|(name, _)| name.as_str().cmp(resource)) {
            Ok(index) => self.0[index].1 = quantity.into(),
            Err(index) => {
                self.0.reserve_exact(1);
                self.0.insert(index, (resource.into(), quantity.into()));
            }
        }
    }

    /// Names and quantities, ordered by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, Quantity)> {
        self.0.iter().map(|(name, quantity)| (name, *quantity))
    }

    /// Whether nothing is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes `other`'s quantities for the resources that are not listed here.
    pub fn fill_from(&mut self, other: &Self) {
        self.merge(other, |own, _| own);
    }

    /// Lists what either lists, combining the quantities of resources that both do.
    pub(crate) fn merge(&mut self, other: &Self, combine: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, theirs) in other.iter() {
            self.set(name, self.get(name).map_or(theirs, |own| combine(own, theirs)));
        }
    }
}

impl<N: AsRef<str>> FromIterator<(N, Quantity)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (N, Quantity)>>(entries: I) -> Self {
        let mut list = Self::default();
        entries.into_iter().for_each(|(name, quantity)| list.set(name.as_ref(), quantity));
        list
    }
}

impl Serialize for ResourceList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<Name, Quantity>::deserialize(deserializer)?;
        if let Some((name, quantity)) = entries.iter().find(|(_, quantity)| **quantity < Quantity::ZERO) {
            return Err(de::Error::custom(format!("{name} is {quantity}, but must not be negative")));
        }
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.shrink_to_fit();
        Ok(Self(entries))
    }
}

/// The requests and limits of a container or a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Requirements {
    /// What is set aside on the node.
    pub requests: ResourceList,
    /// What may be used at most.
    pub limits: ResourceList,
}

/// Whole amounts by resource name: millicores of CPU and units of everything else. What is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// CPU.
    pub cpu: Millicores,
    /// Memory.
    pub memory: Bytes,
    /// Ordered by name, with no zeros, so that equal amounts compare equal.
    others: Vec<(Name, i64)>,
}

impl Resources {
    /// CPU and memory alone.
    pub const fn new(cpu: Millicores, memory: Bytes) -> Self {
        Self { cpu, memory, others: Vec::new() }
    }

    /// The amount of `resource`.
    pub fn get(&self, resource: &str) -> i64 {
        match resource {
            CPU => self.cpu.0,
            MEMORY => self.memory.0,
            _ => self.others.iter().find(|(name, _)| name == resource).map_or(0, |&(_, amount)| amount),
        }
    }

    /// Replaces the amount of `resource`.
    pub fn set(&mut self, resource: &str, amount: i64) {
        match (resource, self.others.binary_search_by(|(name, _)| name.as_str().cmp(resource))) {
            (CPU, _) => self.cpu = Millicores(amount),
            (MEMORY, _) => self.memory = Bytes(amount),
            (_, Ok(index)) if amount == 0 => drop(self.others.remove(index)),
            (_, Ok(index)) => self.others[index].1 = amount,
            (_, Err(_)) if amount == 0 => {}
            (_, Err(index)) => {
                self.others.reserve_exact(1);
                self.others.insert(index, (resource.into(), amount));
            }
        }
    }

    /// The same, with this amount of `resource`.
    pub fn with(mut self, resource: &str, amount: i64) -> Self {
        self.set(resource, amount);
        self
    }

    /// The amounts that are not zero: CPU, memory, then the rest by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let basic = [(CPU, self.cpu.0), (MEMORY, self.memory.0)].into_iter().filter(|&(_, amount)| amount != 0);
        basic.chain(self.others.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    /// Whether no amount is above its counterpart in `room`.
    pub fn fits_in(&self, room: &Self) -> bool {
        self.iter().all(|(resource, amount)| amount <= room.get(resource))
    }
}

/// Rounds each quantity up.
impl From<&ResourceList> for Resources {
    fn from(list: &ResourceList) -> Self {
        list.iter().fold(Self::default(), |resources, (name, quantity)| {
            resources.with(name, if name == CPU { quantity.millis() } else { quantity.units() })
        })
    }
}

impl ops::AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).saturating_add(amount)));
    }
}

impl ops::SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).saturating_sub(amount)));
    }
}
