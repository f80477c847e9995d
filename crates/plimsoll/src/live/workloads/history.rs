//! Reading back a new scaler's past from Prometheus, so that it need not learn from nothing.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::ObjectKey;
use plimsoll_core::units::{Bytes, Millicores};
use plimsoll_core::workloads::{ContainerHistory, TargetRef, WorkloadInput};
use rustc_hash::FxHashMap;
use std::time::Duration;

use super::usage::{CPU_SERIES, MEMORY_SERIES, REAL_CONTAINERS, any_of};
use crate::prometheus::{Prometheus, Series, with_workload};

/// Enough to have seen a weekly peak.
const LOOK_BACK: SignedDuration = SignedDuration::from_hours(7 * 24);
const STEP: Duration = Duration::from_secs(300);

/// One input for each scaler whose target has a past. A failure only means a cold start.
pub(super) async fn read(prometheus: Prometheus, targets: Vec<(ObjectKey, TargetRef)>) -> Vec<WorkloadInput> {
    let namespaces = any_of(targets.iter().map(|(scaler, _)| &scaler.namespace));
    let names = any_of(targets.iter().map(|(_, target)| &target.name));
    let end = Timestamp::now();
    let range = async |aggregate: &str, function: &str, series: &str| {
        let selected = format!(r#"{series}{{namespace=~"{namespaces}",pod=~"({names})-.+",{REAL_CONTAINERS}}}"#);
        let containers = format!("max by (namespace, pod, container) ({function}({selected}[{}s]))", STEP.as_secs());
        let query = format!("{aggregate} by (namespace, workload, container) ({})", with_workload(&containers));
        prometheus.range(&query, end - LOOK_BACK, end, STEP).await
    };
    let answers = futures::try_join!(range("sum", "rate", CPU_SERIES), range("max", "max_over_time", MEMORY_SERIES));
    let Ok((cpu, memory)) = answers.inspect_err(|error| tracing::warn!("no history for a warm start: {error}")) else {
        return Vec::new();
    };
    let found = by_workload(&cpu, &memory);
    let history = |(scaler, target): (ObjectKey, TargetRef)| {
        let containers = found.get(&scaler.sibling(target.name))?.clone();
        Some(WorkloadInput::History { scaler, containers })
    };
    targets.into_iter().filter_map(history).collect()
}

fn by_workload(cpu: &[Series], memory: &[Series]) -> FxHashMap<ObjectKey, Vec<ContainerHistory>> {
    fn container(series: &Series) -> [&str; 3] {
        ["namespace", "workload", "container"].map(|label| series.label(label))
    }
    let memory: FxHashMap<_, _> = memory.iter().map(|series| (container(series), series)).collect();
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for cpu in cpu {
        let labels @ [namespace, workload, name] = container(cpu);
        let Some(memory) = memory.get(&labels) else { continue };
        let both = |&(at, cores)| Some((at, Millicores::from_cores(cores), Bytes(memory.at(at)? as i64)));
        let history = ContainerHistory { name: name.into(), samples: cpu.samples.iter().filter_map(both).collect() };
        found.entry(ObjectKey::new(namespace, workload)).or_default().push(history);
    }
    found
}
