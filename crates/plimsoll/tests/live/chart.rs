//! The Helm chart: it installs, its files are in step with the code, and its accounts have no more rights than they need.

use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

use crate::support::{command, items, wait_until_bound};

const CONTROLLER: &str = "/apis/apps/v1/namespaces/kube-system/deployments/plimsoll";
const PODS: &str = "/api/v1/namespaces/default/pods";

fn helm(plane: &ControlPlane, arguments: &[&str]) {
    let mut helm = Command::new(program("helm"));
    let output = plane.connect(helm.env("HOME", plane.dir()).args(arguments).arg("--namespace=kube-system")).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Runs the controller with the arguments, configuration and account that the installed chart gives it.
fn start_controller(plane: &ControlPlane) -> Process {
    let config = plane.get("/api/v1/namespaces/kube-system/configmaps/plimsoll-config");
    let config = plane.write("config.yaml", config["data"]["config.yaml"].as_str().unwrap());
    let template = plane.get(CONTROLLER)["spec"]["template"].take();
    let arguments = items(&template["spec"]["containers"][0]["args"]).map(|argument| {
        let local = argument.as_str().unwrap().replace(":10290", "127.0.0.1:0");
        local.replace("/etc/plimsoll/config/config.yaml", config.to_str().unwrap())
    });
    let account = plane.kubeconfig_as("kube-system", template["spec"]["serviceAccountName"].as_str().unwrap());
    plane.spawn(Command::new(env!("CARGO_BIN_EXE_plimsoll")).env("KUBECONFIG", account).args(arguments))
}

#[test]
fn the_chart_goes_from_a_dry_run_to_scheduling_and_out_again() {
    let plane = ControlPlane::start();
    plane.create(node("n1"));
    plane.create(pod("web"));
    helm(&plane, &["install", "plimsoll", CHART, "--set=dryRun=true"]);
    start_controller(&plane).wait_for_log("would bind default/web to n1");

    helm(&plane, &["upgrade", "plimsoll", CHART, "--set=dryRun=false"]);
    assert_eq!(plane.get(CONTROLLER)["spec"]["replicas"], 2);
    let controller = start_controller(&plane);
    assert_eq!(wait_until_bound(&plane, "web"), "n1");
    assert!(!controller.log().contains("forbidden"), "{}", controller.log());
    drop(controller);

    helm(&plane, &["uninstall", "plimsoll"]);
    assert_eq!(plane.find(CONTROLLER), None);
    plane.create(pod("left-behind"));
    let config = crate::support::configuration(json!({
        "clientConnection": {"kubeconfig": plane.kubeconfig()},
        "profiles": [{"schedulerName": "default-scheduler"}, {"schedulerName": "plimsoll"}],
    }));
    let mut stock = Command::new(program("kube-scheduler"));
    let _stock =
        plane.spawn(stock.args(["--secure-port=0", "--config"]).arg(plane.write("stock.json", config.to_string())));
    assert_eq!(wait_until_bound(&plane, "left-behind"), "n1");
}

#[test]
fn the_plain_manifests_and_the_charts_crds_are_in_step() {
    let crds = String::from_utf8(Command::new(env!("CARGO_BIN_EXE_plimsoll")).arg("crds").output().unwrap().stdout);
    let files =
        [("crds/plimsoll.yaml", crds.unwrap()), ("../../deploy/plimsoll.yaml", render("plimsoll", &json!({}), &[]))];
    for (file, wanted) in files {
        let stored = fs::read_to_string(format!("{CHART}/{file}")).unwrap();
        // Versions of Helm differ in the blank lines that they leave.
        let lines = |text: &str| text.lines().filter(|line| !line.is_empty()).map(String::from).collect::<Vec<_>>();
        assert!(lines(&stored) == lines(&wanted), "{file} is out of date: run deploy/update");
    }
    let chart = fs::read_to_string(format!("{CHART}/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

#[test]
fn the_usual_values_reach_objects_that_the_api_server_accepts() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
        {"weight": 1, "preference": {"matchExpressions": [{"key": "system", "operator": "Exists"}]}},
    ]}});
    let pods = json!({
        "affinity": affinity, "podLabels": {"team": "007", "app.kubernetes.io/name": "other"},
        "serviceAccountAnnotations": {"example.com/role": "reader"},
    });
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]);
    let secret = json!({"name": "login", "usernameKey": "user", "passwordKey": "pass"});
    let values = json!({
        "fullnameOverride": "sizer", "image": {"digest": digest},
        "workloads": {"prometheusAddress": "http://prometheus.example", "prometheusSecret": secret},
        "controller": merged(pods.clone(), json!({"topologySpreadConstraints": spread})),
        "agent": merged(pods, json!({"enabled": true})),
    });
    let plane = ControlPlane::start();
    plane.apply(&render("plimsoll", &values, &[]));
    let [_, controller] = ["daemonsets/sizer-agent", "deployments/sizer"].map(|name| {
        let template = plane.get(&format!("/apis/apps/v1/namespaces/kube-system/{name}"))["spec"]["template"].take();
        let (labels, spec) = (&template["metadata"]["labels"], &template["spec"]);
        assert_eq!([&labels["team"], &labels["app.kubernetes.io/name"]], ["007", "plimsoll"]);
        assert_eq!(spec["affinity"], affinity);
        assert!(spec["containers"][0]["image"].as_str().unwrap().ends_with(&format!("@{digest}")));
        let account = spec["serviceAccountName"].as_str().unwrap();
        let account = plane.get(&format!("/api/v1/namespaces/kube-system/serviceaccounts/{account}"));
        assert_eq!(account["metadata"]["annotations"]["example.com/role"], "reader");
        spec.clone()
    });
    let (spread, container) = (&controller["topologySpreadConstraints"][0], &controller["containers"][0]);
    assert_eq!(spread["labelSelector"]["matchLabels"]["app.kubernetes.io/component"], "controller");
    assert_eq!(container["env"][0]["valueFrom"]["secretKeyRef"], json!({"name": "login", "key": "user"}));
    assert!(items(&container["args"]).any(|flag| flag == "--prometheus-password-file=/etc/plimsoll/prometheus/pass"));
    assert_eq!(container["volumeMounts"][1]["mountPath"], "/etc/plimsoll/prometheus");
    assert_eq!(controller["volumes"][1]["secret"]["secretName"], "login");
}

/// Each right that these values give the controller, as `verb resource`.
fn rights(values: Value) -> Vec<String> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&render("plimsoll", &values, &[])).unwrap();
    let rules = objects.iter().flat_map(|object| items(&object["rules"]));
    let pairs = rules
        .flat_map(|rule| items(&rule["verbs"]).flat_map(|verb| items(&rule["resources"]).map(move |it| (verb, it))));
    pairs.map(|(verb, resource)| format!("{} {}", verb.as_str().unwrap(), resource.as_str().unwrap())).collect()
}

#[test]
fn each_part_brings_its_own_rights_and_a_dry_run_only_reads() {
    let marks = ["create pods/binding", "patch pods/resize", "patch machinedeployments/scale", "create pods/eviction"];
    let granted = |values| {
        let rights = rights(values);
        marks.map(|mark| rights.iter().any(|right| right == mark))
    };
    let (on, off) = (json!({"enabled": true}), json!({"enabled": false}));
    assert_eq!(granted(json!({"workloads": off})), [true, false, false, true]);
    assert_eq!(granted(json!({"scheduler": off})), [false, true, false, true]);
    assert_eq!(granted(json!({"scheduler": off, "workloads": off, "nodes": on})), [false, false, true, false]);

    let dry = rights(json!({"dryRun": true, "nodes": {"enabled": true, "scaleDown": true}}));
    assert_eq!(dry.iter().find(|right| !["get ", "list ", "watch "].iter().any(|verb| right.starts_with(verb))), None);
    assert!(dry.contains(&"watch pods".into()) && !dry.iter().any(|right| right.contains("secrets")));
}

#[test]
fn an_agent_can_change_only_its_own_node_and_the_controller_no_pods_spec() {
    let plane = ControlPlane::start();
    plane.apply(&command(&plane, &["crds"]));
    plane.apply(&render("plimsoll", &json!({"agent": {"enabled": true, "lending": true}}), &[]));
    plane.create_all([node("own"), node("other")]);
    plane.create_all([pod("near").on("own"), pod("far").on("other")]);
    plane.create(pod("agent").namespace("kube-system").on("own").spec(json!({"serviceAccountName": "plimsoll-agent"})));
    let agent = plane.token_of("plimsoll-agent", json!({"apiVersion": "v1", "kind": "Pod", "name": "agent"}));
    let (unbound, controller) =
        (plane.token_of("plimsoll-agent", Value::Null), plane.token_of("plimsoll", Value::Null));

    let attempt = |token: &str, method, path: &str, body: Value| {
        plane.request_as(token, method, &format!("{path}?dryRun=All"), &body).map(drop).map_err(|error| error.message)
    };
    // A new policy takes a moment to come into force.
    let is_denied = |cause, token: &str, method, path: &str, body: Value| {
        wait_for(cause, || attempt(token, method, path, body.clone()).is_err_and(|error| error.contains(cause)));
    };
    let offer = json!({"status": {"allocatable": {LENT_CPU: "1000"}}});
    let topologies = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies";
    let topology = |node| json!({"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "metadata": {"name": node}, "zones": []});
    let eviction = |pod, by| json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "labels": {"plimsoll.dev/evicted-by": by}}});
    let [near, far] = ["near", "far"].map(|pod| format!("{PODS}/{pod}/eviction"));

    is_denied("only its own node", &agent, "PATCH", "/api/v1/nodes/other/status", offer.clone());
    is_denied("only its own node", &unbound, "PATCH", "/api/v1/nodes/own/status", offer.clone());
    is_denied("only its own node", &agent, "POST", topologies, topology("other"));
    is_denied(
        "its node's labels",
        &agent,
        "PATCH",
        "/api/v1/nodes/own/status",
        json!({"metadata": {"labels": {"a": "b"}}}),
    );
    is_denied("only the pods of its own node", &agent, "POST", &far, eviction("far", "agent"));
    is_denied("must label its evictions", &agent, "POST", &far, eviction("far", "nobody"));
    is_denied(
        "spec or labels",
        &controller,
        "PATCH",
        &format!("{PODS}/far"),
        json!({"spec": {"activeDeadlineSeconds": 9}}),
    );

    assert_eq!(attempt(&agent, "PATCH", "/api/v1/nodes/own/status", offer), Ok(()));
    assert_eq!(attempt(&agent, "POST", topologies, topology("own")), Ok(()));
    assert_eq!(attempt(&agent, "POST", &near, eviction("near", "agent")), Ok(()));
    assert_eq!(
        attempt(&controller, "PATCH", &format!("{PODS}/far"), json!({"metadata": {"annotations": {"a": "b"}}})),
        Ok(())
    );
}
