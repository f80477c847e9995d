//! What the workload controller shows on `/metrics`.

use plimsoll_core::engine::Engine;
use plimsoll_core::object::Name;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use std::time::Duration;

use crate::live::metrics::register;

pub(super) struct Metrics {
    scalers: Family<[(&'static str, String); 3], Gauge>,
    requests: Family<[(&'static str, &'static str); 2], Counter>,
    rounds: Histogram,
}

impl Metrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let rounds = Histogram::new(exponential_buckets(0.0001, 4.0, 9));
        Self {
            scalers: register(
                registry,
                "plimsoll_hybridscalers",
                "HybridScalers, by each of their conditions",
                Family::default(),
            ),
            requests: register(
                registry,
                "plimsoll_workload_requests",
                "Requests made for HybridScalers, by kind and result",
                Family::default(),
            ),
            rounds: register(
                registry,
                "plimsoll_workload_round_duration_seconds",
                "The time to decide for all HybridScalers",
                rounds,
            ),
        }
    }

    pub(super) fn request(&self, kind: &'static str, failed: bool) {
        self.requests.get_or_create(&[("kind", kind), ("result", if failed { "failed" } else { "ok" })]).inc();
    }

    pub(super) fn round(&self, took: Duration, lacked_usage: bool) {
        self.request("read_usage", lacked_usage);
        self.rounds.observe(took.as_secs_f64());
    }

    pub(super) fn survey(&self, engine: &Engine) {
        self.forget_scalers();
        // A stored status that no round has replaced yet may hold anything.
        let word = |name: &Name| name.chars().filter(char::is_ascii_alphanumeric).collect();
        for condition in engine.scaler_statuses().flat_map(|(_, status)| &status.conditions) {
            let status = if condition.holds { "true" } else { "false" };
            let labels =
                [("condition", word(&condition.kind)), ("status", status.into()), ("reason", word(&condition.reason))];
            self.scalers.get_or_create(&labels).inc();
        }
    }

    pub(super) fn forget_scalers(&self) {
        self.scalers.clear();
    }
}
