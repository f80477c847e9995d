//! `plimsoll plan` with node groups, and the flags and files of node scaling.

use serde_json::{Value, json};
use std::process::Output;

use crate::support::{assert_bad_input, json, plimsoll, stdout};

const EXAMPLE: &str = include_str!("../../../../examples/node-groups.yaml");

fn plan(manifests: &str, flags: &[&str]) -> Output {
    plimsoll(&[("cluster.yaml", manifests)], &[&["plan", "-f", "cluster.yaml"], flags].concat())
}

fn planned(objects: &[Value], flags: &[&str]) -> Value {
    json(plan(&list(objects), &[flags, &["-o", "json"]].concat()))
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn pod(name: &str, requests: Value, more: Value) -> Value {
    let containers = [json!({"name": "main", "image": "app", "resources": {"limits": requests}})];
    let spec = plimsoll_testkit::merged(json!({"containers": containers}), more);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn machinery(kind: &str, name: &str, fields: Value) -> Value {
    let object =
        json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": {}});
    plimsoll_testkit::merged(object, fields)
}

fn deployment(name: &str, replicas: u32, annotations: Value) -> Value {
    let usual = json!({
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9",
        "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
        "capacity.cluster-autoscaler.kubernetes.io/memory": "16Gi",
    });
    let annotations = plimsoll_testkit::merged(usual, annotations);
    machinery(
        "MachineDeployment",
        name,
        json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}}),
    )
}

#[test]
fn json_names_the_nodes_the_groups_and_the_cost() {
    let plan = json(plan(EXAMPLE, &["-o", "json"]));
    assert_eq!((&plan["scaleUp"], &plan["scaleDown"]), (&json!({"large-memory": 1}), &json!(["n2"])));
    assert_eq!((&plan["pods"][0]["group"], &plan["pods"][0]["message"]), (&json!("large-memory"), &Value::Null));
    assert_eq!(
        (&plan["hourlyCostChange"], &plan["removals"]["n2"]["evictions"]),
        (&json!(0.31), &json!({"default/mailer": "n1"}))
    );
}

#[test]
fn the_limit_or_pod_that_blocks_more_is_named() {
    let anchored = EXAMPLE.replace(
        "  name: mailer\n",
        "  name: mailer\n  annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: \"false\"}\n",
    );
    let printed = stdout(plan(&anchored, &["--memory-total", "0:95"]));
    assert!(
        printed.contains("No node is added: group large-memory: the limit --memory-total is reached."),
        "{printed}"
    );
    assert!(printed.contains("pod default/mailer is annotated"), "{printed}");
    assert!(printed.ends_with("0 nodes to add, 0 to remove; hourly cost +0.00.\n"), "{printed}");
}

#[test]
fn a_machine_deployment_at_zero_is_described_by_its_annotations_and_its_gpus_are_limited_by_type() {
    let group = deployment(
        "gpu",
        0,
        json!({
            "capacity.cluster-autoscaler.kubernetes.io/gpu-type": "nvidia.com/gpu",
            "capacity.cluster-autoscaler.kubernetes.io/gpu-count": "2",
            "capacity.cluster-autoscaler.kubernetes.io/labels": "cluster-api/accelerator=t4, team=ml",
            "capacity.cluster-autoscaler.kubernetes.io/taints": "gpu=only:NoSchedule",
        }),
    );
    let placement = json!({"nodeSelector": {"team": "ml"}, "tolerations": [{"key": "gpu", "value": "only"}]});
    let training = ["a", "b", "c"].map(|name| pod(name, json!({"nvidia.com/gpu": 2}), placement.clone()));
    let objects = [&[group, pod("plain", json!({"cpu": 1}), json!({}))], &training[..]].concat();
    let plan = planned(&objects, &["--gpu-total", "t4:0:5"]);
    assert_eq!(plan["scaleUp"], json!({"MachineDeployment/default/gpu": 2}));
    assert!(plan["pods"][0]["message"].as_str().unwrap().contains("untolerated taint"));
}

#[test]
fn machines_that_are_booting_take_pods_and_failed_ones_do_not() {
    let owned = json!({"metadata": {"labels": {"cluster.x-k8s.io/deployment-name": "workers"}}});
    let failed = json!({"status": {"deprecated": {"v1beta1": {"failureMessage": "no capacity"}}}});
    let objects = [
        deployment("workers", 2, json!({})),
        machinery("Machine", "booting", owned.clone()),
        machinery("Machine", "failed", plimsoll_testkit::merged(owned, failed)),
        pod("a", json!({"cpu": 3}), json!({})),
        pod("b", json!({"cpu": 3}), json!({})),
    ];
    assert_eq!(planned(&objects, &[])["scaleUp"], json!({"MachineDeployment/default/workers": 1}));
    assert_eq!(planned(&objects, &["--cores-total=0:8"])["scaleUp"], json!({}));
    assert_eq!(planned(&objects, &["--nodes=0:2:MachineDeployment/default/workers"])["scaleUp"], json!({}));
    assert_eq!(planned(&objects, &["--node-group-auto-discovery=clusterapi:namespace=other"])["scaleUp"], json!({}));
}

#[test]
fn the_priority_expander_reads_its_config_map() {
    let table = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-priority-expander"},
        "data": {"priorities": "10:\n  - .*\n50:\n  - .*/second$\n"},
    });
    let objects = [
        deployment("first", 0, json!({})),
        deployment("second", 0, json!({})),
        pod("a", json!({"cpu": 1}), json!({})),
        table,
    ];
    assert_eq!(
        planned(&objects, &["--expander=priority,least-waste"])["scaleUp"],
        json!({"MachineDeployment/default/second": 1})
    );
    assert_bad_input(plan(&list(&objects[..3]), &["--expander=priority"]), &["cluster-autoscaler-priority-expander"]);
}

#[test]
fn a_malformed_flag_is_bad_input() {
    for flag in [
        "--cores-total=10:5",
        "--memory-total=64",
        "--gpu-total=0:16",
        "--max-nodes-total=-1",
        "--nodes=1:10:",
        "--nodes=1:10:missing",
        "--expander=grpc",
        "--scale-down-utilization-threshold=50",
        "--scale-down-unneeded-time=10",
        "--scale-down-enabled=perhaps",
        "--node-group-auto-discovery=asg:tag=x",
    ] {
        assert_bad_input(plan(EXAMPLE, &[flag]), &[flag.split('=').next().unwrap()]);
    }
}

#[test]
fn a_bad_group_is_named_with_its_file_and_field() {
    for (good, bad, field) in [
        ("maxSize: 10", "maxSize: 0", "spec.maxSize"),
        ("maxSize: 10", "maxsize: 10", "maxsize"),
        ("hourlyPrice: 0.19", "hourlyPrice: -1", "spec.hourlyPrice"),
        ("cpu: 3900m", "cpu: lots", "spec.template.status.allocatable.cpu"),
    ] {
        assert_bad_input(plan(&EXAMPLE.replacen(good, bad, 1), &[]), &["cluster.yaml", "NodeGroup general", field]);
    }
    let group = deployment("workers", 0, json!({"cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "ten"}));
    assert_bad_input(plan(&list(&[group]), &[]), &["cluster.yaml", "MachineDeployment workers", "min-size", "\"ten\""]);
}

#[test]
fn a_provider_that_is_missing_or_only_half_secured_stops_start_up() {
    assert_bad_input(plimsoll(&[], &["run", "--controllers=nodes"]), &["--cloud-provider"]);
    for (config, problem) in [
        ("address: provider.test:8086\ncacert: ca.pem", "all of cert, key and cacert"),
        ("address: provider.test:8086\ncrt: client.pem", "crt"),
        ("address: provider.test", "HOST:PORT"),
    ] {
        let flags = ["run", "--cloud-provider=externalgrpc", "--cloud-config=cloud.yaml"];
        assert_bad_input(plimsoll(&[("cloud.yaml", config)], &flags), &["cloud.yaml", problem]);
    }
}

#[test]
fn a_provider_that_files_leave_unasked_is_noted() {
    let output = plan(&list(&[pod("a", json!({"cpu": 1}), json!({}))]), &["--cloud-provider=externalgrpc"]);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("no provider is asked"));
}
