//! The three ways to score how full a node would be.

use smallvec::SmallVec;

use super::super::utilisation::{Demand, Formula, ratio};

/// Which nodes [`NodeResourcesFit`](super::NodeResourcesFit) prefers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// The emptiest.
    LeastAllocated,
    /// The fullest.
    MostAllocated,
    /// Those that a curve over utilisation rates highest.
    RequestedToCapacityRatio(Shape),
}

/// A score for each whole percentage of utilisation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape(Box<[u8; 101]>);

impl Shape {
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
    pub(super) demands: SmallVec<[(Demand<'a>, f64); 4]>,
}

impl Fullness<'_> {
    /// The weighted mean of each resource's score, plus `bias`. A score of NaN does not count.
    #[inline(always)]
    fn mean<const N: usize>(&self, start: usize, bias: f64, score: impl Fn(f64, f64) -> f64) -> [f64; N] {
        // The usual case needs neither running sums nor a third division.
        if let [(first, weight), (second, other)] = self.demands.as_slice()
            && weight == other
            && *weight > 0.0
        {
            let (mut means, others) = (first.each::<N>(start, &score), second.each::<N>(start, &score));
            for (mean, &other) in means.iter_mut().zip(&others) {
                *mean = or(or(*mean, other) + or(other, *mean), 0.0) / 2.0 + bias;
            }
            return means;
        }
        let (mut sums, mut weights) = ([0.0; N], [0.0; N]);
        for (demand, weight) in &self.demands {
            for ((score, sum), weights) in demand.each::<N>(start, &score).iter().zip(&mut sums).zip(&mut weights) {
                *sum += or(*score, 0.0) * weight;
                *weights += if score.is_nan() { 0.0 } else { *weight };
            }
        }
        for (sum, &weights) in sums.iter_mut().zip(&weights) {
            *sum = ratio(*sum, weights) + bias;
        }
        sums
    }
}

#[inline(always)]
fn or(score: f64, fallback: f64) -> f64 {
    if score.is_nan() { fallback } else { score }
}

impl Formula for Fullness<'_> {
    #[inline(always)]
    fn block<const N: usize>(&self, start: usize) -> [f64; N] {
        /// NaN for a resource that the node lacks.
        #[inline(always)]
        fn percent(part: f64, whole: f64) -> f64 {
            (part * 100.0 / whole).floor()
        }
        match self.strategy {
            Strategy::LeastAllocated => self.mean(start, 0.0, |used, all| percent(all - used, all)),
            Strategy::MostAllocated => self.mean(start, 0.0, percent),
            Strategy::RequestedToCapacityRatio(shape) => self.mean(start, 0.5, |used, all| {
                let score = shape.0[(percent(used, all) as usize).min(100)];
                if all > 0.0 && score > 0 { score.into() } else { f64::NAN }
            }),
        }
    }
}
