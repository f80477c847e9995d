//! The `plimsoll` binary on files, with no cluster.

mod config;
mod migrate;
mod plan;
mod plugins;
mod support;
