//! One round of planning, on a model of its own.

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

use super::fleet::{Fleet, Health, Lost, Sources};
use super::peaks;
use super::scale_down::{self, PinnedNode, Removal, Unremovable};
use super::scale_up::{self, Market, NewNode, Provision, Unhelped};
use super::supply::Supply;
use super::timers::Timers;
use super::{Inventory, Priorities, Record, Settings};
use crate::cluster::{Cluster, SizedPod};
use crate::model::Model;
use crate::moves::{Moves, NodeSupply, Policy, Rescheduler, Snapshot, assume, placeholder_key, would_move};
use crate::object::{Kind, Meta, Name, ObjectKey, Pod, WorkloadKind};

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
    /// `None` takes every waiting period as over.
    pub timers: Option<Timers>,
    /// The nodes on order, with the pods that they were bought for.
    pub bookings: Vec<NewNode>,
    /// The pods whose first order has not delivered in time.
    pub overdue: FxHashSet<ObjectKey>,
    /// The time of an order that a previous process made and that is still on its way. Pods older than this were part
    /// of that purchase, but which node was meant for which is lost.
    pub inherited_order: Option<Timestamp>,
    /// The running pods for which a node is to be bought, as their replacements would be.
    pub outgrown: Vec<Arc<SizedPod>>,
    pub moves: Snapshot,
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
    /// The ProvisioningRequests that are open or booked.
    pub provisions: Vec<Provision>,
    /// The nodes that can go, all together or any of them, the best saving for its harm first.
    pub removals: Vec<Removal>,
    /// The groups' other nodes, and what keeps each.
    pub kept: Vec<(Name, Unremovable)>,
    /// Those of them that only a PodDisruptionBudget over a single replica keeps, the dearest first.
    pub pinned: Vec<PinnedNode>,
    pub(super) deletion_costs: Vec<(Arc<SizedPod>, Option<i32>)>,
    /// When a waiting period will have changed the answer.
    pub(super) stale_at: Option<Timestamp>,
}

impl Round {
    pub(super) fn new(settings: Arc<Settings>, fleet: Arc<Fleet>) -> Self {
        Self {
            moves: Snapshot {
                policy: Policy { outdated: fleet.outdated.clone(), ..settings.policy() },
                ..Snapshot::default()
            },
            settings,
            fleet,
            priorities: Priorities::default(),
            timers: None,
            bookings: Vec::new(),
            overdue: FxHashSet::default(),
            inherited_order: None,
            outgrown: Vec::new(),
            resting: FxHashSet::default(),
            unneeded: FxHashSet::default(),
            replaced: FxHashSet::default(),
            destinations: FxHashMap::default(),
            number: 0,
        }
    }

    /// Finds places on the real nodes that work, first on those that were bought for the pods.
    pub(super) fn rescheduler(&self, cluster: &Cluster) -> Rescheduler<'_> {
        let mut rescheduler = Rescheduler::new(cluster, &self.moves);
        for (id, node) in cluster.nodes() {
            if scale_up::is_hypothetical(node) || self.fleet.not_working.contains(node.name()) {
                rescheduler.destinations.set(id, false);
            }
        }
        rescheduler.preferred.clone_from(&self.destinations);
        rescheduler
    }

    /// Whether cheaper nodes were bought for this one, and are all ready.
    pub(super) fn has_replacement(&self, node: &Name) -> bool {
        self.replaced.contains(node)
            && self.inherited_order.is_none()
            && !self.bookings.iter().any(|booking| booking.replaces.as_ref() == Some(node))
            && !self.fleet.members().any(|(_, member)| member.health == Health::Starting)
    }
}

/// The name under which an outgrown pod's replacement waits in a plan, beside the pod itself.
pub(super) fn resized_key(pod: &Pod) -> ObjectKey {
    pod.key().sibling(format!("{} (resized)", pod.key().name))
}

/// Makes it as if a node's pods had been evicted already, so that a node is bought for them while they still run.
fn make_pending(model: &mut Model, round: &Round, node: &Name) {
    let cluster = model.cluster();
    // Only a StatefulSet waits for a pod to be gone before it makes the next.
    let is_awaited =
        |pod: &Pod| pod.is_terminating() && matches!(pod.meta.workload(), Some((WorkloadKind::StatefulSet, _)));
    let pods = cluster.node_id(node).into_iter().flat_map(|node| cluster.pods_on(node));
    let pods = pods.filter(|pod| pod.node.is_some() && pod.meta.controller.is_some());
    let pods = pods.filter(|pod| would_move(pod, cluster) || is_awaited(pod));
    let successors: Vec<_> = pods.map(|pod| round.moves.replacements.of(pod, cluster)).collect();
    for pod in successors {
        let original = model.cluster().pod(pod.key()).cloned();
        for key in original.iter().flat_map(|it| it.resource_claims()) {
            let released = model.cluster().devices().claims.get(&key).map(|claim| claim.without(&pod));
            released.into_iter().for_each(|claim| model.cluster_mut().apply(claim));
        }
        let meta = Meta { deleted: None, ..pod.meta.clone() };
        model.cluster_mut().remove(Kind::Pod, pod.key());
        model.cluster_mut().apply(Pod { meta, spec: pod.spec.clone(), ..Pod::default() });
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

    /// The same as [`Self::new`], knowing what the first round of a running engine would know of the moves.
    pub(crate) fn with_moves(model: Model, inventory: &Inventory, settings: Settings, moves: &Moves) -> Self {
        let mut survey = Self::new(model, inventory, settings);
        let replacements = &mut survey.round.moves.replacements;
        replacements.clone_from(&moves.replacements);
        survey.model.cluster().pods().for_each(|(pod, _)| replacements.see(pod));
        survey
    }

    pub(crate) fn buy_for(&mut self, outgrown: Vec<Arc<SizedPod>>) {
        self.round.outgrown = outgrown;
    }

    pub(crate) fn supply(&self) -> Arc<dyn NodeSupply> {
        Supply::of(&self.round.fleet)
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
        assume(&mut model, &round.moves.under_way);
        for pod in &round.outgrown {
            // The room held on a node that was bought for it is its own.
            model.cluster_mut().remove(Kind::Pod, &placeholder_key(pod.key()));
            let meta = Meta { key: resized_key(pod), ..pod.meta.clone() };
            model.cluster_mut().apply(Pod { meta, spec: pod.spec.clone(), ..Pod::default() });
        }
        round.fleet.interrupted().for_each(|node| make_pending(&mut model, &round, node));

        let mut market = Market::new(&round);
        let pending = model
            .cluster()
            .pods()
            .filter(|(_, seat)| seat.is_none_or(|it| it.is_earmarked))
            .map(|(pod, _)| pod.key().clone());
        let pending: Vec<_> = pending.collect();
        let (unhelped, provisions) = scale_up::plan(&mut model, &mut market);
        let place_of = |pod: ObjectKey| {
            let node = model.cluster().node(model.cluster().seat(&pod).filter(|seat| !seat.is_earmarked)?.node)?;
            (!scale_up::is_hypothetical(node)).then(|| (pod, node.name().clone()))
        };
        let placements = pending.into_iter().filter_map(place_of).collect();
        let mut plan =
            Plan { additions: market.nodes(model.cluster(), 0), placements, unhelped, provisions, ..Plan::default() };
        peaks::raise(model.cluster_mut(), &round.moves.replacements);
        scale_down::plan(&mut model, &mut market, &mut plan);
        Plan { stale_at: round.timers.as_ref().and_then(Timers::next), ..plan }
    }
}
