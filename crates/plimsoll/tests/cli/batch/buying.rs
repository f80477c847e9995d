//! Nodes for gangs, and for pods that do not exist yet.

use super::*;

const MODEL: &str = "nvidia.com/gpu.product";

fn for_sale(name: &str, most: u32, price: f64, template: NodeBuilder) -> Value {
    let spec = json!({"maxSize": most, "hourlyPrice": price, "template": Value::from(template)});
    object("plimsoll.dev/v1alpha1", "NodeGroup", name, json!({"spec": spec}))
}

fn bought(objects: &[&[Value]]) -> Value {
    Plan::of(objects).0["scaleUp"].take()
}

#[test]
fn a_gang_is_bought_one_model_even_beside_a_free_node_of_another() {
    let groups = [
        for_sale("a100", 1, 20.0, server("a").label(MODEL, "A100")),
        for_sale("h100", 4, 30.0, server("a").label(MODEL, "H100")),
    ];
    let other = [worker("lone-0", 0).cpu("1").into(), server("a0").label(MODEL, "V100").into()];
    assert_eq!(bought(&[&groups, &gang("t", 2, json!({})), &other]), json!({"h100": 2}));
    assert_eq!(bought(&[&groups, &gang("t", 5, json!({}))]), json!({}));
}

#[test]
fn a_gang_is_bought_within_one_rack_and_fills_up_the_cheapest() {
    let groups = [for_sale("a", 1, 10.0, server("a")), for_sale("b", 4, 30.0, server("b"))];
    let gang = locality::close(2, "required", RACK);
    assert_eq!(bought(&[&groups, &gang]), json!({"b": 2}));
    assert_eq!(bought(&[&groups, &gang, &servers("a0")]), json!({"a": 1}));
    let unknown_rack = for_sale("any", 4, 1.0, node("any").resource(GPU, "8"));
    assert_eq!(bought(&[&[unknown_rack], &gang]), json!({}));
}

#[test]
fn min_resources_are_bought_for_a_driver_and_for_a_group_that_awaits_admission() {
    let resources = json!({GPU: "16", "count/pods": "3", "requests.nvidia.com/gpu": "16"});
    let group = |quorum| [group("s", json!({"minMember": quorum, "minResources": resources}))];
    let cards = |most| [for_sale("cards", most, 30.0, server("a")), node("plain").into()];
    assert_eq!(bought(&[&cards(4), &group(1), &[member("s", 0, 0).into()]]), json!({"cards": 2}));
    assert_eq!(bought(&[&cards(4), &group(3)]), json!({"cards": 2}));
    assert_eq!(bought(&[&cards(1), &group(3)]), json!({}));
}

#[test]
fn an_overtaken_gang_is_bought_for_although_room_is_held_for_it() {
    let gang = gang("big", 2, json!({}))
        .into_iter()
        .map(|it| merged(it, json!({"metadata": {"creationTimestamp": DAYS_AGO}})));
    let others = [running(worker("x-0", 1), "a0", JUST_NOW), for_sale("cards", 4, 30.0, server("a"))];
    assert_eq!(bought(&[&servers("a0 a1"), &gang.collect_vec(), &others]), json!({"cards": 1}));
}

#[test]
fn a_provisioning_request_gets_all_its_nodes_or_none() {
    let plan = |class: &str, count: u32| {
        let sets = json!([{"podTemplateRef": {"name": "t"}, "count": count}]);
        let spec = json!({"provisioningClassName": format!("{class}.autoscaling.x-k8s.io"), "podSets": sets});
        let request = object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "r", json!({"spec": spec}));
        let template = object("v1", "PodTemplate", "t", json!({"template": Value::from(worker("t", 8))}));
        let Plan(plan) = Plan::of(&[&servers("a0"), &[request, template, for_sale("cards", 2, 30.0, server("a"))]]);
        (plan["scaleUp"].clone(), plan["provisioningRequests"]["default/r"]["reason"].clone())
    };
    assert_eq!(plan("best-effort-atomic-scale-up", 3), (json!({"cards": 2}), json!("Provisioning")));
    assert_eq!(plan("best-effort-atomic-scale-up", 4), (json!({}), json!("CapacityIsNotFound")));
    assert_eq!(plan("check-capacity", 1), (json!({}), json!("CapacityIsFound")));
    assert_eq!(plan("check-capacity", 2), (json!({}), json!("CapacityIsNotFound")));
}

#[test]
fn nothing_is_bought_for_a_pod_that_kueue_has_gated_or_pinned() {
    let gated = worker("gated-0", 8).spec(json!({"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]}));
    let pinned = worker("pinned-0", 8).spec(json!({"nodeSelector": {"kubernetes.io/hostname": "a0"}}));
    let full = [server("a0").label("kubernetes.io/hostname", "a0").into(), running(worker("x-0", 8), "a0", DAYS_AGO)];
    assert_eq!(bought(&[&full, &[gated.into(), pinned.into(), for_sale("cards", 4, 30.0, server("a"))]]), json!({}));
}
