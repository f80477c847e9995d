//! Evicting borrowers through the Eviction API, in the background.

use std::time::{Duration, Instant};

use plimsoll_core::headroom::{Eviction, EvictionReason};
use plimsoll_core::object::Name;
use rustc_hash::FxHashMap;
use tokio::task::JoinSet;

use super::WRITE_TIMEOUT;
use super::metrics::Metrics;
use crate::live::{ApiError, ApiServer, Call};

/// Under memory pressure, an API server that takes longer than this counts as down.
const URGENT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Evictor {
    api: ApiServer,
    metrics: Metrics,
    in_flight: JoinSet<(Eviction, Result<(), ApiError>)>,
    attempted: FxHashMap<(Name, EvictionReason), Instant>,
}

impl Evictor {
    pub(super) fn new(api: ApiServer, metrics: Metrics) -> Self {
        Self { api, metrics, in_flight: JoinSet::new(), attempted: FxHashMap::default() }
    }

    /// Starts those of the evictions that were not attempted just now.
    pub(super) fn start(&mut self, now: Instant, evictions: &[Eviction]) {
        self.attempted.retain(|_, at| now - *at < RETRY_AFTER);
        for eviction in evictions {
            self.attempted.entry((eviction.uid.clone(), eviction.reason)).or_insert_with(|| {
                let (api, eviction) = (self.api.clone(), eviction.clone());
                self.in_flight.spawn(async move {
                    let outcome = evict(&api, &eviction).await;
                    (eviction, outcome)
                });
                now
            });
        }
    }

    /// Waits for the next eviction that fails.
    pub(super) async fn failure(&mut self) -> Eviction {
        while let Some(Ok((eviction, outcome))) = self.in_flight.join_next().await {
            let Eviction { pod, reason, .. } = &eviction;
            self.metrics.count_eviction(*reason, outcome.is_ok());
            match outcome {
                Ok(()) => tracing::info!(%pod, %reason, "evicted a borrower"),
                Err(error) => {
                    tracing::warn!(%pod, %reason, "killing and capping a borrower: {error}");
                    return eviction;
                }
            }
        }
        std::future::pending().await
    }
}

async fn evict(api: &ApiServer, Eviction { pod, uid, reason, .. }: &Eviction) -> Result<(), ApiError> {
    // A grace period of zero would remove the object while the processes still run.
    let (grace, timeout) = if *reason == EvictionReason::MemoryPressure {
        (Some(Duration::from_secs(1)), URGENT_TIMEOUT)
    } else {
        (None, WRITE_TIMEOUT)
    };
    // The chart's admission policy demands the label, and checks the node of each pod that is evicted with it.
    let labels = [("plimsoll.dev/evicted-by", "agent")];
    match api.write(Call::evict_labelled(pod, uid, grace, &labels).within(timeout)).await {
        // It has gone, or another pod has its name by now.
        Err(error) if matches!(error.status, Some(404 | 409)) => Ok(()),
        outcome => outcome,
    }
}
