//! How a binding or an event names an object.

use plimsoll_core::engine::Reference;
use plimsoll_core::object::Name;
use serde::Serialize;
use std::collections::BTreeMap;

/// An ObjectReference, or the part of an ObjectMeta that is written. What is empty is left out.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WireReference<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) api_version: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) kind: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) uid: &'a str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) annotations: BTreeMap<&'a Name, &'a Name>,
}

impl<'a> From<&'a Reference> for WireReference<'a> {
    fn from(Reference { api_version, kind, key, uid }: &'a Reference) -> Self {
        Self { api_version, kind, namespace: &key.namespace, name: &key.name, uid, annotations: BTreeMap::new() }
    }
}
