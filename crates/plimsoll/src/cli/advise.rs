//! `plimsoll advise`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use jiff::SignedDuration;
use plimsoll_advice::demo::Company;
use plimsoll_advice::{Inputs, Report, Settings, advise, advise_and_replay};
use plimsoll_api::karpenter::Scope;
use plimsoll_api::{manifests, snapshot};

use super::capture::{self, Omission};
use crate::connection::ConnectionArgs;
use crate::failure::{Context, Failure};
use crate::flags::{MachineFlags, up_to};
use crate::live::ApiServer;
use crate::prometheus::{Error, Pages, Prometheus, PrometheusFlags};
use crate::table::count;

const TIMEOUT: Duration = Duration::from_secs(120);
const STEP: SignedDuration = SignedDuration::from_mins(5);
const PROGRESS_STEPS: u64 = 1000;
/// A server that fails this many pages is left in peace.
const MOST_LOST_PAGES: usize = 3;

/// Show the bill, what to change, and what each change would save
///
/// It only reads. Requests are judged by their history, from Prometheus or a trace.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    plimsoll advise --demo --report advice.html\n  \
    plimsoll advise --prometheus-address http://localhost:9090 --patches patches/\n  \
    plimsoll advise -f cluster.json --trace usage.csv --prices prices.csv -o json")]
pub(super) struct Args {
    /// A snapshot, a `kubectl get` dump or manifests: a file, a folder or `-`. Repeatable [default: the live cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Usage or node counts, as `export-trace` writes them, plain or gzipped. `-` is stdin. Repeatable
    #[arg(long, value_name = "CSV", conflicts_with = "prometheus_address")]
    trace: Vec<PathBuf>,
    /// Advise a built-in synthetic company
    #[arg(long, conflicts_with_all = ["files", "trace", "prometheus_address"])]
    demo: bool,
    /// How many days of Prometheus's history to read
    #[arg(long, default_value_t = 14, value_parser = clap::value_parser!(u16).range(1..=400))]
    days: u16,
    /// Size only this namespace's workloads. Objects in files that name no namespace get this one
    #[arg(short, long, value_name = "NAME", value_parser = super::namespace)]
    namespace: Option<String>,
    /// Split the bill by this label of the pods or their namespaces [default: by namespace]
    #[arg(long, value_name = "LABEL")]
    group_by: Option<String>,
    /// Your Cluster Autoscaler's setting, for nodes that are not Karpenter's
    #[arg(long, value_name = "FRACTION", default_value_t = Settings::default().scale_down_threshold, value_parser = up_to(1.0))]
    scale_down_utilization_threshold: f64,
    /// Also replay the history through each further step of adopting Plimsoll, which takes minutes
    #[arg(long)]
    replay: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, help_heading = "Output")]
    output: Format,
    /// List every change, with its evidence
    #[arg(long, help_heading = "Output")]
    all: bool,
    /// Write a self-contained HTML report
    #[arg(long, value_name = "HTML", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Write each change's patch below this folder
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    patches: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    machines: MachineFlags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For people
    #[default]
    Table,
    /// For programs
    Json,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let settings = Settings {
        machines: args.machines.pool_reader(Scope::All)?,
        group_by: args.group_by.clone(),
        namespace: args.namespace.clone(),
        scale_down_threshold: args.scale_down_utilization_threshold,
    };
    let prometheus = args.prometheus.connect(TIMEOUT).or_bad_input("setting up Prometheus")?;
    // A path that cannot be written is better found before the work than after it.
    let sources = || args.files.iter().chain(&args.trace).chain(args.machines.files());
    let page = args.report.as_deref().map(|path| super::create_output(path, sources())).transpose()?;
    if let Some(folder) = &args.patches {
        fs::create_dir_all(folder).or_bad_input(format!("creating {}", folder.display()))?;
    }

    let style = ProgressStyle::with_template("{msg:20} {bar:40} {percent:>3}%").expect("a valid template");
    let bar = ProgressBar::new(PROGRESS_STEPS).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let inputs = args.inputs(prometheus.as_ref(), &bar).await?;
    bar.set_message("repacking");
    let report = if args.replay {
        bar.set_length(PROGRESS_STEPS);
        advise_and_replay(&inputs, &settings, |share| {
            bar.set_message("replaying");
            bar.set_position((share * PROGRESS_STEPS as f64) as u64);
        })
    } else {
        advise(&inputs, &settings)
    };
    let report = report.map_err(Failure::bad_input)?;
    bar.finish_and_clear();

    if let Some(mut file) = page {
        file.write_all(report.to_html().as_bytes()).or_fail("writing the report")?;
    }
    if let Some(folder) = &args.patches {
        write_patches(&report, folder).or_fail(format!("writing the patches to {}", folder.display()))?;
    }
    match args.output {
        Format::Json => super::print_json(&report),
        Format::Markdown => super::print(|out| write!(out, "{}", report.to_markdown(args.all))),
        Format::Table => super::print(|out| write!(out, "{}\n{}", report.to_text(args.all), args.next_steps())),
    }
}

impl Args {
    async fn inputs(&self, prometheus: Option<&Prometheus>, bar: &ProgressBar) -> Result<Inputs, Failure> {
        if self.demo {
            return Company::default().inputs().map_err(Failure::other);
        }
        let mut inputs = Inputs::default();
        bar.set_message("reading the cluster");
        if self.files.is_empty() {
            self.read_cluster(&mut inputs, prometheus.is_none() && self.trace.is_empty()).await?;
        } else {
            let namespace = self.namespace.as_deref().unwrap_or("default");
            let documents = manifests::read(&self.files, namespace, |object| inputs.objects.push(object));
            inputs.documents = documents.map_err(Failure::bad_input)?;
        }
        inputs.taken_at = snapshot::taken_at(&mut inputs.documents).map_err(Failure::bad_input)?;

        bar.set_message("reading the history");
        for path in &self.trace {
            let read = if path == "-" {
                inputs.history.read("stdin", io::stdin().lock())
            } else {
                let file = File::open(path).or_bad_input(format!("--trace: cannot read {}", path.display()))?;
                bar.set_length(file.metadata().map_or(0, |it| it.len()));
                bar.set_position(0);
                inputs.history.read(&path.display().to_string(), bar.wrap_read(file))
            };
            read.or_bad_input("reading a trace")?;
        }
        if let Some(prometheus) = prometheus {
            self.read_prometheus(prometheus, &mut inputs, bar).await?;
        }
        Ok(inputs)
    }

    /// By way of a snapshot, so that advice on a saved one is the same.
    async fn read_cluster(&self, inputs: &mut Inputs, needs_metrics: bool) -> Result<(), Failure> {
        let (snapshot, omissions) = capture::take(&ApiServer::connect(&self.connection).await?).await?;
        let documents = manifests::read_str("the cluster", &snapshot.to_string(), |object| inputs.objects.push(object));
        inputs.documents = documents.map_err(Failure::other)?;

        let (forbidden, extras): (Vec<_>, Vec<_>) = omissions.iter().partition(|it| !it.is_extra);
        if !forbidden.is_empty() {
            let kinds = forbidden.iter().map(|it| it.plural).unique().join(", ");
            inputs
                .caveats
                .push(format!("This account is forbidden to list {kinds}, so the advice takes no account of them."));
        }
        // Without these, a smaller request could multiply the replicas, or undo an autoscaler's work.
        if forbidden.iter().any(|it| ["horizontalpodautoscalers", "pods"].contains(&it.plural)) {
            inputs.is_incomplete = true;
            inputs
                .caveats
                .push("Nothing is shrunk unless both pods and horizontalpodautoscalers can be listed.".to_owned());
        }
        for Omission { error, .. } in extras.into_iter().filter(|it| needs_metrics && it.kind == "PodMetrics") {
            inputs.caveats.push(format!("metrics-server could not be read: {error}."));
        }
        Ok(())
    }

    async fn read_prometheus(
        &self,
        prometheus: &Prometheus,
        inputs: &mut Inputs,
        bar: &ProgressBar,
    ) -> Result<(), Failure> {
        let mut lost = Vec::new();
        match Pages::new(prometheus, self.namespace.as_deref(), self.days, STEP).await {
            Ok(mut pages) => {
                while lost.len() < MOST_LOST_PAGES
                    && let Some(page) =
                        pages.next(async |page| Ok([page.containers().await?, page.nodes().await?])).await
                {
                    match page {
                        Ok(parts) => parts.into_iter().for_each(|part| inputs.history.append(part)),
                        Err(error @ Error::SeveralClusters { .. }) => return Err(Failure::bad_input(error)),
                        Err(error) => lost.push(error),
                    }
                    bar.set_position((pages.progress() * PROGRESS_STEPS as f64) as u64);
                }
            }
            Err(error @ Error::Partial(_)) => lost.push(error),
            Err(error) => return Err(super::export_trace::failed("the history")(error)),
        }
        inputs.history.put_in_order();
        if let Some(error) = lost.first() {
            inputs.is_incomplete = true;
            let parts = count(lost.len(), "part");
            inputs.caveats.push(format!("Nothing is shrunk, since {parts} of the history could not be read: {error}."));
        } else if inputs.history.workloads.is_empty() {
            inputs.caveats.push(
                "Prometheus has no container_cpu_usage_seconds_total and container_memory_working_set_bytes. Check that \
                 it scrapes the kubelets, and any --prometheus-selector."
                    .to_owned(),
            );
        }
        Ok(())
    }

    fn next_steps(&self) -> String {
        let patches = self.patches.as_ref().map(|folder| format!("The patches are in {}.", folder.display()));
        let report = self.report.as_ref().map(|path| format!("The report is in {}.", path.display()));
        let patches = patches.unwrap_or("For the patches, add --patches DIR.".to_owned());
        format!("{patches}\n{}\n", report.unwrap_or("For charts, add --report advice.html.".to_owned()))
    }
}

fn write_patches(report: &Report, folder: &Path) -> io::Result<()> {
    for (name, text) in report.files() {
        let path = folder.join(name);
        // Someone's own kustomization would be lost.
        if path.ends_with("kustomization.yaml")
            && fs::read_to_string(&path).is_ok_and(|it| !it.starts_with(Report::MARK))
        {
            tracing::warn!("{} was not written by Plimsoll, and is left as it is", path.display());
            continue;
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    Ok(())
}
