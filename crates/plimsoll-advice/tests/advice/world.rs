//! A cluster and its past, put together object by object.

use std::fmt::Write as _;

use plimsoll_advice::{Inputs, Report, Settings, advise};
use plimsoll_api::manifests;
use plimsoll_core::quantity::Quantity;
use serde_json::{Value, json};

pub(crate) const START: i64 = 1_767_000_000;
pub(crate) const HOURS: i64 = 7 * 24;
pub(crate) const MIB: f64 = (1 << 20) as f64;
/// That of an m6i.2xlarge, which has 8 cores and 32 GiB.
pub(crate) const NODE_A_MONTH: f64 = 0.384 * 730.0;

#[derive(Clone, Default)]
pub(crate) struct World {
    pub(crate) objects: Vec<Value>,
    pub(crate) traces: Vec<String>,
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
}

pub(crate) fn container(name: &str, cpu: &str, memory: &str) -> Value {
    json!({"name": name, "image": "app:1", "resources": {"requests": {"cpu": cpu, "memory": memory}}})
}

pub(crate) fn deployment(name: &str, replicas: u32, containers: &[Value]) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", name, spec)
}

/// A pod of this workload on this node.
pub(crate) fn pod_of(workload: &Value, number: usize, node: &str) -> Value {
    let (name, template) = (workload["metadata"]["name"].as_str().unwrap(), &workload["spec"]["template"]);
    let mut pod = object("v1", "Pod", &format!("{name}-{number}"), template["spec"].clone());
    pod["metadata"]["labels"] = template["metadata"]["labels"].clone();
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": name, "controller": true}]);
    pod["spec"]["nodeName"] = json!(node);
    pod
}

pub(crate) fn hpa(name: &str, min: u32, metrics: Value) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let spec = json!({"scaleTargetRef": target, "minReplicas": min, "maxReplicas": 30, "metrics": metrics});
    object("autoscaling/v2", "HorizontalPodAutoscaler", name, spec)
}

pub(crate) fn cpu_at(percent: u32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

impl World {
    /// Nodes named `n0`, `n1` and so on.
    pub(crate) fn of(nodes: usize) -> Self {
        let node = |number| {
            let name = format!("n{number}");
            let labels = json!({
                "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "topology.kubernetes.io/zone": "us-east-1a",
                "node.kubernetes.io/instance-type": "m6i.2xlarge",
            });
            let size = json!({"cpu": "8", "memory": "30Gi", "pods": "58"});
            let status =
                json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
        };
        Self { objects: (0..nodes).map(node).collect(), traces: Vec::new() }
    }

    pub(crate) fn label_nodes(mut self, key: &str, value: &str) -> Self {
        let nodes = self.objects.iter_mut().filter(|object| object["kind"] == "Node");
        nodes.for_each(|node| node["metadata"]["labels"][key] = json!(value));
        self
    }

    /// Puts the nodes in a pool that buys these families.
    pub(crate) fn in_pool(self, families: &[&str], disruption: Value) -> Self {
        let allowed = json!([{"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": families}]);
        let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
        let spec =
            json!({"template": {"spec": {"nodeClassRef": class, "requirements": allowed}}, "disruption": disruption});
        let pool =
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "main"}, "spec": spec});
        self.label_nodes("karpenter.sh/nodepool", "main").with([pool])
    }

    pub(crate) fn with(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.objects.extend(objects);
        self
    }

    /// A week in hourly steps, from each hour's replicas and one pod's millicores and MiB.
    pub(crate) fn using(mut self, name: &str, container: &str, usage: impl Fn(i64) -> Option<(u32, f64, f64)>) -> Self {
        let mut csv = "timestamp,workload,container,replicas,cpu_cores,memory_bytes\n".to_owned();
        for (hour, (pods, cpu, mib)) in (0..HOURS).filter_map(|hour| Some((hour, usage(hour)?))) {
            let (at, cores, bytes) = (START + 3600 * hour, f64::from(pods) * cpu / 1e3, f64::from(pods) * mib * MIB);
            writeln!(csv, "{at},\"shop/{}\",{container},{pods},{cores},{bytes}", name.replace('"', "\"\"")).unwrap();
        }
        self.traces.push(csv);
        self
    }

    pub(crate) fn steadily(self, name: &str, pods: u32, millicores: f64, mib: f64) -> Self {
        self.using(name, "app", |_| Some((pods, millicores, mib)))
    }

    pub(crate) fn inputs(&self) -> Inputs {
        let (mut inputs, list) =
            (Inputs::default(), json!({"apiVersion": "v1", "kind": "List", "items": self.objects}));
        inputs.documents =
            manifests::read_str("test", &list.to_string(), |object| inputs.objects.push(object)).unwrap();
        self.traces.iter().for_each(|trace| inputs.history.read("trace", trace.as_bytes()).unwrap());
        inputs
    }

    pub(crate) fn advise(&self) -> Advised {
        Advised::of(&self.inputs(), &Settings::default())
    }
}

pub(crate) struct Advised {
    pub(crate) report: Report,
    pub(crate) json: Value,
}

impl Advised {
    /// Also checks what holds of every report.
    pub(crate) fn of(inputs: &Inputs, settings: &Settings) -> Self {
        let report = advise(inputs, settings).unwrap();
        let savings = report.advice.iter().map(|advice| advice.monthly_saving);
        assert!(savings.clone().rev().is_sorted());
        assert!((savings.sum::<f64>() - (report.monthly_cost - report.monthly_cost_after)).abs() < 0.011);
        assert!(report.monthly_cost_after >= 0.0);
        let json = json!(report);
        let parts: f64 =
            ["used", "idle", "unmeasured", "unrequested"].iter().map(|it| json["bill"][it].as_f64().unwrap()).sum();
        assert!((parts - report.monthly_cost).abs() < 0.05, "{parts} of {}", report.monthly_cost);
        Self { report, json }
    }

    /// The first entry about this subject, or null. A bare name is a Deployment's.
    pub(crate) fn on(&self, subject: &str) -> &Value {
        let subject = if subject.contains('/') { subject.to_owned() } else { format!("Deployment/shop/{subject}") };
        self.entries().find(|advice| advice["subject"] == subject).unwrap_or(&Value::Null)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Value> {
        self.json["advice"].as_array().unwrap().iter()
    }

    /// The advised millicores and MiB of the container `app`.
    #[track_caller]
    pub(crate) fn requests(&self, subject: &str) -> [f64; 2] {
        let requests = &self.on(subject)["containers"]["app"]["requests"];
        assert!(requests.is_object(), "{:#}", self.json["advice"]);
        [amount(&requests["cpu"]) * 1e3, amount(&requests["memory"]) / MIB].map(f64::round)
    }

    pub(crate) fn saving(&self, subject: &str) -> f64 {
        self.on(subject)["monthlySaving"].as_f64().unwrap_or(f64::NAN)
    }

    #[track_caller]
    pub(crate) fn file(&self, path: &str) -> Value {
        let (_, text) = self.report.files().find(|(name, _)| name == path).expect(path);
        serde_saphyr::from_str(&text).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_caveat(&self, parts: &[&str]) {
        let caveats = &self.report.caveats;
        assert!(caveats.iter().any(|caveat| parts.iter().all(|part| caveat.contains(part))), "{caveats:#?}");
    }
}

pub(crate) fn amount(quantity: &Value) -> f64 {
    quantity.as_str().unwrap().parse::<Quantity>().unwrap().as_f64()
}
