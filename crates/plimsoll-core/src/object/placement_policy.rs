//! PlacementPolicies: what share of some pods belongs on a class of nodes.

use super::{Meta, Selector};

/// A ReplicaSet that scales in takes the pods with the lowest value first.
pub const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Splits the pods that it selects between the nodes that it selects and the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlacementPolicy {
    /// Namespace and name.
    pub meta: Meta,
    /// Of several policies that select a pod, the heaviest applies.
    pub weight: i32,
    /// Whether a pod waits for its side, rather than merely preferring it.
    pub strict: bool,
    /// The pods covered, in the policy's namespace.
    pub pods: Selector,
    /// The matching side.
    pub nodes: Selector,
    /// `MustNot`: `size` is how many pods stay off the matching side.
    pub keeps_off: bool,
    /// How many pods the action is about.
    pub size: TargetSize,
}

/// A number or a share of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TargetSize {
    /// This many.
    Pods(u32),
    /// This many in a hundred, rounded down.
    Percent(u32),
}

impl Default for TargetSize {
    fn default() -> Self {
        Self::Pods(0)
    }
}

impl PlacementPolicy {
    /// How many of `total` pods belong on the matching side.
    pub fn target(&self, total: usize) -> usize {
        let size = match self.size {
            TargetSize::Pods(count) => count as usize,
            TargetSize::Percent(percent) => percent as usize * total / 100,
        };
        if self.keeps_off { total.saturating_sub(size) } else { size.min(total) }
    }
}
