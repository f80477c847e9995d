//! Finding the nodes that can go: empty ones, under-used ones, and those that cheaper ones can replace.

mod minimums;
mod reasons;
mod replacement;
mod steering;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) use minimums::Minimums;
pub use reasons::{PinnedNode, Unremovable};

use reasons::DISABLED;

use super::InstanceState;
use super::fleet::{Group, Health, Member};
use super::limits::GPU_RESOURCE;
use super::scale_up::{Market, NewNode};
use super::survey::{Plan, Round};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod};
use crate::model::Model;
use crate::moves::{Blocker, Harm, Move, Pinned, Rescheduler, Sizer, could_opt_in, is_annotated_to_stay, would_move};
use crate::object::{CPU, HOSTNAME_LABEL, MEMORY, Name, Node, ObjectKey, VolumeClaim};
use crate::tuning::moves::{MOST_PATIENCE, VPA_EVICTIONS};
use crate::units::HOURS_A_MONTH;

/// A node that can go.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Removal {
    /// Its name.
    pub node: Name,
    /// The id of its group.
    pub group: Name,
    /// The pods that would be evicted, each with the existing node that would take its replacement, if one would.
    pub evictions: Vec<(ObjectKey, Option<Name>)>,
    /// The cheaper nodes that must be bought, and be ready, first.
    pub replacements: Vec<NewNode>,
    /// Those of the evicted pods whose replacements are ready first.
    pub surges: Vec<ObjectKey>,
    /// Its price, less that of its replacements; `None` if it has none.
    pub hourly_saving: Option<f64>,
    /// What its evictions cost the pods' owners.
    pub harm: Harm,
    /// Why it goes whatever that saves, if it does.
    pub outdated: Option<String>,
    /// For how many unneeded times it has to be on offer. Where sizes keep changing, a saving may be gone again before
    /// it has made up for the moves, and one that has held so far will probably go on to.
    pub(super) patience: u32,
}

impl Removal {
    /// The saving for each eviction's worth of harm, by which removals compete for the disruption budget.
    fn merit(&self) -> f64 {
        self.hourly_saving.unwrap_or(1.0) / self.harm.0.max(f64::EPSILON)
    }
}

/// A node that nothing rules out before its pods are looked at.
struct Candidate<'a> {
    id: NodeId,
    group: &'a Group,
    member: &'a Member,
    utilisation: f64,
    threshold: f64,
    /// How many pods would have to leave it, and how many of those move only for a price.
    pods: usize,
    priced_pods: usize,
    harm: Harm,
    /// What removing or replacing it has to save an hour. A pod whose size follows its load will soon have another, so it
    /// is moved only for a saving that makes up for the harm. So is any pod in a pool.
    least_saving: f64,
}

impl Candidate<'_> {
    fn name(&self) -> &Name {
        self.member.node.name()
    }

    fn is_empty(&self) -> bool {
        self.pods == 0
    }

    /// The threshold leaves room for requests that are only guesses. It doubles for those that are measured, which are
    /// judged by their recent peak, and in a pool, whose owners come from a Karpenter that has none.
    fn is_under_used(&self) -> bool {
        self.utilisation < self.threshold * (1.0 + self.priced_pods as f64 / self.pods.max(1) as f64)
    }

    fn busy(&self) -> Unremovable {
        Unremovable::Busy(self.utilisation, self.threshold)
    }

    /// Whether to look for other places for its pods.
    fn is_due(&self, round: &Round) -> Result<(), Unremovable> {
        match self {
            _ if self.is_empty() || self.member.health == Health::Unready || round.has_replacement(self.name()) => {
                Ok(())
            }
            _ if self.member.outdated.is_some() => Ok(()),
            _ if !self.is_under_used() => Err(self.busy()),
            _ if price(self.group) < self.least_saving => Err(Unremovable::Cheap(self.priced_pods)),
            _ => Ok(()),
        }
    }
}

/// Without prices, all nodes are alike.
fn price(group: &Group) -> f64 {
    group.hourly_price.unwrap_or(1.0)
}

/// Fills in a plan's removals. Each is tried in the model on top of the ones before, so no room is promised twice.
pub(super) fn plan(model: &mut Model, market: &mut Market, plan: &mut Plan) {
    let round = market.round;
    let (mut minimums, mut rescheduler) = (Minimums::new(round), round.rescheduler(model.cluster()));
    let mut candidates = candidates(model.cluster(), round, &mut plan.kept);
    plan.deletion_costs = steering::deletion_costs(model.cluster(), round, &minimums, &candidates);

    let turn = |it: &Candidate| {
        (
            !round.replaced.contains(it.name()),
            !it.is_empty(),
            it.member.outdated.is_none(),
            !round.unneeded.contains(it.name()),
        )
    };
    let gain = |it: &Candidate| price(it.group) / it.harm.0.max(1.0);
    candidates.sort_by(|a, b| {
        turn(a)
            .cmp(&turn(b))
            .then(gain(b).total_cmp(&gain(a)).then(a.utilisation.total_cmp(&b.utilisation)))
            .then(a.name().cmp(b.name()))
    });
    rescheduler.next_to_go =
        candidates.iter().filter(|it| it.is_due(round).is_ok()).map(|it| it.id).collect::<NodeSet>();

    let mut kept = Vec::new();
    for candidate in candidates {
        let outcome = (candidate.is_due(round))
            .and_then(|()| minimums.check(candidate.group, candidate.member, candidate.is_empty()))
            .and_then(|()| clear(model, &mut rescheduler, candidate.id));
        rescheduler.next_to_go.set(candidate.id, false);
        match outcome {
            Ok(moves) => {
                minimums.take(candidate.group, candidate.member);
                let patience = patience(&[&candidate], price(candidate.group));
                plan.removals.push(removal(&candidate, &moves, candidate.group.hourly_price, patience));
            }
            Err(why) => kept.push((candidate, why)),
        }
    }
    let is_growing = plan.additions.iter().any(|node| node.replaces.is_none());
    replacement::replace(model, market, &mut rescheduler, &mut minimums, &mut kept, &mut plan.removals, is_growing);
    // A node whose replacement is already paid for goes first, and then one that is outdated.
    let is_fresh = |it: &Removal| (!round.replaced.contains(&it.node), it.outdated.is_none());
    plan.removals.sort_by(|a, b| is_fresh(a).cmp(&is_fresh(b)).then(b.merit().total_cmp(&a.merit())));
    plan.pinned = kept.iter().filter_map(|(candidate, why)| pinned(model.cluster(), candidate, why)).collect();
    plan.pinned.sort_by(|a, b| b.monthly_cost.partial_cmp(&a.monthly_cost).unwrap_or(std::cmp::Ordering::Equal));
    plan.kept.extend(kept.into_iter().map(|(candidate, why)| {
        // That a well-used node's pods fit nowhere else is no news.
        let is_busy = matches!(why, Unremovable::Pod(_, Blocker::NoRoom | Blocker::Load))
            && candidate.member.outdated.is_none()
            && candidate.priced_pods > 0
            && candidate.utilisation >= candidate.threshold;
        (candidate.name().clone(), if is_busy { candidate.busy() } else { why })
    }));
}

/// Moves a node's pods elsewhere, or changes nothing and says why they cannot go.
pub(super) fn clear(model: &mut Model, rescheduler: &mut Rescheduler, node: NodeId) -> Result<Vec<Move>, Unremovable> {
    if is_expected(model.cluster(), node) {
        return Err(Unremovable::Expected);
    }
    rescheduler.clear(model, node).map_err(|Pinned(pod, why)| Unremovable::Pod(pod, why))
}

fn removal(candidate: &Candidate, moves: &[Move], hourly_saving: Option<f64>, patience: u32) -> Removal {
    Removal {
        node: candidate.name().clone(),
        group: candidate.group.id.clone(),
        evictions: moves.iter().map(|it| (it.pod.key().clone(), it.to.clone())).collect(),
        replacements: Vec::new(),
        surges: moves.iter().filter(|it| it.surges).map(|it| it.pod.key().clone()).collect(),
        hourly_saving,
        harm: moves.iter().map(|it| it.harm).sum(),
        outdated: candidate.member.outdated.clone(),
        patience,
    }
}

/// See [`Removal::patience`].
fn patience(nodes: &[&Candidate], hourly_saving: f64) -> u32 {
    let least_saving: f64 = nodes.iter().map(|it| it.least_saving).sum();
    (MOST_PATIENCE * least_saving / hourly_saving.max(f64::EPSILON)).clamp(1.0, MOST_PATIENCE) as u32
}

fn pinned(cluster: &Cluster, candidate: &Candidate, why: &Unremovable) -> Option<PinnedNode> {
    let Unremovable::Pod(pod, Blocker::Budget(_)) = why else { return None };
    cluster.pod(pod).filter(|pod| could_opt_in(pod, cluster))?;
    let monthly_cost = candidate.group.hourly_price.map(|price| price * HOURS_A_MONTH);
    Some(PinnedNode { node: candidate.name().clone(), pod: pod.clone(), monthly_cost })
}

/// The nodes that hold the only copy of a lasting claim's data, each with one such claim.
fn local_volumes(cluster: &Cluster) -> FxHashMap<&Name, &ObjectKey> {
    let is_lasting = |claim: &&VolumeClaim| claim.meta.controller.as_ref().is_none_or(|owner| owner.kind != "Pod");
    let claims = cluster.storage().claims.iter().filter(is_lasting);
    claims.filter_map(|claim| Some((cluster.storage().volume_of(claim)?.only_host()?, &claim.meta.key))).collect()
}

fn candidates<'a>(cluster: &Cluster, round: &'a Round, kept: &mut Vec<(Name, Unremovable)>) -> Vec<Candidate<'a>> {
    let staying = |(_, member): &(_, &Member)| {
        member.health != Health::Leaving && !round.moves.draining.contains(member.node.name())
    };
    let bill: f64 = round.fleet.members().map(|(group, _)| price(group)).sum();
    let leavers = |id| cluster.pods_on(id).iter().filter(|pod| would_move(pod, cluster));
    let running = cluster.nodes().flat_map(|(id, _)| leavers(id)).count();
    let local_volumes =
        if round.moves.policy.skip_local_storage { local_volumes(cluster) } else { FxHashMap::default() };
    let keeps_data = |node: &Node| {
        let mut names = node.meta.labels.get(HOSTNAME_LABEL).into_iter().chain([node.name()]);
        names
            .find_map(|name| local_volumes.get(name))
            .map_or(Ok(()), |&claim| Err(Unremovable::LocalVolume(claim.clone())))
    };
    let candidate = |(group, member): (&'a Group, &'a Member)| {
        let id = cluster.node_id(member.node.name())?;
        let may_go = may_remove(&member.node, member.health, round).and_then(|()| may_delete(member));
        if let Err(why) = may_go.and_then(|()| keeps_data(&member.node)) {
            kept.push((member.node.name().clone(), why));
            return None;
        }
        let (utilisation, threshold) = utilisation(cluster, id, group, member, round);
        // Where no threshold holds consolidation back, the price of evictions has to.
        let evictions = |pod: &&Arc<SizedPod>| match round.moves.replacements.sizer_of(pod, cluster) {
            Some(Sizer::VerticalPodAutoscaler) => Some(VPA_EVICTIONS),
            sizer => (sizer.is_some() || group.pool.is_some()).then_some(1.0),
        };
        let leavers = leavers(id).collect_vec();
        let priced = leavers.iter().filter_map(evictions).collect_vec();
        let (pods, priced_pods) = (leavers.len(), priced.len());
        let least_saving = Harm(priced.iter().sum()).price(bill / running.max(1) as f64);
        let harm = leavers.iter().map(|pod| Harm::of(pod, cluster, false)).sum();
        Some(Candidate { id, group, member, utilisation, threshold, pods, priced_pods, harm, least_saving })
    };
    round.fleet.members().filter(staying).filter_map(candidate).collect_vec()
}

/// Whether the node itself may be removed, whatever runs on it.
pub(super) fn may_remove(node: &Node, health: Health, round: &Round) -> Result<(), Unremovable> {
    let settings = &round.settings.down;
    is_annotated_to_stay(&node.meta).map_or(Ok(()), |annotation| Err(Unremovable::DoNotDisrupt(annotation)))?;
    match health {
        _ if node.is_karpenters() && !round.fleet.pooled.contains(node.name()) => Err(Unremovable::Karpenter),
        _ if node.meta.annotations.get(DISABLED).is_some_and(|value| value.eq_ignore_ascii_case("true")) => {
            Err(Unremovable::Annotated)
        }
        _ if !settings.enabled || (health == Health::Unready && !settings.unready_enabled) => {
            Err(Unremovable::TurnedOff)
        }
        _ if round.resting.contains(node.name()) => Err(Unremovable::Resting),
        Health::Starting => Err(Unremovable::Starting),
        _ => Ok(()),
    }
}

/// Whether the provider would delete a node's machine.
pub(super) fn may_delete(member: &Member) -> Result<(), Unremovable> {
    match &member.instance.state {
        InstanceState::Protected(why) => Err(Unremovable::Protected(why.clone())),
        _ => Ok(()),
    }
}

/// How much of a node is requested, and the threshold that applies to it.
fn utilisation(cluster: &Cluster, id: NodeId, group: &Group, member: &Member, round: &Round) -> (f64, f64) {
    let (node, settings) = (&member.node, &round.settings);
    let is_overhead = |pod: &SizedPod| {
        (group.options.ignore_daemon_sets && pod.is_daemon())
            || (settings.down.ignore_mirror_pods && pod.meta.is_mirror())
    };
    let share = |resource: &str| {
        let sum = |counts: &dyn Fn(&&Arc<SizedPod>) -> bool| -> f64 {
            cluster.pods_on(id).iter().filter(counts).map(|pod| pod.requests().get(resource) as f64).sum()
        };
        let needed =
            sum(&|pod| !is_overhead(pod) && !pod.is_terminating() && pod.priority() >= settings.expendable_below);
        needed / (node.allocatable.get(resource) as f64 - sum(&|pod| is_overhead(pod))).max(1.0)
    };
    if round.fleet.limits.gpu_type(node).is_some() && node.allocatable.get(GPU_RESOURCE) > 0 {
        (share(GPU_RESOURCE), group.options.gpu_utilization_threshold)
    } else if let Some(allocated) = cluster.accelerator_use(node.name()) {
        (allocated, group.options.gpu_utilization_threshold)
    } else {
        (share(CPU).max(share(MEMORY)), group.options.utilization_threshold)
    }
}

/// Whether a pod that is not there yet counts on the node. Pods that every node runs do not.
pub(super) fn is_expected(cluster: &Cluster, node: NodeId) -> bool {
    cluster.pods_on(node).iter().any(|pod| pod.node.is_none() && !pod.is_daemon())
}
