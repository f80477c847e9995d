//! Starting `plimsoll run`, and reading what it did.

use plimsoll_testkit::{ControlPlane, Process, free_port, http_get, merged, wait_for};
use serde_json::{Value, json};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A `plimsoll run` process. It dereferences to the [`Process`].
pub(crate) struct Plimsoll {
    process: Process,
    address: String,
}

/// How to start one.
pub(crate) struct Run<'a> {
    plane: &'a ControlPlane,
    config: Value,
    kubeconfig: Option<PathBuf>,
    flags: Vec<String>,
    values: Value,
}

/// A KubeSchedulerConfiguration with these fields.
pub(crate) fn configuration(fields: Value) -> Value {
    merged(json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}), fields)
}

/// What a command that must succeed prints, with an administrator's rights.
#[track_caller]
pub(crate) fn command(plane: &ControlPlane, arguments: &[&str]) -> String {
    let output = plane.connect(Command::new(env!("CARGO_BIN_EXE_plimsoll")).args(arguments)).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Prepares a run with the default profile and controllers, under a service account from the chart.
pub(crate) fn plimsoll(plane: &ControlPlane) -> Run<'_> {
    Run { plane, config: configuration(json!({})), kubeconfig: None, flags: Vec::new(), values: json!({}) }
}

impl Run<'_> {
    /// Merges fields into the KubeSchedulerConfiguration.
    pub(crate) fn config(self, fields: Value) -> Self {
        Self { config: merged(self.config, fields), ..self }
    }

    /// Serves the name `plimsoll` with kube-scheduler's default plugins.
    pub(crate) fn stock(self) -> Self {
        self.config(json!({"profiles": [{"schedulerName": "plimsoll"}]}))
    }

    pub(crate) fn kubeconfig(self, path: &Path) -> Self {
        Self { kubeconfig: Some(path.to_owned()), ..self }
    }

    /// Sets the chart's values that the flags do not imply.
    pub(crate) fn values(self, values: Value) -> Self {
        Self { values, ..self }
    }

    pub(crate) fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// Starts the process, and returns once it is ready.
    pub(crate) fn start(self) -> Plimsoll {
        let mut plimsoll = self.spawn();
        wait_for("Plimsoll to be ready", || {
            plimsoll.assert_running();
            plimsoll.is_ready()
        });
        plimsoll
    }

    /// Starts the process without waiting for it.
    pub(crate) fn spawn(self) -> Plimsoll {
        let port = free_port();
        let (address, config) =
            (format!("127.0.0.1:{port}"), self.plane.write(&format!("{port}.json"), self.config.to_string()));
        let token = self.plane.controller_token(&self.chart_values());
        let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
        command.args(["run", "--listen", &address, "--config"]).arg(config).args(self.flags);
        let kubeconfig = self.kubeconfig.as_deref().unwrap_or(self.plane.kubeconfig());
        command.env("KUBECONFIG", self.plane.demoted(kubeconfig, &token));
        Plimsoll { process: self.plane.spawn(&mut command), address }
    }

    /// The values with which the chart would start this process. It gets their rights and no more.
    fn chart_values(&self) -> Value {
        let flags = self.flags.join(" ").replace('=', " ");
        let value = |flag| flags.split(' ').skip_while(|word| *word != flag).nth(1);
        let runs = |part| value("--controllers").is_none_or(|parts| parts.contains(part));
        let nodes = value("--cloud-provider").filter(|_| runs("nodes")).map_or(json!({}), |provider| {
            let secret = if provider == "externalgrpc" { "cloud" } else { "" };
            json!({"enabled": true, "scaleDown": true, "cloudProvider": provider, "cloudConfigSecret": secret})
        });
        let values = json!({
            "dryRun": flags.contains("--dry-run"),
            "scheduler": {"enabled": runs("scheduler"), "config": self.config},
            "workloads": {"enabled": runs("workloads")},
            "nodes": nodes,
        });
        merged(values, self.values.clone())
    }
}

impl Plimsoll {
    /// The body of a page, if it is served with success.
    pub(crate) fn page(&self, path: &str) -> Option<String> {
        http_get(&format!("http://{}{path}", self.address))
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.page("/readyz").is_some()
    }

    /// The value of one series, written as on the metrics page.
    pub(crate) fn metric(&self, series: &str) -> Option<f64> {
        self.page("/metrics")?.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

impl Deref for Plimsoll {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Plimsoll {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The items of a JSON array, or none.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// One of an object's status conditions.
pub(crate) fn condition(object: &Value, kind: &str) -> Option<Value> {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind).cloned()
}

/// Waits until a pod is marked unschedulable with a message that contains `text`, and returns the message.
#[track_caller]
pub(crate) fn wait_until_refused(plane: &ControlPlane, pod: &str, text: &str) -> String {
    wait_for(&format!("{pod} to be refused with {text:?}"), || {
        let scheduled = condition(&plane.pod(pod)?, "PodScheduled")?;
        scheduled["message"].as_str().filter(|message| message.contains(text)).map(str::to_owned)
    })
}

/// Waits until a pod is bound, and returns its node's name.
#[track_caller]
pub(crate) fn wait_until_bound(plane: &ControlPlane, pod: &str) -> String {
    wait_for(&format!("{pod} to be bound"), || plane.node_of(pod))
}

/// Waits for an event with this reason about the object with this name, in any namespace.
#[track_caller]
pub(crate) fn wait_for_event(plane: &ControlPlane, object: &str, reason: &str) -> Value {
    wait_for(&format!("a {reason} event about {object}"), || {
        let mut events = plane.list("/apis/events.k8s.io/v1/events").into_iter();
        events.find(|event| event["regarding"]["name"] == object && event["reason"] == reason)
    })
}

/// Deletes a pod of the default namespace at once, as if its kubelet had let it go.
pub(crate) fn remove_pod(plane: &ControlPlane, name: &str) {
    plane.delete(&format!("/api/v1/namespaces/default/pods/{name}?gracePeriodSeconds=0"));
}
