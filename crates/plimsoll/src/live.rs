//! The live driver: watches feed the engine, and a writer carries out what it decides.

mod api_server;
mod bill;
mod budget;
mod clock;
mod coalesce;
pub(crate) mod config_map;
mod driver;
mod dry_run;
mod health;
mod label;
mod lease;
mod metrics;
mod nodes;
mod panics;
mod pod_calls;
mod poll;
mod role;
mod server;
mod surge;
mod watch;
mod webhook;
mod workloads;
mod writer;

pub(crate) use api_server::{ApiError, ApiServer, Call, MERGE_PATCH, group_url, object_url};
pub(crate) use coalesce::pause_before_parking;
pub(crate) use driver::{Driver, Message};
pub(crate) use health::Health;
pub(crate) use lease::{Candidate, STOCK_LEASE};
pub(crate) use nodes::NodeSetup;
pub(crate) use panics::spawn_vital;
pub(crate) use server::{ListenArgs, termination};
pub(crate) use watch::{RawSink, Watch, list};
pub(crate) use webhook::WebhookArgs;
pub(crate) use workloads::KINDS as WORKLOAD_KINDS;
