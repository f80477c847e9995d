//! HybridScalers: one decision for a workload's replicas and the size of its pods, applied without restarts.
//!
//! Each [`Usage`] that a driver reports starts a round, in which every scaler goes through these steps:
//!
//! | Step | Modules |
//! |---|---|
//! | Find the target and add up its pods' usage | `census`, `target`, `usage` |
//! | Learn what each container needs | `estimator`, with `forecast` for CPU and `peaks` for memory |
//! | Choose replicas and a size | `learner`, or `q_learning` |
//! | Make that size admissible for each pod | `conform` |
//! | Resize in place, or else make room | `resizer`, `moves` |
//! | Write status and checkpoints | `report`, `learning_state`, `stored` |
//!
//! New pods and OOM kills are answered as they are seen, between rounds.

mod census;
mod clock;
mod conform;
mod context;
mod controller;
mod estimator;
mod forecast;
mod learner;
mod learning_state;
mod moves;
mod peaks;
mod protocol;
mod q_learning;
mod report;
mod resizer;
mod scaler;
mod situation;
mod stored;
mod target;
mod usage;

pub use crate::object::per_resource::PerResource;
pub use crate::object::resource_quota::ResourceQuota;
pub use crate::object::scaler::{
    Condition, HorizontalPodAutoscaler, HybridScaler, OtherAutoscaler, Recommendation, Scale, ScalerStatus,
    VerticalPodAutoscaler,
};
pub use crate::object::scaler_spec::{InvalidSpec, Learning, Mode, QParams, ResourcePolicy, ScalerSpec, TargetRef};
pub(crate) use controller::Workloads;
pub use protocol::{StatusUpdate, WorkloadAction, WorkloadInput};
pub use usage::{ContainerHistory, ContainerUsage, PodUsage, Usage, UsageWanted};
