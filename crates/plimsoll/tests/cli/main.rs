//! The `plimsoll` binary on files, with no cluster.

mod config;
mod plan;
mod support;
