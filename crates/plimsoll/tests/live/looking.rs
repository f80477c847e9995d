//! What only reads a cluster: `snapshot`, `explain` and `run --dry-run`. The same scene shows the metrics to exist.

use plimsoll_testkit::*;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

use crate::nodes::cluster_api::{Cloud, GROUP};
use crate::support::{command, items, plimsoll, wait_until_bound};

const NODE_FLAGS: [&str; 2] = ["--cloud-provider=clusterapi", "--scan-interval=300ms"];

/// Work for every controller: a pod to place, one that needs a new node, and a Deployment below its scaler's minimum.
fn scene() -> (Cloud, ControlPlane) {
    let plane = ControlPlane::start();
    plane.apply(&command(&plane, &["crds"]));
    let cloud = Cloud::start(&plane, "v1beta2");
    let price = json!({"metadata": {"annotations": {"plimsoll.dev/hourly-price": "0.2"}}});
    plane.patch("/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machinedeployments/workers", price);
    plane.create_all([node("small").cpu("1"), node("medium").cpu("2")]);
    let secret = json!({"env": [{"name": "TOKEN", "value": "hunter2"}], "args": ["--password=hunter2"]});
    let stock = json!({"schedulerName": "default-scheduler"});
    plane.create(pod("fits").cpu("1500m").container(secret).annotation("note", "hunter2").spec(stock));
    plane.create(pod("large").cpu("3"));
    plane.create(deployment(pod("web").cpu("100m"), 1));
    plane.create(json!({
        "apiVersion": "scaling.autoscaling.custom/v1", "kind": "HybridScaler",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 2, "maxReplicas": 3, "interval": 1},
    }));
    (cloud, plane)
}

fn bind(plane: &ControlPlane, pod: &str, node: &str) {
    let binding = json!({"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}});
    plane.request("POST", &format!("/api/v1/namespaces/default/pods/{pod}/binding"), Some(&binding)).unwrap();
}

#[test]
fn a_snapshot_gives_the_same_answers_as_the_cluster_and_keeps_its_secrets() {
    let (_cloud, plane) = scene();
    let snapshot = command(&plane, &["snapshot"]);
    assert!(snapshot.contains("\"fits\"") && snapshot.contains("\"workers\"") && !snapshot.contains("hunter2"));
    let file = plane.write("cluster.json", snapshot).display().to_string();
    let answer = |arguments: &[&str]| {
        serde_json::from_str::<Value>(&command(&plane, &[arguments, &["-o=json"]].concat())).unwrap()
    };

    let (live, stored) = (answer(&["plan"]), answer(&["plan", "-f", &file]));
    let places = |plan: &Value| items(&plan["pods"]).map(|pod| json!([pod["name"], pod["node"]])).collect::<Vec<_>>();
    assert_eq!((places(&stored), places(&live).len()), (places(&live), 3));
    let (live, stored) = (answer(&["explain", "pod/large"]), answer(&["explain", "pod/large", "-f", &file]));
    assert_eq!((&stored["changes"], &live["verdict"]), (&live["changes"], &json!("Pod default/large waits.")));
    assert_eq!([&live, &stored].map(|answer| &answer["data"][0]["source"]), ["the live cluster", "the snapshot"]);

    let mut kubectl = Command::new(program("kubectl"));
    let applied = plane.connect(kubectl.env("HOME", plane.dir()).args(["apply", "-f", &file])).output().unwrap();
    assert!(!applied.status.success() && applied.stdout.is_empty(), "kubectl must not apply a snapshot");
}

#[test]
fn lists_of_several_pages_are_read_whole_for_built_in_and_custom_kinds() {
    let plane = ControlPlane::start();
    plane.apply(&command(&plane, &["crds"]));
    let names: Vec<_> = (0..1100).map(|index| format!("n{index:04}")).collect();
    plane.create_all(names.iter().map(|name| node(name)));
    plane.create_all(names.iter().map(|name| {
        json!({
            "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
            "metadata": {"name": name, "namespace": "default"}, "spec": {"minMember": 2},
        })
    }));
    let snapshot: Value = command(&plane, &["snapshot"]).parse().unwrap();
    for kind in ["Node", "PodGroup"] {
        let listed = items(&snapshot["objects"]).filter(|item| item["kind"] == kind);
        assert_eq!(listed.map(|item| item["metadata"]["name"].as_str().unwrap()).collect::<Vec<_>>(), names, "{kind}");
    }
}

#[test]
fn kubectl_runs_it_as_a_plugin() {
    let plane = ControlPlane::start();
    plane.create(node("only"));
    plane.create(pod("web"));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_plimsoll"), plane.dir().join("kubectl-plimsoll")).unwrap();
    for (arguments, expected) in [("explain pod/web -n default", "only"), ("plan -h", "Usage: kubectl plimsoll plan")] {
        let mut kubectl = Command::new(program("kubectl"));
        kubectl.env("PATH", plane.dir()).arg("plimsoll").args(arguments.split(' '));
        let output = plane.connect(&mut kubectl).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
    }
}

#[test]
fn a_dry_run_reports_on_every_controller_and_writes_nothing_and_the_monitoring_names_real_metrics() {
    let (_cloud, plane) = scene();
    let rival = json!({"holderIdentity": "other", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    let rivals = [
        ("coordination.k8s.io/v1", "Lease", "cluster-autoscaler", rival),
        (
            "autoscaling/v1",
            "HorizontalPodAutoscaler",
            "web",
            json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3}),
        ),
    ];
    for (version, kind, name, spec) in rivals {
        plane.create(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec}));
    }
    let proxy = FaultProxy::start(&plane);
    let shadow = plimsoll(&plane).flags(&["--dry-run"]).flags(&NODE_FLAGS).kubeconfig(proxy.kubeconfig()).start();
    shadow.wait_for_log("would bind default/fits to medium");
    shadow.wait_for_log("would leave default/large pending: 0/2 nodes are available: 2 Insufficient cpu");
    shadow.wait_for_log("would scale Deployment");
    shadow.wait_for_log(&format!("would resize the node group {GROUP} from 0 to 1"));

    bind(&plane, "fits", "medium");
    shadow.wait_for_log("default/fits was bound to medium; would have done the same");
    for (name, cpu, node, opinion) in [
        ("loose", "100m", "small", "would have chosen medium"),
        ("crammed", "900m", "medium", "would have refused it: Insufficient cpu"),
    ] {
        plane.create(pod(name).cpu(cpu));
        bind(&plane, name, node);
        shadow.wait_for_log(&format!("default/{name} was bound to {node}; {opinion}"));
    }
    assert_eq!(shadow.metric("plimsoll_dry_run_placements_total{result=\"objects\"}"), Some(1.0));
    assert_eq!(shadow.metric("plimsoll_dry_run_actions_total{kind=\"resize-group\"}"), Some(1.0));
    let dry_page = shadow.page("/metrics").unwrap();
    let writes: Vec<_> = proxy.requests().into_iter().filter(SeenRequest::is_write).map(|it| it.path).collect();
    assert_eq!(writes, [""; 0]);
    assert!(!shadow.log().contains("only reads") && !shadow.log().contains("forbidden"), "{}", shadow.log());
    drop(shadow);
    plane.delete("/apis/coordination.k8s.io/v1/namespaces/default/leases/cluster-autoscaler");

    the_monitoring_names_real_metrics(&plane, &dry_page);
}

fn the_monitoring_names_real_metrics(plane: &ControlPlane, dry_page: &str) {
    let controller = plimsoll(plane).flags(&NODE_FLAGS).start();
    plane.create(pod("huge").cpu("100"));
    wait_until_bound(plane, "large");
    let (host, address) = (FakeHost::new(CgroupDriver::Systemd), format!("127.0.0.1:{}", free_port()));
    let mut agent = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    agent.env("KUBECONFIG", plane.demoted(plane.kubeconfig(), &plane.agent_token("small")));
    let _agent = plane.spawn(agent.args(["agent", "--node-name=small", "--listen", &address]).args(host.flags()));

    let queries = queries(plane);
    let is_metric =
        |word: &&str| ["plimsoll_", "scheduler_", "leader_", "headroom_"].iter().any(|start| word.starts_with(start));
    let mut missing: Vec<_> = queries.split(|c: char| !c.is_alphanumeric() && c != '_').filter(is_metric).collect();
    assert!(missing.len() > 30);
    // This one needs a NodePool, so the test of those looks for it.
    missing.retain(|name| *name != "plimsoll_node_pool_managed");
    wait_for("every metric that the dashboard and the alerts name", || {
        let agent_page = http_get(&format!("http://{address}/metrics")).unwrap_or_default();
        let pages = [dry_page, &controller.page("/metrics").unwrap(), &agent_page].join("\n");
        missing.retain(|name| !pages.lines().any(|line| line.split(['{', ' ']).next() == Some(name)));
        println!("not yet seen: {missing:?}");
        missing.is_empty()
    });
}

/// The alerts and the dashboard's queries, once promtool has accepted them.
fn queries(plane: &ControlPlane) -> String {
    let [alerts, dashboard] = ["alerts.yaml", "dashboard.json"].map(|file| format!("{CHART}/monitoring/{file}"));
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(dashboard).unwrap()).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let queries = targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"));
    let rules: Vec<_> =
        queries.enumerate().map(|(id, expr)| json!({"record": format!("panel{id}"), "expr": expr})).collect();
    let panels = json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string();
    let mut promtool = Command::new(program("promtool"));
    let check = promtool.args(["check", "rules", &alerts]).arg(plane.write("panels.yaml", &panels)).output().unwrap();
    assert!(check.status.success(), "{}", String::from_utf8_lossy(&check.stderr));
    panels + &fs::read_to_string(alerts).unwrap()
}
