//! Keeping a gang within one domain of the network.

use super::*;

const SPINE: &str = "network.topology.nvidia.com/spine";

pub(super) fn close(size: usize, how: &str, label: &str) -> Vec<Value> {
    let fields = json!({"metadata": {"annotations": {format!("plimsoll.dev/{how}-topology"): label}}, "spec": {"minMember": size}});
    let member = |index| worker(&format!("t-{index}"), 8).label("scheduling.x-k8s.io/pod-group", "t").into();
    (0..size).map(member).chain([object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "t", fields)]).collect()
}

fn hyper_node(name: &str, tier: u32, kind: &str, pattern: &str) -> Value {
    let members = json!([{"type": kind, "selector": {"regexMatch": {"pattern": pattern}}}]);
    object("topology.volcano.sh/v1alpha1", "HyperNode", name, json!({"spec": {"tier": tier, "members": members}}))
}

#[test]
fn the_tightest_rack_that_fits_is_taken_and_a_requirement_waits_for_one() {
    let racks = servers("a0 b0 b1 b2 c0 c1");
    assert_eq!(Plan::of(&[&racks, &close(2, "required", RACK)]).nodes(), "c0 c1");
    Plan::of(&[&racks, &close(4, "required", RACK)])
        .assert_waits("t-0", "room for 3 of the 4 pods that it needs in one domain");
    Plan::of(&[&racks, &close(2, "required", "row")]).assert_waits("t-0", "no node has the label row");
}

#[test]
fn a_preference_widens_level_by_level_and_spans_few_racks() {
    let under =
        |spine: &str, names: &str| names.split(' ').map(|name| server(name).label(SPINE, spine).into()).collect_vec();
    let nodes = [under("1", "a0 b0 b1"), under("2", "c0 d0 d1 e0 e1")].concat();
    assert_eq!(Plan::of(&[&nodes, &close(4, "preferred", RACK)]).nodes(), "d0 d1 e0 e1");
    assert_eq!(Plan::of(&[&nodes, &close(8, "preferred", RACK)]).nodes().split(' ').count(), 8);
}

#[test]
fn a_racks_name_may_repeat_under_another_spine() {
    let nodes = [server("a0").label(SPINE, "1").into(), server("a1").label(SPINE, "2").into()];
    assert_eq!(Plan::of(&[&nodes, &close(2, "required", RACK)]).nodes(), "");
}

#[test]
fn victims_are_taken_within_the_rack_where_they_lose_least() {
    let others = [("a0", DAYS_AGO), ("b0", JUST_NOW), ("b1", JUST_NOW)]
        .map(|(node, since)| running(worker(node, 8), node, since));
    let gang = close(2, "required", RACK).into_iter();
    let gang = gang
        .map(|it| if it["kind"] == "Pod" { merged(it, json!({"spec": {"priority": 9}})) } else { it })
        .collect_vec();
    let plan = Plan::of(&[&servers("a0 a1 b0 b1 c0"), &others, &gang]);
    assert_eq!((&*plan.nodes(), &*plan.victims()), ("b0 b1", "b0 b1"));
}

#[test]
fn a_replacement_and_a_spare_member_join_the_rack_that_the_gang_is_in() {
    for quorum in [1, 2] {
        let mut gang = close(2, "required", RACK);
        (gang[0]["spec"]["nodeName"], gang[2]["spec"]["minMember"]) = ("b0".into(), quorum.into());
        assert_eq!(Plan::of(&[&servers("a0 a1 b0 b1"), &gang]).nodes(), "b1");
        assert_eq!(Plan::of(&[&servers("a0 a1 b0"), &gang]).nodes(), "");
    }
}

#[test]
fn hyper_nodes_nest_and_inner_gangs_take_a_rack_each() {
    let network = [
        hyper_node("rack-a", 1, "Node", "^a"),
        hyper_node("rack-b", 1, "Node", "^b"),
        hyper_node("rack-c", 1, "Node", "^c"),
        hyper_node("spine", 2, "HyperNode", "rack-[bc]"),
    ];
    let nodes = servers("a0 a1 a2 b0 c0 b1 c1");
    let tier = |size, tier| {
        Plan::of(&[&nodes, &network, &gang("t", size, json!({"networkTopology": {"highestTierAllowed": tier}}))])
    };
    assert_eq!([tier(3, 2).nodes(), tier(4, 2).nodes(), tier(4, 1).nodes()], ["a0 a1 a2", "b0 b1 c0 c1", ""]);
    let unknown = gang("t", 2, json!({"networkTopology": {"highestTierName": "row"}}));
    Plan::of(&[&nodes, &network, &unknown]).assert_waits("t-0", "no HyperNode has the tier name row");

    let policy = json!([{"name": "stage", "matchLabelKeys": ["stage"], "subGroupSize": 2, "networkTopology": {"highestTierAllowed": 1}}]);
    let members = (0..4).map(|index| member("t", index, 8).label("stage", ["x", "y"][index / 2]).into()).collect_vec();
    let plan =
        Plan::of(&[&nodes, &network, &members, &[group("t", json!({"minMember": 4, "subGroupPolicy": policy}))]]);
    let racks =
        plan.pods().sorted_by_key(|pod| pod["name"].as_str()).map(|pod| &pod["node"].as_str().unwrap()[..1]).join("");
    assert_eq!(racks, "bbcc");
}

#[test]
fn the_fields_of_kai_and_of_kubernetes_and_plain_affinity_all_ask_for_a_rack() {
    let members = |mark: &dyn Fn(PodBuilder) -> PodBuilder| {
        (0..2).map(|it| mark(worker(&format!("t-{it}"), 8)).into()).collect_vec()
    };
    let levels =
        object("kai.scheduler/v1alpha1", "Topology", "net", json!({"spec": {"levels": [{"nodeLabel": RACK}]}}));
    let kai =
        json!({"spec": {"minMember": 2, "topologyConstraint": {"topology": "net", "requiredTopologyLevel": RACK}}});
    let kai = [object("scheduling.run.ai/v2alpha2", "PodGroup", "t", kai), levels];
    let native =
        json!({"schedulingPolicy": {"gang": {"minCount": 2}}, "schedulingConstraints": {"topology": [{"key": RACK}]}});
    let native = [object("scheduling.k8s.io/v1beta1", "PodGroup", "t", json!({"spec": native}))];
    let term = json!([{"topologyKey": RACK, "labelSelector": {"matchLabels": {"job": "t"}}}]);
    let affinity = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": term}}});
    let affine =
        |pod: PodBuilder| pod.label("job", "t").annotation("scheduling.k8s.io/group-name", "t").spec(affinity.clone());
    for (pods, objects) in [
        (members(&|pod| pod.annotation("pod-group-name", "t")), &kai[..]),
        (members(&|pod| pod.spec(json!({"schedulingGroup": {"podGroupName": "t"}}))), &native),
        (members(&affine), &[group("t", json!({"minMember": 2}))]),
    ] {
        assert_eq!(Plan::of(&[&servers("a0 b0 b1"), &pods, objects]).nodes(), "b0 b1");
    }
}

#[test]
fn a_gang_keeps_to_one_model_of_gpu_where_it_can() {
    let model = |name, model| Value::from(server(name).label("nvidia.com/gpu.product", model));
    let nodes = [model("a0", "A100"), model("a1", "H100"), model("a2", "H100")];
    assert_eq!([2, 3].map(|size| Plan::of(&[&nodes, &gang("t", size, json!({}))]).nodes()), ["a1 a2", "a0 a1 a2"]);
}
