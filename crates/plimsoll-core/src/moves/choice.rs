//! The one priced choice for a pod that lacks room: another replica, moving it, moving a neighbour, or buying a node.

use itertools::Itertools;
use std::fmt;
use std::sync::Arc;

use super::{Harm, Move, Moves, Purpose, Rescheduler, Snapshot, placeholder_key, unplaced};
use crate::cluster::{Cluster, NodeId, SizedPod, Tenure};
use crate::model::Model;
use crate::object::per_resource::{PerResource, Resource, at_least, requests};
use crate::object::{MEMORY, Name, NodeConstraints, ObjectKey, PodSpec};

/// Each candidate costs a scheduling attempt.
const MOST_NEIGHBOURS: usize = 8;
/// About this much of a machine's price is for its memory.
const MEMORY_SHARE: f64 = 0.3;

/// What node scaling knows of the nodes that there are, and of those that can be bought.
pub(crate) trait NodeSupply: fmt::Debug + Send + Sync {
    /// The hourly price of an existing node.
    fn price_of(&self, node: &str) -> Option<f64>;
    /// The nodes for sale that would take a pod with these constraints.
    fn offers(&self, cluster: &Cluster, constraints: &NodeConstraints) -> Vec<Offer>;
}

/// A node for sale.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    /// What is left once its DaemonSets are served.
    pub room: PerResource<i64>,
    pub hourly_price: Option<f64>,
}

/// A running pod that needs a size which it cannot get in place.
#[derive(Clone, Debug)]
pub(crate) struct Misfit {
    pub pod: Arc<SizedPod>,
    pub node: NodeId,
    pub wanted: PodSpec,
    /// Whether it could stay if its node had more room.
    pub lacks_room: bool,
}

/// One way to give a pod's work the room that it needs.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Remedy {
    /// Spread the work over one more replica.
    #[display("add a replica")]
    AddReplica,
    /// Move the pod to this node.
    #[display("move it to {_0}")]
    MoveIt(Name),
    /// Move this other pod off its node, to that one.
    #[display("move its neighbour {_0} to {_1}")]
    MoveNeighbour(ObjectKey, Name),
    /// Buy a node, and then move the pod there.
    #[display("buy a node for it")]
    BuyNode,
    /// Evict a pod that is down for lack of memory, without waiting for a node or for the disruption budget.
    #[display("restart it elsewhere")]
    Restart,
}

/// A remedy, with what it would cost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PricedRemedy {
    /// What would be done.
    pub remedy: Remedy,
    /// The money that it adds; `None` if the pod's node has no price.
    pub hourly_cost: Option<f64>,
    /// The disruption that it causes.
    pub harm: Harm,
    /// Both on one scale.
    total: f64,
    planned: Option<Move>,
}

/// The remedies for one pod.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The pod that lacks room.
    pub pod: ObjectKey,
    /// The best first. There may be none.
    pub remedies: Vec<PricedRemedy>,
    pub(crate) misfit: Misfit,
    /// The pod as it would be on a new node; `None` if neither it nor a neighbour may move.
    replacement: Option<Arc<SizedPod>>,
}

impl Choice {
    /// The remedy that would be taken.
    pub fn best(&self) -> Option<&Remedy> {
        self.remedies.first().map(|best| &best.remedy)
    }

    pub(crate) fn price(&self) -> f64 {
        self.remedies.first().map_or(f64::INFINITY, |best| best.total)
    }

    /// The pod to buy a node for, if that is the best remedy or the only hope.
    pub(crate) fn wants_node(&self) -> Option<&Arc<SizedPod>> {
        self.replacement.as_ref().filter(|_| matches!(self.best(), None | Some(Remedy::BuyNode)))
    }
}

impl Moves {
    /// Prices every remedy. The model is left as it was.
    pub(crate) fn choose(&self, model: &mut Model, misfit: Misfit, may_add_replica: bool) -> Choice {
        let (snapshot, Misfit { pod, node, .. }) = (self.snapshot(), &misfit);
        let cluster = model.cluster();
        // Without prices, all nodes are alike.
        let price = self.supply.as_ref().and_then(|supply| supply.price_of(cluster.node_name(*node)));
        let node_price = price.unwrap_or(1.0);
        let price_of =
            |name: &str| price.and(self.supply.as_ref()).and_then(|it| it.price_of(name)).unwrap_or(node_price);
        let bill: f64 = cluster.nodes().map(|(_, node)| price_of(node.name())).sum();
        let average_pod = bill / cluster.bound_pods().max(1) as f64;
        let priced = |remedy, cost: f64, harm: Harm, planned| PricedRemedy {
            remedy,
            hourly_cost: price.map(|_| cost),
            harm,
            total: cost + harm.price(average_pod),
            planned,
        };
        let cheapest_for = |spec: &PodSpec| {
            let offers = self.supply.iter().flat_map(|supply| supply.offers(cluster, &spec.nodes));
            let fitting =
                offers.filter(|offer| Resource::ALL.iter().all(|&it| offer.room[it] as f64 >= requests(spec)[it]));
            fitting.map(|offer| price.and(offer.hourly_price).unwrap_or(node_price)).min_by(f64::total_cmp)
        };
        let memory = pod.requests().memory.0 as f64 / cluster.column(MEMORY).allocatable[node.index()].max(1) as f64;

        let mut rescheduler = Rescheduler::new(cluster, &snapshot);
        let is_candidate = |it: &&Arc<SizedPod>| {
            let may_yield = it.key() == pod.key() || (misfit.lacks_room && it.priority() <= pod.priority());
            may_yield && is_replaceable(it, &snapshot)
        };
        let candidates = cluster.pods_on(*node).iter().filter(is_candidate);
        let candidates = candidates.filter_map(|it| rescheduler.departure(cluster, it, *node).ok().flatten());
        let rank = |it: &Move| (it.pod.priority(), it.pod.requests().cpu, it.pod.key().clone());
        let candidates = candidates.sorted_by(|a, b| a.harm.0.total_cmp(&b.harm.0).then_with(|| rank(a).cmp(&rank(b))));
        let candidates = candidates.collect_vec();

        // A node that is bought for the pod's present request alone would run out at its next peak of memory.
        let peak = PerResource { cpu: 0.0, memory: rescheduler.peak_memory(cluster, pod.key()).0 as f64 };
        let at_peak = at_least(&misfit.wanted, peak).filter(|spec| cheapest_for(spec).is_some());
        let to_buy_for = at_peak.unwrap_or_else(|| misfit.wanted.clone());
        let (node_for_it, node_for_replica) = (cheapest_for(&to_buy_for), cheapest_for(&pod.spec));

        let mut remedies = Vec::new();
        if may_add_replica {
            // Its CPU is needed either way, so a replica costs its memory, or else the node that has to be bought for it.
            let has_room = model.choose(&unplaced(pod, pod.spec.clone())).is_some();
            let cost =
                if has_room { node_price * MEMORY_SHARE * memory } else { node_for_replica.unwrap_or(node_price) };
            remedies.push(priced(Remedy::AddReplica, cost, Harm::default(), None));
        }
        for (it, to) in solutions(model, &rescheduler, &misfit, &candidates) {
            let is_own = it.pod.key() == pod.key();
            let remedy = if is_own { Remedy::MoveIt(to) } else { Remedy::MoveNeighbour(it.pod.key().clone(), to) };
            remedies.push(priced(remedy, 0.0, it.harm, Some(it)));
        }
        let own = candidates.iter().find(|it| it.pod.key() == pod.key());
        remedies.extend(own.zip(node_for_it).map(|(it, cost)| priced(Remedy::BuyNode, cost, it.harm, None)));
        // Such a pod serves nothing where it is, and each of its starts puts its neighbours at risk.
        let is_dying = pod.is_unready() && pod.status.containers.iter().any(|it| it.oom_killed.is_some());
        if let Some(it) = own.filter(|_| is_dying && misfit.lacks_room) {
            let (cluster, pods) = (model.cluster(), model.cluster().bound_pods());
            let own_move = remedies.iter().find(|it| matches!(it.remedy, Remedy::MoveIt(_))).cloned();
            let will_find_room = own_move.is_some() || node_for_it.is_some() || cluster.is_on_karpenter_node(pod);
            if let Some(own_move) = own_move.filter(|_| self.budget.allows_resize(cluster.now(), pods).is_ok()) {
                remedies = vec![own_move];
            } else if will_find_room && self.allows_restarts(cluster) {
                remedies = vec![priced(Remedy::Restart, 0.0, it.harm, None)];
            }
        }
        remedies.sort_by(|a, b| a.total.total_cmp(&b.total));
        let has_movable = candidates.iter().any(|it| would_help(model.cluster(), &misfit, it));
        let replacement = has_movable.then(|| unplaced(pod, to_buy_for));
        Choice { pod: pod.key().clone(), remedies, misfit, replacement }
    }

    /// Whether a pod that is down may be evicted, with no other place found for it.
    pub(crate) fn may_restart(&self, cluster: &Cluster, pod: &Arc<SizedPod>) -> bool {
        let snapshot = self.snapshot();
        let may_depart =
            |node| matches!(Rescheduler::new(cluster, &snapshot).departure(cluster, pod, node), Ok(Some(_)));
        self.allows_restarts(cluster)
            && is_replaceable(pod, &snapshot)
            && cluster.seat(pod.key()).is_some_and(|seat| may_depart(seat.node))
    }

    /// They cost the budget nothing, but stop with it.
    fn allows_restarts(&self, cluster: &Cluster) -> bool {
        !self.budget.is_paused() && self.budget.moves_per_hour(cluster.bound_pods()) > 0
    }

    /// Begins the move that a choice has settled on, unless a better proposal has taken its room, its pod or the budget.
    pub(crate) fn accept(&mut self, model: &mut Model, scaler: &ObjectKey, choice: &Choice) -> bool {
        let is_affordable = self.budget.allows_resize(model.cluster().now(), model.cluster().bound_pods()).is_ok();
        let planned = |choice: &Choice| choice.remedies.iter().find_map(|it| it.planned.clone());
        let afresh = is_affordable.then(|| planned(&self.choose(model, choice.misfit.clone(), false))).flatten();
        let is_same = |it: &Move| planned(choice).is_some_and(|proposed| proposed.pod.key() == it.pod.key());
        let Some(planned) = afresh.filter(is_same) else { return false };
        let purpose = Purpose::Resize(scaler.clone());
        self.reservations.release(model.cluster_mut(), &placeholder_key(&choice.pod));
        self.reserve(model, purpose.clone(), vec![planned]);
        self.proceed(model, &purpose);
        true
    }
}

/// Whether the pod is bound, would be made anew, and is not being moved already.
fn is_replaceable(pod: &SizedPod, snapshot: &Snapshot) -> bool {
    let is_moving = snapshot.under_way.iter().any(|other| other.pod.key() == pod.key());
    pod.node.is_some() && pod.meta.controller.is_some() && !is_moving
}

/// Whether a move frees enough of the misfit's node.
fn would_help(cluster: &Cluster, Misfit { pod, node, wanted, .. }: &Misfit, it: &Move) -> bool {
    let taken = |key, resource| cluster.pod(key).map_or(0, |pod| pod.requests().get(resource));
    let is_enough = |resource: Resource| {
        let name = resource.name();
        let room = cluster.column(name).free(*node) + taken(pod.key(), name) + taken(it.pod.key(), name);
        room as f64 >= requests(wanted)[resource]
    };
    it.pod.key() == pod.key() || Resource::ALL.into_iter().all(is_enough)
}

/// The misfit's own move and its best neighbour's, where they leave room for everyone, each with its destination.
fn solutions(model: &mut Model, rescheduler: &Rescheduler, misfit: &Misfit, candidates: &[Move]) -> Vec<(Move, Name)> {
    let (Misfit { pod, node, .. }, resized) = (misfit, unplaced(&misfit.pod, misfit.wanted.clone()));
    let helpful = candidates.iter().filter(|it| would_help(model.cluster(), misfit, it)).enumerate();
    let (own, neighbours): (Vec<_>, Vec<_>) = helpful.partition(|(_, it)| it.pod.key() == pod.key());
    let mut solve = |(rank, it): (usize, &Move)| {
        let (mut it, is_own) = (it.clone(), it.pod.key() == pod.key());
        let to = model.trial(|model| {
            // A node may have been bought for just this.
            model.cluster_mut().unplace(&placeholder_key(pod.key()));
            it.vacate(model.cluster_mut());
            if is_own {
                it.pod = resized.clone();
                let stays = !misfit.lacks_room && model.fits(&resized, *node);
                let here = stays.then(|| model.cluster().node_name(*node).clone());
                return here.or_else(|| rescheduler.seat(model, &resized, *node).ok());
            }
            let to = rescheduler.seat(model, &it.pod, *node).ok()?;
            model.cluster_mut().unplace(pod.key());
            model.fits(&resized, *node).then(|| model.place(&resized, *node, Tenure::Assumed)).map(|()| to)
        })?;
        it.to = Some(to.clone());
        Some((rank, (it, to)))
    };
    let neighbour = neighbours.into_iter().take(MOST_NEIGHBOURS).find_map(&mut solve);
    let found = own.into_iter().filter_map(solve).chain(neighbour);
    found.sorted_by_key(|(rank, _)| *rank).map(|(_, solution)| solution).collect()
}

impl fmt::Display for PricedRemedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cost = self.hourly_cost.map(|cost| format!("{cost:.4} an hour, ")).unwrap_or_default();
        write!(f, "{} ({cost}harm {:.0})", self.remedy, self.harm.0)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedies[..] {
            [] => f.write_str("there is no remedy"),
            [only] => write!(f, "the only remedy is to {only}"),
            [best, next, ..] => write!(f, "the best remedy is to {best}, and the runner-up to {next}"),
        }
    }
}
