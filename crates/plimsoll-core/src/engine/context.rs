//! What a controller beside the scheduler gets to work on.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::Outbox;
use crate::disruption::Budget;
use crate::model::Model;
use crate::scheduling::Scheduler;

/// The parts of the engine that the workload and node controllers share.
pub(crate) struct Context<'a> {
    pub(crate) model: &'a mut Model,
    pub(crate) scheduler: &'a mut Scheduler,
    pub(crate) budget: &'a mut Budget,
    pub(crate) outbox: &'a mut Outbox,
    /// See [`Engine::survive_panics`](super::Engine::survive_panics).
    pub(super) survives_panics: bool,
}

impl Context<'_> {
    /// Runs `work`, and says whether it ended without a panic. Either way the model stays fit for scheduling.
    pub(crate) fn survives(&mut self, work: impl FnOnce(&mut Self)) -> bool {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(self))) else { return true };
        self.model.cluster_mut().abandon_trials();
        if self.survives_panics { false } else { resume_unwind(panic) }
    }
}
