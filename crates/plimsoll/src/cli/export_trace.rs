//! `plimsoll export-trace`.

mod provisions;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::failure::{Context, Failure};
use crate::prometheus::{Error, Owners, Prometheus, PrometheusFlags, Series, by, with_workload};

const TIMEOUT: Duration = Duration::from_secs(120);
/// Short ranges keep each query well inside Prometheus's limit on samples.
const STEPS_PER_QUERY: i32 = 288;

type ByWorkload = BTreeMap<[String; 3], Series>;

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
    let prometheus = args.prometheus.connect(TIMEOUT).or_bad_input("setting up Prometheus")?;
    let prometheus = prometheus.ok_or_else(|| Failure::bad_input("--prometheus-address is required"))?;
    // Only valid Kubernetes names are matched, so no name needs quoting in a query or in the CSV.
    let namespace = args.namespace.as_deref().unwrap_or("[a-z0-9][a-z0-9-]*");
    let scope = format!(r#"namespace=~"{namespace}",pod=~"[a-z0-9][a-z0-9.-]*",container!~"|POD""#);
    let now = Timestamp::now();
    let start = now - SignedDuration::from_hours(24 * i64::from(args.days));
    let owners = Owners::read(&prometheus, namespace, start, now).await.map_err(failed("the pods' owners"))?;
    if let Some(path) = &args.workloads {
        let csv = provisions::read(&prometheus, &scope, &owners).await.map_err(failed("requests and limits"))?;
        let csv = csv.ok_or_else(|| {
            Failure::other(
                "Prometheus has no kube_pod_container_resource_requests, which --workloads needs from \
                 kube-state-metrics; give `simulate` the manifests with -f instead",
            )
        })?;
        std::fs::write(path, csv).or_fail(format!("writing {}", path.display()))?;
    }
    export_usage(&prometheus, &scope, &owners, args).await
}

fn failed(subject: &str) -> impl Fn(Error) -> Failure {
    move |error| match error {
        Error::SeveralClusters { .. } => Failure::bad_input(error),
        _ => Failure::other(format!("reading {subject}: {error}")),
    }
}

async fn export_usage(prometheus: &Prometheus, scope: &str, owners: &Owners, args: &Args) -> Result<(), Failure> {
    let (step, seconds) = (args.step, args.step.as_secs());
    // `max` counts once a container that two jobs scrape.
    let total = |function: &str, metric: &str| {
        let series = prometheus.select(metric, scope);
        let containers = format!("max {} ({function}({series}[{seconds}s]))", by("namespace, pod, container"));
        format!("sum {} ({})", by("namespace, workload"), with_workload(&containers))
    };
    let cpu = total("rate", "container_cpu_usage_seconds_total");
    let memory = total("max_over_time", "container_memory_working_set_bytes");
    let end = Timestamp::from_second(Timestamp::now().as_second() / seconds * seconds).or_fail("reading the clock")?;
    let mut from = end - step * (i64::from(args.days) * 86_400 / seconds - 1) as i32;
    let mut header = Some("timestamp,workload,cpu_cores,memory_bytes\n");
    while from <= end {
        let to = end.min(from + step * (STEPS_PER_QUERY - 1));
        let range = |query| prometheus.range(query, from, to, step.unsigned_abs());
        let subject = if header.is_some() { "usage" } else { "usage, so the rows so far are not a whole trace" };
        let (cpu, memory) = futures::try_join!(range(&cpu), range(&memory)).map_err(failed(subject))?;
        let [cpu, memory] = [cpu, memory].map(|series| owners.gather(series, |a, b| a + b));
        let rows = usage_rows(&cpu, &memory, step);
        if !rows.is_empty() {
            super::print(|out| write!(out, "{}{rows}", header.take().unwrap_or_default()))?;
        }
        from = to + step;
    }
    header.map_or(Ok(()), |_| {
        Err(Failure::other(
            "Prometheus has no container_cpu_usage_seconds_total and container_memory_working_set_bytes for these \
             pods; check that it scrapes the kubelets, that --step spans two scrapes, and any --prometheus-selector",
        ))
    })
}

/// A row for each step that has both figures. Prometheus dates a range by its end, and a trace by its start.
fn usage_rows(cpu: &ByWorkload, memory: &ByWorkload, step: SignedDuration) -> String {
    let mut rows = String::new();
    for (key @ [namespace, name, _], cpu) in cpu {
        let Some(memory) = memory.get(key) else { continue };
        for (at, cores) in &cpu.samples {
            if let Some(bytes) = memory.at(*at) {
                let _ = writeln!(rows, "{},{namespace}/{name},{cores:.4},{bytes:.0}", (*at - step).as_second());
            }
        }
    }
    rows
}

fn step(text: &str) -> Result<SignedDuration, &'static str> {
    let usable = |step: &SignedDuration| (5..=86_400).contains(&step.as_secs()) && step.subsec_nanos() == 0;
    text.parse().ok().filter(usable).ok_or("expected whole seconds from 5s to 24h, such as 5m")
}
