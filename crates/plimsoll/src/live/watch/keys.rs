//! The names of all the objects of one kind.

use plimsoll_core::object::{Name, ObjectKey};
use rustc_hash::{FxHashMap, FxHashSet};

/// By namespace, which halves the memory.
#[derive(Clone, Default)]
pub(super) struct Keys(FxHashMap<Name, FxHashSet<Name>>);

impl Keys {
    pub(super) fn insert(&mut self, key: ObjectKey) {
        self.0.entry(key.namespace).or_default().insert(key.name);
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        if self.0.get_mut(&key.namespace).is_some_and(|names| names.remove(&key.name) && names.is_empty()) {
            self.0.remove(&key.namespace);
        }
    }

    pub(super) fn into_keys(self) -> impl Iterator<Item = ObjectKey> {
        self.0
            .into_iter()
            .flat_map(|(namespace, names)| names.into_iter().map(move |name| ObjectKey::new(namespace.clone(), name)))
    }
}
