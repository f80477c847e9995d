//! The one model of the cluster: which nodes exist, which pods sit on them, and the objects around both.
//!
//! Every change goes through one of three `swap_*` methods, each of which returns what it replaced. That is all a
//! trial needs in order to roll back.

mod admission;
mod catalog;
mod census;
mod devices;
mod gangs;
mod hosts;
mod journal;
mod ledger;
mod loads;
mod locality;
mod memo;
mod node_set;
mod nodes;
mod occupancy;
mod offers;
mod pool;
mod postings;
mod queues;
mod replicas;
mod seat;
mod splits;
mod storage;
mod store;
mod topology;
mod update;
mod views;
mod zones;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub use admission::NotAdmitted;
pub use catalog::Catalog;
pub(crate) use census::NodeCounts;
pub use devices::Devices;
pub(crate) use devices::{UNCOUNTED, Wanted, extended_claim_key, extended_requests, order_for};
pub(crate) use gangs::{Gangs, NATIVE_API, Tally, VOLCANO_API, expected_pod, is_expected_pod};
pub use journal::{Changed, Journal};
pub use ledger::Column;
pub(crate) use loads::{History, Loads};
pub(crate) use locality::{Division, same_values};
pub use memo::Memo;
pub(crate) use node_set::Members;
pub use node_set::{NodeId, NodeSet};
pub(crate) use occupancy::{Cohort, Exclusive};
pub use queues::QueueShare;
pub(crate) use queues::{Entitlement, Queues};
pub use replicas::TooManyReplicas;
pub use seat::{DeviceChoice, Seat, SizedPod, Tenure, VolumeChoice};
pub use storage::Storage;
pub use store::Store;
pub(crate) use topology::Topology;
pub(crate) use update::Update;

use crate::load::{LoadReport, Past};
use crate::object::{Caution, Kind, Name, Node, Object, ObjectKey, Pod};
use ledger::Ledger;
use locality::Network;
use nodes::Nodes;
use occupancy::Occupancy;
use offers::Offers;
use pool::Pools;
use splits::Splits;
use views::Views;
use zones::Zones;

/// The state of a cluster. Cloning it copies indexes and shares objects.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// `None` until it is told, since a replay may begin before 1970.
    now: Option<Timestamp>,
    nodes: Nodes,
    pods: FxHashMap<ObjectKey, Entry>,
    ledger: Ledger,
    occupancy: Occupancy,
    offers: Offers,
    catalog: Catalog,
    storage: Storage,
    devices: Devices,
    gangs: Gangs,
    network: Network,
    queues: Queues,
    splits: Splits,
    zones: Zones,
    loads: Loads,
    caution: Caution,
    node_changes: Journal,
    all_changes: Journal,
    views: Views,
    pools: Pools,
    undo: Vec<Undo>,
    open_trials: usize,
    bound_pods: usize,
}

#[derive(Clone, Debug)]
struct Entry {
    pod: Arc<SizedPod>,
    seat: Option<Seat>,
    /// The pod as it is really bound, if it has resource claims and a trial has taken it off its node.
    lifted: Option<Arc<SizedPod>>,
}

impl Entry {
    /// What takes this entry's place when its pod, or one that stands for it, gets another seat or none.
    fn reseated(known: Option<&Self>, pod: Arc<SizedPod>, seat: Option<Seat>) -> Self {
        let is_bound = |seat: &Option<Seat>| seat.as_ref().is_some_and(|seat| seat.tenure == Tenure::Bound);
        let lifted = known.filter(|_| !is_bound(&seat)).and_then(|known| match is_bound(&known.seat) {
            true => known.pod.resource_claims().next().map(|_| known.pod.clone()),
            false => known.lifted.clone(),
        });
        Self { pod, seat, lifted }
    }
}

/// What was there before a change.
#[derive(Clone, Debug)]
enum Undo {
    Pod(ObjectKey, Option<Entry>),
    Node(Name, Option<Arc<Node>>),
    Other(Kind, ObjectKey, Option<Box<Object>>),
}

/// The start of a trial.
#[must_use]
pub(crate) struct Savepoint(usize);

/// Reading.
impl Cluster {
    /// The time that this state describes.
    pub fn now(&self) -> Timestamp {
        self.now.unwrap_or_default()
    }

    /// The nodes that exist.
    pub fn node_set(&self) -> &NodeSet {
        self.nodes.present()
    }

    /// The nodes that exist, with their ids.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Arc<Node>)> {
        self.node_set().iter().filter_map(|id| Some((id, self.node(id)?)))
    }

    /// The node with this id, unless it is gone or only its pods have been seen so far.
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(id)
    }

    /// The existing node with this name.
    pub(crate) fn node_named(&self, name: &str) -> Option<&Arc<Node>> {
        self.node(self.node_id(name)?)
    }

    /// The existing node that a pod is bound to.
    pub fn node_of(&self, pod: &Pod) -> Option<&Arc<Node>> {
        self.node_named(pod.node.as_ref()?)
    }

    /// The id of the existing node with this name.
    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.id(name).filter(|&id| self.node_set().contains(id))
    }

    /// The name behind an id taken from this cluster since its last change.
    pub fn node_name(&self, id: NodeId) -> &Name {
        self.nodes.name(id)
    }

    /// The length of per-node arrays: above every id, and a multiple of 64.
    pub fn width(&self) -> usize {
        self.ledger.width()
    }

    /// The pods that have a seat on a node, in no particular order.
    pub fn pods_on(&self, node: NodeId) -> &[Arc<SizedPod>] {
        self.nodes.pods(node)
    }

    /// Every pod that has not finished, with its seat if it has one, in no particular order.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = (&Arc<SizedPod>, Option<&Seat>)> {
        self.pods.values().map(|entry| (&entry.pod, entry.seat.as_ref()))
    }

    /// How many pods the API server shows on nodes.
    pub fn bound_pods(&self) -> usize {
        self.bound_pods
    }

    /// The pod with this key.
    pub fn pod(&self, key: &ObjectKey) -> Option<&Arc<SizedPod>> {
        self.pods.get(key).map(|entry| &entry.pod)
    }

    /// Where the pod with this key sits.
    pub fn seat(&self, key: &ObjectKey) -> Option<&Seat> {
        self.pods.get(key)?.seat.as_ref()
    }

    /// Whether the pod's seat is held behind pods that are left to end, because it or its gang has been overtaken.
    pub fn is_earmarked(&self, key: &ObjectKey) -> bool {
        self.seat(key).is_some_and(|seat| seat.is_earmarked)
    }

    /// Each node's supply and demand of one resource.
    pub fn column(&self, resource: &str) -> &Column {
        self.ledger.column(resource)
    }

    /// The resources that a node has or a seated pod requests, in no particular order.
    pub(crate) fn resource_names(&self) -> impl Iterator<Item = &Name> {
        self.ledger.names()
    }

    /// Namespaces, workloads, services, budgets and the like.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Claims, volumes and storage classes.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The nodes whose own object was added, changed or removed.
    pub fn node_changes(&self) -> &Journal {
        &self.node_changes
    }

    /// The nodes whose object, pods or devices changed.
    pub fn all_changes(&self) -> &Journal {
        &self.all_changes
    }

    pub(crate) fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    pub(crate) fn gangs(&self) -> &Gangs {
        &self.gangs
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    /// For nodes, and for the scalers that name none.
    pub(crate) fn caution(&self) -> Caution {
        self.caution
    }

    pub(crate) fn loads(&self) -> &Loads {
        &self.loads
    }

    /// The nodes that have pulled an image, and its size.
    pub(crate) fn image(&self, name: &str) -> Option<&nodes::PulledImage> {
        self.nodes.image(name)
    }
}

/// Changing. Inside a trial, all of this but the time and the load is rolled back.
impl Cluster {
    /// Moves the time forward.
    pub fn advance(&mut self, now: Timestamp) {
        self.now = self.now.max(Some(now));
        self.expire_offers();
        self.loads.expire(self.now());
    }

    /// Takes in a report on the nodes and pods that are in the cluster now.
    pub fn record_load(&mut self, report: LoadReport) {
        let mut loads = std::mem::take(&mut self.loads);
        loads.record(report, self);
        self.loads = loads;
    }

    /// Fills in the times of day at which the load of a pod's workload has not been seen.
    pub(crate) fn recall_load(&mut self, pod: &Pod, past: &Past) {
        let now = self.now();
        self.loads.recall(now, pod, past);
    }

    pub(crate) fn set_caution(&mut self, caution: Caution) {
        self.caution = caution;
    }

    /// Adds an object, or replaces the one with its kind and key.
    pub fn apply(&mut self, object: impl Into<Object>) {
        match object.into() {
            Object::Pod(pod) => self.apply_pod(pod),
            Object::Node(node) => {
                self.apply_node(node);
            }
            Object::ResourceClaim(claim) => self.apply_claim(claim),
            mut other => {
                if let Object::Workload(workload) = &mut other {
                    self.pools.share_template(&mut workload.template);
                }
                self.set_other(other.kind(), other.meta().key.clone(), Some(other));
            }
        }
    }

    /// Adds or replaces a node, and returns its id.
    pub fn apply_node(&mut self, mut node: Node) -> NodeId {
        let id = self.slot(node.name());
        self.drop_offer_if_expired(&mut node);
        // Most updates are heartbeats, which must not disturb the caches.
        if self.node(id).is_none_or(|known| **known != node) {
            self.nodes.share_image_names(&mut node);
            self.set_node(node.name().clone(), Some(Arc::new(node)));
        }
        id
    }

    /// Removes an object. A node's pods stay until they are removed themselves.
    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        match kind {
            Kind::Pod => self.set_pod(key.clone(), None),
            Kind::Node => self.set_node(key.name.clone(), None),
            _ => self.set_other(kind, key.clone(), None),
        }
    }

    /// Gives a pod this seat, adding the pod if it is new. Nothing checks that it fits.
    pub fn place(&mut self, pod: &Arc<SizedPod>, seat: Seat) {
        self.set_pod(pod.key().clone(), Some(Entry::reseated(self.pods.get(pod.key()), pod.clone(), Some(seat))));
    }

    /// Takes a pod off its node, and returns the seat that it had.
    pub fn unplace(&mut self, key: &ObjectKey) -> Option<Seat> {
        let known = self.pods.get(key)?;
        let seat = known.seat.clone()?;
        self.set_pod(key.clone(), Some(Entry::reseated(Some(known), known.pod.clone(), None)));
        Some(seat)
    }

    fn apply_pod(&mut self, pod: Pod) {
        if pod.is_finished() {
            return self.remove(Kind::Pod, pod.key());
        }
        let seat = match &pod.node {
            Some(node) => Some(Seat::new(self.slot(node), Tenure::Bound)),
            // The API server does not know of a seat that was only promised, so its updates must not take one away.
            None => self
                .pods
                .get(pod.key())
                .filter(|known| known.pod.meta.uid == pod.meta.uid)
                .and_then(|known| known.seat.clone().filter(|seat| seat.tenure != Tenure::Bound)),
        };
        let pod = self.pools.share_pod(pod);
        let pod = Arc::new(self.with_charges(&pod).unwrap_or(pod));
        self.set_pod(pod.key().clone(), Some(Entry { pod, seat, lifted: None }));
    }

    /// The id for a name, whether or not the node has been seen. It lasts only while something sits there.
    pub(crate) fn slot(&mut self, name: &Name) -> NodeId {
        let id = self.nodes.slot(name);
        self.ledger.make_room_for(id);
        id
    }

    fn set_pod(&mut self, key: ObjectKey, entry: Option<Entry>) {
        let previous = self.swap_pod(&key, entry);
        self.follow_binding(&key, previous.as_ref().map(|entry| &**entry.pod));
        self.record(Undo::Pod(key, previous));
    }

    fn set_node(&mut self, name: Name, node: Option<Arc<Node>>) {
        let previous = self.swap_node(&name, node);
        self.record(Undo::Node(name, previous));
    }

    fn set_other(&mut self, kind: Kind, key: ObjectKey, object: Option<Object>) {
        let previous = self.swap_other(kind, &key, object);
        self.record(Undo::Other(kind, key, previous.map(Box::new)));
    }

    fn record(&mut self, undo: Undo) {
        if self.open_trials > 0 {
            self.undo.push(undo);
        } else {
            self.nodes.free_vacant_slots();
        }
    }

    fn swap_pod(&mut self, key: &ObjectKey, entry: Option<Entry>) -> Option<Entry> {
        let previous = match entry.clone() {
            Some(entry) => self.pods.insert(key.clone(), entry),
            None => self.pods.remove(key),
        };
        for (entry, turn) in [(&previous, Turn::Leaves), (&entry, Turn::Arrives)] {
            let Some(entry @ Entry { pod, seat, .. }) = entry else { continue };
            self.count_devices(entry, turn);
            self.gangs.count(pod, seat.as_ref(), turn);
            self.splits.count(pod, seat.as_ref().and_then(|seat| self.nodes.get(seat.node)), turn);
            if let Some(seat) = seat {
                self.count_for_queue(pod, seat, turn);
                self.nodes.count_pod(seat.node, pod, turn);
                if seat.tenure == Tenure::Bound {
                    self.bound_pods = self.bound_pods.wrapping_add_signed(turn.sign() as isize);
                }
                self.ledger.count_pod(seat.node, pod.size(), turn);
                self.occupancy.count(pod, seat, turn);
                self.storage.count(seat, self.nodes.name(seat.node), turn);
                self.all_changes.record(seat.node);
            }
        }
        previous
    }

    fn swap_node(&mut self, name: &Name, node: Option<Arc<Node>>) -> Option<Arc<Node>> {
        let id = self.slot(name);
        let previous = self.nodes.swap(id, node.clone());
        for (node, turn) in [(&previous, Turn::Leaves), (&node, Turn::Arrives)] {
            if let Some(node) = node {
                self.ledger.count_node(id, &node.allocatable, turn);
                self.queues.count_node(&node.allocatable, turn);
                self.offers.count(node, turn);
            }
        }
        self.recount_splits(id, previous.as_ref());
        self.node_changes.record(id);
        self.all_changes.record(id);
        previous
    }

    fn swap_other(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        match kind {
            Kind::FinishedMember => self.gangs.swap(kind, key, object),
            _ if kind.is_group() => self.swap_group(kind, key, object),
            _ if kind.is_queue() => self.queues.swap(kind, key, object),
            Kind::HyperNode | Kind::NetworkLevels => self.network.swap(kind, key, object),
            Kind::NodeTopology => self.swap_topology(key, object),
            Kind::PlacementPolicy => self.swap_policy(key, object),
            _ if Devices::holds(kind) => self.swap_devices(kind, key, object),
            _ if Storage::holds(kind) => self.storage.swap(kind, key, object),
            _ => self.catalog.swap(kind, key, object),
        }
    }
}

/// Trials. They nest, and no node id is reused while one is open.
impl Cluster {
    pub(crate) fn begin(&mut self) -> Savepoint {
        self.open_trials += 1;
        Savepoint(self.undo.len())
    }

    pub(crate) fn roll_back(&mut self, savepoint: Savepoint) {
        for undo in self.undo.split_off(savepoint.0).into_iter().rev() {
            match undo {
                Undo::Pod(key, entry) => drop(self.swap_pod(&key, entry)),
                Undo::Node(name, node) => drop(self.swap_node(&name, node)),
                Undo::Other(kind, key, object) => drop(self.swap_other(kind, &key, object.map(|object| *object))),
            }
        }
        self.commit(savepoint);
    }

    /// Rolls back the trials that a panic left open.
    pub(crate) fn abandon_trials(&mut self) {
        self.open_trials = 1;
        self.roll_back(Savepoint(0));
    }

    pub(crate) fn commit(&mut self, _: Savepoint) {
        self.open_trials -= 1;
        if self.open_trials == 0 {
            self.undo.clear();
            self.nodes.free_vacant_slots();
        }
    }
}

/// Whether something is being counted in or out. Indexes take both through one method, so the two stay symmetric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Arrives,
    Leaves,
}

impl Turn {
    pub(crate) fn sign(self) -> i64 {
        match self {
            Self::Arrives => 1,
            Self::Leaves => -1,
        }
    }

    /// Counts one in or out, and returns whether any is left.
    pub(crate) fn tally(self, count: &mut u32) -> bool {
        *count = count.wrapping_add_signed(self.sign() as i32);
        *count > 0
    }
}
