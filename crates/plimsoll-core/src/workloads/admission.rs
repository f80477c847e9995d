//! What a webhook needs to know of a cluster to size a pod that is being created.

use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

use super::original::OriginalResources;
use super::owners::{TargetKey, owners_of};
use crate::cluster::{Cluster, Store};
use crate::object::per_resource::{Resource, limits, requests};
use crate::object::resource_quota::{Counted, ResourceQuota};
use crate::object::scaler::HybridScaler;
use crate::object::scaler_spec::TargetRef;
use crate::object::{CPU, Container, ContainerKind, Kind, LimitRange, Object, ObjectKey, Pod, PodSpec, QosClass};
use crate::units::Millicores;

/// On a pod, its workload or its Namespace, the nearest winning. `burstable` lets a Guaranteed pod be made Burstable.
const QOS_ANNOTATION: &str = "plimsoll.dev/qos";

/// The objects that decide a new pod's size. It stands apart from the engine, so that it can answer while that is busy.
#[derive(Debug, Default)]
pub struct Admission {
    /// Without nodes and pods.
    cluster: Cluster,
    quotas: Store<ResourceQuota>,
    /// Those that give new pods a size.
    scalers: Store<HybridScaler>,
    by_target: FxHashMap<TargetKey, BTreeSet<ObjectKey>>,
}

/// A new pod, sized.
#[derive(Debug)]
pub struct Admitted {
    /// What it is to have.
    pub spec: PodSpec,
    /// What it must record.
    pub original: OriginalResources,
}

impl Admission {
    /// Whether [`Self::observe`] has any use for this kind.
    pub fn reads(kind: Kind) -> bool {
        matches!(
            kind,
            Kind::HybridScaler | Kind::Namespace | Kind::Workload(_) | Kind::LimitRange | Kind::ResourceQuota
        )
    }

    /// Takes in the new state of an object; `None` if it is gone.
    pub fn observe(&mut self, kind: Kind, key: &ObjectKey, object: Option<&Object>) {
        match (kind, object) {
            (_, Some(Object::HybridScaler(scaler))) => self.observe_scaler(key, Some(scaler)),
            (Kind::HybridScaler, _) => self.observe_scaler(key, None),
            (Kind::ResourceQuota, quota) => drop(self.quotas.swap(key, quota.cloned())),
            _ if !Self::reads(kind) => {}
            (_, Some(object)) => self.cluster.apply(object.clone()),
            (_, None) => self.cluster.remove(kind, key),
        }
    }

    fn observe_scaler(&mut self, key: &ObjectKey, scaler: Option<&HybridScaler>) {
        let target = |scaler: &HybridScaler| Some(TargetKey::new(&key.namespace, &scaler.spec.as_ref().ok()?.target));
        if let Some(old) = self.scalers.get(key).and_then(target)
            && self.by_target.get_mut(&old).is_some_and(|all| all.remove(key) && all.is_empty())
        {
            self.by_target.remove(&old);
        }
        let sizes = |scaler: &&HybridScaler| {
            !scaler.status.new_pods.is_empty() && scaler.spec.as_ref().is_ok_and(|spec| spec.mode.resizes())
        };
        let scaler = scaler.filter(sizes);
        if let Some(target) = scaler.and_then(target) {
            self.by_target.entry(target).or_default().insert(key.clone());
        }
        self.scalers.swap(key, scaler.map(|it| HybridScaler { learning_state: Vec::new(), ..it.clone() }.into()));
    }

    /// `None` leaves the pod as it is. It may be asked again after another webhook has added containers.
    pub fn size(&self, pod: &Pod) -> Option<Admitted> {
        let (namespace, catalog) = (&pod.key().namespace, self.cluster.catalog());
        let owners = owners_of(&self.cluster, pod);
        let scaler = owners.iter().find_map(|owner| self.by_target.get(&TargetKey::new(namespace, owner))?.first());
        let scaler = self.scalers.get(scaler?).filter(|_| !catalog.is_frozen(namespace))?;
        let ranges: Vec<_> = catalog.limit_ranges.in_namespace(namespace).collect();

        let burstable = self.may_be_burstable(pod, &owners).then(|| burstable(&pod.spec, &ranges)).flatten();
        let spec = scaler.size_new_pod(burstable.as_ref().unwrap_or(&pod.spec), &ranges).or(burstable)?;
        (spec != *pod.spec && self.fits_quotas(pod, &spec)).then(|| Admitted { spec, original: original(pod) })
    }

    fn may_be_burstable(&self, pod: &Pod, owners: &[TargetRef]) -> bool {
        let catalog = self.cluster.catalog();
        let workload =
            |owner: &TargetRef| catalog.workload(owner.workload_kind()?, &pod.key().sibling(owner.name.clone()));
        // A ReplicaSet has a copy of its Deployment's annotations, which outlives their removal.
        let workload = owners.iter().rev().find_map(workload).map(|workload| &workload.meta);
        let mut nearest_first = [Some(&pod.meta), workload, catalog.namespace(&pod.key().namespace)].into_iter();
        let value = nearest_first.find_map(|meta| meta?.annotations.get(QOS_ANNOTATION));
        value.is_some_and(|value| value.trim().eq_ignore_ascii_case("burstable"))
    }

    /// A pod that outgrew a quota would be refused, where its template's size might not be.
    fn fits_quotas(&self, pod: &Pod, sized: &PodSpec) -> bool {
        let sizes = [
            (Counted::Requests, requests(&pod.spec), requests(sized)),
            (Counted::Limits, limits(&pod.spec), limits(sized)),
        ];
        self.quotas.in_namespace(&pod.key().namespace).all(|quota| {
            sizes.iter().all(|&(counted, old, new)| {
                let grown = Resource::ALL.into_iter().filter(|&resource| new[resource] > old[resource]);
                grown.into_iter().all(|it| quota.left(counted, it).is_none_or(|left| new[it] <= left as f64))
            })
        })
    }
}

/// A Guaranteed pod with one CPU request a millicore below its limit. A pod's class can only be chosen as it is created.
pub(super) fn burstable(spec: &PodSpec, ranges: &[&LimitRange]) -> Option<PodSpec> {
    if spec.qos_class() != QosClass::Guaranteed || spec.resources != Default::default() {
        return None;
    }
    let mut spec = spec.clone();
    let cpu = |container: &Container| container.resources.requests.cpu().map_or(0, |cpu| cpu.0);
    let running = spec.containers.iter_mut().filter(|container| container.kind != ContainerKind::Init);
    let largest = running.max_by_key(|container| cpu(container))?;
    let lowered = cpu(largest) - 1;
    let is_allowed = ranges.iter().flat_map(|range| range.containers.iter().chain(&range.pods)).all(|bounds| {
        let within_ratio = |ratio: f64| lowered as f64 * ratio >= (lowered + 1) as f64;
        bounds.min.cpu().is_none_or(|min| min.0 <= lowered)
            && bounds.max_ratio.get(CPU).is_none_or(|ratio| within_ratio(ratio.as_f64()))
    });
    largest.resources.requests.set(CPU, Millicores(lowered));
    (is_allowed && lowered > 0).then_some(spec)
}

/// What an earlier call recorded, and the present size of the containers that were added since.
fn original(pod: &Pod) -> OriginalResources {
    let (recorded, mut spec) = (OriginalResources::recorded(pod).unwrap_or_default(), PodSpec::clone(&pod.spec));
    for container in &mut spec.containers {
        container.resources = recorded.or_present(container).clone();
    }
    OriginalResources::of(&spec)
}
