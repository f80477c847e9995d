//! NUMA alignment: predicting whether a kubelet's topology manager will admit a pod, and how well it will fit.

mod alignment;
mod fingerprint;
mod scoring;

pub(crate) use alignment::{Misfit, ZoneRequest};
pub use fingerprint::fingerprint;
pub use scoring::ZoneStrategy;
pub(crate) use scoring::weight_of;
