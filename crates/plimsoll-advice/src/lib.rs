//! What a cluster costs, what to change, and what each change would save.
//!
//! ```text
//! objects ─▶ workloads ─┬─▶ usage ─▶ sizing ─┬─▶ savings, by repacking ─▶ Report ─▶ text, page, patches
//! history ──────────────┘                    │
//! nodes, pools, prices ─▶ fleet ─────────────┴─▶ bill
//! ```
//!
//! It does no I/O. This crate is the `plimsoll` program's own, and no part of the supported API.

pub mod bill;
pub mod demo;
mod fleet;
mod inputs;
mod node_advice;
mod patch;
mod replay;
mod report;
mod savings;
mod sizing;
mod usage;
mod workloads;

use itertools::Itertools;

pub use inputs::{Error, Inputs, Settings};
pub use report::{Advice, Kind, Report, Risk};

use fleet::Fleet;
use report::{Caveats, WorkloadRow};
use usage::Past;

/// Works out the bill and the advice.
pub fn advise(inputs: &Inputs, settings: &Settings) -> Result<Report, Error> {
    work_out(inputs, settings, None)
}

/// The same, and replays the history through each step of adoption. `progress` is told the share of that which is done.
pub fn advise_and_replay(inputs: &Inputs, settings: &Settings, progress: impl Fn(f64) + Sync) -> Result<Report, Error> {
    work_out(inputs, settings, Some(&progress))
}

fn work_out(inputs: &Inputs, settings: &Settings, replays: Option<&(dyn Fn(f64) + Sync)>) -> Result<Report, Error> {
    let mut caveats = Caveats::from(inputs.caveats.clone());
    let cluster = inputs.cluster(&mut caveats)?;
    let fleet = Fleet::new(&cluster, inputs, settings, &mut caveats)?;
    let workloads = workloads::gather(&cluster, &inputs.objects);

    let readings = inputs.readings(&workloads)?;
    let history = readings.as_ref().unwrap_or(&inputs.history);
    let past = Past::new(history, &workloads, inputs, &mut caveats);
    let mut review = |workload| sizing::review(workload, &past, &cluster, settings, &mut caveats);
    let reviews = workloads.iter().map(&mut review).collect_vec();

    let monthly_cost = fleet.monthly_cost(&inputs.history, settings, &mut caveats);
    let savings = savings::estimate(&cluster, &inputs.objects, &fleet, &reviews, monthly_cost, settings);
    let mut advice = node_advice::all(&cluster, &fleet, &savings, settings, &mut caveats);
    for (review, saving) in reviews.iter().zip(&savings.workloads) {
        advice.extend(review.advice(*saving, &mut caveats));
    }

    let sources = replay::Sources { inputs, settings, fleet: &fleet, reviews: &reviews, past: &past };
    let replay = replays.map(|progress| sources.replay(monthly_cost, progress));
    let replay = replay.and_then(|it| it.map_err(|why| caveats.add(format!("There is no replay: {why}."))).ok());

    let bill = bill::Bill::new(&cluster, &fleet, &reviews, monthly_cost, settings.group_by.as_deref());
    let rows = reviews.iter().filter(|it| it.workload.is_lasting).map(|it| WorkloadRow::new(it, &past)).collect();
    let mut report = Report::new(monthly_cost, bill, advice, caveats, rows);
    (report.nodes, report.history_days, report.synthetic) = (cluster.node_set().len(), past.days(), inputs.synthetic);
    Ok(Report { replay, ..report })
}
