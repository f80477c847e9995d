//! Scenarios that start from manifests and configuration files.

use jiff::Timestamp;
use plimsoll_api::config::Config;
use plimsoll_api::kinds::RESOURCES;
use plimsoll_api::load_watcher::Reply;
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::engine::{Action, Engine, Input, Upkeep};
use plimsoll_core::load::LoadReport;
use plimsoll_core::object::{Kind, Object, ObjectKey, Phase, Pod};
use plimsoll_core::scheduling::Profiles;
pub(crate) use plimsoll_scenario::key;
use plimsoll_scenario::{Departure, Scenario, name_of};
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

/// Evicted pods terminate, and stay until the test deletes them.
#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct World(Scenario);

/// With the default profile.
impl Default for World {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl World {
    pub(crate) fn new(config: Config) -> Self {
        let mut scenario =
            Scenario::new(time(0), move || Engine::new(Profiles::new(config.profiles.clone()), config.backoff));
        scenario.departure = Departure::Lingering;
        Self(scenario)
    }

    pub(crate) fn with(plugin: &str, args: &Value) -> Self {
        Self::new(stock_with(plugin, args).unwrap())
    }

    pub(crate) fn add(&mut self, object: impl Into<Value>) {
        self.apply(read(object).unwrap());
    }

    pub(crate) fn add_all(&mut self, objects: impl IntoIterator<Item = impl Into<Value>>) {
        objects.into_iter().for_each(|object| self.add(object));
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
        self.remove(Kind::Pod, &key(name));
    }

    pub(crate) fn report(&mut self, report: LoadReport) {
        self.tell(Input::Load(report));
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

    /// The statuses and other upkeep written so far.
    pub(crate) fn upkeep(&self) -> Vec<&Upkeep> {
        self.actions.iter().filter_map(|action| if let Action::Upkeep(it) = action { Some(it) } else { None }).collect()
    }
}
