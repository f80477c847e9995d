//! `plimsoll plan`.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_api::manifests::{self, Document};
use plimsoll_core::engine::Input;
use plimsoll_core::scheduling::Profiles;
use std::path::PathBuf;

use super::Output;
use super::config::ConfigArgs;
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::live::{self, ApiServer};
use crate::plan::{Planner, table};

/// Show what would happen now, without changing anything
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll plan                                   The live cluster's pending pods
  plimsoll plan -f cluster.yaml -f manifests/     A dump, plus what you are about to apply
  helm template shop ./chart | plimsoll plan -f cluster.yaml -f -")]
pub(super) struct Args {
    /// Manifests or a `kubectl get` dump: a file, a folder, or - for stdin [default: the live cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// List only this namespace's pods. Objects in files that name no namespace get this one
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    config: ConfigArgs,

    /// The time to plan for, in RFC 3339 [default: now]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,

    /// Show each feasible node's score from each plugin
    #[arg(long)]
    explain: bool,

    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let config = args.config.read()?;
    let mut planner = Planner::new(Profiles::new(config.profiles), args.now.unwrap_or_else(Timestamp::now));
    if args.files.is_empty() {
        let api = ApiServer::connect(&args.connection.or_kubeconfig(config.kubeconfig.as_ref())).await?;
        for resource in RESOURCES {
            let mut add = |input| {
                if let Input::Apply(object) = input {
                    planner.add(object);
                }
            };
            live::list(&api, resource, &mut add).await.map_err(Failure::other)?;
        }
    } else {
        let namespace = args.namespace.as_deref().unwrap_or("default");
        let others =
            manifests::read(&args.files, namespace, |object| planner.add(object)).map_err(Failure::bad_input)?;
        note_unused(&others);
    }

    let mut plan = planner.plan(args.explain)?;
    plan.pods.retain(|pod| args.namespace.as_ref().is_none_or(|namespace| pod.namespace == *namespace));
    match args.output {
        Output::Json => super::print_json(&plan),
        Output::Table => super::print(|out| table::write(out, &plan)),
    }
}

fn note_unused(documents: &[Document]) {
    if !documents.is_empty() {
        let counts = documents.iter().counts_by(|document| &document.kind).into_iter().sorted();
        let kinds = counts.map(|(kind, count)| format!("{count} {}", kind.escape_debug())).join(", ");
        eprintln!("note: skipped objects that play no part in the plan: {kinds}");
    }
}
