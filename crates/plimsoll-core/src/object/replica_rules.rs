//! The figures by which another program's autoscaler sets replicas, for advice on it and for replaying it.

use serde::{Deserialize, Serialize};

use super::Name;
use super::scaler::OtherAutoscaler;
use crate::quantity::Quantity;

/// They travel in an annotation, for the same reason as [`OtherAutoscaler::resource_metrics`].
const RULES: &str = "plimsoll.dev/replica-rules";

/// The bounds and targets of a HorizontalPodAutoscaler or a ScaledObject.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaRules {
    /// The fewest replicas.
    pub min: u32,
    /// The most.
    pub max: u32,
    /// Its metrics of CPU and memory.
    pub targets: Vec<ResourceTarget>,
    /// Whether it also follows a queue, a request rate or the like.
    pub has_other_metrics: bool,
    /// Whether enough of it was read, in a current form, to write a change to its targets.
    pub is_editable: bool,
}

/// What a metric of CPU or memory is kept at.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceTarget {
    /// Its place among the metrics or triggers.
    pub position: usize,
    /// `cpu` or `memory`.
    pub resource: Name,
    /// `None` for the whole pod.
    pub container: Option<Name>,
    /// In percent of the request.
    pub utilization: Option<u32>,
    /// For each pod. With neither, the target is not known.
    pub average: Option<Quantity>,
}

impl OtherAutoscaler {
    /// The same, with these rules.
    #[doc(hidden)]
    pub fn with_rules(mut self, rules: &ReplicaRules) -> Self {
        self.meta.annotations = self.meta.annotations.with(RULES, serde_json::json!(rules).to_string());
        self
    }

    /// Its rules, if it was given any.
    #[doc(hidden)]
    pub fn rules(&self) -> Option<ReplicaRules> {
        serde_json::from_str(self.meta.annotations.get(RULES)?).ok()
    }
}
