//! An inverted index, by which selectors find labels and labels find selectors without a scan.

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::{BuildHasher, Hash};

use super::Turn;
use crate::object::{Labels, Operator, Requirement, Selector};

/// What an item is filed under. It is only a hash, so whoever finds an item must still check that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct IndexKey(u64);

impl IndexKey {
    /// For selectors that name no label value, and so might match anything.
    const ANYWHERE: Self = Self(0);

    pub(super) fn of(value: impl Hash) -> Self {
        Self(FxBuildHasher.hash_one(value))
    }

    /// Where something with these labels is filed.
    pub(super) fn of_labels(labels: &Labels) -> impl Iterator<Item = Self> {
        labels.iter().map(Self::of)
    }

    /// Where the labels that meet a requirement are filed, if it narrows them down at all.
    pub(super) fn meeting(requirement: &Requirement) -> Option<impl Iterator<Item = Self> + Clone> {
        let index_keys = requirement.values.iter().map(|value| Self::of((&requirement.key, value)));
        (requirement.operator == Operator::In).then_some(index_keys)
    }

    /// Where to look for the selectors that match these labels. Each is in just one of these places.
    pub(super) fn selecting(labels: &Labels) -> impl Iterator<Item = Self> {
        Self::of_labels(labels).chain([Self::ANYWHERE])
    }

    /// Where a selector is filed.
    pub(super) fn of_selector(selector: &Selector) -> Vec<Self> {
        selector.requirements().iter().find_map(Self::meeting).map_or(vec![Self::ANYWHERE], Iterator::collect)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Postings<T>(FxHashMap<IndexKey, FxHashSet<T>>);

impl<T> Default for Postings<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Clone + Eq + Hash> Postings<T> {
    pub(super) fn file(&mut self, item: &T, index_keys: impl IntoIterator<Item = IndexKey>, turn: Turn) {
        for index_key in index_keys {
            let items = self.0.entry(index_key).or_default();
            match turn {
                Turn::Arrives => items.insert(item.clone()),
                Turn::Leaves => items.remove(item),
            };
            if items.is_empty() {
                self.0.remove(&index_key);
            }
        }
    }

    pub(super) fn under(&self, index_keys: impl IntoIterator<Item = IndexKey>) -> impl Iterator<Item = &T> {
        index_keys.into_iter().filter_map(|index_key| self.0.get(&index_key)).flatten()
    }

    pub(super) fn count(&self, index_keys: impl IntoIterator<Item = IndexKey>) -> usize {
        index_keys.into_iter().filter_map(|index_key| self.0.get(&index_key)).map(FxHashSet::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
