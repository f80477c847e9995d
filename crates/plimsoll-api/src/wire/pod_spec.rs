//! A pod's spec, with the defaults that the API server gives it.

use plimsoll_core::object::{
    self, CPU, ContainerKind, EPHEMERAL_STORAGE, Heap, HostPort, Labels, MEMORY, Name, NodeConstraints,
    PodAffinityKind, Requirements, ResourceList,
};
use plimsoll_core::quantity::Quantity;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use std::sync::Arc;

use super::affinity::{Affinity, Holder, Toleration, TopologySpreadConstraint};
use super::devices::foreign_fraction;
use super::given;
use super::heap::{self, EnvVar};
use super::selector::LabelMap;
use super::volume::Volume;
use crate::batch::native::GroupReference;
use crate::batch::{Marks, volcano};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub(super) node_name: Name,
    scheduler_name: Name,
    priority: Option<i32>,
    priority_class_name: Name,
    runtime_class_name: Name,
    preemption_policy: PreemptionPolicy,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    resources: Resources,
    overhead: ResourceList,
    host_network: bool,
    host_users: Option<bool>,
    node_selector: LabelMap,
    tolerations: Vec<Toleration>,
    affinity: Affinity,
    topology_spread_constraints: Vec<TopologySpreadConstraint>,
    volumes: Vec<Volume>,
    scheduling_gates: Vec<Gate>,
    resource_claims: Vec<PodClaim>,
    #[serde(alias = "workloadRef")]
    scheduling_group: Option<GroupReference>,
    active_deadline_seconds: Option<u64>,
    termination_grace_period_seconds: Option<i64>,
    restart_policy: Name,
}

#[derive(Default, Deserialize, PartialEq)]
pub(super) enum PreemptionPolicy {
    #[default]
    PreemptLowerPriority,
    Never,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodClaim {
    name: Name,
    resource_claim_name: Name,
    resource_claim_template_name: Option<Name>,
}

impl PodClaim {
    fn into_claim(self, namespace: &Name) -> object::PodClaim {
        let is_template = self.resource_claim_template_name.is_some();
        let source = self.resource_claim_template_name.unwrap_or(self.resource_claim_name);
        object::PodClaim { name: self.name, source: object::ObjectKey::new(namespace.clone(), source), is_template }
    }
}

#[derive(Deserialize)]
struct Gate {
    name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Name,
    image: Name,
    resources: Resources,
    ports: Vec<Port>,
    restart_policy: Name,
    resize_policy: Vec<ResizePolicy>,
    command: Value,
    args: Value,
    env: Vec<EnvVar>,
    derived_heap: Option<Heap>,
    restart_policy_rules: Vec<RestartRule>,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    bind_mount_options: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
    host_port: u16,
    protocol: Name,
    #[serde(rename = "hostIP")]
    host_ip: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResizePolicy {
    resource_name: Name,
    restart_policy: Name,
}

/// Strict, because a misspelt `requests` would make a pod of any size fit.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Resources {
    requests: PodResourceList,
    limits: PodResourceList,
    #[serde(rename = "claims")]
    _claims: IgnoredAny,
}

/// Resources that a pod may ask for, rounded up to thousandths as the API server stores them.
#[derive(Default, Deserialize)]
#[serde(try_from = "ResourceList")]
struct PodResourceList(ResourceList);

impl TryFrom<ResourceList> for PodResourceList {
    type Error = String;

    fn try_from(mut list: ResourceList) -> Result<Self, String> {
        let is_known = |name: &str| {
            [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&name) || name.starts_with("hugepages-") || name.contains('/')
        };
        if let Some((name, _)) = list.iter().find(|(name, _)| !is_known(name)) {
            return Err(format!(
                "{name:?} is not a resource: use cpu, memory, ephemeral-storage, hugepages-* or domain/name"
            ));
        }
        let rounded = |amount| Quantity::from_millis(Quantity::millis(amount)).max(amount);
        if list.iter().any(|(_, amount)| rounded(amount) != amount) {
            list = list.iter().map(|(name, amount)| (name, rounded(amount))).collect();
        }
        Ok(Self(list))
    }
}

impl PodSpec {
    /// The spec of a pod with these labels and annotations in this namespace.
    pub(super) fn into_spec(self, namespace: &Name, marks: Marks<'_>) -> object::PodSpec {
        let labels = marks.labels;
        let required_features = self.required_features();
        let stored = Labels::default();
        let holder = Holder { namespace, unmerged_labels: if self.priority.is_some() { &stored } else { labels } };
        let attracting = self.affinity.pod_affinity.into_terms(PodAffinityKind::Required, 1, holder);
        let repelling = self.affinity.pod_anti_affinity.into_terms(PodAffinityKind::Forbidden, -1, holder);
        let (required, preferred_nodes) = self.affinity.node_affinity.into_parts();
        let tolerations = self.tolerations.into_iter().map(Into::into).collect();
        let init = self.init_containers.into_iter().map(|container| {
            let kind = if container.restart_policy == "Always" { ContainerKind::Sidecar } else { ContainerKind::Init };
            container.into_container(kind, self.host_network)
        });
        let apps = self.containers.into_iter().map(|app| app.into_container(ContainerKind::App, self.host_network));
        let membership = self.scheduling_group.map(Into::into).or_else(|| marks.membership(&self.scheduler_name));
        let mut spec = object::PodSpec {
            scheduler_name: given(self.scheduler_name).unwrap_or(Name::new_static("default-scheduler")),
            priority: self.priority,
            priority_class: given(self.priority_class_name),
            runtime_class: given(self.runtime_class_name),
            never_preempts: self.preemption_policy == PreemptionPolicy::Never,
            containers: init.chain(apps).collect(),
            resources: Requirements { requests: self.resources.requests.0, limits: self.resources.limits.0 },
            overhead: self.overhead,
            nodes: Arc::new(NodeConstraints { selector: self.node_selector.into(), required, tolerations }),
            required_features,
            preferred_nodes,
            affinity: attracting.chain(repelling).collect(),
            spread: self.topology_spread_constraints.into_iter().map(|spread| spread.into_constraint(labels)).collect(),
            volumes: self.volumes.iter().filter_map(Volume::to_volume).collect(),
            resource_claims: self.resource_claims.into_iter().map(|claim| claim.into_claim(namespace)).collect(),
            gates: self.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
            grace_seconds: self.termination_grace_period_seconds,
            runs_to_completion: matches!(self.restart_policy.as_str(), "Never" | "OnFailure"),
            deadline_seconds: self.active_deadline_seconds.and_then(|seconds| seconds.try_into().ok()),
            cooldown_seconds: volcano::cooldown_seconds(marks),
            membership: membership.map(Box::new),
            queueing: marks.queueing(),
            unsupported: None,
        };
        spec.unsupported = foreign_fraction(&spec, marks.annotations);
        spec.containers.shrink_to_fit();
        default_pod_level_requests(&mut spec);
        spec
    }

    /// What the kubelet must declare, under the names that it uses.
    fn required_features(&self) -> Box<[Name]> {
        let containers = || self.init_containers.iter().chain(&self.containers);
        let mut rules = containers().flat_map(|container| &container.restart_policy_rules);
        let mut mounts = containers().flat_map(|container| &container.volume_mounts);
        let features = [
            ("RestartAllContainersOnContainerExits", rules.any(|rule| rule.action == "RestartAllContainers")),
            ("UserNamespacesHostNetworkSupport", self.host_network && self.host_users == Some(false)),
            ("VolumeBindMountOptions", mounts.any(|mount| !mount.bind_mount_options.is_empty())),
        ];
        features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| Name::new_static(name)).collect()
    }
}

/// Given pod-level limits, a missing pod-level request is the containers' total, or else the limit.
fn default_pod_level_requests(spec: &mut object::PodSpec) {
    if !spec.resources.limits.is_empty() {
        let total = spec.container_requests();
        spec.resources.requests.fill_from(&total.iter().filter(|(name, _)| *name == CPU || *name == MEMORY).collect());
        spec.resources.requests.fill_from(&spec.resources.limits);
    }
}

impl Container {
    fn into_container(self, kind: ContainerKind, host_network: bool) -> object::Container {
        let mut resources = Requirements { requests: self.resources.requests.0, limits: self.resources.limits.0 };
        resources.requests.fill_from(&resources.limits);
        let host_ports = self.ports.iter().filter_map(|port| {
            let number = if port.host_port == 0 && host_network { port.container_port } else { port.host_port };
            (number > 0).then(|| HostPort {
                port: number,
                protocol: given(port.protocol.clone()).unwrap_or(Name::new_static("TCP")),
                ip: given(port.host_ip.clone()).filter(|ip| ip != "0.0.0.0"),
            })
        });
        let restarting = self.resize_policy.iter().filter(|policy| policy.restart_policy == "RestartContainer");
        let is_tagged = self.image.rfind(':') > self.image.rfind('/');
        object::Container {
            name: self.name,
            kind,
            image: if is_tagged { self.image } else { format!("{}:latest", self.image).into() },
            resources,
            host_ports: host_ports.collect(),
            restarts_to_resize: restarting.map(|policy| policy.resource_name.clone()).collect(),
            heap: self.derived_heap.or_else(|| heap::derive(&self.command, &self.args, &self.env)).map(Box::new),
        }
    }
}
