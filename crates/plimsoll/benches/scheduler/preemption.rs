//! 2,000 urgent pods on 2,000 full nodes, beside kube-scheduler. Each needs three of a node's four pods gone.

use plimsoll_testkit::{ControlPlane, node, pod};
use serde_json::json;

use crate::contender::{Contender, Program, bindings, count, events_in_the_end, last_of};

const NODES: usize = 2000;
const PODS_PER_NODE: usize = 4;

pub(crate) fn compare() {
    for program in [Program::Plimsoll, Program::KubeScheduler] {
        let plane = ControlPlane::start();
        plane.create_priority_class("urgent", 1000);
        plane.create_all((0..NODES).map(|index| node(&format!("n{index}")).cpu("4")));
        // With no grace period a victim goes at once, although there is no kubelet.
        let victim = |index: usize| {
            let pod = pod(&format!("low{index}")).cpu("1").on(&format!("n{}", index % NODES));
            pod.spec(json!({"terminationGracePeriodSeconds": 0}))
        };
        plane.create_all((0..NODES * PODS_PER_NODE).map(victim));
        let urgent = |index| pod(&format!("urgent{index}")).cpu("3").priority_class("urgent").label("urgent", "true");
        plane.create_all((0..NODES).map(urgent));

        let bound = bindings(&plane, "urgent", NODES);
        let contender = Contender::start(&plane, program, json!({}));
        let took = last_of(bound) - contender.started;
        let victims = (NODES * (PODS_PER_NODE + 1)) as u64 - count(&plane, "/api/v1/pods");
        events_in_the_end(&plane);
        let (cpu, memory) = (contender.cpu(), contender.peak_mib());
        println!("{program:?}: all bound after {took:.1?}; {victims} victims; {cpu:.1?} of CPU; {memory} MiB");
    }
}
