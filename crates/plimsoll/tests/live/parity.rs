//! Plimsoll beside the real kube-scheduler. Each scenario is set up twice on one API server, once for each of them.

mod preemption;
mod scores;
mod volumes;

use plimsoll_testkit::{ControlPlane, NodeBuilder, PodBuilder, Process, node, pod, program};
use serde_json::{Value, json};
use std::process::Command;

use crate::support::configuration;

/// Starts kube-scheduler with one profile.
pub(crate) fn kube_scheduler(plane: &ControlPlane, profile: &Value, flags: &[&str]) -> Process {
    let config = configuration(json!({
        "profiles": [profile],
        "leaderElection": {"leaderElect": false},
        "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 500, "burst": 500},
    }));
    let config = plane.write("kube-scheduler.json", config.to_string());
    plane.spawn(Command::new(program("kube-scheduler")).arg("--secure-port=0").arg("--config").arg(config).args(flags))
}

/// One scheduler's copy of a scenario: a namespace, and nodes that no other copy's pods can use.
struct Stage<'a> {
    plane: &'a ControlPlane,
    scheduler: &'static str,
    name: String,
}

impl<'a> Stage<'a> {
    /// The copies for kube-scheduler and for Plimsoll.
    fn pair(plane: &'a ControlPlane, scenario: impl std::fmt::Display) -> [Self; 2] {
        ["stock", "plimsoll"].map(|scheduler| {
            let name = format!("{scheduler}-{scenario}");
            plane.create(plimsoll_testkit::namespace(&name));
            Self { plane, scheduler, name }
        })
    }

    /// The name of one of this copy's cluster-scoped objects.
    fn global(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    /// The inverse of [`Self::global`].
    fn local(&self, name: &Value) -> String {
        name.as_str().unwrap_or_default().trim_start_matches(&self.global("")).to_owned()
    }

    fn node(&self, name: &str) -> NodeBuilder {
        node(&self.global(name)).label("stage", &self.name)
    }

    fn pod(&self, name: &str) -> PodBuilder {
        pod(name)
            .namespace(&self.name)
            .spec(json!({"schedulerName": self.scheduler, "nodeSelector": {"stage": self.name}}))
    }

    fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name)
    }
}
