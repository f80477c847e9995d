//! Reading JSON into a type, with errors that name the field.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A field that cannot be read, or that holds a value which is not allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}{}{problem}", if path.is_empty() { "" } else { ": " })]
#[non_exhaustive]
pub struct InvalidField {
    /// Such as `spec.containers[0].resources.requests.cpu`; empty for the object as a whole.
    pub path: String,
    /// What is wrong with it.
    pub problem: String,
}

impl InvalidField {
    pub(crate) fn new(path: impl Into<String>, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn misspelt(field: &str, meant: &str) -> Self {
        Self::new(field, format!("write {meant}: field names are case-sensitive"))
    }

    /// The same error, seen from the object that holds this one in `field`.
    pub(crate) fn within(self, field: impl std::fmt::Display) -> Self {
        let dot = if self.path.is_empty() || self.path.starts_with('[') { "" } else { "." };
        Self { path: format!("{field}{dot}{}", self.path), ..self }
    }
}

/// Decodes JSON as Kubernetes does, where a null is the same as a field left out.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, InvalidField> {
    // What an API server sends passes at the first try, without the cost of a tree or of tracking the path.
    serde_json::from_str(json).or_else(|_| decode_value(parse(json)?))
}

pub(crate) fn parse(json: &str) -> Result<Value, InvalidField> {
    serde_json::from_str(json).map_err(|error| InvalidField::new("", error))
}

pub(crate) fn decode_value<T: DeserializeOwned>(mut value: Value) -> Result<T, InvalidField> {
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().iter().next().map(|_| error.path().to_string());
        InvalidField::new(path.unwrap_or_default(), in_plain_words(&error.inner().to_string()))
    })
}

/// serde names the Rust type that it expected.
fn in_plain_words(problem: &str) -> String {
    let Some((found, expected)) = problem.rsplit_once(", expected ") else { return problem.into() };
    let expected = match expected {
        "i32" | "i64" => "a whole number",
        "u32" | "u64" => "a whole number that is not negative",
        "u16" => "a whole number up to 65535",
        "f64" => "a number",
        "a sequence" => "a list",
        _ if expected.starts_with("struct ") => "a map",
        _ => expected,
    };
    format!("{found}, expected {expected}")
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
