//! A gang's turn in the queue: it starts, preempts, reserves room or waits, always as a whole.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

use super::repair::vacancies;
use super::{Entitlement, Gang, Shortfall};
use crate::cluster::{Cluster, SizedPod};
use crate::deadlines::{Deadlines, after};
use crate::model::Model;
use crate::moves::Origin;
use crate::object::{ObjectKey, Pod, WorkloadKind};
use crate::scheduling::Context;
use crate::scheduling::owners::Owner;
use crate::scheduling::placements::{Placement, lesser_holds};
use crate::scheduling::plugins::Coscheduling;
use crate::scheduling::writes::{Binding, Write};
use crate::scheduling::{Attempt, Outcome, Scheduler, VictimRule};

/// kube-scheduler lets no pod wait longer than this with room in hand.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(15);

/// The gangs that have been tried and have not started.
#[derive(Debug, Default)]
pub(in crate::scheduling) struct Waiting {
    pub(super) gangs: FxHashMap<ObjectKey, Wait>,
    /// When each gang's held room lapses, its back-off ends or its repair is overdue.
    pub(in crate::scheduling) deadlines: Deadlines,
    /// How many pods have been given a seat, by which a gang can tell that it has been overtaken.
    pub(in crate::scheduling) seated: u64,
}

#[derive(Debug, Default)]
pub(super) struct Wait {
    /// When the gang first failed, or last lost its held room.
    since: Timestamp,
    seated_since: u64,
    backs_off_until: Timestamp,
    /// When the gang is requeued whole, if some of it is bound.
    repair_by: Option<Timestamp>,
    /// The pods that stand where room is held for the gang.
    blockers: Vec<Arc<SizedPod>>,
    /// Whether those are being deleted, rather than left to end.
    preempting: bool,
    /// Until when the room is held, and by how much that is extended if a blocker leaves meanwhile.
    held: Option<(Timestamp, SignedDuration)>,
}

impl Wait {
    /// Whether room is held behind pods that have yet to leave.
    fn is_holding(&self, cluster: &Cluster) -> bool {
        self.held.is_some() && self.blockers.iter().any(|pod| still_runs(cluster, pod))
    }

    /// Whether preempting again would delete pods for nothing.
    fn awaits_victims(&self, cluster: &Cluster) -> bool {
        let is_leaving = |victim: &Arc<SizedPod>| cluster.pod(victim.key()).is_some_and(|pod| pod.is_terminating());
        self.preempting && (self.is_holding(cluster) || self.blockers.iter().any(is_leaving))
    }
}

/// Why a gang gets no placements.
enum Refusal {
    NoRoom(Shortfall),
    Owed(Owner),
}

/// The profile's settings, with the PodGroup's own wait.
pub(super) fn terms(model: &Model, gang: &ObjectKey, member: &Pod) -> Option<Coscheduling> {
    let terms = *model.profiles().judge(member).coscheduling()?;
    let own = model.cluster().gangs().group(gang).and_then(|group| group.schedule_timeout);
    Some(Coscheduling { wait: own.unwrap_or(terms.wait).min(LONGEST_WAIT), ..terms })
}

fn still_runs(cluster: &Cluster, pod: &Pod) -> bool {
    cluster.pod(pod.key()).is_some_and(|known| known.meta.uid == pod.meta.uid && cluster.seat(pod.key()).is_some())
}

/// Allows the pods that will end by themselves: all but those that a controller keeps running.
struct WillEnd;

impl VictimRule for WillEnd {
    fn allows(&self, _: &Cluster, pod: &SizedPod) -> bool {
        pod.is_terminating()
            || (!pod.meta.is_mirror() && pod.meta.workload().is_none_or(|(kind, _)| kind == WorkloadKind::Job))
    }
}

impl Scheduler {
    /// Decides for the gang of the pod whose turn it is, and queues an [`Attempt`] for each member concerned.
    pub(in crate::scheduling) fn attempt_gang(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, gang: &Gang) {
        let (now, terms) = (cx.model.cluster().now(), terms(cx.model, &gang.key, pod).unwrap_or_default());
        let fresh = || Wait { since: now, seated_since: self.waiting.seated, ..Wait::default() };
        let mut wait = self.waiting.gangs.remove(&gang.key).unwrap_or_else(fresh);
        if wait.backs_off_until > now && wait.held.is_none() {
            let message = format!("pod group {} is backing off after it found no room.", gang.key);
            self.turn_away(cx, pod, vec![Coscheduling::NAME], &message);
            self.waiting.deadlines.set(&gang.key, wait.backs_off_until);
            self.waiting.gangs.insert(gang.key.clone(), wait);
            return;
        }
        gang.waiting
            .iter()
            .filter(|other| other.key() != pod.key())
            .for_each(|other| self.queue.take(other.key(), now));

        let is_under_way = Self::is_room_on_its_way(cx, gang) || wait.awaits_victims(cx.model.cluster());
        match self.find_placements(cx, gang, if is_under_way { Entitlement::FreeRoom } else { Entitlement::Preemption })
        {
            Ok(placements) if placements.iter().all(|placement| placement.victims.is_empty()) => {
                return self.start(cx, gang, placements);
            }
            Ok(placements) => {
                self.hold_placements(cx, gang, &placements, &mut wait, terms);
                wait.preempting = true;
                self.preempt_for(cx, gang, placements);
            }
            Err(Refusal::Owed(owner)) => {
                self.release_gang(cx, gang);
                wait.held = None;
                self.requeue_if_overdue(cx, gang, &mut wait.repair_by, terms.wait);
                for pod in &gang.waiting {
                    self.give_way(cx, pod, &owner);
                    let outcome = Outcome::Unschedulable(owner.to_string());
                    self.decided.push_back(Attempt { pod: pod.clone(), outcome, scores: None });
                }
            }
            Err(Refusal::NoRoom(shortfall)) => {
                if !is_under_way && !wait.is_holding(cx.model.cluster()) {
                    self.release_gang(cx, gang);
                    wait.held = None;
                    self.requeue_if_overdue(cx, gang, &mut wait.repair_by, terms.wait);
                    self.reserve_if_starved(cx, gang, &mut wait, terms);
                }
                // A driver that asks what happens in the end sets a back-off shorter than any configuration can.
                if self.queue.backoff.max >= SignedDuration::from_secs(1) {
                    wait.backs_off_until = after(now, terms.backoff);
                }
                self.turn_gang_away(cx, gang, &shortfall);
            }
        }
        if let Some(next) = wait.held.map(|(until, _)| until).or(wait.repair_by.filter(|&deadline| deadline > now)) {
            self.waiting.deadlines.set(&gang.key, next);
        }
        self.waiting.gangs.insert(gang.key.clone(), wait);
        self.rank_gang(cx.model, &gang.key);
    }

    /// Extends the holds of gangs whose blockers are leaving, and gives each gang that is due another turn.
    pub(crate) fn review_gangs(&mut self, cx: &mut Context) {
        let (cluster, now) = (cx.model.cluster(), cx.model.cluster().now());
        while let Some(gang) = self.waiting.deadlines.pop_due(now) {
            let Some(wait) = self.waiting.gangs.get_mut(&gang) else { continue };
            if let Some((_, extension)) = wait.held.take_if(|(until, _)| *until <= now) {
                let before = wait.blockers.len();
                wait.blockers.retain(|pod| still_runs(cluster, pod));
                if wait.blockers.len() < before {
                    let until = after(now, extension);
                    wait.held = Some((until, extension));
                    let held = cluster
                        .gangs()
                        .pods(&gang)
                        .filter(|key| matches!(cx.moves.reservations.origin(key), Some(Origin::Gang)));
                    held.collect_vec().iter().for_each(|key| cx.moves.reservations.deadlines.set(key, until));
                } else {
                    (wait.since, wait.seated_since) = (now, self.waiting.seated);
                }
            }
            cluster.gangs().pods(&gang).for_each(|key| self.queue.hurry(&key));
        }
    }

    /// Whether a node is being started for a member, or an earlier leader's victims are still leaving.
    fn is_room_on_its_way(cx: &Context, gang: &Gang) -> bool {
        let cluster = cx.cluster();
        gang.waiting.iter().any(|pod| {
            let held = cx.moves.reservations.origin(pod.key()).zip(cluster.seat(pod.key()));
            held.is_some_and(|(hold, seat)| hold.is_under_way(cluster, seat.node))
        })
    }

    /// Looks in the free room first, then in what is held for lesser pods and what `entitlement` allows.
    fn find_placements(
        &mut self,
        cx: &mut Context,
        gang: &Gang,
        entitlement: Entitlement<'_>,
    ) -> Result<Vec<Placement>, Refusal> {
        let least = gang.waiting.iter().min_by_key(|pod| pod.priority());
        let lesser = least.map(|pod| lesser_holds(cx, pod)).unwrap_or_default();
        let vacancies = vacancies(cx, &gang.key);
        let (placements, displaced) = cx.model.trial(|model| {
            model.unplace_all(&vacancies);
            let (placements, displaced) = match model.placements(gang, Entitlement::FreeRoom) {
                Ok(placements) => (placements, Vec::new()),
                Err(shortfall) if lesser.is_empty() && matches!(entitlement, Entitlement::FreeRoom) => {
                    return Err(Refusal::NoRoom(shortfall));
                }
                Err(shortfall) => {
                    let placements = model.trial(|model| {
                        model.unplace_all(&lesser);
                        model.placements(gang, entitlement).map_err(|_| Refusal::NoRoom(shortfall))
                    })?;
                    model.unplace_all(gang.waiting.iter().map(|pod| pod.key()));
                    let displaced = model.in_the_way(&placements, &lesser);
                    (placements, displaced)
                }
            };
            self.owner_of(model, &placements, &displaced)
                .map_or(Ok((placements, displaced)), |owner| Err(Refusal::Owed(owner)))
        })?;
        self.displace(cx, &[displaced, vacancies].concat());
        Ok(placements)
    }

    fn start(&mut self, cx: &mut Context, gang: &Gang, placements: Vec<Placement>) {
        self.waiting.deadlines.cancel(&gang.key);
        self.release_gang(cx, gang);
        // Members beyond the quorum go one by one.
        let placed: FxHashSet<_> = placements.iter().map(|placement| placement.pod.key()).collect();
        gang.waiting.iter().filter(|pod| !placed.contains(pod.key())).for_each(|pod| self.queue.put_back(pod.key()));
        for Placement { pod, node, .. } in placements {
            let scores = self.keeps_scores.then(|| cx.model.explain(&pod));
            let outcome = self.seat(cx, &pod, node);
            self.decided.push_back(Attempt { pod, outcome, scores });
        }
    }

    fn release_gang(&mut self, cx: &mut Context, gang: &Gang) {
        let held = gang.waiting.iter().filter(|pod| cx.moves.reservations.origin(pod.key()).is_some()).collect_vec();
        held.into_iter().for_each(|pod| self.release(cx, pod.key()));
    }

    fn hold_placements(
        &mut self,
        cx: &mut Context,
        gang: &Gang,
        placements: &[Placement],
        wait: &mut Wait,
        terms: Coscheduling,
    ) {
        self.release_gang(cx, gang);
        let until = after(cx.model.cluster().now(), terms.wait);
        placements.iter().for_each(|placement| {
            cx.moves.reservations.hold(cx.model, &placement.pod, placement.node, Origin::Gang, until)
        });
        wait.blockers = placements.iter().flat_map(|placement| placement.victims.iter().cloned()).collect();
        wait.held = Some((until, terms.wait));
    }

    fn preempt_for(&mut self, cx: &mut Context, gang: &Gang, placements: Vec<Placement>) {
        let message = format!("pod group {} waits for the pods that it preempted to end.", gang.key);
        let mut victims: FxHashMap<_, _> =
            placements.iter().map(|placement| (placement.pod.key(), &placement.victims)).collect();
        for pod in &gang.waiting {
            // Whichever filter the victims break, NodeResourcesFit wakes the gang when one of them leaves.
            self.park_behind(cx, pod, vec!["NodeResourcesFit", Coscheduling::NAME], message.clone());
            let outcome = match victims.remove(pod.key()) {
                Some(victims) => Outcome::Preempting(victims.iter().map(|victim| victim.key().clone()).collect()),
                None => Outcome::Unschedulable(message.clone()),
            };
            self.decided.push_back(Attempt { pod: pod.clone(), outcome, scores: None });
        }
        for Placement { pod, node, victims } in placements.into_iter().filter(|placement| !placement.victims.is_empty())
        {
            let preemptor = Binding::new(&pod, cx.model.cluster().node_name(node));
            cx.outbox.ask(Write::Preempt { preemptor, victims });
        }
    }

    /// Once small jobs have overtaken a gang for long enough, holds the room that they will leave as they end.
    fn reserve_if_starved(&mut self, cx: &mut Context, gang: &Gang, wait: &mut Wait, terms: Coscheduling) {
        let now = cx.model.cluster().now();
        let is_overtaken = self.waiting.seated > wait.seated_since && now >= after(wait.since, terms.reserve_after);
        // A gang under repair is ahead of every other pod already.
        if !is_overtaken || wait.repair_by.is_some() {
            return;
        }
        match cx.model.placements(gang, Entitlement::Rule(&WillEnd)) {
            Ok(placements) => {
                self.hold_placements(cx, gang, &placements, wait, terms);
                wait.preempting = false;
            }
            // The search is costly, so a gang that would not fit even then waits a full period before the next.
            Err(_) => wait.since = now,
        }
    }

    fn turn_gang_away(&mut self, cx: &mut Context, gang: &Gang, shortfall: &Shortfall) {
        let (plugins, message) = (shortfall.plugins(), shortfall.to_string());
        gang.waiting.iter().for_each(|pod| self.turn_away(cx, pod, plugins.clone(), &message));
    }

    fn turn_away(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, plugins: Vec<&'static str>, why: &str) {
        let message = match cx.model.cluster().seat(pod.key()) {
            Some(seat) => {
                format!("{why} Room is held for the pod on node {}.", cx.model.cluster().node_name(seat.node))
            }
            None => why.to_owned(),
        };
        self.park_behind(cx, pod, plugins, message.clone());
        self.decided.push_back(Attempt { pod: pod.clone(), outcome: Outcome::Unschedulable(message), scores: None });
    }
}
