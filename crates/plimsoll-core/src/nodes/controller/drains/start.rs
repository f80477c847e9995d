//! Choosing which of a plan's removals begin now.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::time::Duration;

use super::{Drain, Drains, hold_room};
use crate::engine::Event;
use crate::nodes::controller::orders::Orders;
use crate::nodes::controller::stand_ins::StandIns;
use crate::nodes::controller::{Context, reference};
use crate::nodes::fleet::{Fleet, Group, Health, Member};
use crate::nodes::scale_down::{Minimums, Move, Mover, assume, may_remove};
use crate::nodes::survey::Round;
use crate::nodes::timers::{Timers, has_passed};
use crate::nodes::{NodeAction, Removal, Settings};
use crate::object::Name;

/// What the disruption budget and the parallelism flags still allow.
struct Allowed {
    nodes: usize,
    nodes_with_pods: usize,
    moves: usize,
    /// Whether four fifths of an hour's moves are unspent, and no drain has a claim on them.
    is_untouched: bool,
}

impl Allowed {
    /// A node with more pods than an hour allows could never start otherwise, so it may when nothing else has a claim.
    /// It then drains at the budget's pace.
    fn covers(&self, moves: usize) -> bool {
        self.nodes > 0 && (moves == 0 || (self.nodes_with_pods > 0 && (moves <= self.moves || self.is_untouched)))
    }

    fn take(&mut self, moves: usize) {
        self.nodes = self.nodes.saturating_sub(1);
        if moves > 0 {
            self.nodes_with_pods = self.nodes_with_pods.saturating_sub(1);
            (self.moves, self.is_untouched) = (self.moves.saturating_sub(moves), false);
        }
    }
}

type Ripe<'a> = (&'a Removal, &'a Group, &'a Member);

impl Drains {
    /// Begins the drains that have waited long enough, and orders the replacements that have.
    pub(in crate::nodes::controller) fn start(
        &mut self,
        cx: &mut Context,
        round: &Round,
        removals: &[Removal],
        orders: &mut Orders,
        stand_ins: &mut StandIns,
        timers: &Timers,
    ) {
        let since = |node: &Name| self.unneeded.get(node).copied().unwrap_or(timers.now);
        self.unneeded = removals.iter().map(|removal| (removal.node.clone(), since(&removal.node))).collect();
        let ripe = self.ripe(round, removals, orders, timers);
        let (drains, replacements): (Vec<_>, Vec<_>) =
            ripe.into_iter().partition(|(removal, ..)| removal.replacements.is_empty());
        self.least_unaffordable =
            [&drains, &replacements].map(|ripe| ripe.iter().map(|(removal, ..)| removal.evictions.len()).min());
        if !self.budget_has_recovered(cx, &round.settings, &round.fleet, orders) {
            return;
        }
        // What the budget covers can still fall through, and nothing signals that it no longer would.
        self.least_unaffordable = [None; 2];
        timers.passed(timers.now, Duration::from_mins(1));

        let mut allowed = self.allowed(cx, &round.settings, &round.fleet);
        for (group, member, moves) in check_again(cx, round, drains, &mut allowed) {
            hold_room(cx, stand_ins, &moves);
            self.begin(cx, group, member, moves);
        }
        self.set_aside_for_replaced(cx, &round.settings, orders, &mut allowed);
        let affordable = |(removal, ..): &Ripe| {
            allowed.covers(removal.evictions.len()) && {
                allowed.take(removal.evictions.len());
                true
            }
        };
        replace(cx, round, replacements.into_iter().filter(affordable).collect(), orders);
    }

    /// Whether the budget now covers one of the removals that waited for it.
    pub(in crate::nodes::controller) fn budget_has_recovered(
        &self,
        cx: &Context,
        settings: &Settings,
        fleet: &Fleet,
        orders: &Orders,
    ) -> bool {
        let ([drain, replacement], mut allowed) = (self.least_unaffordable, self.allowed(cx, settings, fleet));
        drain.is_some_and(|moves| allowed.covers(moves))
            || replacement.is_some_and(|moves| {
                self.set_aside_for_replaced(cx, settings, orders, &mut allowed);
                allowed.covers(moves)
            })
    }

    /// A node that waits for its replacement will need the budget when that arrives.
    fn set_aside_for_replaced(&self, cx: &Context, settings: &Settings, orders: &Orders, allowed: &mut Allowed) {
        let in_flight = orders.replaced().filter(|(node, since)| {
            !self.active.contains_key(*node) && !has_passed(cx.time(), *since, settings.group.provision_time)
        });
        for node in in_flight.filter_map(|(node, _)| cx.cluster().node_id(node)) {
            allowed.take(cx.cluster().pods_on(node).len());
        }
    }

    /// The removals whose waiting periods are all over.
    fn ripe<'a>(&self, round: &'a Round, removals: &'a [Removal], orders: &Orders, timers: &Timers) -> Vec<Ripe<'a>> {
        let settings = &round.settings.down;
        let is_pausing = |id: &Name| {
            timers.running(orders.record.groups.get(id).and_then(|record| record.added), settings.delay_after_add)
                | timers.running(self.deleted.get(id).copied(), settings.delay_after_delete)
                | timers.running(self.failed.get(id).copied(), settings.delay_after_failure)
        };
        let pausing = round.fleet.groups.iter().map(|group| &group.id).filter(|id| is_pausing(id)).collect_vec();
        let members: FxHashMap<_, _> = match removals {
            [] => FxHashMap::default(),
            _ => round.fleet.members().map(|(group, member)| (member.node.name(), (group, member))).collect(),
        };
        let is_ripe = |(removal, group, member): &Ripe| {
            let wait =
                if member.health == Health::Ready { group.options.unneeded_time } else { group.options.unready_time };
            let is_paused = if settings.delays_per_group { pausing.contains(&&group.id) } else { !pausing.is_empty() };
            // A replaced node has done its waiting, and now both it and its replacement are being paid for.
            let has_waited = round.replaced.contains(&removal.node)
                || (timers.passed(self.unneeded[&removal.node], wait) && !is_paused);
            has_waited && member.health != Health::Leaving && may_remove(&member.node, member.health, round).is_ok()
        };
        let known = removals
            .iter()
            .filter_map(|removal| members.get(&removal.node).map(|(group, member)| (removal, *group, *member)));
        known.filter(is_ripe).collect()
    }

    fn allowed(&self, cx: &Context, settings: &Settings, fleet: &Fleet) -> Allowed {
        let pods = cx.cluster().bound_pods();
        let moves = cx.budget.moves_left_to_drain(cx.time(), pods);
        let mut allowed = Allowed {
            nodes: cx.budget.drains_allowed(fleet.nodes),
            nodes_with_pods: settings.down.max_drain_parallelism.unwrap_or(usize::MAX),
            moves,
            is_untouched: moves > 0 && 5 * cx.budget.moves_left(cx.time(), pods) >= 4 * cx.budget.moves_per_hour(pods),
        };
        for drain in self.active.values() {
            allowed.take(drain.unpaid());
            if drain.had_pods && drain.unpaid() == 0 {
                allowed.nodes_with_pods = allowed.nodes_with_pods.saturating_sub(1);
            }
        }
        allowed
    }

    fn begin(&mut self, cx: &mut Context, group: &Group, member: &Member, moves: Vec<Move>) {
        let note = match moves.len() {
            0 => "the node is empty, and is being removed".into(),
            pods => format!("the node is being drained and removed: its {pods} pod(s) have room elsewhere"),
        };
        cx.ask(NodeAction::Taint { node: member.node.clone(), since: cx.time() });
        cx.tell(Event::normal(reference(&member.node), "ScaleDown", "ScaleDown", note));
        let drain = Drain {
            group: group.id.clone(),
            instance: member.instance.clone(),
            tainted: None,
            progress: cx.time(),
            had_pods: !moves.is_empty(),
            moves,
            asked: FxHashMap::default(),
            last_refusal: None,
            emptied: None,
        };
        self.unneeded.remove(member.node.name());
        self.active.insert(member.node.name().clone(), drain);
        self.next_step = Some(super::step::next(cx.time()));
    }
}

/// The drains that still work out in the cluster as it is now, with their moves.
fn check_again<'a>(
    cx: &mut Context,
    round: &Round,
    drains: Vec<Ripe<'a>>,
    allowed: &mut Allowed,
) -> Vec<(&'a Group, &'a Member, Vec<Move>)> {
    if !drains.iter().any(|(removal, ..)| allowed.covers(removal.evictions.len())) {
        return Vec::new();
    }
    cx.model.trial(|model| {
        assume(model, &round.moves);
        let (mut minimums, mut mover, mut confirmed) =
            (Minimums::new(round), Mover::new(model.cluster(), round), Vec::new());
        mover.next_to_go = drains.iter().filter_map(|(removal, ..)| model.cluster().node_id(&removal.node)).collect();
        for (removal, group, member) in drains {
            mover.preferred.extend(removal.evictions.iter().filter_map(|(pod, to)| Some((pod.clone(), to.clone()?))));
            if allowed.covers(removal.evictions.len())
                && minimums.check(group, &member.node).is_ok()
                && let Some(node) = model.cluster().node_id(&removal.node)
                && let Ok(moves) = mover.clear(model, node)
                && allowed.covers(moves.len())
            {
                allowed.take(moves.len());
                minimums.take(group, &member.node);
                confirmed.push((group, member, moves));
            }
        }
        confirmed
    })
}

/// Orders cheaper nodes. The dear ones are not touched until a later plan finds that their pods have room.
fn replace(cx: &mut Context, round: &Round, replacements: Vec<Ripe>, orders: &mut Orders) {
    let nodes = replacements.iter().flat_map(|(removal, ..)| removal.replacements.iter().cloned()).collect_vec();
    if !orders.may_order(round, &nodes) {
        return;
    }
    for (removal, group, member) in replacements {
        orders.of(&group.id).replacing.insert(removal.node.clone(), cx.time());
        let groups = removal.replacements.iter().map(|node| &node.group).join(", ");
        let note = format!("the node will be drained once cheaper nodes are ready, from: {groups}");
        cx.tell(Event::normal(reference(&member.node), "Replacing", "ScaleDown", note));
    }
    orders.order(cx, round, nodes);
}
