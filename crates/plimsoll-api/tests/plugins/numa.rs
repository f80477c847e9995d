use plimsoll_core::cluster::Tenure;
use plimsoll_core::numa::fingerprint;
use plimsoll_testkit::{PodBuilder, node, pod};
use serde_json::{Value, json};

use crate::world::{GANG_LABEL, World, key, pod_group, sized};

const PLUGIN: &str = "NodeResourceTopologyMatch";

/// A NodeResourceTopology, from a map of attributes and zones as `{name, available, costs}`.
pub(crate) fn topology(node: &str, attributes: &Value, zones: &[Value]) -> Value {
    let entries = |map: &Value, entry: fn(&String, &Value) -> Value| {
        Vec::from_iter(map.as_object().into_iter().flatten().map(|(name, value)| entry(name, value)))
    };
    let pair = |name: &String, value: &Value| json!({"name": name, "value": value});
    let resource = |name: &String, amount: &Value| json!({"name": name, "allocatable": amount, "available": amount});
    let zone = |zone: &Value| {
        let (costs, resources) = (entries(&zone["costs"], pair), entries(&zone["available"], resource));
        json!({"name": zone["name"], "type": "Node", "costs": costs, "resources": resources})
    };
    json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "metadata": {"name": node},
        "attributes": entries(attributes, pair), "zones": Vec::from_iter(zones.iter().map(zone)),
    })
}

/// What the exporter of the node `n` says: each zone's free cores, and the pods that it has seen.
pub(crate) fn exported(cores: [u32; 2], seen: &[&str]) -> Value {
    let seen: Vec<_> = seen.iter().map(|name| key(name)).collect();
    let attributes =
        json!({"topologyManagerPolicy": "single-numa-node", "nodeTopologyPodsFingerprint": fingerprint(&seen)});
    let zone = |id: usize| json!({"name": format!("node-{id}"), "available": {"cpu": cores[id], "memory": "16Gi"}});
    topology("n", &attributes, &[zone(0), zone(1)])
}

pub(crate) fn pinned(name: &str, cores: u32) -> PodBuilder {
    pod(name).resource("cpu", &cores.to_string()).resource("memory", "1Gi")
}

fn two_zones_of_14(mut world: World) -> World {
    world.starts_pods = false;
    world.add(node("n").cpu("28"));
    world.add(exported([14, 14], &[]));
    world
}

#[test]
fn a_burst_is_counted_into_the_zones_that_the_kubelet_will_choose() {
    let mut world = two_zones_of_14(World::default());
    world.add_all([pinned("a", 10), pinned("b", 10), pinned("c", 6), pinned("d", 4)]);
    world.settle();
    assert_eq!(world.bound, ["a", "b", "d"]);
    world.assert_waits("c", "1 cannot align container");
}

#[test]
fn a_pod_that_the_exporter_has_seen_is_not_counted_twice() {
    let mut world = two_zones_of_14(World::default());
    world.add(pinned("a", 7));
    world.settle();
    world.add(exported([7, 14], &["a"]));
    world.add_all([pinned("b", 7), pinned("c", 14)]);
    world.settle();
    assert_eq!(world.bound, ["a", "b", "c"]);
}

#[test]
fn a_gang_is_aligned_as_a_whole() {
    for (size, bound) in [(2, 2), (3, 0)] {
        let mut world = two_zones_of_14(World::default());
        world.add(pod_group("gang", json!({"minMember": size})));
        world.add_all((0..size).map(|index| pinned(&format!("p{index}"), 9).label(GANG_LABEL, "gang")));
        world.settle();
        assert_eq!(world.bound.len(), bound);
    }
}

#[test]
fn the_cache_takes_a_pod_out_of_every_zone_until_the_fingerprint_matches() {
    let mut world = two_zones_of_14(World::with(PLUGIN, &json!({"cacheResyncPeriodSeconds": 5})));
    world.add_all([pinned("a", 10), pinned("b", 10)]);
    world.settle();
    world.add(exported([14, 14], &["someone-else"]));
    world.pass(20);
    world.assert_waits("b", "cannot align container");
    world.add(exported([4, 14], &["a"]));
    world.pass(10);
    assert_eq!(world.bound, ["a", "b"]);
}

#[test]
fn with_the_cache_another_schedulers_pod_closes_the_node_until_the_exporter_has_seen_it() {
    for (detect, is_closed) in [("All", true), ("OnlyExclusiveResources", true), ("None", false)] {
        let args = json!({"cacheResyncPeriodSeconds": 5, "cache": {"foreignPodsDetect": detect}});
        let mut world = two_zones_of_14(World::with(PLUGIN, &args));
        world.add(pinned("foreign", 1).on("n").spec(json!({"schedulerName": "other"})));
        assert_eq!(world.feasible(pinned("a", 1)).is_empty(), is_closed, "{detect}");
        world.add(exported([13, 14], &["foreign"]));
        assert_eq!(world.feasible(pinned("a", 1)), ["n"]);
    }
}

#[test]
fn without_the_cache_pods_go_unseen_unless_reserved_nodes_are_discarded() {
    for (discard, bound) in [(false, 3), (true, 2)] {
        let mut world = two_zones_of_14(World::with(PLUGIN, &json!({"discardReservedNodes": discard})));
        world.add_all(["a", "b", "c"].map(|name| pinned(name, 9)));
        world.settle();
        assert_eq!(world.bound.len(), bound);
    }
}

#[test]
fn pods_on_a_node_that_is_only_foreseen_count_whatever_the_args() {
    let world = two_zones_of_14(World::with(PLUGIN, &Value::Null));
    let mut model = world.engine.model().clone();
    let foreseen = model.cluster().node_topology("n").unwrap().foreseen_for(&"n".into());
    model.cluster_mut().apply(foreseen);
    let node = model.cluster().node_id("n").unwrap();
    ["a", "b"].iter().for_each(|name| model.place(&sized(pinned(name, 10)), node, Tenure::Held));
    assert!(model.fits(&sized(pinned("c", 4)), node) && !model.fits(&sized(pinned("c", 6)), node));
}

#[test]
fn a_sidecar_keeps_its_cores_and_an_init_container_gives_them_back() {
    let world = two_zones_of_14(World::default());
    let with_first = |restart_policy: Value| {
        let resources = json!({"limits": {"cpu": "8", "memory": "1Gi"}});
        let container = |name| json!({"name": name, "resources": resources});
        let first = json!({"name": "first", "resources": resources, "restartPolicy": restart_policy});
        pod("p").spec(json!({"initContainers": [first], "containers": [container("a"), container("b")]}))
    };
    assert_eq!(world.feasible(with_first(Value::Null)), ["n"]);
    assert!(world.feasible(with_first("Always".into())).is_empty());
}

#[test]
fn zones_with_gaps_in_their_ids_count_and_those_past_63_do_not() {
    let mut world = World::default();
    world.add(node("n").cpu("64"));
    let zone =
        |id: u32, cores: u32| json!({"name": format!("node-{id}"), "available": {"cpu": cores, "memory": "8Gi"}});
    world.add(topology(
        "n",
        &json!({"topologyManagerPolicy": "single-numa-node"}),
        &[zone(64, 32), zone(63, 8), zone(2, 4)],
    ));
    assert_eq!((world.feasible(pinned("p", 8)).len(), world.feasible(pinned("p", 9)).len()), (1, 0));
}

#[test]
fn nobody_is_preempted_for_a_zone() {
    let mut world = two_zones_of_14(World::default());
    world.add_all([pinned("a", 10).on("n"), pinned("b", 10).on("n"), pinned("c", 6).spec(json!({"priority": 100}))]);
    world.add(exported([4, 4], &["a", "b"]));
    world.settle();
    assert_eq!((world.bound.len(), world.evicted.len()), (0, 0));
}

/// A pod of one container takes the vectorised pass. An init container of the same size changes neither whether it
/// fits nor its mean score, but takes the general path.
#[test]
fn the_vectorised_pass_agrees_with_the_general_one() {
    for strategy in ["LeastAllocated", "MostAllocated"] {
        let resources = json!([{"name": "cpu", "weight": 3}]);
        let mut world = World::with(PLUGIN, &json!({"scoringStrategy": {"type": strategy, "resources": resources}}));
        for index in 0..100 {
            let free = |id| json!({"cpu": format!("{}m", (index * 431 + id * 977) % 6000), "memory": format!("{}Mi", (index * 61 + id * 1709) % 4000)});
            let zones: Vec<_> =
                (0..index % 5).map(|id| json!({"name": format!("node-{id}"), "available": free(id)})).collect();
            let (policy, scope) =
                (if index % 7 == 0 { "none" } else { "single-numa-node" }, ["pod", "container"][index % 2]);
            world.add(node(&format!("n{index}")).cpu("32"));
            world.add(topology(
                &format!("n{index}"),
                &json!({"topologyManagerPolicy": policy, "topologyManagerScope": scope}),
                &zones,
            ));
        }
        for (cpu, memory) in [("1", "1Mi"), ("431m", "61Mi"), ("2500m", "2Gi"), ("5", "1Gi")] {
            let plain = pod("p").resource("cpu", cpu).resource("memory", memory);
            let init = json!([{"name": "init", "resources": {"limits": {"cpu": cpu, "memory": memory}}}]);
            let scores = world.scores(PLUGIN, plain.clone());
            assert!(scores.len() < 100 && scores.values().any(|&score| score > 0));
            assert_eq!(scores, world.scores(PLUGIN, plain.spec(json!({"initContainers": init}))));
        }
    }
}
