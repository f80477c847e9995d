//! The same volumes, the same nodes and the same refusals, with the real volume controller binding the claims.
//!
//! No CSI driver can run here, so the test makes the volumes that a provisioner would.

use plimsoll_testkit::{ControlPlane, merged, wait_for};
use serde_json::{Value, json};

use super::{Stage, kube_scheduler};
use crate::support::{plimsoll, wait_until_bound, wait_until_refused};

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn volumes_are_those_that_kube_scheduler_chooses() {
    let plane = ControlPlane::with_manager();
    let stages = Stage::pair(&plane, "volumes");
    stages.iter().for_each(set_up);
    let is_available = |volume: &Value| volume["status"]["phase"] == "Available";
    wait_for("the volumes", || plane.list("/api/v1/persistentvolumes").iter().all(is_available));
    for stage in &stages {
        claim(
            stage,
            "pinned",
            "",
            "1Gi",
            json!({"volumeName": stage.global("zonal"), "accessModes": ["ReadWriteOncePod"]}),
        );
    }
    let _schedulers =
        (kube_scheduler(&plane, &json!({"schedulerName": "stock"}), &[]), plimsoll(&plane).stock().start());

    let [theirs, ours] = stages.each_ref().map(play);
    assert_eq!(ours, theirs);
    assert_eq!(
        ours[..6],
        [
            "pair on b with b-small, b-large",
            "single on a with a-medium",
            "starved: 3 node(s) didn't find available persistent volumes to bind",
            "unblocked on c with ",
            "made on b with made",
            "huge: 1 node(s) didn't find available persistent volumes to bind, 2 node(s) did not have enough free storage",
        ]
    );
}

/// Three nodes, of which the larger scores higher. Only `b` and `c` can provision, and `c` has little space.
fn set_up(stage: &Stage<'_>) {
    let (plane, driver) = (stage.plane, format!("{}.example.com", stage.name));
    let storage = |kind: &str, name: &str, fields| {
        plane.create(merged(
            json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}}),
            fields,
        ))
    };
    for (name, cpu) in [("a", "16"), ("b", "4"), ("c", "8")] {
        plane.create(stage.node(name).cpu(cpu).label(ZONE, name));
        storage(
            "CSINode",
            &stage.global(name),
            json!({"spec": {"drivers": [{"name": driver, "nodeID": name, "allocatable": {"count": 2}}]}}),
        );
    }
    let delayed = json!({"volumeBindingMode": "WaitForFirstConsumer", "provisioner": "kubernetes.io/no-provisioner"});
    let topologies = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["b", "c"]}]}]);
    storage("StorageClass", &stage.global("local"), delayed.clone());
    storage(
        "StorageClass",
        &stage.global("csi"),
        merged(delayed, json!({"provisioner": driver, "allowedTopologies": topologies})),
    );
    storage("CSIDriver", &driver, json!({"spec": {"storageCapacity": true}}));
    for (zone, capacity) in [("b", "50Gi"), ("c", "2Gi")] {
        let fields = json!({
            "metadata": {"namespace": stage.name}, "storageClassName": stage.global("csi"),
            "nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": capacity,
        });
        storage("CSIStorageCapacity", zone, fields);
    }
    for (name, size) in
        [("a-medium", "8Gi"), ("a-tiny", "1Gi"), ("b-small", "5Gi"), ("b-large", "20Gi"), ("c-tiny", "1Gi")]
    {
        plane.create(volume(
            stage,
            name,
            size,
            &name[..1],
            json!({"storageClassName": stage.global("local"), "local": {"path": "/mnt"}}),
        ));
    }
    let source = json!({"driver": "other.example.com", "volumeHandle": stage.name});
    let zonal = volume(
        stage,
        "zonal",
        "1Gi",
        "c",
        json!({"nodeAffinity": null, "csi": source, "accessModes": ["ReadWriteOncePod"]}),
    );
    plane.create(merged(zonal, json!({"metadata": {"labels": {ZONE: "c__x"}}})));
}

fn play(stage: &Stage<'_>) -> Vec<String> {
    let (local, csi) = (stage.global("local"), stage.global("csi"));
    let mut story = Vec::new();
    for (name, class, size) in
        [("big", &local, "6Gi"), ("little", &local, "4Gi"), ("one", &local, "2Gi"), ("none", &local, "2Gi")]
    {
        claim(stage, name, class, size, json!({}));
    }
    for (name, size) in [("made", "10Gi"), ("huge", "1Ti"), ("x", "9Gi"), ("y", "9Gi")] {
        claim(stage, name, &csi, size, json!({}));
    }
    for (pod, claims) in [("pair", &["little", "big"][..]), ("single", &["one"])] {
        mount(stage, pod, claims);
        story.push(placed(stage, pod, claims));
    }
    mount(stage, "starved", &["none"]);
    story.push(refused(stage, "starved", "persistent volumes"));

    mount(stage, "made", &["made"]);
    let selected = selected_node(stage, "made");
    mount(stage, "unblocked", &[]);
    story.push(placed(stage, "unblocked", &[]));
    assert_eq!(stage.plane.node_of(&format!("{}/made", stage.name)), None);
    provision(stage, "made", &selected);
    story.push(placed(stage, "made", &["made"]));

    for (pod, claims, cause) in [
        ("huge", &["huge"][..], "free storage"),
        ("greedy", &["x", "y"], "max volume count"),
        ("lost", &["lost"], "not found"),
    ] {
        mount(stage, pod, claims);
        story.push(refused(stage, pod, cause));
    }
    mount(stage, "zonal", &["pinned"]);
    story.push(placed(stage, "zonal", &["pinned"]));
    mount(stage, "rival", &["pinned"]);
    story.push(refused(stage, "rival", "ReadWriteOncePod"));

    let template = json!({"spec": {"storageClassName": csi, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    stage.plane.create(
        stage
            .pod("scratch")
            .cpu("1")
            .spec(json!({"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}]})),
    );
    provision(stage, "scratch-tmp", &selected_node(stage, "scratch-tmp"));
    story.push(placed(stage, "scratch", &["scratch-tmp"]));
    story
}

fn volume(stage: &Stage<'_>, name: &str, size: &str, zone: &str, fields: Value) -> Value {
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
    let spec = json!({"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": stage.global(name)}, "spec": merged(spec, fields)})
}

fn claim(stage: &Stage<'_>, name: &str, class: &str, size: &str, fields: Value) {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    let metadata = json!({"name": name, "namespace": stage.name});
    stage.plane.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": merged(spec, fields)}));
}

fn mount(stage: &Stage<'_>, pod: &str, claims: &[&str]) {
    let volumes: Vec<_> =
        claims.iter().map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})).collect();
    stage.plane.create(stage.pod(pod).cpu("1").spec(json!({"volumes": volumes})));
}

fn selected_node(stage: &Stage<'_>, claim: &str) -> String {
    wait_for("a node to be selected", || {
        let claim = stage.plane.find(&stage.path(&format!("persistentvolumeclaims/{claim}")))?;
        claim["metadata"]["annotations"].get("volume.kubernetes.io/selected-node").map(|node| stage.local(node))
    })
}

fn provision(stage: &Stage<'_>, claim: &str, zone: &str) {
    let uid = &stage.plane.get(&stage.path(&format!("persistentvolumeclaims/{claim}")))["metadata"]["uid"];
    let fields = json!({
        "storageClassName": stage.global("csi"), "claimRef": {"namespace": stage.name, "name": claim, "uid": uid},
        "csi": {"driver": format!("{}.example.com", stage.name), "volumeHandle": claim},
    });
    stage.plane.create(volume(stage, claim, "10Gi", zone, fields));
}

fn placed(stage: &Stage<'_>, pod: &str, claims: &[&str]) -> String {
    let node = stage.local(&wait_until_bound(stage.plane, &format!("{}/{pod}", stage.name)).into());
    let volume = |claim: &&str| {
        stage.local(&stage.plane.get(&stage.path(&format!("persistentvolumeclaims/{claim}")))["spec"]["volumeName"])
    };
    format!("{pod} on {node} with {}", claims.iter().map(volume).collect::<Vec<_>>().join(", "))
}

/// The reasons in the pod's message, without the other stage's nodes and what is said of preemption.
fn refused(stage: &Stage<'_>, pod: &str, cause: &str) -> String {
    let message = wait_until_refused(stage.plane, &format!("{}/{pod}", stage.name), cause);
    let reasons = message.split_once(": ").and_then(|(_, rest)| rest.split(". ").next()).unwrap_or_default();
    let own: Vec<_> = reasons.split(", ").filter(|reason| !reason.contains("node affinity/selector")).collect();
    format!("{pod}: {}", own.join(", "))
}
