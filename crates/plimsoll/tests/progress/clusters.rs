//! Small, crowded clusters with priorities, quotas, queues, gangs, locality, budgets and affinity.

use itertools::Itertools;
use plimsoll_testkit::{node, pod};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ops::Range;

const RESOURCES: [&str; 3] = ["cpu", "memory", "example.com/gpu"];
const GPU: usize = 2;
const NAMESPACES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 3] = ["web", "api", "db"];
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Of each of [`RESOURCES`].
type Amounts<T = i64> = [T; 3];

/// The node of each pod that has one, by `namespace/name`.
pub(crate) type Placement = BTreeMap<String, String>;

pub(crate) fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("SCHEDULER_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[derive(Debug)]
pub(crate) struct Pod {
    pub(crate) key: String,
    pub(crate) node: Option<String>,
    /// Its gang's name and quorum.
    pub(crate) gang: Option<(String, usize)>,
    /// Whether its gang requires one zone.
    is_close: bool,
    namespace: &'static str,
    requests: Amounts,
}

struct Quota {
    namespace: &'static str,
    min: Amounts<Option<i64>>,
    max: Amounts<Option<i64>>,
}

pub(crate) struct Cluster {
    pub(crate) objects: Vec<Value>,
    pub(crate) pods: Vec<Pod>,
    pub(crate) dice: Pcg64,
    nodes: BTreeMap<String, Amounts>,
    quotas: Vec<Quota>,
    /// Each namespace's pods name the Queue of its name, which has this ceiling of CPU. Empty if there are quotas instead.
    queues: BTreeMap<&'static str, Option<i64>>,
}

fn zone_of(node: &str) -> &'static str {
    if node.ends_with(['0', '2']) { "east" } else { "west" }
}

fn list(amounts: Amounts<Option<i64>>) -> Value {
    RESOURCES.iter().zip(amounts).filter_map(|(name, amount)| Some((*name, amount?.to_string()))).collect()
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

impl Cluster {
    pub(crate) fn random(seed: u64) -> Self {
        let (objects, pods, nodes, quotas, queues) = Default::default();
        let mut cluster = Self { objects, pods, nodes, quotas, queues, dice: Pcg64::seed_from_u64(seed) };
        (0..cluster.dice.random_range(1..=4)).for_each(|index| cluster.add_node(index));
        if seed % 3 == 2 {
            cluster.add_queues();
        }
        NAMESPACES.into_iter().for_each(|namespace| cluster.add_policies(namespace));
        (0..cluster.dice.random_range(4..=16)).for_each(|index| cluster.add_workload(index));
        cluster.objects.shuffle(&mut cluster.dice);
        cluster
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.dice).unwrap()
    }

    fn add_node(&mut self, index: usize) {
        let (name, room) = (format!("n{index}"), [self.pick(&[3, 4, 8]), self.pick(&[6, 16]), self.pick(&[0, 2])]);
        let sized = RESOURCES.iter().zip(room).fold(node(&name), |node, (name, n)| node.resource(name, &n.to_string()));
        self.objects.push(sized.label(HOST, &name).label(ZONE, zone_of(&name)).into());
        self.nodes.insert(name, room);
    }

    fn add_queues(&mut self) {
        let share = self.nodes.len() as i64;
        for name in NAMESPACES.into_iter().chain(["department"]) {
            let mut some = |chance, most| self.dice.random_bool(chance).then(|| self.dice.random_range(0..=most));
            let (deserved, ceiling) = ([some(0.5, 3 * share), None, some(0.2, 2)], some(0.2, 8 * share));
            let parent = if NAMESPACES.contains(&name) { self.pick(&["", "department"]) } else { "" };
            let spec = json!({
                "parent": parent, "weight": self.pick(&[1, 1, 2, 5]), "priority": self.pick(&[0, 0, 0, 1]),
                "deserved": list(deserved), "capability": list([ceiling, None, None]),
            });
            self.objects.push(object("scheduling.volcano.sh/v1beta1", "Queue", "", name, spec));
            self.queues.insert(name, ceiling);
        }
    }

    fn add_policies(&mut self, namespace: &'static str) {
        let share = self.nodes.len() as i64;
        if self.queues.is_empty() && self.dice.random_bool(0.8) {
            let mut some = |chances: Amounts<f64>, most: Amounts| {
                [0, 1, 2].map(|i| self.dice.random_bool(chances[i]).then(|| self.dice.random_range(0..=most[i])))
            };
            let min = some([0.95, 0.15, 0.4], [4 * share + 2, 12 * share, 2]);
            let max = some([0.3, 0.0, 0.1], [8 * share, 0, 3]);
            let spec = json!({"min": list(min), "max": list(max)});
            self.objects.push(object("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", namespace, "quota", spec));
            self.quotas.push(Quota { namespace, min, max });
        }
        if self.dice.random_bool(0.4) {
            let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": self.pick(&APPS)}}});
            self.objects.push(object("policy/v1", "PodDisruptionBudget", namespace, "budget", spec));
        }
    }

    /// One pod or a gang, which is running or pending as a whole.
    fn add_workload(&mut self, index: usize) {
        let (namespace, size) = (self.pick(&NAMESPACES), self.pick(&[1, 1, 1, 1, 2, 3, 4]));
        let gang = (size > 1).then(|| (format!("gang{index}"), size - self.pick(&[0, 0, 1])));
        let locality = self.pick(&["none", "none", "preferred", "required"]);
        if let Some((name, quorum)) = &gang {
            let mut group =
                object("scheduling.x-k8s.io/v1alpha1", "PodGroup", namespace, name, json!({"minMember": quorum}));
            group["metadata"]["annotations"] = json!({format!("plimsoll.dev/{locality}-topology"): ZONE});
            self.objects.push(group);
        }
        let is_close = gang.is_some() && locality == "required";
        let (first, mut kind, mut manifests) = (self.pods.len(), self.kind_of_pod(), Vec::new());
        let runs = self.dice.random_bool(0.5);
        for member in 0..size {
            if self.dice.random_bool(0.15) {
                kind = self.kind_of_pod();
            }
            let (name, (requests, app, spec)) = (format!("p{index}-{member}"), kind.clone());
            let owner =
                json!({"apiVersion": "batch/v1", "kind": "Job", "name": format!("job{index}"), "controller": true});
            let manifest = pod(&name)
                .namespace(namespace)
                .label("app", app)
                .label("volcano.sh/queue-name", namespace)
                .spec(spec)
                .container(json!({"resources": {"requests": list(requests.map(|n| Some(n).filter(|&n| n > 0)))}}))
                .with(json!({"metadata": {"uid": name, "ownerReferences": [owner]}}));
            manifests.push(match &gang {
                Some((gang, _)) => manifest.label("scheduling.x-k8s.io/pod-group", gang),
                None => manifest,
            });
            let node = runs.then(|| self.node_with_room(requests)).flatten();
            self.pods.push(Pod {
                key: format!("{namespace}/{name}"),
                node,
                gang: gang.clone(),
                is_close,
                namespace,
                requests,
            });
        }
        let is_whole = self.pods[first..].iter().all(|pod| pod.node.is_some())
            && (!is_close || self.pods[first..].iter().filter_map(|pod| pod.node.as_deref().map(zone_of)).all_equal());
        for (pod, manifest) in self.pods[first..].iter_mut().zip(manifests) {
            pod.node.take_if(|_| !is_whole);
            self.objects.push(pod.node.iter().fold(manifest, |manifest, node| manifest.on(node)).into());
        }
    }

    fn kind_of_pod(&mut self) -> (Amounts, &'static str, Value) {
        let requests = [self.pick(&[1, 1, 1, 2, 2, 3]), self.pick(&[1, 1, 2, 4]), self.pick(&[0, 0, 0, 0, 0, 1])];
        let (topology, selector) = (self.pick(&[HOST, ZONE]), json!({"matchLabels": {"app": self.pick(&APPS)}}));
        let term = json!({"topologyKey": topology, "labelSelector": selector, "namespaces": NAMESPACES});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        let mut spec = match self.dice.random_range(0..16) {
            0 => json!({"affinity": {"podAffinity": required}}),
            1 | 2 => json!({"affinity": {"podAntiAffinity": required}}),
            3 => json!({"topologySpreadConstraints": [
                {"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
            ]}),
            4 => json!({"nodeSelector": {ZONE: "east"}}),
            5 => json!({"preemptionPolicy": "Never"}),
            _ => json!({}),
        };
        spec["priority"] = self.pick(&[0, 0, 10, 100]).into();
        (requests, self.pick(&APPS), spec)
    }

    fn node_with_room(&mut self, requests: Amounts) -> Option<String> {
        let has_room = |(name, room): &(&String, &Amounts)| {
            let pods = self.pods.iter().filter(|pod| pod.node.as_ref() == Some(name));
            (0..3).all(|i| pods.clone().map(|pod| pod.requests[i]).sum::<i64>() + requests[i] <= room[i])
        };
        let roomy = self.nodes.iter().filter(has_room).map(|(name, _)| name.clone()).collect_vec();
        roomy.choose(&mut self.dice).cloned()
    }

    /// Checks that no node is overbooked, and that no quota is passed in anything that a pod in `new` asks for.
    /// Running pods may have passed it from the start.
    pub(crate) fn check_limits(&self, placement: &Placement, new: &[&Pod]) -> Result<(), String> {
        for (i, resource) in RESOURCES.iter().enumerate() {
            let used = |counts: &dyn Fn(&Pod, &String) -> bool| -> i64 {
                let counted = |pod: &&Pod| placement.get(&pod.key).is_some_and(|node| counts(pod, node));
                self.pods.iter().filter(counted).map(|pod| pod.requests[i]).sum()
            };
            if let Some((name, _)) = self.nodes.iter().find(|(name, room)| used(&|_, node| node == *name) > room[i]) {
                return Err(format!("{name} has too little {resource}"));
            }
            for (namespace, ceiling) in self.queues.iter().filter(|_| i == 0) {
                let is_over = ceiling.is_some_and(|ceiling| used(&|pod, _| pod.namespace == *namespace) > ceiling);
                if is_over && new.iter().any(|pod| pod.namespace == *namespace) {
                    return Err(format!("{namespace} is over its ceiling"));
                }
            }
            let is_enforced = i == GPU || self.quotas.iter().any(|quota| quota.min[i].or(quota.max[i]).is_some());
            let total_min: i64 = self.quotas.iter().filter_map(|quota| quota.min[i]).sum();
            let total = used(&|pod, _| self.quotas.iter().any(|quota| quota.namespace == pod.namespace));
            for quota in self.quotas.iter().filter(|_| is_enforced) {
                if !new.iter().any(|pod| pod.namespace == quota.namespace && pod.requests[i] > 0) {
                    continue;
                } else if quota.max[i].is_some_and(|max| used(&|pod, _| pod.namespace == quota.namespace) > max) {
                    return Err(format!("{} is over its max of {resource}", quota.namespace));
                } else if total > total_min {
                    return Err(format!("{} takes the quotas over their total min of {resource}", quota.namespace));
                }
            }
        }
        Ok(())
    }

    /// Checks that the gang of each of these pods has its quorum, in one zone if it asks for that.
    pub(crate) fn check_gangs(&self, placement: &Placement, pods: &[&Pod]) -> Result<(), String> {
        for gang @ (name, quorum) in pods.iter().filter_map(|pod| pod.gang.as_ref()) {
            let members = self.pods.iter().filter(|pod| pod.gang.as_ref() == Some(gang));
            if !members
                .clone()
                .filter(|pod| pod.is_close)
                .filter_map(|pod| placement.get(&pod.key))
                .map(|node| zone_of(node))
                .all_equal()
            {
                return Err(format!("{name} is in two zones"));
            }
            let placed = members.filter(|pod| placement.contains_key(&pod.key)).count();
            if placed < *quorum {
                return Err(format!("{name} has {placed} of its {quorum} members"));
            }
        }
        Ok(())
    }

    /// As a file for `plan`.
    pub(crate) fn to_file(&self) -> String {
        self.objects.iter().join("\n")
    }
}
