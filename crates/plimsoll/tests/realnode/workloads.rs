//! HybridScalers on a real kubelet, which a real Prometheus scrapes.

use plimsoll_core::quantity::Quantity;
use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(300);

fn deploy(plane: &ControlPlane, name: &str, script: &str, resources: Value) {
    plane.create(deployment(pod(name).script(script).container(json!({"resources": resources})), 1));
}

fn add_scaler(plane: &ControlPlane, name: &str, learning_type: &str) {
    plane.create(json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "scaleTargetRef": {"kind": "Deployment", "name": name}, "maxReplicas": 1, "interval": 2,
            "learningType": learning_type,
            // The loop would take all that it is given, and the emulated node has little.
            "resourcePolicy": {"maxAllowed": {"cpu": "150m"}},
        },
    }));
}

/// Waits for the app's one live pod to meet `condition`.
fn pod_of(plane: &ControlPlane, app: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    wait_within(DEADLINE, &format!("{app} {what}"), || {
        let pods = plane.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}"));
        pods.into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null() && condition(pod))
    })
}

fn status(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

/// One of the files of the container's cgroup.
fn cgroup_file(node: &RealNode, pod: &Value, file: &str) -> String {
    let id = status(pod)["containerID"].as_str().unwrap().trim_start_matches("containerd://");
    node.run(&format!("cat $(find /sys/fs/cgroup -type d -name {id})/{file} || true")).trim().to_owned()
}

#[test]
fn with_each_learning_type_a_starved_pod_grows_its_replacement_starts_grown_and_an_oom_loop_heals() {
    let plane = ControlPlane::with_manager();
    let node = RealNode::start(&plane, RealNodeOptions::default());
    let plimsoll = || Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    plane.apply(str::from_utf8(&plimsoll().arg("crds").output().unwrap().stdout).unwrap());

    let account = plane.demoted(plane.kubeconfig(), &plane.controller_token(&json!({})));

    // Each learning type gets one of the kubelet's two pages, from a Prometheus and a Plimsoll of its own.
    for (app, learning_type, page) in [("forecast", "forecast", "resource"), ("q", "qLearning", "cadvisor")] {
        let prometheus = Prometheus::scraping(&[&node.metrics_url(page)]);
        let listen = format!("127.0.0.1:{}", free_port());
        let mut run = plane.spawn(plimsoll().env("KUBECONFIG", &account).args([
            "run",
            "--listen",
            &listen,
            "--prometheus-address",
            prometheus.url(),
        ]));
        let (starved, looping) = (format!("starved-{app}"), format!("looping-{app}"));
        let guaranteed = json!({"limits": {"cpu": "100m", "memory": "32Mi"}});
        deploy(&plane, &starved, "while :; do :; done", guaranteed);
        add_scaler(&plane, &starved, learning_type);
        let too_little = json!({"requests": {"cpu": "50m"}, "limits": {"memory": "50Mi"}});
        deploy(&plane, &looping, "dd if=/dev/zero of=/dev/null bs=100M count=1 && sleep 1d", too_little);

        let original = pod_of(&plane, &starved, "to exist", |_| true);
        let is_killed = |pod: &Value| status(pod)["lastState"]["terminated"]["reason"] == "OOMKilled";
        pod_of(&plane, &looping, "to be killed", is_killed);
        add_scaler(&plane, &looping, learning_type);

        let grown = pod_of(&plane, &starved, "to grow", |pod| status(pod)["resources"]["limits"]["cpu"] == "150m");
        assert_eq!(grown["metadata"]["uid"], original["metadata"]["uid"]);
        assert_eq!((&status(&grown)["restartCount"], &grown["status"]["qosClass"]), (&json!(0), &json!("Guaranteed")));
        assert_eq!(cgroup_file(&node, &grown, "cpu.max"), "15000 100000");

        plane.delete(&format!("/api/v1/namespaces/default/pods/{}", grown["metadata"]["name"].as_str().unwrap()));
        let bound = pod_of(&plane, &starved, "to be replaced", |pod| pod["spec"]["nodeName"].is_string());
        assert_eq!(bound["spec"]["containers"][0]["resources"]["requests"]["cpu"], "150m");
        let replacement = pod_of(&plane, &starved, "to start again", |pod| status(pod)["ready"] == true);
        assert_eq!(cgroup_file(&node, &replacement, "cpu.max"), "15000 100000");

        let has_survived = |pod: &Value| {
            status(pod)["ready"] == true
                && cgroup_file(&node, pod, "memory.peak").parse().is_ok_and(|peak: u64| peak >= 100 << 20)
        };
        let healed = pod_of(&plane, &looping, "to get past its start", has_survived);
        // It is the same pod if a resize found its container running, and else a replacement.
        assert!(status(&healed)["restartCount"].as_u64().unwrap() <= 4, "{}", status(&healed));
        let limit: Quantity = status(&healed)["resources"]["limits"]["memory"].as_str().unwrap().parse().unwrap();
        // A restart can overtake the resize, and its kill then raises the limit again. Four raises stay below this.
        assert!((100 << 20..=800 << 20).contains(&limit.units()), "{limit}");

        plane.kubectl(&["delete", "deployments,hybridscalers", "--all"]);
        run.terminate();
    }
}

/// Idles until it is told to fill its heap, and then says how many mebibytes it holds.
const FILL: &str = r#"
import java.nio.file.*;
class Fill {
    public static void main(String[] arguments) throws Exception {
        Files.createFile(Path.of("/tmp/idle"));
        while (!Files.exists(Path.of("/tmp/fill"))) Thread.sleep(1000);
        var held = new java.util.LinkedList<byte[]>();
        try {
            while (true) held.add(new byte[1 << 18]);
        } catch (OutOfMemoryError full) {
            for (int freed = 0; freed < 32; freed++) held.removeLast();
        }
        Files.writeString(Path.of("/tmp/held"), String.valueOf(held.size() / 4));
        Thread.sleep(Long.MAX_VALUE);
    }
}"#;

#[test]
fn an_idle_jvm_is_sized_and_can_still_fill_its_heap() {
    let plane = ControlPlane::with_manager();
    let packages = vec!["openjdk-17-jre-headless", "libstdc++6", "zlib1g"];
    let node = RealNode::start(&plane, RealNodeOptions { packages, ..RealNodeOptions::default() });
    let plimsoll = || Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    plane.apply(str::from_utf8(&plimsoll().arg("crds").output().unwrap().stdout).unwrap());

    // The image has only busybox, so the JVM comes from the node.
    node.run(&format!("cat >/tmp/Fill.java <<'END'{FILL}\nEND"));
    let folders = ["/usr", "/lib", "/lib64", "/etc/java-17-openjdk", "/tmp"].into_iter().enumerate();
    let (volumes, mounts): (Vec<_>, Vec<_>) = folders
        .map(|(index, path)| (format!("v{index}"), path))
        .map(|(name, path)| {
            (json!({"name": name, "hostPath": {"path": path}}), json!({"name": name, "mountPath": path}))
        })
        .unzip();
    let jvm = json!({
        "command": ["/usr/lib/jvm/java-17-openjdk-amd64/bin/java", "-Xmx512m", "-Xint", "/tmp/Fill.java"],
        "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}, "volumeMounts": mounts,
    });
    plane.create(deployment(pod("jvm").container(jvm).spec(json!({"volumes": volumes})), 1));

    // A limit falls only after a day of idling, which an earlier pod has done.
    let mut past = Past::ended(25 * 60);
    past.container(r#"namespace="default",pod="jvm-5d8f7c9b6d-x2x2x",container="main""#, 0.005, 100e6);
    let prometheus =
        Prometheus::launch(&[&node.metrics_url("resource")], &PrometheusOptions { past, ..Default::default() });
    let account = plane.demoted(plane.kubeconfig(), &plane.controller_token(&json!({})));
    let flags = ["run", "--listen", "127.0.0.1:0", "--prometheus-address", prometheus.url()];
    let _run = plane.spawn(plimsoll().env("KUBECONFIG", &account).args(flags));
    wait_within(DEADLINE, "the JVM to idle", || node.run("ls /tmp").contains("idle"));
    let policy =
        json!({"containerName": "*", "controlledResources": ["memory"], "controlledValues": "RequestsAndLimits"});
    plane.create(json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": "jvm", "namespace": "default"},
        "spec": {
            "scaleTargetRef": {"kind": "Deployment", "name": "jvm"}, "mode": "SizeOnly", "interval": 2,
            "resourcePolicy": {"containerPolicies": [policy]},
        },
    }));

    let limit = |pod: &Value| status(pod)["resources"]["limits"]["memory"].clone();
    let sized = pod_of(&plane, "jvm", "to be sized", |pod| limit(pod) != "1Gi");
    assert_eq!(cgroup_file(&node, &sized, "memory.max"), (825 << 20).to_string());
    node.run("touch /tmp/fill");
    let held: u64 = wait_within(DEADLINE, "the heap to fill", || node.run("cat /tmp/held").parse().ok());
    let used: u64 = cgroup_file(&node, &sized, "memory.current").parse().unwrap();
    assert!(held > 450 && used > 512 << 20, "{held}Mi in the heap, {used} bytes in all");
    assert!(cgroup_file(&node, &sized, "memory.events").contains("oom_kill 0"));
    assert_eq!(status(&pod_of(&plane, "jvm", "to run", |_| true))["restartCount"], 0);
}
