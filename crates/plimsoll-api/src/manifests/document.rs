//! One object from a file, before its kind is known.

use plimsoll_core::object::{Name, Object, ObjectKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::{collections::BTreeMap, sync::Arc};

use super::{InvalidFile, Visit};
use crate::decode::{InvalidField, decode, parse};
use crate::fields::{Fields, is_alike};
use crate::kinds::{RESOURCES, Resource};
use crate::snapshot;

/// An API server stores no object above 1.5 MiB, and indentation can make that several times as long.
const MOST_OBJECT_BYTES: usize = 16 << 20;

/// An object of any kind, and where it came from.
#[derive(Clone)]
pub struct Document {
    /// Its `apiVersion`.
    pub(crate) api_version: Name,
    /// Its `kind`.
    pub kind: Name,
    /// Why it was set aside although its kind is known.
    pub flaw: Option<InvalidFile>,
    names: Names,
    file: Arc<str>,
    json: Box<str>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: Name,
    kind: Name,
    metadata: Names,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    name: Name,
    generate_name: Name,
    namespace: Name,
    uid: Name,
}

/// A List or a snapshot, with its members still as text.
type Collection<'a> = BTreeMap<Name, &'a RawValue>;

impl Document {
    /// Visits the object in `json`, or each member if it is a List or a snapshot. `implied` is what the collection
    /// around it says of its members.
    pub(super) fn flatten(
        file: &Arc<str>,
        place: &str,
        json: &str,
        implied: Option<(&str, &str)>,
        visit: &mut Visit<'_>,
    ) -> Result<(), InvalidFile> {
        let invalid = |problem| InvalidFile { file: file.to_string(), object: Some(place.to_owned()), problem };
        let head = Head::read(json, implied).map_err(invalid)?;
        let Some((field, member_kind)) = head.members().map_err(invalid)? else {
            return visit(head.document(file, json).map_err(invalid)?);
        };
        let mut collection: Collection<'_> =
            serde_json::from_str(json).map_err(|error| invalid(InvalidField::new("", error)))?;
        let members = take_members(&mut collection, field).map_err(invalid)?;
        if implied.is_some() && !members.is_empty() {
            return Err(invalid(InvalidField::new(field, "a List within a List is not supported")));
        }
        if head.kind == snapshot::KIND {
            let header = serde_json::to_string(&collection).unwrap_or_default();
            visit(head.document(file, &header).map_err(invalid)?)?;
        }
        members.iter().enumerate().try_for_each(|(index, member)| {
            let implied = Some((head.api_version.as_str(), member_kind));
            Self::flatten(file, &format!("{place}, {field}[{index}]"), member.get(), implied, visit)
        })
    }

    pub(super) fn with_flaw(self, flaw: InvalidFile) -> Self {
        Self { flaw: Some(flaw), ..self }
    }

    /// Whether it is a snapshot's own entry, which comes before its members.
    pub(crate) fn is_snapshot(&self) -> bool {
        self.kind == snapshot::KIND && self.api_version == snapshot::API_VERSION
    }

    /// Decodes the document as `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, InvalidFile> {
        self.check().and_then(|()| decode(&self.json)).map_err(|problem| self.invalid(problem))
    }

    fn check(&self) -> Result<(), InvalidField> {
        Fields::of(&self.api_version, &self.kind).unwrap_or(&Fields::default()).check(&self.json)
    }

    /// An error about a field of this document.
    pub(crate) fn invalid(&self, problem: InvalidField) -> InvalidFile {
        let Names { name, namespace, .. } = &self.names;
        let slash = if namespace.is_empty() { "" } else { "/" };
        let object = format!("{} {namespace}{slash}{name}", self.kind).trim_end().to_owned();
        InvalidFile { file: self.file.to_string(), object: Some(object), problem }
    }

    /// The core's form of the document; `None` if it has none. `unnamed` numbers the objects that use `generateName`.
    pub(super) fn object(&self, default_namespace: &str, unnamed: &mut usize) -> Result<Option<Object>, InvalidFile> {
        let mut convert = || {
            let Some(resource) = self.resource()? else { return Ok(None) };
            self.check()?;
            let Names { name, generate_name, namespace, .. } = &self.names;
            if !name.is_empty() && namespace.is_empty() != resource.namespaced {
                return resource.decode(&self.json).map(Some);
            }
            let mut tree = parse(&self.json)?;
            if name.is_empty() && generate_name.is_empty() {
                return Err(InvalidField::new("metadata.name", "it is missing"));
            } else if name.is_empty() {
                *unnamed += 1;
                tree["metadata"]["name"] = format!("{generate_name}{unnamed}").into();
            }
            let given = if namespace.is_empty() { default_namespace } else { namespace };
            tree["metadata"]["namespace"] = (if resource.namespaced { given } else { "" }).into();
            resource.decode(&tree.to_string()).map(Some)
        };
        convert().map_err(|problem| self.invalid(problem))
    }

    /// Whether an API server has accepted what is unknown here, which then comes from a later Kubernetes.
    pub(super) fn is_from_later_kubernetes(&self, flaw: &InvalidFile) -> bool {
        let is_unknown = ["unknown variant", "unknown field"].iter().any(|it| flaw.problem.problem.starts_with(it));
        is_unknown && !self.names.uid.is_empty()
    }

    /// What `run` makes of such an object; `None` if it leaves it out.
    pub(super) fn salvage(&self, flaw: &InvalidFile) -> Option<Object> {
        let key = ObjectKey::new(self.names.namespace.clone(), self.names.name.clone());
        self.resource().ok()??.salvage(&key, &self.json, flaw.problem.clone())
    }

    /// The row for this kind. A near miss is an error, since skipping the object would quietly change the answer.
    pub(crate) fn resource(&self) -> Result<Option<&'static Resource>, InvalidField> {
        fn group(api_version: &str) -> &str {
            api_version.split_once('/').map_or("", |(group, _)| group)
        }
        let namesakes = RESOURCES.iter().filter(|resource| resource.name.eq_ignore_ascii_case(&self.kind));
        let own_group = group(&self.api_version);
        let in_group =
            namesakes.clone().find(|resource| group(resource.api_versions[0]).eq_ignore_ascii_case(own_group));
        // Custom resources have a dot in their group, so without one a built-in kind was meant.
        let Some(resource) = in_group.or_else(|| namesakes.clone().next().filter(|_| !own_group.contains('.'))) else {
            return Ok(None);
        };
        if resource.name != self.kind {
            Err(InvalidField::new("kind", format!("write {}: kinds are case-sensitive", resource.name)))
        } else if !resource.api_versions.contains(&self.api_version.as_str()) {
            Err(InvalidField::new(
                "apiVersion",
                format!("{} is not supported: use {}", self.api_version, resource.api_versions[0]),
            ))
        } else {
            Ok(Some(resource))
        }
    }
}

impl Head {
    fn read(json: &str, implied: Option<(&str, &str)>) -> Result<Self, InvalidField> {
        if !json.starts_with('{') {
            return Err(InvalidField::new("", "it is not a Kubernetes object, which is a map with a kind"));
        }
        let mut head: Self = decode(json)?;
        if let Some((api_version, kind)) = implied.filter(|_| head.kind.is_empty()) {
            (head.api_version, head.kind) = (api_version.into(), kind.into());
        }
        match [("kind", &head.kind), ("apiVersion", &head.api_version)].iter().find(|(_, value)| value.is_empty()) {
            Some((field, _)) => Err(InvalidField::new(*field, "it is missing (field names are case-sensitive)")),
            None if head.kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => Ok(head),
            None => Err(InvalidField::new("kind", format!("{:?} has more than ASCII letters and digits", head.kind))),
        }
    }

    /// For a List or a snapshot: the field that holds its members, and the kind that it implies for them.
    fn members(&self) -> Result<Option<(&'static str, &str)>, InvalidField> {
        match (self.kind.as_str(), self.api_version.as_str()) {
            (snapshot::KIND, snapshot::API_VERSION) => Ok(Some(("objects", ""))),
            (snapshot::KIND, other) if other.starts_with(snapshot::GROUP) => {
                Err(InvalidField::new("apiVersion", format!("a snapshot in the format {other} needs a later Plimsoll")))
            }
            ("list" | "LIST", _) => Err(InvalidField::new("kind", "write List: kinds are case-sensitive")),
            (kind, _) => Ok(kind.strip_suffix("List").map(|member_kind| ("items", member_kind))),
        }
    }

    fn document(&self, file: &Arc<str>, json: &str) -> Result<Document, InvalidField> {
        if json.len() > MOST_OBJECT_BYTES {
            let limit = MOST_OBJECT_BYTES >> 20;
            return Err(InvalidField::new("", format!("it is larger than the limit of {limit} MiB for one object")));
        }
        let Self { api_version, kind, metadata } = self.clone();
        Ok(Document { api_version, kind, flaw: None, names: metadata, file: file.clone(), json: json.into() })
    }
}

fn take_members<'a>(collection: &mut Collection<'a>, field: &str) -> Result<Vec<&'a RawValue>, InvalidField> {
    let members = collection.remove(field).map_or("null", RawValue::get);
    if let Some(misspelt) = collection.keys().find(|name| is_alike(name, field)) {
        return Err(InvalidField::misspelt(misspelt, field));
    }
    let members: Option<_> = serde_json::from_str(members).map_err(|_| InvalidField::new(field, "it is not a list"))?;
    Ok(members.unwrap_or_default())
}

/// Leaves out the content, which may be a Secret's.
impl std::fmt::Debug for Document {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} in {}", self.kind, self.names.name, self.file)
    }
}
