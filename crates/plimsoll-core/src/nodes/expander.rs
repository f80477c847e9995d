//! The rules that choose among the groups that could take the waiting pods.

use itertools::Itertools;
use regex_lite::Regex;
use std::str::FromStr;

/// A rule for choosing the group to grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expander {
    /// The cheapest mix of all the groups that are still in question and have a price.
    Price,
    /// The group whose new nodes would have the least CPU and memory unused.
    LeastWaste,
    /// The group that would take the most pods.
    MostPods,
    /// The group that would need the fewest nodes.
    LeastNodes,
    /// The group that ranks highest in the [`Priorities`].
    Priority,
    /// Any group.
    Random,
}

/// Text that names no [`Expander`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected price, least-waste, most-pods, least-nodes, priority or random")]
pub struct UnknownExpander;

impl FromStr for Expander {
    type Err = UnknownExpander;

    fn from_str(name: &str) -> Result<Self, UnknownExpander> {
        Ok(match name.trim() {
            "price" => Self::Price,
            "least-waste" => Self::LeastWaste,
            "most-pods" => Self::MostPods,
            "least-nodes" => Self::LeastNodes,
            "priority" => Self::Priority,
            "random" => Self::Random,
            _ => return Err(UnknownExpander),
        })
    }
}

/// Ranks groups by patterns over their ids.
#[derive(Clone, Debug, Default)]
pub struct Priorities(Vec<(i64, Regex)>);

/// A pattern that is no regular expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{pattern:?} is not a regular expression: {cause}")]
pub struct InvalidPattern {
    pattern: String,
    cause: String,
}

impl Priorities {
    /// Takes each priority with its patterns. A pattern may match anywhere in an id.
    pub fn new(table: impl IntoIterator<Item = (i64, Vec<String>)>) -> Result<Self, InvalidPattern> {
        let rows =
            table.into_iter().flat_map(|(priority, patterns)| patterns.into_iter().map(move |it| (priority, it)));
        let compiled = rows.map(|(priority, pattern)| match Regex::new(&pattern) {
            Ok(regex) => Ok((priority, regex)),
            Err(cause) => Err(InvalidPattern { pattern, cause: cause.to_string() }),
        });
        Ok(Self(compiled.try_collect()?))
    }

    /// A group that no pattern matches ranks below all that one does.
    pub(super) fn of(&self, group: &str) -> Option<i64> {
        self.0.iter().filter(|(_, pattern)| pattern.is_match(group)).map(|(priority, _)| *priority).max()
    }
}

impl PartialEq for Priorities {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|table| table.0.iter().map(|(priority, it)| (priority, it.as_str())));
        ours.eq(theirs)
    }
}
