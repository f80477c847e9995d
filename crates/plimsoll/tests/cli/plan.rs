//! `plan` on manifests and dumps.

use plimsoll_testkit::{deployment, merged, node, pod, priority_class};
use serde_json::{Value, json};

use crate::support::{assert_bad_input, json, plimsoll, stdout};

pub(crate) fn run(objects: &[Value], flags: &[&str]) -> std::process::Output {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    plimsoll(&[("cluster.json", &list)], &[&["plan", "-f", "cluster.json"], flags].concat())
}

/// For each pod, its name and either its node or the reasons in its message.
pub(crate) fn outcomes(objects: &[Value]) -> Vec<String> {
    let plan = json(run(objects, &["-o", "json"]));
    let outcome = |pod: &Value| {
        let reasons = pod["message"]
            .as_str()
            .map(|message| message.split(". ").next().unwrap().rsplit("available: ").next().unwrap());
        format!("{}: {}", pod["name"].as_str().unwrap(), pod["node"].as_str().or(reasons).unwrap())
    };
    plan["pods"].as_array().unwrap().iter().map(outcome).collect()
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), fields)
}

#[test]
fn a_folder_is_read_as_its_files() {
    let printed =
        stdout(plimsoll(&[("cluster.yaml", include_str!("../../../../examples/cluster.yaml"))], &["plan", "-f", "."]));
    assert!(printed.contains("preempts batch/nightly-report"), "{printed}");
}

#[test]
fn the_json_has_the_documented_keys() {
    let objects = [
        node("n1").into(),
        pod("low").cpu("4").on("n1").into(),
        priority_class("high", 9),
        pod("web").cpu("1").priority_class("high").into(),
    ];
    let plan = json(run(&objects, &["-o", "json", "--explain"]));
    let expected = json!({"namespace": "default", "name": "web", "node": "n1", "group": null, "message": null, "victims": ["default/low"]});
    assert_eq!(merged(plan["pods"][0].clone(), json!({"scores": null})), expected);
    assert!(plan["pods"][0]["scores"]["n1"]["NodeResourcesFit"].is_i64());
    assert_eq!((&plan["scaleUp"], &plan["scaleDown"]), (&json!({}), &json!([])));
}

#[test]
fn workloads_get_only_the_replicas_that_they_lack() {
    let owned_by = |kind: &str, name: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]}});
    let as_kind =
        |kind: &str, name: &str, fields| merged(merged(deployment(pod(name), 2), json!({"kind": kind})), fields);
    let objects = [
        node("n1").into(),
        node("tainted").taint("dedicated", "", "NoSchedule").into(),
        deployment(pod("web"), 3),
        merged(as_kind("ReplicaSet", "web-abc", json!({})), owned_by("Deployment", "web")),
        pod("web-abc-1").on("n1").with(owned_by("ReplicaSet", "web-abc")).into(),
        pod("web-old-1").label("app", "web").on("n1").with(owned_by("ReplicaSet", "not-in-the-dump")).into(),
        as_kind("StatefulSet", "db", json!({})),
        pod("db-0").on("n1").with(owned_by("StatefulSet", "db")).into(),
        as_kind("DaemonSet", "logs", json!({})),
        as_kind(
            "Job",
            "train",
            json!({"apiVersion": "batch/v1", "spec": {"parallelism": 4, "completions": 5}, "status": {"succeeded": 4}}),
        ),
        as_kind("Job", "paused", json!({"apiVersion": "batch/v1", "spec": {"suspend": true}})),
    ];
    assert_eq!(outcomes(&objects), ["logs-n1: n1", "db-1: n1", "web-0: n1", "train-0: n1"]);
}

#[test]
fn raw_manifests_get_the_api_servers_defaults() {
    let on_host =
        |name| pod(name).spec(json!({"hostNetwork": true})).container(json!({"ports": [{"containerPort": 80}]})).into();
    let objects = [
        node("n1").cpu("1").into(),
        object(
            "v1",
            "LimitRange",
            "sizes",
            json!({"metadata": {"namespace": "limited"}, "spec": {"limits": [{"type": "Container", "default": {"cpu": 2}}]}}),
        ),
        object("node.k8s.io/v1", "RuntimeClass", "vm", json!({"overhead": {"podFixed": {"cpu": "600m"}}})),
        pod("limit-only").container(json!({"resources": {"limits": {"cpu": 2}}})).into(),
        pod("pod-limit").spec(json!({"resources": {"limits": {"cpu": 2}}})).into(),
        pod("defaulted").namespace("limited").into(),
        pod("sandboxed").cpu("500m").spec(json!({"runtimeClassName": "vm"})).into(),
        on_host("port-1"),
        on_host("port-2"),
        pod("classless").priority_class("missing").into(),
        pod("gated").spec(json!({"schedulingGates": [{"name": "a"}, {"name": "b"}]})).into(),
    ];
    assert_eq!(
        outcomes(&objects),
        [
            "limit-only: 1 Insufficient cpu",
            "pod-limit: 1 Insufficient cpu",
            "defaulted: 1 Insufficient cpu",
            "sandboxed: 1 Insufficient cpu",
            "port-1: n1",
            "port-2: 1 node(s) didn't have free ports for the requested pod ports",
            "classless: the API server would refuse it: there is no PriorityClass named missing",
            "gated: waiting for scheduling gates: [a b]",
        ]
    );
}

#[test]
fn a_pod_can_follow_one_that_comes_later_in_the_file() {
    let term = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}]);
    let follower = pod("cache")
        .spec(json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": term}}}));
    let objects = [
        node("small").cpu("1").into(),
        node("large").into(),
        follower.into(),
        pod("db").label("app", "db").cpu("2").into(),
    ];
    assert_eq!(outcomes(&objects), ["cache: large", "db: large"]);
}

#[test]
fn of_two_pods_with_one_name_the_later_wins() {
    let stored =
        json!({"metadata": {"uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"priority": 0}});
    let written = || Value::from(pod("web").cpu("2"));
    let pending = || Value::from(pod("web").cpu("1").with(stored.clone()));
    let running = || Value::from(pod("web").cpu("1").on("n1").with(stored.clone()));
    let after = |earlier, later| outcomes(&[node("n1").cpu("1").into(), earlier, later]);
    assert_eq!(after(written(), running()), [""; 0]);
    assert_eq!(after(written(), pending()), ["web: n1"]);
    assert_eq!(after(pending(), written()), ["web: 1 Insufficient cpu"]);
    assert_eq!(after(running(), written()), ["web: 1 Insufficient cpu"]);
}

#[test]
fn a_budget_without_a_status_is_worked_out_from_its_spec() {
    let victims = |least: Value| {
        let budget = json!({"spec": {"minAvailable": least, "selector": {"matchLabels": {"app": "db"}}}});
        let objects = [
            node("a").into(),
            node("b").into(),
            priority_class("middle", 5),
            priority_class("high", 9),
            object("policy/v1", "PodDisruptionBudget", "db", budget),
            pod("db").label("app", "db").cpu("4").on("a").into(),
            pod("web").priority_class("middle").cpu("4").on("b").into(),
            pod("urgent").priority_class("high").cpu("4").into(),
        ];
        json(run(&objects, &["-o", "json"]))["pods"][0]["victims"].take()
    };
    assert_eq!((victims(json!(0)), victims(json!("50%"))), (json!(["default/db"]), json!(["default/web"])));
}

#[test]
fn a_large_plan_is_summarised_by_workload() {
    let printed = stdout(run(&[node("n1").into(), deployment(pod("web").cpu("100m"), 100)], &[]));
    let row: Vec<_> = printed.lines().nth(1).unwrap().split_whitespace().take(3).collect();
    assert_eq!(row, ["default/web", "40", "60"]);
    assert!(printed.lines().count() < 10, "{printed}");
}

#[test]
fn bad_input_names_the_file_the_object_and_the_field() {
    for (object, field) in [
        (pod("web").memory("1GB"), "spec.containers[0].resources.requests.memory"),
        (pod("web").cpu("-1"), "spec.containers[0].resources.requests"),
        (pod("web").resource("gpu", "1"), "\"gpu\" is not a resource"),
        (pod("web").container(json!({"resources": {"request": {"cpu": 1}}})), "resources.request"),
        (pod("web").spec(json!({"tolerations": [{"operator": "Maybe"}]})), "spec.tolerations[0].operator"),
    ] {
        assert_bad_input(run(&[object.into()], &[]), &["cluster.json", "Pod default/web", field]);
    }
    assert_bad_input(run(&[deployment(pod("web"), 2_000_000_000)], &[]), &["Deployment default/web", "limit"]);
    assert_bad_input(plimsoll(&[], &["plan", "-f", "absent.yaml"]), &["absent.yaml"]);
    assert_bad_input(plimsoll(&[], &["plan"]), &["--kubeconfig", "plan -f"]);
}

#[test]
fn every_way_to_multiply_a_template_is_limited() {
    let workload = |kind, template: Value, more| {
        let spec = merged(json!({"replicas": 100_000, "template": {"spec": template}}), more);
        object("apps/v1", kind, "many", json!({"spec": spec}))
    };
    let several = |count, make: fn(String) -> Value| Value::from_iter((0..count).map(|n| make(format!("v{n}"))));
    let claims = json!({"volumeClaimTemplates": several(4, |name| json!({"metadata": {"name": name}}))});
    let ephemeral =
        json!({"volumes": several(4, |name| json!({"name": name, "ephemeral": {"volumeClaimTemplate": {}}}))});
    let containers = json!({"containers": several(1000, |name| json!({"name": name}))});
    let refused = |objects: &[Value], limit| assert_bad_input(run(objects, &[]), &["default/many", limit]);
    refused(&[workload("StatefulSet", json!({}), claims)], "300000 volume claims");
    refused(&[workload("Deployment", ephemeral, json!({}))], "300000 volume claims");
    refused(&[workload("Deployment", containers, json!({}))], "1 GiB");

    let ephemeral =
        json!({"volumes": several(600, |name| json!({"name": name, "ephemeral": {"volumeClaimTemplate": {}}}))});
    let nodes = (0..600).map(|number| node(&format!("n{number}")).into());
    refused(&Vec::from_iter(nodes.chain([workload("DaemonSet", ephemeral, json!({}))])), "300000 volume claims");
}
