//! The three ways to score how full a node would be.

use smallvec::SmallVec;

use super::super::formula::Formula;
use super::super::precision::{Precision, greater, or, ratio};
use super::super::utilisation::Utilisation;

/// Which nodes [`NodeResourcesFit`](super::NodeResourcesFit) prefers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// The emptiest.
    LeastAllocated,
    /// The fullest.
    MostAllocated,
    /// Those that a curve over utilisation rates highest.
    RequestedToCapacityRatio(ScoreCurve),
}

/// A score for each whole percentage of utilisation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScoreCurve(Box<[u8; 101]>);

impl ScoreCurve {
    /// Straight lines between points of rising utilisation (0 to 100) and score (0 to 10), and flat beyond them.
    pub fn through(points: &[(u8, u8)]) -> Self {
        let scaled = |&(utilisation, score): &(u8, u8)| (i32::from(utilisation), 10 * i32::from(score.min(10)));
        Self(Box::new(std::array::from_fn(|percent| {
            let percent = percent as i32;
            let below = points.iter().map(scaled).rfind(|&(utilisation, _)| utilisation < percent);
            let above = points.iter().map(scaled).find(|&(utilisation, _)| utilisation >= percent);
            (match (below, above) {
                (Some((u0, s0)), Some((u1, s1))) => s0 + (s1 - s0) * (percent - u0) / (u1 - u0),
                (only, other) => only.or(other).map_or(0, |(_, score)| score),
            }) as u8
        })))
    }
}

/// A strategy, applied to resources with their weights.
pub(super) struct Fullness<'a> {
    pub(super) strategy: &'a Strategy,
    pub(super) demands: SmallVec<[(Utilisation<'a>, f64); 4]>,
}

impl Fullness<'_> {
    /// The weighted mean of each resource's score, plus `bias`. A score of NaN does not count.
    #[inline(always)]
    fn mean<P: Precision, const N: usize>(&self, start: usize, bias: P, score: impl Fn(P, P) -> P) -> [P; N] {
        let zero = P::zero();
        // The usual case needs neither running sums nor a third division.
        if let [(first, weight), (second, other)] = self.demands.as_slice()
            && weight == other
            && *weight > 0.0
        {
            let (mut means, others) = (first.each::<P, N>(start, &score), second.each::<P, N>(start, &score));
            for (mean, &other) in means.iter_mut().zip(&others) {
                *mean = or(or(*mean, other) + or(other, *mean), zero) / P::of(2.0) + bias;
            }
            return means;
        }
        let (mut sums, mut weights) = ([zero; N], [zero; N]);
        for (demand, weight) in &self.demands {
            let weight = P::of(*weight);
            for ((&score, sum), weights) in demand.each::<P, N>(start, &score).iter().zip(&mut sums).zip(&mut weights) {
                *sum = *sum + or(score, zero) * weight;
                *weights = *weights + if score.is_nan() { zero } else { weight };
            }
        }
        for (sum, &weights) in sums.iter_mut().zip(&weights) {
            *sum = ratio(*sum, weights) + bias;
        }
        sums
    }
}

impl Formula for Fullness<'_> {
    #[inline(always)]
    fn block<P: Precision, const N: usize>(&self, start: usize) -> [P; N] {
        /// NaN for a resource that the node lacks.
        #[inline(always)]
        fn percent<P: Precision>(part: P, whole: P) -> P {
            (part * P::of(100.0) / whole).rounded_down()
        }
        match self.strategy {
            Strategy::LeastAllocated => {
                self.mean(start, P::zero(), |used, all| greater(P::zero(), percent(all - used, all)))
            }
            Strategy::MostAllocated => self.mean(start, P::zero(), percent),
            Strategy::RequestedToCapacityRatio(shape) => self.mean(start, P::of(0.5), |used, all| {
                let score = shape.0[(percent(used, all).narrow() as usize).min(100)];
                if all > P::zero() && score > 0 { P::of(score.into()) } else { P::nan() }
            }),
        }
    }

    /// A mean of whole points is exact in single precision while their weighted sum is.
    fn can_be_estimated(&self) -> bool {
        let weights: f64 = self.demands.iter().map(|(_, weight)| weight).sum();
        !matches!(self.strategy, Strategy::RequestedToCapacityRatio(_)) && weights <= 10_000.0
    }
}
