//! TargetLoadPacking: fills nodes up to a target of measured CPU use, then spreads.

use super::formula::{self, Formula};
use super::measured::Measured;
use super::precision::{DOUBT, Precision, Series};
use crate::cluster::{Cluster, History, NodeId, NodeSet, SizedPod};
use crate::framework::{Plugin, Point, Scores};
use crate::load::LoadSource;
use crate::object::{Container, Node, PodSpec};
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
    nodes: [Series<'a, f64>; 2],
    pod: f64,
    target: f64,
}

impl Formula for Closeness<'_> {
    #[inline(always)]
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N] {
        let (mut points, target, full) = ([P::zero(); N], P::of(self.target), P::of(100.0));
        let figures = self.nodes[0].block::<P, N>(start).zip(self.nodes[1].block::<P, N>(start));
        for (percent, (used, capacity)) in points.iter_mut().zip(figures) {
            *percent = full * (used + P::of(self.pod)) / capacity;
        }
        for points in &mut points {
            let used = *points;
            let (slope, run, base) = if used <= target {
                ((full - target) * used, target, target)
            } else {
                (target * (full - used), full - target, P::zero())
            };
            // Without a capacity `used` is infinite or NaN, and fails this test too.
            let score = if used <= full { (slope / run + base + P::of(0.5)).rounded_down() } else { P::zero() };
            *points = if used.is_too_close_to(target) { P::of(DOUBT) } else { score };
        }
        points
    }

    /// Above a high target the score falls so steeply that it magnifies any error.
    fn can_be_estimated(&self) -> bool {
        self.target <= 90.0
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
            formula::repair(row, cluster.width(), changed, &Closeness { nodes, pod, target });
        });
        scores.add_row(row.map_or(&[], Vec::as_slice));
    }
}
