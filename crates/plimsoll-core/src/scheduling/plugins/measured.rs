//! The cache that the load-aware plugins share: `K` figures for each node, and rows of answers that follow from them.

use std::hash::Hash;

use crate::cluster::{Changed, Cluster, Memo, NodeId};
use crate::load::{History, LoadSource};
use crate::object::Node;

#[derive(Clone, Debug)]
pub(super) struct Measured<T, const K: usize, Key, Row> {
    pub(super) source: LoadSource,
    version: u64,
    /// A column for each figure, since passes over those vectorise.
    columns: Memo<(), Vec<Vec<T>>>,
    /// The figures of a node that has no reading.
    unknown: [T; K],
    rows: Memo<Key, Row>,
}

impl<T: Copy + Default, const K: usize, Key: Clone + Eq + Hash, Row: Default> Measured<T, K, Key, Row> {
    pub(super) fn new(source: LoadSource, unknown: [T; K]) -> Self {
        Self { source, version: 0, columns: Memo::default(), unknown, rows: Memo::default() }
    }

    /// The row for a pod; `None` if the source has nothing to say.
    pub(super) fn row(
        &mut self,
        cluster: &Cluster,
        key: &Key,
        figures: impl Fn(&History, NodeId, &Node) -> Option<[T; K]>,
        repair: impl FnOnce(&mut Row, Changed<'_>, [&[T]; K]),
    ) -> Option<&Row> {
        let history = cluster.loads().of(&self.source)?;
        if std::mem::replace(&mut self.version, cluster.loads().version()) != self.version {
            self.columns.clear();
            self.rows.clear();
        }
        let columns = self.columns.get(&(), cluster.all_changes(), |columns, changed| {
            columns.resize(K, Vec::new());
            columns.iter_mut().for_each(|column| column.resize(cluster.width(), T::default()));
            for id in changed.ids(cluster.width()) {
                let figures = cluster.node(id).and_then(|node| figures(history, id, node)).unwrap_or(self.unknown);
                columns.iter_mut().zip(figures).for_each(|(column, figure)| column[id.index()] = figure);
            }
        });
        let columns = std::array::from_fn(|figure| columns[figure].as_slice());
        Some(self.rows.get(key, cluster.all_changes(), |row, changed| repair(row, changed, columns)))
    }
}
