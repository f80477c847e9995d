//! The variation that a trace's averages hide.

use std::f64::consts::TAU;

use itertools::Itertools;
use jiff::SignedDuration;
use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::synthetic::stream;
use super::{Series, Usage};

/// A usual scrape interval, and so the shortest variation that an autoscaler can see.
const PERIOD: SignedDuration = SignedDuration::from_secs(30);

impl Series<Usage> {
    /// Splits each step into half minutes whose CPU differs by log-normal factors, and keeps the step's mean. Each
    /// `workload` of a `seed` has its own noise.
    pub(crate) fn with_noise(&self, sigma: f64, seed: u64, workload: u32) -> Self {
        let (mut rng, mut samples) = (stream(!seed, workload), Vec::new());
        let ends = self.samples().iter().skip(1).map(|&(at, _)| at).chain([self.end()]);
        for (&(start, mean), end) in self.samples().iter().zip(ends) {
            let length = end.duration_since(start).as_secs();
            let parts = (length / PERIOD.as_secs()).max(1);
            let factors = (0..parts).map(|_| log_normal(&mut rng, sigma)).collect_vec();
            let scale = mean.cpu_cores * parts as f64 / factors.iter().sum::<f64>();
            samples.extend((0..parts).zip(factors).map(|(part, factor)| {
                (start + SignedDuration::from_secs(part * length / parts), Usage { cpu_cores: scale * factor, ..mean })
            }));
        }
        Self::until(samples, self.end())
    }
}

/// With a mean of 0, by Box and Muller's transform.
pub(super) fn normal(rng: &mut Pcg64Mcg, sigma: f64) -> f64 {
    sigma * (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (TAU * rng.random::<f64>()).cos()
}

/// With a median of 1.
pub(super) fn log_normal(rng: &mut Pcg64Mcg, sigma: f64) -> f64 {
    normal(rng, sigma).exp()
}
