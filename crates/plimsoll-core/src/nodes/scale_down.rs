//! Finding the nodes that can go: empty ones, under-used ones, and those that cheaper ones can replace.

mod eviction;
mod mover;
mod replacement;
mod steering;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub use eviction::Blocker;
pub(crate) use eviction::is_movable;
use eviction::would_move;
pub(super) use eviction::{Fate, fate};
pub(crate) use mover::is_stand_in;
pub(super) use mover::{Move, Mover, assume, stand_in_key};

use super::InstanceState;
use super::fleet::{Group, Health, Member};
use super::limits::{GPU_RESOURCE, Resource, ResourcesLeft};
use super::scale_up::{Market, NewNode};
use super::survey::{Plan, Round};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod};
use crate::model::Model;
use crate::object::{CPU, MEMORY, Name, Node, ObjectKey};

const DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// What evicting a pod under a HybridScaler has to save, as a share of what the average pod costs. Such a pod will soon
/// have another size, and the disruption budget is better spent on moves that gain more.
const WORTH_A_MOVE: f64 = 0.4;
const KARPENTER_LABELS: [&str; 2] = ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"];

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
}

/// Why a node stays.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[non_exhaustive]
pub enum Unremovable {
    /// Scale-down is off, altogether or for nodes that are not ready.
    #[display("scale-down is turned off")]
    TurnedOff,
    /// Its annotation says so.
    #[display("it is annotated {DISABLED}=true")]
    Annotated,
    /// Another autoscaler owns it.
    #[display("it belongs to Karpenter")]
    Karpenter,
    /// The provider will not delete its machine, for this reason.
    #[display("{_0}")]
    Protected(String),
    /// It has only just registered.
    #[display("it is still starting")]
    Starting,
    /// Its last drain was undone.
    #[display("its last drain failed, and it is left alone for a while")]
    Resting,
    /// Its group may not shrink.
    #[display("its group would fall below its minimum size of {_0}")]
    GroupMinimum(u32),
    /// The cluster may not shrink.
    #[display("the cluster would fall below the minimum of {}", _0.flag())]
    ClusterMinimum(Resource),
    /// It is well used, and nothing cheaper would do.
    #[display("{:.0}% of it is requested, which is not below the threshold of {:.0}%", _0 * 100.0, _1 * 100.0)]
    Busy(f64, f64),
    /// It is cheap, and has many pods whose sizes keep changing.
    #[display("it costs too little to be worth moving {_0} pod(s) whose sizes keep changing")]
    Cheap(usize),
    /// Pods that are pending, or that leave other nodes, count on its room.
    #[display("other pods are going to it")]
    Expected,
    /// This pod cannot leave it.
    #[display("pod {_0} {_1}")]
    Pod(ObjectKey, Blocker),
}

impl Unremovable {
    /// One word for the kind of reason, fit for a metric's label.
    pub fn label(&self) -> &'static str {
        match self {
            Self::TurnedOff | Self::Annotated => "disabled",
            Self::Karpenter => "karpenter",
            Self::Protected(_) => "provider",
            Self::Starting => "starting",
            Self::Resting => "failed",
            Self::GroupMinimum(_) | Self::ClusterMinimum(_) => "minimum",
            Self::Busy(..) => "busy",
            Self::Cheap(_) => "cheap",
            Self::Expected => "expected",
            Self::Pod(_, Blocker::NoRoom) => "no-room",
            Self::Pod(_, Blocker::Load | Blocker::Unmeasured) => "load",
            Self::Pod(_, Blocker::Budget(_) | Blocker::SeveralBudgets) => "pod-disruption-budget",
            Self::Pod(..) => "pod",
        }
    }
}

/// A node that nothing rules out before its pods are looked at.
struct Candidate<'a> {
    id: NodeId,
    group: &'a Group,
    member: &'a Member,
    utilisation: f64,
    threshold: f64,
    /// How many pods would have to leave it, and how many of those are under a HybridScaler.
    pods: usize,
    scaled_pods: usize,
    /// What removing or replacing it has to save an hour to be worth their evictions.
    least_saving: f64,
}

impl Candidate<'_> {
    fn name(&self) -> &Name {
        self.member.node.name()
    }

    fn is_empty(&self) -> bool {
        self.pods == 0
    }

    /// The threshold leaves room for requests that are only guesses. A HybridScaler's are measured, and are judged by
    /// their recent peak, so it doubles for them.
    fn is_under_used(&self) -> bool {
        self.utilisation < self.threshold * (1.0 + self.scaled_pods as f64 / self.pods.max(1) as f64)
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
            _ if !self.is_under_used() => Err(self.busy()),
            _ if price(self.group) < self.least_saving => Err(Unremovable::Cheap(self.scaled_pods)),
            _ => Ok(()),
        }
    }
}

/// Without prices, all nodes are alike.
fn price(group: &Group) -> f64 {
    group.hourly_price.unwrap_or(1.0)
}

/// How far the groups and the cluster may still shrink.
#[derive(Clone)]
pub(super) struct Minimums<'a> {
    round: &'a Round,
    cluster: ResourcesLeft,
    taken: FxHashMap<Name, u32>,
}

impl<'a> Minimums<'a> {
    pub(super) fn new(round: &'a Round) -> Self {
        let mut taken = FxHashMap::default();
        let mut cluster = round.fleet.above_minimum.clone();
        let untainted =
            |member: &Member| member.health != Health::Leaving && round.draining.contains(member.node.name());
        for (group, member) in round.fleet.members().filter(|(_, member)| untainted(member)) {
            *taken.entry(group.id.clone()).or_default() += 1;
            cluster.take(&round.fleet.size_of(&member.node));
        }
        Self { round, cluster, taken }
    }

    pub(super) fn check(&self, group: &Group, node: &Node) -> Result<(), Unremovable> {
        if self.taken.get(&group.id).copied().unwrap_or(0) >= group.above_minimum {
            return Err(Unremovable::GroupMinimum(group.min_size));
        }
        let short = self.cluster.check_delta(&self.round.fleet.size_of(node)).pop();
        short.map_or(Ok(()), |resource| Err(Unremovable::ClusterMinimum(resource)))
    }

    pub(super) fn take(&mut self, group: &Group, node: &Node) {
        *self.taken.entry(group.id.clone()).or_default() += 1;
        self.cluster.take(&self.round.fleet.size_of(node));
    }
}

/// Fills in a plan's removals. Each is tried in the model on top of the ones before, so no room is promised twice.
pub(super) fn plan(model: &mut Model, market: &mut Market, plan: &mut Plan) {
    let round = market.round;
    let (mut minimums, mut mover) = (Minimums::new(round), Mover::new(model.cluster(), round));
    let mut candidates = candidates(model.cluster(), round, &mut plan.kept);
    plan.deletion_costs = steering::deletion_costs(model.cluster(), round, &minimums, &candidates);

    let turn =
        |it: &Candidate| (!round.replaced.contains(it.name()), !it.is_empty(), !round.unneeded.contains(it.name()));
    let gain = |it: &Candidate| price(it.group) / it.pods.max(1) as f64;
    candidates.sort_by(|a, b| {
        turn(a)
            .cmp(&turn(b))
            .then(gain(b).total_cmp(&gain(a)).then(a.utilisation.total_cmp(&b.utilisation)))
            .then(a.name().cmp(b.name()))
    });
    mover.next_to_go = candidates.iter().filter(|it| it.is_due(round).is_ok()).map(|it| it.id).collect::<NodeSet>();

    let mut stayers = Vec::new();
    for candidate in candidates {
        let outcome = (candidate.is_due(round))
            .and_then(|()| minimums.check(candidate.group, &candidate.member.node))
            .and_then(|()| mover.clear(model, candidate.id));
        mover.next_to_go.set(candidate.id, false);
        match outcome {
            Ok(moves) => {
                minimums.take(candidate.group, &candidate.member.node);
                plan.removals.push(removal(&candidate, &moves, Vec::new()));
            }
            Err(stay) => stayers.push((candidate, stay)),
        }
    }
    // While the cluster grows, what is cheapest is about to change.
    if plan.additions.iter().all(|node| node.replaces.is_some()) {
        replacement::replace(model, market, &mut mover, &mut minimums, &mut stayers, &mut plan.removals);
    }
    plan.kept.extend(stayers.into_iter().map(|(candidate, stay)| {
        // That a well-used node's pods fit nowhere else is no news.
        let is_busy = matches!(stay, Unremovable::Pod(_, Blocker::NoRoom | Blocker::Load))
            && candidate.scaled_pods > 0
            && candidate.utilisation >= candidate.threshold;
        (candidate.name().clone(), if is_busy { candidate.busy() } else { stay })
    }));
}

fn removal(candidate: &Candidate, moves: &[Move], replacements: Vec<NewNode>) -> Removal {
    let evictions = moves.iter().map(|it| (it.pod.key().clone(), it.to.clone())).collect();
    Removal { node: candidate.name().clone(), group: candidate.group.id.clone(), evictions, replacements }
}

fn candidates<'a>(cluster: &Cluster, round: &'a Round, kept: &mut Vec<(Name, Unremovable)>) -> Vec<Candidate<'a>> {
    let staying =
        |(_, member): &(_, &Member)| member.health != Health::Leaving && !round.draining.contains(member.node.name());
    let bill: f64 = round.fleet.members().map(|(group, _)| price(group)).sum();
    let leavers = |id| cluster.pods_on(id).iter().filter(|pod| would_move(pod, cluster));
    let running = cluster.nodes().flat_map(|(id, _)| leavers(id)).count();
    let worth_a_move = WORTH_A_MOVE * bill / running.max(1) as f64;
    let candidate = |(group, member): (&'a Group, &'a Member)| {
        let id = cluster.node_id(member.node.name())?;
        if let Err(stay) = may_remove(&member.node, member.health, round).and_then(|()| may_delete(member)) {
            kept.push((member.node.name().clone(), stay));
            return None;
        }
        let (utilisation, threshold) = utilisation(cluster, id, group, member, round);
        let is_scaled = leavers(id).map(|pod| usize::from(round.births.is_scaled(pod, cluster)));
        let (pods, scaled_pods) = is_scaled.fold((0, 0), |(pods, scaled), one| (pods + 1, scaled + one));
        let least_saving = worth_a_move * scaled_pods as f64;
        Some(Candidate { id, group, member, utilisation, threshold, pods, scaled_pods, least_saving })
    };
    round.fleet.members().filter(staying).filter_map(candidate).collect_vec()
}

/// Whether the node itself may be removed, whatever runs on it.
pub(super) fn may_remove(node: &Node, health: Health, round: &Round) -> Result<(), Unremovable> {
    let settings = &round.settings.down;
    match health {
        _ if KARPENTER_LABELS.iter().any(|label| node.meta.labels.get(label).is_some()) => Err(Unremovable::Karpenter),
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
    } else {
        (share(CPU).max(share(MEMORY)), group.options.utilization_threshold)
    }
}

/// Whether a pod that is not there yet counts on the node. Pods that every node runs do not.
pub(super) fn is_expected(cluster: &Cluster, node: NodeId) -> bool {
    cluster.pods_on(node).iter().any(|pod| pod.node.is_none() && !pod.is_daemon())
}
