//! An inverted index, by which selectors find labels and labels find selectors without a scan.

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::{BuildHasher, Hash};

use super::Turn;
use crate::object::{Labels, Operator, Requirement, Selector};

/// What an item is filed under. It is only a hash, so whoever finds an item must still check that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Anchor(u64);

impl Anchor {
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
        let anchors = requirement.values.iter().map(|value| Self::of((&requirement.key, value)));
        (requirement.operator == Operator::In).then_some(anchors)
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
pub(super) struct Postings<T>(FxHashMap<Anchor, FxHashSet<T>>);

impl<T> Default for Postings<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Clone + Eq + Hash> Postings<T> {
    pub(super) fn file(&mut self, item: &T, anchors: impl IntoIterator<Item = Anchor>, turn: Turn) {
        for anchor in anchors {
            let items = self.0.entry(anchor).or_default();
            match turn {
                Turn::Arrives => items.insert(item.clone()),
                Turn::Leaves => items.remove(item),
            };
            if items.is_empty() {
                self.0.remove(&anchor);
            }
        }
    }

    pub(super) fn under(&self, anchors: impl IntoIterator<Item = Anchor>) -> impl Iterator<Item = &T> {
        anchors.into_iter().filter_map(|anchor| self.0.get(&anchor)).flatten()
    }

    pub(super) fn count(&self, anchors: impl IntoIterator<Item = Anchor>) -> usize {
        anchors.into_iter().filter_map(|anchor| self.0.get(&anchor)).map(FxHashSet::len).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
