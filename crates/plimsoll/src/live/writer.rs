//! The writes that the engine has asked for, sent in the order claims, placements, statuses, events.

pub(super) mod claims;
mod events;
mod pods;
mod reference;
mod upkeep;

use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::{FuturesUnordered, StreamExt};
use plimsoll_api::config::RateLimit;
use plimsoll_core::cluster::{Cluster, SizedPod, Tenure};
use plimsoll_core::engine::{Binding, ClaimWrite, Event, ExtendedClaim, Input, Upkeep, VolumeWrite, WriteFailure};
use plimsoll_core::object::{Name, ObjectKey, Unscheduled};
use plimsoll_core::scheduling::StatusWrite;
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use super::ApiServer;
use super::api_server::ApiError;
use super::coalesce::Coalescing;
use super::metrics::register;
use super::pace::Pace;
use events::{Events, Queued};

/// Requests at once, each on a connection of its own. More only lengthens the API server's queue.
const IN_FLIGHT: usize = 64;
/// Statuses and events leave some of those free, so that a binding never waits for one.
const BACKGROUND_IN_FLIGHT: usize = 32;
/// How often a status or an event is sent before it is given up.
const TRIES: u8 = 4;

/// Queues writes and sends them, a bounded number at a time.
pub(super) struct Writer {
    api: ApiServer,
    pace: Pace,
    claims: VecDeque<ClaimWrite>,
    /// By falling priority.
    placements: VecDeque<Placement>,
    /// Only a pod's latest status is sent.
    statuses: FxHashMap<ObjectKey, Status>,
    status_order: VecDeque<ObjectKey>,
    /// Pods with a status on its way. One that overtook a binding would mark a bound pod as unschedulable.
    marking: FxHashSet<ObjectKey>,
    upkeep: BTreeMap<upkeep::Subject, Upkeep>,
    batch_statuses: BTreeMap<(&'static str, ObjectKey), StatusWrite>,
    events: Events,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Sent>>,
    coalescing: Coalescing,
    counts: Family<[(&'static str, &'static str); 2], Counter>,
}

/// A write that has ended, how long it took, and how it went.
type Sent = (Write, Duration, Result<(), ApiError>);

enum Write {
    Claim(ClaimWrite),
    Placement(Placement),
    Status(Status),
    Upkeep(Upkeep),
    BatchStatus(StatusWrite),
    Event(Box<Queued>),
}

/// A step towards putting a pod on a node.
struct Placement {
    pod: Arc<SizedPod>,
    step: Step,
}

enum Step {
    Bind(Binding, Option<ExtendedClaim>),
    Volumes(Vec<VolumeWrite>),
    Preempt(Vec<Arc<SizedPod>>),
}

struct Status {
    pod: Arc<SizedPod>,
    why: Unscheduled,
    nominated: Option<Name>,
    tries: u8,
}

impl Writer {
    pub(super) fn new(api: ApiServer, rate_limit: Option<RateLimit>, registry: &mut Registry) -> Self {
        Self {
            api,
            pace: Pace::new(rate_limit),
            claims: VecDeque::new(),
            placements: VecDeque::new(),
            statuses: FxHashMap::default(),
            status_order: VecDeque::new(),
            marking: FxHashSet::default(),
            upkeep: BTreeMap::new(),
            batch_statuses: BTreeMap::new(),
            events: Events::new(registry),
            in_flight: FuturesUnordered::new(),
            coalescing: Coalescing::default(),
            counts: register(
                registry,
                "plimsoll_writes",
                "The scheduler's writes, by kind and result",
                Family::default(),
            ),
        }
    }

    /// Whether the placements that wait would soon run out. Deciding further ahead would only delay an urgent pod.
    pub(super) fn wants_bindings(&self) -> bool {
        self.claims.len() + self.placements.len() < IN_FLIGHT
    }

    pub(super) fn bind(&mut self, binding: Binding, cluster: &Cluster) {
        let claim = ExtendedClaim::of(cluster, &binding.pod);
        self.place(binding.pod.clone(), Step::Bind(binding, claim));
    }

    pub(super) fn bind_volumes(&mut self, pod: Arc<SizedPod>, writes: Vec<VolumeWrite>) {
        self.place(pod, Step::Volumes(writes));
    }

    pub(super) fn write_claim(&mut self, write: ClaimWrite) {
        self.claims.push_back(write);
    }

    pub(super) fn preempt(&mut self, preemptor: Binding, victims: Vec<Arc<SizedPod>>) {
        self.place(preemptor.pod, Step::Preempt(victims));
    }

    pub(super) fn mark_unscheduled(&mut self, pod: Arc<SizedPod>, why: Unscheduled, nominated: Option<Name>) {
        self.queue_status(Status { pod, why, nominated, tries: 0 });
    }

    pub(super) fn keep_up(&mut self, upkeep: Upkeep) {
        self.upkeep.insert(upkeep::subject(&upkeep), upkeep);
    }

    pub(super) fn write_status(&mut self, write: StatusWrite) {
        self.batch_statuses.insert((write.object.api_version, write.object.key.clone()), write);
    }

    pub(super) fn record(&mut self, event: Event) {
        self.events.push(event);
    }

    pub(super) fn record_binding(&mut self, pod: Arc<SizedPod>) {
        self.events.push_scheduled(pod);
    }

    /// Starts as many writes as there is room for. Returns when the rate limit allows the next, if that is the bound.
    pub(super) fn send_due(&mut self, cluster: &Cluster) -> Option<Instant> {
        let next = self.start_writes(cluster).or_else(|| self.events.next_due());
        self.coalescing.set_busy(self.in_flight.len() >= BACKGROUND_IN_FLIGHT);
        next
    }

    fn start_writes(&mut self, cluster: &Cluster) -> Option<Instant> {
        while self.in_flight.len() < IN_FLIGHT {
            if let Some(free) = self.pace.next_free() {
                return Some(free);
            }
            let claim = self.claims.pop_front().map(Write::Claim);
            let write = claim.or_else(|| self.next_placement(cluster)).or_else(|| self.next_background(cluster))?;
            self.pace.spend();
            let (api, started) = (self.api.clone(), Instant::now());
            self.in_flight.push(
                async move {
                    let outcome = write.send(&api).await;
                    (write, started.elapsed(), outcome)
                }
                .boxed_local(),
            );
        }
        None
    }

    /// Waits for a write to end, and returns what the engine must be told of it.
    pub(super) async fn finished(&mut self) -> Option<Input> {
        let Some((write, took, outcome)) = self.in_flight.next().await else { return pending().await };
        self.coalescing.observe(took);
        self.counts
            .get_or_create(&[("kind", write.kind()), ("result", if outcome.is_ok() { "ok" } else { "failed" })])
            .inc();
        if let Write::Status(status) = &write {
            self.marking.remove(status.pod.key());
        }
        let error = outcome.err()?;
        // Not found and conflict mean that the object has moved on, which the watch will show.
        let is_overtaken = matches!(error.status, Some(404 | 409));
        // A 429 ends a series of tries by the client, of which an earlier one may have timed out and landed.
        let is_refused = matches!(error.status, Some(400..500)) && !is_overtaken && error.status != Some(429);
        if is_overtaken {
            tracing::debug!("{error}")
        } else {
            tracing::warn!("{error}")
        }
        let is_worth_repeating = |tries| !is_overtaken && !is_refused && tries < TRIES;
        let failure = (if is_refused { WriteFailure::Refused } else { WriteFailure::Unknown })(error.to_string());
        match write {
            Write::Claim(write) => return (!is_overtaken).then_some(Input::ClaimWriteFailed(write, failure)),
            Write::Placement(Placement { pod, .. }) => {
                return Some(Input::WriteFailed { pod: pod.key().clone(), uid: pod.meta.uid.clone(), failure });
            }
            Write::Status(status)
                if is_worth_repeating(status.tries) && !self.statuses.contains_key(status.pod.key()) =>
            {
                self.queue_status(status);
            }
            Write::Event(event) if is_worth_repeating(event.tries) => self.events.retry(event),
            Write::Status(_) | Write::Upkeep(_) | Write::BatchStatus(_) | Write::Event(_) => {}
        }
        None
    }

    /// Waits for the writes that are under way.
    pub(super) async fn settle(&mut self) {
        while self.in_flight.next().await.is_some() {}
    }

    /// Abandons every write, queued or under way.
    pub(super) fn drop_all(&mut self) {
        self.in_flight.clear();
        self.coalescing.set_busy(false);
        self.claims.clear();
        self.placements.clear();
        self.statuses.clear();
        self.status_order.clear();
        self.marking.clear();
        self.upkeep.clear();
        self.batch_statuses.clear();
        self.events.clear();
    }

    fn place(&mut self, pod: Arc<SizedPod>, step: Step) {
        let position = self.placements.partition_point(|earlier| earlier.pod.priority() >= pod.priority());
        self.placements.insert(position, Placement { pod, step });
    }

    fn queue_status(&mut self, status: Status) {
        let key = status.pod.key().clone();
        if self.statuses.insert(key.clone(), status).is_none() {
            self.status_order.push_back(key);
        }
    }

    fn next_placement(&mut self, cluster: &Cluster) -> Option<Write> {
        loop {
            let position = self.placements.iter().position(|placement| !self.marking.contains(placement.pod.key()))?;
            if let Some(placement) = self.placements.remove(position).filter(|placement| placement.stands(cluster)) {
                return Some(Write::Placement(placement));
            }
        }
    }

    fn next_background(&mut self, cluster: &Cluster) -> Option<Write> {
        if self.in_flight.len() >= BACKGROUND_IN_FLIGHT {
            return None;
        }
        while let Some(position) = self.status_order.iter().position(|key| !self.marking.contains(key)) {
            let key = self.status_order.remove(position)?;
            let is_waiting = cluster.seat(&key).is_none_or(|seat| seat.tenure == Tenure::Held);
            if let Some(status) =
                self.statuses.remove(&key).filter(|status| is_waiting && is_current(cluster, &status.pod))
            {
                self.marking.insert(key);
                return Some(Write::Status(Status { tries: status.tries + 1, ..status }));
            }
        }
        let upkeep = self.upkeep.pop_first().map(|(_, upkeep)| Write::Upkeep(upkeep));
        let upkeep = upkeep.or_else(|| self.batch_statuses.pop_first().map(|(_, write)| Write::BatchStatus(write)));
        upkeep.or_else(|| self.events.pop().map(Write::Event))
    }
}

/// Whether the pod still exists, and has not been replaced by a namesake.
fn is_current(cluster: &Cluster, pod: &SizedPod) -> bool {
    cluster.pod(pod.key()).is_some_and(|known| known.meta.uid == pod.meta.uid)
}

impl Placement {
    /// Whether the decision has not been withdrawn while it waited here.
    fn stands(&self, cluster: &Cluster) -> bool {
        let seat = cluster.seat(self.pod.key()).filter(|_| is_current(cluster, &self.pod));
        seat.is_some_and(|seat| match &self.step {
            Step::Bind(binding, _) => seat.tenure == Tenure::Assumed && *cluster.node_name(seat.node) == binding.node,
            Step::Volumes(_) => seat.tenure == Tenure::Assumed,
            Step::Preempt(_) => seat.tenure == Tenure::Held,
        })
    }
}

impl Write {
    fn kind(&self) -> &'static str {
        match self {
            Self::Placement(Placement { step: Step::Bind(..), .. }) => "binding",
            Self::Placement(Placement { step: Step::Volumes(_), .. }) => "volumes",
            Self::Placement(Placement { step: Step::Preempt(_), .. }) => "preemption",
            Self::Claim(_) => "claim",
            Self::Status(_) => "status",
            Self::Upkeep(_) | Self::BatchStatus(_) => "upkeep",
            Self::Event(_) => "event",
        }
    }

    async fn send(&self, api: &ApiServer) -> Result<(), ApiError> {
        match self {
            Self::Placement(Placement { step: Step::Bind(binding, claim), .. }) => {
                pods::bind(api, binding, claim.as_ref()).await
            }
            Self::Placement(Placement { step: Step::Volumes(writes), .. }) => pods::bind_volumes(api, writes).await,
            Self::Placement(Placement { step: Step::Preempt(victims), pod }) => pods::preempt(api, pod, victims).await,
            Self::Claim(write) => claims::send(api, write).await,
            Self::Status(status) => pods::mark_unscheduled(api, status).await,
            Self::Upkeep(upkeep) => upkeep::send(api, upkeep).await,
            Self::BatchStatus(write) => upkeep::merge_status(api, write).await,
            Self::Event(event) => event.send(api).await,
        }
    }
}
