use jiff::Timestamp;

const BUCKETS: usize = 176;
const GROWTH: f64 = 1.05;
const HALF_LIFE_SECONDS: f64 = 86_400.0;
/// Buckets lighter than this count as empty at either end.
const EPSILON: f64 = 1e-4;
const MAX_EXPONENT: f64 = 100.0;

/// The Vertical Pod Autoscaler's histogram: each bucket 5% wider than the last, and weights that halve every day.
#[derive(Clone, Debug)]
pub(super) struct Histogram {
    first_width: f64,
    weights: [f64; BUCKETS],
    total: f64,
    /// The time at which a sample weighs its face value. Later samples weigh more, which spares decaying the rest.
    reference: Option<Timestamp>,
}

impl Histogram {
    pub(super) fn new(first_width: f64) -> Self {
        Self { first_width, weights: [0.0; BUCKETS], total: 0.0, reference: None }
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
        let bucket = ((value * (GROWTH - 1.0) / self.first_width).ln_1p() / GROWTH.ln()) as usize;
        let weight = weight * exponent.exp2();
        self.weights[bucket.min(BUCKETS - 1)] += weight;
        self.total += weight;
    }

    /// For each of the ascending `shares`, the end of the bucket in which that share of the weight is reached.
    pub(super) fn percentiles<const N: usize>(&self, shares: [f64; N]) -> [f64; N] {
        let heavy = |weight: &f64| *weight >= EPSILON;
        let (Some(mut bucket), Some(last)) =
            (self.weights.iter().position(heavy), self.weights.iter().rposition(heavy))
        else {
            return [0.0; N];
        };
        let mut reached = self.weights[bucket];
        shares.map(|share| {
            while bucket < last && reached < share * self.total {
                bucket += 1;
                reached += self.weights[bucket];
            }
            self.first_width * (GROWTH.powi((bucket + 1).min(BUCKETS - 1) as i32) - 1.0) / (GROWTH - 1.0)
        })
    }
}
