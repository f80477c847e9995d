//! Flags that several commands share, or that a driver keeps.

mod budget;
mod lent;
mod machines;
mod nodes;

use clap::{Arg, ArgAction, builder::BoolishValueParser};

pub(crate) use budget::BudgetFlags;
pub(crate) use lent::LentResourceArgs;
pub(crate) use machines::MachineFlags;
pub(crate) use nodes::{NodeFlags, up_to};

/// A boolean flag as Go programs take one: `--name`, `--name=true` or `--name=false`.
pub(crate) trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        let flag = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
        let flag = flag.value_parser(BoolishValueParser::new()).value_name("BOOL").hide_possible_values(true);
        flag.default_value(if default { "true" } else { "false" })
    }
}
