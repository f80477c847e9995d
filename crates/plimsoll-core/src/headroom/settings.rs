//! Everything that can be set about lending.

use jiff::SignedDuration;

use super::{CpuUtilisationPolicy, LentResources, MemoryUtilisationPolicy, ReclaimOptions, WindowOptions};
use crate::quantity::Quantity;

/// A [`Lender`](super::Lender)'s settings. The defaults lend.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// What the offer is called.
    pub names: LentResources,
    /// How often the offer may rise.
    pub sync_period: SignedDuration,
    /// For CPU, in cores.
    pub cpu: ResourceSettings,
    /// For memory, in bytes.
    pub memory: ResourceSettings,
    /// Oversells CPU while borrowers leave their share idle.
    pub cpu_utilisation: Option<CpuUtilisationPolicy>,
    /// Oversells memory while much of it is free.
    pub memory_utilisation: Option<MemoryUtilisationPolicy>,
    /// When borrowers have to go.
    pub take_back: TakeBackSettings,
}

impl Default for Settings {
    fn default() -> Self {
        let reclaim = ReclaimOptions { enable: true, ..ReclaimOptions::default() };
        Self {
            names: LentResources::default(),
            sync_period: SignedDuration::from_secs(30),
            cpu: ResourceSettings { window: WindowOptions::cpu(), reserve: None, reclaim },
            memory: ResourceSettings { window: WindowOptions::memory(), reserve: None, reclaim },
            cpu_utilisation: None,
            memory_utilisation: None,
            take_back: TakeBackSettings::default(),
        }
    }
}

/// The settings that CPU and memory each have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceSettings {
    /// How the offer is smoothed. Its time is also how long a new pod counts at its request.
    pub window: WindowOptions,
    /// What is kept free for services to grow into; by default a tenth of the node. It is never less than the window's
    /// minimum step, by which the offer may be overstated.
    pub reserve: Option<Quantity>,
    /// Whether to lend, and adjustments to the offer alone.
    pub reclaim: ReclaimOptions,
}

/// When borrowers have to go. Stalls are shares of time, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TakeBackSettings {
    /// The stall of a service on a busy node that counts as CPU pressure.
    pub cpu_stall: f64,
    /// How long CPU pressure must outlast throttling before a borrower is evicted.
    pub cpu_pressure_period: SignedDuration,
    /// The stall of a service on a nearly full node that counts as memory pressure.
    pub memory_stall: f64,
    /// Borrowers are overcommitted when they request more than this many times what can be lent.
    pub overcommit_threshold: f64,
    /// How long that must last before borrowers are evicted, until the rest fit.
    pub overcommit_period: SignedDuration,
}

impl Default for TakeBackSettings {
    fn default() -> Self {
        Self {
            cpu_stall: 0.2,
            cpu_pressure_period: SignedDuration::from_mins(1),
            memory_stall: 0.1,
            overcommit_threshold: 1.25,
            overcommit_period: SignedDuration::from_mins(5),
        }
    }
}
