//! `plimsoll simulate --fixed-fleet`.

use comfy_table::{CellAlignment, Table, presets};
use plimsoll_api::config::Config;
use plimsoll_api::manifests;
use plimsoll_sim::queueing::Fleet;

use super::{Args, traces};
use crate::cli::{Output, print, print_json};
use crate::failure::Failure;

pub(super) fn run(args: &Args, more_nodes: u32) -> Result<(), Failure> {
    let Config { mut profiles, backoff, .. } = args.config.read()?;
    let traces = traces::read(&args.trace)?;
    let mut objects = Vec::new();
    manifests::read(&args.filename, &args.namespace, |object| objects.push(object)).map_err(Failure::bad_input)?;
    let fleet = Fleet::new(&traces, objects, more_nodes, &args.world.options()).map_err(Failure::bad_input)?;
    let result = fleet.compare(profiles.swap_remove(0), backoff);
    match args.output {
        Output::Json => print_json(&result),
        Output::Table => print(|out| {
            let mut table = Table::new();
            table.load_style(presets::NOTHING).add_rows(result.rows());
            table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
            writeln!(
                out,
                "{} jobs over {:.0} hours, on {} GPUs.\n\n{}",
                result.jobs,
                result.hours,
                result.gpus,
                table.trim_fmt()
            )
        }),
    }
}
