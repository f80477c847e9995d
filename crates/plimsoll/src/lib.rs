//! Keeps a Kubernetes cluster as full as is safe: scheduling, sizing, node scaling and lending from one model.

#[allow(dead_code)]
mod prometheus;
