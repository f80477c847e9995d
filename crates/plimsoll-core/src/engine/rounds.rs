//! A round of the HybridScalers in steps, for a driver that has pods to place meanwhile.

use jiff::Timestamp;
use std::sync::Arc;

use super::Engine;
use crate::workloads::Usage;

impl Engine {
    /// As [`WorkloadInput::Usage`](crate::workloads::WorkloadInput::Usage), but the work is left to
    /// [`Self::continue_round`]. A large cluster's usage takes long to free, which a driver that shares it can do elsewhere.
    pub fn open_round(&mut self, now: Timestamp, usage: Arc<Usage>) {
        self.shared.model.cluster_mut().advance(now);
        self.with_workloads(|workloads, cx| workloads.open_round(cx, usage));
    }

    /// Takes one small step of the open round, and says whether the round is still open.
    pub fn continue_round(&mut self, now: Timestamp) -> bool {
        self.shared.model.cluster_mut().advance(now);
        let mut is_open = false;
        self.with_workloads(|workloads, cx| is_open = workloads.continue_round(cx));
        self.follow_moves();
        is_open
    }
}
