//! Cluster API's objects, `v1beta1` and `v1beta2`, read as node groups.

mod annotations;
mod discovery;
mod node_index;
mod object;

use itertools::Itertools;
use kube::ResourceExt;
use plimsoll_core::nodes::{GroupOptions, Instance, InstanceState, Inventory, NodeGroup};
use plimsoll_core::object::{Name, Node, ResourceList};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

use annotations::Annotations;
pub use annotations::InvalidAnnotation;
pub use discovery::Discovery;
use node_index::NodeIndex;
pub use object::{Object, Reference, Spec, Status};

/// Cluster API's own API group.
const GROUP: &str = "cluster.x-k8s.io";

/// The kinds that can be node groups.
pub const SCALABLE_KINDS: [&str; 3] = ["MachineDeployment", "MachinePool", "MachineSet"];

/// Names an object as `Kind/namespace/name`, which is also the id of its node group.
fn id(kind: &str, namespace: &str, name: &str) -> Name {
    format!("{kind}/{namespace}/{name}").into()
}

fn namespace(object: &Object) -> &str {
    object.metadata.namespace.as_deref().unwrap_or("default")
}

/// The ids of the objects that own this one.
fn owners(object: &Object) -> impl Iterator<Item = Name> {
    object.owner_references().iter().map(|owner| id(&owner.kind, namespace(object), &owner.name))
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
    by_id: BTreeMap<Name, Object>,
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
    /// The one namespace that can hold node groups, if every discovery rule names it.
    pub fn sole_namespace(&self) -> Option<&str> {
        self.discovery.iter().map(|rule| rule.namespace.as_deref()).all_equal_value().ok()?
    }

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
