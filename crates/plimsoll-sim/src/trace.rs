//! Recorded load: CPU and memory usage, request rates and batch jobs, read from CSV files.
//!
//! A file's columns tell its kind. Rows may come in any order, and one workload may span several files.

// Only for this crate's own tests and benchmarks.
#[doc(hidden)]
pub mod fleets;
// For `plimsoll advise`, and no part of the library's API.
#[doc(hidden)]
pub mod history;
mod noise;
mod series;
mod synthetic;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Mul;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::Resources;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_table::{Layout, Row, Table};

use self::history::{History, NODES};
pub use self::series::Series;

const USAGE: Layout = &["timestamp", "workload", "cpu_cores", "memory_bytes"];
const RATES: Layout = &["timestamp", "workload", "requests_per_second"];
const JOBS: Layout = &["job_id", "submission_time", "duration", "num_gpu"];
const PODS: Layout = &["name", "cpu_milli", "memory_mib", "creation_time", "deletion_time"];
const PROVISIONS: Layout = &["workload", "cpu_request_cores", "memory_request_bytes"];

const MAX_CORES: f64 = 1e5;
const MAX_BYTES: f64 = 1e15;
const MAX_RATE: f64 = 1e9;
const MAX_GPUS: f64 = 16_384.0;
const MIB: f64 = (1 << 20) as f64;
pub(crate) const GIB: f64 = (1 << 30) as f64;

/// The longest that one workload or job may last.
pub(crate) const MAX_SPAN: SignedDuration = SignedDuration::from_hours(400 * 24);

/// Why a trace could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be opened or unpacked.
    #[error("cannot read {file}")]
    Read {
        /// The file, as the user named it.
        file: String,
        /// What the system said.
        source: io::Error,
    },
    /// A line holds something that a trace cannot.
    #[error("{file}, line {line}: {problem}")]
    Line {
        /// The file, as the user named it.
        file: String,
        /// Counted from 1.
        line: u64,
        /// What is wrong, naming the column.
        problem: String,
    },
    /// The file as a whole is unusable.
    #[error("{file}: {problem}")]
    File {
        /// The file, as the user named it.
        file: String,
        /// What is wrong.
        problem: String,
    },
}

impl From<plimsoll_table::Error> for Error {
    fn from(error: plimsoll_table::Error) -> Self {
        match error {
            plimsoll_table::Error::Read { file, source } => Self::Read { file, source },
            plimsoll_table::Error::Line { file, line, problem } => Self::Line { file, line, problem },
            plimsoll_table::Error::File { file, problem } => Self::File { file, problem },
        }
    }
}

/// An amount of CPU and memory. It is fractional, since a trace is finer than a millicore.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, derive_more::Add, derive_more::AddAssign, derive_more::Sub, derive_more::Sum,
)]
pub struct Usage {
    /// CPU, in cores.
    pub cpu_cores: f64,
    /// Memory, in bytes.
    pub memory_bytes: f64,
}

impl Usage {
    /// The CPU, to the nearest millicore.
    pub(crate) fn cpu(self) -> Millicores {
        Millicores::from_cores(self.cpu_cores)
    }

    /// The memory, to the nearest byte.
    pub(crate) fn memory(self) -> Bytes {
        Bytes(self.memory_bytes.round() as i64)
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.cpu_cores <= room.cpu_cores && self.memory_bytes <= room.memory_bytes
    }

    /// The larger of each resource.
    pub(crate) fn max(self, other: Self) -> Self {
        Self { cpu_cores: self.cpu_cores.max(other.cpu_cores), memory_bytes: self.memory_bytes.max(other.memory_bytes) }
    }
}

impl Mul<f64> for Usage {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { cpu_cores: self.cpu_cores * factor, memory_bytes: self.memory_bytes * factor }
    }
}

impl From<&Resources> for Usage {
    fn from(resources: &Resources) -> Self {
        Self { cpu_cores: resources.cpu.cores(), memory_bytes: resources.memory.0 as f64 }
    }
}

/// What each pod of a workload asks for today.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Provision {
    /// The pod's requests.
    pub request: Usage,
    /// The pod's CPU limit in cores, if the file has that column. An empty cell or 0 reads as infinite.
    pub cpu_limit_cores: Option<f64>,
    /// The pod's memory limit in bytes, likewise.
    pub memory_limit_bytes: Option<f64>,
    /// How many pods there are, if the file says.
    pub replicas: Option<u32>,
}

/// A batch job.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Job {
    /// The team or cluster that submitted it; empty when the trace does not say.
    pub tenant: String,
    /// When it was submitted. A trace that counts from its own start reads as dates in 1970.
    pub submitted: Timestamp,
    /// How long it runs when it has all that it asks for.
    pub duration: SignedDuration,
    /// GPUs for the whole job.
    pub gpus: u32,
    /// CPU and memory for the whole job, where the trace records them.
    pub size: Option<Usage>,
    /// Its pods' priority, where the trace records one. Higher goes first.
    pub priority: Option<i32>,
}

/// Everything read so far, by the names that the files use.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Traces {
    /// Each workload's total usage.
    pub usage: BTreeMap<String, Series<Usage>>,
    /// Each workload's requests per second.
    pub request_rates: BTreeMap<String, Series<f64>>,
    /// Batch jobs.
    pub jobs: BTreeMap<String, Job>,
    /// How workloads are provisioned today.
    pub provisions: BTreeMap<String, Provision>,
    /// The usage that came with containers or replicas, of which `usage` has the totals, and the node counts.
    #[doc(hidden)]
    pub history: History,
}

impl Traces {
    /// The traces of a history. The error names a workload that is too long to replay.
    #[doc(hidden)]
    pub fn from_history(history: History) -> Result<Self, String> {
        let mut traces = Self { history, ..Self::default() };
        traces.add_up_history().map(|()| traces)
    }

    fn add_up_history(&mut self) -> Result<(), String> {
        for (name, containers) in &self.history.workloads {
            let total = history::total(containers).map_err(|why| format!("workload {name:?} {why}"))?;
            self.usage.insert(name.clone(), total);
        }
        Ok(())
    }

    /// Adds a CSV file, plain or gzipped, of any kind.
    pub fn read_file(&mut self, path: &Path) -> Result<(), Error> {
        let file = path.display().to_string();
        match File::open(path) {
            Ok(content) => self.read(&file, content),
            Err(source) => Err(Error::Read { file, source }),
        }
    }

    /// Adds CSV content, plain or gzipped, of any kind. `file` names it in errors.
    pub fn read(&mut self, file: &str, content: impl Read) -> Result<(), Error> {
        let table = Table::open(file, content, &[USAGE, RATES, JOBS, PODS, PROVISIONS, NODES])?;
        match table.layout() {
            NODES => self.history.read_table(table)?,
            USAGE if table.has("container") || table.has("replicas") => {
                self.history.read_table(table)?;
                self.add_up_history().map_err(|problem| Error::File { file: file.to_owned(), problem })?;
            }
            USAGE => read_series(table, &mut self.usage, usage, Usage::max)?,
            RATES => read_series(table, &mut self.request_rates, rate, f64::max)?,
            JOBS => read_named(table, "job_id", &mut self.jobs, job)?,
            PODS => read_named(table, "name", &mut self.jobs, pod)?,
            _ => read_named(table, "workload", &mut self.provisions, provision)?,
        }
        match self.usage.keys().find(|name| self.request_rates.contains_key(*name)) {
            Some(name) => Err(Error::File {
                file: file.to_owned(),
                problem: format!("workload {name:?} has both usage and request rates; keep one of the two"),
            }),
            None => Ok(()),
        }
    }
}

/// Reads samples by workload. Of two at the same time the `larger` stays, so that the order of rows never matters.
fn read_series<T: Copy>(
    mut table: Table<'_>,
    known: &mut BTreeMap<String, Series<T>>,
    value: fn(&Row<'_>) -> Result<Option<T>, String>,
    larger: fn(T, T) -> T,
) -> Result<(), plimsoll_table::Error> {
    let mut read = BTreeMap::<String, Vec<_>>::new();
    table.for_each_row(|row| {
        let (name, at) = (row.text("workload")?, row.time("timestamp")?);
        match (value(row)?, read.get_mut(name)) {
            (Some(value), Some(samples)) => samples.push((at, value)),
            (Some(value), None) => drop(read.insert(name.to_owned(), vec![(at, value)])),
            (None, _) => {}
        }
        Ok(())
    })?;
    if read.is_empty() {
        return Err(table.error("every row lacks a value".to_owned()));
    }
    for (name, mut samples) in read {
        samples.extend(known.get(&name).into_iter().flat_map(Series::samples));
        let series = Series::new(samples, larger).map_err(|why| table.error(format!("workload {name:?} {why}")))?;
        known.insert(name, series);
    }
    Ok(())
}

/// Reads a row for each name. A row may be repeated, but not contradicted.
fn read_named<T: PartialEq>(
    mut table: Table<'_>,
    key: &str,
    known: &mut BTreeMap<String, T>,
    value: fn(&Row<'_>) -> Result<T, String>,
) -> Result<(), plimsoll_table::Error> {
    table.for_each_row(|row| {
        let (name, value) = (row.text(key)?, value(row)?);
        if known.get(name).is_some_and(|earlier| *earlier != value) {
            return Err(format!("{key} {name:?} appears earlier with other values"));
        }
        known.insert(name.to_owned(), value);
        Ok(())
    })
}

fn usage(row: &Row<'_>) -> Result<Option<Usage>, String> {
    let both = row.optional("cpu_cores", MAX_CORES)?.zip(row.optional("memory_bytes", MAX_BYTES)?);
    Ok(both.map(|(cpu_cores, memory_bytes)| Usage { cpu_cores, memory_bytes }))
}

fn rate(row: &Row<'_>) -> Result<Option<f64>, String> {
    row.optional("requests_per_second", MAX_RATE)
}

fn job(row: &Row<'_>) -> Result<Job, String> {
    Ok(Job {
        tenant: row.text("tenant").or(row.text("cluster")).unwrap_or_default().to_owned(),
        submitted: row.time("submission_time")?,
        duration: SignedDuration::from_secs(row.count("duration", MAX_SPAN.as_secs_f64())?.ceil() as i64),
        gpus: row.number("num_gpu", MAX_GPUS)?.ceil() as u32,
        size: usage(row)?,
        priority: priority(row)?,
    })
}

fn priority(row: &Row<'_>) -> Result<Option<i32>, String> {
    let Some(text) = row.given("priority")? else { return Ok(None) };
    let signed = text.parse::<i32>().map(f64::from).or_else(|_| row.count("priority", 1e9))?;
    let is_whole = signed.fract() == 0.0 && signed.abs() <= 1e9;
    is_whole
        .then_some(Some(signed as i32))
        .ok_or_else(|| format!("priority {text:?} is not a whole number up to a billion"))
}

/// A row of a pod list, as a job of one worker.
fn pod(row: &Row<'_>) -> Result<Job, String> {
    let submitted = row.time("creation_time")?;
    let duration = row.time("deletion_time")?.duration_since(submitted);
    if duration.is_negative() || duration > MAX_SPAN {
        return Err("deletion_time must follow creation_time, by at most 400 days".to_owned());
    }
    let size = Usage {
        cpu_cores: row.count("cpu_milli", MAX_CORES * 1e3)? / 1e3,
        memory_bytes: row.count("memory_mib", MAX_BYTES / MIB)? * MIB,
    };
    let gpus = row.optional("num_gpu", MAX_GPUS)?.unwrap_or(0.0).ceil() as u32;
    Ok(Job { tenant: String::new(), submitted, duration, gpus, size: Some(size), priority: priority(row)? })
}

fn provision(row: &Row<'_>) -> Result<Provision, String> {
    let limit = |column, max, request: f64| match row.optional(column, max)?.filter(|limit| *limit > 0.0) {
        Some(limit) if limit < request => Err(format!("{column} is below the request")),
        limit => Ok(row.has(column).then_some(limit.unwrap_or(f64::INFINITY))),
    };
    let request = Usage {
        cpu_cores: row.number("cpu_request_cores", MAX_CORES)?,
        memory_bytes: row.number("memory_request_bytes", MAX_BYTES)?,
    };
    Ok(Provision {
        request,
        cpu_limit_cores: limit("cpu_limit_cores", MAX_CORES, request.cpu_cores)?,
        memory_limit_bytes: limit("memory_limit_bytes", MAX_BYTES, request.memory_bytes)?,
        replicas: row.optional("replicas", 10_000.0)?.map(|replicas| replicas.ceil().max(1.0) as u32),
    })
}
