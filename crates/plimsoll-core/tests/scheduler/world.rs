//! Pods and nodes for the scheduler alone, with the stock profile.

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::engine::{Action, Engine, Input, WriteFailure};
use plimsoll_core::object::{
    CPU, Container, HOSTNAME_LABEL, Labels, Meta, Node, ObjectKey, PODS, Pod, PodSpec, Requirements, Resources,
};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
pub(crate) use plimsoll_scenario::key;
use plimsoll_scenario::{Departure, Scenario};
use std::sync::Arc;

#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct World(Scenario);

pub(crate) fn node(name: &str, cores: i64) -> Node {
    Node {
        meta: Meta { labels: Labels::from_iter([(HOSTNAME_LABEL, name)]), ..Meta::named(ObjectKey::global(name)) },
        allocatable: Resources::new(Millicores(1000 * cores), Bytes::gib(64)).with(PODS, 110),
        ..Node::default()
    }
}

/// A pod labelled `app: <its name, without digits>`.
pub(crate) fn pod(name: &str, cores: i64) -> Pod {
    let requests = [(CPU, Quantity::from_units(cores))].into_iter().collect();
    let container =
        Container { resources: Requirements { requests, ..Requirements::default() }, ..Container::default() };
    let labels = Labels::from_iter([("app", name.trim_end_matches(|c: char| c.is_ascii_digit()))]);
    Pod {
        meta: Meta { labels, uid: name.into(), ..Meta::named(key(name)) },
        spec: Arc::new(PodSpec { scheduler_name: "test".into(), containers: vec![container], ..PodSpec::default() }),
        ..Pod::default()
    }
}

/// Ways to vary a pod.
pub(crate) trait Varied: Sized {
    fn with(self, change: impl FnOnce(&mut PodSpec)) -> Self;
    fn on(self, node: &str) -> Self;

    fn at_priority(self, priority: i32) -> Self {
        self.with(|spec| spec.priority = Some(priority))
    }
}

impl Varied for Pod {
    fn with(mut self, change: impl FnOnce(&mut PodSpec)) -> Self {
        change(Arc::make_mut(&mut self.spec));
        self
    }

    fn on(self, node: &str) -> Self {
        Self { node: Some(node.into()), ..self }
    }
}

impl World {
    pub(crate) fn new() -> Self {
        let engine = || Engine::new(Profiles::new(vec![Profile::stock("test")]), Backoff::default());
        let mut scenario = Scenario::new(Timestamp::UNIX_EPOCH, engine);
        (scenario.departure, scenario.starts_pods) = (Departure::Lingering, false);
        Self(scenario)
    }

    pub(crate) fn of(nodes: impl IntoIterator<Item = Node>, pods: impl IntoIterator<Item = Pod>) -> Self {
        let mut world = Self::new();
        nodes.into_iter().for_each(|node| world.apply(node));
        pods.into_iter().for_each(|pod| world.apply(pod));
        world
    }

    pub(crate) fn fail_write(&mut self, pod: &str, failure: WriteFailure) {
        self.tell(Input::WriteFailed { pod: key(pod), uid: pod.into(), failure });
    }

    pub(crate) fn run_for(&mut self, seconds: u32) -> &mut Self {
        self.pass(seconds.into());
        self
    }

    pub(crate) fn node_of(&self, pod: &str) -> Option<&str> {
        self.engine.model().cluster().pod(&key(pod))?.node.as_deref()
    }

    /// What the pod was last told.
    pub(crate) fn message(&self, pod: &str) -> &str {
        self.messages.get(&key(pod)).map_or("", String::as_str)
    }

    pub(crate) fn pending(&self) -> Vec<Arc<SizedPod>> {
        self.engine.model().cluster().pods().filter(|(_, seat)| seat.is_none()).map(|(pod, _)| pod.clone()).collect()
    }

    /// Each binding that was sent, as `pod>node`.
    pub(crate) fn bindings(&self) -> Vec<String> {
        let bindings = self
            .actions
            .iter()
            .filter_map(|action| if let Action::Bind(binding) = action { Some(binding) } else { None });
        bindings.map(|binding| format!("{}>{}", binding.pod.key().name, binding.node)).collect()
    }

    /// The names of all victims so far, sorted.
    pub(crate) fn victims(&self) -> Vec<&str> {
        let victims = self
            .actions
            .iter()
            .flat_map(|action| if let Action::Preempt { victims, .. } = action { &victims[..] } else { &[] });
        victims.map(|victim| victim.key().name.as_str()).sorted().collect()
    }
}
