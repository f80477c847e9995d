//! Just enough of an API server and its controllers to drive the engine through hours of time.

use jiff::Timestamp;
use plimsoll_core::disruption::{Allowance, Budget, Ledger, Share, Spender};
use plimsoll_core::engine::{Action, Engine, Event, Input, WriteFailure};
use plimsoll_core::model::Model;
use plimsoll_core::nodes::{Inventory, NodeAction, NodeInput, Plan, Record, Settings, Survey, taints};
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::Bytes;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::cloud::{BOOT_SECONDS, Pool, Shortage};

pub(crate) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub(crate) const GANG_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const STEP_SECONDS: i64 = 10;

/// What goes wrong with one request to the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Refused,
    RequestLost,
    ReplyLost,
    /// It times out, and takes effect a minute later.
    Late,
    CrashBefore,
    CrashAfter,
    /// The process dies, and the request takes effect a minute later.
    CrashAndLate,
}

pub(crate) fn spec(millicores: i64, mib: i64) -> PodSpec {
    let requests = [(CPU, Quantity::from_millis(millicores)), (MEMORY, Bytes::mib(mib).into())].into_iter().collect();
    let container =
        Container { resources: Requirements { requests, ..Requirements::default() }, ..Container::default() };
    PodSpec { scheduler_name: "plimsoll".into(), priority: Some(0), containers: vec![container], ..PodSpec::default() }
}

pub(crate) fn replica_set(name: &str, replicas: u32, spec: PodSpec) -> Workload {
    let labels: Labels = [("app", name)].into_iter().collect();
    Workload {
        meta: Meta::named(ObjectKey::new("default", name)),
        kind: WorkloadKind::ReplicaSet,
        replicas,
        selector: Selector::of_labels(&labels),
        template: PodTemplate { labels, spec: Arc::new(spec), ..PodTemplate::default() },
        ..Workload::default()
    }
}

pub(crate) struct World {
    pub seconds: i64,
    pub engine: Engine,
    pub pools: Vec<Pool>,
    pub nodes: BTreeMap<Name, Node>,
    pub pods: BTreeMap<ObjectKey, Pod>,
    workloads: BTreeMap<ObjectKey, Workload>,
    others: Vec<Object>,
    settings: Settings,
    allowance: Allowance,
    record: Record,
    ledgers: BTreeMap<Spender, Ledger>,
    created: u32,
    late: Vec<(i64, NodeAction)>,
    pub faults: VecDeque<Fault>,
    /// Stands in for admission webhooks.
    pub on_create: fn(&mut Pod),
    pub refuses_evictions: bool,
    pub unreadable: Vec<Name>,
    /// Happens while the next round is being planned.
    pub meanwhile: Option<fn(&mut World)>,
    /// The time, group and change of each resize that was sent.
    pub resizes: Vec<(i64, Name, i64)>,
    pub evictions: Vec<i64>,
    pub events: Vec<Event>,
    pub rounds: usize,
}

fn profiles() -> Profiles {
    Profiles::new(vec![Profile::packing("plimsoll")])
}

impl World {
    /// A world whose disruption budget is out of the way.
    pub(crate) fn new(pools: impl IntoIterator<Item = Pool>, settings: Settings) -> Self {
        Self::with_budget(
            pools,
            settings,
            Allowance { draining_nodes: Share::Count(100), moves_per_hour: Share::Count(1000) },
        )
    }

    pub(crate) fn with_budget(pools: impl IntoIterator<Item = Pool>, settings: Settings, allowance: Allowance) -> Self {
        let mut world = Self {
            seconds: 1_000_000,
            engine: Engine::new(profiles(), Backoff::default()),
            pools: pools.into_iter().collect(),
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            workloads: BTreeMap::new(),
            others: Vec::new(),
            settings,
            allowance,
            record: Record::default(),
            ledgers: BTreeMap::new(),
            created: 0,
            late: Vec::new(),
            faults: VecDeque::new(),
            on_create: |_| (),
            refuses_evictions: false,
            unreadable: Vec::new(),
            meanwhile: None,
            resizes: Vec::new(),
            evictions: Vec::new(),
            events: Vec::new(),
            rounds: 0,
        };
        world.restart();
        world.run_cloud(0);
        world
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::from_second(self.seconds).unwrap()
    }

    pub(crate) fn tell(&mut self, input: Input) {
        self.engine.handle(self.now(), input);
    }

    /// Starts a new process, which knows only what is stored.
    pub(crate) fn restart(&mut self) {
        self.engine = Engine::new(profiles(), Backoff::default());
        self.engine.scale_nodes(self.settings.clone());
        *self.engine.budget_mut() = Budget::new(self.allowance);
        self.ledgers.iter().for_each(|(spender, ledger)| self.engine.budget_mut().restore(*spender, ledger));
        let nodes = self.nodes.values().cloned().map(Object::from);
        let workloads = self.workloads.values().cloned().map(Object::from);
        let pods = self.pods.values().cloned().map(Object::from);
        let objects: Vec<_> = nodes.chain(workloads).chain(pods).chain(self.others.clone()).collect();
        objects.into_iter().for_each(|object| self.tell(Input::Apply(object)));
        let stored = serde_json::to_string(&self.record).unwrap();
        self.tell(Input::Nodes(NodeInput::Restore(serde_json::from_str(&stored).unwrap())));
    }

    pub(crate) fn apply(&mut self, object: impl Into<Object>) {
        let object = object.into();
        match object.clone() {
            Object::Node(node) => drop(self.nodes.insert(node.name().clone(), node)),
            Object::Pod(pod) => drop(self.pods.insert(pod.key().clone(), pod)),
            Object::Workload(workload) => drop(self.workloads.insert(workload.meta.key.clone(), workload)),
            other => self.others.push(other),
        }
        self.tell(Input::Apply(object));
    }

    pub(crate) fn deploy(&mut self, name: &str, replicas: u32, millicores: i64, mib: i64) {
        self.apply(replica_set(name, replicas, spec(millicores, mib)));
    }

    /// Adds a workload whose pods already run, one on each of these nodes.
    pub(crate) fn running(&mut self, workload: Workload, nodes: &[&str]) {
        for node in nodes {
            let pod = self.new_pod(&workload);
            self.apply(Pod { node: Some((*node).into()), ..pod });
        }
        self.apply(Workload { replicas: nodes.len() as u32, ..workload });
    }

    pub(crate) fn edit_node(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        let mut node = self.nodes[name].clone();
        change(&mut node);
        self.apply(node);
    }

    pub(crate) fn edit_pod(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.pods.get(key).cloned() {
            change(&mut pod);
            self.apply(pod);
        }
    }

    pub(crate) fn sizes(&self) -> Vec<u32> {
        self.pools.iter().map(|pool| pool.group.target_size).collect()
    }

    pub(crate) fn pending(&self) -> usize {
        self.pods.values().filter(|pod| pod.node.is_none()).count()
    }

    pub(crate) fn pods_on(&self, prefix: &str) -> usize {
        self.pods.values().filter(|pod| pod.node.as_ref().is_some_and(|node| node.starts_with(prefix))).count()
    }

    pub(crate) fn tainted(&self) -> usize {
        self.nodes.values().filter(|node| !node.taints.is_empty()).count()
    }

    /// The latest event with this reason.
    pub(crate) fn note(&self, reason: &str) -> &str {
        self.events.iter().rfind(|event| event.reason == reason).map_or("", |event| &event.note)
    }

    fn inventory(&self) -> Inventory {
        let groups = self.pools.iter().map(|pool| pool.group.clone()).collect();
        Inventory { groups, unreadable: self.unreadable.clone(), ..Inventory::default() }
    }

    /// What `plimsoll plan` would make of the world as it is.
    pub(crate) fn plan(&mut self) -> Plan {
        self.run_workloads();
        Survey::new(Model::clone(self.engine.model()), &self.inventory(), self.settings.clone()).plan()
    }

    pub(crate) fn run(&mut self, minutes: i64) {
        (0..minutes * 60 / STEP_SECONDS).for_each(|_| self.step());
    }

    pub(crate) fn step(&mut self) {
        self.seconds += STEP_SECONDS;
        for (_, request) in self.late.extract_if(.., |(due, _)| *due <= self.seconds).collect::<Vec<_>>() {
            let _ = self.execute(&request);
        }
        self.run_cloud(BOOT_SECONDS);
        self.engine.tick(self.now());
        self.settle();
        self.tell(Input::Nodes(NodeInput::Inventory(Arc::new(self.inventory()))));
        self.settle();
    }

    fn settle(&mut self) {
        loop {
            self.run_workloads();
            match self.engine.poll_action() {
                Some(action) => self.act(action),
                None if self.engine.schedule(self.now()).is_none() => return,
                None => {}
            }
        }
    }

    fn run_cloud(&mut self, boot_seconds: i64) {
        self.pools.iter_mut().for_each(|pool| pool.launch(self.seconds + boot_seconds));
        for mut node in self.pools.iter_mut().flat_map(|pool| pool.register(self.seconds)).collect::<Vec<_>>() {
            node.meta.created = (boot_seconds > 0).then(|| self.now());
            self.apply(node);
        }
    }

    fn new_pod(&mut self, workload: &Workload) -> Pod {
        self.created += 1;
        let mut pod = workload.new_pod(format!("{}-{:04}", workload.meta.key.name, self.created));
        (pod.meta.uid, pod.meta.created) = (self.created.to_string().into(), Some(self.now()));
        (self.on_create)(&mut pod);
        pod
    }

    /// Scales in as the ReplicaSet controller does: pending pods first, then the cheapest to delete, then the newest.
    fn run_workloads(&mut self) {
        for workload in self
            .workloads
            .values()
            .filter(|it| matches!(it.kind, WorkloadKind::ReplicaSet | WorkloadKind::Deployment))
            .cloned()
            .collect::<Vec<_>>()
        {
            let mut pods: Vec<_> =
                self.pods.values().filter(|pod| workload.selector.matches(&pod.meta.labels)).collect();
            let cost =
                |pod: &Pod| pod.meta.annotations.get(DELETION_COST).map_or(0, |cost| cost.parse::<i32>().unwrap());
            pods.sort_by_key(|pod| (pod.node.is_none(), -cost(pod)));
            let (count, surplus) =
                (pods.len(), pods.iter().skip(workload.replicas as usize).map(|pod| pod.key().clone()));
            surplus.collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod));
            for _ in count..workload.replicas as usize {
                let pod = self.new_pod(&workload);
                self.apply(pod);
            }
        }
    }

    fn delete_pod(&mut self, key: &ObjectKey) {
        self.pods.remove(key);
        self.tell(Input::Remove(Kind::Pod, key.clone()));
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Bind(binding) => self.edit_pod(binding.pod.key(), |pod| pod.node = Some(binding.node)),
            Action::Preempt { victims, .. } => victims.iter().for_each(|victim| self.delete_pod(victim.key())),
            Action::Event(event) => self.events.push(event),
            Action::SaveLedger(spender, ledger) => drop(self.ledgers.insert(spender, ledger)),
            Action::Nodes(action) => self.act_on_nodes(action),
            _ => {}
        }
    }

    fn act_on_nodes(&mut self, action: NodeAction) {
        match action {
            NodeAction::Plan(survey) => {
                self.rounds += 1;
                if let Some(happen) = self.meanwhile.take() {
                    happen(self);
                    self.seconds += STEP_SECONDS;
                    self.engine.tick(self.now());
                    self.settle();
                }
                self.tell(Input::Nodes(NodeInput::Planned(Some(Box::new(survey.plan())))));
            }
            NodeAction::Save(record) => self.record = record,
            NodeAction::Taint { node, since } => {
                self.edit_node(node.name(), |node| taints::add(&mut node.taints, since))
            }
            NodeAction::Untaint { node, .. } if self.nodes.contains_key(node.name()) => {
                self.edit_node(node.name(), |node| taints::remove(&mut node.taints));
            }
            NodeAction::Evict { .. } if self.refuses_evictions => {
                self.fail(action, WriteFailure::Refused("too many requests".into()))
            }
            NodeAction::Evict { pod, .. } => {
                self.evictions.push(self.seconds);
                self.delete_pod(pod.key());
            }
            NodeAction::SetDeletionCost { pod, cost } => self.edit_pod(pod.key(), |pod| {
                pod.meta.annotations = cost.map(|cost| (DELETION_COST, cost.to_string())).into_iter().collect();
            }),
            NodeAction::Resize { .. } | NodeAction::Delete { .. } => self.request(action),
            _ => {}
        }
    }

    fn request(&mut self, request: NodeAction) {
        use Fault::*;
        if let NodeAction::Resize { group, from, to } = &request {
            self.resizes.push((self.seconds, group.clone(), i64::from(*to) - i64::from(*from)));
        }
        let fault = self.faults.pop_front();
        let outcome = match fault {
            None | Some(ReplyLost | CrashAfter) => self.execute(&request),
            Some(Late | CrashAndLate) => {
                self.late.push((self.seconds + 60, request.clone()));
                Ok(())
            }
            Some(Refused) => Err("try again later"),
            Some(RequestLost | CrashBefore) => Ok(()),
        };
        match (fault, outcome) {
            (Some(CrashBefore | CrashAfter | CrashAndLate), _) => self.restart(),
            (Some(RequestLost | ReplyLost | Late), _) => self.fail(request, WriteFailure::Unknown("timed out".into())),
            (_, Err(why)) => self.fail(request, WriteFailure::Refused(why.into())),
            (_, Ok(())) => {}
        }
    }

    fn fail(&mut self, action: NodeAction, failure: WriteFailure) {
        self.tell(Input::Nodes(NodeInput::Failed(Box::new(action), failure)));
    }

    /// Like externalgrpc, the cloud takes a difference, so a repeated request counts twice.
    fn execute(&mut self, request: &NodeAction) -> Result<(), &'static str> {
        let (NodeAction::Resize { group, .. } | NodeAction::Delete { group, .. }) = request else { unreachable!() };
        let pool = self.pools.iter_mut().find(|pool| pool.group.id == *group).unwrap();
        match request {
            NodeAction::Resize { from, to, .. }
                if pool.shortage == Shortage::Refuses && to.saturating_sub(*from) > pool.stock =>
            {
                return Err("sold out");
            }
            NodeAction::Resize { from, to, .. } => {
                pool.group.target_size = (pool.group.target_size + to).saturating_sub(*from)
            }
            NodeAction::Delete { instance, .. } => {
                let position =
                    pool.group.instances.iter().position(|it| it.id == instance.id).ok_or("no such machine")?;
                pool.group.instances.remove(position);
                pool.group.target_size -= 1;
                let lost: Vec<_> = self.pods.values().filter(|pod| pod.node.as_ref() == Some(&instance.id)).collect();
                assert!(lost.is_empty(), "{} was deleted under {} pods", instance.id, lost.len());
                self.nodes.remove(&instance.id);
                self.tell(Input::Remove(Kind::Node, ObjectKey::global(instance.id.clone())));
            }
            _ => {}
        }
        Ok(())
    }
}
