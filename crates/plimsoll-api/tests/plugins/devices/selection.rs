use itertools::Itertools;
use plimsoll_testkit::devices::{DRIVER, claim, class, gpus, selectors, slice, wanting};
use plimsoll_testkit::{merged, node, pod};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

use super::claimant;
use crate::world::{GPU, World, custom};

const UNMET: &str = "cannot allocate all claims";

fn each(devices: Vec<Value>, fields: Value) -> Vec<Value> {
    devices.into_iter().map(|device| merged(device, fields.clone())).collect()
}

fn exactly(name: &str, count: usize, expression: &str) -> Value {
    json!({"name": name, "exactly": {"deviceClassName": "gpu", "count": count, "selectors": selectors(expression)}})
}

fn memory(amount: &str) -> Value {
    wanting(json!({"capacity": {"requests": {"memory": amount}}}))
}

#[test]
fn the_first_alternative_that_any_node_has_wins_over_packing() {
    let mut world = World::of_nodes([("old", gpus(2, "a100")), ("new", gpus(8, "h100"))]);
    world.ask(claimant("first"), wanting(json!({"selectors": selectors("gpu.model == 'a100'")})));
    let model = |name: &str, count| {
        let selectors = selectors(&format!("gpu.model == '{name}'"));
        json!({"name": name, "deviceClassName": "gpu", "count": count, "selectors": selectors})
    };
    let alternatives = [model("b200", 1), model("h100", 2), model("a100", 1)];
    world.ask(claimant("p"), json!({"requests": [{"name": "gpu", "firstAvailable": alternatives}]}));
    assert_eq!(world.held_by("p"), "new/gpu-0 new/gpu-1");
    assert_eq!(world.claim("p").allocation.unwrap().devices[0].request, "gpu/h100");
}

#[test]
fn all_needs_every_matching_device_free_and_admin_access_needs_none() {
    let mut world = World::of_nodes([("n", gpus(2, "l4"))]);
    world.ask(claimant("monitor"), wanting(json!({"allocationMode": "All", "adminAccess": true})));
    world.ask(claimant("one"), wanting(json!({})));
    world.ask(claimant("all"), wanting(json!({"allocationMode": "All"})));
    world.ask(claimant("debug"), wanting(json!({"count": 2, "adminAccess": true})));
    assert_eq!(["monitor", "one"].map(|it| world.held_by(it)), ["n/gpu-0 n/gpu-1", "n/gpu-0"]);
    assert!(world.node_of("debug").is_some());
    world.assert_waits("all", UNMET);
    world.end("one", "one");
    assert_eq!(world.held_by("all"), "n/gpu-0 n/gpu-1");
}

#[test]
fn only_the_newest_generation_of_a_valid_pool_counts() {
    let mut world = World::of_nodes([("n", gpus(4, "l4"))]);
    let newer = |name: &str| {
        let pool = json!({"generation": 2, "resourceSliceCount": 2});
        merged(slice("n", gpus(1, "l4")), json!({"metadata": {"name": name}, "spec": {"pool": pool}}))
    };
    world.add(newer("a"));
    world.ask(claimant("two"), wanting(json!({"count": 2})));
    world.assert_waits("two", UNMET);
    world.ask(claimant("all"), wanting(json!({"allocationMode": "All"})));
    world.assert_waits("all", "resource pool gpu.example.com/n is currently being updated");
    world.add(newer("b"));
    world.ask(claimant("one"), wanting(json!({})));
    world.assert_waits("one", "pool n is invalid: duplicate device name gpu-0");
}

#[test]
fn shares_are_rounded_by_the_policy_and_fill_one_card_before_the_next() {
    let policy = json!({"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi", "max": "60Gi"}});
    let shareable = json!({"allowMultipleAllocations": true, "capacity": {"memory": {"requestPolicy": policy}}});
    let mut world = World::of_nodes([("n", each(gpus(2, "h100"), shareable))]);
    for (name, devices) in
        [("a", memory("25Gi")), ("b", memory("60Gi")), ("c", wanting(json!({}))), ("d", memory("41Gi"))]
    {
        world.ask(claimant(name), devices);
    }
    assert_eq!(["a", "b", "c", "d"].map(|it| world.held_by(it)), ["n/gpu-0", "n/gpu-1", "n/gpu-1", "n/gpu-0"]);
    let share = world.claim("a").allocation.unwrap().devices[0].share.clone().unwrap();
    assert_eq!(share.get("memory").unwrap().to_string(), "30Gi");
    world.ask(claimant("e"), memory("11Gi"));
    world.assert_waits("e", UNMET);
}

#[test]
fn partitions_draw_on_their_card_and_leave_other_cards_whole() {
    let partition = |(card, (name, slots)): (&str, (&str, &[&str]))| {
        let counters: Value = slots.iter().map(|slot| (*slot, json!({"value": 1}))).collect();
        let attributes = json!({"slots": {"int": slots.len()}});
        json!({"name": format!("{card}-{name}"), "attributes": attributes, "consumesCounters": [{"counterSet": card, "counters": counters}]})
    };
    let cuts = [("whole", &["l", "r"][..]), ("left", &["l"]), ("right", &["r"])];
    let devices = cuts.into_iter().cartesian_product(["x", "y"]).map(|(cut, card)| partition((card, cut)));
    let sets = ["x", "y"].map(|name| json!({"name": name, "counters": {"l": {"value": 1}, "r": {"value": 1}}}));
    let mut world = World::of_nodes([]);
    world.add_all([node("n").into(), merged(slice("n", devices), json!({"spec": {"sharedCounters": sets}}))]);
    for (name, slots) in [("a", 1), ("b", 1), ("c", 2), ("d", 1)] {
        world.ask(claimant(name), wanting(json!({"selectors": selectors(&format!("gpu.slots == {slots}"))})));
    }
    assert_eq!(["a", "b", "c", "d"].map(|it| world.held_by(it)), ["n/x-left", "n/x-right", "n/y-whole", ""]);
}

#[test]
fn a_taint_from_the_driver_or_a_rule_needs_a_toleration() {
    let mut devices = gpus(3, "l4");
    devices[0]["taints"] = json!([{"key": "hot", "effect": "NoSchedule"}]);
    devices[2]["taints"] = json!([{"key": "note", "effect": "None"}]);
    let mut world = World::of_nodes([("n", devices)]);
    let rule = json!({"deviceSelector": {"device": "gpu-1"}, "taint": {"key": "repair", "effect": "NoExecute"}});
    world.add(custom("resource.k8s.io/v1alpha3", "DeviceTaintRule", "/repair", rule));
    world.ask(claimant("a"), wanting(json!({})));
    world.ask(claimant("b"), wanting(json!({})));
    world.ask(claimant("c"), wanting(json!({"tolerations": [{"key": "repair", "operator": "Exists"}]})));
    assert_eq!(["a", "b", "c"].map(|it| world.held_by(it)), ["n/gpu-2", "", "n/gpu-1"]);
}

#[test]
fn a_claim_for_remote_devices_is_shared_by_the_nodes_that_reach_them() {
    let mut world = World::of_nodes([]);
    world.add_all([node("far"), node("a").label("rack", "1"), node("b").label("rack", "1")]);
    let rack =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]});
    world.add(merged(slice("rack", gpus(1, "l4")), json!({"spec": {"nodeName": null, "nodeSelector": rack}})));
    world.add(claim("shared", wanting(json!({}))));
    world.add_all(["p", "q", "r"].map(|name| claimant(name).claim("shared").cpu("3")));
    world.settle();
    assert_eq!(["a", "b", "far"].map(|it| world.count_on(it)), [1, 1, 0]);
    assert_eq!(world.claim("shared").reserved_for.len(), 2);
    world.assert_waits("r", "1 resourceclaim not available on the node");
}

#[test]
fn a_bad_claim_stops_only_its_own_pod() {
    let mut world = World::of_nodes([("n", gpus(32, "l4"))]);
    let roots = json!([{"distinctAttribute": format!("{DRIVER}/root")}]);
    let halves = [exactly("a", 9, "gpu.root < 8"), exactly("b", 8, "gpu.root < 8")];
    for (name, devices, why) in [
        ("class", wanting(json!({"deviceClassName": "tpu"})), "request gpu: device class tpu does not exist"),
        ("many", wanting(json!({"count": 33})), UNMET),
        ("halves", json!({"requests": halves}), UNMET),
        ("roots", merged(wanting(json!({"count": 17})), json!({"constraints": roots})), UNMET),
        (
            "typo",
            wanting(json!({"selectors": selectors("gpu.modle == 'l4'")})),
            "filter plugin: claim default/typo: selector #0: CEL runtime error: no such key: modle",
        ),
    ] {
        world.ask(claimant(name), devices);
        world.assert_waits(name, why);
    }
    assert_eq!(world.pod("typo").status.unscheduled.unwrap().reason, "SchedulerError");
    world.ask(claimant("good"), wanting(json!({"count": 32})));
    assert!(world.node_of("good").is_some());
}

#[test]
fn a_fraction_that_needs_another_schedulers_machinery_waits_with_the_reason() {
    let mut world = World::default();
    world.add(node("n").resource(GPU, "10"));
    world.add(pod("kai").annotation("gpu-fraction", "0.5"));
    world.add(pod("hami").resource(GPU, "1").resource("nvidia.com/gpumem", "3000"));
    world.settle();
    world.assert_waits("kai", "a fraction of a GPU by KAI's annotation gpu-fraction");
    world.assert_waits("hami", "a fraction of a GPU by HAMi's resource nvidia.com/gpumem");
}

#[test]
fn claims_keep_large_nodes_whole_and_other_pods_keep_off_them() {
    let mut world = World::of_nodes([("a", gpus(8, "h100")), ("b", gpus(8, "h100"))]);
    world.add_all([class(), node("plain").cpu("64").into(), pod("web").cpu("1").into()]);
    (0..4).for_each(|index| world.ask(claimant(&format!("p{index}")), wanting(json!({}))));
    world.ask(claimant("train"), wanting(json!({"count": 8})));
    assert_eq!(["a", "b", "plain"].map(|it| world.count_on(it)), [4, 1, 1]);
}

/// The search skips devices that it takes to be alike, which must never lose a solution.
#[test]
fn a_claim_is_met_exactly_when_trying_every_assignment_meets_it() {
    let (mut chance, mut met) = (Pcg64Mcg::seed_from_u64(1), 0);
    for _ in 0..200 {
        let values = (0..6).map(|_| [0; 2].map(|_| chance.random_range(0..3))).collect_vec();
        let requests = (0..3).map(|_| (chance.random_range(1..3), chance.random_range(0..3))).collect_vec();
        let (covered, distinct) = (chance.random_range(0..3), chance.random_bool(0.5));
        let slots = requests.iter().enumerate().flat_map(|(index, (count, _))| vec![index; *count]).collect_vec();
        let is_solution = |devices: &[usize]| {
            let chosen = || slots.iter().zip(devices).map(|(&request, &device)| (request, values[device]));
            let mut roots = chosen().filter(|(request, _)| *request >= covered).map(|(_, [_, root])| root);
            chosen().all(|(request, [size, _])| size >= requests[request].1)
                && if distinct { roots.all_unique() } else { roots.all_equal() }
        };

        let device = |(index, [size, root]): (usize, &[i32; 2])| json!({"name": index.to_string(), "attributes": {"size": {"int": size}, "root": {"int": root}}});
        let mut world = World::of_nodes([("n", values.iter().enumerate().map(device).collect())]);
        let wanted = requests
            .iter()
            .enumerate()
            .map(|(index, (count, size))| exactly(&index.to_string(), *count, &format!("gpu.size >= {size}")));
        let mut constraint = json!({"requests": (covered..3).map(|index| index.to_string()).collect_vec()});
        constraint[if distinct { "distinctAttribute" } else { "matchAttribute" }] = format!("{DRIVER}/root").into();
        world.ask(claimant("p"), json!({"requests": wanted.collect_vec(), "constraints": [constraint]}));
        match world.claim("p").allocation {
            Some(allocation) => {
                let devices = allocation.devices.iter().map(|it| it.device.parse().unwrap()).collect_vec();
                assert!(devices.len() == slots.len() && devices.iter().all_unique() && is_solution(&devices));
                met += 1;
            }
            None => assert!(!(0..6).permutations(slots.len()).any(|it| is_solution(&it)), "{values:?} {requests:?}"),
        }
    }
    assert!((40..160).contains(&met), "{met} of 200 were met");
}
