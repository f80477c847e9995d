//! Each service's ready pods at every step of its trace, as CSV.

use std::io::{self, Write};

use jiff::Timestamp;
use plimsoll_core::units::{Bytes, Millicores};

use crate::outcome::Outcome;
use crate::scenario::Scenario;

const HEADER: [&str; 6] = ["timestamp", "stack", "workload", "replicas", "cpu_request_cores", "memory_request_bytes"];

/// Totals over a service's ready pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ready {
    pub(crate) replicas: u32,
    pub(crate) cpu: Millicores,
    pub(crate) memory: Bytes,
}

/// The moments at which a service's ready pods changed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Track(Vec<(Timestamp, Ready)>);

impl Track {
    pub(crate) fn record(&mut self, now: Timestamp, ready: Ready) {
        if self.0.last().is_none_or(|(_, last)| *last != ready) {
            self.0.push((now, ready));
        }
    }

    /// What stood ready just before `at`, and so before anything could react to that moment's load.
    fn before(&self, at: Timestamp) -> Ready {
        let changes = &self.0[..self.0.partition_point(|(changed, _)| *changed < at)];
        changes.last().map(|(_, ready)| *ready).unwrap_or_default()
    }
}

impl Scenario {
    /// Writes a row for each of this scenario's `outcomes`, traced workloads and steps.
    pub fn write_timeline(&self, outcomes: &[Outcome], out: impl Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(HEADER)?;
        for stack in outcomes {
            for (service, outcome) in self.services.iter().zip(&stack.workloads) {
                let name = as_text(&service.name);
                for at in service.load.steps() {
                    let Ready { replicas, cpu, memory } = outcome.track.before(at);
                    csv.serialize((at.as_second(), stack.title, &name, replicas, cpu.cores(), memory.0))?;
                }
            }
        }
        csv.flush()
    }
}

/// Keeps a spreadsheet from running a name as a formula.
fn as_text(name: &str) -> String {
    if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{name}") } else { name.to_owned() }
}
