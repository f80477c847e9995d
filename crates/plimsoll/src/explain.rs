//! The answers of `plimsoll explain`: what holds an object where it is, and the smallest change that would move it.

pub(crate) mod batch;
pub(crate) mod node;
pub(crate) mod pod;
mod remedy;
pub(crate) mod scaler;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::{CPU, EPHEMERAL_STORAGE, MEMORY, Resources};
use plimsoll_core::units::{Bytes, Millicores};
use serde::Serialize;
use std::io::{self, Write};

use crate::table::printable;

/// An answer about one object.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Explanation {
    /// One sentence on how it stands.
    verdict: String,
    /// The constraints behind that, the binding one first.
    reasons: Vec<String>,
    /// Alternatives, the smallest first.
    changes: Vec<String>,
    pub(crate) data: Vec<Source>,
}

/// Something that an answer rests on, and how old it is.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Source {
    source: String,
    /// `None` if it does not say.
    as_of: Option<Timestamp>,
    age_seconds: Option<i64>,
}

impl Source {
    pub(crate) fn new(source: impl Into<String>, as_of: Option<Timestamp>) -> Self {
        let age_seconds = as_of.map(|time| Timestamp::now().duration_since(time).as_secs().max(0));
        Self { source: source.into(), as_of, age_seconds }
    }

    fn describe(&self) -> String {
        match self.as_of.zip(self.age_seconds) {
            Some((time, age)) => format!("{}: as of {time:.0}, {:#} ago", self.source, SignedDuration::from_secs(age)),
            None => format!("{}: age unknown", self.source),
        }
    }
}

impl Explanation {
    fn new(verdict: String) -> Self {
        Self { verdict, ..Self::default() }
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", printable(&self.verdict))?;
        let data = self.data.iter().map(Source::describe).collect();
        for (title, lines) in [("Why", &self.reasons), ("What would change it", &self.changes), ("Data", &data)] {
            if !lines.is_empty() {
                writeln!(out, "\n{title}")?;
                lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
            }
        }
        Ok(())
    }
}

/// An amount as a manifest would state it.
fn amount(resource: &str, amount: i64) -> String {
    match resource {
        CPU => Millicores(amount).to_string(),
        _ if is_in_bytes(resource) => Bytes(amount).to_string(),
        _ => amount.to_string(),
    }
}

fn is_in_bytes(resource: &str) -> bool {
    [MEMORY, EPHEMERAL_STORAGE].contains(&resource) || resource.starts_with("hugepages-")
}

/// As in `cpu 500m, memory 1Gi`.
fn amounts(resources: &Resources) -> String {
    let listed = resources.iter().map(|(resource, units)| format!("{resource} {}", amount(resource, units))).join(", ");
    if listed.is_empty() { "nothing".into() } else { listed }
}
