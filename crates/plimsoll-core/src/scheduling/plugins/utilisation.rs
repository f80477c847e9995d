//! Rows of scores that follow from how full each node would be. A cold row is one vectorised pass.
//!
//! The arithmetic is in `f64`, where flooring a quotient of integers is exact while `100 × allocatable < 2^53`. Only a
//! node with over 90 TB of a scored resource can come out a point away from the integer formula.

use multiversion::multiversion;
use smallvec::SmallVec;

use crate::cluster::{Changed, Cluster, Column};
use crate::object::{CPU, EPHEMERAL_STORAGE, MEMORY};

/// A pod's request for each scored resource, which is all that its row depends on.
pub(super) type Wants = SmallVec<[i64; 4]>;

/// Adding this to a whole number below it leaves that number in the low bits. AVX2 has no 64-bit integer
/// conversions, so `as` would keep the loops from vectorising.
const TWO_TO_THE_52: f64 = (1_u64 << 52) as f64;

#[inline(always)]
fn to_float(amount: i64) -> f64 {
    f64::from_bits(amount as u64 | TWO_TO_THE_52.to_bits()) - TWO_TO_THE_52
}

/// One instruction, where `f64::min` needs three to deal with NaN.
#[inline(always)]
pub(super) fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

/// `part / whole` for a whole number, and 0 for 0 of 0. A branch around the division would not vectorise.
#[inline(always)]
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    part / if whole > 1.0 { whole } else { 1.0 }
}

/// Rounds down scores of 0 to 255. Narrowing them first packs eight lanes at a time.
#[inline(always)]
fn to_points<const N: usize>(scores: &[f64; N], points: &mut [u8; N]) {
    const TWO_TO_THE_23: f32 = (1 << 23) as f32;
    for (points, score) in points.iter_mut().zip(scores) {
        *points = (score.floor() as f32 + TWO_TO_THE_23).to_bits() as u8;
    }
}

/// One resource on every node, with the pod added.
pub(super) struct Demand<'a> {
    allocatable: &'a [i64],
    requested: &'a [i64],
    wanted: i64,
}

impl<'a> Demand<'a> {
    /// `None` for a device or the like that the pod does not ask for, which scoring leaves out.
    pub(super) fn of(
        cluster: &'a Cluster,
        resource: &str,
        wanted: i64,
        requested: impl FnOnce(&'a Column) -> &'a [i64],
    ) -> Option<Self> {
        let column = cluster.column(resource);
        (wanted > 0 || [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&resource)).then(|| Self {
            allocatable: &column.allocatable,
            requested: requested(column),
            wanted: Column::bounded(wanted),
        })
    }

    /// A resource by its real requests, whether the pod asks for it or not.
    pub(super) fn requested(column: &'a Column, wanted: i64) -> Self {
        Self { allocatable: &column.allocatable, requested: &column.requested, wanted: Column::bounded(wanted) }
    }

    /// For `N` nodes from `start`: the amount in use, which is never above the other, and the amount allocatable.
    #[inline(always)]
    pub(super) fn amounts<const N: usize>(&self, start: usize) -> impl Iterator<Item = (f64, f64)> {
        let wanted = self.wanted as f64;
        let columns = self.requested[start..start + N].iter().zip(&self.allocatable[start..start + N]);
        columns.map(move |(&requested, &all)| (lesser(to_float(requested) + wanted, to_float(all)), to_float(all)))
    }

    /// A figure for each of those nodes, from its [`Self::amounts`].
    #[inline(always)]
    pub(super) fn each<const N: usize>(&self, start: usize, figure: impl Fn(f64, f64) -> f64) -> [f64; N] {
        let mut figures = [0.0; N];
        for (slot, (used, all)) in figures.iter_mut().zip(self.amounts::<N>(start)) {
            *slot = figure(used, all);
        }
        figures
    }
}

/// A score, written once for any number of neighbouring nodes: many for a cold row, one for a repair. It is rounded down.
///
/// Several short loops over a block beat one long one, in which the processor waits on each node's chain of results.
pub(super) trait Formula {
    /// Must be `#[inline(always)]`, so that it is compiled with the vector instructions chosen at run time.
    fn block<const N: usize>(&self, start: usize) -> [f64; N];
}

/// A vectorised pass over this many nodes costs about as much as repairing one.
pub(super) const NODES_PER_REPAIR: usize = 8;

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn repair<F: Formula>(row: &mut Vec<u8>, width: usize, changed: Changed<'_>, formula: &F) {
    row.resize(width, 0);
    match changed {
        Changed::Nodes(nodes) if nodes.len() * NODES_PER_REPAIR < width => {
            for node in changed.ids(width) {
                to_points(&formula.block(node.index()), std::array::from_mut(&mut row[node.index()]));
            }
        }
        _ => {
            for (index, block) in row.as_chunks_mut::<64>().0.iter_mut().enumerate() {
                to_points(&formula.block(index * 64), block);
            }
        }
    }
}
