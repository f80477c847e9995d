//! The common case as one vectorised pass: a Guaranteed pod of one container that asks for CPU and memory alone.
//!
//! It gives the same answers as [`crate::numa`], which visits one node at a time.

use super::super::utilisation::{self, Formula};
use super::View;
use crate::cluster::{Changed, NodeId, NodeSet};
use crate::numa::{Demand, ZoneStrategy, weight_of};
use crate::object::{CPU, MEMORY, Name, Zone};

/// Marks a node on which no zone has room. Points stay below it.
const MISFIT: u8 = 128;
/// Up to these, floating point is exact.
const MOST_AMOUNT: i64 = 1 << 45;
const MOST_WEIGHT: i64 = 1 << 30;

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
    millicores: Vec<f64>,
    /// The same, rounded up, which is what is scored.
    cores: Vec<f64>,
    bytes: Vec<f64>,
}

impl Planes {
    pub(super) fn set(&mut self, width: usize, id: NodeId, view: Option<&View>) {
        let is_small = |zone: &Zone| zone.available(CPU).max(zone.available(MEMORY)) <= Some(MOST_AMOUNT);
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
            for (column, resource) in [(&mut plane.millicores, CPU), (&mut plane.bytes, MEMORY)] {
                column.resize(width, 0.0);
                column[id.index()] = zones.get(slot).and_then(|zone| zone.available(resource)).unwrap_or(0) as f64;
            }
            plane.cores.resize(width, 0.0);
            plane.cores[id.index()] = (plane.millicores[id.index()] / 1000.0).ceil();
        }
    }

    /// Fills in the points of all but the irregular nodes, and returns the plain ones that cannot align the pod.
    /// `None` if this is not the common case.
    pub(super) fn judge(
        &self,
        (strategy, weights): (ZoneStrategy, &[(Name, i64)]),
        demand: &Demand,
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
            requests: [requests.cpu.0 as f64, requests.memory.0 as f64],
            weights: weights.map(|weight| weight as f64),
            counts_what_is_left: strategy == ZoneStrategy::LeastAllocated,
        };
        utilisation::repair(points, width, Changed::All, &formula);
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

struct Shares<'a> {
    planes: &'a [Plane],
    requests: [f64; 2],
    weights: [f64; 2],
    counts_what_is_left: bool,
}

impl Formula for Shares<'_> {
    #[inline(always)]
    fn block<const N: usize>(&self, start: usize) -> [f64; N] {
        let ([millicores, bytes], [cpu_weight, memory_weight]) = (self.requests, self.weights);
        let (cores, total_weight) = ((millicores / 1000.0).ceil(), cpu_weight + memory_weight);
        let (mut lowest, mut misfit) = ([f64::INFINITY; N], [f64::from(MISFIT); N]);
        for plane in self.planes {
            let [free_millicores, free_cores, free_bytes] =
                [&plane.millicores[start..][..N], &plane.cores[start..][..N], &plane.bytes[start..][..N]];
            let (cpu, memory) = (self.percents::<N>(cores, free_cores), self.percents::<N>(bytes, free_bytes));
            for lane in 0..N {
                let (has_cpu, has_memory) = (free_millicores[lane] >= millicores, free_bytes[lane] >= bytes);
                let sum = if has_cpu { cpu[lane] * cpu_weight } else { 0.0 }
                    + if has_memory { memory[lane] * memory_weight } else { 0.0 };
                // Dividing by the weights keeps the order, so it is done once, below.
                lowest[lane] = lowest[lane].min(if sum >= total_weight { sum } else { f64::INFINITY });
                // Written as a choice, either would become a masked store, which is slow on AMD's processors.
                misfit[lane] *= if has_cpu & has_memory { 0.0 } else { 1.0 };
            }
        }
        for (points, &lowest) in misfit.iter_mut().zip(&lowest) {
            *points += if lowest < f64::INFINITY { lowest / total_weight } else { 0.0 };
        }
        misfit
    }
}

impl Shares<'_> {
    #[inline(always)]
    fn percents<const N: usize>(&self, request: f64, free: &[f64]) -> [f64; N] {
        let mut percents = [0.0; N];
        for (percent, free) in percents.iter_mut().zip(free) {
            *percent = ((if self.counts_what_is_left { free - request } else { request }) * 100.0 / free).floor();
        }
        percents
    }
}
