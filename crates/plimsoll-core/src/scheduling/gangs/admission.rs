//! A gang's turn in the queue: it starts, preempts or waits, always as a whole.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

use super::repair::vacancies;
use crate::cluster::{Cluster, SizedPod};
use crate::deadlines::{Deadlines, after};
use crate::model::gang::{Means, Shortfall};
use crate::model::{Model, Placement};
use crate::moves::{Origin, placeholder_key};
use crate::object::{ObjectKey, Pod};
use crate::scheduling::Context;
use crate::scheduling::owners::Owner;
use crate::scheduling::plugins::{Coscheduling, GangScheduling};
use crate::scheduling::writes::{Binding, Write};
use crate::scheduling::{Attempt, Gang, Outcome, Scheduler};

/// kube-scheduler lets no pod wait longer than this with room in hand.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(15);

/// The gangs that have been tried and have not started.
#[derive(Debug, Default)]
pub(in crate::scheduling) struct Waiting {
    pub(super) gangs: FxHashMap<ObjectKey, Wait>,
    /// When each gang's held room lapses, its back-off ends or its repair is overdue.
    pub(in crate::scheduling) deadlines: Deadlines,
}

#[derive(Debug, Default)]
pub(super) struct Wait {
    backs_off_until: Timestamp,
    /// When the gang is requeued whole, if some of it is bound.
    repair_by: Option<Timestamp>,
    /// The pods that are being deleted where room is held for the gang.
    blockers: Vec<Arc<SizedPod>>,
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
        self.is_holding(cluster) || self.blockers.iter().any(is_leaving)
    }
}

/// Why a gang gets no placements.
enum Refusal {
    NoRoom(Shortfall),
    Owed(Owner),
}

/// The profile's settings, with the PodGroup's own wait.
pub(super) fn terms(model: &Model, gang: &ObjectKey, member: &Pod) -> Option<Coscheduling> {
    let terms = model.profiles().judge(member).gang_settings(member)?;
    let own = model.cluster().gangs().group(gang).and_then(|group| group.schedule_timeout);
    Some(Coscheduling { wait: own.unwrap_or(terms.wait).min(LONGEST_WAIT), ..terms })
}

fn still_runs(cluster: &Cluster, pod: &Pod) -> bool {
    cluster.pod(pod.key()).is_some_and(|known| known.meta.uid == pod.meta.uid && cluster.seat(pod.key()).is_some())
}

/// The plugin that wakes this member when its gang's objects change.
fn gang_plugin(member: &Pod) -> &'static str {
    if member.spec.membership.is_some() { GangScheduling::NAME } else { Coscheduling::NAME }
}

impl Scheduler {
    /// Decides for the gang of the pod whose turn it is, and queues an [`Attempt`] for each member concerned.
    pub(in crate::scheduling) fn attempt_gang(&mut self, cx: &mut Context, pod: &Arc<SizedPod>, gang: &Gang) {
        let (now, terms) = (cx.model.cluster().now(), terms(cx.model, &gang.key, pod).unwrap_or_default());
        let mut wait = self.waiting.gangs.remove(&gang.key).unwrap_or_default();
        if wait.backs_off_until > now && wait.held.is_none() {
            let message = format!("pod group {} is backing off after it found no room.", gang.key);
            self.turn_away(cx, pod, vec![gang_plugin(pod)], &message);
            self.waiting.deadlines.set(&gang.key, wait.backs_off_until);
            self.waiting.gangs.insert(gang.key.clone(), wait);
            return;
        }
        gang.waiting
            .iter()
            .filter(|other| other.key() != pod.key())
            .for_each(|other| self.queue.take(other.key(), now));

        let is_under_way = Self::is_room_on_its_way(cx, gang) || wait.awaits_victims(cx.model.cluster());
        match self.find_placements(cx, gang, if is_under_way { Means::FreeRoom } else { Means::Preemption }) {
            Ok(placements) if placements.iter().all(|placement| placement.victims.is_empty()) => {
                return self.start(cx, gang, placements);
            }
            Ok(placements) => {
                self.hold_placements(cx, gang, &placements, &mut wait, terms);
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
                if !is_under_way {
                    wait.held = None;
                    let held = gang.waiting.iter().filter(|pod| !cx.cluster().is_earmarked(pod.key())).collect_vec();
                    held.into_iter().for_each(|pod| self.release(cx, pod.key()));
                    self.requeue_if_overdue(cx, gang, &mut wait.repair_by, terms.wait);
                    // A gang under repair is ahead of every other pod already.
                    if wait.repair_by.is_none() {
                        self.earmark(cx, gang);
                    }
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

    /// Looks in the free room first, then in what is held for lesser pods and what `means` allows.
    fn find_placements(&mut self, cx: &mut Context, gang: &Gang, means: Means<'_>) -> Result<Vec<Placement>, Refusal> {
        let least = gang.waiting.iter().min_by_key(|pod| pod.priority());
        let lesser = least.map(|pod| self.lesser_holds(cx, pod)).unwrap_or_default();
        let vacancies = vacancies(cx, &gang.key);
        let (placements, displaced) = cx.model.trial(|model| {
            model.unplace_all(&vacancies);
            let (placements, displaced) = match model.placements(gang, Means::FreeRoom) {
                Ok(placements) => (placements, Vec::new()),
                Err(shortfall) if lesser.is_empty() && matches!(means, Means::FreeRoom) => {
                    return Err(Refusal::NoRoom(shortfall));
                }
                Err(shortfall) => {
                    let placements = model.trial(|model| {
                        model.unplace_all(&lesser);
                        model.placements(gang, means).map_err(|_| Refusal::NoRoom(shortfall))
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
        for Placement { pod, node, expected_pods, .. } in placements {
            cx.moves.reservations.hold(cx.model, pod, *node, Origin::Gang, until);
            for (expected_pod, node) in expected_pods {
                let placeholder = SizedPod::placeholder(placeholder_key(expected_pod.key()), expected_pod);
                cx.moves.reservations.hold(cx.model, &placeholder, *node, Origin::Vacancy(gang.key.clone()), until);
            }
        }
        wait.blockers = placements.iter().flat_map(|placement| placement.victims.iter().cloned()).collect();
        wait.held = Some((until, terms.wait));
    }

    fn preempt_for(&mut self, cx: &mut Context, gang: &Gang, placements: Vec<Placement>) {
        let message = format!("pod group {} waits for the pods that it preempted to end.", gang.key);
        let mut victims: FxHashMap<_, _> =
            placements.iter().map(|placement| (placement.pod.key(), &placement.victims)).collect();
        for pod in &gang.waiting {
            // Whichever filter the victims break, NodeResourcesFit wakes the gang when one of them leaves.
            self.park_behind(cx, pod, vec!["NodeResourcesFit", gang_plugin(pod)], message.clone());
            let outcome = match victims.remove(pod.key()) {
                Some(victims) => Outcome::Preempting(victims.iter().map(|victim| victim.key().clone()).collect()),
                None => Outcome::Unschedulable(message.clone()),
            };
            self.decided.push_back(Attempt { pod: pod.clone(), outcome, scores: None });
        }
        for Placement { pod, node, victims, .. } in
            placements.into_iter().filter(|placement| !placement.victims.is_empty())
        {
            let preemptor = Binding::new(&pod, cx.model.cluster().node_name(node));
            cx.outbox.ask(Write::Preempt { preemptor, victims });
        }
    }

    fn turn_gang_away(&mut self, cx: &mut Context, gang: &Gang, shortfall: &Shortfall) {
        let (mut plugins, message) = (shortfall.plugins(), shortfall.to_string());
        plugins.extend(gang.waiting.first().map(|pod| gang_plugin(pod)).filter(|own| !plugins.contains(own)));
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
