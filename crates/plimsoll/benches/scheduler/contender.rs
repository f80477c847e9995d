//! Starting a scheduler, and reading what it has cost.

use itertools::Itertools;
use plimsoll_testkit::{Api, ControlPlane, Process, free_port, merged, program};
use procfs::process::Process as Proc;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Program {
    KubeScheduler,
    Plimsoll,
}

/// A scheduler that serves the name `plimsoll` with the stock profile and no effective rate limit.
pub(crate) struct Contender {
    pub(crate) process: Process,
    pub(crate) started: Instant,
    url: String,
}

impl Contender {
    pub(crate) fn start(plane: &ControlPlane, which: Program, overrides: Value) -> Self {
        Self::with_flags(plane, which, overrides, &[])
    }

    pub(crate) fn with_flags(plane: &ControlPlane, which: Program, overrides: Value, more: &[&str]) -> Self {
        let port = free_port();
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "profiles": [{"schedulerName": "plimsoll"}], "leaderElection": {"leaderElect": false},
            "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 5000, "burst": 5000},
        });
        let config = plane.write(&format!("{port}.json"), merged(config, overrides).to_string());
        let (mut command, scheme, flags) = match which {
            Program::Plimsoll => {
                (Command::new(env!("CARGO_BIN_EXE_plimsoll")), "http", format!("run --listen=127.0.0.1:{port}"))
            }
            Program::KubeScheduler => {
                let flags = format!(
                    "--bind-address=127.0.0.1 --secure-port={port} --authorization-always-allow-paths=/metrics"
                );
                (Command::new(program("kube-scheduler")), "https", flags)
            }
        };
        let started = Instant::now();
        let process = plane.spawn(command.args(flags.split(' ')).args(more).arg("--config").arg(config));
        Self { process, started, url: format!("{scheme}://127.0.0.1:{port}") }
    }

    pub(crate) fn page(&self, path: &str) -> Option<String> {
        // kube-scheduler signs its own certificate.
        let client =
            reqwest::blocking::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        client.get(format!("{}{path}", self.url)).send().ok()?.error_for_status().ok()?.text().ok()
    }

    /// The mean of `scheduler_scheduling_algorithm_duration_seconds`.
    pub(crate) fn decision(&self) -> Duration {
        let page = self.page("/metrics").unwrap();
        let [sum, count] = ["sum", "count"].map(|part| {
            let series = format!("scheduler_scheduling_algorithm_duration_seconds_{part} ");
            page.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse::<f64>().unwrap()
        });
        Duration::from_secs_f64(sum / count)
    }

    pub(crate) fn cpu(&self) -> Duration {
        cpu_of(&Proc::new(self.process.id() as i32).unwrap())
    }

    pub(crate) fn peak_mib(&self) -> u64 {
        peak_mib_of(self.process.id()).unwrap()
    }
}

pub(crate) fn cpu_of(process: &Proc) -> Duration {
    let stat = process.stat().unwrap();
    Duration::from_secs_f64((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

pub(crate) fn peak_mib_of(process: u32) -> Option<u64> {
    Some(Proc::new(process as i32).ok()?.status().ok()?.vmhwm? / 1024)
}

/// How many objects a collection has.
pub(crate) fn count(plane: &ControlPlane, collection: &str) -> u64 {
    let page = plane.get(&format!("{collection}?limit=1"));
    page["items"].as_array().unwrap().len() as u64 + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0)
}

/// Notes when each of the next `count` pods that a label selector matches is seen bound. It watches, since polling a large
/// cluster would take the API server from what is being measured.
pub(crate) fn bindings(plane: &ControlPlane, labels: &str, count: usize) -> JoinHandle<HashMap<String, Instant>> {
    let (api, pods) = (Api::clone(plane), "/api/v1/namespaces/default/pods");
    let version =
        |object: &Value| object["metadata"]["resourceVersion"].as_str().expect("a watch that keeps up").to_owned();
    let mut seen = version(&api.get(&format!("{pods}?limit=1")));
    let path = format!("{pods}?fieldSelector=spec.nodeName!%3D&labelSelector={labels}");
    thread::spawn(move || {
        let mut bound = HashMap::new();
        // A busy API server ends watches early.
        while bound.len() < count {
            let mut changes = api.watch(&format!("{path}&resourceVersion={seen}"));
            while bound.len() < count
                && let Some(pod) = changes.next()
            {
                seen = version(&pod);
                bound.entry(pod["metadata"]["name"].as_str().unwrap().to_owned()).or_insert_with(Instant::now);
            }
        }
        bound
    })
}

/// When the last of some [`bindings`] was seen.
pub(crate) fn last_of(bindings: JoinHandle<HashMap<String, Instant>>) -> Instant {
    bindings.join().unwrap().into_values().max().unwrap()
}

/// Waits until no more events come, and counts them. They are part of the cost, however late they are written.
pub(crate) fn events_in_the_end(plane: &ControlPlane) -> u64 {
    let counts = std::iter::repeat_with(|| {
        thread::sleep(Duration::from_secs(2));
        count(plane, "/api/v1/namespaces/default/events")
    });
    counts.tuple_windows().find(|(before, now)| before == now).unwrap().0
}
