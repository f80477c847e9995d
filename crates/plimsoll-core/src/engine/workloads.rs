//! Where the workload controller meets the rest of the engine.

use std::sync::Arc;

use super::Engine;
use crate::cluster::SizedPod;
use crate::object::ObjectKey;
use crate::workloads::{Context, ScalerStatus, UsageWanted, Workloads};

impl Engine {
    /// Says that another process places the pods, so none can be held back until it has its size.
    pub fn leave_placing_to_others(&mut self) {
        self.workloads.placed_elsewhere = true;
    }

    /// What to measure for the HybridScalers; `None` if there are none.
    pub fn usage_wanted(&self) -> Option<UsageWanted> {
        self.workloads.usage_wanted()
    }

    /// Each HybridScaler's status, as last stored or sent to be.
    pub fn scaler_statuses(&self) -> impl Iterator<Item = (&ObjectKey, &ScalerStatus)> {
        self.workloads.statuses()
    }

    /// The pods that have to move to get their size and have nowhere to go, as their replacements would be.
    pub fn outgrown_pods(&self) -> impl Iterator<Item = &Arc<SizedPod>> {
        self.workloads.lacking_room()
    }

    pub(super) fn with_workloads(&mut self, work: impl FnOnce(&mut Workloads, &mut Context)) {
        let Self { model, scheduler, budget, outbox, workloads, .. } = self;
        Context { model, scheduler, budget, outbox }.survives(|cx| work(workloads, cx));
    }
}
