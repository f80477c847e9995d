//! The groups as one round sees them: the provider's word, joined with the cluster's nodes and the orders in flight.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::group::{GroupOptions, Instance, InstanceState, Inventory, NodeGroup};
use super::limits::{Delta, GroupSize, LimitError, Membership, ResourceManager, ResourcesLeft};
use super::pool::PoolUse;
use super::record::{GroupRecord, Record};
use super::settings::Settings;
use super::taints::TaintKeys;
use super::template::{Evidence, Surroundings, Template};
use super::timers::{Timers, has_passed};
use crate::cluster::Cluster;
use crate::object::{Name, Node, ObjectKey};

/// How many members a template is drawn from.
const SAMPLED_MEMBERS: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Fleet {
    pub groups: Vec<Group>,
    pub pools: Vec<PoolUse>,
    /// How many nodes the cluster has, in groups or not.
    pub nodes: usize,
    /// The limits, with the GPU label in force.
    pub limits: ResourceManager,
    pub left: Result<ResourcesLeft, LimitError>,
    /// What the cluster may lose before it reaches a minimum.
    pub above_minimum: ResourcesLeft,
    /// The members that are starting, unready or leaving.
    pub not_working: FxHashSet<Name>,
    /// The members that are in a pool.
    pub pooled: FxHashSet<Name>,
    /// The members that are to be replaced whatever that costs.
    pub outdated: Arc<FxHashSet<Name>>,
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
    /// Its position among the fleet's pools.
    pub pool: Option<usize>,
    /// Whether it sells spare capacity.
    pub is_spot: bool,
    /// Whether it does, or has lately failed to deliver.
    pub is_risky: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub node: Arc<Node>,
    pub instance: Instance,
    pub health: Health,
    /// Why it is to be replaced whatever that costs.
    pub outdated: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Starting,
    Ready,
    Unready,
    /// Being drained or deleted, by Plimsoll or another.
    Leaving,
}

/// A node that does not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewNode {
    /// The id of its group.
    pub group: Name,
    /// Whether it has been ordered already.
    pub on_order: bool,
    /// The pods that it is for.
    pub pods: Vec<ObjectKey>,
    /// The other instance types of its pool that would do as well for them.
    pub alternatives: Vec<Name>,
    /// The dearer node that those pods are to leave.
    pub(super) replaces: Option<Name>,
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
    #[display("its limit on {_0} is reached")]
    PoolLimit(Name),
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
        let pools = inventory.groups.iter().filter_map(|group| group.pool.as_ref()).unique_by(|pool| &pool.name);
        let mut pools = pools.cloned().map(PoolUse::new).collect_vec();
        let around = Surroundings::new(cluster, &settings.up.passing_taints);
        let in_pools = pools.iter().map(|it| around.with_startup_taints(&it.pool.startup_taints)).collect_vec();
        let group = |group: &NodeGroup| {
            let pool = group.pool.as_ref().and_then(|own| pools.iter().position(|it| it.pool.name == own.name));
            Group::new(group, pool, &limits, pool.map_or(&around, |pool| &in_pools[pool]), sources)
        };
        let groups = inventory.groups.iter().sorted_by_key(|group| &group.id).map(group).collect_vec();
        groups.iter().filter_map(|it| Some((it, it.pool?))).for_each(|(it, pool)| it.count_in(&mut pools[pool]));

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
        let staying = cluster.nodes().map(|(_, node)| &**node).filter(|node| !node.is_leaving());
        let names = |holds: fn(&Group, &Member) -> bool| {
            let members = groups.iter().flat_map(|group| group.members.iter().filter(move |it| holds(group, it)));
            members.map(|member| member.node.name().clone()).collect::<FxHashSet<_>>()
        };
        Self {
            nodes: cluster.node_set().len(),
            not_working: names(|_, member| member.health != Health::Ready),
            pooled: names(|group, _| group.pool.is_some()),
            outdated: Arc::new(names(|_, member| member.outdated.is_some())),
            above_minimum: limits.resources_above_minimum(staying),
            groups,
            pools,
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

    /// The nodes that are being taken away under their pods, as spot machines are, and by Karpenter at their expiry.
    pub(super) fn interrupted(&self) -> impl Iterator<Item = &Name> {
        let members = self.members().filter(|(group, _)| group.is_spot || group.pool.is_some());
        members.filter(|(_, it)| it.instance.state == InstanceState::Deleting).map(|(_, member)| member.node.name())
    }

    /// What one more node of a group adds to the cluster's totals.
    pub(super) fn delta(&self, group: &Group) -> Result<Delta, LimitError> {
        let template = group.template.as_ref().ok_or_else(|| LimitError::NoTemplate(group.id.clone()))?;
        self.limits.delta_for_node(&template.node, group.declared.as_deref())
    }

    /// Whether the limits of the cluster and of the pools leave room for all these nodes.
    pub(super) fn allows(&self, nodes: &[NewNode]) -> bool {
        let (Ok(mut left), mut pools) = (self.left.clone(), self.pools.clone()) else { return nodes.is_empty() };
        let mut take = |node: &NewNode| {
            let group = self.group(&node.group)?;
            left.take(&self.delta(group).ok().filter(|delta| left.check_delta(delta).is_empty())?);
            if let Some((pool, template)) = group.pool.zip(group.template.as_ref()) {
                pools[pool].room_for(&template.node.capacity).ok()?;
                pools[pool].take(&template.node.capacity, 1);
            }
            Some(())
        };
        nodes.iter().all(|node| take(node).is_some())
    }

    /// What removing a node takes from the cluster's totals.
    pub(super) fn size_of(&self, node: &Node) -> Delta {
        // With itself as the provider's template, a node's GPUs are never unknown.
        self.limits.delta_for_node(node, Some(node)).unwrap_or_default()
    }
}

impl Group {
    fn new(
        group: &NodeGroup,
        pool: Option<usize>,
        limits: &ResourceManager,
        around: &Surroundings,
        sources: &Sources,
    ) -> Self {
        let Sources { cluster, settings, record, lost, timers, .. } = sources;
        let (blank, options) = (GroupRecord::default(), group.options.unwrap_or(settings.group));
        let record = record.groups.get(&group.id).unwrap_or(&blank);
        let is_lost = |id: &Name| !lost.is_empty() && lost.contains(&(group.id.clone(), id.clone()));

        let (mut members, mut staying, mut going, mut booting) = (Vec::new(), 0, 0, 0);
        for instance in &group.instances {
            let is_going = instance.state == InstanceState::Deleting || record.deleting.contains_key(&instance.id);
            *(if instance.state == InstanceState::Deleting { &mut going } else { &mut staying }) += 1;
            let Some(node) = instance.node.as_ref().and_then(|name| cluster.node_named(name)) else {
                booting += u32::from(!is_going && instance.state == InstanceState::Alive && !is_lost(&instance.id));
                continue;
            };
            let health = match is_usable(node, cluster, limits, &around.taints) {
                _ if is_going || node.is_leaving() => Health::Leaving,
                true => Health::Ready,
                false if !is_lost(&instance.id) && timers.running(node.meta.created, options.provision_time) => {
                    Health::Starting
                }
                false => Health::Unready,
            };
            let outdated = group.outdated.get(&instance.id).cloned();
            members.push(Member { node: node.clone(), instance: instance.clone(), health, outdated });
        }
        let size = group.target_size.max(record.unconfirmed.unwrap_or(0));
        let unmade = if is_lost(&Name::default()) { 0 } else { size.saturating_sub(staying) };

        let (declared, learned) = (group.template.as_deref(), record.correction.as_ref());
        let evidence = Evidence { declared, slices: &group.resource_slices, learned, members: &[], is_fresh: false };
        for index in incomplete(&members, evidence, options.provision_time, around, sources) {
            let member = &mut members[index];
            member.health = if is_lost(&member.instance.id) { Health::Unready } else { Health::Starting };
        }
        let newest = newest(ready(&members));
        let is_fresh = newest.first().is_some_and(|node| timers.running(node.meta.created, options.provision_time));
        let template = Template::new(Evidence { members: &newest, is_fresh, ..evidence }, around);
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
        let is_spot = (pool.is_none() && group.id.contains("spot")) || template.as_ref().is_some_and(Template::is_spot);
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
            pool,
            is_spot,
            is_risky: is_spot || record.backoff.is_some(),
            template,
            members,
            closed,
        }
    }

    fn count_in(&self, pool: &mut PoolUse) {
        for member in &self.members {
            pool.take(&member.node.capacity, 1);
            pool.nodes += usize::from(member.health != Health::Starting);
            pool.disrupted += usize::from(matches!(member.health, Health::Leaving | Health::Unready));
        }
        if let Some(template) = &self.template {
            pool.take(&template.node.capacity, self.machines.saturating_sub(self.members.len() as u32));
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

/// How long a node that is ready may keep pods waiting for a storage driver, or for a status taint to go.
const SETTLING_TIME: Duration = Duration::from_mins(5);

/// The few that a template is drawn from, the newest first.
fn newest<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<&'a Node> {
    nodes.k_smallest_by_key(SAMPLED_MEMBERS, |node| (Reverse(node.meta.created), node.name())).collect()
}

fn ready(members: &[Member]) -> impl Iterator<Item = &Node> + Clone {
    members.iter().filter(|member| member.health == Health::Ready).map(|member| &*member.node)
}

fn is_gpu(resource: &str) -> bool {
    resource.contains("gpu") || resource.contains("/mig-")
}

fn has_gpus(node: &Node) -> bool {
    node.allocatable.iter().any(|(name, _)| is_gpu(name))
}

/// Whether the node can run pods. A GPU node cannot until its driver is up.
fn is_usable(node: &Node, cluster: &Cluster, limits: &ResourceManager, taints: &TaintKeys) -> bool {
    node.ready
        && !node.taints.iter().any(|taint| taints.is_startup(taint))
        && (limits.gpu_type(node).is_none() || has_gpus(node) || cluster.accelerator_use(node.name()).is_some())
}

/// The positions of the members that are ready, but so new that what they lack may still come.
fn incomplete(
    members: &[Member],
    evidence: Evidence,
    provision_time: Duration,
    around: &Surroundings,
    Sources { cluster, settings, timers, .. }: &Sources,
) -> Vec<usize> {
    let is_new = |node: &Node| node.meta.created.is_some_and(|it| !has_passed(timers.now, it, provision_time));
    if !ready(members).any(is_new) {
        return Vec::new();
    }
    let mut elders = newest(ready(members).filter(|node| !is_new(node)));
    if elders.is_empty() && evidence.declared.is_none() {
        elders.extend(ready(members).min_by_key(|node| (node.meta.created, node.name())));
    }
    let Some(expected) = Template::new(Evidence { members: &elders, ..evidence }, around) else { return Vec::new() };

    // A provider may promise what no node ever shows, or shows under another name. Only a pod makes that worth waiting for.
    let is_awaited = |node: &Node, resource: &str| {
        let is_doubtful =
            elders.iter().any(|elder| elder.allocatable.get(resource) == 0) || (is_gpu(resource) && has_gpus(node));
        !is_doubtful || cluster.pods().any(|(pod, _)| pod.node.is_none() && pod.requests().get(resource) > 0)
    };
    let is_driver_awaited = |driver: &Name| {
        elders.iter().all(|elder| cluster.devices().inventory.has_published(driver, elder.name()))
            || cluster.pods().any(|(pod, _)| pod.node.is_none() && cluster.wants_devices(pod))
    };
    let is_incomplete = |Member { node, health, .. }: &Member| {
        let has_status_taint = || node.taints.iter().any(|taint| settings.up.passing_taints.is_status(taint));
        let is_within = |period| timers.running(node.meta.created, period);
        let lacks_devices = || {
            expected.unadvertised(node).any(|resource| is_awaited(node, resource))
                || expected.unpublished(node, cluster).any(is_driver_awaited)
        };
        *health == Health::Ready
            && is_new(node)
            && ((lacks_devices() && is_within(provision_time))
                || ((has_status_taint() || expected.awaits_storage(node, around)) && is_within(SETTLING_TIME)))
    };
    members.iter().positions(is_incomplete).collect()
}
