//! The nodes: what each costs, who may remove it, and what could be bought in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_api::machines::{self, CapacityType, PriceSource};
use plimsoll_api::node_groups::GroupFiles;
use plimsoll_api::{cluster_api, karpenter};
use plimsoll_core::cluster::{Cluster, NodeId};
use plimsoll_core::moves::{Blocker, pins};
use plimsoll_core::nodes::{GROUP_LABEL, Inventory, NodeGroup, RemovalReason, taints};
use plimsoll_core::object::{ARCH_LABEL, CLOUD_GROUP_LABELS, Name, Node, ObjectKey, POOL_LABEL, Resources, ZONE_LABEL};
use plimsoll_core::units::HOURS_A_MONTH;
use plimsoll_sim::list_price;
use plimsoll_sim::trace::history::{History, NodeKind};
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::report::Caveats;
use crate::workloads::{Subject, is_overhead};
use crate::{Error, Inputs, Settings};

const CONTROL_PLANE_LABELS: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub(crate) struct Fleet {
    pub machines: FxHashMap<Name, Machine>,
    pub families: Vec<Family>,
    /// Those among the inputs, and of every NodePool.
    pub groups: Vec<NodeGroup>,
    pub unconsolidated_pools: BTreeSet<Name>,
}

#[derive(Clone, Default)]
pub(crate) struct Machine {
    pub hourly_price: f64,
    /// What keeps it, and could be cured.
    pub pins: Vec<Pin>,
    /// Whether it stays whatever is done.
    pub is_fixed: bool,
}

#[derive(Clone)]
pub(crate) enum Pin {
    Annotation(&'static str),
    Pod(ObjectKey, Blocker),
}

/// Nodes that can stand in for each other. No estimate moves a pod out of its family, and so none moves it to spot
/// machines or to another architecture.
pub(crate) struct Family {
    /// Its NodePool, or its largest group.
    pub subject: Subject,
    pub autoscaler: Autoscaler,
    pub nodes: Vec<Name>,
    /// What it is bought from today.
    pub for_sale: Vec<NodeGroup>,
    /// The same with the other shapes of those machines.
    pub reshaped: Vec<NodeGroup>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Autoscaler {
    /// With what keeps it from consolidating.
    Karpenter(Vec<Restriction>),
    /// Or nothing at all, which cannot be told from outside.
    ClusterAutoscaler,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Restriction {
    WhenEmpty,
    Never,
    Budget,
}

/// The larger of the requested shares of a node's resources.
pub(crate) fn utilisation(cluster: &Cluster, id: NodeId) -> f64 {
    let Some(node) = cluster.node(id) else { return 0.0 };
    let mut requested = Resources::default();
    cluster.pods_on(id).iter().for_each(|pod| requested += pod.requests());
    let is_counted = |name: &str| name == "cpu" || name == "memory" || name.ends_with("/gpu");
    let shares = requested.iter().filter(|(name, _)| is_counted(name));
    shares.map(|(name, amount)| amount as f64 / node.allocatable.get(name).max(1) as f64).fold(0.0, f64::max)
}

impl Fleet {
    pub(crate) fn new(
        cluster: &Cluster,
        inputs: &Inputs,
        settings: &Settings,
        caveats: &mut Caveats,
    ) -> Result<Self, Error> {
        let nodes = cluster.nodes().map(|(_, node)| node.clone()).collect_vec();
        let (inventory, pools) = inventory(inputs, &nodes, settings, caveats)?;
        let members = inventory.groups.iter().flat_map(|group| group.instances.iter().map(move |it| (it, group)));
        let groups: FxHashMap<_, _> = members.filter_map(|(it, group)| Some((it.node.as_ref()?, group))).collect();

        let (mut machines, mut sources, mut alike) =
            (FxHashMap::default(), BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (id, node) in cluster.nodes() {
            let (labels, group) = (&node.meta.labels, groups.get(node.name()).copied());
            let listed = settings.machines.prices.of_node(node);
            sources.extend(listed.map(|price| price.source));
            let price = group.and_then(|it| it.hourly_price).filter(|it| *it > 0.0).or(listed.map(|it| it.hourly));
            if price.is_none() {
                let kind = machines::Machine::of(labels).map_or("(none)", |machine| machine.instance_type);
                caveats
                    .name("The instance type has no known price, so one is guessed from its size; see --prices", kind);
            }
            let mut machine =
                Machine { hourly_price: price.unwrap_or(list_price(&node.capacity)), ..pinned(cluster, id, node) };
            machine.is_fixed |= CONTROL_PLANE_LABELS.iter().any(|label| labels.get(label).is_some())
                || CapacityType::of(labels) == CapacityType::Reserved;
            machines.insert(node.name().clone(), machine);

            let pool = labels.get(POOL_LABEL);
            let lasting = node.taints.iter().filter(|taint| pool.is_none() && !taints::is_passing(taint));
            let taints = lasting.map(ToString::to_string).sorted().collect_vec();
            let key = (pool, CapacityType::of(labels), labels.get(ARCH_LABEL), taints);
            alike.entry(key).or_default().push(Member { id, node, group });
        }
        let assumptions =
            sources.into_iter().filter_map(|source: PriceSource| settings.machines.prices.assumption(source));
        assumptions.for_each(|note| caveats.add(format!("Prices: {note}.")));
        if nodes.is_empty() {
            caveats.add(
                "There are no nodes among the inputs, so there is no bill, and nothing can be said to save money.",
            );
        }

        let mut fleet = Self {
            machines,
            families: Vec::new(),
            groups: Vec::new(),
            unconsolidated_pools: pools.unconsolidated_pools(),
        };
        for ((pool, ..), mut members) in alike {
            members.sort_by_key(|member| member.node.name());
            let family = match pool {
                Some(pool) => fleet.pool(pool, &members, &pools.pools, &inventory, caveats),
                None => fleet.groups(cluster, &members),
            };
            fleet.families.push(family.with_reshapings(cluster, &members, settings));
        }
        Ok(Self { groups: inventory.groups, ..fleet })
    }

    fn pool(&self, name: &Name, members: &[Member], pools: &[Value], all: &Inventory, caveats: &mut Caveats) -> Family {
        let largest = members.iter().map(|member| member.node.capacity.cpu).max().unwrap_or_default();
        let traits = |node: &Node| (CapacityType::of(&node.meta.labels), node.meta.labels.get(ARCH_LABEL).cloned());
        let (capacity_type, arch) = traits(members[0].node);
        // Karpenter may buy larger machines still, but whether anyone wants so few is not for an estimate to say.
        let suits = |node: &Node| {
            let (own_type, own_arch) = traits(node);
            own_type == capacity_type && (arch.is_none() || own_arch == arch) && node.capacity.cpu <= largest
        };
        let own = all.groups.iter().filter(|group| group.pool.as_ref().is_some_and(|pool| pool.name == *name));
        let offered = own.clone().filter(|it| it.max_size > 0 && it.template.as_deref().is_some_and(suits));
        let empty = |group: &NodeGroup| NodeGroup { instances: Vec::new(), target_size: 0, ..group.clone() };
        let for_sale = offered.map(empty).collect_vec();

        let written = pools.iter().rfind(|pool| pool["metadata"]["name"] == name.as_str());
        if written.is_none() {
            caveats.name("The NodePool could not be read, so it is taken to consolidate onto today's types", name);
        }
        let restrictions =
            written.filter(|pool| !karpenter::Scope::Annotated.covers(pool)).map_or(Vec::new(), |pool| {
                let (disruption, shared) = (&pool["spec"]["disruption"], own.filter_map(|it| it.pool.as_ref()).next());
                let restrictions = [
                    (Restriction::WhenEmpty, disruption["consolidationPolicy"] == "WhenEmpty"),
                    (Restriction::Never, disruption["consolidateAfter"] == "Never"),
                    (
                        Restriction::Budget,
                        shared.is_some_and(|it| it.removals_allowed(RemovalReason::Underutilized, 1) == 0),
                    ),
                ];
                restrictions.into_iter().filter_map(|(restriction, is_on)| is_on.then_some(restriction)).collect()
            });
        let subject = Subject::new(karpenter::API_VERSION, "NodePool", ObjectKey::global(name.clone()));
        let for_sale = if for_sale.is_empty() { self.copies(members) } else { for_sale };
        Family::new(subject, Autoscaler::Karpenter(restrictions), members, for_sale)
    }

    /// Keeps each group's minimum, or one node where that is not known.
    fn groups(&mut self, cluster: &Cluster, members: &[Member]) -> Family {
        let groups = members.iter().into_group_map_by(|member| member.group_name());
        for members in groups.values() {
            let least = members[0].group.map_or(1, |group| group.min_size as usize);
            let fullest =
                members.iter().sorted_by(|a, b| utilisation(cluster, b.id).total_cmp(&utilisation(cluster, a.id)));
            for member in fullest.take(least) {
                self.machines.entry(member.node.name().clone()).or_default().is_fixed = true;
            }
        }
        let largest = groups.iter().max_by_key(|(name, members)| (members.len(), *name)).map(|(name, _)| name.clone());
        let subject = Subject::new("", "NodeGroup", ObjectKey::global(largest.unwrap_or_default()));
        Family::new(subject, Autoscaler::ClusterAutoscaler, members, self.copies(members))
    }

    /// A group for each kind of member in each zone.
    fn copies(&self, members: &[Member]) -> Vec<NodeGroup> {
        let kind = |it: &&Member| {
            (
                it.group_name(),
                it.node.capacity.cpu,
                it.node.capacity.memory.0 >> 30,
                it.node.meta.labels.get(ZONE_LABEL).cloned(),
            )
        };
        let copy = |(index, Member { node, .. }): (usize, &Member)| {
            let taints = node.taints.iter().filter(|taint| !taints::is_passing(taint)).cloned().collect();
            let template = Node { taints, unschedulable: false, ..Node::clone(node) };
            on_sale(format!("{index}"), template, self.machines[node.name()].hourly_price)
        };
        members.iter().unique_by(kind).enumerate().map(copy).collect()
    }

    pub(crate) fn hourly_cost(&self) -> f64 {
        self.machines.values().map(|machine| machine.hourly_price).sorted_by(f64::total_cmp).sum::<f64>() + 0.0
    }

    /// The mean over the history where that has the nodes, and otherwise of those that are there now.
    pub(crate) fn monthly_cost(&self, history: &History, settings: &Settings, caveats: &mut Caveats) -> f64 {
        let means = history.mean_nodes();
        if means.is_empty() || self.machines.is_empty() {
            return self.hourly_cost() * HOURS_A_MONTH;
        }
        let mut price = |NodeKind { instance_type, capacity_type, zone }: &NodeKind| {
            if !capacity_type.is_empty() && CapacityType::parse(capacity_type).is_none() {
                caveats.name("Past nodes of an unknown capacity_type are priced as on-demand", capacity_type);
            }
            let capacity_type = CapacityType::parse(capacity_type).unwrap_or_default();
            let machine =
                machines::Machine { instance_type, capacity_type, zone: Some(&**zone).filter(|it| !it.is_empty()) };
            settings.machines.prices.of(machine).map(|price| price.hourly).unwrap_or_else(|| {
                let kind = if instance_type.is_empty() { "(not recorded)" } else { instance_type };
                caveats.name("Past nodes of this instance type are priced at the mean of today's nodes", kind);
                self.hourly_cost() / self.machines.len() as f64
            })
        };
        means.into_iter().map(|(kind, count)| count * price(kind)).sum::<f64>() * HOURS_A_MONTH
    }
}

struct Member<'a> {
    id: NodeId,
    node: &'a Arc<Node>,
    group: Option<&'a NodeGroup>,
}

impl Member<'_> {
    fn group_name(&self) -> Name {
        let labelled =
            || CLOUD_GROUP_LABELS.iter().chain([&GROUP_LABEL]).find_map(|label| self.node.meta.labels.get(label));
        self.group.map(|group| &group.id).or_else(labelled).cloned().unwrap_or("unnamed".into())
    }
}

impl Family {
    fn new(subject: Subject, autoscaler: Autoscaler, members: &[Member], for_sale: Vec<NodeGroup>) -> Self {
        let nodes = members.iter().map(|member| member.node.name().clone()).collect();
        Self { subject, autoscaler, nodes, for_sale, reshaped: Vec::new() }
    }

    /// Also takes from every new node the room of the static pods, which no DaemonSet would put there.
    fn with_reshapings(mut self, cluster: &Cluster, members: &[Member], settings: &Settings) -> Self {
        // Twice the largest is a step that anyone might take, and so is eight cores.
        let largest = members.iter().map(|member| member.node.capacity.cpu.0 * 2).fold(8000, i64::max);
        let kind = |it: &&Member| {
            machines::Machine::of(&it.node.meta.labels)
                .map(|it| (Name::from(it.instance_type), it.zone.map(Name::from)))
        };
        let others = members.iter().unique_by(kind).flat_map(|it| settings.machines.instance_types.reshapings(it.node));
        let group = |mut node: Node| {
            let (machine, price) =
                (machines::Machine::of(&node.meta.labels)?, settings.machines.prices.of_node(&node)?);
            let id = format!("{}/{}", machine.instance_type, machine.zone.unwrap_or_default());
            node.taints.retain(|taint| !taints::is_passing(taint));
            Some(on_sale(id, node, price.hourly))
        };
        let others =
            others.filter(|node| node.capacity.cpu.0 <= largest).filter_map(group).unique_by(|it| it.id.clone());
        self.reshaped = others.collect();
        if !self.reshaped.is_empty() {
            self.reshaped.extend(self.for_sale.iter().cloned());
        }

        let pods = cluster.pods_on(members[0].id).iter();
        for pod in pods.filter(|pod| is_overhead(pod) && cluster.catalog().controller_of(&pod.meta).is_none()) {
            for template in self.for_sale.iter_mut().chain(&mut self.reshaped).flat_map(|group| &mut group.template) {
                Arc::make_mut(template).allocatable -= pod.requests();
            }
        }
        self
    }
}

fn on_sale(id: String, template: Node, hourly_price: f64) -> NodeGroup {
    let (template, hourly_price) = (Some(Arc::new(template)), Some(hourly_price));
    NodeGroup { id: id.into(), max_size: u32::MAX, template, hourly_price, ..NodeGroup::default() }
}

/// The groups among the documents, and the NodePools as they were written.
fn inventory(
    inputs: &Inputs,
    nodes: &[Arc<Node>],
    settings: &Settings,
    caveats: &mut Caveats,
) -> Result<(Inventory, karpenter::Objects), Error> {
    let mut documents = inputs.documents.iter().filter(|it| it.kind != "PodMetrics").cloned().collect_vec();
    let reader = cluster_api::Reader::default();
    let mut inventory = GroupFiles::take_from(&mut documents, &reader)?.inventory(&reader, nodes)?;
    let pools = karpenter::Objects::take_from(&mut documents)?;
    settings.machines.add_to(&mut inventory, &pools, nodes, inputs.taken_at.unwrap_or(Timestamp::UNIX_EPOCH));
    settings.machines.prices.price_groups(&mut inventory, nodes);
    for problem in &inventory.problems {
        let cause = problem.note.split_once(": ").map_or(problem.note.as_str(), |(_, cause)| cause);
        caveats.add(format!("NodePool {} is taken to buy only the types that it has today: {cause}.", problem.pool));
    }
    Ok((inventory, pools))
}

/// A machine with all that keeps it.
fn pinned(cluster: &Cluster, id: NodeId, node: &Node) -> Machine {
    let mut machine =
        Machine { pins: pins::of_node(node).map(Pin::Annotation).into_iter().collect(), ..Machine::default() };
    for pod in cluster.pods_on(id).iter().sorted_by_key(|pod| pod.key()) {
        match pins::of_pod(pod, cluster, node.meta.labels.get(POOL_LABEL).is_some()) {
            Some(Blocker::Unmodelled(_) | Blocker::Gang(_)) => machine.is_fixed = true,
            why => machine.pins.extend(why.map(|why| Pin::Pod(pod.key().clone(), why))),
        }
    }
    machine
}
