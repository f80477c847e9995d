//! The `plimsoll` binary on files, with no cluster.

mod config;
mod explain;
mod lending;
mod migrate;
mod nodes;
mod plan;
mod plugins;
mod simulate;
mod support;
