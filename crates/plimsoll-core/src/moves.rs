//! The one way to move a pod. Drains, resizes and gangs propose moves; this module judges, prices and makes them.
//!
//! ```text
//!     nodes ─┐            ┌─ policy, surge: may the pod be moved, and how?
//! workloads ─┼─ Move ─▶   ├─ rescheduler, harm, choice: where to, and at what price?
//!     gangs ─┘            ├─ reservations: the one table of held room
//!                         └─ executor: reserve ─▶ pay ─▶ start the replacement or evict ─▶ release
//! ```

mod choice;
mod executor;
mod harm;
#[doc(hidden)]
pub mod pins;
mod policy;
mod replacements;
mod rescheduler;
mod reservations;
mod surge;

use rustc_hash::FxHashSet;
use std::sync::Arc;

pub use choice::{Choice, PricedRemedy, Remedy};
pub(crate) use choice::{Misfit, NodeSupply, Offer};
pub(crate) use executor::{Progress, Purpose, Step};
pub use harm::Harm;
pub use policy::Blocker;
pub(crate) use policy::{Fate, Policy, is_annotated_to_stay, would_move};
pub(crate) use replacements::{Replacements, Sizer, unplaced};
pub(crate) use rescheduler::{Move, Pinned, Rescheduler, assume};
pub(crate) use reservations::{Notice, Origin, Reservations, placeholder_key};
pub use surge::{SURGE_DEADLINE, SURGE_LABEL, SURGE_OWNER, SurgeAction};
pub(crate) use surge::{could_opt_in, is_detached};

use crate::cluster::SizedPod;
use crate::disruption::Budget;
use crate::object::Name;

/// All the moves under way, the room that is held, and the budget that pays for them.
#[derive(Debug, Default)]
pub(crate) struct Moves {
    pub policy: Policy,
    pub budget: Budget,
    pub reservations: Reservations,
    pub replacements: Replacements,
    /// What nodes cost and which are for sale; `None` while node scaling is off.
    pub supply: Option<Arc<dyn NodeSupply>>,
    /// The running pods for which a node is the best remedy, as their replacements would be.
    pub outgrown: Vec<Arc<SizedPod>>,
    executor: executor::Executor,
    surges: surge::Surges,
}

/// What planning needs to know of the moves. It shares nothing that changes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub policy: Policy,
    pub replacements: Replacements,
    pub under_way: Vec<Move>,
    /// The nodes being drained, whether or not their taint shows yet.
    pub draining: FxHashSet<Name>,
}
