//! The cache that the load-aware plugins share: one entry for each node, and rows of answers that follow from them.

use std::hash::Hash;

use crate::cluster::{Changed, Cluster, Memo, NodeId};
use crate::load::{History, LoadSource};
use crate::object::Node;

#[derive(Clone, Debug)]
pub(super) struct Measured<Entry, Key, Row> {
    pub(super) source: LoadSource,
    version: u64,
    entries: Memo<(), Vec<Entry>>,
    rows: Memo<Key, Row>,
}

impl<Entry: Clone + Default, Key: Clone + Eq + Hash, Row: Default> Measured<Entry, Key, Row> {
    pub(super) fn new(source: LoadSource) -> Self {
        Self { source, version: 0, entries: Memo::default(), rows: Memo::default() }
    }

    /// The row for a pod; `None` if the source has nothing to say. A node for which `entry` has none gets the default.
    pub(super) fn row(
        &mut self,
        cluster: &Cluster,
        key: &Key,
        entry: impl Fn(&History, NodeId, &Node) -> Option<Entry>,
        repair: impl FnOnce(&mut Row, Changed<'_>, &[Entry]),
    ) -> Option<&Row> {
        let history = cluster.loads().of(&self.source)?;
        if std::mem::replace(&mut self.version, cluster.loads().version()) != self.version {
            self.entries.clear();
            self.rows.clear();
        }
        let entries = self.entries.get(&(), cluster.all_changes(), |entries, changed| {
            entries.resize(cluster.width(), Entry::default());
            for id in changed.ids(cluster.width()) {
                entries[id.index()] = cluster.node(id).and_then(|node| entry(history, id, node)).unwrap_or_default();
            }
        });
        Some(self.rows.get(key, cluster.all_changes(), |row, changed| repair(row, changed, entries)))
    }
}
