//! A gang's turn in the queue, and its repair.

mod admission;
mod repair;

pub(super) use admission::Waiting;
