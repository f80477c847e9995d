//! `plimsoll snapshot`.

use super::capture::{self, Omission};
use crate::connection::ConnectionArgs;
use crate::failure::Failure;
use crate::live::ApiServer;

/// Print the live cluster as input for -f
///
/// Only the fields that Plimsoll decides on are kept: no Secrets, environment values or commands, and annotations only
/// under the prefixes that it reads. Names, labels and image names are among those fields.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  plimsoll snapshot > cluster.json
  plimsoll advise -f cluster.json --trace usage.csv
  plimsoll plan -f cluster.json -f new-service.yaml
  plimsoll explain pod/web-0 -n shop -f cluster.json")]
pub(super) struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// Prints nothing until all is read, since part of a cluster would pass for a whole one.
pub(super) async fn run(args: &Args) -> Result<(), Failure> {
    let (snapshot, omissions) = capture::take(&ApiServer::connect(&args.connection).await?).await?;
    for Omission { kind, is_extra, error, .. } in omissions {
        if !is_extra {
            return Err(Failure::other(error));
        }
        eprintln!("note: the snapshot has no {kind}: {error}");
    }
    super::print(|out| write!(out, "{snapshot}"))
}
