//! The resource-limit manager against Cluster Autoscaler's behaviour.

use plimsoll_core::nodes::DEFAULT_GPU_LABEL;
use plimsoll_core::nodes::limits::*;
use plimsoll_core::object::{Node, Resources};
use plimsoll_core::units::{Bytes, Millicores};
use serde_json::{Value, json};

fn cases(section: &str) -> Vec<Value> {
    let vectors: Value = serde_json::from_str(include_str!("../vectors/resource-limits.json")).unwrap();
    let cases = vectors[section].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn entries(map: &Value) -> impl Iterator<Item = (Resource, &Value)> {
    map.as_object().unwrap().iter().map(|(name, value)| match name.as_str() {
        "cpu" => (Resource::Cores, value),
        "memory" => (Resource::Memory, value),
        gpu => (Resource::Gpu(gpu.into()), value),
    })
}

fn manager(case: &Value) -> ResourceManager {
    entries(&case["max"]).fold(ResourceManager::default(), |manager, (resource, max)| {
        manager.with_limit(resource, Bounds { min: 0, max: max.as_u64().unwrap() })
    })
}

fn left(map: &Value) -> ResourcesLeft {
    entries(map).map(|(resource, left)| (resource, left.as_u64().map_or(Left::Unknown, Left::Known))).collect()
}

fn delta(map: &Value) -> Delta {
    entries(map).map(|(resource, amount)| (resource, amount.as_i64().unwrap())).collect()
}

fn node(fields: &Value) -> Option<Node> {
    let mut node = Node {
        capacity: Resources::new(Millicores(fields["cpu_milli"].as_i64()?), Bytes(fields["memory_bytes"].as_i64()?)),
        allocatable: Resources::default().with(GPU_RESOURCE, fields["gpus"].as_i64().unwrap_or(0)),
        ..Node::default()
    };
    let gpu = fields["gpu_type"].as_str().map(|kind| (DEFAULT_GPU_LABEL, kind));
    let kind = (fields["virtual_kubelet"] == true).then_some(("type", "virtual-kubelet"));
    node.meta.labels = gpu.into_iter().chain(kind).collect();
    Some(node)
}

fn provider_template(fields: &Value) -> Option<Node> {
    let gpus = &fields["provider_template_gpus"];
    let capacity = Resources::default().with(GPU_RESOURCE, gpus.as_i64().unwrap_or(0));
    (gpus != "error").then(|| Node { capacity, ..Node::default() })
}

fn delta_of_template(case: &Value) -> Result<Delta, LimitError> {
    manager(case).delta_for_node(&node(&case["template"]).unwrap(), provider_template(&case["template"]).as_ref())
}

/// What a case expects, or `None` for an error.
fn expected(case: &Value) -> Option<&Value> {
    Some(&case["expect"]).filter(|expected| *expected != "error")
}

#[test]
fn a_nodes_delta_matches_the_vectors() {
    for case in cases("delta_for_node") {
        assert_eq!(delta_of_template(&case).ok(), expected(&case).map(delta), "{}", case["name"]);
    }
}

#[test]
fn what_is_left_matches_the_vectors_with_their_faults_cured() {
    for mut case in cases("resources_left") {
        match case["fault"].as_str() {
            // A maximum of zero forbids growth.
            Some("N1") => (case["expect"]["cpu"], case["expect"]["t4"]) = (json!(0), json!(0)),
            // A node with no driver makes only its own GPU type unknown.
            Some("N4") => case["expect"]["a100"] = json!(8),
            fault => assert_eq!(fault, None),
        }
        let listed = |key: &str| case[key].as_array().unwrap().iter();
        let templates: Vec<_> =
            listed("groups").map(|group| (node(&group["template"]), provider_template(&group["template"]))).collect();
        let groups = listed("groups").zip(&templates).map(|(group, (template, provider_template))| GroupSize {
            id: group["id"].as_str().unwrap(),
            target_size: group["target_size"].as_u64().map(|size| size as u32),
            template: template.as_ref(),
            provider_template: provider_template.as_ref(),
        });
        let membership = |fields: &Value| match fields["group_lookup_fails"] == true {
            true => Membership::Unknown,
            false => Membership::Outside,
        };
        let nodes: Vec<_> = listed("outside_nodes").map(|fields| (node(fields).unwrap(), membership(fields))).collect();
        let outcome = manager(&case).resources_left(groups, nodes.iter().map(|(node, membership)| (node, *membership)));
        assert_eq!(outcome.ok(), expected(&case).map(left), "{}", case["name"]);
    }
}

#[test]
fn capped_counts_match_the_vectors() {
    for case in cases("apply_limits") {
        let count = case["count"].as_u64().unwrap() as u32;
        let capped = left(&case["left"]).apply_limits(count, &delta_of_template(&case).unwrap());
        assert_eq!(json!(capped.unwrap()), case["expect"], "{}", case["name"]);
    }
}

#[test]
fn exceeded_resources_match_the_vectors() {
    for case in cases("check_delta") {
        let exceeded = left(&case["left"]).check_delta(&delta(&case["delta"]));
        let names: Vec<_> = exceeded.iter().map(Resource::to_string).collect();
        assert_eq!(json!(names), case["expect"], "{}", case["name"]);
    }
}

#[test]
fn no_room_and_unknown_room_are_errors_that_name_the_resource() {
    let (each, t4) = (delta(&json!({"cpu": 8, "t4": 1})), Resource::Gpu("t4".into()));
    assert_eq!(left(&json!({"cpu": 7})).apply_limits(3, &each), Err(LimitError::Reached(Resource::Cores)));
    assert_eq!(left(&json!({"t4": "unknown"})).apply_limits(3, &each), Err(LimitError::Unknown(t4)));
}

#[test]
fn totals_too_large_to_count_leave_nothing() {
    let huge = node(&json!({"cpu_milli": i64::MAX, "memory_bytes": i64::MAX})).unwrap();
    let group = GroupSize { id: "huge", target_size: Some(u32::MAX), template: Some(&huge), provider_template: None };
    let manager = manager(&json!({"max": {"memory": u64::MAX}}));
    assert_eq!(manager.resources_left([group, group], []), Ok(left(&json!({"memory": 0}))));
}
