//! The admission webhook, called by a real API server through the chart's own configuration.

use k8s_openapi::ByteString;
use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::process::Command;

use crate::support::command;

const PODS: &str = "/api/v1/namespaces/default/pods";

/// The lines that stand before the certificates in the bundle.
fn certificates(plane: &ControlPlane) -> Vec<String> {
    let bundle = plane.get(WEBHOOK)["webhooks"][0]["clientConfig"]["caBundle"].take();
    let bundle = serde_json::from_value::<Option<ByteString>>(bundle).unwrap().unwrap_or_default();
    String::from_utf8(bundle.0).unwrap().lines().filter(|line| line.starts_with('#')).map(String::from).collect()
}

fn resources(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]
}

#[test]
fn every_replica_sizes_new_pods_through_a_change_of_certificate_and_pods_are_created_while_none_runs() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, metrics) = (FakeKubelet::start(&plane), MetricsApi::install(&plane));
    plane.apply(&command(&plane, &["crds"]));
    let account = plane.install_webhook();
    let replica = || {
        let port = free_port();
        let flags =
            format!("run --listen=127.0.0.1:0 --webhook-configuration=plimsoll --webhook-listen=127.0.0.1:{port}");
        let mut run = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
        run.args(flags.split(' ')).arg("--webhook-certificate-lifetime=14s").env("KUBECONFIG", &account);
        (plane.spawn(&mut run), port)
    };
    let (leader, leader_port) = replica();
    leader.wait_for_log("leading");
    let (standby, standby_port) = replica();

    // Guaranteed, short of CPU, and with a resource that the webhook must carry over.
    plane.create(node("n").cpu("64").resource("example.com/widget", "8"));
    let authored = json!({"cpu": "500m", "memory": "4Gi", "example.com/widget": "1"});
    let template = pod("web").container(json!({"resources": {"requests": authored, "limits": authored}}));
    let opted_in = json!({"metadata": {"labels": {"plimsoll.dev/sizing": "auto"}, "annotations": {"plimsoll.dev/qos": "burstable"}}});
    plane.create(merged(deployment(template.clone(), 1), opted_in));
    let first = wait_for("a pod", || plane.list(PODS).pop());
    let twin = template.with(json!({"metadata": {"labels": first["metadata"]["labels"], "ownerReferences": first["metadata"]["ownerReferences"]}}));
    let would_be =
        |pod: &PodBuilder| plane.request("POST", &format!("{PODS}?dryRun=All"), Some(&pod.clone().into())).unwrap();
    let is_sized = || {
        metrics.set_pod(&first, "450m", "200Mi");
        would_be(&twin)["status"]["qosClass"] == "Burstable"
    };
    for port in [leader_port, standby_port] {
        plane.route_webhook(port);
        wait_for("a replica to size a pod", is_sized);
    }
    drop(leader);

    plane.patch("/apis/apps/v1/namespaces/default/deployments/web", json!({"spec": {"replicas": 2}}));
    let second = wait_for("another pod", || {
        plane.list(PODS).into_iter().find(|it| it["metadata"]["uid"] != first["metadata"]["uid"])
    });
    let (requests, limits) = (&resources(&second)["requests"], &resources(&second)["limits"]);
    assert_eq!((&second["status"]["qosClass"], &limits["memory"]), (&json!("Burstable"), &json!("4Gi")));
    assert!(requests["cpu"] != "500m" && requests["example.com/widget"] == "1", "{requests}");
    let record = second["metadata"]["annotations"]["plimsoll.dev/original-resources"].as_str().unwrap();
    assert!(record.contains(r#""requests":{"cpu":"500m","memory":"4Gi"}"#), "{record}");
    let own = would_be(&twin.clone().label("app.kubernetes.io/name", "plimsoll"));
    assert_eq!(resources(&own)["requests"], authored);

    let earlier = certificates(&plane);
    wait_for("every certificate to be replaced", || {
        assert!(is_sized(), "a pod went unsized while the certificate changed");
        certificates(&plane).iter().all(|certificate| !earlier.contains(certificate))
    });
    assert!(!standby.log().contains("forbidden"), "{}", standby.log());

    drop(standby);
    assert_eq!(resources(&plane.create(twin))["requests"], authored);
}
