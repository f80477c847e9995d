//! Resource claims in `plan`: devices, preemption, purchases and drains.

use plimsoll_testkit::devices::{DRIVER, claim, class, gpus, selectors, slice, template, wanting};
use plimsoll_testkit::{PodBuilder, deployment, merged, node, pod};
use serde_json::{Value, json};

use crate::support::{json, plimsoll, stdout};

fn run(objects: impl IntoIterator<Item = Value>, arguments: &[&str]) -> std::process::Output {
    let items = [class(), template("one", wanting(json!({})))].into_iter().chain(objects);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)}).to_string();
    plimsoll(&[("cluster.json", &list)], &[arguments, &["-f", "cluster.json"]].concat())
}

fn plan(objects: impl IntoIterator<Item = Value>) -> Value {
    json(run(objects, &["plan", "-o", "json"]))
}

fn group(name: &str, price: f64, devices: Vec<Value>) -> Value {
    let slices = [merged(slice("gpus", devices)["spec"].take(), json!({"nodeName": null}))];
    let template = json!({"status": {"capacity": {"cpu": "4", "memory": "32Gi"}}});
    let spec = json!({"maxSize": 10, "hourlyPrice": price, "template": template, "resourceSlices": slices});
    json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec})
}

fn member(name: &str, group: &str) -> Value {
    node(name).label("plimsoll.dev/node-group", group).into()
}

/// A running pod, and the claim that was made for it from the template `one`.
fn holder(pod: PodBuilder, on: &str, device: &str) -> [Value; 2] {
    let pod = Value::from(pod.claim_from("one").on(on));
    let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
    let results = [json!({"request": "gpu", "driver": DRIVER, "pool": on, "device": device})];
    let terms = [json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]})];
    let allocation = json!({"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}});
    let status = json!({"allocation": allocation, "reservedFor": [{"resource": "pods", "name": name}]});
    let made = json!({"phase": "Running", "resourceClaimStatuses": [{"name": "one", "resourceClaimName": name}]});
    [merged(pod, json!({"status": made})), merged(claim(&name, wanting(json!({}))), json!({"status": status}))]
}

fn replica(name: &str) -> PodBuilder {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve", "controller": true});
    pod(name).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

#[test]
fn a_plan_names_the_devices_and_the_pod_that_must_give_one_up() {
    let urgent = pod("urgent").claim_from("one").spec(json!({"priority": 10}));
    let objects = [node("n").into(), slice("n", gpus(1, "l4")), urgent.into()];
    let objects = Vec::from_iter(objects.into_iter().chain(holder(pod("lesser"), "n", "gpu-0")));
    let planned = &plan(objects.clone())["pods"][0];
    let device = json!({"claim": "one", "request": "gpu", "driver": DRIVER, "pool": "n", "device": "gpu-0"});
    assert_eq!((&planned["devices"], &planned["victims"]), (&json!([device]), &json!(["default/lesser"])));
    assert!(stdout(run(objects, &["explain", "pod/urgent"])).contains("Its claims would get gpu-0."));
}

#[test]
fn nodes_are_bought_from_zero_by_the_devices_that_they_will_publish() {
    let large = template("large", wanting(json!({"count": 2, "selectors": selectors("gpu.model == 'h100'")})));
    let groups = [group("cpu", 0.2, vec![]), group("l4", 1.0, gpus(4, "l4")), group("h100", 30.0, gpus(8, "h100"))];
    let pods = [deployment(pod("serve").claim_from("one"), 10), deployment(pod("train").claim_from("large"), 7)];
    let plan = plan(groups.into_iter().chain(pods).chain([large]));
    assert_eq!(plan["scaleUp"], json!({"h100": 2, "l4": 2}));
}

#[test]
fn no_second_node_is_bought_while_the_first_ones_driver_starts() {
    let created = json!({"metadata": {"creationTimestamp": jiff::Timestamp::now()}});
    let objects =
        [group("l4", 1.0, gpus(1, "l4")), merged(member("new", "l4"), created), pod("p").claim_from("one").into()];
    let plan = plan(objects);
    assert_eq!((&plan["scaleUp"], &plan["scaleDown"]), (&json!({}), &json!([])));
}

#[test]
fn a_node_is_drained_only_if_its_pods_find_devices_elsewhere() {
    for (cards, removed) in [(1, 0), (4, 1)] {
        let nodes = ["a", "b"].into_iter().flat_map(|name| {
            [member(name, "l4"), slice(name, gpus(cards, "l4"))].into_iter().chain(holder(replica(name), name, "gpu-0"))
        });
        let plan = plan(nodes.chain([group("l4", 1.0, gpus(cards, "l4"))]));
        assert_eq!(plan["scaleDown"].as_array().unwrap().len(), removed, "{plan}");
    }
}

#[test]
fn a_simulation_buys_devices_for_claims() {
    let usage =
        "timestamp,workload,cpu_cores,memory_bytes\n2026-01-05T00:00:00Z,serve,1,1e9\n2026-01-05T00:15:00Z,serve,1,1e9";
    let cluster = include_str!("../../../../examples/devices.yaml").replace("allowMultipleAllocations: true, ", "");
    let files = [("cluster.yaml", cluster.as_str()), ("usage.csv", usage)];
    let result = json(plimsoll(&files, &["simulate", "-f", "cluster.yaml", "--trace", "usage.csv", "-o", "json"]));
    // Five replicas would fit on one node, were it not for its two cards.
    for stack in [1, 3].map(|index| &result["stacks"][index]) {
        assert_eq!(stack["finalNodes"], 3, "{}", stack["name"]);
    }
}
