//! Rows of scores that are arithmetic on each node's figures. A cold row is one vectorised pass.

use memchr::memchr;
use multiversion::multiversion;

use super::precision::{Precision, lesser};
use crate::cluster::Changed;

/// A score, written once for either precision and any number of neighbouring nodes: many for a cold row, one for a repair.
///
/// Several short loops over a block beat one long one, in which the processor waits on each node's chain of results.
pub(super) trait Formula {
    /// Points from 0 to 254, whose fraction is dropped. Any that may be a little off must be
    /// [rounded down](Precision::rounded_down) here.
    ///
    /// Must be `#[inline(always)]`, so that it is compiled with the vector instructions chosen at run time.
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N];

    /// Whether single precision is quicker, and stays within its tolerance.
    fn can_be_estimated(&self) -> bool {
        true
    }
}

/// A vectorised pass over this many nodes costs about as much as repairing one.
pub(super) const NODES_PER_REPAIR: usize = 8;
const BLOCK: usize = 64;
/// The points of a node whose estimate is in doubt.
const UNSETTLED: u8 = u8::MAX;

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn repair<F: Formula>(row: &mut Vec<u8>, width: usize, changed: Changed<'_>, formula: &F) {
    row.resize(width, 0);
    if matches!(changed, Changed::Nodes(nodes) if nodes.len() * NODES_PER_REPAIR < width) {
        for node in changed.ids(width) {
            settle(row, node.index(), formula);
        }
        return;
    }
    let mut is_estimating = formula.can_be_estimated();
    for (index, block) in row.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
        if is_estimating {
            work_out::<f32, _>(block, index * BLOCK, formula);
            // Round requests on round nodes land on whole percentages, and would do so all along the row.
            let unsettled = block.iter().fold(0, |count, &points| count + u8::from(points == UNSETTLED));
            is_estimating = usize::from(unsettled) * NODES_PER_REPAIR <= 2 * BLOCK;
        }
        if !is_estimating {
            work_out::<f64, _>(block, index * BLOCK, formula);
        }
    }
    let mut next = 0;
    while let Some(offset) = memchr(UNSETTLED, &row[next..]) {
        settle(row, next + offset, formula);
        next += offset + 1;
    }
    debug_assert!(row.as_chunks::<BLOCK>().0.iter().enumerate().all(|(index, block)| {
        let mut exact = [0; BLOCK];
        work_out::<f64, _>(&mut exact, index * BLOCK, formula);
        *block == exact
    }));
}

#[inline(always)]
fn settle(row: &mut [u8], node: usize, formula: &impl Formula) {
    work_out::<f64, _>(std::array::from_mut(&mut row[node]), node, formula);
}

#[inline(always)]
fn work_out<P: Precision, const N: usize>(points: &mut [u8; N], start: usize, formula: &impl Formula) {
    /// Adding this to a small whole number leaves it in the low bits, and so packs eight lanes at a time.
    const TWO_TO_THE_23: f32 = (1 << 23) as f32;
    for (points, score) in points.iter_mut().zip(&formula.block::<P, N>(start)) {
        *points = (lesser(UNSETTLED.into(), score.floor().narrow()) + TWO_TO_THE_23).to_bits() as u8;
    }
}
