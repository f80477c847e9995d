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
}

impl DisruptionBudget {
    /// Whether evicting the pod would use up one of the allowed disruptions.
    pub fn charges(&self, pod: &Pod) -> bool {
        self.meta.key.namespace == pod.key().namespace
            && self.selector.matches(&pod.meta.labels)
            && !self.disrupted_pods.contains(&pod.key().name)
    }
}
