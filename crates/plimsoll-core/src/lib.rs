//! Plimsoll's model of a Kubernetes cluster and every decision made on it.
//!
//! Nothing here reads a clock, a socket, a file or entropy: time comes in as an argument and effects go out as values.

pub mod cluster;
mod controller;
mod deadlines;
mod devices;
pub mod disruption;
pub mod engine;
mod event;
mod framework;
pub mod headroom;
pub mod load;
pub mod model;
pub mod moves;
pub mod nodes;
pub mod numa;
pub mod object;
pub mod quantity;
pub mod scheduling;
mod tuning;
pub mod units;
pub mod workloads;
