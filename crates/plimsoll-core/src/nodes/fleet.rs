//! The groups as one round sees them: the provider's word, joined with the cluster's nodes and the orders in flight.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::sync::Arc;

use super::limits::{Delta, GroupSize, LimitError, Membership, ResourceManager, ResourcesLeft};
use super::record::{GroupRecord, Record};
use super::template::{Template, is_usable};
use super::timers::Timers;
use super::{GroupOptions, Instance, InstanceState, Inventory, NewNode, NodeGroup, Settings, taints};
use crate::cluster::Cluster;
use crate::object::{Name, Node};

/// How many members a template is drawn from.
const SAMPLED_MEMBERS: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Fleet {
    pub groups: Vec<Group>,
    /// How many nodes the cluster has, in groups or not.
    pub nodes: usize,
    /// The limits, with the GPU label in force.
    pub limits: ResourceManager,
    pub left: Result<ResourcesLeft, LimitError>,
    /// What the cluster may lose before it reaches a minimum.
    pub above_minimum: ResourcesLeft,
    /// The members that are starting, unready or leaving.
    pub not_working: FxHashSet<Name>,
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub id: Name,
    pub min_size: u32,
    pub max_size: u32,
    /// The target size, counting an order that the provider does not show yet.
    pub size: u32,
    /// The machines that are paid for or soon will be, those on their way out included.
    pub machines: u32,
    /// The machines that are expected, and have no node yet.
    pub upcoming: u32,
    /// How many nodes it may lose. Machines that have yet to arrive do not count towards its minimum.
    pub above_minimum: u32,
    pub hourly_price: Option<f64>,
    pub options: GroupOptions,
    pub declared: Option<Arc<Node>>,
    pub template: Option<Template>,
    pub members: Vec<Member>,
    /// Why it takes no order now.
    pub closed: Option<Closed>,
    /// Whether it sells spare capacity or has lately failed to deliver.
    pub is_risky: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub node: Arc<Node>,
    pub instance: Instance,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Starting,
    Ready,
    Unready,
    /// Being drained or deleted, by Plimsoll or another.
    Leaving,
}

/// Why a group cannot grow.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub(super) enum Closed {
    #[display("at its maximum size of {_0}")]
    AtMaximum(u32),
    #[display("backed off after a failure ({_0})")]
    BackedOff(Name),
    #[display("waiting to learn the outcome of its last request")]
    Unconfirmed,
    #[display("too many of its nodes are not ready")]
    Unhealthy,
    #[display("nothing says what its nodes are like")]
    NoTemplate,
    #[display("{_0}")]
    Limit(LimitError),
    #[display("--max-nodes-per-scaleup is reached for this round")]
    RoundIsFull,
}

/// The machines that were given up on, by group and instance id. An empty id stands for those that were never made.
pub(super) type Lost = FxHashSet<(Name, Name)>;

/// What a [`Fleet`] is made from.
pub(super) struct Sources<'a> {
    pub cluster: &'a Cluster,
    pub inventory: &'a Inventory,
    pub settings: &'a Settings,
    pub record: &'a Record,
    pub lost: &'a Lost,
    pub timers: &'a Timers,
}

impl Fleet {
    pub(super) fn new(sources: &Sources) -> Self {
        let Sources { cluster, inventory, settings, .. } = sources;
        let label = settings.gpu_label.as_ref().or(inventory.gpu_label.as_ref()).cloned();
        let limits = label.into_iter().fold(settings.limits.clone(), ResourceManager::with_gpu_label);
        let groups = inventory.groups.iter().map(|group| Group::new(group, &limits, sources));
        let groups = groups.sorted_by(|a, b| a.id.cmp(&b.id)).collect_vec();

        let members: FxHashSet<_> =
            groups.iter().flat_map(|group| &group.members).map(|member| member.node.name()).collect();
        let stranger = if inventory.unreadable.is_empty() { Membership::Outside } else { Membership::Unknown };
        let nodes = cluster
            .nodes()
            .map(|(_, node)| (&**node, if members.contains(node.name()) { Membership::Member } else { stranger }));
        let unreadable = inventory.unreadable.iter().map(|id| GroupSize {
            id,
            target_size: None,
            template: None,
            provider_template: None,
        });
        let left = limits.resources_left(
            groups.iter().filter(|group| group.machines > 0).map(Group::counted).chain(unreadable),
            nodes,
        );
        let staying = cluster.nodes().map(|(_, node)| &**node).filter(|node| !taints::is_leaving(node));
        let idle = groups.iter().flat_map(|group| &group.members).filter(|member| member.health != Health::Ready);
        let not_working = idle.map(|member| member.node.name().clone()).collect();
        Self {
            nodes: cluster.node_set().len(),
            not_working,
            above_minimum: limits.resources_above_minimum(staying),
            groups,
            limits,
            left,
        }
    }

    pub(super) fn group(&self, id: &str) -> Option<&Group> {
        self.groups.binary_search_by(|group| group.id.as_str().cmp(id)).ok().map(|index| &self.groups[index])
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&Group, &Member)> {
        self.groups.iter().flat_map(|group| group.members.iter().map(move |member| (group, member)))
    }

    /// What one more node of a group adds to the cluster's totals.
    pub(super) fn delta(&self, group: &Group) -> Result<Delta, LimitError> {
        let template = group.template.as_ref().ok_or_else(|| LimitError::NoTemplate(group.id.clone()))?;
        self.limits.delta_for_node(&template.node, group.declared.as_deref())
    }

    /// Whether the cluster-wide limits leave room for all these nodes.
    pub(super) fn allows(&self, nodes: &[NewNode]) -> bool {
        let mut left = self.left.clone();
        nodes.iter().all(|node| match (&mut left, self.group(&node.group).map(|group| self.delta(group))) {
            (Ok(left), Some(Ok(delta))) if left.check_delta(&delta).is_empty() => {
                left.take(&delta);
                true
            }
            _ => false,
        })
    }

    /// What removing a node takes from the cluster's totals.
    pub(super) fn size_of(&self, node: &Node) -> Delta {
        // With itself as the provider's template, a node's GPUs are never unknown.
        self.limits.delta_for_node(node, Some(node)).unwrap_or_default()
    }
}

impl Group {
    fn new(group: &NodeGroup, limits: &ResourceManager, sources: &Sources) -> Self {
        let Sources { cluster, settings, record, lost, timers, .. } = sources;
        let (blank, options) = (GroupRecord::default(), group.options.unwrap_or(settings.group));
        let record = record.groups.get(&group.id).unwrap_or(&blank);
        let is_lost = |id: &Name| !lost.is_empty() && lost.contains(&(group.id.clone(), id.clone()));

        let (mut members, mut staying, mut going, mut booting) = (Vec::new(), 0, 0, 0);
        for instance in &group.instances {
            let is_going = instance.state == InstanceState::Deleting || record.deleting.contains_key(&instance.id);
            *(if instance.state == InstanceState::Deleting { &mut going } else { &mut staying }) += 1;
            let Some(node) = instance.node.as_ref().and_then(|name| cluster.node(cluster.node_id(name)?)) else {
                booting += u32::from(!is_going && instance.state == InstanceState::Alive && !is_lost(&instance.id));
                continue;
            };
            let health = match is_usable(node, limits.gpu_type(node)) {
                _ if is_going || taints::is_leaving(node) => Health::Leaving,
                true => Health::Ready,
                false if !is_lost(&instance.id) && timers.running(node.meta.created, options.provision_time) => {
                    Health::Starting
                }
                false => Health::Unready,
            };
            members.push(Member { node: node.clone(), instance: instance.clone(), health });
        }
        let size = group.target_size.max(record.unconfirmed.unwrap_or(0));
        let unmade = if is_lost(&Name::default()) { 0 } else { size.saturating_sub(staying) };

        let healthy = members.iter().filter(|member| member.health == Health::Ready).map(|member| &*member.node);
        let newest =
            healthy.k_smallest_by_key(SAMPLED_MEMBERS, |node| (Reverse(node.meta.created), node.name())).collect_vec();
        let is_fresh = newest.first().is_some_and(|node| timers.running(node.meta.created, options.provision_time));
        let (declared, learned) = (group.template.as_deref(), record.correction.as_ref());
        let template = Template::new(declared, &newest, is_fresh, learned, cluster.lent_resources());
        let unready = members.iter().filter(|member| member.health == Health::Unready).count();
        let working = members.iter().filter(|member| member.health != Health::Leaving).count() as u32;
        let closed = match &record.backoff {
            Some(backoff) if !timers.passed(backoff.failed, backoff.length()) => {
                Some(Closed::BackedOff(backoff.reason.clone()))
            }
            _ if record.unconfirmed.is_some() => Some(Closed::Unconfirmed),
            // The target size is about to fall, or has since it was read, so an order would start from the wrong one.
            _ if !record.deleting.is_empty() && group.target_size >= staying => Some(Closed::Unconfirmed),
            _ if settings.too_many_unready(unready, members.len()) => Some(Closed::Unhealthy),
            _ => template.is_none().then_some(Closed::NoTemplate),
        };
        Self {
            id: group.id.clone(),
            min_size: group.min_size,
            max_size: group.max_size,
            size,
            machines: size.max(staying).saturating_add(going),
            upcoming: booting + unmade.min(MOST_UPCOMING),
            above_minimum: working.min(size).saturating_sub(group.min_size),
            hourly_price: group.hourly_price,
            options,
            declared: group.template.clone(),
            is_risky: record.backoff.is_some()
                || group.id.contains("spot")
                || template.as_ref().is_some_and(Template::is_spot),
            template,
            members,
            closed,
        }
    }

    fn counted(&self) -> GroupSize<'_> {
        // While a group changes its type of machine, all of them count as the larger one.
        let shapes = self.members.iter().map(|member| &*member.node).chain(self.template.as_ref().map(|it| &it.node));
        let template = shapes.max_by_key(|node| (node.capacity.cpu, node.capacity.memory));
        GroupSize {
            id: &self.id,
            target_size: Some(self.machines),
            template,
            provider_template: self.declared.as_deref(),
        }
    }
}

/// Bounds the work that a mistyped size can cause.
const MOST_UPCOMING: u32 = 100_000;

impl Settings {
    pub(super) fn too_many_unready(&self, unready: usize, all: usize) -> bool {
        unready > self.ok_unready_count && unready as f64 * 100.0 > self.max_unready_percent * all as f64
    }
}
