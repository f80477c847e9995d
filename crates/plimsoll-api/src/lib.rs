//! Kubernetes objects and configuration as Plimsoll reads and writes them.

pub mod crds;
pub mod load_watcher;
pub mod migrate;
