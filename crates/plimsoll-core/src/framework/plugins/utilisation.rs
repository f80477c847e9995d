//! How full each node would be with a pod added.

use smallvec::SmallVec;

use super::precision::{Precision, Series, lesser};
use crate::cluster::{Cluster, Column};
use crate::object::{CPU, EPHEMERAL_STORAGE, MEMORY};

/// A pod's request for each scored resource, which is all that its row depends on.
pub(super) type Wants = SmallVec<[i64; 4]>;

/// One resource on every node, with the pod added.
pub(super) struct Utilisation<'a> {
    allocatable: Series<'a, i64>,
    requested: Series<'a, i64>,
    wanted: f64,
}

impl<'a> Utilisation<'a> {
    /// The column to score by; `None` for a device or the like that the pod does not ask for.
    pub(super) fn column(cluster: &'a Cluster, resource: &str, wanted: i64) -> Option<&'a Column> {
        (wanted > 0 || [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&resource)).then(|| cluster.column(resource))
    }

    /// By the pods' real requests.
    pub(super) fn requested(column: &'a Column, wanted: i64) -> Self {
        Self {
            allocatable: Series { exact: &column.allocatable, rough: &column.rough.allocatable },
            requested: Series { exact: &column.requested, rough: &column.rough.requested },
            wanted: Column::bounded(wanted) as f64,
        }
    }

    /// With a nominal amount for containers that name no request.
    pub(super) fn scored(column: &'a Column, wanted: i64) -> Self {
        Self {
            requested: Series { exact: &column.scored, rough: &column.rough.scored },
            ..Self::requested(column, wanted)
        }
    }

    /// For `N` nodes from `start`: the amount in use, which is never above the other, and the amount allocatable.
    #[inline(always)]
    pub(super) fn amounts<P: Precision, const N: usize>(&self, start: usize) -> impl Iterator<Item = (P, P)> {
        self.amounts_up_to::<P, N>(P::one(), start)
    }

    /// A figure for each of those nodes, from its amounts. An overfull node counts as 100.5% full, which no estimate
    /// takes for a whole percentage.
    #[inline(always)]
    pub(super) fn each<P: Precision, const N: usize>(&self, start: usize, figure: impl Fn(P, P) -> P) -> [P; N] {
        let mut figures = [P::zero(); N];
        for (slot, (used, all)) in figures.iter_mut().zip(self.amounts_up_to::<P, N>(P::of(1.005), start)) {
            *slot = figure(used, all);
        }
        figures
    }

    #[inline(always)]
    fn amounts_up_to<P: Precision, const N: usize>(&self, share: P, start: usize) -> impl Iterator<Item = (P, P)> {
        let wanted = P::of(self.wanted);
        let columns = self.requested.block::<P, N>(start).zip(self.allocatable.block::<P, N>(start));
        columns.map(move |(requested, all)| (lesser(requested + wanted, all * share), all))
    }
}
