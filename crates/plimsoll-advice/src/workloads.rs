//! The things that have a size: each with its pods, its template, and whoever else has a say in it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use plimsoll_core::cluster::{Cluster, SizedPod};
use plimsoll_core::object::{self, Labels, Name, Object, ObjectKey, Pod, PodSpec, PodTemplate, WorkloadKind};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::{Mode, OtherAutoscaler, ReplicaRules, Resource, ResourceTarget, TargetRef, owners_of};
use rustc_hash::FxHashMap;

/// An object that advice is about. Prints as `Kind/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Subject {
    pub key: ObjectKey,
    pub kind: Name,
    pub api_version: Name,
}

impl Subject {
    pub(crate) fn new(api_version: &str, kind: &str, key: ObjectKey) -> Self {
        Self { key, kind: kind.into(), api_version: api_version.into() }
    }

    pub(crate) fn workload_kind(&self) -> Option<WorkloadKind> {
        WorkloadKind::find(&self.api_version, &self.kind)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.key)
    }
}

/// A service mesh that adds a container to pods, and sizes it by their annotations.
pub(crate) struct Injector {
    container: &'static str,
    /// For the request and the limit of each of [`Resource::ALL`].
    pub annotations: [[&'static str; 2]; 2],
}

static INJECTORS: [Injector; 2] = [
    Injector {
        container: "istio-proxy",
        annotations: [
            ["sidecar.istio.io/proxyCPU", "sidecar.istio.io/proxyCPULimit"],
            ["sidecar.istio.io/proxyMemory", "sidecar.istio.io/proxyMemoryLimit"],
        ],
    },
    Injector {
        container: "linkerd-proxy",
        annotations: [
            ["config.linkerd.io/proxy-cpu-request", "config.linkerd.io/proxy-cpu-limit"],
            ["config.linkerd.io/proxy-memory-request", "config.linkerd.io/proxy-memory-limit"],
        ],
    },
];

impl Injector {
    pub(crate) fn of(container: &str) -> Option<&'static Self> {
        INJECTORS.iter().find(|injector| injector.container == container)
    }

    fn resize(&self, container: &mut object::Container, annotations: &Labels) {
        let object::Requirements { requests, limits } = &mut container.resources;
        for (resource, keys) in Resource::ALL.into_iter().zip(self.annotations) {
            for (list, key) in [&mut *requests, &mut *limits].into_iter().zip(keys) {
                if let Some(amount) = annotations.get(key).and_then(|text| text.parse::<Quantity>().ok()) {
                    list.set(resource.name(), amount);
                }
            }
        }
    }
}

/// A HorizontalPodAutoscaler or a ScaledObject.
#[derive(Clone)]
pub(crate) struct Scaler {
    pub subject: Subject,
    pub rules: ReplicaRules,
}

pub(crate) struct Workload {
    pub subject: Subject,
    pub pods: Vec<Arc<SizedPod>>,
    /// What its next pod would have: its template after admission, with the containers that are injected.
    pub spec: PodSpec,
    /// As written. `None` where no patch would last, since an operator writes it.
    pub template: Option<PodTemplate>,
    /// Whether it will have further pods, as a Job or a bare pod will not.
    pub is_lasting: bool,
    /// In Unix seconds.
    pub created: Option<i64>,
    pub operator: Option<TargetRef>,
    pub scaler: Option<Scaler>,
    /// The autoscaler that already sets its requests.
    pub sizer: Option<&'static str>,
}

impl Workload {
    pub(crate) fn is(&self, kind: WorkloadKind) -> bool {
        self.subject.workload_kind() == Some(kind)
    }

    /// Whether fewer pods would each have more to do.
    pub(crate) fn shares_load(&self) -> bool {
        self.is_lasting && !self.is(WorkloadKind::DaemonSet) && !self.is(WorkloadKind::CronJob)
    }

    pub(crate) fn is_injected(&self, container: &str) -> bool {
        self.template.as_ref().is_some_and(|it| it.spec.containers.iter().all(|written| written.name != container))
    }

    /// Whether there is a known place to write this container's size.
    pub(crate) fn can_size(&self, container: &str) -> bool {
        // A JSON patch cannot add to annotations without knowing that there are some.
        let can_annotate =
            !self.is(WorkloadKind::Rollout) || self.template.as_ref().is_some_and(|it| !it.annotations.is_empty());
        !self.is_injected(container) || (Injector::of(container).is_some() && can_annotate)
    }

    /// The use of one pod, in millicores or bytes, at which a target calls for another.
    pub(crate) fn scale_point(&self, target: &ResourceTarget) -> Option<(Resource, f64)> {
        let resource = Resource::ALL.into_iter().find(|it| target.resource == it.name())?;
        let watched = self.spec.running_containers().filter(|it| watches(target, &it.name));
        let requested: Option<f64> = watched.map(|it| resource.of(&it.resources.requests).map(|it| it as f64)).sum();
        let point = match (target.utilization, target.average) {
            (Some(percent), _) => requested? * f64::from(percent) / 100.0,
            (None, average) => resource.amount(average?) as f64,
        };
        (point > 0.0).then_some((resource, point))
    }
}

pub(crate) fn watches(target: &ResourceTarget, container: &str) -> bool {
    target.container.as_ref().is_none_or(|name| name == container)
}

/// Whether the pod comes and goes with its node.
pub(crate) fn is_overhead(pod: &Pod) -> bool {
    pod.meta.is_mirror() || pod.meta.controller.as_ref().is_some_and(|owner| owner.kind == "DaemonSet")
}

/// Every workload that has pods, or that has them at other times. Each pod is in exactly one.
pub(crate) fn gather(cluster: &Cluster, objects: &[Object]) -> Vec<Workload> {
    let (catalog, autoscalers) = (cluster.catalog(), Autoscalers::among(objects));
    let mut found = BTreeMap::<Subject, (Option<TargetRef>, Vec<Arc<SizedPod>>)>::new();
    for (pod, _) in cluster.pods().filter(|(pod, _)| !pod.is_terminating()) {
        let (subject, operator) = owner(cluster, pod);
        found.entry(subject).or_insert((operator, Vec::new())).1.push(pod.clone());
    }
    for kind in [WorkloadKind::CronJob, WorkloadKind::Deployment, WorkloadKind::StatefulSet] {
        for meta in catalog.workloads(kind).map(|it| &it.meta).filter(|meta| meta.controller.is_none()) {
            if kind == WorkloadKind::CronJob
                || autoscalers.scalers.contains_key(&(kind.name().into(), meta.key.clone()))
            {
                found.entry(Subject::new(kind.api_version(), kind.name(), meta.key.clone())).or_default();
            }
        }
    }

    let describe = |(subject, (operator, mut pods)): (Subject, (Option<TargetRef>, Vec<Arc<SizedPod>>))| {
        pods.sort_by(|a, b| (a.meta.created, a.key()).cmp(&(b.meta.created, b.key())));
        let object = subject.workload_kind().and_then(|kind| catalog.workload(kind, &subject.key));
        let written = object.filter(|it| operator.is_none() && !it.template.spec.containers.is_empty());
        let spec = match (written, pods.last()) {
            (Some(written), newest) => next_pod(cluster, written, newest),
            (None, newest) => PodSpec::clone(&newest?.spec),
        };
        let is_lasting = match subject.workload_kind() {
            Some(kind) => kind != WorkloadKind::Job,
            None => subject.kind != "Pod" && !spec.runs_to_completion,
        };
        let by_operator = operator.as_ref().map(|it| (it.kind.clone(), subject.key.sibling(it.name.clone())));
        let names = || [(subject.kind.clone(), subject.key.clone())].into_iter().chain(by_operator.clone());
        Some(Workload {
            scaler: names().find_map(|name| autoscalers.scalers.get(&name)).cloned(),
            sizer: names().find_map(|name| autoscalers.sizers.get(&name)).copied(),
            created: object.and_then(|it| it.meta.created).map(|at| at.as_second()),
            template: written.map(|it| it.template.clone()),
            subject,
            pods,
            spec,
            is_lasting,
            operator,
        })
    };
    found.into_iter().filter_map(describe).collect()
}

/// A pod's workload, and the operator's object above that.
fn owner(cluster: &Cluster, pod: &Pod) -> (Subject, Option<TargetRef>) {
    let owners = if pod.meta.is_mirror() { Vec::new() } else { owners_of(cluster, pod) };
    let is_whole = |owner: &TargetRef| owner.workload_kind().is_some_and(|kind| kind != WorkloadKind::ReplicaSet);
    let is_custom = |owner: &TargetRef| owner.workload_kind().is_none();
    let index = owners.iter().rposition(is_whole).or_else(|| owners.iter().position(is_custom)).unwrap_or(0);
    match owners.get(index) {
        Some(TargetRef { api_version, kind, name }) => {
            (Subject::new(api_version, kind, pod.key().sibling(name.clone())), owners.get(index + 1).cloned())
        }
        None => (Subject::new("v1", "Pod", pod.key().clone()), None),
    }
}

fn next_pod(cluster: &Cluster, workload: &object::Workload, newest: Option<&Arc<SizedPod>>) -> PodSpec {
    let mut pod = workload.new_pod("");
    _ = cluster.admit(&mut pod);
    let mut spec = Arc::unwrap_or_clone(pod.spec);
    let running = newest.into_iter().flat_map(|pod| pod.spec.running_containers());
    let injected = running.filter(|it| spec.containers.iter().all(|own| own.name != it.name)).cloned().collect_vec();
    for mut container in injected {
        if let Some(injector) = Injector::of(&container.name) {
            injector.resize(&mut container, &workload.template.annotations);
        }
        spec.containers.push(container);
    }
    spec
}

/// By the kind and key of their targets.
#[derive(Default)]
struct Autoscalers {
    scalers: FxHashMap<(Name, ObjectKey), Scaler>,
    sizers: FxHashMap<(Name, ObjectKey), &'static str>,
}

impl Autoscalers {
    fn among(objects: &[Object]) -> Self {
        let mut all = Self::default();
        let name = |key: &ObjectKey, target: &TargetRef| (target.kind.clone(), key.sibling(target.name.clone()));
        // KEDA restores the HPA that it made, so its own object comes first.
        for object in objects.iter().sorted_by_key(|object| !matches!(object, Object::ScaledObject(_))) {
            match object {
                Object::ScaledObject(it) => all.add_scaler("keda.sh/v1alpha1", "ScaledObject", it),
                Object::HorizontalPodAutoscaler(it) => all.add_scaler("autoscaling/v2", "HorizontalPodAutoscaler", it),
                Object::VerticalPodAutoscaler(it) => {
                    all.sizers.extend(it.target.iter().map(|target| (name(&it.meta.key, target), "A VPA")));
                }
                Object::HybridScaler(it) => {
                    let acting = it.spec.iter().filter(|spec| spec.mode != Mode::Recommend);
                    all.sizers.extend(acting.map(|spec| (name(&it.meta.key, &spec.target), "A HybridScaler")));
                }
                _ => {}
            }
        }
        all
    }

    fn add_scaler(&mut self, api_version: &str, kind: &str, autoscaler: &OtherAutoscaler) {
        let (Some(target), Some(mut rules)) = (&autoscaler.target, autoscaler.rules()) else { return };
        let (meta, subject) = (&autoscaler.meta, Subject::new(api_version, kind, autoscaler.meta.key.clone()));
        rules.max = rules.max.max(rules.min).max(1);
        rules.is_editable &= meta.controller.is_none();
        if rules.min == rules.max {
            rules.targets.clear();
        }
        let target = (target.kind.clone(), meta.key.sibling(target.name.clone()));
        match self.scalers.get_mut(&target) {
            Some(known) if meta.controller.as_ref().is_some_and(|owner| owner.kind == known.subject.kind) => {}
            Some(known) if known.subject != subject => {
                known.rules.is_editable = false;
                known.rules.targets.extend(rules.targets);
            }
            _ => drop(self.scalers.insert(target, Scaler { subject, rules })),
        }
    }
}
