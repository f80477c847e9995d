//! Cluster API's objects, `v1beta1` and `v1beta2`, read as node groups.

mod annotations;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use plimsoll_core::nodes::{GroupOptions, Instance, InstanceState, Inventory, NodeGroup};
use plimsoll_core::object::{Name, Node, ResourceList};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

use annotations::Annotations;
pub use annotations::InvalidAnnotation;

/// Cluster API's own API group.
pub const GROUP: &str = "cluster.x-k8s.io";

/// A MachineDeployment, MachineSet, MachinePool, Machine or infrastructure template. The few fields that are read do
/// not clash, so one shape serves every kind and version.
pub type Object = kube::core::Object<Spec, Status>;

/// The `spec` of an [`Object`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    cluster_name: Option<Name>,
    replicas: Option<u32>,
    #[serde(rename = "providerID")]
    provider_id: Option<Name>,
    #[serde(rename = "providerIDList")]
    provider_ids: Option<Vec<Name>>,
    template: Option<MachineTemplate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct MachineTemplate {
    metadata: ObjectMeta,
    spec: MachineSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineSpec {
    infrastructure_ref: Option<Reference>,
}

/// Points at an infrastructure template or a node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// How `v1beta1` names the API.
    pub api_version: Option<String>,
    /// How `v1beta2` names it.
    pub api_group: Option<String>,
    /// The object's kind.
    pub kind: Name,
    /// Its name, in the namespace of the object that refers to it.
    pub name: Name,
}

/// The `status` of an [`Object`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    node_ref: Option<Reference>,
    failure_message: Option<String>,
    deprecated: Option<Deprecated>,
    capacity: Option<ResourceList>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Deprecated {
    v1beta1: Option<Box<Status>>,
}

impl Status {
    fn failure(&self) -> Option<&String> {
        self.failure_message.as_ref().or_else(|| self.deprecated.as_ref()?.v1beta1.as_ref()?.failure())
    }
}

/// The kinds that can be node groups.
pub const SCALABLE_KINDS: [&str; 3] = ["MachineDeployment", "MachinePool", "MachineSet"];

/// Names an object as `Kind/namespace/name`, which is also the id of its node group.
pub fn id(kind: &str, namespace: &str, name: &str) -> Name {
    format!("{kind}/{namespace}/{name}").into()
}

fn namespace(object: &Object) -> &str {
    object.metadata.namespace.as_deref().unwrap_or("default")
}

/// The ids of the objects that own this one.
fn owners(object: &Object) -> impl Iterator<Item = Name> {
    object.owner_references().iter().map(|owner| id(&owner.kind, namespace(object), &owner.name))
}

/// Which scalable objects are node groups: `--node-group-auto-discovery=clusterapi:...`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// Only in this namespace.
    pub namespace: Option<String>,
    /// Only of this Cluster.
    pub cluster: Option<String>,
    /// Only with all these labels.
    pub labels: Vec<(String, String)>,
}

impl std::str::FromStr for Discovery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected clusterapi:namespace=NAME,clusterName=NAME,LABEL=VALUE, each part optional";
        let mut discovery = Self::default();
        for part in text.strip_prefix("clusterapi:").ok_or(EXPECTED)?.split(',').filter(|part| !part.is_empty()) {
            match part.split_once('=').ok_or(EXPECTED)? {
                ("", _) | ("namespace" | "clusterName", "") => return Err(EXPECTED),
                ("namespace", name) => discovery.namespace = Some(name.into()),
                ("clusterName", name) => discovery.cluster = Some(name.into()),
                (key, value) => discovery.labels.push((key.into(), value.into())),
            }
        }
        Ok(discovery)
    }
}

/// How Cluster API's objects are to be read.
#[derive(Clone, Debug)]
pub struct Reader {
    /// The API group, which is also the prefix of its annotations.
    pub group: String,
    /// The architecture of a group that does not state one.
    pub default_arch: String,
    /// An object is a node group if any of these selects it, or there are none.
    pub discovery: Vec<Discovery>,
    /// What a group's own options are laid over.
    pub options: GroupOptions,
}

impl Default for Reader {
    fn default() -> Self {
        Self { group: GROUP.into(), default_arch: "amd64".into(), discovery: Vec::new(), options: Default::default() }
    }
}

/// The objects of a management cluster.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// Scalable objects and infrastructure templates, by [`id`].
    pub by_id: BTreeMap<Name, Object>,
    /// Machines.
    pub machines: Vec<Arc<Object>>,
}

impl Objects {
    /// Files an object of any kind, and returns its id unless it is a Machine.
    pub fn insert(&mut self, kind: &str, object: Object) -> Option<Name> {
        if kind == "Machine" {
            self.machines.push(Arc::new(object));
            return None;
        }
        let id = id(kind, namespace(&object), &object.name_any());
        self.by_id.insert(id.clone(), object);
        Some(id)
    }
}

impl Reader {
    /// The annotation that tells a MachineSet which Machine to delete first.
    pub fn delete_annotation(&self) -> String {
        format!("{}/delete-machine", self.group)
    }

    /// The namespace and reference of the infrastructure template of each node group.
    pub fn infrastructure(&self, objects: &Objects) -> Vec<(String, Reference)> {
        let groups = self.candidates(objects).filter(|(_, object)| Annotations::of(self, object).has_bounds());
        groups.filter_map(|(_, object)| Some((namespace(object).into(), infrastructure_ref(object)?.clone()))).collect()
    }

    /// The node groups among `objects`, with the nodes that their machines have become.
    ///
    /// A group with an invalid annotation is reported beside the inventory, and listed in it as fixed at its present
    /// size, so that it still counts towards the limits.
    pub fn inventory(&self, objects: &Objects, nodes: &[Arc<Node>]) -> (Inventory, Vec<InvalidAnnotation>) {
        let (nodes, mut machines) = (NodeIndex::new(nodes, &self.group), self.machines_by_group(objects));
        let (mut inventory, mut problems) = (Inventory::default(), Vec::new());
        for (id, object) in self.candidates(objects) {
            let (target_size, machines) = (object.spec.replicas.unwrap_or(0), machines.remove(id).unwrap_or_default());
            let fixed = NodeGroup {
                id: id.clone(),
                min_size: target_size,
                max_size: target_size,
                target_size,
                instances: self.instances(object, &machines, &nodes),
                ..NodeGroup::default()
            };
            match Annotations::of(self, object).describe(fixed.clone(), capacity(object, objects)) {
                Ok(group) if group.max_size == 0 => {}
                // With no Machines to mark, lowering a pool's replicas would remove a node of the cloud's choosing.
                Ok(group) if machines.is_empty() && id.starts_with("MachinePool/") => {
                    inventory.groups.push(NodeGroup { min_size: group.min_size.max(target_size), ..group });
                }
                Ok(group) => inventory.groups.push(group),
                Err(problem) => {
                    problems.push(problem.on(id));
                    inventory.groups.push(fixed);
                }
            }
        }
        (inventory, problems)
    }

    fn candidates<'a>(&self, objects: &'a Objects) -> impl Iterator<Item = (&'a Name, &'a Object)> {
        objects.by_id.iter().filter(|(id, object)| {
            id.split('/').next().is_some_and(|kind| SCALABLE_KINDS.contains(&kind))
                && !owners(object).any(|owner| owner.starts_with("MachineDeployment/"))
                && object.metadata.deletion_timestamp.is_none()
                && (self.discovery.is_empty() || self.discovery.iter().any(|rule| self.selects(rule, object)))
        })
    }

    fn selects(&self, rule: &Discovery, object: &Object) -> bool {
        let labelled = object.labels().get(&format!("{}/cluster-name", self.group)).map(String::as_str);
        let cluster = object.spec.cluster_name.as_deref().or(labelled);
        rule.namespace.as_ref().is_none_or(|wanted| wanted == namespace(object))
            && rule.cluster.as_deref().is_none_or(|wanted| cluster == Some(wanted))
            && rule.labels.iter().all(|(key, value)| object.labels().get(key) == Some(value))
    }

    fn machines_by_group<'a>(&self, objects: &'a Objects) -> FxHashMap<Name, Vec<&'a Object>> {
        let deployment_label = format!("{}/deployment-name", self.group);
        let mut by_group: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for machine in &objects.machines {
            let owner = owners(machine).next();
            let known_owner = owner.as_ref().and_then(|owner| objects.by_id.get(owner));
            let deployment = match known_owner {
                Some(set) => owners(set).find(|owner| owner.starts_with("MachineDeployment/")),
                None => machine
                    .labels()
                    .get(&deployment_label)
                    .map(|name| id("MachineDeployment", namespace(machine), name)),
            };
            if let Some(group) = deployment.or(owner) {
                by_group.entry(group).or_default().push(&**machine);
            }
        }
        by_group.values_mut().for_each(|machines| machines.sort_by_key(|machine| &machine.metadata.name));
        by_group
    }

    fn instances(&self, group: &Object, machines: &[&Object], nodes: &NodeIndex) -> Vec<Instance> {
        if machines.is_empty() {
            let listed = |id: &Name| Instance { id: id.clone(), node: nodes.with_id(id), state: InstanceState::Alive };
            return group.spec.provider_ids.iter().flatten().map(listed).collect();
        }
        // A marked Machine is on its way out only once the replicas have been lowered.
        let staying = machines.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none()).count();
        let mut surplus = staying.saturating_sub(group.spec.replicas.unwrap_or(0) as usize);
        let mark = self.delete_annotation();
        let instance = |machine: &&Object| {
            let state = if machine.metadata.deletion_timestamp.is_some() {
                InstanceState::Deleting
            } else if surplus > 0 && machine.annotations().contains_key(&mark) {
                surplus -= 1;
                InstanceState::Deleting
            } else {
                let failure = machine.status.as_ref().and_then(Status::failure);
                failure.cloned().map_or(InstanceState::Alive, InstanceState::Failed)
            };
            Instance { id: machine.name_any().into(), node: nodes.of_machine(machine), state }
        };
        machines.iter().map(instance).collect()
    }
}

fn infrastructure_ref(group: &Object) -> Option<&Reference> {
    group.spec.template.as_ref()?.spec.infrastructure_ref.as_ref()
}

fn capacity<'a>(group: &Object, objects: &'a Objects) -> Option<&'a ResourceList> {
    let reference = infrastructure_ref(group)?;
    objects.by_id.get(&id(&reference.kind, namespace(group), &reference.name))?.status.as_ref()?.capacity.as_ref()
}

/// Finds the node that a machine has become.
#[derive(Default)]
struct NodeIndex<'a> {
    by_provider_id: FxHashMap<&'a str, &'a Name>,
    by_machine: FxHashMap<(&'a str, &'a str), &'a Name>,
    provider_ids: FxHashMap<&'a Name, &'a Name>,
}

impl<'a> NodeIndex<'a> {
    fn new(nodes: &'a [Arc<Node>], group: &str) -> Self {
        let keys = [format!("{group}/cluster-namespace"), format!("{group}/machine")];
        let mut index = Self::default();
        for node in nodes {
            index.provider_ids.insert(node.name(), &node.provider_id);
            if !node.provider_id.is_empty() {
                index.by_provider_id.insert(comparable(&node.provider_id), node.name());
            }
            if let [Some(namespace), Some(machine)] = keys.each_ref().map(|key| node.meta.annotations.get(key)) {
                index.by_machine.insert((namespace, machine), node.name());
            }
        }
        index
    }

    fn with_id(&self, provider_id: &str) -> Option<Name> {
        self.by_provider_id.get(comparable(provider_id)).map(|&name| name.clone())
    }

    fn of_machine(&self, machine: &Object) -> Option<Name> {
        let provider_id = machine.spec.provider_id.as_ref();
        let annotated = || {
            let name = self.by_machine.get(&(namespace(machine), machine.metadata.name.as_deref()?))?;
            Some((*name).clone())
        };
        // A management cluster serves many clusters, whose nodes may share names, so a name must not overrule an id.
        let referred = || {
            let name = &machine.status.as_ref()?.node_ref.as_ref()?.name;
            let rival = self.provider_ids.get(name).is_some_and(|id| !id.is_empty() && provider_id.is_some());
            (!rival).then(|| name.clone())
        };
        provider_id.and_then(|id| self.with_id(id)).or_else(annotated).or_else(referred)
    }
}

/// The part of a provider id on which a Machine and its Node agree. In an Azure scale set the last part is only an index.
fn comparable(provider_id: &str) -> &str {
    if provider_id.contains("virtualMachineScaleSets") {
        return provider_id;
    }
    provider_id.rsplit('/').next().unwrap_or(provider_id)
}
