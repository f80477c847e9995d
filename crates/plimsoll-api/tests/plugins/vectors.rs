//! Worked cases from the projects whose plugins these are. Each file's `about` gives its credit and its format.

use plimsoll_core::engine::Upkeep;
use plimsoll_core::object::ResourceList;
use plimsoll_testkit::{NodeBuilder, PodBuilder, merged, node, pod};
use serde_json::{Value, json};

use crate::numa::topology;
use crate::world::{GANG_LABEL, World, configure, pod_group, policy, quota, stock_with, time};

/// Runs `check` on each case and its `expect`. The output of a failed test ends with the name of the case.
fn each_case(file: &str, check: impl Fn(&Value, &Value)) {
    let file: Value = serde_json::from_str(file).unwrap();
    assert!(list(&file["cases"]).len() >= 10);
    for case in list(&file["cases"]) {
        println!("{}", case["name"]);
        check(case, &case["expect"]);
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn seconds(value: &Value) -> Value {
    json!(value.as_i64().map(time))
}

fn node_from(given: &Value) -> NodeBuilder {
    let either = |first: &str, second: &str| {
        merged(json!({"pods": "110"}), given.get(first).or(given.get(second)).cloned().unwrap_or(json!({})))
    };
    let status =
        json!({"capacity": either("capacity", "allocatable"), "allocatable": either("allocatable", "capacity")});
    let labels = given.get("labels").cloned().unwrap_or(json!({}));
    let bare = node(text(&given["name"])).with(json!({"status": {"capacity": null, "allocatable": null}}));
    bare.with(json!({"metadata": {"labels": labels}, "status": status}))
}

/// A pod given by its containers.
fn pod_from(name: &str, given: &Value) -> PodBuilder {
    let containers =
        |key: &str| Vec::from_iter(list(&given[key]).iter().map(|resources| json!({"resources": resources})));
    pod(name).spec(json!({"containers": containers("containers"), "initContainers": containers("initContainers"), "overhead": given["overhead"]}))
}

/// A pod given by its requests and its state.
fn member_from(given: &Value) -> PodBuilder {
    let gates = given.get("gated").map(|_| json!([{"name": "example.com/gate"}]));
    let phase = given.get("phase").cloned().or(given.get("node").map(|_| "Running".into()));
    pod(text(&given["name"]))
        .namespace(given["namespace"].as_str().unwrap_or("default"))
        .container(json!({"resources": {"requests": given["requests"]}}))
        .spec(json!({"nodeName": given["node"], "priority": given["priority"], "schedulingGates": gates}))
        .with(json!({"metadata": {"labels": {GANG_LABEL: given["group"]}}, "status": {"phase": phase}}))
}

/// A world in which this plugin scores every node, since nothing filters.
fn scoring(plugin: &str, case: &Value) -> Result<World, String> {
    let plugins = json!({"filter": {"disabled": [{"name": "*"}]}, "score": {"enabled": [{"name": plugin}]}});
    configure("v1", json!({"plugins": plugins, "pluginConfig": [{"name": plugin, "args": case["args"]}]}))
        .map(World::new)
}

fn assert_scores(world: &World, plugin: &str, case: &Value, expect: &Value) {
    let scores = world.scores(plugin, pod_from("subject", &case["pod"]));
    for (node, expected) in expect["scores"].as_object().unwrap() {
        assert_eq!(scores[node], *expected, "on {node}");
    }
    if let Some(best) = expect["best"].as_str() {
        assert!(scores.iter().all(|(node, score)| node == best || *score < scores[best]), "{scores:?}");
    }
}

fn check_score(plugin: &str, case: &Value, expect: &Value) {
    let mut world = match scoring(plugin, case) {
        Ok(world) => world,
        Err(error) => return assert_eq!(expect["argsInvalid"], true, "{error}"),
    };
    let age = case["snapshotAgeSeconds"].as_i64().unwrap_or(0);
    for given in list(&case["nodes"]) {
        world.add(node_from(given));
        for (index, recent) in list(&given["recentPods"]).iter().enumerate() {
            let bound = time(-age - recent["secondsBeforeWindowEnd"].as_i64().unwrap());
            let status =
                json!({"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": bound}]});
            let name = text(&given["name"]);
            world.add(pod_from(&format!("{name}-{index}"), &recent["pod"]).on(name).with(json!({"status": status})));
        }
    }
    let measured =
        list(&case["nodes"]).iter().filter_map(|given| Some((text(&given["name"]), given.get("metrics")?.clone())));
    world.watcher_reports(age, measured);
    assert_scores(&world, plugin, case, expect);
}

#[test]
fn node_resources_allocatable() {
    each_case(include_str!("../vectors/node-resources-allocatable.json"), |case, expect| {
        check_score("NodeResourcesAllocatable", case, expect)
    });
}

#[test]
fn target_load_packing() {
    each_case(include_str!("../vectors/target-load-packing.json"), |case, expect| {
        check_score("TargetLoadPacking", case, expect)
    });
}

#[test]
fn load_variation_risk_balancing() {
    each_case(include_str!("../vectors/load-variation-risk-balancing.json"), |case, expect| {
        check_score("LoadVariationRiskBalancing", case, expect)
    });
}

#[test]
fn node_resource_topology_match() {
    const PLUGIN: &str = "NodeResourceTopologyMatch";
    // An API server refuses a resource without a domain.
    let file = include_str!("../vectors/node-resource-topology-match.json").replace("\"gpu\"", "\"example.com/gpu\"");
    each_case(&file, |case, expect| {
        let is_filter = case["check"] == "filter";
        let mut world = if is_filter { World::with(PLUGIN, &case["args"]) } else { scoring(PLUGIN, case).unwrap() };
        for given in list(&case["nodes"]) {
            let (name, zones) = (text(&given["name"]), list(&given["zones"]));
            // More than the zones have, so that only this plugin can refuse the node.
            let listed = zones.iter().map(|zone| &zone["available"]).chain([&given["extraAllocatable"]]);
            let names = listed.filter_map(Value::as_object).flat_map(|resources| resources.keys());
            world.add(names.fold(node(name).cpu("100"), |node, resource| node.resource(resource, "1T")));
            if !zones.is_empty() {
                let object = topology(name, &given["attributes"], zones);
                world.add(merged(object, json!({"topologyPolicies": given["topologyPolicies"]})));
            }
        }
        if !is_filter {
            return assert_scores(&world, PLUGIN, case, expect);
        }
        let feasible = world.feasible(pod_from("subject", &case["pod"]));
        for (node, fits) in expect["fits"].as_object().unwrap() {
            assert_eq!(feasible.contains(node), *fits, "on {node}");
        }
    });
}

/// Upstream's stages after PreFilter do not exist here, so their cases are judged by which pods end up with a seat.
#[test]
fn coscheduling() {
    each_case(include_str!("../vectors/coscheduling.json"), |case, expect| {
        let (check, subject, pods) = (text(&case["check"]), text(&case["subject"]), list(&case["pods"]));
        let mut world = World::with("Coscheduling", &case["args"]);
        world.add(node("a"));
        world.add_all(list(&case["nodes"]).iter().map(node_from));
        for group in list(&case["groups"]) {
            let spec = json!({"minMember": group["minMember"], "minResources": group["minResources"]});
            let more = json!({"metadata": {"creationTimestamp": seconds(&group["createdAt"])}, "status": {"phase": group["phase"]}});
            world.add(merged(pod_group(text(&group["name"]), spec), more));
        }
        let mut arrivals = pods.to_vec();
        arrivals.sort_by_key(|given| given["queuedAt"].as_i64());
        for given in &arrivals {
            world.now = time(given["queuedAt"].as_i64().unwrap_or(0));
            // At permit only the subject has found a node so far; at postFilter only it has not.
            let has_no_node = (check, given["name"] == subject) == ("permit", false)
                || (check, given["name"] == subject) == ("postFilter", true);
            let selector = has_no_node.then(|| json!({"comes": "later"}));
            let on = given.get("node").cloned().or((check == "status").then(|| "a".into()));
            world.add(member_from(given).spec(json!({"nodeSelector": selector, "nodeName": on})));
        }
        world.pass(2);
        let assigned = pods.iter().filter(|given| given.get("node").is_some()).count();
        match (check, text(&expect["result"])) {
            ("preFilter" | "permit", result) => {
                assert_eq!(world.node_of(subject).is_some(), matches!(result, "pass" | "allow"))
            }
            ("postFilter", result) => {
                assert_eq!((world.running("").len(), world.held()), (assigned, 0));
                let turned_away = world.messages.len();
                assert_eq!(turned_away > 1, result == "rejectGroup", "{:?}", world.messages);
                world.add(node("b").label("comes", "later"));
                world.pass(10);
                assert_eq!(world.running("").len(), pods.len());
            }
            ("queueOrder", _) => assert_eq!(json!(world.bound), expect["order"]),
            ("schedule", _) => assert_eq!(world.bound.len(), expect["bound"]),
            _ => {
                let Some(Upkeep::GroupStatus(_, status)) = world.upkeep().last() else {
                    panic!("no status was written")
                };
                assert_eq!(json!(status.phase), expect["phase"]);
            }
        }
    });
}

#[test]
fn capacity_scheduling() {
    each_case(include_str!("../vectors/capacity-scheduling.json"), |case, expect| {
        let mut world = World::with("CapacityScheduling", &Value::Null);
        world.add(node("a").cpu("100").resource("nvidia.com/gpu", "100"));
        world.add_all(list(&case["nodes"]).iter().map(node_from));
        world.add_all(list(&case["pods"]).iter().chain(case.get("pod")).map(member_from));
        world.add_all(
            list(&case["quotas"])
                .iter()
                .map(|given| quota(text(&given["namespace"]), json!({"min": given["min"], "max": given["max"]}))),
        );
        world.pass(2);
        let subject = format!("{}/incoming", text(&case["pod"]["namespace"]));
        match (text(&case["check"]), text(&expect["result"])) {
            ("admit", "admit") => assert!(world.node_of(&subject).is_some()),
            ("admit", "overMax") => world.assert_waits(&subject, "over its max"),
            ("admit", _) => world.assert_waits(&subject, "over their total min"),
            ("preempt", _) => {
                let victims: Vec<_> = world.evicted.iter().map(|victim| victim.split_once('/').unwrap().1).collect();
                assert_eq!(json!({"node": world.pod(&subject).status.nominated_node, "victims": victims}), *expect);
            }
            _ => {
                let Some(Upkeep::QuotaUsed(quota, used)) = world.upkeep().last() else {
                    panic!("no status was written")
                };
                assert_eq!(
                    *used,
                    serde_json::from_value::<ResourceList>(expect["used"][&*quota.key.namespace].clone()).unwrap()
                );
            }
        }
    });
}

#[test]
fn placement_policy() {
    const PLUGIN: &str = "placementpolicy";
    each_case(include_str!("../vectors/placement-policy.json"), |case, expect| {
        let mut world = World::new(stock_with(PLUGIN, &Value::Null).unwrap());
        let labelled = |name: &str, given: &Value| pod(name).with(json!({"metadata": {"labels": given["labels"]}}));
        for given in list(&case["nodes"]) {
            world.add(node_from(given).cpu("4").memory("4Gi").with(json!({"spec": {"unschedulable": given["full"]}})));
        }
        for (index, given) in list(&case["pods"]).iter().enumerate() {
            let replica = |number| {
                labelled(&format!("p{index}-{number}"), given)
                    .namespace(given["namespace"].as_str().unwrap_or("default"))
            };
            world.add_all(
                (0..given["count"].as_u64().unwrap())
                    .map(|number| replica(number).spec(json!({"nodeName": given["node"]}))),
            );
        }
        world.add_all(list(&case["policies"]).iter().map(|given| policy(text(&given["name"]), given["spec"].clone())));
        if case["check"] == "split" {
            world.pass(30);
            let pending = world.cluster().pods().len() - world.running("").len();
            return assert_eq!(
                json!({"matching": world.count_on("s"), "other": world.count_on("r"), "pending": pending}),
                *expect
            );
        }
        let subject = labelled("subject", &case["pod"]);
        assert_eq!(json!(world.feasible(subject.clone())), expect["allowed"]);
        if let Some(scores) = expect.get("scores") {
            assert_eq!(json!(world.scores(PLUGIN, subject.clone())), *scores);
        }
        world.add(subject);
        world.settle();
        let annotations = world.pod("subject").meta.annotations;
        let side = annotations.get("placement-policy.x-k8s.io/node-preference-matching-labels");
        assert_eq!(json!(annotations.get("placement-policy.x-k8s.io/policy-name")), expect["policy"]);
        assert_eq!(json!(side.map(|side| side == "true")), expect["preferMatching"]);
    });
}
