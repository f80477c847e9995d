//! Standing in for Volcano. The test plays its Job controller, which makes pods once their group is `Inqueue`.

use plimsoll_testkit::{ControlPlane, FakeKubelet, node, pod, wait_for};
use serde_json::{Value, json};

use super::{custom, install_crd, install_lax_crd};
use crate::support::{plimsoll, wait_for_event};

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

#[test]
fn a_group_with_no_pods_is_admitted_only_when_it_fits() {
    let plane = ControlPlane::start();
    install_lax_crd(&plane, VOLCANO, "PodGroup", "podgroups");
    install_crd(&plane, [VOLCANO, "Queue", "queues"], "Cluster", json!({"status": {}}));
    let queue = |name, spec| json!({"apiVersion": VOLCANO, "kind": "Queue", "metadata": {"name": name}, "spec": spec});
    plane.create_all([queue("team", json!({"deserved": {"cpu": "3"}})), queue("loop", json!({"parent": "loop"}))]);
    plane.create(node("a").cpu("2"));
    let profiles = json!({"profiles": [{"schedulerName": "volcano"}]});
    let (_kubelet, plimsoll) = (FakeKubelet::start(&plane), plimsoll(&plane).config(profiles).start());
    let spec = json!({"minMember": 2, "minResources": {"cpu": "4", "count/pods": "2"}, "queue": "team"});
    plane.create(custom(VOLCANO, "PodGroup", "default", "train", spec));
    let in_phase = |phase: &str| -> Value {
        wait_for(&format!("the group to be {phase}"), || {
            let status = plane.get(&format!("/apis/{VOLCANO}/namespaces/default/podgroups/train"))["status"].take();
            (status["phase"] == phase).then_some(status)
        })
    };

    assert!(in_phase("Pending")["conditions"][0]["message"].as_str().unwrap().contains("less cpu free"));
    plane.create(node("b").cpu("2"));
    in_phase("Inqueue");
    let member = |name| pod(name).cpu("2").annotation("scheduling.k8s.io/group-name", "train");
    plane.create_all(["one", "two"].map(|name| member(name).spec(json!({"schedulerName": "volcano"}))));
    wait_for("both members to run", || in_phase("Running")["running"] == 2);
    let used = "plimsoll_queue_resources{queue=\"team\",resource=\"cpu\",state=\"used\"}";
    wait_for("the queue's metric", || plimsoll.metric(used) == Some(4.0));
    for name in ["one", "two"] {
        plane.patch(
            &format!("/api/v1/namespaces/default/pods/{name}/status"),
            json!({"status": {"phase": "Succeeded"}}),
        );
    }
    wait_for("both members to be counted", || in_phase("Completed")["succeeded"] == 2);
    assert!(wait_for_event(&plane, "loop", "Invalid")["note"].as_str().unwrap().contains("cycle"));
}
