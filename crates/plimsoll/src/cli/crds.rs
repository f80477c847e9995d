//! `plimsoll crds`.

use crate::failure::{Context, Failure};

/// Print the CustomResourceDefinitions
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  plimsoll crds | kubectl apply --server-side -f -")]
pub(super) struct Args {}

pub(super) fn run(_: &Args) -> Result<(), Failure> {
    let yaml = serde_saphyr::to_string_multiple(&plimsoll_api::crds::all()).or_fail("writing the definitions")?;
    super::print(|out| out.write_all(yaml.as_bytes()))
}
