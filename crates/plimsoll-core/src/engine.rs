//! The controllers around one model: inputs go in, actions come out.

mod action;
mod gangs;
mod input;
mod nodes;
mod opinion;
mod rounds;
mod workloads;

use jiff::Timestamp;

pub use action::Action;
pub use input::Input;
pub use opinion::Opinion;

pub use crate::controller::WriteFailure;
pub use crate::event::{Event, Reference, Severity};
pub use crate::scheduling::claim_writes::{ClaimStep, ClaimWrite, DeviceConfig, ExtendedClaim};
pub use crate::scheduling::writes::{Binding, Scheduled, Upkeep, VolumeWrite};

use crate::controller::{Context, Outbox};
use crate::disruption::Budget;
use crate::model::Model;
use crate::moves::{Moves, SurgeAction};
use crate::nodes::{NodeAction, NodeController};
use crate::object::offer::LentResources;
use crate::object::{FinishedMember, Kind, Object, ObjectKey};
use crate::scheduling::{Attempt, Backoff, Change, Judging, Pending, Profiles, Scheduler};
use crate::workloads::Workloads;
use action::Actions;

/// Plimsoll's decisions, as a state machine. `run`, `plan` and `simulate` all drive this.
///
/// A driver passes on what it observes with [`handle`](Self::handle), calls [`tick`](Self::tick) as time passes and
/// [`schedule`](Self::schedule) whenever it can take another binding, and carries out what
/// [`poll_action`](Self::poll_action), [`poll_claim_write`](Self::poll_claim_write) and
/// [`poll_surge`](Self::poll_surge) return. `now` must never go backwards.
#[derive(Debug)]
pub struct Engine {
    shared: Shared,
    scheduler: Scheduler,
    workloads: Workloads,
    nodes: Option<NodeController>,
}

/// What every controller works on.
#[derive(Debug)]
struct Shared {
    model: Model,
    moves: Moves,
    actions: Actions,
    survives_panics: bool,
}

impl Shared {
    fn context<W>(&mut self) -> Context<'_, W>
    where
        Actions: Outbox<W>,
    {
        let Self { model, moves, actions, survives_panics } = self;
        Context { model, moves, outbox: actions, survives_panics: *survives_panics }
    }
}

impl Engine {
    /// An engine that knows of no objects yet.
    pub fn new(profiles: Profiles, backoff: Backoff) -> Self {
        let (model, moves, actions) = (Model::new(profiles), Moves::default(), Actions::default());
        let shared = Shared { model, moves, actions, survives_panics: false };
        Self { shared, scheduler: Scheduler::new(backoff), workloads: Workloads::default(), nodes: None }
    }

    /// Makes a panic in workload or node scaling end only that step, so that binding goes on. The driver must then
    /// report panics itself, from a [hook](std::panic::set_hook).
    pub fn survive_panics(&mut self) {
        self.shared.survives_panics = true;
    }

    /// Changes the names under which nodes offer their headroom. Do so before passing on any object.
    pub fn set_lent_resources(&mut self, names: LentResources) {
        self.shared.model.cluster_mut().set_lent_resources(names);
    }

    /// The model. Clone it to ask questions of it.
    pub fn model(&self) -> &Model {
        &self.shared.model
    }

    /// The disruption budget that all the controllers draw on.
    pub fn budget(&self) -> &Budget {
        &self.shared.moves.budget
    }

    /// The same, to configure, pause or restore it.
    pub fn budget_mut(&mut self) -> &mut Budget {
        self.nodes.iter_mut().for_each(NodeController::note_change);
        &mut self.shared.moves.budget
    }

    /// Folds one observation into the model.
    pub fn handle(&mut self, now: Timestamp, input: Input) {
        self.shared.model.cluster_mut().advance(now);
        match input {
            Input::Apply(object) => self.observe(object.kind(), &object.meta().key.clone(), Some(object)),
            Input::Remove(kind, key) => self.observe(kind, &key, None),
            Input::Workloads(input) => self.with_workloads(|workloads, cx| workloads.handle(cx, input)),
            Input::Load(report) => {
                self.shared.model.cluster_mut().record_load(report);
                self.scheduler.wake(&self.shared.model, Change::Load);
                self.nodes.iter_mut().for_each(|nodes| nodes.note_load(now));
            }
            Input::Nodes(input) => self.handle_nodes(input),
            Input::ClaimWriteFailed(write, failure) => {
                self.scheduler.claim_write_failed(&mut self.shared.context(), &write, failure);
            }
            Input::WriteFailed { pod, uid, failure } => {
                self.scheduler.write_failed(&mut self.shared.context(), &pod, &uid, failure);
            }
        }
        self.follow_moves();
    }

    /// Breaks an observation down into changes to one object each. A pod that has finished leaves the model, and lives
    /// on only as a member of its gang.
    fn observe(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) {
        let known = (kind == Kind::Pod).then(|| self.shared.model.cluster().pod(key)).flatten();
        match object {
            _ if Workloads::owns(kind) => self.with_workloads(|it, cx| it.observe(cx, kind, key.clone(), object)),
            Some(Object::Pod(pod)) => {
                // After a relist, a deletion and a creation under the same name arrive as one change.
                if known.is_some_and(|known| known.meta.uid != pod.meta.uid || pod.is_finished()) {
                    self.apply(Kind::Pod, key, None);
                }
                match pod.is_finished() {
                    true => self.apply(Kind::FinishedMember, key, FinishedMember::of(&pod).map(Object::from)),
                    false => {
                        let pod = self.shared.model.cluster().with_group_priority(&pod).unwrap_or(pod);
                        self.apply(Kind::Pod, key, Some(pod.into()));
                    }
                }
            }
            None if kind == Kind::Pod && known.is_none() => self.apply(Kind::FinishedMember, key, None),
            object => {
                self.apply(kind, key, object);
                self.follow_group_priority(kind, key);
            }
        }
    }

    /// Applies a change to the model once, and tells each controller.
    fn apply(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) {
        let Some(update) = self.shared.model.cluster_mut().update(kind, key, object) else { return };
        self.shared.moves.observe(&mut self.shared.model, &update);
        self.scheduler.observe(&mut self.shared.context(), &update);
        self.with_workloads(|workloads, cx| workloads.follow(cx, &update));
        self.with_nodes(|nodes, cx| nodes.observe(cx, &update));
    }

    /// Passes on what the moves have for the scheduler and for the driver.
    fn follow_moves(&mut self) {
        self.scheduler.follow_claims(&mut self.shared.context());
        self.scheduler.take_notices(&mut self.shared.context());
        self.shared.moves.take_steps().into_iter().for_each(|step| self.shared.actions.take(step));
    }

    /// Acts on the deadlines that have passed.
    pub fn tick(&mut self, now: Timestamp) {
        self.shared.model.cluster_mut().advance(now);
        // A gang may extend its reservations before they expire.
        self.scheduler.review_gangs(&mut self.shared.context());
        self.shared.context::<NodeAction>().survives(|cx| cx.moves.tick(cx.model));
        self.with_nodes(NodeController::tick);
        self.follow_moves();
        self.scheduler.tick(&mut self.shared.context());
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let nodes = self.nodes.as_ref().and_then(NodeController::next_deadline);
        [self.scheduler.next_deadline(), self.shared.moves.next_deadline(), nodes].into_iter().flatten().min()
    }

    /// Tries to place the most urgent waiting pod; `None` if no pod is due.
    pub fn schedule(&mut self, now: Timestamp) -> Option<Attempt> {
        self.schedule_timed(now, |_| ())
    }

    /// The same, for a driver with a clock. A gang's members are all judged with its first.
    pub fn schedule_timed(&mut self, now: Timestamp, mut on_judging: impl FnMut(Judging)) -> Option<Attempt> {
        self.shared.model.cluster_mut().advance(now);
        let attempt = self.scheduler.attempt(&mut self.shared.context(), &mut on_judging);
        self.follow_moves();
        attempt
    }

    /// The next write that the driver owes.
    pub fn poll_action(&mut self) -> Option<Action> {
        // What was spent is stored before the eviction that it paid for is sent.
        let unsaved =
            self.shared.moves.budget.take_unsaved().map(|(spender, ledger)| Action::SaveLedger(spender, ledger));
        unsaved.or_else(|| self.shared.actions.queue.pop_front())
    }

    /// The next write to a resource claim.
    pub fn poll_claim_write(&mut self) -> Option<ClaimWrite> {
        self.scheduler.poll_claim_write()
    }

    /// The next write for a pod that is replaced before it is evicted. Ask once [`Self::poll_action`] has no more.
    pub fn poll_surge(&mut self) -> Option<SurgeAction> {
        self.shared.actions.surges.pop_front()
    }

    /// Says that the cluster has Karpenter, which the engine otherwise learns only from its first node.
    pub fn run_beside_karpenter(&mut self) {
        self.scheduler.is_beside_karpenter = true;
    }

    /// Makes each [`Attempt`] carry the scores of all feasible nodes, which is slow.
    pub fn keep_scores(&mut self) {
        self.scheduler.keeps_scores = true;
    }

    /// Forgets every decision that the API server has not confirmed, because another process now leads.
    pub fn stand_down(&mut self) {
        self.with_workloads(Workloads::stand_down);
        self.nodes.iter_mut().for_each(NodeController::stand_down);
        self.shared.moves.stand_down(self.shared.model.cluster_mut());
        self.scheduler.stand_down(&mut self.shared.context());
        self.shared.actions = Actions::default();
    }

    /// How many pods wait, by what they wait for.
    pub fn pending(&self) -> Pending {
        self.scheduler.pending()
    }
}
