//! The three ways to score how full a node would be.

use smallvec::SmallVec;

use super::super::utilisation::{Demand, Formula, lesser, ratio, to_points};

/// Which nodes [`NodeResourcesFit`](super::NodeResourcesFit) prefers.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The weighted mean of each resource's score. `bias` is added before rounding down.
    /// `score` also gives 1 if the resource counts and 0 if not; one that the node lacks never does.
    #[inline(always)]
    fn mean<const N: usize>(&self, start: usize, bias: f64, score: impl Fn(f64, f64) -> (f64, f64)) -> [u8; N] {
        let mut points = [0; N];
        // The usual case needs neither running sums nor a third division.
        if let [(first, weight), (second, other)] = self.demands.as_slice()
            && weight == other
            && *weight > 0.0
        {
            let amounts = first.amounts::<N>(start).zip(second.amounts::<N>(start));
            for (points, ((used_a, of_a), (used_b, of_b))) in points.iter_mut().zip(amounts) {
                let ((a, a_counts), (b, b_counts)) = (score(used_a, of_a), score(used_b, of_b));
                let (a_counts, b_counts) = (lesser(of_a, a_counts), lesser(of_b, b_counts));
                *points = to_points((a * a_counts + b * b_counts) * (1.0 - 0.5 * a_counts * b_counts) + bias);
            }
            return points;
        }
        let (mut sums, mut weights) = ([0.0; N], [0.0; N]);
        for (demand, weight) in &self.demands {
            for (((used, all), sum), weights) in demand.amounts::<N>(start).zip(&mut sums).zip(&mut weights) {
                let (score, counts) = score(used, all);
                let weight = lesser(all, counts) * weight;
                *sum += score * weight;
                *weights += weight;
            }
        }
        for ((points, &sum), &weights) in points.iter_mut().zip(&sums).zip(&weights) {
            *points = to_points(ratio(sum, weights) + bias);
        }
        points
    }
}

impl Formula for Fullness<'_> {
    #[inline(always)]
    fn block<const N: usize>(&self, start: usize) -> [u8; N] {
        #[inline(always)]
        fn percent(part: f64, whole: f64) -> f64 {
            ratio(part * 100.0, whole).floor()
        }
        match self.strategy {
            Strategy::LeastAllocated => self.mean(start, 0.0, |used, all| (percent(all - used, all), 1.0)),
            Strategy::MostAllocated => self.mean(start, 0.0, |used, all| (percent(used, all), 1.0)),
            Strategy::RequestedToCapacityRatio(shape) => self.mean(start, 0.5, |used, all| {
                let score = f64::from(shape.0[(percent(used, all) as usize).min(100)]);
                (score, lesser(score, 1.0))
            }),
        }
    }
}
