//! Node groups among manifests: Plimsoll's own NodeGroup objects and Cluster API's, and the priority expander's table.

use plimsoll_core::nodes::{GROUP_LABEL, Instance, Inventory, NodeGroup, Priorities};
use plimsoll_core::object::{CPU, MEMORY, Name, Node, PODS};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::InvalidField;
use crate::cluster_api::{self, Objects, Reader, SCALABLE_KINDS};
use crate::manifests::{Document, InvalidFile};
use crate::wire;

/// The name of the ConfigMap that holds the priority expander's table.
pub const PRIORITIES_CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";

const API_VERSION: &str = "plimsoll.dev/v1alpha1";
pub(crate) const DEFAULT_MAX_PODS: i64 = 110;

#[derive(Deserialize)]
struct Manifest {
    metadata: Named,
    spec: Spec,
}

#[derive(Deserialize)]
struct Named {
    name: Name,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    #[serde(default)]
    min_size: u32,
    max_size: u32,
    hourly_price: Option<f64>,
    template: wire::node::Node,
    #[serde(default)]
    resource_slices: Vec<wire::devices::SliceSpec>,
}

#[derive(Deserialize)]
struct ConfigMap {
    metadata: Named,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

/// The node groups among some manifests.
#[derive(Debug, Default)]
pub struct GroupFiles {
    own: BTreeMap<Name, NodeGroup>,
    cluster_api: Objects,
    /// The document of each scalable object, for errors.
    sources: BTreeMap<Name, Document>,
    /// The priority expander's table, if its ConfigMap was there.
    pub priorities: Option<Priorities>,
}

impl GroupFiles {
    /// Takes the documents that describe node groups out of `documents`.
    pub fn take_from(documents: &mut Vec<Document>, reader: &Reader) -> Result<Self, InvalidFile> {
        let (mut files, mut others) = (Self::default(), Vec::new());
        for document in documents.drain(..) {
            if !files.add(&document, reader)? {
                others.push(document);
            }
        }
        *documents = others;
        Ok(files)
    }

    fn add(&mut self, document: &Document, reader: &Reader) -> Result<bool, InvalidFile> {
        let (group, kind) = (document.api_version.split('/').next().unwrap_or_default(), document.kind.as_str());
        let is_machinery =
            group == reader.group && (matches!(kind, "Cluster" | "Machine") || SCALABLE_KINDS.contains(&kind));
        if group.eq_ignore_ascii_case("plimsoll.dev") && kind.eq_ignore_ascii_case("NodeGroup") {
            let group = node_group(document)?;
            self.own.insert(group.id.clone(), group);
        } else if is_machinery || (group.starts_with("infrastructure.") && kind.contains("Machine")) {
            let id = self.cluster_api.insert(kind, document.parse::<cluster_api::Object>()?);
            self.sources.extend(id.map(|id| (id, document.clone())));
        } else if let Some(Ok(map)) = (kind == "ConfigMap").then(|| document.parse::<ConfigMap>())
            && map.metadata.name == PRIORITIES_CONFIG_MAP
        {
            self.priorities = Some(priorities(&map.data).map_err(|problem| document.invalid(problem))?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Why some of Cluster API's groups keep their size, or are not in the inventory.
    pub fn notes(&self, reader: &Reader, nodes: &[Arc<Node>]) -> Vec<String> {
        reader.read(&self.cluster_api, nodes).notes
    }

    /// The groups, with their members among `nodes`. A NodeGroup's size is the number of nodes that carry its label.
    pub fn inventory(&self, reader: &Reader, nodes: &[Arc<Node>]) -> Result<Inventory, InvalidFile> {
        let (mut inventory, problems) = reader.inventory(&self.cluster_api, nodes);
        if let Some(problem) = problems.first() {
            return Err(self.sources[&problem.group].invalid(InvalidField::new("metadata.annotations", problem)));
        }
        let mut own = self.own.clone();
        for node in nodes {
            if let Some(group) = node.meta.labels.get(GROUP_LABEL).and_then(|name| own.get_mut(name)) {
                group.instances.push(Instance {
                    id: node.name().clone(),
                    node: Some(node.name().clone()),
                    ..Instance::default()
                });
                group.target_size += 1;
            }
        }
        inventory.groups.extend(own.into_values());
        Ok(inventory)
    }
}

fn node_group(document: &Document) -> Result<NodeGroup, InvalidFile> {
    let invalid = |field, problem: &str| Err(document.invalid(InvalidField::new(field, problem)));
    if (document.api_version.as_str(), document.kind.as_str()) != (API_VERSION, "NodeGroup") {
        return invalid("apiVersion", &format!("write apiVersion: {API_VERSION} and kind: NodeGroup"));
    }
    let Manifest { metadata: Named { name }, spec } = document.parse()?;
    let mut template = Node::from(spec.template);
    for (resource, amount) in template.allocatable.clone().iter() {
        template.capacity.set(resource, template.capacity.get(resource).max(amount));
    }
    if template.allocatable.get(PODS) == 0 {
        template
            .allocatable
            .set(PODS, Some(template.capacity.get(PODS)).filter(|pods| *pods > 0).unwrap_or(DEFAULT_MAX_PODS));
    }
    template.meta.labels = template.meta.labels.with(GROUP_LABEL, name.clone());
    if spec.max_size < spec.min_size {
        return invalid("spec.maxSize", "it is below spec.minSize");
    }
    if spec.hourly_price.is_some_and(|price| price < 0.0) {
        return invalid("spec.hourlyPrice", "it must not be negative");
    }
    if [CPU, MEMORY].iter().any(|resource| template.allocatable.get(resource) <= 0) {
        return invalid(
            "spec.template.status",
            "give cpu and memory under capacity, and under allocatable if that is there",
        );
    }
    Ok(NodeGroup {
        id: name,
        min_size: spec.min_size,
        max_size: spec.max_size,
        hourly_price: spec.hourly_price,
        template: Some(Arc::new(template)),
        resource_slices: spec.resource_slices.into_iter().map(Into::into).collect(),
        ..NodeGroup::default()
    })
}

/// Reads the `data` of the priority expander's ConfigMap.
pub fn priorities(data: &BTreeMap<String, String>) -> Result<Priorities, InvalidField> {
    let invalid = |problem: &dyn ToString| InvalidField::new("data.priorities", problem.to_string());
    let text = data.get("priorities").ok_or_else(|| invalid(&"it is missing"))?;
    let table: BTreeMap<i64, Vec<String>> = serde_saphyr::from_str(text).map_err(|error| invalid(&error))?;
    Priorities::new(table).map_err(|error| invalid(&error))
}
