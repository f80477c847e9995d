//! Reading back a new scaler's past from Prometheus, so that it need not learn from nothing.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::{Name, ObjectKey};
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::{ContainerHistory, TargetRef, WorkloadInput};
use rustc_hash::FxHashMap;
use std::time::Duration;

use super::usage::{CPU_SERIES, MEMORY_SERIES, REAL_CONTAINERS, any_of};
use crate::prometheus::{Error, Owners, Prometheus, apparent_name, by, pod_prefix, with_workload};

/// Enough to have seen a weekly peak.
const LOOK_BACK: SignedDuration = SignedDuration::from_hours(7 * 24);
const STEP: Duration = Duration::from_secs(300);
/// A scaler asks only once, so a store that is away for a moment is waited for.
const RETRIES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];

/// How the pods of a workload are put together: in PromQL, and here.
type Aggregate = (&'static str, fn(f64, f64) -> f64);
const SUM: Aggregate = ("sum", |a, b| a + b);
const MAX: Aggregate = ("max", f64::max);

type Histories = FxHashMap<ObjectKey, Vec<ContainerHistory>>;

/// One input for each scaler whose target has a past. A failure only means a cold start.
pub(super) async fn read(prometheus: Prometheus, targets: Vec<(ObjectKey, TargetRef)>) -> Vec<WorkloadInput> {
    let (sharing, apart) = targets.into_iter().partition(|(_, target)| target.shares_load());
    let mut inputs = read_alike(&prometheus, sharing, SUM).await;
    inputs.extend(read_alike(&prometheus, apart, MAX).await);
    inputs
}

async fn read_alike(
    prometheus: &Prometheus,
    targets: Vec<(ObjectKey, TargetRef)>,
    cpu: Aggregate,
) -> Vec<WorkloadInput> {
    if targets.is_empty() {
        return Vec::new();
    }
    let mut pauses = RETRIES.into_iter();
    let found = loop {
        match (by_workload(prometheus, &targets, cpu).await, pauses.next()) {
            (Ok(found), _) => break found,
            (Err(error), Some(pause)) if error.is_transient() => tokio::time::sleep(pause).await,
            (Err(error), _) => {
                tracing::warn!("no history for a warm start: {error}");
                return Vec::new();
            }
        }
    };
    let history = |(scaler, target): (ObjectKey, TargetRef)| {
        let named = |name: &str| found.get(&scaler.sibling(name));
        let containers = named(&target.name).or_else(|| named(&apparent_name(&target.name)))?.clone();
        Some(WorkloadInput::History { scaler, containers })
    };
    targets.into_iter().filter_map(history).collect()
}

async fn by_workload(
    prometheus: &Prometheus,
    targets: &[(ObjectKey, TargetRef)],
    (aggregate, merge): Aggregate,
) -> Result<Histories, Error> {
    let namespaces = any_of(targets.iter().map(|(scaler, _)| &scaler.namespace));
    let prefixes: Vec<Name> = targets.iter().map(|(_, target)| pod_prefix(&target.name).into()).collect();
    let scope = format!(r#"namespace=~"{namespaces}",pod=~"({}).+",{REAL_CONTAINERS}"#, any_of(&prefixes));
    let end = Timestamp::now();
    let range = async |aggregate: &str, function: &str, metric: &str| {
        let series = prometheus.select(metric, &scope);
        let pods = format!("max {} ({function}({series}[{}s]))", by("namespace, pod, container"), STEP.as_secs());
        let query = format!("{aggregate} {} ({})", by("namespace, workload, container"), with_workload(&pods));
        prometheus.range(&query, end - LOOK_BACK, end, STEP).await
    };
    let (cpu, memory, owners) = futures::try_join!(
        range(aggregate, "rate", CPU_SERIES),
        range("max", "max_over_time", MEMORY_SERIES),
        Owners::read(prometheus, &namespaces, end - LOOK_BACK, end),
    )?;

    let (memory, mut found) = (owners.gather(memory, f64::max), Histories::default());
    for (labels, cpu) in owners.gather(cpu, merge) {
        let (Some(memory), [namespace, workload, name]) = (memory.get(&labels), labels) else { continue };
        let both = |&(at, cores)| Some((at, Millicores::from_cores(cores), Bytes(memory.at(at)? as i64)));
        let history = ContainerHistory { name: name.into(), samples: cpu.samples.iter().filter_map(both).collect() };
        found.entry(ObjectKey::new(namespace, workload)).or_default().push(history);
    }
    Ok(found)
}
