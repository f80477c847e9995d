//! Replacing nodes by cheaper ones.

use itertools::Itertools;
use std::cmp::Reverse;

use super::{Blocker, Candidate, Minimums, Move, Mover, Removal, Unremovable, price, removal};
use crate::cluster::NodeSet;
use crate::model::Model;
use crate::nodes::fleet::Health;
use crate::nodes::scale_up::{Market, acquire_within, size_rank};
use crate::nodes::survey::Round;

/// How many nodes one round tries to replace. Each try is a small purchase, so the rest wait for later rounds.
const TRIES_A_ROUND: usize = 32;
/// A large cluster tries more, so that every node has its turn within this many rounds.
const LONGEST_SWEEP: usize = 16;
/// The most nodes that are replaced together.
const MOST_MERGED: usize = 4;

/// Turns those of `stayers` that cheaper nodes can replace into removals.
pub(super) fn replace(
    model: &mut Model,
    market: &mut Market,
    mover: &mut Mover,
    minimums: &mut Minimums,
    stayers: &mut Vec<(Candidate, Unremovable)>,
    removals: &mut Vec<Removal>,
) {
    let round = market.round;
    let is_open = |(it, stay): &&(Candidate, Unremovable)| {
        matches!(stay, Unremovable::Busy(..) | Unremovable::Pod(_, Blocker::NoRoom | Blocker::Load))
            && it.member.health == Health::Ready
            && !round.replaced.contains(it.name())
            && budget(it, round) > 0.0
    };
    let mut open = stayers.iter().filter(is_open).map(|(it, _)| it).collect_vec();
    let mut replace = |nodes: &[&Candidate]| {
        let mut left = minimums.clone();
        let may_go = |it: &&Candidate| {
            left.check(it.group, &it.member.node).map(|()| left.take(it.group, &it.member.node)).is_ok()
        };
        let found = nodes.iter().all(may_go).then(|| try_replacing(model, market, mover, nodes)).flatten();
        found.map(|found| (*minimums = left, removals.extend(found))).is_some()
    };
    for candidate in turns(&open, round) {
        if replace(&[candidate]) {
            open.retain(|it| it.id != candidate.id);
        }
    }
    // Pods that outgrow their nodes one after another get a small node each, where one large node would waste less.
    open.retain(|it| it.scaled_pods == it.pods && it.is_under_used());
    let waste = |it: &Candidate| budget(it, round) - price(it.group) * it.utilisation;
    open.sort_by(|a, b| waste(b).total_cmp(&waste(a)));
    (2..=open.len().min(MOST_MERGED)).rev().any(|count| replace(&open[..count]));

    let removed: NodeSet = removals.iter().filter_map(|removal| model.cluster().node_id(&removal.node)).collect();
    stayers.retain(|(it, _)| !removed.contains(it.id));
}

/// The most that a node's replacements may cost.
fn budget(candidate: &Candidate, round: &Round) -> f64 {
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
    mover: &mut Mover,
    old: &[&Candidate],
) -> Option<Vec<Removal>> {
    let departures: Vec<_> =
        old.iter().map(|it| mover.departures(model.cluster(), it.id).ok()).collect::<Option<_>>()?;
    let (before, budget) = (market.taken(), old.iter().map(|it| budget(it, market.round)).sum());
    let destinations = mover.destinations.clone();
    old.iter().for_each(|it| mover.destinations.set(it.id, false));
    let outcome = market.all_or_nothing(model, |model, market| {
        departures.iter().for_each(|departures| departures.vacate(model));
        let moves = old.iter().zip(&departures).map(|(node, departures)| {
            // The threshold says that a busy node's pods are not to be squeezed in elsewhere, so they all get new nodes.
            let mut squeeze = |pod| node.is_under_used().then(|| mover.rehouse(model, pod, node.id).ok()).flatten();
            departures.moved.iter().map(|pod| Move { pod: pod.clone(), to: squeeze(pod) }).collect_vec()
        });
        let moves = moves.collect_vec();
        let homeless = moves.iter().flatten().filter(|it| it.to.is_none()).map(|it| it.pod.clone());
        let homeless = homeless.sorted_by_key(|pod| Reverse(size_rank(pod))).collect_vec();
        if !acquire_within(model, market, &homeless, budget) {
            return Err(());
        }

        let (cluster, mut nodes) = (model.cluster(), market.nodes(model.cluster(), before));
        let mut new_nodes = homeless.iter().filter_map(|pod| Some(cluster.seat(pod.key())?.node)).unique();
        if !new_nodes.all(|node| mover.can_bear(cluster, node, None)) {
            return Err(());
        }
        nodes.iter_mut().for_each(|node| node.replaces = Some(old[0].name().clone()));
        Ok((moves, nodes))
    });
    mover.destinations = destinations;
    let (moves, mut nodes) = outcome.ok()?;
    let removals = itertools::izip!(old, departures, moves).map(|(node, departures, moves)| {
        mover.settle(node.id, &departures);
        removal(node, &[moves, departures.dropped].concat(), std::mem::take(&mut nodes))
    });
    Some(removals.collect())
}
