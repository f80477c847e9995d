//! What every object has: a name, labels and an owner.

use jiff::Timestamp;
use std::{fmt, sync::Arc};

use super::Labels;

/// A name, label or other short text. Cloning one never copies more than 24 bytes.
pub type Name = smol_str::SmolStr;

/// Identifies an object among those of its kind. Prints as `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// Empty for cluster-scoped kinds.
    pub namespace: Name,
    /// Unique within the namespace at any one time, but free to be used again.
    pub name: Name,
}

impl ObjectKey {
    /// The key of a namespaced object.
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn global(name: impl Into<Name>) -> Self {
        Self::new("", name)
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: impl Into<Name>) -> Self {
        Self::new(self.namespace.clone(), name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// An object's metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    /// Namespace and name.
    pub key: ObjectKey,
    /// Tells apart objects that reuse a name. Empty for an object that no API server has stored.
    pub uid: Name,
    /// All labels.
    pub labels: Labels,
    /// Only the annotations that Plimsoll reads.
    pub annotations: Labels,
    /// The owner marked as controller.
    pub controller: Option<Arc<Owner>>,
    /// Rises with each change to the spec.
    pub generation: i64,
    /// When the object was stored.
    pub created: Option<Timestamp>,
    /// Set once deletion was asked for, to the end of the grace period.
    pub deleted: Option<Timestamp>,
}

impl Meta {
    /// Metadata with nothing but a key.
    pub fn named(key: ObjectKey) -> Self {
        Self { key, ..Self::default() }
    }
}

/// A reference to the controller of an object, which is in the object's own namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Such as `apps/v1`.
    pub api_version: Name,
    /// Such as `ReplicaSet`.
    pub kind: Name,
    /// The controller's name.
    pub name: Name,
    /// The controller's uid.
    pub uid: Name,
}
