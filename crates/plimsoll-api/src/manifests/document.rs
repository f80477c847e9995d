//! One object from a file, before its kind is known.

use plimsoll_core::object::{Name, Object};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use std::sync::Arc;

use super::InvalidFile;
use crate::decode::{InvalidField, decode, parse};
use crate::kinds::{RESOURCES, Resource};

/// An object of any kind, and where it came from.
#[derive(Clone)]
pub struct Document {
    /// Its `apiVersion`.
    pub api_version: Name,
    /// Its `kind`.
    pub kind: Name,
    /// Why it was set aside although its kind is known.
    pub flaw: Option<InvalidFile>,
    names: Names,
    file: Arc<str>,
    json: Box<str>,
}

#[derive(Default, Deserialize)]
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
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Document {
    /// Visits the object in `json`, or each item if it is a List. `implied` is what a typed List says of its items.
    pub(super) fn flatten(
        file: &Arc<str>,
        place: &str,
        json: &str,
        implied: Option<(&str, &str)>,
        visit: &mut dyn FnMut(Self) -> Result<(), InvalidFile>,
    ) -> Result<(), InvalidFile> {
        let invalid = |problem| InvalidFile { file: file.to_string(), object: Some(place.to_owned()), problem };
        if !json.starts_with('{') {
            return Err(invalid(InvalidField::new("", "it is not a Kubernetes object, which is a map with a kind")));
        }
        let Head { mut api_version, mut kind, metadata } = decode(json).map_err(invalid)?;
        if let Some(implied) = implied.filter(|_| kind.is_empty()) {
            (api_version, kind) = (implied.0.into(), implied.1.into());
        }
        if let Some(field) = [("kind", &kind), ("apiVersion", &api_version)].iter().find(|(_, value)| value.is_empty())
        {
            return Err(invalid(InvalidField::new(field.0, "it is missing (field names are case-sensitive)")));
        }
        let Some(item_kind) = kind.strip_suffix("List") else {
            return visit(Self {
                api_version,
                kind,
                flaw: None,
                names: metadata,
                file: file.clone(),
                json: json.into(),
            });
        };
        let list: List<'_> = serde_json::from_str(json).map_err(|error| invalid(InvalidField::new("items", error)))?;
        if implied.is_some() && list.items.is_some() {
            return Err(invalid(InvalidField::new("items", "a List within a List is not supported")));
        }
        list.items.into_iter().flatten().enumerate().try_for_each(|(index, item)| {
            Self::flatten(file, &format!("{place}, items[{index}]"), item.get(), Some((&api_version, item_kind)), visit)
        })
    }

    pub(super) fn with_flaw(self, flaw: InvalidFile) -> Self {
        Self { flaw: Some(flaw), ..self }
    }

    /// Decodes the document as `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, InvalidFile> {
        decode(&self.json).map_err(|problem| self.invalid(problem))
    }

    /// An error about a field of this document.
    pub fn invalid(&self, problem: InvalidField) -> InvalidFile {
        let Names { name, namespace, .. } = &self.names;
        let slash = if namespace.is_empty() { "" } else { "/" };
        let object = format!("{} {namespace}{slash}{name}", self.kind).trim_end().to_owned();
        InvalidFile { file: self.file.to_string(), object: Some(object), problem }
    }

    /// The core's form of the document; `None` if it has none. `unnamed` numbers the objects that use `generateName`.
    pub(super) fn object(&self, default_namespace: &str, unnamed: &mut usize) -> Result<Option<Object>, InvalidFile> {
        let mut convert = || {
            let Some(resource) = self.resource()? else { return Ok(None) };
            let Names { name, generate_name, namespace } = &self.names;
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

    /// The row for this kind. A near miss is an error, since skipping the object would quietly change the answer.
    fn resource(&self) -> Result<Option<&'static Resource>, InvalidField> {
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

/// Leaves out the content, which may be a Secret's.
impl std::fmt::Debug for Document {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} in {}", self.kind, self.names.name, self.file)
    }
}
