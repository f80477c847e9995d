//! An engine, with an API server, kubelets and a clock played by the test.

use jiff::{SignedDuration, Timestamp};
use plimsoll_api::config::Config;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_api::load_watcher::Reply;
use plimsoll_core::cluster::{Cluster, SizedPod};
use plimsoll_core::engine::{Action, Binding, Engine, Event, Input, Upkeep};
use plimsoll_core::load::LoadReport;
use plimsoll_core::object::{DELETION_COST_ANNOTATION, Kind, Object, ObjectKey, Phase, Pod};
use plimsoll_core::scheduling::Profiles;
use plimsoll_testkit::{PodBuilder, merged};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const GANG_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const START: i64 = 1_800_000_000;

/// That many seconds after every world's start.
pub(crate) fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(START + seconds).unwrap()
}

/// A pod's key, from `name` or `namespace/name`.
pub(crate) fn key(name: &str) -> ObjectKey {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectKey::new(namespace, name)
}

pub(crate) fn read(object: impl Into<Value>) -> Result<Object, String> {
    let object = object.into();
    let version = object["apiVersion"].as_str().unwrap();
    let resource = RESOURCES.iter().find(|row| object["kind"] == row.name && row.api_versions.contains(&version));
    resource.unwrap().decode(&object.to_string()).map_err(|error| error.to_string())
}

pub(crate) fn sized(pod: impl Into<Value>) -> Arc<SizedPod> {
    SizedPod::new(read(pod).unwrap().try_into().unwrap())
}

/// One profile named `plimsoll`, in a configuration of this version.
pub(crate) fn configure(version: &str, profile: Value) -> Result<Config, String> {
    let profile = merged(json!({"schedulerName": "plimsoll"}), profile);
    let version = format!("kubescheduler.config.k8s.io/{version}");
    let file = json!({"apiVersion": version, "kind": "KubeSchedulerConfiguration", "profiles": [profile]});
    Config::parse(Path::new("scheduler.yaml"), &file.to_string()).map_err(|error| error.to_string())
}

/// The stock profile with one more plugin, which takes the place of its stock rival.
pub(crate) fn stock_with(plugin: &str, args: &Value) -> Result<Config, String> {
    let rival = match plugin {
        "Coscheduling" => "PrioritySort",
        "CapacityScheduling" => "DefaultPreemption",
        _ => "none",
    };
    let plugins = json!({"multiPoint": {"enabled": [{"name": plugin}], "disabled": [{"name": rival}]}});
    configure("v1", json!({"plugins": plugins, "pluginConfig": [{"name": plugin, "args": args}]}))
}

pub(crate) fn custom(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let ObjectKey { namespace, name } = key(name);
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub(crate) fn pod_group(name: &str, spec: Value) -> Value {
    custom("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec)
}

pub(crate) fn quota(namespace: &str, spec: Value) -> Value {
    custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", &format!("{namespace}/quota"), spec)
}

pub(crate) fn policy(name: &str, spec: Value) -> Value {
    custom("placement-policy.scheduling.x-k8s.io/v1alpha1", "PlacementPolicy", name, spec)
}

pub(crate) fn owned_by(pod: PodBuilder, kind: &str, name: &str) -> PodBuilder {
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    pod.with(json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": name, "controller": true}]}}))
}

pub(crate) struct World {
    pub(crate) engine: Engine,
    pub(crate) now: Timestamp,
    /// The pods bound so far, in order.
    pub(crate) bound: Vec<String>,
    /// The pods preempted or evicted so far. They terminate, and stay until the test deletes them.
    pub(crate) evicted: Vec<String>,
    pub(crate) messages: BTreeMap<ObjectKey, String>,
    pub(crate) events: Vec<Event>,
    pub(crate) upkeep: Vec<Upkeep>,
    /// Whether a kubelet starts a pod as soon as it is bound.
    pub(crate) starts_pods: bool,
}

/// With the default profile.
impl Default for World {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl World {
    pub(crate) fn new(config: Config) -> Self {
        let engine = Engine::new(Profiles::new(config.profiles), config.backoff);
        let (bound, evicted, messages, events, upkeep) = Default::default();
        Self { engine, now: time(0), bound, evicted, messages, events, upkeep, starts_pods: true }
    }

    pub(crate) fn with(plugin: &str, args: &Value) -> Self {
        Self::new(stock_with(plugin, args).unwrap())
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.engine.model().cluster()
    }

    pub(crate) fn add(&mut self, object: impl Into<Value>) {
        self.apply(read(object).unwrap());
    }

    pub(crate) fn add_all(&mut self, objects: impl IntoIterator<Item = impl Into<Value>>) {
        objects.into_iter().for_each(|object| self.add(object));
    }

    pub(crate) fn apply(&mut self, object: impl Into<Object>) {
        self.engine.handle(self.now, Input::Apply(object.into()));
    }

    pub(crate) fn change(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let mut pod = self.pod(name);
        change(&mut pod);
        self.apply(pod);
    }

    pub(crate) fn finish(&mut self, name: &str) {
        self.change(name, |pod| pod.status.phase = Phase::Succeeded);
    }

    pub(crate) fn delete(&mut self, name: &str) {
        self.engine.handle(self.now, Input::Remove(Kind::Pod, key(name)));
    }

    pub(crate) fn report(&mut self, report: LoadReport) {
        self.engine.handle(self.now, Input::Load(report));
    }

    /// Reports load-watcher's `metrics` lists by node, for a window that ended this many seconds ago.
    pub(crate) fn watcher_reports<'a>(&mut self, age: i64, nodes: impl IntoIterator<Item = (&'a str, Value)>) {
        let nodes: BTreeMap<_, _> = nodes.into_iter().map(|(name, list)| (name, json!({"metrics": list}))).collect();
        let reply = json!({"window": {"end": self.now.as_second() - age}, "data": {"NodeMetricsMap": nodes}});
        let nodes = serde_json::from_value::<Reply>(reply).unwrap().into_readings();
        self.report(LoadReport { nodes, ..LoadReport::default() });
    }

    pub(crate) fn pod(&self, name: &str) -> Pod {
        Pod::clone(self.cluster().pod(&key(name)).unwrap_or_else(|| panic!("{name} does not exist")))
    }

    pub(crate) fn node_of(&self, name: &str) -> Option<String> {
        self.pod(name).node.map(Into::into)
    }

    /// The names of the bound pods whose names start with `prefix` and that are not terminating.
    pub(crate) fn running(&self, prefix: &str) -> Vec<String> {
        let pods = self.cluster().pods().filter(|(pod, _)| pod.node.is_some() && !pod.is_terminating());
        let mut names: Vec<_> = pods.map(|(pod, _)| name_of(pod)).filter(|name| name.starts_with(prefix)).collect();
        names.sort();
        names
    }

    /// How many running pods are on the nodes whose names start with `prefix`.
    pub(crate) fn count_on(&self, prefix: &str) -> usize {
        self.running("").iter().filter(|name| self.node_of(name).is_some_and(|node| node.starts_with(prefix))).count()
    }

    /// How many pods that are not bound have room set aside for them.
    pub(crate) fn held(&self) -> usize {
        self.cluster().pods().filter(|(pod, seat)| pod.node.is_none() && seat.is_some()).count()
    }

    #[track_caller]
    pub(crate) fn assert_waits(&self, name: &str, why: &str) {
        assert_eq!(self.node_of(name), None, "{name} should wait");
        let message = &self.messages[&key(name)];
        assert!(message.contains(why), "{name} waits with: {message}");
    }

    /// The nodes that pass every filter for a pod that need not exist.
    pub(crate) fn feasible(&self, pod: impl Into<Value>) -> Vec<String> {
        self.engine.model().clone().explain(&sized(pod)).into_iter().map(|scores| scores.node.into()).collect()
    }

    /// One plugin's score for each feasible node.
    pub(crate) fn scores(&self, plugin: &str, pod: impl Into<Value>) -> BTreeMap<String, i32> {
        let explained = self.engine.model().clone().explain(&sized(pod)).into_iter();
        let own = |by_plugin: Vec<(&str, i32)>| by_plugin.iter().find(|(name, _)| *name == plugin).unwrap().1;
        explained.map(|scores| (scores.node.into(), own(scores.by_plugin))).collect()
    }

    /// Lets the engine act until it has nothing more to do at this instant.
    pub(crate) fn settle(&mut self) {
        self.engine.tick(self.now);
        loop {
            while let Some(action) = self.engine.poll_action() {
                self.carry_out(action);
            }
            if self.engine.schedule(self.now).is_none() {
                return;
            }
        }
    }

    /// Lets time pass, waking the engine only when it has asked to be.
    pub(crate) fn pass(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        self.settle();
        while let Some(deadline) = self.engine.next_deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.settle();
        }
        self.now = end;
        self.settle();
    }

    fn carry_out(&mut self, action: Action) {
        let (now, starts) = (self.now, self.starts_pods);
        match action {
            Action::Bind(Binding { pod, node, annotations, .. }) => {
                self.bound.push(name_of(&pod));
                self.change(&name_of(&pod), |pod| {
                    (pod.node, pod.status.bound, pod.meta.annotations) = (Some(node), Some(now), annotations);
                    if starts {
                        (pod.status.phase, pod.status.started) = (Phase::Running, Some(now));
                    }
                });
            }
            Action::Preempt { victims, .. } => victims.iter().for_each(|victim| self.evict(victim, true)),
            Action::MarkUnscheduled { pod, why, nominated } => {
                self.messages.insert(pod.key().clone(), why.message.clone());
                self.change(&name_of(&pod), |pod| {
                    (pod.status.unscheduled, pod.status.nominated_node) = (Some(why.into()), nominated)
                });
            }
            Action::Event(event) => self.events.push(event),
            Action::Upkeep(upkeep) => {
                match &upkeep {
                    Upkeep::Requeue(pod) => self.evict(pod, false),
                    Upkeep::DeletionCost(pod, cost) => self.change(&name_of(pod), |pod| {
                        pod.meta.annotations = pod.meta.annotations.with(DELETION_COST_ANNOTATION, cost.to_string());
                    }),
                    Upkeep::GroupStatus(..) | Upkeep::QuotaUsed(..) => {}
                }
                self.upkeep.push(upkeep);
            }
            _ => {}
        }
    }

    fn evict(&mut self, pod: &Pod, preempted: bool) {
        let now = self.now;
        self.evicted.push(name_of(pod));
        self.change(&name_of(pod), |pod| (pod.meta.deleted, pod.status.preempted) = (Some(now), preempted));
    }
}

fn name_of(pod: &Pod) -> String {
    pod.key().to_string().trim_start_matches("default/").to_owned()
}
