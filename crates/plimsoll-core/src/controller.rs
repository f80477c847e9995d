//! What a controller gets to work on.

use jiff::Timestamp;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::cluster::Cluster;
use crate::event::Event;
use crate::model::Model;
use crate::moves::Moves;

/// Takes a controller's writes, of type `W`, and its events, and keeps them in order for the driver.
pub(crate) trait Outbox<W> {
    fn ask(&mut self, write: W);
    fn tell(&mut self, event: Event);
    /// Grows with each write or event.
    fn queued(&self) -> usize;
}

/// The parts of the engine that the controllers share.
pub(crate) struct Context<'a, W> {
    pub model: &'a mut Model,
    pub moves: &'a mut Moves,
    pub outbox: &'a mut dyn Outbox<W>,
    /// See [`Engine::survive_panics`](crate::engine::Engine::survive_panics).
    pub survives_panics: bool,
}

impl<W> Context<'_, W> {
    pub(crate) fn cluster(&self) -> &Cluster {
        self.model.cluster()
    }

    pub(crate) fn time(&self) -> Timestamp {
        self.cluster().now()
    }

    /// Runs `work`, and says whether it ended without a panic. Either way the model stays fit for scheduling.
    pub(crate) fn survives(&mut self, work: impl FnOnce(&mut Self)) -> bool {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(self))) else { return true };
        self.model.cluster_mut().abandon_trials();
        if self.survives_panics { false } else { resume_unwind(panic) }
    }
}

/// What is known of a write that did not plainly succeed.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum WriteFailure {
    /// It certainly had no effect.
    Refused(String),
    /// It may have taken effect, or may yet: the reply was lost, or it said that the pod is already bound or gone.
    Unknown(String),
}
