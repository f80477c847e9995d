//! Gangs, quotas and placement policies, with the real controllers of Jobs and Deployments.

mod load;
mod volcano;

use plimsoll_testkit::{ControlPlane, FakeKubelet, deployment, holds_for, merged, namespace, node, pod, wait_for};
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

use crate::support::{plimsoll, wait_for_event, wait_until_bound, wait_until_refused};

const SIG: &str = "scheduling.x-k8s.io/v1alpha1";
const OLD_SIG: &str = "scheduling.sigs.k8s.io/v1alpha1";
const POLICIES: &str = "placement-policy.scheduling.x-k8s.io/v1alpha1";

fn install_crds(plane: &ControlPlane) {
    let printed = Command::new(env!("CARGO_BIN_EXE_plimsoll")).arg("crds").output().unwrap();
    plane.apply(&String::from_utf8(printed.stdout).unwrap());
    plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
}

/// Like the early upstream definitions: no validation, and no status subresource.
fn install_lax_crd(plane: &ControlPlane, api_version: &str, kind: &str, plural: &str) {
    install_crd(plane, [api_version, kind, plural], "Namespaced", json!({}));
}

/// Another project's definition, without its validation.
pub(crate) fn install_crd(
    plane: &ControlPlane,
    [api_version, kind, plural]: [&str; 3],
    scope: &str,
    subresources: Value,
) {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    plane.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group, "scope": scope, "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
        },
    }));
    wait_for("the definition to be served", || {
        plane.request("GET", &format!("/apis/{api_version}/{plural}"), None).ok()
    });
}

pub(crate) fn custom(api_version: &str, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn spot_policy(target_size: &str) -> Value {
    let spec = json!({
        "enforcementMode": "Strict", "policy": {"action": "Must", "targetSize": target_size},
        "podSelector": {"matchLabels": {"app": "web"}}, "nodeSelector": {"matchLabels": {"pool": "spot"}},
    });
    custom(POLICIES, "PlacementPolicy", "default", "split", spec)
}

/// The pods with this `app` label that are not terminating.
fn pods_of(plane: &ControlPlane, app: &str) -> Vec<Value> {
    let pods = plane.list(&format!("/api/v1/pods?labelSelector=app%3D{app}"));
    pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
}

fn bound(plane: &ControlPlane, app: &str) -> usize {
    pods_of(plane, app).iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[test]
fn gangs_start_whole_finish_and_are_requeued_whole() {
    let plane = ControlPlane::with_manager();
    let (_kubelet, _plimsoll) = (FakeKubelet::start(&plane), plimsoll(&plane).start());
    install_crds(&plane);
    plane.create_all([node("a").cpu("2"), node("b").cpu("2")]);
    plane.create(custom(SIG, "PodGroup", "default", "train", json!({"minMember": 3, "scheduleTimeoutSeconds": 3})));
    let template =
        pod("train").cpu("2").label("scheduling.x-k8s.io/pod-group", "train").spec(json!({"restartPolicy": "Never"}));
    let spec = json!({"replicas": null, "selector": null, "parallelism": 3, "completions": 3});
    let job = merged(deployment(template, 0), json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec}));
    plane.create(job);
    let status = || plane.get(&format!("/apis/{SIG}/namespaces/default/podgroups/train"))["status"].take();

    let first = wait_for("the Job's pods", || pods_of(&plane, "train").pop());
    wait_until_refused(&plane, name(&first), "room for 2 of the 3 pods");
    wait_for("the group to be Scheduling", || status()["phase"] == "Scheduling");
    assert_eq!((bound(&plane, "train"), &status()["occupiedBy"]), (0, &json!("default/train")));

    plane.create(node("c").cpu("2"));
    wait_for("the group to be Running", || status()["phase"] == "Running" && status()["running"] == 3);
    assert!(plane.kubectl(&["get", "pg"]).contains("Running"));

    for member in pods_of(&plane, "train") {
        let path = format!("/api/v1/namespaces/default/pods/{}/status", name(&member));
        plane.patch(&path, json!({"status": {"phase": "Succeeded"}}));
    }
    wait_for("the group to be Finished", || status()["phase"] == "Finished" && status()["succeeded"] == 3);

    plane.create(custom(SIG, "PodGroup", "default", "serve", json!({"minMember": 3, "scheduleTimeoutSeconds": 3})));
    plane.create(deployment(pod("serve").cpu("2").label("scheduling.x-k8s.io/pod-group", "serve"), 3));
    wait_for("the second gang to start", || bound(&plane, "serve") == 3);
    plane.kubectl(&["drain", "c", "--pod-selector=app=serve"]);
    wait_for("the rest of it to be requeued", || bound(&plane, "serve") == 0);
    plane.kubectl(&["uncordon", "c"]);
    wait_for("it to start again", || bound(&plane, "serve") == 3);
}

#[test]
fn a_quota_reclaims_what_it_had_lent() {
    let plane = ControlPlane::with_manager();
    install_crds(&plane);
    plane.create(node("n").cpu("8"));
    for team in ["red", "blue"] {
        plane.create(namespace(team));
        plane.create(custom(SIG, "ElasticQuota", team, "quota", json!({"min": {"cpu": "4"}, "max": {"cpu": 8}})));
    }
    let (_kubelet, _plimsoll) = (FakeKubelet::start(&plane), plimsoll(&plane).start());
    let used =
        |team| plane.get(&format!("/apis/{SIG}/namespaces/{team}/elasticquotas/quota"))["status"]["used"]["cpu"].take();

    plane.create(deployment(pod("borrower").namespace("red").cpu("2"), 4));
    wait_for("red to borrow all of blue's share", || used("red") == "8" && used("blue") == "0");
    plane.create(deployment(pod("owner").namespace("blue").cpu("2"), 2));
    wait_for("blue to have it back", || used("red") == "4" && used("blue") == "4");

    let uids = || Vec::from_iter(plane.pods().iter().map(|pod| pod["metadata"]["uid"].clone()));
    wait_for("red's pods to be replaced", || plane.pods().len() == 6);
    let settled = uids();
    holds_for(Duration::from_secs(2), "no further pod is preempted", || uids() == settled);
    assert_eq!((bound(&plane, "borrower"), bound(&plane, "owner")), (2, 2));
}

#[test]
fn a_spot_split_survives_a_rollout_and_a_scale_in() {
    let plane = ControlPlane::with_manager();
    install_crds(&plane);
    plane.create_all([node("spot").label("pool", "spot").cpu("32"), node("regular").cpu("32")]);
    plane.create(spot_policy("40%"));
    let (_kubelet, _plimsoll) = (FakeKubelet::start(&plane), plimsoll(&plane).start());
    let on_spot_once_settled = |replicas: usize| {
        plane.kubectl(&["rollout", "status", "deployment/web", "--timeout=120s"]);
        let pods = wait_for("every replica to have a deletion cost of its own", || {
            let pods = pods_of(&plane, "web");
            let costs = pods.iter().filter_map(|pod| {
                pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"].as_str()
            });
            (pods.len() == replicas && std::collections::BTreeSet::from_iter(costs).len() == replicas).then_some(pods)
        });
        assert!(
            pods.iter().all(|pod| pod["metadata"]["annotations"]["placement-policy.x-k8s.io/policy-name"] == "split")
        );
        pods.iter().filter(|pod| pod["spec"]["nodeName"] == "spot").count()
    };
    plane.create(deployment(pod("web").cpu("1"), 10));
    assert_eq!(on_spot_once_settled(10), 4);
    plane.kubectl(&["set", "env", "deployment/web", "VERSION=2"]);
    assert_eq!(on_spot_once_settled(10), 4);
    plane.kubectl(&["scale", "deployment/web", "--replicas=5"]);
    assert_eq!(on_spot_once_settled(5), 2);

    let path = format!("/apis/{POLICIES}/namespaces/default/placementpolicies/split");
    let refusal = plane.request("PATCH", &path, Some(&spot_policy("forty")));
    assert!(refusal.unwrap_err().message.contains("spec.policy.targetSize"));
}

#[test]
fn older_definitions_work_and_an_invalid_object_harms_no_other_pod() {
    let plane = ControlPlane::start();
    install_lax_crd(&plane, OLD_SIG, "PodGroup", "podgroups");
    install_lax_crd(&plane, OLD_SIG, "ElasticQuota", "elasticquotas");
    install_lax_crd(&plane, POLICIES, "PlacementPolicy", "placementpolicies");
    plane.create(node("n"));
    plane.create(spot_policy("forty"));
    let _plimsoll = plimsoll(&plane).start();
    plane.create(custom(OLD_SIG, "PodGroup", "default", "negative", json!({"minMember": -1})));
    plane.create(custom(OLD_SIG, "ElasticQuota", "default", "vague", json!({"max": {"cpu": "lots"}})));
    for (object, field) in
        [("split", "spec.policy.targetSize"), ("negative", "spec.minMember"), ("vague", "spec.max.cpu")]
    {
        let event = wait_for_event(&plane, object, "Invalid");
        assert!(event["type"] == "Warning" && event["note"].as_str().unwrap().contains(field), "{event}");
    }

    plane.create(custom(OLD_SIG, "PodGroup", "default", "pair", json!({"minMember": 2})));
    let member = |name| pod(name).cpu("1").label("app", "web").label("pod-group.scheduling.sigs.k8s.io", "pair");
    plane.create(member("one"));
    wait_until_refused(&plane, "one", "fewer pods than its minMember");
    plane.create(member("two"));
    assert_eq!([wait_until_bound(&plane, "one"), wait_until_bound(&plane, "two")], ["n", "n"]);
    let path = format!("/apis/{OLD_SIG}/namespaces/default/podgroups/pair");
    wait_for("the status to be written", || plane.get(&path)["status"]["phase"] == "Scheduling");
}
