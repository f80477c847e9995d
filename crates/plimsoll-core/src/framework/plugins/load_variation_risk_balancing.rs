//! LoadVariationRiskBalancing: prefers nodes whose mean load plus its variability is low.

use super::formula::{self, Formula};
use super::measured::Measured;
use super::precision::{Precision, Series, lesser};
use crate::cluster::{Cluster, History, NodeId, NodeSet, SizedPod};
use crate::framework::{Plugin, Point, Scores};
use crate::load::{LoadSource, Percentages};
use crate::object::Node;

/// Scores a node by the riskier of its CPU and its memory.
#[derive(Clone, Debug)]
pub struct LoadVariationRiskBalancing {
    margin: f64,
    sensitivity: f64,
    measured: Measured<f64, 6, [i64; 2], Vec<u8>>,
}

/// One resource of one node.
#[derive(Clone, Copy, Debug)]
struct Risk {
    /// The mean use, with the requests of the pods that it does not show yet.
    used: f64,
    allocatable: f64,
    sigma: f64,
}

impl Risk {
    /// Leaves the score to the other resource.
    const NONE: Self = Self { used: 0.0, allocatable: f64::INFINITY, sigma: 0.0 };
}

/// The greatest risk, which scores 0.
impl Default for Risk {
    fn default() -> Self {
        Self { used: 1.0, allocatable: 1.0, sigma: 1.0 }
    }
}

fn figures([cpu, memory]: [Risk; 2]) -> [f64; 6] {
    [cpu.used, cpu.allocatable, cpu.sigma, memory.used, memory.allocatable, memory.sigma]
}

impl LoadVariationRiskBalancing {
    /// Takes the `sensitivity`-th root of the deviation, and multiplies that by `margin`. Neither may be negative.
    pub fn new(source: LoadSource, margin: f64, sensitivity: f64) -> Self {
        Self { margin, sensitivity: sensitivity.abs(), measured: Measured::new(source, figures([Risk::default(); 2])) }
    }
}

struct Safety<'a> {
    /// The columns of [`figures`].
    nodes: [Series<'a, f64>; 6],
    requests: [f64; 2],
}

impl Formula for Safety<'_> {
    #[inline(always)]
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N] {
        let mut safety = [P::infinity(); N];
        for (&[used, allocatable, sigma], request) in self.nodes.as_chunks().0.iter().zip(self.requests) {
            let figures =
                used.block::<P, N>(start).zip(allocatable.block::<P, N>(start)).zip(sigma.block::<P, N>(start));
            for (safety, ((used, allocatable), sigma)) in safety.iter_mut().zip(figures) {
                let mu = lesser((used + P::of(request)) / allocatable, P::one());
                *safety = lesser((P::one() - (mu + sigma) / P::of(2.0)) * P::of(100.0), *safety);
            }
        }
        for points in &mut safety {
            *points = (*points + P::of(0.5)).rounded_down();
        }
        safety
    }
}

impl Plugin for LoadVariationRiskBalancing {
    fn name(&self) -> &'static str {
        "LoadVariationRiskBalancing"
    }

    fn points(&self) -> &'static [Point] {
        &[Point::Score]
    }

    fn load_source(&self) -> Option<&LoadSource> {
        Some(&self.measured.source)
    }

    fn score(&mut self, cluster: &Cluster, pod: &SizedPod, _: &NodeSet, scores: &mut Scores) {
        let (margin, sensitivity) = (self.margin, self.sensitivity);
        let risk = |load: Percentages, allocatable: i64, recent: f64| {
            let allocatable = allocatable as f64;
            let amount = |percent: Option<f64>| (percent.unwrap_or(0.0) * allocatable / 100.0).clamp(0.0, allocatable);
            match load {
                _ if load == Percentages::default() => Risk::NONE,
                _ if allocatable <= 0.0 => Risk::default(),
                Percentages { average, latest, deviation, .. } => {
                    let sigma = ((amount(deviation) / allocatable).powf(1.0 / sensitivity) * margin).clamp(0.0, 1.0);
                    Risk { used: amount(average.or(latest)) + recent, allocatable, sigma }
                }
            }
        };
        let entry = |history: &History, id: NodeId, node: &Node| {
            let reading = history.node(node.name()).filter(|reading| reading.shares != Default::default())?;
            let (cpu, memory) = reading.recent(cluster, id).fold((0.0, 0.0), |(cpu, memory), pod| {
                (cpu + pod.requests().cpu.0 as f64, memory + pod.requests().memory.0 as f64)
            });
            let (shares, room) = (reading.shares, &node.allocatable);
            Some(figures([risk(shares.cpu, room.cpu.0, cpu), risk(shares.memory, room.memory.0, memory)]))
        };
        let requests = [pod.requests().cpu.0, pod.requests().memory.0];
        let row = self.measured.row(cluster, &requests, entry, |row, changed, nodes| {
            let formula = Safety { nodes, requests: requests.map(|amount| amount as f64) };
            formula::repair(row, cluster.width(), changed, &formula);
        });
        scores.add_row(row.map_or(&[], Vec::as_slice));
    }
}
