//! Borrowers, and the offer that they are placed on.

use crate::{Api, PodBuilder, pod};

/// The default name of lent CPU, counted in millicores.
pub const LENT_CPU: &str = "resource.katalyst.kubewharf.io/reclaimed_millicpu";
/// The default name of lent memory.
pub const LENT_MEMORY: &str = "resource.katalyst.kubewharf.io/reclaimed_memory";

/// A [`pod`] that requests only lent capacity.
pub fn borrower(name: &str, millicores: u32, memory: &str) -> PodBuilder {
    pod(name).resource(LENT_CPU, &millicores.to_string()).resource(LENT_MEMORY, memory)
}

impl Api {
    /// The millicores that a node offers to borrowers.
    #[track_caller]
    pub fn offered_millicores(&self, node: &str) -> u32 {
        let node = self.node(node);
        // The API server writes 2000 as 2k.
        let amount = node["status"]["allocatable"][LENT_CPU].as_str().unwrap_or("0").replace('k', "000");
        amount.parse().expect("a whole number of millicores")
    }
}
