//! PodDisruptionBudgets.

use super::{Meta, Name, Pod, Selector};

/// A PodDisruptionBudget, as its controller last worked it out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DisruptionBudget {
    /// Namespace and name.
    pub meta: Meta,
    /// The pods that it protects.
    pub selector: Selector,
    /// How many of them may be evicted now.
    pub disruptions_allowed: i32,
    /// Pods whose eviction is already counted.
    pub disrupted_pods: Vec<Name>,
    /// The budget's spec, kept only while it has no status, as in a manifest.
    pub unevaluated: Option<BudgetRule>,
    /// The budget's spec, whether or not it has a status.
    pub rule: Option<BudgetRule>,
    /// Whether a running pod that is not ready may be evicted even when no disruption is allowed.
    pub releases_unready: bool,
}

/// What a PodDisruptionBudget demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BudgetRule {
    /// This many of its pods stay.
    MinAvailable(Share),
    /// This many may go.
    MaxUnavailable(Share),
}

/// Some of a budget's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// A number.
    Pods(u32),
    /// A percentage, rounded up.
    Percent(u8),
}

impl BudgetRule {
    /// How many of `healthy` pods may be evicted, when there should be `expected`.
    pub fn disruptions_allowed(self, healthy: usize, expected: usize) -> usize {
        let pods = |share| match share {
            Share::Pods(pods) => pods as usize,
            Share::Percent(percent) => (expected * usize::from(percent)).div_ceil(100),
        };
        healthy.saturating_sub(match self {
            Self::MinAvailable(least) => pods(least),
            Self::MaxUnavailable(most) => expected.saturating_sub(pods(most)),
        })
    }
}

impl DisruptionBudget {
    /// Whether evicting the pod would use up one of the allowed disruptions.
    pub fn charges(&self, pod: &Pod) -> bool {
        self.meta.key.namespace == pod.key().namespace
            && self.selector.matches(&pod.meta.labels)
            && !self.disrupted_pods.contains(&pod.key().name)
    }
}
