//! Leader election on a Lease, compatible with client-go's.
//!
//! Every write is a compare-and-swap. Expiry is judged on this process's monotonic clock, from when it saw the Lease
//! change, so clocks that disagree do not matter.

mod timing;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use plimsoll_api::config::LeaderElection;
use plimsoll_core::object::ObjectKey;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::api_server::{ApiError, Call, object_url};
use super::{ApiServer, Health, spawn_vital};
use timing::Timing;

/// The name of kube-scheduler's Lease.
pub(crate) const STOCK_LEASE: &str = "kube-scheduler";
const PART: &str = "lease";
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_mins(1);

/// The right to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mandate {
    /// When it ends unless it is renewed, well before any standby considers the Lease expired.
    pub(super) until: Instant,
    /// Changes whenever another process has held the Lease in between.
    pub(super) term: i32,
}

/// One replica's part in the election.
pub(crate) struct Candidate {
    api: ApiServer,
    key: ObjectKey,
    timing: Timing,
    identity: String,
    /// The Lease as last seen, and since when it has looked like that.
    seen: Option<(Lease, Instant)>,
    /// Whether the last round ended with this process's own write, so that the next need not read first.
    has_written: bool,
}

/// A candidate that is running in the background.
pub(super) struct Campaign {
    pub(super) mandate: watch::Receiver<Option<Mandate>>,
    /// How long the Lease may be held without acting. A dead leader would have lost it in about the same time.
    pub(super) patience: Duration,
    /// How long a free Lease takes to be noticed by every other candidate.
    pub(super) time_for_others: Duration,
    stands: watch::Sender<bool>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Campaign {
    /// Says whether this process wants the Lease. At first it does not, and when it stops wanting it, it frees it.
    pub(super) fn stand(&self, stands: bool) {
        self.stands.send_if_modified(|known| std::mem::replace(known, stands) != stands);
    }

    /// Frees the Lease if this process holds it, so that a standby need not wait for it to expire.
    pub(super) async fn resign(self) {
        drop(self.stop);
        let _ = timeout(Duration::from_secs(3), self.task).await;
    }
}

/// This machine's name; in a pod, the pod's.
pub(super) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Candidate {
    pub(crate) fn new(api: ApiServer, key: ObjectKey, settings: &LeaderElection) -> Self {
        let identity = format!("{}_{:016x}", hostname(), RandomState::new().hash_one(std::process::id()));
        let timing = Timing::new(settings, key.name == STOCK_LEASE);
        Self { api, key, timing, identity, seen: None, has_written: false }
    }

    pub(super) fn name(&self) -> String {
        self.key.name.to_string()
    }

    pub(super) fn start(mut self, health: Health) -> Campaign {
        tracing::info!("standing for the lease {} as {}", self.key, self.identity);
        health.starting(PART);
        let ((announce, mandate), (stop, stopped)) = (watch::channel(None), oneshot::channel());
        let (stands, wishes) = watch::channel(false);
        let patience = self.timing.configured.lease.clamp(LEAST_PATIENCE, MOST_PATIENCE);
        let time_for_others = self.timing.configured.look_every * 2;
        let task = spawn_vital(async move {
            tokio::select! {
                () = self.campaign(&health, &announce, wishes) => {}
                _ = stopped => {}
            }
            if let Err(error) = self.release().await {
                tracing::warn!("{error}; the lease will run out instead");
            }
        });
        Campaign { mandate, patience, time_for_others, stands, stop, task }
    }

    async fn campaign(
        &mut self,
        health: &Health,
        announce: &watch::Sender<Option<Mandate>>,
        mut wishes: watch::Receiver<bool>,
    ) {
        loop {
            let (started, stands) = (Instant::now(), *wishes.borrow_and_update());
            let (durations, limit) = (self.timing.at(started), self.timing.configured.renew_deadline / 2);
            let until = started + durations.renew_deadline;
            let round = async {
                if stands {
                    // A shorter duration binds once it is sent, since its reply may be lost.
                    let shorten = |mandate: &mut Mandate| mandate.until = until;
                    announce.send_if_modified(|it| it.as_mut().filter(|it| it.until > until).map(shorten).is_some());
                    return self.round(durations.lease).await;
                }
                announce.send_replace(None);
                self.release().await.map(|()| None)
            };
            let failure = match timeout(limit, round).await {
                Ok(Ok(_)) if !stands => None,
                Ok(Ok(term)) => {
                    health.recover(PART);
                    announce.send_replace(term.map(|term| Mandate { until, term }));
                    None
                }
                // Another candidate was quicker. The next round shows which.
                Ok(Err(error)) if error.status == Some(409) => None,
                Ok(Err(error)) => Some(error),
                Err(_) => Some(self.api.error("update", "leases", None, "no answer in time")),
            };
            self.timing.note(started, Instant::now(), failure.is_some());
            failure.into_iter().for_each(|error| health.fail(PART, error));
            let next = started + if self.has_written { durations.renew_every } else { durations.look_every };
            let next = self.expiry().filter(|&expiry| expiry > started).map_or(next, |expiry| expiry.min(next));
            tokio::select! {
                () = sleep_until(next) => {}
                Ok(()) = wishes.changed() => {}
            }
        }
    }

    /// Takes or renews the Lease if it may, and returns the term if this process then holds it.
    async fn round(&mut self, duration: Duration) -> Result<Option<i32>, ApiError> {
        let written = std::mem::take(&mut self.has_written).then(|| self.seen.clone()).flatten();
        let existing = match written {
            Some((lease, _)) => Some(lease),
            None => self.read().await?,
        };
        if self.expiry().is_some_and(|expiry| Instant::now() < expiry) {
            return Ok(None);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = existing.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |term| term.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
        let term = spec.lease_transitions.unwrap_or(0);
        self.write(existing.map(|lease| lease.metadata), spec).await?;
        self.has_written = true;
        Ok(Some(term))
    }

    async fn release(&mut self) -> Result<(), ApiError> {
        self.has_written = false;
        if let Some(Lease { metadata, spec: Some(spec) }) = self.read().await?
            && spec.holder_identity.as_ref() == Some(&self.identity)
        {
            self.write(Some(metadata), LeaseSpec { holder_identity: None, lease_duration_seconds: Some(1), ..spec })
                .await?;
        }
        Ok(())
    }

    /// When another process's hold on the Lease runs out. A holder may act until then even if the Lease is deleted.
    fn expiry(&self) -> Option<Instant> {
        let (Lease { spec: Some(spec), .. }, since) = self.seen.as_ref()? else { return None };
        spec.holder_identity.as_ref().filter(|holder| !holder.is_empty() && **holder != self.identity)?;
        let written = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).max(0) as u64);
        Some(*since + self.timing.wait_for(written, Instant::now()))
    }

    async fn read(&mut self) -> Result<Option<Lease>, ApiError> {
        let started = Instant::now();
        let reply = self.api.fetch(Call::read("get", "leases", &self.url())).await;
        self.timing.note(started, Instant::now(), false);
        let lease: Lease = match reply {
            Err(error) if error.status == Some(404) => return Ok(None),
            reply => reply?,
        };
        if self.seen.as_ref().is_none_or(|(seen, _)| seen.spec != lease.spec) {
            self.seen = Some((lease.clone(), Instant::now()));
        }
        Ok(Some(lease))
    }

    /// Replaces the version of the Lease that had this metadata, or creates the Lease.
    async fn write(&mut self, read: Option<ObjectMeta>, spec: LeaseSpec) -> Result<(), ApiError> {
        let named = ObjectMeta { name: Some(self.name()), ..ObjectMeta::default() };
        let (exists, lease) = (read.is_some(), Lease { metadata: read.unwrap_or(named), spec: Some(spec) });
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.key.namespace);
        let call = if exists {
            Call::update("leases", &self.url(), &lease)
        } else {
            Call::create("leases", &collection, &lease)
        };
        self.seen = Some((self.api.fetch(call).await?, Instant::now()));
        Ok(())
    }

    fn url(&self) -> String {
        object_url("coordination.k8s.io/v1", "leases", &self.key)
    }
}
