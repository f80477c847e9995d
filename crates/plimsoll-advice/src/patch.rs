//! Changes as files that both `kubectl patch` and Kustomize take.

use itertools::Itertools;
use plimsoll_core::object::{Container, ContainerKind, ResourceList, WorkloadKind};
use plimsoll_core::quantity::Quantity;
use plimsoll_core::workloads::{Resource, ResourceTarget};
use serde_json::{Map, Value, json};
use xxhash_rust::xxh64::xxh64;

use crate::sizing::Review;
use crate::workloads::{Injector, Scaler, Subject};

/// Leaves room within a file system's 255 bytes.
const LONGEST_NAME: usize = 200;

/// A change to one object.
#[derive(Clone, Debug)]
pub(crate) struct Patch {
    subject: Subject,
    /// A list of JSON operations, or else a strategic merge patch.
    body: Value,
}

/// Whether it is a DNS subdomain, as every name in a cluster is. Such a name is safe in a path and in a command.
pub(crate) fn is_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label =
        |it: &str| it.starts_with(is_plain) && it.ends_with(is_plain) && it.chars().all(|c| is_plain(c) || c == '-');
    name.len() <= 253 && name.split('.').all(is_label)
}

impl Patch {
    /// `None` for a name that no cluster has.
    pub(crate) fn operations(subject: &Subject, operations: Vec<Value>) -> Option<Self> {
        Self::new(subject, operations.into())
    }

    fn merge(subject: &Subject, spec: Value) -> Option<Self> {
        let Subject { api_version, kind, key } = subject;
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        Self::new(subject, json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
    }

    fn new(subject: &Subject, body: Value) -> Option<Self> {
        let key = &subject.key;
        (is_name(&key.name) && (key.namespace.is_empty() || is_name(&key.namespace)))
            .then(|| Self { subject: subject.clone(), body })
    }

    /// Below the folder of patches.
    pub(crate) fn path(&self) -> String {
        let (kind, key) = (self.subject.kind.to_lowercase(), &self.subject.key);
        let name = match key.name.get(..LONGEST_NAME) {
            Some(start) => format!("{start}-{:016x}", xxh64(key.name.as_bytes(), 0)),
            None => key.name.to_string(),
        };
        format!("{}/{kind}-{name}.yaml", key.namespace).trim_start_matches('/').to_owned()
    }

    fn group_and_version(&self) -> (&str, &str) {
        self.subject.api_version.split_once('/').unwrap_or(("", &self.subject.api_version))
    }

    /// What applies it, from the folder of patches.
    pub(crate) fn command(&self) -> String {
        let (Subject { kind, key, .. }, (group, _)) = (&self.subject, self.group_and_version());
        let resource = if group.contains('.') { format!("{kind}.{group}") } else { kind.to_string() }.to_lowercase();
        let namespace = if key.namespace.is_empty() { String::new() } else { format!(" -n {}", key.namespace) };
        let form = if self.body.is_array() { " --type json" } else { "" };
        format!("kubectl patch {resource} {}{namespace}{form} --patch-file {}", key.name, self.path())
    }

    pub(crate) fn text(&self) -> String {
        yaml(&self.body)
    }
}

fn yaml(value: &Value) -> String {
    // JSON is YAML too.
    serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string())
}

/// A Kustomize component with all these patches. Each has a target, so one whose object a build lacks is passed over.
pub(crate) fn component<'a>(patches: impl Iterator<Item = &'a Patch>) -> String {
    let entry = |patch: &Patch| {
        let (Subject { kind, key, .. }, (group, _)) = (&patch.subject, patch.group_and_version());
        let target = [("group", group), ("kind", kind), ("namespace", &key.namespace), ("name", &key.name)];
        // Kustomize reads these as regular expressions.
        let given = target.into_iter().filter(|(_, value)| !value.is_empty());
        let target: Map<_, _> = given.map(|(field, value)| (field.into(), value.replace('.', r"\.").into())).collect();
        json!({"path": patch.path(), "target": target})
    };
    let patches = patches.map(entry).collect_vec();
    yaml(&json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches}))
}

pub(crate) fn add(path: &str, value: impl serde::Serialize) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

/// Makes a patch fail where a list has changed its order since it was read.
fn test(path: &str, value: &str) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

/// The patches of a review, in the order in which to apply them. `None` if one cannot be written.
pub(crate) fn for_review(review: &Review<'_>) -> Option<Vec<Patch>> {
    let (workload, mut patches) = (review.workload, Vec::new());
    // Half of a change is worse than none, so an operator's workload has no patch for its autoscaler either.
    workload.template.as_ref()?;
    if let Some(scaler) = workload.scaler.as_ref().filter(|_| !review.targets.is_empty() || review.floor.is_some()) {
        patches.push(for_scaler(scaler, review)?);
    }
    if review.changes().next().is_some() {
        patches.push(if workload.is(WorkloadKind::Rollout) { by_operations(review) } else { by_merge(review) }?);
    }
    Some(patches)
}

/// The annotations that size the injected containers. An injector that finds one drops its defaults for the others.
fn annotations(review: &Review<'_>) -> Vec<(&'static str, Quantity)> {
    let injected = review.changes().filter(|(old, _)| review.workload.is_injected(&old.name));
    let mut annotations = Vec::new();
    for (container, injector) in injected.filter_map(|(_, new)| Some((new, Injector::of(&new.name)?))) {
        for (resource, keys) in Resource::ALL.into_iter().zip(injector.annotations) {
            let amounts =
                [&container.resources.requests, &container.resources.limits].map(|it| it.get(resource.name()));
            annotations.extend(keys.into_iter().zip(amounts).filter_map(|(key, amount)| Some((key, amount?))));
        }
    }
    annotations
}

fn written<'a>(review: &'a Review<'_>) -> impl Iterator<Item = (&'a Container, &'a Container)> {
    review.changes().filter(|(old, _)| !review.workload.is_injected(&old.name))
}

fn list_of(container: &Container) -> &'static str {
    if container.kind == ContainerKind::App { "containers" } else { "initContainers" }
}

/// The requests and the limits, each with the amounts that differ, unless none does.
fn differences<'a>(
    old: &Container,
    new: &'a Container,
) -> impl Iterator<Item = (&'static str, &'a ResourceList, ResourceList)> {
    let (old, new) = (&old.resources, &new.resources);
    let sides = [("requests", &old.requests, &new.requests), ("limits", &old.limits, &new.limits)];
    let differing = sides.map(|(side, old, new)| {
        (side, new, new.iter().filter(|(name, amount)| old.get(name) != Some(*amount)).collect::<ResourceList>())
    });
    differing.into_iter().filter(|(.., differing)| !differing.is_empty())
}

fn by_merge(review: &Review<'_>) -> Option<Patch> {
    let mut template = json!({});
    for (list, changes) in written(review).into_group_map_by(|(old, _)| list_of(old)) {
        let entry = |(old, new): (&Container, &Container)| {
            let resources: Map<_, _> = differences(old, new).map(|(side, _, it)| (side.into(), json!(it))).collect();
            json!({"name": new.name, "resources": resources})
        };
        template["spec"][list] = changes.into_iter().map(entry).collect();
    }
    for (key, amount) in annotations(review) {
        template["metadata"]["annotations"][key] = json!(amount);
    }
    let spec = json!({"template": template});
    let is_cron_job = review.workload.is(WorkloadKind::CronJob);
    Patch::merge(&review.workload.subject, if is_cron_job { json!({"jobTemplate": {"spec": spec}}) } else { spec })
}

fn by_operations(review: &Review<'_>) -> Option<Patch> {
    let (template, mut operations) = (review.workload.template.as_ref()?, Vec::new());
    for (old, new) in written(review) {
        let mut neighbours = template.spec.containers.iter().filter(|it| list_of(it) == list_of(old));
        let (index, as_written) = neighbours.find_position(|it| it.name == old.name)?;
        let path = format!("/spec/template/spec/{}/{index}", list_of(old));
        operations.push(test(&format!("{path}/name"), &old.name));
        if as_written.resources == Default::default() {
            operations.push(add(&format!("{path}/resources"), json!({})));
        }
        operations
            .extend(differences(old, new).map(|(side, whole, _)| add(&format!("{path}/resources/{side}"), whole)));
    }
    for (key, amount) in annotations(review) {
        operations.push(add(&format!("/spec/template/metadata/annotations/{}", key.replace('/', "~1")), amount));
    }
    Patch::operations(&review.workload.subject, operations)
}

fn for_scaler(Scaler { subject, rules }: &Scaler, review: &Review<'_>) -> Option<Patch> {
    let is_keda = subject.kind == "ScaledObject";
    let source = |of: &ResourceTarget| if of.container.is_some() { "containerResource" } else { "resource" };
    let average = |amount: Option<Quantity>| json!({"type": "AverageValue", "averageValue": amount});
    // A merge replaces the whole list of metrics, of which only those of resources were read.
    if is_keda || rules.has_other_metrics {
        let mut operations = Vec::new();
        for new in &review.targets {
            if is_keda {
                let path = format!("/spec/triggers/{}", new.old.position);
                operations.push(test(&format!("{path}/type"), &new.old.resource));
                operations.push(add(&format!("{path}/metricType"), "AverageValue"));
                operations.push(add(&format!("{path}/metadata/value"), new.amount()));
            } else {
                let path = format!("/spec/metrics/{}/{}", new.old.position, source(&new.old));
                operations.push(test(&format!("{path}/name"), &new.old.resource));
                operations.push(add(&format!("{path}/target"), average(Some(new.amount()))));
            }
        }
        let floor = if is_keda { "/spec/minReplicaCount" } else { "/spec/minReplicas" };
        operations.extend(review.floor.map(|it| add(floor, it.to)));
        return Patch::operations(subject, operations);
    }

    let metric = |old: &ResourceTarget| {
        let target = match (review.targets.iter().find(|new| new.old == *old), old.utilization) {
            (Some(new), _) => average(Some(new.amount())),
            (None, Some(percent)) => json!({"type": "Utilization", "averageUtilization": percent}),
            (None, None) => average(old.average),
        };
        let mut metric = json!({"type": "Resource", source(old): {"name": old.resource, "target": target}});
        if let Some(container) = &old.container {
            metric["type"] = json!("ContainerResource");
            metric[source(old)]["container"] = json!(container);
        }
        metric
    };
    let mut spec = json!({});
    if !review.targets.is_empty() {
        spec["metrics"] = rules.targets.iter().map(metric).collect();
    }
    if let Some(floor) = review.floor {
        spec["minReplicas"] = floor.to.into();
    }
    Patch::merge(subject, spec)
}
