//! Batch jobs: their submission, progress and end.

use jiff::{SignedDuration, Timestamp};
use plimsoll_core::engine::Input;
use plimsoll_core::object::Kind;

use super::agenda::Event;
use super::{AppId, Cluster, PodId, Role, Stage};
use crate::scenario::{Batch, JobMode};

/// A queue in front of the cluster holds borrowing jobs back while this many of their pods have no node.
const MOST_WAITING_BORROWERS: usize = 32;
const SHORTEST_CHECK: i64 = 5;

pub(crate) struct JobRun {
    /// Its index among the scenario's jobs.
    pub(super) job: usize,
    pub(super) borrows: bool,
    /// In seconds at full speed, as of `since`.
    remaining: f64,
    since: Timestamp,
    /// From 0 to 1.
    speed: f64,
}

impl JobRun {
    fn catch_up(&mut self, now: Timestamp) {
        self.remaining -= self.speed * now.duration_since(self.since).as_secs_f64();
        self.since = now;
    }
}

impl Cluster<'_> {
    pub(super) fn expect_job(&mut self, job: usize) {
        if let Some(next) = self.scenario.jobs.get(job) {
            self.agenda.add(next.submitted, Event::Submit { job });
        }
    }

    pub(super) fn submit(&mut self, job: usize) {
        self.expect_job(job + 1);
        match self.scenario.jobs[job].mode {
            JobMode::Borrowers if self.lends => self.queued_jobs.push_back(job),
            JobMode::Borrowers => {}
            _ => self.start_job(job),
        }
    }

    pub(super) fn admit_borrowers(&mut self) {
        if self.queued_jobs.is_empty() {
            return;
        }
        let mut waiting = self.unbound.iter().filter(|&&pod| self.apps[self.pods[pod].app].borrows()).count();
        while let Some(job) = self.queued_jobs.pop_front_if(|_| waiting < MOST_WAITING_BORROWERS) {
            waiting += self.scenario.jobs[job].workers as usize;
            self.start_job(job);
        }
    }

    fn start_job(&mut self, job: usize) {
        let batch = &self.scenario.jobs[job];
        let (borrows, remaining) = (batch.mode == JobMode::Borrowers, batch.duration.as_secs_f64());
        batch.gang().into_iter().for_each(|gang| self.publish(gang));
        let run = JobRun { job, borrows, remaining, since: self.now, speed: 0.0 };
        let app = self.add_app(Role::Job(run), batch.workload());
        self.agenda.add(self.now + batch.duration, Event::CheckJob { app });
    }

    /// A gang moves at the pace of its slowest worker. Borrowers work apart, each on its own part.
    pub(super) fn pace_job(&mut self, app: AppId) {
        let app = &mut self.apps[app];
        let Role::Job(run) = &mut app.role else { return };
        let working = app.pods.iter().map(|&pod| &self.pods[pod]).filter(|pod| pod.stage == Stage::Ready);
        let speeds = working
            .map(|pod| if pod.demand.cpu_cores > 0.0 { pod.usage.cpu_cores / pod.demand.cpu_cores } else { 1.0 });
        let workers = app.workload.replicas;
        run.catch_up(self.now);
        run.speed = match run.borrows {
            true => speeds.sum::<f64>() / f64::from(workers),
            false if speeds.clone().count() < workers as usize => 0.0,
            false => speeds.fold(1.0, f64::min),
        };
    }

    /// Takes back what a stopped worker had not saved. Returns that work in core-hours.
    pub(super) fn lose_progress(&mut self, pod: PodId) -> f64 {
        let replica = &self.pods[pod];
        let (Role::Job(run), Some(since)) = (&mut self.apps[replica.app].role, replica.object.status.ready_since)
        else {
            return 0.0;
        };
        let batch = &self.scenario.jobs[run.job];
        let unsaved = (self.now.duration_since(since).as_secs() % Batch::CHECKPOINT_SECONDS) as f64;
        let lost = if run.borrows { unsaved / f64::from(batch.workers) } else { unsaved * run.speed };
        run.catch_up(self.now);
        let lost = lost.min(batch.duration.as_secs_f64() - run.remaining);
        run.remaining += lost;
        lost * f64::from(batch.workers) * batch.worker.cpu_cores / 3600.0
    }

    /// Ends a job that is done, or else looks again at the soonest that it could be.
    pub(super) fn check_job(&mut self, id: AppId) {
        let Role::Job(run) = &mut self.apps[id].role else { return };
        run.catch_up(self.now);
        if run.remaining > 0.0 || run.speed == 0.0 {
            let soonest = SignedDuration::from_secs((run.remaining.ceil() as i64).max(SHORTEST_CHECK));
            return self.agenda.add(self.now + soonest, Event::CheckJob { app: id });
        }
        let (job, borrows) = (run.job, run.borrows);
        *if borrows { &mut self.ledger.borrowed.jobs_finished } else { &mut self.ledger.jobs_finished } += 1;
        self.apps[id].pods.clone().into_iter().for_each(|pod| self.remove_pod(pod));
        self.measure(id);
        self.disturbed_apps.remove(&id);
        self.unmeasured_apps.remove(&id);
        let workload = self.apps.remove(id).workload;
        self.changes.push_back(Input::Remove(Kind::Workload(workload.kind), workload.meta.key));
        let gang = self.scenario.jobs[job].gang();
        self.changes.extend(gang.map(|gang| Input::Remove(gang.kind(), gang.meta().key.clone())));
    }
}
