//! Cluster Autoscaler 1.34, with its default flags.
//!
//! Like the real one, it keeps its own copy of the cluster and judges it with the stock plugins.

mod scale_down;
mod scale_up;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::Input;
use plimsoll_core::model::Model;
use plimsoll_core::scheduling::Profiles;

use self::scale_down::ScaleDown;
use self::scale_up::{Progress, ScaleUp};
use super::mirror::mirror;
use crate::cluster::Cluster;

const SCAN_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct ClusterAutoscaler {
    model: Model,
    up: ScaleUp,
    /// The static stack never returns a node.
    down: Option<ScaleDown>,
    /// Whether a pod or node has changed since the last scan. If not, that scan's findings stand.
    changed: bool,
    verdict: Progress,
    next_scan: Option<Timestamp>,
}

impl ClusterAutoscaler {
    pub(super) fn new(groups: usize, scale_down_below: Option<f64>) -> Self {
        Self {
            model: Model::new(Profiles::new(Vec::new())),
            up: ScaleUp::new(groups),
            down: scale_down_below.map(ScaleDown::new),
            changed: true,
            verdict: Progress::Idle,
            next_scan: None,
        }
    }

    pub(super) fn observe(&mut self, change: &Input) {
        self.changed |= mirror(&mut self.model, change);
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.next_scan
    }

    /// Scans if it is time to, and says whether it was.
    pub(super) fn step(&mut self, cluster: &mut Cluster<'_>) -> bool {
        if self.next_scan.is_some_and(|next| cluster.now < next) {
            return false;
        }
        self.next_scan = Some(cluster.now + SCAN_INTERVAL);
        self.model.cluster_mut().advance(cluster.now);
        let changed = std::mem::take(&mut self.changed);
        if changed || matches!(self.verdict, Progress::Ordered | Progress::Retry) {
            self.verdict = self.up.scan(&mut self.model, cluster);
        }
        if let Some(down) = &mut self.down {
            down.finish_removals(cluster);
            // A scan that buys ends there, and none removes a node while pods that have room still wait.
            if self.verdict == Progress::Ordered {
                down.pause_after_purchase(cluster.now);
                self.changed |= changed;
            } else {
                down.scan(&mut self.model, cluster, changed, self.verdict != Progress::Absorbing);
            }
        }
        true
    }
}
