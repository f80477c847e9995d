use jiff::Timestamp;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_api::manifests;
use plimsoll_api::snapshot::{Snapshot, taken_at};
use plimsoll_core::{object::Object, units::Millicores, workloads::HybridScaler};

use crate::{CLUSTER, cluster, read};

/// Written by release 0.1. It must open in every later one, so never change it.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/snapshot-v1.json");

fn noon() -> Timestamp {
    "2025-03-04T12:00:00Z".parse().unwrap()
}

fn snapshot() -> String {
    let mut snapshot = Snapshot::new(noon());
    for object in cluster() {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
        snapshot.add(api_version, kind, &object.to_string()).unwrap();
    }
    snapshot.to_string()
}

#[test]
fn a_snapshot_loses_nothing_that_is_decided_on() {
    let kinds: Vec<_> = cluster().iter().map(|object| object["kind"].clone()).collect();
    for resource in RESOURCES {
        assert!(kinds.contains(&resource.name.into()), "samples/cluster.yaml has no {}", resource.name);
    }
    for (kept, whole) in read(snapshot()).unwrap().iter().zip(read(CLUSTER).unwrap()) {
        assert_eq!(*kept, whole);
    }
    assert_eq!(read(snapshot()).unwrap().len(), read(CLUSTER).unwrap().len());
}

#[test]
fn a_snapshot_holds_no_secrets_environment_commands_or_foreign_annotations() {
    assert!(CLUSTER.matches("SECRET").count() > 20);
    assert_eq!(snapshot().lines().find(|line| line.contains("SECRET")), None);
}

#[test]
fn a_kind_that_is_not_on_the_list_cannot_be_added() {
    let error = Snapshot::new(noon()).add("v1", "Secret", "{}").unwrap_err();
    assert_eq!(error.to_string(), "kind: Secret is not read");
}

#[test]
fn the_first_format_still_opens() {
    let mut objects = Vec::new();
    let mut others = manifests::read(&[STORED.into()], "default", |object| objects.push(object)).unwrap();
    assert_eq!((objects.len(), taken_at(&mut others).unwrap(), others.len()), (31, Some(noon()), 0));

    let Object::HybridScaler(HybridScaler { spec, status, learning_state, .. }) = &objects[27] else { panic!() };
    assert!(spec.is_ok());
    assert_eq!((status.observed_generation, status.replicas, status.usage.unwrap().0), (2, 3, Millicores(400)));
    assert_eq!((status.containers.len(), status.conditions.len(), status.recommendation.is_some()), (1, 1, true));
    assert_eq!(learning_state, b"plimsoll");
}

#[test]
fn a_later_format_or_a_snapshot_cut_short_is_refused() {
    let later = read(snapshot().replace("plimsoll.dev/v1\"", "plimsoll.dev/v2\"")).unwrap_err();
    assert_eq!(later, "document 1: apiVersion: a snapshot in the format plimsoll.dev/v2 needs a later Plimsoll");
    let cut = read(snapshot().trim_end_matches([']', '}', '\n'])).unwrap_err();
    assert!(cut.starts_with("EOF while parsing"), "{cut}");
}
