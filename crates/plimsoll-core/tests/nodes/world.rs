//! A scenario with a cloud, to drive node scaling through hours of time.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::disruption::{Allowance, Budget, Share};
use plimsoll_core::engine::{Action, Engine, Input, WriteFailure};
use plimsoll_core::nodes::{Inventory, NodeAction, NodeInput, Plan, Record, Settings};
use plimsoll_core::object::*;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use plimsoll_core::units::Bytes;
use plimsoll_scenario::Scenario;
use std::collections::VecDeque;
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

#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct World {
    #[deref]
    #[deref_mut]
    scenario: Scenario,
    pub pools: Vec<Pool>,
    pub settings: Settings,
    record: Record,
    late: Vec<(i64, NodeAction)>,
    pub faults: VecDeque<Fault>,
    pub refuses_evictions: bool,
    pub unreadable: Vec<Name>,
    /// Happens while the next round is being planned.
    pub meanwhile: Option<fn(&mut World)>,
    /// The time, group and change of each resize that was sent.
    pub resizes: Vec<(i64, Name, i64)>,
    pub evictions: Vec<i64>,
    pub rounds: usize,
}

pub(crate) fn engine() -> Engine {
    Engine::new(Profiles::new(vec![Profile::packing("plimsoll")]), Backoff::default())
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
        let configured = settings.clone();
        let mut scenario = Scenario::new(Timestamp::from_second(1_000_000).unwrap(), move || {
            let mut engine = engine();
            engine.scale_nodes(configured.clone());
            *engine.budget_mut() = Budget::new(allowance);
            engine
        });
        (scenario.keeps_replicas, scenario.starts_pods) = (true, false);
        let mut world = Self {
            scenario,
            pools: pools.into_iter().collect(),
            settings,
            record: Record::default(),
            late: Vec::new(),
            faults: VecDeque::new(),
            refuses_evictions: false,
            unreadable: Vec::new(),
            meanwhile: None,
            resizes: Vec::new(),
            evictions: Vec::new(),
            rounds: 0,
        };
        world.restart();
        world.run_cloud(0);
        world
    }

    pub(crate) fn seconds(&self) -> i64 {
        self.now.as_second()
    }

    /// Starts a new process, which knows only what is stored.
    pub(crate) fn restart(&mut self) {
        self.scenario.restart();
        let stored = serde_json::to_string(&self.record).unwrap();
        self.tell(Input::Nodes(NodeInput::Restore(serde_json::from_str(&stored).unwrap())));
    }

    pub(crate) fn deploy(&mut self, name: &str, replicas: u32, millicores: i64, mib: i64) {
        self.apply(replica_set(name, replicas, spec(millicores, mib)));
    }

    /// Adds a workload whose pods already run, one on each of these nodes.
    pub(crate) fn running(&mut self, workload: Workload, nodes: &[&str]) {
        for node in nodes {
            let pod = self.new_pod(&workload);
            self.pods.insert(pod.key().clone(), pod.clone());
            self.bind(pod.key(), (*node).into());
        }
        self.apply(Workload { replicas: nodes.len() as u32, ..workload });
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

    pub(crate) fn inventory(&self) -> Inventory {
        let groups = self.pools.iter().map(|pool| pool.group.clone()).collect();
        Inventory { groups, unreadable: self.unreadable.clone(), ..Inventory::default() }
    }

    /// What `plimsoll plan` would make of the world as it is.
    pub(crate) fn plan(&mut self) -> Plan {
        self.keep_replicas();
        let (inventory, settings) = (self.inventory(), self.settings.clone());
        self.engine.survey(&inventory, settings).plan()
    }

    pub(crate) fn run(&mut self, minutes: i64) {
        (0..minutes * 60 / STEP_SECONDS).for_each(|_| self.step());
    }

    pub(crate) fn step(&mut self) {
        self.now += SignedDuration::from_secs(STEP_SECONDS);
        for (_, request) in
            self.late.extract_if(.., |(due, _)| *due <= self.scenario.now.as_second()).collect::<Vec<_>>()
        {
            let _ = self.execute(&request);
        }
        self.run_cloud(BOOT_SECONDS);
        self.tick();
        self.settle();
        let inventory = Arc::new(self.inventory());
        self.tell(Input::Nodes(NodeInput::Inventory(inventory)));
        self.settle();
    }

    pub(crate) fn settle(&mut self) {
        while let Some(action) = self.poll() {
            match action {
                Action::Nodes(action) => self.act_on_nodes(action),
                other => self.carry_out(other),
            }
        }
    }

    fn run_cloud(&mut self, boot_seconds: i64) {
        self.pools.iter_mut().for_each(|pool| pool.launch(self.scenario.now.as_second() + boot_seconds));
        for mut node in
            self.pools.iter_mut().flat_map(|pool| pool.register(self.scenario.now.as_second())).collect::<Vec<_>>()
        {
            node.meta.created = (boot_seconds > 0).then(|| self.now);
            self.apply(node);
        }
    }

    fn act_on_nodes(&mut self, action: NodeAction) {
        match action {
            NodeAction::Plan(survey) => {
                self.rounds += 1;
                if let Some(happen) = self.meanwhile.take() {
                    happen(self);
                    self.now += SignedDuration::from_secs(STEP_SECONDS);
                    self.tick();
                    self.settle();
                }
                self.tell(Input::Nodes(NodeInput::Planned(Some(Box::new(survey.plan())))));
            }
            NodeAction::Save(record) => self.record = record,
            NodeAction::Evict { .. } if self.refuses_evictions => {
                self.fail(action, WriteFailure::Refused("too many requests".into()))
            }
            NodeAction::Evict { .. } => {
                self.evictions.push(self.scenario.now.as_second());
                self.carry_out(Action::Nodes(action));
            }
            NodeAction::Resize { .. } | NodeAction::Delete { .. } => self.request(action),
            other => self.carry_out(Action::Nodes(other)),
        }
    }

    fn request(&mut self, request: NodeAction) {
        use Fault::*;
        if let NodeAction::Resize { group, from, to } = &request {
            self.resizes.push((self.scenario.now.as_second(), group.clone(), i64::from(*to) - i64::from(*from)));
        }
        let fault = self.faults.pop_front();
        let outcome = match fault {
            None | Some(ReplyLost | CrashAfter) => self.execute(&request),
            Some(Late | CrashAndLate) => {
                self.late.push((self.scenario.now.as_second() + 60, request.clone()));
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
                self.remove(Kind::Node, &ObjectKey::global(instance.id.clone()));
            }
            _ => {}
        }
        Ok(())
    }
}
