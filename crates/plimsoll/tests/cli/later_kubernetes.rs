//! The fields of Kubernetes 1.35 to 1.37 that change placement. The API server of the live tests drops them.

use plimsoll_testkit::{deployment, merged, node, pod};
use serde_json::{Value, json};

use crate::plan::{object, outcomes, run};
use crate::support::{assert_bad_input, json};

fn tolerating(name: &str, operator: &str, value: &str) -> Value {
    pod(name).spec(json!({"tolerations": [{"key": "grade", "operator": operator, "value": value}]})).into()
}

fn group(name: &str, price: f64, template: impl Into<Value>) -> Value {
    let spec = json!({"maxSize": 3, "hourlyPrice": price, "template": template.into()});
    object("plimsoll.dev/v1alpha1", "NodeGroup", name, json!({"spec": spec}))
}

#[test]
fn numeric_tolerations_compare_with_the_taints_value() {
    let graded = |name, grade| node(name).taint("grade", grade, "NoSchedule").into();
    let nodes = [graded("low", "-5"), graded("high", "950"), graded("padded", "0999"), graded("text", "best")];
    let pods = [tolerating("above", "Gt", "0"), tolerating("below", "Lt", "950"), tolerating("equal", "Gt", "950")];
    let expected = ["above: high", "below: low", "equal: 4 node(s) had untolerated taint(s)"];
    assert_eq!(outcomes(&[&nodes[..], &pods].concat()), expected);
    assert_bad_input(run(&[tolerating("web", "Gt", "9.5")], &[]), &["spec.tolerations[0]", "a whole number"]);
}

#[test]
fn a_pod_goes_only_to_a_node_that_declares_the_features_that_it_uses() {
    let restarting = pod("web").container(json!({"restartPolicyRules": [{"action": "RestartAllContainers"}]}));
    let confined = pod("web").spec(json!({"hostNetwork": true, "hostUsers": false}));
    let mounting = pod("web").container(json!({"volumeMounts": [{"name": "data", "bindMountOptions": ["noexec"]}]}));
    let features =
        ["RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport", "VolumeBindMountOptions"];
    for (web, feature) in [restarting, confined, mounting].map(Value::from).into_iter().zip(features) {
        let declaring =
            |name, features: &[&str]| Value::from(node(name).with(json!({"status": {"declaredFeatures": features}})));
        let (old, new) = (declaring("old", &["Another"]), declaring("new", &["Another", feature]));
        assert_eq!(outcomes(&[old.clone(), web.clone()]), ["web: 1 node(s) didn't match Pod's required features"]);
        assert_eq!(outcomes(&[old.clone(), new.clone(), web.clone()]), ["web: new"]);
        let plan = json(run(&[group("old", 1.0, old), group("new", 2.0, new), web], &["-o", "json"]));
        assert_eq!(plan["scaleUp"], json!({"new": 1}));
    }
}

#[test]
fn a_pod_level_resize_is_charged_at_its_largest_unless_it_is_infeasible() {
    let fits_beside = |asked: &str, status: Value| {
        let resizing = pod("resizing").on("n1").spec(json!({"resources": {"requests": {"cpu": asked}}}));
        let objects =
            [node("n1").cpu("4").into(), resizing.with(json!({"status": status})).into(), pod("web").cpu("2").into()];
        outcomes(&objects) == ["web: n1"]
    };
    let applied = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
    let infeasible = json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]});
    assert!(fits_beside("1", applied("1")));
    assert!(!fits_beside("1", applied("3")));
    assert!(!fits_beside("1", merged(applied("1"), json!({"allocatedResources": {"cpu": "3"}}))));
    assert!(!fits_beside("3", applied("1")));
    assert!(fits_beside("9", merged(applied("1"), infeasible)));
}

#[test]
fn a_driver_can_keep_pods_off_nodes_that_lack_it_without_stopping_purchases() {
    let storage = |kind, name, fields| object("storage.k8s.io/v1", kind, name, fields);
    let claim = json!({"spec": {"storageClassName": "disks", "resources": {"requests": {"storage": "1Gi"}}}});
    let common = [
        storage("CSIDriver", "disk.example", json!({"spec": {"preventPodSchedulingIfMissing": true}})),
        storage(
            "StorageClass",
            "disks",
            json!({"provisioner": "disk.example", "volumeBindingMode": "WaitForFirstConsumer"}),
        ),
        pod("web").spec(json!({"volumes": [{"name": "data", "ephemeral": {"volumeClaimTemplate": claim}}]})).into(),
        node("n1").into(),
    ];
    let with = |one: Value| [&common[..], &[one]].concat();
    assert_eq!(outcomes(&common), ["web: 1 disk.example CSI driver is not installed on the node"]);
    assert_eq!(
        outcomes(&with(storage("CSINode", "n1", json!({"spec": {"drivers": [{"name": "disk.example"}]}})))),
        ["web: n1"]
    );
    assert_eq!(json(run(&with(group("empty", 1.0, node("new"))), &["-o", "json"]))["scaleUp"], json!({"empty": 1}));
}

#[test]
fn an_unknown_value_that_an_api_server_accepted_holds_only_its_own_pod() {
    let stored = |object| merged(object, json!({"metadata": {"namespace": "default", "uid": "1"}}));
    let later = tolerating("later", "SemverGt", "1.2.3");
    let owner = deployment(pod("owner").spec(json!({"tolerations": later["spec"]["tolerations"]})), 1);
    let outcomes = outcomes(&[node("n1").into(), stored(later.clone()), stored(owner), pod("web").into()]);
    assert!(outcomes[0].starts_with("later: the pod needs this value of spec.tolerations[0].operator"), "{outcomes:?}");
    assert_eq!(outcomes[1..], ["web: n1"]);
    assert_bad_input(run(&[later], &[]), &["spec.tolerations[0].operator", "SemverGt"]);
}
