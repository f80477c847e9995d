//! The objects of one kind.

use rustc_hash::FxHashMap;
use std::sync::Arc;

use crate::object::{Name, Object, ObjectKey};

/// The objects of one kind, by namespace and name. Iteration is repeatable, but in no particular order.
#[derive(Clone, Debug)]
pub struct Store<T>(FxHashMap<Name, FxHashMap<Name, Arc<T>>>);

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Store<T> {
    /// The object with this key.
    pub fn get(&self, key: &ObjectKey) -> Option<&T> {
        self.0.get(&key.namespace)?.get(&key.name).map(Arc::as_ref)
    }

    /// The cluster-scoped object with this name.
    pub fn named(&self, name: &str) -> Option<&T> {
        self.0.get("")?.get(name).map(Arc::as_ref)
    }

    /// The objects in one namespace.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0.get(namespace).into_iter().flat_map(|objects| objects.values().map(Arc::as_ref))
    }

    /// All the objects.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(|objects| objects.values().map(Arc::as_ref))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stores an object of this kind under `key`, or nothing, and returns what was there.
    pub(crate) fn swap(&mut self, key: &ObjectKey, object: Option<Object>) -> Option<Object>
    where
        T: Clone + Into<Object> + TryFrom<Object>,
    {
        let objects = self.0.entry(key.namespace.clone()).or_default();
        let previous = match object.and_then(|object| T::try_from(object).ok()) {
            Some(object) => objects.insert(key.name.clone(), Arc::new(object)),
            None => objects.remove(&key.name),
        };
        if objects.is_empty() {
            self.0.remove(&key.namespace);
        }
        previous.map(|object| Arc::unwrap_or_clone(object).into())
    }
}
