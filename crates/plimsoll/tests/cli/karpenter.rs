//! NodePools and prices in `plimsoll plan`, and `plimsoll hand-over`.

mod buying;
mod files;
mod returning;

use itertools::Itertools;
use plimsoll_testkit::{deployment, merged, node, pod};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Output;

use crate::support::{json, plimsoll};

const CATALOGUE: &str = include_str!("../../../plimsoll-api/data/aws-instance-types.csv");
const TYPE: &str = "node.kubernetes.io/instance-type";
const ZONE: &str = "topology.kubernetes.io/zone";
const CAPACITY: &str = "karpenter.sh/capacity-type";
/// A Wednesday.
const NOW: &str = "--now=2026-12-02T12:00:00Z";

/// A requirement written as `key operator values`. A key with no domain is an attribute of AWS's.
fn requirement(text: &str) -> Value {
    let [key, operator, values @ ..] = &text.split(' ').collect_vec()[..] else { panic!("{text}") };
    let key = if key.contains('/') { key.to_string() } else { format!("karpenter.k8s.aws/instance-{key}") };
    json!({"key": key, "operator": operator, "values": values})
}

/// A pool that has been handed over and has no budget of its own. Unless they say otherwise, its requirements are for
/// on-demand x86 machines in zone a.
fn pool(name: &str, requirements: &[&str], spec: Value) -> Value {
    let usual = [format!("{CAPACITY} In on-demand"), format!("{ZONE} In a"), "kubernetes.io/arch In amd64".into()];
    let is_stated = |usual: &&String| requirements.iter().any(|it| it.split(' ').next() == usual.split(' ').next());
    let all = requirements.iter().copied().chain(usual.iter().filter(|it| !is_stated(it)).map(String::as_str));
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let usual = json!({
        "template": {"spec": {"nodeClassRef": class, "requirements": all.map(requirement).collect_vec()}},
        "limits": {"pods": "0"},
        "disruption": {"budgets": [stop()]},
    });
    json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodePool",
        "metadata": {"name": name, "annotations": {"plimsoll.dev/managed": "true"}},
        "spec": merged(usual, spec),
    })
}

fn stop() -> Value {
    json!({"nodes": "0", "reasons": ["Empty", "Underutilized", "Drifted"]})
}

fn web(replicas: u32, cpu: &str, memory: &str) -> Value {
    deployment(pod("web").cpu(cpu).memory(memory), replicas)
}

/// An on-demand `m5.xlarge` of the pool `main`.
fn member(name: &str) -> Value {
    let node = node(name).cpu("4").memory("15Gi").label("karpenter.sh/nodepool", "main").label(TYPE, "m5.xlarge");
    node.label(ZONE, "a").label(CAPACITY, "on-demand").into()
}

fn run(objects: &[Value], files: &[(&str, &str)], arguments: &[&str]) -> Output {
    let text = objects.iter().join("\n");
    plimsoll(&[&[("cluster.json", text.as_str())], files].concat(), &[arguments, &["-f", "cluster.json"]].concat())
}

fn plan_with(objects: &[Value], files: &[(&str, &str)], flags: &[&str]) -> Output {
    run(objects, files, &[&["plan", "-o=json", NOW], flags].concat())
}

fn plan(objects: &[Value]) -> Value {
    json(plan_with(objects, &[], &[]))
}

/// The number of nodes to buy, by group.
fn bought(plan: &Value) -> BTreeMap<&str, u64> {
    plan["scaleUp"].as_object().into_iter().flatten().map(|(id, count)| (&**id, count.as_u64().unwrap())).collect()
}

/// One part of those groups' ids, without repeats.
fn parts(plan: &Value, part: usize) -> Vec<&str> {
    bought(plan).keys().map(|id| id.split('/').nth(part).unwrap()).sorted().dedup().collect()
}

fn waiting(plan: &Value) -> Vec<&str> {
    plan["pods"].as_array().unwrap().iter().filter_map(|pod| pod["message"].as_str()).collect()
}
