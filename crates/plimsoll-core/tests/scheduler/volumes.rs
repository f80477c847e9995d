//! The wait for volumes, between choosing a node and binding to it.

use plimsoll_core::engine::{Action, VolumeWrite};
use plimsoll_core::object::{
    Disk, Meta, ObjectKey, PersistentVolume, Pod, StorageClass, Volume, VolumeClaim, VolumeSource, VolumeTraits,
};

use crate::world::{Varied, World, key, node, pod};

fn traits() -> VolumeTraits {
    VolumeTraits { class: Some("late".into()), ..VolumeTraits::default() }
}

fn claim(name: &str) -> VolumeClaim {
    VolumeClaim {
        meta: Meta::named(key(name)),
        wants: traits(),
        resource_version: "1".into(),
        ..VolumeClaim::default()
    }
}

fn mounting(name: &str, source: VolumeSource) -> Pod {
    pod(name, 1).with(|spec| spec.volumes = vec![Volume { name: "data".into(), source }])
}

/// Two nodes, and pods that each mount the claim of their own name.
fn world(provisioner: Option<&str>, pods: &[&str]) -> World {
    let mut world = World::of([node("a", 8), node("b", 4)], []);
    let meta = Meta::named(ObjectKey::global("late"));
    world.apply(StorageClass {
        meta,
        provisioner: provisioner.map(Into::into),
        waits_for_consumer: true,
        ..StorageClass::default()
    });
    for &name in pods {
        world.apply(claim(name));
        world.apply(mounting(name, VolumeSource::Claim(name.into())));
    }
    world
}

fn volume() -> PersistentVolume {
    PersistentVolume {
        meta: Meta::named(ObjectKey::global("disk")),
        offers: traits(),
        available: true,
        ..PersistentVolume::default()
    }
}

fn writes(world: &World) -> Vec<&VolumeWrite> {
    world
        .actions
        .iter()
        .flat_map(|action| if let Action::BindVolumes { writes, .. } = action { &writes[..] } else { &[] })
        .collect()
}

#[test]
fn a_volume_is_promised_once_and_the_binding_waits_for_the_claim() {
    let mut world = world(None, &["first", "second"]);
    world.apply(volume());
    world.apply(pod("plain", 1));
    assert_eq!(world.run_for(5).bindings(), ["plain>a"]);
    assert!(matches!(writes(&world)[..], [VolumeWrite::Reserve { claim, .. }] if claim.name == "first"));
    assert!(world.message("second").contains("2 node(s) didn't find available persistent volumes to bind"));

    world.apply(VolumeClaim { volume: Some("disk".into()), bound: true, ..claim("first") });
    assert_eq!(world.run_for(0).node_of("first"), Some("a"));
}

#[test]
fn a_provisioner_that_gives_up_or_takes_too_long_sends_the_pod_back_to_the_queue() {
    let mut world = world(Some("driver"), &["db"]);
    world.run_for(0).apply(VolumeClaim {
        selected_node: Some("a".into()),
        resource_version: "2".into(),
        ..claim("db")
    });
    assert_eq!(world.run_for(5).message("db"), "");
    world.apply(VolumeClaim { resource_version: "3".into(), ..claim("db") });
    assert!(world.run_for(1).message("db").contains("was withdrawn"));
    assert_eq!(writes(&world).len(), 2);
    assert!(world.run_for(600).message("db").contains("timed out"));
    assert!(world.bindings().is_empty());
}

#[test]
fn pods_that_share_a_claim_go_to_the_node_that_it_is_provisioned_for() {
    let mut world = world(Some("driver"), &["shared"]);
    (0..6).for_each(|index| world.apply(mounting(&format!("reader{index}"), VolumeSource::Claim("shared".into()))));
    world.run_for(0);
    assert_eq!(writes(&world).len(), 7);
    assert!(writes(&world).iter().all(|write| matches!(write, VolumeWrite::Provision { node, .. } if node == "a")));
}

#[test]
fn an_inline_disk_is_shared_on_a_node_only_if_every_mount_is_read_only() {
    let disk =
        |shareable| VolumeSource::Disk(Box::new(Disk { identities: vec!["gce/data".into()], shareable, csi: None }));
    let mut world = World::of(
        [node("n", 8)],
        [mounting("reader1", disk(true)), mounting("writer", disk(false)), mounting("reader2", disk(true))],
    );
    assert_eq!(world.run_for(0).bindings(), ["reader1>n", "reader2>n"]);
    assert!(world.message("writer").contains("1 node(s) had no available disk"));
}
