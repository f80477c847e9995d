//! Replicas by the rules of `autoscaling/v2`, for a scaler that has `metrics` or `behavior`.
//!
//! | Step | Module |
//! |---|---|
//! | What the custom and external metrics APIs last said | `answers` |
//! | The replicas that one metric calls for | `proposal` |
//! | How soon and how far to follow that | `pace` |
//! | One decision from all of these | `steering` |

mod answers;
mod pace;
mod proposal;
mod steering;
#[cfg(test)]
mod tests;

pub use answers::{MetricQuery, MetricValues};
pub(super) use steering::{Inputs, MetricFailure, Steering, Verdict};
