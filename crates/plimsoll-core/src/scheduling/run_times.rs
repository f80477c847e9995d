//! When a job will end: by its deadline, or by what its like have taken.

use itertools::Itertools;
use jiff::SignedDuration;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::hash::BuildHasher;

use crate::cluster::{Cluster, SizedPod};

/// How many of the latest runs are kept of each sort of job, and how many it takes to trust them.
const RUNS: usize = 32;
const FEWEST_RUNS: usize = 5;
/// How many sorts are remembered. Beyond that, the half that has not run for longest is forgotten.
const MOST_SORTS: usize = 4096;

/// The seconds that jobs have run for. It is not stored, so a new leader backfills by deadlines alone until it has learned.
#[derive(Debug, Default)]
pub(super) struct RunTimes {
    sorts: FxHashMap<u64, Runs>,
    recorded: u64,
}

#[derive(Debug, Default)]
struct Runs {
    seconds: VecDeque<i64>,
    latest: u64,
}

/// Jobs are alike if they have one namespace, size and image, and names that differ only in words with digits.
fn sort_of(pod: &SizedPod) -> u64 {
    let name = pod.meta.controller.as_ref().map_or(&pod.key().name, |owner| &owner.name);
    let words = name.split('-').filter(|word| !word.bytes().any(|byte| byte.is_ascii_digit())).collect_vec();
    let image = pod.spec.containers.last().map(|container| &container.image);
    FxBuildHasher.hash_one((&pod.key().namespace, words, image, pod.requests(), pod.gang().is_some()))
}

fn age(cluster: &Cluster, pod: &SizedPod) -> Option<i64> {
    pod.status.started.or(pod.status.bound).map(|since| cluster.now().duration_since(since).as_secs().max(0))
}

/// The pod's own `activeDeadlineSeconds`, or its Job's.
fn deadline(cluster: &Cluster, pod: &SizedPod) -> Option<i64> {
    let of_job = cluster.catalog().controller_of(&pod.meta).and_then(|job| job.deadline_seconds);
    pod.spec.deadline_seconds.into_iter().chain(of_job).min().map(i64::from)
}

impl RunTimes {
    /// Follows the removal of a pod. One that was deleted says nothing of how long it would have run.
    pub(super) fn record(&mut self, cluster: &Cluster, pod: &SizedPod) {
        let has_ended = pod.is_job() && !pod.is_terminating() && !pod.status.preempted;
        let Some(seconds) = age(cluster, pod).filter(|_| has_ended) else { return };
        if self.sorts.len() >= MOST_SORTS {
            let middle = self.sorts.values().map(|runs| runs.latest).sorted().nth(MOST_SORTS / 2);
            self.sorts.retain(|_, runs| Some(runs.latest) >= middle);
        }
        self.recorded += 1;
        let runs = self.sorts.entry(sort_of(pod)).or_default();
        runs.latest = self.recorded;
        runs.seconds.truncate(RUNS - 1);
        runs.seconds.push_front(seconds);
    }

    /// How long a pod that has yet to start will run at most: until its deadline, or as long as nine in ten of its like.
    pub(super) fn longest(&self, cluster: &Cluster, pod: &SizedPod) -> Option<SignedDuration> {
        deadline(cluster, pod).into_iter().chain(self.quantile(pod, 0, 0.9)).min().map(SignedDuration::from_secs)
    }

    /// How much longer a pod will run: until its deadline, or as long as this share of those of its like that got as far.
    pub(super) fn remaining(&self, cluster: &Cluster, pod: &SizedPod, share: f64) -> Option<SignedDuration> {
        let age = age(cluster, pod).unwrap_or(0);
        let total = deadline(cluster, pod).into_iter().chain(self.quantile(pod, age, share)).min()?;
        Some(SignedDuration::from_secs((total - age).max(0)))
    }

    /// As [`Self::remaining`] for the median. Where nothing is known, a job is taken to be half way through.
    pub(super) fn likely_remaining(&self, cluster: &Cluster, pod: &SizedPod) -> SignedDuration {
        let as_long_again = || SignedDuration::from_secs(age(cluster, pod).unwrap_or(0).max(3600));
        self.remaining(cluster, pod, 0.5).unwrap_or_else(as_long_again)
    }

    fn quantile(&self, pod: &SizedPod, beyond: i64, share: f64) -> Option<i64> {
        let runs = pod.is_job().then(|| self.sorts.get(&sort_of(pod)))??;
        let longer = runs.seconds.iter().copied().filter(|&seconds| seconds >= beyond).sorted().collect_vec();
        (longer.len() >= FEWEST_RUNS).then(|| longer[(longer.len() as f64 * share) as usize])
    }
}
