//! Real Kubernetes programs on loopback, for Plimsoll's live tests.
//!
//! Everything here blocks, fails the test by panicking, and stops what it started when dropped. When a test fails, the
//! end of every program's log is printed.
//!
//! ```no_run
//! use plimsoll_testkit::{ControlPlane, node, pod, wait_for};
//! use std::process::Command;
//!
//! let plane = ControlPlane::start();
//! let _scheduler = plane.spawn(Command::new("plimsoll").arg("run"));
//! plane.create(node("small").cpu("1"));
//! plane.create(node("large").cpu("8"));
//! plane.create(pod("web").cpu("2"));
//! assert_eq!(wait_for("web to be bound", || plane.node_of("web")), "large");
//! ```

mod api;
mod chart;
mod control_plane;
pub mod devices;
mod fake_host;
mod fake_kubelet;
mod fault_proxy;
mod lending;
mod loopback;
mod metrics_api;
mod objects;
mod process;
mod prometheus;
mod real_node;
mod wait;

pub use api::{Api, ApiError};
pub use chart::{CHART, WEBHOOK, render};
pub use control_plane::ControlPlane;
pub use fake_host::{CgroupDriver, FakeCgroup, FakeHost};
pub use fake_kubelet::FakeKubelet;
pub use fault_proxy::{Fault, FaultProxy, SeenRequest};
pub use lending::{LENT_CPU, LENT_MEMORY, borrower};
pub use loopback::{free_port, http_get};
pub use metrics_api::MetricsApi;
pub use objects::{IMAGE, NodeBuilder, PodBuilder, deployment, merged, namespace, node, pod, priority_class};
pub use process::{Process, program};
pub use prometheus::{Past, Prometheus, PrometheusOptions, generated_name};
pub use real_node::{RealNode, RealNodeOptions};
pub use wait::{Outcome, holds_for, wait_for, wait_within};
