//! What the plugins add to a decision at 5,000 nodes, and what a gang costs beside single pods.
//!
//! Both sides of each comparison get the same objects. The time is that of `Engine::schedule`, cache repair included.
//! An argument runs only the comparisons whose title contains it.

use jiff::Timestamp;
use plimsoll_api::config::Config;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_core::engine::{Engine, Input};
use plimsoll_core::load::{LoadReport, NodeLoad, NodeReading, Shares, Statistic};
use plimsoll_core::object::{Level, Object};
use plimsoll_core::scheduling::{Outcome, Profiles};
use plimsoll_testkit::{deployment, merged, node, pod};
use serde_json::{Value, json};
use std::path::Path;
use std::time::{Duration, Instant};

const NODES: usize = 5000;
const NAMESPACES: usize = 20;
const RACK: &str = "network.topology.nvidia.com/leaf";
const RUNS: usize = 7;
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const PLUGINS: [&str; 7] = [
    "Coscheduling",
    "CapacityScheduling",
    "NodeResourcesAllocatable",
    "TargetLoadPacking",
    "LoadVariationRiskBalancing",
    "NodeResourceTopologyMatch",
    "placementpolicy",
];

fn main() {
    let (stock, all) = (configure(json!({})), with_all_plugins());
    let cluster = cluster();
    println!("{:<58}{:>10}{:>10}{:>7}", "microseconds a pod, best of 7", "baseline", "measured", "ratio");
    for (title, workloads, replicas, guaranteed) in [
        ("seven plugins / stock: 100 Deployments of 100 Guaranteed", 100, 100, true),
        ("seven plugins / stock: 1,000 Deployments of 10 Guaranteed", 1000, 10, true),
        ("seven plugins / stock: 2,000 sizes, Burstable", 2000, 1, false),
        ("seven plugins / stock: 2,000 sizes, Guaranteed", 2000, 1, true),
    ] {
        let pods: Vec<_> =
            (0..workloads).flat_map(|index| workload(index, replicas, replicas.min(10), guaranteed)).collect();
        compare(title, &cluster, (&stock, &pods), (&all, &pods));
    }
    let (singles, gang) = (workload(0, 1000, 0, true), workload(0, 1000, 1000, true));
    compare("a gang of 1,000 / single pods: seven plugins", &cluster, (&all, &singles), (&all, &gang));
    let default = Config::default();
    compare("a gang of 1,000 / single pods: default profile", &cluster, (&default, &singles), (&default, &gang));

    // Placement policies would send part of the gang to each side, so these pods have none.
    let cluster: Vec<_> = cluster.into_iter().filter(|it| !matches!(it, Object::PlacementPolicy(_))).collect();
    let (singles, mut gang) = (workload(0, 512, 0, true), workload(0, 512, 512, true));
    let Object::PodGroup(group) = &mut gang[1] else { unreachable!() };
    group.terms.locality.required = Some(Level::Label(RACK.into()));
    compare("a gang of 512 in one of 100 racks / single pods", &cluster, (&default, &singles), (&default, &gang));
}

fn compare(title: &str, cluster: &[Object], baseline: (&Config, &[Object]), measured: (&Config, &[Object])) {
    if std::env::args().skip(1).any(|part| part != "--bench" && !title.contains(&part)) {
        return;
    }
    let mut best = [Duration::MAX; 2];
    for _ in 0..RUNS {
        for (best, (config, pods)) in best.iter_mut().zip([baseline, measured]) {
            *best = time_a_pod(config, cluster, pods).min(*best);
        }
    }
    let [baseline, measured] = best.map(|time| time.as_secs_f64() * 1e6);
    println!("{title:<58}{baseline:>10.1}{measured:>10.1}{:>7.2}", measured / baseline);
}

fn time_a_pod(config: &Config, cluster: &[Object], pending: &[Object]) -> Duration {
    let mut engine = Engine::new(Profiles::new(config.profiles.clone()), config.backoff);
    cluster.iter().chain(pending).for_each(|object| engine.handle(NOW, Input::Apply(object.clone())));
    engine.handle(NOW, Input::Load(load()));
    let (started, mut placed) = (Instant::now(), 0);
    while let Some(attempt) = engine.schedule(NOW) {
        assert!(matches!(attempt.outcome, Outcome::Placed(_)), "{:?}", attempt.outcome);
        while engine.poll_action().is_some() {}
        placed += 1;
    }
    let elapsed = started.elapsed();
    assert_eq!(placed as usize, engine.model().cluster().pods().len());
    elapsed / placed
}

fn configure(profile: Value) -> Config {
    let profiles = [merged(json!({"schedulerName": "plimsoll"}), profile)];
    let file = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles});
    Config::parse(Path::new("bench"), &file.to_string()).unwrap()
}

fn with_all_plugins() -> Config {
    let disabled = json!([{"name": "PrioritySort"}, {"name": "DefaultPreemption"}]);
    configure(json!({
        "plugins": {"multiPoint": {"enabled": PLUGINS.map(|name| json!({"name": name})), "disabled": disabled}},
        "pluginConfig": [{"name": "NodeResourceTopologyMatch", "args": {"cacheResyncPeriodSeconds": 5}}],
    }))
}

fn read(object: impl Into<Value>) -> Object {
    let object = object.into();
    let resource = RESOURCES.iter().find(|resource| object["kind"] == resource.name).unwrap();
    resource.decode(&object.to_string()).unwrap()
}

fn custom(kind: &str, namespace: usize, name: &str, spec: Value) -> Object {
    read(json!({"kind": kind, "metadata": {"namespace": format!("team{namespace}"), "name": name}, "spec": spec}))
}

/// Nodes of four sizes, each with two NUMA zones, and a quota and a policy for every namespace.
fn cluster() -> Vec<Object> {
    let nodes = (0..NODES).flat_map(|index| {
        let (name, cores) = (format!("n{index}"), 16 << (index % 4));
        let machine = node(&name).cpu(&cores.to_string()).memory(&format!("{}Gi", 4 * cores));
        let machine = machine.label("topology.kubernetes.io/zone", &format!("z{}", index % 3)).label(RACK, &format!("r{}", index / 50));
        let resource = |name, amount: String| json!({"name": name, "allocatable": amount, "available": amount});
        let resources = [resource("cpu", (cores / 2 - index % 3).to_string()), resource("memory", format!("{}Gi", 2 * cores - index % 7))];
        let zones = ["node-0", "node-1"].map(|name| json!({"name": name, "type": "Node", "resources": resources}));
        let policies = ["SingleNUMANodeContainerLevel"];
        let topology = json!({"kind": "NodeResourceTopology", "metadata": {"name": name}, "topologyPolicies": policies, "zones": zones});
        [read(machine.label("pool", if index % 5 < 2 { "spot" } else { "regular" })), read(topology)]
    });
    let rules = (0..NAMESPACES).flat_map(|namespace| {
        let policy = json!({
            "enforcementMode": if namespace % 2 == 0 { "Strict" } else { "BestEffort" }, "policy": {"targetSize": "40%"},
            "podSelector": {}, "nodeSelector": {"matchLabels": {"pool": "spot"}},
        });
        let quota = json!({"min": {"cpu": "2000", "memory": "8Ti"}, "max": {"cpu": "4000"}});
        [custom("PlacementPolicy", namespace, "split", policy), custom("ElasticQuota", namespace, "quota", quota)]
    });
    nodes.chain(rules).collect()
}

fn load() -> LoadReport {
    let reading = |index: usize| {
        let mut shares = Shares::default();
        for (resource, spread) in [(&mut shares.cpu, 37), (&mut shares.memory, 53)] {
            resource.set(Statistic::Average, (index * spread % 60) as f64);
            resource.set(Statistic::Deviation, (index * spread % 11) as f64);
        }
        NodeReading { node: format!("n{index}").into(), at: None, load: NodeLoad::Shares(shares) }
    };
    LoadReport { nodes: (0..NODES).map(reading).collect(), ..LoadReport::default() }
}

/// A ReplicaSet with a pod size of its own, its pods and, with a quorum, their PodGroup.
fn workload(index: usize, replicas: usize, quorum: usize, guaranteed: bool) -> Vec<Object> {
    let (name, namespace) = (format!("app{index}"), index % NAMESPACES);
    let (cpu, memory) = (format!("{}m", 500 + index), format!("{}Mi", 1024 + index));
    let template = pod(&name).namespace(&format!("team{namespace}")).label("app", &name).cpu(&cpu).memory(&memory);
    let template = if guaranteed { template.resource("cpu", &cpu).resource("memory", &memory) } else { template };
    let template = if quorum > 0 { template.label("scheduling.x-k8s.io/pod-group", &name) } else { template };
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "controller": true}]);
    let replica = |number| {
        read(template.clone().with(json!({"metadata": {"name": format!("{name}-{number}"), "ownerReferences": owner}})))
    };
    let replica_set = read(merged(deployment(template.clone(), replicas as u32), json!({"kind": "ReplicaSet"})));
    let group = custom("PodGroup", namespace, &name, json!({"minMember": quorum}));
    [replica_set, group].into_iter().chain((0..replicas).map(replica)).collect()
}
