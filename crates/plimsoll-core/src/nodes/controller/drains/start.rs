//! Choosing which of a plan's removals begin now.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::time::Duration;

use super::{Drain, Drains};
use crate::event::Event;
use crate::moves::{Move, Purpose, assume};
use crate::nodes::controller::orders::Orders;
use crate::nodes::controller::{Context, reference};
use crate::nodes::fleet::{Fleet, Group, Health, Member};
use crate::nodes::scale_down::{Minimums, clear, may_remove};
use crate::nodes::survey::Round;
use crate::nodes::timers::{Timers, has_passed};
use crate::nodes::{NodeAction, Removal, Settings};
use crate::object::Name;

/// What the disruption budget and the parallelism flags still allow.
#[derive(Clone, Copy)]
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
/// A node with the moves that empty it.
type Drainable<'a> = (&'a Group, &'a Member, Vec<Move>);

impl Drains {
    /// Begins the drains that have waited long enough, and orders the replacements that have.
    pub(in crate::nodes::controller) fn start(
        &mut self,
        cx: &mut Context,
        round: &Round,
        removals: &[Removal],
        orders: &mut Orders,
        timers: &Timers,
    ) {
        let since = |node: &Name| self.unneeded.get(node).copied().unwrap_or(timers.now);
        self.unneeded = removals.iter().map(|removal| (removal.node.clone(), since(&removal.node))).collect();
        let ripe = self.ripe(round, removals, orders, timers);
        let least = |is_replacement: bool| {
            let alike = ripe.iter().filter(|(removal, ..)| removal.replacements.is_empty() != is_replacement);
            alike.map(|(removal, ..)| removal.evictions.len()).min()
        };
        self.least_unaffordable = [least(false), least(true)];
        if !self.budget_has_recovered(cx, &round.settings, &round.fleet, orders) {
            return;
        }
        // What the budget covers can still fall through, and nothing signals that it no longer would.
        self.least_unaffordable = [None; 2];
        timers.passed(timers.now, Duration::from_mins(1));

        let mut allowed = self.allowed(cx, &round.settings, &round.fleet);
        let (drains, replacements) =
            choose(cx, round, ripe, &mut allowed, self.awaiting_replacement(cx, &round.settings, orders));
        drains.into_iter().for_each(|(group, member, moves)| self.begin(cx, group, member, moves));
        replace(cx, round, replacements, orders);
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
                self.awaiting_replacement(cx, settings, orders).into_values().for_each(|moves| allowed.take(moves));
                allowed.covers(moves)
            })
    }

    /// The nodes that will need the budget when their replacements arrive, each with its number of pods.
    fn awaiting_replacement(&self, cx: &Context, settings: &Settings, orders: &Orders) -> FxHashMap<Name, usize> {
        let in_flight = orders.replaced().filter(|(node, since)| {
            !self.active.contains_key(*node) && !has_passed(cx.time(), *since, settings.group.provision_time)
        });
        in_flight
            .filter_map(|(node, _)| Some((node.clone(), cx.cluster().pods_on(cx.cluster().node_id(node)?).len())))
            .collect()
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
            let wait = match member.health {
                Health::Ready => group.options.unneeded_time.saturating_mul(removal.patience),
                _ => group.options.unready_time,
            };
            let is_paused = if settings.delays_per_group { pausing.contains(&&group.id) } else { !pausing.is_empty() };
            // A replaced node has done its waiting, and now both it and its replacement are being paid for.
            let has_waited = round.replaced.contains(&removal.node)
                || member.outdated.is_some()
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
        let moves = cx.moves.budget.moves_left_to_drain(cx.time(), pods);
        let mut allowed = Allowed {
            nodes: cx.moves.budget.drains_allowed(fleet.nodes),
            nodes_with_pods: settings.down.max_drain_parallelism.unwrap_or(usize::MAX),
            moves,
            is_untouched: moves > 0
                && 5 * cx.moves.budget.moves_left(cx.time(), pods) >= 4 * cx.moves.budget.moves_per_hour(pods),
        };
        for (node, drain) in &self.active {
            let unpaid = cx.moves.remaining(&Purpose::Drain(node.clone())).filter(|(_, is_paid)| !is_paid).count();
            allowed.take(unpaid);
            if drain.had_pods && unpaid == 0 {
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
        cx.outbox.ask(NodeAction::Taint { node: member.node.clone(), since: cx.time() });
        cx.outbox.tell(Event::normal(reference(&member.node), "ScaleDown", "ScaleDown", note));
        let drain = Drain {
            group: group.id.clone(),
            instance: member.instance.clone(),
            tainted: None,
            busy: cx.time(),
            had_pods: !moves.is_empty(),
            emptied: None,
        };
        cx.moves.reserve(cx.model, Purpose::Drain(member.node.name().clone()), moves);
        self.unneeded.remove(member.node.name());
        self.active.insert(member.node.name().clone(), drain);
        self.next_step = Some(super::step::next(cx.time()));
    }
}

/// Spends what is allowed on the best removals: the drains that still work out in the cluster as it is now, with their
/// moves, and the replacements.
fn choose<'a>(
    cx: &mut Context,
    round: &Round,
    ripe: Vec<Ripe<'a>>,
    allowed: &mut Allowed,
    mut awaiting: FxHashMap<Name, usize>,
) -> (Vec<Drainable<'a>>, Vec<Ripe<'a>>) {
    cx.model.trial(|model| {
        assume(model, &round.moves.under_way);
        let (mut minimums, mut rescheduler) = (Minimums::new(round), round.rescheduler(model.cluster()));
        let drained = ripe.iter().filter(|(removal, ..)| removal.replacements.is_empty());
        rescheduler.next_to_go = drained.filter_map(|(removal, ..)| model.cluster().node_id(&removal.node)).collect();
        let (mut drains, mut replacements) = (Vec::new(), Vec::new());
        for (removal, group, member) in ripe {
            // A node whose replacement is paid for comes first, even if that has yet to arrive.
            let mut left = *allowed;
            if !removal.evictions.is_empty() && !awaiting.contains_key(&removal.node) {
                awaiting.values().for_each(|moves| left.take(*moves));
            }
            if !removal.replacements.is_empty() {
                let mut budgets = minimums.clone();
                let awaited = round.fleet.members().filter(|(_, it)| awaiting.contains_key(it.node.name()));
                awaited.for_each(|(group, member)| budgets.take_budget(group, member));
                if left.covers(removal.evictions.len()) && budgets.check_budget(group, member, false).is_ok() {
                    minimums.take_budget(group, member);
                    allowed.take(removal.evictions.len());
                    replacements.push((removal, group, member));
                }
                continue;
            }
            rescheduler
                .preferred
                .extend(removal.evictions.iter().filter_map(|(pod, to)| Some((pod.clone(), to.clone()?))));
            if left.covers(removal.evictions.len())
                && minimums.check(group, member, removal.evictions.is_empty()).is_ok()
                && let Some(node) = model.cluster().node_id(&removal.node)
                && let Ok(moves) = clear(model, &mut rescheduler, node)
                && left.covers(moves.len())
            {
                allowed.take(moves.len());
                awaiting.remove(&removal.node);
                minimums.take(group, member);
                drains.push((group, member, moves));
            }
        }
        (drains, replacements)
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
        let note = match &member.outdated {
            Some(why) => format!("{why}, and will be drained once new nodes are ready, from: {groups}"),
            None => format!("the node will be drained once cheaper nodes are ready, from: {groups}"),
        };
        cx.outbox.tell(Event::normal(reference(&member.node), "Replacing", "ScaleDown", note));
    }
    orders.order(cx, round, nodes);
}
