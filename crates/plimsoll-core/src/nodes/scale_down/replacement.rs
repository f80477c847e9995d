//! Replacing nodes by cheaper ones, and outdated nodes by the cheapest that will do.

use itertools::Itertools;

use super::{Candidate, Minimums, Removal, Unremovable, is_expected, patience, price, removal};
use crate::cluster::NodeSet;
use crate::model::Model;
use crate::moves::{Blocker, Rescheduler};
use crate::nodes::fleet::Health;
use crate::nodes::scale_up::{Market, acquire_within};
use crate::nodes::survey::Round;
use crate::tuning::moves::MOST_MERGED;

/// How many nodes one round tries to replace. Each try is a small purchase, so the rest wait for later rounds.
const TRIES_A_ROUND: usize = 32;
/// A large cluster tries more, so that every node has its turn within this many rounds.
const LONGEST_SWEEP: usize = 16;

/// Turns those of `kept` that cheaper nodes can replace into removals.
pub(super) fn replace(
    model: &mut Model,
    market: &mut Market,
    rescheduler: &mut Rescheduler,
    minimums: &mut Minimums,
    kept: &mut Vec<(Candidate, Unremovable)>,
    removals: &mut Vec<Removal>,
    is_growing: bool,
) {
    let round = market.round;
    let is_open = |(it, why): &&(Candidate, Unremovable)| {
        matches!(why, Unremovable::Busy(..) | Unremovable::Pod(_, Blocker::NoRoom | Blocker::Load))
            && it.member.health == Health::Ready
            && !round.replaced.contains(it.name())
            && budget(it, round) > 0.0
            // While the cluster grows, what is cheapest is about to change.
            && (!is_growing || it.member.outdated.is_some())
    };
    let mut open = kept.iter().filter(is_open).map(|(it, _)| it).collect_vec();
    let mut replace = |nodes: &[&Candidate]| {
        let mut left = minimums.clone();
        let may_go =
            |it: &&Candidate| left.check(it.group, it.member, false).map(|()| left.take(it.group, it.member)).is_ok();
        let found = nodes.iter().all(may_go).then(|| try_replacing(model, market, rescheduler, nodes)).flatten();
        found.map(|found| (*minimums = left, removals.extend(found))).is_some()
    };
    for candidate in turns(&open, round) {
        if replace(&[candidate]) {
            open.retain(|it| it.id != candidate.id);
        }
    }
    // Pods that outgrow their nodes one after another get a small node each, where one large node would waste less.
    open.retain(|it| it.priced_pods == it.pods && it.is_under_used() && it.member.outdated.is_none());
    let waste = |it: &Candidate| budget(it, round) - price(it.group) * it.utilisation;
    open.sort_by(|a, b| waste(b).total_cmp(&waste(a)));
    (2..=open.len().min(MOST_MERGED)).rev().any(|count| replace(&open[..count]));

    let removed: NodeSet = removals.iter().filter_map(|removal| model.cluster().node_id(&removal.node)).collect();
    kept.retain(|(it, _)| !removed.contains(it.id));
}

/// The most that a node's replacements may cost.
fn budget(candidate: &Candidate, round: &Round) -> f64 {
    if candidate.member.outdated.is_some() {
        return f64::INFINITY;
    }
    let price = candidate.group.hourly_price.unwrap_or(0.0);
    price - candidate.least_saving.max(price * round.settings.down.min_replacement_saving)
}

/// The nodes to try on their own in this round. Those that have begun to wait are always among them.
fn turns<'a, 'b>(open: &[&'a Candidate<'b>], round: &Round) -> Vec<&'a Candidate<'b>> {
    let cheapest = round.fleet.groups.iter().filter_map(|group| group.hourly_price).fold(f64::INFINITY, f64::min);
    let hopeful = open.iter().copied().filter(|it| cheapest <= budget(it, round));
    let (waiting, mut fresh): (Vec<_>, Vec<_>) = hopeful.partition(|it| round.unneeded.contains(it.name()));
    let tries = TRIES_A_ROUND.max(fresh.len().div_ceil(LONGEST_SWEEP));
    if round.timers.is_some() && fresh.len() > tries {
        let start = (round.number as usize).wrapping_mul(tries) % fresh.len();
        fresh.rotate_left(start);
        fresh.truncate(tries);
    }
    [waiting, fresh].concat()
}

/// The first of the removals has all the new nodes. The others go once their pods find room there.
fn try_replacing(
    model: &mut Model,
    market: &mut Market,
    rescheduler: &mut Rescheduler,
    old: &[&Candidate],
) -> Option<Vec<Removal>> {
    let departures = |it: &&Candidate| {
        rescheduler.departures(model.cluster(), it.id).ok().filter(|_| !is_expected(model.cluster(), it.id))
    };
    let mut moves: Vec<_> = old.iter().map(departures).collect::<Option<_>>()?;
    let (before, budget) = (market.taken(), old.iter().map(|it| budget(it, market.round)).sum());
    let destinations = rescheduler.destinations.clone();
    old.iter().for_each(|it| rescheduler.destinations.set(it.id, false));
    let outcome = market.all_or_nothing(model, |model, market| {
        old.iter().zip(&moves).for_each(|(node, moves)| rescheduler.vacate(model, node.id, moves));
        // The threshold says that a busy node's pods are not to be squeezed in elsewhere, so they all get new nodes.
        for (node, moves) in old.iter().zip(&mut moves).filter(|(node, _)| node.is_under_used()) {
            moves
                .iter_mut()
                .filter(|it| it.needs_room)
                .for_each(|it| it.to = rescheduler.seat(model, &it.pod, node.id).ok());
        }
        let homeless = moves.iter().flatten().filter(|it| it.needs_room && it.to.is_none()).map(|it| it.pod.clone());
        let homeless = homeless.sorted_by_key(|pod| -pod.size_rank()).collect_vec();
        homeless.iter().for_each(|pod| drop(model.cluster_mut().unplace(pod.key())));
        if !acquire_within(model, market, &homeless, budget) {
            return Err(());
        }

        let (cluster, mut nodes) = (model.cluster(), market.nodes(model.cluster(), before));
        let mut new_nodes = homeless.iter().filter_map(|pod| Some(cluster.seat(pod.key())?.node)).unique();
        if !new_nodes.all(|node| rescheduler.can_bear(cluster, node, None)) {
            return Err(());
        }
        nodes.iter_mut().for_each(|node| node.replaces = Some(old[0].name().clone()));
        Ok(nodes)
    });
    rescheduler.destinations = destinations;
    let nodes = outcome.ok()?;
    let cost: f64 = nodes.iter().filter_map(|node| market.round.fleet.group(&node.group)).map(price).sum();
    let old_cost = old.iter().map(|it| price(it.group)).sum::<f64>();
    let saving =
        |it: &Candidate| price(it.group) - cost * if old_cost > 0.0 { price(it.group) / old_cost } else { 1.0 };
    let mut removals = Vec::new();
    for (node, moves) in old.iter().zip(moves) {
        rescheduler.settle(node.id, &moves);
        removals.push(removal(node, &moves, Some(saving(node)), patience(old, old_cost - cost)));
    }
    removals[0].replacements = nodes;
    Some(removals)
}
