//! The node controller's rounds: read back, ask for a plan, check it again, act.

mod drains;
mod orders;
mod pace;
mod reports;
mod stand_ins;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use std::sync::Arc;

use super::births::Births;
use super::fleet::{Fleet, Health, Sources};
use super::peaks::Peaks;
use super::survey::Round;
use super::timers::Timers;
use super::{Inventory, NodeAction, NodeInput, Plan, Priorities, Settings, Survey};
use crate::cluster::{Cluster, SizedPod};
use crate::engine::{Action, Context, Event, Reference, WriteFailure};
use crate::object::{Kind, Meta, Name, Node, Object, ObjectKey, Pod};
use crate::workloads::Workloads;
use drains::Drains;
use orders::Orders;
use pace::{Pace, is_load};
pub(crate) use stand_ins::StandIns;

impl Context<'_> {
    fn cluster(&self) -> &Cluster {
        self.model.cluster()
    }

    fn time(&self) -> Timestamp {
        self.cluster().now()
    }

    fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.cluster().node(self.cluster().node_id(name)?)
    }

    fn ask(&mut self, action: NodeAction) {
        self.outbox.push_back(Action::Nodes(action));
    }

    fn tell(&mut self, event: Event) {
        self.outbox.push_back(Action::Event(event));
    }
}

#[derive(Debug)]
pub(crate) struct NodeController {
    settings: Arc<Settings>,
    priorities: Priorities,
    births: Births,
    peaks: Peaks,
    /// See [`Round::outgrown`].
    outgrown: Vec<Pod>,
    has_rival: bool,
    orders: Orders,
    drains: Drains,
    stand_ins: StandIns,
    /// The last inventory, and the groups as they were worked out from it.
    seen: Option<(Arc<Inventory>, Arc<Fleet>)>,
    is_planning: bool,
    pace: Pace,
    rounds: u64,
    /// What each pod and node was last told, so that it is not told again.
    told: FxHashMap<ObjectKey, Arc<str>>,
}

/// An object that the controller has to look at once it is in the model.
pub(crate) enum Newcomer {
    Node(Name),
    Pod(ObjectKey),
}

impl NodeController {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            priorities: Priorities::default(),
            births: Births::default(),
            peaks: Peaks::default(),
            outgrown: Vec::new(),
            has_rival: false,
            orders: Orders::default(),
            drains: Drains::default(),
            stand_ins: StandIns::default(),
            seen: None,
            is_planning: false,
            pace: Pace::default(),
            rounds: 0,
            told: FxHashMap::default(),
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

    /// Looks at the new state of an object before the model takes it in; `None` if it is gone.
    pub(crate) fn see(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        key: &ObjectKey,
        object: Option<&Object>,
    ) -> Option<Newcomer> {
        let newcomer = match (kind, object) {
            (_, Some(Object::Node(node))) => match cluster.node_id(node.name()).and_then(|id| cluster.node(id)) {
                Some(known) if **known == *node => return None,
                known => known.is_none().then(|| Newcomer::Node(node.name().clone())),
            },
            (_, Some(Object::Pod(pod))) => {
                self.births.see(pod, cluster.now());
                let is_resized = |known: &&Arc<SizedPod>| known.status.ready_since.is_some() && known.spec != pod.spec;
                cluster.pod(key).filter(is_resized).inspect(|known| self.peaks.see_resize(known, cluster.now()));
                self.stand_ins.awaits(pod).then(|| Newcomer::Pod(key.clone()))
            }
            (Kind::Workload(kind), None) => {
                self.births.forget(kind, key);
                self.peaks.forget(kind, key);
                None
            }
            _ => None,
        };
        match kind {
            _ if is_load(cluster, kind, key, object) => self.note_load(cluster.now()),
            // A short job would be over before a later round, and its node would seem never to have been needed.
            _ if self.lands_on_unneeded_node(cluster, object) => self.note_change(),
            Kind::Pod | Kind::Workload(_) => self.churn(cluster.now()),
            _ => self.note_change(),
        }
        newcomer
    }

    fn lands_on_unneeded_node(&self, cluster: &Cluster, object: Option<&Object>) -> bool {
        let Some(Object::Pod(pod)) = object else { return false };
        pod.node.as_ref().is_some_and(|node| self.drains.unneeded.contains_key(node))
            && cluster.pod(pod.key()).is_none_or(|known| known.node != pod.node)
    }

    /// Holds room on a node that has just registered, or hands held room over to the pod that it was for.
    pub(crate) fn welcome(&mut self, cx: &mut Context, newcomer: Newcomer) {
        match (newcomer, &self.seen) {
            (Newcomer::Pod(key), _) => self.stand_ins.hand_over(cx, &key),
            (Newcomer::Node(name), Some((_, fleet))) => {
                self.stand_ins.hold_for_daemons(cx, &name, &self.settings.up.passing_taints);
                self.orders.deliver(cx, fleet, &name);
            }
            (Newcomer::Node(_), None) => {}
        }
    }

    pub(crate) fn handle(&mut self, cx: &mut Context, workloads: &mut Workloads, input: NodeInput) {
        match input {
            NodeInput::Inventory(inventory) => return self.start_round(cx, workloads, inventory),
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
        self.stand_ins.expire(cx);
        if self.drains.next_step().is_some_and(|next| next <= cx.time()) {
            self.step_drains(cx);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.drains.next_step().into_iter().chain(self.stand_ins.next_deadline()).min()
    }

    /// Forgets all that the next leader will work out for itself.
    pub(crate) fn stand_down(&mut self, cx: &mut Context) {
        self.stand_ins.release_all(cx);
        (self.orders, self.drains, self.seen, self.is_planning) = (Orders::default(), Drains::default(), None, false);
        self.note_change();
    }

    fn start_round(&mut self, cx: &mut Context, workloads: &mut Workloads, inventory: Arc<Inventory>) {
        let is_same = self.seen.as_ref().is_some_and(|(seen, _)| Arc::ptr_eq(seen, &inventory) || *seen == inventory);
        if self.is_planning || (is_same && self.is_resting(cx, workloads)) {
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
        self.consult(cx, workloads, &fleet);
        self.seen = Some((inventory, Arc::new(fleet)));
        self.pace.rest(cx.time());

        let Some(round) = self.round(&timers) else { return };
        if halted.is_some() {
            self.pace.rest_at_most(timers.next());
            return self.report(cx, &Plan::default(), halted);
        }
        (self.rounds, self.is_planning) = (self.rounds + 1, true);
        let round = Round { bookings: self.orders.bookings.clone(), overdue: self.orders.overdue(&timers), ..round };
        let round = Round { timers: Some(timers), ..round };
        cx.ask(NodeAction::Plan(Box::new(Survey { model: cx.model.clone(), round })));
    }

    /// While no pod waits for room, load and churn can only change which nodes could go. That has to last the unneeded
    /// time anyway.
    fn is_resting(&self, cx: &Context, workloads: &Workloads) -> bool {
        let cluster = cx.cluster();
        let can_wait = || {
            workloads.lacking_room().next().is_none()
                && cluster.pods().all(|(pod, seat)| seat.is_some() || cluster.is_borrower(pod))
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
        let (Some(plan), Some(round), true, false) = (plan, self.round(&timers), was_planning, self.has_rival) else {
            return self.note_change();
        };
        let before = cx.outbox.len();
        self.orders.buy(cx, &round, &plan.additions);
        self.drains.start(cx, &round, &plan.removals, &mut self.orders, &mut self.stand_ins, &timers);
        if cx.outbox.len() > before {
            self.note_change();
        }
        if !cx.budget.is_paused() {
            for (pod, cost) in &plan.deletion_costs {
                cx.ask(NodeAction::SetDeletionCost { pod: pod.clone(), cost: *cost });
            }
        }
        self.explain(cx, &plan);
        // Marks and events are rationed, so more may be due.
        if cx.outbox.len() > before {
            self.churn(cx.time());
        }
        self.pace.rest_at_most(plan.stale_at.into_iter().chain(timers.next()).min());
        self.report(cx, &plan, None);
    }

    /// Tells the workload scaler how large a pod can be, and learns which pods it sizes and which have outgrown their nodes.
    fn consult(&mut self, cx: &Context, workloads: &mut Workloads, fleet: &Fleet) {
        let for_sale = fleet.groups.iter().filter(|group| group.closed.is_none() && group.size < group.max_size);
        let largest = for_sale.filter_map(|group| group.template.as_ref()).map(|template| &template.node.allocatable);
        let largest = largest.max_by_key(|room| (room.cpu, room.memory)).cloned().unwrap_or_default();
        (workloads.largest_for_sale.cpu, workloads.largest_for_sale.memory) = (largest.cpu.0, largest.memory.0);
        self.births.sized_by_scaler = Arc::new(workloads.sized_targets().collect());

        // A node for a pod that the budget will not let move would stand idle.
        let movable = workloads.lacking_room().take(cx.budget.moves_left(cx.time(), cx.cluster().bound_pods()));
        let successor = |pod: &Arc<SizedPod>| {
            let meta = Meta { key: pod.key().sibling(format!("{} (resized)", pod.key().name)), ..pod.meta.clone() };
            Pod { meta, spec: pod.spec.clone(), ..Pod::default() }
        };
        self.outgrown = movable.map(successor).collect();
    }

    fn step_drains(&mut self, cx: &mut Context) {
        let Some(round) = self.round(&Timers::new(cx.time())) else { return };
        let before = cx.outbox.len();
        self.drains.step(cx, &round, self.has_rival, &mut self.orders, &mut self.stand_ins);
        if cx.outbox.len() > before {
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
                self.drains.eviction_failed(&pod, why);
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

    fn round(&self, timers: &Timers) -> Option<Round> {
        let (_, fleet) = self.seen.as_ref()?;
        Some(Round {
            priorities: self.priorities.clone(),
            births: self.births.clone(),
            peaks: self.peaks.clone(),
            outgrown: self.outgrown.clone(),
            inherited_order: self.orders.inherited,
            moves: self.drains.moves().cloned().collect(),
            draining: self.drains.nodes().cloned().collect(),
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
