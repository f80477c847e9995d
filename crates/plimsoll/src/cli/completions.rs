//! `plimsoll completions`.

use clap::CommandFactory;

use crate::failure::Failure;

/// Print shell completions
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  source <(plimsoll completions bash)")]
pub(super) struct Args {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "plimsoll", &mut script);
    super::print(|out| out.write_all(&script))
}
