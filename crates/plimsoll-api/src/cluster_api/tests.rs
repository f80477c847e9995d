use plimsoll_core::object::{Meta, ObjectKey};
use serde_json::{Value, json};

use super::*;

#[derive(Clone, Default)]
struct Management(Vec<Value>);

impl Management {
    fn with(mut self, kind: &str, name: &str, fields: &[(&str, Value)]) -> Self {
        self.0.push(
            json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": {}}),
        );
        fields.iter().fold(self, |all, (path, value)| all.set(name, path, value.clone()))
    }

    /// `path` is split at its dots, up to a space. What follows that is one more key.
    fn set(mut self, name: &str, path: &str, value: Value) -> Self {
        let object = self.0.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap();
        let (path, last) = path.split_once(' ').map_or((path, None), |(path, last)| (path, Some(last)));
        *path.split('.').chain(last).fold(object, |value, key| &mut value[key]) = value;
        self
    }

    fn group(self, kind: &str, name: &str, cluster: &str) -> Self {
        let annotations = json!({
            "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9",
            "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
            "capacity.cluster-autoscaler.kubernetes.io/memory": "16Gi",
        });
        let spec = json!({"clusterName": cluster, "replicas": 2});
        self.with(kind, name, &[("metadata.annotations", annotations), ("spec", spec)])
    }

    fn owned(self, kind: &str, name: &str, (owner_kind, owner): (&str, &str)) -> Self {
        let reference = json!({"apiVersion": "", "kind": owner_kind, "name": owner, "uid": ""});
        self.with(kind, name, &[("metadata.ownerReferences", json!([reference]))])
    }

    /// A deployment `NAME` with the set `NAME-set`, and in it the Machines `NAME-0` and `NAME-1`, which have no node yet.
    fn deployment(self, name: &str, cluster: &str) -> Self {
        let set = format!("{name}-set");
        let all = self.group("MachineDeployment", name, cluster).owned("MachineSet", &set, ("MachineDeployment", name));
        (0..2).fold(all, |all, index| all.owned("Machine", &format!("{name}-{index}"), ("MachineSet", &set)))
    }

    fn registered(self, machine: &str, id: &str, node: &str) -> Self {
        self.set(machine, "spec.providerID", json!(id)).set(machine, "status.nodeRef.name", json!(node))
    }

    fn read(&self, nodes: &[Node], discovery: &[&str]) -> Reading {
        let mut objects = Objects::default();
        for object in &self.0 {
            objects.insert(object["kind"].as_str().unwrap(), serde_json::from_value(object.clone()).unwrap());
        }
        let reader =
            Reader { discovery: discovery.iter().map(|it| it.parse().unwrap()).collect(), ..Reader::default() };
        reader.read(&objects, &nodes.iter().cloned().map(Arc::new).collect_vec())
    }
}

fn node(name: &str, id: &str) -> Node {
    Node { meta: Meta::named(ObjectKey::global(name)), provider_id: id.into(), ready: true, ..Node::default() }
}

/// A deployment `a` whose first Machine is the node `n1` of this cluster.
fn ours() -> (Management, [Node; 1]) {
    (
        Management::default().deployment("a", "main").registered("a-0", "gce://p/z/n1", "n1"),
        [node("n1", "gce://p/z/n1")],
    )
}

fn bounds(reading: &Reading) -> Vec<(&str, u32, u32)> {
    reading.inventory.groups.iter().map(|it| (it.id.rsplit('/').next().unwrap(), it.min_size, it.max_size)).collect()
}

fn deletable(reading: &Reading) -> Vec<&str> {
    let all = reading.inventory.groups.iter().flat_map(|group| group.instances.iter().map(move |it| (group, it)));
    all.filter(|(group, it)| reading.is_to_be_deleted(&group.id, &it.id) == Ok(true)).map(|(_, it)| &*it.id).collect()
}

#[test]
fn another_clusters_groups_are_left_out_however_alike_its_nodes_are() {
    let (ours, nodes) = ours();
    let booting = ours.deployment("b", "other");
    let alike = ["gce://q/z/n1", "gce:///n1"].map(|id| booting.clone().registered("b-0", id, "n1"));
    let by_name = booting.clone().set("b-0", "status.nodeRef.name", json!("n1"));
    for objects in alike.into_iter().chain([by_name, booting]) {
        for discovery in [&[][..], &["clusterapi:clusterName=main", "clusterapi:clusterName=other"]] {
            let reading = objects.read(&nodes, discovery);
            assert_eq!((bounds(&reading), deletable(&reading)), (vec![("a", 0, 9)], vec!["a-0", "a-1"]));
        }
    }
}

#[test]
fn a_machine_whose_node_is_elsewhere_is_never_deleted() {
    let (ours, nodes) = ours();
    assert_eq!(deletable(&ours.registered("a-1", "gce://p/z/n2", "n2").read(&nodes, &[])), ["a-0"]);
}

#[test]
fn with_no_node_to_go_by_a_lone_cluster_may_grow_and_only_a_named_one_may_shrink() {
    let one = Management::default().deployment("a", "main");
    let reading = one.read(&[], &[]);
    assert_eq!((bounds(&reading), deletable(&reading)), (vec![("a", 2, 9)], vec![]));

    let two = one.deployment("b", "other");
    let reading = two.read(&[], &[]);
    assert_eq!((bounds(&reading), reading.notes.len()), (vec![], 2));
    assert_eq!(deletable(&two.read(&[], &["clusterapi:clusterName=other"])), ["b-0", "b-1"]);

    let mut annotated = node("control", "");
    let pairs = [("cluster.x-k8s.io/cluster-namespace", "default"), ("cluster.x-k8s.io/cluster-name", "main")];
    annotated.meta.annotations = pairs.into_iter().collect();
    assert_eq!(deletable(&two.read(&[annotated], &[])), ["a-0", "a-1"]);
    assert_eq!(bounds(&two.registered("b-0", "gce://q/z/n", "n").read(&[], &[])), [("a", 2, 9)]);
}

#[test]
fn a_group_that_is_paused_or_rolling_keeps_its_size() {
    let (ours, nodes) = ours();
    let ours = ours.with("Cluster", "main", &[]);
    let condition = |kind| json!([{"type": kind, "status": "True"}]);
    let signs = [
        ("a", "spec.paused", json!(true)),
        ("a", "metadata.annotations cluster.x-k8s.io/paused", json!("")),
        ("a", "status.conditions", condition("Paused")),
        ("a-set", "metadata.annotations cluster.x-k8s.io/paused", json!("true")),
        ("main", "spec.paused", json!(true)),
        ("main", "metadata.annotations cluster.x-k8s.io/paused", json!("true")),
        ("a", "status.conditions", condition("RollingOut")),
        ("a", "status.v1beta2.conditions", condition("RollingOut")),
        ("a", "status", json!({"replicas": 2, "updatedReplicas": 1})),
        ("a", "metadata.annotations cluster.x-k8s.io/replicas-managed-by", json!("external-autoscaler")),
    ];
    let surge = ours.clone().owned("MachineSet", "new", ("MachineDeployment", "a"));
    assert_eq!(bounds(&surge.read(&nodes, &[])), [("a", 0, 9)], "a set without Machines is no rollout");
    let surge = surge.owned("Machine", "new-0", ("MachineSet", "new"));
    for objects in signs.into_iter().map(|(name, path, value)| ours.clone().set(name, path, value)).chain([surge]) {
        let reading = objects.read(&nodes, &[]);
        assert_eq!((bounds(&reading), deletable(&reading), reading.notes.len()), (vec![("a", 2, 2)], vec![], 1));
        assert!(matches!(reading.inventory.groups[0].instances[0].state, InstanceState::Protected(_)));
    }
}

#[test]
fn a_pool_shrinks_only_if_it_deletes_the_machine_that_is_marked() {
    let pool = |kind| {
        let pool = Management::default().group("MachinePool", "p", "main").owned("Machine", "m", ("MachinePool", "p"));
        pool.registered("m", "aws:////i-1", "n").set("p", "spec.template.spec.infrastructureRef.kind", json!(kind))
    };
    let vouched =
        pool("OwnMachinePool").set("p", "metadata.annotations plimsoll.dev/deletes-marked-machines", json!("true"));
    let least = |pool: Management| bounds(&pool.read(&[node("n", "aws:///z/i-1")], &[]))[0].1;
    assert_eq!(
        [pool("AWSMachinePool"), pool("OwnMachinePool"), pool("AzureMachinePool"), vouched].map(least),
        [2, 2, 0, 0]
    );
}

#[test]
fn a_new_node_has_the_platform_zone_and_taints_that_the_objects_give() {
    let (ours, nodes) = ours();
    let taint =
        |key, propagation| json!({"key": key, "value": "spec", "effect": "NoSchedule", "propagation": propagation});
    let machine = json!({
        "infrastructureRef": {"kind": "TestMachineTemplate", "name": "arm"}, "failureDomain": "z2",
        "taints": [taint("own", "Always"), taint("both", "Always"), taint("first", "OnInitialization")],
    });
    let info = json!({"architecture": "arm64", "operatingSystem": "windows"});
    let objects = (ours.with("TestMachineTemplate", "arm", &[("status.nodeInfo", info)]))
        .set("a", "spec.template.spec", machine)
        .set(
            "a",
            "metadata.annotations capacity.cluster-autoscaler.kubernetes.io/taints",
            json!("both=note:NoSchedule"),
        );
    let template =
        |nodes| objects.read(nodes, &["clusterapi:clusterName=main"]).inventory.groups[0].template.clone().unwrap();
    let taints = |nodes| template(nodes).taints.iter().map(|it| format!("{}={}", it.key, it.value)).collect_vec();

    for (key, value) in
        [("kubernetes.io/arch", "arm64"), ("kubernetes.io/os", "windows"), ("topology.kubernetes.io/zone", "z2")]
    {
        assert!(template(&[]).meta.labels.has(key, value), "{key}");
    }
    let numbered = objects.clone().set("a", "spec.template.spec.failureDomain", json!("2")).read(&nodes, &[]);
    assert_eq!(
        numbered.inventory.groups[0].template.as_ref().unwrap().meta.labels.get("topology.kubernetes.io/zone"),
        None
    );
    assert_eq!(taints(&[]), ["both=note", "own=spec", "first=spec"]);
    assert_eq!(taints(&nodes), ["both=note", "own=spec"], "a member shows that the first taint is taken off");
}
