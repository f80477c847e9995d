//! The node controller's rounds: read back, ask for a plan, check it again, act.

mod drains;
mod orders;
mod pace;
mod reports;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::fleet::{Fleet, Health, Sources};
use super::supply::Supply;
use super::survey::Round;
use super::template::daemons;
use super::timers::Timers;
use super::timers::{after, has_passed};
use super::{Inventory, NodeAction, NodeInput, Plan, Priorities, Provision, Settings, Survey};
use crate::cluster::{Cluster, NodeId, Update};
use crate::controller::WriteFailure;
use crate::event::Reference;
use crate::moves::{Purpose, Reservations};
use crate::object::{Kind, Node, ObjectKey, Pod};
use drains::Drains;
use orders::Orders;
use pace::{Pace, is_load};

type Context<'a> = crate::controller::Context<'a, NodeAction>;

#[derive(Debug)]
pub(crate) struct NodeController {
    settings: Arc<Settings>,
    priorities: Priorities,
    has_rival: bool,
    orders: Orders,
    drains: Drains,
    /// The last inventory, and the groups as they were worked out from it.
    seen: Option<(Arc<Inventory>, Arc<Fleet>)>,
    is_planning: bool,
    pace: Pace,
    rounds: u64,
    /// What each pod and node was last told, so that it is not told again.
    told: FxHashMap<ObjectKey, Arc<str>>,
    /// The ProvisioningRequests whose status the last plan found to be wrong.
    pub(crate) provisions: Vec<Provision>,
}

impl NodeController {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            priorities: Priorities::default(),
            has_rival: false,
            orders: Orders::default(),
            drains: Drains::default(),
            seen: None,
            is_planning: false,
            pace: Pace::default(),
            rounds: 0,
            told: FxHashMap::default(),
            provisions: Vec::new(),
        }
    }

    /// Notes that something which a plan depends on has changed.
    pub(crate) fn note_change(&mut self) {
        self.pace.note_change();
    }

    /// Notes a change of the kind that never stops: in usage, pod sizes, offers or borrowers.
    pub(crate) fn note_load(&mut self, now: Timestamp) {
        self.pace.look_within(now, self.settings.group.unneeded_time / 2);
    }

    /// Notes that pods have come, gone or moved on, which in a large cluster never stops either.
    fn churn(&mut self, now: Timestamp) {
        self.pace.look_within(now, self.settings.group.unneeded_time / 10);
    }

    pub(crate) fn observe(&mut self, cx: &mut Context, update: &Update) {
        match update {
            Update::Node { id, before: None, after: Some(node) } => self.welcome(cx, *id, node),
            Update::Pod { before, after: Some(pod) } => {
                cx.moves.replacements.see(pod);
                if before.as_ref().is_none_or(|(was, _)| was.node != pod.node) {
                    self.drains.see_arrival(cx.cluster(), pod);
                }
            }
            Update::Other(Kind::Workload(kind), key) if cx.cluster().catalog().workload(*kind, key).is_none() => {
                cx.moves.replacements.forget(*kind, key);
            }
            _ => {}
        }
        match update {
            _ if is_load(cx.cluster(), update) => self.note_load(cx.time()),
            Update::Pod { .. } | Update::Status | Update::Claim { .. } => self.churn(cx.time()),
            Update::Other(Kind::Workload(_) | Kind::FinishedMember | Kind::ResourceQuota, _) => self.churn(cx.time()),
            _ => self.note_change(),
        }
    }

    /// Holds room on a node that has just registered: for its DaemonSet pods, and for the pods that it was bought for.
    fn welcome(&mut self, cx: &mut Context, id: NodeId, node: &Arc<Node>) {
        let Some((_, fleet)) = &self.seen else { return };
        if !node.meta.created.is_some_and(|created| has_passed(cx.time(), created, Reservations::PATIENCE)) {
            let mut started = Node::clone(node);
            started.taints.retain(|taint| !self.settings.up.passing_taints.is_startup(taint));
            let owner = |pod: &Pod| pod.meta.workload();
            let is_missing = |pod: &Pod| !cx.cluster().pods_on(id).iter().any(|there| owner(there) == owner(pod));
            for pod in daemons(cx.cluster(), &started).filter(is_missing).collect::<Vec<_>>() {
                let until = after(cx.time(), Reservations::PATIENCE);
                cx.moves.reservations.hold_for_successor(cx.model, &pod, id, None);
                cx.moves.reservations.await_successor(pod.key(), until);
            }
        }
        self.orders.deliver(cx, fleet, id, node);
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, input: NodeInput) {
        match input {
            NodeInput::Inventory(inventory) => return self.start_round(cx, inventory),
            NodeInput::Planned(plan) => return self.finish_round(cx, plan),
            NodeInput::Restore(record) => self.orders = Orders::restore(record, cx.time(), &self.settings),
            NodeInput::Rival(has_rival) if has_rival == self.has_rival => return,
            NodeInput::Rival(has_rival) => self.has_rival = has_rival,
            NodeInput::Priorities(priorities) if priorities == self.priorities => return,
            NodeInput::Priorities(priorities) => self.priorities = priorities,
            NodeInput::Failed(action, failure) => self.failed(cx, *action, failure),
            NodeInput::OrderNotSent(group) => self.orders.order_not_sent(cx, &group),
        }
        self.note_change();
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        if self.drains.next_step().is_some_and(|next| next <= cx.time()) {
            self.step_drains(cx);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.drains.next_step()
    }

    /// Forgets all that the next leader will work out for itself.
    pub(crate) fn stand_down(&mut self) {
        (self.orders, self.drains, self.seen, self.is_planning) = (Orders::default(), Drains::default(), None, false);
        self.note_change();
    }

    fn start_round(&mut self, cx: &mut Context, inventory: Arc<Inventory>) {
        let is_same = self.seen.as_ref().is_some_and(|(seen, _)| Arc::ptr_eq(seen, &inventory) || *seen == inventory);
        if self.is_planning || (is_same && self.is_resting(cx)) {
            return;
        }
        let timers = Timers::new(cx.time());
        self.orders.read_back(&inventory, &self.settings, &timers);
        let mut fleet = self.fleet(cx.cluster(), &inventory, &timers);
        let halted = self.halt(&fleet);
        if halted.is_none() && self.orders.chase(cx, &inventory, &fleet, &self.settings, &timers) {
            fleet = self.fleet(cx.cluster(), &inventory, &timers);
        }
        self.orders.tidy(cx.cluster(), &fleet, &self.settings, &timers);
        self.orders.save(cx);
        self.drains.undo_orphans(cx, &fleet, &self.orders.record, &timers);
        let fleet = Arc::new(fleet);
        cx.moves.supply = Some(Supply::of(&fleet));
        cx.moves.policy.outdated = fleet.outdated.clone();
        self.seen = Some((inventory, fleet));
        self.pace.rest(cx.time());

        let Some(round) = self.round(cx, &timers) else { return };
        if halted.is_some() {
            self.pace.rest_at_most(timers.next());
            return self.report(cx, &Plan::default(), halted);
        }
        (self.rounds, self.is_planning) = (self.rounds + 1, true);
        let round = Round { bookings: self.orders.bookings.clone(), overdue: self.orders.overdue(&timers), ..round };
        let round = Round { timers: Some(timers), ..round };
        cx.outbox.ask(NodeAction::Plan(Box::new(Survey { model: cx.model.clone(), round })));
    }

    /// While no pod waits for room, load and churn can only change which nodes could go. That has to last the unneeded
    /// time anyway.
    fn is_resting(&self, cx: &Context) -> bool {
        let cluster = cx.cluster();
        let can_wait = || {
            cx.moves.outgrown.is_empty()
                && cluster
                    .pods()
                    .all(|(pod, seat)| seat.is_some_and(|seat| !seat.is_earmarked) || cluster.is_borrower(pod))
        };
        let has_recovered =
            |(_, fleet): &(_, Arc<Fleet>)| self.drains.budget_has_recovered(cx, &self.settings, fleet, &self.orders);
        self.pace.is_resting(cx.time(), can_wait) && !self.seen.as_ref().is_some_and(has_recovered)
    }

    fn finish_round(&mut self, cx: &mut Context, plan: Option<Box<Plan>>) {
        let timers = Timers::new(cx.time());
        let was_planning = std::mem::take(&mut self.is_planning);
        // Nodes may have joined, left or failed while the plan was made.
        if let Some((inventory, _)) = self.seen.as_ref().filter(|_| self.pace.has_changed()) {
            self.seen = Some((inventory.clone(), Arc::new(self.fleet(cx.cluster(), inventory, &timers))));
        }
        let (Some(plan), Some(round), true, false) = (plan, self.round(cx, &timers), was_planning, self.has_rival)
        else {
            return self.note_change();
        };
        let before = cx.outbox.queued();
        self.orders.buy(cx, &round, &plan.additions);
        self.drains.start(cx, &round, &plan.removals, &mut self.orders, &timers);
        if cx.outbox.queued() > before {
            self.note_change();
        }
        if !cx.moves.budget.is_paused() {
            for (pod, cost) in &plan.deletion_costs {
                cx.outbox.ask(NodeAction::SetDeletionCost { pod: pod.clone(), cost: *cost });
            }
        }
        self.explain(cx, &plan);
        let is_due = |it: &&Provision| {
            it.status != it.request.status
                && cx.cluster().catalog().provisioning_requests.get(&it.request.meta.key) == Some(&it.request)
        };
        self.provisions = plan.provisions.iter().filter(is_due).cloned().collect();
        // Marks and events are rationed, so more may be due. So may a status whose write fails.
        if cx.outbox.queued() > before || !self.provisions.is_empty() {
            self.churn(cx.time());
        }
        self.pace.rest_at_most(plan.stale_at.into_iter().chain(timers.next()).min());
        self.report(cx, &plan, None);
    }

    fn step_drains(&mut self, cx: &mut Context) {
        let Some(round) = self.round(cx, &Timers::new(cx.time())) else { return };
        let before = cx.outbox.queued();
        self.drains.step(cx, &round, self.has_rival, &mut self.orders);
        if cx.outbox.queued() > before {
            self.note_change();
        }
    }

    fn failed(&mut self, cx: &mut Context, action: NodeAction, failure: WriteFailure) {
        match (action, failure) {
            (NodeAction::Resize { group, from, to }, failure) if to > from => {
                self.orders.order_failed(cx, &group, failure, &self.settings);
            }
            (NodeAction::Delete { group, instance, node }, WriteFailure::Refused(why)) => {
                self.orders.deletion_refused(cx, &group, &instance.id);
                if let Some(node) = node {
                    self.drains.undo(cx, &node, (group, instance), &format!("the provider did not delete it: {why}"));
                }
            }
            (NodeAction::Evict { pod, .. }, WriteFailure::Refused(why) | WriteFailure::Unknown(why)) => {
                pod.node
                    .iter()
                    .for_each(|node| cx.moves.eviction_refused(&Purpose::Drain(node.clone()), pod.key(), &why));
            }
            // What became of the rest shows in the objects, and is made good in a later round.
            _ => {}
        }
    }

    fn fleet(&self, cluster: &Cluster, inventory: &Inventory, timers: &Timers) -> Fleet {
        let (record, lost, settings) = (&self.orders.record, &self.orders.lost, &*self.settings);
        Fleet::new(&Sources { cluster, inventory, settings, record, lost, timers })
    }

    /// Why nothing may be done now.
    fn halt(&self, fleet: &Fleet) -> Option<String> {
        let unready = fleet.members().filter(|(_, member)| member.health == Health::Unready).count();
        if self.has_rival {
            Some("a Cluster Autoscaler holds its lease".into())
        } else if self.settings.too_many_unready(unready, fleet.nodes) {
            Some(format!("{unready} of {} nodes are not ready", fleet.nodes))
        } else {
            None
        }
    }

    fn round(&self, cx: &Context, timers: &Timers) -> Option<Round> {
        let (_, fleet) = self.seen.as_ref()?;
        // A node for a pod that the budget will not let move would stand idle.
        let movable = cx.moves.budget.moves_left(cx.time(), cx.cluster().bound_pods());
        Some(Round {
            priorities: self.priorities.clone(),
            outgrown: cx.moves.outgrown.iter().take(movable).cloned().collect(),
            inherited_order: self.orders.inherited,
            moves: cx.moves.snapshot(),
            resting: self.drains.resting(&self.settings, timers),
            unneeded: self.drains.unneeded.keys().cloned().collect(),
            replaced: self.orders.replaced().map(|(node, _)| node.clone()).collect(),
            destinations: self.orders.destinations.clone(),
            number: self.rounds,
            ..Round::new(self.settings.clone(), fleet.clone())
        })
    }
}

fn reference(node: &Node) -> Reference {
    Reference::new("v1", "Node", &node.meta)
}
