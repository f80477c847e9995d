//! The flags that size the disruption budget.

use plimsoll_core::disruption::{Allowance, Share};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Disruption budget")]
pub(crate) struct BudgetFlags {
    /// The most nodes being removed at once: a number, or a percentage of all nodes
    #[arg(long, value_name = "N|N%", default_value_t = Allowance::default().draining_nodes)]
    max_scale_down_parallelism: Share,
    /// The most pods moved in any hour: a number, or a percentage of all running pods
    #[arg(long, value_name = "N|N%", default_value_t = Allowance::default().moves_per_hour)]
    max_pod_moves_per_hour: Share,
}

impl BudgetFlags {
    pub(crate) fn allowance(&self) -> Allowance {
        Allowance { draining_nodes: self.max_scale_down_parallelism, moves_per_hour: self.max_pod_moves_per_hour }
    }
}
