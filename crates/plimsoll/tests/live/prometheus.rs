//! `plimsoll run` against a real Prometheus that several clusters share, or whose replies are partial.

use plimsoll_testkit::*;
use serde_json::{Value, json};

use crate::support::{command, condition, plimsoll, wait_until_refused};

const SCALERS: &str = "/apis/scaling.autoscaling.custom/v1/namespaces/default/hybridscalers";
const MIB: f64 = 1_048_576.0;

fn ceiling_from(provider: Value) -> Value {
    let args = json!({"metricProvider": merged(json!({"type": "Prometheus"}), provider)});
    let plugins = json!({"multiPoint": {"enabled": [{"name": "LoadCeiling"}]}});
    json!({"profiles": [{"schedulerName": "plimsoll", "plugins": plugins, "pluginConfig": [{"name": "LoadCeiling", "args": args}]}]})
}

fn size(plane: &ControlPlane, deployment: &str) {
    plane.create(json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": deployment, "namespace": "default"},
        "spec": {
            "scaleTargetRef": {"kind": "Deployment", "name": deployment}, "maxReplicas": 1, "interval": 1,
            "resourcePolicy": {"targetUtilization": {"memory": 50}},
        },
    }));
}

#[test]
fn node_exporters_instances_find_their_nodes_and_strangers_are_reported() {
    let mut past = Past::of_minutes(15);
    let instances = ["10.0.0.1:9100", "[fd00:0::2]:9100", "c:9100", "D.internal"];
    for instance in instances {
        past.gauge("instance:node_cpu:ratio", &format!(r#"cluster="ours",instance="{instance}""#), 0.95);
        past.gauge("instance:node_cpu:ratio", &format!(r#"cluster="twin",instance="{instance}""#), 0.0);
    }
    past.gauge("instance:node_cpu:ratio", r#"cluster="far",instance="10.9.9.9:9100""#, 0.0);
    let prometheus = Prometheus::with(&PrometheusOptions { past, basic_auth: true, ..PrometheusOptions::default() });
    let plane = ControlPlane::start();
    for (name, kind, address) in [
        ("a", "InternalIP", "10.0.0.1"),
        ("b", "InternalIP", "fd00::2"),
        ("c", "Hostname", "c"),
        ("d", "InternalDNS", "d.internal"),
    ] {
        plane.create(node(name).cpu("10").with(json!({"status": {"addresses": [{"type": kind, "address": address}]}})));
    }
    let password = json!({"file": plane.write("password", Prometheus::PASSWORD)});
    let start = |selector: &str| {
        let login = json!({"username": Prometheus::USER, "password": password});
        let provider = json!({"address": prometheus.url(), "selector": selector, "basicAuth": login});
        plimsoll(&plane).config(ceiling_from(provider)).start()
    };
    let up = "plimsoll_load_source_up{source=\"Prometheus\"}";
    for (selector, complaint) in [("", "metricProvider.selector"), ("cluster=far", "matches no node")] {
        let mut misled = start(selector);
        misled.wait_for_log(complaint);
        wait_for("the source to count as down", || misled.metric(up) == Some(0.0));
        assert!(!misled.log().contains(Prometheus::PASSWORD));
        misled.terminate();
    }

    let informed = start("cluster=ours");
    wait_for("the first report", || informed.metric(up) == Some(1.0));
    plane.create(pod("late").cpu("1"));
    wait_until_refused(&plane, "late", "4 node(s) would exceed the CPU load ceiling");
}

#[test]
fn workloads_with_long_names_start_from_their_own_history() {
    let plane = ControlPlane::with_manager();
    plane.apply(&command(&plane, &["crds"]));
    plane.create(node("n").cpu("64"));
    let _kubelet = FakeKubelet::start(&plane);
    let names = [47, 52, 57, 63].map(|length| format!("app{length}-{}", "a".repeat(60))[..length].to_owned());
    let (mut past, mut pods) = (Past::of_minutes(60), Vec::new());
    for name in &names {
        plane.create(deployment(pod(name).cpu("100m").memory("128Mi").on("n"), 1));
        let path = format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{name}");
        let pod = wait_for("a pod", || plane.list(&path).pop())["metadata"]["name"].as_str().unwrap().to_owned();
        let labels =
            |cluster, pod: &str| format!(r#"cluster="{cluster}",namespace="default",pod="{pod}",container="main""#);
        past.container(&labels("ours", &pod), 0.01, 10.0 * MIB);
        past.container(&labels("ours", &generated_name(&format!("{name}-5c6b7f9d44"), "m8z7w")), 0.01, 500.0 * MIB);
        past.container(&labels("twin", &pod), 0.01, 2000.0 * MIB);
        pods.push(pod);
        size(&plane, name);
    }
    let prometheus = Prometheus::with(&PrometheusOptions { past, basic_auth: true, ..PrometheusOptions::default() });
    let password = plane.write("password", Prometheus::PASSWORD);
    let _plimsoll = plimsoll(&plane)
        .flags(&[
            "--controllers=workloads",
            "--prometheus-address",
            prometheus.url(),
            "--prometheus-selector=cluster=ours",
        ])
        .flags(&["--prometheus-username", Prometheus::USER, "--prometheus-password-file", password.to_str().unwrap()])
        .start();
    for pod in pods {
        wait_for(&format!("{pod} to be sized for its predecessor's peak"), || {
            plane
                .pod(&pod)
                .is_some_and(|pod| pod["spec"]["containers"][0]["resources"]["requests"]["memory"] == "1000Mi")
        });
    }
}

#[test]
fn nothing_is_sized_or_placed_on_a_partial_reply() {
    let plane = ControlPlane::with_manager();
    plane.apply(&command(&plane, &["crds"]));
    plane.create(node("n").cpu("64"));
    plane.create(deployment(pod("web").cpu("1").on("n"), 1));
    size(&plane, "web");
    let mut past = Past::of_minutes(15);
    past.gauge("instance:node_cpu:ratio", r#"instance="n""#, 0.1);
    let prometheus = Prometheus::with(&PrometheusOptions { past, broken_store: true, ..PrometheusOptions::default() });
    let config = ceiling_from(json!({"address": prometheus.url()}));
    let plimsoll = plimsoll(&plane).config(config).flags(&["--prometheus-address", prometheus.url()]).start();

    plimsoll.wait_for_log("no load data from Prometheus, and scheduling goes on: Prometheus's reply is partial");
    let ready = wait_for("the scaler's condition", || condition(&plane.get(&format!("{SCALERS}/web")), "Ready"));
    assert!(ready["reason"] == "MetricsMissing" && ready["message"].as_str().unwrap().contains("partial"), "{ready}");
}
