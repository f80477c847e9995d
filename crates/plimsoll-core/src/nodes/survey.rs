//! One round of planning, on a model of its own.

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

use super::births::Births;
use super::fleet::{Fleet, Health, Lost, Sources};
use super::peaks::Peaks;
use super::scale_down::{self, Move, Removal, Unremovable};
use super::scale_up::{self, Market, NewNode, Unhelped};
use super::timers::Timers;
use super::{Inventory, Priorities, Record, Settings};
use crate::cluster::SizedPod;
use crate::model::Model;
use crate::object::{Name, ObjectKey, Pod};

/// All that planning needs. It shares nothing that changes, so it can be planned on any thread.
#[derive(Clone, Debug)]
pub struct Survey {
    pub(super) model: Model,
    pub(super) round: Round,
}

/// What the controller knows beside the model.
#[derive(Clone, Debug)]
pub(super) struct Round {
    pub settings: Arc<Settings>,
    pub fleet: Arc<Fleet>,
    pub priorities: Priorities,
    pub births: Births,
    /// `None` takes every waiting period as over.
    pub timers: Option<Timers>,
    /// The nodes on order, with the pods that they were bought for.
    pub bookings: Vec<NewNode>,
    /// The pods whose first order has not delivered in time.
    pub overdue: FxHashSet<ObjectKey>,
    /// The time of an order that a previous process made and that is still on its way. Pods older than this were part
    /// of that purchase, but which node was meant for which is lost.
    pub inherited_order: Option<Timestamp>,
    /// The successors of running pods that have to move to get their size, and have nowhere to go.
    pub outgrown: Vec<Pod>,
    pub peaks: Peaks,
    /// The moves of the drains under way.
    pub moves: Vec<Move>,
    /// The nodes being drained, whether or not their taint shows yet.
    pub draining: FxHashSet<Name>,
    /// The nodes that are left alone because their drain failed.
    pub resting: FxHashSet<Name>,
    /// The nodes that were unneeded in the last round. They go first, so that their waiting is not in vain.
    pub unneeded: FxHashSet<Name>,
    /// The nodes for which cheaper ones have been bought.
    pub replaced: FxHashSet<Name>,
    /// The node that was bought for each of their pods.
    pub destinations: FxHashMap<ObjectKey, Name>,
    /// Counts rounds, so that chance and sampling differ between them.
    pub number: u64,
}

/// What should happen to the cluster's nodes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    /// The nodes to buy for pending pods, and the ones on order that pending pods will get.
    pub additions: Vec<NewNode>,
    /// The pending pods that would go to existing nodes, given those additions, each with its node.
    pub placements: Vec<(ObjectKey, Name)>,
    /// The pending pods for which no node can be bought.
    pub unhelped: Vec<Unhelped>,
    /// The nodes that can go, all together or any of them, in order of preference.
    pub removals: Vec<Removal>,
    /// The groups' other nodes, and what keeps each.
    pub kept: Vec<(Name, Unremovable)>,
    pub(super) deletion_costs: Vec<(Arc<SizedPod>, Option<i32>)>,
    /// When a waiting period will have changed the answer.
    pub(super) stale_at: Option<Timestamp>,
}

impl Round {
    pub(super) fn new(settings: Arc<Settings>, fleet: Arc<Fleet>) -> Self {
        Self {
            settings,
            fleet,
            priorities: Priorities::default(),
            births: Births::default(),
            timers: None,
            bookings: Vec::new(),
            overdue: FxHashSet::default(),
            inherited_order: None,
            outgrown: Vec::new(),
            peaks: Peaks::default(),
            moves: Vec::new(),
            draining: FxHashSet::default(),
            resting: FxHashSet::default(),
            unneeded: FxHashSet::default(),
            replaced: FxHashSet::default(),
            destinations: FxHashMap::default(),
            number: 0,
        }
    }

    /// Whether cheaper nodes were bought for this one, and are all ready.
    pub(super) fn has_replacement(&self, node: &Name) -> bool {
        self.replaced.contains(node)
            && self.inherited_order.is_none()
            && !self.bookings.iter().any(|booking| booking.replaces.as_ref() == Some(node))
            && !self.fleet.members().any(|(_, member)| member.health == Health::Starting)
    }
}

impl Survey {
    /// A survey with no past, in which every waiting period is over.
    pub fn new(model: Model, inventory: &Inventory, settings: Settings) -> Self {
        let (cluster, record, lost) = (model.cluster(), &Record::default(), &Lost::default());
        let timers = &Timers::new(cluster.now());
        let fleet = Fleet::new(&Sources { cluster, inventory, settings: &settings, record, lost, timers });
        Self { model, round: Round::new(Arc::new(settings), Arc::new(fleet)) }
    }

    /// Gives the priority expander its table.
    pub fn set_priorities(&mut self, priorities: Priorities) {
        self.round.priorities = priorities;
    }

    /// Works out which nodes to buy, and then which to return.
    pub fn plan(self) -> Plan {
        let Self { mut model, round } = self;
        for (group, member) in round.fleet.members().filter(|(_, member)| member.health == Health::Starting) {
            if let Some(template) = &group.template {
                template.assume_started(&mut model, &member.node);
            }
        }
        scale_down::assume(&mut model, &round.moves);
        round.outgrown.iter().for_each(|pod| model.cluster_mut().apply(pod.clone()));

        let mut market = Market::new(&round);
        let pending = model.cluster().pods().filter(|(_, seat)| seat.is_none()).map(|(pod, _)| pod.key().clone());
        let pending: Vec<_> = pending.collect();
        let unhelped = scale_up::plan(&mut model, &mut market);
        let place_of = |pod: ObjectKey| {
            let node = model.cluster().node(model.cluster().seat(&pod)?.node)?;
            (!scale_up::is_hypothetical(node)).then(|| (pod, node.name().clone()))
        };
        let placements = pending.into_iter().filter_map(place_of).collect();
        let mut plan = Plan { additions: market.nodes(model.cluster(), 0), placements, unhelped, ..Plan::default() };
        round.peaks.raise(model.cluster_mut());
        scale_down::plan(&mut model, &mut market, &mut plan);
        Plan { stale_at: round.timers.as_ref().and_then(Timers::next), ..plan }
    }
}
