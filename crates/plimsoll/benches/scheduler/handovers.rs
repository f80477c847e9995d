//! Whether any pod is left behind by many hand-overs in a row, under a stream of new pods.

use itertools::Itertools;
use plimsoll_testkit::{Api, ControlPlane, node, pod, wait_for};
use serde_json::json;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::contender::{Contender, Program};

const HANDOVERS: usize = 50;
const NODES: usize = 400;
/// What a node of 4 cores has room for.
const PODS_PER_NODE: usize = 16;
const BETWEEN_PODS: Duration = Duration::from_millis(100);

pub(crate) fn measure() {
    let plane = ControlPlane::start();
    plane.create_all((0..NODES).map(|index| node(&format!("n{index}")).cpu("4")));
    let election = json!({"leaderElect": true, "leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "250ms"});
    let start = || {
        let replica = Contender::start(&plane, Program::Plimsoll, json!({"leaderElection": election}));
        wait_for("a replica", || replica.page("/readyz"));
        replica
    };
    let mut leader = start();

    let (mut gaps, mut streamed, mut resignations) = (Vec::new(), 0, 0);
    for (round, signal) in ["SIGTERM", "SIGKILL"].into_iter().cycle().take(HANDOVERS).enumerate() {
        // Pods arrive from when the old leader is seen to bind them until the new one is, and not while replicas start.
        let (standby, marker) = (start(), format!("marker{round}"));
        let (api, (stop, stopped)) = (Api::clone(&plane), mpsc::channel::<()>());
        let stream = thread::spawn(move || {
            let names = (streamed..NODES * PODS_PER_NODE).map(|index| format!("p{index}"));
            let due = names.take_while(|_| stopped.recv_timeout(BETWEEN_PODS) == Err(RecvTimeoutError::Timeout));
            due.map(|name| api.create(pod(&name).cpu("250m"))).collect_vec()
        });
        let first = format!("/api/v1/namespaces/default/pods/p{streamed}");
        let is_bound = || plane.request("GET", &first, None).is_ok_and(|pod| pod["spec"]["nodeName"].is_string());
        wait_for("the old leader to bind", is_bound);
        let signalled = Instant::now();
        if signal == "SIGKILL" {
            leader.process.kill()
        } else {
            assert!(leader.process.terminate().success())
        }
        plane.create(pod(&marker));
        wait_for("the new leader to bind", || plane.node_of(&marker));
        gaps.push((signal, signalled.elapsed()));
        assert!(!stream.is_finished(), "the nodes were full before the last hand-over");
        drop(stop);
        streamed += stream.join().unwrap().len();
        resignations += usize::from(!standby.page("/metrics").unwrap().contains("leader_resignations_total 0\n"));
        leader = standby;
        eprintln!("hand-over {}: {streamed} pods so far", round + 1);
    }

    let unbound = || plane.list("/api/v1/pods?fieldSelector=spec.nodeName%3D").len();
    wait_for("every pod to be bound", || unbound() == 0);
    let pods = plane.pods();
    let sized = pods.iter().filter(|pod| pod["metadata"]["name"].as_str().unwrap().starts_with('p'));
    let fullest = sized.counts_by(|pod| pod["spec"]["nodeName"].as_str()).into_values().max().unwrap();
    assert!(fullest <= PODS_PER_NODE, "a node has {fullest} pods");
    println!("{HANDOVERS} hand-overs, {streamed} pods: {} unbound, {resignations} leaders resigned", unbound());
    for (signal, mut gaps) in gaps.into_iter().into_group_map().into_iter().sorted() {
        gaps.sort();
        let (median, longest) = (gaps[gaps.len() / 2], gaps[gaps.len() - 1]);
        println!("{signal}: a new pod was bound after {median:.1?} at the median, and {longest:.1?} at the most");
    }
}
