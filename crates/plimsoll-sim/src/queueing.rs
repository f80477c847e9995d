//! Jobs on a fixed fleet: who waits, and for how long, under Plimsoll and under Volcano.
//!
//! Nothing is bought and no load is measured, so a job is only its workers and its duration. Pods start and leave at once.

mod engine;
mod figures;
mod volcano;

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use plimsoll_core::object::{HOSTNAME_LABEL, Meta, Node, Object, ObjectKey, Queue, Volcano};
use plimsoll_core::scheduling::{Backoff, Profile};

pub use self::figures::{Figures, Queueing, Waits};
use self::volcano::Scoring;
use crate::catalogue;
use crate::scenario::{Batch, GPU, JobMode, Options};
use crate::trace::Traces;

/// Why traces and manifests do not make a fleet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Jobs, and the nodes that they share.
#[derive(Debug)]
pub struct Fleet {
    /// By time of submission.
    jobs: Vec<Job>,
    nodes: Vec<Node>,
    /// The queues, and whatever else was given.
    objects: Vec<Object>,
    seed: u64,
}

#[derive(Debug)]
struct Job {
    batch: Batch,
    team: String,
    /// Whether there is a Queue with its team's name.
    is_queued: bool,
}

/// What a scheduler did to a job.
enum Change {
    Started(usize),
    Stopped(usize),
}

trait Scheduler {
    fn submit(&mut self, now: Timestamp, job: usize);
    fn finish(&mut self, now: Timestamp, job: usize);
    fn decide(&mut self, now: Timestamp) -> Vec<Change>;
    /// When it has something to do although no job comes or goes.
    fn next_deadline(&self) -> Option<Timestamp>;
}

/// What became of one job.
#[derive(Clone, Debug, Default)]
struct Run {
    /// When it first started.
    started: Option<Timestamp>,
    /// The stretches whose work was kept, and those that were lost.
    kept: Vec<(Timestamp, Timestamp)>,
    lost: Vec<(Timestamp, Timestamp)>,
    ended: Option<Timestamp>,
    preemptions: u32,
}

impl Fleet {
    /// The fleet is the Nodes among `objects`, and this many more with eight GPUs each.
    pub fn new(traces: &Traces, mut objects: Vec<Object>, more_nodes: u32, options: &Options) -> Result<Self, Error> {
        let mode = options.jobs_as.unwrap_or(JobMode::Gangs);
        let require =
            |holds: bool, problem: &str| holds.then_some(()).ok_or_else(|| Error(format!("--fixed-fleet {problem}")));
        require(!traces.jobs.is_empty(), "needs a trace of jobs")?;
        require(
            traces.usage.is_empty() && traces.request_rates.is_empty(),
            "replays only jobs; leave out the other traces",
        )?;
        require(mode != JobMode::Borrowers, "has no services to borrow from")?;
        let given =
            objects.extract_if(.., |object| matches!(object, Object::Node(_))).filter_map(|it| it.try_into().ok());
        let nodes = given.chain((0..more_nodes).map(gpu_node)).collect_vec();
        require(!nodes.is_empty(), "needs a number of nodes, or Nodes with -f")?;
        objects.retain(|object| !matches!(object, Object::Pod(_) | Object::Workload(_)));

        let is_queue = |object: &&Object| matches!(object, Object::VolcanoQueue(_) | Object::KaiQueue(_));
        let mut queues: BTreeSet<_> =
            objects.iter().filter(is_queue).map(|it| it.meta().key.name.to_string()).collect();
        let has_quota = |objects: &[Object], team: &str| {
            objects.iter().any(|it| matches!(it, Object::ElasticQuota(_)) && it.meta().key.namespace == team)
        };
        let mut jobs = Vec::new();
        for (index, job) in traces.jobs.values().sorted_by_key(|job| job.submitted).enumerate() {
            let team = if job.tenant.is_empty() { "batch" } else { &job.tenant };
            if mode == JobMode::Tenants && !queues.contains(team) && !has_quota(&objects, team) {
                queues.insert(team.into());
                objects.push(Volcano(Queue::new(Meta::named(ObjectKey::global(team)))).into());
            }
            jobs.push(Job {
                batch: Batch::new(index, job, JobMode::Tenants),
                team: team.into(),
                is_queued: queues.contains(team),
            });
        }
        let span = jobs[jobs.len() - 1].batch.submitted.duration_since(jobs[0].batch.submitted);
        require(span <= crate::trace::MAX_SPAN, "replays at most 400 days; check the trace's first and last times")?;
        Ok(Self { jobs, nodes, objects, seed: options.seed })
    }

    /// Replays the jobs under each baseline, and under Plimsoll with this profile.
    pub fn compare(&self, profile: Profile, backoff: Backoff) -> Queueing {
        let schedulers: [(_, Box<dyn Scheduler>); 3] = [
            ("volcano", Box::new(volcano::Baseline::new(self, Scoring::Default))),
            ("volcano-binpack", Box::new(volcano::Baseline::new(self, Scoring::Binpack))),
            ("plimsoll", Box::new(engine::Driver::new(self, profile, backoff))),
        ];
        Queueing::new(self, schedulers.map(|(name, mut scheduler)| (name, self.replay(&mut *scheduler))))
    }

    fn gpus(&self) -> i64 {
        self.nodes.iter().map(|node| node.allocatable.get(GPU)).fold(0, i64::saturating_add)
    }

    /// Goes on after the last submission until nothing runs, so that every job that can start has a whole wait.
    fn replay(&self, scheduler: &mut dyn Scheduler) -> Vec<Run> {
        let mut runs = vec![Run::default(); self.jobs.len()];
        let (mut submitted, mut ends, mut now) = (0, BTreeSet::<(Timestamp, usize)>::new(), Timestamp::MIN);
        let mut last_event = now;
        loop {
            let event = self
                .jobs
                .get(submitted)
                .map(|job| job.batch.submitted)
                .into_iter()
                .chain(ends.first().map(|it| it.0))
                .min();
            // A job may still be backing off when the last one ends.
            let is_in_reach =
                |deadline: &Timestamp| event.is_some() || *deadline <= last_event + SignedDuration::from_hours(1);
            let deadline =
                scheduler.next_deadline().filter(is_in_reach).map(|it| it.max(now + SignedDuration::from_secs(1)));
            let Some(next) = event.into_iter().chain(deadline).min() else { return runs };
            now = next;
            while let Some(&(_, job)) = ends.first().filter(|(end, _)| *end <= now) {
                ends.pop_first();
                (runs[job].ended, last_event) = (Some(now), now);
                scheduler.finish(now, job);
            }
            while self.jobs.get(submitted).is_some_and(|job| job.batch.submitted <= now) {
                scheduler.submit(now, submitted);
                (submitted, last_event) = (submitted + 1, now);
            }
            for change in scheduler.decide(now) {
                match change {
                    Change::Started(job) => ends.extend([(runs[job].start(now, self.jobs[job].batch.duration), job)]),
                    Change::Stopped(job) => {
                        if let Some(end) = runs[job].stop(now) {
                            ends.remove(&(end, job));
                        }
                    }
                }
            }
        }
    }
}

impl Run {
    /// Returns when it will end.
    fn start(&mut self, now: Timestamp, duration: SignedDuration) -> Timestamp {
        let done: SignedDuration = self.kept.iter().map(|(from, to)| to.duration_since(*from)).sum();
        let end = now.checked_add(duration - done).unwrap_or(Timestamp::MAX);
        self.started.get_or_insert(now);
        self.kept.push((now, end));
        end
    }

    /// Loses the work since the last checkpoint, and returns when it would have ended.
    fn stop(&mut self, now: Timestamp) -> Option<Timestamp> {
        let (from, to) = self.kept.last_mut()?;
        let saved = now - SignedDuration::from_secs(now.duration_since(*from).as_secs() % Batch::CHECKPOINT_SECONDS);
        self.lost.push((saved, now));
        self.preemptions += 1;
        Some(std::mem::replace(to, saved))
    }
}

fn gpu_node(index: u32) -> Node {
    let (mut node, name) = (catalogue::template(&catalogue::gpu_group()).clone(), format!("gpu-{index}"));
    node.meta.labels = node.meta.labels.with(HOSTNAME_LABEL, &name);
    node.meta.key = ObjectKey::global(name);
    node
}
