//! Parsing the command line.

use clap::{CommandFactory, Parser, error::ErrorKind};
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{Instance, Inventory};
use plimsoll_core::object::Node;
use std::sync::Arc;

use super::{Cli, Command, Provider};

const VALUES: [&str; 30] = [
    "",
    " ",
    "0",
    "-1",
    "1",
    "1e999",
    "NaN",
    "inf",
    "18446744073709551616",
    "9223372036854775807",
    "8Ei",
    "é",
    "é:é:é",
    ":",
    "::",
    "1:",
    ":1",
    "1:0",
    "0:9223372036854775807",
    "0:9223372036854775807:é",
    "%",
    "101%",
    "=",
    ",",
    "cpu=",
    "cpu=8Ei,memory=-1",
    "9999999999h",
    "-1s",
    "9999-12-31T23:59:59Z",
    "clusterapi:=",
];

#[test]
fn no_value_of_any_flag_makes_its_parser_panic() {
    let (mut taken, mut refused) = (0, 0);
    for command in Cli::command().get_subcommands() {
        for flag in command.get_arguments().filter(|flag| flag.get_action().takes_values()) {
            let alone = clap::Arg::new("value").allow_hyphen_values(true).value_parser(flag.get_value_parser().clone());
            let mut alone = clap::Command::new("plimsoll").arg(alone);
            for value in VALUES {
                match alone.try_get_matches_from_mut(["plimsoll", value]).map_err(|error| error.kind()) {
                    Ok(_) => taken += 1,
                    Err(ErrorKind::InvalidValue | ErrorKind::ValueValidation) => refused += 1,
                    Err(other) => panic!("{} {} {value:?}: {other}", command.get_name(), flag.get_id()),
                }
            }
        }
    }
    assert!(taken > 100 && refused > 100, "{taken} taken, {refused} refused");
}

#[test]
fn every_command_has_examples_in_its_help() {
    for command in Cli::command().get_subcommands() {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains(&format!("plimsoll {}", command.get_name())), "{}", command.get_name());
        // Help is wrapped at 100 columns, and a wrapped command cannot be pasted.
        assert!(help.lines().all(|line| line.len() <= 100 || !line.starts_with("  plimsoll")), "{help}");
    }
}

#[tokio::test]
async fn a_programs_own_provider_serves_unless_another_is_named() {
    struct Closed;
    #[async_trait::async_trait]
    impl Provider for Closed {
        async fn inventory(&mut self, _: &[Arc<Node>]) -> Result<Inventory, WriteFailure> {
            Ok(Inventory { unreadable: vec!["own".into()], ..Inventory::default() })
        }

        async fn resize(&mut self, _: &str, _: u32, _: u32) -> Result<(), WriteFailure> {
            Err(WriteFailure::Refused("closed".into()))
        }

        async fn delete(&mut self, _: &str, _: &Instance, _: Option<&Node>) -> Result<(), WriteFailure> {
            Err(WriteFailure::Refused("closed".into()))
        }
    }
    let provider = async |line: &str| {
        let args = match Cli::parse_from(line.split(' ')).with_provider(|| Box::new(Closed)).command {
            Command::Plan(args) => args.situation.provider,
            Command::Explain(args) => args.situation.provider,
            Command::Run(args) => args.provider,
            other => panic!("{other:?} has no provider"),
        };
        args.provider(&Default::default(), Default::default(), &Default::default()).await
    };
    for line in ["plimsoll run", "plimsoll plan", "plimsoll explain node/n1"] {
        assert_eq!(provider(line).await.unwrap().unwrap().inventory(&[]).await.unwrap().unreadable, ["own"]);
    }
    // That one needs a --cloud-config.
    assert!(provider("plimsoll run --cloud-provider externalgrpc").await.is_err());
}
