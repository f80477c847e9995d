//! A bounded cache of per-node answers that follow a journal.

use rustc_hash::FxHashMap;
use std::{borrow::Borrow, hash::Hash};

use super::{Changed, Journal};

/// Enough for the shapes in a burst of many workloads, at a few kilobytes a row.
const ROWS: usize = 128;

/// Remembers, for recently used keys, a row of answers about all nodes.
#[derive(Clone, Debug)]
pub struct Memo<K, V> {
    positions: FxHashMap<K, usize>,
    rows: Vec<Row<K, V>>,
    /// Where the search for a row to give up resumes.
    hand: usize,
}

#[derive(Clone, Debug)]
struct Row<K, V> {
    key: K,
    value: V,
    read_to: Option<u64>,
    used_again: bool,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { positions: FxHashMap::default(), rows: Vec::new(), hand: 0 }
    }
}

impl<K: Clone + Eq + Hash, V: Default> Memo<K, V> {
    /// The row for `key`. If the journal has moved since it was last used, `repair` brings it up to date first.
    pub fn get<Q>(&mut self, key: &Q, journal: &Journal, repair: impl FnOnce(&mut V, Changed<'_>)) -> &V
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + Eq + Hash + ?Sized,
    {
        let position = self.positions.get(key).copied().unwrap_or_else(|| self.admit(key.to_owned()));
        let row = &mut self.rows[position];
        row.used_again = row.read_to.is_some();
        if row.read_to != Some(journal.position()) {
            repair(&mut row.value, row.read_to.map_or(Changed::All, |read_to| journal.since(read_to)));
            row.read_to = Some(journal.position());
        }
        &row.value
    }

    /// Voids every row, for when something that the journal does not record has changed.
    pub fn clear(&mut self) {
        self.rows.iter_mut().for_each(|row| row.read_to = None);
    }

    fn admit(&mut self, key: K) -> usize {
        let position = if self.rows.len() < ROWS {
            self.rows.push(Row { key: key.clone(), value: V::default(), read_to: None, used_again: false });
            self.rows.len() - 1
        } else {
            // Second chance: a stream of one-off keys displaces its own kind, not the rows in steady use.
            while std::mem::take(&mut self.rows[self.hand].used_again) {
                self.hand = (self.hand + 1) % ROWS;
            }
            let position = self.hand;
            self.hand = (self.hand + 1) % ROWS;
            let row = &mut self.rows[position];
            self.positions.remove(&std::mem::replace(&mut row.key, key.clone()));
            row.read_to = None;
            position
        };
        self.positions.insert(key, position);
        position
    }
}
