//! The cache that the load-aware plugins share: `K` figures for each node, and rows of answers that follow from them.

use num_traits::AsPrimitive;
use std::hash::Hash;

use super::precision::Series;
use crate::cluster::{Changed, Cluster, History, Memo, NodeId};
use crate::load::LoadSource;
use crate::object::Node;

#[derive(Clone, Debug)]
pub(super) struct Measured<T, const K: usize, Key, Row> {
    pub(super) source: LoadSource,
    version: u64,
    /// A column for each figure, since passes over those vectorise, with its copy in single precision.
    columns: Memo<(), Vec<Column<T>>>,
    /// The figures of a node that has no reading.
    unknown: [T; K],
    rows: Memo<Key, Row>,
}

type Column<T> = (Vec<T>, Vec<f32>);

impl<T: AsPrimitive<f32> + Default, const K: usize, Key: Clone + Eq + Hash, Row: Default> Measured<T, K, Key, Row> {
    pub(super) fn new(source: LoadSource, unknown: [T; K]) -> Self {
        Self { source, version: 0, columns: Memo::default(), unknown, rows: Memo::default() }
    }

    /// The row for a pod; `None` if the source has nothing to say.
    pub(super) fn row(
        &mut self,
        cluster: &Cluster,
        key: &Key,
        figures: impl Fn(&History, NodeId, &Node) -> Option<[T; K]>,
        repair: impl FnOnce(&mut Row, Changed<'_>, [Series<'_, T>; K]),
    ) -> Option<&Row> {
        let history = cluster.loads().of(&self.source)?;
        if std::mem::replace(&mut self.version, cluster.loads().version()) != self.version {
            self.columns.clear();
            self.rows.clear();
        }
        let columns = self.columns.get(&(), cluster.all_changes(), |columns, changed| {
            columns.resize(K, Column::default());
            for (exact, rough) in columns.iter_mut() {
                exact.resize(cluster.width(), T::default());
                rough.resize(cluster.width(), 0.0);
            }
            for id in changed.ids(cluster.width()) {
                let figures = cluster.node(id).and_then(|node| figures(history, id, node)).unwrap_or(self.unknown);
                for ((exact, rough), figure) in columns.iter_mut().zip(figures) {
                    (exact[id.index()], rough[id.index()]) = (figure, figure.as_());
                }
            }
        });
        let columns = std::array::from_fn(|figure| Series { exact: &columns[figure].0, rough: &columns[figure].1 });
        Some(self.rows.get(key, cluster.all_changes(), |row, changed| repair(row, changed, columns)))
    }
}
