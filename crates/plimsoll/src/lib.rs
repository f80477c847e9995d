//! Plimsoll's command line and live drivers: everything that reads a clock, a socket or a file.

mod agent;
mod cli;
mod connection;
mod explain;
mod failure;
mod flags;
mod https;
mod live;
mod load;
mod plan;
mod prometheus;
mod providers;
mod table;

pub use cli::{main, main_with_provider};
pub use providers::Provider;
