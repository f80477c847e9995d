//! A depth-first search over combinations of devices.
//!
//! Two things keep it short. A request is given up as soon as too few of its candidates are left, and of devices that
//! no request or constraint can tell apart only one is tried in each place.

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Candidate, Offer, Refusal, Stock};
use crate::devices::order::{Alternative, Order};
use crate::object::{Attribute, ResourceClaim};
use crate::quantity::Quantity;

/// A device that has been chosen.
#[derive(Clone, Copy)]
pub(super) struct Pick<'a> {
    pub request: usize,
    pub alternative: usize,
    pub wanted: &'a Alternative<'a>,
    pub candidate: &'a Candidate,
}

pub(super) struct Search<'a> {
    order: &'a Order<'a>,
    stock: &'a Stock<'a>,
    picks: Vec<Pick<'a>>,
    steps_left: u32,
}

impl<'a> Search<'a> {
    pub(super) fn run(order: &'a Order<'a>, stock: &'a Stock<'a>, steps: u32) -> Result<Vec<Pick<'a>>, Refusal> {
        let mut search = Self { order, stock, picks: Vec::new(), steps_left: steps };
        // Otherwise a last request that can never be met would be found out once for each way to meet the others.
        let is_possible = |(alternatives, candidates): (&Vec<_>, &SmallVec<[Vec<_>; 1]>)| {
            let mut both = alternatives.iter().zip(candidates);
            both.any(|(wanted, candidates)| search.has_enough(wanted, candidates, count(wanted, candidates)))
        };
        let is_met = order.requests.iter().zip(&stock.candidates).all(is_possible) && search.meet_from(0)?;
        if is_met { Ok(search.picks) } else { Err(Refusal::NoSolution) }
    }

    /// Whether this request and all after it can be met. If so, the picks are left in place.
    fn meet_from(&mut self, request: usize) -> Result<bool, Refusal> {
        let Some(alternatives) = self.order.requests.get(request) else { return Ok(true) };
        for (alternative, wanted) in alternatives.iter().enumerate() {
            let candidates = &self.stock.candidates[request][alternative];
            let held = self.picks.iter().filter(|pick| pick.wanted.claim == wanted.claim).count();
            let needed = count(wanted, candidates);
            if needed <= ResourceClaim::MOST_DEVICES - held && self.choose(request, alternative, candidates, needed)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Chooses `needed` more of these candidates, and goes on to the next request.
    fn choose(
        &mut self,
        request: usize,
        alternative: usize,
        candidates: &'a [Candidate],
        needed: usize,
    ) -> Result<bool, Refusal> {
        if needed == 0 {
            return self.meet_from(request + 1);
        }
        let wanted = &self.order.requests[request][alternative];
        let mut failed = SmallVec::<[usize; 8]>::new();
        for (position, candidate) in candidates.iter().enumerate() {
            if !self.allows(wanted, candidate) || failed.iter().any(|&other| self.are_alike(other, candidate.offer)) {
                continue;
            }
            if !self.has_enough(wanted, &candidates[position..], needed) {
                break;
            }
            self.steps_left = self.steps_left.checked_sub(1).ok_or(Refusal::TooHard)?;
            self.picks.push(Pick { request, alternative, wanted, candidate });
            if self.choose(request, alternative, &candidates[position + 1..], needed - 1)? {
                return Ok(true);
            }
            self.picks.pop();
            failed.push(candidate.offer);
        }
        Ok(false)
    }

    /// False if `needed` of these certainly cannot be had.
    fn has_enough(&self, wanted: &Alternative, candidates: &[Candidate], needed: usize) -> bool {
        let open = || candidates.iter().filter(|candidate| self.allows(wanted, candidate));
        let has_values = |&constraint: &usize| {
            let values = open().map(|candidate| self.stock.offers[candidate.offer].values[constraint]);
            !self.order.constraints[constraint].distinct || values.unique().nth(needed - 1).is_some()
        };
        open().nth(needed - 1).is_some() && wanted.constraints.iter().all(has_values)
    }

    /// Whether a candidate can be added to the picks.
    fn allows(&self, wanted: &Alternative, candidate: &Candidate) -> bool {
        let offer = &self.stock.offers[candidate.offer];
        let meets = |&constraint: &usize| offer.values[constraint].is_some_and(|value| self.meets(constraint, value));
        let is_in_claim = |pick: &Pick| pick.candidate.offer == candidate.offer && pick.wanted.claim == wanted.claim;
        candidate.is_tolerated
            && wanted.constraints.iter().all(meets)
            && (offer.device.shareable || !self.picks.iter().any(is_in_claim))
            && (wanted.request.admin_access || self.has_room(offer, candidate))
    }

    fn meets(&self, constraint: usize, value: &Attribute) -> bool {
        let covered = self.picks.iter().filter(|pick| pick.wanted.constraints.contains(&constraint));
        let mut others = covered.map(|pick| self.stock.offers[pick.candidate.offer].values[constraint]);
        others.all(|other| (other == Some(value)) != self.order.constraints[constraint].distinct)
    }

    fn has_room(&self, offer: &Offer, candidate: &Candidate) -> bool {
        let Some(left) = &offer.left else { return false };
        let occupying = || self.picks.iter().filter(|pick| !pick.wanted.request.admin_access).map(|it| it.candidate);
        let fellows = || occupying().filter(|other| other.offer == candidate.offer);
        let has_capacity = |(index, takes): (usize, &Quantity)| {
            fellows().fold(*takes, |sum, other| sum + other.takes[index]) <= left[index]
        };
        // A device draws on its counters once, however many share it.
        let has_counter = |&(counter, amount): &(usize, Quantity)| {
            let others = occupying().map(|it| it.offer).sorted_unstable().dedup().map(|it| &self.stock.offers[it]);
            let draws = others.filter(|it| !it.is_in_use).flat_map(|it| &it.draws).filter(|draw| draw.0 == counter);
            draws.fold(amount, |sum, draw| sum + draw.1) <= self.stock.counters[counter].1
        };
        let is_picked = fellows().next().is_some();
        (offer.device.shareable || !is_picked)
            && candidate.takes.iter().enumerate().all(has_capacity)
            && (offer.is_in_use || is_picked || offer.draws.iter().all(has_counter))
    }

    /// Whether swapping two offers would turn any solution that has the present picks into another.
    fn are_alike(&self, a: usize, b: usize) -> bool {
        let state = |offer: usize| {
            let Offer { device, is_in_use, left, draws, values, .. } = &self.stock.offers[offer];
            (device.shareable, is_in_use, left, draws, values)
        };
        let is_listed_alike = |candidates: &Vec<Candidate>| {
            let terms = |offer| candidates.iter().find(|it| it.offer == offer).map(|it| (&it.takes, it.is_tolerated));
            terms(a) == terms(b)
        };
        state(a) == state(b)
            && !self.picks.iter().any(|pick| [a, b].contains(&pick.candidate.offer))
            && self.stock.candidates.iter().flatten().all(is_listed_alike)
    }
}

/// How many devices an alternative needs. One that asks for all needs at least one.
fn count(wanted: &Alternative, candidates: &[Candidate]) -> usize {
    wanted.request.count.unwrap_or(candidates.len()).max(1)
}
