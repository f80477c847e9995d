//! Least squares that forgets.

use crate::workloads::stored::{self, stored_as};

const FEATURES: usize = 5;
/// Draws the weights towards zero, which keeps them steady when features move together.
const RIDGE: f64 = 0.02;

pub(super) type Features = [f64; FEATURES];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Regression {
    /// The two sides of the normal equations.
    covariance: [Features; FEATURES],
    correlation: Features,
    weights: Features,
}

stored_as!(Regression, stored::Regression, [covariance, correlation, weights]);

impl Regression {
    pub(super) fn predict(&self, features: &Features) -> f64 {
        dot(&self.weights, features)
    }

    /// Adds an example with this `importance`, after multiplying that of all earlier ones by `kept`.
    pub(super) fn learn(&mut self, features: &Features, outcome: f64, importance: f64, kept: f64) {
        for ((row, correlation), feature) in self.covariance.iter_mut().zip(&mut self.correlation).zip(features) {
            *correlation = *correlation * kept + importance * feature * outcome;
            for (cell, other) in row.iter_mut().zip(features) {
                *cell = *cell * kept + importance * feature * other;
            }
        }
        // The solution moves little with each example, so two Gauss-Seidel sweeps keep up with it. Unlike inverting
        // the matrix, they need no care when it is singular, as it is for constant demand.
        for i in (0..FEATURES).cycle().take(2 * FEATURES) {
            self.weights[i] = 0.0;
            let unexplained = self.correlation[i] - dot(&self.covariance[i], &self.weights);
            self.weights[i] = (unexplained / (self.covariance[i][i] * (1.0 + RIDGE) + 1e-6)).clamp(-1.0, 1.0);
        }
    }
}

fn dot(a: &Features, b: &Features) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
