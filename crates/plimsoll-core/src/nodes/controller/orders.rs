//! Asking a provider for machines, and following each request until an inventory shows its outcome.
//!
//! A request is stored before it is sent and is never sent again. Until an inventory shows it, it counts as made.

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::time::Duration;

use super::Context;
use crate::cluster::{Cluster, NodeId, Tenure, is_expected_pod};
use crate::controller::WriteFailure;
use crate::event::{Event, Reference};
use crate::nodes::fleet::{Fleet, Group, Health, Lost};
use crate::nodes::record::{Backoff, GroupRecord};
use crate::nodes::survey::{Round, resized_key};
use crate::nodes::timers::{Timers, after};
use crate::nodes::{
    INSTANCE_TYPE_LABEL, Instance, InstanceState, Inventory, NewNode, NodeAction, NodeGroup, Record, Settings,
};
use crate::object::{Name, Node, ObjectKey};

/// How long a request that no inventory shows is waited for before other groups are tried.
const SETTLE_TIME: Duration = Duration::from_mins(2);
/// After this many failed orders a pod has no patience left. A cloud has thousands of spot groups to try one by one.
const MOST_DISAPPOINTMENTS: u32 = 3;
/// The most pods that are told of one order.
const MOST_EVENTS_AN_ORDER: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Orders {
    pub record: Record,
    saved: Record,
    /// The nodes on order, each with the pods that it is for.
    pub bookings: Vec<NewNode>,
    /// When each pending pod stops waiting for groups that may be sold out: the start and length of its first wait.
    patience: FxHashMap<ObjectKey, (Timestamp, Duration)>,
    /// Since when each machine has been without a working node. An empty id stands for those not yet made.
    awaited: FxHashMap<(Name, Name), Timestamp>,
    pub lost: Lost,
    /// See [`Round::inherited_order`].
    pub inherited: Option<Timestamp>,
    /// See [`Round::destinations`].
    pub destinations: FxHashMap<ObjectKey, Name>,
}

impl Orders {
    pub(super) fn restore(saved: Record, now: Timestamp, settings: &Settings) -> Self {
        let record = saved.clone().bounded_at(now, &settings.up);
        let inherited = record.groups.values().filter_map(|group| group.ordered).max();
        Self { saved, record, inherited, ..Self::default() }
    }

    pub(super) fn of(&mut self, group: &Name) -> &mut GroupRecord {
        self.record.groups.entry(group.clone()).or_default()
    }

    pub(super) fn save(&mut self, cx: &mut Context) {
        self.record.groups.retain(|_, group| *group != GroupRecord::default());
        if self.record != self.saved {
            self.saved = self.record.clone();
            cx.outbox.ask(NodeAction::Save(self.record.clone()));
        }
    }

    pub(super) fn replaced(&self) -> impl Iterator<Item = (&Name, Timestamp)> {
        self.record.groups.values().flat_map(|group| &group.replacing).map(|(node, since)| (node, *since))
    }

    pub(super) fn overdue(&self, timers: &Timers) -> FxHashSet<ObjectKey> {
        let is_over = |(_, (start, wait)): &(_, &(Timestamp, Duration))| timers.passed(*start, *wait);
        self.patience.iter().filter(is_over).map(|(pod, _)| pod.clone()).collect()
    }

    /// Closes the requests that the inventory shows, and those that can no longer take effect.
    pub(super) fn read_back(&mut self, inventory: &Inventory, settings: &Settings, timers: &Timers) {
        for group in &inventory.groups {
            let Some(record) = self.record.groups.get_mut(&group.id) else { continue };
            let (ordered, longest) =
                (record.ordered, group.options.unwrap_or(settings.group).provision_time.max(SETTLE_TIME));
            record.unconfirmed.take_if(|size| group.target_size >= *size || !timers.running(ordered, longest));

            let alive = || group.instances.iter().filter(|instance| instance.state != InstanceState::Deleting);
            let is_unlowered = group.target_size as usize >= alive().count();
            record.deleting.retain(|id, since| {
                // Some providers list a machine until it is gone. Its deletion then shows only in the target size,
                // and not even there once the group has grown again.
                let wait = if ordered.is_some_and(|ordered| ordered >= *since) { longest } else { SETTLE_TIME };
                alive().any(|instance| instance.id == *id) && !(timers.passed(*since, wait) && is_unlowered)
            });
        }
    }

    /// Gives up on the machines that have failed or are overdue. Returns whether there were any.
    pub(super) fn chase(
        &mut self,
        cx: &mut Context,
        inventory: &Inventory,
        fleet: &Fleet,
        settings: &Settings,
        timers: &Timers,
    ) -> bool {
        let (awaited, lost) = (std::mem::take(&mut self.awaited), std::mem::take(&mut self.lost));
        let mut has_failures = false;
        let is_idle = |it: &&NodeGroup| {
            it.target_size == 0 && it.instances.is_empty() && !self.record.groups.contains_key(&it.id)
        };
        let in_use = inventory.groups.iter().filter(|it| !is_idle(it));
        for (reported, group) in in_use.filter_map(|it| Some((it, fleet.group(&it.id)?))).collect_vec() {
            let record = self.record.groups.get(&group.id).cloned().unwrap_or_default();
            let mut spare = if settings.up.force_delete_unregistered {
                group.size
            } else {
                group.size.saturating_sub(group.min_size)
            };
            for (instance, has_node) in unfinished(reported, group, &record, &lost) {
                let key = (group.id.clone(), instance.map(|instance| instance.id.clone()).unwrap_or_default());
                let since =
                    *self.awaited.entry(key.clone()).or_insert(awaited.get(&key).copied().unwrap_or(timers.now));
                let failure = match (instance.map(|instance| &instance.state), record.unconfirmed) {
                    (Some(InstanceState::Failed(why)), _) if !has_node => why.clone(),
                    (None, Some(_)) if !timers.running(record.ordered, SETTLE_TIME) => {
                        "its last order has had no effect".into()
                    }
                    _ if timers.passed(since, group.options.provision_time) => {
                        "a node did not become ready in time".into()
                    }
                    _ => continue,
                };
                self.lost.insert(key.clone());
                if lost.contains(&key) {
                    continue;
                }
                has_failures = true;
                self.fail(cx, &group.id, &failure, settings);
                match instance {
                    Some(instance) if !has_node && spare > 0 => {
                        spare -= 1;
                        self.delete(cx, &group.id, instance, None);
                    }
                    None if record.unconfirmed.is_none() => self.withdraw(cx, reported),
                    _ => {}
                }
            }
        }
        has_failures || lost != self.lost
    }

    /// Lowers a target size to the machines that exist.
    fn withdraw(&mut self, cx: &mut Context, group: &NodeGroup) {
        let made = group.instances.iter().filter(|instance| instance.state != InstanceState::Deleting).count() as u32;
        let (from, to) = (group.target_size, made.max(group.min_size));
        if to < from && self.of(&group.id).deleting.is_empty() {
            self.save(cx);
            cx.outbox.ask(NodeAction::Resize { group: group.id.clone(), from, to });
        }
    }

    pub(super) fn delete(&mut self, cx: &mut Context, group: &Name, instance: &Instance, node: Option<Arc<Node>>) {
        self.of(group).deleting.insert(instance.id.clone(), cx.time());
        self.save(cx);
        cx.outbox.ask(NodeAction::Delete { group: group.clone(), instance: instance.clone(), node });
    }

    pub(super) fn deletion_refused(&mut self, cx: &mut Context, group: &Name, instance: &Name) {
        self.of(group).deleting.remove(instance);
        self.save(cx);
        // A machine without a node is tried again once it is overdue again.
        let key = (group.clone(), instance.clone());
        self.lost.remove(&key);
        self.awaited.remove(&key);
    }

    pub(super) fn order_failed(&mut self, cx: &mut Context, group: &Name, failure: WriteFailure, settings: &Settings) {
        if let WriteFailure::Refused(why) = failure {
            self.of(group).unconfirmed = None;
            self.fail(cx, group, &why, settings);
            self.save(cx);
        }
    }

    pub(super) fn order_not_sent(&mut self, cx: &mut Context, group: &Name) {
        self.of(group).unconfirmed = None;
        self.give_up_replacing(group);
        self.save(cx);
    }

    /// Backs a group off, and tells the pods that were waiting for it.
    fn fail(&mut self, cx: &mut Context, group: &Name, why: &str, settings: &Settings) {
        let backoff = &mut self.of(group).backoff;
        if backoff.as_ref().is_some_and(|backoff| backoff.failed == cx.time()) {
            return;
        }
        let next = Backoff::after(backoff.as_ref(), cx.time(), why, &settings.up);
        let minutes = backoff.insert(next).length().as_secs_f64() / 60.0;
        let bookings = self.bookings.iter().filter(|booking| booking.group == *group).collect_vec();
        let note = format!("group {group} did not deliver, and is left alone for {minutes:.0} minutes: {why}");
        tell_pods(cx, &bookings, |pod| Event::warning(pod, "FailedScaleUp", "ScaleUp", note.clone()));
        for pod in bookings.iter().flat_map(|booking| &booking.pods) {
            let cut = settings.group.provision_time / MOST_DISAPPOINTMENTS;
            self.patience.entry(pod.clone()).and_modify(|(_, wait)| *wait = wait.saturating_sub(cut));
        }
        self.give_up_replacing(group);
    }

    /// Keeps the nodes whose replacements were to come from this group.
    fn give_up_replacing(&mut self, group: &Name) {
        let bookings = self.bookings.iter().filter(|booking| booking.group == *group).collect_vec();
        for record in self.record.groups.values_mut() {
            record.replacing.retain(|node, _| !bookings.iter().any(|booking| booking.replaces.as_ref() == Some(node)));
        }
    }

    /// Drops what is no longer of use, and notes what real nodes have shown of their groups.
    pub(super) fn tidy(&mut self, cluster: &Cluster, fleet: &Fleet, settings: &Settings, timers: &Timers) {
        let memory = settings.up.backoff_reset;
        for group in &fleet.groups {
            let learned =
                group.template.as_ref().zip(group.declared.as_ref()).and_then(|(it, declared)| it.correction(declared));
            learned.into_iter().for_each(|learned| self.of(&group.id).correction = Some(learned));
        }
        self.record.groups.retain(|id, record| {
            record.backoff.take_if(|backoff| backoff.is_forgotten(timers.now, &settings.up));
            record.replacing.retain(|node, since| cluster.node_id(node).is_some() && !timers.passed(*since, memory));
            fleet.group(id).is_some() || timers.running(record.ordered, memory)
        });
        self.patience.retain(|pod, _| cluster.pod(pod).is_some_and(|pod| pod.node.is_none()));
        self.destinations.retain(|pod, node| cluster.pod(pod).is_some_and(|pod| pod.node.as_ref() != Some(node)));
        let is_inherited = |group: &Group| {
            group.upcoming > 0 && self.record.groups.get(&group.id).is_some_and(|it| it.ordered <= self.inherited)
        };
        if !fleet.groups.iter().any(is_inherited) {
            self.inherited = None;
        }
    }

    /// Orders a plan's new nodes, but for those whose pods have meanwhile gone or found a place.
    pub(super) fn buy(&mut self, cx: &mut Context, round: &Round, additions: &[NewNode]) {
        let cluster = cx.cluster();
        let interrupted: FxHashSet<_> = round.fleet.interrupted().collect();
        let waits = |key: &ObjectKey| match cluster.pod(key) {
            Some(pod) if pod.node.as_ref().is_some_and(|node| interrupted.contains(node)) => true,
            Some(pod) => {
                !pod.is_terminating()
                    && cluster
                        .seat(key)
                        .is_none_or(|seat| seat.is_earmarked || (seat.tenure == Tenure::Held && pod.gang().is_some()))
            }
            None => is_expected_pod(key) || round.outgrown.iter().any(|pod| resized_key(pod) == *key),
        };
        let replacements = self.bookings.extract_if(.., |booking| booking.replaces.is_some());
        let expected = |booking: &NewNode| additions.iter().any(|node| node.replaces == booking.replaces);
        self.bookings = replacements.filter(expected).collect();
        let wanted = additions
            .iter()
            .filter(|node| node.replaces.is_none() && (node.pods.is_empty() || node.pods.iter().any(waits)));
        let (on_order, new): (Vec<_>, Vec<_>) = wanted.cloned().partition(|node| node.on_order);
        self.bookings.extend(on_order.into_iter().filter(|node| !node.pods.is_empty()));
        if self.may_order(round, &new) {
            self.order(cx, round, new);
        }
    }

    /// Whether the limits still allow these nodes, and none of their groups has a request outstanding.
    pub(super) fn may_order(&self, round: &Round, nodes: &[NewNode]) -> bool {
        let is_busy = |node: &NewNode| {
            self.record.groups.get(&node.group).is_some_and(|it| it.unconfirmed.is_some())
                || round.fleet.group(&node.group).is_none_or(|group| group.closed.is_some())
        };
        !nodes.is_empty() && !nodes.iter().any(is_busy) && round.fleet.allows(nodes)
    }

    /// Sends one request to each group of `nodes`.
    pub(super) fn order(&mut self, cx: &mut Context, round: &Round, nodes: Vec<NewNode>) {
        let by_group = nodes.iter().into_group_map_by(|node| &node.group).into_iter().sorted_by_key(|(id, _)| *id);
        let orders = by_group.filter_map(|(id, nodes)| Some((round.fleet.group(id)?, nodes))).collect_vec();
        for (group, nodes) in &orders {
            let record = self.of(&group.id);
            (record.ordered, record.unconfirmed) = (Some(cx.time()), Some(group.size + nodes.len() as u32));
            record.added = record.added.max(nodes.iter().any(|node| node.replaces.is_none()).then(|| cx.time()));
            let key = (group.id.clone(), Name::default());
            self.awaited.remove(&key);
            self.lost.remove(&key);
            for pod in nodes.iter().filter(|node| node.replaces.is_none()).flat_map(|node| &node.pods) {
                self.patience.entry(pod.clone()).or_insert((cx.time(), group.options.provision_time));
            }
        }
        self.save(cx);
        for (group, nodes) in orders {
            let (from, to) = (group.size, group.size + nodes.len() as u32);
            if group.pool.is_some() {
                let suits_all = |name: &&Name| nodes.iter().all(|node| node.alternatives.contains(name));
                let instance_types = nodes[0].alternatives.iter().filter(suits_all).cloned().collect();
                cx.outbox.ask(NodeAction::Alternatives { group: group.id.clone(), instance_types });
            }
            cx.outbox.ask(NodeAction::Resize { group: group.id.clone(), from, to });
            let most = if group.pool.is_some() { String::new() } else { format!(" (at most {})", group.max_size) };
            let note = format!("group {} grows from {from} to {to} nodes{most}", group.id);
            tell_pods(cx, &nodes, |pod| Event::normal(pod, "TriggeredScaleUp", "ScaleUp", note.clone()));
        }
        self.bookings.extend(nodes.into_iter().map(|node| NewNode { on_order: true, ..node }));
    }

    /// Matches a node that has just registered with a booking, and holds its room for that booking's pods.
    pub(super) fn deliver(&mut self, cx: &mut Context, fleet: &Fleet, id: NodeId, node: &Arc<Node>) {
        // The provider will not say whose node this is before the next inventory, and by then others may have its room.
        let booked = self.bookings.iter().enumerate().unique_by(|(_, booking)| &booking.group);
        let likeness = booked.filter_map(|(index, booking)| {
            let group = fleet.group(&booking.group)?;
            let is_alternative = booking.alternatives.iter().any(|it| node.meta.labels.has(INSTANCE_TYPE_LABEL, it));
            let distance = group.template.as_ref()?.distance(node).or(is_alternative.then_some((u64::MAX, 0, 0)))?;
            Some((distance, index, group))
        });
        let Some((_, index, group)) = likeness.min_by_key(|(distance, index, _)| (*distance, *index)) else { return };
        let (booking, Some(template)) = (self.bookings.remove(index), &group.template) else { return };
        if booking.replaces.is_some() {
            return self.destinations.extend(booking.pods.into_iter().map(|pod| (pod, node.name().clone())));
        }
        let fitting = cx.model.trial(|model| {
            template.assume_started(model, node);
            let fits = |key: &&ObjectKey| {
                let pod = model
                    .cluster()
                    .pod(key)
                    .filter(|_| model.cluster().seat(key).is_none_or(|it| it.is_earmarked))
                    .cloned();
                model.unplace_all(pod.as_ref().map(|pod| pod.key()));
                pod.filter(|pod| model.fits(pod, id)).inspect(|pod| model.place(pod, id, Tenure::Assumed)).is_some()
            };
            booking.pods.iter().filter(fits).collect_vec()
        });
        let until = after(cx.time(), group.options.provision_time);
        fitting.into_iter().for_each(|pod| cx.moves.reservations.promise(cx.model, pod, id, until));
        for pod in cx.moves.outgrown.iter().filter(|pod| booking.pods.contains(&resized_key(pod))) {
            cx.moves.reservations.hold_for_successor(cx.model, pod, id, Some(until));
        }
    }
}

/// A group's machines that have no working node yet, each with whether it has a node at all. `None` stands for those that
/// the target size asks for and the provider has not made.
fn unfinished<'a>(
    reported: &'a NodeGroup,
    group: &'a Group,
    record: &GroupRecord,
    lost: &Lost,
) -> Vec<(Option<&'a Instance>, bool)> {
    let registered: FxHashSet<_> = group.members.iter().map(|member| &member.instance.id).collect();
    let staying = reported.instances.iter().filter(|instance| instance.state != InstanceState::Deleting);
    let unmade = (group.size as usize > staying.clone().count()).then_some((None, false));
    let awaited = staying.filter(|instance| !matches!(instance.state, InstanceState::Protected(_)));
    let unregistered =
        awaited.filter(|instance| !registered.contains(&instance.id) && !record.deleting.contains_key(&instance.id));
    let is_late = |id: &Name| lost.contains(&(group.id.clone(), id.clone()));
    let starting = group
        .members
        .iter()
        .filter(|it| it.health == Health::Starting || (it.health == Health::Unready && is_late(&it.instance.id)));
    unregistered
        .map(|it| (Some(it), false))
        .chain(starting.map(|it| (Some(&it.instance), true)))
        .chain(unmade)
        .collect()
}

fn tell_pods(cx: &mut Context, nodes: &[&NewNode], event: impl Fn(Reference) -> Event) {
    let pods = nodes
        .iter()
        .flat_map(|node| &node.pods)
        .filter_map(|key| cx.cluster().pod(key))
        .filter(|pod| pod.node.is_none());
    let events = pods.take(MOST_EVENTS_AN_ORDER).map(|pod| event(Reference::pod(pod))).collect_vec();
    events.into_iter().for_each(|event| cx.outbox.tell(event));
}
