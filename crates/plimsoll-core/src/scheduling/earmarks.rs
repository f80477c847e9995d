//! No starvation: room is earmarked for a gang that has been overtaken, behind the pods that will leave it as they end.
//!
//! An earmark has no deadline, but is checked at each of its gang's turns. It stays on its node unless another comes free,
//! so the pods in the way only ever get fewer. Others use the room meanwhile only if they will be gone in time.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, sync::Arc};

use super::run_times::RunTimes;
use super::{Context, Gang, Scheduler, VictimRule};
use crate::cluster::{Cluster, NodeId, NodeSet, SizedPod, Tenure};
use crate::deadlines::after;
use crate::event::{Event, Reference};
use crate::model::gang::Means;
use crate::model::{Model, Placement};
use crate::moves::Origin;
use crate::object::{ObjectKey, Pod, WorkloadKind};

/// Earmarks leave nodes idle, so beyond the first they are made for at most this many gangs, on one node in so many.
const MOST_HOLDERS: usize = 32;
const ONE_NODE_IN: usize = 2;
/// A lone pod with several devices finds room far more easily than a gang, so it waits this many times as long: a day.
const LONE_PATIENCE: i32 = 288;

/// The search is costly, so it is repeated only this often unless a node comes free.
const BETWEEN_SEARCHES: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, Default)]
pub(super) struct Earmarks {
    holders: Vec<Holder>,
    /// When the youngest pod to have got a node was created: of all pods, and of those with devices.
    youngest: [Option<Timestamp>; 2],
    /// For the gangs that would not fit even once the others had ended.
    next_search: FxHashMap<ObjectKey, Timestamp>,
    pub(super) run_times: RunTimes,
}

/// A gang, or a lone pod, that has earmarks.
#[derive(Debug)]
struct Holder {
    key: ObjectKey,
    rank: Rank,
    members: Vec<ObjectKey>,
    /// Its members as one preemptor.
    whole: SizedPod,
    since: Timestamp,
    /// When its earmarks were last searched for.
    checked: Timestamp,
    /// It cannot start on these nodes before this time, as far as is known.
    starts_after: Timestamp,
}

/// Sorts the most senior first: by priority, and then by when its patience ran out.
type Rank = (Reverse<i32>, Timestamp, ObjectKey);

/// Allows the pods that will end by themselves, and those that the gang will preempt once the others have.
struct WillLeave<'a> {
    run_times: &'a RunTimes,
    preemptible: Vec<Box<dyn VictimRule>>,
}

fn will_end(pod: &Pod) -> bool {
    pod.is_terminating()
        || (!pod.meta.is_mirror() && pod.meta.workload().is_none_or(|(kind, _)| kind == WorkloadKind::Job))
}

fn may_preempt(rules: &[Box<dyn VictimRule>], cluster: &Cluster, pod: &SizedPod) -> bool {
    let applying = rules.iter().take_while_inclusive(|rule| !rule.is_final());
    applying
        .into_iter()
        .any(|rule| rule.allows(cluster, pod) || rule.last_resort().is_some_and(|it| it.allows(cluster, pod)))
}

/// The rules by which these members would preempt. They must have no seats.
fn victim_rules(model: &Model, whole: &SizedPod) -> Vec<Box<dyn VictimRule>> {
    if whole.spec.never_preempts {
        Vec::new()
    } else {
        model.profiles().judge(whole).victim_rules(model.cluster(), whole)
    }
}

impl VictimRule for WillLeave<'_> {
    fn allows(&self, cluster: &Cluster, pod: &SizedPod) -> bool {
        will_end(pod) || may_preempt(&self.preemptible, cluster, pod)
    }

    /// The more pods there are, the likelier it is that one runs for far longer than expected.
    fn time_to_end(&self, cluster: &Cluster, pods: &[Arc<SizedPod>]) -> Option<SignedDuration> {
        let times =
            pods.iter().filter(|pod| !pod.is_terminating()).map(|pod| self.run_times.likely_remaining(cluster, pod));
        let (longest, total) =
            times.fold((0, 0), |(longest, total), it| (it.as_secs().max(longest), total + it.as_secs()));
        Some(SignedDuration::from_secs(longest + (total - longest) / 4))
    }
}

impl Earmarks {
    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    /// Notes that a pod has a node.
    pub(super) fn see_seated(&mut self, pod: &SizedPod, now: Timestamp) {
        let created = pod.meta.created.or(pod.status.started).or(pod.node.is_none().then_some(now));
        let counted = if pod.devices() > 0 { 2 } else { 1 };
        self.youngest[..counted].iter_mut().for_each(|youngest| *youngest = created.max(*youngest));
    }

    /// When the patience of an earmarked pod's gang ran out.
    pub(super) fn starved_since(&self, cluster: &Cluster, pod: &Pod) -> Option<Timestamp> {
        let key = cluster.is_earmarked(pod.key()).then(|| cluster.gang_of(pod).unwrap_or_else(|| pod.key().clone()))?;
        self.holders.iter().find(|holder| holder.key == key).map(|holder| holder.rank.1)
    }

    /// The earmarked pods of other gangs, the least senior first, each with whether it is a junior whose room has
    /// come free for this pod.
    pub(super) fn of_others<'a>(
        &'a self,
        cluster: &'a Cluster,
        pod: &'a SizedPod,
    ) -> impl Iterator<Item = (&'a ObjectKey, bool)> {
        let key = cluster.gang_of(pod).unwrap_or_else(|| pod.key().clone());
        let own = self.holders.iter().find(|holder| holder.key == key).map(|holder| &holder.rank);
        let others = self.holders.iter().rev().filter(move |holder| holder.key != key);
        let is_free = |key| cluster.seat(key).is_some_and(|seat| fits_beside_running(cluster, pod, seat.node));
        others.flat_map(move |it| {
            it.members.iter().map(move |key| (key, own.is_some_and(|own| *own < it.rank) && is_free(key)))
        })
    }
}

impl Scheduler {
    /// For a gang that has just found no room: makes, moves or gives up its earmarks.
    pub(super) fn earmark(&mut self, cx: &mut Context, gang: &Gang) {
        let is_marked = |key: &ObjectKey| matches!(cx.moves.reservations.origin(key), Some(Origin::Earmark));
        self.earmarks.holders.retain(|holder| holder.members.iter().any(is_marked));
        let marked = gang.waiting.iter().map(|pod| pod.key()).filter(|key| is_marked(key)).cloned().collect_vec();
        if self.has_nothing_to_gain(cx, gang, marked.len()) {
            return;
        }
        let found = self.rank_if_starved(cx, gang, !marked.is_empty());
        let found = found.and_then(|rank| Some((self.find_earmarks(cx, gang, &rank)?, rank)));
        let known = self.earmarks.holders.extract_if(.., |holder| holder.key == gang.key).next();
        let Some((((placements, displaced), rank), whole)) = found.zip(SizedPod::together(gang.first_members())) else {
            return marked.iter().for_each(|key| self.release(cx, key));
        };

        let (now, since) = (cx.time(), known.as_ref().map_or(cx.time(), |holder| holder.since));
        // Only the pods that were there first count, or each that overran would let in another.
        let blockers = placements.iter().flat_map(|placement| &placement.victims);
        let blockers = blockers.filter(|pod| pod.status.started.or(pod.status.bound).is_some_and(|it| it <= since));
        let ends = blockers
            .filter(|pod| will_end(pod))
            .filter_map(|it| self.earmarks.run_times.remaining(cx.cluster(), it, 0.25));
        let starts_after = after(now, ends.max().unwrap_or_default());

        // Releasing room wakes pods, this gang among them, so room that stays where it is must not be touched.
        let nodes: FxHashMap<_, _> = placements.iter().map(|placement| (placement.pod.key(), placement.node)).collect();
        let has_moved = |key: &&ObjectKey| cx.cluster().seat(key).map(|seat| &seat.node) != nodes.get(key);
        marked.iter().filter(has_moved).collect_vec().into_iter().for_each(|key| self.release(cx, key));
        self.displace(cx, &displaced);
        for Placement { pod, node, .. } in &placements {
            if cx.cluster().seat(pod.key()).is_none() {
                cx.moves.reservations.hold(cx.model, pod, *node, Origin::Earmark, None);
            }
        }
        if known.is_none() {
            self.announce(cx, gang, &placements);
        }
        let members = placements.iter().map(|placement| placement.pod.key().clone()).collect();
        self.earmarks.holders.push(Holder {
            key: gang.key.clone(),
            rank,
            members,
            whole,
            since,
            checked: now,
            starts_after,
        });
        self.earmarks.holders.sort_by(|a, b| a.rank.cmp(&b.rank));
    }

    /// Whether the gang has all its earmarks, checked them lately, and sees no free node to move one to.
    fn has_nothing_to_gain(&self, cx: &mut Context, gang: &Gang, marked: usize) -> bool {
        let own = self.earmarks.holders.iter().find(|holder| holder.key == gang.key);
        let is_fresh = own.is_some_and(|own| cx.time() < after(own.checked, BETWEEN_SEARCHES));
        let Some(pod) = gang.waiting.first().filter(|_| is_fresh && marked == gang.needed && gang.flaw.is_none())
        else {
            return false;
        };
        !self.earmarks.of_others(cx.cluster(), pod).any(|(_, is_free)| is_free)
            && cx.model.trial(|model| {
                let own = model.cluster_mut().unplace(pod.key()).map(|seat| seat.node);
                let others = model.cluster().node_set().without(&own.into_iter().collect());
                model.feasible(pod, &others).is_empty()
            })
    }

    fn rank_if_starved(&self, cx: &Context, gang: &Gang, has_earmarks: bool) -> Option<Rank> {
        let (members, first) = (gang.first_members(), gang.waiting.first()?);
        let profile = cx.model.profiles().judge(first);
        let patience = match cx.cluster().gang_of_several(first) {
            Some(_) => profile.gang_settings(first)?.reserve_after,
            None if first.devices() > 1 => profile.coscheduling()?.reserve_after.saturating_mul(LONE_PATIENCE),
            None => return None,
        };
        let since = members.iter().filter_map(|pod| pod.meta.created.or_else(|| self.queue.queued(pod.key()))).max()?;
        let wants_devices = members.iter().any(|pod| pod.devices() > 0);
        let is_overtaken = self.earmarks.youngest[usize::from(wants_devices)] > Some(since);
        let is_due = self.earmarks.next_search.get(&gang.key).is_none_or(|&next| next <= cx.time());
        let due = after(since, patience);
        let priority = members.iter().map(|pod| pod.priority()).min()?;
        (gang.flaw.is_none() && !gang.has_started && (has_earmarks || (is_overtaken && is_due && due <= cx.time())))
            .then(|| (Reverse(priority), due, gang.key.clone()))
    }

    /// Where the gang will go, and the earmarks of its juniors that are in the way.
    fn find_earmarks(
        &mut self,
        cx: &mut Context,
        gang: &Gang,
        rank: &Rank,
    ) -> Option<(Vec<Placement>, Vec<ObjectKey>)> {
        let (now, cluster) = (cx.time(), cx.cluster());
        let seniors =
            self.earmarks.holders.iter().filter(|holder| holder.rank < *rank && holder.key != gang.key).collect_vec();
        let taken: NodeSet =
            seniors.iter().flat_map(|it| &it.members).filter_map(|key| Some(cluster.seat(key)?.node)).collect();
        let most = if seniors.is_empty() { usize::MAX } else { cluster.node_set().len() / ONE_NODE_IN };
        if seniors.len() >= MOST_HOLDERS || taken.len() >= most {
            return None;
        }
        let juniors = self.earmarks.holders.iter().rev().filter(|holder| holder.rank > *rank && holder.key != gang.key);
        let is_marked = |key: &&ObjectKey| matches!(cx.moves.reservations.origin(key), Some(Origin::Earmark));
        let juniors = juniors.flat_map(|holder| &holder.members).filter(is_marked).cloned().collect_vec();
        let (whole, own) = (SizedPod::together(gang.first_members())?, gang.waiting.iter().map(|pod| pod.key()));
        let preemptible = cx.model.trial(|model| {
            model.unplace_all(own.clone());
            victim_rules(model, &whole)
        });
        let rule = WillLeave { run_times: &self.earmarks.run_times, preemptible };
        let found = cx.model.trial(|model| {
            model.unplace_all(&juniors);
            model.placements(gang, Means::Rule(&rule)).ok()
        });
        let is_modest = |all: &Vec<Placement>| taken.len() + all.iter().map(|it| it.node).unique().count() <= most;
        let Some(placements) = found.filter(|all| all.iter().any(|it| !it.victims.is_empty()) && is_modest(all)) else {
            self.earmarks.next_search.retain(|_, next| *next > now);
            self.earmarks.next_search.insert(gang.key.clone(), after(now, BETWEEN_SEARCHES));
            return None;
        };
        let displaced = cx.model.trial(|model| {
            model.unplace_all(own);
            model.in_the_way(&placements, &juniors)
        });
        Some((placements, displaced))
    }

    fn announce(&self, cx: &mut Context, gang: &Gang, placements: &[Placement]) {
        let blockers = placements.iter().map(|placement| placement.victims.len()).sum::<usize>();
        let mut note = format!("{} was overtaken, so room is held for it behind {blockers} running pod(s)", gang.key);
        if let Some(clearance) = super::clearance::find(cx.model, cx.moves, gang) {
            note = format!("{note}; {clearance}");
        }
        let first = &placements[0].pod;
        cx.outbox.tell(Event::normal(Reference::pod(first), "RoomHeld", "Scheduling", note).by_scheduler_of(first));
    }

    /// A node in earmarked room for a pod that will not delay the gang: it will end in time, or can be preempted.
    pub(super) fn backfill(&self, cx: &mut Context, pod: &Arc<SizedPod>) -> Option<NodeId> {
        let cluster = cx.cluster();
        let is_marked = |key: &&ObjectKey| matches!(cx.moves.reservations.origin(key), Some(Origin::Earmark));
        let has_room = |holder: &&Holder| {
            let mut nodes = holder.members.iter().filter_map(|key| Some(cluster.seat(key)?.node)).dedup();
            holder.key != *pod.key() && nodes.any(|node| fits_beside_running(cluster, pod, node))
        };
        let roomy = self.earmarks.holders.iter().filter(has_room).collect_vec();
        if roomy.is_empty() {
            return None;
        }
        let end = self.earmarks.run_times.longest(cluster, pod).map(|time| after(cluster.now(), time));
        // A DaemonSet's pod has no other node to go to.
        let (in_time, late): (Vec<_>, Vec<_>) =
            roomy.into_iter().partition(|it| pod.is_daemon() || end.is_some_and(|end| end <= it.starts_after));
        let queue = |pod: &Pod| cluster.queue_of(pod).map(|queue| &queue.key);
        let is_rival = |it: &&Holder| pod.priority() < it.whole.priority() || queue(pod) != queue(&it.whole);
        let members = |holder: &Holder| holder.members.iter().filter(is_marked).cloned().collect_vec();
        let late = late.into_iter().filter(is_rival).map(|holder| (holder, members(holder))).collect_vec();
        let open = in_time.into_iter().flat_map(members).collect_vec();
        cx.model.trial(|model| {
            model.unplace_all(&open);
            let node = (!open.is_empty()).then(|| model.choose(pod)).flatten();
            node.or_else(|| {
                late.iter().find_map(|(holder, members)| {
                    model.trial(|model| {
                        model.unplace_all(members);
                        let node = model.choose(pod)?;
                        model.place(pod, node, Tenure::Assumed);
                        may_preempt(&victim_rules(model, &holder.whole), model.cluster(), pod).then_some(node)
                    })
                })
            })
        })
    }
}

/// Whether a node would have the resources for a pod, were it not for its earmarks.
fn fits_beside_running(cluster: &Cluster, pod: &SizedPod, node: NodeId) -> bool {
    let marked =
        cluster.pods_on(node).iter().filter(|it| it.node.is_none() && cluster.is_earmarked(it.key())).collect_vec();
    pod.requests().iter().all(|(resource, amount)| {
        let idle = marked
            .iter()
            .fold(cluster.column(resource).free(node), |free, it| free.saturating_add(it.requests().get(resource)));
        amount <= idle
    })
}
