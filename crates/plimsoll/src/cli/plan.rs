//! `plimsoll plan`.

use super::Output;
use super::situation::{Situation, SituationArgs};
use crate::failure::Failure;
use crate::plan::table;

/// Show what would happen now, without changing anything
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll plan                                   The live cluster's pending pods
  plimsoll plan -f cluster.yaml -f manifests/     A dump, plus what you are about to apply
  helm template shop ./chart | plimsoll plan -f cluster.yaml -f -")]
pub(super) struct Args {
    /// Show each feasible node's score from each plugin
    #[arg(long)]
    explain: bool,

    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    pub(super) situation: SituationArgs,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let Situation { mut planner, groups, .. } = args.situation.read(|_| {}).await?;
    let mut plan = planner.plan(args.explain, groups)?;
    plan.pods.retain(|pod| args.situation.namespace.as_ref().is_none_or(|namespace| pod.namespace == *namespace));
    match args.output {
        Output::Json => super::print_json(&plan),
        Output::Table => super::print(|out| table::write(out, &plan)),
    }
}
