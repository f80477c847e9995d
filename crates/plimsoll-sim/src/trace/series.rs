use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::MAX_SPAN;

/// The step of a series with a single sample.
const DEFAULT_STEP: SignedDuration = SignedDuration::from_mins(5);
/// The step is judged from the first samples alone, so that nothing later in a trace can alter its earlier replay.
const STEP_EVIDENCE: usize = 64;
const MAX_STEPS: i64 = 5_000_000;

/// One workload's samples in time order. Each holds until the next, and the last for one step.
#[derive(Clone, Debug, PartialEq)]
pub struct Series<T> {
    samples: Vec<(Timestamp, T)>,
    step: SignedDuration,
}

impl<T: Copy> Series<T> {
    /// Sorts the samples and merges those of the same second. The error completes "the workload ...".
    pub(crate) fn new(mut samples: Vec<(Timestamp, T)>, merge: fn(T, T) -> T) -> Result<Self, &'static str> {
        samples.sort_by_key(|&(at, _)| at);
        samples.dedup_by(|repeat, kept| {
            let same = repeat.0 == kept.0;
            if same {
                kept.1 = merge(kept.1, repeat.1);
            }
            same
        });
        samples.shrink_to_fit();
        let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return Err("has no samples") };
        let span = last.0.duration_since(first.0);
        let gaps = samples.iter().take(STEP_EVIDENCE).tuple_windows().map(|(a, b)| b.0.duration_since(a.0));
        let gaps = gaps.sorted().collect_vec();
        let step = gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(DEFAULT_STEP);
        if span > MAX_SPAN {
            return Err("spans more than 400 days; check its first and last timestamps");
        }
        if span.as_secs() / step.as_secs() > MAX_STEPS {
            return Err("spans more than 5 million steps; use a longer step");
        }
        Ok(Self { samples, step })
    }

    /// From samples in order, of which the last holds until `end`.
    pub(super) fn until(samples: Vec<(Timestamp, T)>, end: Timestamp) -> Self {
        Self { step: end.duration_since(samples[samples.len() - 1].0), samples }
    }

    /// The samples, oldest first. There is at least one.
    pub fn samples(&self) -> &[(Timestamp, T)] {
        &self.samples
    }

    /// The usual time between two samples.
    pub fn step(&self) -> SignedDuration {
        self.step
    }

    pub(crate) fn start(&self) -> Timestamp {
        self.samples[0].0
    }

    /// When the last sample stops holding.
    pub(crate) fn end(&self) -> Timestamp {
        self.samples[self.samples.len() - 1].0 + self.step
    }

    /// The time of every sample, and of every step that a gap leaves out.
    pub(crate) fn steps(&self) -> impl Iterator<Item = Timestamp> {
        let starts = self.samples.iter().map(|&(at, _)| at).chain([self.end()]);
        starts.tuple_windows().flat_map(move |(at, next)| {
            std::iter::successors(Some(at), move |at| Some(*at + self.step).filter(|at| *at + self.step / 2 < next))
        })
    }

    pub(crate) fn map<U>(&self, convert: impl Fn(T) -> U) -> Series<U> {
        Series { samples: self.samples.iter().map(|&(at, value)| (at, convert(value))).collect(), step: self.step }
    }
}
