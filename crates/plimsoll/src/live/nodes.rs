//! The live side of node scaling: reading the provider, planning on another thread, and sending what was decided.
//!
//! Calls to the provider go one at a time, each after the record that mentions it has been stored. Writes to nodes and
//! pods go beside them.

mod metrics;
mod refusals;
mod rival;
mod store;
mod writes;

use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use plimsoll_api::machines::Prices;
use plimsoll_api::node_groups::{PRIORITIES_CONFIG_MAP, priorities};
use plimsoll_core::cluster::Cluster;
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{
    Expander, Instance, Inventory, NodeAction, NodeInput, Priorities, Record, Settings, Status, Survey, taints,
};
use plimsoll_core::object::{Name, Node};
use prometheus_client::registry::Registry;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::budget::BudgetStore;
use super::{ApiServer, Health, config_map, in_background};
use crate::flags::NodeFlags;
use crate::providers::Provider;
use metrics::Metrics;
use refusals::Refusals;
use store::Store;

const PART: &str = "node groups";
const RECORD_PART: &str = "node orders";
const WRITES_IN_FLIGHT: usize = 16;
/// Deletion costs come hundreds at a time, and can leave the API server to the bindings.
const STEERING_IN_FLIGHT: usize = 2;

/// What node scaling is set up with.
pub(crate) struct NodeSetup {
    pub(crate) provider: Box<dyn Provider>,
    pub(crate) flags: NodeFlags,
    /// For the groups that are in no pool.
    pub(crate) prices: Prices,
    pub(crate) settings: Settings,
    pub(crate) scan_interval: Duration,
    /// It must not repeat requests: an eviction that a budget refuses would be retried past the end of its drain.
    pub(crate) api: ApiServer,
    /// Where Plimsoll's ConfigMaps are.
    pub(crate) namespace: String,
}

pub(super) struct NodeDriver {
    shared: Rc<Shared>,
    scan_interval: Duration,
    term: Term,
}

/// What the requests in flight need.
struct Shared {
    api: ApiServer,
    provider: Mutex<Box<dyn Provider>>,
    flags: NodeFlags,
    prices: Prices,
    /// What the next order of each group may also be met with.
    alternatives: RefCell<BTreeMap<Name, Vec<Name>>>,
    store: Store,
    budget: BudgetStore,
    health: Health,
    metrics: Metrics,
    rival: Mutex<rival::LeaseHistory>,
    /// What the last scan gave the provider, and got back.
    scanned: RefCell<(Vec<Arc<Node>>, Arc<Inventory>)>,
    refusals: RefCell<Refusals>,
    /// The standing problems that have been logged.
    warned: RefCell<Vec<String>>,
}

/// What is dropped when the lease is lost.
#[derive(Default)]
struct Term {
    is_restored: bool,
    next_scan: Option<Instant>,
    unsaved: Option<Record>,
    /// After a failure to store, nothing is sent until the next scan tries again.
    cannot_save: bool,
    calls: VecDeque<NodeAction>,
    is_calling: bool,
    writes: VecDeque<NodeAction>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
}

enum Finished {
    Scan(Vec<NodeInput>),
    Save(Result<(), Record>),
    Call(Option<NodeInput>),
    Other(Option<NodeInput>),
}

impl NodeDriver {
    pub(super) fn new(setup: NodeSetup, budget: BudgetStore, health: Health, registry: &mut Registry) -> Self {
        let shared = Shared {
            store: Store::new(setup.api.clone(), &setup.namespace),
            api: setup.api,
            provider: Mutex::new(setup.provider),
            flags: setup.flags,
            prices: setup.prices,
            alternatives: RefCell::default(),
            budget,
            health,
            metrics: Metrics::new(registry),
            rival: Mutex::default(),
            scanned: RefCell::default(),
            refusals: RefCell::default(),
            warned: RefCell::default(),
        };
        Self { shared: Rc::new(shared), scan_interval: setup.scan_interval, term: Term::default() }
    }

    pub(super) fn carry_out(&mut self, action: NodeAction) {
        match action {
            NodeAction::Plan(survey) => {
                self.start(|shared| async move { Finished::Other(Some(shared.plan(*survey).await)) })
            }
            NodeAction::Save(record) => self.term.unsaved = Some(record),
            NodeAction::Alternatives { group, instance_types } => {
                self.shared.alternatives.borrow_mut().insert(group, instance_types);
            }
            NodeAction::Report(status) => self.shared.report(&status),
            NodeAction::Resize { .. } | NodeAction::Delete { .. } => self.term.calls.push_back(action),
            // Steering can wait; a drain's deadlines cannot.
            NodeAction::SetDeletionCost { .. } => self.term.writes.push_back(action),
            _ => self.term.writes.push_front(action),
        }
    }

    /// Starts what is due, and returns when the next scan is. Call it only while leading.
    pub(super) fn send_due(&mut self, cluster: &Cluster) -> Option<Instant> {
        let most = |write: &NodeAction| match write {
            NodeAction::SetDeletionCost { .. } => STEERING_IN_FLIGHT,
            _ => WRITES_IN_FLIGHT,
        };
        while let Some(write) = self.term.writes.pop_front_if(|write| self.term.in_flight.len() < most(write)) {
            if still_stands(&write, cluster) {
                self.start(|shared| async move { Finished::Other(shared.send(write).await) });
            }
        }
        if self.term.is_calling {
            return None;
        }
        let term = &mut self.term;
        if let Some(record) = term.unsaved.take_if(|_| !term.cannot_save) {
            self.start(|shared| async move { Finished::Save(shared.save(record).await) });
        } else if let Some(call) = term.calls.pop_front() {
            let is_recorded = !term.cannot_save;
            self.start(|shared| async move {
                Finished::Call(match call {
                    _ if is_recorded => shared.send(call).await,
                    NodeAction::Resize { group, from, to } if to > from => Some(NodeInput::OrderNotSent(group)),
                    _ => Some(NodeInput::Failed(Box::new(call), WriteFailure::Refused("it was not recorded".into()))),
                })
            });
        } else if term.next_scan.is_none_or(|due| due <= Instant::now()) {
            (term.next_scan, term.cannot_save) = (Some(Instant::now() + self.scan_interval), false);
            let (nodes, is_restored) = (cluster.nodes().map(|(_, node)| node.clone()).collect(), term.is_restored);
            self.start(|shared| async move { Finished::Scan(shared.scan(nodes, is_restored).await) });
        } else {
            return term.next_scan;
        }
        self.term.is_calling = true;
        None
    }

    /// Waits for a request to end, and returns what the engine must be told of it.
    pub(super) async fn finished(&mut self) -> Vec<NodeInput> {
        let term = &mut self.term;
        let Some(finished) = term.in_flight.next().await else { return pending().await };
        term.is_calling &= matches!(finished, Finished::Other(_));
        match finished {
            Finished::Scan(inputs) => {
                term.is_restored |= !inputs.is_empty();
                inputs
            }
            Finished::Save(outcome) => {
                term.cannot_save = outcome.is_err();
                term.unsaved = term.unsaved.take().or(outcome.err());
                Vec::new()
            }
            Finished::Call(input) | Finished::Other(input) => input.into_iter().collect(),
        }
    }

    /// Abandons every request, queued or under way. The next leader reads back what became of them.
    pub(super) fn drop_all(&mut self) {
        self.term = Term::default();
        self.shared.metrics.clear();
        [PART, RECORD_PART].into_iter().for_each(|part| self.shared.health.recover(part));
    }

    fn start<F: Future<Output = Finished> + 'static>(&mut self, work: impl FnOnce(Rc<Shared>) -> F) {
        self.term.in_flight.push(work(self.shared.clone()).boxed_local());
    }
}

/// An eviction is withdrawn if its drain was undone while it waited here.
fn still_stands(write: &NodeAction, cluster: &Cluster) -> bool {
    let NodeAction::Evict { pod, .. } = write else { return true };
    cluster.node_of(pod).is_some_and(|node| taints::draining_since(node).is_some())
}

impl Shared {
    /// Everything that a round starts from, or nothing if any of it cannot be read.
    async fn scan(&self, nodes: Vec<Arc<Node>>, is_restored: bool) -> Vec<NodeInput> {
        let read = async {
            let settling_time = self.provider.lock().await.settling_time();
            let record = if is_restored { None } else { Some(self.store.read(settling_time).await?) };
            let has_rival = self.rival.lock().await.is_there(&self.api).await.map_err(|error| error.to_string())?;
            let priorities = self.priorities().await?;
            let inventory = self.provider.lock().await.inventory(&nodes).await;
            let mut inventory = inventory.map_err(|error| format!("cannot read the node groups: {error}"))?;
            let sources = self.prices.price_groups(&mut inventory, &nodes);
            let problems = inventory.problems.iter().map(ToString::to_string);
            sources
                .into_iter()
                .filter_map(|it| self.prices.assumption(it))
                .chain(problems)
                .for_each(|it| self.warn_once(it));
            for name in self.flags.narrow(&mut inventory) {
                self.warn_once(format!("--nodes names the group {name:?}, which the provider does not have"));
            }
            let due = self.refusals.borrow().due();
            for (group, machine) in due {
                // The answer is noted.
                let _ = self.may_delete(&group, &machine).await;
            }
            self.refusals.borrow_mut().protect(&mut inventory);
            let inventory = Arc::new(inventory);
            self.scanned.replace((nodes, inventory.clone()));
            let round =
                [NodeInput::Rival(has_rival), NodeInput::Priorities(priorities), NodeInput::Inventory(inventory)];
            Ok::<_, String>(record.map(NodeInput::Restore).into_iter().chain(round).collect())
        };
        let outcome = read.await.inspect(|_| self.health.recover(PART));
        self.metrics.scanned(outcome.is_ok());
        outcome.inspect_err(|problem| self.health.fail(PART, problem)).unwrap_or_default()
    }

    async fn priorities(&self) -> Result<Priorities, String> {
        if !self.flags.expanders().contains(&Expander::Priority) {
            return Ok(Priorities::default());
        }
        let key = self.store.key.sibling(PRIORITIES_CONFIG_MAP);
        let data = config_map::read(&self.api, &key).await.map_err(|error| error.to_string())?;
        let table =
            data.map_or(Err("it does not exist".into()), |data| priorities(&data).map_err(|error| error.to_string()));
        Ok(table.unwrap_or_else(|problem| {
            self.warn_once(format!("the ConfigMap {key} is not used, so all groups rank alike: {problem}"));
            Priorities::default()
        }))
    }

    async fn save(&self, record: Record) -> Result<(), Record> {
        let saved = self.store.write(&record).await.inspect(|()| self.health.recover(RECORD_PART));
        saved.map_err(|error| {
            self.health.fail(RECORD_PART, format!("{error}; no node is ordered or deleted until that works"));
            record
        })
    }

    /// Binding goes on meanwhile, and also if planning panics.
    async fn plan(&self, survey: Survey) -> NodeInput {
        let started = Instant::now();
        let plan = in_background(|| Box::new(survey.plan())).await;
        self.metrics.planned(started.elapsed());
        NodeInput::Planned(plan.inspect_err(|error| tracing::error!("node planning failed: {error}")).ok())
    }

    async fn send(&self, action: NodeAction) -> Option<NodeInput> {
        let outcome = match &action {
            NodeAction::Resize { group, from, to } => {
                tracing::info!("resizing the group {group:?} from {from} to {to}");
                let alternatives = self.alternatives.borrow_mut().remove(group).unwrap_or_default();
                self.provider.lock().await.order(group, *from, *to, &alternatives).await
            }
            NodeAction::Delete { group, instance, node } => {
                tracing::info!("deleting the machine {:?} of the group {group:?}", instance.id);
                let outcome = self.provider.lock().await.delete(group, instance, node.as_deref()).await;
                if !matches!(outcome, Err(WriteFailure::Unknown(_))) {
                    self.refusals.borrow_mut().tried(group, instance, outcome.as_ref().err().map(ToString::to_string));
                }
                outcome
            }
            NodeAction::Taint { node, since } => self.begin_drain(node, *since).await,
            NodeAction::Untaint { node, machine } => {
                tracing::info!("keeping the node {} after all", node.name());
                let kept = match machine {
                    Some((group, instance)) => self.provider.lock().await.keep(group, instance).await,
                    None => Ok(()),
                };
                writes::change_taints(&self.api, node, taints::remove).await.and(kept)
            }
            NodeAction::Evict { .. } if !self.budget.is_saved().await => {
                Err(WriteFailure::Refused("the disruption budget could not be stored".into()))
            }
            NodeAction::Evict { pod, grace } => writes::evict(&self.api, pod, *grace).await,
            NodeAction::SetDeletionCost { pod, cost } => writes::set_deletion_cost(&self.api, pod, *cost).await,
            _ => Ok(()),
        };
        self.metrics.sent(&action, &outcome);
        let failure = outcome.err()?;
        match action {
            // Budgets refuse evictions and pods vanish all the time. A drain that fails because of it says so.
            NodeAction::Evict { .. } | NodeAction::SetDeletionCost { .. } => tracing::debug!("{failure}"),
            _ => tracing::warn!("node scaling: {failure}"),
        }
        Some(match (action, failure) {
            (NodeAction::Resize { group, from, to }, WriteFailure::Refused(_))
                if to > from && self.provider_is_down().await =>
            {
                NodeInput::OrderNotSent(group)
            }
            (action, failure) => NodeInput::Failed(Box::new(action), failure),
        })
    }

    /// A provider that cannot even be read has said nothing about the group that it did not grow.
    async fn provider_is_down(&self) -> bool {
        let nodes = self.scanned.borrow().0.clone();
        self.provider.lock().await.inventory(&nodes).await.is_err()
    }

    /// No pod is evicted before the taint is seen, and so none for a machine that could not then be deleted.
    async fn begin_drain(&self, node: &Node, since: Timestamp) -> Result<(), WriteFailure> {
        let inventory = self.scanned.borrow().1.clone();
        let mut machines = inventory.groups.iter().flat_map(|group| group.instances.iter().map(|it| (&group.id, it)));
        let Some((group, machine)) = machines.find(|(_, machine)| machine.node.as_ref() == Some(node.name())) else {
            return Err(WriteFailure::Refused(format!("the node {} is no longer in a group", node.name())));
        };
        let kept = |why| WriteFailure::Refused(format!("the node {} could not be deleted: {why}", node.name()));
        self.may_delete(group, machine).await.map_err(kept)?;
        tracing::info!("draining the node {}", node.name());
        writes::change_taints(&self.api, node, |all| taints::add(all, since)).await
    }

    async fn may_delete(&self, group: &Name, machine: &Instance) -> Result<(), WriteFailure> {
        let answer = self.provider.lock().await.may_delete(group, machine).await;
        self.refusals.borrow_mut().asked(group, machine, answer.as_ref().err().map(ToString::to_string));
        answer
    }

    fn report(&self, status: &Status) {
        self.metrics.publish(status);
        match &status.halted {
            Some(why) => self.warn_once(format!("{HALTED}{why}")),
            None => self.warned.borrow_mut().retain(|warning| !warning.starts_with(HALTED)),
        }
    }

    fn warn_once(&self, warning: String) {
        if !self.warned.borrow().contains(&warning) {
            tracing::warn!("{warning}");
            self.warned.borrow_mut().push(warning);
        }
    }
}

const HALTED: &str = "node scaling is halted: ";
