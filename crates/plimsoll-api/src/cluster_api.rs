//! Cluster API's objects, `v1beta1` and `v1beta2`, read as node groups.

mod annotations;
mod discovery;
mod node_index;
mod object;
mod ownership;
mod restraints;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use kube::ResourceExt;
use plimsoll_core::nodes::{GroupOptions, Instance, InstanceState, Inventory, NodeGroup};
use plimsoll_core::object::{Name, Node};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

use annotations::Annotations;
pub use annotations::InvalidAnnotation;
pub use discovery::Discovery;
use node_index::{NodeIndex, node_ref};
pub use object::{Object, Reference, Spec, Status};
use ownership::{Belonging, ClusterKey, Ownership};
use restraints::pool_cannot_shrink;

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
    /// Clusters, scalable objects and infrastructure templates, by [`id`].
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

/// What [`Reader::read`] finds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// This cluster's groups. One that must keep its size has that for both bounds, and still counts towards the limits.
    pub inventory: Inventory,
    /// The annotations that make a group keep its size.
    pub problems: Vec<InvalidAnnotation>,
    /// Why other groups keep their size, or are left out.
    pub notes: Vec<String>,
    /// Why each group that may lose no machine may not.
    kept: FxHashMap<Name, String>,
}

impl Reading {
    /// Whether it takes a write to delete a machine, which it does not if that is on its way out; or why it must stay.
    pub fn is_to_be_deleted(&self, group: &str, machine: &str) -> Result<bool, String> {
        let found = self.inventory.groups.iter().find(|found| found.id == group);
        let found = found.ok_or_else(|| format!("{group} is not a group of this cluster"))?;
        match found.instances.iter().find(|instance| instance.id == machine).map(|instance| &instance.state) {
            None | Some(InstanceState::Deleting) => Ok(false),
            Some(InstanceState::Protected(why)) => Err(why.clone()),
            Some(_) => self.kept.get(group).cloned().map_or(Ok(true), Err),
        }
    }

    /// Machines without a node keep their state, so that they are waited for and their failures are noticed.
    fn keep_machines(&mut self, group: &mut NodeGroup, why: &str) {
        let why = format!("its group may not shrink: {why}");
        group.min_size = group.min_size.max(group.target_size);
        for member in group.instances.iter_mut().filter(|it| it.node.is_some() && it.state != InstanceState::Deleting) {
            member.state = InstanceState::Protected(why.clone());
        }
        self.kept.insert(group.id.clone(), why);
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
        self.groups(objects)
            .filter_map(|(_, object)| Some((namespace(object).into(), infrastructure_ref(object)?.clone())))
            .collect()
    }

    /// The inventory and the problems of [`Self::read`].
    pub fn inventory(&self, objects: &Objects, nodes: &[Arc<Node>]) -> (Inventory, Vec<InvalidAnnotation>) {
        let Reading { inventory, problems, .. } = self.read(objects, nodes);
        (inventory, problems)
    }

    /// The node groups among `objects` that belong to the cluster which has these nodes.
    pub fn read(&self, objects: &Objects, nodes: &[Arc<Node>]) -> Reading {
        let (index, mut machines) = (NodeIndex::new(nodes, &self.group), self.machines_by_group(objects));
        let clustered = machines.iter().flat_map(|(group, machines)| {
            let cluster = objects.by_id.get(group).map(|group| self.cluster_of(group)).filter(|(_, it)| !it.is_empty());
            machines.iter().map(move |&machine| (cluster.unwrap_or_else(|| self.cluster_of(machine)), machine))
        });
        let ownership = Ownership::new(self, objects, &clustered.collect_vec(), (nodes, &index));
        let mut reading = Reading::default();
        for (id, object) in self.groups(objects) {
            let (cluster, machines) = (self.cluster_of(object), machines.remove(id).unwrap_or_default());
            let belonging = ownership.of(cluster);
            if matches!(belonging, Belonging::Foreign | Belonging::Unknown) {
                let note = format!(
                    "the groups of the Cluster {}/{} are left alone, since none of its Machines is a node here. If it is \
                     this cluster, name it in --node-group-auto-discovery=clusterapi:clusterName=",
                    cluster.0, cluster.1
                );
                reading.notes.extend((!ownership.is_settled()).then(|| note + cluster.1));
                continue;
            }
            let (target_size, instances) =
                (object.spec.replicas.unwrap_or(0), self.instances(object, &machines, &index));
            let members = instances.iter().filter_map(|instance| index.named(instance.node.as_ref()?)).collect_vec();
            let fixed = NodeGroup { id: id.clone(), target_size, instances, ..NodeGroup::default() };
            let described = Annotations::of(self, object).describe(fixed.clone(), template(object, objects), &members);
            let (mut group, freeze) = match described {
                Ok(group) if group.max_size == 0 => continue,
                Ok(group) => {
                    let freeze = self.freeze(object, &machines, objects);
                    reading.notes.extend(freeze.map(|why| format!("{id} stays at its present size: {why}")));
                    (group, freeze)
                }
                Err(problem) => {
                    reading.problems.push(problem.on(id));
                    (fixed, Some("it has an invalid annotation"))
                }
            };
            if freeze.is_some() {
                (group.min_size, group.max_size) = (target_size, target_size);
            }
            let cannot_shrink = match freeze {
                Some(why) => Some(why.into()),
                None if belonging == Belonging::Presumed => Some("no node shows that it is this cluster's".into()),
                None => id.starts_with("MachinePool/").then(|| pool_cannot_shrink(object, &machines)).flatten(),
            };
            cannot_shrink.into_iter().for_each(|why| reading.keep_machines(&mut group, &why));
            reading.inventory.groups.push(group);
        }
        reading.notes = reading.notes.into_iter().unique().collect();
        reading
    }

    /// The objects that ask to be node groups, of whichever Cluster.
    fn groups<'a>(&self, objects: &'a Objects) -> impl Iterator<Item = (&'a Name, &'a Object)> {
        self.candidates(objects).filter(|(_, object)| Annotations::of(self, object).has_bounds())
    }

    fn cluster_of<'a>(&self, object: &'a Object) -> ClusterKey<'a> {
        let labelled = || object.labels().get(&format!("{}/cluster-name", self.group)).map(String::as_str);
        (namespace(object), object.spec.cluster_name.as_deref().or_else(labelled).unwrap_or_default())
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
        rule.namespace.as_ref().is_none_or(|wanted| wanted == namespace(object))
            && rule.cluster.as_deref().is_none_or(|wanted| self.cluster_of(object).1 == wanted)
            && rule.labels.iter().all(|(key, value)| object.labels().get(key) == Some(value))
    }

    /// Machines that nothing owns are under the empty id.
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
            by_group.entry(deployment.or(owner).unwrap_or_default()).or_default().push(&**machine);
        }
        by_group.values_mut().for_each(|machines| machines.sort_by_key(|machine| &machine.metadata.name));
        by_group
    }

    fn instances(&self, group: &Object, machines: &[&Object], nodes: &NodeIndex) -> Vec<Instance> {
        if machines.is_empty() {
            let node = |id: &str| nodes.with_id(id).map(|(node, _)| node.name().clone());
            let listed = |id: &Name| Instance { id: id.clone(), node: node(id), state: InstanceState::Alive };
            return group.spec.provider_ids.iter().flatten().map(listed).collect();
        }
        // A marked Machine is on its way out only once the replicas have been lowered.
        let staying = machines.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none()).count();
        let mut surplus = staying.saturating_sub(group.spec.replicas.unwrap_or(0) as usize);
        let mark = self.delete_annotation();
        let instance = |machine: &&Object| {
            let node = nodes.of_machine(machine).map(|(node, _)| node.name().clone());
            let state = if machine.metadata.deletion_timestamp.is_some() {
                InstanceState::Deleting
            } else if surplus > 0 && machine.annotations().contains_key(&mark) {
                surplus -= 1;
                InstanceState::Deleting
            } else if node.is_none() && node_ref(machine).is_some() {
                InstanceState::Protected("its Machine has a node that is not in this cluster".into())
            } else if self.is_paused(machine) {
                InstanceState::Protected("its Machine is paused".into())
            } else {
                let failure = machine.status.as_ref().and_then(Status::failure);
                failure.cloned().map_or(InstanceState::Alive, InstanceState::Failed)
            };
            Instance { id: machine.name_any().into(), node, state }
        };
        machines.iter().map(instance).collect()
    }
}

fn infrastructure_ref(group: &Object) -> Option<&Reference> {
    group.spec.template.as_ref()?.spec.infrastructure_ref.as_ref()
}

/// What a group's infrastructure template reports.
fn template<'a>(group: &Object, objects: &'a Objects) -> Option<&'a Status> {
    let reference = infrastructure_ref(group)?;
    objects.by_id.get(&id(&reference.kind, namespace(group), &reference.name))?.status.as_ref()
}
