//! Pools: groups that share their limits and disruption budgets, as those of a Karpenter NodePool do.

use std::sync::Arc;

use crate::disruption::Share;
use crate::object::{Name, Resources};

/// The label that says how a machine is paid for: `on-demand`, `spot` or `reserved`.
pub const CAPACITY_TYPE_LABEL: &str = "karpenter.sh/capacity-type";
/// The label that names a machine's type in its cloud.
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// What some groups have in common. They differ in instance type, zone and capacity type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// Unique among the provider's pools.
    pub name: Name,
    /// Pods get nodes from the heaviest pool that would take them, whatever the price.
    pub weight: u32,
    /// The most capacity that its machines may have in all, by resource. `nodes` counts the machines.
    pub limits: Vec<(Name, i64)>,
    /// The keys of the taints that its nodes have until they have started.
    pub startup_taints: Vec<Name>,
    /// The budgets that are in force now. The tightest decides.
    pub budgets: Vec<PoolBudget>,
}

impl Pool {
    /// How many of its `nodes` may be leaving or unready before none goes for this reason.
    pub fn removals_allowed(&self, reason: RemovalReason, nodes: usize) -> usize {
        let allowed = |budget: &PoolBudget| match budget.nodes {
            Share::Percent(percent) => (nodes * usize::from(percent)).div_ceil(100),
            Share::Count(count) => count as usize,
        };
        self.budgets.iter().filter(|budget| budget.reasons.contains(&reason)).map(allowed).min().unwrap_or(usize::MAX)
    }

    /// How many more machines of one capacity its limits allow beside those that it has.
    pub fn room_for<'a>(self: &Arc<Self>, capacity: &Resources, machines: impl Iterator<Item = &'a Resources>) -> u32 {
        let mut used = PoolUse::new(self.clone());
        machines.for_each(|machine| used.take(machine, 1));
        used.room_for(capacity).unwrap_or(0)
    }
}

/// How many of a pool's nodes may be leaving or unready before no further one is removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolBudget {
    /// A percentage is rounded up.
    pub nodes: Share,
    /// The removals that it bounds.
    pub reasons: Vec<RemovalReason>,
}

/// Why a node is removed, in Karpenter's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, derive_more::Display)]
#[non_exhaustive]
pub enum RemovalReason {
    /// No pod has to leave it.
    Empty,
    /// Its pods would cost less elsewhere.
    Underutilized,
    /// It is outdated.
    Drifted,
}

impl RemovalReason {
    /// Every reason.
    pub const ALL: &[Self] = &[Self::Empty, Self::Underutilized, Self::Drifted];
}

/// A pool, and what it has used up of its limits and budgets.
#[derive(Clone, Debug)]
pub(super) struct PoolUse {
    pub pool: Arc<Pool>,
    /// What is left of each of its limits.
    left: Vec<i64>,
    /// Its nodes that have started.
    pub nodes: usize,
    /// Those of them that are leaving or unready.
    pub disrupted: usize,
}

impl PoolUse {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { left: pool.limits.iter().map(|(_, most)| *most).collect(), pool, nodes: 0, disrupted: 0 }
    }

    /// Counts in some machines of this capacity.
    pub(super) fn take(&mut self, capacity: &Resources, count: u32) {
        for ((resource, _), left) in self.pool.limits.iter().zip(&mut self.left) {
            *left = left.saturating_sub(amount(capacity, resource).saturating_mul(count.into()));
        }
    }

    /// How many more machines of this capacity the limits allow, or else the resource whose limit allows none.
    pub(super) fn room_for(&self, capacity: &Resources) -> Result<u32, &Name> {
        self.pool.limits.iter().zip(&self.left).try_fold(u32::MAX, |most, ((resource, _), left)| {
            match left.checked_div(amount(capacity, resource)) {
                None => Ok(most),
                Some(..=0) => Err(resource),
                Some(count) => Ok(most.min(count.try_into().unwrap_or(u32::MAX))),
            }
        })
    }
}

fn amount(capacity: &Resources, resource: &str) -> i64 {
    if resource == "nodes" { 1 } else { capacity.get(resource) }
}
