//! Replacing a node by cheaper ones.

use itertools::Itertools;

use super::{Anchor, Candidate, Minimums, Move, Mover, Removal, Stay, removal};
use crate::model::Model;
use crate::nodes::NewNode;
use crate::nodes::fleet::{Group, Health};
use crate::nodes::scale_up::{Market, acquire_within};

/// How many nodes one round tries to replace. Each try is a small purchase, so the rest wait for later rounds.
const TRIES_A_ROUND: usize = 32;

/// Turns those of `stayers` that cheaper nodes can replace into removals.
pub(super) fn replace(
    model: &mut Model,
    market: &mut Market,
    mover: &mut Mover,
    minimums: &mut Minimums,
    stayers: &mut Vec<(Candidate, Stay)>,
    removals: &mut Vec<Removal>,
) {
    let brief = market.brief;
    let cheapest = brief.fleet.groups.iter().filter_map(|group| group.hourly_price).fold(f64::INFINITY, f64::min);
    let budget =
        |group: &Group| group.hourly_price.map(|price| price * (1.0 - brief.settings.down.min_replacement_saving));
    let is_hopeful = |(it, stay): &(Candidate, Stay)| {
        matches!(stay, Stay::Busy(..) | Stay::Pod(_, Anchor::NoRoom | Anchor::Load))
            && it.member.health == Health::Ready
            && !brief.replaced.contains(it.name())
            && budget(it.group).is_some_and(|budget| budget > 0.0 && cheapest <= budget)
    };
    let (waiting, mut fresh): (Vec<_>, Vec<_>) =
        stayers.iter().positions(is_hopeful).partition(|&index| brief.unneeded.contains(stayers[index].0.name()));
    if brief.timers.is_some() && fresh.len() > TRIES_A_ROUND {
        let start = (brief.round as usize).wrapping_mul(TRIES_A_ROUND) % fresh.len();
        fresh.rotate_left(start);
        fresh.truncate(TRIES_A_ROUND);
    }
    let mut replaced = vec![false; stayers.len()];
    for index in waiting.into_iter().chain(fresh) {
        let (candidate, budget) = (&stayers[index].0, budget(stayers[index].0.group).unwrap_or(0.0));
        if minimums.check(candidate.group, &candidate.member.node).is_ok()
            && let Some((moves, nodes)) = try_replacing(model, market, mover, candidate, budget)
        {
            minimums.take(candidate.group, &candidate.member.node);
            removals.push(removal(candidate, &moves, nodes));
            replaced[index] = true;
        }
    }
    let mut replaced = replaced.into_iter();
    stayers.retain(|_| replaced.next() != Some(true));
}

fn try_replacing(
    model: &mut Model,
    market: &mut Market,
    mover: &mut Mover,
    candidate: &Candidate,
    budget: f64,
) -> Option<(Vec<Move>, Vec<NewNode>)> {
    let (departures, before) = (mover.departures(model.cluster(), candidate.id).ok()?, market.taken());
    let outcome = market.all_or_nothing(model, |model, market| {
        departures.vacate(model);
        // The threshold says that a busy node's pods are not to be squeezed in elsewhere, so they all get new nodes.
        let mut squeeze =
            |pod| candidate.is_under_used().then(|| mover.rehouse(model, pod, candidate.id).ok()).flatten();
        let mut moves = departures.moved.iter().map(|pod| Move { pod: pod.clone(), to: squeeze(pod) }).collect_vec();
        let homeless = moves.iter().filter(|it| it.to.is_none()).map(|it| it.pod.clone()).collect_vec();
        if !acquire_within(model, market, &homeless, budget) {
            return Err(());
        }

        let (cluster, mut nodes) = (model.cluster(), market.nodes(model.cluster(), before));
        let mut new_nodes = homeless.iter().filter_map(|pod| Some(cluster.seat(pod.key())?.node)).unique();
        if !new_nodes.all(|node| mover.can_bear(cluster, node, None)) {
            return Err(());
        }
        nodes.iter_mut().for_each(|node| node.replaces = Some(candidate.name().clone()));
        moves.extend(departures.dropped.iter().cloned());
        Ok((moves, nodes))
    });
    outcome.ok().inspect(|_| mover.settle(candidate.id, &departures))
}
