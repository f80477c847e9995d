//! The flags that say what machines there are and what they cost, which every command that plans takes.

use plimsoll_api::karpenter::{Reader, Scope};
use plimsoll_api::machines::{DEFAULT_SPOT_SHARE, InstanceTypes, InvalidTable, Prices};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::nodes::up_to;
use crate::failure::{Context, Failure};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Machines and prices")]
pub(crate) struct MachineFlags {
    /// Your own prices: instance_type, hourly_price, and optionally capacity_type and zone
    #[arg(long, value_name = "CSV")]
    prices: Option<PathBuf>,
    /// The instance types that NodePools choose among [default: AWS's]
    #[arg(long, value_name = "CSV")]
    instance_types: Option<PathBuf>,
    /// What a spot machine costs where no price says, as a fraction of the on-demand price
    #[arg(long, value_name = "FRACTION", default_value_t = DEFAULT_SPOT_SHARE, value_parser = up_to(1.0))]
    spot_price_share: f64,
    /// Give a group that is in no NodePool, and has no price, its instance type's list price [default: all but `run` do]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    list_prices: Option<bool>,
}

impl MachineFlags {
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.prices.iter().chain(&self.instance_types)
    }

    /// Reads the files. Its `prices` have the list prices, which NodePools always use.
    pub(crate) fn pool_reader(&self, scope: Scope) -> Result<Reader, Failure> {
        let mut prices = read(self.prices.as_deref(), "--prices", Prices::read)?;
        prices.spot_share = self.spot_price_share;
        let instance_types = read(self.instance_types.as_deref(), "--instance-types", InstanceTypes::read)?;
        Ok(Reader { instance_types, prices, scope })
    }

    /// The prices for groups that are in no pool. A command that acts on them uses list prices only if asked to.
    pub(crate) fn for_other_groups(&self, prices: &Prices, acts: bool) -> Prices {
        let mut prices = prices.clone();
        prices.uses_list = self.list_prices.unwrap_or(!acts);
        prices
    }
}

fn read<T: Default>(
    path: Option<&Path>,
    flag: &str,
    parse: fn(&str, File) -> Result<T, InvalidTable>,
) -> Result<T, Failure> {
    let Some(path) = path else { return Ok(T::default()) };
    let file = File::open(path).or_bad_input(format!("{flag}: cannot read {}", path.display()))?;
    parse(&path.display().to_string(), file).or_bad_input(flag)
}
