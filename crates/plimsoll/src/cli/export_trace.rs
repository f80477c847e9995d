//! `plimsoll export-trace`.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use crate::failure::{Context, Failure};
use crate::prometheus::{Prometheus, PrometheusFlags, Series, with_workload};

const TIMEOUT: Duration = Duration::from_secs(120);
/// Short ranges keep each query well inside Prometheus's limit on samples.
const STEPS_PER_QUERY: i32 = 288;

/// Print each workload's CPU and memory history from Prometheus, as a trace for `simulate`
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  \
    plimsoll export-trace --prometheus-address http://localhost:9090 \\\n    \
    --workloads workloads.csv > usage.csv\n  \
    plimsoll simulate --trace usage.csv --workloads workloads.csv")]
pub(super) struct Args {
    /// How many days to look back
    #[arg(long, default_value_t = 14, value_parser = clap::value_parser!(u16).range(1..=400))]
    days: u16,
    /// The time between rows; it must span at least two scrapes
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = step)]
    step: SignedDuration,
    /// Only this namespace
    #[arg(short, long, value_name = "NAME", value_parser = super::namespace)]
    namespace: Option<String>,
    /// Also write today's requests, limits and replicas here, from the series of kube-state-metrics
    #[arg(long, value_name = "CSV")]
    workloads: Option<PathBuf>,
    #[command(flatten)]
    prometheus: PrometheusFlags,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let endpoint = args.prometheus.endpoint().ok_or_else(|| Failure::bad_input("--prometheus-address is required"))?;
    let prometheus = Prometheus::new(endpoint, TIMEOUT).or_bad_input("setting up Prometheus")?;
    // Only valid Kubernetes names are matched, so no name needs quoting in a query or in the CSV.
    let namespace = args.namespace.as_deref().unwrap_or("[a-z0-9][a-z0-9-]*");
    let scope = format!(r#"namespace=~"{namespace}",pod=~"[a-z0-9][a-z0-9.-]*",container!~"|POD""#);
    if let Some(path) = &args.workloads {
        export_provisions(&prometheus, &scope, path).await?;
    }
    export_usage(&prometheus, &scope, args).await
}

async fn export_usage(prometheus: &Prometheus, scope: &str, args: &Args) -> Result<(), Failure> {
    let (step, seconds) = (args.step, args.step.as_secs());
    let cpu = by_workload("sum", &format!("rate(container_cpu_usage_seconds_total{{{scope}}}[{seconds}s])"));
    let memory =
        by_workload("sum", &format!("max_over_time(container_memory_working_set_bytes{{{scope}}}[{seconds}s])"));
    let end = Timestamp::from_second(Timestamp::now().as_second() / seconds * seconds).or_fail("reading the clock")?;
    let mut from = end - step * (i64::from(args.days) * 86_400 / seconds - 1) as i32;
    let mut header = Some("timestamp,workload,cpu_cores,memory_bytes\n");
    while from <= end {
        let to = end.min(from + step * (STEPS_PER_QUERY - 1));
        let range = |query| prometheus.range(query, from, to, step.unsigned_abs());
        let (cpu, memory) = futures::try_join!(range(&cpu), range(&memory)).or_fail("reading usage")?;
        let rows = usage_rows(&cpu, &memory, step);
        if !rows.is_empty() {
            super::print(|out| write!(out, "{}{rows}", header.take().unwrap_or_default()))?;
        }
        from = to + step;
    }
    header.map_or(Ok(()), |_| {
        Err(Failure::other(
            "Prometheus has no container_cpu_usage_seconds_total and container_memory_working_set_bytes for these \
             pods; check that it scrapes the kubelets, and that --step spans two scrapes",
        ))
    })
}

/// A row for each step that has both figures. Prometheus dates a range by its end, and a trace by its start.
fn usage_rows(cpu: &[Series], memory: &[Series], step: SignedDuration) -> String {
    let (memory, mut rows) = (by_name(memory), String::new());
    for (name, cpu) in by_name(cpu) {
        let Some(memory) = memory.get(&name) else { continue };
        for (at, cores) in &cpu.samples {
            if let Some(bytes) = memory.at(*at) {
                let _ = writeln!(rows, "{},{name},{cores:.4},{bytes:.0}", (*at - step).as_second());
            }
        }
    }
    rows
}

async fn export_provisions(prometheus: &Prometheus, scope: &str, path: &Path) -> Result<(), Failure> {
    let of = |kind, resource| format!(r#"kube_pod_container_resource_{kind}{{{scope},resource="{resource}"}}"#);
    let queries = [
        by_workload("count", &format!("container_memory_working_set_bytes{{{scope}}}")),
        by_workload("max", &of("requests", "cpu")),
        by_workload("max", &of("requests", "memory")),
        by_workload("max", &of("limits", "cpu")),
        by_workload("max", &of("limits", "memory")),
    ];
    let answers = futures::future::try_join_all(queries.iter().map(|query| prometheus.instant(query))).await;
    let answers = answers.or_fail("reading requests and limits")?;
    if answers[1..].iter().all(Vec::is_empty) {
        return Err(Failure::other(
            "Prometheus has no kube_pod_container_resource_requests, which --workloads needs from kube-state-metrics; \
             give `simulate` the manifests with -f instead",
        ));
    }
    let columns: Vec<_> = answers.iter().map(|answer| by_name(answer)).collect();
    let mut csv =
        "workload,replicas,cpu_request_cores,memory_request_bytes,cpu_limit_cores,memory_limit_bytes\n".to_owned();
    for (name, replicas) in &columns[0] {
        let [cpu, memory, cpu_limit, memory_limit] = [1, 2, 3, 4].map(|n| columns[n].get(name).map(|of| of.value()));
        let (Some(cpu), Some(memory)) = (cpu, memory) else {
            warn!("{name} lacks a CPU or memory request, so `simulate` will size it from its usage");
            continue;
        };
        // A sum of limits below the requests means that some container has none, and then the pod has none.
        let limit = |limit: Option<f64>, request| limit.filter(|limit| *limit >= request).unwrap_or(0.0);
        let (cpu_limit, memory_limit) = (limit(cpu_limit, cpu), limit(memory_limit, memory));
        let _ = writeln!(csv, "{name},{},{cpu},{memory},{cpu_limit},{memory_limit}", replicas.value());
    }
    std::fs::write(path, csv).or_fail(format!("writing {}", path.display()))
}

/// Adds up each pod's containers, counting once those that two jobs scrape, and aggregates the pods of a workload.
fn by_workload(aggregate: &str, containers: &str) -> String {
    let pods = format!("sum by (namespace, pod) (max by (namespace, pod, container) ({containers}))");
    format!("{aggregate} by (namespace, workload) ({})", with_workload(&pods))
}

fn by_name(series: &[Series]) -> BTreeMap<String, &Series> {
    series
        .iter()
        .map(|series| (format!("{}/{}", series.label("namespace"), series.label("workload")), series))
        .collect()
}

fn step(text: &str) -> Result<SignedDuration, &'static str> {
    let usable = |step: &SignedDuration| (5..=86_400).contains(&step.as_secs()) && step.subsec_nanos() == 0;
    text.parse().ok().filter(usable).ok_or("expected whole seconds from 5s to 24h, such as 5m")
}
