//! What each namespace uses, beside what its ElasticQuota allows.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

use super::{Column, SizedPod, Store, Turn};
use crate::object::{
    API_VERSION, CPU, EPHEMERAL_STORAGE, ElasticQuota, Kind, LEGACY_API_VERSION, Legacy, MEMORY, Name, Object,
    ObjectKey, PODS, Phase, ResourceList, Resources,
};
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas {
    objects: Store<ElasticQuota>,
    legacy_objects: Store<Legacy<ElasticQuota>>,
    /// Kept for every namespace, since a quota may be created after its pods.
    used: FxHashMap<Name, Used>,
    terms: FxHashMap<Name, Terms>,
    /// How many quotas name each resource.
    named: FxHashMap<Name, u32>,
    total_min: Resources,
    total_used: Resources,
}

/// The requests of a namespace's pods.
#[derive(Clone, Debug, Default)]
struct Used {
    /// How many pods have each priority.
    priorities: BTreeMap<i32, u32>,
    seated: Resources,
    running: Resources,
    /// The part of `seated` that is terminating.
    leaving: Resources,
}

/// The quota in force in a namespace.
#[derive(Clone, Debug)]
struct Terms {
    name: Name,
    min: Resources,
    max: Resources,
    /// `max` cannot tell a ceiling of 0 from none.
    capped: ResourceList,
    named: Vec<Name>,
}

/// The rule by which a quota refuses a pod, and the resource that breaks it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Excess {
    /// The namespace would pass its ceiling.
    OverMax(Name),
    /// The quotas together would use more than they are guaranteed, so there is nothing to borrow.
    OverTotalMin(Name),
}

const NOTHING: &Resources = &Resources::new(Millicores(0), Bytes(0));

impl Quotas {
    pub(crate) fn has_any(&self) -> bool {
        !self.terms.is_empty()
    }

    /// Every ElasticQuota, with its API version.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, &ElasticQuota)> {
        let legacy = self.legacy_objects.iter().map(|legacy| (LEGACY_API_VERSION, &legacy.0));
        self.objects.iter().map(|quota| (API_VERSION, quota)).chain(legacy)
    }

    /// The ElasticQuotas of one namespace.
    pub(crate) fn of<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a ElasticQuota> + use<'a> {
        self.objects.in_namespace(namespace).chain(self.legacy_objects.in_namespace(namespace).map(|legacy| &legacy.0))
    }

    /// What a quota's `status.used` should say.
    pub(crate) fn running(&self, quota: &ElasticQuota) -> ResourceList {
        let named = quota.min.iter().chain(quota.max.iter()).map(|(name, _)| (name.as_str(), 0));
        let running = self.used.get(&quota.meta.key.namespace).map_or(NOTHING, |used| &used.running);
        let quantity =
            |name, amount| if name == CPU { Quantity::from_millis(amount) } else { Quantity::from_units(amount) };
        named.chain(running.iter()).map(|(name, amount)| (name, quantity(name, amount))).collect()
    }

    /// The name of the quota in force: of several in a namespace, the oldest.
    pub(crate) fn in_force(&self, namespace: &str) -> Option<&Name> {
        self.terms.get(namespace).map(|terms| &terms.name)
    }

    /// Why the namespace may not take `more`.
    pub(crate) fn excess(&self, namespace: &str, more: &Resources) -> Option<Excess> {
        let (terms, used) = (self.terms.get(namespace)?, self.used(namespace));
        let over_max = self
            .compared(more)
            .find(|&resource| terms.capped.get(resource).is_some() && exceeds(used, more, &terms.max, resource));
        let over_total = || self.compared(more).find(|name| exceeds(&self.total_used, more, &self.total_min, name));
        over_max.map(|name| Excess::OverMax(name.into())).or_else(|| Some(Excess::OverTotalMin(over_total()?.into())))
    }

    /// Whether the namespace has a quota, and would stay within its guarantee with `more`.
    pub(crate) fn guarantees(&self, namespace: &str, more: &Resources) -> bool {
        self.terms.get(namespace).is_some_and(|terms| {
            !self.compared(more).any(|resource| exceeds(self.used(namespace), more, &terms.min, resource))
        })
    }

    /// Whether a pod that has a seat is beyond its quota's guarantee. This mirrors [`Self::guarantees`], or else the
    /// replacement of a pod that was evicted as a borrower could come back as an owner.
    ///
    /// Pods that are leaving have given their share back already, so no other pod is evicted for it.
    pub(crate) fn borrows(&self, pod: &SizedPod) -> bool {
        let namespace = &pod.key().namespace;
        self.terms.get(namespace).zip(self.used.get(namespace)).is_some_and(|(terms, used)| {
            let leaving = if pod.is_terminating() { NOTHING } else { &used.leaving };
            let staying = |name| used.seated.get(name).saturating_sub(leaving.get(name));
            self.compared(pod.requests()).any(|name| staying(name) > terms.min.get(name))
        })
    }

    /// The lowest priority among the namespace's pods that have a seat.
    pub(crate) fn lowest_priority(&self, namespace: &str) -> Option<i32> {
        self.used.get(namespace)?.priorities.keys().next().copied()
    }

    pub(crate) fn is_any_borrowing(&self) -> bool {
        self.terms.iter().any(|(namespace, terms)| {
            self.used(namespace).iter().any(|(name, used)| self.is_enforced(name) && used > terms.min.get(name))
        })
    }

    fn used(&self, namespace: &str) -> &Resources {
        self.used.get(namespace).map_or(NOTHING, |used| &used.seated)
    }

    fn compared<'a>(&'a self, more: &'a Resources) -> impl Iterator<Item = &'a str> {
        let others = more.iter().map(|(name, _)| name).filter(|name| !is_basic(name));
        BASIC.into_iter().chain(others).filter(|name| self.is_enforced(name))
    }

    /// Nearly every pod requests the basic resources, so quotas that are silent on one must not forbid it.
    fn is_enforced(&self, resource: &str) -> bool {
        resource != PODS && (!is_basic(resource) || self.named.contains_key(resource))
    }

    pub(super) fn count(&mut self, pod: &SizedPod, turn: Turn) {
        let namespace = &pod.key().namespace;
        let requests = || pod.requests().iter().map(|(name, amount)| (name, Column::bounded(amount)));
        let used = self.used.entry(namespace.clone()).or_default();
        add(&mut used.seated, requests(), turn);
        if pod.status.phase == Phase::Running {
            add(&mut used.running, requests(), turn);
        }
        if pod.is_terminating() {
            add(&mut used.leaving, requests(), turn);
        }
        if !turn.tally(used.priorities.entry(pod.priority()).or_default()) {
            used.priorities.remove(&pod.priority());
        }
        if used.priorities.is_empty() {
            self.used.remove(namespace);
        }
        if self.terms.contains_key(namespace) {
            add(&mut self.total_used, requests(), turn);
        }
    }

    pub(super) fn swap(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let previous = if kind == Kind::ElasticQuota {
            self.objects.swap(key, object)
        } else {
            self.legacy_objects.swap(key, object)
        };
        self.count_terms(&key.namespace, Turn::Leaves);
        match self.of(&key.namespace).min_by_key(|quota| (quota.meta.created, &quota.meta.key)).map(Terms::of) {
            Some(oldest) => self.terms.insert(key.namespace.clone(), oldest),
            None => self.terms.remove(&key.namespace),
        };
        self.count_terms(&key.namespace, Turn::Arrives);
        previous
    }

    fn count_terms(&mut self, namespace: &str, turn: Turn) {
        let Some(terms) = self.terms.get(namespace) else { return };
        add(&mut self.total_min, terms.min.iter().map(|(name, amount)| (name, Column::bounded(amount))), turn);
        add(&mut self.total_used, self.used.get(namespace).map_or(NOTHING, |used| &used.seated).iter(), turn);
        for resource in &terms.named {
            if !turn.tally(self.named.entry(resource.clone()).or_default()) {
                self.named.remove(resource);
            }
        }
    }
}

impl Terms {
    fn of(quota: &ElasticQuota) -> Self {
        Self {
            name: quota.meta.key.name.clone(),
            min: (&quota.min).into(),
            max: (&quota.max).into(),
            capped: quota.max.clone(),
            named: quota.min.iter().chain(quota.max.iter()).map(|(name, _)| name.clone()).unique().collect(),
        }
    }
}

const BASIC: [&str; 3] = [CPU, MEMORY, EPHEMERAL_STORAGE];

fn is_basic(resource: &str) -> bool {
    BASIC.contains(&resource)
}

fn exceeds(used: &Resources, more: &Resources, limit: &Resources, resource: &str) -> bool {
    used.get(resource).saturating_add(more.get(resource)) > limit.get(resource)
}

/// Wraps rather than saturates, so that counting out always undoes counting in.
fn add<'a>(total: &mut Resources, amounts: impl Iterator<Item = (&'a str, i64)>, turn: Turn) {
    amounts.for_each(|(name, amount)| total.set(name, total.get(name).wrapping_add(amount.wrapping_mul(turn.sign()))));
}
