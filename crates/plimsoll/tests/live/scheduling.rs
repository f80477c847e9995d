//! `run` and `plan` on a healthy cluster.

use plimsoll_testkit::{ControlPlane, holds_for, node, pod, wait_for};
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

use crate::support::{condition, plimsoll, remove_pod, wait_for_event, wait_until_bound, wait_until_refused};

#[test]
fn pods_are_bound_or_told_why_not_and_woken_by_what_helps() {
    let plane = ControlPlane::start();
    plane.create(node("small").cpu("2"));
    plane.create(pod("early").cpu("1").on("late"));
    let plimsoll = plimsoll(&plane).stock().start();

    plane.create(pod("theirs").spec(json!({"schedulerName": "default-scheduler"})));
    plane.create(pod("gated").spec(json!({"schedulingGates": [{"name": "example.com/review"}]})));
    plane.create(pod("web").cpu("1500m"));
    assert_eq!(wait_until_bound(&plane, "web"), "small");
    let event = wait_for_event(&plane, "web", "Scheduled");
    assert_eq!(event["note"], "Successfully assigned default/web to small");
    assert_eq!((&event["action"], &event["reportingController"]), (&json!("Binding"), &json!("plimsoll")));

    plane.create(pod("big").cpu("1500m"));
    assert_eq!(
        wait_until_refused(&plane, "big", "Insufficient"),
        "0/1 nodes are available: 1 Insufficient cpu. preemption: 0/1 nodes are available: \
         1 No preemption victims found for incoming pod."
    );
    assert_eq!(condition(&plane.pod("big").unwrap(), "PodScheduled").unwrap()["reason"], "Unschedulable");
    wait_for("the gauges", || {
        ["unschedulable", "gated"]
            .iter()
            .all(|queue| plimsoll.metric(&format!("scheduler_pending_pods{{queue=\"{queue}\"}}")) == Some(1.0))
    });

    // The pod that was seen before this node still counts on it.
    plane.create(node("late").cpu("2"));
    wait_until_refused(&plane, "big", "0/2 nodes are available: 2 Insufficient cpu.");
    wait_for("a series", || wait_for_event(&plane, "big", "FailedScheduling")["series"]["count"] == 2);
    plane.patch("/api/v1/namespaces/default/pods/early/status", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(wait_until_bound(&plane, "big"), "late");

    assert_eq!((plane.node_of("gated"), plane.node_of("theirs")), (None, None));
    plane.patch("/api/v1/namespaces/default/pods/gated", json!({"spec": {"schedulingGates": []}}));
    wait_until_bound(&plane, "gated");
    let scheduled = r#"scheduler_schedule_attempts_total{profile="plimsoll",result="scheduled"}"#;
    wait_for("the counter", || plimsoll.metric(scheduled) == Some(3.0));

    plane.create(pod("gpu").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})));
    wait_until_refused(&plane, "gpu", r#"resourceclaim "gpu" not found"#);
}

#[test]
fn freed_room_is_held_for_the_preemptor_even_across_a_restart() {
    let plane = ControlPlane::start();
    plane.create_priority_class("high", 100);
    plane.create(node("only").cpu("4"));
    plane.create_all(["first", "second"].map(|name| pod(name).cpu("2").on("only")));
    let mut before = plimsoll(&plane).stock().start();

    plane.create(pod("urgent").cpu("4").priority_class("high"));
    for victim in ["first", "second"] {
        wait_for("a deletion", || plane.pod(victim).unwrap()["metadata"]["deletionTimestamp"].is_string());
        let target = condition(&plane.pod(victim).unwrap(), "DisruptionTarget").unwrap();
        assert_eq!(target["reason"], "PreemptionByScheduler");
        assert_eq!(wait_for_event(&plane, victim, "Preempted")["related"]["name"], "urgent");
    }
    wait_for("the nomination", || plane.pod("urgent").unwrap()["status"]["nominatedNodeName"] == "only");
    assert!(before.terminate().success());

    remove_pod(&plane, "first");
    plane.create(pod("opportunist").cpu("1"));
    let _after = plimsoll(&plane).stock().start();
    wait_until_refused(&plane, "opportunist", "Insufficient cpu");
    wait_until_refused(&plane, "urgent", "not eligible due to a terminating pod on the nominated node");
    remove_pod(&plane, "second");
    assert_eq!(wait_until_bound(&plane, "urgent"), "only");
    holds_for(Duration::from_secs(1), "the opportunist waits", || plane.node_of("opportunist").is_none());
}

#[test]
fn plan_reads_the_live_cluster_and_writes_nothing() {
    let plane = ControlPlane::start();
    plane.create(node("only").cpu("2"));
    plane.create(plimsoll_testkit::deployment(pod("web").cpu("1"), 3));
    let version = plane.node("only")["metadata"]["resourceVersion"].clone();

    let output =
        plane.connect(Command::new(env!("CARGO_BIN_EXE_plimsoll")).args(["plan", "-o", "json"])).output().unwrap();
    let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
    let nodes: Vec<_> = plan["pods"].as_array().unwrap().iter().map(|pod| pod["node"].as_str()).collect();
    assert_eq!(nodes, [Some("only"), Some("only"), None]);
    assert_eq!((plane.pods(), &plane.node("only")["metadata"]["resourceVersion"]), (vec![], &version));
}
