//! A made-up company on Karpenter, for `--demo`, the tests and the benchmark. It shows what advice looks like, and is no
//! evidence of what a real company would save.

use std::f64::consts::TAU;
use std::io::{self, Write};

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_api::manifests;
use plimsoll_sim::trace::history::Sample;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

use crate::{Error, Inputs};

/// Monday 5 January 2026, at 15:00 UTC.
const END: i64 = 1_767_625_200;
const STEP: i64 = 300;
const STEPS_A_DAY: usize = 288;
const MIB: f64 = (1 << 20) as f64;
/// An instance type, with its cores, and what it has for pods in millicores and MiB.
const MACHINE: (&str, u32, [u32; 2]) = ("m6i.2xlarge", 8, [7910, 29_317]);
const PROXY: [u32; 2] = [100, 128];

#[derive(Clone, Copy, PartialEq)]
enum Story {
    Plain,
    Meshed,
    /// An HPA at this percentage of its CPU.
    Scaled(u32),
    /// An HPA that never leaves its floor.
    Floored,
    /// Guaranteed, with a heap of this many MiB.
    Java(u32),
    Stateful,
    Canary,
    Nightly,
    Starved,
    WeeklyPeak,
    Pinned,
    Daemon,
}

/// A namespace and name, replicas, a pod's request and its usual use in millicores and MiB, and what is special.
#[derive(Clone, Copy)]
struct Row(&'static str, u32, [u32; 2], [u32; 2], Story);

const TEAM: [Row; 20] = [
    Row("web/frontend", 12, [1000, 1024], [580, 420], Story::Scaled(60)),
    Row("web/api", 10, [1500, 3072], [730, 900], Story::Scaled(50)),
    Row("web/sessions", 3, [1000, 8192], [240, 6100], Story::Stateful),
    Row("web/previews", 8, [1000, 2048], [90, 330], Story::Floored),
    Row("web/images", 3, [200, 256], [400, 380], Story::Starved),
    Row("web/signup", 4, [500, 1024], [210, 520], Story::Canary),
    Row("orders/basket", 6, [1000, 2048], [520, 1250], Story::Meshed),
    Row("orders/fulfilment", 4, [2000, 6144], [640, 3900], Story::Java(4096)),
    Row("orders/shipping", 4, [1000, 2048], [660, 1500], Story::Meshed),
    Row("orders/returns", 2, [1000, 4096], [150, 1700], Story::Java(2048)),
    Row("orders/sequencer", 1, [500, 1024], [300, 760], Story::Pinned),
    Row("search/query", 6, [2000, 8192], [1350, 6300], Story::Plain),
    Row("search/ranker", 5, [4000, 12_288], [780, 2600], Story::Plain),
    Row("search/crawler", 4, [1000, 2048], [690, 1550], Story::Plain),
    Row("analytics/collector", 4, [1500, 3072], [1020, 2300], Story::Plain),
    Row("analytics/rollup", 2, [1000, 8192], [330, 1100], Story::WeeklyPeak),
    Row("analytics/backfill", 1, [2000, 4096], [1100, 1500], Story::Nightly),
    Row("tools/docs", 2, [500, 1024], [60, 190], Story::Plain),
    Row("tools/old-dashboard", 2, [1000, 2048], [2, 110], Story::Plain),
    Row("tools/builds", 3, [2000, 4096], [1400, 3100], Story::Plain),
];
const DAEMONS: [Row; 2] = [
    Row("kube-system/kube-proxy", 0, [100, 128], [8, 45], Story::Daemon),
    Row("logging/shipper", 0, [250, 512], [70, 160], Story::Daemon),
];

/// The company.
#[derive(Clone, Copy, Debug)]
pub struct Company {
    /// Seeds its load.
    pub seed: u64,
    /// How many times it has its twenty workloads, each time in other namespaces.
    pub divisions: usize,
    /// The length of its history.
    pub days: usize,
    /// When that ends, in Unix seconds.
    pub end: i64,
}

impl Default for Company {
    fn default() -> Self {
        Self { seed: 1, divisions: 1, days: 14, end: END }
    }
}

struct Service {
    row: &'static Row,
    namespace: String,
    name: &'static str,
    /// The number of each pod's node.
    seats: Vec<usize>,
    /// That of the history.
    end: i64,
}

impl Company {
    /// All that advice needs.
    pub fn inputs(&self) -> Result<Inputs, Error> {
        let mut inputs = Inputs { synthetic: true, ..Inputs::default() };
        inputs.documents = manifests::read_str("the demo", &self.manifests(), |object| inputs.objects.push(object))?;
        self.each_sample(|workload, container, sample| inputs.history.add(workload, container, sample));
        Ok(inputs)
    }

    /// Its cluster, as a List in JSON.
    pub fn manifests(&self) -> String {
        let (services, nodes) = self.layout();
        let objects =
            [pool()].into_iter().chain((0..nodes).map(node)).chain(services.iter().flat_map(Service::objects));
        format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}\n]}}\n", objects.format(",\n"))
    }

    /// Its history, as a trace.
    pub fn write_usage(&self, out: &mut impl Write) -> io::Result<()> {
        let mut outcome = writeln!(out, "timestamp,workload,container,replicas,cpu_cores,memory_bytes");
        self.each_sample(|workload, container, Sample { at, replicas, cpu, memory, .. }| {
            if outcome.is_ok() {
                outcome = writeln!(out, "{at},{workload},{container},{},{cpu:.4},{memory:.0}", replicas.unwrap_or(0));
            }
        });
        outcome
    }

    /// Each pod goes to the first of its division's nodes that has room and the fewest of its siblings.
    fn layout(&self) -> (Vec<Service>, usize) {
        let (mut services, mut nodes) = (Vec::new(), 0);
        let room = [0, 1].map(|it| MACHINE.2[it] - DAEMONS.iter().map(|daemon| daemon.2[it]).sum::<u32>());
        for division in 0..self.divisions {
            let mut free = Vec::<[u32; 2]>::new();
            for row in TEAM.iter().sorted_by_key(|row| std::cmp::Reverse(row.2)) {
                let mut service = Service::new(row, division, self.end);
                let size = [0, 1].map(|it| row.2[it] + PROXY[it] * u32::from(row.4 == Story::Meshed));
                for _ in (0..row.1).filter(|_| row.4 != Story::Nightly) {
                    let fits = |node: &usize| row.4 != Story::Pinned && (0..2).all(|it| free[*node][it] >= size[it]);
                    let siblings = |node: &usize| service.seats.iter().filter(|seat| **seat == nodes + node).count();
                    let node = (0..free.len()).filter(fits).min_by_key(siblings).unwrap_or(free.len());
                    free.resize(free.len().max(node + 1), room);
                    free[node] = [0, 1].map(|it| if row.4 == Story::Pinned { 0 } else { free[node][it] - size[it] });
                    service.seats.push(nodes + node);
                }
                services.push(service);
            }
            nodes += free.len();
        }
        services.extend(
            DAEMONS.iter().map(|row| Service { seats: (0..nodes).collect(), ..Service::new(row, 0, self.end) }),
        );
        (services, nodes)
    }

    fn each_sample(&self, mut visit: impl FnMut(&str, &str, Sample)) {
        let (mut rng, steps) = (Pcg64Mcg::seed_from_u64(self.seed), self.days * STEPS_A_DAY);
        for service in self.layout().0 {
            let (Row(_, _, request, usual, story), name) =
                (service.row, format!("{}/{}", service.namespace, service.name));
            let (swing, size) = (rng.random_range(0.1..0.3), rng.random_range(0.92..1.0));
            let mut drift = 0.0;
            for step in 0..steps {
                let ago = steps - step;
                drift = 0.9 * drift + rng.random_range(-0.02..0.02);
                let load =
                    (1.0 + swing * (TAU * ago as f64 / STEPS_A_DAY as f64).cos()) / (1.0 + swing) * (1.0 + drift);
                let (mut pods, mut cpu) = (service.seats.len() as f64, f64::from(usual[0]) * load);
                let mut memory = f64::from(usual[1]) * size * (0.9 + 0.1 * load);
                match story {
                    Story::Scaled(percent) => {
                        let needed = (pods * cpu * 100.0 / f64::from(request[0] * percent)).ceil().max(2.0);
                        (pods, cpu) = (needed, cpu * pods / needed);
                    }
                    Story::Nightly => pods = f64::from(ago % STEPS_A_DAY / 12 == 12),
                    Story::Starved => (cpu, memory) = (cpu.min(300.0), 250.0 + 130.0 * (step % 50) as f64 / 49.0),
                    Story::WeeklyPeak if ago % (7 * STEPS_A_DAY) / 6 == 100 => memory *= 4.5,
                    _ => {}
                }
                let sample = |millicores: f64, mib: f64| Sample {
                    at: self.end - STEP * ago as i64,
                    cpu: (pods * millicores / 1e3) as f32,
                    memory: (pods * mib * MIB) as f32,
                    max_cpu: (pods.min(1.0) * millicores / 1e3) as f32,
                    max_memory: (pods.min(1.0) * mib * MIB) as f32,
                    replicas: Some(pods as u16),
                    ..Sample::default()
                };
                visit(&name, "app", sample(cpu, memory));
                if *story == Story::Meshed {
                    visit(&name, "istio-proxy", sample(22.0 * load, 48.0 + 4.0 * load));
                }
            }
        }
    }
}

fn resources([millicores, mib]: [u32; 2]) -> Value {
    json!({"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi")})
}

fn node_name(number: usize) -> String {
    format!("ip-10-{}-{}-17.ec2.internal", number / 200, number % 200 + 10)
}

fn node(number: usize) -> Value {
    let (name, (instance_type, cores, room)) = (node_name(number), MACHINE);
    let labels = json!({
        "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": format!("us-east-1{}", ["a", "b", "c"][number % 3]),
        "node.kubernetes.io/instance-type": instance_type,
        "karpenter.sh/nodepool": "general", "karpenter.sh/capacity-type": "on-demand",
    });
    let [mut capacity, mut allocatable] = [[1000 * cores, room[1] + 993], room].map(resources);
    (capacity["pods"], allocatable["pods"]) = (json!("58"), json!("58"));
    let status =
        json!({"capacity": capacity, "allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

fn pool() -> Value {
    let allow = |key: &str, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
    let requirements = [
        allow("karpenter.k8s.aws/instance-family", &["m6i"]),
        allow("karpenter.sh/capacity-type", &["on-demand"]),
        allow("kubernetes.io/arch", &["amd64"]),
    ];
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "general"}, "spec": {
        "template": {"spec": {"nodeClassRef": class, "requirements": requirements}},
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10m"},
    }})
}

impl Service {
    fn new(row: &'static Row, division: usize, end: i64) -> Self {
        let (namespace, name) = row.0.split_once('/').unwrap_or_default();
        let namespace = if division == 0 { namespace.to_owned() } else { format!("{namespace}-{division}") };
        Self { row, namespace, name, seats: Vec::new(), end }
    }

    fn object(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn template(&self) -> Value {
        let Row(key, _, request, _, story) = *self.row;
        let limits = match story {
            Story::Java(_) => resources(request),
            Story::Starved => resources([300, 384]),
            _ => json!({"memory": resources(request)["memory"]}),
        };
        let size = json!({"requests": resources(request), "limits": limits});
        let mut container = json!({"name": "app", "image": format!("example.com/{key}:1"), "resources": size});
        if let Story::Java(heap) = story {
            container["env"] = json!([{"name": "JAVA_TOOL_OPTIONS", "value": format!("-Xmx{heap}m")}]);
        }
        let restart = if story == Story::Nightly { "Never" } else { "Always" };
        json!({"metadata": {"labels": {"app": self.name}}, "spec": {"containers": [container], "restartPolicy": restart}})
    }

    fn objects(&self) -> Vec<Value> {
        let (Row(_, replicas, .., story), template) = (*self.row, self.template());
        let selector = json!({"matchLabels": {"app": self.name}});
        let spec = json!({"replicas": replicas, "selector": selector, "template": template});
        let workload = match story {
            Story::Stateful => self.object("apps/v1", "StatefulSet", spec),
            Story::Canary => self.object("argoproj.io/v1alpha1", "Rollout", spec),
            Story::Daemon => self.object("apps/v1", "DaemonSet", json!({"selector": selector, "template": template})),
            Story::Nightly => self.object(
                "batch/v1",
                "CronJob",
                json!({"schedule": "0 2 * * *", "jobTemplate": {"spec": {"template": template}}}),
            ),
            _ => self.object("apps/v1", "Deployment", spec),
        };
        let owner = json!({"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": self.name});
        let scaler = |min: u32, percent: u32| {
            let target = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}});
            let metrics = json!([{"type": "Resource", "resource": target}]);
            let spec = json!({"scaleTargetRef": owner, "minReplicas": min, "maxReplicas": 40, "metrics": metrics});
            self.object("autoscaling/v2", "HorizontalPodAutoscaler", spec)
        };
        let companion = match story {
            Story::Scaled(percent) => Some(scaler(2, percent)),
            Story::Floored => Some(scaler(replicas, 70)),
            Story::Pinned => {
                Some(self.object("policy/v1", "PodDisruptionBudget", json!({"selector": selector, "minAvailable": 1})))
            }
            _ => None,
        };
        let pods = self.seats.iter().enumerate().map(|(number, node)| self.pod(number, *node, &owner));
        [workload.clone()].into_iter().chain(companion).chain(pods).collect()
    }

    fn pod(&self, number: usize, node: usize, owner: &Value) -> Value {
        let mut pod = self.object("v1", "Pod", self.template()["spec"].take());
        pod["metadata"]["name"] = json!(format!("{}-{number}", self.name));
        pod["metadata"]["labels"] = json!({"app": self.name});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["ownerReferences"][0]["controller"] = json!(true);
        (pod["spec"]["nodeName"], pod["status"]) = (json!(node_name(node)), json!({"phase": "Running"}));
        if let Some(containers) = pod["spec"]["containers"].as_array_mut().filter(|_| self.row.4 == Story::Meshed) {
            let size = json!({"requests": resources(PROXY), "limits": resources([2000, 1024])});
            containers.push(json!({"name": "istio-proxy", "image": "istio/proxyv2:1", "resources": size}));
        }
        if self.row.4 == Story::Starved {
            let kill = json!({"reason": "OOMKilled", "finishedAt": Timestamp::from_second(self.end - 3600).ok()});
            pod["status"]["containerStatuses"] =
                json!([{"name": "app", "restartCount": 80, "lastState": {"terminated": kill}}]);
        }
        pod
    }
}
