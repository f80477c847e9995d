//! What Plimsoll may not touch in a Cluster API management cluster.

use super::cluster_api::{collection, object};
use super::*;
use plimsoll_testkit::merged;

const VERSION: &str = "v1beta2";

/// A cheaper group of another Cluster, in the same namespace, with every kind of Machine that looks unregistered from
/// here. Its nodes have the names of ours, and ids that end alike.
fn another_cluster(plane: &ControlPlane) -> Vec<Value> {
    let create = |kind, name: &str, owner: Option<&Value>, fields| {
        let theirs = merged(object(VERSION, kind, name, owner), json!({"spec": {"clusterName": "other"}}));
        plane.create(merged(theirs, fields))
    };
    let annotations = json!({
        "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "9",
        "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime": "1s",
        "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
        "capacity.cluster-autoscaler.kubernetes.io/memory": "1Gi",
    });
    let group = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 5}});
    let group = create("MachineDeployment", "theirs", None, group);
    let set = create("MachineSet", "theirs-1", Some(&group), json!({}));
    let running = |n| json!({"spec": {"providerID": format!("test://zone-b/{n}")}, "status": {"nodeRef": {"name": format!("node-{n}")}}});
    let machines = [running(0), running(1), json!({}), json!({"status": {"failureMessage": "sold out"}})];
    let machines = (0..).zip(machines).map(|(n, fields)| create("Machine", &format!("theirs-{n}"), Some(&set), fields));
    machines.chain([group, set.clone()]).collect()
}

#[test]
fn of_two_clusters_machines_in_one_namespace_only_ours_are_ever_touched() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, VERSION));
    let (theirs, proxy) = (another_cluster(&plane), FaultProxy::start(&plane));
    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);
    let flags = ["--cloud-provider=clusterapi", "--force-delete-unregistered-nodes"];
    let plimsoll = scaler(&plane, &flags).kubeconfig(proxy.kubeconfig()).start();
    grows_and_shrinks(&plane, &plimsoll);

    assert!(!proxy.requests().iter().any(|request| request.is_write() && request.path.contains("theirs")));
    for before in theirs {
        let plural = format!("{}s", before["kind"].as_str().unwrap().to_lowercase());
        assert!(plane.list(&collection(VERSION, &plural)).contains(&before), "{before}");
    }
}

#[test]
fn nothing_is_drained_without_the_right_to_delete_or_in_a_paused_cluster_and_update_serves_for_patch() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, VERSION));
    plane.define("cluster.x-k8s.io", VERSION, "Cluster");
    plane.create(object(VERSION, "Cluster", "test", None));
    let pause = |paused: bool| plane.patch(&collection(VERSION, "clusters/test"), json!({"spec": {"paused": paused}}));
    plane.kubectl(&["create", "serviceaccount", "autoscaler"]);
    let grant = |role: &str, groups: Value, resources: Value, verbs: Value| {
        let rules = json!([{"apiGroups": groups, "resources": resources, "verbs": verbs}]);
        plane.create(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": role}, "rules": rules}));
        let account = "--serviceaccount=default:autoscaler";
        plane.kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, account]);
    };
    let (own, update) = (json!(["cluster.x-k8s.io"]), json!(["update"]));
    let groups = json!(["cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"]);
    grant("reading", groups, json!(["*"]), json!(["get", "list", "watch"]));
    grant("scaling", own.clone(), json!(["machinedeployments/scale"]), update.clone());
    let management = format!("--cloud-config={}", plane.kubeconfig_as("default", "autoscaler").display());
    let start = || scaler(&plane, &["--cloud-provider=clusterapi", &management]).start();
    let keeps_all = |plimsoll: &Plimsoll| {
        // The node for which the provider was asked shows as one whose drain has failed.
        let kept = |reason| plimsoll.metric(&format!("plimsoll_nodes_kept{{reason=\"{reason}\"}}")).unwrap_or(0.0);
        wait_for("the nodes to be kept", || kept("provider") >= 2.0 && kept("provider") + kept("failed") == 3.0);
        assert_eq!((requests(plimsoll, "drain", "ok"), requests(plimsoll, "eviction", "ok")), (None, None));
    };

    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);
    let plimsoll = start();
    wait_for("the pods to run on new nodes", || running(&plane) == 6);
    remove_large_pods(&plane);
    plimsoll.wait_for_log("cannot update resource \"machines\"");
    keeps_all(&plimsoll);
    drop(plimsoll);

    pause(true);
    grant("marking", own, json!(["machines"]), update);
    let plimsoll = start();
    plimsoll.wait_for_log("its Cluster is paused");
    keeps_all(&plimsoll);
    pause(false);
    wait_for("two nodes to be removed", || nodes(&plane).len() == 1 && running(&plane) == 3);
}
