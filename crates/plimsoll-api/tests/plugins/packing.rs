use plimsoll_testkit::{node, pod};
use serde_json::json;

use crate::world::{GPU, World};

#[test]
fn the_default_profile_fills_one_node_before_it_opens_the_next() {
    let mut world = World::default();
    world.add_all(["a", "b", "c"].map(node));
    world.add_all((0..8).map(|index| pod(&format!("p{index}")).cpu("1")));
    world.settle();
    assert_eq!(["a", "b", "c"].map(|name| world.count_on(name)), [4, 4, 0]);
}

#[test]
fn a_pod_without_a_gpu_keeps_off_a_fuller_node_that_has_free_ones() {
    let mut world = World::default();
    world.add_all([node("gpu").cpu("8").resource(GPU, "2"), node("plain").cpu("8")]);
    world.add_all([pod("trainer").cpu("4").resource(GPU, "1").on("gpu"), pod("web").cpu("4")]);
    world.settle();
    assert_eq!(world.node_of("web").as_deref(), Some("plain"));
}

#[test]
fn gpu_pods_share_a_node_unless_that_would_strand_its_cards() {
    for (cores, expected) in [("1", "started"), ("7", "empty")] {
        let mut world = World::default();
        world.add_all([node("empty").cpu("32").resource(GPU, "8"), node("started").cpu("8").resource(GPU, "8")]);
        world.add_all([
            pod("first").cpu("1").resource(GPU, "1").on("started"),
            pod("next").cpu(cores).resource(GPU, "1"),
        ]);
        world.settle();
        assert_eq!(world.node_of("next").as_deref(), Some(expected));
    }
}

#[test]
fn a_stated_preference_outweighs_packing() {
    let mut world = World::default();
    world.add_all([node("full"), node("liked").label("liked", "yes")]);
    let liked = json!([{"weight": 1, "preference": {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}}]);
    let affinity = json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": liked}}});
    world.add_all([pod("big").cpu("3").memory("30Gi").on("full"), pod("p").cpu("1").spec(affinity)]);
    world.settle();
    assert_eq!(world.node_of("p").as_deref(), Some("liked"));
}

#[test]
fn a_pod_without_a_device_keeps_off_a_node_of_mig_or_time_slices() {
    for resource in ["nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared"] {
        let mut world = World::default();
        world.add_all([node("cards").resource(resource, "8"), node("plain").cpu("64")]);
        world.add(pod("etl").cpu("3"));
        world.settle();
        assert_eq!(world.node_of("etl").as_deref(), Some("plain"));
    }
}

#[test]
fn default_spreading_does_not_give_each_gpu_replica_a_node_of_its_own() {
    let mut world = World::default();
    world.add_all(["a", "b"].map(|name| node(name).resource(GPU, "8")));
    world.add(crate::world::custom("v1", "Service", "serve", json!({"selector": {"app": "serve"}})));
    world.add_all(["p", "q"].map(|name| pod(name).label("app", "serve").resource(GPU, "1")));
    world.settle();
    assert_eq!(["a", "b"].map(|name| world.count_on(name)), [2, 0]);
}

#[test]
fn a_services_second_replica_goes_to_the_fullest_node_that_lacks_the_first() {
    let mut world = World::default();
    world.add_all(["a", "b", "c"].map(|name| node(name).cpu("8")));
    let (metadata, spec) = (json!({"name": "web", "namespace": "default"}), json!({"selector": {"app": "web"}}));
    world.add(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    world.add_all([pod("db").cpu("5").on("a"), pod("cache").cpu("2").on("b")]);
    world.add_all((0..2).map(|index| pod(&format!("web-{index}")).cpu("1").label("app", "web")));
    world.settle();
    assert_eq!(["a", "b", "c"].map(|name| world.count_on(name)), [2, 2, 0]);
}
