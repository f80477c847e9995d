//! What the agent exposes on `/metrics`.

use plimsoll_core::headroom::{Decision, EvictionReason};
use plimsoll_core::object::{CPU, MEMORY};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

type ByResource = Family<[(&'static str, &'static str); 1], Gauge>;

#[derive(Clone, Default)]
pub(super) struct Metrics {
    offered: ByResource,
    borrowed: ByResource,
    borrowers: Gauge,
    killed: Gauge,
    usable: Gauge,
    evictions: Family<[(&'static str, String); 2], Counter>,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("headroom_report_result", "The offer, in millicores or bytes", metrics.offered.clone());
        let own = registry.sub_registry_with_prefix("plimsoll_agent");
        own.register("borrowed", "Lent capacity in use, in millicores or bytes", metrics.borrowed.clone());
        own.register("borrowers", "Borrowers on the node", metrics.borrowers.clone());
        own.register("killed_borrowers", "Borrowers held killed until they can be evicted", metrics.killed.clone());
        own.register("cgroups_usable", "Whether borrowers can be confined", metrics.usable.clone());
        own.register("evictions", "Attempts to evict a borrower", metrics.evictions.clone());
        // A series that is born at 1 shows no increase.
        for reason in [EvictionReason::MemoryPressure, EvictionReason::CpuPressure, EvictionReason::Overcommit] {
            metrics.evictions.get_or_create_owned(&[("reason", reason.to_string()), ("result", "success".to_owned())]);
        }
        metrics
    }

    /// `None` means that the cgroups cannot be used, so that nothing is lent.
    pub(super) fn record(&self, decision: Option<&Decision>) {
        let (offer, borrowers) = decision.map(|decision| (decision.offer, &*decision.confinements)).unwrap_or_default();
        for (resource, offered, borrowed) in
            [(CPU, offer.cpu.0, offer.borrowed_cpu.0), (MEMORY, offer.memory.0, offer.borrowed_memory.0)]
        {
            self.offered.get_or_create(&[("resourceName", resource)]).set(offered);
            self.borrowed.get_or_create(&[("resource", resource)]).set(borrowed);
        }
        self.borrowers.set(borrowers.len() as i64);
        self.killed.set(borrowers.iter().filter(|borrower| borrower.kill).count() as i64);
        self.usable.set(decision.is_some().into());
    }

    pub(super) fn count_eviction(&self, reason: EvictionReason, succeeded: bool) {
        let result = if succeeded { "success" } else { "error" };
        self.evictions.get_or_create(&[("reason", reason.to_string()), ("result", result.to_owned())]).inc();
    }
}
