//! An engine with a clock, and an API server that does as it is asked.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::engine::{Action, Engine, Input, WriteFailure};
use plimsoll_core::object::{
    CPU, Container, HOSTNAME_LABEL, Kind, Labels, Meta, Node, Object, ObjectKey, PODS, Pod, PodSpec, Requirements,
    Resources,
};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::{Bytes, Millicores};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct World {
    pub(crate) engine: Engine,
    now: Timestamp,
    /// Whether bindings take effect. If not, they are only recorded.
    pub(crate) binds: bool,
    /// Every action so far.
    pub(crate) actions: Vec<Action>,
    /// The name of the pod in each attempt so far.
    pub(crate) attempts: Vec<String>,
    messages: BTreeMap<String, String>,
}

pub(crate) fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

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
        let engine = Engine::new(Profiles::new(vec![Profile::stock("test")]), Backoff::default());
        let (actions, attempts, messages) = Default::default();
        Self { engine, now: Timestamp::UNIX_EPOCH, binds: true, actions, attempts, messages }
    }

    pub(crate) fn of(nodes: impl IntoIterator<Item = Node>, pods: impl IntoIterator<Item = Pod>) -> Self {
        let mut world = Self::new();
        nodes.into_iter().for_each(|node| world.apply(node));
        pods.into_iter().for_each(|pod| world.apply(pod));
        world
    }

    pub(crate) fn apply(&mut self, object: impl Into<Object>) {
        self.engine.handle(self.now, Input::Apply(object.into()));
    }

    pub(crate) fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        self.engine.handle(self.now, Input::Remove(kind, key.clone()));
    }

    pub(crate) fn fail_write(&mut self, pod: &str, failure: WriteFailure) {
        self.engine.handle(self.now, Input::WriteFailed { pod: key(pod), uid: pod.into(), failure });
    }

    /// Does all that is due now and in each of the next seconds.
    pub(crate) fn run_for(&mut self, seconds: u32) -> &mut Self {
        for second in 0..=seconds {
            self.now += SignedDuration::from_secs(second.min(1).into());
            self.engine.tick(self.now);
            self.carry_out();
            while let Some(attempt) = self.engine.schedule(self.now) {
                self.attempts.push(attempt.pod.key().name.to_string());
                self.carry_out();
            }
        }
        self
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.engine.poll_action() {
            match &action {
                Action::Bind(binding) if self.binds => self.apply(Pod::clone(&binding.pod).on(&binding.node)),
                Action::MarkUnscheduled { pod, why, .. } => {
                    drop(self.messages.insert(pod.key().name.to_string(), why.message.clone()))
                }
                _ => {}
            }
            self.actions.push(action);
        }
    }

    pub(crate) fn node_of(&self, pod: &str) -> Option<&str> {
        self.engine.model().cluster().pod(&key(pod))?.node.as_deref()
    }

    /// What the pod was last told.
    pub(crate) fn message(&self, pod: &str) -> &str {
        self.messages.get(pod).map_or("", String::as_str)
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
