//! What a replay on a fixed fleet found. These types serialise to the JSON of `plimsoll simulate --fixed-fleet`.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::{Fleet, Job, Run};
use crate::outcome::share;

/// The fewest GPUs of each class of job.
const SIZES: [(u32, &str); 4] = [(0, "up to 1 GPU"), (2, "2 to 7 GPUs"), (8, "8 to 31 GPUs"), (32, "32 GPUs or more")];
/// The table has rows for this many teams, those with the most jobs.
const MOST_TEAMS: usize = 12;

/// The same jobs under each scheduler.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Queueing {
    /// How many were submitted.
    pub jobs: usize,
    /// The size of the fleet.
    pub gpus: i64,
    /// From the first submission to the last. All but the waits is measured over this time.
    pub hours: f64,
    /// The baselines, and then Plimsoll.
    pub schedulers: Vec<Figures>,
}

/// What one scheduler did.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Figures {
    /// Which one.
    pub name: &'static str,
    /// Of all jobs.
    pub waits: Waits,
    /// By class of size, the smallest first.
    pub waits_by_size: Vec<Waits>,
    /// By team.
    pub waits_by_team: Vec<Waits>,
    /// The work that was done and kept.
    pub gpu_hours: f64,
    /// The work that was lost to preemption.
    pub lost_gpu_hours: f64,
    /// The share of the fleet's time in which it did neither.
    pub idle_gpu_share: f64,
    /// How often a running job was stopped.
    pub preemptions: u32,
    /// The jobs that had not ended by the last submission.
    pub unfinished_jobs: usize,
    /// The jobs that did not start even once all others had ended. They are left out of the waits.
    pub never_started: usize,
}

/// The time from submission to first start.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Waits {
    /// Which jobs.
    pub of: String,
    /// How many there are.
    pub jobs: usize,
    /// `None` if none started.
    pub median_seconds: Option<i64>,
    /// The 95th percentile.
    pub p95_seconds: Option<i64>,
    /// The longest.
    pub max_seconds: Option<i64>,
}

impl Waits {
    fn new(of: &str, jobs: &[(&Job, &Run)]) -> Self {
        let waits =
            jobs.iter().filter_map(|(job, run)| Some(run.started?.duration_since(job.batch.submitted).as_secs()));
        let waits = waits.sorted().collect_vec();
        let percentile = |percent: usize| waits.get((waits.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        Self {
            of: of.into(),
            jobs: jobs.len(),
            median_seconds: percentile(50),
            p95_seconds: percentile(95),
            max_seconds: percentile(100),
        }
    }

    fn cell(&self) -> String {
        let time = |seconds: Option<i64>| match seconds {
            None => "-".into(),
            Some(seconds @ ..120) => format!("{seconds} s"),
            Some(seconds @ ..3600) => format!("{} min", seconds / 60),
            Some(seconds) => format!("{:.1} h", seconds as f64 / 3600.0),
        };
        format!("{} / {}", time(self.median_seconds), time(self.p95_seconds))
    }
}

impl Queueing {
    pub(super) fn new(fleet: &Fleet, results: impl IntoIterator<Item = (&'static str, Vec<Run>)>) -> Self {
        let [first, last] = [0, fleet.jobs.len() - 1].map(|job| fleet.jobs[job].batch.submitted);
        let hours = |from: Timestamp, to: Timestamp| to.min(last).duration_since(from).as_secs_f64().max(0.0) / 3600.0;
        let figures = |(name, runs): (&'static str, Vec<Run>)| {
            let all = fleet.jobs.iter().zip(&runs).collect_vec();
            let gpu_hours = |of: fn(&Run) -> &[(Timestamp, Timestamp)]| {
                let stretches = all.iter().flat_map(|(job, run)| {
                    of(run).iter().map(|&(from, to)| f64::from(job.batch.gpus()) * hours(from, to))
                });
                stretches.sum::<f64>() + 0.0
            };
            let (kept, lost) = (gpu_hours(|run| &run.kept), gpu_hours(|run| &run.lost));
            let size = |job: &Job| SIZES.iter().rposition(|&(least, _)| job.batch.gpus() >= least).unwrap_or(0);
            let by_size = BTreeMap::from_iter(all.iter().copied().into_group_map_by(|(job, _)| size(job)));
            let by_team = BTreeMap::from_iter(all.iter().copied().into_group_map_by(|(job, _)| &job.team));
            Figures {
                name,
                waits: Waits::new("all jobs", &all),
                waits_by_size: by_size.iter().map(|(size, jobs)| Waits::new(SIZES[*size].1, jobs)).collect(),
                waits_by_team: by_team.iter().map(|(team, jobs)| Waits::new(team, jobs)).collect(),
                gpu_hours: kept,
                lost_gpu_hours: lost,
                idle_gpu_share: 1.0 - share(kept + lost, fleet.gpus() as f64 * hours(first, last)),
                preemptions: runs.iter().map(|run| run.preemptions).sum(),
                unfinished_jobs: runs.iter().filter(|run| run.ended.is_none_or(|end| end > last)).count(),
                never_started: runs.iter().filter(|run| run.started.is_none()).count(),
            }
        };
        Self {
            jobs: fleet.jobs.len(),
            gpus: fleet.gpus(),
            hours: hours(first, last),
            schedulers: results.into_iter().map(figures).collect(),
        }
    }

    /// A table with a column for each scheduler, its header first.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let row = |title: &str, cell: &dyn Fn(&Figures) -> String| {
            [title.to_owned()].into_iter().chain(self.schedulers.iter().map(cell)).collect_vec()
        };
        let title = |it: &Waits| format!("  {} ({})", it.of.escape_debug(), it.jobs);
        let Some(any) = self.schedulers.first() else { return Vec::new() };
        let sizes =
            any.waits_by_size.iter().enumerate().map(|(at, it)| row(&title(it), &|it| it.waits_by_size[at].cell()));
        let teams = any.waits_by_team.iter().enumerate().filter(|_| any.waits_by_team.len() > 1);
        let teams = teams.sorted_by_key(|(_, it)| std::cmp::Reverse(it.jobs)).take(MOST_TEAMS);
        let teams = teams.map(|(at, it)| row(&title(it), &|it| it.waits_by_team[at].cell()));
        let totals = [
            row("GPU-hours of work", &|it| format!("{:.0}", it.gpu_hours)),
            row("GPU-hours lost", &|it| format!("{:.0}", it.lost_gpu_hours)),
            row("Idle GPUs", &|it| format!("{:.1}%", 100.0 * it.idle_gpu_share)),
            row("Preemptions", &|it| it.preemptions.to_string()),
            row("Unfinished jobs", &|it| it.unfinished_jobs.to_string()),
            row("Never started", &|it| it.never_started.to_string()),
        ];
        let head = [row("", &|it| it.name.into()), row("Wait, median / p95", &|it| it.waits.cell())];
        head.into_iter().chain(sizes).chain(teams).chain(totals).collect()
    }
}
