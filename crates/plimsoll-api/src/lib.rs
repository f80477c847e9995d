//! Kubernetes objects and configuration as Plimsoll reads and writes them.

pub mod cluster_api;
pub mod config;
pub mod crds;
mod decode;
mod fields;
pub mod kinds;
pub mod load_watcher;
pub mod manifests;
pub mod metrics;
pub mod migrate;
pub mod node_groups;
pub mod scale;
pub mod snapshot;
mod wire;

pub use decode::InvalidField;
