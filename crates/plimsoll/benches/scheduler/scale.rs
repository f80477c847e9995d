//! Large clusters: live at Kubernetes' limit of 5,000 nodes and 150,000 pods, and through `plan` beyond it.

use plimsoll_testkit::{ControlPlane, pod, wait_within};
use serde_json::{Value, json};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::contender::{Contender, Program, bindings, last_of, peak_mib_of};
use crate::workload::{self, Workload, running_pod};

const NODES: usize = 5000;
const BURST: usize = 10_000;

pub(crate) fn at_kubernetes_limit() {
    let plane = ControlPlane::start();
    plane.create_all(workload::nodes(NODES));
    plane.create_priority_class("urgent", 1000);
    let mut created = 0;
    for pods in [15_000, 150_000] {
        for start in (created..pods).step_by(5000) {
            plane.create_all((start..start + 5000).map(|index| running_pod(index, NODES)));
        }
        created = pods;
        let plimsoll = Contender::start(&plane, Program::Plimsoll, json!({}));
        wait_within(Duration::from_mins(20), "Plimsoll to sync", || plimsoll.process.log().contains("synced"));
        let (took, cpu, memory) = (plimsoll.started.elapsed(), plimsoll.cpu(), plimsoll.peak_mib());
        let size = plane.list("/api/v1/pods?limit=1")[0].to_string().len();
        println!("{pods} running pods of {size} bytes: ready after {took:.1?}, with {cpu:.1?} of CPU and {memory} MiB");
    }

    plane.create_all(Workload::Mixed.objects(BURST));
    let bound = bindings(&plane, "", BURST + 1);
    let plimsoll = Contender::start(&plane, Program::Plimsoll, json!({}));
    wait_within(Duration::from_mins(20), "the burst to begin", || plimsoll.process.log().contains("synced"));
    std::thread::sleep(Duration::from_secs(1));
    plane.create(pod("urgent").cpu("1").priority_class("urgent"));
    let created = Instant::now();
    while plane.node_of("urgent").is_none() {}
    let waited = created.elapsed();
    let rest = last_of(bound) - created;
    println!(
        "An urgent pod waited {waited:.0?}, and the pods ahead of it up to {rest:.1?}; {:.1?} a decision; {} MiB",
        plimsoll.decision(),
        plimsoll.peak_mib()
    );
}

/// Plans a burst of 20,000 pods on clusters with three running pods a node, less the time of the same plan without it.
pub(crate) fn beyond_it() {
    for nodes in [5000, 15_000, 50_000] {
        let cluster =
            || workload::nodes(nodes).into_iter().chain((0..3 * nodes).map(|index| running_pod(index, nodes)));
        let (idle, _) = plan(cluster());
        let (busy, memory) = plan(cluster().chain(Workload::Mixed.objects(20_000)));
        let each = busy.saturating_sub(idle) / 20_000;
        println!(
            "{nodes} nodes and {} pods: read in {idle:.1?}; {each:.0?} more for each pending pod; {memory} MiB, the file included",
            3 * nodes
        );
    }
}

/// The best time of three, and the peak memory.
fn plan(objects: impl Iterator<Item = Value>) -> (Duration, u64) {
    let mut file = BufWriter::new(tempfile::NamedTempFile::new().unwrap());
    objects.for_each(|object| writeln!(file, "{object}").unwrap());
    let file = file.into_inner().unwrap();
    let once = |_| {
        let (started, mut peak) = (Instant::now(), 0);
        let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
        let mut child = command.arg("plan").arg("-f").arg(file.path()).stdout(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            peak = peak_mib_of(child.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(child.wait().unwrap().success());
        (started.elapsed(), peak)
    };
    (0..3).map(once).min().unwrap()
}
