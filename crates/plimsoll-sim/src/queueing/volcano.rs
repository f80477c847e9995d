//! A model of Volcano's default configuration: the actions enqueue and allocate, with gangs and proportional queues.
//!
//! A job is enqueued if its queue could hold it and the cluster would be at most a fifth overcommitted. An enqueued job
//! starts once all its workers fit, and keeps no node meanwhile. Nothing is preempted or reclaimed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;
use plimsoll_core::cluster::SizedPod;
use plimsoll_core::object::{Object, PODS, Queue, Resources};
use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rand_pcg::Pcg64Mcg;
use std::sync::Arc;

use super::{Change, Fleet, Scheduler};
use crate::scenario::GPU;

const OVERCOMMIT: f64 = 1.2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scoring {
    /// Its default scores for the least and the most allocated node cancel out, and ties are broken at random.
    Default,
    /// With the binpack plugin set to fill GPUs.
    Binpack,
}

/// A queue, in GPUs.
#[derive(Clone, Default)]
struct Share {
    weight: f64,
    capability: i64,
    /// What all its jobs that have not ended ask for.
    request: i64,
    enqueued: i64,
    allocated: i64,
}

/// A job, by the order in which Volcano takes them: priority, and then age.
type Rank = (Reverse<i32>, usize);

pub(super) struct Baseline<'a> {
    fleet: &'a Fleet,
    scoring: Scoring,
    chance: Pcg64Mcg,
    free: Vec<Resources>,
    queues: Vec<Share>,
    /// By job: its queue, one of its workers, and its workers' nodes.
    jobs: Vec<(usize, Arc<SizedPod>, Vec<usize>)>,
    pending: BTreeSet<Rank>,
    enqueued: BTreeSet<Rank>,
}

impl<'a> Baseline<'a> {
    pub(super) fn new(fleet: &'a Fleet, scoring: Scoring) -> Self {
        let name = |job: &'a super::Job| job.is_queued.then_some(job.team.as_str());
        let names = fleet.jobs.iter().map(name).unique().collect_vec();
        let share = |name: &Option<&str>| {
            let terms = fleet.objects.iter().filter(|it| Some(it.meta().key.name.as_str()) == *name).find_map(queue);
            let capability =
                terms.and_then(|it| it.ceiling.get(GPU)).map_or(i64::MAX, |gpus| gpus.units()).min(fleet.gpus());
            Share { weight: terms.map_or(1.0, |it| it.weight).max(1e-9), capability, ..Share::default() }
        };
        let job = |job| {
            let queue = names.iter().position(|it| *it == name(job)).unwrap_or_default();
            (queue, SizedPod::new(job.batch.workload().new_pod("worker")), Vec::new())
        };
        Self {
            fleet,
            scoring,
            chance: Pcg64Mcg::seed_from_u64(fleet.seed),
            free: fleet.nodes.iter().map(|node| node.allocatable.clone()).collect(),
            queues: names.iter().map(share).collect(),
            jobs: fleet.jobs.iter().map(job).collect(),
            pending: BTreeSet::new(),
            enqueued: BTreeSet::new(),
        }
    }

    fn gpus(&self, job: usize) -> i64 {
        self.fleet.jobs[job].batch.gpus().into()
    }

    /// The GPUs that each queue deserves: its weight's part, with what a queue does not want dealt out among the rest.
    fn deserved(&self) -> Vec<f64> {
        let wanted = |queue: usize| self.queues[queue].request.min(self.queues[queue].capability) as f64;
        let order = (0..self.queues.len())
            .sorted_by(|&a, &b| (wanted(a) / self.queues[a].weight).total_cmp(&(wanted(b) / self.queues[b].weight)));
        let (mut left, mut weight) = (self.fleet.gpus() as f64, self.queues.iter().map(|it| it.weight).sum::<f64>());
        let mut deserved = vec![0.0; self.queues.len()];
        for queue in order {
            deserved[queue] = wanted(queue).min(left * self.queues[queue].weight / weight);
            (left, weight) = (left - deserved[queue], weight - self.queues[queue].weight);
        }
        deserved
    }

    fn enqueue(&mut self) {
        let promised: i64 = self.queues.iter().map(|it| it.allocated + it.enqueued).sum();
        let mut idle = (self.fleet.gpus() as f64 * OVERCOMMIT) as i64 - promised;
        for rank @ (_, job) in self.pending.clone() {
            let (gpus, queue) = (self.gpus(job), &mut self.queues[self.jobs[job].0]);
            if gpus <= idle && queue.allocated + queue.enqueued + gpus <= queue.capability {
                (idle, queue.enqueued) = (idle - gpus, queue.enqueued + gpus);
                self.pending.remove(&rank);
                self.enqueued.insert(rank);
            }
        }
    }

    /// Gives every worker a node, or none.
    fn place(&mut self, job: usize) -> bool {
        let worker = self.jobs[job].1.clone();
        let (size, constraints) = (worker.requests().clone().with(PODS, 1), &worker.spec.nodes);
        for _ in 0..self.fleet.jobs[job].batch.workers {
            let is_open = |node: &usize| {
                !self.fleet.nodes[*node].unschedulable && constraints.tolerates(&self.fleet.nodes[*node])
            };
            let feasible = (0..self.free.len()).filter(|&node| size.fits_in(&self.free[node])).filter(is_open);
            let Some(node) = (match self.scoring {
                Scoring::Default => feasible.choose(&mut self.chance),
                Scoring::Binpack => feasible.min_by_key(|&node| (self.free[node].get(GPU), self.free[node].cpu)),
            }) else {
                self.vacate(job);
                return false;
            };
            self.free[node] -= &size;
            self.jobs[job].2.push(node);
        }
        true
    }

    fn vacate(&mut self, job: usize) {
        let (_, worker, nodes) = &mut self.jobs[job];
        nodes.drain(..).for_each(|node| self.free[node] += &worker.requests().clone().with(PODS, 1));
    }
}

fn queue(object: &Object) -> Option<&Queue> {
    match object {
        Object::VolcanoQueue(queue) => Some(queue),
        Object::KaiQueue(queue) => Some(queue),
        _ => None,
    }
}

impl Scheduler for Baseline<'_> {
    fn submit(&mut self, _: Timestamp, job: usize) {
        self.queues[self.jobs[job].0].request += self.gpus(job);
        self.pending.insert((Reverse(self.jobs[job].1.priority()), job));
    }

    fn finish(&mut self, _: Timestamp, job: usize) {
        let (gpus, queue) = (self.gpus(job), &mut self.queues[self.jobs[job].0]);
        (queue.request, queue.allocated) = (queue.request - gpus, queue.allocated - gpus);
        self.vacate(job);
    }

    fn decide(&mut self, _: Timestamp) -> Vec<Change> {
        self.enqueue();
        let (deserved, mut changes) = (self.deserved(), Vec::new());
        let mut turns = vec![Vec::new(); self.queues.len()];
        self.enqueued.iter().rev().for_each(|&rank| turns[self.jobs[rank.1].0].push(rank));
        loop {
            let share = |queue: usize| self.queues[queue].allocated as f64 / deserved[queue].max(1e-9);
            let next = (0..turns.len())
                .filter(|&queue| !turns[queue].is_empty())
                .min_by(|&a, &b| share(a).total_cmp(&share(b)));
            let Some((queue, rank @ (_, job))) = next.and_then(|queue| Some((queue, turns[queue].pop()?))) else {
                return changes;
            };
            let gpus = self.gpus(job);
            if (self.queues[queue].allocated + gpus) as f64 <= deserved[queue] + 1e-6 && self.place(job) {
                let queue = &mut self.queues[queue];
                (queue.enqueued, queue.allocated) = (queue.enqueued - gpus, queue.allocated + gpus);
                self.enqueued.remove(&rank);
                changes.push(Change::Started(job));
            }
        }
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        None
    }
}
