//! Keeps docs/flags.md in step with the command line. `deploy/update` writes it.

use clap::{Arg, CommandFactory};
use itertools::Itertools;
use std::fs;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/flags.md");
const OPENING: &str = "# Flags

Look here for a flag and its default, under the commands that take it. This page is generated from `--help`.
";

fn line(flag: &Arg) -> Option<String> {
    let takes_value = flag.get_action().takes_values();
    let shown = if flag.is_hide_possible_values_set() { Vec::new() } else { flag.get_possible_values() };
    let choices = shown.iter().map(|it| it.get_name().to_owned()).join("|");
    let value = flag.get_value_names().filter(|_| choices.is_empty()).map_or(choices, |names| names.join(","));
    let value = if takes_value { format!("={value}") } else { String::new() };
    let defaults = flag.get_default_values().iter().filter(|_| takes_value).map(|it| it.to_string_lossy()).join(",");
    let default = if defaults.is_empty() { defaults } else { format!(" (`{defaults}`)") };
    Some(format!("- `--{}{value}`{default}: {}\n", flag.get_long()?, flag.get_help()?))
}

fn page() -> String {
    let program = super::Cli::command();
    let flags = program.get_subcommands().flat_map(|command| {
        command
            .get_arguments()
            .filter(|flag| !flag.is_hide_set())
            .filter_map(line)
            .map(|line| (line, command.get_name()))
    });
    let flags = flags.collect_vec();
    let commands_of =
        |line: &String| flags.iter().filter(|it| it.0 == *line).map(|it| format!("`{}`", it.1)).join(", ");
    let lines = flags.iter().map(|(line, _)| line).unique().map(|line| (commands_of(line), line)).collect_vec();
    let section = |commands: &String| {
        format!("\n## {commands}\n\n{}", lines.iter().filter(|it| it.0 == *commands).map(|it| it.1).join(""))
    };
    OPENING.to_owned() + &lines.iter().map(|(commands, _)| commands).unique().map(section).join("")
}

#[test]
fn the_page_of_flags_is_current() {
    if std::env::var_os("PLIMSOLL_UPDATE").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page(), "docs/flags.md is out of date; run deploy/update");
}
