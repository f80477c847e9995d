//! The `plimsoll` binary on files, with no cluster.

mod advise;
mod batch;
mod config;
mod devices;
mod explain;
mod karpenter;
mod later_kubernetes;
mod lending;
mod manual;
mod migrate;
mod nodes;
mod plan;
mod plugins;
mod simulate;
mod support;
