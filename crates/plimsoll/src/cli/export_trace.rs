//! `plimsoll export-trace`.

mod provisions;

use std::fmt::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;
use jiff::SignedDuration;
use plimsoll_sim::trace::history::{History, NodeKind, Sample};

use crate::failure::{Context, Failure};
use crate::prometheus::{ByWorkload, Error, Page, Pages, PrometheusFlags};

const TIMEOUT: Duration = Duration::from_secs(120);
const TOTALS_HEADER: &str = "timestamp,workload,cpu_cores,memory_bytes\n";
const CONTAINERS_HEADER: &str = "timestamp,workload,container,replicas,cpu_cores,memory_bytes,\
                                 max_cpu_cores,max_memory_bytes,throttled_share,oom_kills\n";

/// Print each workload's CPU and memory history from Prometheus, as a trace for `advise` and `simulate`
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    plimsoll export-trace --prometheus-address http://localhost:9090 \\\n    \
    --workloads workloads.csv > usage.csv\n  \
    plimsoll simulate --trace usage.csv --workloads workloads.csv\n\n  \
    plimsoll export-trace --prometheus-address http://localhost:9090 \\\n    \
    --containers --nodes nodes.csv > usage.csv\n  \
    plimsoll advise -f cluster.json --trace usage.csv --trace nodes.csv")]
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
    /// A row for each container, with its replicas, its busiest pod, throttling and OOM kills, as `advise` needs
    #[arg(long)]
    containers: bool,
    /// Also write the number of nodes of each type here, from the series of kube-state-metrics
    #[arg(long, value_name = "CSV")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    prometheus: PrometheusFlags,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let prometheus = args.prometheus.connect(TIMEOUT).or_bad_input("setting up Prometheus")?;
    let prometheus = prometheus.ok_or_else(|| Failure::bad_input("--prometheus-address is required"))?;
    let pages = Pages::new(&prometheus, args.namespace.as_deref(), args.days, args.step);
    let mut pages = pages.await.map_err(failed("the pods' owners"))?;
    if let Some(path) = &args.workloads {
        let csv = provisions::read(&prometheus, &pages.scope, &pages.owners).await;
        let csv = csv.map_err(failed("requests and limits"))?.ok_or_else(|| {
            Failure::other(
                "Prometheus has no kube_pod_container_resource_requests, which --workloads needs from \
                 kube-state-metrics; give `simulate` the manifests with -f instead",
            )
        })?;
        std::fs::write(path, csv).or_fail(format!("writing {}", path.display()))?;
    }
    if let Some(path) = &args.nodes {
        std::fs::write(path, node_counts(pages.clone()).await?).or_fail(format!("writing {}", path.display()))?;
    }
    export_usage(&mut pages, args.containers).await
}

pub(super) fn failed(subject: &str) -> impl Fn(Error) -> Failure {
    move |error| match error {
        Error::SeveralClusters { .. } => Failure::bad_input(error),
        _ => Failure::other(format!("reading {subject}: {error}")),
    }
}

async fn export_usage(pages: &mut Pages<'_>, by_container: bool) -> Result<(), Failure> {
    let (mut header, step) = (Some(if by_container { CONTAINERS_HEADER } else { TOTALS_HEADER }), pages.step);
    let read = async |page: Page<'_>| match by_container {
        true => page.containers().await.map(|history| container_rows(&history)),
        false => page.totals().await.map(|(cpu, memory)| usage_rows(&cpu, &memory, step)),
    };
    while let Some(rows) = pages.next(&read).await {
        let subject = if header.is_some() { "usage" } else { "usage, so the rows so far are not a whole trace" };
        let rows = rows.map_err(failed(subject))?;
        if !rows.is_empty() {
            super::print(|out| write!(out, "{}{rows}", header.take().unwrap_or_default()))?;
        }
    }
    header.map_or(Ok(()), |_| {
        Err(Failure::other(
            "Prometheus has no container_cpu_usage_seconds_total and container_memory_working_set_bytes for these \
             pods; check that it scrapes the kubelets, that --step spans two scrapes, and any --prometheus-selector",
        ))
    })
}

async fn node_counts(mut pages: Pages<'_>) -> Result<String, Failure> {
    let mut rows = String::new();
    while let Some(history) = pages.next(async |page| page.nodes().await).await {
        for (NodeKind { instance_type, capacity_type, zone }, counts) in history.map_err(failed("the nodes"))?.nodes {
            counts
                .iter()
                .for_each(|(at, count)| _ = writeln!(rows, "{at},{instance_type},{capacity_type},{zone},{count}"));
        }
    }
    if rows.is_empty() {
        return Err(Failure::other("Prometheus has no kube_node_info, which --nodes needs from kube-state-metrics"));
    }
    Ok(format!("timestamp,instance_type,capacity_type,zone,nodes\n{rows}"))
}

fn container_rows(history: &History) -> String {
    let mut rows = String::new();
    for (workload, containers) in history.workloads.iter().sorted_by_key(|(name, _)| *name) {
        for (container, samples) in containers {
            for Sample { at, cpu, memory, max_cpu, max_memory, replicas, throttled_percent, kills } in samples {
                let replicas = replicas.map(|count| count.to_string()).unwrap_or_default();
                let throttled = f64::from(*throttled_percent) / 100.0;
                let _ = write!(rows, "{at},{workload},{container},{replicas},{cpu:.4},{memory:.0},");
                let _ = writeln!(rows, "{max_cpu:.4},{max_memory:.0},{throttled},{kills}");
            }
        }
    }
    rows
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
