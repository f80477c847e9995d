//! What frees money, and what does not.

use plimsoll_advice::Settings;
use plimsoll_api::machines::Prices;
use serde_json::{Value, json};

use crate::world::{Advised, NODE_A_MONTH, World, container, deployment, object, pod_of};

/// One pod on each node.
fn spread(nodes: usize, cpu: &str, memory: &str) -> (World, Value) {
    (World::of(nodes), deployment("web", nodes as u32, &[container("app", cpu, memory)]))
}

fn nodes_worth(saving: f64) -> f64 {
    (saving / NODE_A_MONTH * 100.0).round() / 100.0
}

#[test]
fn smaller_requests_are_worth_the_nodes_that_they_free() {
    let (world, web) = spread(6, "7", "4Gi");
    let advised = world.with([web]).steadily("web", 6, 2000.0, 3500.0).advise();
    assert_eq!(nodes_worth(advised.saving("web")), 3.0);
    // Two on a node make it more than half requested, and only a higher threshold would move them again.
    assert_eq!(nodes_worth(advised.saving("NodeGroup/unnamed")), 1.0);
    assert!(
        advised.on("NodeGroup/unnamed")["summary"].as_str().unwrap().contains("--scale-down-utilization-threshold")
    );
}

#[test]
fn a_smaller_request_is_worth_nothing_where_a_constraint_keeps_the_nodes() {
    let (world, mut web) = spread(4, "7", "4Gi");
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    web["spec"]["template"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    assert_eq!(world.with([web]).steadily("web", 4, 1000.0, 3500.0).advise().saving("web"), 0.0);
}

#[test]
fn a_resource_that_the_nodes_have_to_spare_is_worth_nothing() {
    let (world, web) = spread(4, "6", "1Gi");
    let cache = deployment("cache", 4, &[container("app", "100m", "4Gi")]);
    let advised = world.with([web, cache]).steadily("web", 4, 1000.0, 900.0).steadily("cache", 4, 90.0, 500.0).advise();
    assert_eq!((advised.saving("cache"), advised.saving("web") > NODE_A_MONTH), (0.0, true));
}

#[test]
fn each_kind_of_pin_is_named_with_its_node_and_its_cure() {
    let web = deployment("web", 1, &[container("app", "5", "1Gi")]);
    let single = |name| deployment(name, 1, &[container("app", "100m", "1Gi")]);
    let [ledger, shy] = ["ledger", "shy"].map(single);
    let budget = json!({"selector": {"matchLabels": {"app": "ledger"}}, "minAvailable": 1});
    let (mut annotated, mut bare) = (pod_of(&shy, 0, "n2"), pod_of(&single("debug"), 0, "n3"));
    annotated["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    bare["metadata"]["ownerReferences"].take();
    let pods = [pod_of(&web, 0, "n0"), pod_of(&ledger, 0, "n1"), annotated, bare];
    let world =
        World::of(4).with(pods).with([web, ledger, shy, object("policy/v1", "PodDisruptionBudget", "ledger", budget)]);
    let advised = world.advise();
    for (node, words) in [
        ("Node/n1", ["shop/ledger-0", "maxUnavailable"]),
        ("Node/n2", ["shop/shy-0", "Remove the annotation"]),
        ("Node/n3", ["shop/debug-0", "Deployment"]),
    ] {
        assert!(
            words.iter().all(|word| advised.on(node)["summary"].as_str().unwrap().contains(word)),
            "{}",
            advised.on(node)
        );
        assert_eq!(nodes_worth(advised.saving(node)), 1.0);
    }
    assert!(advised.on("Node/n0").is_null());
}

#[test]
fn a_pool_that_does_not_consolidate_is_told_to_and_one_that_does_gets_no_credit() {
    let advise = |disruption| {
        let (world, web) = spread(4, "1800m", "7Gi");
        world.in_pool(&["m6i"], disruption).with([web]).advise()
    };
    let when_empty = advise(json!({"consolidationPolicy": "WhenEmpty"}));
    assert_eq!(nodes_worth(when_empty.saving("NodePool/main")), 3.0);
    assert_eq!(when_empty.file("nodepool-main.yaml")[0]["value"], "WhenEmptyOrUnderutilized");
    let stopped = advise(json!({"budgets": [{"nodes": "0"}]}));
    assert!(stopped.on("NodePool/main")["summary"].as_str().unwrap().contains("budget"));

    let eager = advise(json!({}));
    assert_eq!(eager.report.monthly_cost_after, eager.report.monthly_cost);
    eager.assert_caveat(&["NodePool/main", "not counted"]);
}

#[test]
fn pods_that_need_little_memory_are_pointed_to_compute_machines() {
    let (world, web) = spread(6, "7", "2Gi");
    let advised = world.in_pool(&["m6i"], json!({})).with([web]).advise();
    let advice = advised.on("NodePool/main");
    assert!(advice["kind"] == "node-shape" && advice["summary"].as_str().unwrap().contains("c6i."), "{advice}");
    assert!((advised.saving("NodePool/main") - 6.0 * (0.384 - 0.34) * 730.0).abs() < 0.01);
}

#[test]
fn heavy_daemon_sets_are_pointed_out() {
    let mut agent = deployment("agent", 0, &[container("app", "2", "4Gi")]);
    agent["kind"] = json!("DaemonSet");
    let world = World::of(8).in_pool(&["m6i"], json!({}));
    let advised = world.with([agent, deployment("web", 16, &[container("app", "2700m", "9Gi")])]).advise();
    assert!(
        advised.on("NodePool/main")["kind"] == "daemon-set-overhead" && advised.saving("NodePool/main") > 0.0,
        "{:#}",
        advised.json
    );
}

#[test]
fn the_bill_takes_given_prices_and_names_a_type_that_has_none() {
    let mut world = World::of(3);
    world.objects[1]["metadata"]["labels"]["eks.amazonaws.com/capacityType"] = json!("SPOT");
    world.objects[2]["metadata"]["labels"]["node.kubernetes.io/instance-type"] = json!("z9.mystery");
    let (mut settings, csv) =
        (Settings::default(), "instance_type,capacity_type,hourly_price\nm6i.2xlarge,,0.3\nm6i.2xlarge,spot,0.1");
    settings.machines.prices = Prices::read("prices", csv.as_bytes()).unwrap();
    let advised = Advised::of(&world.inputs(), &settings);
    assert!((advised.report.monthly_cost - (0.3 + 0.1 + 8.0 * 0.032 + 30.0 * 0.004) * 730.0).abs() < 0.01);
    advised.assert_caveat(&["z9.mystery"]);
}

#[test]
fn the_bill_is_split_by_a_label_of_the_pods_or_their_namespace() {
    let mut web = deployment("web", 1, &[container("app", "3", "3Gi")]);
    web["spec"]["template"]["metadata"]["labels"]["team"] = json!("front");
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "retail"}}});
    let world = World::of(1).with([web, deployment("api", 1, &[container("app", "1", "1Gi")]), namespace]);
    let settings = Settings { group_by: Some("team".into()), ..Settings::default() };
    let groups = &Advised::of(&world.steadily("web", 1, 1500.0, 1536.0).inputs(), &settings).json["bill"]["groups"];
    assert_eq!([&groups[0]["name"], &groups[1]["name"]], ["front", "retail"]);
    assert_eq!(groups[0]["used"], groups[0]["idle"]);
    let spare = |group: usize| groups[group]["unrequested"].as_f64().unwrap();
    assert!((spare(0) / spare(1) - 3.0).abs() < 0.01);
}
