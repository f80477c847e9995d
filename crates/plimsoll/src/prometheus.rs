//! A client for Prometheus's query API, which Thanos, Mimir and VictoriaMetrics also serve.

mod client;
mod credentials;
mod error;
mod flags;
mod history;
mod reply;
mod selector;
#[cfg(test)]
mod tests;
mod workloads;

pub(crate) use client::{Endpoint, Prometheus, by};
pub(crate) use error::Error;
pub(crate) use flags::PrometheusFlags;
pub(crate) use history::{ByWorkload, Page, Pages};
pub(crate) use reply::Series;
pub(crate) use workloads::{Owners, apparent_name, pod_prefix, with_workload};
