//! Reading the traces that the flags name.

use std::io;
use std::path::PathBuf;

use itertools::Itertools;
use plimsoll_sim::trace::Traces;
use tracing::warn;

use crate::failure::{Context, Failure};

/// Names are taken as they are written, so those that look like a slip get a warning.
pub(super) fn read<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<Traces, Failure> {
    let mut traces = Traces::default();
    for path in paths {
        let read = if path == "-" { traces.read("stdin", io::stdin().lock()) } else { traces.read_file(path) };
        read.or_bad_input("reading a trace")?;
    }
    let folded = |name: &str| name.trim_matches(|it: char| !it.is_alphanumeric()).to_lowercase();
    let workloads = traces.usage.keys().chain(traces.request_rates.keys()).map(|name| (folded(name), name));
    for ((_, one), (_, other)) in workloads.sorted().tuple_windows().filter(|(one, other)| one.0 == other.0) {
        warn!("{one:?} and {other:?} are replayed as two workloads; if they are one, spell them alike");
    }
    for name in traces.jobs.keys().filter(|name| matches!(&*folded(name), "total" | "grand total" | "sum")) {
        warn!("{name:?} is replayed as a job; if it is a row of totals, remove it");
    }
    Ok(traces)
}
