//! NodePools that are handed over, and a Karpenter that keeps its own. Karpenter itself is a stand-in.

mod launcher;

use itertools::Itertools;
use plimsoll_testkit::{
    ControlPlane, FakeKubelet, Fault, FaultProxy, deployment, holds_for, merged, node, pod, wait_for,
};
use serde_json::{Value, json};
use std::time::Duration;

use super::{QUICK, add_load, nodes, remove_large_pods, requests, running, scaler, tainted};
use crate::support::{command, condition, plimsoll, wait_for_event, wait_until_bound, wait_until_refused};
use launcher::{CAPACITY, CLAIMS, Launcher, POOLS, TYPE, allowed, name};

const PROVIDER: &str = "--cloud-provider=karpenter";
const HASH: &str = "karpenter.sh/nodepool-hash";

/// Karpenter's own pool of three types with four cores, of which `c5.xlarge` is the cheapest and `m5.xlarge` the next.
fn add_pool(plane: &ControlPlane, capacity_types: &[&str]) -> Value {
    let requirements = json!([
        {"key": TYPE, "operator": "In", "values": ["c5.xlarge", "m5.xlarge", "r5.xlarge"], "minValues": 2},
        {"key": CAPACITY, "operator": "In", "values": capacity_types},
        {"key": "karpenter.k8s.aws/instance-generation", "operator": "Gte", "values": ["5"], "minValues": 1},
        {"key": "example.com/team", "operator": "Exists"},
    ]);
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let classes = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses";
    let body = json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"}});
    plane.request("POST", classes, Some(&body)).unwrap();
    plane.patch(&format!("{classes}/default/status"), json!({"status": {"subnets": [{"zone": "us-east-1a"}]}}));
    plane.create(json!({
        "apiVersion": "karpenter.sh/v1", "kind": "NodePool",
        "metadata": {"name": "main", "annotations": {HASH: "123", "karpenter.sh/nodepool-hash-version": "v3"}},
        "spec": {
            "template": {"metadata": {"labels": {"tier": "web"}}, "spec": {
                "nodeClassRef": class, "requirements": requirements, "expireAfter": "100h", "terminationGracePeriod": "1h",
                "startupTaints": [{"key": "example.com/starting", "effect": "NoSchedule"}],
            }},
            "limits": {"cpu": "100"},
            "disruption": {"consolidateAfter": "1m", "budgets": [{"nodes": "50%"}]},
        },
    }));
    plane.patch(
        &format!("{POOLS}/main/status"),
        json!({"status": {"conditions": [launcher::condition("Ready", "Ready")]}}),
    )
}

fn apply(plane: &ControlPlane, patch: &str) -> Value {
    let patches: Value = serde_json::from_str(&command(plane, &["hand-over", "main", "-o=json"])).unwrap();
    plane.patch(&format!("{POOLS}/main"), patches[0][patch].clone())
}

fn labels(plane: &ControlPlane, key: &str) -> Vec<String> {
    nodes(plane).iter().map(|node| node["metadata"]["labels"][key].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_pool_grows_shrinks_survives_a_killed_leader_and_a_sold_out_type_and_is_handed_back() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, launcher) = (FakeKubelet::start(&plane), Launcher::start(&plane));
    let (before, cloud) = (add_pool(&plane, &["on-demand"]), || launcher.cloud.lock().unwrap());
    plane.patch(&format!("{POOLS}/main"), json!({"metadata": {"annotations": {"plimsoll.dev/managed": "true"}}}));
    add_load(&plane);
    wait_for("the pods", || plane.pods().len() == 6);
    let lease = json!({"leaderElection": {"leaseDuration": "8s", "renewDeadline": "7s", "retryPeriod": "500ms"}});
    let start = || plimsoll(&plane).config(lease.clone()).flags(&QUICK).flags(&[PROVIDER]);
    let proxy = FaultProxy::start(&plane);
    proxy.inject(
        |request| if request.method == "POST" && request.path == CLAIMS { Fault::LoseReply } else { Fault::Pass },
    );
    let mut leader = start().kubeconfig(proxy.kubeconfig()).start();

    let note = wait_for_event(&plane, "main", "NotManaged")["note"].to_string();
    assert!(note.contains("spec.limits.pods") && note.contains("spec.disruption.budgets"), "{note}");
    wait_for("the metric", || leader.metric(r#"plimsoll_node_pool_managed{pool="main"}"#) == Some(0.0));
    assert!(plane.list(CLAIMS).is_empty());

    // The first claim is sent over and over, since no reply comes. The leader dies before any has a machine.
    cloud().is_stalled = true;
    apply(&plane, "handOver");
    wait_for("the first claim to be sent again", || {
        proxy.requests().iter().filter(|it| it.method == "POST" && it.path == CLAIMS).count() > 1
    });
    proxy.inject(|_| Fault::Pass);
    wait_for("three claims", || plane.list(CLAIMS).len() == 3);
    leader.kill();
    let next = start().start();
    wait_for("the next leader's first round", || {
        next.metric(r#"plimsoll_node_pool_managed{pool="main"}"#) == Some(1.0)
    });
    assert_eq!(plane.list(CLAIMS).len(), 3);

    *cloud() = launcher::Cloud { sold_out: vec!["c5.xlarge"], ..Default::default() };
    wait_for("the pods to run on the next cheapest type", || running(&plane) == 6);
    assert_eq!((labels(&plane, TYPE), cloud().seen.len()), (vec!["m5.xlarge".to_owned(); 3], 6));
    let claim = cloud().seen[0].clone();
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let own = json!({"karpenter.sh/nodepool": "main", "karpenter.k8s.aws/ec2nodeclass": "default", "tier": "web", "example.com/team": "true"});
    assert_eq!((&metadata["labels"], &metadata["annotations"][HASH]), (&own, &json!("123")));
    assert_eq!(metadata["ownerReferences"][0]["uid"], before["metadata"]["uid"]);
    for field in ["nodeClassRef", "expireAfter", "terminationGracePeriod", "startupTaints"] {
        assert_eq!(spec[field], before["spec"]["template"]["spec"][field], "{field}");
    }
    assert!(!spec.to_string().contains("minValues"));

    remove_large_pods(&plane);
    wait_for("two nodes to be drained and removed", || nodes(&plane).len() == 1 && running(&plane) == 3);
    assert_eq!((requests(&next, "eviction", "ok"), plane.list(CLAIMS).len()), (Some(2.0), 1));

    let kept = || (plane.list(CLAIMS), nodes(&plane).iter().map(|node| node["spec"].clone()).collect_vec());
    let (handed_back, after) = (kept(), apply(&plane, "takeBack"));
    assert_eq!(
        (&after["spec"], &after["metadata"]["annotations"]),
        (&before["spec"], &before["metadata"]["annotations"])
    );
    plane.patch("/apis/apps/v1/namespaces/default/deployments/small", json!({"spec": {"replicas": 0}}));
    plane.create(pod("late").cpu("3").spec(json!({"nodeSelector": {TYPE: "r5.xlarge"}})));
    wait_for_event(&plane, "late", "NotTriggerScaleUp");
    holds_for(Duration::from_secs(3), "nothing is bought or removed", || kept() == handed_back);
}

#[test]
fn spot_falls_back_and_returns_and_a_drifted_or_interrupted_node_is_replaced() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, launcher) = (FakeKubelet::start(&plane), Launcher::start(&plane));
    let (_, cloud) = (add_pool(&plane, &["spot", "on-demand"]), || launcher.cloud.lock().unwrap());
    apply(&plane, "handOver");
    cloud().sold_out = vec!["spot"];
    let scratch = json!({"volumes": [{"name": "scratch", "emptyDir": {}}]});
    plane.create(deployment(pod("web").cpu("3"), 1));
    let backoff = ["--initial-node-group-backoff-duration=5s", "--max-node-group-backoff-duration=5s"];
    let _plimsoll = scaler(&plane, &[PROVIDER]).flags(&backoff).start();
    let runs_on =
        |capacity: &str| labels(&plane, CAPACITY) == [capacity] && running(&plane) == 1 && tainted(&plane) == 0;
    wait_for("the pod to run on demand", || runs_on("on-demand"));
    assert_eq!(allowed(&cloud().seen[0], TYPE), ["c5.xlarge", "m5.xlarge"], "an r5.xlarge is too dear to stand in");

    cloud().sold_out.clear();
    wait_for("the return to spot", || runs_on("spot"));

    // A pod with a scratch volume keeps a node that is merely dear, but not one that has drifted.
    plane.patch(
        "/apis/apps/v1/namespaces/default/deployments/web",
        json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": scratch}}}),
    );
    let has_scratch = || plane.pods().iter().all(|pod| pod["spec"]["volumes"].to_string().contains("scratch"));
    wait_for("the new pod", || has_scratch() && runs_on("spot") && plane.list(CLAIMS).len() == 1);
    let only_claim = || name(&plane.list(CLAIMS)[0]).to_owned();
    let old = only_claim();
    let drifted = json!({"status": {"conditions": [launcher::condition("Drifted", "AMIDrift")]}});
    plane.patch(&format!("{CLAIMS}/{old}/status"), drifted);
    assert!(wait_for_event(&plane, &format!("node-{old}"), "Replacing")["note"].to_string().contains("AMIDrift"));
    wait_for("the drifted node to be replaced", || {
        runs_on("spot") && plane.list(CLAIMS).len() == 1 && only_claim() != old
    });

    let (interrupted, claims) = (only_claim(), cloud().seen.len());
    let pod = plane.pods().remove(0);
    plane.delete(&format!("{CLAIMS}/{interrupted}"));
    wait_for("a node for the pod that still runs", || nodes(&plane).len() == 2);
    assert!(plane.is_running(name(&pod)));
    plane.delete(&format!("/api/v1/namespaces/default/pods/{}", name(&pod)));
    wait_for("the pod's successor", || runs_on("spot") && plane.pod(name(&pod)).is_none());
    assert_eq!(cloud().seen.len(), claims + 1);
}

#[test]
fn beside_karpenter_a_held_back_pod_causes_no_purchase_and_a_leaving_node_gets_no_pod() {
    let plane = ControlPlane::start();
    launcher::define(&plane);
    plane.apply(&command(&plane, &["crds"]));
    let object = |kind: &str, spec| json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": kind, "metadata": {"name": "team", "namespace": "default"}, "spec": spec});
    plane.create(object("ElasticQuota", json!({"min": {"cpu": "8"}, "max": {"cpu": "8"}})));
    plane.create(object("PodGroup", json!({"minMember": 2})));
    plane.create(node("static").cpu("100m"));
    let _plimsoll = plimsoll(&plane).start();
    let reason = |pod: &str| condition(&plane.pod(pod).unwrap(), "PodScheduled").unwrap()["reason"].clone();
    let member = |name| pod(name).cpu("3").label("scheduling.x-k8s.io/pod-group", "team");
    plane.create(pod("greedy").cpu("9"));
    plane.create(member("first"));
    wait_until_refused(&plane, "greedy", "over its max");
    wait_until_refused(&plane, "first", "fewer pods");
    assert_eq!([reason("greedy"), reason("first")], ["QuotaExceeded", "GangIncomplete"]);
    plane.create(member("second"));
    wait_for("the whole gang to ask for room", || reason("first") == "Unschedulable");

    let karpenters = |name| node(name).cpu("1").label("karpenter.sh/nodepool", "main");
    plane.create(karpenters("chosen").taint("karpenter.sh/disrupted", "", "NoSchedule"));
    plane.create(merged(karpenters("deleted"), json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}})));
    plane.delete("/api/v1/nodes/deleted");
    plane.create(pod("probe").cpu("2"));
    wait_until_refused(&plane, "probe", "2 node(s) were being removed");
    plane.create(pod("tolerant").cpu("1").spec(json!({"tolerations": [{"operator": "Exists"}]})));
    wait_until_refused(&plane, "tolerant", "2 node(s) were being removed by Karpenter");
    plane.create(karpenters("new"));
    assert_eq!(wait_until_bound(&plane, "tolerant"), "new");
}
