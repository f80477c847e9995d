//! The core's engine, with the Job controller and the kubelets played around it.

use std::sync::Arc;

use jiff::Timestamp;
use plimsoll_core::engine::{Action, Engine, Input, Upkeep};
use plimsoll_core::object::{Kind, ObjectKey, Phase, Pod, Queueing};
use plimsoll_core::scheduling::{Backoff, Profile, Profiles};
use rustc_hash::FxHashMap;

use super::{Change, Fleet, Scheduler};

pub(super) struct Driver<'a> {
    fleet: &'a Fleet,
    engine: Engine,
    /// Each pod with its job, and each job's pods.
    pods: FxHashMap<ObjectKey, (usize, Pod)>,
    workers: Vec<Vec<ObjectKey>>,
    made: u64,
}

impl<'a> Driver<'a> {
    pub(super) fn new(fleet: &'a Fleet, profile: Profile, backoff: Backoff) -> Self {
        let mut engine = Engine::new(Profiles::new(vec![profile]).serving_all(), backoff);
        let objects = fleet.nodes.iter().cloned().map(Into::into).chain(fleet.objects.iter().cloned());
        objects.for_each(|object| engine.handle(fleet.jobs[0].batch.submitted, Input::Apply(object)));
        Self { fleet, engine, pods: FxHashMap::default(), workers: vec![Vec::new(); fleet.jobs.len()], made: 0 }
    }

    fn create(&mut self, now: Timestamp, job: usize) {
        let (of, workload) = (&self.fleet.jobs[job], self.fleet.jobs[job].batch.workload());
        self.made += 1;
        let mut pod = workload.new_pod(format!("{}-{}", workload.meta.key.name, self.made));
        (pod.meta.uid, pod.meta.created) = (self.made.to_string().into(), Some(now));
        if of.is_queued {
            Arc::make_mut(&mut pod.spec).queueing = Queueing::Named(of.team.as_str().into());
        }
        self.workers[job].push(pod.key().clone());
        self.pods.insert(pod.key().clone(), (job, pod.clone()));
        self.engine.handle(now, Input::Apply(pod.into()));
    }

    fn runs(&self, job: usize) -> bool {
        self.workers[job].iter().all(|key| self.pods[key].1.node.is_some())
    }

    /// Deletes a pod, and makes its replacement.
    fn evict(&mut self, now: Timestamp, key: &ObjectKey, changes: &mut Vec<Change>) {
        let Some(&(job, _)) = self.pods.get(key) else { return };
        changes.extend(self.runs(job).then_some(Change::Stopped(job)));
        self.workers[job].retain(|other| other != key);
        if let Some((_, mut pod)) = self.pods.remove(key) {
            (pod.meta.deleted, pod.status.preempted) = (Some(now), true);
            self.engine.handle(now, Input::Apply(pod.into()));
        }
        self.engine.handle(now, Input::Remove(Kind::Pod, key.clone()));
        self.create(now, job);
    }
}

impl Scheduler for Driver<'_> {
    fn submit(&mut self, now: Timestamp, job: usize) {
        let batch = &self.fleet.jobs[job].batch;
        batch.gang().into_iter().for_each(|gang| self.engine.handle(now, Input::Apply(gang)));
        (0..batch.workers).for_each(|_| self.create(now, job));
    }

    fn finish(&mut self, now: Timestamp, job: usize) {
        let gang = self.fleet.jobs[job].batch.gang();
        gang.into_iter().for_each(|gang| self.engine.handle(now, Input::Remove(gang.kind(), gang.meta().key.clone())));
        for key in std::mem::take(&mut self.workers[job]) {
            self.pods.remove(&key);
            self.engine.handle(now, Input::Remove(Kind::Pod, key));
        }
    }

    fn decide(&mut self, now: Timestamp) -> Vec<Change> {
        let mut changes = Vec::new();
        self.engine.tick(now);
        loop {
            match self.engine.poll_action() {
                Some(Action::Bind(binding)) => {
                    let Some((job, pod)) = self.pods.get_mut(binding.pod.key()) else { continue };
                    (pod.node, pod.status.phase, pod.status.started) = (Some(binding.node), Phase::Running, Some(now));
                    let job = *job;
                    self.engine.handle(now, Input::Apply(pod.clone().into()));
                    changes.extend(self.runs(job).then_some(Change::Started(job)));
                }
                Some(Action::Preempt { victims, .. }) => {
                    victims.iter().for_each(|it| self.evict(now, it.key(), &mut changes))
                }
                Some(Action::Upkeep(Upkeep::Requeue(pod))) => self.evict(now, pod.key(), &mut changes),
                Some(_) => {}
                None if self.engine.schedule(now).is_some() => {}
                None => return changes,
            }
        }
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.engine.next_deadline()
    }
}
