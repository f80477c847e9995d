//! Label selectors and node selectors.

use plimsoll_core::object::{self, Labels, Name, Operator, Requirement, Selector};
use serde::Deserialize;

use super::meta::labels;

/// A requirement whose values suit its operator.
#[derive(Deserialize)]
#[serde(try_from = "Requirement")]
struct Expression(Requirement);

impl TryFrom<Requirement> for Expression {
    type Error = String;

    fn try_from(requirement: Requirement) -> Result<Self, String> {
        let (allowed, wanted) = match requirement.operator {
            Operator::In | Operator::NotIn => (1..=usize::MAX, "at least one value"),
            Operator::Exists | Operator::DoesNotExist => (0..=0, "no values"),
            Operator::Gt | Operator::Lt => (1..=1, "exactly one value"),
        };
        if allowed.contains(&requirement.values.len()) {
            Ok(Self(requirement))
        } else {
            Err(format!("the operator {:?} takes {wanted}", requirement.operator))
        }
    }
}

fn all_of(expressions: Vec<Expression>) -> Selector {
    expressions.into_iter().map(|expression| expression.0).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct LabelSelector {
    #[serde(deserialize_with = "labels")]
    match_labels: Labels,
    match_expressions: Vec<Expression>,
}

impl LabelSelector {
    /// A selector that was left out matches nothing.
    pub(crate) fn or_nothing(selector: Option<Self>) -> Selector {
        selector.map_or_else(Selector::nothing, Selector::from)
    }
}

impl From<LabelSelector> for Selector {
    fn from(wire: LabelSelector) -> Self {
        Self::of_labels(&wire.match_labels).and(&all_of(wire.match_expressions))
    }
}

/// A selector written as a plain map of labels.
#[derive(Default, Deserialize)]
pub(crate) struct LabelMap(#[serde(deserialize_with = "labels")] Labels);

impl From<LabelMap> for Selector {
    fn from(wire: LabelMap) -> Self {
        Self::of_labels(&wire.0)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NodeSelector {
    node_selector_terms: Vec<NodeSelectorTerm>,
}

impl From<NodeSelector> for object::NodeSelector {
    fn from(wire: NodeSelector) -> Self {
        Self(wire.node_selector_terms.into_iter().map(Into::into).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct NodeSelectorTerm {
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

impl From<NodeSelectorTerm> for object::NodeTerm {
    fn from(wire: NodeSelectorTerm) -> Self {
        Self { labels: all_of(wire.match_expressions), name: all_of(wire.match_fields) }
    }
}

/// The requirements that `matchLabelKeys` or `mismatchLabelKeys` add, given the pod's own labels.
pub(crate) fn by_own_labels(keys: &[Name], operator: Operator, own: &Labels) -> Selector {
    let own_value = |key: &Name| Some(Requirement { key: key.clone(), operator, values: vec![own.get(key)?.clone()] });
    keys.iter().filter_map(own_value).collect()
}
