//! `plimsoll agent`

use crate::agent::{Agent, HostArgs, LendingArgs, TopologyArgs};
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::live::{ApiServer, ListenArgs};

/// Lend one node's idle capacity to batch pods, and publish its NUMA topology
///
/// Runs on the node, as root, with its cgroups mounted. Nothing is lent without --enable-reclaim.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll agent --node-name n1                     Publish the NUMA topology only
  plimsoll agent --node-name n1 --enable-reclaim    Also lend idle capacity")]
pub(super) struct Args {
    /// The Node that this runs on
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = node_name)]
    node_name: String,

    #[command(flatten)]
    listen: ListenArgs,

    #[command(flatten)]
    lending: LendingArgs,

    #[command(flatten)]
    topology: TopologyArgs,

    #[command(flatten)]
    host: HostArgs,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let agent = Agent::new(&args.node_name, &args.lending, &args.topology, &args.host)?;
    // A refused eviction must come back at once, so that the borrower can be killed instead.
    let api = ApiServer::connect_without_retries(&args.connection.clone().writing(true)).await?;
    agent.run(api, &args.listen).await
}

/// The name goes into paths and field selectors, so it must be one that Kubernetes allows.
fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_lowercase();
    let allowed = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.');
    let valid = allowed && name.starts_with(char::is_alphanumeric) && name.len() <= 253;
    valid.then_some(name).ok_or("a node's name has only letters, digits, dashes and dots")
}
