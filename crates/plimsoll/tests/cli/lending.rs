//! The agent's flags, and borrowers in a plan. No cluster is configured, so the agent never gets as far as a cgroup.

use crate::support::{assert_bad_input, json, plimsoll};

#[test]
fn window_settings_that_cannot_work_are_bad_input() {
    for (flag, cause) in [
        ("sync-period=0s", "1s or more"),
        ("sliding-window-time=10s", "from 1 to 10000 sync periods"),
        ("sliding-window-time=-2m", "expected a duration"),
        ("sliding-window-max-step=cpu=0", "0 < maximum"),
        ("sliding-window-min-step=memory=6Gi", "but are 6Gi and 5Gi"),
        ("sliding-window-min-step=0.3", "expected cpu=VALUE or memory=VALUE"),
        ("sliding-window-aggregate-function=cpu=std", "\"std\" is not an aggregate function"),
        ("sliding-window-aggregate-function=cpu=percentile", "is not a percentile"),
    ] {
        let output = plimsoll(&[], &["agent", "--node-name=n1", &format!("--headroom-reporter-{flag}")]);
        assert_bad_input(output, &["--headroom-reporter-", cause]);
    }
}

#[test]
fn a_node_name_cannot_change_the_request_that_it_goes_into() {
    assert_bad_input(plimsoll(&[], &["agent", "--node-name=n1&watch=true"]), &["only letters, digits"]);
}

#[test]
fn a_plan_uses_an_offer_under_other_names_until_it_expires() {
    let cluster = "
apiVersion: v1
kind: Node
metadata: {name: n1, annotations: {plimsoll.dev/offer-expires: '2030-01-01T00:04:00Z'}}
status: {allocatable: {cpu: '4', memory: 8Gi, pods: '110', kubernetes.io/batch-cpu: 2k}}
---
apiVersion: v1
kind: Pod
metadata: {name: job}
spec: {containers: [{name: main, image: job, resources: {limits: {kubernetes.io/batch-cpu: '2000'}}}]}
";
    let job_at = |now| {
        let arguments = ["plan", "-f=cluster.yaml", "-o=json", "--reclaimed-cpu-resource=kubernetes.io/batch-cpu", now];
        json(plimsoll(&[("cluster.yaml", cluster)], &arguments))["pods"][0].take()
    };
    assert_eq!(job_at("--now=2030-01-01T00:03:59Z")["node"], "n1");
    let message = job_at("--now=2030-01-01T00:04:00Z")["message"].to_string();
    assert!(message.contains("Insufficient kubernetes.io/batch-cpu"), "{message}");
}
