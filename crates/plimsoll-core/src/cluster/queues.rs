//! The one tree of queues, and what each uses. An ElasticQuota is a queue with no parent, for its namespace's pods.

mod quotas;
mod rights;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::{fmt, iter};

pub(crate) use rights::Entitlement;
pub use rights::QueueShare;

use super::devices::CLASS_DEVICES;
use super::{Cluster, Column, Seat, SizedPod, Store, Tenure, Turn};
use crate::object::{
    CPU, EPHEMERAL_STORAGE, ElasticQuota, Kai, Kind, Legacy, MEMORY, Name, Object, ObjectKey, PODS, Phase, Pod,
    PodGroup, Queue, Queueing, Resources, Volcano,
};

/// The queue that Volcano gives a group that names none.
const DEFAULT_QUEUE: &str = "default";
const BASIC: [&str; 3] = [CPU, MEMORY, EPHEMERAL_STORAGE];

#[derive(Clone, Debug, Default)]
pub(crate) struct Queues {
    quotas: Store<ElasticQuota>,
    legacy_quotas: Store<Legacy<ElasticQuota>>,
    volcano: Store<Volcano<Queue>>,
    kai: Store<Kai<Queue>>,
    /// By namespace, and then by the queue that the pods name. Kept for all, since a queue may come after its pods.
    accounts: FxHashMap<Name, Vec<(Name, Used)>>,
    /// An ElasticQuota is under its namespace and no name, and a Queue under its name and no namespace.
    branches: FxHashMap<ObjectKey, Branch>,
    /// How many ElasticQuotas name each resource.
    named_by_quotas: FxHashMap<Name, u32>,
    /// The resources of which some Queue is guaranteed a bounded amount.
    named_by_queues: Vec<Name>,
    /// The Queues that keep some of their guarantee idle.
    reserving: Vec<ObjectKey>,
    total_min: Resources,
    used_by_quotas: Resources,
    used_by_queues: Resources,
    /// What all the nodes have for pods.
    capacity: Resources,
}

/// A queue in its place in the tree.
#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub(crate) key: ObjectKey,
    pub(crate) terms: Queue,
    parent: Option<ObjectKey>,
    has_children: bool,
    /// Why its place in the tree is unknown.
    flaw: Option<String>,
    /// At least what its children are guaranteed together.
    guarantee: Resources,
    /// Its children's use included.
    used: Used,
}

/// The requests of some pods that have a seat.
#[derive(Clone, Debug, Default)]
struct Used {
    /// How many have each priority.
    priorities: BTreeMap<i32, u32>,
    seated: Resources,
    running: Resources,
    /// The part of `seated` that is terminating.
    leaving: Resources,
    /// The part that is only held.
    held: Resources,
}

impl Cluster {
    /// The queue that a pod is charged to.
    pub(crate) fn queue_of(&self, pod: &Pod) -> Option<&Branch> {
        if self.queues.branches.is_empty() {
            return None;
        }
        self.queues.resolve(&pod.key().namespace, self.queue_named_by(pod)?)
    }

    /// Why a queue will not take a pod that asks for this much, and whether preemption might change that.
    pub(crate) fn queue_refusal(&self, pod: &Pod, more: &Resources) -> Option<(String, bool)> {
        let queues = &self.queues;
        if queues.branches.is_empty() {
            return None;
        }
        // A gang that has begun may replace its members, or closing a queue would end its jobs.
        let has_begun = || self.gang_of(pod).is_some_and(|gang| self.gangs.tally(&gang).seated > 0);
        let flaw = queues.flaw(self.queue_named_by(pod)?).filter(|_| !has_begun());
        let excess = || queues.excess(self.queue_of(pod)?, more, self.is_protected(pod));
        flaw.map(|flaw| (flaw, false)).or_else(|| Some((excess()?, true)))
    }

    /// Why a group's queue will not take this much, for a group that need have no pods.
    pub(crate) fn group_refusal(&self, group: &PodGroup, more: &Resources) -> Option<String> {
        let (queues, name) = (&self.queues, group.terms.queue.as_deref().unwrap_or_default());
        queues.flaw(name).or_else(|| queues.excess(queues.resolve(&group.meta.key.namespace, name)?, more, false))
    }

    /// Empty if the pod names no queue; `None` if it is charged to none.
    fn queue_named_by<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        let own = match &pod.spec.queueing {
            Queueing::Kueue => return None,
            Queueing::Named(name) => name,
            Queueing::Usual => "",
        };
        let group = pod.spec.membership.as_ref().and_then(|_| self.group_of(pod));
        Some(group.and_then(|group| group.terms.queue.as_deref()).unwrap_or(own))
    }

    pub(super) fn count_for_queue(&mut self, pod: &SizedPod, seat: &Seat, turn: Turn) {
        if let Some(name) = self.queue_named_by(pod).map(Name::from) {
            self.queues.count(name, pod, seat, turn);
        }
    }
}

impl Queues {
    pub(crate) fn has_any(&self) -> bool {
        !self.branches.is_empty()
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&Branch> {
        self.branches.get(key)
    }

    /// Every Queue, with its API version.
    pub(crate) fn all_named(&self) -> impl Iterator<Item = (&'static str, &Queue)> {
        let volcano = self.volcano.iter().map(|queue| ("scheduling.volcano.sh/v1beta1", &queue.0));
        self.kai.iter().map(|queue| ("scheduling.run.ai/v2", &queue.0)).chain(volcano)
    }

    /// Why the queue of this name starts nothing. A cluster that has no Queues at all takes any name.
    pub(crate) fn flaw(&self, name: &str) -> Option<String> {
        let Some(branch) = self.branches.get(&ObjectKey::global(name)) else {
            let is_missing = !["", DEFAULT_QUEUE].contains(&name) && self.all_named().next().is_some();
            return is_missing.then(|| format!("Queue {name} does not exist"));
        };
        let closed = || self.path(branch).find(|it| it.terms.is_closed).map(|it| format!("{it} is closed"));
        let inner = || branch.has_children.then(|| format!("{branch} has queues below it, and only those take jobs"));
        self.path(branch).find_map(|it| it.flaw.clone()).or_else(closed).or_else(inner)
    }

    /// A queue, its parent, and so on.
    fn path<'a>(&'a self, branch: &'a Branch) -> impl Iterator<Item = &'a Branch> + Clone {
        iter::successors(Some(branch), |branch| self.branches.get(branch.parent.as_ref()?))
    }

    /// The queue of pods in this namespace that name this one.
    pub(crate) fn resolve(&self, namespace: &Name, name: &str) -> Option<&Branch> {
        let named = (!name.is_empty()).then(|| self.branches.get(&ObjectKey::global(name))).flatten();
        named.or_else(|| self.branches.get(&ObjectKey::new(namespace.clone(), "")))
    }

    /// The resources by which a queue is judged, out of the basic ones and those in `more`.
    fn compared<'a>(&'a self, branch: &'a Branch, more: &'a Resources) -> impl Iterator<Item = &'a str> {
        let others = more.iter().map(|(name, _)| name).filter(|name| !BASIC.contains(name));
        BASIC.into_iter().chain(others).filter(|name| self.is_enforced(branch, name))
    }

    /// Nearly every pod requests the basic resources, so quotas that are silent on one must not forbid it.
    fn is_enforced(&self, branch: &Branch, resource: &str) -> bool {
        match branch.is_quota() {
            _ if resource == PODS => false,
            true => {
                !(BASIC.contains(&resource) || resource.ends_with(CLASS_DEVICES))
                    || self.named_by_quotas.contains_key(resource)
            }
            false => self.named_by_queues.iter().any(|name| name == resource),
        }
    }

    pub(super) fn count_node(&mut self, allocatable: &Resources, turn: Turn) {
        add(&mut self.capacity, allocatable, turn);
    }

    fn count(&mut self, name: Name, pod: &SizedPod, seat: &Seat, turn: Turn) {
        let namespace = &pod.key().namespace;
        let mut next = self.has_any().then(|| self.resolve(namespace, &name)).flatten().map(|it| it.key.clone());
        if let Some(key) = &next {
            let total = if key.name.is_empty() { &mut self.used_by_quotas } else { &mut self.used_by_queues };
            add(total, pod.charges(), turn);
        }
        while let Some(branch) = next.and_then(|key| self.branches.get_mut(&key)) {
            branch.used.count(pod, seat, turn);
            next = branch.parent.clone();
        }
        let accounts = self.accounts.entry(namespace.clone()).or_default();
        let position = accounts.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            accounts.push((name, Used::default()));
            accounts.len() - 1
        });
        accounts[position].1.count(pod, seat, turn);
        if accounts[position].1.priorities.is_empty() {
            accounts.swap_remove(position);
        }
        if accounts.is_empty() {
            self.accounts.remove(namespace);
        }
    }

    pub(super) fn swap(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let named = |queues: &Self| {
            queues.all_named().filter(|(_, it)| it.meta.key == *key).map(|(_, it)| it.clone()).collect_vec()
        };
        if matches!(kind, Kind::ElasticQuota | Kind::LegacyElasticQuota) {
            return self.swap_quota(kind, key, object);
        }
        let before = named(self);
        let previous = if kind == Kind::KaiQueue { self.kai.swap(key, object) } else { self.volcano.swap(key, object) };
        if named(self) != before {
            self.grow_tree();
            self.recount();
        }
        previous
    }

    /// Links the Queues. One whose ancestors are missing or form a cycle stands alone, and says so.
    fn grow_tree(&mut self) {
        let all: BTreeMap<_, _> = self.all_named().map(|(_, it)| (it.meta.key.name.clone(), it.clone())).collect();
        self.branches.retain(|_, branch| branch.is_quota());
        let mut depths = Vec::new();
        for (name, queue) in &all {
            let ancestors = iter::successors(queue.parent.as_ref(), |name| all.get(*name)?.parent.as_ref());
            let ancestors = ancestors.take(all.len() + 1).collect_vec();
            let flaw = match ancestors.last() {
                _ if ancestors.len() > all.len() => Some(format!("the parents of Queue {name} form a cycle")),
                Some(top) if !all.contains_key(*top) => {
                    Some(format!("Queue {name} is below {top}, which does not exist"))
                }
                _ => None,
            };
            let (key, parent) = (queue.meta.key.clone(), queue.parent.clone().filter(|_| flaw.is_none()));
            depths.push((ancestors.len(), key.clone()));
            let branch =
                Branch { parent: parent.map(ObjectKey::global), flaw, ..Branch::new(key.clone(), queue.clone()) };
            self.branches.insert(key, branch);
        }
        let mut promised = FxHashMap::<ObjectKey, Resources>::default();
        for (_, key) in depths.into_iter().sorted().rev() {
            let Some(branch) = self.branches.get_mut(&key) else { continue };
            branch.has_children = promised.contains_key(&key);
            for (resource, amount) in promised.remove(&key).unwrap_or_default().iter() {
                branch.guarantee.set(resource, branch.guarantee.get(resource).max(amount));
            }
            branch.parent.iter().for_each(|parent| *promised.entry(parent.clone()).or_default() += &branch.guarantee);
        }
        let guarantees = all.values().flat_map(|queue| queue.guarantee.iter());
        let bounded = guarantees.filter(|(_, amount)| (1..Queue::UNLIMITED).contains(&amount.units()));
        self.named_by_queues = bounded.map(|(name, _)| name.clone()).unique().collect();
        self.reserving = all.values().filter(|it| !it.reserved.is_empty()).map(|it| it.meta.key.clone()).collect();
    }

    /// Charges every account afresh, since a Queue that comes or goes takes pods from another.
    fn recount(&mut self) {
        self.branches.values_mut().for_each(|branch| branch.used = Used::default());
        (self.used_by_quotas, self.used_by_queues) = Default::default();
        let accounts = std::mem::take(&mut self.accounts);
        for (namespace, (name, used)) in accounts.iter().flat_map(|(at, all)| all.iter().map(move |it| (at, it))) {
            let Some(branch) = self.resolve(namespace, name) else { continue };
            let (is_quota, path) = (branch.is_quota(), self.path(branch).map(|it| it.key.clone()).collect_vec());
            *(if is_quota { &mut self.used_by_quotas } else { &mut self.used_by_queues }) += &used.seated;
            for key in path {
                self.branches.get_mut(&key).into_iter().for_each(|branch| branch.used.absorb(used));
            }
        }
        self.accounts = accounts;
    }
}

impl Branch {
    fn new(key: ObjectKey, terms: Queue) -> Self {
        let guarantee = (&terms.guarantee).into();
        Self { key, terms, parent: None, has_children: false, flaw: None, guarantee, used: Used::default() }
    }

    pub(crate) fn is_quota(&self) -> bool {
        self.key.name.is_empty()
    }

    pub(crate) fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }

    /// The lowest priority among its pods that have a seat.
    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.used.priorities.keys().next().copied()
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_quota() { "ElasticQuota" } else { "Queue" }, self.terms.meta.key)
    }
}

impl Used {
    fn count(&mut self, pod: &SizedPod, seat: &Seat, turn: Turn) {
        let parts = [
            (&mut self.seated, true),
            (&mut self.running, pod.status.phase == Phase::Running),
            (&mut self.leaving, pod.is_terminating() && seat.tenure != Tenure::Held),
            (&mut self.held, seat.tenure == Tenure::Held),
        ];
        parts.into_iter().filter(|(_, counts)| *counts).for_each(|(total, _)| add(total, pod.charges(), turn));
        if !turn.tally(self.priorities.entry(pod.priority()).or_default()) {
            self.priorities.remove(&pod.priority());
        }
    }

    fn absorb(&mut self, other: &Self) {
        other.priorities.iter().for_each(|(priority, pods)| *self.priorities.entry(*priority).or_default() += pods);
        self.seated += &other.seated;
        self.running += &other.running;
        self.leaving += &other.leaving;
        self.held += &other.held;
    }
}

/// Wraps rather than saturates, so that counting out always undoes counting in.
fn add(total: &mut Resources, amounts: &Resources, turn: Turn) {
    for (name, amount) in amounts.iter() {
        total.set(name, total.get(name).wrapping_add(Column::bounded(amount).wrapping_mul(turn.sign())));
    }
}
