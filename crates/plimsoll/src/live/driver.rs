//! The loop of `plimsoll run`: take in what was observed, decide, write.

use futures::future::OptionFuture;
use plimsoll_api::config::RateLimit;
use plimsoll_api::kinds::Resource;
use plimsoll_api::machines::Prices;
use plimsoll_core::cluster::Cluster;
use plimsoll_core::engine::{Action, Engine, Event, Input};
use plimsoll_core::load::LoadReport;
use plimsoll_core::scheduling::Judging;
use prometheus_client::registry::Registry;
use std::pin::pin;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until, timeout};

use super::budget::{BudgetStore, Stored};
use super::clock::Clock;
use super::dry_run::{self, DryRun};
use super::label::LabelDriver;
use super::metrics::{Metrics, register};
use super::nodes::{NodeDriver, NodeSetup};
use super::poll;
use super::role::{Role, Standing};
use super::surge::SurgeWriter;
use super::watch::Watch;
use super::webhook::Webhook;
use super::workloads::WorkloadDriver;
use super::writer::Writer;
use super::{ApiServer, Candidate, Health, spawn_vital};
use crate::load::Feed;
use crate::prometheus::Prometheus;

/// Pods are decided in runs of this many, which keeps the model in the CPU's caches. It is also about the most that an
/// urgent pod can find decided ahead of it.
const RUN: usize = 128;
/// The longest that a run of slow decisions keeps watches, the lease and probes waiting.
const LONGEST_RUN: Duration = Duration::from_millis(20);
const SURVEY_PERIOD: Duration = Duration::from_millis(500);
/// How long writes that are under way may take to finish at shutdown.
const LAST_WRITES: Duration = Duration::from_secs(2);

/// What the tasks around the driver tell it.
#[allow(clippy::large_enum_variant, reason = "nearly every message is an input")]
pub(crate) enum Message {
    Input(Input),
    Event(Event),
    /// The stored disruption budget has changed.
    Budget(Stored),
    /// A watch has sent its first whole list, or a load source has had its chance to.
    Listed,
    /// A question about the cluster. It is dropped until every kind has been listed.
    Inspect(Box<dyn FnOnce(&Cluster) + Send>),
}

/// Owns the engine. Everything that decides or writes happens here, on one thread.
pub(crate) struct Driver {
    engine: Engine,
    api: ApiServer,
    health: Health,
    clock: Clock,
    role: Role,
    writer: Writer,
    workloads: Option<WorkloadDriver>,
    label: Option<LabelDriver>,
    pub(crate) webhook: Option<Webhook>,
    metrics: Metrics,
    dry_run: Option<DryRun>,
    budget: Option<BudgetStore>,
    surges: Option<SurgeWriter>,
    nodes: Option<NodeDriver>,
    /// Whether this process places pods.
    pub(crate) schedules: bool,
    inbox: mpsc::Receiver<Message>,
    sender: mpsc::Sender<Message>,
    /// How many watches have yet to send their first list.
    unlisted: usize,
    /// Load means nothing until the nodes and pods that it is about are known.
    early_load: Vec<LoadReport>,
}

impl Driver {
    pub(crate) fn new(
        mut engine: Engine,
        api: ApiServer,
        candidate: Option<Candidate>,
        rate_limit: Option<RateLimit>,
        health: Health,
        registry: &mut Registry,
    ) -> Self {
        engine.survive_panics();
        let (sender, inbox) = mpsc::channel(256);
        Self {
            metrics: Metrics::new(registry, candidate.as_ref().map(Candidate::name)),
            role: Role::new(api.clone(), candidate, &health, registry),
            writer: Writer::new(api.clone(), rate_limit, registry),
            workloads: None,
            label: None,
            webhook: None,
            clock: Clock::start(),
            dry_run: None,
            budget: None,
            surges: None,
            nodes: None,
            schedules: true,
            unlisted: 0,
            early_load: Vec::new(),
            engine,
            api,
            health,
            inbox,
            sender,
        }
    }

    /// Makes every controller's actions end in the log.
    pub(crate) fn run_dry(&mut self, registry: &mut Registry) {
        tracing::info!("this is a dry run: nothing will be changed");
        self.dry_run = Some(DryRun::new(registry));
    }

    /// Starts following a kind. Nothing is decided until every kind has been listed.
    pub(crate) fn watch(&mut self, resource: &'static Resource) {
        self.unlisted += 1;
        spawn_vital(Watch::new(self.api.clone(), resource, self.health.clone(), self.sender.clone()).run());
    }

    /// Starts publishing the bill as metrics.
    pub(crate) fn publish_bill(&self, prices: Prices, registry: &mut Registry) {
        super::bill::publish(prices, self.sender.clone(), registry);
    }

    /// Starts asking these sources for load.
    pub(crate) fn poll(&mut self, feeds: Vec<Feed>, registry: &mut Registry) {
        let up = register(
            registry,
            "plimsoll_load_source_up",
            "1 while a source gives fresh load data",
            poll::Up::default(),
        );
        for feed in feeds {
            self.unlisted += 1;
            spawn_vital(poll::run(feed, up.clone(), self.sender.clone()));
        }
    }

    /// Starts following the disruption budget that is stored in `namespace`. Until it has been read, it is paused.
    fn follow_budget(&mut self, namespace: &str, registry: &mut Registry) {
        if self.budget.is_none() {
            self.engine.budget_mut().set_paused(true);
            let (api, health) = (self.api.clone(), self.health.clone());
            self.budget = Some(BudgetStore::start(api, namespace, health, self.sender.clone(), registry));
            self.surges = self.budget.clone().map(|budget| SurgeWriter::new(self.api.clone(), budget));
        }
    }

    /// Turns node scaling on, and with it the disruption budget.
    pub(crate) fn scale_nodes(&mut self, setup: NodeSetup, registry: &mut Registry) {
        self.follow_budget(&setup.namespace, registry);
        self.engine.scale_nodes(setup.settings.clone());
        self.nodes = self.budget.clone().map(|budget| NodeDriver::new(setup, budget, self.health.clone(), registry));
    }

    /// Turns the HybridScalers on, and with them the disruption budget.
    pub(crate) fn scale_workloads(&mut self, prometheus: Option<Prometheus>, namespace: &str, registry: &mut Registry) {
        self.follow_budget(namespace, registry);
        if !self.schedules {
            self.engine.leave_placing_to_others();
        }
        let (api, health) = (self.api.clone(), self.health.clone());
        self.label = Some(LabelDriver::new(api.clone(), health.clone()));
        self.workloads =
            self.budget.clone().map(|budget| WorkloadDriver::new(api, prometheus, budget, health, registry));
    }

    /// Runs until `stop` ends, then hands the lease over.
    pub(crate) async fn run(mut self, stop: impl Future<Output = ()>) {
        let (mut stop, mut messages) = (pin!(stop), Vec::new());
        let (mut alarm, mut next_survey) = (pin!(sleep_until(Instant::now())), Instant::now());
        loop {
            let leading = self.is_leading();
            let mut next_turn = leading.then(|| self.act()).flatten();
            if next_survey <= Instant::now() {
                self.metrics.survey(&self.engine, leading);
                self.budget.iter().for_each(|budget| budget.survey(&self.engine, self.clock.now()));
                next_survey = Instant::now() + SURVEY_PERIOD;
            }
            if next_turn.take_if(|turn| *turn <= Instant::now()).is_some() {
                yield_now().await;
                next_turn = Some(Instant::now());
            }
            let wake = next_turn.map_or(next_survey, |turn| turn.min(next_survey));
            if wake != alarm.deadline() {
                alarm.as_mut().reset(wake);
            }
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = self.role.changed(self.engine.model().cluster()), if self.unlisted == 0 => {}
                Some(inputs) = OptionFuture::from(self.nodes.as_mut().map(NodeDriver::finished)) => {
                    self.take_in(inputs.into_iter().map(|input| Message::Input(Input::Nodes(input))));
                }
                failure = self.writer.finished() => self.take_in(failure.map(Message::Input)),
                Some(finished) = OptionFuture::from(self.workloads.as_mut().map(WorkloadDriver::finished)) => {
                    if let Some(workloads) = &mut self.workloads {
                        workloads.take_in(finished, &mut self.engine, self.clock);
                    }
                }
                _ = self.inbox.recv_many(&mut messages, 256) => self.take_in(messages.drain(..)),
                () = &mut alarm => {}
            }
        }
        tracing::info!("stopping");
        let _ = timeout(LAST_WRITES, self.writer.settle()).await;
        self.writer.drop_all();
        self.role.resign().await;
    }

    fn take_in(&mut self, messages: impl IntoIterator<Item = Message>) {
        let now = self.clock.now();
        for message in messages {
            match message {
                Message::Input(Input::Load(report)) if self.unlisted > 0 => {
                    self.early_load.retain(|earlier| earlier.source != report.source);
                    self.early_load.push(report);
                }
                Message::Inspect(look) if self.unlisted == 0 => look(self.engine.model().cluster()),
                Message::Inspect(_) => {}
                Message::Event(event) => self.carry_out(Action::Event(event)),
                Message::Budget(stored) => stored.restore(self.engine.budget_mut()),
                Message::Input(input) => {
                    self.label.iter_mut().for_each(|label| label.observe(&input));
                    self.webhook.iter().for_each(|webhook| webhook.observe(&input));
                    let input = match &mut self.dry_run {
                        Some(dry_run) => dry_run.observe(&mut self.engine, input),
                        None => Some(input),
                    };
                    input.into_iter().for_each(|input| self.engine.handle(now, input));
                }
                Message::Listed => {
                    self.unlisted -= 1;
                    if self.unlisted == 0 {
                        self.webhook.iter().for_each(Webhook::open);
                        self.early_load.drain(..).for_each(|report| self.engine.handle(now, Input::Load(report)));
                        let cluster = self.engine.model().cluster();
                        tracing::info!("synced {} nodes and {} pods", cluster.node_set().len(), cluster.pods().len());
                    }
                }
            }
        }
    }

    fn is_leading(&mut self) -> bool {
        if self.unlisted > 0 {
            return false;
        }
        let standing = self.role.standing(self.engine.model().cluster());
        if standing == Standing::Deposed {
            self.writer.drop_all();
            self.nodes.iter_mut().for_each(NodeDriver::drop_all);
            self.workloads.iter_mut().for_each(WorkloadDriver::stand_down);
            self.surges.iter_mut().for_each(SurgeWriter::drop_all);
            self.label.iter_mut().for_each(LabelDriver::stand_down);
            self.engine.stand_down();
        }
        standing == Standing::Leading
    }

    /// Decides and writes what is due, and returns when there is more to do.
    fn act(&mut self) -> Option<Instant> {
        self.workloads.iter_mut().for_each(|workloads| workloads.lead(&mut self.engine, self.clock));
        self.engine.tick(self.clock.now());
        let has_more = self.schedules && self.writer.wants_bindings() && self.decide();
        while let Some(action) = self.engine.poll_action() {
            self.carry_out(action);
        }
        if !self.is_leading() {
            return None;
        }
        while let Some(write) = self.engine.poll_status() {
            if self.dry_run.is_none() && (self.schedules || write.object.kind != "PodGroup") {
                self.writer.write_status(write);
            }
        }
        while let Some(write) = self.engine.poll_claim_write() {
            match &mut self.dry_run {
                Some(dry_run) => dry_run.report_claim(&write),
                None => self.writer.write_claim(write),
            }
        }
        while let Some(action) = self.engine.poll_surge() {
            match (&mut self.dry_run, &mut self.surges) {
                (Some(dry_run), _) => dry_run.report_surge(&action),
                (None, Some(surges)) => surges.carry_out(action),
                (None, None) => {}
            }
        }
        let events = self.label.as_mut().map(|label| label.send_due(self.engine.model().cluster()));
        events.into_iter().flatten().for_each(|event| self.carry_out(Action::Event(event)));
        let next_write = self.writer.send_due(self.engine.model().cluster());
        let next_look = self.workloads.as_mut().map(|workloads| workloads.send_due(&self.engine));
        let next_decision = match self.engine.next_deadline() {
            // A write that finishes gives the next turn.
            _ if !self.writer.wants_bindings() => None,
            _ if has_more => Some(Instant::now()),
            deadline => deadline.map(|deadline| self.clock.instant_of(deadline)),
        };
        let next_scan = self.nodes.as_mut().and_then(|nodes| nodes.send_due(self.engine.model().cluster()));
        next_write.into_iter().chain(next_decision).chain(next_look).chain(next_scan).min()
    }

    /// Makes one run of decisions, and returns whether it was cut short.
    fn decide(&mut self) -> bool {
        let (now, started) = (self.clock.now(), Instant::now());
        for _ in 0..RUN {
            let (mut began, mut ended) = (started, started);
            let time = |judging| *(if judging == Judging::Begins { &mut began } else { &mut ended }) = Instant::now();
            let Some(attempt) = self.engine.schedule_timed(now, time) else { return false };
            self.metrics.attempted(&attempt, ended - began);
            if ended - started > LONGEST_RUN {
                break;
            }
        }
        true
    }

    /// Every write that follows from a decision starts here.
    fn carry_out(&mut self, action: Action) {
        if let Some(dry_run) = self.dry_run.as_mut().filter(|_| !dry_run::only_reads(&action)) {
            return dry_run.report(&action);
        }
        match action {
            Action::Bind(binding) => self.writer.bind(binding, self.engine.model().cluster()),
            Action::BindVolumes { pod, writes } => self.writer.bind_volumes(pod, writes),
            Action::Preempt { preemptor, victims } => self.writer.preempt(preemptor, victims),
            Action::MarkUnscheduled { pod, why, nominated } => {
                if why.reason == "SchedulerError" {
                    self.metrics.failed(&pod);
                }
                self.writer.mark_unscheduled(pod, why, nominated);
            }
            Action::Scheduled(scheduled) => {
                self.metrics.scheduled(&scheduled);
                if self.dry_run.is_none() && scheduled.pod.node.as_ref() == Some(&scheduled.chosen) {
                    self.writer.record_binding(scheduled.pod);
                }
            }
            Action::Event(event) => self.writer.record(event),
            Action::Upkeep(upkeep) if self.schedules => self.writer.keep_up(upkeep),
            Action::Upkeep(_) => {}

            Action::Workloads(action) => {
                if let Some(workloads) = &mut self.workloads {
                    workloads.carry_out(action, &self.engine);
                }
            }

            Action::Nodes(action) => {
                if let Some(nodes) = &mut self.nodes {
                    nodes.carry_out(action);
                }
            }
            Action::SaveLedger(spender, ledger) => self.budget.iter().for_each(|it| it.save(spender, ledger.clone())),
        }
    }
}
