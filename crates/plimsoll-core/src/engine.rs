//! The controllers around one model: inputs go in, actions come out.

mod action;
mod context;
mod input;
mod nodes;
mod opinion;
mod workloads;

use jiff::Timestamp;
use std::collections::VecDeque;

pub use action::{Action, Binding, Event, Reference, Scheduled, Severity, Upkeep, VolumeWrite};
pub(crate) use context::Context;
pub use input::{Input, WriteFailure};
pub use opinion::Opinion;

use crate::disruption::Budget;
use crate::model::Model;
use crate::nodes::NodeController;
use crate::object::offer::LentResources;
use crate::object::{Kind, Object, ObjectKey};
use crate::scheduling::{Attempt, Backoff, Change, Judging, Pending, Profiles, Scheduler};
use crate::workloads::Workloads;

/// Plimsoll's decisions, as a state machine. `run`, `plan` and `simulate` all drive this.
///
/// A driver passes on what it observes with [`handle`](Self::handle), calls [`tick`](Self::tick) as time passes and
/// [`schedule`](Self::schedule) whenever it can take another binding, and carries out what
/// [`poll_action`](Self::poll_action) returns. `now` must never go backwards.
#[derive(Debug)]
pub struct Engine {
    model: Model,
    scheduler: Scheduler,
    workloads: Workloads,
    nodes: Option<NodeController>,
    budget: Budget,
    outbox: Outbox,
    survives_panics: bool,
}

/// The actions that the driver has yet to take.
pub(crate) type Outbox = VecDeque<Action>;

impl Engine {
    /// An engine that knows of no objects yet.
    pub fn new(profiles: Profiles, backoff: Backoff) -> Self {
        Self {
            model: Model::new(profiles),
            scheduler: Scheduler::new(backoff),
            workloads: Workloads::default(),
            nodes: None,
            budget: Budget::default(),
            outbox: Outbox::new(),
            survives_panics: false,
        }
    }

    /// Makes a panic in workload or node scaling end only that step, so that binding goes on. The driver must then
    /// report panics itself, from a [hook](std::panic::set_hook).
    pub fn survive_panics(&mut self) {
        self.survives_panics = true;
    }

    /// Changes the names under which nodes offer their headroom. Do so before passing on any object.
    pub fn set_lent_resources(&mut self, names: LentResources) {
        self.model.cluster_mut().set_lent_resources(names);
    }

    /// The model. Clone it to ask questions of it.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The disruption budget that all the controllers draw on.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// The same, to configure, pause or restore it.
    pub fn budget_mut(&mut self) -> &mut Budget {
        self.nodes.iter_mut().for_each(NodeController::note_change);
        &mut self.budget
    }

    /// Folds one observation into the model.
    pub fn handle(&mut self, now: Timestamp, input: Input) {
        self.model.cluster_mut().advance(now);
        let (model, outbox) = (&mut self.model, &mut self.outbox);
        match input {
            Input::Apply(object) => {
                let (kind, key) = (object.kind(), object.meta().key.clone());
                self.observe(kind, key, Some(object));
            }
            Input::Remove(kind, key) => self.observe(kind, key, None),
            Input::Workloads(input) => self.with_workloads(|workloads, cx| workloads.handle(cx, input)),
            Input::Load(report) => {
                model.cluster_mut().record_load(report);
                self.scheduler.wake(model, Change::Load);
                self.nodes.iter_mut().for_each(|nodes| nodes.note_load(now));
            }
            Input::Nodes(input) => self.handle_nodes(input),
            Input::WriteFailed { pod, uid, failure } => self.scheduler.write_failed(model, outbox, &pod, &uid, failure),
        }
    }

    fn observe(&mut self, kind: Kind, key: ObjectKey, object: Option<Object>) {
        if Workloads::owns(kind) {
            return self.with_workloads(|workloads, cx| workloads.observe(cx, kind, key, object));
        }
        let sighting = self.workloads.sighting(self.model.cluster(), kind, &key);
        let newcomer =
            self.nodes.as_mut().and_then(|nodes| nodes.see(self.model.cluster(), kind, &key, object.as_ref()));
        self.scheduler.observe(&mut self.model, &mut self.outbox, kind, &key, object);
        if let Some(sighting) = sighting {
            self.with_workloads(|workloads, cx| workloads.observe_pod(cx, &key, sighting));
        }
        if let Some(newcomer) = newcomer {
            self.with_nodes(|nodes, cx| nodes.welcome(cx, newcomer));
        }
    }

    /// Acts on the deadlines that have passed.
    pub fn tick(&mut self, now: Timestamp) {
        self.model.cluster_mut().advance(now);
        self.scheduler.tick(&mut self.model, &mut self.outbox);
        self.with_nodes(NodeController::tick);
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.scheduler
            .next_deadline()
            .into_iter()
            .chain(self.nodes.as_ref().and_then(NodeController::next_deadline))
            .min()
    }

    /// Tries to place the most urgent waiting pod; `None` if no pod is due.
    pub fn schedule(&mut self, now: Timestamp) -> Option<Attempt> {
        self.schedule_timed(now, |_| ())
    }

    /// The same, for a driver with a clock. A gang's members are all judged with its first.
    pub fn schedule_timed(&mut self, now: Timestamp, mut on_judging: impl FnMut(Judging)) -> Option<Attempt> {
        self.model.cluster_mut().advance(now);
        self.scheduler.attempt(&mut self.model, &mut self.outbox, &mut on_judging)
    }

    /// The next write that the driver owes.
    pub fn poll_action(&mut self) -> Option<Action> {
        // What was spent is stored before the eviction that it paid for is sent.
        let unsaved = self.budget.take_unsaved().map(|(spender, ledger)| Action::SaveLedger(spender, ledger));
        unsaved.or_else(|| self.outbox.pop_front())
    }

    /// Makes each [`Attempt`] carry the scores of all feasible nodes, which is slow.
    pub fn keep_scores(&mut self) {
        self.scheduler.keeps_scores = true;
    }

    /// Forgets every decision that the API server has not confirmed, because another process now leads.
    pub fn stand_down(&mut self) {
        self.with_workloads(Workloads::stand_down);
        self.with_nodes(NodeController::stand_down);
        self.scheduler.stand_down(&mut self.model);
        self.outbox.clear();
    }

    /// How many pods wait, by what they wait for.
    pub fn pending(&self) -> Pending {
        self.scheduler.pending()
    }
}
