//! Buying and returning nodes, by the scheduler's own judgement and inside cluster-wide limits.
//!
//! ```text
//!  Inventory ─▶ controller ─▶ Survey ─▶ scale_up, then scale_down ─▶ Plan ─▶ controller ─▶ orders and drains
//!               (reads back)  (a clone of the model, on any thread)          (checks again)
//! ```
//!
//! The driver reads its provider and passes on each [`Inventory`], which starts a round unless nothing has changed.
//! Planning only proposes: the controller checks each proposal against the model as it then is, and holds the room.

mod controller;
mod expander;
mod fleet;
mod group;
mod peaks;
mod pool;

pub mod limits;
mod protocol;
mod record;
mod scale_down;
mod scale_up;
mod settings;
mod supply;
mod survey;
pub mod taints;
mod template;
mod timers;

pub use crate::moves::Blocker;
pub(crate) use controller::NodeController;
pub use expander::{Expander, InvalidPattern, Priorities, UnknownExpander};
pub use group::{DEFAULT_GPU_LABEL, GROUP_LABEL, GroupOptions, Instance, InstanceState, Inventory, NodeGroup, Problem};
pub use pool::{CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, Pool, PoolBudget, RemovalReason};
pub use protocol::{GroupStatus, NodeAction, NodeInput, Status};
pub use record::Record;
pub use scale_down::{PinnedNode, Removal, Unremovable};
pub use scale_up::{NewNode, Provision, Unhelped};
pub use settings::{ScaleDownSettings, ScaleUpSettings, Settings};
pub use survey::{Plan, Survey};

#[deprecated(note = "renamed to `Blocker`")]
pub use crate::moves::Blocker as Anchor;
#[deprecated(note = "renamed to `Unremovable`")]
pub use scale_down::Unremovable as Stay;
