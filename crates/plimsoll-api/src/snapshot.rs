//! A cluster as one file for `-f`, with only the fields that are decided on.
//!
//! It is not a `List`, so that kubectl refuses to apply objects that have lost their commands and environment.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use std::fmt::{self, Write};

use crate::decode::{InvalidField, parse};
use crate::fields::Fields;
use crate::manifests::{Document, InvalidFile};
use crate::wire::heap;

pub(crate) const KIND: &str = "Snapshot";
pub(crate) const GROUP: &str = "plimsoll.dev/";
/// A change that an earlier release would misread needs a new version, and this one must go on being read.
pub(crate) const API_VERSION: &str = "plimsoll.dev/v1";

/// A snapshot that is being put together. Prints as JSON, with one object on each line.
#[derive(Clone, Debug)]
pub struct Snapshot {
    taken_at: Timestamp,
    objects: String,
}

impl Snapshot {
    /// An empty snapshot.
    pub fn new(taken_at: Timestamp) -> Self {
        Self { taken_at, objects: String::new() }
    }

    /// Adds the allowed fields of an item of a list from the API server, which need not state its own kind.
    pub fn add(&mut self, api_version: &str, kind: &str, json: &str) -> Result<(), InvalidField> {
        let fields =
            Fields::of(api_version, kind).ok_or_else(|| InvalidField::new("kind", format!("{kind} is not read")))?;
        let Value::Object(mut object) = parse(json)? else { return Err(InvalidField::new("", "it is not an object")) };
        object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
        let mut object = Value::Object(object);
        heap::derive_all(&mut object);
        fields.prune(&mut object);
        let separator = if self.objects.is_empty() { "" } else { ",\n" };
        write!(self.objects, "{separator}{object}").map_err(|error| InvalidField::new("", error))
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { taken_at, objects } = self;
        writeln!(f, r#"{{"apiVersion":"{API_VERSION}","kind":"{KIND}","takenAt":"{taken_at:.0}","objects":["#)?;
        writeln!(f, "{objects}\n]}}")
    }
}

/// Takes the snapshots' own entries out of `documents`, and returns when the latest was taken.
pub fn taken_at(documents: &mut Vec<Document>) -> Result<Option<Timestamp>, InvalidFile> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Header {
        taken_at: Timestamp,
    }
    let mut headers = documents.extract_if(.., |document| document.is_snapshot());
    headers.try_fold(None, |latest, header| Ok(latest.max(Some(header.parse::<Header>()?.taken_at))))
}
