//! The chart's pods on a real kubelet, with their own arguments, mounts, probes, security contexts and accounts.
//!
//! No image is built here, so the binary and its libraries are mounted from the node into the test image.

use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::process::Command;

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");

/// A pod from the template of the chart's Deployment or DaemonSet.
fn pod_of(workload: &Value, port: u16) -> Value {
    // Only the node's own network reaches the API server, and on that each pod needs a port of its own.
    let mut spec: Value =
        workload["spec"]["template"]["spec"].to_string().replace("10290", &port.to_string()).parse().unwrap();
    let mut append = |path: &str, item| {
        let (holder, field) = path.rsplit_once('/').unwrap();
        let list = &mut spec.pointer_mut(holder).unwrap()[field];
        *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
    };
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let sources = json!([
        {"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "authority"}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]);
    append("/volumes", json!({"name": "account", "projected": {"sources": sources}}));
    append("/containers/0/volumeMounts", json!({"name": "account", "mountPath": account}));
    for (name, path) in [("program", "/usr/local/bin"), ("lib", "/lib"), ("lib64", "/lib64")] {
        append("/volumes", json!({"name": name, "hostPath": {"path": path}}));
        append("/containers/0/volumeMounts", json!({"name": name, "mountPath": path, "readOnly": true}));
    }
    for (name, value) in [("KUBERNETES_SERVICE_HOST", "10.0.2.100"), ("KUBERNETES_SERVICE_PORT", "443")] {
        append("/containers/0/env", json!({"name": name, "value": value}));
    }
    spec["containers"][0]["image"] = json!(IMAGE);
    spec["containers"][0]["command"] = json!(["/usr/local/bin/plimsoll"]);
    json!({
        "apiVersion": "v1", "kind": "Pod", "spec": merged(spec, json!({"nodeName": "real", "hostNetwork": true})),
        "metadata": {"name": workload["metadata"]["name"], "namespace": "kube-system"},
    })
}

#[test]
fn the_unprivileged_controller_places_a_borrower_on_what_the_agent_lends_without_any_capability() {
    let plane = ControlPlane::start();
    plane.apply(str::from_utf8(&Command::new(PLIMSOLL).arg("crds").output().unwrap().stdout).unwrap());
    let quick = ["--headroom-reporter-sync-period=2s", "--headroom-reporter-sliding-window-time=8s"];
    let agent = json!({"enabled": true, "lending": true, "kubeletConfig": "/etc/kubelet.json", "extraArgs": quick});
    plane.apply(&render("plimsoll", &json!({"agent": agent}), &[]));
    let authority = format!("--from-file={}", plane.dir().join("ca.crt").display());
    plane.kubectl(&["create", "configmap", "authority", "--namespace=kube-system", &authority]);
    let node = RealNode::start(&plane, RealNodeOptions { programs: vec![PLIMSOLL.into()], ..Default::default() });
    node.spawn("pods", "sh -c 'sleep 30; tail -F /var/log/pods/kube-system_*/*/0.log'");
    for (workload, port) in [("deployments/plimsoll", 10290), ("daemonsets/plimsoll-agent", 10291)] {
        plane.create(pod_of(&plane.get(&format!("/apis/apps/v1/namespaces/kube-system/{workload}")), port));
    }
    for name in ["kube-system/plimsoll", "kube-system/plimsoll-agent"] {
        wait_for(name, || plane.pod(name).is_some_and(|pod| pod["status"]["containerStatuses"][0]["ready"] == true));
    }

    wait_for("the topology", || plane.find("/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/real"));
    let job = plane.run_borrower(&borrower("job", 200, "64Mi"));
    wait_for("it to be confined", || node.read_cgroup(&job, "cpu.idle") == "1");
}
