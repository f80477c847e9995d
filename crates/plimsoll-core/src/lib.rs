//! Plimsoll's model of a Kubernetes cluster and every decision made on it, with no I/O.

pub mod disruption;
