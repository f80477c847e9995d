//! Starting a scheduler, and reading what it has cost.

use itertools::Itertools;
use plimsoll_testkit::{ControlPlane, Process, free_port, merged, program};
use procfs::process::Process as Proc;
use serde_json::{Value, json};
use std::process::Command;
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

/// Waits until there is, or is no longer, a pod that a field selector matches, and returns when that was.
pub(crate) fn when_pods(plane: &ControlPlane, selector: &str, exist: bool) -> Instant {
    let path = format!("/api/v1/pods?limit=1&fieldSelector={selector}");
    plimsoll_testkit::wait_within(Duration::from_mins(20), selector, || plane.list(&path).is_empty() != exist);
    Instant::now()
}

/// Waits until no more events come, and counts them. They are part of the cost, however late they are written.
pub(crate) fn events_in_the_end(plane: &ControlPlane) -> u64 {
    let counts = std::iter::repeat_with(|| {
        std::thread::sleep(Duration::from_secs(2));
        count(plane, "/api/v1/namespaces/default/events")
    });
    counts.tuple_windows().find(|(before, now)| before == now).unwrap().0
}
