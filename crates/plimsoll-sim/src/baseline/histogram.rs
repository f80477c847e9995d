use std::ops::Range;
use std::sync::LazyLock;

use jiff::Timestamp;

const BUCKETS: usize = 176;
const GROWTH: f64 = 1.05;
const HALF_LIFE_SECONDS: f64 = 86_400.0;
/// Buckets lighter than this count as empty at either end.
const EPSILON: f64 = 1e-4;
const MAX_EXPONENT: f64 = 100.0;

static POWERS: LazyLock<[f64; BUCKETS]> = LazyLock::new(|| std::array::from_fn(|bucket| GROWTH.powi(bucket as i32)));

/// The Vertical Pod Autoscaler's histogram: each bucket 5% wider than the last, and weights that halve every day.
#[derive(Clone, Debug)]
pub(super) struct Histogram {
    first_width: f64,
    weights: [f64; BUCKETS],
    /// The buckets outside this are empty.
    used: Range<usize>,
    total: f64,
    /// The time at which a sample weighs its face value. Later samples weigh more, which spares decaying the rest.
    reference: Option<Timestamp>,
}

impl Histogram {
    pub(super) fn new(first_width: f64) -> Self {
        Self { first_width, weights: [0.0; BUCKETS], used: 0..0, total: 0.0, reference: None }
    }

    /// Adds a sample, or with a negative weight takes one back.
    pub(super) fn add(&mut self, at: Timestamp, value: f64, weight: f64) {
        let mut exponent = at.duration_since(*self.reference.get_or_insert(at)).as_secs_f64() / HALF_LIFE_SECONDS;
        if exponent > MAX_EXPONENT {
            let factor = (-exponent).exp2();
            self.weights.iter_mut().for_each(|weight| *weight *= factor);
            self.total *= factor;
            (self.reference, exponent) = (Some(at), 0.0);
        }
        let bucket = (((value * (GROWTH - 1.0) / self.first_width).ln_1p() / GROWTH.ln()) as usize).min(BUCKETS - 1);
        let start = if self.used.is_empty() { bucket } else { self.used.start.min(bucket) };
        self.used = start..self.used.end.max(bucket + 1);
        let weight = weight * exponent.exp2();
        self.weights[bucket] += weight;
        self.total += weight;
    }

    /// For each of the ascending `shares`, the end of the bucket in which that share of the weight is reached.
    pub(super) fn percentiles<const N: usize>(&self, shares: [f64; N]) -> [f64; N] {
        let mut heavy = self.used.clone().filter(|&bucket| self.weights[bucket] >= EPSILON);
        let Some(mut bucket) = heavy.next() else { return [0.0; N] };
        let last = heavy.next_back().unwrap_or(bucket);
        let mut reached = self.weights[bucket];
        shares.map(|share| {
            while bucket < last && reached < share * self.total {
                bucket += 1;
                reached += self.weights[bucket];
            }
            self.first_width * (POWERS[(bucket + 1).min(BUCKETS - 1)] - 1.0) / (GROWTH - 1.0)
        })
    }
}
