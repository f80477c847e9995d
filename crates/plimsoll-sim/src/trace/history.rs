//! A cluster's past in detail: each container's usage with its replicas, and the number of nodes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::object::Name;
use plimsoll_table::{Layout, Row, Table};
use rustc_hash::FxHashMap;

use super::{Error, MAX_BYTES, MAX_CORES, MAX_SPAN, Series, USAGE, Usage};

pub(super) const NODES: Layout = &["timestamp", "nodes"];
const MAX_REPLICAS: f64 = 60_000.0;
const MAX_NODES: f64 = 1e6;
/// The step where there is only one moment.
const DEFAULT_STEP: i64 = 300;

/// One container over all its pods, for one step. Two weeks of a large cluster have ten million.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// The start of the step, in Unix seconds.
    pub at: i64,
    /// The total, in cores.
    pub cpu: f32,
    /// The total, in bytes.
    pub memory: f32,
    /// The cores of the busiest pod; zero if that is not known.
    pub max_cpu: f32,
    /// The bytes of the largest pod, likewise.
    pub max_memory: f32,
    /// How many pods ran.
    pub replicas: Option<u16>,
    /// The share of its periods in which the worst-off pod was throttled.
    pub throttled_percent: u8,
    /// OOM kills.
    pub kills: u8,
}

impl Sample {
    /// Of two for one moment the larger counts, so that the order of rows never matters.
    fn absorb(&mut self, other: &Self) {
        (self.cpu, self.memory) = (self.cpu.max(other.cpu), self.memory.max(other.memory));
        (self.max_cpu, self.max_memory) = (self.max_cpu.max(other.max_cpu), self.max_memory.max(other.max_memory));
        self.replicas = self.replicas.max(other.replicas);
        self.throttled_percent = self.throttled_percent.max(other.throttled_percent);
        self.kills = self.kills.max(other.kills);
    }

    fn read(row: &Row<'_>) -> Result<Option<Self>, String> {
        let (at, replicas) = (row.time("timestamp")?.as_second(), row.optional("replicas", MAX_REPLICAS)?);
        let (cpu, memory) = (row.optional("cpu_cores", MAX_CORES)?, row.optional("memory_bytes", MAX_BYTES)?);
        let Some((cpu, memory)) = cpu.zip(memory).or((replicas == Some(0.0)).then_some((0.0, 0.0))) else {
            return Ok(None);
        };
        if replicas == Some(0.0) && cpu + memory > 0.0 {
            return Err("replicas is 0, which means that none ran, but the row has usage".to_owned());
        }
        let extra = |column, max| row.optional(column, max).map(Option::unwrap_or_default);
        Ok(Some(Self {
            at,
            cpu: cpu as f32,
            memory: at_least(memory),
            max_cpu: extra("max_cpu_cores", MAX_CORES)? as f32,
            max_memory: at_least(extra("max_memory_bytes", MAX_BYTES)?),
            // A fraction is a mean over the step. Fewer pods make each one's share larger, which is the safe side.
            replicas: replicas.map(|count| if count > 0.0 { (count as u16).max(1) } else { 0 }),
            throttled_percent: (100.0 * extra("throttled_share", 1.0)?).round() as u8,
            kills: extra("oom_kills", 1e9)?.ceil() as u8,
        }))
    }
}

/// Kubernetes has no capitals in a container's name, so they are a spreadsheet's doing.
fn container<'a>(row: &'a Row<'_>) -> Result<Cow<'a, str>, String> {
    match row.text("container")? {
        name if !name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-') => {
            Err(format!("container {name:?} has more than letters, digits and hyphens, as no container's name does"))
        }
        name if name.bytes().any(|c| c.is_ascii_uppercase()) => Ok(name.to_ascii_lowercase().into()),
        name => Ok(name.into()),
    }
}

/// A peak must not be rounded down.
fn at_least(bytes: f64) -> f32 {
    if f64::from(bytes as f32) < bytes { (bytes as f32).next_up() } else { bytes as f32 }
}

/// A kind of machine, as far as its price goes. What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKind {
    /// Such as `m6i.large`.
    pub instance_type: Name,
    /// Such as `spot`, in any cloud's spelling.
    pub capacity_type: Name,
    /// Its zone.
    pub zone: Name,
}

/// A workload's samples by container, oldest first. A trace that names no containers has one with an empty name.
pub type Containers = Vec<(Name, Vec<Sample>)>;

/// What a cluster used and had. Call [`Self::put_in_order`] after adding to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// By the name that the trace gives each workload.
    pub workloads: FxHashMap<String, Containers>,
    /// How many nodes of each kind there were, by Unix second. A kind that a moment lacks had none; NaN is unknown.
    pub nodes: BTreeMap<NodeKind, BTreeMap<i64, f64>>,
}

impl History {
    /// Adds a trace of usage or of node counts, plain or gzipped. `file` names it in errors.
    pub fn read(&mut self, file: &str, content: impl Read) -> Result<(), Error> {
        Ok(self.read_table(Table::open(file, content, &[USAGE, NODES])?)?)
    }

    pub(super) fn read_table(&mut self, mut table: Table<'_>) -> Result<(), plimsoll_table::Error> {
        if table.layout() == NODES {
            return table.for_each_row(|row| self.read_nodes(row));
        }
        let (names_containers, mut any) = (table.has("container"), false);
        table.for_each_row(|row| {
            let (sample, workload) = (Sample::read(row)?, row.text("workload")?);
            let container = if names_containers { container(row)? } else { Cow::default() };
            any |= sample.is_some();
            sample.into_iter().for_each(|sample| self.add(workload, &container, sample));
            Ok(())
        })?;
        if !any {
            return Err(table.error("every row lacks a value".to_owned()));
        }
        self.put_in_order();
        let problems = self.workloads.iter().filter_map(|(name, containers)| Some((name, problem(containers)?)));
        problems.min().map_or(Ok(()), |(name, why)| Err(table.error(format!("workload {name:?} {why}"))))
    }

    fn read_nodes(&mut self, row: &Row<'_>) -> Result<(), String> {
        let text = |column| row.given(column).map(|text| Name::from(text.unwrap_or_default()));
        let (instance_type, capacity_type, zone) = (text("instance_type")?, text("capacity_type")?, text("zone")?);
        let at = row.time("timestamp")?.as_second();
        let count = row.optional("nodes", MAX_NODES)?.unwrap_or(f64::NAN);
        let known = self.nodes.entry(NodeKind { instance_type, capacity_type, zone }).or_default().entry(at);
        known.and_modify(|known| *known = known.max(count)).or_insert(count);
        Ok(())
    }

    /// Adds one sample.
    pub fn add(&mut self, workload: &str, container: &str, sample: Sample) {
        let Some(containers) = self.workloads.get_mut(workload) else {
            self.workloads.insert(workload.to_owned(), vec![(container.into(), vec![sample])]);
            return;
        };
        match containers.binary_search_by(|(name, _)| name.as_str().cmp(container)) {
            Ok(index) => containers[index].1.push(sample),
            Err(index) => containers.insert(index, (container.into(), vec![sample])),
        }
    }

    /// Takes in another stretch of time.
    pub fn append(&mut self, other: Self) {
        for (workload, containers) in other.workloads {
            for (container, samples) in containers {
                samples.into_iter().for_each(|sample| self.add(&workload, &container, sample));
            }
        }
        other.nodes.into_iter().for_each(|(kind, counts)| self.nodes.entry(kind).or_default().extend(counts));
    }

    /// Sorts each container's samples, and merges those of one moment.
    pub fn put_in_order(&mut self) {
        for (_, samples) in self.workloads.values_mut().flatten() {
            samples.sort_by_key(|sample| sample.at);
            samples.dedup_by(|repeat, kept| (repeat.at == kept.at).then(|| kept.absorb(repeat)).is_some());
            samples.shrink_to_fit();
        }
    }

    /// Every moment that has a sample, in order, and the usual seconds between two.
    pub fn moments(&self) -> (Vec<i64>, i64) {
        let samples = self.workloads.values().flatten().flat_map(|(_, samples)| samples);
        let moments: rustc_hash::FxHashSet<_> = samples.map(|sample| sample.at).collect();
        // Workloads need not be sampled at the same moments, so each has its own say.
        let steps = self.workloads.values().flatten().filter_map(|(_, samples)| step(samples));
        (moments.into_iter().sorted().collect(), median(steps).unwrap_or(DEFAULT_STEP))
    }

    /// The mean number of nodes of each kind, over the moments at which all are known. Empty if there are none.
    pub fn mean_nodes(&self) -> Vec<(&NodeKind, f64)> {
        let all = self.nodes.values().flatten();
        let unknown: BTreeSet<_> = all.clone().filter(|(_, count)| count.is_nan()).map(|(at, _)| at).collect();
        let moments = (all.map(|(at, _)| at).unique().count() - unknown.len()) as f64;
        let mean = |counts: &BTreeMap<i64, f64>| {
            counts.iter().filter(|(at, _)| !unknown.contains(at)).map(|(_, count)| count / moments).sum()
        };
        self.nodes.iter().filter(|_| moments > 0.0).map(|(kind, counts)| (kind, mean(counts))).collect()
    }
}

/// The usual seconds between two samples, if there are two.
pub fn step(samples: &[Sample]) -> Option<i64> {
    median(samples.iter().take(1024).tuple_windows().map(|(a, b)| b.at - a.at))
}

fn median(values: impl Iterator<Item = i64>) -> Option<i64> {
    let values = values.sorted().collect_vec();
    values.get(values.len().saturating_sub(1) / 2).copied()
}

/// Completes "the workload ...".
fn problem(containers: &Containers) -> Option<&'static str> {
    let ends = containers.iter().flat_map(|(_, samples)| [samples[0].at, samples[samples.len() - 1].at]);
    match ends.minmax().into_option()? {
        (first, last) if last - first > MAX_SPAN.as_secs() => {
            Some("spans more than 400 days; check its first and last timestamps")
        }
        _ if containers.len() > 1 && containers[0].0.is_empty() => {
            Some("has usage both by container and as a whole; keep one of the two")
        }
        _ => None,
    }
}

/// The sum over a workload's containers, each of whose samples holds for a step.
pub(super) fn total(containers: &Containers) -> Result<Series<Usage>, &'static str> {
    let moments = containers.iter().map(|(_, samples)| samples.iter().map(|sample| sample.at)).kmerge().dedup();
    let mut cursors = containers.iter().map(|(_, samples)| (&samples[..], step(samples).unwrap_or(1))).collect_vec();
    let sum = |at: i64| {
        let mut sum = Usage::default();
        for (rest, step) in &mut cursors {
            while rest.get(1).is_some_and(|next| next.at <= at) {
                *rest = &rest[1..];
            }
            // Across a gap of its own a container goes on, but not after its last sample.
            if rest[0].at <= at && (rest.len() > 1 || at < rest[0].at + *step) {
                sum += Usage { cpu_cores: rest[0].cpu.into(), memory_bytes: rest[0].memory.into() };
            }
        }
        Some((Timestamp::from_second(at).ok()?, sum))
    };
    Series::new(moments.filter_map(sum).collect(), Usage::max)
}
