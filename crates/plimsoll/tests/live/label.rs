//! The label `plimsoll.dev/sizing`, and `freeze`, `restore` and `unfreeze`.

use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::process::Command;

use crate::support::{command, condition, plimsoll, wait_for_event};

const SCALERS: &str = "/apis/scaling.autoscaling.custom/v1/namespaces/default/hybridscalers";
const NAMESPACE: &str = "/api/v1/namespaces/default";

const OWNERS: &str = r#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "@yearly"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: report}]}}}}
---
apiVersion: scaling.autoscaling.custom/v1
kind: HybridScaler
metadata: {name: mine}
spec: {scaleTargetRef: {kind: Deployment, name: api}, mode: Recommend, interval: 1}
"#;

const RESTORER: &str = r#"
apiVersion: v1
kind: ServiceAccount
metadata: {name: restorer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: restorer}
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: [list]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [default], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: restorer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: restorer}
subjects: [{kind: ServiceAccount, name: restorer, namespace: default}]
"#;

fn sizing(value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {"plimsoll.dev/sizing": value}}})
}

#[track_caller]
fn wait_for_scalers(plane: &ControlPlane, wanted: &[&str]) {
    let describe = |it: &Value| [&it["metadata"]["name"], &it["spec"]["mode"]].map(|it| it.as_str().unwrap()).join(" ");
    wait_for(&format!("the scalers {wanted:?}"), || {
        plane.list(SCALERS).iter().map(describe).eq(wanted.iter().copied())
    });
}

#[test]
fn one_label_sizes_a_namespace_and_restore_undoes_it() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, metrics) = (FakeKubelet::start(&plane), MetricsApi::install(&plane));
    plane.apply(&command(&plane, &["crds"]));
    plane.apply(OWNERS);
    plane.create(node("n").cpu("64"));
    let small = |name| pod(name).cpu("100m").memory("128Mi");
    plane.create_all([deployment(small("web"), 1), deployment(small("api"), 0)]);
    for (name, label) in [("plain", None), ("excused", Some("off"))] {
        let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "namespace": "default"}});
        let uid = plane.create(merged(widget, sizing(label)))["metadata"]["uid"].take();
        let owner =
            json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": name, "uid": uid, "controller": true});
        plane.create(small(name).with(json!({"metadata": {"ownerReferences": [owner]}})));
    }
    let running = plimsoll(&plane).values(json!({"workloads": {"owners": ["widgets.example.com"]}})).start();

    let all_in = |mode: &str| {
        let made = ["plain-widget", "report-cronjob", "web-deployment"].map(|name| format!("{name} {mode}"));
        wait_for_scalers(&plane, &["mine Recommend", &made[0], &made[1], &made[2]]);
    };
    plane.patch(NAMESPACE, sizing(Some("always")));
    all_in("Recommend");
    wait_for_event(&plane, "default", "InvalidSizingLabel");
    wait_for("the scaler to name the label", || {
        let ready = condition(&plane.get(&format!("{SCALERS}/web-deployment")), "Ready");
        ready.is_some_and(|it| it["status"] == "False" && it["message"].as_str().unwrap().contains("\"always\" is not"))
    });

    // Each look reports fresh usage, far above the request.
    let cpu_requests = || {
        let pods = plane.list("/api/v1/namespaces/default/pods");
        pods.iter().for_each(|pod| metrics.set_pod(pod, "1", "200Mi"));
        let cpu =
            |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap().to_owned();
        pods.iter().map(cpu).collect::<Vec<_>>()
    };
    let have_grown = || cpu_requests().iter().map(|cpu| cpu != "100m").eq([false, true, true]);
    plane.patch(NAMESPACE, sizing(Some("auto")));
    all_in("SizeOnly");
    for scaler in ["plain-widget", "web-deployment"] {
        plane.patch(&format!("{SCALERS}/{scaler}"), json!({"spec": {"interval": 1}}));
    }
    wait_for("all but the excused pod to grow", have_grown);

    let report = command(&plane, &["restore", "-n", "default", "--timeout=2m"]);
    assert!(report.starts_with("namespace/default frozen\npod/plain in default restored\npod/web-"), "{report}");
    assert_eq!(condition(&plane.get(&format!("{SCALERS}/web-deployment")), "Ready").unwrap()["reason"], "Frozen");
    holds_for(std::time::Duration::from_secs(3), "the pods keep their old size", || cpu_requests() == ["100m"; 3]);
    assert!(command(&plane, &["unfreeze", "--all-namespaces"]).contains("namespace/default unfrozen\n"));
    wait_for("the pods to grow again", have_grown);

    plane.patch(NAMESPACE, sizing(None));
    wait_for_scalers(&plane, &["mine Recommend"]);
    assert!(!running.log().contains("forbidden"), "{}", running.log());
    drop(running);

    // Neither the controller nor a scaler is needed, nor the record that the first release did not keep.
    let web = plane.list("/api/v1/namespaces/default/pods").remove(2);
    let web = format!("/api/v1/namespaces/default/pods/{}", web["metadata"]["name"].as_str().unwrap());
    plane.patch(&web, json!({"metadata": {"annotations": {"plimsoll.dev/original-resources": null}}}));
    // A managed cluster may let nobody change its own namespaces, which must not keep the others from being restored.
    plane.apply(RESTORER);
    let mut restore = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    restore.args(["restore", "-A"]).env("KUBECONFIG", plane.kubeconfig_as("default", "restorer"));
    let rights = ["auth", "can-i", "--list", "--as=system:serviceaccount:default:restorer"];
    wait_for("the rights to be in force", || plane.kubectl(&rights).contains("pods/resize"));
    let restored = restore.output().unwrap();
    let notes = String::from_utf8_lossy(&restored.stderr);
    assert!(restored.status.code() == Some(1) && notes.contains("namespace/kube-system: "), "{notes}");
    assert_eq!(cpu_requests(), ["100m"; 3]);

    let mut mistyped = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let mistyped = plane.connect(mistyped.args(["freeze", "-n", "defualt"])).output().unwrap();
    assert_eq!((mistyped.status.code(), mistyped.stdout.len()), (Some(2), 0));
}
