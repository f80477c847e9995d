//! `plimsoll explain` on files.

use serde_json::Value;

use crate::support::{assert_bad_input, json, plimsoll, stdout};

const NODES: &str = "
{apiVersion: v1, kind: Node, metadata: {name: full, labels: {zone: a}}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 9}}}
---
{apiVersion: v1, kind: Node, metadata: {name: gpu, labels: {zone: b}}, status: {allocatable: {cpu: 8, memory: 8Gi, pods: 9}},
 spec: {taints: [{key: gpu, value: 'true', effect: NoSchedule}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: db, labels: {app: db}},
 spec: {nodeName: full, containers: [{name: a, resources: {requests: {cpu: 3}}}]}}
";

fn pod(name: &str, cpu: &str, fields: &str) -> String {
    let containers = format!("containers: [{{name: a, resources: {{requests: {{cpu: {cpu}}}}}}}]");
    format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{{containers}, {fields}}}}}\n")
}

fn explain(subject: &str, manifests: &str) -> Value {
    json(plimsoll(&[("in.yaml", manifests)], &["explain", subject, "-f", "in.yaml", "-o", "json"]))
}

#[test]
fn a_waiting_pod_is_told_what_binds_it_and_the_smallest_changes() {
    let manifests = format!("{NODES}{}", pod("web", "1500m", "schedulerName: plimsoll"));
    let text = stdout(plimsoll(&[("in.yaml", &manifests)], &["explain", "po", "web", "-f", "in.yaml"]));
    let lines: Vec<_> = text.lines().filter(|line| !line.contains("In full")).collect();
    let expected = [
        "Pod default/web waits.",
        "",
        "Why",
        "  NodeResourcesFit refuses 1 node: Insufficient cpu.",
        "  TaintToleration refuses 1 node: node(s) had untolerated taint(s).",
        "  It requests cpu 1500m, at priority 0.",
        "",
        "What would change it",
        "  To fit on gpu: tolerate the taint gpu=true:NoSchedule.",
        "  To fit on full: lower its request for cpu from 1500m to 1, or free 500m of the node's cpu.",
        "  Add a node that suits it, with room for cpu 1500m.",
        "",
        "Data",
        "  the files: age unknown",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn the_suggested_request_is_the_largest_that_fits() {
    let verdict = |cpu| explain("pod/web", &format!("{NODES}{}", pod("web", cpu, "")))["verdict"].take();
    assert_eq!([verdict("1"), verdict("1001m")], ["Pod default/web would go to node full.", "Pod default/web waits."]);
}

#[test]
fn a_pod_that_a_placement_policy_holds_back_is_told_to_change_it() {
    let policy = "---
{apiVersion: placement-policy.scheduling.x-k8s.io/v1alpha1, kind: PlacementPolicy, metadata: {name: spot},
 spec: {enforcementMode: Strict, podSelector: {}, nodeSelector: {matchLabels: {zone: c}},
        policy: {action: Must, targetSize: 100%}}}
";
    let changes = explain("pod/web", &format!("{NODES}{policy}{}", pod("web", "1", "")))["changes"].to_string();
    assert!(changes.contains("Make the PlacementPolicy BestEffort"), "{changes}");
}

#[test]
fn several_obstacles_on_one_node_are_all_named() {
    let shy = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
               [{topologyKey: zone, labelSelector: {matchLabels: {app: db}}}]}}, nodeSelector: {zone: c}";
    let changes = explain("pod/web", &format!("{NODES}{}", pod("web", "1", shy)))["changes"].take();
    let wanted = "To fit on full: drop zone=c from its nodeSelector; and make its required pod anti-affinity to app=db a preferred one.";
    assert_eq!(changes[0], wanted);
}

#[test]
fn a_gang_is_told_how_many_members_are_too_many() {
    let group = "---\n{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {minMember: 3}}\n";
    let member = |name| pod(&format!("{name}, labels: {{scheduling.x-k8s.io/pod-group: train}}"), "400m", "");
    let changes =
        explain("pod/a", &format!("{NODES}{group}{}", ["a", "b", "c"].map(member).concat()))["changes"].take();
    assert_eq!(changes[0], "Add room for 1 more member, or lower the minMember of PodGroup default/train by 1.");
}

#[test]
fn a_node_says_what_keeps_it_and_the_change_lets_it_go() {
    let cluster = "
{apiVersion: plimsoll.dev/v1alpha1, kind: NodeGroup, metadata: {name: spot},
 spec: {maxSize: 3, template: {status: {capacity: {cpu: 8, memory: 8Gi}}}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n1, labels: {plimsoll.dev/node-group: spot}}, status: {capacity: {cpu: 8, memory: 8Gi, pods: 9}}}
";
    let kept = explain("node/n1", &format!("{cluster}{}", pod("lone", "1", "nodeName: n1")));
    assert_eq!(kept["reasons"][0], "It is kept because pod default/lone has no controller to replace it.");
    assert_eq!(kept["changes"][0], "Annotate default/lone cluster-autoscaler.kubernetes.io/safe-to-evict=true.");

    let willing =
        pod("lone, annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'}", "1", "nodeName: n1");
    let going = explain("node/n1", &format!("{cluster}{willing}---{NODES}"));
    assert_eq!(going["verdict"], "Node n1 of the group spot can go, once its waiting period is over.");
}

#[test]
fn a_scaler_says_what_limits_it_as_of_its_snapshot() {
    let snapshot = r#"{"apiVersion": "plimsoll.dev/v1", "kind": "Snapshot", "takenAt": "2025-03-04T12:00:00Z", "objects": [{
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler", "metadata": {"name": "web"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 4},
        "status": {
            "replicas": 4,
            "recommendation": {"replicas": 4, "cpu": "2", "memory": "0", "containers": {"main": {"requests": {"cpu": "2"}}}},
            "conditions": [
                {"type": "Ready", "status": "True", "reason": "Scaling", "message": "", "lastTransitionTime": "2025-03-04T09:00:00Z"},
                {"type": "Limited", "status": "True", "reason": "MaxReplicas", "message": "more are needed", "lastTransitionTime": "2025-03-04T11:00:00Z"}
            ]}}]}"#;
    let answer = explain("hs/web", snapshot);
    assert!(answer["verdict"].as_str().unwrap().ends_with("at 4 replicas, each requesting cpu 2."), "{answer}");
    assert_eq!(
        [&answer["reasons"][0], &answer["changes"][0]],
        ["MaxReplicas: more are needed.", "Raise spec.maxReplicas."]
    );
    assert_eq!([0, 1].map(|source| &answer["data"][source]["asOf"]), ["2025-03-04T12:00:00Z", "2025-03-04T11:00:00Z"]);
}

#[test]
fn what_does_not_exist_or_has_no_cluster_is_bad_input() {
    let run = |arguments: &[&str]| plimsoll(&[("in.yaml", NODES)], arguments);
    assert_bad_input(run(&["explain", "pod/gone", "-f", "in.yaml"]), &["there is no Pod default/gone", "-n"]);
    assert_bad_input(run(&["explain", "pod/gone", "-n", "shop", "-f", "in.yaml"]), &["there is no Pod shop/gone\n"]);
    assert_bad_input(run(&["explain", "service/db", "-f", "in.yaml"]), &["queue/NAME, node/NAME or hybridscaler/NAME"]);
    for arguments in [&["explain", "pod/db"][..], &["snapshot"], &["run", "--dry-run"]] {
        assert_bad_input(run(arguments), &["no cluster is configured", "--kubeconfig", "work offline"]);
    }
}
