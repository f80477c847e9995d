//! `plimsoll advise` against a real API server and Prometheus, under an account that can only read.

use std::path::Path;
use std::process::Command;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_advice::demo::Company;
use plimsoll_testkit::{
    ControlPlane, MetricsApi, Past, Prometheus, PrometheusOptions, merged, namespace, node, pod, wait_for,
};
use serde_json::{Value, json};

use crate::support::{items, plimsoll};

/// The company's objects, with stand-ins for the definitions of its custom resources. No controller runs.
fn install(plane: &ControlPlane, company: &Company) -> Vec<Value> {
    for (group, version, kind, scope) in
        [("karpenter.sh", "v1", "NodePool", "Cluster"), ("argoproj.io", "v1alpha1", "Rollout", "Namespaced")]
    {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let spec =
            json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions});
        let head = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"});
        plane
            .apply(&merged(head, json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})).to_string());
    }
    let mut objects =
        items(&serde_json::from_str::<Value>(&company.manifests()).unwrap()["items"]).cloned().collect_vec();
    let namespaces = objects.iter().filter_map(|it| it["metadata"]["namespace"].as_str()).unique();
    plane.create_all(namespaces.filter(|name| *name != "kube-system").map(namespace));
    for pod in objects.iter_mut().filter(|it| it["kind"] == "Pod") {
        pod["metadata"]["ownerReferences"][0]["uid"] = json!("1");
    }
    plane.create_all(objects.clone());
    objects
}

fn run(kubeconfig: &Path, arguments: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_plimsoll")).args(arguments).env("KUBECONFIG", kubeconfig).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn has_caveat(report: &Value, text: &str) -> bool {
    items(&report["caveats"]).any(|caveat| caveat.as_str().unwrap().contains(text))
}

#[test]
fn a_reader_gets_advice_whose_every_patch_is_accepted() {
    let (plane, company) =
        (ControlPlane::start(), Company { days: 2, end: Timestamp::now().as_second(), ..Company::default() });
    let objects = install(&plane, &company);
    plane.kubectl(&["create", "serviceaccount", "reader"]);
    let grant = |role: &str, resources: &str| {
        plane.kubectl(&["create", "clusterrole", role, "--verb=list", &format!("--resource={resources}")]);
        plane.kubectl(&[
            "create",
            "clusterrolebinding",
            role,
            "--clusterrole",
            role,
            "--serviceaccount=default:reader",
        ]);
    };
    let (reader, mut usage) = (plane.kubeconfig_as("default", "reader"), Vec::new());
    company.write_usage(&mut usage).unwrap();
    let [usage, patches] =
        [plane.write("usage.csv", usage), plane.dir().join("patches")].map(|it| it.display().to_string());
    let advise = |flags: &[&str]| {
        serde_json::from_str::<Value>(&run(&reader, &[&["advise", "-o", "json"], flags].concat())).unwrap()
    };
    let shrinks = |report: &Value| items(&report["advice"]).filter(|it| it["kind"] == "resize").count();

    grant("some", "nodes,pods,deployments.apps");
    let blind = wait_for("the first rights", || Some(advise(&["--trace", &usage])).filter(|it| it["nodes"] == 17));
    assert!(has_caveat(&blind, "horizontalpodautoscalers") && shrinks(&blind) == 0, "{:#}", blind["caveats"]);
    grant("all", "*.*");
    let bare = wait_for("the other rights", || Some(advise(&[])).filter(|it| !has_caveat(it, "forbidden")));
    assert!(has_caveat(&bare, "no usage") && bare["monthlyCost"] == 4765.44, "{:#}", bare["caveats"]);

    // A day of two pods, on a server that refuses so much at once.
    let mut past = Past::of_minutes(25 * 60);
    for (pod, mib) in [("ranker-0", 1000.0), ("ranker-1", 2000.0)] {
        past.container(&format!(r#"namespace="search",pod="{pod}",container="app""#), 0.4, mib * 1048576.0);
    }
    past.gauge("kube_node_labels", r#"node="old",label_node_kubernetes_io_instance_type="m6i.32xlarge""#, 1.0);
    let prometheus =
        Prometheus::with(&PrometheusOptions { past, max_samples: Some(500), ..PrometheusOptions::default() });
    let source = ["--prometheus-address", prometheus.url(), "--days", "2"];
    let live = advise(&source);
    let ranker = items(&live["advice"]).find(|it| it["subject"] == "Deployment/search/ranker");
    assert_eq!(
        ranker.map(|it| &it["containers"]["app"]["requests"]),
        Some(&json!({"cpu": "460m", "memory": "2300Mi"})),
        "{:#}",
        live["caveats"]
    );
    assert_eq!(live["monthlyCost"], 4485.12);

    let nodes = plane.dir().join("nodes.csv").display().to_string();
    let trace = run(&reader, &[&["export-trace", "--containers", "--nodes", &nodes], &source[..]].concat());
    let [trace, cluster] = [("trace.csv", trace), ("cluster.json", run(&reader, &["snapshot"]))]
        .map(|(name, text)| plane.write(name, text));
    let saved = advise(&["-f", cluster.to_str().unwrap(), "--trace", trace.to_str().unwrap(), "--trace", &nodes]);
    assert_eq!(saved["monthlyCostAfter"], live["monthlyCostAfter"]);

    let whole = advise(&["--trace", &usage, "--patches", &patches]);
    let commands =
        items(&whole["advice"]).flat_map(|it| items(&it["commands"])).filter_map(Value::as_str).collect_vec();
    assert!(commands.len() > 20, "{commands:?}");
    let written = objects.iter().filter(|it| it["kind"] != "Pod" && it["kind"] != "Node").collect_vec();
    std::fs::create_dir(plane.dir().join("base")).unwrap();
    plane.write("base/all.json", json!({"apiVersion": "v1", "kind": "List", "items": written}).to_string());
    plane.write("base/kustomization.yaml", "resources: [all.json]\ncomponents: [../patches]");
    let built = plane.write("built.yaml", plane.kubectl(&["kustomize", plane.dir().join("base").to_str().unwrap()]));
    for command in commands {
        let command = command.replace("--patch-file ", &format!("--patch-file={patches}/"));
        let answer = plane.kubectl(&command.split(' ').skip(1).collect_vec());
        assert!(answer.trim().ends_with("patched"), "{answer}");
    }
    let offline = ["-f", cluster.to_str().unwrap(), "-f", built.to_str().unwrap(), "--trace", &usage];
    for again in [advise(&["--trace", &usage]), advise(&offline)] {
        assert_eq!(items(&again["advice"]).filter(|it| it["patch"].is_string()).collect_vec(), [&Value::Null; 0]);
    }
}

#[test]
fn the_bill_is_a_metric_and_agrees_with_the_advice() {
    let plane = ControlPlane::start();
    let labels = json!({"metadata": {"labels": {"node.kubernetes.io/instance-type": "m6i.xlarge"}}});
    plane.create(node("one").cpu("4").memory("16Gi").with(labels));
    let web = plane.create(pod("web").cpu("2").memory("8Gi").spec(json!({"nodeName": "one"})));
    let metrics = MetricsApi::install(&plane);
    metrics.set_node("one", "1", "4Gi");
    metrics.set_pod(&web, "500m", "2Gi");

    let advice: Value = serde_json::from_str(&run(plane.kubeconfig(), &["advise", "-o", "json"])).unwrap();
    assert!(has_caveat(&advice, "metrics-server"));
    let running = plimsoll(&plane).start();
    for (state, share) in [("used", 0.125), ("idle", 0.375), ("unrequested", 0.5)] {
        let series = format!(r#"plimsoll_monthly_cost{{payer="default",state="{state}"}}"#);
        for cost in [wait_for(&series, || running.metric(&series)), advice["bill"][state].as_f64().unwrap()] {
            assert!((cost - share * 0.192 * 730.0).abs() < 0.01, "{state} is {cost}");
        }
    }
}
