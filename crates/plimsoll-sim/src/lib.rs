//! Replays recorded load through Plimsoll and through the stack that it replaces.

pub mod baseline;
pub mod trace;
