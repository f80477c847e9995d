//! Kubernetes objects and configuration as Plimsoll reads and writes them.

pub mod config;
pub mod crds;
mod decode;
pub mod kinds;
pub mod load_watcher;
pub mod manifests;
pub mod metrics;
pub mod migrate;
mod wire;

pub use decode::{InvalidField, decode};
