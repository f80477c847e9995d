//! The learned cost of each action in each state.

use super::actions::{Action, Observation};
use crate::object::per_resource::{PerResource, Resource};
use crate::object::scaler_spec::QParams;
use crate::workloads::stored::{self, stored_as};

/// With the memory peaks of the most containers, this many rows still fit in a stored state.
const MAX_ROWS: usize = 400;

/// An observation, coarse enough to recur.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    pub(super) replicas: u32,
    /// The pod's limits, in quarters of `maxAllowed`.
    pub(super) limits: PerResource<u8>,
    /// In quarters of the target, up to three times the target.
    pub(super) pressure: PerResource<u8>,
    /// The pod's requests, in half octaves. Costs are absolute, so states of unlike size must not share a row.
    pub(super) size: PerResource<u8>,
}

stored_as!(State, stored::State, [replicas, limits, pressure, size]);

impl State {
    pub(super) fn of(seen: &Observation, limits: PerResource<f64>, max_allowed: PerResource<f64>) -> Self {
        let quarters = |share: f64, most: u8| ((4.0 * share + 1e-9) as u8).min(most);
        let octaves = |resource: Resource| (seen.allocation.request[resource] / resource.unit() as f64).log2();
        Self {
            replicas: seen.allocation.replicas,
            limits: PerResource::from_fn(|resource| quarters(limits[resource] / max_allowed[resource], 4)),
            pressure: PerResource::from_fn(|resource| quarters(seen.pressure(resource), 12)),
            size: PerResource::from_fn(|resource| (2.0 * octaves(resource)) as u8),
        }
    }
}

/// Costs in the order of [`Action::ALL`].
pub(super) type Row = [f32; 4];

/// The rows used most recently, newest last.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Table(pub(super) Vec<(State, Row)>);

impl Table {
    /// The row of `state`, which starts as `estimate` if the state is new.
    pub(super) fn row(&mut self, state: State, estimate: Row) -> &mut Row {
        match self.0.iter().rposition(|(known, _)| *known == state) {
            Some(index) => self.0[index..].rotate_left(1),
            None => {
                self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_ROWS));
                self.0.push((state, estimate));
            }
        }
        let newest = self.0.len() - 1;
        &mut self.0[newest].1
    }

    /// Learns that `action` in `state` led to `cost`, in a state whose cheapest action costs `then`.
    pub(super) fn update(&mut self, state: State, action: Action, cost: f64, then: f32, params: &QParams) {
        let learned = &mut self.row(state, Row::default())[action as usize];
        let observed = cost + params.discount_factor * f64::from(then);
        *learned += (params.learning_rate * (observed - f64::from(*learned))) as f32;
    }
}

/// The least cost in `row` of any action `among` those given.
pub(super) fn least(row: &Row, among: &[Action]) -> f32 {
    among.iter().map(|&action| row[action as usize]).fold(f32::INFINITY, f32::min)
}

/// The actions that tie for the least cost.
pub(super) fn cheapest(row: &Row, among: &[Action]) -> Vec<Action> {
    let least = least(row, among);
    among.iter().copied().filter(|&action| row[action as usize] <= least).collect()
}
