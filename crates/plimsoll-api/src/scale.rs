//! The scale subresource.

use plimsoll_core::object::{Name, Operator, Requirement, Selector};
use plimsoll_core::workloads::Scale;
use serde::Deserialize;

use crate::decode::{InvalidField, decode};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Part,
    status: Part,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    replicas: u32,
    selector: String,
}

/// Reads an `autoscaling/v1` Scale.
pub fn read(json: &str) -> Result<Scale, InvalidField> {
    let wire: Wire = decode(json)?;
    let problem = "it must select the target's pods, as in app=web; a CRD needs a labelSelectorPath";
    let selector = selector(&wire.status.selector).ok_or_else(|| InvalidField::new("status.selector", problem))?;
    Ok(Scale { replicas: wire.spec.replicas, selector })
}

/// Parses `app=web,tier in (a,b),!canary`. An empty selector, which would match every pod, is refused.
fn selector(text: &str) -> Option<Selector> {
    let mut in_list = false;
    let terms = text.split(|character| {
        in_list = character == '(' || (in_list && character != ')');
        character == ',' && !in_list
    });
    terms.map(|term| requirement(term.trim())).collect()
}

fn requirement(term: &str) -> Option<Requirement> {
    let list = |word| {
        term.split_once(word).and_then(|(key, rest)| Some((key, rest.trim().strip_prefix('(')?.strip_suffix(')')?)))
    };
    let (operator, (key, values)) = None
        .or(list(" notin").map(|parts| (Operator::NotIn, parts)))
        .or(list(" in").map(|parts| (Operator::In, parts)))
        .or(term.split_once("!=").map(|parts| (Operator::NotIn, parts)))
        .or(term.split_once("==").or(term.split_once('=')).map(|parts| (Operator::In, parts)))
        .or(term.strip_prefix('!').map(|key| (Operator::DoesNotExist, (key, ""))))
        .unwrap_or((Operator::Exists, (term, "")));
    let has_values = matches!(operator, Operator::In | Operator::NotIn);
    let values = values.split(',').filter(|_| has_values).map(|value| Name::new(value.trim())).collect();
    let is_name = |key: &&str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    Some(Requirement { key: Some(key.trim()).filter(is_name)?.into(), operator, values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_read_as_kubernetes_prints_them() {
        let parsed = selector("app=web, tier in (a, b),env notin (dev),!canary,owned,kind!=job,v==1").unwrap();
        let matches = |extra: &[(&str, &str)]| {
            let base = [("app", "web"), ("owned", ""), ("v", "1")];
            parsed.matches(&base.iter().chain(extra).copied().collect())
        };
        assert!(matches(&[("tier", "b")]) && !matches(&[("tier", "c")]));
        for spoiler in [("env", "dev"), ("canary", "yes"), ("kind", "job")] {
            assert!(!matches(&[("tier", "a"), spoiler]), "{spoiler:?}");
        }
    }

    #[test]
    fn an_empty_or_broken_selector_is_refused() {
        for text in ["", "a=b,", "tier in (a", "=web", "cores>2"] {
            assert_eq!(selector(text), None, "{text}");
        }
    }
}
