//! TargetLoadPacking: fills nodes up to a target of measured CPU use, then spreads.

use super::measured::Measured;
use super::utilisation::{self, Formula};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod};
use crate::load::{History, LoadSource};
use crate::object::{Container, Node, PodSpec};
use crate::scheduling::{Plugin, Point, Scores};
use crate::units::Millicores;

/// Scores a node by how close the pod would bring it to the target.
#[derive(Clone, Debug)]
pub struct TargetLoadPacking {
    target: f64,
    guess: Guess,
    /// Each node's use and capacity in millicores. A capacity of 0 stands for a node without a reading.
    measured: Measured<f64, 2, u64, Vec<u8>>,
}

/// How a pod's CPU use is predicted from its spec.
#[derive(Clone, Copy, Debug)]
struct Guess {
    default_request: Millicores,
    request_multiplier: f64,
}

impl TargetLoadPacking {
    /// Aims at a percentage from 1 to 100. A container is expected to use its limit, or else its request times the
    /// multiplier, or else the default request.
    pub fn new(source: LoadSource, target: u8, default_request: Millicores, request_multiplier: f64) -> Self {
        let guess = Guess { default_request, request_multiplier };
        Self { target: target.clamp(1, 100).into(), guess, measured: Measured::new(source, [0.0; 2]) }
    }
}

impl Guess {
    fn millicores(self, spec: &PodSpec) -> f64 {
        let of_container =
            |container: &Container| match (container.resources.limits.cpu(), container.resources.requests.cpu()) {
                (Some(limit), _) => limit.0 as f64,
                (None, Some(request)) => (request.0 as f64 * self.request_multiplier).round(),
                (None, None) => self.default_request.0 as f64,
            };
        spec.running_containers().map(of_container).sum::<f64>() + spec.overhead.cpu().unwrap_or_default().0 as f64
    }
}

struct Closeness<'a> {
    nodes: [&'a [f64]; 2],
    pod: f64,
    target: f64,
}

impl Formula for Closeness<'_> {
    #[inline(always)]
    fn block<const N: usize>(&self, start: usize) -> [f64; N] {
        let (mut points, target) = ([0.0; N], self.target);
        let [used, capacity] = [&self.nodes[0][start..start + N], &self.nodes[1][start..start + N]];
        for ((percent, used), capacity) in points.iter_mut().zip(used).zip(capacity) {
            *percent = 100.0 * (used + self.pod) / capacity;
        }
        for points in &mut points {
            let used = *points;
            let (slope, run, base) = if used <= target {
                ((100.0 - target) * used, target, target)
            } else {
                (target * (100.0 - used), 100.0 - target, 0.0)
            };
            // Without a capacity `used` is infinite or NaN, and fails this test too.
            *points = if used <= 100.0 { slope / run + base + 0.5 } else { 0.0 };
        }
        points
    }
}

impl Plugin for TargetLoadPacking {
    fn name(&self) -> &'static str {
        "TargetLoadPacking"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Score]
    }

    fn load_source(&self) -> Option<&LoadSource> {
        Some(&self.measured.source)
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, _: &NodeSet, scores: &mut Scores) {
        let (guess, target, pod) = (self.guess, self.target, self.guess.millicores(&pod.spec));
        let entry = |history: &History, id: NodeId, node: &Node| {
            let (reading, capacity) = (history.node(node.name())?, node.capacity.cpu.0 as f64);
            let recent: f64 = reading.recent(cluster, id).map(|pod| guess.millicores(&pod.spec)).sum();
            Some([reading.shares.cpu.level?.max(0.0) / 100.0 * capacity + recent, capacity])
        };
        let row = self.measured.row(cluster, &pod.to_bits(), entry, |row, changed, nodes| {
            utilisation::repair(row, cluster.width(), changed, &Closeness { nodes, pod, target });
        });
        scores.add_row(row.map_or(&[], Vec::as_slice));
    }
}
