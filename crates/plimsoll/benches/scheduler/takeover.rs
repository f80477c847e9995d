//! How long pods wait when the leader goes, at the default lease.

use plimsoll_testkit::{ControlPlane, node, pod, wait_for};
use serde_json::json;
use std::time::Instant;

use crate::contender::{Contender, Program};

pub(crate) fn measure() {
    let plane = ControlPlane::start();
    plane.create(node("only"));
    let start = || {
        let replica = Contender::start(&plane, Program::Plimsoll, json!({"leaderElection": {"leaderElect": true}}));
        wait_for("a replica", || replica.page("/readyz"));
        replica
    };
    let mut leader = start();
    for (round, signal) in ["SIGKILL", "SIGKILL", "SIGKILL", "SIGTERM"].into_iter().enumerate() {
        let (standby, name) = (start(), format!("p{round}"));
        let stopped = Instant::now();
        if signal == "SIGKILL" {
            leader.process.kill()
        } else {
            assert!(leader.process.terminate().success())
        }
        plane.create(pod(&name));
        wait_for("a binding", || plane.node_of(&name));
        println!("{signal}: the standby bound its first pod after {:.1?}", stopped.elapsed());
        leader = standby;
    }
}
