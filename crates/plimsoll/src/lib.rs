//! Plimsoll's command line and live drivers: everything that reads a clock, a socket or a file.

mod agent;
mod cli;
mod connection;
mod explain;
mod failure;
mod live;
mod load;
mod plan;
mod prometheus;
mod providers;

pub use cli::main;
