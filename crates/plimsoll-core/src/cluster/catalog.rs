//! The objects around pods and nodes, other than storage.

use std::collections::BTreeMap;

use super::postings::{IndexKey, Postings};
use super::{Store, Turn};
use crate::object::resource_quota::ResourceQuota;
use crate::object::{
    DisruptionBudget, Kind, Labels, LimitRange, Meta, NamedTemplate, Namespace, Object, ObjectKey, Pod, PriorityClass,
    ProvisioningRequest, RuntimeClass, Service, Workload, WorkloadKind,
};

/// The objects that group pods, make them, protect them or fill them in.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// PodDisruptionBudgets.
    pub budgets: Store<DisruptionBudget>,
    /// LimitRanges.
    pub limit_ranges: Store<LimitRange>,
    pub(crate) resource_quotas: Store<ResourceQuota>,
    pub(crate) provisioning_requests: Store<ProvisioningRequest>,
    pub(crate) pod_templates: Store<NamedTemplate>,
    pub(super) priority_classes: Store<PriorityClass>,
    pub(super) runtime_classes: Store<RuntimeClass>,
    namespaces: Store<Namespace>,
    services: Store<Service>,
    services_by_selector: Postings<ObjectKey>,
    workloads: BTreeMap<WorkloadKind, Store<Workload>>,
}

impl Catalog {
    /// The workload with this kind and key.
    pub fn workload(&self, kind: WorkloadKind, key: &ObjectKey) -> Option<&Workload> {
        self.workloads.get(&kind)?.get(key)
    }

    /// The workloads of one kind.
    pub fn workloads(&self, kind: WorkloadKind) -> impl Iterator<Item = &Workload> {
        self.workloads.get(&kind).into_iter().flat_map(Store::iter)
    }

    /// The workload that controls an object. Like kube-scheduler, this goes by name and not by uid.
    pub fn controller_of(&self, meta: &Meta) -> Option<&Workload> {
        let (kind, key) = meta.workload()?;
        self.workload(kind, &key)
    }

    /// A namespace's labels, if its object is known.
    pub fn namespace_labels(&self, namespace: &str) -> Option<&Labels> {
        self.namespace(namespace).map(|meta| &meta.labels)
    }

    /// A namespace's metadata, if its object is known.
    pub fn namespace(&self, name: &str) -> Option<&Meta> {
        self.namespaces.named(name).map(|namespace| &namespace.meta)
    }

    /// Whether every resize, scaling and move in a namespace has been stopped, as by `plimsoll freeze`.
    pub fn is_frozen(&self, namespace: &str) -> bool {
        let value = self.namespace(namespace).and_then(|meta| meta.annotations.get(Namespace::FROZEN_ANNOTATION));
        value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }

    /// The Services that select a pod.
    pub(crate) fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Service> {
        let candidates = self.services_by_selector.under(IndexKey::selecting(&pod.meta.labels));
        let local = candidates.filter(|key| key.namespace == pod.key().namespace);
        local.filter_map(|key| self.services.get(key)).filter(|service| service.selector.matches(&pod.meta.labels))
    }

    pub(super) fn swap(&mut self, kind: Kind, key: &ObjectKey, object: Option<Object>) -> Option<Object> {
        match kind {
            Kind::DisruptionBudget => self.budgets.swap(key, object),
            Kind::LimitRange => self.limit_ranges.swap(key, object),
            Kind::ResourceQuota => self.resource_quotas.swap(key, object),
            Kind::ProvisioningRequest => self.provisioning_requests.swap(key, object),
            Kind::NamedTemplate => self.pod_templates.swap(key, object),
            Kind::PriorityClass => self.priority_classes.swap(key, object),
            Kind::RuntimeClass => self.runtime_classes.swap(key, object),
            Kind::Namespace => self.namespaces.swap(key, object),
            Kind::Workload(kind) => self.workloads.entry(kind).or_default().swap(key, object),
            Kind::Service => {
                self.file_service(key, Turn::Leaves);
                let previous = self.services.swap(key, object);
                self.file_service(key, Turn::Arrives);
                previous
            }
            // The rest is kept elsewhere in the cluster, or by the controller that it is for.
            _ => None,
        }
    }

    fn file_service(&mut self, key: &ObjectKey, turn: Turn) {
        if let Some(service) = self.services.get(key).filter(|service| !service.selector.is_empty()) {
            self.services_by_selector.file(key, IndexKey::of_selector(&service.selector), turn);
        }
    }
}
