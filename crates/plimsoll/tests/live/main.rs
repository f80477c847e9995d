//! The `plimsoll` binary against a real API server. docs/testing.md says how to run these.

mod advise;
mod agent;
mod chart;
mod devices;
mod export_trace;
mod faults;
mod horizontal;
mod label;
mod looking;
mod nodes;
mod parity;
mod plugins;
mod prometheus;
mod scheduling;
mod support;
mod webhook;
mod workloads;
