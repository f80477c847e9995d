//! The fields that are read of each kind: all that a snapshot keeps, and the spellings that a file is checked against.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSONSchemaProps, JSONSchemaPropsOrArray};
use plimsoll_core::object::{CPU, EPHEMERAL_STORAGE, MEMORY, Name, PODS};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::collections::BTreeMap;
use std::{fmt, sync::LazyLock};

use crate::crds;
use crate::decode::InvalidField;
use crate::manifests::MOST_DEPTH;
use crate::wire::meta::is_read_annotation;

/// What is read of a value, or of each item if it is a list: the fields named here or, if `None`, all of it.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Fields(Option<BTreeMap<String, Fields>>);

static WHOLE: Fields = Fields(None);

/// Stands for the names that are not listed beside it.
const ANY: &str = "*";

/// The maps whose keys the user chooses. Any other map that is read whole may be one of resources.
const LABEL_MAPS: [&str; 9] = [
    "attributes",
    "counters",
    "minTaskMember",
    "labels",
    "annotations",
    "matchLabels",
    "nodeSelector",
    "selector",
    "disruptedPods",
];

/// These are read, but can hold secrets.
const NEVER_KEPT: [&str; 3] = ["command", "args", "env"];

static RESOURCE_NAMES: LazyLock<Fields> = LazyLock::new(|| {
    Fields(Some([CPU, MEMORY, PODS, EPHEMERAL_STORAGE, "storage"].map(|name| (name.into(), Fields(None))).into()))
});

static BY_KIND: LazyLock<BTreeMap<String, Fields>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Table {
        common: BTreeMap<String, Fields>,
        kinds: BTreeMap<String, Fields>,
    }
    let Table { common, mut kinds } = serde_saphyr::from_str(include_str!("fields.yaml")).expect("a well-formed table");
    for crd in crds::all() {
        let schema = crd.spec.versions.iter().find_map(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref());
        kinds.extend(schema.map(|schema| (crd.spec.names.kind, Fields::from(schema))));
    }
    kinds.values_mut().for_each(|fields| fields.0.get_or_insert_default().extend(common.clone()));
    kinds
});

impl From<&JSONSchemaProps> for Fields {
    fn from(schema: &JSONSchemaProps) -> Self {
        match (&schema.items, &schema.properties) {
            (Some(JSONSchemaPropsOrArray::Schema(item)), _) => Self::from(&**item),
            (_, Some(named)) => Self(Some(named.iter().map(|(name, field)| (name.clone(), field.into())).collect())),
            _ => Self(None),
        }
    }
}

impl Fields {
    /// `None` for a kind that is not read.
    pub(crate) fn of(api_version: &str, kind: &str) -> Option<&'static Self> {
        let in_group = api_version.split_once('/').and_then(|(group, _)| BY_KIND.get(&format!("{kind}.{group}")));
        in_group.or_else(|| BY_KIND.get(kind))
    }

    /// Removes all that is not read.
    pub(crate) fn prune(&self, value: &mut Value) {
        match (&self.0, value) {
            (Some(read), Value::Object(fields)) => fields.retain(|name, field| {
                if let ("annotations", Value::Object(annotations)) = (name.as_str(), &mut *field) {
                    annotations.retain(|key, _| is_read_annotation(key));
                }
                !NEVER_KEPT.contains(&name.as_str())
                    && read.get(name).or(read.get(ANY)).map(|inner| inner.prune(field)).is_some()
            }),
            (Some(_), Value::Array(items)) => items.iter_mut().for_each(|item| self.prune(item)),
            _ => {}
        }
    }

    /// Refuses `NodeSelector` or `node_selector` for `nodeSelector`, which would be skipped as an unknown field and so
    /// change the answer unseen. Also refuses nesting past the limit.
    pub(crate) fn check(&self, json: &str) -> Result<(), InvalidField> {
        let mut flaw = None;
        let check = Check { fields: self, depth: 0, flaw: &mut flaw };
        let outcome = check.deserialize(&mut serde_json::Deserializer::from_str(json));
        outcome.map_err(|error| flaw.unwrap_or_else(|| InvalidField::new("", error)))
    }
}

/// Whether two names differ only in letter case and word separators.
pub(crate) fn is_alike(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"-_ ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// One pass over a value that builds nothing, since a dump has hundreds of thousands of objects.
struct Check<'a> {
    fields: &'a Fields,
    depth: usize,
    /// Gains its path as the error travels outwards.
    flaw: &'a mut Option<InvalidField>,
}

impl<'a> Check<'a> {
    fn inner<'b>(&'b mut self, fields: &'b Fields) -> Check<'b> {
        Check { fields, depth: self.depth + 1, flaw: self.flaw }
    }

    fn blame<E>(&mut self, step: impl fmt::Display, error: E) -> E {
        *self.flaw = self.flaw.take().map(|flaw| flaw.within(step));
        error
    }

    fn field<E: Error>(&mut self, name: &str) -> Result<&'a Fields, E> {
        let Some(read) = &self.fields.0 else { return Ok(&WHOLE) };
        if let Some(fields) = read.get(name) {
            return Ok(if fields.0.is_some() || LABEL_MAPS.contains(&name) { fields } else { &RESOURCE_NAMES });
        }
        let meant = read.keys().find(|known| is_alike(known, name));
        *self.flaw = meant.map(|meant| InvalidField::misspelt(name, meant));
        if meant.is_some() { Err(E::custom("a misspelt field")) } else { Ok(read.get(ANY).unwrap_or(&WHOLE)) }
    }
}

impl<'de> DeserializeSeed<'de> for Check<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.depth > MOST_DEPTH {
            return Err(Error::custom(format!("it nests deeper than the limit of {MOST_DEPTH} levels")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Check<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let (fields, mut index) = (self.fields, 0);
        while items.next_element_seed(self.inner(fields)).map_err(|e| self.blame(format!("[{index}]"), e))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<Name>()? {
            let fields = self.field(&name)?;
            map.next_value_seed(self.inner(fields)).map_err(|error| self.blame(&name, error))?;
        }
        Ok(())
    }
}
