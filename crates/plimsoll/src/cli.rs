//! The command line: one module a command, each with its `Args` and a `run`.

mod advise;
mod agent;
mod capture;
mod completions;
mod config;
mod crds;
mod explain;
mod export_trace;
#[cfg(test)]
mod flags_page;
mod freeze;
mod hand_over;
mod listing;
mod migrate;
mod plan;
mod restore;
mod run;
mod simulate;
mod situation;
mod snapshot;
#[cfg(test)]
mod tests;

use clap::{Parser, Subcommand};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::failure::{Context, Failure};
use crate::providers::{OwnProvider, Provider};

/// Keeps a Kubernetes cluster as full as is safe
#[derive(Debug, Parser)]
#[command(name = "plimsoll", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// How much to log on stderr: error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", help_heading = "Logging")]
    log_level: Level,
}

#[derive(Debug, Subcommand)]
enum Command {
    Advise(Box<advise::Args>),
    Simulate(Box<simulate::Args>),
    Plan(Box<plan::Args>),
    Explain(Box<explain::Args>),
    Run(Box<run::Args>),
    Agent(Box<agent::Args>),
    Freeze(freeze::FreezeArgs),
    Unfreeze(freeze::UnfreezeArgs),
    Restore(restore::Args),
    Migrate(migrate::Args),
    HandOver(hand_over::Args),
    Snapshot(snapshot::Args),
    Crds(crds::Args),
    ExportTrace(Box<export_trace::Args>),
    Completions(completions::Args),
}

/// How a command prints its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    /// For people
    #[default]
    Table,
    /// For programs
    Json,
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    start(Cli::from_process())
}

/// As [`main`], with a source of machines that stands in wherever `--cloud-provider` is not given.
///
/// `new` is called on a Tokio runtime, and only by the commands that work on a live cluster.
pub fn main_with_provider(new: fn() -> Box<dyn Provider>) -> ExitCode {
    start(Cli::from_process().with_provider(new))
}

impl Cli {
    /// Under the name `kubectl-plimsoll` the program is a kubectl plugin, and its usage says so.
    fn from_process() -> Self {
        let mut arguments: Vec<_> = std::env::args_os().collect();
        if let Some(name) = arguments.first_mut().filter(|name| Path::new(name).ends_with("kubectl-plimsoll")) {
            *name = "kubectl plimsoll".into();
        }
        Self::parse_from(arguments)
    }

    fn with_provider(mut self, new: OwnProvider) -> Self {
        match &mut self.command {
            Command::Plan(args) => args.situation.provider.own = Some(new),
            Command::Explain(args) => args.situation.provider.own = Some(new),
            Command::Run(args) => args.provider.own = Some(new),
            _ => {}
        }
        self
    }
}

fn start(cli: Cli) -> ExitCode {
    start_logging(cli.log_level);
    crate::https::install_tls_provider();
    execute(cli.command).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn execute(command: Command) -> Result<(), Failure> {
    // One thread: decisions take microseconds, so handing work between threads would cost more than doing it.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime =
        runtime.enable_all().on_thread_park(crate::live::pause_before_parking).build().or_fail("starting up")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Advise(args) => advise::run(&args).await,
            Command::Plan(args) => plan::run(&args).await,
            Command::Explain(args) => explain::run(&args).await,
            Command::Run(args) => run::run(&args).await,
            Command::Agent(args) => agent::run(&args).await,
            Command::Freeze(args) => freeze::run(&args.scope, true).await,
            Command::Unfreeze(args) => freeze::run(&args.scope, false).await,
            Command::Restore(args) => restore::run(&args).await,
            Command::Migrate(args) => migrate::run(&args).await,
            Command::HandOver(args) => hand_over::run(&args).await,
            Command::Simulate(args) => simulate::run(&args),
            Command::Snapshot(args) => snapshot::run(&args).await,
            Command::Crds(args) => crds::run(&args),
            Command::ExportTrace(args) => export_trace::run(&args).await,
            Command::Completions(args) => completions::run(&args),
        }
    });
    runtime.shutdown_background();
    outcome
}

fn start_logging(level: Level) {
    // Libraries stay quiet: their errors come back to us, and their debug output can hold credentials.
    let only_ours = Targets::new().with_target("plimsoll", level);
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    tracing_subscriber::registry().with(format.with_ansi(io::stderr().is_terminal())).with(only_ours).init();
}

/// Writes a command's result to stdout. A reader that stops early, as `head` does, is no failure.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.or_fail("writing the result"),
    }
}

/// Writes a command's result to stdout as JSON.
fn print_json(result: &impl serde::Serialize) -> Result<(), Failure> {
    print(|out| {
        serde_json::to_writer_pretty(&mut *out, result)?;
        writeln!(out)
    })
}

/// Creates a file for a result, unless it is one of the inputs.
fn create_output<'a>(path: &Path, mut inputs: impl Iterator<Item = &'a PathBuf>) -> Result<File, Failure> {
    let real = path.canonicalize().ok();
    if real.is_some() && inputs.any(|input| input.canonicalize().ok() == real) {
        return Err(Failure::bad_input(format!("{} is an input, and would be overwritten", path.display())));
    }
    File::create(path).or_bad_input(format!("creating {}", path.display()))
}

/// Parses `-n` where the name goes into a URL or a query.
fn namespace(text: &str) -> Result<String, &'static str> {
    let valid = text.starts_with(|c| c != '-') && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    valid.then(|| text.to_owned()).ok_or("a namespace has only lower-case letters, digits and hyphens")
}
