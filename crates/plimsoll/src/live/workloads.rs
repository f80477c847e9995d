//! The live side of HybridScalers: reads usage for the engine, and carries out what it decides.

mod history;
mod metric_apis;
mod metrics;
mod queue;
mod requests;
mod usage;

use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::{FuturesUnordered, StreamExt};
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::engine::{Engine, Input};
use plimsoll_core::object::{Kind, ObjectKey, WorkloadKind};
use plimsoll_core::workloads::{Contention, TargetRef, Usage, WorkloadAction, WorkloadInput};
use prometheus_client::registry::Registry;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::budget::BudgetStore;
use super::clock::Clock;
use super::{ApiServer, Health, in_background};
use crate::prometheus::Prometheus;
use metric_apis::MetricApis;
use metrics::Metrics;
use queue::{Queue, Subject, Urgency};
use requests::Requests;
use usage::Source;

/// How often to look whether a scaler wants usage.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Memory peaks are missed if usage is read less often than this, whatever the scalers' intervals.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// One scaler with a short interval must not keep a large cluster's Prometheus busy all the time.
const IDLE_TO_BUSY: u32 = 4;
/// The longest that a round of the scalers keeps a pod waiting, beyond one scaler's turn.
const LONGEST_STEP: Duration = Duration::from_millis(1);
/// Targets whose history is read with one pair of queries.
const HISTORIES_AT_ONCE: usize = 50;

/// The kinds that must be followed, beyond those that scheduling needs.
pub(crate) const KINDS: [Kind; 11] = [
    Kind::HybridScaler,
    Kind::HorizontalPodAutoscaler,
    Kind::VerticalPodAutoscaler,
    Kind::ScaledObject,
    Kind::Workload(WorkloadKind::Deployment),
    Kind::Workload(WorkloadKind::DaemonSet),
    Kind::Workload(WorkloadKind::Job),
    Kind::Workload(WorkloadKind::CronJob),
    Kind::Workload(WorkloadKind::Rollout),
    Kind::LimitRange,
    Kind::ResourceQuota,
];

/// A request that has ended.
pub(super) enum Finished {
    Usage(Usage, Vec<Contention>),
    Histories(Vec<WorkloadInput>),
    Metric(WorkloadInput),
    Request { subject: Subject, kind: &'static str, news: Option<WorkloadInput> },
}

/// A round that the engine has yet to finish.
struct Round {
    worked: Duration,
    usage: Arc<Usage>,
}

pub(super) struct WorkloadDriver {
    requests: Requests,
    source: Source,
    metric_apis: MetricApis,
    health: Health,
    metrics: Metrics,
    queue: Queue,
    unread_histories: Vec<(ObjectKey, TargetRef)>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
    started: bool,
    reading_history: bool,
    /// When the last reading of usage began, and how long it and its round took once that is known.
    last_reading: Option<(Instant, Option<Duration>)>,
    round: Option<Round>,
    next_look: Instant,
}

impl WorkloadDriver {
    /// Without a Prometheus, usage comes from `metrics.k8s.io`.
    pub(super) fn new(
        api: ApiServer,
        prometheus: Option<Prometheus>,
        budget: BudgetStore,
        health: Health,
        registry: &mut Registry,
    ) -> Self {
        Self {
            source: prometheus.map_or_else(|| Source::MetricsApi(api.clone()), Source::Prometheus),
            metric_apis: MetricApis::new(api.clone()),
            requests: Requests::new(api, budget),
            metrics: Metrics::new(registry),
            health,
            queue: Queue::default(),
            unread_histories: Vec::new(),
            in_flight: FuturesUnordered::new(),
            started: false,
            reading_history: false,
            last_reading: None,
            round: None,
            next_look: Instant::now(),
        }
    }

    /// Tells the engine, once in each term, that its scalers may act, and takes a step of the open round. This comes
    /// before the first pod is placed.
    pub(super) fn lead(&mut self, engine: &mut Engine, clock: Clock) {
        if !std::mem::replace(&mut self.started, true) {
            engine.handle(clock.now(), Input::Workloads(WorkloadInput::Start));
        }
        let Some(Round { worked, usage }) = self.round.take() else { return };
        let (now, began) = (clock.now(), Instant::now());
        while engine.continue_round(now) {
            if began.elapsed() > LONGEST_STEP {
                self.round = Some(Round { worked: worked + began.elapsed(), usage });
                return;
            }
        }
        let lacks_usage = usage.failure.is_some();
        drop(in_background(move || drop(usage)));
        self.metrics.round(worked + began.elapsed(), lacks_usage);
        self.metrics.survey(engine);
        // A source that timed out was not busy with us, and is tried again at the usual pace.
        let took = |began: Instant| if lacks_usage { Duration::ZERO } else { began.elapsed() };
        self.last_reading = self.last_reading.map(|(began, _)| (began, Some(took(began))));
    }

    pub(super) fn carry_out(&mut self, action: WorkloadAction, engine: &Engine) {
        let urgency = Urgency::of(&action, engine);
        match action {
            WorkloadAction::ReadHistory { scaler, target } => self.unread_histories.push((scaler, target)),
            action => self.queue.push(action, urgency),
        }
    }

    /// Starts the requests that are due, and returns when to look again.
    pub(super) fn send_due(&mut self, engine: &Engine) -> Instant {
        if self.next_look <= Instant::now() {
            self.next_look = Instant::now() + LOOK_EVERY;
            self.read_usage(engine);
        }
        self.read_histories();
        while let Some((subject, action)) = self.queue.pop() {
            let (requests, kind) = (self.requests.clone(), requests::kind(&action));
            let original = match &action {
                WorkloadAction::Resize { pod, uid, .. } => engine.unrecorded_resources(pod, uid).cloned(),
                _ => None,
            };
            let sent = async move { Finished::Request { subject, kind, news: requests.send(action, original).await } };
            self.in_flight.push(sent.boxed_local());
        }
        match self.round {
            Some(_) => Instant::now(),
            None => self.queue.next_status().map_or(self.next_look, |due| due.min(self.next_look)),
        }
    }

    fn read_usage(&mut self, engine: &Engine) {
        let Some(wanted) = engine.usage_wanted() else { return self.metrics.survey(engine) };
        let every = wanted.every.unsigned_abs().min(LONGEST_PAUSE);
        let is_due = |(began, took): (Instant, Option<Duration>)| {
            took.is_some_and(|took| began.elapsed() + LOOK_EVERY / 2 >= every.max(took * (1 + IDLE_TO_BUSY)))
        };
        // A round on stale objects could undo a user's change, or fight an autoscaler that it has not seen.
        let mut followed = RESOURCES.iter().filter(|resource| KINDS.contains(&resource.kind));
        if self.last_reading.is_none_or(is_due) && followed.all(|resource| self.health.is_working(resource.plural)) {
            self.last_reading = Some((Instant::now(), None));
            let readings = engine.metrics_wanted().into_iter().filter_map(|query| self.metric_apis.read(query));
            self.in_flight.extend(readings.map(|reading| reading.map(Finished::Metric).boxed_local()));
            let source = self.source.clone();
            let read = async move {
                let (usage, contention) =
                    futures::join!(source.read(&wanted.namespaces), source.contention(&wanted.namespaces));
                Finished::Usage(usage, contention)
            };
            // A large cluster's usage takes long to decode.
            let runtime = Handle::current();
            let read = in_background(move || runtime.block_on(read));
            self.in_flight.push(
                read.map(|read| {
                    read.unwrap_or_else(|error| {
                        Finished::Usage(Usage { failure: Some(error.to_string()), ..Usage::default() }, Vec::new())
                    })
                })
                .boxed_local(),
            );
        }
    }

    fn read_histories(&mut self) {
        let Source::Prometheus(prometheus) = &self.source else { return self.unread_histories.clear() };
        if !self.reading_history && !self.unread_histories.is_empty() {
            let targets =
                self.unread_histories.split_off(self.unread_histories.len().saturating_sub(HISTORIES_AT_ONCE));
            self.in_flight.push(history::read(prometheus.clone(), targets).map(Finished::Histories).boxed_local());
            self.reading_history = true;
        }
    }

    /// Waits for a request to end.
    pub(super) async fn finished(&mut self) -> Finished {
        match self.in_flight.next().await {
            Some(finished) => finished,
            None => pending().await,
        }
    }

    /// Tells the engine what came of a request.
    pub(super) fn take_in(&mut self, finished: Finished, engine: &mut Engine, clock: Clock) {
        let mut tell = |input| engine.handle(clock.now(), Input::Workloads(input));
        match finished {
            Finished::Usage(usage, contention) => {
                let (began, usage) = (Instant::now(), Arc::new(usage));
                tell(WorkloadInput::Contention(contention));
                engine.open_round(clock.now(), usage.clone());
                self.round = Some(Round { worked: began.elapsed(), usage });
            }
            Finished::Histories(histories) => {
                histories.into_iter().for_each(tell);
                self.reading_history = false;
            }
            Finished::Metric(answer) => {
                self.metrics.request("read_metric", matches!(answer, WorkloadInput::Metric { values: Err(_), .. }));
                tell(answer);
            }
            Finished::Request { subject, kind, news } => {
                self.queue.done(&subject);
                let failed =
                    matches!(news, Some(WorkloadInput::Failed { .. } | WorkloadInput::Scale { scale: Err(_), .. }));
                self.metrics.request(kind, failed);
                news.into_iter().for_each(tell);
            }
        }
    }

    /// Abandons every request, queued or under way, because another process now leads.
    pub(super) fn stand_down(&mut self) {
        self.in_flight.clear();
        self.round = None;
        self.metric_apis.abandon();
        self.unread_histories.clear();
        self.metrics.forget_scalers();
        (self.queue, self.started, self.reading_history, self.last_reading) = (Queue::default(), false, false, None);
    }
}
