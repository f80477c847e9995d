//! What a new node is expected to be like, and how long one that is starting is waited for.

use plimsoll_core::nodes::Settings;
use plimsoll_core::nodes::limits::GPU_RESOURCE;
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::units::Bytes;

use crate::cloud::{Pool, node, pool};
use crate::world::{World, replica_set, spec};

const DRIVER: &str = "disk.example.com";

fn global(name: &str) -> Meta {
    Meta::named(ObjectKey::global(name))
}

fn label(world: &mut World, node: &str, key: &str, value: &str) {
    world.edit_node(node, |node| node.meta.labels = node.meta.labels.with(key, value));
}

fn taint(key: &str) -> Taint {
    Taint { key: key.into(), value: "".into(), effect: TaintEffect::NoSchedule }
}

fn asking(resource: &str, amount: i64) -> PodSpec {
    let mut spec = spec(1000, 1024);
    spec.containers[0].resources.requests.set(resource, Quantity::from_units(amount));
    spec
}

fn selecting(key: &str, value: &str) -> PodSpec {
    let selector = [Requirement::equals(key, value)].into_iter().collect();
    PodSpec { nodes: NodeConstraints { selector, ..Default::default() }.into(), ..spec(1000, 1024) }
}

fn with_devices(node: &mut Node, resource: &str, count: i64) {
    node.capacity.set(resource, count);
    node.allocatable.set(resource, count);
}

/// A world in which the groups' nodes have no CPU to spare.
fn full(pools: impl IntoIterator<Item = Pool>) -> World {
    let mut world = World::new(pools, Settings::default());
    let names: Vec<_> = world.nodes.keys().cloned().collect();
    world.running(replica_set("filler", 0, spec(4000, 1024)), &names.iter().map(Name::as_str).collect::<Vec<_>>());
    world
}

/// The groups of the nodes that a plan buys.
fn bought(world: &mut World) -> Vec<Name> {
    world.plan().additions.into_iter().filter(|node| !node.on_order).map(|node| node.group).collect()
}

fn traits(gib: i64) -> VolumeTraits {
    VolumeTraits { class: Some("disk".into()), size: Bytes::gib(gib), ..Default::default() }
}

fn volume(name: &str, gib: i64, key: &str, value: &str) -> PersistentVolume {
    let term = NodeTerm { labels: [Requirement::equals(key, value)].into_iter().collect(), ..Default::default() };
    PersistentVolume {
        meta: global(name),
        offers: traits(gib),
        nodes: Some(NodeSelector(vec![term])),
        ..Default::default()
    }
}

/// Adds a pending pod with a claim, which has this volume or waits for one.
fn deploy_database(world: &mut World, gib: i64, volume: Option<PersistentVolume>) {
    let provisioner = Some(DRIVER.into());
    world.apply(StorageClass { meta: global("disk"), provisioner, waits_for_consumer: true, ..Default::default() });
    world.apply(VolumeClaim {
        meta: Meta::named(ObjectKey::new("default", "data")),
        wants: traits(gib),
        volume: volume.as_ref().map(|volume| volume.meta.key.name.clone()),
        bound: volume.is_some(),
        ..Default::default()
    });
    volume.into_iter().for_each(|volume| world.apply(volume));
    let volumes = vec![Volume { name: "data".into(), source: VolumeSource::Claim("data".into()) }];
    world.apply(replica_set("db", 1, PodSpec { volumes, ..spec(1000, 1024) }));
}

fn report_capacity(world: &mut World, key: &str, value: &str, gib: i64) {
    world.apply(CsiDriver { meta: global(DRIVER), reports_capacity: true, ..CsiDriver::default() });
    world.apply(StorageCapacity {
        meta: Meta::named(ObjectKey::new("kube-system", value)),
        class: "disk".into(),
        nodes: [Requirement::equals(key, value)].into_iter().collect(),
        largest: Bytes::gib(gib),
    });
}

fn zones() -> [Pool; 3] {
    let [a, b, c] = ["z1", "z2", "z3"].map(|zone| pool(zone, 4, 16).label(ZONE_LABEL, zone));
    [a.size(1), b, c]
}

#[test]
fn no_node_is_bought_for_a_disk_that_only_one_member_can_reach() {
    for (key, value, buys) in [
        ("topology.example.com/node", "std-0", 0),
        ("example.com/id", "5f1c", 0),
        ("topology.example.com/rack", "r1", 1),
    ] {
        let mut world = full([pool("std", 4, 16).size(1)]);
        label(&mut world, "std-0", key, value);
        deploy_database(&mut world, 10, Some(volume("pv", 10, key, value)));
        assert_eq!(bought(&mut world).len(), buys, "{key}");
    }
}

#[test]
fn a_label_that_names_a_member_is_not_passed_on() {
    let mut world = full([pool("std", 4, 16).size(1)]);
    world.edit_node("std-0", |node| node.provider_id = "aws:///z1/i-0abc".into());
    label(&mut world, "std-0", "example.com/instance-id", "i-0abc");
    label(&mut world, "std-0", "example.com/team", "shop");
    world.apply(replica_set("pinned", 1, selecting("example.com/instance-id", "i-0abc")));
    assert!(bought(&mut world).is_empty());
    world.apply(replica_set("shop", 1, selecting("example.com/team", "shop")));
    assert_eq!(bought(&mut world), ["std"]);
}

#[test]
fn an_empty_group_gets_the_driver_labels_that_repeat_its_zone() {
    for (key, on_member, buys) in [
        ("topology.example.com/site", Some("z1"), &["z2"][..]),
        ("topology.example.com/site", Some("north"), &[]),
        ("topology.example.com/site", None, &[]),
        ("topology.ebs.csi.aws.com/zone", None, &["z2"]),
    ] {
        let mut world = full(zones());
        on_member.into_iter().for_each(|value| label(&mut world, "z1-0", key, value));
        deploy_database(&mut world, 10, Some(volume("pv", 10, key, "z2")));
        assert_eq!(bought(&mut world), buys, "{key}={on_member:?}");
    }
}

#[test]
fn an_empty_group_gets_the_id_that_other_nodes_of_its_zone_have() {
    let (mut world, key) = (full(zones()), "topology.k8s.aws/zone-id");
    world.apply(Node { unschedulable: true, ..node("other", 4, 16) });
    for (node, zone, id) in [("z1-0", "z1", "az6"), ("other", "z3", "az4")] {
        label(&mut world, node, ZONE_LABEL, zone);
        label(&mut world, node, key, id);
    }
    world.apply(replica_set("web", 1, selecting(key, "az4")));
    assert_eq!(bought(&mut world), ["z3"]);
}

#[test]
fn a_new_node_has_the_local_storage_that_a_member_had_before_its_volumes() {
    for key in [HOSTNAME_LABEL, "topology.example.com/node"] {
        for (gib, buys) in [(400, &["disks"][..]), (600, &[])] {
            let mut world = full([pool("disks", 4, 16).price(2.0).size(1), pool("plain", 4, 16).price(1.0)]);
            label(&mut world, "disks-0", key, "disks-0");
            report_capacity(&mut world, key, "disks-0", 50);
            world.apply(volume("taken", 450, key, "disks-0"));
            deploy_database(&mut world, gib, None);
            assert_eq!(bought(&mut world), buys, "{gib} GiB by {key}");
        }
    }
}

#[test]
fn a_new_node_is_waited_for_while_its_storage_driver_starts() {
    let mut world = full([pool("disks", 4, 16).size(1)]);
    report_capacity(&mut world, HOSTNAME_LABEL, "disks-0", 500);
    deploy_database(&mut world, 10, None);
    world.run(4);
    assert_eq!((world.sizes(), world.nodes.len(), world.pending()), (vec![2], 2, 1));
    report_capacity(&mut world, HOSTNAME_LABEL, "disks-1", 500);
    assert!(bought(&mut world).is_empty());
}

#[test]
fn an_empty_group_has_a_little_scratch_disk_unless_something_says_how_much() {
    let with_disk = |gib: i64| pool("std", 4, 16).with(|node| with_devices(node, EPHEMERAL_STORAGE, gib << 30));
    for (pool, gib, buys) in [
        (pool("std", 4, 16), 1, 1),
        (pool("std", 4, 16), 50, 0),
        (pool("std", 4, 16).size(1), 1, 0),
        (with_disk(100), 50, 1),
        (with_disk(2), 5, 0),
    ] {
        let mut world = full([pool]);
        world.apply(replica_set("build", 1, asking(EPHEMERAL_STORAGE, gib << 30)));
        assert_eq!(bought(&mut world).len(), buys, "{gib} GiB");
    }
}

#[test]
fn one_members_failed_device_extra_device_or_static_pod_is_not_passed_on() {
    let mut world = full([pool("std", 4, 16).with(|node| with_devices(node, GPU_RESOURCE, 8)).size(3)]);
    world.edit_node("std-0", |node| {
        node.allocatable.set(GPU_RESOURCE, 7);
        with_devices(node, "example.com/dongle", 1);
    });
    let mut meta = Meta::named(ObjectKey::new("default", "debug-std-0"));
    meta.annotations = [("kubernetes.io/config.mirror", "1")].into_iter().collect();
    let mut debug = spec(3500, 100);
    debug.containers[0].name = "debug".into();
    world.apply(Pod { meta, spec: debug.into(), node: Some("std-0".into()), ..Default::default() });

    world.apply(replica_set("licensed", 1, asking("example.com/dongle", 1)));
    assert!(bought(&mut world).is_empty());
    world.apply(replica_set("training", 1, asking(GPU_RESOURCE, 8)));
    assert_eq!(bought(&mut world), ["std"]);
}

/// A group whose template promises a device that its nodes register without.
fn promising(resource: &str) -> Pool {
    let mut pool = pool("cards", 4, 16).with(|node| with_devices(node, resource, 1));
    with_devices(&mut pool.real, resource, 0);
    pool
}

#[test]
fn a_node_that_has_yet_to_advertise_its_device_is_neither_bought_again_nor_removed() {
    for resource in [GPU_RESOURCE, "aws.amazon.com/neuron"] {
        let mut world = World::new([promising(resource)], Settings::default());
        world.apply(replica_set("training", 1, asking(resource, 1)));
        world.run(13);
        assert_eq!((world.sizes(), world.resizes.len(), world.pending()), (vec![1], 1, 1));
        world.edit_node("cards-0", |node| with_devices(node, resource, 1));
        world.run(5);
        assert_eq!((world.resizes.len(), world.pods_on("cards-0")), (1, 1));
    }
}

#[test]
fn a_device_that_only_older_members_show_is_waited_for_too() {
    let mut world = full([pool("cards", 4, 16).size(1)]);
    world.edit_node("cards-0", |node| with_devices(node, GPU_RESOURCE, 1));
    world.apply(replica_set("training", 1, asking(GPU_RESOURCE, 1)));
    world.run(5);
    assert_eq!((world.sizes(), world.note("NotTriggerScaleUp")), (vec![2], ""));
    assert!(world.plan().kept.iter().any(|(node, why)| node == "cards-1" && why.label() == "starting"));
}

#[test]
fn a_device_that_never_comes_is_given_up_on_and_its_node_goes() {
    let working = pool("working", 4, 16).with(|node| with_devices(node, GPU_RESOURCE, 1));
    let mut world = World::new([promising(GPU_RESOURCE).price(1.0), working.price(2.0)], Settings::default());
    world.apply(replica_set("training", 1, asking(GPU_RESOURCE, 1)));
    world.run(18);
    assert_eq!(world.pods_on("working"), 1);
    world.run(25);
    assert!(!world.nodes.contains_key("cards-0") && world.evictions.is_empty(), "{:?}", world.resizes);
}

#[test]
fn a_promise_that_no_member_keeps_does_not_hold_up_the_group() {
    let mut world = full([promising("example.com/port").size(1)]);
    world.deploy("web", 1, 1000, 1024);
    world.run(20);
    assert_eq!((world.pending(), world.note("FailedScaleUp")), (0, ""));
    world.deploy("late", 1, 4000, 1024);
    world.run(2);
    assert_eq!(world.pending(), 0);
}

#[test]
fn a_node_with_a_startup_taint_is_waited_for_until_the_provision_time_is_over() {
    for by_prefix in [false, true] {
        let (mut settings, mut pool) = (Settings::default(), pool("std", 4, 16).price(1.0));
        let keys = &mut settings.up.passing_taints;
        if by_prefix {
            keys.startup_prefixes.push("example.com/".into())
        } else {
            keys.startup.push("example.com/cni".into())
        }
        pool.real.taints.push(taint("example.com/cni"));
        let mut world = World::new([pool, crate::cloud::pool("other", 4, 16).price(2.0)], settings);
        world.deploy("web", 1, 3000, 1024);
        world.run(5);
        world.deploy("web", 2, 3000, 1024);
        world.run(5);
        assert_eq!(world.sizes(), [2, 0]);
        world.edit_node("std-1", |node| node.taints.clear());
        world.run(9);
        assert_eq!((world.pods_on("std-1"), world.pods_on("other")), (1, 1));
    }
}

#[test]
fn a_status_taint_is_not_passed_on_and_only_a_new_node_with_one_is_waited_for() {
    let mut settings = Settings::default();
    settings.up.passing_taints.status.push("example.com/busy".into());
    let mut pool = pool("std", 4, 16).size(2);
    pool.real.taints.push(taint("example.com/busy"));
    let mut world = World::new([pool], settings);
    world.deploy("web", 1, 3000, 1024);
    world.run(5);
    assert_eq!(world.sizes(), [3]);
    world.run(2);
    world.deploy("late", 1, 1000, 1024);
    world.step();
    assert_eq!((world.sizes(), world.note("FailedScaleUp")), (vec![4], ""));
}
