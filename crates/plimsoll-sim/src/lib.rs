//! Replays recorded load through Plimsoll and through the stack that it replaces.
//!
//! ```text
//! traces, manifests ─▶ Scenario ─▶ a simulated cluster ◀─▶ a stack's controllers ─▶ Comparison ─▶ table, report
//! ```
//!
//! ```
//! use plimsoll_sim::{Options, Scenario, Stack, trace::Traces};
//!
//! let mut traces = Traces::default();
//! traces.read("usage", "timestamp,workload,cpu_cores,memory_bytes\n0,web,1.5,1e9\n1800,web,0.5,1e9".as_bytes())?;
//! let scenario = Scenario::new(traces, Vec::new(), Vec::new(), Options::default())?;
//! assert!((scenario.replay(Stack::Static).used_core_hours - 1.0).abs() < 1e-9);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Only for this crate's own tests and examples.
#[doc(hidden)]
pub mod baseline;
mod catalogue;
mod cluster;
mod compare;
mod outcome;
// For `plimsoll simulate --fixed-fleet`.
#[doc(hidden)]
pub mod queueing;
mod report;
mod scenario;
mod shape;
mod stack;
mod timeline;
pub mod trace;

// For `plimsoll advise`, whose report is in the same style.
#[doc(hidden)]
pub use {
    catalogue::list_price,
    report::{STYLE, figures},
    stack::{Adoption, Today},
};

pub use outcome::{
    Attempt, Baseline, Borrowed, Comparison, Lending, Outcome, Saving, Stack, Thresholds, VpaMode, WorkloadOutcome,
};
pub use scenario::{Error, InvalidShortage, JobMode, Options, Scenario, Shortage};
