//! What the workload controller shows on `/metrics`.

use itertools::Itertools;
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
        let conditions = engine.scaler_statuses().flat_map(|(_, status)| &status.conditions);
        let counts = conditions.map(|it| (&it.kind, it.holds, &it.reason)).counts();
        for ((kind, holds, reason), count) in counts {
            let labels = [("condition", word(kind)), ("status", holds.to_string()), ("reason", word(reason))];
            self.scalers.get_or_create(&labels).inc_by(count as i64);
        }
    }

    pub(super) fn forget_scalers(&self) {
        self.scalers.clear();
    }
}
