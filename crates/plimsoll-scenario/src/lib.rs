//! The one harness for tests that drive an [`Engine`] through time, with no I/O.
//!
//! A [`Scenario`] plays the API server, the kubelets and the ReplicaSet controller. A suite that needs more, such as a
//! cloud or usage, wraps it: it takes each action from [`Scenario::poll`], and hands back those that it has no use for.

mod controllers;
mod writes;

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::disruption::{Ledger, Spender};
use plimsoll_core::engine::{Action, ClaimWrite, Engine, Event, Input};
use plimsoll_core::object::{Kind, Name, Node, Object, ObjectKey, Pod, Workload, WorkloadKind};
use std::collections::BTreeMap;

/// What becomes of a pod that is evicted or preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It is gone at once.
    Immediate,
    /// It terminates until the test deletes it.
    Lingering,
}

/// An engine, the objects that the API server holds, and a record of what has happened.
pub struct Scenario {
    /// The present process.
    pub engine: Engine,
    /// The clock.
    pub now: Timestamp,
    /// The stored nodes.
    pub nodes: BTreeMap<Name, Node>,
    /// The stored pods.
    pub pods: BTreeMap<ObjectKey, Pod>,
    workloads: BTreeMap<(WorkloadKind, ObjectKey), Workload>,
    others: Vec<Object>,
    ledgers: BTreeMap<Spender, Ledger>,
    new_engine: Box<dyn Fn() -> Engine>,
    created: u32,

    /// Whether bindings take effect. If not, they are only recorded.
    pub binds: bool,
    /// The same for writes to resource claims.
    pub writes_claims: bool,
    /// Whether a pod is running and ready as soon as it is bound.
    pub starts_pods: bool,
    /// Whether ReplicaSets, and Deployments that have none, keep their number of pods.
    pub keeps_replicas: bool,
    /// See [`Departure`].
    pub departure: Departure,
    /// Plays the admission webhooks.
    pub on_create: fn(&mut Pod),

    /// The actions that were carried out.
    pub actions: Vec<Action>,
    /// The writes to resource claims that were asked for.
    pub claim_writes: Vec<ClaimWrite>,
    /// The pod of each attempt, by [`name_of`].
    pub attempts: Vec<String>,
    /// The pods that were bound, in order.
    pub bound: Vec<String>,
    /// The pods that were preempted or evicted, in order.
    pub evicted: Vec<String>,
    /// Every event.
    pub events: Vec<Event>,
    /// What each pod that found no node was last told.
    pub messages: BTreeMap<ObjectKey, String>,
}

/// A key, from `namespace/name` or from a name in `default`.
pub fn key(name: &str) -> ObjectKey {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectKey::new(namespace, name)
}

/// The reverse of [`key`].
pub fn name_of(pod: &Pod) -> String {
    pod.key().to_string().trim_start_matches("default/").to_owned()
}

impl Scenario {
    /// An empty cluster. Each process gets its engine from `new_engine`.
    pub fn new(now: Timestamp, new_engine: impl Fn() -> Engine + 'static) -> Self {
        let (nodes, pods, workloads, others, ledgers) = Default::default();
        let (actions, attempts, bound, evicted, events, messages) = Default::default();
        Self {
            engine: new_engine(),
            now,
            nodes,
            pods,
            workloads,
            others,
            ledgers,
            new_engine: Box::new(new_engine),
            created: 0,
            binds: true,
            writes_claims: true,
            starts_pods: true,
            keeps_replicas: false,
            departure: Departure::Immediate,
            on_create: |_| (),
            actions,
            claim_writes: Vec::new(),
            attempts,
            bound,
            evicted,
            events,
            messages,
        }
    }

    /// Starts a new process, which knows only what is stored.
    pub fn restart(&mut self) {
        self.engine = (self.new_engine)();
        self.ledgers.iter().for_each(|(spender, ledger)| self.engine.budget_mut().restore(*spender, ledger));
        self.objects().into_iter().for_each(|object| self.tell(Input::Apply(object)));
    }

    /// All that is stored.
    pub fn objects(&self) -> Vec<Object> {
        let nodes = self.nodes.values().cloned().map(Object::from);
        let workloads = self.workloads.values().cloned().map(Object::from);
        nodes.chain(workloads).chain(self.pods.values().cloned().map(Object::from)).chain(self.others.clone()).collect()
    }

    /// The engine's view.
    pub fn cluster(&self) -> &Cluster {
        self.engine.model().cluster()
    }

    /// Passes something on to the engine, and stores nothing.
    pub fn tell(&mut self, input: Input) {
        self.engine.handle(self.now, input);
    }

    /// Stores an object.
    pub fn apply(&mut self, object: impl Into<Object>) {
        let object = object.into();
        self.unstore(object.kind(), &object.meta().key);
        match object.clone() {
            Object::Node(node) => drop(self.nodes.insert(node.name().clone(), node)),
            Object::Pod(pod) => drop(self.pods.insert(pod.key().clone(), pod)),
            Object::Workload(it) => drop(self.workloads.insert((it.kind, it.meta.key.clone()), it)),
            other => self.others.push(other),
        }
        self.tell(Input::Apply(object));
    }

    /// Deletes an object at once.
    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        self.unstore(kind, key);
        self.tell(Input::Remove(kind, key.clone()));
    }

    fn unstore(&mut self, kind: Kind, key: &ObjectKey) {
        match kind {
            Kind::Node => drop(self.nodes.remove(&key.name)),
            Kind::Pod => drop(self.pods.remove(key)),
            Kind::Workload(kind) => drop(self.workloads.remove(&(kind, key.clone()))),
            _ => self.others.retain(|other| (other.kind(), &other.meta().key) != (kind, key)),
        }
    }

    /// Changes a node, if it is still there.
    pub fn edit_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        if let Some(mut node) = self.nodes.get(name).cloned() {
            change(&mut node);
            self.apply(node);
        }
    }

    /// Changes a pod, if it is still there.
    pub fn edit_pod(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.pods.get(key).cloned() {
            change(&mut pod);
            self.apply(pod);
        }
    }

    /// How many pods that are not bound have room set aside for them.
    pub fn held(&self) -> usize {
        self.cluster().pods().filter(|(pod, seat)| pod.node.is_none() && seat.is_some()).count()
    }

    /// The note of the latest event with this reason.
    pub fn note(&self, reason: &str) -> &str {
        self.events.iter().rfind(|event| event.reason == reason).map_or("", |event| &event.note)
    }

    /// Lets the controllers and the scheduler work until there is an action; `None` if nothing is left to do now.
    pub fn poll(&mut self) -> Option<Action> {
        loop {
            self.keep_replicas();
            if let Some(action) = self.engine.poll_action() {
                return Some(action);
            } else if let Some(write) = self.engine.poll_claim_write() {
                self.write_claim(write);
            } else if let Some(action) = self.engine.poll_surge() {
                self.surge(action);
            } else {
                let attempt = self.engine.schedule(self.now)?;
                self.attempts.push(name_of(&attempt.pod));
            }
        }
    }

    /// Acts on the deadlines that have passed.
    pub fn tick(&mut self) {
        self.engine.tick(self.now);
    }

    /// Does all that is due now.
    pub fn settle(&mut self) {
        self.tick();
        while let Some(action) = self.poll() {
            self.carry_out(action);
        }
    }

    /// Lets seconds pass, waking the engine only when it has asked to be.
    pub fn pass(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        self.settle();
        while let Some(deadline) = self.engine.next_deadline().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.settle();
        }
        self.now = end;
        self.settle();
    }
}
