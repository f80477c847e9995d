//! Buying for many gangs at once, while each gets room for its whole quorum or none.

use itertools::Itertools;
use std::sync::Arc;

use super::Unhelped;
use super::market::Market;
use super::seating::{seat, unseated};
use crate::cluster::SizedPod;
use crate::model::Model;
use crate::object::{Name, ObjectKey};

/// A gang that cannot start yet.
pub(super) struct PendingGang {
    key: ObjectKey,
    /// How many more members need a seat before any may start.
    needed: usize,
    pods: Vec<Arc<SizedPod>>,
}

/// What still keeps a gang from starting.
enum Obstacle {
    /// Only this many of its pods have a seat.
    Room(usize),
    MinResource(Name),
}

impl PendingGang {
    /// The gang that these pending members are of; `None` if they need not wait for each other.
    ///
    /// Another scheduler's plugins are unknown, but a PodGroup that its pods name is taken to mean what it says.
    pub(super) fn of(model: &Model, pods: &[Arc<SizedPod>]) -> Option<Self> {
        let (pod, gangs) = (pods.first()?, model.cluster().gangs());
        let key = pod.key().sibling(pod.gang()?.clone());
        let needed = if model.profiles().serves(pod) {
            model.gang(pod)?.needed
        } else {
            gangs.quorum(&key, pod)?.saturating_sub(gangs.tally(&key).assigned()) as usize
        };
        (needed > 0).then(|| Self { key, needed, pods: pods.to_vec() })
    }

    fn obstacle(&self, model: &Model) -> Option<Obstacle> {
        let seated = self.pods.len() - unseated(model, &self.pods).len();
        if seated < self.needed {
            return Some(Obstacle::Room(seated));
        }
        model.cluster().lacking_min_resource(&self.key).map(Obstacle::MinResource)
    }

    /// Seats enough of it to start, or else says why not.
    fn seat_alone(&self, model: &mut Model, market: &mut Market) -> Result<(), Unhelped> {
        let Self { key, needed, pods } = self;
        let outcome = market.all_or_nothing(model, |model, market| {
            seat(model, market, pods);
            match self.obstacle(model) {
                None => Ok(()),
                Some(Obstacle::MinResource(name)) => {
                    Err(format!("the minResources of the gang {key} ask for more {name} than its pods do"))
                }
                Some(Obstacle::Room(seated)) => {
                    let why = market.explain(model, pods).into_iter().map(|unhelped| unhelped.why).join("; ");
                    Err(format!(
                        "the gang {key} needs room for {needed} pods, and there can be room for only {seated}; {why}"
                    ))
                }
            }
        });
        outcome.map_err(|why| Unhelped { pods: pods.iter().map(|pod| pod.key().clone()).collect(), why })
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
    if is_several && seat_all(model, market, gangs, others) {
        served.extend(gangs.iter().flat_map(|gang| gang.pods.iter().cloned()));
        return market.explain(model, &served);
    }
    if gangs.len() > 2 {
        let possible = market.trial(model, |model, market| {
            gangs.iter().filter(|gang| seat_all(model, market, [*gang], &[])).collect_vec()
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
