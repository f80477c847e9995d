//! HybridScalers: one decision for a workload's replicas and the size of its pods, applied without restarts.
//!
//! Each [`Usage`] that a driver reports starts a round, in which every scaler goes through these steps:
//!
//! | Step | Modules |
//! |---|---|
//! | Find the target, its pods and their other autoscalers | `owners`, `target`, `autoscalers` |
//! | Add up the pods' usage | `usage` |
//! | Learn what each container needs | `estimator`, with `forecast` for CPU and `peaks` for memory |
//! | Choose replicas and a size | `learner` or `q_learning`, and `horizontal` for the rules of an HPA |
//! | Go down to it in steps, and fit it to a start or to a daemon's node | `steps`, `startup`, `per_node` |
//! | Make that size admissible for each pod | `conform`, `original`, `node_sizes` |
//! | Resize in place, or else make room | `resizer`, `scaler/remedy` |
//! | Write status and checkpoints | `report`, `new_pods`, `learning_state`, `stored` |
//!
//! New pods and OOM kills are answered as they are seen, between rounds. Beside the rounds, `label` makes scalers,
//! `admission` sizes pods for the webhook, and `restore` finds the way back.

mod admission;
mod autoscalers;
mod clock;
mod conform;
mod context;
mod controller;
mod estimator;
mod forecast;
mod horizontal;
#[doc(hidden)]
pub mod label;
mod learner;
mod learning_state;
mod new_pods;
mod node_sizes;
mod original;
mod owners;
mod peaks;
mod per_node;
mod protocol;
mod q_learning;
mod report;
mod resizer;
mod restore;
mod scaler;
mod situation;
#[doc(hidden)]
pub mod standing;
mod startup;
mod steps;
mod stored;
mod target;
mod usage;

pub use crate::object::per_resource::PerResource;
#[doc(hidden)]
pub use crate::object::per_resource::Resource;
#[doc(hidden)]
pub use crate::object::replica_rules::{ReplicaRules, ResourceTarget};
pub use crate::object::resource_quota::ResourceQuota;
pub use crate::object::scaler::{
    Condition, ContainerTarget, HorizontalPodAutoscaler, HybridScaler, OtherAutoscaler, Recommendation, ResourceMetric,
    Scale, ScaledObject, ScalerStatus, VerticalPodAutoscaler,
};
pub use crate::object::scaler_metrics::{
    Behavior, Horizontal, Metric, MetricSource, MetricTarget, Rate, RateUnit, ScalingRules, SelectPolicy,
};
pub use crate::object::scaler_policy::{Boost, ContainerPolicy, ControlledValues, ResourcePolicy, StartupBoost};
pub use crate::object::scaler_spec::{InvalidSpec, Learning, Mode, QParams, ScalerSpec, TargetRef};
#[doc(hidden)]
pub use admission::{Admission, Admitted};
pub(crate) use controller::Workloads;
pub use horizontal::{MetricQuery, MetricValues};
pub use original::OriginalResources;
pub use owners::owners_of;
pub use protocol::{StatusUpdate, WorkloadAction, WorkloadInput};
pub use usage::{ContainerHistory, ContainerUsage, Contention, PodUsage, Usage, UsageWanted};
