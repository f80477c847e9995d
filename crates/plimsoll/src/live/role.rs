//! Whether this process may act, and the steps by which it comes to.

use futures::future::{FutureExt, LocalBoxFuture};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::ObjectKey;
use rustc_hash::FxHashSet;
use std::future::pending;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

use super::lease::Campaign;
use super::watch::unbound_pods;
use super::{ApiServer, Candidate, Health};

/// A process's standing among its replicas.
pub(super) struct Role {
    api: ApiServer,
    /// `None` without leader election.
    campaign: Option<Campaign>,
    /// The term of the mandate that `stage` belongs to.
    term: Option<i32>,
    stage: Stage,
}

enum Stage {
    Standby,
    /// The last leader's bindings may not have come through the watch yet, so their room would look free. A consistent
    /// read tells which pods are really unbound.
    Checking(LocalBoxFuture<'static, FxHashSet<ObjectKey>>),
    /// The model still shows these pods as unbound, though they are not.
    CatchingUp(Vec<ObjectKey>),
    Leading,
}

/// What a look at the mandate found.
#[derive(PartialEq)]
pub(super) enum Standing {
    Leading,
    Waiting,
    /// It has just lost the Lease, and must drop whatever it had decided.
    Deposed,
}

impl Role {
    pub(super) fn new(api: ApiServer, candidate: Option<Candidate>, health: &Health) -> Self {
        let campaign = candidate.map(|candidate| candidate.start(health.clone()));
        let stage = if campaign.is_some() { Stage::Standby } else { Stage::Leading };
        Self { api, campaign, term: None, stage }
    }

    /// Checks the mandate against the clock. Call it before every write: the process may have been paused.
    pub(super) fn standing(&mut self, cluster: &Cluster) -> Standing {
        let mandate = self.campaign.as_ref().and_then(|campaign| *campaign.mandate.borrow());
        let term = mandate.filter(|mandate| Instant::now() < mandate.until).map(|mandate| mandate.term);
        if term != self.term {
            let was_leading = matches!(self.stage, Stage::Leading);
            self.term = term;
            self.stage = term.map_or(Stage::Standby, |_| Stage::Checking(check(self.api.clone()).boxed_local()));
            if was_leading {
                tracing::warn!("lost the lease; standing by");
                return Standing::Deposed;
            }
        }
        if let Stage::CatchingUp(stale) = &mut self.stage {
            stale.retain(|key| cluster.pod(key).is_some_and(|pod| pod.node.is_none()));
            if stale.is_empty() {
                tracing::info!("leading");
                self.stage = Stage::Leading;
            }
        }
        if matches!(self.stage, Stage::Leading) { Standing::Leading } else { Standing::Waiting }
    }

    /// Ends when [`Self::standing`] may have changed. The model must have listed its pods.
    pub(super) async fn changed(&mut self, cluster: &Cluster) {
        let Some(Campaign { mandate, .. }) = &mut self.campaign else { return pending().await };
        let until = mandate.borrow().map(|mandate| mandate.until).filter(|_| self.term.is_some());
        let checked = async {
            match &mut self.stage {
                Stage::Checking(unbound) => unbound.await,
                _ => pending().await,
            }
        };
        tokio::select! {
            Ok(()) = mandate.changed() => {}
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
            unbound = checked => {
                let waiting = cluster.pods().map(|(pod, _)| pod).filter(|pod| pod.node.is_none());
                let stale = waiting.map(|pod| pod.key()).filter(|key| !unbound.contains(key));
                self.stage = Stage::CatchingUp(stale.cloned().collect());
            }
        }
    }

    pub(super) async fn resign(self) {
        if let Some(campaign) = self.campaign {
            campaign.resign().await;
        }
    }
}

async fn check(api: ApiServer) -> FxHashSet<ObjectKey> {
    loop {
        match unbound_pods(&api).await {
            Ok(unbound) => return unbound,
            Err(error) => tracing::error!("{error}; retrying"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}
