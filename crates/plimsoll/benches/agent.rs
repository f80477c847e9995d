//! What the agent costs, and what its borrowers cost a service. Both need the programs that `.ci/install` installs.
//!
//!     cargo bench -p plimsoll --bench agent -- footprint
//!     cargo bench -p plimsoll --bench agent -- isolation

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use plimsoll_testkit::*;
use serde_json::Value;

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this too, but without `--bench`.
    let all = wanted == ["--bench"];
    for (name, benchmark) in [("footprint", footprint as fn()), ("isolation", isolation)] {
        if all || wanted.iter().any(|wanted| wanted == name) {
            benchmark();
        }
    }
}

/// The agent with its default settings and a real API server, on a tree of plain files for 110 pods. A fifth are
/// borrowers, and every pod is under some pressure, so that no read is skipped.
fn footprint() {
    let (plane, host) = (ControlPlane::start(), FakeHost::new(CgroupDriver::Systemd));
    plane.create(node("n1").cpu("32"));
    plane.create_all((0..110).map(|index| {
        let name = format!("pod-{index}");
        if index % 5 == 0 { borrower(&name, 200, "256Mi") } else { pod(&name).cpu("200m").memory("256Mi") }.on("n1")
    }));
    let text = |field: &Value| field.as_str().unwrap().to_owned();
    for pod in plane.pods() {
        host.add_pod(&text(&pod["metadata"]["uid"]), &text(&pod["status"]["qosClass"])).set_memory(
            1 << 27,
            1 << 24,
            1 << 24,
        );
    }
    for resource in ["cpu", "memory"] {
        host.kubepods().set_stall(resource, 5.0);
    }
    let flags = ["agent", "--node-name=n1", "--enable-reclaim", "--listen=127.0.0.1:0"];
    let agent = plane.spawn(Command::new(PLIMSOLL).args(flags).args(host.flags()));
    let process = procfs::process::Process::new(agent.id() as i32).unwrap();
    let start = Instant::now();
    wait_within(Duration::from_secs(300), "an offer", || {
        sleep(Duration::from_secs(5));
        plane.offered_millicores("n1") > 0
    });
    sleep(Duration::from_secs(150).saturating_sub(start.elapsed()));

    let stat = process.stat().unwrap();
    let cpu_seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
    let peak_mib = process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0;
    let (elapsed, share) = (start.elapsed(), cpu_seconds / start.elapsed().as_secs_f64());
    println!(
        "110 pods, the first {elapsed:.0?}: {:.3}% of a core, {peak_mib:.1} MiB resident at the peak",
        100.0 * share
    );
}

/// A service with a small request wakes up and wants all four CPUs of a real node. Its CPU time is measured from that
/// moment, so the agent's reaction time counts against it.
fn isolation() {
    const SPIN: &str = "for core in 1 2 3 4; do while :; do :; done & done; wait";
    const SERVICE: &str = "for core in 1 2 3 4; do \
                           while sleep 1; do while [ -e /signals/surge ]; do :; done; done & done; wait";
    let plane = ControlPlane::start();
    let node = RealNode::start(&plane, RealNodeOptions { programs: vec![PLIMSOLL.into()], ..Default::default() });
    // A short window only brings the offer back sooner after each surge. Samples stay five seconds apart.
    let window = "--headroom-reporter-sync-period 10s --headroom-reporter-sliding-window-time 20s";
    node.spawn("agent", &format!("plimsoll agent --node-name real --enable-reclaim --no-topology {window}"));
    let web = plane.create(pod("web").cpu("100m").host_path("/signals").script(SERVICE).on("real"));
    wait_for("the service", || plane.is_running("web"));

    let cores_beside = |neighbours: &[PodBuilder]| {
        if neighbours.iter().any(|pod| Value::from(pod.clone()).to_string().contains(LENT_CPU)) {
            wait_within(Duration::from_secs(600), "an offer", || plane.offered_millicores("real") >= 2400);
            // The kubelet learns of it a little later.
            sleep(Duration::from_secs(2));
        }
        let pods: Vec<_> = neighbours.iter().map(|pod| plane.create(pod.clone().script(SPIN).on("real"))).collect();
        let names = || pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap());
        wait_for("the neighbours", || names().all(|name| plane.is_running(name)));
        sleep(Duration::from_secs(7));
        let cores = cores_in_a_surge(&node, &web);
        names().for_each(|name| plane.delete(&format!("/api/v1/namespaces/default/pods/{name}")));
        wait_for("the neighbours to go", || plane.pods().len() == 1);
        cores
    };
    // The machine's own speed drifts, so the cases take turns.
    let cases = [
        ("alone", Vec::new()),
        ("beside busy borrowers", ["a", "b"].map(|name| borrower(name, 1200, "64Mi")).into()),
        ("beside the same, unconfined", ["c", "d"].map(pod).into()),
    ];
    let rounds = [(); 3].map(|()| cases.each_ref().map(|(_, neighbours)| cores_beside(neighbours)));
    let mean =
        |case: usize, part: usize| rounds.iter().map(|round| round[case][part]).sum::<f64>() / rounds.len() as f64;
    println!("{:28} {:>6}  cores: service, other pods", "", "kept");
    for (index, (case, _)) in cases.iter().enumerate() {
        let (kept, rounds) = (100.0 * mean(index, 0) / mean(0, 0), rounds.map(|round| round[index]));
        println!("{case:28} {kept:5.1}%  {:.3?}, by round {rounds:.2?}", [0, 1].map(|part| mean(index, part)));
    }
}

/// What the service gets, and what the other pods do.
fn cores_in_a_surge(node: &RealNode, service: &Value) -> [f64; 2] {
    let uid = service["metadata"]["uid"].as_str().unwrap();
    let reading = format!(
        "awk '/^usage_usec/ {{print $2}} /^[0-9]/ {{print $1}}' \
         /proc/uptime /sys/fs/cgroup/kubepods/*/pod{uid}/cpu.stat /sys/fs/cgroup/kubepods/cpu.stat"
    );
    let readings = node.run(&format!("{reading}; touch /signals/surge; sleep 20; {reading}; rm /signals/surge"));
    let readings: Vec<f64> = readings.lines().map(|line| line.parse().unwrap()).collect();
    let (before, after) = readings.split_at(3);
    let [service, pods] = [1, 2].map(|it| (after[it] - before[it]) / 1e6 / (after[0] - before[0]));
    [service, pods - service]
}
