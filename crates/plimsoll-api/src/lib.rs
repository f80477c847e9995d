//! Kubernetes objects and configuration as Plimsoll reads and writes them.

mod batch;
pub mod config;
pub mod crds;
mod decode;
mod fields;
pub mod kinds;
pub mod manifests;
mod wire;

// Only the `plimsoll` program needs these, so they are no part of the library's API.
#[doc(hidden)]
pub mod cluster_api;
#[doc(hidden)]
pub mod karpenter;
#[doc(hidden)]
pub mod load_watcher;
#[doc(hidden)]
pub mod machines;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod migrate;
#[doc(hidden)]
pub mod node_groups;
#[doc(hidden)]
pub mod scale;
#[doc(hidden)]
pub mod snapshot;

pub use decode::InvalidField;
