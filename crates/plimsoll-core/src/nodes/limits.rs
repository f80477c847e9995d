//! Cluster-wide limits on nodes, cores, memory and each type of GPU.
//!
//! ```
//! use plimsoll_core::nodes::limits::{Bounds, GroupSize, Left, Resource, ResourceManager};
//! use plimsoll_core::object::{Node, Resources};
//! use plimsoll_core::units::{Bytes, Millicores};
//!
//! let manager = ResourceManager::default().with_limit(Resource::Cores, "0:100".parse::<Bounds>()?);
//! let node = Node { capacity: Resources::new(Millicores(8000), Bytes::gib(32)), ..Node::default() };
//! let group = GroupSize { id: "pool", target_size: Some(10), template: Some(&node), provider_template: None };
//!
//! let left = manager.resources_left([group], [])?;
//! assert_eq!(left.get(&Resource::Cores), Some(Left::Known(20)));
//!
//! let delta = manager.delta_for_node(&node, None)?;
//! assert!(left.check_delta(&delta).is_empty());
//! assert_eq!(left.apply_limits(5, &delta), Ok(2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::BTreeMap;
use std::str::FromStr;

use super::group::DEFAULT_GPU_LABEL;
use crate::object::{Name, Node};

/// The resource under which a node advertises the GPUs that count towards a limit.
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";

/// Something that the whole cluster may have only so much of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Resource {
    /// Whole cores of capacity, rounded up on each node.
    #[display("cpu")]
    Cores,
    /// Bytes of capacity.
    #[display("memory")]
    Memory,
    /// Nodes.
    #[display("nodes")]
    Nodes,
    /// GPUs on the nodes whose GPU label has this value.
    #[display("{_0}")]
    Gpu(Name),
}

impl Resource {
    /// The flag that limits it.
    pub fn flag(&self) -> String {
        match self {
            Self::Cores => "--cores-total".into(),
            Self::Memory => "--memory-total".into(),
            Self::Nodes => "--max-nodes-total".into(),
            Self::Gpu(kind) => format!("--gpu-total for {kind}"),
        }
    }
}

/// A minimum, which restrains removal, and a maximum, which restrains growth. Written `min:max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// No node is removed if that would leave less.
    pub min: u64,
    /// No node is added if that would make more. Zero forbids growth.
    pub max: u64,
}

impl Bounds {
    /// Turns bounds in GiB into bounds in bytes.
    pub fn gib_to_bytes(self) -> Self {
        Self { min: self.min.saturating_mul(1 << 30), max: self.max.saturating_mul(1 << 30) }
    }
}

/// Text that is not [`Bounds`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected MIN:MAX, two whole numbers with 0 <= MIN <= MAX")]
pub struct InvalidBounds;

impl FromStr for Bounds {
    type Err = InvalidBounds;

    fn from_str(text: &str) -> Result<Self, InvalidBounds> {
        match text.split_once(':').map(|(min, max)| (min.parse(), max.parse())) {
            Some((Ok(min), Ok(max))) if min <= max => Ok(Self { min, max }),
            _ => Err(InvalidBounds),
        }
    }
}

/// How much more of a resource the cluster may take or give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Left {
    /// This much.
    Known(u64),
    /// It could not be worked out, so none.
    Unknown,
}

/// What is [`Left`] of each limited resource. A resource that is not listed has no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourcesLeft(BTreeMap<Resource, Left>);

/// What a change adds to the cluster's totals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta(BTreeMap<Resource, i64>);

impl FromIterator<(Resource, Left)> for ResourcesLeft {
    fn from_iter<I: IntoIterator<Item = (Resource, Left)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl FromIterator<(Resource, i64)> for Delta {
    fn from_iter<I: IntoIterator<Item = (Resource, i64)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl Delta {
    /// The amounts that are above zero.
    fn growth(&self) -> impl Iterator<Item = (&Resource, u64)> {
        self.0.iter().filter(|(_, amount)| **amount > 0).map(|(resource, amount)| (resource, amount.unsigned_abs()))
    }
}

impl ResourcesLeft {
    /// What is left of a resource, or `None` if it has no limit.
    pub fn get(&self, resource: &Resource) -> Option<Left> {
        self.0.get(resource).copied()
    }

    /// Every limited resource.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Left)> {
        self.0.iter().map(|(resource, left)| (resource, *left))
    }

    /// The resources of which `delta` takes more than is left, sorted by name. Empty if it fits.
    pub fn check_delta(&self, delta: &Delta) -> Vec<Resource> {
        let exceeds = |(resource, amount): &(&Resource, u64)| match self.get(resource) {
            Some(Left::Known(left)) => *amount > left,
            Some(Left::Unknown) => true,
            None => false,
        };
        let mut exceeded: Vec<_> = delta.growth().filter(exceeds).map(|(resource, _)| resource.clone()).collect();
        exceeded.sort_by_cached_key(Resource::to_string);
        exceeded
    }

    /// Caps a number of nodes, each of size `delta`, to what is left.
    ///
    /// # Errors
    /// If some are wanted and not even one fits, or what is left of a resource that they take is unknown.
    pub fn apply_limits(&self, count: u32, delta: &Delta) -> Result<u32, LimitError> {
        delta.growth().try_fold(count, |count, (resource, each)| match self.get(resource) {
            _ if count == 0 => Ok(0),
            None => Ok(count),
            Some(Left::Unknown) => Err(LimitError::Unknown(resource.clone())),
            Some(Left::Known(left)) if left < each => Err(LimitError::Reached(resource.clone())),
            Some(Left::Known(left)) => Ok(u32::try_from(left / each).map_or(count, |most| most.min(count))),
        })
    }

    /// Uses up one node of size `delta`, so that several groups can draw on the same limits.
    pub fn take(&mut self, delta: &Delta) {
        for (resource, amount) in delta.growth() {
            if let Some(Left::Known(left)) = self.0.get_mut(resource) {
                *left = left.saturating_sub(amount);
            }
        }
    }
}

/// Why the limits allow no answer, or no node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LimitError {
    /// Not one more node fits.
    #[error("the limit {} is reached", .0.flag())]
    Reached(Resource),
    /// What is left of the resource is [`Left::Unknown`].
    #[error("what is left of {} is unknown, since a node with that GPU label advertises no GPUs", .0.flag())]
    Unknown(Resource),
    /// The provider did not say how large this group is.
    #[error("the size of group {0} is unknown")]
    NoTargetSize(Name),
    /// Nothing says what this group's nodes are like.
    #[error("group {0} has no template")]
    NoTemplate(Name),
    /// The provider did not say whether this node is in a group.
    #[error("the group of node {0} is unknown")]
    NoMembership(Name),
}

/// A group's part in the cluster's totals.
#[derive(Clone, Copy, Debug)]
pub struct GroupSize<'a> {
    /// The group's name.
    pub id: &'a str,
    /// Its nodes, booting ones included, or `None` if the provider did not say.
    pub target_size: Option<u32>,
    /// One of its nodes.
    pub template: Option<&'a Node>,
    /// The provider's own template. It gives the number of GPUs when `template` has no driver yet.
    pub provider_template: Option<&'a Node>,
}

/// Whether a node belongs to a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// It does, and so is counted through its group's size.
    Member,
    /// It does not, and so is counted at its own size.
    Outside,
    /// The provider did not say.
    Unknown,
}

/// The cluster's limits, and the arithmetic on them. The default has no limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceManager {
    limits: BTreeMap<Resource, Bounds>,
    gpu_label: Name,
}

impl Default for ResourceManager {
    fn default() -> Self {
        Self { limits: BTreeMap::new(), gpu_label: DEFAULT_GPU_LABEL.into() }
    }
}

impl ResourceManager {
    /// The same, with this resource limited.
    pub fn with_limit(mut self, resource: Resource, bounds: Bounds) -> Self {
        self.limits.insert(resource, bounds);
        self
    }

    /// The same, reading a node's GPU type from this label.
    pub fn with_gpu_label(mut self, label: Name) -> Self {
        self.gpu_label = label;
        self
    }

    /// The node's GPU type, if it has the GPU label.
    pub fn gpu_type<'a>(&self, node: &'a Node) -> Option<&'a Name> {
        node.meta.labels.get(&self.gpu_label)
    }

    /// What one more node like `template` adds: its cores and memory, its GPUs if any type is limited, and one node if
    /// their number is limited.
    ///
    /// # Errors
    /// If it has the GPU label but advertises no GPUs, and there is no `provider_template` to give their number.
    pub fn delta_for_node(&self, template: &Node, provider_template: Option<&Node>) -> Result<Delta, LimitError> {
        let amounts = self.amounts(template, provider_template);
        amounts.map(|(resource, amount)| Ok((resource.clone(), amount.ok_or(LimitError::Unknown(resource))?))).collect()
    }

    /// What the cluster may still grow by. Each group counts at its target size, so booting nodes count, and every other
    /// node at its own size, unless it is a virtual kubelet.
    ///
    /// A GPU type that cannot be counted is [`Left::Unknown`], and does not affect the other types.
    ///
    /// # Errors
    /// If any limit is set, and a group's size or template or a node's membership is not known.
    pub fn resources_left<'a>(
        &self,
        groups: impl IntoIterator<Item = GroupSize<'a>>,
        nodes: impl IntoIterator<Item = (&'a Node, Membership)>,
    ) -> Result<ResourcesLeft, LimitError> {
        if self.limits.is_empty() {
            return Ok(ResourcesLeft::default());
        }
        let mut totals = Totals::default();
        for group in groups {
            let count = group.target_size.ok_or_else(|| LimitError::NoTargetSize(group.id.into()))?;
            let template = group.template.ok_or_else(|| LimitError::NoTemplate(group.id.into()))?;
            if count > 0 {
                totals.add(self.amounts(template, group.provider_template), count);
            }
        }
        for (node, membership) in nodes.into_iter().filter(|(node, _)| !is_virtual(node)) {
            match membership {
                Membership::Member => {}
                Membership::Outside => totals.add(self.amounts(node, None), 1),
                Membership::Unknown => return Err(LimitError::NoMembership(node.name().clone())),
            }
        }
        let left = |(resource, bounds): (&Resource, &Bounds)| {
            (
                resource.clone(),
                totals.get(resource).map_or(Left::Unknown, |total| Left::Known(bounds.max.saturating_sub(total))),
            )
        };
        Ok(self.limits.iter().map(left).collect())
    }

    /// What a cluster of these nodes may shrink by before it reaches a minimum.
    pub fn resources_above_minimum<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> ResourcesLeft {
        let mut totals = Totals::default();
        let has_minimum = self.limits.values().any(|bounds| bounds.min > 0);
        for node in nodes.into_iter().filter(|node| has_minimum && !is_virtual(node)) {
            // GPUs that cannot be counted cannot be used either, so they do not help to meet a minimum.
            totals.add(self.amounts(node, None).filter(|(_, amount)| amount.is_some()), 1);
        }
        let spare = |(resource, bounds): (&Resource, &Bounds)| {
            (resource.clone(), Left::Known(totals.get(resource).unwrap_or(0).saturating_sub(bounds.min)))
        };
        self.limits.iter().filter(|(_, bounds)| bounds.min > 0).map(spare).collect()
    }

    /// A node's size. An amount of `None` cannot be known.
    fn amounts(&self, node: &Node, provider_template: Option<&Node>) -> impl Iterator<Item = (Resource, Option<i64>)> {
        let cores = node.capacity.cpu.0.max(0).saturating_add(999) / 1000;
        let basic = [(Resource::Cores, Some(cores)), (Resource::Memory, Some(node.capacity.memory.0.max(0)))];
        let count = self.limits.contains_key(&Resource::Nodes).then_some((Resource::Nodes, Some(1)));
        let limits_gpus = self.limits.keys().any(|resource| matches!(resource, Resource::Gpu(_)));
        let gpus = self.gpu_type(node).filter(|_| limits_gpus).map(|kind| {
            let advertised = Some(node.allocatable.get(GPU_RESOURCE)).filter(|gpus| *gpus > 0);
            let promised = provider_template.map(|template| template.capacity.get(GPU_RESOURCE).max(0));
            (Resource::Gpu(kind.clone()), advertised.or(promised))
        });
        basic.into_iter().chain(count).chain(gpus.filter(|(_, gpus)| *gpus != Some(0)))
    }
}

fn is_virtual(node: &Node) -> bool {
    node.meta.labels.has("type", "virtual-kubelet")
}

/// Sums that stay unknown once an unknown amount has been added.
#[derive(Default)]
struct Totals(BTreeMap<Resource, Option<u64>>);

impl Totals {
    fn add(&mut self, amounts: impl Iterator<Item = (Resource, Option<i64>)>, count: u32) {
        for (resource, amount) in amounts {
            let total = self.0.entry(resource).or_insert(Some(0));
            let added = amount.map(|amount| amount.unsigned_abs().saturating_mul(count.into()));
            *total = total.zip(added).map(|(total, added)| total.saturating_add(added));
        }
    }

    fn get(&self, resource: &Resource) -> Option<u64> {
        self.0.get(resource).copied().unwrap_or(Some(0))
    }
}
