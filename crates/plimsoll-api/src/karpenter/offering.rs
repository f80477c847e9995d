//! What tells one of a pool's groups from the others.

use itertools::Itertools;
use plimsoll_core::object::Name;

use crate::machines::{CapacityType, Machine};

/// Stands in an id for the zone, where Karpenter is left to choose one or the region has none.
const ANY_ZONE: &str = "any";

/// One kind of machine that a pool can launch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Offering {
    /// The pool's name.
    pub pool: Name,
    pub(super) instance_type: Name,
    pub(super) zone: Option<Name>,
    pub(super) capacity_type: CapacityType,
    /// Which combination of the pool's own labels it has, as those that differ from the first.
    pub(super) variant: Name,
}

impl Offering {
    /// Reads a group's id: `POOL/INSTANCE-TYPE/ZONE/CAPACITY-TYPE`, and a variant if it has one.
    pub fn parse(id: &str) -> Option<Self> {
        let mut parts = id.splitn(5, '/');
        let [pool, instance_type, zone, capacity_type] = parts.next_array()?;
        Some(Self {
            pool: pool.into(),
            instance_type: instance_type.into(),
            zone: (zone != ANY_ZONE).then(|| zone.into()),
            capacity_type: CapacityType::parse(capacity_type)?,
            variant: parts.next().unwrap_or_default().into(),
        })
    }

    pub(super) fn id(&self) -> Name {
        let zone = self.zone.as_deref().unwrap_or(ANY_ZONE);
        let parts = [&self.pool, &self.instance_type, zone, self.capacity_type.name(), &self.variant];
        parts[..if self.variant.is_empty() { 4 } else { 5 }].join("/").into()
    }

    pub(super) fn machine(&self) -> Machine<'_> {
        Machine { instance_type: &self.instance_type, capacity_type: self.capacity_type, zone: self.zone.as_deref() }
    }
}

/// See [`Offering::variant`].
pub(super) fn variant_name(variants: &[Vec<(Name, Name)>], index: usize) -> Name {
    let differing = variants[index].iter().zip(&variants[0]).filter(|(own, first)| own != first);
    differing.map(|((key, value), _)| format!("{key}={value}")).join(",").into()
}
