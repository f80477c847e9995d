//! The common case as one vectorised pass: a Guaranteed pod of one container that asks for CPU and memory alone.
//!
//! It gives the same answers as [`crate::numa`], which visits one node at a time.

use super::super::formula::{self, Formula};
use super::super::precision::{DOUBT, Precision, Series, greater, lesser};
use super::View;
use crate::cluster::{Changed, NodeId, NodeSet};
use crate::numa::{ZoneRequest, ZoneStrategy, weight_of};
use crate::object::{CPU, MEMORY, Name, Zone};

/// Marks a node on which no zone has room. Points stay below it.
const MISFIT: u8 = 128;
/// Up to these, floating point is exact: `f64` for bytes, and `f32`, which has twice the lanes, for the rest.
const MOST_BYTES: i64 = 1 << 45;
const MOST_MILLICORES: i64 = 1 << 23;
const MOST_WEIGHT: i64 = 1 << 12;
/// The score of a resource of which a zone has too little.
const LACKING: f32 = -1.0;

/// What is free in the first zone of every node, in the second, and so on.
#[derive(Clone, Debug, Default)]
pub(super) struct Planes {
    planes: Vec<Plane>,
    /// The nodes that the planes describe.
    pub(super) plain: NodeSet,
    /// Those of them that align a pod as a whole.
    pub(super) pod_scope: NodeSet,
    /// The other nodes that have a topology.
    pub(super) irregular: NodeSet,
}

/// A zone that does not exist has nothing free.
#[derive(Clone, Debug, Default)]
struct Plane {
    millicores: Vec<f32>,
    /// The same, rounded up, which is what is scored.
    cores: Vec<f32>,
    bytes: Vec<f64>,
    rough_bytes: Vec<f32>,
}

impl Planes {
    pub(super) fn set(&mut self, width: usize, id: NodeId, view: Option<&View>) {
        let is_small =
            |zone: &Zone| zone.available(CPU) <= Some(MOST_MILLICORES) && zone.available(MEMORY) <= Some(MOST_BYTES);
        let zones = view.and_then(|view| match view.outcomes.as_slice() {
            [zones] if view.topology.single_numa_node && zones.iter().all(is_small) => Some(zones.as_slice()),
            _ => None,
        });
        self.plain.set(id, zones.is_some());
        self.pod_scope.set(id, view.is_some_and(|view| view.topology.pod_scope));
        self.irregular.set(id, view.is_some() && zones.is_none());
        let zones = zones.unwrap_or_default();
        self.planes.resize(self.planes.len().max(zones.len()), Plane::default());
        for (slot, plane) in self.planes.iter_mut().enumerate() {
            let free = |resource| zones.get(slot).and_then(|zone| zone.available(resource)).unwrap_or(0);
            plane.millicores.resize(width, 0.0);
            plane.cores.resize(width, 0.0);
            plane.bytes.resize(width, 0.0);
            plane.rough_bytes.resize(width, 0.0);
            plane.millicores[id.index()] = free(CPU) as f32;
            plane.cores[id.index()] = whole_cores(free(CPU));
            plane.bytes[id.index()] = free(MEMORY) as f64;
            plane.rough_bytes[id.index()] = free(MEMORY) as f32;
        }
    }

    /// Fills in the points of all but the irregular nodes, and returns the plain ones that cannot align the pod.
    /// `None` if this is not the common case.
    pub(super) fn judge(
        &self,
        (strategy, weights): (ZoneStrategy, &[(Name, i64)]),
        demand: &ZoneRequest,
        points: &mut Vec<u8>,
    ) -> Option<NodeSet> {
        let (requests, width) = (demand.as_cpu_and_memory()?, points.len());
        let weights = [CPU, MEMORY].map(|resource| weight_of(weights, resource));
        let is_by_share = matches!(strategy, ZoneStrategy::LeastAllocated | ZoneStrategy::MostAllocated);
        if !is_by_share || weights.iter().any(|&weight| weight > MOST_WEIGHT) {
            return None;
        }
        let formula = Shares {
            planes: &self.planes,
            millicores: requests.cpu.0 as f32,
            cores: whole_cores(requests.cpu.0),
            bytes: requests.memory.0 as f64,
            weights: weights.map(|weight| weight as f32),
            counts_what_is_left: strategy == ZoneStrategy::LeastAllocated,
        };
        formula::repair(points, width, Changed::All, &formula);
        let mut misfits = NodeSet::default();
        take_marks(points, misfits.words_mut(width));
        Some(misfits.and(&self.plain))
    }
}

/// Moves each node's [`MISFIT`] mark from its points to its bit of a set.
fn take_marks(points: &mut [u8], words: &mut [usize]) {
    const MARKS: u64 = u64::from_le_bytes([MISFIT; 8]);
    /// Multiplying by this gathers the top bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    for (word, block) in words.iter_mut().zip(points.as_chunks_mut::<{ NodeSet::WORD }>().0) {
        for (index, eight) in block.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let bytes = u64::from_le_bytes(*eight);
            *word |= (((bytes & MARKS).wrapping_mul(GATHER) >> 56) as usize) << (8 * index);
            *eight = (bytes & !MARKS).to_le_bytes();
        }
    }
}

fn whole_cores(millicores: i64) -> f32 {
    (millicores as f64 / 1000.0).ceil() as f32
}

struct Shares<'a> {
    planes: &'a [Plane],
    millicores: f32,
    cores: f32,
    bytes: f64,
    weights: [f32; 2],
    counts_what_is_left: bool,
}

impl Formula for Shares<'_> {
    #[inline(always)]
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N] {
        let ([cpu_weight, memory_weight], total_weight) = (self.weights, self.weights[0] + self.weights[1]);
        let (mut lowest, mut misfit, mut doubt) = ([f32::INFINITY; N], [f32::from(MISFIT); N], [0.0; N]);
        for plane in self.planes {
            let (cpu, memory) = (self.cpu_scores::<N>(plane, start), self.memory_scores::<P, N>(plane, start));
            for lane in 0..N {
                let sum = greater(cpu[lane], 0.0) * cpu_weight + greater(memory[lane], 0.0) * memory_weight;
                // Dividing by the weights keeps the order, so it is done once, below.
                lowest[lane] = lesser(if sum >= total_weight { sum } else { f32::INFINITY }, lowest[lane]);
                // Written as a choice, either would become a masked store, which is slow on AMD's processors.
                misfit[lane] *= if (cpu[lane] == LACKING) | (memory[lane] == LACKING) { 1.0 } else { 0.0 };
                doubt[lane] += if memory[lane].is_in_doubt() { DOUBT as f32 } else { 0.0 };
            }
        }
        let mut points = [P::zero(); N];
        for (lane, points) in points.iter_mut().enumerate() {
            let score = if lowest[lane] < f32::INFINITY { (lowest[lane] / total_weight).floor() } else { 0.0 };
            *points = P::of((doubt[lane] + misfit[lane] + score).into());
        }
        points
    }
}

impl Shares<'_> {
    #[inline(always)]
    fn cpu_scores<const N: usize>(&self, plane: &Plane, start: usize) -> [f32; N] {
        let mut scores = [0.0; N];
        let free = plane.millicores[start..][..N].iter().zip(&plane.cores[start..][..N]);
        for (score, (&millicores, &cores)) in scores.iter_mut().zip(free) {
            let part = if self.counts_what_is_left { cores - self.cores } else { self.cores };
            *score = if millicores >= self.millicores { (part * 100.0 / cores).floor() } else { LACKING };
        }
        scores
    }

    #[inline(always)]
    fn memory_scores<P: Precision, const N: usize>(&self, plane: &Plane, start: usize) -> [f32; N] {
        let (mut scores, wanted) = ([0.0; N], P::of(self.bytes));
        let free = Series { exact: &plane.bytes, rough: &plane.rough_bytes }.block::<P, N>(start);
        for (score, bytes) in scores.iter_mut().zip(free) {
            let part = if self.counts_what_is_left { bytes - wanted } else { wanted };
            // A near miss is 0 or 100 per cent, and so in doubt as well.
            let percent = (part * P::of(100.0) / bytes).rounded_down();
            *score = if (bytes >= wanted) | percent.is_in_doubt() { percent } else { P::of(LACKING.into()) }.narrow();
        }
        scores
    }
}
