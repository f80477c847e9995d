//! The `plimsoll` binary against a real kubelet. docs/testing.md says how to run these.

mod agent;
mod chart;
mod workloads;
