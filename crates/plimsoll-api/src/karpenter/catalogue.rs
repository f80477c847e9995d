//! The machines that one pool can launch, each as a group with a template and a price.

use itertools::{Itertools, iproduct};
use plimsoll_core::nodes::{CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, NodeGroup, Pool};
use plimsoll_core::object::{
    ARCH_LABEL, Labels, Meta, Name, Node, OS_LABEL, PODS, POOL_LABEL, REGION_LABEL, ZONE_LABEL,
};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Reader;
use super::class::NodeClass;
use super::members::Member;
use super::offering::{Offering, variant_name};
use super::pool::NodePool;
use super::requirements::{FIELD, Requirements, ZONE_ID_LABEL, is_clouds};
use crate::InvalidField;
use crate::machines::{CapacityType, InstanceType, PriceSource};

const AZURE: &str = "karpenter.azure.com";
/// Azure's names for the attributes that it names otherwise.
const ON_AZURE: [(&str, &str); 3] = [("category", "family"), ("family", "series"), ("generation", "version")];

type Pairs = Vec<(Name, Name)>;

pub(super) struct Catalogue<'a> {
    reader: &'a Reader,
    pool: &'a NodePool,
    class: NodeClass,
    requirements: Requirements,
    /// The label key of each attribute that the instance types describe.
    keys: BTreeMap<&'static str, Name>,
    /// The labels of each zone that is known of, whether or not the pool allows it.
    zones: BTreeMap<Name, Pairs>,
    variants: Vec<Pairs>,
}

impl<'a> Catalogue<'a> {
    pub(super) fn new(
        reader: &'a Reader,
        pool: &'a NodePool,
        classes: &[Value],
        nodes: &[Arc<Node>],
    ) -> Result<Self, InvalidField> {
        let (reference, requirements) = (&pool.spec.template.spec.node_class_ref, Requirements::of(pool)?);
        if reader.instance_types.is_built_in() && [AZURE, "karpenter.k8s.gcp"].contains(&reference.group.as_str()) {
            let problem = "only AWS's instance types are built in; give this cloud's with --instance-types";
            return Err(InvalidField::new("spec.template.spec.nodeClassRef.group", problem));
        }
        let class = NodeClass::find(reference, classes)?;
        let key = |attribute: &'static str| match ON_AZURE.iter().find(|(known, _)| *known == attribute) {
            _ if reference.group != AZURE => format!("{}/instance-{attribute}", reference.group),
            renamed => format!("{AZURE}/sku-{}", renamed.map_or(attribute, |(_, name)| name)),
        };
        let keys = reader.instance_types.attributes().map(|it| (it, key(it).into())).collect();
        let (zones, variants) = (zones(&requirements, &class, nodes), requirements.variants()?);
        let catalogue = Self { reader, pool, class, requirements, keys, zones, variants };
        catalogue.check_keys()?;
        Ok(catalogue)
    }

    /// A requirement that cannot be judged might rule out any machine.
    fn check_keys(&self) -> Result<(), InvalidField> {
        let class_label = self.pool.spec.template.spec.node_class_ref.label().0;
        let in_zones = |key: &str| self.zones.values().flatten().any(|(known, _)| known == key);
        for (field, key) in self.requirements.keys() {
            let problem = match key.as_str() {
                OS_LABEL if !self.requirements.allow(key, Some("linux")) => "only Linux is supported".into(),
                REGION_LABEL | ZONE_ID_LABEL if !in_zones(key) => format!("no class or node shows any zone's {key}"),
                _ if is_clouds(key) && *key != class_label && !self.type_keys().any(|known| known == key) => {
                    format!("the instance types do not say which have {key}; see --instance-types")
                }
                _ => continue,
            };
            return Err(InvalidField::new(field, problem));
        }
        Ok(())
    }

    pub(super) fn gpu_label(&self) -> Option<Name> {
        self.keys.get("gpu-name").cloned()
    }

    /// A group for each offering that has a price, and for each other that has members. At most `most` may be for sale.
    pub(super) fn groups(
        &self,
        shared: &Arc<Pool>,
        members: &[Member],
        most: usize,
        sources: &mut BTreeSet<PriceSource>,
    ) -> Result<Vec<NodeGroup>, InvalidField> {
        let mut group = |offering: &Offering, template: Option<Node>, max_size| {
            let listed = self.reader.instance_types.get(&offering.instance_type).and_then(|it| it.hourly_price);
            let price = self.reader.prices.with_listed(offering.machine(), listed);
            sources.extend(price.map(|price| price.source));
            // Returning a reserved machine saves nothing.
            let hourly_price =
                price.map(|it| if offering.capacity_type == CapacityType::Reserved { 0.0 } else { it.hourly });
            let (id, template, pool) = (offering.id(), template.map(Arc::new), Some(shared.clone()));
            NodeGroup { id, max_size, template, hourly_price, pool, ..NodeGroup::default() }
        };
        let (types, zones, capacity_types) =
            (self.allowed_types(), self.allowed_zones(), self.allowed_capacity_types());
        let lacks = |what| Err(InvalidField::new(FIELD, format!("they allow no {what}")));
        match types.len() * zones.len() * capacity_types.len() * self.variants.len() {
            _ if zones.is_empty() => return lacks("zone that the class or the cluster has"),
            _ if capacity_types.is_empty() => return lacks("capacity type but reserved, which Plimsoll does not buy"),
            count if count > most => return Err(InvalidField::new(FIELD, "they allow too many kinds of machine")),
            _ => {}
        }
        let mut groups = BTreeMap::new();
        let place = |(zone, &capacity_type, variant): (&Option<&Name>, &CapacityType, usize)| {
            let offering = Offering {
                pool: shared.name.clone(),
                instance_type: Name::default(),
                zone: zone.cloned(),
                capacity_type,
                variant: variant_name(&self.variants, variant),
            };
            (self.offering_labels(&offering, variant), offering)
        };
        let places = iproduct!(&zones, &capacity_types, 0..self.variants.len()).map(place).collect_vec();
        for shape in types {
            let machine = self.machine(shape);
            for (labels, offering) in &places {
                let offering = Offering { instance_type: shape.name.clone(), ..offering.clone() };
                let group = group(&offering, Some(labelled(&machine, labels)), u32::MAX);
                groups.extend(group.hourly_price.map(|_| (group.id.clone(), group)));
            }
        }
        if groups.is_empty() {
            return lacks("instance type that has a price");
        }
        for member in members {
            let has_labels = |variant: &Pairs| variant.iter().all(|(key, value)| member.labels.has(key, value));
            let variant = self.variants.iter().position(has_labels).unwrap_or(0);
            let mut offering = Offering { variant: variant_name(&self.variants, variant), ..member.offering.clone() };
            // Where Karpenter chooses the zone, a machine stays with the group that it was ordered from.
            offering.zone.take_if(|_| zones == [None]);
            member.clone().join(groups.entry(offering.id()).or_insert_with(|| {
                let shape = self.reader.instance_types.get(&offering.instance_type);
                let labels = self.offering_labels(&offering, variant);
                group(&offering, shape.map(|shape| labelled(&self.machine(shape), &labels)), 0)
            }));
        }
        Ok(groups.into_values().collect())
    }

    fn name_keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        let is_azure = self.pool.spec.template.spec.node_class_ref.group == AZURE;
        [INSTANCE_TYPE_LABEL].into_iter().chain(is_azure.then_some("karpenter.azure.com/sku-name"))
    }

    /// The keys whose values follow from the instance type.
    fn type_keys(&self) -> impl Iterator<Item = &str> {
        self.keys.values().map(Name::as_str).chain(self.name_keys().chain([ARCH_LABEL]).map(|key| -> &str { key }))
    }

    fn type_labels(&self, shape: &InstanceType) -> impl Iterator<Item = (Name, Name)> {
        let attributes =
            shape.attributes.iter().filter_map(|(it, value)| Some((self.keys.get(it)?.clone(), value.clone())));
        let names = self.name_keys().map(|key| (Name::new_static(key), shape.name.clone()));
        attributes.chain(names).chain([(Name::new_static(ARCH_LABEL), Name::new_static(shape.arch))])
    }

    fn allowed_types(&self) -> Vec<&'a InstanceType> {
        let asked = self.type_keys().filter(|key| self.requirements.keys().any(|(_, it)| it == key)).collect_vec();
        let kinds = ["category", "family", "gpu-name"].iter().filter_map(|it| self.keys.get(it)).map(Name::as_str);
        let naming = kinds.chain(self.name_keys().map(|key| -> &str { key })).collect_vec();
        let is_allowed = |shape: &&InstanceType| {
            let (labels, room) = (self.type_labels(shape).collect::<Labels>(), self.class.size(shape).1);
            let is_named = |key: &&str| self.requirements.named(key).any(|value| labels.has(key, value));
            asked.iter().all(|key| self.requirements.allow(key, labels.get(key).map(Name::as_str)))
                && (!shape.is_special() || naming.iter().any(is_named))
                && [room.cpu.0, room.memory.0, room.get(PODS)].iter().all(|amount| *amount > 0)
        };
        self.reader.instance_types.iter().filter(is_allowed).collect()
    }

    /// `None` leaves the choice to Karpenter.
    fn allowed_zones(&self) -> Vec<Option<&Name>> {
        let is_allowed = |labels: &Pairs| {
            let value = |key| labels.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str());
            [ZONE_LABEL, REGION_LABEL, ZONE_ID_LABEL].into_iter().all(|key| self.requirements.allow(key, value(key)))
        };
        let allowed = self.zones.iter().filter(|(_, labels)| is_allowed(labels)).map(|(zone, _)| Some(zone));
        allowed.chain(self.zones.is_empty().then_some(None)).collect()
    }

    fn allowed_capacity_types(&self) -> Vec<CapacityType> {
        let is_allowed = |it: &CapacityType| self.requirements.allow(CAPACITY_TYPE_LABEL, Some(it.name()));
        [CapacityType::OnDemand, CapacityType::Spot].into_iter().filter(is_allowed).collect()
    }

    /// A node of an instance type, without the labels of any one offering.
    fn machine(&self, shape: &InstanceType) -> Node {
        let (capacity, allocatable) = self.class.size(shape);
        let meta = Meta { labels: self.type_labels(shape).collect(), ..Meta::default() };
        let taints = self.pool.spec.template.spec.taints.clone();
        Node { meta, taints, capacity, allocatable, ready: true, ..Node::default() }
    }

    /// The labels that do not follow from the instance type.
    fn offering_labels(&self, offering: &Offering, variant: usize) -> Labels {
        let fixed = [
            (POOL_LABEL, offering.pool.clone()),
            (CAPACITY_TYPE_LABEL, Name::new_static(offering.capacity_type.name())),
            (OS_LABEL, Name::new_static("linux")),
        ];
        let fixed = fixed.into_iter().chain(offering.zone.clone().map(|zone| (ZONE_LABEL, zone)));
        let of_zone = offering.zone.iter().filter_map(|zone| self.zones.get(zone)).flatten();
        let class = self.pool.spec.template.spec.node_class_ref.label();
        let fixed = fixed.map(|(key, value)| (Name::new_static(key), value));
        fixed.chain(of_zone.chain(&self.variants[variant]).cloned()).chain([class]).collect()
    }
}

/// A copy of the node with these labels too. There are thousands to make, and merging them in order spares the sort.
fn labelled(node: &Node, labels: &Labels) -> Node {
    let merged = node.meta.labels.iter().merge_by(labels.iter(), |own, added| own.0 <= added.0);
    let mut labelled = node.clone();
    labelled.meta.labels = merged.map(|(key, value)| (key.clone(), value.clone())).collect();
    labelled
}

/// The zones of the class's subnets, else those that the requirements name, else those of the nodes.
fn zones(requirements: &Requirements, class: &NodeClass, nodes: &[Arc<Node>]) -> BTreeMap<Name, Pairs> {
    let seen: BTreeMap<_, _> =
        nodes.iter().filter_map(|node| Some((node.meta.labels.get(ZONE_LABEL)?, &node.meta.labels))).collect();
    let subnets = class.status.subnets.iter().filter(|subnet| !subnet.zone.is_empty());
    let candidates = [
        subnets.clone().map(|subnet| &subnet.zone).collect_vec(),
        requirements.named(ZONE_LABEL).collect(),
        // Azure labels a machine that is in no zone with its fault domain, which is a bare number.
        seen.keys().copied().filter(|zone| zone.parse::<u32>().is_err()).collect(),
    ];
    let labels = |zone: &Name| {
        let on_nodes = |key| seen.get(zone).and_then(|labels| labels.get(key)).cloned();
        let id = subnets.clone().find(|subnet| subnet.zone == *zone).and_then(|subnet| subnet.zone_id.clone());
        let all = [
            (ZONE_LABEL, Some(zone.clone())),
            (REGION_LABEL, on_nodes(REGION_LABEL).or_else(|| region_of(zone).map(Name::from))),
            (ZONE_ID_LABEL, id.or_else(|| on_nodes(ZONE_ID_LABEL))),
        ];
        (zone.clone(), all.into_iter().filter_map(|(key, value)| Some((Name::new_static(key), value?))).collect())
    };
    candidates.into_iter().find(|zones| !zones.is_empty()).into_iter().flatten().map(labels).collect()
}

/// Of `us-east-1a`, `eastus-1` or `us-central1-a`.
fn region_of(zone: &str) -> Option<&str> {
    let (start, last) = zone.rsplit_once('-')?;
    if last.len() == 1 { Some(start) } else { zone.strip_suffix(|it: char| it.is_ascii_lowercase()) }
}
