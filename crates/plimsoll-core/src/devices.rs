//! Dynamic Resource Allocation: which devices there are, which are in use, and which of them would meet some claims.
//!
//! Nothing here knows of pods. The cluster says which allocations count, and asks.

mod allocator;
mod cards;
mod inventory;
mod order;
mod selector;

pub(crate) use allocator::{MOST_STEPS, Refusal, Usage, allocate};
pub(crate) use cards::{Card, is_accelerator_driver};
pub(crate) use inventory::{Inventory, Touched, class_resource};
pub(crate) use order::Order;
