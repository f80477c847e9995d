//! `plimsoll hand-over`.

use itertools::Itertools;
use plimsoll_api::karpenter::{HandOver, Objects};
use plimsoll_api::manifests;
use serde_json::Value;
use std::io::{self, Write};
use std::path::PathBuf;

use super::Output;
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::providers::list_pools;

/// Print the patches that hand Karpenter's NodePools to Plimsoll, and that take them back
///
/// It changes nothing itself. Neither patch disturbs a node.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll hand-over default               Both patches, as kubectl commands
  plimsoll hand-over default | sh          Hand the pool over
  plimsoll hand-over default --undo | sh   Take it back")]
pub(super) struct Args {
    /// The NodePools [default: all]
    pools: Vec<String>,

    /// Print only the commands that take them back
    #[arg(long)]
    undo: bool,

    /// Read the pools from manifests: a file, a folder, or - for stdin [default: the live cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// How to print the patches
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let mut pools = if args.files.is_empty() {
        list_pools(&args.connection.client().await?).await.map_err(Failure::other)?
    } else {
        let mut documents = manifests::read(&args.files, "default", drop).map_err(Failure::bad_input)?;
        Objects::take_from(&mut documents).map_err(Failure::bad_input)?.pools
    };
    let name = |pool: &Value| pool["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    if pools.is_empty() {
        return Err(Failure::bad_input("there is no NodePool"));
    }
    if let Some(unknown) = args.pools.iter().find(|wanted| !pools.iter().any(|pool| name(pool) == **wanted)) {
        let known = pools.iter().map(name).join(", ");
        return Err(Failure::bad_input(format!("there is no NodePool {unknown:?}; the pools are {known}")));
    }
    pools.retain(|pool| args.pools.is_empty() || args.pools.contains(&name(pool)));
    let patches = pools.iter().map(|pool| {
        HandOver::of(pool).map_err(|problem| Failure::bad_input(format!("NodePool {:?}: {problem}", name(pool))))
    });
    let patches: Vec<_> = patches.try_collect()?;
    match args.output {
        Output::Json => super::print_json(&patches),
        Output::Table => super::print(|out| patches.iter().try_for_each(|patches| write(out, patches, args))),
    }
}

/// What is not asked for is a comment, so that the whole can be piped to a shell.
fn write(
    out: &mut dyn Write,
    HandOver { pool, hand_over, take_back, notes, .. }: &HandOver,
    args: &Args,
) -> io::Result<()> {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let cluster = args.connection.kubectl_flags().map(|flag| quoted(&flag) + " ").join("");
    let command = |patch: &Value| {
        format!("kubectl {cluster}patch nodepool {pool} --type merge -p {}", quoted(&patch.to_string()))
    };
    if args.undo {
        return writeln!(out, "{}", command(take_back));
    }
    notes.iter().try_for_each(|note| writeln!(out, "# {note}"))?;
    writeln!(out, "{}\n# To take it back:\n# {}", command(hand_over), command(take_back).replace('\n', "\n# "))
}
