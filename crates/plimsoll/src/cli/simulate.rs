//! `plimsoll simulate`.

mod fixed_fleet;
mod traces;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{SignedDuration, Timestamp};
use plimsoll_api::cluster_api::Reader;
use plimsoll_api::karpenter::{self, Scope};
use plimsoll_api::manifests;
use plimsoll_api::node_groups::GroupFiles;
use plimsoll_core::nodes::NodeGroup;
use plimsoll_core::object::{Caution, Object};
use plimsoll_sim::{Comparison, JobMode, Options, Scenario, Shortage, Today};
use tracing::warn;

use super::Output;
use super::config::ConfigArgs;
use crate::failure::{Context, Failure};
use crate::flags::MachineFlags;

const PROGRESS_STEPS: u64 = 1000;

/// Replay load through Plimsoll and through today's stack, and compare cost and harm
///
/// It needs no cluster. With no trace and no manifests, it runs a built-in synthetic scenario.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  \
    plimsoll simulate --report report.html\n  \
    plimsoll simulate --trace usage.csv --workloads workloads.csv\n  \
    plimsoll simulate -f cluster.yaml --trace requests.csv --cpu-per-request 0.05")]
pub(super) struct Args {
    /// Usage, request rates or jobs, plain or gzipped; the columns tell which. `-` is stdin. Repeatable
    #[arg(long, value_name = "CSV")]
    trace: Vec<PathBuf>,
    /// Each traced workload's requests today, and optionally its limits and replicas
    #[arg(long, value_name = "CSV")]
    workloads: Option<PathBuf>,
    /// Manifests or a cluster dump: a file, a folder or `-`. Repeatable
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long, value_name = "NAME", default_value = "default")]
    namespace: String,

    /// Replay only jobs, on this many nodes of 8 GPUs and those given with -f, and compare their waits with Volcano's
    #[arg(long, value_name = "NODES", num_args = 0..=1, default_missing_value = "0", conflicts_with_all = ["workloads", "report", "timeline"], value_parser = clap::value_parser!(u32).range(..=20_000))]
    fixed_fleet: Option<u32>,
    #[command(flatten)]
    config: ConfigArgs,

    /// Write a self-contained HTML report
    #[arg(long, value_name = "HTML", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Write each workload's ready replicas and requests at every step
    #[arg(long, value_name = "CSV", help_heading = "Output")]
    timeline: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, help_heading = "Output")]
    output: Output,

    #[command(flatten)]
    world: WorldFlags,

    #[command(flatten)]
    machines: MachineFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The simulated world")]
struct WorldFlags {
    /// CPU time that one request takes, for traces of request rates
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().cpu_seconds_per_request)]
    cpu_per_request: f64,
    /// What jobs run as [default: borrowers beside services, else gangs]
    #[arg(long, value_enum, value_name = "MODE")]
    jobs_as: Option<JobsAs>,
    /// How much saving Plimsoll gives up for safety: low, medium or high
    #[arg(long, value_name = "STEP", default_value = "medium")]
    caution: Caution,
    /// The stock HPA's CPU target
    #[arg(long, value_name = "PERCENT", default_value_t = Options::default().hpa_target_percent)]
    hpa_target: u32,
    /// From ordering a node to its being ready [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    node_boot: Option<SignedDuration>,
    /// From binding a pod to its being ready [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pod_startup: Option<SignedDuration>,
    /// What a service's pod burns while it starts. Given less, it takes longer
    #[arg(long, value_name = "CORES", default_value_t = Options::default().startup_cores)]
    startup_cores: f64,
    /// Vary each service's CPU every 30 s by a log-normal factor, keeping each step's mean. Try 0.3
    #[arg(long, value_name = "SIGMA", default_value_t = Options::default().noise)]
    noise: f64,
    /// Roll each service out this often
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    rollout_interval: Option<SignedDuration>,
    /// A group, instance type or zone that refuses orders, always or between two times from the start: spot@6h-12h. Repeatable
    #[arg(long, value_name = "GROUP[@FROM-TO]")]
    sold_out: Vec<Shortage>,
    /// The mean time between interruptions of a spot group, each of which takes all its machines; 0 is never [default: 720h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    spot_lifetime: Option<SignedDuration>,
    /// Size pods alike in the plimsoll and karpenter stacks, by HPA and in-place VPA, so as to compare their nodes alone
    #[arg(long)]
    same_sizes: bool,
    /// Seeds every random choice
    #[arg(long, default_value_t = Options::default().seed)]
    seed: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum JobsAs {
    /// Workers on GPU nodes that progress only while all of them run
    Gangs,
    /// Gangs under an ElasticQuota for each tenant
    Tenants,
    /// A core of lent capacity for each GPU
    Borrowers,
}

impl WorldFlags {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.seed = self.seed;
        options.cpu_seconds_per_request = self.cpu_per_request;
        options.caution = self.caution;
        options.hpa_target_percent = self.hpa_target;
        options.node_boot = self.node_boot.unwrap_or(options.node_boot);
        options.pod_startup = self.pod_startup.unwrap_or(options.pod_startup);
        options.startup_cores = self.startup_cores;
        options.noise = self.noise;
        options.rollout_interval = self.rollout_interval;
        options.sold_out = self.sold_out.clone();
        options.spot_lifetime = self.spot_lifetime.or(options.spot_lifetime).filter(|time| !time.is_zero());
        options.same_sizes = self.same_sizes;
        options.jobs_as = self.jobs_as.map(|mode| match mode {
            JobsAs::Gangs => JobMode::Gangs,
            JobsAs::Tenants => JobMode::Tenants,
            JobsAs::Borrowers => JobMode::Borrowers,
        });
        options
    }
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    if let Some(nodes) = args.fixed_fleet {
        return fixed_fleet::run(args, nodes);
    }
    let mut scenario = args.scenario()?;
    if args.config.is_given() {
        scenario.set_profile(args.config.read()?.profiles.swap_remove(0));
    }
    scenario.warnings().iter().for_each(|warning| warn!("{warning}"));
    // A path that cannot be written is better found before the run than after it.
    let [report, timeline] = [&args.report, &args.timeline].map(|path| path.as_deref().map(|path| args.create(path)));
    let (report, timeline) = (report.transpose()?, timeline.transpose()?);

    let style =
        ProgressStyle::with_template("simulating {bar:40} {percent:>3}%, {eta} left").expect("a valid template");
    let bar = ProgressBar::new(PROGRESS_STEPS).with_style(style);
    let comparison = scenario.compare(|share| bar.set_position((share * PROGRESS_STEPS as f64) as u64));
    bar.finish_and_clear();

    if let Some(mut file) = report {
        file.write_all(comparison.to_html().as_bytes()).or_fail("writing the report")?;
    }
    if let Some(file) = timeline {
        scenario
            .write_timeline(&comparison.outcomes().cloned().collect::<Vec<_>>(), BufWriter::new(file))
            .or_fail("writing the timeline")?;
    }
    match args.output {
        Output::Json => super::print_json(&comparison),
        Output::Table => super::print(|out| summarise(&comparison, args.report.as_deref(), out)),
    }
}

impl Args {
    fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.trace.iter().chain(&self.workloads).chain(&self.filename)
    }

    fn scenario(&self) -> Result<Scenario, Failure> {
        let (mut options, pools) = (self.world.options(), self.machines.pool_reader(Scope::All)?);
        if self.inputs().next().is_none() {
            return Scenario::built_in(options).map_err(Failure::bad_input);
        }
        let traces = traces::read(self.trace.iter().chain(&self.workloads))?;
        let (objects, groups) = self.manifests(&pools, &mut options)?;
        Scenario::new(traces, objects, groups, options).map_err(Failure::bad_input)
    }

    /// Also gives `options` the prices of the nodes. Every NodePool is taken to have been handed over.
    fn manifests(
        &self,
        pools: &karpenter::Reader,
        options: &mut Options,
    ) -> Result<(Vec<Object>, Vec<NodeGroup>), Failure> {
        let (mut objects, reader) = (Vec::new(), Reader::default());
        let others = manifests::read(&self.filename, &self.namespace, |object| objects.push(object));
        let mut others = others.map_err(Failure::bad_input)?;
        let nodes = objects.iter().filter_map(|object| match object {
            Object::Node(node) => Some(Arc::new(node.clone())),
            _ => None,
        });
        let (nodes, files) = (nodes.collect::<Vec<_>>(), GroupFiles::take_from(&mut others, &reader));
        let mut inventory = files.and_then(|files| files.inventory(&reader, &nodes)).map_err(Failure::bad_input)?;
        let pool_files = karpenter::Objects::take_from(&mut others).map_err(Failure::bad_input)?;
        let today = || Today { unconsolidated_pools: pool_files.unconsolidated_pools(), ..Today::default() };
        options.today = (!self.filename.is_empty()).then(today);
        let mut sources = pools.add_to(&mut inventory, &pool_files, &nodes, Timestamp::now());
        if let Some(problem) = inventory.problems.first() {
            return Err(Failure::bad_input(problem));
        }
        let prices = self.machines.for_other_groups(&pools.prices, false);
        sources.extend(prices.price_groups(&mut inventory, &nodes));
        for (node, price) in nodes.iter().filter_map(|node| Some((node, prices.of_node(node)?))) {
            options.node_prices.insert(node.name().to_string(), price.hourly);
            sources.insert(price.source);
        }
        sources.into_iter().filter_map(|source| prices.assumption(source)).for_each(|note| warn!("{note}"));
        Ok((objects, inventory.groups))
    }

    fn create(&self, path: &Path) -> Result<File, Failure> {
        super::create_output(path, self.inputs().chain(self.machines.files()))
    }
}

fn summarise(comparison: &Comparison, report: Option<&Path>, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(comparison.rows());
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    writeln!(out, "{}\n\n{}\n", comparison.subject(), table.trim_fmt())?;
    comparison.findings().iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
    match report {
        Some(path) => writeln!(out, "The report is in {}.", path.display()),
        None => writeln!(out, "For charts, add --report report.html."),
    }
}

fn duration(text: &str) -> Result<SignedDuration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(plimsoll_core::units::parse_duration(text)?.try_into()?)
}
