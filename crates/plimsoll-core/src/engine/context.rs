//! What a controller beside the scheduler gets to work on.

use std::panic::{AssertUnwindSafe, catch_unwind};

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
}

impl Context<'_> {
    /// Runs `work`, and says whether it ended without a panic. Either way the model stays fit for scheduling.
    pub(crate) fn survives(&mut self, work: impl FnOnce(&mut Self)) -> bool {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self)));
        outcome.inspect_err(|_| self.model.cluster_mut().abandon_trials()).is_ok()
    }
}
