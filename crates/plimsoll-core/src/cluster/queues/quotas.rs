//! ElasticQuotas as queues.

use itertools::Itertools;

use super::{Branch, Queues, Turn, Used, add};
use crate::object::{
    API_VERSION, CPU, ElasticQuota, Kind, LEGACY_API_VERSION, Name, Object, ObjectKey, Queue, ResourceList,
};
use crate::quantity::Quantity;

impl Queues {
    /// Every ElasticQuota, with its API version.
    pub(crate) fn all_quotas(&self) -> impl Iterator<Item = (&'static str, &ElasticQuota)> {
        let legacy = self.legacy_quotas.iter().map(|legacy| (LEGACY_API_VERSION, &legacy.0));
        self.quotas.iter().map(|quota| (API_VERSION, quota)).chain(legacy)
    }

    /// The ElasticQuotas of one namespace.
    pub(crate) fn quotas_of<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a ElasticQuota> + use<'a> {
        self.quotas.in_namespace(namespace).chain(self.legacy_quotas.in_namespace(namespace).map(|legacy| &legacy.0))
    }

    /// The quota in force: of several in a namespace, the oldest.
    pub(crate) fn quota_in_force(&self, namespace: &Name) -> Option<&Branch> {
        self.resolve(namespace, "")
    }

    /// What a quota's `status.used` should say.
    pub(crate) fn running(&self, quota: &ElasticQuota) -> ResourceList {
        let named = quota.min.iter().chain(quota.max.iter()).map(|(name, _)| (name.as_str(), 0));
        let running = self.quota_in_force(&quota.meta.key.namespace).into_iter().flat_map(|it| it.used.running.iter());
        let quantity =
            |name, amount| if name == CPU { Quantity::from_millis(amount) } else { Quantity::from_units(amount) };
        named.chain(running).map(|(name, amount)| (name, quantity(name, amount))).collect()
    }

    pub(super) fn swap_quota(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        let previous = if kind == Kind::ElasticQuota {
            self.quotas.swap(key, object)
        } else {
            self.legacy_quotas.swap(key, object)
        };
        let key = key.sibling("");
        if let Some(old) = self.branches.remove(&key) {
            self.count_quota(&old, Turn::Leaves);
            self.used_by_quotas -= &old.used.seated;
        }
        let oldest = self.quotas_of(&key.namespace).min_by_key(|quota| (quota.meta.created, &quota.meta.key));
        if let Some(ElasticQuota { meta, min, max, .. }) = oldest.cloned() {
            let mut used = Used::default();
            let accounts = self.accounts.get(&key.namespace).into_iter().flatten();
            accounts
                .filter(|(name, _)| self.resolve(&key.namespace, name).is_none())
                .for_each(|(_, it)| used.absorb(it));
            self.used_by_quotas += &used.seated;
            let branch =
                Branch { used, ..Branch::new(key.clone(), Queue { guarantee: min, ceiling: max, ..Queue::new(meta) }) };
            self.count_quota(&branch, Turn::Arrives);
            self.branches.insert(key, branch);
        }
        previous
    }

    fn count_quota(&mut self, quota: &Branch, turn: Turn) {
        add(&mut self.total_min, &quota.guarantee, turn);
        for resource in quota.terms.guarantee.iter().chain(quota.terms.ceiling.iter()).map(|(name, _)| name).unique() {
            if !turn.tally(self.named_by_quotas.entry(resource.clone()).or_default()) {
                self.named_by_quotas.remove(resource);
            }
        }
    }
}
