//! `plan` against kube-scheduler's logged verdicts: the same feasible nodes, scores and messages, on random clusters.
//!
//! `PARITY_SEED` chooses another cluster.

use plimsoll_testkit::{ControlPlane, merged, node, pod, wait_for};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Command;

use super::kube_scheduler;
use crate::support::{condition, configuration, items};

const PODS: usize = 60;
const APPS: [&str; 3] = ["web", "api", "db"];
const KEYS: [&str; 3] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"];

/// Points by node and plugin, without zeros: a plugin with nothing to say may or may not be listed.
type Sheet = BTreeMap<String, BTreeMap<String, i64>>;

#[test]
fn every_node_gets_the_verdict_and_the_scores_that_kube_scheduler_gives_it() {
    let rng = &mut Pcg64::seed_from_u64(std::env::var("PARITY_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let plane = ControlPlane::start();
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": "default"},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]},
    });
    let mut objects: Vec<_> = (0..15).map(|index| plane.create(random_node(rng, index))).collect();
    objects.push(plane.create(service));
    let strategy = json!({"type": pick(rng, &["LeastAllocated", "MostAllocated"])});
    let profile = json!({"schedulerName": "plimsoll", "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}]});
    let stock = kube_scheduler(&plane, &profile, &["--logging-format=json", "--v=10"]);
    let config = plane.write("config.json", configuration(json!({"profiles": [profile]})).to_string());

    let mut verdicts = Vec::new();
    for index in 0..PODS {
        let name = format!("p{index}");
        let stored = plane.create(random_pod(rng, &name));
        let cluster =
            json!({"apiVersion": "v1", "kind": "List", "items": objects.iter().chain([&stored]).collect::<Vec<_>>()});
        let mut plan = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
        plan.args(["plan", "--explain", "-o=json", "--config"])
            .arg(&config)
            .arg("-f")
            .arg(plane.write("cluster.json", cluster.to_string()));
        let ours = serde_json::from_slice::<Value>(&plan.output().unwrap().stdout).unwrap()["pods"][0].take();

        let (decided, scheduled) = wait_for("a verdict", || {
            plane.pod(&name).and_then(|pod| Some((pod.clone(), condition(&pod, "PodScheduled")?)))
        });
        if let Some(message) = scheduled["message"].as_str() {
            let first_sentence = |message: &str| message.split(". ").next().map(str::to_owned);
            assert_eq!(ours["message"].as_str().and_then(first_sentence), first_sentence(message), "{stored}");
            plane.delete(&format!("/api/v1/namespaces/default/pods/{name}"));
        } else {
            verdicts.push((name, decided["spec"]["nodeName"].clone(), ours));
            objects.push(decided);
        }
    }
    assert!((PODS / 3..PODS).contains(&verdicts.len()), "too few of the pods were placed, or refused");

    let mut theirs = logged_scores(&stock.log());
    for (pod, chosen, ours) in verdicts {
        let ours: Sheet = serde_json::from_value(ours["scores"].clone()).unwrap();
        match theirs.remove(&pod) {
            Some(theirs) => assert_eq!(without_zeros(ours), without_zeros(theirs), "{pod}"),
            // kube-scheduler does not score a sole feasible node.
            None => assert_eq!(json!(ours.keys().collect::<Vec<_>>()), json!([chosen]), "{pod}"),
        }
    }
}

fn logged_scores(log: &str) -> BTreeMap<String, Sheet> {
    let mut by_pod = BTreeMap::<String, Sheet>::new();
    for line in log.lines().filter(|line| line.contains("Plugin scored node for pod")) {
        let entry: Value = serde_json::from_str(line).unwrap();
        let [pod, node, plugin] =
            [&entry["pod"]["name"], &entry["node"], &entry["plugin"]].map(|name| name.as_str().unwrap().to_owned());
        by_pod.entry(pod).or_default().entry(node).or_default().insert(plugin, entry["score"].as_i64().unwrap());
    }
    by_pod
}

fn without_zeros(mut sheet: Sheet) -> Sheet {
    sheet.values_mut().for_each(|scores| scores.retain(|_, points| *points != 0));
    sheet
}

fn pick<T: Clone>(rng: &mut Pcg64, choices: &[T]) -> T {
    choices.choose(rng).unwrap().clone()
}

/// A list of one item, or more often of none.
fn maybe(rng: &mut Pcg64, chance: f64, item: impl FnOnce(&mut Pcg64) -> Value) -> Value {
    rng.random_bool(chance).then(|| item(rng)).into_iter().collect()
}

fn random_node(rng: &mut Pcg64, index: usize) -> Value {
    let mut node =
        node(&format!("n{index}")).cpu(pick(rng, &["2", "4", "7500m"])).memory(pick(rng, &["4Gi", "15Gi", "30G"]));
    for (key, domains) in [(KEYS[1], 3), (KEYS[2], 5), ("generation", 4)] {
        if rng.random_bool(0.9) {
            node = node.label(key, &rng.random_range(0..domains).to_string());
        }
    }
    let taints =
        maybe(rng, 0.3, |rng| json!({"key": "spot", "effect": pick(rng, &["NoSchedule", "PreferNoSchedule"])}));
    let images = maybe(rng, 0.4, |_| json!({"names": ["example.com/model:latest"], "sizeBytes": 900 << 20}));
    node.with(json!({"spec": {"taints": taints, "unschedulable": index == 0}, "status": {"images": images}})).into()
}

fn random_pod(rng: &mut Pcg64, name: &str) -> Value {
    let container = |rng: &mut Pcg64, name: &str| {
        let requests = pick(
            rng,
            &[
                json!({}),
                json!({"cpu": "300m"}),
                json!({"cpu": "1", "memory": "3Gi"}),
                json!({"cpu": "4", "memory": "700M"}),
            ],
        );
        let ports = maybe(rng, 0.1, |_| json!({"containerPort": 80, "hostPort": 8000 + name.len()}));
        json!({"name": name, "image": pick(rng, &["example.com/model", "example.com/tool:1"]), "resources": {"requests": requests}, "ports": ports})
    };
    let selector = |rng: &mut Pcg64| json!({"matchExpressions": [{"key": "app", "operator": pick(rng, &["In", "In", "NotIn"]), "values": [pick(rng, &APPS)]}]});
    let pod_term = |rng: &mut Pcg64| json!({"topologyKey": pick(rng, &KEYS), "labelSelector": selector(rng)});
    let node_term = |rng: &mut Pcg64| json!({"matchExpressions": [{"key": "generation", "operator": pick(rng, &["Gt", "Lt", "NotIn"]), "values": ["2"]}]});
    let (required, preferred) =
        ("requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution");
    let pod_rules = |rng: &mut Pcg64| {
        let weighted = |rng: &mut Pcg64| json!({"weight": rng.random_range(1..=100), "podAffinityTerm": pod_term(rng)});
        json!({required: maybe(rng, 0.1, pod_term), preferred: maybe(rng, 0.3, weighted)})
    };
    let terms = maybe(rng, 0.2, node_term);
    let node_affinity = json!({
        required: items(&terms).next().map(|_| json!({"nodeSelectorTerms": terms})),
        preferred: maybe(rng, 0.3, |rng| json!({"weight": rng.random_range(1..=100), "preference": node_term(rng)})),
    });
    let spread = |rng: &mut Pcg64| {
        let when = pick(rng, &["DoNotSchedule", "ScheduleAnyway"]);
        merged(
            pod_term(rng),
            json!({"maxSkew": rng.random_range(1..3), "whenUnsatisfiable": when, "nodeTaintsPolicy": pick(rng, &["Honor", "Ignore"])}),
        )
    };
    let spec = json!({
        "containers": [container(rng, "app")],
        "initContainers": maybe(rng, 0.3, |rng| merged(container(rng, "setup"), pick(rng, &[json!({}), json!({"restartPolicy": "Always"})]))),
        "resources": rng.random_bool(0.1).then(|| json!({"limits": {"cpu": "8"}})),
        "tolerations": maybe(rng, 0.5, |_| json!({"key": "spot", "operator": "Exists"})),
        "topologySpreadConstraints": maybe(rng, 0.4, spread),
        "affinity": {"nodeAffinity": node_affinity, "podAffinity": pod_rules(rng), "podAntiAffinity": pod_rules(rng)},
    });
    pod(name).label("app", pick(rng, &APPS)).spec(spec).into()
}
