//! What can still be had in this round, and what has been taken.

use itertools::Itertools;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;

use super::catalogue::Findings;
use super::spot::{self, CROWDING_PREMIUM};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod, Tenure};
use crate::model::Model;
use crate::nodes::fleet::{Closed, Group, NewNode};
use crate::nodes::limits::{Delta, LimitError, ResourcesLeft};
use crate::nodes::pool::{INSTANCE_TYPE_LABEL, PoolUse};
use crate::nodes::survey::Round;
use crate::object::{HOSTNAME_LABEL, Name, NameMatch, Node, Requirement, Resources, Selector, ZONE_LABEL};

/// Starts the names of the nodes that only a plan has. No real node can have a space in its name.
const HYPOTHETICAL: &str = "new node ";

pub(in crate::nodes) fn is_hypothetical(node: &Node) -> bool {
    node.name().starts_with(HYPOTHETICAL)
}

/// One figure for a size: in most clouds a core costs about as much as eight GiB.
pub(super) fn nominal_size(size: &Resources) -> f64 {
    size.cpu.cores() + size.memory.as_gib() / 8.0
}

/// Where a node that does not exist yet comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::nodes) enum Source {
    /// An earlier order, so it is paid for already.
    OnOrder,
    /// A purchase for pending pods.
    New,
    /// A purchase for pods that have a node, which is worth making only at the lowest price.
    Replacement,
}

pub(in crate::nodes) struct Market<'a> {
    pub round: &'a Round,
    /// Whether groups that may be sold out are passed over.
    pub steady_only: bool,
    pub may_buy: bool,
    pub(super) chance: Pcg64Mcg,
    /// See [`spot::ceiling`].
    pub(super) spot_ceiling: f64,
    pub(super) findings: RefCell<Findings>,
    /// For the time being, only the nodes that are in all of these are used.
    domains: Vec<NameMatch>,
    per_node_labels: FxHashSet<&'a Name>,
    interrupted: Vec<Name>,
    /// By group.
    deltas: Vec<Result<Delta, LimitError>>,
    /// The position of each group's zone in [`Stock::zones`].
    zones: Vec<usize>,
    stock: Stock,
    /// The nodes taken so far, each with its group's index.
    taken: Vec<(NodeId, usize, Source, Option<Name>)>,
}

#[derive(Clone)]
struct Stock {
    left: Result<ResourcesLeft, LimitError>,
    pools: Vec<PoolUse>,
    /// The [`nominal_size`] of each zone's machines.
    zones: Vec<f64>,
    /// By group.
    unclaimed: Vec<u32>,
    bought: Vec<u32>,
    bought_in_all: u32,
}

impl<'a> Market<'a> {
    pub(in crate::nodes) fn new(round: &'a Round) -> Self {
        let (fleet, groups) = (&round.fleet, round.fleet.groups.iter());
        let mut known = FxHashMap::default();
        let position = |group: &'a Group| {
            let (zone, next) =
                (group.template.as_ref().and_then(|it| it.node.meta.labels.get(ZONE_LABEL)), known.len());
            *known.entry(zone).or_insert(next)
        };
        let zones = groups.clone().map(position).collect_vec();
        let is_unlimited = fleet.left.as_ref().is_ok_and(|left| left.iter().next().is_none());
        let delta = |group| if is_unlimited { Ok(Delta::default()) } else { fleet.delta(group) };
        let mut market = Self {
            round,
            steady_only: false,
            may_buy: true,
            chance: Pcg64Mcg::seed_from_u64(round.number),
            spot_ceiling: f64::INFINITY,
            findings: RefCell::default(),
            domains: Vec::new(),
            interrupted: fleet.interrupted().cloned().collect(),
            per_node_labels: groups.clone().flat_map(|it| &it.template).flat_map(|it| &it.per_node_labels).collect(),
            deltas: groups.clone().map(delta).collect(),
            zones,
            stock: Stock {
                left: fleet.left.clone(),
                pools: fleet.pools.clone(),
                zones: vec![0.0; known.len()],
                unclaimed: groups.clone().map(|group| group.upcoming).collect(),
                bought: vec![0; fleet.groups.len()],
                bought_in_all: 0,
            },
            taken: Vec::new(),
        };
        for (index, group) in groups.enumerate().filter(|(_, group)| group.size > 0) {
            market.stock.zones[market.zones[index]] += market.nominal_price(index) * f64::from(group.size);
        }
        market
    }

    pub(super) fn groups(&self) -> &'a [Group] {
        &self.round.fleet.groups
    }

    pub(super) fn template_node(&self, group: usize) -> Option<&'a Node> {
        self.groups()[group].template.as_ref().map(|template| &template.node)
    }

    /// Whether drivers will publish devices for a group's nodes.
    pub(super) fn has_devices(&self, group: usize) -> bool {
        self.groups()[group].template.as_ref().is_some_and(|template| !template.slices.is_empty())
    }

    /// A group's price, or else its nominal one.
    pub(super) fn price(&self, group: usize) -> f64 {
        self.groups()[group].hourly_price.unwrap_or_else(|| self.nominal_price(group))
    }

    /// A price by size alone.
    pub(super) fn nominal_price(&self, group: usize) -> f64 {
        self.template_node(group).map_or(0.0, |node| nominal_size(&node.capacity))
    }

    /// What a group's next node counts as costing: more than its price where it would crowd a spot group.
    pub(super) fn next_price(&self, group: usize) -> f64 {
        let is_crowded = self.groups()[group].is_spot
            && (f64::from(self.size(group)) + 1.0) * self.nominal_price(group) > self.spot_ceiling;
        self.price(group) * if is_crowded { CROWDING_PREMIUM } else { 1.0 }
    }

    /// The weight of a group's pool.
    pub(super) fn weight(&self, group: usize) -> u32 {
        self.groups()[group].pool.map_or(0, |pool| self.stock.pools[pool].pool.weight)
    }

    /// How much there is in a group's zone, with this round's purchases.
    pub(super) fn zone_size(&self, group: usize) -> f64 {
        self.stock.zones[self.zones[group]]
    }

    /// The groups of its pool that sell the same machine as cheaply in an emptier zone, the emptiest first.
    pub(super) fn in_emptier_zones(&self, group: usize, source: Source) -> Vec<usize> {
        let (groups, own) = (self.groups(), &self.groups()[group]);
        let kind = |group: usize| self.template_node(group)?.meta.labels.get(INSTANCE_TYPE_LABEL);
        let is_better = |&other: &usize| {
            self.zone_size(other) < self.zone_size(group)
                && (groups[other].hourly_price, groups[other].pool) == (own.hourly_price, own.pool)
                && (kind(other), groups[other].is_spot) == (kind(group), own.is_spot)
                && self.next_price(other) <= self.next_price(group)
                && self.available(other, source) > 0
        };
        let others = if own.pool.is_some() && source != Source::OnOrder { 0..groups.len() } else { 0..0 };
        others.filter(is_better).sorted_by(|&a, &b| self.zone_size(a).total_cmp(&self.zone_size(b))).collect()
    }

    /// The price of the nodes bought after the first `skipped` were taken.
    pub(super) fn cost_since(&self, skipped: usize) -> f64 {
        let bought = self.taken[skipped..].iter().filter(|(_, _, source, _)| *source != Source::OnOrder);
        bought.map(|(_, group, ..)| self.price(*group)).sum()
    }

    /// Whether each node is a domain of its own under this topology key.
    pub(super) fn is_per_node(&self, key: &Name) -> bool {
        key == HOSTNAME_LABEL || self.per_node_labels.contains(key)
    }

    /// What the next node would be like, of each group of which one can be had.
    pub(super) fn open_templates(&self) -> impl Iterator<Item = &'a Node> {
        let is_open = |group: &usize| [Source::OnOrder, Source::New].iter().any(|it| self.available(*group, *it) > 0);
        (0..self.groups().len()).filter(is_open).filter_map(|group| self.template_node(group))
    }

    /// The domains of a topology key in which a node can be had.
    pub(super) fn domains(&self, key: &Name) -> Vec<NameMatch> {
        let values = self.open_templates().filter_map(|node| node.meta.labels.get(key)).unique();
        values.map(|value| Selector::from_iter([Requirement::equals(key.clone(), value.clone())]).into()).collect()
    }

    /// Runs `work` as if there were no nodes and no groups outside a domain.
    pub(super) fn within(&mut self, domain: Option<NameMatch>, work: impl FnOnce(&mut Self)) {
        let outer = self.domains.len();
        self.domains.extend(domain);
        work(self);
        self.domains.truncate(outer);
    }

    /// A group's size with this round's purchases.
    pub(super) fn size(&self, group: usize) -> u32 {
        self.groups()[group].size.saturating_add(self.stock.bought[group])
    }

    /// How many more nodes of a group can be had.
    pub(super) fn available(&self, group: usize, source: Source) -> u32 {
        let is_outside = |domain: &NameMatch| !self.template_node(group).is_some_and(|node| domain.matches(&node.meta));
        match source {
            _ if self.steady_only && self.groups()[group].is_risky => 0,
            _ if self.domains.iter().any(is_outside) => 0,
            Source::OnOrder => self.groups()[group].template.as_ref().map_or(0, |_| self.stock.unclaimed[group]),
            Source::Replacement if self.groups()[group].hourly_price.is_none() => 0,
            Source::New | Source::Replacement => self.for_sale(group).unwrap_or(0),
        }
    }

    /// How many more nodes of a group may be ordered, or why none.
    pub(super) fn for_sale(&self, index: usize) -> Result<u32, Closed> {
        let group = &self.groups()[index];
        let below_maximum = group.max_size.saturating_sub(self.size(index));
        let this_round = self.round.settings.up.max_nodes_per_round.saturating_sub(self.stock.bought_in_all);
        let in_pool = match group.pool.zip(self.template_node(index)) {
            Some((pool, node)) => self.stock.pools[pool].room_for(&node.capacity),
            None => Ok(u32::MAX),
        };
        let in_pool = || in_pool.map_err(|resource| Closed::PoolLimit(resource.clone()));
        match (&group.closed, &self.stock.left, &self.deltas[index]) {
            (Some(closed), ..) => Err(closed.clone()),
            _ if below_maximum == 0 => Err(Closed::AtMaximum(group.max_size)),
            (_, Err(error), _) | (_, _, Err(error)) => Err(Closed::Limit(error.clone())),
            (_, Ok(left), Ok(delta)) => match left.apply_limits(below_maximum.min(in_pool()?), delta) {
                Ok(_) if this_round == 0 => Err(Closed::RoundIsFull),
                allowed => allowed.map(|count| count.min(this_round)).map_err(Closed::Limit),
            },
        }
    }

    /// Adds a node of a group to the model, without taking it from the stock. `tag` tells it from others so added.
    pub(super) fn sample(&self, model: &mut Model, group: usize, tag: usize) -> Option<NodeId> {
        let name = format!("{HYPOTHETICAL}{}.{tag}", self.taken.len());
        Some(self.groups()[group].template.as_ref()?.add_to(model, name.into()))
    }

    /// Takes a node that [`Self::sample`] has added.
    pub(super) fn take(&mut self, node: NodeId, group: usize, source: Source) {
        if source == Source::OnOrder {
            self.stock.unclaimed[group] -= 1;
        } else {
            self.stock.bought[group] += 1;
            self.stock.bought_in_all += 1;
            if let (Ok(left), Ok(delta)) = (&mut self.stock.left, &self.deltas[group]) {
                left.take(delta);
            }
            if let Some((pool, node)) = self.groups()[group].pool.zip(self.template_node(group)) {
                self.stock.pools[pool].take(&node.capacity, 1);
            }
            self.stock.zones[self.zones[group]] += self.nominal_price(group);
        }
        self.taken.push((node, group, source, None));
    }

    /// Like [`Model::all_or_nothing`], and also puts back what a failed change took.
    pub(in crate::nodes) fn all_or_nothing<T, E>(
        &mut self,
        model: &mut Model,
        change: impl FnOnce(&mut Model, &mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let (stock, taken) = (self.stock.clone(), self.taken.len());
        model.all_or_nothing(|model| change(model, self)).inspect_err(|_| {
            self.stock = stock;
            self.taken.truncate(taken);
        })
    }

    /// Like [`Model::trial`], and also puts back what was taken.
    pub(super) fn trial<T>(&mut self, model: &mut Model, what_if: impl FnOnce(&mut Model, &mut Self) -> T) -> T {
        let Err(outcome) = self.all_or_nothing(model, |model, market| Err::<Infallible, T>(what_if(model, market)));
        outcome
    }

    /// Adds the nodes on order that were bought for particular pods, and seats those pods as they were packed.
    pub(super) fn restore_bookings(&mut self, model: &mut Model) {
        for booking in &self.round.bookings {
            let Ok(group) = self.groups().binary_search_by(|group| group.id.cmp(&booking.group)) else { continue };
            if self.groups()[group].is_risky == self.steady_only || self.available(group, Source::OnOrder) == 0 {
                continue;
            }
            let Some(node) = self.sample(model, group, 0) else { continue };
            self.take(node, group, Source::OnOrder);
            self.taken.last_mut().into_iter().for_each(|taken| taken.3 = booking.replaces.clone());
            for key in &booking.pods {
                let waiting = model.cluster().pod(key).filter(|_| model.cluster().seat(key).is_none()).cloned();
                if let Some(pod) = waiting.filter(|pod| !pod.is_terminating() && model.fits(pod, node)) {
                    model.place(&pod, node, Tenure::Assumed);
                }
            }
        }
    }

    pub(super) fn grow_to_minimums(&mut self, model: &mut Model) {
        for group in 0..self.groups().len() {
            while self.size(group) < self.groups()[group].min_size && self.available(group, Source::New) > 0 {
                let Some(node) = self.sample(model, group, 0) else { break };
                self.take(node, group, Source::New);
            }
        }
    }

    /// The nodes, real or not, on which a pending pod may count.
    pub(super) fn open_nodes(&self, cluster: &Cluster) -> NodeSet {
        let mut nodes = match self.domains.as_slice() {
            all @ [_, ..] => cluster
                .nodes()
                .filter(|(_, node)| all.iter().all(|it| it.matches(&node.meta)))
                .map(|(id, _)| id)
                .collect(),
            [] => cluster.node_set().clone(),
        };
        let going = self.round.moves.draining.iter().chain(&self.interrupted).filter_map(|name| cluster.node_id(name));
        let promised = self.taken.iter().filter(|(.., replaces)| replaces.is_some()).map(|(node, ..)| *node);
        going.chain(promised).for_each(|node| nodes.set(node, false));
        nodes
    }

    pub(in crate::nodes) fn taken(&self) -> usize {
        self.taken.len()
    }

    /// The nodes taken after the first `skipped`.
    pub(in crate::nodes) fn nodes(&self, cluster: &Cluster, skipped: usize) -> Vec<NewNode> {
        let describe = |(node, group, source, replaces): &(NodeId, usize, Source, Option<Name>)| {
            let pods = planned_pods(cluster, *node);
            NewNode {
                group: self.groups()[*group].id.clone(),
                on_order: *source == Source::OnOrder,
                pods: pods.iter().map(|pod| pod.key().clone()).collect(),
                alternatives: spot::alternatives(self, *group, *source, &pods),
                replaces: replaces.clone(),
            }
        };
        self.taken[skipped..].iter().map(describe).collect()
    }
}

/// The pods that a plan has put on a new node, other than the ones that come with it.
fn planned_pods(cluster: &Cluster, node: NodeId) -> Vec<Arc<SizedPod>> {
    cluster.pods_on(node).iter().filter(|pod| !pod.is_daemon() && !pod.meta.is_mirror()).cloned().collect()
}
