//! Buying for many gangs at once, while each gets room for its whole quorum or none.

use itertools::Itertools;
use std::sync::Arc;

use super::Unhelped;
use super::closeness::{has_mixed_models, seat_close};
use super::market::Market;
use super::seating::{seat, unseated};
use crate::cluster::SizedPod;
use crate::model::Model;
use crate::model::gang::{Gang, Means};
use crate::object::{Locality, Name};

/// A gang that cannot start yet.
pub(super) struct PendingGang {
    gang: Gang,
    pods: Vec<Arc<SizedPod>>,
}

/// What still keeps a gang from starting.
enum Obstacle {
    Flaw(String),
    /// Only this many of its pods have a seat.
    Room(usize),
    MixedModels,
    MinResource(Name),
}

impl PendingGang {
    /// The gang that these pending members are of; `None` if they need not wait for each other.
    ///
    /// Another scheduler's plugins are unknown, but a PodGroup that its pods name is taken to mean what it says.
    pub(super) fn of(model: &Model, pods: &[Arc<SizedPod>]) -> Option<Self> {
        let (pod, cluster) = (pods.first()?, model.cluster());
        let mut gang = if model.profiles().serves(pod) { model.gang(pod)? } else { model.gang_as_stated(pod)? };
        // A new node raises no ceiling. The filters say so for Plimsoll's own pods, one by one.
        let whole = SizedPod::together(gang.first_members()).filter(|_| !model.profiles().serves(pod));
        let whole = whole
            .filter(|whole| whole.spec.membership.is_some() && cluster.queue_of(whole).is_none_or(|it| !it.is_quota()));
        gang.flaw =
            gang.flaw.or_else(|| whole.and_then(|it| cluster.queue_refusal(&it, it.charges())).map(|(why, _)| why));
        Some(Self { gang, pods: pods.to_vec() })
    }

    /// A gang that needs all of these pods, which need not exist.
    pub(super) fn of_all(gang: Gang) -> Self {
        Self { pods: gang.waiting.clone(), gang }
    }

    /// Whether it asks for a domain, which a purchase together with other pods would pick by chance.
    fn is_close(&self) -> bool {
        self.gang.whole.locality != Locality::default() || !self.gang.pieces.is_empty()
    }

    fn obstacle(&self, model: &Model) -> Option<Obstacle> {
        let Gang { key, needed, waiting, required, eligible, flaw, has_started, .. } = &self.gang;
        let has_seat = |pod: &&Arc<SizedPod>| model.cluster().seat(pod.key()).is_some();
        let seated = waiting[..*eligible].iter().filter(has_seat).count();
        match flaw {
            Some(flaw) => Some(Obstacle::Flaw(flaw.clone())),
            None if seated < *needed || !unseated(model, &waiting[..*required]).is_empty() => {
                Some(Obstacle::Room(seated))
            }
            None if has_mixed_models(model.cluster(), &self.pods) => Some(Obstacle::MixedModels),
            None => model.cluster().lacking_min_resource(key).filter(|_| !has_started).map(Obstacle::MinResource),
        }
    }

    /// Seats enough of it to start, or else says why not.
    pub(super) fn seat_alone(&self, model: &mut Model, market: &mut Market) -> Result<(), Unhelped> {
        let Self { gang: gang @ Gang { key, needed, .. }, pods } = self;
        let outcome = market.all_or_nothing(model, |model, market| {
            // The scheduler tries every domain that exists, where a purchase would try only those that can grow.
            match self.is_close().then(|| model.placements(gang, Means::FreeRoom).ok()).flatten() {
                Some(placements) => placements.iter().for_each(|placement| model.take(placement)),
                None if gang.flaw.is_none() => seat_close(model, market, gang),
                None => {}
            }
            match self.obstacle(model) {
                None => Ok(()),
                Some(Obstacle::Flaw(flaw)) => Err(format!("the gang {key} cannot start: {flaw}")),
                Some(Obstacle::MixedModels) => Err(format!("the gang {key} would have more than one model of device")),
                Some(Obstacle::MinResource(name)) => self.seat_stand_ins(model, market).map_err(|why| {
                    format!("the minResources of the gang {key} ask for more {name} than there can be; {why}")
                }),
                Some(Obstacle::Room(seated)) => {
                    let why = market.explain(model, pods).into_iter().map(|unhelped| unhelped.why).join("; ");
                    let place = if gang.whole.locality.required.is_some() { " in one domain" } else { "" };
                    Err(format!(
                        "the gang {key} needs room for {needed} pods{place}, and there can be room for only {seated}; {why}"
                    ))
                }
            }
        });
        outcome.map_err(|why| Unhelped { pods: pods.iter().map(|pod| pod.key().clone()).collect(), why })
    }

    /// Finds room for the pods that the gang will make once it runs, as a Spark driver does.
    fn seat_stand_ins(&self, model: &mut Model, market: &mut Market) -> Result<(), String> {
        let (cluster, key) = (model.cluster(), &self.gang.key);
        let seated = cluster.members_of(key).filter(|pod| cluster.seat(pod.key()).is_some()).cloned().collect_vec();
        let pods = cluster.expected_pods(key, &seated, false);
        seat_close(model, market, &Gang::of_all(key.clone(), pods.clone()));
        match market.explain(model, &pods).into_iter().next() {
            Some(unhelped) => Err(unhelped.why),
            None if pods.is_empty() => Err("no pod would use it".into()),
            None => Ok(()),
        }
    }
}

/// Seats gangs and other pods of one priority. Where there is not room for all, the gangs go first, in their order.
pub(super) fn serve(
    model: &mut Model,
    market: &mut Market,
    gangs: &[PendingGang],
    others: &[Arc<SizedPod>],
) -> Vec<Unhelped> {
    let (mut served, mut unhelped) = (others.to_vec(), Vec::new());
    let is_several = gangs.len() + usize::from(!others.is_empty()) > 1;
    if is_several && !gangs.iter().any(PendingGang::is_close) && seat_all(model, market, gangs, others) {
        served.extend(gangs.iter().flat_map(|gang| gang.pods.iter().cloned()));
        return market.explain(model, &served);
    }
    let loose = gangs.iter().filter(|gang| !gang.is_close()).collect_vec();
    if loose.len() > 2 {
        let possible = market.trial(model, |model, market| {
            loose.into_iter().filter(|gang| seat_all(model, market, [*gang], &[])).collect_vec()
        });
        seat_all(model, market, possible, &[]);
    }
    for gang in gangs {
        match gang.obstacle(model).map_or(Ok(()), |_| gang.seat_alone(model, market)) {
            Ok(()) => served.extend(gang.pods.iter().cloned()),
            Err(refusal) => unhelped.push(refusal),
        }
    }
    seat(model, market, others);
    unhelped.extend(market.explain(model, &served));
    unhelped
}

/// Makes one purchase for all these pods, unless it would leave any of the gangs unable to start.
fn seat_all<'a>(
    model: &mut Model,
    market: &mut Market,
    gangs: impl IntoIterator<Item = &'a PendingGang>,
    others: &[Arc<SizedPod>],
) -> bool {
    let gangs = gangs.into_iter().collect_vec();
    let pods = gangs.iter().flat_map(|gang| &gang.pods).chain(others).cloned().collect_vec();
    let outcome = market.all_or_nothing(model, |model, market| {
        seat(model, market, &pods);
        gangs.iter().find_map(|gang| gang.obstacle(model)).map_or(Ok(()), Err)
    });
    outcome.is_ok()
}
