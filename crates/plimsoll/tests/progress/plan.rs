//! `plan` ends, and what it says could be carried out.

use itertools::Itertools;
use serde::Deserialize;
use std::process::Command;

use crate::clusters::{Cluster, Placement, seeds};

#[derive(Deserialize)]
struct Plan {
    pods: Vec<Planned>,
}

#[derive(Deserialize)]
struct Planned {
    namespace: String,
    name: String,
    node: Option<String>,
    message: Option<String>,
    victims: Vec<String>,
}

fn plan(cluster: &Cluster) -> Plan {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&file, cluster.to_file()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    let output = command.args(["plan", "-o", "json", "-f"]).arg(file.path()).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn check(cluster: &Cluster, plan: &Plan) -> Result<(), String> {
    let running = cluster.pods.iter().filter_map(|pod| Some((pod.key.clone(), pod.node.clone()?)));
    let mut placement: Placement = running.collect();
    for victim in plan.pods.iter().flat_map(|pod| &pod.victims) {
        placement.remove(victim).ok_or(format!("the victim {victim} does not run"))?;
    }
    for pod in &plan.pods {
        let key = format!("{}/{}", pod.namespace, pod.name);
        match &pod.node {
            Some(node) => drop(placement.insert(key, node.clone())),
            None if !pod.victims.is_empty() => return Err(format!("{key} has victims and no node")),
            None if pod.message.is_none() => return Err(format!("{key} waits for no reason")),
            None => {}
        }
    }
    let new = cluster.pods.iter().filter(|pod| pod.node.is_none() && placement.contains_key(&pod.key)).collect_vec();
    cluster.check_limits(&placement, &new)?;
    cluster.check_gangs(&placement, &new)
}

#[test]
fn a_plan_has_whole_gangs_a_beneficiary_for_each_victim_and_no_quota_passed() {
    let (seeds, mut preempting, mut failures) = (seeds(150), 0, Vec::new());
    for seed in seeds.clone() {
        let cluster = Cluster::random(seed);
        let plan = plan(&cluster);
        preempting += u64::from(plan.pods.iter().any(|pod| !pod.victims.is_empty()));
        failures.extend(check(&cluster, &plan).err().map(|fault| format!("seed {seed}: {fault}")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(preempting > seeds.end / 5, "only {preempting} plans preempt, which tests too little");
}
