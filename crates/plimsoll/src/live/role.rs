//! Whether this process may act, the steps by which it comes to, and giving the Lease up when it cannot.

mod claims;

use futures::future::{FutureExt, LocalBoxFuture, OptionFuture};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::object::ObjectKey;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::Registry;
use rustc_hash::FxHashSet;
use std::future::pending;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

use super::lease::Campaign;
use super::metrics::register;
use super::watch::unbound_pods;
use super::{ApiServer, Candidate, Health};

const PART: &str = "leader";
/// How long a leader may be unable to act before it says so. Every take-over needs a moment.
const GRACE: Duration = Duration::from_secs(2);
const CHECK_AGAIN: Duration = Duration::from_secs(1);

/// A process's standing among its replicas.
pub(super) struct Role {
    api: ApiServer,
    health: Health,
    /// `None` without leader election.
    campaign: Option<Campaign>,
    /// The term of the mandate that `stage` belongs to.
    term: Option<i32>,
    stage: Stage,
    /// Since when this process has been the one to act, and has not been able to.
    blocked_since: Option<Instant>,
    /// After giving the Lease up, it leaves the others time to take it.
    stands_from: Instant,
    blocked: Gauge,
    resignations: Counter,
}

/// Reads the unbound pods, and the claims.
type Check = LocalBoxFuture<'static, (FxHashSet<ObjectKey>, claims::Versions)>;

enum Stage {
    Standby,
    /// There is no election, and the cluster has not been looked at yet.
    Starting,
    /// The last leader's writes may not have come through the watch yet, so their room and devices would look free. A
    /// consistent read tells which pods are really unbound, and which claims allocated.
    Checking(Check),
    /// The model shows these pods as unbound, and that read did not. Each is either bound or gone, which the watch will
    /// show, or newer than the read, which the next read will. So the list only shrinks, however many pods arrive.
    /// The same goes for the claims that the model has in an older version.
    CatchingUp(Vec<ObjectKey>, claims::Versions, Check),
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
    pub(super) fn new(api: ApiServer, candidate: Option<Candidate>, health: &Health, registry: &mut Registry) -> Self {
        let campaign = candidate.map(|candidate| candidate.start(health.clone()));
        let registry = registry.sub_registry_with_prefix("plimsoll_leader");
        Self {
            api,
            health: health.clone(),
            stage: if campaign.is_some() { Stage::Standby } else { Stage::Starting },
            campaign,
            term: None,
            blocked_since: None,
            stands_from: Instant::now(),
            blocked: register(registry, "blocked", "1 while this process should act and cannot", Gauge::default()),
            resignations: register(
                registry,
                "resignations",
                "Times that this process gave the Lease up because it could not act",
                Counter::default(),
            ),
        }
    }

    /// Checks the mandate against the clock. Call it before every write, since the process may have been paused, and
    /// every second or so, from when the model has listed everything.
    pub(super) fn standing(&mut self, cluster: &Cluster) -> Standing {
        let (now, was_leading) = (Instant::now(), matches!(self.stage, Stage::Leading));
        // While pods or nodes cannot be followed, others may be filling the room that the model shows as free.
        let can_see = self.health.is_working("pods") && self.health.is_working("nodes");
        self.follow_election(now, can_see);
        if let Stage::Starting = self.stage {
            // A process that has just died may still have a write to a claim on its way.
            let has_claims = !cluster.devices().claims.is_empty();
            self.stage = if has_claims { Stage::Checking(check(&self.api, None)) } else { Stage::Leading };
        }
        if let Stage::CatchingUp(stale, versions, _) = &mut self.stage {
            versions.retain(|key, version| claims::is_behind(cluster, key, *version));
            stale.retain(|key| cluster.pod(key).is_some_and(|pod| pod.node.is_none()));
            if stale.is_empty() && versions.is_empty() {
                tracing::info!("leading");
                self.stage = Stage::Leading;
            }
        }
        let obstacle = match self.stage {
            Stage::Standby | Stage::Starting => None,
            _ if !can_see => Some("pods or nodes cannot be watched"),
            Stage::Checking(_) => Some("the unbound pods or the claims cannot be listed"),
            Stage::CatchingUp(..) => Some("the watch has not shown the last leader's bindings"),
            Stage::Leading => None,
        };
        self.report(now, obstacle);
        match self.stage {
            Stage::Leading if can_see => Standing::Leading,
            Stage::Leading => Standing::Waiting,
            _ if was_leading => {
                tracing::warn!("lost the lease; standing by");
                Standing::Deposed
            }
            _ => Standing::Waiting,
        }
    }

    /// Stands for the Lease only while that is of use, and starts afresh with each term.
    fn follow_election(&mut self, now: Instant, can_see: bool) {
        let Some(campaign) = &self.campaign else { return };
        if self.blocked_since.is_some_and(|since| now - since > campaign.patience) {
            tracing::warn!("giving the lease up, so that another replica can act");
            self.resignations.inc();
            self.stands_from = now + campaign.time_for_others;
        }
        let stands = self.stands_from <= now && (can_see || self.term.is_some());
        campaign.stand(stands);
        let mandate = *campaign.mandate.borrow();
        let term = mandate.filter(|mandate| stands && now < mandate.until).map(|mandate| mandate.term);
        if term != self.term {
            self.term = term;
            self.stage = term.map_or(Stage::Standby, |_| Stage::Checking(check(&self.api, None)));
        }
    }

    fn report(&mut self, now: Instant, obstacle: Option<&str>) {
        self.blocked_since = obstacle.map(|_| self.blocked_since.unwrap_or(now));
        let lasting = obstacle.filter(|_| self.blocked_since.is_some_and(|since| now - since > GRACE));
        self.blocked.set(lasting.is_some().into());
        match lasting {
            Some(obstacle) => self.health.fail(PART, format!("this replica leads and cannot act: {obstacle}")),
            None if self.stands_from <= now => self.health.recover(PART),
            None => {}
        }
    }

    /// Ends when [`Self::standing`] may have changed. The model must have listed its pods.
    pub(super) async fn changed(&mut self, cluster: &Cluster) {
        let mandate = self.campaign.as_mut().map(|campaign| &mut campaign.mandate);
        let until = mandate.as_ref().and_then(|it| it.borrow().map(|it| it.until)).filter(|_| self.term.is_some());
        let checked = async {
            match &mut self.stage {
                Stage::Checking(unbound) | Stage::CatchingUp(.., unbound) => unbound.await,
                _ => pending().await,
            }
        };
        tokio::select! {
            Some(Ok(())) = OptionFuture::from(mandate.map(|mandate| mandate.changed())) => {}
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
            (unbound, read) = checked => {
                let (mut stale, versions, pause) = match &mut self.stage {
                    Stage::CatchingUp(stale, versions, _) => {
                        versions.retain(|key, _| read.contains_key(key));
                        (std::mem::take(stale), std::mem::take(versions), CHECK_AGAIN)
                    }
                    _ => {
                        let waiting = cluster.pods().filter(|(pod, _)| pod.node.is_none());
                        (waiting.map(|(pod, _)| pod.key().clone()).collect(), read, Duration::ZERO)
                    }
                };
                stale.retain(|key| !unbound.contains(key));
                self.stage = Stage::CatchingUp(stale, versions, check(&self.api, Some(pause)));
            }
        }
    }

    pub(super) async fn resign(self) {
        if let Some(campaign) = self.campaign {
            campaign.resign().await;
        }
    }
}

/// Reads, however many tries that takes. The first read of a term has no pause, and fences the claims.
fn check(api: &ApiServer, pause: Option<Duration>) -> Check {
    let api = api.clone();
    let read = async move {
        sleep(pause.unwrap_or_default()).await;
        loop {
            let both = async {
                let unbound = unbound_pods(&api).await?;
                claims::read(&api, pause.is_none().then_some(&unbound)).await.map(|versions| (unbound, versions))
            };
            match both.await {
                Ok(both) => return both,
                Err(error) => tracing::error!("{error}; retrying"),
            }
            sleep(CHECK_AGAIN).await;
        }
    };
    read.boxed_local()
}
