//! Node scaling against a real control plane. The clouds are made for the test: a small Cluster API controller, and a
//! gRPC server. Nodes are plain objects, and a stand-in plays their kubelets.

pub(crate) mod cluster_api;
mod grpc;
mod karpenter;
mod ownership;
mod provisioning;
mod recovery;
mod simulated;
mod surge;

use plimsoll_testkit::{ControlPlane, FakeKubelet, Fault, FaultProxy, deployment, holds_for, pod, wait_for};
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

use crate::support::{Plimsoll, Run, command, items, plimsoll, wait_for_event};
use cluster_api::{Cloud, GROUP, replicas};
use grpc::{Generation, Server};

const QUICK: [&str; 6] = [
    "--scan-interval=300ms",
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-failure=0s",
    "--node-delete-delay-after-taint=0s",
    "--max-pod-moves-per-hour=100",
];
const BUDGET: &str = "/api/v1/namespaces/kube-system/configmaps/plimsoll-disruption";

fn scaler<'a>(plane: &'a ControlPlane, provider: &[&str]) -> Run<'a> {
    plimsoll(plane).config(json!({"leaderElection": {"leaderElect": false}})).flags(&QUICK).flags(provider)
}

fn nodes(plane: &ControlPlane) -> Vec<Value> {
    plane.list("/api/v1/nodes")
}

fn tainted(plane: &ControlPlane) -> usize {
    nodes(plane).iter().filter(|node| items(&node["spec"]["taints"]).next().is_some()).count()
}

fn running(plane: &plimsoll_testkit::Api) -> usize {
    let is_running =
        |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    plane.pods().iter().filter(is_running).count()
}

/// Three pods that each fill most of a node, and a small one beside each.
fn add_load(plane: &ControlPlane) {
    plane.create(deployment(pod("large").cpu("3"), 3));
    plane.create(deployment(pod("small").cpu("600m"), 3));
}

fn remove_large_pods(plane: &ControlPlane) {
    plane.patch("/apis/apps/v1/namespaces/default/deployments/large", json!({"spec": {"replicas": 0}}));
}

fn requests(plimsoll: &Plimsoll, kind: &str, result: &str) -> Option<f64> {
    plimsoll.metric(&format!("plimsoll_nodes_requests_total{{kind=\"{kind}\",result=\"{result}\"}}"))
}

/// With `add_load` applied: new nodes, pods bound, load gone, nodes drained and removed.
fn grows_and_shrinks(plane: &ControlPlane, plimsoll: &Plimsoll) {
    wait_for("the pods to run on new nodes", || running(plane) == 6);
    assert_eq!(nodes(plane).len(), 3);
    remove_large_pods(plane);
    wait_for("two nodes to be drained and removed", || nodes(plane).len() == 1 && running(plane) == 3);
    assert_eq!((requests(plimsoll, "eviction", "ok"), tainted(plane)), (Some(2.0), 0));
    wait_for_event(plane, &a_deleted_node(plane), "ScaleDown");
}

/// The name of a node that an event says was deleted.
fn a_deleted_node(plane: &ControlPlane) -> String {
    wait_for("an event about a deleted node", || {
        let mut events = plane.list("/apis/events.k8s.io/v1/events").into_iter();
        events
            .find(|event| event["reason"] == "ScaleDownDelete")
            .and_then(|event| Some(event["regarding"]["name"].as_str()?.into()))
    })
}

#[test]
fn cluster_api_v1beta2_grows_from_zero_and_shrinks_once_a_cluster_autoscaler_has_left() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, "v1beta2"));
    plane.create(json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": "cluster-autoscaler", "namespace": "kube-system"},
        "spec": {"holderIdentity": "ca-0", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())},
    }));
    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);

    let mut plan = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let plan = plane.connect(plan.args(["plan", "--cloud-provider=clusterapi", "-o=json"])).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&plan.stdout).unwrap()["scaleUp"], json!({GROUP: 3}));

    let plimsoll = scaler(&plane, &["--cloud-provider=clusterapi"]).start();
    wait_for("the halt", || plimsoll.metric("plimsoll_nodes_halted") == Some(1.0));
    assert_eq!(replicas(&plane, "v1beta2"), 0);
    plane.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler");
    grows_and_shrinks(&plane, &plimsoll);
    assert_eq!(replicas(&plane, "v1beta2"), 1);
}

#[test]
fn cluster_api_v1beta1_survives_a_lost_reply_a_refused_eviction_a_crash_and_a_pause() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _cloud) = (FakeKubelet::start(&plane), Cloud::start(&plane, "v1beta1"));
    let proxy = FaultProxy::start(&plane);
    proxy.inject(|request| match request.method.as_str() {
        "PATCH" if request.path.ends_with("/scale") && !request.query.contains("dryRun") => Fault::LoseReply,
        "POST" if request.path.ends_with("/eviction") => Fault::Status(429),
        _ => Fault::Pass,
    });
    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);
    let start = || scaler(&plane, &["--cloud-provider=clusterapi"]).kubeconfig(proxy.kubeconfig()).start();
    let mut plimsoll = start();
    wait_for("the pods to run on new nodes", || running(&plane) == 6);
    assert_eq!((replicas(&plane, "v1beta1"), requests(&plimsoll, "order", "unknown")), (3, Some(1.0)));

    remove_large_pods(&plane);
    wait_for("a refused eviction", || requests(&plimsoll, "eviction", "refused"));
    plimsoll.kill();
    assert_eq!(tainted(&plane), 1);
    assert!(plane.get(BUDGET)["data"]["moves.nodes"].as_str().unwrap().starts_with(r#"{"v1":{""#));

    plane.patch(BUDGET, json!({"data": {"paused": "true"}}));
    proxy.heal();
    let _plimsoll = start();
    wait_for("the taint to be removed", || tainted(&plane) == 0);
    plane.create(
        pod("during-the-pause").cpu("10m").annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
    );
    wait_for("scheduling to go on", || plane.node_of("during-the-pause"));
    holds_for(Duration::from_secs(3), "no drain during the pause", || tainted(&plane) == 0 && nodes(&plane).len() == 3);

    plane.patch(BUDGET, json!({"data": {"paused": "false"}}));
    wait_for("two nodes to be removed", || nodes(&plane).len() == 1 && replicas(&plane, "v1beta1") == 1);
}

#[test]
fn externalgrpc_with_mutual_tls_grows_and_shrinks_and_an_order_that_times_out_is_not_repeated() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, server) = (FakeKubelet::start(&plane), Server::start(&plane, Generation::New));
    server.state().order_delay = Duration::from_secs(4);
    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);
    let plimsoll = scaler(&plane, &["--cloud-provider=externalgrpc", "--cloud-config", &server.config]).start();
    grows_and_shrinks(&plane, &plimsoll);
    assert_eq!((server.state().orders.as_slice(), requests(&plimsoll, "order", "unknown")), (&[3][..], Some(1.0)));
    wait_for("the cost", || plimsoll.metric("plimsoll_node_group_hourly_cost{group=\"pool\"}") == Some(0.25));
}

#[test]
fn externalgrpc_prices_replace_nodes_only_if_they_are_trusted_and_a_call_may_be_unimplemented_in_gos_way() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, server) = (FakeKubelet::start(&plane), Server::start(&plane, Generation::New));
    server.state().unknown = Some("NodeGroupGetOptions");
    plane.create(deployment(pod("large").cpu("3"), 1));
    let provider = ["--cloud-provider=externalgrpc", "--cloud-config", &server.config];
    let buyer = scaler(&plane, &provider).start();
    wait_for("the pod to run", || running(&plane) == 1);
    drop(buyer);

    server.state().has_bargain = true;
    let plan = |flag| {
        let printed = command(&plane, &[&["plan", "-o=json", flag], &provider[..]].concat());
        serde_json::from_str::<Value>(&printed).unwrap()["scaleUp"].take()
    };
    assert_eq!(plan("--expander=price"), json!({}));
    assert_eq!(plan("--trust-provider-prices"), json!({"bargain": 1}));
    let wary = scaler(&plane, &provider).start();
    wait_for("the node to be kept", || wary.metric(r#"plimsoll_nodes_kept{reason="busy"}"#) == Some(1.0));
    assert_eq!(server.state().orders, [1]);
}

#[test]
fn externalgrpc_with_the_old_fields_keeps_to_a_limit_and_an_error_never_reads_as_no_groups() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, server) = (FakeKubelet::start(&plane), Server::start(&plane, Generation::Old));
    server.state().failing = Some("NodeGroups");
    plane.create(deployment(pod("large").cpu("3"), 3));
    let flags = [
        "--cloud-provider=externalgrpc",
        "--cloud-config",
        &server.config,
        "--cores-total=0:11",
        "--controllers=nodes",
    ];
    let plimsoll = scaler(&plane, &flags).spawn();
    plimsoll.wait_for_log("cannot read the node groups");
    assert!(!plimsoll.is_ready());

    server.state().failing = None;
    wait_for("the limit to be named", || {
        let events = plane.list("/apis/events.k8s.io/v1/events");
        events.iter().any(|event| {
            event["note"].as_str().is_some_and(|note| note.ends_with("the limit --cores-total is reached"))
        })
    });
    wait_for("the nodes", || nodes(&plane).len() == 2);
    assert_eq!((server.state().orders.iter().sum::<i64>(), running(&plane)), (2, 0));
    wait_for("the cost", || plimsoll.metric("plimsoll_node_group_hourly_cost{group=\"pool\"}") == Some(0.5));

    // The server's own options ask for an hour's wait, in place of the flag's second.
    remove_large_pods(&plane);
    wait_for("the nodes to be unneeded", || plimsoll.metric("plimsoll_nodes_unneeded") == Some(2.0));
    holds_for(Duration::from_secs(3), "the group's own waiting time", || {
        tainted(&plane) == 0 && nodes(&plane).len() == 2
    });
}
