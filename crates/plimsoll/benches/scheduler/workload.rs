//! The clusters and pods that the benchmarks use.

use plimsoll_testkit::{PodBuilder, deployment, merged, node, pod};
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_pcg::Pcg32;
use serde_json::{Value, json};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Workload {
    /// ReplicaSets of 20, interleaved: spread by default, pinned to spot nodes, spread over zones, one to a host.
    Mixed,
    /// No two pods ask for the same amounts, so no answer can be reused.
    Unique,
}

/// Nodes of twelve shapes in three zones, a quarter of them tainted as spot.
pub(crate) fn nodes(count: usize) -> Vec<Value> {
    let rng = &mut Pcg32::seed_from_u64(1);
    let make = |index: usize| {
        let cores = *[4, 8, 16, 32].choose(rng).unwrap();
        let memory = format!("{}Gi", cores * [2, 4, 8].choose(rng).unwrap());
        let node =
            node(&format!("n{index}")).cpu(&cores.to_string()).memory(&memory).label(ZONE, &format!("z{}", index % 3));
        if index.is_multiple_of(4) { node.label("pool", "spot").taint("spot", "", "NoSchedule") } else { node }.into()
    };
    (0..count).map(make).collect()
}

impl Workload {
    /// Pending pods, after the ReplicaSets that own them.
    pub(crate) fn objects(self, pods: usize) -> Vec<Value> {
        let rng = &mut Pcg32::seed_from_u64(2);
        if let Self::Unique = self {
            let sized = |index: usize| {
                pod(&format!("p{index}"))
                    .cpu(&format!("{}m", 100 + index % 997))
                    .memory(&format!("{}Mi", 128 + index / 7))
            };
            return (0..pods).map(|index| sized(index).into()).collect();
        }
        let templates: Vec<_> = (0..pods / 20).map(|index| template(index, rng)).collect();
        let mut owners: Vec<_> = (0..pods).map(|index| index % templates.len()).collect();
        owners.shuffle(rng);
        let replica = |(index, owner): (usize, usize)| {
            let name = format!("app{owner}");
            let reference =
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
            templates[owner]
                .clone()
                .with(json!({"metadata": {"name": format!("p{index}"), "ownerReferences": [reference]}}))
                .into()
        };
        let sets =
            templates.iter().map(|template| merged(deployment(template.clone(), 0), json!({"kind": "ReplicaSet"})));
        sets.chain(owners.into_iter().enumerate().map(replica)).collect()
    }
}

fn template(index: usize, rng: &mut Pcg32) -> PodBuilder {
    let name = format!("app{index}");
    let own = json!({"matchLabels": {"app": name}});
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "kubernetes.io/hostname", "labelSelector": own}]});
    let constraints = [
        json!({}),
        json!({"nodeSelector": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}),
        json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own}]}),
        json!({"affinity": {"podAntiAffinity": apart}}),
    ];
    let (cpu, memory) =
        (["100m", "250m", "500m", "1000m", "2000m"].choose(rng), ["256Mi", "512Mi", "1024Mi", "4096Mi"].choose(rng));
    pod(&name).label("app", &name).cpu(cpu.unwrap()).memory(memory.unwrap()).spec(constraints[index % 4].clone())
}

/// A running pod as a real Deployment's looks: two containers, probes, environment, volumes. Thirty share a template.
pub(crate) fn running_pod(index: usize, nodes: usize) -> Value {
    let app = format!("service-{}", index / 30);
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": 8080}, "periodSeconds": 10});
    let environment: Vec<_> = (0..10)
        .map(|key| json!({"name": format!("SETTING_{key}"), "value": format!("{app}.internal.example.com:{key}")}))
        .collect();
    let container = |name: &str| {
        json!({
            "name": name, "image": format!("registry.example.com/platform/{app}-{name}:1.42.0"), "env": environment,
            "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"memory": "64Mi"}},
            "readinessProbe": probe("/ready"), "livenessProbe": probe("/live"), "ports": [{"containerPort": 8080}],
            "volumeMounts": [{"name": "config", "mountPath": "/etc/service"}],
        })
    };
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-7d9c6b5f4"), "uid": app, "controller": true});
    let pod = pod(&format!("{app}-7d9c6b5f4-{index:05x}")).on(&format!("n{}", index % nodes));
    let pod = pod
        .label("app.kubernetes.io/name", &app)
        .label("app.kubernetes.io/part-of", "platform")
        .label("pod-template-hash", "7d9c6b5f4");
    let spec = json!({"containers": [container("app"), container("proxy")], "volumes": [{"name": "config", "configMap": {"name": app}}]});
    pod.annotation("prometheus.io/scrape", "true")
        .spec(spec)
        .with(json!({"metadata": {"ownerReferences": [owner]}}))
        .into()
}
